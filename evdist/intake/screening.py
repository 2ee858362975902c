"""Rows that hold numbers and yet are no measurement: codes for "missing", and empty directions."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import dask
import numpy as np
import scipy.sparse

from evdist.blocks import spaced_rows
from evdist.blocks.sparse import SparseRows, squared_norms
from evdist.compiled.jit import Array, frozen
from evdist.intake.columns import ROWS, WILD_GAP
from evdist.intake.names import Names
from evdist.intake.tables import describe_column
from evdist.records import storable

# Fewer copies of a value take no cluster, and are outliers like any others. More may be the data.
LEAST_COPIES, LEAST_SHARE, MOST_SHARE = 6, 0.005, 0.4
# The others must take so many values, or the column may be a flag.
LEAST_DISTINCT = 4
MOST_SPIKES = 3  # at each end of a column
# A usual code, such as −999, needs only this gap, in ranges of the others; any other WILD_GAP.
CODE_GAP = 2
_USUAL_CODE = re.compile(r"-?([-9]9{2,}(\.9*)?|3276[78]|65535|214748364[78]|4294967295)")


def spikes_in(sample: Array) -> tuple[Array, Array]:
    """The columns and values of *spikes*: many copies of one value, far beyond the others."""
    sample = sample[spaced_rows(len(sample), ROWS)]
    least, found = max(LEAST_COPIES, LEAST_SHARE * len(sample)), []
    if len(sample) > least and dask.config.get("evdist.find-codes", True):
        for column in np.flatnonzero(_have_gaps(sample)):
            values, counts = np.unique(sample[:, column], return_counts=True)
            values, counts = values[np.isfinite(values)].astype(float), counts[np.isfinite(values)]
            if len(values) > LEAST_DISTINCT and counts.max() >= least:
                low = _spikes_at_start(values, counts, least)
                high = _spikes_at_start(values[::-1], counts[::-1], least)
                found += [(column, value) for value in (*low, *high)]
    columns, values = np.reshape(found, (-1, 2)).T
    return columns.astype(np.intp), values


def _have_gaps(sample: Array) -> Array:
    """Which columns may have a spike: no value lies a bit short of a third of the way across."""
    low, high = np.fmin.reduce(sample) / 2, np.fmax.reduce(sample) / 2
    found, left = np.zeros(sample.shape[1], bool), high > low
    for start, stop in (0.25, 1 / 3), (2 / 3, 0.75):
        ends = [2 * (low + share * (high - low)) for share in (start, stop)]
        found |= left & ~((sample > ends[0]) & (sample < ends[1])).any(axis=0)
    return found


def _spikes_at_start(values: Array, counts: Array, least: float) -> Array:
    """Of a column's distinct values in order. Outside a spike may lie others, and a few strays."""
    totals, heavy = counts.cumsum(), counts >= least
    if totals[heavy.argmax()] > MOST_SHARE * totals[-1]:
        return values[:0]
    outer = (totals <= MOST_SHARE * totals[-1]) & (np.cumsum(counts * ~heavy) < counts)
    places = np.flatnonzero((heavy & outer)[: max(len(values) - LEAST_DISTINCT, 0)])
    if not len(places):
        return values[:0]
    with np.errstate(over="ignore"):
        gaps = np.abs(np.diff(values))
    for at in np.sort(places[np.argsort(-gaps[places])[:MOST_SPIKES]])[::-1]:
        # The last value may be a spike too.
        others = np.repeat(values[at + 1 : -1], counts[at + 1 : -1])
        low, high = others[[len(others) // 100, -1 - len(others) // 100]]
        usual = _USUAL_CODE.fullmatch(f"{values[at]:.10g}")
        if 0 < abs(high / 2 - low / 2) < gaps[at] / 2 / (CODE_GAP if usual else WILD_GAP):
            return values[: at + 1][heavy[: at + 1]]
    return values[:0]


def zero_rows(block: Any) -> Array:
    if isinstance(block, SparseRows):
        return squared_norms(block) == 0
    found = block[:, 0] == 0  # which spares reading the rest of nearly every row
    found[found] = ~block[found].any(axis=1)
    return found


def are_directions(sample: Any) -> bool:
    """Whether the rows are scaled to length 1, as TF-IDF and embeddings are, and not one-hot."""
    squares = squared_norms(sample := sample[spaced_rows(len(sample), ROWS)])
    if not (np.abs(squares[squares > 0] - 1) <= 0.01).all():
        return False
    entries = sample.matrix.data if isinstance(sample, SparseRows) else sample
    # The first row nearly always holds a fraction, which spares reading the others.
    return any((part != np.rint(part)).any() for part in (entries[:1], entries))


@storable("Screen")
class Screen(NamedTuple):
    """What a fit leaves out: rows with a spike's value in its column, and perhaps rows of 0."""

    columns: Array = np.empty(0, np.intp)
    values: Array = np.empty(0)
    zeros: bool = False

    def with_more(self, sample: Any, *, zeros: bool, spikes: bool) -> Screen | None:
        """With what else this sample holds to leave out, or None if that is nothing."""
        zeros = zeros and bool(zero_rows(sample).any())
        dense = not isinstance(sample, SparseRows)
        more = Screen(*spikes_in(sample)) if spikes and dense else Screen()
        if not (zeros or len(more.columns)):
            return None
        columns, values = np.append(self.columns, more.columns), np.append(self.values, more.values)
        return Screen(columns, values, zeros or self.zeros)

    def spiked(self, block: Any) -> Array:
        """For each row and each spike, whether the row has it."""
        if not len(self.columns):
            return np.zeros((len(block), 0), bool)
        if isinstance(block, SparseRows):
            block = block.matrix[:, self.columns].toarray()
        else:
            block = block[:, self.columns]
        with np.errstate(over="ignore"):
            return block == self.values.astype(block.dtype)

    def empty(self, block: Any) -> Array:
        return zero_rows(block) if self.zeros else np.zeros(len(block), bool)

    def as_holes(self, block: Array, *, whole_rows: bool) -> Array:
        """With NaN for what is left out."""
        spiked, found = self.spiked(block), np.array(block)
        rows, spikes = np.nonzero(spiked)
        found[rows, self.columns[spikes]] = np.nan
        found[self.empty(block) | (spiked.any(axis=1) & whole_rows)] = np.nan
        return frozen(found)

    def with_stand_ins(self, block: Any) -> Any:
        """With any direction in the empty rows, so that a method can take them."""
        if not len(rows := np.flatnonzero(self.empty(block))):
            return block
        if isinstance(block, SparseRows):
            ones = np.ones(len(rows), block.dtype), (rows, np.zeros(len(rows), int))
            return SparseRows(block.matrix + scipy.sparse.csr_array(ones, block.shape))
        found = np.array(block)
        found[rows, 0] = 1
        return frozen(found)

    def describe_spikes(self, names: Names) -> str:
        pairs = zip(self.columns.tolist(), self.values.tolist(), strict=True)
        found = [f"{value:g} in {describe_column(column, names)}" for column, value in pairs]
        return " and ".join(found[:4]) + f", and {len(found) - 4} more" * (len(found) > 4)
