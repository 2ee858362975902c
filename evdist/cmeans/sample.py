"""The sample on which c-means tries things: in memory, centred and scaled."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from evdist.base import iterate
from evdist.belief import SLICE_VALUES
from evdist.blocks import Blocks, add, cut, join, weighted_quantile
from evdist.blocks.sparse import SparseRows, squared_norms
from evdist.cmeans.equations import Sums, TwoNearest
from evdist.cmeans.evaluation import Evaluator, evaluator
from evdist.cmeans.model import Model, Scaling
from evdist.compiled.jit import Array

# δ is not set below this many scales, where most objects sit exactly on their prototypes.
LEAST_DELTA = 1e-3
# Threads share a sample in pieces of at least this many multiplications.
PIECE_PRODUCT = 2**25


class ScaledSample(NamedTuple):
    """Rows in a model's units, with weights that sum to 1. ``small`` ones need no kernel.

    A ``correction`` gives what hints add to the sums.
    """

    values: Any
    weights: Array
    small: bool
    correction: Callable[[Model], Sums] | None = None

    @classmethod
    def of(cls, values: Any, weights: Array, scaling: Scaling, small: bool) -> ScaledSample:
        if isinstance(values, SparseRows):
            return cls(values.scaled(1 / scaling.scale, np.float64), weights / weights.sum(), False)
        dtype = np.dtype(np.float64) if small else values.dtype
        limit = 1e9 if dtype == np.float32 else 1e75  # as far as the kernels read
        with np.errstate(over="ignore"):
            scaled = values - scaling.origin.astype(dtype)
            scaled /= dtype.type(scaling.scale)
        return cls(np.clip(scaled, -limit, limit, out=scaled), weights / weights.sum(), small)

    def thinned(self, size: int, seed: int) -> ScaledSample:
        """About ``size`` of the rows, with the chances of ``draw_sample``."""
        if len(self.values) <= size:
            return self
        chance = np.minimum(size / 2 * (self.weights + 1 / len(self.values)), 1)
        kept = np.random.default_rng(seed).random(len(chance)) < chance
        weights = self.weights[kept] / chance[kept]
        return self._replace(values=self.values[kept], weights=weights / weights.sum())

    def sums(self, model: Model) -> Sums:
        work = self._evaluator(model, self.values.dtype).sums
        # Weights of about 1 are safe in float32.
        parts = self._pieces(work, model, self.weights * len(self.values))
        found = Sums(*(part / len(self.values) for part in add(parts)))
        return Sums(*add([found, self.correction(model)])) if self.correction else found

    def nearest(self, model: Model) -> TwoNearest:
        work = self._evaluator(model.but(kmeans=True), self.values.dtype).nearest
        return TwoNearest(*join(self._pieces(work, model)))

    def least_costs(self, model: Model) -> Array:
        """An object is an outlier if δ² is below this."""
        work = self._evaluator(model.but(kmeans=False)).least_costs
        return join(self._pieces(work, model))

    def map_masses(self, model: Model, function: Callable[..., Any]) -> Iterator[Any]:
        """``function(masses, weights)`` for a few rows at a time."""
        masses = self._evaluator(model.but(kmeans=False))
        size = max(1, SLICE_VALUES // len(model.focal))
        slices = (slice(start, start + size) for start in range(0, len(self.values), size))
        return (function(masses(self.values[rows]), self.weights[rows]) for rows in slices)

    def descend(self, model: Model, max_iter: int, tol: float) -> Model:
        """Iterate until the ``gain`` of k-means, or else the longest move, is within tol."""

        def step(model: Model) -> tuple[Model, float]:
            sums = self.sums(model)
            update = model.updated(sums)
            return update, model.gain(update, sums) if model.kmeans else model.distance_to(update)

        return iterate(step, model, max_iter=max_iter, tol=tol).state

    def radius(self, share: float) -> float:
        """How far from the origin all but this share of the objects lie."""
        return self._beyond(squared_norms(self.values), share)

    def delta_for(self, model: Model, share: float) -> float:
        """The δ that leaves this share of outliers."""
        return self._beyond(self.least_costs(model), share)

    @property
    def sparse(self) -> bool:
        return isinstance(self.values, SparseRows)

    def _evaluator(self, model: Model, dtype: Any = np.float64) -> Evaluator:
        return evaluator(model, self.small, dtype=dtype, sparse=self.sparse)

    def _beyond(self, squares: Array, share: float) -> float:
        """A distance with at most this share above it, and none so near that rounding matters."""
        last = weighted_quantile(squares, self.weights, 1 - share)
        following = float(squares[squares > last * (1 + 1e-6)].min(initial=2 * last))
        return max(((last + following) / 2) ** 0.5, LEAST_DELTA)

    def _pieces(self, work: Callable[..., Any], model: Model, *others: Array) -> list[Any]:
        lengths = cut(len(self.values), max(1024, PIECE_PRODUCT // model.centers.size))
        if len(lengths) == 1 or self.sparse:
            return [work(self.values, *others)]
        values, *rest = (Blocks.from_memory(rows, lengths) for rows in (self.values, *others))
        return values.map(work, *rest).gather()


def scaling_of(rows: Any, all_weights: Array) -> Scaling:
    """Centre on the median, and scale by the median distance from it. Sparse rows stay so."""
    if isinstance(rows, SparseRows):
        away = (lengths := np.sqrt(squared_norms(rows))) > 0
        scale = weighted_quantile(lengths[away], all_weights[away], 0.5) if away.any() else 1.0
        return Scaling(np.zeros(rows.shape[1]), scale)
    few = slice(None, None, len(all_weights) // 1024 + 1)
    values, weights = rows[few], all_weights[few] / all_weights[few].sum()
    origin = np.array([weighted_quantile(x, weights, 0.5) for x in np.ascontiguousarray(values.T)])
    # Where most of those rows are equal, the others must be seen.
    if (values == origin).all(axis=1).mean() > 0.5:
        values, weights = rows, all_weights / all_weights.sum()
    centred = values - origin
    unit = max(centred.max(), -centred.min()) or 1.0  # dividing by it keeps the squares in range
    centred /= unit
    distances = np.sqrt(np.einsum("ij,ij->i", centred, centred))
    away = distances > 0
    scale = unit * weighted_quantile(distances[away], weights[away], 0.5) if away.any() else 1.0
    return Scaling(origin, 1 / float(rows.dtype.type(1 / scale)))  # as the kernel multiplies
