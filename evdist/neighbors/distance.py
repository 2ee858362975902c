"""Metrics, as the two that the kernels know: squared Euclidean and Manhattan costs."""

from typing import NamedTuple

import numpy as np

from evdist.compiled.jit import Array, frozen
from evdist.pairwise.values import unit_rows
from evdist.records import storable

METRICS = {"euclidean", "cosine", "manhattan"}


@storable("neighbors.Distance")
class Distance(NamedTuple):
    """A metric, and the type of float in which it is computed."""

    metric: str
    dtype: str

    @classmethod
    def suiting(cls, metric: str, sample: Array) -> "Distance":
        """Keep the sample's type, unless its squares would leave the range of float32."""
        size = np.abs(sample).max(initial=0)
        ordinary = metric == "cosine" or size == 0 or 1e-9 < size < 1e12
        return cls(metric, sample.dtype.name if ordinary else "float64")

    @property
    def manhattan(self) -> bool:
        return self.metric == "manhattan"

    def points(self, block: Array) -> Array:
        """Finite rows as the kernels take them: of unit length under the cosine."""
        if self.metric == "cosine":
            block = unit_rows(block)
        largest = max(block.max(initial=0), -block.min(initial=0))
        if largest > np.sqrt(np.finfo(self.dtype).max / block.shape[1]) / 8:
            row, column = np.argwhere(np.abs(block) == largest)[0]
            raise ValueError(
                f"Column {column} of X holds {block[row, column]:g}, whose square overflows "
                f"{self.dtype}. Drop it if it stands for a missing value, or rescale X."
            )
        return frozen(block, self.dtype)

    def of_nearest(self, nearest: tuple[Array, Array]) -> tuple[Array, Array]:
        """From the costs and ids of neighbours, their distances and ids."""
        return self.distances(nearest[0]), nearest[1]

    def distances(self, costs: Array) -> Array:
        if self.metric == "euclidean":
            return np.sqrt(costs)
        return costs / 2 if self.metric == "cosine" else costs
