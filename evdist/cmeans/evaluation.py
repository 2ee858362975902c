"""A model's masses on all its focal sets: by its equations in numpy, or by the kernels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import numpy as np
from scipy.spatial.distance import cdist

from evdist.belief import SLICE_VALUES, BestElement, FocalSets, MassBlock, reports
from evdist.blocks import add, by_slices, join
from evdist.blocks.sparse import SparseRows
from evdist.centers import Scaling, Sums, squared_distances, squared_gaps
from evdist.centers.sparse import read_sparse, uncentred
from evdist.centers.tiles import Prototypes, distance_matrix
from evdist.cmeans import equations, kernels, shapes
from evdist.cmeans.equations import TINY
from evdist.cmeans.model import Model, members_of
from evdist.compiled.jit import Array, frozen
from evdist.compiled.tiles import TILE
from evdist.records import Stored, storable


@dataclass(frozen=True, eq=False)
class Evaluator(Stored, ABC):
    """A model applied to blocks of a ``dtype``: in their own units, or its own without ``scaling``.

    Calling it gives a block's masses, which are float64 whatever the objects are. A pickled
    partition may hold one, so all that it needs besides its fields is made when first used.
    """

    model: Model
    scaling: Scaling | None = None
    dtype: Any = np.float64

    def __sizeof__(self) -> int:
        return self.model.state.nbytes + self.focal.__sizeof__()

    @property
    def focal(self) -> FocalSets:
        return self.model.focal

    @abstractmethod
    def __call__(self, block: Any) -> MassBlock: ...

    @abstractmethod
    def labels(self, block: Any) -> Array: ...

    @abstractmethod
    def least_costs(self, block: Any) -> Array:
        """Each object's least |A|^α d² among the sets other than ∅."""

    @abstractmethod
    def criterion_terms(self, block: Any) -> Array:
        """Each object's part of J."""

    @abstractmethod
    def squares(self, block: Any) -> Array:
        """The n × c squared distances from the prototypes."""

    def criterion(self, block: Any, weights: Array | None = None) -> float:
        terms = self.criterion_terms(block)
        return float(terms.sum() if weights is None else np.einsum("i,i", weights, terms))

    def sums(self, block: Any, weights: Array | None = None) -> Sums:
        """What the paper's iteration needs, which takes the masses on all the focal sets."""
        raise NotImplementedError


