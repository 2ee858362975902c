"""Searching cells that are spread over blocks: which rows go where, and what comes back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from evdist.blocks import Blocks, as_lazy_as, block_rows, cut, join, near, reused, shuffle
from evdist.blocks.gather import Parcel, exchange
from evdist.blocks.grid import constants
from evdist.compiled.jit import Array
from evdist.neighbors import exact
from evdist.neighbors.cells import Cells, shard_rows
from evdist.neighbors.kernels import Nearest
from evdist.neighbors.shard import Queries, Shard, answer, best_of, merge_answers, with_candidates

# About the most neighbours that one task finds, and the most numbers of its queries: about 32 and
# 64 MiB, which is no more than the shard that they meet.
TASK_NEIGHBORS, TASK_VALUES = 2**21, 2**24
# Fewer queries than this do not repay a task of their own.
LEAST_QUERIES = 2**11
# The objects of a graph ask other shards in rounds, each of which costs two tasks a shard.
MOST_ROUNDS = 8


class Slices(NamedTuple):
    """The queries of each task of a graph's search, as a slice of one of the shards."""

    shards: list[int]
    slices: list[slice]

    @property
    def rows(self) -> Blocks:
        """A block for each task, which holds its slice of its shard's objects."""
        return constants(self.slices)

    @property
    def lengths(self) -> tuple[int, ...]:
        return tuple(rows.stop - rows.start for rows in self.slices)

    def of_shards(self, blocks: Blocks) -> Blocks:
        """From a block for each shard, that of each slice's shard."""
        return blocks.only(self.shards)


