"""What neighbours say of an object's class: masses, and the leave-one-out error, on one block.

A neighbour at distance d is believed with the strength s = α exp(−γ d²). Each kind of evidence
turns the training labels into a table with a row for each object, and reads the rows of an object's
neighbours as ``table[places]``.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from evdist.belief import FocalSets, MassBlock
from evdist.blocks import add, join
from evdist.compiled.jit import Array, frozen
from evdist.eknn import kernels
from evdist.graph.pooling import pooled
from evdist.records import Stored, storable

MOST_SETS = 1024
TILE_VALUES = 2**16
# A neighbour has no say once γ d² is this large.
FADED = 20


@storable("eknn.SimpleEvidence")
@dataclass(frozen=True, eq=False)
class SimpleEvidence(Stored):
    """Labels that are one class, held with some trust, or missing: a table of (class, trust).

    The cost does not depend on the number of classes.
    """

    n_classes: int

    @property
    def focal(self) -> FocalSets:
        return FocalSets.singletons(self.n_classes, whole=True)

    @property
    def width(self) -> int:
        return 2

    def entries(self, n_neighbors: int) -> int | None:
        return min(n_neighbors, self.n_classes) + 1

    def tabulate(self, given: FocalSets, block: MassBlock) -> Array:
        singletons = given.sizes == 1
        elements = np.zeros(len(given), np.int64)
        elements[singletons] = given.members[given.starts[:-1][singletons]]
        held = block.mass * block.of_sets(singletons)
        classes = np.broadcast_to(block.of_sets(elements), held.shape)
        return np.column_stack([classes[np.arange(len(held)), held.argmax(1)], held.sum(1)])

    def vacuous(self) -> Array:
        return np.zeros((1, self.width))

    def discounted(self, table: Array, trust: Array) -> Array:
        return np.column_stack([table[:, 0], table[:, 1] * trust])

    def spread(
        self, gamma: Array, distances: Array, table: Array, places: Array
    ) -> tuple[Array, Array]:
        """For each class, Σ d² over its neighbours that have a say, and their number."""
        classes, trust = self._read(table, places)
        squares = np.square(distances, dtype=np.float64)
        trust = trust * (gamma[classes] * squares < FADED)
        return self._by_class(classes, trust * squares), self._by_class(classes, trust)

    def masses(
        self, alpha: float, gamma: Array, distances: Array, table: Array, places: Array
    ) -> MassBlock:
        classes, trust = self._read(table, places)
        strengths = alpha * trust * np.exp(-gamma[classes] * np.square(distances, dtype=np.float64))
        own_places = np.arange(classes.size).reshape(classes.shape)
        # Where no neighbour weighs anything, the first names the class: the nearest with a label.
        nearest = np.take_along_axis(classes, (trust > 0).argmax(axis=1)[:, None], axis=1)
        np.copyto(classes, nearest, where=trust == 0)
        return pooled(-np.log1p(-strengths), classes.ravel(), own_places, self.n_classes)

    def error(
        self,
        alpha: float,
        share: float,
        gamma: Array,
        distances: Array,
        table: Array,
        places: Array,
        own: Array,
    ) -> tuple[float, Array, float]:
        """The error, its gradient in log γ, and the weight of the objects that it is taken over."""
        parts = []
        for rows in _tiles(*places.shape):
            classes, trust = self._read(table, places[rows])
            exponents = gamma[classes] * np.square(distances[rows], dtype=np.float64)
            strengths = alpha * trust * np.exp(-exponents)
            targets = frozen(own[rows, 0], np.int64), frozen(own[rows, 1])
            weights = -np.log(1 - strengths)
            error, slopes = kernels.error_slopes(weights, classes, *targets, self.n_classes, share)
            slopes *= exponents * strengths / (strengths - 1)
            parts.append((error, self._by_class(classes, slopes), own[rows, 1].sum()))
        return add(parts)

    def _read(self, table: Array, places: Array) -> tuple[Array, Array]:
        rows = table.take(places, axis=0)
        return rows[..., 0].astype(np.int64), rows[..., 1]

    def _by_class(self, classes: Array, values: Array) -> Array:
        return np.bincount(classes.ravel(), values.ravel(), self.n_classes)


@storable("eknn.SoftEvidence")
@dataclass(frozen=True, eq=False)
class SoftEvidence(Stored):
    """Labels that are any mass functions: a table of commonalities q(A) = Σ m(B) over B ⊇ A.

    Dempster's rule multiplies commonalities. ``focal`` holds the labels' focal sets and their
    intersections, by size, so Ω is last. A label's γ is the mean of its classes', and its target
    is its pignistic probability, both leaving out its mass on Ω, which only lessens its weight.
    """

    focal: FocalSets

    @classmethod
    def closing(cls, sets: list[tuple[int, ...]], n_classes: int) -> SoftEvidence:
        closed = {frozenset(range(n_classes))} | {frozenset([k]) for k in range(n_classes)}
        for members in map(frozenset, sets):
            if members not in closed and len(closed) <= MOST_SETS:
                closed |= {members & other for other in closed} - {frozenset()}
        if len(closed) > MOST_SETS:
            raise ValueError(
                f"The classes, the focal sets of y and their intersections are more than the limit "
                f"of {MOST_SETS:,} sets. Use fewer distinct sets, or labels that each have their "
                "mass on one class and on the whole frame."
            )
        ordered = sorted(map(sorted, closed), key=lambda members: (len(members), members))
        return cls(FocalSets.of(ordered, n_classes))

    @property
    def width(self) -> int:
        return len(self.focal)

    def entries(self, n_neighbors: int) -> int | None:
        return None

    def tabulate(self, given: FocalSets, block: MassBlock) -> Array:
        inside = given.overlaps(self.focal)
        inside.data = (inside.data == self.focal.sizes[inside.indices]).astype(float)
        return block.times(inside)

    def vacuous(self) -> Array:
        return np.ones((1, self.width))

    def discounted(self, table: Array, trust: Array) -> Array:
        return table * trust[:, None] + (1 - trust[:, None])

    def spread(
        self, gamma: Array, distances: Array, table: Array, places: Array
    ) -> tuple[Array, Array]:
        parts = []
        for rows in _tiles(len(places), places.shape[1] * self.width):
            squares = np.square(distances[rows].ravel(), dtype=np.float64)
            votes = self._votes(table[places[rows].ravel()]) * (np.outer(squares, gamma) < FADED)
            parts.append((squares @ votes, votes.sum(0)))
        return add(parts)

    def masses(
        self, alpha: float, gamma: Array, distances: Array, table: Array, places: Array
    ) -> MassBlock:
        parts = []
        for rows in _tiles(len(places), places.shape[1] * self.width):
            labels = table[places[rows]]
            votes = self._votes(labels)
            strengths = alpha * np.exp(-self._rates(votes, distances[rows]) @ gamma)
            mass = np.maximum(self._combined(labels, strengths)[0] @ self._inverse, 0)
            mass /= mass.sum(axis=1, keepdims=True)
            # Far from all the neighbours rounding wipes out the masses, but not their first order.
            faint = np.einsum("ik,ikc->ic", strengths, votes)
            lost = np.flatnonzero(~faint.any(axis=1))
            faint[lost] = votes[lost, votes[lost].any(axis=2).argmax(axis=1)]
            support = np.where(mass[:, -1:] > 1 - 1e-9, faint, mass @ self._shares)
            parts.append(MassBlock(mass, None, support.argmax(axis=1)))
        return join(parts)

    def error(
        self,
        alpha: float,
        share: float,
        gamma: Array,
        distances: Array,
        table: Array,
        places: Array,
        own: Array,
    ) -> tuple[float, Array, float]:
        # Outputs are linear in the commonalities, and so is their normalising sum.
        readout = self._inverse @ (self._shares if share < 1 else self._shares > 0)
        summing, parts = self._inverse.sum(axis=1), []
        for rows in _tiles(len(places), places.shape[1] * self.width):
            labels, votes = table[places[rows]], self._votes(own[rows])
            rates = self._rates(self._votes(labels), distances[rows])
            strengths = alpha * np.exp(-rates @ gamma)
            combined, factors = self._combined(labels, strengths)
            combined /= (combined @ summing)[:, None]
            outputs, trust = combined @ readout, votes.sum(axis=1, keepdims=True)
            gaps = outputs - votes / np.where(trust > 0, trust, 1)
            along = (gaps * outputs).sum(axis=1, keepdims=True)
            by_set = 2 * trust * combined * (gaps @ readout.T - along * summing)
            by_neighbor = np.einsum("ig,ikg->ik", by_set, 1 / factors - 1)
            gradient = gamma * np.einsum("ik,ikc->c", by_neighbor, rates)
            parts.append(((trust * gaps**2).sum(), gradient, trust.sum()))
        return add(parts)

    @cached_property
    def _inverse(self) -> Array:
        """The Möbius matrix, which turns commonalities into masses."""
        inside = self.focal.overlaps(self.focal).toarray() == self.focal.sizes
        return solve_triangular(1.0 * inside, np.eye(self.width), lower=True, unit_diagonal=True)

    @cached_property
    def _shares(self) -> Array:
        return self.focal.incidence(1 / self.focal.sizes).toarray()

    @cached_property
    def _voting(self) -> Array:
        return self._inverse[:, :-1] @ self._shares[:-1]

    def _votes(self, labels: Array) -> Array:
        """Each label's pignistic shares, without its mass on Ω."""
        votes = labels.reshape(-1, self.width) @ self._voting
        votes[votes < 1e-12] = 0
        return votes.reshape(*labels.shape[:-1], self.focal.n_elements)

    def _rates(self, votes: Array, distances: Array) -> Array:
        """What each class's γ is multiplied by in a neighbour's exponent."""
        votes = np.where(votes.any(axis=2, keepdims=True), votes, 1)
        return votes * (np.square(distances, dtype=np.float64) / votes.sum(axis=2))[..., None]

    def _combined(self, labels: Array, strengths: Array) -> tuple[Array, Array]:
        """The combined commonalities, up to a factor, and those of the discounted labels."""
        factors = 1 + strengths[..., None] * (labels - 1)
        logs = np.log(factors).sum(axis=1)
        return np.exp(logs - logs.max(axis=1, keepdims=True)), factors


Evidence = SimpleEvidence | SoftEvidence


def _tiles(n_rows: int, width: int) -> Iterator[slice]:
    step = max(1, TILE_VALUES // width)
    return (slice(start, start + step) for start in range(0, max(n_rows, 1), step))
