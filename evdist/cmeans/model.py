"""A c-means model, and how an iteration moves its prototypes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from evdist.belief import FocalSets
from evdist.belief.measures import per_element
from evdist.cmeans import equations
from evdist.cmeans.equations import Sums
from evdist.compiled.jit import Array

# One f × c matrix serves all the iterations of a fit.
members_of = lru_cache(maxsize=4)(per_element)


class Scaling(NamedTuple):
    """A model reads x as (x − origin) / scale, so that neither units nor offsets matter."""

    origin: Array
    scale: float


@dataclass(frozen=True, eq=False)
class Model:
    """Prototypes and δ are in the units of a ``Scaling``. δ counts only if ∅ is a focal set.

    With ``kmeans``, an iteration moves each prototype to the mean of its nearest objects within δ,
    and α, β and the focal sets shape only the masses.
    """

    centers: Array
    focal: FocalSets
    alpha: float
    beta: float
    delta: float
    kmeans: bool = False

    def but(self, **changes: Any) -> Model:
        return replace(self, **changes)

    def counts(self, sums: Sums) -> Array:
        """The weight of the objects that pull on each prototype."""
        if self.kmeans:
            return sums.totals
        return equations.normal_matrix(sums.totals, members_of(self.focal), self.alpha).sum(axis=1)

    def updated(self, sums: Sums, counts: Array | float = 0.0) -> Model:
        """Move the prototypes, with earlier objects of these ``counts`` holding them back."""
        if self.kmeans:
            pulls = sums.moments - sums.totals[:, None] * self.centers
            totals = np.maximum(sums.totals + counts, 1e-300)
            return self.but(centers=self.centers + pulls / totals[:, None])
        H = equations.normal_matrix(sums.totals, members_of(self.focal), self.alpha)
        return self.but(centers=equations.prototypes(H, sums.moments, self.centers, counts))

    def distance_to(self, other: Model) -> float:
        """The longest move of a prototype."""
        return float(np.sqrt(((self.centers - other.centers) ** 2).sum(axis=1).max()))

    def gain(self, update: Model, sums: Sums) -> float:
        """The share of k-means' criterion that the move to ``update`` takes away."""
        moves = ((self.centers - update.centers) ** 2).sum(axis=1)
        return float(sums.totals @ moves / max(sums.criterion, 1e-12 * sums.totals.sum(), 1e-300))


class ScaledModel(NamedTuple):
    """A model, its units, and its ``counts`` over all the objects so far, if those are known."""

    model: Model
    scaling: Scaling
    counts: Array | None

    @property
    def prototypes(self) -> Array:
        """In the units of the objects."""
        return self.scaling.origin + self.scaling.scale * self.model.centers

    def within(self, scaling: Scaling) -> ScaledModel:
        centers = (self.prototypes - scaling.origin) / scaling.scale
        delta = self.model.delta * self.scaling.scale / scaling.scale
        return ScaledModel(self.model.but(centers=centers, delta=delta), scaling, self.counts)

    def distance_to(self, other: ScaledModel) -> float:
        return self.model.distance_to(other.within(self.scaling).model)


def squared_gaps(centers: Array) -> Array:
    """The c × c squared distances between prototypes."""
    norms = np.einsum("ij,ij->i", centers, centers)
    return np.maximum(norms[:, None] + norms - 2 * centers @ centers.T, 0)
