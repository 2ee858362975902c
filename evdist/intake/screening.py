"""Rows that hold numbers and yet are no measurement: codes for "missing", and empty directions."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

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
# A usual code, such as −999, needs only this gap, in ranges of the others; any other WILD_GAP.
CODE_GAP = 2
_USUAL_CODE = re.compile(r"-?(9{2,}(\.9*)?|3276[78]|65535|214748364[78]|4294967295)")


def spikes_in(sample: Array) -> tuple[Array, Array]:
    """The columns and values of *spikes*: many copies of one value, far beyond all the others."""
    sample = sample[:: len(sample) // ROWS + 1]
    found: list[tuple[int, float]] = []
    for side in np.min, np.max:
        ends = side(sample, axis=0)
        counts = np.count_nonzero(sample == ends, axis=0)
        least = max(LEAST_COPIES, LEAST_SHARE * len(sample))
        columns = np.flatnonzero((counts >= least) & (counts <= MOST_SHARE * len(sample)))
        own = sample[:, columns].astype(float)
        with np.errstate(over="ignore"):
            away = np.abs(own - ends[columns])
        gaps, reaches = (
            away.min(axis=0, where=away > 0, initial=np.inf),
            away.max(axis=0, initial=0),
        )
        # Most of the others lie near their nearest, even with a second spike at the far end.
        hopeful = np.count_nonzero(away / (1 + 1 / CODE_GAP) <= gaps, axis=0) - counts[columns]
        for at in np.flatnonzero((hopeful >= len(sample) / 4) & (reaches > gaps)):
            if _is_spike(own[:, at], float(ends[columns[at]]), gaps[at]):
                found.append((columns[at], float(ends[columns[at]])))
    columns, values = np.reshape(found, (-1, 2)).T
    return columns.astype(np.intp), values


def _is_spike(column: Array, value: float, gap: float) -> bool:
    others = column[(column > column.min()) & (column < column.max())]
    if len(np.unique(others)) < LEAST_DISTINCT - 1:
        return False
    low, high = np.quantile(others, [0.01, 0.99])
    usual = _USUAL_CODE.fullmatch(f"{value:.10g}")
    return bool(0 < (high - low) * (CODE_GAP if usual else WILD_GAP) < gap)


def zero_rows(block: Any) -> Array:
    if isinstance(block, SparseRows):
        return squared_norms(block) == 0
    found = block[:, 0] == 0  # which spares reading the rest of nearly every row
    found[found] = ~block[found].any(axis=1)
    return found


def _are_directions(sample: Any) -> bool:
    """Whether the rows are scaled to length 1, as TF-IDF and embeddings are, and not one-hot."""
    squares = squared_norms(sample := sample[:: len(sample) // ROWS + 1])
    entries = sample.matrix.data if isinstance(sample, SparseRows) else sample
    return np.allclose(squares[squares > 0], 1, atol=0.01) and bool((entries % 1).any())


@storable("Screen")
class Screen(NamedTuple):
    """What a fit leaves out: rows with a spike's value in its column, and perhaps rows of 0."""

    columns: Array = np.empty(0, np.intp)
    values: Array = np.empty(0)
    zeros: bool = False

    @classmethod
    def of(cls, sample: Any, *, cosine: bool, spikes: bool) -> Screen | None:
        """None if the sample holds nothing to leave out."""
        zeros = bool(zero_rows(sample).any()) and (cosine or _are_directions(sample))
        dense = not isinstance(sample, SparseRows)
        found = (
            cls(*spikes_in(sample), zeros) if spikes and dense and not cosine else cls(zeros=zeros)
        )
        return found if zeros or len(found.columns) else None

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
