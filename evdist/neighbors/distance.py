"""Metrics, as the two that the kernels know: squared Euclidean and Manhattan costs."""

from typing import NamedTuple

import numpy as np

from evdist.compiled.jit import Array, frozen
from evdist.pairwise.values import unit_rows
from evdist.records import storable

METRICS = {"euclidean", "cosine", "manhattan"}
# Points may be moved by this share of the distance between near neighbours. In many dimensions such
# a move is at right angles to that distance, which then grows by its square: a quarter percent.
SLIGHT = 0.05


def as_lengths(metric: str, distances: Array) -> Array:
    """A cosine distance is half the square of a chord, so its root is what grows like a length."""
    return np.sqrt(distances) if metric == "cosine" else distances


@storable("neighbors.Distance")
class Distance(NamedTuple):
    """A metric, and the type in which points are held.

    Points of int8 are rounded: they count ``step``s from an ``origin``, and so do their costs.
    """

    metric: str
    dtype: str
    origin: Array | None = None
    step: float = 1.0

    @classmethod
    def suiting(cls, metric: str, sample: Array) -> "Distance":
        """A distance in the sample's dtype, or in float64 if its squares might not fit float32."""
        size = _largest(sample)
        ordinary = metric == "cosine" or size == 0 or 1e-9 < size < 1e12
        return cls(metric, sample.dtype.name if ordinary else "float64")

    @property
    def manhattan(self) -> bool:
        return self.metric == "manhattan"

    def rounded(self, origin: Array, reach: float, near: float) -> "Distance":
        """A distance that holds points as int8, or this one if that would move them too far.

        The move must be slight beside ``near``, the distance between near neighbours. No coordinate
        of a point is farther than ``reach`` from that of ``origin``.
        """
        step = float(reach) / 127
        # Rounding moves a point by step · √(d / 12).
        slight = 0 < step * np.sqrt(len(origin) / 12) < SLIGHT * near
        return Distance(self.metric, "int8", origin, step) if slight else self

    def points(self, block: Array) -> Array:
        """Convert finite rows of the indexed objects to the points that the kernels compare.

        They get unit length under the cosine, and this distance's dtype and rounding.
        """
        points = self.queries(block)
        if points.dtype != self.dtype:
            raise ValueError(
                "X has changed between two passes: it now has values beyond the range that the "
                "first one found. If it is lazy and drawn at random, persist it first."
            )
        return points

    def queries(self, block: Array) -> Array:
        """Convert new rows to the units of the indexed points, with unit length under the cosine.

        Where those are rounded to int8, these are rounded too. They stay float32 if any lies beyond
        the range of int8.
        """
        if self.metric == "cosine":
            block = unit_rows(block)
        else:
            self._refuse_overflow(block)
        if self.origin is None:
            return frozen(block, self.dtype)
        steps = block - self.origin
        np.rint(np.divide(steps, self.step, out=steps), out=steps)
        return frozen(steps, np.int8 if _largest(steps) <= 127 else np.float32)

    def unrounded(self, points: Array) -> Array:
        """Convert int8 points back to the units of the rows. Others are returned as they are."""
        if self.origin is None:
            return points
        return self.origin + points * self.origin.dtype.type(self.step)

    def _refuse_overflow(self, block: Array) -> None:
        dtype = np.result_type(self.dtype, np.float32)
        largest = _largest(block)
        if largest / self.step > np.sqrt(np.finfo(dtype).max / block.shape[1]) / 8:
            row, column = np.argwhere(np.abs(block) == largest)[0]
            raise ValueError(
                f"Column {column} of X holds {block[row, column]:g}, whose square overflows "
                f"{dtype}. Drop it if it stands for a missing value, or rescale X."
            )

    def of_nearest(self, nearest: tuple[Array, Array]) -> tuple[Array, Array]:
        """From the costs and ids of neighbours, their distances and ids."""
        return self.distances(nearest[0]), nearest[1]

    def distances(self, costs: Array) -> Array:
        """Convert the kernels' costs to distances under the metric, in the units of the rows.

        A cosine distance is half the squared Euclidean distance between unit rows.
        """
        if self.metric == "euclidean":
            return np.sqrt(costs) * self.step
        return costs * (self.step**2 / 2) if self.metric == "cosine" else costs


def _largest(values: Array) -> float:
    """The largest magnitude, without the copy that ``np.abs`` would make."""
    return max(values.max(initial=0), -values.min(initial=0))
