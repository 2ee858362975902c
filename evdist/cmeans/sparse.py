"""A model applied to sparse rows. Distances come from inner products, and prototypes are dense."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from evdist.belief import SLICE_VALUES, BestElement, MassBlock
from evdist.blocks import add, join
from evdist.blocks.sparse import SparseRows, squared_norms
from evdist.cmeans import equations
from evdist.cmeans.equations import Sums, TwoNearest
from evdist.cmeans.model import Model, Scaling, members_of, squared_gaps
from evdist.compiled.jit import Array, frozen, kernel


class Sparse:
    """The methods of ``Plain``. Those that sum moments take a scaling whose origin is 0."""

    def __init__(self, model: Model, scaling: Scaling | None) -> None:
        origin, self._scale = scaling or (0.0, 1.0)
        self._model, self.focal = model, model.focal
        self._columns = np.ascontiguousarray((model.centers + origin / self._scale).T)
        self._norms = np.einsum("ij,ij->j", self._columns, self._columns)
        if not model.kmeans:
            # ‖x − v̄_A‖² is the mean of the ‖x − v‖² in A, less half the mean of their ‖v − v′‖².
            self._sets, sizes = model.focal.matrix(), np.maximum(model.focal.sizes, 1)
            self._means = members_of(model.focal) / sizes[:, None]
            spreads = np.sum(self._means @ squared_gaps(model.centers) * self._sets, axis=1) / sizes
            self._spreads = spreads / 2

    def sums(self, block: SparseRows, weights: Array | None = None) -> Sums:
        model, rows = self._model, self._read(block)
        weights = np.ones(len(rows)) if weights is None else weights
        if not model.kmeans:
            return Sums(*add(self._by_slices(self._soft_sums, rows, weights, size=2**14)))
        first, _, least, _ = self._nearest(rows)
        inside = weights * (least <= model.delta * model.delta)
        moments = _moments(*_parts(rows), first, frozen(inside, float), *model.centers.shape)
        criterion = np.einsum("i,i", weights, np.minimum(least, model.delta * model.delta))
        return Sums(criterion, np.bincount(first, inside, len(moments)), moments)

    def costs(self, block: SparseRows) -> Array:
        return (self._squares if self._model.kmeans else self._costs)(self._read(block))

    def sums_at(self, block: SparseRows, weights: Array, costs: Array) -> Sums:
        model, X = self._model, self._read(block).matrix
        if model.kmeans:
            return equations.kmeans_sums(X, weights, costs, model.delta)
        return equations.sums(X, weights, costs, self._sets, model.alpha, model.beta)

    def criterion(self, block: SparseRows, weights: Array | None = None) -> float:
        terms = self.criterion_terms(block)
        return float(terms.sum() if weights is None else np.einsum("i,i", weights, terms))

    def nearest(self, block: SparseRows) -> TwoNearest:
        return self._nearest(self._read(block))

    def squares(self, block: SparseRows) -> Array:
        return self._squares(self._read(block))

    def __call__(self, block: SparseRows) -> MassBlock:
        return MassBlock(
            equations.masses(self._costs(self._read(block)), self._sets, self._model.beta)
        )

    def labels(self, block: SparseRows) -> Array:
        best = BestElement(self.focal)
        return join(self._by_slices(lambda rows: best(self(rows))[0], block))

    def least_costs(self, block: SparseRows) -> Array:
        def least(rows: SparseRows) -> Array:
            return self._costs(rows)[:, self.focal.sizes > 0].min(axis=1)

        return join(self._by_slices(least, self._read(block)))

    def criterion_terms(self, block: SparseRows) -> Array:
        def terms(rows: SparseRows) -> Array:
            cost, beta = self._costs(rows), self._model.beta
            return equations.criterion_terms(cost, equations.masses(cost, self._sets, beta), beta)

        return join(self._by_slices(terms, self._read(block)))

    def _read(self, block: SparseRows) -> SparseRows:
        as_it_is = self._scale == 1 and block.dtype == np.float64
        return block if as_it_is else block.scaled(1 / self._scale, np.float64)

    def _nearest(self, rows: SparseRows) -> TwoNearest:
        return TwoNearest(*_two_nearest(*_parts(rows), frozen(self._columns), frozen(self._norms)))

    def _squares(self, rows: SparseRows) -> Array:
        squares = squared_norms(rows)[:, None] + self._norms - 2 * (rows @ self._columns)
        return np.maximum(squares, 0)

    def _costs(self, rows: SparseRows) -> Array:
        model, squares = self._model, self._squares(rows) @ self._means.T - self._spreads
        return equations.costs_of_squares(squares, self.focal.sizes, model.alpha, model.delta)

    def _soft_sums(self, rows: SparseRows, weights: Array) -> Sums:
        shape = self._sets, self._model.alpha, self._model.beta
        return equations.sums(rows.matrix, weights, self._costs(rows), *shape)

    def _by_slices(self, work: Callable[..., Any], *columns: Any, size: int = 1) -> list[Any]:
        return by_slices(work, max(size, SLICE_VALUES // len(self.focal)), *columns)


def by_slices(work: Callable[..., Any], size: int, *columns: Any) -> list[Any]:
    starts = range(0, max(len(columns[0]), 1), size)
    return [work(*(own[start : start + size] for own in columns)) for start in starts]


def _parts(rows: SparseRows) -> tuple[Array, Array, Array]:
    own = rows.matrix
    return frozen(own.indptr, np.int64), frozen(own.indices, np.int32), frozen(own.data)


@kernel
def _two_nearest(
    starts: Array, places: Array, values: Array, columns: Array, norms: Array
) -> tuple[Array, Array, Array, Array]:
    n_rows, squares = len(starts) - 1, np.empty(len(norms))
    first, second = np.zeros(n_rows, np.int64), np.zeros(n_rows, np.int64)
    least, next_least = np.empty(n_rows), np.empty(n_rows)
    for row in range(n_rows):
        own = 0.0
        for cluster in range(len(norms)):
            squares[cluster] = norms[cluster]
        for entry in range(starts[row], starts[row + 1]):
            column, slope = np.uintp(places[entry]), -2 * values[entry]
            own += values[entry] ** 2
            for cluster in range(len(norms)):
                squares[cluster] += slope * columns[column, cluster]
        low = high = np.inf
        for cluster in range(len(norms)):
            if squares[cluster] < low:
                second[row], high, first[row], low = first[row], low, cluster, squares[cluster]
            elif squares[cluster] < high:
                second[row], high = cluster, squares[cluster]
        least[row], next_least[row] = max(low + own, 0), max(high + own, 0)
    return first, second, least, next_least


@kernel
def _moments(
    starts: Array, places: Array, values: Array, labels: Array, weights: Array, c: int, d: int
) -> Array:
    moments = np.zeros((c, d))
    for row in range(len(labels)):
        for entry in range(starts[row], starts[row + 1]):
            moments[labels[row], places[entry]] += weights[row] * values[entry]
    return moments
