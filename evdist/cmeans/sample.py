"""The sample on which c-means tries things: in memory, centred and scaled."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evdist.belief import SLICE_VALUES
from evdist.blocks import add, block_rows, cut, in_threads, join, weighted_quantile
from evdist.blocks.sparse import SparseRows, squared_norms
from evdist.centers import Nearest, Points, Scaling, Sums
from evdist.cmeans.model import KMeansModel, Model
from evdist.cmeans.reading import Reading
from evdist.compiled.jit import Array

# δ is not set below this many scales, where most objects sit exactly on their prototypes.
LEAST_DELTA = 1e-3
# Up to this many values, a sample for numpy is float64, which then costs no time.
FEW_VALUES = 2**18


@dataclass(frozen=True, eq=False)
class ScaledSample(Points):
    """Rows in a model's units, with weights that sum to 1.

    A ``correction`` gives what hints add to the sums.
    """

    correction: Callable[[Model], Sums] | None = None

    @classmethod
    def of(
        cls, values: Any, weights: Array, scaling: Scaling, small: bool, *, overwrite: bool = False
    ) -> ScaledSample:
        """With ``overwrite``, ``values`` may be scaled where they are."""
        if isinstance(values, SparseRows):
            return cls(values.scaled(1 / scaling.scale, np.float64), weights / weights.sum(), False)
        dtype = np.float64 if small and values.size <= FEW_VALUES else values.dtype
        in_place = overwrite and values.dtype == dtype
        scaled = values if in_place else np.empty(values.shape, dtype)

        def read(start: int, stop: int) -> None:
            scaling.read(values[start:stop], dtype, scaled[start:stop])

        in_threads(read, cut(len(values), block_rows(4 * values.shape[1])))
        return cls(scaled, weights / weights.sum(), small)

    @property
    def reading(self) -> Reading:
        return Reading(self.small, None, self.values.dtype, self.sparse)

    def thinned(self, size: int, seed: int) -> ScaledSample:
        """About ``size`` of the rows, with the chances of ``draw_sample``."""
        if len(self.values) <= size:
            return self
        chance = np.minimum(size / 2 * (self.weights + 1 / len(self.values)), 1)
        kept = np.random.default_rng(seed).random(len(chance)) < chance
        weights = self.weights[kept] / chance[kept]
        return replace(self, values=self.values[kept], weights=weights / weights.sum())

    def sums_for(self, model: Model) -> Sums:
        """Those of the model's iteration."""
        if isinstance(model, KMeansModel) and model.shapes is None:
            found = self.sums(model.centers, model.ceiling)
        else:  # weights of about 1 are safe in float32
            count = len(self.values)
            parts = self.in_pieces(self.reading.sums(model), model.centers, self.weights * count)
            found = Sums(*(part / count for part in add(parts)))
        return Sums(*add([found, self.correction(model)])) if self.correction else found

    def two_nearest(self, model: Model) -> Nearest:
        if model.shapes is None:
            return self.nearest(model.centers, 2, model.ceiling)
        return self.reading.search(model).nearest(self.values, 2)

    def least_costs(self, model: Model) -> Array:
        """An object is an outlier if δ² is below this."""
        return join(self.in_pieces(self.reading.evaluator(model).least_costs, model.centers))

    def map_masses(self, model: Model, function: Callable[..., Any]) -> Iterator[Any]:
        """``function(masses, weights)`` for a few rows at a time."""
        masses = self.reading.evaluator(model)
        size = max(1, SLICE_VALUES // (model.n_nearest or len(model.focal)))
        slices = (slice(start, start + size) for start in range(0, len(self.values), size))
        return (function(masses(self.values[rows]), self.weights[rows]) for rows in slices)

    def descend(self, model: Model, max_iter: int, tol: float) -> Model:
        return model.descended(self.sums_for, max_iter, tol)

    def radius(self, share: float) -> float:
        """How far from the origin all but this share of the objects lie."""
        return self.beyond(squared_norms(self.values), share)

    def delta_for(self, model: Model, share: float) -> float:
        """The δ that leaves this share of outliers."""
        return self.beyond(self.least_costs(model), share)

    def beyond(self, squares: Array, share: float) -> float:
        """A distance with at most this share above it, and none so near that rounding matters."""
        last = weighted_quantile(squares, self.weights, 1 - share)
        following = float(squares[squares > last * (1 + 1e-6)].min(initial=2 * last))
        return max(((last + following) / 2) ** 0.5, LEAST_DELTA)
