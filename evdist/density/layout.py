"""Where the cells of a density lie.

Cells are evenly spaced along an axis, except that a stretch which no object's kernel reaches is cut
out. So a far outlier costs a few cells, and the density is as exact around it as anywhere.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evdist.compiled.jit import Array, frozen, kernel
from evdist.records import storable

# Beyond the kernel's reach: one cell that binning spreads to, and one that stays empty.
SPARE_CELLS = 2


class Runs(NamedTuple):
    """The stretches of one axis that hold objects, in order, and how many each holds."""

    lows: Array
    highs: Array
    counts: Array

    @classmethod
    def of(cls, column: Array, gap: float) -> Runs:
        ordered = np.sort(column).astype(np.float64, copy=False)
        return cls(ordered, ordered, np.ones(len(ordered), np.int64)).bridged(gap)

    @classmethod
    def merge(cls, parts: Sequence[Runs], gap: float) -> Runs:
        lows, highs, counts = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(lows)
        return cls(lows[order], np.maximum.accumulate(highs[order]), counts[order]).bridged(gap)

    def bridged(self, gap: float) -> Runs:
        """Join the runs that are no further apart than this."""
        if not len(self.lows):
            return self
        ends = np.flatnonzero(self.lows[1:] - self.highs[:-1] > gap)
        starts, ends = np.append(0, ends + 1), np.append(ends, -1)
        return Runs(self.lows[starts], self.highs[ends], np.add.reduceat(self.counts, starts))

    def without_lightest(self, share: float) -> Runs:
        """Leave out the lightest runs, as long as they hold no more than a share of the objects."""
        ordered = np.sort(self.counts)
        least = ordered[np.searchsorted(np.cumsum(ordered), share * ordered.sum(), "right")]
        return Runs(*(field[self.counts >= least] for field in self))


@storable("density.Axis")
class Axis(NamedTuple):
    """Run k has the cells from firsts[k] to firsts[k + 1], and lows[k] lies ``margin`` into it."""

    lows: Array
    firsts: Array
    step: float
    margin: int

    @classmethod
    def over(cls, runs: Runs, step: float, reach: float, stray_share: float = 0.0) -> Axis:
        """Cover the runs and what a kernel reaches from them, but for a share of stray objects."""
        margin = int(np.ceil(reach / step - 1e-9)) + SPARE_CELLS
        runs = runs.bridged(2 * margin * step).without_lightest(stray_share)
        lengths = np.ceil((runs.highs - runs.lows) / step - 1e-9).astype(np.int64) + 1 + 2 * margin
        return cls(runs.lows, np.append(0, np.cumsum(lengths)), float(step), margin)

    @classmethod
    def of_length(cls, runs: Runs, n_cells: int, reach: float, coarsest: float) -> Axis:
        """The finest cover by this many cells, which must be enough at the step ``coarsest``."""
        fine, coarse = reach / n_cells, coarsest
        for _ in range(24):
            step = np.sqrt(fine) * np.sqrt(coarse)
            fits = cls.over(runs, step, reach).n_cells <= n_cells
            fine, coarse = (fine, step) if fits else (step, coarse)
        axis = cls.over(runs, coarse, reach)
        return axis._replace(firsts=np.append(axis.firsts[:-1], n_cells))

    @property
    def n_cells(self) -> int:
        return int(self.firsts[-1])

    def coordinates(self, cells: Array) -> Array:
        run = np.searchsorted(self.firsts, cells, "right") - 1
        return self.lows[run] + (cells - self.firsts[run] - self.margin) * self.step


def positions(axes: Sequence[Axis], rows: Array) -> Array:
    """The objects' coordinates in cells, of shape (n, D); NaN along an axis that they are off."""
    rows, result = frozen(rows, np.float64), np.empty(rows.shape)
    for number, axis in enumerate(axes):
        _place(rows, number, frozen(axis.lows), frozen(axis.firsts), axis.step, axis.margin, result)
    return result


@kernel
def _place(
    rows: Array, axis: int, lows: Array, firsts: Array, step: float, margin: int, result: Array
) -> None:
    for row in range(len(rows)):
        value, run, after = rows[row, axis], 0, len(lows)
        while after - run > 1:
            middle = (run + after) // 2
            if (value - lows[middle]) / step >= -margin:
                run = middle
            else:
                after = middle
        position = (value - lows[run]) / step + (margin + firsts[run])
        result[row, axis] = position if firsts[run] <= position <= firsts[run + 1] - 1 else np.nan


@kernel
def addresses(positions: Array, shape: Array, sides: Array) -> tuple[Array, Array]:
    """The flat number of each object's chunk (−1 off the grid), and of its cell in that chunk."""
    chunks, cells = np.empty(len(positions), np.int64), np.zeros(len(positions), np.int64)
    counts = (shape + sides - 1) // sides
    for row in range(len(positions)):
        chunk = cell = 0
        for axis in range(len(shape)):
            if np.isnan(positions[row, axis]):
                chunk, cell = -1, 0
                break
            nearest, side = int(positions[row, axis] + 0.5), sides[axis]
            place = nearest // side if counts[axis] > 1 else 0
            chunk = chunk * counts[axis] + place
            cell = cell * min(side, shape[axis] - place * side) + nearest - place * side
        chunks[row], cells[row] = chunk, cell
    return chunks, cells


def chunks_in_reach(
    positions: Array, shape: Array, sides: Array, halos: Array
) -> tuple[Array, Array]:
    """Pairs of a row and the flat number of a chunk that lies within a halo of it."""
    rows = np.flatnonzero(~np.isnan(positions).any(axis=1))
    chunks = np.zeros(len(rows), np.int64)
    for column, length, side, halo in zip(positions.T, shape, sides, halos, strict=True):
        nearest = (column[rows] + 0.5).astype(np.int64)
        first = np.maximum(nearest - halo, 0) // side
        copies = np.minimum(nearest + halo, length - 1) // side - first + 1
        ends = np.cumsum(copies)
        chunks = np.repeat(chunks * -(-length // side) + first - (ends - copies), copies)
        chunks += np.arange(len(chunks))
        rows = np.repeat(rows, copies)
    return rows, chunks


def rows_by_chunk(chunks: Array) -> dict[int, Array]:
    """The positions at which each chunk's number occurs, in order."""
    order = np.argsort(chunks, kind="stable")
    starts = np.flatnonzero(np.diff(chunks[order], prepend=-2))
    return dict(zip(chunks[order[starts]].tolist(), np.split(order, starts[1:]), strict=False))
