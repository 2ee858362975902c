"""What neighbours say of an object's class: masses, and the leave-one-out error, on one block.

A neighbour at distance d is believed with the strength s = α exp(−γ d²). A label's *trust* is its
mass on anything but the whole frame Ω, so a missing label has none.

There are two kinds of evidence, with the same methods. Each turns the training labels into a
``table`` with a row for each object. ``distances`` and ``places`` have a row for each object to
classify and a column for each of its neighbours, whose labels are ``table[places]``.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from evdist.belief import FocalSets, MassBlock
from evdist.blocks import add, by_slices, join
from evdist.compiled.jit import Array, frozen
from evdist.eknn import kernels
from evdist.graph.pooling import pooled
from evdist.records import Stored, storable

# Soft labels need a matrix of sets × sets, which takes 8 MB at this size.
MOST_SETS = 1024
# Rows are taken in slices of about this many values, whose temporary arrays stay in the cache.
SLICE_VALUES = 2**16
# A neighbour counts as out of reach once γ d² is this large: its strength is then 2 × 10⁻⁹.
FADED = 20


class Loss(NamedTuple):
    """The squared error that γ minimises, between each class q and m({q}) + ``share`` · m(Ω)."""

    alpha: float
    share: float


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
        """The most sets on which an object can have mass: its neighbours' classes, and Ω."""
        return min(n_neighbors, self.n_classes) + 1

    def tabulate(self, given: FocalSets, block: MassBlock) -> Array:
        """The table's rows for labels whose masses are on the sets ``given``."""
        singletons = given.sizes == 1
        elements = np.zeros(len(given), np.int64)
        elements[singletons] = given.members[given.starts[:-1][singletons]]
        held = block.mass * block.of_sets(singletons)
        classes = np.broadcast_to(block.of_sets(elements), held.shape)
        return np.column_stack([classes[np.arange(len(held)), held.argmax(1)], held.sum(1)])

    def discounted(self, table: Array, trust: Array) -> Array:
        """The same labels, with their trust multiplied by this one."""
        return np.column_stack([table[:, 0], table[:, 1] * trust])

    def squares(self, gamma: Array, distances: Array, table: Array, places: Array) -> Array:
        """Two rows: for each class, Σ d² over its neighbours within reach, and their number.

        A neighbour is within reach if γ d² < ``FADED``, and counts by its trust. These give the
        first γ.
        """
        classes, trust = self._read(table, places)
        squares = np.square(distances, dtype=np.float64)
        trust = trust * (gamma[classes] * squares < FADED)
        return np.array([self._by_class(classes, own) for own in (trust * squares, trust)])

    def masses(
        self, alpha: float, gamma: Array, distances: Array, table: Array, places: Array
    ) -> MassBlock:
        """Each object's neighbours, combined by Dempster's rule."""
        classes, trust = self._read(table, places)
        strengths = alpha * trust * np.exp(-gamma[classes] * np.square(distances, dtype=np.float64))
        own_places = np.arange(classes.size).reshape(classes.shape)
        # If all strengths round to 0, pooling predicts the class of the first neighbour. So a
        # neighbour with no label takes the class of the nearest that has one, still at no strength.
        nearest = np.take_along_axis(classes, (trust > 0).argmax(axis=1)[:, None], axis=1)
        np.copyto(classes, nearest, where=trust == 0)
        return pooled(-np.log1p(-strengths), classes.ravel(), own_places, self.n_classes)

    def error(
        self, loss: Loss, gamma: Array, distances: Array, table: Array, places: Array, own: Array
    ) -> tuple[float, Array, float]:
        """The summed error against the objects' ``own`` labels, its gradient in log γ, and the
        total trust of those labels, by which each error is weighted.
        """

        def of_slice(distances: Array, places: Array, own: Array) -> tuple[float, Array, float]:
            classes, trust = self._read(table, places)
            exponents = gamma[classes] * np.square(distances, dtype=np.float64)
            strengths = loss.alpha * trust * np.exp(-exponents)
            labels = classes, frozen(own[:, 0], np.int64), frozen(own[:, 1]), self.n_classes
            error, slopes = kernels.error_slopes(-np.log(1 - strengths), *labels, loss.share)
            slopes *= exponents * strengths / (strengths - 1)  # each weight's slope in log γ
            return error, self._by_class(classes, slopes), own[:, 1].sum()

        return add(by_slices(of_slice, _slice_rows(places), distances, places, own))

    def _read(self, table: Array, places: Array) -> tuple[Array, Array]:
        """Each neighbour's class and trust."""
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
        """Evidence on these sets, the singletons and Ω, closed under non-empty intersection."""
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
        """None: an object may have mass on every focal set, however few its neighbours."""
        return None

    def tabulate(self, given: FocalSets, block: MassBlock) -> Array:
        """The table's rows, a commonality for each set, for labels with masses on ``given``."""
        inside = given.overlaps(self.focal)
        inside.data = (inside.data == self.focal.sizes[inside.indices]).astype(float)
        return block.times(inside)

    def discounted(self, table: Array, trust: Array) -> Array:
        """The same labels with their ``trust`` multiplied in, and the rest of the mass on Ω."""
        return table * trust[:, None] + (1 - trust[:, None])

    def squares(self, gamma: Array, distances: Array, table: Array, places: Array) -> Array:
        """Two rows: for each class, Σ d² over its neighbours within reach, and their number.

        A neighbour is within reach if γ d² < ``FADED``, and counts by its label's share of the
        class.
        """

        def of_slice(distances: Array, places: Array) -> Array:
            squares = np.square(distances.ravel(), dtype=np.float64)
            votes = self._votes(table[places.ravel()]) * (np.outer(squares, gamma) < FADED)
            return np.array([squares @ votes, votes.sum(0)])

        return add(by_slices(of_slice, _slice_rows(places, self.width), distances, places))

    def masses(
        self, alpha: float, gamma: Array, distances: Array, table: Array, places: Array
    ) -> MassBlock:
        """Each object's masses and class, from its neighbours combined by Dempster's rule."""

        def of_slice(distances: Array, places: Array) -> MassBlock:
            votes = self._votes(labels := table[places])
            strengths = alpha * np.exp(-self._rates(votes, distances) @ gamma)
            mass = np.maximum(self._combined(labels, strengths)[0] @ self._inverse, 0)
            mass /= mass.sum(axis=1, keepdims=True)
            # Far from all its neighbours, an object's masses round to m(Ω) = 1. Its class is then
            # that of most strength in sum, or if that is 0 too, of the nearest with a label.
            summed = np.einsum("ik,ikc->ic", strengths, votes)
            zero = np.flatnonzero(~summed.any(axis=1))
            summed[zero] = votes[zero, votes[zero].any(axis=2).argmax(axis=1)]
            support = np.where(mass[:, -1:] > 1 - 1e-9, summed, mass @ self._shares)
            return MassBlock(mass, None, support.argmax(axis=1))

        return join(by_slices(of_slice, _slice_rows(places, self.width), distances, places))

    def error(
        self, loss: Loss, gamma: Array, distances: Array, table: Array, places: Array, own: Array
    ) -> tuple[float, Array, float]:
        """The summed squared error against the objects' ``own`` labels, and its gradient in log γ.

        Also gives the total trust of those labels, by which each error is weighted.
        """
        # Both the outputs and the total mass that normalises them are linear in the commonalities.
        to_outputs = self._inverse @ (self._shares if loss.share < 1 else self._shares > 0)
        to_total = self._inverse.sum(axis=1)

        def of_slice(distances: Array, places: Array, own: Array) -> tuple[float, Array, float]:
            labels, votes = table[places], self._votes(own)
            rates = self._rates(self._votes(labels), distances)
            combined, factors = self._combined(labels, loss.alpha * np.exp(-rates @ gamma))
            combined /= (combined @ to_total)[:, None]
            outputs, trust = combined @ to_outputs, votes.sum(axis=1, keepdims=True)
            residuals = outputs - votes / np.where(trust > 0, trust, 1)
            # The chain rule: to the log of each commonality, to each exponent, and to log γ.
            overlap = (residuals * outputs).sum(axis=1, keepdims=True)
            by_set = 2 * trust * combined * (residuals @ to_outputs.T - overlap * to_total)
            by_neighbor = np.einsum("ig,ikg->ik", by_set, 1 / factors - 1)
            gradient = gamma * np.einsum("ik,ikc->c", by_neighbor, rates)
            return (trust * residuals**2).sum(), gradient, trust.sum()

        return add(by_slices(of_slice, _slice_rows(places, self.width), distances, places, own))

    @cached_property
    def _inverse(self) -> Array:
        """The Möbius matrix, which turns commonalities into masses."""
        inside = self.focal.overlaps(self.focal).toarray() == self.focal.sizes
        return solve_triangular(1.0 * inside, np.eye(self.width), lower=True, unit_diagonal=True)

    @cached_property
    def _shares(self) -> Array:
        """Sets × classes: each set's mass, shared evenly among its classes."""
        return self.focal.incidence(1 / self.focal.sizes).toarray()

    @cached_property
    def _voting(self) -> Array:
        """The matrix that turns commonalities into ``_votes``."""
        return self._inverse[:, :-1] @ self._shares[:-1]

    def _votes(self, labels: Array) -> Array:
        """Each label's pignistic shares, without its mass on Ω."""
        votes = labels.reshape(-1, self.width) @ self._voting
        votes[votes < 1e-12] = 0  # what rounding leaves of a class with no vote
        return votes.reshape(*labels.shape[:-1], self.focal.n_elements)

    def _rates(self, votes: Array, distances: Array) -> Array:
        """What each class's γ is multiplied by in a neighbour's exponent."""
        votes = np.where(votes.any(axis=2, keepdims=True), votes, 1)
        return votes * (np.square(distances, dtype=np.float64) / votes.sum(axis=2))[..., None]

    def _combined(self, labels: Array, strengths: Array) -> tuple[Array, Array]:
        """Dempster's rule on the neighbours' ``labels``, each discounted to its strength s.

        Returns the product of their commonalities, up to a factor for each object, and the
        discounted commonalities 1 − s + s q themselves, which the gradient needs.
        """
        factors = 1 + strengths[..., None] * (labels - 1)
        logs = np.log(factors).sum(axis=1)
        return np.exp(logs - logs.max(axis=1, keepdims=True)), factors


Evidence = SimpleEvidence | SoftEvidence


def _slice_rows(places: Array, values_a_neighbor: int = 1) -> int:
    """How many rows of ``places`` to take at a time, so that temporaries stay in the cache."""
    return max(1, SLICE_VALUES // (places.shape[1] * values_a_neighbor))