class Plain(Evaluator):
    """The equations as they stand, on a slice at a time."""

    def sums(self, block: Any, weights: Array | None = None) -> Sums:
        def of_slice(rows: Any, own: Array) -> Sums:
            return self.sums_at(rows, own, self.costs(rows))

        weights = np.ones(len(block)) if weights is None else weights
        return Sums(*add(by_slices(of_slice, self._slice_rows(summing=True), block, weights)))

    def costs(self, block: Any) -> Array:
        """Those of the focal sets, of shape (n, f)."""
        model = self.model
        return equations.costs(
            self._read(block), model.centers, self._sets, model.alpha, model.delta
        )

    def sums_at(self, block: Any, weights: Array, costs: Array) -> Sums:
        X, model = self._read(block), self.model
        return equations.sums(X, weights, costs, self._sets, model.alpha, model.beta)

    def squares(self, block: Any) -> Array:
        return cdist(self._read(block), self.model.centers, "sqeuclidean")

    def __call__(self, block: Any) -> MassBlock:
        return MassBlock(self._for_each(lambda rows: self._masses(self.costs(rows)), block))

    def labels(self, block: Any) -> Array:
        return self._for_each(lambda rows: _best_element(self.focal)(self(rows))[0], block)

    def least_costs(self, block: Any) -> Array:
        inside = self.focal.sizes > 0
        return self._for_each(lambda rows: self.costs(rows)[:, inside].min(axis=1), block)

    def criterion_terms(self, block: Any) -> Array:
        def terms(rows: Any) -> Array:
            cost = self.costs(rows)
            return equations.criterion_terms(cost, self._masses(cost), self.model.beta)

        return self._for_each(terms, block)

    @property
    def _sets(self) -> Array:
        return _matrix(self.focal)

    def _masses(self, cost: Array) -> Array:
        return equations.masses(cost, self._sets, self.model.beta)

    def _read(self, block: Any) -> Any:
        return np.asarray(block, float) if self.scaling is None else self.scaling.read(block)

    def _for_each(self, work: Callable[[Any], Array], block: Any) -> Array:
        return join(by_slices(work, self._slice_rows(), block))

    def _slice_rows(self, *, summing: bool = False) -> int:
        """The equations hold about eight arrays of a slice's size."""
        return max(64, SLICE_VALUES // 8 // len(self.focal))


class ByProducts(Plain):
    """For wide rows. One matrix product gives the distances, and those of the sets follow."""

    def costs(self, block: Any) -> Array:
        model, (means, spreads) = self.model, self._averaging
        squares = (means @ self.squares(block).T).T
        squares -= spreads
        return equations.costs_of_squares(squares, self.focal.sizes, model.alpha, model.delta)

    def squares(self, block: Any) -> Array:
        return squared_distances(self._read(block), self.model.centers)

    @cached_property
    def _averaging(self) -> tuple[Any, Array]:
        """‖x − v̄_A‖² is the mean of the ‖x − v‖² in A, less half the mean of their ‖v − v′‖²."""
        sizes = np.maximum(self.focal.sizes, 1)
        means = members_of(self.focal) / sizes[:, None]
        spreads = np.sum(means @ squared_gaps(self.model.centers) * self._sets, axis=1) / sizes / 2
        return means, spreads


class Sparse(ByProducts):
    """For sparse rows, whose sums take a scaling with the origin 0. The prototypes are dense."""

    def squares(self, block: SparseRows) -> Array:
        return squared_distances(read_sparse(block, self.scaling), self._centers)

    @cached_property
    def _centers(self) -> Array:
        """By columns, as scipy's product reads them."""
        return np.asfortranarray(uncentred(self.model.centers, self.scaling))

    def _read(self, block: SparseRows) -> Any:
        return read_sparse(block, self.scaling).matrix

    def _slice_rows(self, *, summing: bool = False) -> int:
        """Each slice's sums are as large as the prototypes."""
        return max(super()._slice_rows(), 2**14 if summing else 1)


class Shaped(Plain):
    """For clusters with shapes. Matrix products do most of the work."""

    def costs(self, block: Array) -> Array:
        model, means = self.model, self._averaging[0]
        squares = shapes.squares(self._read(block), means @ model.centers, model.shapes, means)
        return equations.costs_of_squares(squares, self.focal.sizes, model.alpha, model.delta)

    def sums_at(self, block: Array, weights: Array, costs: Array) -> Sums:
        criterion, powers = equations.powers(weights, costs, self._sets, self.model.beta)
        means, penalties = self._averaging
        moments = shapes.moments(self._read(block), powers, powers * penalties @ means)
        return Sums(criterion, powers.sum(axis=0), moments)

    def squares(self, block: Array) -> Array:
        centers = self.model.centers
        return shapes.squares(self._read(block), centers, self.model.shapes, np.eye(len(centers)))

    @cached_property
    def _averaging(self) -> tuple[Array, Array]:
        return self.model.averaging()

    def _slice_rows(self, *, summing: bool = False) -> int:
        return shapes.slice_rows(len(self.focal), self.model.centers.shape[1])


class Compiled(Evaluator):
    """``Plain``'s answers, from the kernels. Only the sums and J are made in the blocks' dtype."""

    def sums(self, block: Array, weights: Array | None = None) -> Sums:
        return self._pass(block, weights, with_moments=True)

    def criterion(self, block: Array, weights: Array | None = None) -> float:
        return self._pass(block, weights, with_moments=False).criterion

    def squares(self, block: Array) -> Array:
        return distance_matrix(frozen(block, np.float64), self._prototypes(np.float64))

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

    def compact(self) -> tuple[Callable[[Array], Array], FromSquares, int] | None:
        if (count := len(self.model.centers)) >= len(self.focal):
            return None
        model = self.model
        stored = FromSquares(model.centers, model.focal, model.alpha, model.beta, model.delta)
        return self._final_squares, stored, count

    def _final_squares(self, block: Array) -> Array:
        return join([distance_matrix(rows, self._operands[0]) for rows in _in_cache(block)])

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
        return Sums(*kernels.pass_sums(frozen(block), weights, *self._pass_operands, with_moments))

    def _for_each(self, block: Array, field: int) -> Array:
        return join([self._masses(rows)[field] for rows in _in_cache(block)])

    def _masses(self, block: Array, *, dense: bool = False) -> tuple[Array, ...]:
        return kernels.masses(frozen(block, np.float64), *self._operands, dense)

    def _prototypes(self, dtype: Any) -> Prototypes:
        return Prototypes.of(self.model.centers, self.scaling, dtype, self.model.ceiling)

    @cached_property
    def _pass_operands(self) -> tuple[Prototypes, kernels.Costs]:
        return self._prototypes(self.dtype), _costs(self.model, np.dtype(self.dtype))

    @cached_property
    def _operands(self) -> tuple[Prototypes, kernels.Costs, int, float]:
        prototypes, costs = self._prototypes(np.float64), _costs(self.model, np.dtype(np.float64))
        if costs.power < 1:  # a root would magnify the rounding of a distance near zero
            prototypes = prototypes._replace(expansion=prototypes.expansion[:0])
        costs = costs._replace(offset=frozen(np.where(costs.slope == 0, 1 / TINY, costs.offset)))
        empty = self.focal.find(())
        delta = self.model.delta if empty >= 0 else np.inf
        return prototypes, costs, empty, float(np.clip(delta, TINY**0.5, TINY**-0.5))


class _OfSquares(Compiled):
    """For rows that hold the squared distances from the prototypes."""

    def _prototypes(self, dtype: Any) -> Prototypes:
        count = len(self.model.centers)
        origin, none = frozen(np.zeros(count + -count % 4)), frozen(np.empty((count, 0)))
        return Prototypes(origin, np.float64(1), none, none[:0], np.float64(np.inf))


@storable("ECM.FromSquares")
@dataclass(frozen=True, eq=False)
class FromSquares(Stored):
    """The masses of a stored partition, which holds each object's c squared distances alone."""

    centers: Array
    focal: FocalSets
    alpha: float
    beta: float
    delta: float

    entries: ClassVar[None] = None

    @cached_property
    def _compiled(self) -> Compiled:
        return _OfSquares(Model(self.centers, self.focal, self.alpha, self.beta, self.delta))

    def __call__(self, squares: Array) -> MassBlock:
        return self._compiled(squares)

    def labels(self, squares: Array) -> Array:
        return self._compiled.labels(squares)

    def verdicts(self, squares: Array) -> tuple[Array, ...]:
        return self._compiled.verdicts(squares)

    def compact(self) -> tuple[Callable[[Array], Array], FromSquares, int]:
        return np.asarray, self, len(self.centers)


@dataclass(frozen=True, eq=False)
class Bounded(Stored):
    """The masses of a model that has none on ∅, with the verdict that far objects are outliers."""

    evaluator: Evaluator
    reach: float

    def __call__(self, block: Any) -> MassBlock:
        found = self.evaluator(block)
        far = self.evaluator.least_costs(block) > self.reach**2
        return replace(found, verdicts=np.where(far, reports.NO_SET, reports.best_sets(found)))

    def labels(self, block: Any) -> Array:
        return self.evaluator.labels(block)


def _in_cache(block: Array) -> Iterator[Array]:
    """The rows as float64, as many at a time as stay in the cache."""
    size = TILE * max(8, SLICE_VALUES // block.shape[1] // TILE)
    starts = range(0, max(len(block), 1), size)
    return (frozen(block[start : start + size], np.float64) for start in starts)


def _costs(model: Model, dtype: np.dtype[Any]) -> kernels.Costs:
    """‖x − v̄_A‖² is the mean of the ‖x − v‖² in A, less the prototypes' own spread around v̄_A."""
    focal, centers, tiny = model.focal, model.centers, 1e-18 if dtype == np.float32 else TINY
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
        frozen(pulls / np.where(sizes == 2, 1, 2), dtype),
        frozen(offsets, dtype),
        frozen(pulls, dtype),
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
    return kernels.SetOffsets(*(frozen(part, np.int64) for part in parts))
