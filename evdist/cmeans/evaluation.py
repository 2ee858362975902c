"""A model's masses on all its focal sets: by its equations in numpy, or by the kernels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from evdist.belief import SLICE_VALUES, BestElement, FocalSets, MassBlock, reports
from evdist.blocks import add, by_slices, join
from evdist.blocks.sparse import SparseRows
from evdist.centers import Nearest, Scaling, Sums, squared_distances, squared_gaps
from evdist.centers.sparse import read_sparse, uncentred
from evdist.centers.tiles import Prototypes, distance_matrix
from evdist.cmeans import equations, kernels, shapes
from evdist.cmeans.equations import TINY
from evdist.cmeans.model import Model, members_of
from evdist.compiled.jit import Array, frozen
from evdist.compiled.tiles import TILE
from evdist.records import Stored, storable


class Summary(NamedTuple):
    """Each object's label, its least |A|^α d² among the sets other than ∅, and its term of J."""

    labels: Array
    least_costs: Array
    criterion_terms: Array


@dataclass(frozen=True, eq=False)
class Evaluator(Stored, ABC):
    """A model applied to blocks of a ``dtype``, which ``scaling``, if any, brings to its units.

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
    def summarize(self, block: Any) -> Summary: ...

    @abstractmethod
    def squares(self, block: Any) -> Array:
        """The n × c squared distances from the prototypes."""

    def labels(self, block: Any) -> Array:
        return self.summarize(block).labels

    def least_costs(self, block: Any) -> Array:
        return self.summarize(block).least_costs

    def criterion_terms(self, block: Any) -> Array:
        return self.summarize(block).criterion_terms

    def criterion(self, block: Any, weights: Array | None = None) -> float:
        """A block's part of ECM's criterion J: the weighted sum of its objects' terms."""
        return weighted_sum(self.criterion_terms(block), weights)


