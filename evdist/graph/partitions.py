"""Partitions of nodes, each an array of labels that are small whole numbers."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from evdist.belief.pairwise import adjusted_rand_of_pairs
from evdist.compiled.jit import Array


def numbered(labels: Array) -> Array:
    """The labels as 0, 1, 2 and so on, in the same order."""
    return (np.cumsum(np.bincount(labels) > 0, dtype=np.int32) - 1).take(labels)


def of_members(groups: Array, values: Array) -> Array:
    """For each group, a value that all of its members have."""
    found = np.zeros(groups.max(initial=-1) + 1, values.dtype)
    found[groups] = values
    return found


def intersection(partitions: Iterable[Array]) -> Array:
    """The groups of the nodes that are together in all of these partitions."""
    groups: Any = 0
    for labels in partitions:
        groups = pd.factorize(groups * (np.int64(labels.max()) + 1) + labels.astype(np.int64))[0]
    return groups


def plurality(groups: Array, labels: Array, sizes: Array) -> Array:
    """For each group, the label with most of its objects. A node stands for ``sizes`` of them."""
    table = scipy.sparse.csr_array((sizes, (groups, labels))).tocoo()
    order = np.argsort(table.data, kind="stable")
    best = np.zeros(table.shape[0], np.intp)
    np.maximum.at(best, table.row[order], np.arange(len(order)))
    return table.col[order[best]].astype(labels.dtype)


def adjusted_rands(partitions: Sequence[Array], sizes: Array) -> Array:
    """The adjusted Rand index of each two partitions of nodes that stand for ``sizes`` objects."""

    def pairs_within(labels: Array) -> float:
        counts = np.bincount(labels, sizes)
        return float(np.sum(counts * (counts - 1)))

    own, total = list(map(pairs_within, partitions)), sizes.sum() * (sizes.sum() - 1)
    found = np.eye(len(own))
    for one, other in combinations(range(len(own)), 2):
        both = pairs_within(intersection([partitions[one], partitions[other]]))
        index = adjusted_rand_of_pairs(both, own[one], own[other], total)
        found[one, other] = found[other, one] = index
    return found
