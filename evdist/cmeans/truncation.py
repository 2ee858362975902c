"""ECM's masses among many clusters, from each object's few nearest prototypes.

An object has mass on ∅, on Ω, on those clusters, and on the pairs among them that are focal sets.
These share it as ``equations.masses`` says, so the cost does not grow with the number of clusters.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from evdist.belief import FocalSets, MassBlock
from evdist.blocks.sparse import squared_norms
from evdist.centers import CodedSearch, Nearest, squared_distances
from evdist.centers.distances import is_precise
from evdist.cmeans import equations
from evdist.cmeans.equations import LEAST_AFFINITY, TINY
from evdist.cmeans.evaluation import Evaluator, Summary
from evdist.cmeans.kernels import raised
from evdist.compiled.jit import Array, frozen, kernel
from evdist.compiled.packs import lane_max, lanes, load, maximum, minimum, splat, store
from evdist.records import Stored, storable

#: With this many nearest prototypes, over 99% of the objects keep the status that all the focal
#: sets would give them. The benchmark ``centers.approximations`` measures that.
N_NEAREST = 8


class Truncated(Evaluator):
    """For the focal sets of ``FocalSets.with_pairs``, and a β of 1 + 1/p with a whole p."""

    def nearest(self, block: Array) -> Nearest:
        return self._search.nearest(block, self.model.n_nearest)

    def locate(self, block: Array) -> Array:
        """For each object: its nearest prototypes' numbers, then its squared distances from them.

        A last column has the squared distance from the mean of all prototypes. ``decode`` takes
        these.
        """
        ids, squares = self.nearest(block)
        return np.column_stack([ids, squares, self._search.squares_from(block, self._mean)])

    @cached_property
    def decode(self) -> FromNearest:
        """What turns the rows of ``locate`` into masses."""
        model, gaps = self.model, self._search.between(*focal_pairs(self.focal))
        return FromNearest(self.focal, gaps, model.alpha, model.beta, model.delta, model.n_nearest)

    def __call__(self, block: Array) -> MassBlock:
        return self.decode(self.locate(block))

    def summarize(self, block: Array) -> Summary:
        return self.decode.summarize(self.locate(block))

    def squares(self, block: Array) -> Array:
        """The n × c squared distances from all prototypes, by a product where that is precise."""
        centers, least = self.model.centers.astype(float), min(self.model.ceiling, 1)
        rows = block.astype(float) if self.scaling is None else self.scaling.read(block)
        # The closest prototypes are among the focal pairs.
        if is_precise(float, squared_norms(centers).max(), self.decode.gaps.min(initial=least)):
            return squared_distances(rows, centers)
        return cdist(rows, centers, "sqeuclidean")

    @cached_property
    def _search(self) -> CodedSearch:
        return CodedSearch(self.model.centers, self.scaling, self.dtype)

    @cached_property
    def _mean(self) -> Array:
        return self.model.centers.mean(axis=0, dtype=float)


class _Terms(NamedTuple):
    """A ``FromNearest`` as the kernel reads it."""

    pair_starts: Array  # cluster k is the lower one of the pairs from pair_starts[k] to [k + 1]
    partners: Array  # each pair's higher cluster
    gaps: Array
    pair_penalty: float
    whole_penalty: float
    ceiling: float
    power: int


def focal_pairs(focal: FocalSets) -> tuple[Array, Array]:
    """The lower and the higher cluster of each focal pair."""
    firsts = focal.starts[:-1][focal.sizes == 2]
    return focal.members[firsts], focal.members[firsts + 1]


@storable("ECM.FromNearest")
@dataclass(frozen=True, eq=False)
class FromNearest(Stored):
    """The masses of *located* objects.

    A located row holds the numbers of an object's nearest prototypes, its squared distances from
    them, and its squared distance from the mean of all the prototypes. ``gaps`` has the squared
    distance between the two prototypes of each focal pair.
    """

    focal: FocalSets
    gaps: Array
    alpha: float
    beta: float
    delta: float
    n_nearest: int

    def __sizeof__(self) -> int:
        return self.gaps.nbytes + self.focal.__sizeof__()

    @property
    def width(self) -> int:
        return 2 * self.n_nearest + 1

    @property
    def entries(self) -> int:
        """The most sets on which an object can have mass: ∅, Ω, its clusters and their pairs."""
        return 2 + self.n_nearest * (self.n_nearest + 1) // 2

    def __call__(self, located: Array) -> MassBlock:
        shape = len(located), self.entries
        mass, sets = np.zeros(shape), np.zeros(shape, np.int32)
        widest, labels, *_ = _masses(frozen(located, float), self._terms, mass, sets)
        return MassBlock(mass[:, :widest], sets[:, :widest], labels)

    def summarize(self, located: Array) -> Summary:
        no_rows = np.empty((0, self.entries)), np.empty((0, self.entries), np.int32)
        _, labels, least, largest = _masses(frozen(located, float), self._terms, *no_rows)
        terms = np.minimum(least, self._terms.ceiling) * largest ** (self.beta - 1)
        return Summary(labels, least, terms)

    def labels(self, located: Array) -> Array:
        return self.summarize(located).labels

    def compact(self) -> tuple[Callable[[Array], Array], FromNearest, int]:
        """For a store: a function that leaves located rows alone, their decoder and width."""
        return np.asarray, self, self.width

    @cached_property
    def _terms(self) -> _Terms:
        (lower, higher), count = focal_pairs(self.focal), self.focal.n_elements
        penalties = equations.penalties(np.array([2, count]), self.alpha)
        return _Terms(
            frozen(np.searchsorted(lower, np.arange(count + 1)), np.uintp),
            frozen(higher, np.uint32),
            frozen(self.gaps, float),
            float(penalties[0]),
            float(penalties[1]),
            float(np.clip(self.delta, TINY**0.5, TINY**-0.5)) ** 2,
            round(1 / (self.beta - 1)),
        )


@kernel
def _masses(
    located: Array, model: _Terms, mass: Array, sets: Array
) -> tuple[int, Array, Array, Array]:
    """Fill in ``mass`` and ``sets``, if they have rows, with ∅, Ω, the clusters and then the pairs.

    Return the most such entries that any object has, and each object's label, its least cost among
    the sets other than ∅, and its largest mass.

    A row of ``located`` has an object's k nearest prototypes, its squared distances from them, and
    that from the mean of all. ``sets`` gets the position of each mass among the focal sets.
    """
    n_rows, k, c = len(located), located.shape[1] // 2, len(model.pair_starts) - 1
    labels, least_costs, largest = np.empty(n_rows, np.int64), np.empty(n_rows), np.empty(n_rows)
    size = mass.shape[1] + 8  # whole packs are read and written past a row's last entry
    costs, affinities, plausibilities = np.empty(size), np.empty(size), np.empty(k)
    # Each entry's place among the focal sets, and for a pair its two clusters' ranks in
    # ``nearest``.
    positions, nearest = np.zeros(size, np.intp), np.empty(k, np.int64)
    lows, highs = np.empty(size, np.intp), np.empty(size, np.intp)
    ranks = np.zeros(c, np.int8)  # one more than its place among the row's nearest, or 0
    positions[1], widest = 1 + c + len(model.partners), 1
    # The floor keeps the affinities from being subnormal, on which arithmetic is very slow.
    floor, least_ratio = TINY ** (1 / model.power), LEAST_AFFINITY ** (1 / model.power)

    for row in range(n_rows):
        count, costs[1] = k + 2, model.whole_penalty * located[row, 2 * k]
        for rank in range(k):
            cluster = nearest[rank] = np.int64(located[row, rank])
            ranks[np.uintp(cluster)] = rank + 1
            costs[2 + rank], positions[2 + rank] = located[row, k + rank], 1 + cluster
        for low in range(k):
            own, first = np.uintp(nearest[low]), count
            for pair in range(model.pair_starts[own], model.pair_starts[own + np.uintp(1)]):
                positions[np.uintp(count)] = pair
                count += ranks[model.partners[pair]] != 0
            for entry in range(first, count):
                found = np.uintp(positions[entry])
                high = ranks[model.partners[found]] - 1
                # The squared distance from the midpoint, by Apollonius's theorem.
                square = (costs[2 + low] + costs[2 + high]) / 2 - model.gaps[found] / 4
                costs[entry], lows[entry], highs[entry] = model.pair_penalty * square, low, high
                positions[entry] += 1 + c

        store(costs, count, 1 / TINY)
        costs[0], lowest = 1 / TINY, splat(costs, 1 / TINY)
        for at in range(0, count, lanes(costs)):
            lowest = minimum(load(costs, at), lowest)
        least = least_costs[row] = max(-lane_max(0 - lowest), TINY)
        costs[0] = max(model.ceiling, least * least_ratio)
        least, total = min(least, costs[0]), 0.0
        for at in range(0, count, lanes(costs)):
            ratio = maximum(least / maximum(load(costs, at), TINY), floor)
            store(affinities, at, raised(ratio, splat(ratio, model.power), model.power))
        for entry in range(count):
            total += affinities[entry]

        for rank in range(k):
            plausibilities[rank], ranks[np.uintp(nearest[rank])] = affinities[2 + rank], 0
        for entry in range(k + 2, count):
            plausibilities[lows[entry]] += affinities[entry]
            plausibilities[highs[entry]] += affinities[entry]
        best, top = 0, plausibilities[0]
        for rank in range(1, k):
            best, top = rank if plausibilities[rank] > top else best, max(top, plausibilities[rank])
        labels[row], largest[row], widest = nearest[best], 1 / total, max(widest, count)
        for entry in range(count if len(mass) else 0):
            mass[row, entry], sets[row, entry] = affinities[entry] / total, positions[entry]
    return widest, labels, least_costs, largest
