"""Rows that stand for others, such as those that repeat, which a shuffle of hashes finds."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from evdist.blocks.core import Blocks, block_rows, constants, cut
from evdist.blocks.few import rows_at
from evdist.blocks.gather import Parcel, reused, shuffle, totals_by
from evdist.blocks.sampling import mix
from evdist.compiled.jit import Array, frozen, kernel


@dataclass(frozen=True)
class Selection:
    """Some rows that stand for all.

    Attributes
    ----------
    is_kept
        For each row, whether it is one of them.
    places
        For each row, the number among them of the one that stands for it, or −1.
    counts
        How many are kept in each block.
    """

    is_kept: Blocks
    places: Blocks
    counts: tuple[int, ...]

    @classmethod
    def where(cls, is_kept: Blocks) -> Selection:
        """Takes measured blocks of booleans. A row that is kept stands for itself alone."""
        counts = tuple(map(int, is_kept.map(np.count_nonzero).gather()))
        kept_before = constants(np.cumsum([0, *counts[:-1]]))
        return cls(is_kept, is_kept.map(_ranks, kept_before), counts)

    @property
    def count(self) -> int:
        return sum(self.counts)

    def of(self, rows: Blocks) -> Blocks:
        kept = rows.align(self.is_kept.lengths).where(self.is_kept)
        kept = replace(kept, known_lengths=self.counts)
        kept = kept.align(cut(self.count, block_rows(rows.width)))
        return kept if kept.remote else kept.in_memory()

    def then(self, among_these: Selection) -> Selection:
        """What a selection among the kept rows leaves of all."""
        places = self.places.map(partial(np.maximum, 0))
        is_kept, found = (rows_at(own, places) for own in (among_these.is_kept, among_these.places))
        both = Selection.where(self.is_kept.map(np.logical_and, is_kept))
        return replace(both, places=self.places.map(_unless_left_out, found))


@dataclass(frozen=True)
class Repeats(Selection):
    """The first of each row's copies, which are equal to it and equally labelled.

    ``shares`` has how many copies each row has, over the most that its values have under any label.
    """

    shares: Blocks

    @property
    def copies(self) -> Blocks:
        """How many rows each kept one stands for."""
        return totals_by(self.places, self.places.map(np.ones_like), self.count)


def find_repeats(values: Blocks, labels: Blocks | None = None) -> Repeats | None:
    """Takes measured blocks of floats. Rows are equal if their hashes of 128 bits are."""
    n_bins = len(cut(values.n_rows, block_rows(4)))  # hashes are narrow, however wide the rows
    others = [] if labels is None else [labels.align(values.lengths)]
    parcels = values.map(partial(_hashed, n_bins), values.positions(), *others)
    found = shuffle(parcels, n_bins).map(partial(_copies, values.edges)).persist()
    if not sum(found.field(0).map(len).gather()):
        return None
    firsts = values.positions().map(_firsts, shuffle(found, len(values.tasks))).persist()
    is_first = firsts.field(0).map(np.equal, values.positions().map(np.asarray))
    kept = Selection.where(is_first)
    places = rows_at(reused(kept.places), firsts.field(0)).persist()
    return Repeats(is_first, places, kept.counts, firsts.field(1))


@kernel
def row_hashes(block: Array) -> Array:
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
    one, other = row_hashes(frozen(block)).T
    label = np.zeros(len(block), np.uint8) if labels is None else row_hashes(frozen(labels))[:, 0]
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


def _ranks(is_kept: Array, kept_before: int) -> Array:
    return np.where(is_kept, kept_before + np.cumsum(is_kept) - 1, -1)


def _unless_left_out(places: Array, values: Array) -> Array:
    return np.where(places < 0, -1, values)
