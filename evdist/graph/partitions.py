"""Partitions of nodes, each an array of labels that are small whole numbers."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from evdist.belief.pairwise import adjusted_rand_of_pairs
from evdist.compiled.jit import Array


def numbered(labels: Array) -> Array:
    """The labels as 0, 1, 2 and so on, in the same order."""
    return (np.cumsum(np.bincount(labels) > 0, dtype=np.int32) - 1).take(labels)


def by_size(groups: Array, sizes: Array | None = None) -> Array:
    """The same groups, numbered from the largest down. A node stands for ``sizes`` objects."""
    return np.argsort(np.argsort(-np.bincount(groups, sizes), kind="stable")).take(groups)


def of_members(groups: Array, values: Array) -> Array:
    """For each group, the entry of ``values`` that its nodes have. They must all have the same."""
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
    # One product gives the table of every two partitions, with a row and a column for each group.
    counts = [labels.max() + 1 for labels in partitions]
    firsts = np.cumsum([0, *counts])
    columns = (np.column_stack(partitions) + firsts[:-1]).ravel()
    rows = np.arange(0, len(columns) + 1, len(counts))
    members = scipy.sparse.csr_array((np.ones(len(columns)), columns, rows))
    shared = (members.T @ (members * sizes[:, None])).tocoo()
    one, other = np.repeat(np.arange(len(counts)), counts)[np.array(shared.coords)]
    both = np.bincount(one * len(counts) + other, shared.data * (shared.data - 1))
    both, total = both.reshape(len(counts), -1), sizes.sum() * (sizes.sum() - 1)
    own = both.diagonal()
    return np.vectorize(adjusted_rand_of_pairs)(both, own[:, None], own, total)
