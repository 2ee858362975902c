"""Rows are paired by position. Where both sides have an index, it must not say otherwise."""

import operator
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pandas as pd

from evdist.blocks import RowIndex


class Order(NamedTuple):
    """An index's block lengths, and hashes of its labels: as a bag, and in their order.

    It is ``counting`` if each block has just 0, 1, 2 and so on, as files without an index give.
    """

    lengths: tuple[int, ...]
    labels: int = 0
    sequence: int = 0
    counting: bool = True

    @classmethod
    def of(cls, index: RowIndex) -> "Order":
        """At most one pass, which reads no column where Dask can leave them out."""
        if index.numbered:
            return cls(index.blocks.lengths)
        lengths, totals, weighted, counting = zip(*index.alone().map(_hashes).gather(), strict=True)
        sequence = sum(weighted) + sum(map(operator.mul, accumulate(lengths, initial=0), totals))
        return cls(lengths, sum(totals) % 2**64, sequence % 2**64, all(counting))


def paired_lengths(
    index: RowIndex, other: RowIndex, name: str, whose: str
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The block lengths of two sets of rows, once they are seen to pair up by position."""
    first, second = Order.of(index), Order.of(other)
    if (given := sum(first.lengths)) != (expected := sum(second.lengths)):
        raise ValueError(f"{name} has {given:,} rows, but {whose} has {expected:,}.")
    reordered = first.labels == second.labels and first.sequence != second.sequence
    if reordered and not (first.counting and second.counting):
        raise ValueError(
            f"{name} has the index of {whose} in another order, and rows are paired by position. "
            "Pass it in the order in which it was fitted or predicted."
        )
    return first.lengths, second.lengths


def _hashes(index: pd.Index) -> tuple[int, int, int, bool]:
    # pandas cannot hash labels of several types, such as tuples among numbers.
    labels = (
        index.map(repr) if index.nlevels == 1 and index.inferred_type.startswith("mixed") else index
    )
    hashes, places = (
        pd.util.hash_pandas_object(labels, index=False).to_numpy(),
        np.arange(len(index)),
    )
    return (
        len(index),
        int(hashes.sum()),
        int(hashes @ places.astype(np.uint64)),
        index.equals(pd.Index(places)),
    )
