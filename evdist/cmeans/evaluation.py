"""A model applied to blocks of objects: by its equations for small input, else by the kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist, pdist

from evdist.belief import SLICE_VALUES, BestElement, FocalSets, MassBlock, reports
from evdist.belief.rows import FEW_MASSES
from evdist.blocks import add, join
from evdist.cmeans import equations, kernels, shapes
from evdist.cmeans.equations import TINY, Sums, TwoNearest
from evdist.cmeans.model import Model, Scaling, members_of
from evdist.cmeans.sparse import Sparse, by_slices
from evdist.compiled.jit import Array, frozen
from evdist.compiled.tiles import TILE
from evdist.records import Stored, storable

# With few masses, and up to this many multiplications for them, numpy ends a whole fit long
# before the compiler would.
SMALL_PRODUCT = 2**24
# ‖x‖² + ‖v‖² − 2 x·v serves while its rounding is below this share of the distances that matter.
ROUNDING = 1e-5


def is_small(n_rows: int, n_columns: int, focal: FocalSets) -> bool:
    n_masses = n_rows * max(len(focal), 4 * focal.n_elements)  # pairs may yet be added
    return n_masses <= FEW_MASSES and n_masses * n_columns <= SMALL_PRODUCT


def evaluator(
    model: Model,
    small: bool,
    scaling: Scaling | None = None,
    dtype: Any = np.float64,
    *,
    sparse: bool = False,
) -> Evaluator:
    """For objects in their own units, or in the model's if there is no ``scaling``.

    Calling it gives a block's masses. ``dtype`` is that of the blocks of ``sums``, ``criterion``
    and ``nearest``; the other methods need the default. Only ``sums`` and ``nearest`` take a model
    with ``kmeans``.
    """
    if sparse:
        return Sparse(model, scaling)
    if model.shapes is not None:
        return Shaped(model, scaling)
    return Plain(model, scaling) if small else Compiled(model, scaling, np.dtype(dtype))


class Plain:
    def __init__(self, model: Model, scaling: Scaling | None) -> None:
        self._model, self._scaling, self.focal = model, scaling, model.focal
        self._sets = np.empty((0, 0)) if model.kmeans else _matrix(model.focal)

    def sums(self, block: Array, weights: Array | None = None) -> Sums:
        weights = np.ones(len(block)) if weights is None else weights
        return self.sums_at(block, weights, self.costs(block))

    def costs(self, block: Array) -> Array:
        """Those of the focal sets, or for k-means of the clusters."""
        return (self._squares if self._model.kmeans else self._costs)(self._read(block))

    def sums_at(self, block: Array, weights: Array, costs: Array) -> Sums:
        model, X = self._model, self._read(block)
        if model.kmeans:
            return equations.kmeans_sums(X, weights, costs, model.delta)
        return equations.sums(X, weights, costs, self._sets, model.alpha, model.beta)

    def criterion(self, block: Array, weights: Array | None = None) -> float:
        return self.sums(block, weights).criterion

    def nearest(self, block: Array) -> TwoNearest:
        return equations.nearest(self._squares(self._read(block)))

    def squares(self, block: Array) -> Array:
        """The n × c squared distances from the prototypes."""
        return cdist(self._read(block), self._model.centers, "sqeuclidean")

    def __call__(self, block: Array) -> MassBlock:
        cost = self._costs(self._read(block))
        return MassBlock(equations.masses(cost, self._sets, self._model.beta))

    def labels(self, block: Array) -> Array:
        return _best_element(self.focal)(self(block))[0]

    def least_costs(self, block: Array) -> Array:
        """Each object's least |A|^α d² among the sets other than ∅."""
        return self._costs(self._read(block))[:, self._sets.any(axis=1)].min(axis=1)

    def criterion_terms(self, block: Array) -> Array:
        cost, beta = self._costs(self._read(block)), self._model.beta
        return equations.criterion_terms(cost, equations.masses(cost, self._sets, beta), beta)

    def _read(self, block: Array) -> Array:
        if self._scaling is None:
            return np.asarray(block, float)
        with np.errstate(over="ignore"):
            return np.clip((block - self._scaling.origin) / self._scaling.scale, -1e75, 1e75)

    def _costs(self, X: Array) -> Array:
        model = self._model
        return equations.costs(X, model.centers, self._sets, model.alpha, model.delta)

    def _squares(self, X: Array) -> Array:
        if not len(terms := _expansion(self._model, np.float64)):
            return cdist(X, self._model.centers, "sqeuclidean")
        squares = X @ terms[:, :-1].T
        squares += terms[:, -1]
        squares += np.einsum("ij,ij->i", X, X)[:, None]
        return np.maximum(squares, 0, out=squares)


