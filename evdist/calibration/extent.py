"""The region around the checked objects, outside which no promise has been tested.

It is needed because many models, a logistic regression for one, are surest far from all data.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from evdist.blocks import Blocks, by_slices, join
from evdist.blocks.sparse import SparseRows, as_dense, squared_norms
from evdist.compiled.jit import Array
from evdist.records import storable

# An object is outside at this many times the distance of the farthest checked one. Fewer than one
# in m ordinary objects pass the farthest of m, and hardly any come near twice that.
REACH = 2
# A column whose range is within this share of its mean differs only by float32's rounding.
ROUNDING = 1e-6
SLICE_VALUES = 2**16


@storable("Calibrated.Extent")
class Extent(NamedTuple):
    """A ball around the mean, with each column in units of its range. A hole counts as the mean.

    Wide sparse rows are known ``by_length`` alone.
    """

    center: Array
    scale: Array
    radius: float
    by_length: bool

    @classmethod
    def of(cls, values: Blocks) -> Extent:
        """Two passes over the checked objects."""
        low, high, sums, counts, by_length = values.reduce(_census, merge=_merged)
        center, scale = sums / np.maximum(counts, 1), high - low
        # A column that has not varied shows no unit of its own, and takes the widest.
        varies = scale > ROUNDING * np.abs(center)
        scale = np.where(varies, scale, scale[varies].max(initial=0) or 1.0)
        ball = cls(center, scale, 0.0, bool(by_length))
        farthest = values.map(ball.distances, width=1).reduce(partial(np.max, initial=0), merge=max)
        # Any column that varies gives a radius of 1 or more. Where none does, it is a half.
        return ball._replace(radius=max(REACH * float(farthest), 0.5))

    def distances(self, block: Any) -> Array:
        def of_slice(rows: Any) -> Array:
            with np.errstate(over="ignore"):
                away = (_numbers(rows, self.by_length) - self.center) / self.scale
                return np.sqrt(squared_norms(np.where(np.isnan(away), 0, away)))

        return join(by_slices(of_slice, SLICE_VALUES // max(len(self.center), 1) + 1, block))

    def outside(self, block: Any) -> Array:
        return self.distances(block) > self.radius


def _numbers(rows: Any, by_length: bool) -> Array:
    return np.sqrt(squared_norms(rows))[:, None] if by_length else as_dense(rows)


def _census(block: Any) -> tuple[Any, ...]:
    values = _numbers(block, by_length := isinstance(block, SparseRows))
    known = np.isfinite(values)
    low = values.min(axis=0, where=known, initial=np.inf).astype(float)
    high = values.max(axis=0, where=known, initial=-np.inf).astype(float)
    return low, high, values.sum(axis=0, dtype=float, where=known), known.sum(axis=0), by_length


def _merged(parts: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
    low, high, sums, counts, by_length = zip(*parts, strict=True)
    return np.min(low, axis=0), np.max(high, axis=0), sum(sums), sum(counts), by_length[0]
