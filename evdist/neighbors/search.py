"""Searching cells that are spread over blocks: which rows go where, and what comes back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from evdist.blocks.core import BLOCK_ROWS, Blocks, block_rows, cut, join
from evdist.blocks.gather import Parcel, as_lazy_as, exchange, near, repeated, shuffle
from evdist.compiled.jit import Array
from evdist.neighbors import exact
from evdist.neighbors.cells import Cells, shard_rows
from evdist.neighbors.descent import join_cell
from evdist.neighbors.kernels import Forest, Nearest

# The most neighbours that one task finds.
TASK_NEIGHBORS = 2**21


@dataclass(frozen=True)
class Shards:
    """Points and their ids, in the order of their cells, with ``sizes`` of them in each."""

    cells: Cells
    sizes: Array
    points: Blocks
    ids: Blocks
    manhattan: bool

    @classmethod
    def fill(cls, cells: Cells, points: Blocks, manhattan: bool) -> Shards:
        """Send every point to its cells, and keep them there."""
        n_shards, width = len(cells.shards) - 1, points.width
        points = points.align(cut(points.n_rows, shard_rows(width) // (1 + (n_shards == 1)) + 1))
        parcels = points.map(partial(_to_cells, cells, manhattan), points.positions())
        shards = shuffle(parcels, n_shards).map(partial(_by_cell, cells.count)).persist()
        sizes = replace(shards, known_lengths=None).field(2).reduce(np.asarray)
        lengths = tuple(np.add.reduceat(sizes, cells.shards[:-1]).tolist())
        shards = replace(shards, known_lengths=lengths)
        return cls(cells, sizes, shards.field(0, width=width), shards.field(1), manhattan)

    def query(self, points: Blocks, n_neighbors: int, ids: Blocks | None = None) -> Blocks:
        """Blocks of costs and ids, cut as suits the search unless their lengths are unknown."""
        single = len(self.cells.shards) == 2
        if points.known_lengths is not None:
            # One shard is shared by all the tasks, which can then be small and many.
            size = (
                min(BLOCK_ROWS, 2**18 // points.width + 1) if single else shard_rows(points.width)
            )
            points = points.align(cut(points.n_rows, min(size, TASK_NEIGHBORS // n_neighbors + 1)))
        own = [] if ids is None else [ids.align(points.lengths)]
        routed = points.map(partial(_routed, self.cells, self.manhattan), *own, width=n_neighbors)
        forests, repeats = self._each(_plant, points), self.cells.copies > 1
        search = partial(_search, n_neighbors, self.manhattan, repeats)
        if single:
            found = routed.map(partial(_searched_whole, search), repeated(forests, routed))
        else:
            requests = routed.map(partial(_to_shards, self.cells))
            found = exchange(requests, forests, partial(_answer, search))
            found = found.map(partial(_best, repeats))
        return as_lazy_as(found, points)

    def graph(self, n_rows: int, n_neighbors: int, seed: int, forced: bool) -> Blocks:
        """Blocks of costs and ids of each object's nearest others, in the objects' first order."""
        shards = replace(self, points=self.points.upload(), ids=self.ids.upload())
        if self.cells.copies > 1 or forced:
            within = partial(join_cell, n_neighbors=n_neighbors, manhattan=self.manhattan)
            found = shards._each(
                partial(_join, partial(within, seed=seed, forced=forced)), shards.points
            )
        else:
            nearest = shards.query(shards.points, n_neighbors, shards.ids)
            found = nearest.map(_with_ids, shards.ids.align(nearest.lengths))
        arrived = _in_first_order(found, n_rows, block_rows(n_neighbors))
        return arrived.map(partial(_best, self.cells.copies > 1), width=n_neighbors)

    def pick(self, ids: Array) -> Array:
        """The points with these ascending ids."""
        found, points = self.ids.reduce(partial(_picked, ids), self.points, merge=join)
        return points[np.unique(found, return_index=True)[1]]

    def apply(self, function: Callable[[Array], Array], n_rows: int, size: int) -> Blocks:
        """A value for each point, in the objects' first order and in blocks of ``size``."""
        found = self.points.upload().map(partial(_applied, function), self.ids.upload())
        return _in_first_order(found, n_rows, size).map(_placed, width=1)

    def _each(self, function: Callable[..., Any], meeting: Blocks) -> Blocks:
        """Map ``function(points, ids, (first cell, sizes))`` over the shards."""
        runs = [(start, self.sizes[start:stop]) for start, stop in pairwise(self.cells.shards)]
        lengths = [int(sizes.sum()) for _, sizes in runs]
        points, ids = (near(rows, meeting).align(lengths) for rows in (self.points, self.ids))
        described = Blocks.from_ranges(lambda k, _: runs[k], [1] * len(runs), width=1, lazy=False)
        return points.map(function, ids, described)


def scan(
    points: Blocks, ids: Blocks, queries: Array, own_ids: Array, n_neighbors: int, manhattan: bool
) -> Nearest:
    """The exact neighbours of a few queries, in one pass."""
    in_block = partial(_scan, queries, own_ids, n_neighbors, manhattan)
    return points.reduce(in_block, ids, merge=_best_of_scans)


