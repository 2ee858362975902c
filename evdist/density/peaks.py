"""Kernels on the graph of peaks and saddles, which is small beside the grid."""

from typing import NamedTuple

import numpy as np

from evdist.compiled.jit import Array, frozen, kernel
from evdist.density.basins import Saddles
from evdist.graph.union_find import find_root
from evdist.records import storable


@storable("density.Peaks")
class Peaks(NamedTuple):
    """A merge tree, as its m peaks from the highest down.

    Attributes
    ----------
    heights : (m,)
    cells : (m, D)
        Where each peak is in the grid.
    parents, saddles : (m,)
        As the level falls to its saddle, a peak's component joins that of its parent, a higher
        peak. One that never does is its own parent, and its saddle is the floor.
    pairs, levels : (k, 2), (k,)
        The basins that touch at each of those joins, and the level, from the highest down.
    """

    heights: Array
    cells: Array
    parents: Array
    saddles: Array
    pairs: Array
    levels: Array

    def summits(self, threshold: float) -> Array:
        """The highest peak of each component of the cells at or above a threshold."""
        alone = (self.saddles < threshold) | (self.parents == np.arange(len(self.parents)))
        return np.flatnonzero(alone & (self.heights >= threshold))

    def flood(self, summits: Array) -> tuple[Array, Array]:
        """For each peak, the first of the summits that it joins (or -1), and at what level."""
        return _flood(*map(frozen, (self.pairs, self.levels, self.heights, summits)))


def join_peaks(heights: Array, cells: Array, saddles: Saddles, floor: float) -> tuple[Peaks, Array]:
    """Build the tree, and say which of its peaks stands for each of those given.

    A given peak that is no higher than its saddle is part of a plateau, or only the highest cell
    on its side of a chunk's face. It goes to the basin across that saddle.
    """
    order = np.lexsort((*cells.T[::-1], -heights))
    rank = np.argsort(order)
    falling = np.argsort(-saddles.levels, kind="stable")
    pairs, levels = rank[saddles.pairs[falling]], saddles.levels[falling]
    heights = heights[order].astype(np.float64)
    parents, joins, stand_ins = _join(pairs, levels, heights)

    real = stand_ins == np.arange(len(order))
    number = (np.cumsum(real) - 1)[stand_ins]
    joins = joins[real]
    used = np.sort(joins[joins >= 0])
    peaks = Peaks(
        heights[real],
        cells[order][real],
        number[parents[real]],
        np.append(levels, floor)[joins],
        number[pairs[used]],
        levels[used],
    )
    return peaks, number[rank]


@kernel
def _join(pairs: Array, levels: Array, heights: Array) -> tuple[Array, Array, Array]:
    sets, parents = np.arange(len(heights)), np.arange(len(heights))
    stand_ins, joins = np.arange(len(heights)), np.full(len(heights), -1)
    for k in range(len(pairs)):
        first, second = find_root(sets, pairs[k, 0]), find_root(sets, pairs[k, 1])
        if first == second:
            continue
        higher, lower = min(first, second), max(first, second)
        sets[lower], parents[lower], joins[lower] = higher, higher, k
        if heights[lower] == levels[k]:
            stand_ins[lower] = pairs[k, 0] if lower == second else pairs[k, 1]
    for peak in range(len(heights)):
        stand_ins[peak] = find_root(stand_ins, peak)
    return parents, joins, stand_ins


@kernel
def _flood(pairs: Array, levels: Array, heights: Array, summits: Array) -> tuple[Array, Array]:
    # Peaks that have no owner yet wait in rings, so that each is visited once when one comes.
    rings = np.arange(len(heights))
    owners, links = np.full(len(heights), -1), np.zeros(len(heights))
    for owner in range(len(summits)):
        owners[summits[owner]], links[summits[owner]] = owner, heights[summits[owner]]
    for k in range(len(pairs)):
        owned, free = pairs[k, 0], pairs[k, 1]
        if owners[free] >= 0:
            owned, free = free, owned
        if owners[owned] < 0:
            rings[owned], rings[free] = rings[free], rings[owned]
            continue
        while owners[free] < 0:
            owners[free], links[free] = owners[owned], min(levels[k], links[owned])
            free = rings[free]
    return owners, links
