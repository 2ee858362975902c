"""A graph from few cells an object, refined through the neighbours of neighbours.

Objects go by *keys*, ``id * n_shards + shard``, which sort like the ids and say where each lives.
The *lists* of a shard are its objects' keys, and the costs and keys of their neighbours so far.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from evdist.blocks import Blocks, join, shuffle
from evdist.blocks.delivery import by_target
from evdist.blocks.gather import Parcel
from evdist.blocks.grid import constants
from evdist.compiled.jit import Array, frozen
from evdist.neighbors import exact, local_join
from evdist.neighbors.calibration import Calibration
from evdist.neighbors.kernels import Nearest
from evdist.neighbors.search import Shards


def refined_lists(shards: Shards, calibration: Calibration, n_neighbors: int) -> Blocks:
    """Blocks of ids, and of the costs and ids of their nearest others."""
    n_shards, visited = shards.cells.n_shards, calibration.first_probes
    points, ids = (rows.align(shards.lengths) for rows in (shards.points, shards.ids))
    keys = ids.map(partial(_keys, n_shards), constants(range(n_shards)))
    shards = replace(shards, points=points, ids=keys)
    lists = shards.own_queries(calibration.ranks.shape[1], slice(visited))
    lists = lists.persist().align(shards.lengths)

    missed = calibration.ranks >= visited
    while True:
        lists, before = _join_locally(shards, lists).persist(), missed
        missed = calibration.missed(*_lists_of(calibration.ids, lists, n_shards))
        probes = calibration.probes_to_finish(missed, visited)
        # To visit further cells, each object is first compared with all the centres again.
        pairs = calibration.pairs(visited, probes) + len(shards.cells.centers) * (probes > visited)
        gain = missed & (calibration.ranks < probes)
        # The next join is expected to find half as many missed neighbours as this one did. Stop
        # if scanning further cells finds as many for less work.
        share = (before.sum() - missed.sum()) / 2 / max(gain.sum(), 1)
        if min(share, 1) * pairs <= calibration.join_pairs:
            break
    if probes > visited:
        lists = shards.own_queries(calibration.ranks.shape[1], slice(visited, probes), lists)
    return lists.map(partial(_with_ids, n_shards, n_neighbors))


def _join_locally(shards: Shards, lists: Blocks) -> Blocks:
    """Each object visits the shards of its neighbours, where it takes part in the local join."""
    n_shards, operands = shards.cells.n_shards, (shards.points, shards.ids)
    guests = shuffle(lists.map(partial(_as_guests, n_shards), *operands), n_shards)
    runs = constants(shards.runs)
    found = lists.map(partial(_join_in_shard, n_shards, shards.manhattan), *operands, guests, runs)
    return lists.map(_merge_found, shuffle(found, n_shards))


def _lists_of(ids: Array, lists: Blocks, n_shards: int) -> tuple[Array, Array]:
    """The costs and ids of the neighbours of these ascending ids."""
    picked = partial(_picked, ids, n_shards)
    keys, costs, listed = replace(lists, known_lengths=None).reduce(picked, merge=join)
    return costs[np.argsort(keys)], listed[np.argsort(keys)] // n_shards


def _keys(n_shards: int, ids: Array, shard: int) -> Array:
    return ids * n_shards + shard


def _rows_of(keys: Array, wanted: Array) -> Array:
    """Where each of the ``wanted`` is among the distinct ``keys``, or −1."""
    return local_join.rows_of(frozen(keys), frozen(wanted[:, None]))[:, 0]


def _as_guests(n_shards: int, lists: Parcel, points: Array, point_keys: Array) -> Parcel:
    """A row for each object and each other shard that holds a neighbour of it."""
    keys, costs, listed = lists
    rows, targets = local_join.other_shards(frozen(keys), frozen(listed), n_shards)
    order = by_target(targets, n_shards)
    rows, targets = rows[order], targets[order]
    points = points.take(_rows_of(point_keys, keys)[rows], axis=0)
    return targets, points, keys[rows], costs[rows, -1], listed.take(rows, axis=0)


def _join_in_shard(
    n_shards: int,
    manhattan: bool,
    lists: Parcel,
    points: Array,
    point_keys: Array,
    guests: Parcel,
    run: tuple[int, Array],
) -> Parcel:
    """The local join in one shard, among its own objects and the ``guests`` that list any of them.

    ``run`` has the shard's first cell and the sizes of its cells. For each neighbour that is new to
    an object, this gives the object's shard and key, and the neighbour's cost and key.
    """
    keys, costs, listed = lists
    own = points.take(_rows_of(point_keys, keys), axis=0), keys, costs[:, -1], listed
    points, keys, bounds, listed = map(frozen, join([own, guests]))
    ties = local_join.tie(local_join.rows_of(keys, listed))
    nearest = exact.within(bounds, listed.shape[1])
    _, sizes = run
    cell_ends = np.repeat(np.cumsum(sizes), sizes)
    local_join.join(points, keys, ties, cell_ends, nearest, manhattan)
    rows, *found = exact.entries(nearest)
    return keys[rows] % n_shards, keys[rows], *found


def _merge_found(lists: Parcel, found: Parcel) -> Parcel:
    """A shard's lists, with the neighbours that ``_join_in_shard`` has found for its objects."""
    (keys, costs, listed), (takers, new_costs, new_keys) = lists, found
    nearest, rows = Nearest(costs.copy(), listed.copy()), _rows_of(keys, takers)
    exact.merge_into(nearest, rows, new_costs[:, None], new_keys[:, None], repeats=True)
    return keys, *nearest


def _picked(ids: Array, n_shards: int, lists: Parcel) -> Parcel:
    rows = np.flatnonzero(_rows_of(ids, lists[0] // n_shards) >= 0)
    return tuple(column[rows] for column in lists)


def _with_ids(n_shards: int, n_neighbors: int, lists: Parcel) -> Parcel:
    keys, costs, listed = lists
    return keys // n_shards, costs[:, :n_neighbors], listed[:, :n_neighbors] // n_shards
