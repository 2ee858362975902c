"""Listing the pairs of near rows, cell by cell, but for those among crowded rows.

A row is *crowded* if it has too many near rows to list, or lies in a cell too large for a task. Of
two near rows that share a cell, either the pair is listed or both are crowded. So the lists grow
with the rows, and never with the square of a group of copies.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from evdist.blocks import Blocks, join, shuffle
from evdist.blocks.delivery import Parcel, by_target
from evdist.compiled.jit import Array
from evdist.curation.overlap import Overlap, count_cells
from evdist.curation.radius import Radius
from evdist.neighbors import exact
from evdist.neighbors.kernels import NOBODY, Nearest

#: A row with this many near rows is crowded. Longer lists take more memory, and shorter ones leave
#: more kept rows that every crowded row must meet.
LISTED = 32
#: What stands for the earlier row in the entry that marks a row as crowded.
CROWDED = -1
# A cell is too large if it outgrows both a block and this many times its share of the rows.
LARGE_CELL = 8
# A cell is searched in about this many pieces, so that a row can skip the later half of them. The
# first is short: most rows of a large group of copies need no other to be known as crowded.
N_PIECES, FIRST_PIECE = 8, 384
# Copies of the rows travel in passes, each of about the data's size or this many blocks.
BLOCKS_A_PASS = 4


def list_pairs(values: Blocks, overlap: Overlap) -> Blocks:
    """For each block: later rows, the earlier rows that they are near to, and the costs.

    All blocks but the last must be equally long. A pair may be listed more than once.
    """
    size, radius = values.lengths[0], overlap.radius
    routes = values.map(radius.points).map(overlap.route).persist()
    count = partial(np.bincount, minlength=len(overlap.centers))
    sizes = replace(routes, known_lengths=None).field(1).reduce(count)
    too_large = sizes > max(size, LARGE_CELL * sizes.sum() / count_cells(values.n_rows))
    shards = _shards(np.where(too_large, 0, sizes), size)

    found = [routes.map(partial(_in_large_cells, too_large, radius), values.positions())]
    n_shards = int(shards.max()) + 1
    n_passes = math.ceil(n_shards / max(len(values.tasks), BLOCKS_A_PASS))
    for start, stop in pairwise(np.linspace(0, n_shards, n_passes + 1).astype(int).tolist()):
        targets = np.where((start <= shards) & (shards < stop), shards - start, -1)
        parcels = values.map(partial(_to_shards, targets), routes, values.positions())
        pairs = shuffle(parcels, stop - start).map(partial(_pairs_in_shard, radius)).persist()
        pairs.map(len).gather()  # waits, so that only one pass is on the workers' disks
        found.append(pairs)
    parcels = in_turn(found).map(partial(_to_blocks, size))
    return shuffle(parcels, len(values.tasks)).persist()


def all_crowded(radius: Radius, rows: pd.RangeIndex | Array) -> Parcel:
    """Entries like those of ``list_pairs`` that mark these rows as crowded."""
    costs = np.zeros(len(rows), radius.distance.dtype)
    return np.asarray(rows, np.int64), np.full(len(rows), CROWDED, np.int64), costs


def in_turn(parts: Sequence[Blocks]) -> Blocks:
    """The blocks of all the parts, one after another."""
    tasks = tuple(task for part in parts for task in part.tasks)
    graph = {key: task for part in parts for key, task in part.graph.items()}
    return replace(parts[0], tasks=tasks, graph=graph, known_lengths=None)


def _shards(sizes: Array, size: int) -> Array:
    """Number runs of cells that hold about ``size`` rows. An empty cell gets −1."""
    shards, filled = np.full(len(sizes), -1), sizes > 0
    shards[filled] = np.unique(np.cumsum(sizes[filled]) // size, return_inverse=True)[1]
    return shards


def _in_large_cells(too_large: Array, radius: Radius, routes: Parcel, ids: pd.RangeIndex) -> Parcel:
    return all_crowded(radius, ids.start + np.unique(routes[0][too_large[routes[1]]]).astype(int))


def _to_shards(targets: Array, block: Array, routes: Parcel, ids: pd.RangeIndex) -> Parcel:
    sent = np.flatnonzero(targets[routes[1]] >= 0)
    sent = sent[by_target(targets[routes[1][sent]], targets.max() + 1)]
    rows, cells = (own[sent] for own in routes)
    return targets[cells], block.take(rows, axis=0), ids.start + rows.astype(np.int64), cells


def _pairs_in_shard(radius: Radius, arrived: Parcel) -> Parcel:
    values, ids, cells = arrived
    order = np.argsort(cells, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(cells[order])) + 1)
    return join(_pairs_in_cell(radius, values.take(own, axis=0), ids[own]) for own in members)


def _pairs_in_cell(radius: Radius, values: Array, ids: Array) -> Parcel:
    """Takes ascending ids."""
    points, count = radius.points(values), len(ids)
    edges = [0, *range(FIRST_PIECE, count, max(FIRST_PIECE, count // N_PIECES)), count]
    pieces = exact.prepare(points, radius.manhattan, ids, np.diff(edges))
    nearest = radius.nothing_found(count, LISTED)

    def visit(piece: int, span: slice) -> None:
        lists = Nearest(nearest.costs[span], nearest.ids[span])
        rows = np.flatnonzero(lists.ids[:, -1] == NOBODY)
        visits = points[span], ids[span], rows, np.full(len(rows), piece)
        if len(rows):
            exact.visit(pieces, *visits, lists, manhattan=radius.manhattan)

    for piece, start in enumerate(edges[:-1]):
        visit(piece, slice(start, None))
    if (nearest.ids[:, -1] != NOBODY).any():  # then the earlier rows must list the crowded ones
        for piece, start in enumerate(edges[:-1]):
            visit(piece, slice(start))
    is_crowded = nearest.ids[:, -1] != NOBODY
    crowded, listed = ids[is_crowded], (nearest.ids != NOBODY) & ~is_crowded[:, None]
    own, others = np.repeat(ids, listed.sum(axis=1)), nearest.ids[listed]
    # A pair is taken from its later row's list, unless that row is crowded.
    once = (others < own) | np.isin(others, crowded)
    pairs = np.maximum(own, others), np.minimum(own, others), nearest.costs[listed]
    return join([tuple(column[once] for column in pairs), all_crowded(radius, crowded)])


def _to_blocks(size: int, pairs: Parcel) -> Parcel:
    return pairs[0] // size, *pairs
