"""What the exact neighbours of a few objects say of a graph: how good it is, and what to do next.

Work is counted in *pairs*: comparisons of two objects in the scan of a cell.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from evdist.compiled.jit import Array
from evdist.neighbors.kernels import Nearest
from evdist.records import storable


@storable("neighbors.Calibration")
class Calibration(NamedTuple):
    """Some objects, with their true neighbours and the probes that reach each."""

    ids: Array  # (t,) ascending
    neighbors: Array  # (t, K)
    farthest: Array  # (t,) the cost of the K-th
    ranks: Array  # (t, K) where a neighbour's cell comes among the object's cells
    candidates: Array  # (p,) the pairs of the first 1, 2, ... probes, as far as they are allowed
    recall: float
    join_pairs: float  # what a local join costs an object

    @classmethod
    def of(
        cls,
        ids: Array,
        truth: Nearest,
        ranks: Array,
        candidates: Array,
        recall: float,
        points: Array,
    ) -> Calibration | None:
        """The calibration, or None unless two local joins cost less than the scans they save."""
        order, n_neighbors = np.argsort(ids), ranks.shape[1]
        held = ids[order], truth.ids[order], truth.costs[order, -1], ranks[order]
        own = cls(*held, candidates, float(recall), join_pairs(points, n_neighbors))
        needed = own._probes(np.ones(ranks.shape, bool), 0, 1 - recall)
        # In d dimensions a tree compares about K 2^d objects, however large the cells.
        spared = min(
            own.pairs(own.first_probes, needed), n_neighbors * 2.0 ** min(points.shape[1], 64)
        )
        return own if spared > 2 * own.join_pairs else None

    @property
    def first_probes(self) -> int:
        """How many cells an object searches before the first local join.

        A neighbour is lost only if both the cells and the join miss it, which they do about equally
        often. So the cells may miss the share √(¾ (1 − recall)). The ¾ is a margin, since falling
        just short of the recall costs another search.
        """
        missed = np.ones(self.ranks.shape, bool)
        return max(self._probes(missed, 0, math.sqrt((1 - self.recall) * 3 / 4)), 1)

    def missed(self, costs: Array, listed: Array) -> Array:
        """The true neighbours that ``listed`` lacks, unless one as near as the K-th stands in."""
        absent = (self.neighbors[:, :, None] != listed[:, None]).all(axis=2)
        n_missed = (costs > self.farthest[:, None]).sum(axis=1, keepdims=True)
        return absent & (np.cumsum(absent, axis=1) <= n_missed)

    def probes_to_finish(self, missed: Array, visited: int) -> int:
        """How many cells to probe in all to exceed the recall by the sample's standard error."""
        error = missed.mean(axis=1).std() / math.sqrt(len(missed))
        return self._probes(missed, visited, max(1 - self.recall - error, 0))

    def pairs(self, visited: int, probes: int) -> float:
        return float(self.candidates[max(probes, visited) - 1] - self.candidates[visited - 1])

    def _probes(self, missed: Array, visited: int, allowed: float) -> int:
        """The fewest probes, ``visited`` or more, that miss at most the share ``allowed``."""
        ranks = np.sort(self.ranks[missed])[::-1]
        spare = int(allowed * missed.size)
        needed = int(ranks[spare]) + 1 if spare < len(ranks) else 0
        return max(min(needed, len(self.candidates)), visited)


def join_pairs(points: Array, n_neighbors: int) -> float:
    """The work of a local join for one object, in pairs of a cell's scan.

    A join makes about 3 K² comparisons. As measured on d columns of float32, each takes a time of
    256 + d, where a pair of a scan takes 24 + d.
    """
    n_columns = points.shape[1]
    return 3 * n_neighbors**2 * (256 + n_columns * min(points.itemsize / 4, 1)) / (24 + n_columns)
