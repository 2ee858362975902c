"""Partitions of nodes, each an array of labels that are small whole numbers."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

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


def adjusted_rand(one: Array, other: Array, sizes: Array) -> float:
    """The adjusted Rand index of two partitions of nodes that stand for ``sizes`` objects."""
    both, first, second, every = (
        float(own @ (own - 1))
        for own in (
            np.bincount(labels, sizes)
            for labels in (intersection([one, other]), one, other, np.zeros_like(one))
        )
    )
    chance, most = first * second / (every or 1), (first + second) / 2
    return (both - chance) / (most - chance) if most > chance else 1.0
