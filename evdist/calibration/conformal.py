"""Split conformal prediction on one block (Vovk, Gammerman and Shafer 2005).

A *score* says how well the model supports a class for an object. Equal scores are ordered by a
*draw* from 0 to 1 that each object has. A score and its draw are one complex *key*, since numpy
orders those by their real part first.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from evdist.belief import FocalSets, MassBlock
from evdist.belief.decisions import without_data
from evdist.belief.measures import per_element
from evdist.compiled.jit import Array
from evdist.records import Stored, storable

# Gives the draws of the rows with these numbers. They are costly, and seldom needed.
Draws = Callable[[Array], Array]
# Above any true score, so that no class is ruled out for an object with no value at all.
NO_DATA = 2.0
# Below any true score: that of an object whose class no set can hold.
UNSEEN = -1.0


@dataclass(frozen=True, eq=False)
class Scorer:
    """The pignistic probability of each class, times the mass that says the object is known.

    A clusterer puts the mass of an object that is like nothing seen on ∅, and a classifier on Ω.
    """

    focal: FocalSets
    weights: Any  # (f, classes)
    known: Array | None  # (f,)

    @classmethod
    def of(cls, focal: FocalSets, mixes: Array | None) -> Scorer:
        """``mixes`` has the shares of the classes in each cluster, or is None for a classifier."""
        shares = per_element(focal, 1 / np.maximum(focal.sizes, 1))
        if mixes is None:
            return cls(focal, shares, 1.0 * focal.telling)
        return cls(focal, shares @ mixes, None)

    def __call__(self, block: MassBlock) -> Array:
        scores = block.times(self.weights)
        if self.known is not None:
            scores *= block.times(self.known)[:, None]
        scores[without_data(self.focal, block)] = NO_DATA
        return scores


def best_classes(scores: Array, among: Array | bool = True) -> Array:
    """Each object's class of highest score among these, or −1 if it has no data."""
    best = (scores if among is True else np.where(among, scores, -1)).argmax(axis=1)
    return np.where(scores[:, 0] == NO_DATA, -1, best)


def class_mixes(clusters: Array, classes: Array, n_clusters: int, n_classes: int) -> Array:
    """Each cluster counts one more object, shared as all are, so that no class is impossible."""
    counts = np.zeros((n_clusters + 1, n_classes))  # the last row is for the label −1
    np.add.at(counts, (clusters, classes), 1)
    counts = counts[:-1] + (counts.sum(axis=0) + 1) / (len(classes) + n_classes)
    return counts / counts.sum(axis=1, keepdims=True)


def fewest_objects(error: float) -> int:
    """The least m for which a p-value of 1 / (m + 1) is not above the error."""
    guess = max(int(1 / error) - 2, 1)
    return next(count for count in range(guess, guess + 4) if 1 / (count + 1) <= error)


@storable("Calibrated.Ranking")
@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Stored):
    """The calibration objects' scores for their true classes, in rising order within each group.

    There is one group for all classes, or one for each. A score that occurs once has the draw −1:
    a new object that equals it then needs no draw, and gets the benefit of the doubt.
    """

    scores: Array
    draws: Array
    starts: Array

    @classmethod
    def of(cls, scores: Array, draws: Array, groups: Array, n_groups: int) -> Ranking:
        order = np.lexsort((draws, scores, groups))
        scores, draws, groups = scores[order], draws[order], groups[order]
        same = (np.diff(scores) == 0) & (np.diff(groups) == 0)
        tied = np.append(same, False) | np.append(False, same)
        starts = np.searchsorted(groups, range(n_groups + 1))
        return cls(scores, np.where(tied, draws, -1.0), starts)

    @cached_property
    def _keys(self) -> list[Array]:
        keys = self.scores + 1j * self.draws
        return [keys[start:stop] for start, stop in pairwise(self.starts)]

    @property
    def per_class(self) -> bool:
        return len(self._keys) > 1

    @property
    def most_objects(self) -> int:
        """Those of the largest group."""
        return int(np.diff(self.starts).max())

    @property
    def n_unseen(self) -> int:
        return int(np.count_nonzero(self.scores == UNSEEN))

    @property
    def most_copies(self) -> int:
        """The longest run of objects that neither their scores nor their draws tell apart."""
        return max(int(np.unique(own, return_counts=True)[1].max(initial=0)) for own in self._keys)

    def p_values(self, scores: Array, draws: Array) -> Array:
        """(1 + the number of keys that are no higher) / (m + 1), for each object and class."""

        def among(own: Array, keys: Array) -> Array:
            return (1 + own.searchsorted(keys, "right")) / (len(own) + 1)

        if self.per_class:
            columns = zip(self._keys, scores.T, strict=True)
            return np.column_stack([among(own, column + 1j * draws) for own, column in columns])
        # Among many classes, most have the object's least score, which is their share of Ω.
        [own], least = self._keys, scores.min(axis=1)
        rows, classes = np.divmod(np.flatnonzero(scores > least[:, None]), scores.shape[1])
        found = np.repeat(among(own, least + 1j * draws)[:, None], scores.shape[1], axis=1)
        found[rows, classes] = among(own, scores[rows, classes] + 1j * draws[rows])
        return found

    def thresholds(self, error: float) -> Array:
        """For each group, the least key whose p-value is above the error."""
        found = np.full(len(self._keys), complex(-np.inf, -1))
        for group, own in enumerate(self._keys):
            if rank := np.count_nonzero(np.arange(1, len(own) + 2) / (len(own) + 1) <= error):
                found[group] = own[rank - 1]
        return found


def p_values(ranking: Ranking, scores: Array, draws: Draws | None) -> MassBlock:
    """Its labels are the classes of highest p-value, and among those of highest score."""
    drawn = draws(np.arange(len(scores))) if draws else np.zeros(len(scores))
    found = ranking.p_values(scores, drawn)
    highest = found == found.max(axis=1, keepdims=True)
    return MassBlock(found, None, best_classes(scores, highest))


def merged_below(level: float, block: MassBlock) -> MassBlock:
    """Raise each row's p-values up to the level to the largest of them, which keeps them valid."""
    largest = block.mass.max(axis=1, where=block.mass <= level, initial=0, keepdims=True)
    return replace(block, mass=np.maximum(block.mass, largest))


def sets(thresholds: Array, scores: Array, draws: Draws | None) -> Array:
    """The classes whose keys reach the thresholds. Without ``draws``, equal scores do."""
    if draws is None:
        return scores >= thresholds.real
    found, tied = scores > thresholds.real, scores == thresholds.real
    rows = np.flatnonzero(tied.any(axis=1))
    found[rows] |= tied[rows] & (draws(rows)[:, None] >= thresholds.imag)
    return found
