"""Mass on pairs, for objects that a fit on the simple sets leaves between two clusters.

Least squares would put none there: a pair says that an object conflicts with neither cluster, and
one between them is unlike both. So part of what its two best clusters have in common is moved to
their pair afterwards. That changes neither its label nor its pignistic probabilities.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evdist.belief import FocalSets, MassBlock
from evdist.compiled.jit import Array, frozen, kernel

# Each of the two gives this share of the second's mass, so the pair has the most where the second
# has over half of the first's.
SHARED = 2 / 3


@dataclass(frozen=True, eq=False)
class Sharing:
    """What two clusters share goes to the whole frame, unless they are one of the ``pairs``."""

    pairs: Array
    n_clusters: int

    @classmethod
    def seen_in(cls, mass: Array) -> Sharing:
        """With the pairs that some rows of masses on the simple sets lie between."""
        c = mass.shape[1] - 2
        best = np.argsort(-mass[:, 1:-1], axis=1, kind="stable")[:, :2]
        held = mass[np.arange(len(mass)), 1 + best[:, 1]] > 0
        return cls(np.unique(np.sort(best[held & (c > 2)], axis=1), axis=0), c)

    @cached_property
    def focal(self) -> FocalSets:
        return FocalSets.with_pairs(self.n_clusters, self.pairs.tolist())

    def __call__(self, block: MassBlock) -> MassBlock:
        """Its entries are ∅, the singletons, Ω and a pair."""
        listed = frozen(self.pairs @ [self.n_clusters, 1], np.int64)
        return MassBlock(*_shared(frozen(block.mass, np.float64), listed), block.labels)


@kernel
def _shared(simple: Array, listed: Array) -> tuple[Array, Array]:
    n_rows, c = len(simple), simple.shape[1] - 2
    mass, sets = np.zeros((n_rows, c + 3)), np.empty((n_rows, c + 3), np.int32)
    for row in range(n_rows):
        first, second = (1, 2) if simple[row, 1] >= simple[row, 2] else (2, 1)
        for k in range(c + 2):
            mass[row, k], sets[row, k] = simple[row, k], k
            if 2 < k <= c and simple[row, k] > simple[row, second]:
                first, second = (k, first) if simple[row, k] > simple[row, first] else (first, k)
        sets[row, c + 1] = sets[row, c + 2] = c + 1 + len(listed)
        moved, to = SHARED * simple[row, second], c + 1
        if moved > 0:
            wanted = (min(first, second) - 1) * c + max(first, second) - 1
            at = np.searchsorted(listed, wanted)
            if at < len(listed) and listed[at] == wanted:
                to, sets[row, c + 2] = c + 2, c + 1 + at
            mass[row, first] -= moved
            mass[row, second] -= moved
            mass[row, to] += 2 * moved
    return mass, sets
