"""Going through the rows in order, and dropping each that is near a kept one.

A row looks at the earlier rows that are listed for it. A crowded row also meets all the crowded
rows that were kept, which are few: a million near copies leave one.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from evdist.blocks import Blocks, join
from evdist.blocks.core import constants
from evdist.blocks.delivery import Parcel
from evdist.centers.cells import sorted_by_cell
from evdist.compiled.jit import Array, frozen, kernel
from evdist.curation.pairs import CROWDED, in_turn
from evdist.curation.radius import Radius
from evdist.neighbors.kernels import NOBODY, Nearest, pair_cost

# So many crowded rows are compared one by one in about the time that it takes to prepare a search.
RUN_ROWS = 256


def sweep(values: Blocks, pairs: Blocks, radius: Radius) -> Blocks:
    """For each row, the nearest kept row before it within the radius, or else itself.

    ``pairs`` is as from ``list_pairs``. The length of each block but the last is a multiple of 8.
    """
    counts = pairs.map(_crowded_rows).map(len).gather()
    none = np.empty((0, values.width), radius.distance.dtype), np.empty(0, np.int64)
    kept_bits, nobody = constants([np.empty(0, np.uint8)]), constants([none])
    # The points and ids of the kept crowded rows, in pieces of about a block. The last one grows.
    pieces, keepers = [nobody], []
    blocks = zip(values.each(), pairs.each(), values.positions().each(), counts, strict=True)
    for block, listed, rows, count in blocks:
        crowded, nearest = nobody, constants([radius.nothing_found(0, 1)])
        if count:
            crowded = block.map(partial(_crowded_points, radius), listed, rows).persist()
            searches = [crowded.map(partial(_search, radius), piece) for piece in pieces]
            nearest = in_turn(searches).merged(_nearest_of)
        found = listed.map(partial(decide, radius), rows, kept_bits, crowded, nearest).persist()
        keepers.append(found)
        kept_bits = found.map(_with_bits, rows, kept_bits).persist()
        if count:
            pieces[-1] = found.map(_with_points, rows, crowded, pieces[-1]).persist()
            if pieces[-1].field(1).map(len).gather()[0] >= values.lengths[0] // 2:
                pieces.append(nobody)
    return replace(in_turn(keepers), known_lengths=values.lengths, width=1)


def decide(
    radius: Radius,
    pairs: Parcel,
    rows: pd.RangeIndex,
    kept_bits: Array,
    crowded: Parcel,
    nearest: Nearest,
) -> Array:
    """The kept row for each of a block's ``rows``.

    ``kept_bits`` says which earlier rows were kept. ``crowded`` has the points and ids of this
    block's crowded rows, and ``nearest`` has what each has found among the earlier ones.
    """
    later, earlier, costs = (column[pairs[1] != CROWDED] for column in pairs)
    starts, order = sorted_by_cell(frozen(later - rows.start, np.intp), len(rows))
    lists = frozen(starts), frozen(earlier[order]), frozen(costs[order]), frozen(kept_bits)
    points, ids = map(frozen, crowded)
    best = Nearest(nearest[0].copy(), nearest[1].copy())
    keepers = np.empty(len(rows), np.int64)
    # A run of crowded rows takes along the other rows, up to the next crowded one.
    edges = np.concatenate([[rows.start], ids[1:], [rows.stop]])

    def settle(low: int, high: int) -> None:
        if high - low <= RUN_ROWS:
            run = points[low:high], ids[low:high], Nearest(*(own[low:high] for own in best))
            start, stop = int(edges[low]), int(edges[max(high, 1)])
            _decide_run(rows.start, start, stop, *lists, *run, radius.manhattan, keepers)
            return
        settle(low, middle := (low + high) // 2)
        kept = low + np.flatnonzero(keepers[ids[low:middle] - rows.start] == ids[low:middle])
        rest = Nearest(*(own[middle:high] for own in best))
        radius.improve(rest, points[middle:high], points[kept], ids[kept])
        settle(middle, high)

    settle(0, len(ids))
    return keepers


@kernel
def _decide_run(
    first: int,
    start: int,
    stop: int,
    starts: Array,
    earlier: Array,
    costs: Array,
    kept_bits: Array,
    points: Array,
    ids: Array,
    nearest: Nearest,
    manhattan: bool,
    keepers: Array,
) -> None:
    """Fill in ``keepers`` for the rows from start to stop, in a block that begins at ``first``."""
    kept, n_kept, slot = np.empty(len(ids), np.intp), 0, 0
    for row in range(start, stop):
        best, is_crowded = (np.inf, np.int64(NOBODY)), slot < len(ids) and ids[slot] == row
        if is_crowded:
            limit = np.float64(nearest.costs[slot, 0]), nearest.ids[slot, 0]
            for other in kept[:n_kept]:
                found = np.float64(pair_cost(points, slot, points, other, manhattan)), ids[other]
                if found < limit:
                    limit = found
            best = limit
        for at in range(starts[row - first], starts[row - first + 1]):
            partner = earlier[at]
            if partner < first:
                is_kept = (kept_bits[partner >> 3] >> (partner & 7)) & 1 == 1
            else:
                is_kept = keepers[partner - first] == partner
            if is_kept and (np.float64(costs[at]), partner) < best:
                best = np.float64(costs[at]), partner
        keepers[row - first] = row if best[1] == NOBODY else best[1]
        if is_crowded:
            kept[n_kept] = slot
            n_kept += best[1] == NOBODY
            slot += 1


def _crowded_rows(pairs: Parcel) -> Array:
    return np.unique(pairs[0][pairs[1] == CROWDED])


def _crowded_points(radius: Radius, block: Array, pairs: Parcel, rows: pd.RangeIndex) -> Parcel:
    ids = _crowded_rows(pairs)
    return radius.points(block.take(ids - rows.start, axis=0)), ids


def _search(radius: Radius, crowded: Parcel, piece: Parcel) -> Nearest:
    return radius.improve(radius.nothing_found(len(crowded[1]), 1), crowded[0], *piece)


def _nearest_of(parts: Sequence[Nearest]) -> Nearest:
    costs, ids = (np.hstack(own) for own in zip(*parts, strict=True))
    first = np.lexsort((ids, costs))[:, :1]
    return Nearest(*(np.take_along_axis(own, first, axis=1) for own in (costs, ids)))


def _with_bits(keepers: Array, rows: pd.RangeIndex, kept_bits: Array) -> Array:
    return np.append(kept_bits, np.packbits(keepers == np.asarray(rows), bitorder="little"))


def _with_points(keepers: Array, rows: pd.RangeIndex, crowded: Parcel, piece: Parcel) -> Parcel:
    is_kept = keepers[crowded[1] - rows.start] == crowded[1]
    return join([piece, tuple(column[is_kept] for column in crowded)])