@dataclass(frozen=True)
class Shards:
    """Points and their ids, in the order of their cells, with ``sizes`` of them in each.

    A *shard* is a run of cells that one task searches. An id is a row number of the input, and a
    *cost* is a squared Euclidean or a Manhattan distance.
    """

    cells: Cells
    sizes: Array
    points: Blocks
    ids: Blocks
    manhattan: bool

    @classmethod
    def fill(cls, cells: Cells, points: Blocks, manhattan: bool) -> Shards:
        """Shuffle points that are in the order of the input into their cells, and persist them."""
        points = points.align(cut(points.n_rows, _task_rows(cells, cells.copies, points.n_rows)))
        parcels = points.map(partial(_to_cells, cells, manhattan), points.positions())
        shards = shuffle(parcels, cells.n_shards).map(partial(_by_cell, cells.n_cells)).persist()
        sizes = replace(shards, known_lengths=None).field(2).reduce(np.asarray)
        shards = replace(shards, known_lengths=_shard_lengths(cells, sizes))
        return cls(cells, sizes, shards.field(0, width=points.width), shards.field(1), manhattan)

    def query(self, points: Blocks, n_neighbors: int) -> Blocks:
        """Blocks of the costs and ids of the indexed objects nearest to each of the new ``points``.

        The blocks are cut as suits the search, unless the lengths of ``points`` are unknown.
        """
        if points.known_lengths is not None:
            size = _task_rows(self.cells, n_neighbors, points.n_rows)
            points = points.align(cut(points.n_rows, size))
        begin = partial(Queries.begin, self.cells, self.manhattan, n_neighbors)
        repeats = self.cells.copies > 1
        queries = points.map(begin, width=n_neighbors)
        shards = self.prepared(points, repeats)
        if self.cells.n_shards == 1:
            queries = queries.map(Queries.searched_in, shards.whole_for_each(queries))
        found = self._visit_other_shards(queries, shards, repeats)
        return as_lazy_as(found.map(itemgetter(1, 2), width=n_neighbors), points)

    def upload(self) -> Shards:
        return replace(self, points=self.points.upload(), ids=self.ids.upload())

    def within_cells(self, within: Callable[[Array, Array], Nearest]) -> Blocks:
        """Search each cell alone by ``within(points, ids)``, which gives its objects' neighbours.

        Returns blocks of (the objects' ids, their neighbours' costs, those neighbours' ids).
        """
        return self.each(partial(_search_each_cell, within), self.points)

    def as_graph(
        self, found: Blocks, n_rows: int, n_neighbors: int, offers: Blocks | None = None
    ) -> Blocks:
        """Blocks of the costs and ids of each object's neighbours, in the order of the input.

        ``found`` has blocks of (objects' ids, neighbours' costs, neighbours' ids), and an object's
        lists from several cells are merged. ``offers`` have the ids of some objects, and the cost
        and id of one more candidate for each.
        """
        in_order = partial(_in_input_order, n_rows=n_rows, size=block_rows(n_neighbors))
        lists = in_order(found).map(partial(best_of, self.cells.copies > 1), width=n_neighbors)
        return lists.map(partial(with_candidates, True), in_order(offers)) if offers else lists

    def pick(self, ids: Array) -> Array:
        """The points with these ascending ids."""
        found, points = self.points.reduce(partial(_picked, ids), self.ids, merge=join)
        return points[np.unique(found, return_index=True)[1]]

    def apply(self, function: Callable[[Array], Array], n_rows: int, width: int = 1) -> Blocks:
        """Blocks of ``function(points)``, ``width`` wide, in the order of the input's rows."""
        lengths = cut(self.ids.n_rows, block_rows(width))
        points, ids = (rows.upload().align(lengths) for rows in (self.points, self.ids))
        found = ids.zip(points.map(function))
        return _in_input_order(found, n_rows, block_rows(width)).map(_placed, width=width)

    @property
    def lengths(self) -> tuple[int, ...]:
        """The number of points in each shard."""
        return _shard_lengths(self.cells, self.sizes)

    @property
    def runs(self) -> list[tuple[int, Array]]:
        """Each shard's first cell, and the sizes of its cells."""
        return [(start, self.sizes[start:stop]) for start, stop in pairwise(self.cells.shards)]

    def each(self, function: Callable[..., Any], meeting: Blocks) -> Blocks:
        """Map ``function(points, ids, (first cell, sizes of the cells))`` over the shards.

        That happens on the cluster if ``meeting``, the blocks that the result is used with, are
        there.
        """
        points, ids = (near(rows, meeting).align(self.lengths) for rows in (self.points, self.ids))
        return points.map(function, ids, constants(self.runs))

    def prepared(self, meeting: Blocks, repeats: bool) -> Blocks:
        """A searchable ``Shard`` in each block, on the cluster if the blocks ``meeting`` are there.

        ``repeats`` says that a query may meet the same object in several cells.
        """
        return reused(self.each(partial(Shard.plant, self.manhattan, repeats), meeting))

    def own_queries(self, n_neighbors: int) -> Blocks:
        """Search for the indexed objects' own neighbours, each in its own shard first.

        That spares the other shards most of their work. Returns blocks of (the objects' ids, their
        neighbours' costs, those neighbours' ids).
        """
        pieces, shards = self.pieces(n_neighbors), self.prepared(self.points, False)
        begin = partial(Queries.of_shard, self.cells, n_neighbors)
        own = pieces.of_shards(shards)
        queries = own.map(begin, pieces.rows, width=n_neighbors).map(Queries.searched_in, own)
        return self._visit_other_shards(queries, shards, False, rounds_for(self.cells.probes))

    def pieces(self, n_neighbors: int) -> Slices:
        """Cut each shard's objects into slices, each of which is the queries of one task."""
        found, size = Slices([], []), _task_rows(self.cells, n_neighbors, sum(self.lengths))
        for number, length in enumerate(self.lengths):
            count = max(round(length / size), 1)
            count -= count % 4 * (count > 4)  # so that two or four threads end together
            edges = np.linspace(0, length, count + 1).astype(int)
            found.slices.extend(slice(*bounds) for bounds in pairwise(edges.tolist()))
            found.shards.extend([number] * count)
        return found

    def _visit_other_shards(
        self, queries: Blocks, shards: Blocks, repeats: bool, n_rounds: int | None = None
    ) -> Blocks:
        """Send blocks of ``Queries`` to the prepared ``shards`` that hold their remaining cells.

        Returns blocks of (the queries' ids, their neighbours' costs, those neighbours' ids). With
        one shard, the caller must have searched it. ``repeats`` says that cells share objects, and
        ``n_rounds`` goes to ``exchange``.
        """
        if self.cells.n_shards == 1:
            return queries.map(Queries.findings)
        queries = reused(queries)
        requests = queries.map(partial(Queries.requests, cells=self.cells))
        answers = exchange(requests, shards, partial(answer, queries.width), n_rounds)
        return queries.map(partial(merge_answers, repeats), answers)


def rounds_for(probes: int) -> int:
    """In how many rounds objects that visit ``probes`` cells send their requests to other shards.

    The aim is that a round brings a shard no more queries than about its own number of objects.
    """
    return min(math.ceil(probes / 2), MOST_ROUNDS)


def scan(
    points: Blocks, ids: Blocks, queries: Array, own_ids: Array, n_neighbors: int, manhattan: bool
) -> Nearest:
    """The exact neighbours of a few queries among all the ``points``, in one pass over the blocks.

    Returns their costs and ``ids``. No query finds its entry of ``own_ids``.
    """
    in_block = partial(_scan, queries, own_ids, n_neighbors, manhattan)
    return points.reduce(in_block, ids, merge=_best_of_scans)