class Shaped(Plain):
    """For clusters with shapes. Matrix products do most of the work, on a slice at a time."""

    def __init__(self, model: Model, scaling: Scaling | None) -> None:
        super().__init__(model, scaling)
        self._means, self._penalties = model.averaging()

    def sums(self, block: Array, weights: Array | None = None) -> Sums:
        weights = np.ones(len(block)) if weights is None else weights
        return Sums(*add(self._by_slices(super().sums, block, weights)))

    def sums_at(self, block: Array, weights: Array, costs: Array) -> Sums:
        model = self._model
        if model.kmeans:
            criterion, powers = equations.kmeans_powers(weights, costs, model.delta)
        else:
            criterion, powers = equations.powers(weights, costs, self._sets, model.beta)
        pulls = powers * self._penalties @ self._means
        return Sums(criterion, powers.sum(axis=0), shapes.moments(self._read(block), powers, pulls))

    def squares(self, block: Array) -> Array:
        return self._squares(self._read(block))

    def labels(self, block: Array) -> Array:
        return join(self._by_slices(super().labels, block))

    def least_costs(self, block: Array) -> Array:
        return join(self._by_slices(super().least_costs, block))

    def criterion_terms(self, block: Array) -> Array:
        return join(self._by_slices(super().criterion_terms, block))

    def _costs(self, X: Array) -> Array:
        model = self._model
        squares = shapes.squares(X, self._means @ model.centers, model.shapes, self._means)
        return equations.costs_of_squares(squares, self.focal.sizes, model.alpha, model.delta)

    def _squares(self, X: Array) -> Array:
        centers = self._model.centers
        return shapes.squares(X, centers, self._model.shapes, np.eye(len(centers)))

    def _by_slices(self, work: Callable[..., Any], *columns: Array) -> list[Any]:
        size = max(1024, SLICE_VALUES // 4 // max(len(self._means), columns[0].shape[1]))
        return by_slices(work, size, *columns)


class Compiled:
    """``Plain``'s methods, on the kernels."""

    _model: Model | None = None  # which earlier releases did not pickle

    def __init__(self, model: Model, scaling: Scaling | None, dtype: np.dtype[Any]) -> None:
        n_columns, number = model.centers.shape[1], dtype.type
        origin, scale = scaling or Scaling(np.zeros(n_columns), 1.0)
        tiny = 1e-18 if number is np.float32 else TINY
        terms = _expansion(model, dtype)
        self._prototypes = kernels.Prototypes(
            np.concatenate([origin, np.zeros(-n_columns % 4)]).astype(dtype),
            number(1 / scale),
            model.centers.astype(dtype),
            np.concatenate([terms, np.zeros((-len(terms) % 4, n_columns + 1))]).astype(dtype),
            number(tiny**-0.5),
        )
        self.focal, self._delta = model.focal, float(np.clip(model.delta, TINY**0.5, TINY**-0.5))
        self._model = model
        self._costs = None if model.kmeans else _costs(model, dtype, tiny)

    def sums(self, block: Array, weights: Array | None = None) -> Sums:
        if self._costs is None:
            return Sums(*self._kmeans(block, () if weights is None else weights, np.empty((0, 4))))
        return self._pass(block, weights, with_moments=True)

    def criterion(self, block: Array, weights: Array | None = None) -> float:
        return self._pass(block, weights, with_moments=False).criterion

    def nearest(self, block: Array) -> TwoNearest:
        self._kmeans(block, (), found := np.empty((len(block), 4)))
        return TwoNearest(*found[:, :2].T.astype(np.intp), *found[:, 2:].T)

    def squares(self, block: Array) -> Array:
        return kernels.distance_matrix(frozen(block, np.float64), _frozen(self._prototypes))

    def __call__(self, block: Array) -> MassBlock:
        return MassBlock(self._masses(block, dense=True)[0])

    def labels(self, block: Array) -> Array:
        labels = self._for_each(block, 1).astype(np.int64)
        for rows in self._tied(labels):
            labels[rows] = BestElement(self.focal)(self(block[rows]))[0]
        return labels

    def verdicts(self, block: Array) -> tuple[Array, ...]:
        """The fields of ``reports.Verdicts``, and each object's second most plausible cluster."""
        singles = frozen([self.focal.find((own,)) for own in range(self.focal.n_elements)])
        operands = *self._operands, singles
        found = join([kernels.verdicts(rows, *operands) for rows in _in_cache(block)])
        for rows in self._tied(found[0]):
            masses, ranking = self(block[rows]), reports.Ranking.of(self.focal)
            exact = *reports.verdicts(ranking.best, masses), ranking.standings(masses)[2]
            for column, values in zip(found, exact, strict=True):
                column[rows] = values
        return found

    def compact(self) -> tuple[Callable[[Array], Array], FromSquares] | None:
        """What turns objects into fewer numbers than their masses, and what turns those back."""
        if (model := self._model) is None or len(model.centers) >= len(model.focal):
            return None
        stored = FromSquares(model.centers, model.focal, model.alpha, model.beta, model.delta)
        return self._final_squares, stored

    def _final_squares(self, block: Array) -> Array:
        return join([kernels.distance_matrix(rows, self._operands[0]) for rows in _in_cache(block)])

    def _tied(self, labels: Array) -> list[Array]:
        """The rows whose labels the kernel has left to the masses themselves, in slices."""
        tied, size = np.flatnonzero(labels < 0), max(1, SLICE_VALUES // len(self.focal))
        return [tied[start : start + size] for start in range(0, len(tied), size)]

    def least_costs(self, block: Array) -> Array:
        return self._for_each(block, 2)

    def criterion_terms(self, block: Array) -> Array:
        return self._for_each(block, 3)

    def _pass(self, block: Array, weights: Array | None, *, with_moments: bool) -> Sums:
        weights = frozen(np.empty(0) if weights is None else weights, block.dtype)
        model = _frozen(self._prototypes), _frozen(self._costs)
        return Sums(*kernels.pass_sums(frozen(block), weights, *model, with_moments))

    def _kmeans(self, block: Array, weights: Any, nearest: Array) -> tuple[float, Array, Array]:
        operands = frozen(weights, float), _frozen(self._prototypes), self._delta**2
        return kernels.kmeans_sums(frozen(block), *operands, nearest)

    def _for_each(self, block: Array, field: int) -> Array:
        return join([self._masses(rows)[field] for rows in _in_cache(block)])

    def _masses(self, block: Array, *, dense: bool = False) -> tuple[Array, ...]:
        """Masses are float64 whatever the objects are, as is every other method's."""
        return kernels.masses(frozen(block, np.float64), *self._operands, dense)

    @cached_property
    def _operands(self) -> tuple[kernels.Prototypes, kernels.Costs, int, float]:
        costs, prototypes, empty = self._costs, self._prototypes, self.focal.find(())
        assert costs is not None
        if costs.power < 1:  # a root would magnify the rounding of a distance near zero
            prototypes = prototypes._replace(expansion=prototypes.expansion[:0])
        costs = costs._replace(offset=np.where(costs.slope == 0, 1 / TINY, costs.offset))
        delta = self._delta if empty >= 0 else TINY**-0.5
        return _frozen(prototypes), _frozen(costs), empty, delta

    def __getstate__(self) -> dict[str, Any]:
        """Unpickled arrays may be writable, and the kernels would be compiled again for those."""
        return {name: value for name, value in vars(self).items() if name != "_operands"}


class _OfSquares(Compiled):
    """For rows that hold the squared distances from the prototypes."""

    def __init__(self, model: Model) -> None:
        super().__init__(model, None, np.dtype(np.float64))
        count = len(model.centers)
        origin, none = np.zeros(count + -count % 4), np.empty((count, 0))
        self._prototypes = kernels.Prototypes(
            origin, np.float64(1), none, none[:0], np.float64(np.inf)
        )


@storable("ECM.FromSquares")
@dataclass(frozen=True, eq=False)
class FromSquares(Stored):
    """The masses of a stored partition, which holds each object's c squared distances alone."""

    centers: Array
    focal: FocalSets
    alpha: float
    beta: float
    delta: float

    @cached_property
    def _compiled(self) -> Compiled:
        return _OfSquares(Model(self.centers, self.focal, self.alpha, self.beta, self.delta))

    def __call__(self, squares: Array) -> MassBlock:
        return self._compiled(squares)

    def labels(self, squares: Array) -> Array:
        return self._compiled.labels(squares)

    def verdicts(self, squares: Array) -> tuple[Array, ...]:
        return self._compiled.verdicts(squares)

    def compact(self) -> tuple[Callable[[Array], Array], FromSquares]:
        return np.asarray, self


Evaluator = Plain | Compiled | Sparse


def _in_cache(block: Array) -> Iterator[Array]:
    """The rows as float64, as many at a time as stay in the cache."""
    size = TILE * max(8, SLICE_VALUES // block.shape[1] // TILE)
    starts = range(0, max(len(block), 1), size)
    return (frozen(block[start : start + size], np.float64) for start in starts)


def _expansion(model: Model, dtype: Any) -> Array:
    """The terms (−2 v, ‖v‖²), or none if their rounding would show beside δ² or a gap."""
    centers = model.centers
    # No matrix product here: BLAS's threads would go on spinning on the cores that the pass needs.
    norms, gaps = np.einsum("ij,ij->i", centers, centers), pdist(centers, "sqeuclidean")
    least = gaps.min(initial=min(model.delta, 1) ** 2)
    terms = np.column_stack([-2 * centers, norms])
    return terms if np.finfo(dtype).eps * norms.max() < ROUNDING * least else terms[:0]


def _costs(model: Model, dtype: np.dtype[Any], tiny: float) -> kernels.Costs:
    """‖x − v̄_A‖² is the mean of the ‖x − v‖² in A, less the prototypes' own spread around v̄_A."""
    focal, centers = model.focal, model.centers
    sizes, members = np.maximum(focal.sizes, 1), members_of(focal)
    barycenters = members @ centers / sizes[:, None]
    spreads = members @ (centers**2).sum(axis=1) / sizes - (barycenters**2).sum(axis=1)
    empty, penalties = focal.sizes == 0, equations.penalties(sizes, model.alpha)
    offsets = np.where(empty, min(model.delta, tiny**-0.5) ** 2, -penalties * spreads * (sizes > 1))
    pulls = np.where(empty, 0, penalties / sizes)
    power = 1 / (model.beta - 1)
    return kernels.Costs(
        len(centers),
        _set_offsets(focal),
        (pulls / np.where(sizes == 2, 1, 2)).astype(dtype),
        offsets.astype(dtype),
        pulls.astype(dtype),
        power,
        round(power) if abs(power - round(power)) < 1e-9 and power < 2**16 else 0,
        dtype.type(tiny),
    )


_matrix = lru_cache(maxsize=16)(FocalSets.matrix)
_best_element = lru_cache(maxsize=16)(BestElement)


@lru_cache(maxsize=4)
def _set_offsets(focal: FocalSets) -> kernels.SetOffsets:
    """Making it would cost more than a pass over a sample."""
    large = np.flatnonzero(focal.sizes > 2)
    ends = [(members[0], members[-1]) if members else (0, 0) for members in focal.sets]
    rows = np.array(ends)
    rows[large] = focal.n_elements + np.arange(len(large))[:, None]
    summed, holders = focal.incidence()[large], focal.incidence().tocsc()
    parts = (rows * TILE, summed.indptr, summed.indices * TILE, holders.indptr, holders.indices)
    return kernels.SetOffsets(*(part.astype(np.int64) for part in parts))


def _frozen(fields: Any) -> Any:
    if isinstance(fields, tuple):
        return type(fields)(*map(_frozen, fields))
    return frozen(fields) if isinstance(fields, np.ndarray) else fields
