"""Rows are paired by position. Where both sides have an index, it must not say otherwise."""

import operator
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evdist.blocks import Blocks, RowIndex, near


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
        return cls.of_blocks(index.alone().map(index_hashes).gather())

    @classmethod
    def of_blocks(cls, hashes: Sequence[tuple[int, int, int, bool]]) -> "Order":
        """From each block's ``index_hashes``."""
        lengths, totals, weighted, counting = zip(*hashes, strict=True)
        sequence = sum(weighted) + sum(map(operator.mul, accumulate(lengths, initial=0), totals))
        return cls(lengths, sum(totals) % 2**64, sequence % 2**64, all(counting))


def require_same_order(
    index: RowIndex, other: RowIndex | None, name: str, whose: str = "X"
) -> None:
    """Refuse rows that have the labels of the others, in another order.

    They are not put in order, since labels that ``reset_index`` has made anew look just the same.
    """
    if other is None or index.numbered or other.numbered or index.blocks is other.blocks:
        return
    lazy = index.blocks.lazy or other.blocks.lazy
    if lazy or not index.blocks.compute().equals(other.blocks.compute()):
        refuse_reordered(Order.of(index), Order.of(other), name, whose)


def cut_like(blocks: Blocks, like: Blocks, name: str) -> Blocks:
    """Measured blocks, with the lengths and in the place of others that have as many rows."""
    if blocks.n_rows != like.n_rows:
        raise ValueError(f"{name} has {blocks.n_rows} rows, where {like.n_rows} are expected.")
    return near(blocks, like).align(like.lengths)


def require_columns_like_rows(names: Sequence[Any] | None, index: RowIndex) -> None:
    """For a square matrix of dissimilarities."""
    if names is not None:
        columns = RowIndex.from_pandas(pd.Index(names), (len(names),))
        require_same_order(columns, index, "The header of X", "its rows")


def paired_lengths(
    index: RowIndex, other: RowIndex, name: str, whose: str
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The block lengths of two sets of rows, once they are seen to pair up by position."""
    first, second = Order.of(index), Order.of(other)
    if (given := sum(first.lengths)) != (expected := sum(second.lengths)):
        raise ValueError(f"{name} has {given:,} rows, but {whose} has {expected:,}.")
    refuse_reordered(first, second, name, whose)
    return first.lengths, second.lengths


def refuse_reordered(first: Order, second: Order, name: str, whose: str) -> None:
    reordered = first.labels == second.labels and first.sequence != second.sequence
    if reordered and not (first.counting and second.counting):
        raise ValueError(
            f"{name} has the index of {whose} in another order, and rows are paired by position. "
            "Put both in one order, as a.loc[b.index] does. If their positions do match, drop one "
            "index with to_numpy(), or both with reset_index(drop=True)."
        )


def index_hashes(index: pd.Index) -> tuple[int, int, int, bool]:
    labels = index.as_unit("us") if isinstance(index, pd.DatetimeIndex) else index
    if index.dtype.kind == "f" and ((index % 1 == 0) & (np.abs(index) < 2**63)).all():
        labels = index.astype(np.int64)  # as they were before a hole made them floats
    # pandas cannot hash labels of several types, such as tuples among numbers.
    if index.nlevels == 1 and index.inferred_type.startswith("mixed"):
        labels = index.map(repr)
    hashes = pd.util.hash_pandas_object(labels, index=False).to_numpy()
    places = np.arange(len(index))
    weighted, counting = hashes @ places.astype(np.uint64), index.equals(pd.Index(places))
    return len(index), int(hashes.sum()), int(weighted), counting