def _scan(
    queries: Array, own_ids: Array, n_neighbors: int, manhattan: bool, points: Array, ids: Array
) -> Nearest:
    """The costs and ids of each query's nearest points in one block, skipping its ``own_ids``."""
    if (np.diff(ids := np.asarray(ids)) <= 0).any():  # overlapping cells repeat their objects
        ids, rows = np.unique(ids, return_index=True)
        points = points[rows]
    # So few queries lie too far apart to prune together, and would not repay a tree.
    leaf = exact.prepare(points, manhattan, ids, leaf_size=len(points))
    return exact.search(leaf, queries, n_neighbors, manhattan, own_ids)


def _best_of_scans(parts: Sequence[Nearest]) -> Nearest:
    """Merge the lists that several blocks found for the same queries into one list for each."""
    rows = np.tile(np.arange(len(parts[0][0])), len(parts))
    return best_of(True, (rows, *join(parts)))


def _shard_lengths(cells: Cells, sizes: Array) -> tuple[int, ...]:
    return tuple(np.add.reduceat(sizes, cells.shards[:-1]).tolist())


def _task_rows(cells: Cells, n_neighbors: int, n_rows: int) -> int:
    """How many of ``n_rows`` queries one task takes, if each is to find ``n_neighbors``.

    With a single shard nothing is exchanged, so tasks can be small.
    """
    centers, pieces = cells.centers, 16 if cells.n_shards == 1 else 1
    rows = min(shard_rows(centers), max(TASK_VALUES // pieces // centers.shape[1], 1))
    if cells.n_shards == 1:  # so that a few threads share even a small search
        rows = min(rows, max(-(-n_rows // 4), LEAST_QUERIES))
    return min(rows, TASK_NEIGHBORS // n_neighbors + 1)


def _to_cells(cells: Cells, manhattan: bool, points: Array, positions: range) -> Parcel:
    """Address a block of points, whose row numbers are ``positions``, for ``shuffle``.

    Returns the columns (shard, point, id, cell), with a row for each cell that keeps a point.
    """
    ids = np.asarray(positions, np.int64)
    routes, _ = cells.route(points, ids, cells.copies, manhattan)
    rows, homes = np.nonzero(routes >= 0)[0], routes[routes >= 0]
    return cells.shard_of(homes), points.take(rows, axis=0), ids[rows], homes


def _by_cell(n_cells: int, arrived: Parcel) -> Parcel:
    """Sort a shard's (points, ids, cells) by cell. Returns points, ids, and every cell's count."""
    points, ids, homes = arrived
    order = np.argsort(homes, kind="stable")
    return points.take(order, axis=0), ids[order], np.bincount(homes, minlength=n_cells)


def _search_each_cell(
    within: Callable[[Array, Array], Nearest], points: Array, ids: Array, run: tuple[int, Array]
) -> Parcel:
    """Call ``within(points, ids)`` on each cell of a shard. Returns ``ids`` and the joined lists.

    ``run`` is the shard's first cell and the sizes of its cells.
    """
    cells = [slice(*bounds) for bounds in pairwise(np.cumsum([0, *run[1]]))]
    return ids, *join([within(points[cell], ids[cell]) for cell in cells])


def _picked(wanted: Array, points: Array, ids: Array) -> Parcel:
    """The ids and the points of those rows of a block whose ids are ``wanted``."""
    rows = np.isin(ids, wanted)
    return ids[rows], points[rows]


def _placed(arrived: Parcel) -> Array:
    """From shuffled (row numbers, values), the values in the order of the rows, once each."""
    rows, values = arrived
    placed = np.empty((rows.max() + 1, *values.shape[1:]), values.dtype)
    placed[rows] = values
    return placed


def _in_input_order(found: Blocks, n_rows: int, size: int) -> Blocks:
    """Shuffle records, whose first field is an id, into blocks of ``size`` consecutive ids.

    The id becomes the row number within the block.
    """
    lengths = cut(n_rows, size)
    arrived = shuffle(found.map(partial(_to_rows, size)), len(lengths))
    return replace(arrived, known_lengths=lengths)


def _to_rows(size: int, found: Parcel) -> Parcel:
    """Address records for ``shuffle``: their first field, an id, becomes a block and a row in it.

    Each block has ``size`` consecutive ids.
    """
    return *np.divmod(found[0], size), *found[1:]
