"""The sample on which c-means tries things: in memory, centred and scaled."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from evdist.belief import SLICE_VALUES
from evdist.blocks import add, block_rows, by_slices, cut, in_threads, join, weighted_quantile
from evdist.blocks.sparse import SparseRows
from evdist.centers import Nearest, Points, Scaling, Sums
from evdist.cmeans.model import KMeansModel, Model
from evdist.cmeans.reading import Reading
from evdist.compiled.jit import Array

# A floor on δ, in a model's units, for data in which most objects sit exactly on their prototypes.
# Its square is still above the rounding of float32.
LEAST_DELTA = 1e-3
# numpy sums float32 in float32. Where values lie this many scales apart, a mean is off by so much
# that a few wild rows would look like a wide cluster. Such a sample is read as float64.
WILD = 1e3


class ScaledSample(Points):
    """Rows in a model's units, with weights that sum to 1."""

    @classmethod
    def of(
        cls, values: Any, weights: Array, scaling: Scaling, small: bool, *, overwrite: bool = False
    ) -> ScaledSample:
        """From rows in the units of X. With ``overwrite``, ``values`` are scaled in place.

        ``small`` says that numpy is to work on them, and no compiled kernel.
        """
        if isinstance(values, SparseRows):
            return cls(values.scaled(1 / scaling.scale, np.float64), weights / weights.sum(), False)
        if small and float(values.max()) - float(values.min()) > WILD * scaling.scale:
            return cls(scaling.read(values), weights / weights.sum(), small)
        scaled = values if overwrite else np.empty(values.shape, values.dtype)

        def read(start: int, stop: int) -> None:
            scaling.read(values[start:stop], values.dtype, scaled[start:stop])

        in_threads(read, cut(len(values), block_rows(4 * values.shape[1])))
        return cls(scaled, weights / weights.sum(), small)

    @property
    def reading(self) -> Reading:
        return Reading(self.small, None, self.values.dtype, self.sparse)

    def thinned(self, size: int, seed: int) -> ScaledSample:
        """About ``size`` of the rows, reweighted to stand for all.

        Half of a row's chance follows its weight, and half is the same for all, as in
        ``draw_sample``.
        """
        if len(self.values) <= size:
            return self
        chance = np.minimum(size / 2 * (self.weights + 1 / len(self.values)), 1)
        kept = np.random.default_rng(seed).random(len(chance)) < chance
        weights = self.weights[kept] / chance[kept]
        return replace(self, values=self.values[kept], weights=weights / weights.sum())

    def sums_for(self, model: Model) -> Sums:
        """The sums of the model's iteration over the sample."""
        if isinstance(model, KMeansModel) and model.shapes is None:
            return self.sums(model.centers, model.ceiling)
        count = len(self.values)  # weights of about 1 are safe in float32
        parts = self.in_pieces(self.reading.sums(model), model.centers, self.weights * count)
        return Sums(*(part / count for part in add(parts)))

    def nearest_of(self, model: Model, count: int = 1) -> Nearest:
        """Each row's ``count`` nearest prototypes, under the model's shapes if it has any."""
        if model.shapes is None:
            return self.nearest(model.centers, count, model.ceiling)
        return self.reading.search(model).nearest(self.values, count)

    def least_costs(self, model: Model) -> Array:
        """Each object's least cost among the sets other than ∅. Above δ², it is an outlier."""
        return join(self.in_pieces(self.reading.evaluator(model).least_costs, model.centers))

    def map_masses(self, model: Model, function: Callable[..., Any]) -> Iterator[Any]:
        """``function(masses, weights)`` for a few rows at a time."""
        masses = self.reading.evaluator(model)
        size = max(1, SLICE_VALUES // (model.n_nearest or len(model.focal)))
        return by_slices(
            lambda rows, own: function(masses(rows), own), size, self.values, self.weights
        )

    def descend(self, model: Model, max_iter: int, tol: float) -> Model:
        """The model after iterating it on these rows, until its change is within ``tol``."""
        return model.descended(self.sums_for, max_iter, tol)

    def threshold(self, squares: Array, share: float) -> float:
        """A distance that at most this share of the objects exceed, given their squared ones.

        It lies midway between two objects, so that rounding moves none across it.
        """
        last = weighted_quantile(squares, self.weights, 1 - share)
        following = float(squares[squares > last * (1 + 1e-6)].min(initial=2 * last))
        return max(((last + following) / 2) ** 0.5, LEAST_DELTA)
