"""Rows that occur more than once, found by a shuffle of their hashes."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from evdist.blocks.core import Blocks, block_rows, cut
from evdist.blocks.gather import Parcel, gather_rows, reused, shuffle
from evdist.blocks.location import as_lazy_as
from evdist.blocks.sampling import mix
from evdist.compiled.jit import Array, frozen, kernel


class Repeats(NamedTuple):
    """Blocks with a value for each row. Copies are rows that are equal, and equally labelled.

    Attributes
    ----------
    is_first
        Whether no copy comes before it.
    places
        The number of its first copy among the distinct rows.
    shares
        How many copies it has, over the most that these values have under any label.
    """

    is_first: Blocks
    places: Blocks
    shares: Blocks
    counts: tuple[int, ...]  # of the distinct rows in each block

    @property
    def n_distinct(self) -> int:
        return sum(self.counts)

    def distinct(self, rows: Blocks) -> Blocks:
        """Keep the first of each row's copies."""
        kept = rows.align(self.is_first.lengths).where(self.is_first)
        kept = replace(kept, known_lengths=self.counts)
        kept = kept.align(cut(self.n_distinct, block_rows(rows.width)))
        return kept if kept.lazy or kept.uploaded else kept.in_memory()


def spread(rows: Blocks, places: Blocks) -> Blocks:
    """``rows[places]``, such as what was found for the distinct rows, for each of their copies."""
    table, local = gather_rows(rows, places)
    return as_lazy_as(local.map(_rows_at, table, width=rows.width * places.width), places)


def find_repeats(values: Blocks, labels: Blocks | None = None) -> Repeats | None:
    """Takes measured blocks of floats. Rows are equal if their hashes of 128 bits are."""
    count, edges = len(values.tasks), np.cumsum([0, *values.lengths])
    n_bins = len(cut(values.n_rows, block_rows(4)))  # hashes are narrow, however wide the rows
    others = [] if labels is None else [labels.align(values.lengths)]
    parcels = values.map(partial(_hashed, n_bins), values.positions(), *others)
    found = shuffle(parcels, n_bins).map(partial(_copies, edges)).persist()
    if not sum(found.field(0).map(len).gather()):
        return None
    firsts = values.positions().map(_firsts, shuffle(found, count)).persist()
    is_first = firsts.field(0).map(np.equal, values.positions().map(np.asarray))
    counts = tuple(map(int, is_first.map(np.count_nonzero).gather()))
    offsets = dict(zip(edges, np.cumsum([0, *counts]), strict=True))
    ranks = reused(is_first.map(partial(_ranks, offsets), values.positions()))
    return Repeats(is_first, spread(ranks, firsts.field(0)).persist(), firsts.field(1), counts)


@kernel
def _hashes(block: Array) -> Array:
    """Two hashes of each row."""
    found = np.empty((len(block), 2), np.uint64)
    for row in range(len(block)):
        one, other = np.uint64(0), np.uint64(0)
        for column in range(block.shape[1]):
            value = np.float64(block[row, column])
            bits = np.float64(value).view(np.uint64) if value != 0 else np.uint64(0)  # −0 is 0
            mixed = mix(bits + np.uint64(column + 1) * np.uint64(0x9E3779B97F4A7C15))
            one += mixed
            other += mix(mixed)
        found[row, 0], found[row, 1] = one, other
    return found


def _hashed(count: int, block: Array, rows: pd.RangeIndex, labels: Array | None = None) -> Parcel:
    one, other = _hashes(frozen(block)).T
    label = np.zeros(len(block), np.uint8) if labels is None else _hashes(frozen(labels))[:, 0]
    return (other % np.uint64(count)).astype(np.int64), rows.to_numpy(), one, other, label


def _copies(edges: Array, parcel: Parcel) -> Parcel:
    """Send to its block each row whose values recur, with its first copy and its share."""
    ordered = np.sort(parcel[1])
    recurring = pd.Series(parcel[1]).isin(ordered[1:][ordered[1:] == ordered[:-1]]).to_numpy()
    if not recurring.any():
        return *np.empty((3, 0), np.int64), np.empty(0)
    columns = zip(("row", "one", "other", "label"), parcel, strict=True)
    table = pd.DataFrame({name: column[recurring] for name, column in columns})
    copies = table.groupby(["one", "other", "label"], sort=False)["row"]
    counts, rows = copies.transform("size"), table["row"].to_numpy()
    shares = counts / counts.groupby([table["one"], table["other"]], sort=False).transform("max")
    firsts = copies.transform("min").to_numpy()
    return np.searchsorted(edges, rows, "right") - 1, rows, firsts, shares.to_numpy(float)


def _firsts(rows: pd.RangeIndex, copies: Parcel) -> tuple[Array, Array]:
    firsts, shares = np.array(rows), np.ones(len(rows))
    firsts[copies[0] - rows.start], shares[copies[0] - rows.start] = copies[1:]
    return firsts, shares


def _ranks(offsets: dict[int, int], is_first: Array, rows: pd.RangeIndex) -> Array:
    return offsets[rows.start] + np.cumsum(is_first) - 1


def _rows_at(places: Array, table: Array) -> Array:
    return table.take(places, axis=0)