class Plain(Evaluator):
    """The equations as they stand, on a slice of the rows at a time."""

    def sums(self, block: Any, weights: Array | None = None) -> Sums:
        """What one of the paper's iterations needs of a block."""

        def of_slice(rows: Any, own: Array) -> Sums:
            return self.sums_at(rows, own, self.costs(rows))

        weights = np.ones(len(block)) if weights is None else weights
        return Sums(*add(by_slices(of_slice, self._slice_rows(summing=True), block, weights)))

    def costs(self, block: Any) -> Array:
        """What each object costs in each focal set, of shape (n, f)."""
        model = self.model
        return equations.costs(self._set_squares(block), self.focal.sizes, model.alpha, model.delta)

    def sums_at(self, block: Any, weights: Array, costs: Array) -> Sums:
        """``sums`` under these costs, in which hints may have barred some sets."""
        X, model = self._read(block), self.model
        return equations.sums(X, weights, costs, self._sets, model.alpha, model.beta)

    def squares(self, block: Any) -> Array:
        return cdist(self._read(block), self.model.centers, "sqeuclidean")

    def __call__(self, block: Any) -> MassBlock:
        return MassBlock(self._for_each(self._masses, block))

    def masses_and_least_costs(self, block: Any) -> tuple[Array, Array]:
        """A block's n × f masses, and each object's least cost among the sets other than ∅."""
        return self._for_each(lambda cost: (self._masses(cost), self._least(cost)), block)

    def least_costs(self, block: Any) -> Array:
        return self._for_each(self._least, block)

    def summarize(self, block: Any) -> Summary:
        """Each object's most plausible cluster, least cost without ∅, and term of J."""

        def of_costs(cost: Array) -> Summary:
            mass = self._masses(cost)
            # BLAS is quick, but its rounding varies, so it does not decide between near equals.
            best = Nearest.of(-(members_of(self.focal).T @ mass.T).T, 2)
            if (tied := best.squares[:, 1] <= best.first_square * (1 - kernels.TIE)).any():
                best.first[tied] = _best_element(self.focal)(MassBlock(mass[tied]))[0]
            terms = equations.criterion_terms(cost, mass, self.model.beta)
            return Summary(best.first.astype(np.int64), self._least(cost), terms)

        return Summary(*self._for_each(of_costs, block))

    def _set_squares(self, block: Any) -> Array:
        """The n × f squared distances from the mean of each set's prototypes."""
        barycenters = self._sets @ self.model.centers / np.maximum(self.focal.sizes, 1)[:, None]
        return cdist(self._read(block), barycenters, "sqeuclidean")

    def _least(self, cost: Array) -> Array:
        """Each object's least cost among the focal sets other than ∅."""
        return cost.min(axis=1, where=self.focal.sizes > 0, initial=np.inf)

    @property
    def _sets(self) -> Array:
        return _matrix(self.focal)

    def _masses(self, cost: Array) -> Array:
        return equations.masses(cost, self._sets, self.model.beta)

    def _read(self, block: Any) -> Any:
        return np.asarray(block, float) if self.scaling is None else self.scaling.read(block)

    def _for_each(self, work: Callable[[Array], Any], block: Any) -> Any:
        """``work`` on the costs of each slice of a block, joined."""
        return join(by_slices(lambda rows: work(self.costs(rows)), self._slice_rows(), block))

    def _slice_rows(self, *, summing: bool = False) -> int:
        """How many rows to take at a time: the equations hold about eight n × f arrays."""
        return max(64, SLICE_VALUES // 8 // len(self.focal))


class ByProducts(Plain):
    """For wide rows. One matrix product gives the distances, and those of the sets follow."""

    def _set_squares(self, block: Any) -> Array:
        """The n × f squared distances from the mean of each set's prototypes."""
        means, spreads = self._averaging
        squares = (means @ self.squares(block).T).T
        return np.subtract(squares, spreads, out=squares)

    def squares(self, block: Any) -> Array:
        return squared_distances(self._read(block), self.model.centers)

    @cached_property
    def _averaging(self) -> tuple[Any, Array]:
        """The f × c matrix that averages over each set's clusters, and each set's spread.

        ‖x − v̄_A‖² is the mean of the ‖x − v‖² in A, less that spread: half the mean of the ‖v −
        v′‖².
        """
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
        """The prototypes, stored by columns, as scipy's product reads them."""
        return np.asfortranarray(uncentred(self.model.centers, self.scaling))

    def _read(self, block: SparseRows) -> Any:
        return read_sparse(block, self.scaling).matrix

    def _slice_rows(self, *, summing: bool = False) -> int:
        """How many rows to take at a time: more if ``summing``, as each slice's sums are c × d."""
        return max(super()._slice_rows(), 2**14 if summing else 1)


class Shaped(Plain):
    """For clusters with shapes. Matrix products do most of the work."""

    def _set_squares(self, block: Array) -> Array:
        """The n × f squared distances from each set's mean prototype, under its mean shape."""
        model, means = self.model, self._averaging[0]
        return shapes.squares(self._read(block), means @ model.centers, model.shapes, means)

    def sums_at(self, block: Array, weights: Array, costs: Array) -> Sums:
        """The sums of an iteration under these n × f costs, with the moments that shapes need."""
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
        return MassBlock(self.masses_and_least_costs(block)[0])

    def masses_and_least_costs(self, block: Array) -> tuple[Array, Array]:
        mass, _, least, _ = kernels.masses(frozen(block, np.float64), *self._operands, True)
        return mass, least

    def summarize(self, block: Array) -> Summary:
        """Each object's most plausible cluster, least cost without ∅, and term of J."""
        parts = (kernels.masses(rows, *self._operands, False)[1:] for rows in _in_cache(block))
        labels, least, terms = join(parts)
        for rows in self._tied(labels):
            labels[rows] = _best_element(self.focal)(self(block[rows]))[0]
        return Summary(labels.astype(np.int64), least, terms)

    def verdicts(self, block: Array) -> tuple[Array, ...]:
        """Each object's label, best set, belief, plausibility, mass on ∅ and runner-up cluster.

        Rows whose two most plausible clusters nearly tie are decided from their full masses.
        """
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
        """How to store c squared distances in place of an object's f masses, or None if c ≥ f.

        Gives the function from a block to those distances, their decoder into masses, and c.
        """
        if (count := len(self.model.centers)) >= len(self.focal):
            return None
        model = self.model
        stored = FromSquares(model.centers, model.focal, model.alpha, model.beta, model.delta)
        return self._final_squares, stored, count

    def _final_squares(self, block: Array) -> Array:
        """A block's squared distances from the prototypes, exactly as its masses use them."""
        return join([distance_matrix(rows, self._operands[0]) for rows in _in_cache(block)])

    def _tied(self, labels: Array) -> list[Array]:
        """The rows whose labels the kernel has left to the masses themselves, in slices."""
        tied, size = np.flatnonzero(labels < 0), max(1, SLICE_VALUES // len(self.focal))
        return [tied[start : start + size] for start in range(0, len(tied), size)]

    def _pass(self, block: Array, weights: Array | None, *, with_moments: bool) -> Sums:
        """A block's J, each set's Σ w m(A)^β, and B, which is zeros unless ``with_moments``."""
        weights = frozen(np.empty(0) if weights is None else weights, block.dtype)
        return Sums(*kernels.pass_sums(frozen(block), weights, *self._pass_operands, with_moments))

    def _prototypes(self, dtype: Any) -> Prototypes:
        return Prototypes.of(self.model.centers, self.scaling, dtype, self.model.ceiling)

    @cached_property
    def _pass_operands(self) -> tuple[Prototypes, kernels.Costs]:
        return self._prototypes(self.dtype), _costs(self.model, np.dtype(self.dtype))

    @cached_property
    def _operands(self) -> tuple[Prototypes, kernels.Costs, int, float]:
        """The arguments of ``kernels.masses``, which takes the cost of ∅ apart from the others."""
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
        """Prototypes with no columns, by which the kernels take the rows as squared distances."""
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
        """For a store: a function that leaves the rows as they are, their decoder, and c."""
        return np.asarray, self, len(self.centers)


@dataclass(frozen=True, eq=False)
class Bounded(Stored):
    """The masses of a model that has none on ∅, which calls objects beyond ``reach`` outliers."""

    evaluator: Any
    reach: float

    def __call__(self, block: Any) -> MassBlock:
        mass, least = self.evaluator.masses_and_least_costs(block)
        found, far = MassBlock(mass), least > self.reach**2
        return replace(found, verdicts=np.where(far, reports.NO_SET, reports.best_sets(found)))

    def labels(self, block: Any) -> Array:
        return self.evaluator.labels(block)


def weighted_sum(values: Array, weights: Array | None) -> float:
    return float(values.sum() if weights is None else np.einsum("i,i", weights, values))


def _in_cache(block: Array) -> Iterator[Array]:
    """The rows as float64, as many at a time as stay in the cache."""
    size = TILE * max(8, SLICE_VALUES // block.shape[1] // TILE)
    return by_slices(partial(frozen, dtype=np.float64), size, block)


def _costs(model: Model, dtype: np.dtype[Any]) -> kernels.Costs:
    """The model as the kernels read it.

    ‖x − v̄_A‖² is the mean of the ‖x − v‖² in A, less the prototypes' own spread around v̄_A.
    """
    focal, centers, tiny = model.focal, model.centers, 1e-18 if dtype == np.float32 else TINY
    sizes, members = np.maximum(focal.sizes, 1), members_of(focal)
    barycenters = members @ centers / sizes[:, None]
    spreads = members @ (centers**2).sum(axis=1) / sizes - (barycenters**2).sum(axis=1)
    empty, penalties = focal.sizes == 0, equations.penalties(sizes, model.alpha)
    offsets = np.where(empty, min(model.delta, tiny**-0.5) ** 2, -penalties * spreads * (sizes > 1))
    pulls = np.where(empty, 0, penalties / sizes)
    power = 1 / (model.beta - 1)
    whole = round(power) if abs(power - round(power)) < 1e-9 and power < 2**16 else 0
    terms = (frozen(own, dtype) for own in (pulls / np.where(sizes == 2, 1, 2), offsets, pulls))
    return kernels.Costs._make(
        [len(centers), _set_offsets(focal), *terms, power, whole, dtype.type(tiny)]
    )


_matrix = lru_cache(maxsize=16)(FocalSets.matrix)
_best_element = lru_cache(maxsize=16)(BestElement)


@lru_cache(maxsize=4)
def _set_offsets(focal: FocalSets) -> kernels.SetOffsets:
    """The focal sets as the kernels read them. Cached, as this costs more than a sample's pass."""
    large = np.flatnonzero(focal.sizes > 2)
    ends = [(members[0], members[-1]) if members else (0, 0) for members in focal.sets]
    rows = np.array(ends)
    rows[large] = focal.n_elements + np.arange(len(large))[:, None]
    summed, holders = focal.incidence()[large], focal.incidence().tocsc()
    parts = (rows * TILE, summed.indptr, summed.indices * TILE, holders.indptr, holders.indices)
    return kernels.SetOffsets(*(frozen(part, np.int64) for part in parts))
