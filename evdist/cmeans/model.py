"""A c-means model, and how an iteration moves its prototypes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from evdist.belief import FocalSets
from evdist.belief.measures import per_element
from evdist.cmeans import equations, shapes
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
    and α, β and the focal sets shape only the masses. With ``fixed`` the prototypes do not move.

    Distances are Euclidean unless there are ``shapes``, a matrix for each cluster. Those are
    regularised by the columns' ``units`` and the number of objects.
    """

    centers: Array
    focal: FocalSets
    alpha: float
    beta: float
    delta: float
    kmeans: bool = False
    fixed: bool = False
    shapes: Array | None = None
    units: Array | None = None
    n_objects: int = 0

    def but(self, **changes: Any) -> Model:
        return replace(self, **changes)

    @property
    def state(self) -> Array:
        """What an iteration changes: each prototype, with its shape below it if it has one."""
        if self.shapes is None:
            return self.centers
        return np.concatenate([self.centers[:, None], self.shapes], axis=1)

    def at(self, state: Array) -> Model:
        if self.shapes is None:
            return self.but(centers=state)
        return self.but(centers=state[:, 0], shapes=state[:, 1:])

    def ordered(self, order: Array) -> Model:
        return self.at(self.state[order])

    def gaps(self) -> Array:
        """The c × c squared distances between the prototypes."""
        if self.shapes is None:
            return squared_gaps(self.centers)
        return shapes.gaps(self.centers, self.shapes)

    def averaging(self) -> tuple[Array, Array]:
        """For the sets that an iteration weighs: 1 / |A| at their clusters, and |A|^α."""
        if self.kmeans:
            return np.eye(len(self.centers)), np.ones(len(self.centers))
        sizes = self.focal.sizes
        means = self.focal.matrix() / np.maximum(sizes, 1)[:, None]
        return means, equations.penalties(sizes, self.alpha)

    def counts(self, sums: Sums) -> Array:
        """The weight of the objects that pull on each prototype."""
        if self.kmeans:
            return sums.totals
        return equations.normal_matrix(sums.totals, members_of(self.focal), self.alpha).sum(axis=1)

    def updated(self, sums: Sums, counts: Array | float = 0.0) -> Model:
        """Move the prototypes, with earlier objects of these ``counts`` holding them back."""
        if self.shapes is not None:
            return self._reshaped(sums)
        if self.fixed:
            return self
        if self.kmeans:
            pulls = sums.moments - sums.totals[:, None] * self.centers
            totals = np.maximum(sums.totals + counts, 1e-300)
            return self.but(centers=self.centers + pulls / totals[:, None])
        H = equations.normal_matrix(sums.totals, members_of(self.focal), self.alpha)
        return self.but(centers=equations.prototypes(H, sums.moments, self.centers, counts))

    def distance_to(self, other: Model) -> float:
        """The longest move of a prototype, or the largest relative change of a shape."""
        move = float(np.sqrt(((self.centers - other.centers) ** 2).sum(axis=1).max()))
        if self.shapes is None or other.shapes is None:
            return move
        ratios = np.linalg.solve(self.shapes, other.shapes) - np.eye(self.centers.shape[1])
        changes = np.einsum("lij,lji->l", ratios, ratios) / self.centers.shape[1]
        return max(move, float(np.sqrt(np.abs(changes).max())))

    def gain(self, update: Model, sums: Sums) -> float:
        """The share of k-means' criterion that the move to ``update`` takes away."""
        if self.shapes is None:
            fall = sums.totals @ ((self.centers - update.centers) ** 2).sum(axis=1)
        else:
            before, after = (np.sum(own.shapes * own.scatters(sums)) for own in (self, update))
            fall = abs(before - after)
        return float(fall / max(sums.criterion, 1e-12 * sums.totals.sum(), 1e-300))

    def scatters(self, sums: Sums) -> Array:
        firsts, seconds = np.split(sums.moments, [len(sums.totals)])
        seconds = seconds.reshape(*self.centers.shape, -1)
        return shapes.scatters(sums.totals, firsts, seconds, *self.averaging(), self.centers)

    def _reshaped(self, sums: Sums) -> Model:
        assert self.shapes is not None
        assert self.units is not None
        moved, (means, penalties) = self, self.averaging()
        if not self.fixed:
            operands = sums.totals, sums.moments[: len(sums.totals)], means, penalties
            moved = self.but(centers=shapes.prototypes(*operands, self.centers, self.shapes))
        # Soft masses sum to less than the objects that they stand for.
        pulls = means.T @ (penalties * sums.totals)
        counts = self.n_objects * pulls / max(pulls.sum(), 1e-300)
        return moved.but(shapes=shapes.of_scatters(moved.scatters(sums), counts, self.units))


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