def _scan(
    queries: Array, own_ids: Array, n_neighbors: int, manhattan: bool, points: Array, ids: Array
) -> Nearest:
    ids, rows = np.unique(ids, return_index=True)  # overlapping cells repeat their objects
    return exact.search(exact.plant(points[rows], ids), queries, n_neighbors, manhattan, own_ids)


def _best_of_scans(parts: Sequence[Nearest]) -> Nearest:
    rows = np.tile(np.arange(len(parts[0][0])), len(parts))
    return _best(True, (rows, *join(parts)))


def _to_cells(cells: Cells, manhattan: bool, points: Array, positions: range) -> Parcel:
    ids = np.asarray(positions, np.int64)
    routes = cells.route(points, ids, cells.copies, manhattan)
    rows, homes = np.nonzero(routes >= 0)[0], routes[routes >= 0]
    return cells.shard_of(homes), points.take(rows, axis=0), ids[rows], homes


def _by_cell(n_cells: int, arrived: Parcel) -> Parcel:
    points, ids, homes = arrived
    # Any order within a cell would do, but a tree's puts like objects together for the search.
    order = exact.plant(points).ids if n_cells == 1 else np.argsort(homes, kind="stable")
    return points.take(order, axis=0), ids[order], np.bincount(homes, minlength=n_cells)


def _plant(points: Array, ids: Array, run: tuple[int, Array]) -> tuple[Forest, int, int]:
    first, sizes = run
    return exact.plant(points, ids, sizes), first, first + len(sizes)


def _routed(cells: Cells, manhattan: bool, points: Array, ids: Array | None = None) -> Parcel:
    ids = np.full(len(points), -1) if ids is None else ids
    return points, ids, cells.route(points, ids, cells.probes, manhattan)


def _to_shards(cells: Cells, routed: Parcel) -> Parcel:
    """One request for each query and each shard that has any of its cells."""
    shards = np.sort(cells.shard_of(routed[2]), axis=1)
    new = np.diff(shards, axis=1, prepend=-1) > 0
    rows = np.nonzero(new)[0]
    return shards[new], rows, *(column.take(rows, axis=0) for column in routed)


def _search(
    n_neighbors: int, manhattan: bool, repeats: bool, shard: tuple[Forest, int, int], routed: Parcel
) -> Nearest:
    (forest, first, stop), (points, ids, routes) = shard, routed
    nearest = exact.nothing_found(len(points), n_neighbors, points.dtype)
    here = (routes >= first) & (routes < stop)
    rows, roots = np.nonzero(here)[0], routes[here].astype(np.int64) - first
    # Each query's nearest cell goes first: what it finds there prunes the others.
    leading = np.diff(rows, prepend=-1) > 0
    for turn in (leading, ~leading):
        visits = rows[turn], roots[turn]
        exact.visit(forest, points, ids, *visits, nearest, manhattan=manhattan, repeats=repeats)
    return nearest


def _searched_whole(search: partial[Nearest], routed: Parcel, shard: object) -> Nearest:
    return search(shard, routed)


def _answer(search: partial[Nearest], shard: object, rows: Array, *routed: Array) -> Parcel:
    return rows, *search(shard, routed)


def _join(within: partial[Nearest], points: Array, ids: Array, run: tuple[int, Array]) -> Parcel:
    cells = [slice(*bounds) for bounds in pairwise(np.cumsum([0, *run[1]]))]
    return ids, *join([within(points[cell], ids[cell]) for cell in cells])


def _with_ids(nearest: Nearest, ids: Array) -> Parcel:
    return ids, *nearest


def _picked(wanted: Array, ids: Array, points: Array) -> Parcel:
    rows = np.isin(ids, wanted)
    return ids[rows], points[rows]


def _applied(function: Callable[[Array], Array], points: Array, ids: Array) -> Parcel:
    return ids, function(points)


def _placed(arrived: Parcel) -> Array:
    rows, values = arrived
    placed = np.empty(rows.max() + 1, values.dtype)
    placed[rows] = values
    return placed


def _in_first_order(found: Blocks, n_rows: int, size: int) -> Blocks:
    """Send rows that start with an id to that object's block, where they start with its row."""
    lengths = cut(n_rows, size)
    arrived = shuffle(found.map(partial(_to_rows, size)), len(lengths))
    return replace(arrived, known_lengths=lengths)


def _to_rows(size: int, found: Parcel) -> Parcel:
    return *np.divmod(found[0], size), *found[1:]


def _best(repeats: bool, answers: Parcel) -> Nearest:
    """Merge ordered lists of neighbours, of which every row has at least one."""
    rows, costs, ids = answers
    chosen = np.empty(rows.max(initial=-1) + 1, np.int64)
    chosen[rows] = np.arange(len(rows))
    nearest = Nearest(costs.take(chosen, axis=0), ids.take(chosen, axis=0))
    rest = np.flatnonzero(chosen[rows] != np.arange(len(rows)))
    exact.merge_into(nearest, rows[rest], costs[rest], ids[rest], repeats=repeats)
    return nearest
