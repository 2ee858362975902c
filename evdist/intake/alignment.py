"""Rows are paired by position. Where both sides have an index, it must not say otherwise."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from evdist.blocks import RowIndex


class Order(NamedTuple):
    """An index's block lengths, and hashes of its labels: as a bag, and in their order."""

    lengths: tuple[int, ...]
    labels: int
    sequence: int

    @classmethod
    def of(cls, index: RowIndex) -> "Order":
        """One pass, which reads no column where Dask can leave them out."""
        lengths, labels, sequence = [], 0, 0
        n_rows = 0
        for length, total, weighted in index.alone().map(_hashes).gather():
            labels, sequence = labels + total, sequence + weighted + n_rows * total
            lengths.append(length)
            n_rows += length
        return cls(tuple(lengths), labels % 2**64, sequence % 2**64)


def paired_lengths(
    index: RowIndex, other: RowIndex, name: str, whose: str
) -> list[tuple[int, ...]]:
    """The block lengths of two sets of rows, once they are seen to pair up by position."""
    if index.numbered or other.numbered:
        orders, lengths = (
            None,
            [own.blocks.known_lengths or own.alone().lengths for own in (index, other)],
        )
    else:
        orders = Order.of(index), Order.of(other)
        lengths = [own.lengths for own in orders]
    if (given := sum(lengths[0])) != (expected := sum(lengths[1])):
        raise ValueError(f"{name} has {given:,} rows, but {whose} has {expected:,}.")
    if orders and orders[0].labels == orders[1].labels and orders[0].sequence != orders[1].sequence:
        raise ValueError(
            f"{name} has the index of {whose} in another order, and rows are paired by position. "
            "Pass it in the order in which it was fitted or predicted."
        )
    return lengths


def _hashes(index: pd.Index) -> tuple[int, int, int]:
    hashes = pd.util.hash_pandas_object(index, index=False).to_numpy()
    return len(index), int(hashes.sum()), int(hashes @ np.arange(len(index), dtype=np.uint64))
