"""A c-means model, and how an iteration moves its prototypes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from evdist.base import iterate
from evdist.belief import FocalSets
from evdist.belief.measures import per_element
from evdist.centers import Gaps, Scaling, Sums, gain, gaps_of, moved, share_of
from evdist.cmeans import equations, shapes
from evdist.compiled.jit import Array
from evdist.records import Stored

# One f × c matrix serves all the iterations of a fit.
members_of = lru_cache(maxsize=4)(per_element)


@dataclass(frozen=True, eq=False)
class Model(Stored):
    """The paper's model: an iteration lowers J. With ``fixed`` the prototypes do not move.

    Prototypes and δ are in the units of a ``Scaling``. δ counts only if ∅ is a focal set. With
    ``n_nearest``, an object has mass only on ∅, Ω and the sets among so many nearest prototypes.

    Distances are Euclidean unless there are ``shapes``, a matrix for each cluster. Those are
    regularised by the columns' ``units`` and the number of objects.
    """

    centers: Array
    focal: FocalSets
    alpha: float
    beta: float
    delta: float
    fixed: bool = False
    shapes: Array | None = None
    units: Array | None = None
    n_objects: int = 0
    n_nearest: int = 0

    def but(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        return type(self)(**vars(self) | changes)

    def soft(self) -> Model:
        """A copy whose iteration is the paper's."""
        return Model(**vars(self))

    def hard(self) -> KMeansModel:
        """A copy whose iteration is that of k-means."""
        return KMeansModel(**vars(self))

    @property
    def ceiling(self) -> float:
        """δ², which is the most that an object costs."""
        return self.delta * self.delta

    @property
    def state(self) -> Array:
        """What an iteration changes: each prototype, with its shape below it if it has one."""
        if self.shapes is None:
            return self.centers
        return np.concatenate([self.centers[:, None], self.shapes], axis=1)

    def at(self, state: Array) -> Self:
        """A copy with this ``state``."""
        if self.shapes is None:
            return self.but(centers=state)
        return self.but(centers=state[:, 0], shapes=state[:, 1:])

    def ordered(self, order: Array) -> Self:
        """A copy whose cluster k is this one's cluster ``order[k]``."""
        return self.at(self.state[order])

    def gaps(self, dtype: Any = np.float64) -> Gaps:
        """The squared distances between the prototypes."""
        if self.shapes is None:
            return gaps_of(self.centers, dtype)
        return Gaps.of_matrix(shapes.gaps(self.centers, self.shapes))

    def averaging(self) -> tuple[Array, Array]:
        """The f × c matrix that averages over each set's clusters, and each set's |A|^α."""
        sizes = self.focal.sizes
        means = self.focal.matrix() / np.maximum(sizes, 1)[:, None]
        return means, equations.penalties(sizes, self.alpha)

    def counts(self, sums: Sums) -> Array:
        """The weight of the objects that pull on each prototype."""
        return equations.normal_matrix(sums.totals, members_of(self.focal), self.alpha).sum(axis=1)

    def updated(self, sums: Sums, counts: Array | float = 0.0) -> Self:
        """Move the prototypes, with earlier objects of these ``counts`` holding them back."""
        if self.shapes is not None:
            return self._reshaped(sums)
        return self if self.fixed else self.but(centers=self._moved(sums, counts))

    def descended(self, sums_of: Callable[[Model], Sums], max_iter: int, tol: float) -> Self:
        """The model after iterating until its ``change`` is within ``tol``, or ``max_iter`` times.

        ``sums_of(model)`` gives the sums of one iteration over the objects.
        """

        def step(model: Self) -> tuple[Self, float]:
            update = model.updated(sums := sums_of(model))
            return update, model.change(update, sums)

        return iterate(step, self, max_iter=max_iter, tol=tol).state

    def change(self, update: Model, sums: Sums) -> float:
        """What ``tol`` is compared with, after the iteration that has led to ``update``."""
        return self.distance_to(update)

    def distance_to(self, other: Model) -> float:
        """The longest move of a prototype, or the largest relative change of a shape."""
        move = float(np.sqrt(((self.centers - other.centers) ** 2).sum(axis=1).max()))
        if self.shapes is None or other.shapes is None:
            return move
        ratios = np.linalg.solve(self.shapes, other.shapes) - np.eye(self.centers.shape[1])
        changes = np.einsum("lij,lji->l", ratios, ratios) / self.centers.shape[1]
        return max(move, float(np.sqrt(np.abs(changes).max())))

    def scatters(self, sums: Sums) -> Array:
        """Each cluster's scatter matrix Σ_l around these prototypes, from the sums of a pass."""
        firsts, seconds = np.split(sums.moments, [len(sums.totals)])
        seconds = seconds.reshape(*self.centers.shape, -1)
        return shapes.scatters(sums.totals, firsts, seconds, *self.averaging(), self.centers)

    def _moved(self, sums: Sums, counts: Array | float) -> Array:
        """The next prototypes, which minimise J for the masses that gave these sums."""
        H = equations.normal_matrix(sums.totals, members_of(self.focal), self.alpha)
        return equations.prototypes(H, sums.moments, self.centers, counts)

    def _reshaped(self, sums: Sums) -> Self:
        """An iteration with shapes: new prototypes, and then the shapes around those."""
        assert self.shapes is not None
        assert self.units is not None
        update, (means, penalties) = self, self.averaging()
        if not self.fixed:
            operands = sums.totals, sums.moments[: len(sums.totals)], means, penalties
            update = self.but(centers=shapes.prototypes(*operands, self.centers, self.shapes))
        # Soft masses sum to less than the objects that they stand for.
        pulls = means.T @ (penalties * sums.totals)
        counts = self.n_objects * pulls / max(pulls.sum(), 1e-300)
        return update.but(shapes=shapes.of_scatters(update.scatters(sums), counts, self.units))


class KMeansModel(Model):
    """An iteration moves each prototype to the mean of its nearest objects within δ.

    α, β and the focal sets shape only the masses.
    """

    def averaging(self) -> tuple[Array, Array]:
        return np.eye(len(self.centers)), np.ones(len(self.centers))

    def counts(self, sums: Sums) -> Array:
        return sums.totals

    def change(self, update: Model, sums: Sums) -> float:
        """The share of k-means' criterion that the move to ``update`` takes away."""
        if self.shapes is None:
            return gain(self.centers, update.centers, sums)
        before, after = (np.sum(own.shapes * own.scatters(sums)) for own in (self, update))
        return share_of(abs(before - after), sums)

    def _moved(self, sums: Sums, counts: Array | float) -> Array:
        return moved(self.centers, sums, counts)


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
        """The same prototypes and δ, expressed in the units of another scaling."""
        centers = (self.prototypes - scaling.origin) / scaling.scale
        delta = self.model.delta * self.scaling.scale / scaling.scale
        return ScaledModel(self.model.but(centers=centers, delta=delta), scaling, self.counts)
