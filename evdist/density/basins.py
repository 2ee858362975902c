"""Kernels on one chunk of a grid: its peaks, the basin of each, and the saddles between them.

Cells that touch at a face, an edge or a corner are neighbours. A chunk is wrapped in one layer of
empty cells and flattened, so that a neighbour is a fixed offset in any number of dimensions.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from evdist.compiled.jit import Array, inlined, kernel
from evdist.graph.union_find import find_root

# Cells are taken in stretches that stay in cache while each neighbour is tried, so that the
# innermost loops run over adjacent cells and vectorise.
STRETCH = 512
RECENT_PAIRS = 2**14
WAY_BITS = 127


class Saddles(NamedTuple):
    """Pairs of peaks (k, 2) whose basins touch, and the highest level (k,) at which they do."""

    pairs: Array
    levels: Array


class Basins(NamedTuple):
    """A chunk's peaks, numbered in the order of their cells.

    ``values`` is -inf and ``basins`` -1 in empty cells, and both include the wrapping layer.
    """

    values: Array
    basins: Array
    peaks: Array

    def inside(self) -> tuple[Array, Array]:
        """The values and the basins, without the wrapping."""
        cells = (slice(1, -1),) * self.values.ndim
        return self.values[cells], self.basins[cells]

    def summits(self) -> tuple[Array, Array]:
        """The heights (m,) of the peaks, and their cells (m, D) in the chunk."""
        cells = np.column_stack(np.unravel_index(self.peaks, self.values.shape)) - 1
        return self.values.ravel()[self.peaks], cells


@cache
def directions(n_axes: int) -> Array:
    """The steps to all neighbours, in the order of their cells: the second half leads forward."""
    return np.array([step for step in product((-1, 0, 1), repeat=n_axes) if any(step)])


def climb(chunk: Array, floor: float) -> Basins:
    """Send every cell above ``floor`` up its steepest slope to a peak.

    Saved trees refer to basins by their numbers, so which cells are peaks must never change.
    """
    values = np.full(np.add(chunk.shape, 2), -np.inf, np.result_type(chunk.dtype, np.float32))
    np.copyto(values[(slice(1, -1),) * chunk.ndim], chunk, where=chunk > floor)
    nearness = (1 / np.linalg.norm(directions(chunk.ndim), axis=1)).astype(values.dtype)
    basins = np.full(values.shape, -1, np.int32)
    peaks = _climb(values.ravel(), _offsets(values), nearness, basins.ravel())
    return Basins(values, basins, peaks)


def find_saddles(values: Array, basins: Array) -> Saddles:
    """The saddles that decide when basins join, highest first, from wrapped arrays."""
    offsets = _offsets(values)
    pairs, levels = _saddles(values.ravel(), basins.ravel(), offsets[len(offsets) // 2 :])
    order = np.argsort(-levels, kind="stable")
    order = order[_spanning(pairs[order], int(pairs.max(initial=0)) + 1)]
    return Saddles(pairs[order], levels[order])


def find_saddles_across(first: tuple[Array, Array], second: tuple[Array, Array]) -> Saddles:
    """The same for the values and basins of two sheets of cells that lie against each other."""
    values, basins = (
        np.pad(np.stack([one.squeeze(), other.squeeze()]), 1, constant_values=empty)
        for one, other, empty in zip(first, second, (-np.inf, -1), strict=True)
    )
    return find_saddles(values, basins)


def _offsets(wrapped: Array) -> Array:
    return directions(wrapped.ndim) @ (np.array(wrapped.strides) // wrapped.itemsize)


@kernel
def _climb(values: Array, offsets: Array, nearness: Array, basins: Array) -> Array:
    # A slope's bits order like an integer's, so with the way in its lowest bits one maximum finds
    # both. Level ground beats ``stay`` on forward ways only, so no path comes back on itself.
    margin, stay = offsets[-1], len(offsets) // 2 - 1
    moves, steepest = np.zeros(len(values), np.int32), np.empty(STRETCH, np.int32)
    for start in range(margin, len(values) - margin, STRETCH):
        here = values[start : min(start + STRETCH, len(values) - margin)]
        filled = 0
        for cell in range(len(here)):
            filled += here[cell] > -np.inf
            steepest[cell] = stay
        if not filled:
            continue
        for way in range(len(offsets)):
            there, near = values[start + offsets[way] :], nearness[way]
            for cell in range(len(here)):
                slope = np.float32((there[cell] - here[cell]) * near)
                bits = np.float32(slope if slope > -1 else np.float32(-1)).view(np.int32)
                steepest[cell] = max(steepest[cell], np.int32(bits & ~WAY_BITS | way))
        move = moves[start:]
        for cell in range(len(here)):
            if steepest[cell] != stay:
                move[cell] = offsets[steepest[cell] & WAY_BITS]

    n_peaks = 0
    for cell in range(len(values)):
        if moves[cell] == 0 and values[cell] > -np.inf:
            basins[cell] = n_peaks
            n_peaks += 1
    peaks = np.empty(n_peaks, np.int64)
    for cell in range(len(values)):
        if values[cell] == -np.inf:
            continue
        if moves[cell] == 0:
            peaks[basins[cell]] = cell
        top = on_path = np.uintp(cell)
        while basins[top] < 0:
            top += np.uintp(moves[top])  # unsigned, which spares the check for negative indices
        while on_path != top:
            basins[on_path] = basins[top]
            on_path += np.uintp(moves[on_path])
    return peaks


@kernel
def _saddles(values: Array, basins: Array, offsets: Array) -> tuple[Array, Array]:
    """A pair may be listed more than once, and then its highest level counts."""
    pairs, levels, count = np.empty((0, 2), np.int64), np.empty(0), 0
    recent = np.full(RECENT_PAIRS, -1)
    on_border = np.empty(STRETCH, np.int32)
    end, most = len(values) - offsets[-1], STRETCH * len(offsets)
    for start in range(0, end, STRETCH):
        here = basins[start : min(start + STRETCH, end)]
        filled = 0
        for cell in range(len(here)):
            filled += here[cell] >= 0
            on_border[cell] = 0
        if not filled:
            continue
        for offset in offsets:
            there = basins[start + offset :]
            for cell in range(len(here)):
                on_border[cell] |= (here[cell] != there[cell]) & ((here[cell] | there[cell]) >= 0)
        if count + most > len(levels):
            pairs, levels = _grown(pairs, levels, 2 * count + most)
        for cell in range(start, start + len(here)):
            for way in range(len(offsets) if on_border[cell - start] else 0):
                other = cell + offsets[way]
                low, high = min(basins[cell], basins[other]), max(basins[cell], basins[other])
                if low < 0 or low == high:
                    continue
                level = min(values[cell], values[other])
                slot = (low * 7919 + high) & (RECENT_PAIRS - 1)
                known = recent[slot]
                if known >= 0 and pairs[known, 0] == low and pairs[known, 1] == high:
                    levels[known] = max(levels[known], level)
                else:
                    pairs[count, 0], pairs[count, 1], levels[count] = low, high, level
                    recent[slot] = count
                    count += 1
    return pairs[:count], levels[:count]


@inlined
def _grown(pairs: Array, levels: Array, size: int) -> tuple[Array, Array]:
    more_pairs, more_levels = np.empty((size, 2), np.int64), np.empty(size)
    for k in range(min(len(levels), size)):
        more_pairs[k, 0], more_pairs[k, 1], more_levels[k] = pairs[k, 0], pairs[k, 1], levels[k]
    return more_pairs, more_levels


@kernel
def _spanning(pairs: Array, n_peaks: int) -> Array:
    """Which of the pairs, taken in order, join two sets that were apart."""
    parents = np.arange(n_peaks)
    joins = np.empty(len(pairs), np.bool_)
    for k in range(len(pairs)):
        first, second = find_root(parents, pairs[k, 0]), find_root(parents, pairs[k, 1])
        joins[k] = first != second
        parents[max(first, second)] = min(first, second)
    return joins
