"""A c-means model, and how an iteration moves its prototypes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from evdist.belief.family import Family
from evdist.belief.measures import per_element
from evdist.belief.rows import MassBlock
from evdist.cmeans import equations, kernels
from evdist.cmeans.equations import Sums
from evdist.compiled.jit import Array, frozen

# One f × c matrix serves all the iterations of a fit.
members_of = lru_cache(maxsize=4)(per_element)


class Space(NamedTuple):
    """A model reads x as (x − origin) / scale, so that neither units nor offsets matter."""

    origin: Array
    scale: float


@dataclass(frozen=True, eq=False)
class Model:
    """Prototypes and δ are in the units of a ``Space``. δ counts only if the family holds ∅.

    With ``kmeans``, an iteration moves each prototype to the mean of its nearest objects within δ,
    and α, β and the family shape only the masses.
    """

    centers: Array
    family: Family
    alpha: float
    beta: float
    delta: float
    kmeans: bool = False

    def but(self, **changes: Any) -> Model:
        return replace(self, **changes)

    def normal_matrix(self, totals: Array) -> Array:
        if self.kmeans:
            return np.diag(totals)
        return equations.normal_matrix(totals, members_of(self.family), self.alpha)

    def counts(self, sums: Sums) -> Array:
        """The weight of the objects that pull on each prototype."""
        return self.normal_matrix(sums.totals).sum(axis=1)

    def updated(self, sums: Sums, counts: Array | float = 0.0) -> Model:
        """Solve H V = B, with earlier objects of these ``counts`` holding the prototypes back.

        A prototype that no object pulls on stays where it is.
        """
        if self.kmeans:
            pulls = sums.moments - sums.totals[:, None] * self.centers
            totals = np.maximum(sums.totals + counts, 1e-300)
            return self.but(centers=self.centers + pulls / totals[:, None])
        H = self.normal_matrix(sums.totals)
        ridge = (1e-12 * H.diagonal().max() + 1e-300 + counts) * np.eye(len(H))
        move = np.linalg.solve(H + ridge, sums.moments - H @ self.centers)
        return self.but(centers=self.centers + move)

    def distance_to(self, other: Model) -> float:
        """The longest move of a prototype."""
        return float(np.sqrt(((self.centers - other.centers) ** 2).sum(axis=1).max()))

    def gain(self, update: Model, sums: Sums) -> float:
        """The share of k-means' criterion that the move to ``update`` takes away."""
        moves = ((self.centers - update.centers) ** 2).sum(axis=1)
        return float(sums.totals @ moves / max(sums.criterion, 1e-12 * sums.totals.sum(), 1e-300))


class Fit(NamedTuple):
    """A model, its units, and its ``counts`` over all the objects so far, if those are known."""

    model: Model
    space: Space
    counts: Array | None

    @property
    def prototypes(self) -> Array:
        """In the units of the objects."""
        return self.space.origin + self.space.scale * self.model.centers

    def within(self, space: Space) -> Fit:
        centers = (self.prototypes - space.origin) / space.scale
        delta = self.model.delta * self.space.scale / space.scale
        return Fit(self.model.but(centers=centers, delta=delta), space, self.counts)

    def distance_to(self, other: Fit) -> float:
        return self.model.distance_to(other.within(self.space).model)


def block_masses(operands: kernels.Operands, block: Array) -> MassBlock:
    """Partitions that evdist 0.1 pickled call this."""
    origin, inverse_scale, centers, _, *rest, tiny = operands
    prototypes = kernels.Prototypes(origin, inverse_scale, centers, centers[:0], tiny**-0.5)
    costs = kernels.Costs._make((len(centers), *rest, tiny))
    return MassBlock(kernels.masses(frozen(block, float), prototypes, costs, -1, 0.0, True)[0])


def squared_gaps(centers: Array) -> Array:
    """The c × c squared distances between prototypes."""
    norms = np.einsum("ij,ij->i", centers, centers)
    return np.maximum(norms[:, None] + norms - 2 * centers @ centers.T, 0)
