"""The contingency table of a fit's labels and a refit's, and the measures that follow from it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evdist.belief.pairwise import adjusted_rand_of_pairs
from evdist.blocks import join
from evdist.compiled.jit import Array


class Contingency(NamedTuple):
    """The cells that hold an object, so that c clusters need no c × c matrix.

    Attributes
    ----------
    old, new
        Each cell's label in the fit and in the refit, plus 1. So 0 stands for no cluster.
    size, sure
        How many objects it holds, and how many of those were sure in the fit.
    """

    old: Array
    new: Array
    size: Array
    sure: Array

    @classmethod
    def of(cls, fit: Array, refit: Array) -> Contingency:
        """Each has a row for each object: its label, and whether it is sure."""
        return cls.merged([cls(fit[:, 0] + 1, refit[:, 0] + 1, np.ones(len(fit)), fit[:, 1])])

    @classmethod
    def merged(cls, parts: Sequence[Contingency]) -> Contingency:
        old, new, *counts = join(parts)
        cells, places = np.unique((old.astype(np.int64) << 32) + new, return_inverse=True)
        sums = (np.bincount(places, own, len(cells)) for own in counts)
        return cls(cells >> 32, cells & (2**32 - 1), *sums)

    def by_cluster(self, values: Array, n_clusters: int) -> Array:
        """The sum of a value of the cells, for each of the fit's clusters."""
        return np.bincount(self.old, values, n_clusters + 1)[1:]

    def adjusted_rand(self) -> float:
        """As in scikit-learn, the objects of no cluster count as one more cluster."""
        # Python's integers keep the products of numbers of pairs exact.
        both, old, new, total = (
            sum(n * (n - 1) for n in np.asarray(sizes, np.int64).tolist())
            for sizes in (self.size, *self._margins(), [self.size.sum()])
        )
        return adjusted_rand_of_pairs(both, old, new, total)

    def kappas(self, n_clusters: int) -> Array:
        """Each old cluster's largest Cohen's kappa with a new one, or NaN if it has no object."""
        (old_sizes, new_sizes), n = self._margins(), self.size.sum()
        old, new = old_sizes[self.old], new_sizes[self.new]
        by_chance = old * (new / n)
        room = (old + new) / 2 - by_chance
        kappa = np.divide(self.size - by_chance, room, out=np.ones(len(old)), where=room > 0)
        best = np.full(n_clusters + 1, np.nan)
        np.fmax.at(best, self.old, np.where(self.new > 0, kappa, 0))
        return best[1:]

    def moved(self) -> Array:
        """Each cell's sure objects, if they end in no cluster or in one that another dominates."""
        most = np.zeros(self.new.max() + 1)
        np.maximum.at(most, self.new, self.size * (self.old > 0))
        return self.sure * ((self.size < most[self.new]) | (self.new == 0))

    def _margins(self) -> tuple[Array, Array]:
        return np.bincount(self.old, self.size), np.bincount(self.new, self.size)
