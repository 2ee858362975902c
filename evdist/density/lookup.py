"""The driver that finds each object's level and peak in a chunked density."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from evdist.blocks import Blocks, add
from evdist.blocks.grid import Grid, constants
from evdist.blocks.lookup import ChunkLookup
from evdist.compiled.jit import Array
from evdist.density import layout
from evdist.density.basins import climb
from evdist.density.layout import Axis
from evdist.density.tree import PeakTree

LevelsAndPeaks = tuple[Array, Array]
Addresses = tuple[Array, Array]


def lookup_of(tree: PeakTree) -> ChunkLookup:
    """Its chunks hold the flat levels of the density, and 1 + the peak of each cell's basin."""
    return ChunkLookup(tree.grid, partial(_climbed, tree.peak_tables()))


def locate(values: Blocks, axes: Sequence[Axis], lookup: ChunkLookup) -> Blocks:
    """Rows of (the density at an object, 1 + the peak of its basin); zeros off the density."""
    address = partial(_address, axes, np.array(lookup.grid.shape), np.array(lookup.grid.sides))
    return replace(lookup.look_up(values, address, _hits, _assemble), width=2)


def _climbed(peaks: list[Array], grid: Grid) -> Blocks:
    return grid.boxes().map(_levels_and_peaks, constants(peaks))


def _levels_and_peaks(box: Array, peaks: Array) -> LevelsAndPeaks:
    return box.ravel(), np.append(peaks + 1, 0).astype(np.int32)[climb(box, 0).inside()[1]].ravel()


def _address(axes: Sequence[Axis], shape: Array, sides: Array, rows: Array) -> Addresses:
    return layout.addresses(layout.positions(axes, rows), shape, sides)


def _hits(
    numbers: list[int], fetch: Callable[[int], LevelsAndPeaks], addresses: Addresses
) -> tuple[int, list[tuple[Array, Array, Array]]]:
    """The count of all the rows, and the rows, levels and peaks of those in each of some chunks."""
    chunks, cells = addresses
    rows = np.flatnonzero((chunks >= numbers[0]) & (chunks <= numbers[-1]))
    hits = []
    for number, own in layout.rows_by_chunk(chunks[rows]).items():
        position = int(np.searchsorted(numbers, number))
        if numbers[position] == number:
            (levels, peaks), at = fetch(position), cells[rows[own]]
            hits.append((rows[own], levels[at], peaks[at]))
    return len(chunks), hits


def _assemble(parts: list[tuple[int, list[tuple[Array, Array, Array]]]]) -> Array:
    located = np.zeros((parts[0][0], 2))
    for rows, levels, peaks in add([hits for _, hits in parts]):
        located[rows, 0], located[rows, 1] = levels, peaks
    return located
