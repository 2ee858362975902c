"""The sample on which c-means tries things: in memory, centred and scaled."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from evdist.blocks.core import Blocks
from evdist.blocks.iteration import iterate
from evdist.blocks.sampling import Sample, draw_sample, weighted_quantile
from evdist.cmeans.model import Model, Space, Sums, best_fits, block_sums
from evdist.compiled.jit import Array

# δ is not set below this many scales, where most objects sit exactly on their prototypes.
LEAST_DELTA = 1e-3


class Objects(NamedTuple):
    """Float64 rows in a model's units, with weights that sum to 1."""

    values: Array
    weights: Array

    def thinned(self, size: int, seed: int) -> Objects:
        if len(self.values) <= size:
            return self
        values, weights = Blocks.from_memory(self.values), Blocks.from_memory(self.weights)
        kept = draw_sample(values, weights.align(values.lengths), size, seed)
        return Objects(kept.values, kept.weights / kept.weights.sum())

    def sums(self, model: Model) -> Sums:
        return block_sums(model.operands(), *self)

    def descend(self, model: Model, max_iter: int, tol: float) -> Model:
        def step(model: Model) -> tuple[Model, float]:
            following = model.updated(self.sums(model))
            return following, following.distance_to(model)

        return iterate(step, model, max_iter=max_iter, tol=tol).state

    def radius(self, share: float) -> float:
        """How far from the origin all but this share of the objects lie."""
        return max(np.sqrt(self._beyond((self.values**2).sum(axis=1), share)), LEAST_DELTA)

    def delta_for(self, model: Model, share: float) -> float:
        """An object is an outlier if δ² is below its least cost: leave this share above."""
        return max(np.sqrt(self._beyond(best_fits(model, self.values)[0], share)), LEAST_DELTA)

    def _beyond(self, values: Array, share: float) -> float:
        """A level with at most this share above it, and no value so near that rounding matters."""
        last = weighted_quantile(values, self.weights, 1 - share)
        following = values[values > last * (1 + 1e-6)].min(initial=2 * last)
        return float(last + following) / 2


def standardize(sample: Sample, dtype: np.dtype[Any]) -> tuple[Space, Objects]:
    """Centre on the median, and scale by the median distance from it."""
    weights = sample.weights / sample.weights.sum()
    few = slice(None, None, len(weights) // 4096 + 1)
    origin = np.array([weighted_quantile(x, weights[few], 0.5) for x in sample.values[few].T])
    centred = sample.values - origin
    unit = np.abs(centred).max() or 1.0  # dividing by it keeps the squares in range
    distances = np.linalg.norm(centred / unit, axis=1)
    away = distances > 0
    scale = unit * weighted_quantile(distances[away], weights[away], 0.5) if away.any() else 1.0
    scale = 1 / float(dtype.type(1 / scale))  # exactly what the kernel multiplies by
    return Space(origin, scale), Objects(np.clip(centred / scale, -1e75, 1e75), weights)
