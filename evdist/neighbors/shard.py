"""A block of queries, a shard of cells, and what passes between the two."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from evdist.blocks.delivery import by_target
from evdist.compiled.jit import Array
from evdist.neighbors import exact
from evdist.neighbors.cells import Cells
from evdist.neighbors.kernels import Nearest


class Queries(NamedTuple):
    """Points, the cells that they have yet to visit (``routes``), and the neighbours found so far.

    A *cost* is a squared Euclidean or a Manhattan distance.
    """

    points: Array  # (q, d)
    ids: Array  # (q,) −1 for a new object
    routes: Array  # (q, probes) −1 for none
    nearest: Nearest
    least_costs: Array | float = 0.0  # of an object in each of those cells

    @classmethod
    def begin(
        cls, cells: Cells, manhattan: bool, count: int, points: Array, ids: Array | None = None
    ) -> Queries:
        """Start a search for ``count`` neighbours: give each point its cells and an empty list.

        ``ids`` are given if the points are indexed objects, so that none finds itself.
        """
        ids = np.full(len(points), -1) if ids is None else ids
        routes, least_costs = cells.route(points, ids, cells.probes, manhattan)
        nearest = exact.nothing_found(len(points), count, points.dtype)
        return cls(points, ids, routes, nearest, least_costs)

    @classmethod
    def of_shard(cls, cells: Cells, n_neighbors: int, shard: Shard, rows: slice) -> Queries:
        """Some of a shard's own objects, before their search."""
        points, ids = shard.forest.points[rows], shard.forest.ids[rows]
        return cls.begin(cells, shard.manhattan, n_neighbors, points, ids)

    def searched_in(self, shard: Shard, theirs: Nearest | None = None) -> Queries:
        """Search the cells that this shard holds, and return the queries without those routes.

        This changes ``nearest`` in place, and ``theirs``: lists for the shard's own objects, which
        the queries may enter in return.
        """
        shard.search(self, theirs)
        return self._replace(routes=np.where(shard.holds(self.routes), -1, self.routes))

    def requests(self, cells: Cells) -> tuple[Array, ...]:
        """A request from each query to each shard with a cell that may still improve its list.

        Returns the columns (shard, the query's row here, its point, its id, its routes, the cost to
        beat), sorted by shard.
        """
        routes = np.where(self.least_costs <= self.nearest.costs[:, -1:], self.routes, -1)
        shards = np.sort(cells.shard_of(routes), axis=1)
        new = np.flatnonzero(np.diff(shards, axis=1, prepend=np.int32(-1)) > 0)
        new = new.take(by_target(shards.take(new), cells.n_shards))
        rows = new // shards.shape[1]
        columns = self.points, self.ids, routes, self.nearest.costs[:, -1]
        return shards.take(new), rows, *(column.take(rows, axis=0) for column in columns)

    def findings(self) -> tuple[Array, ...]:
        """The queries' ids, and the costs and ids of their neighbours."""
        return self.ids, *self.nearest


class Shard(NamedTuple):
    """The cells ``first`` up to ``stop``, with their points in trees or codes for searching.

    With ``repeats``, cells share objects.
    """

    forest: exact.Prepared
    first: int
    stop: int
    manhattan: bool
    repeats: bool

    @classmethod
    def plant(
        cls, manhattan: bool, repeats: bool, points: Array, ids: Array, run: tuple[int, Array]
    ) -> Shard:
        """Prepare a shard's points, which are sorted by cell, for searching.

        ``run`` is the number of its first cell, and the sizes of its cells.
        """
        first, sizes = run
        forest = exact.prepare(points, manhattan, ids, sizes)
        return cls(forest, first, first + len(sizes), manhattan, repeats)

    def holds(self, cells: Array) -> Array:
        return (cells >= self.first) & (cells < self.stop)

    def search(self, queries: Queries, theirs: Nearest | None = None) -> Nearest:
        """Visit those of the queries' cells that are here. Changes and gives ``queries.nearest``.

        It also changes ``theirs``: lists for the shard's own objects, which the queries may enter
        in return.
        """
        points, ids, routes, nearest, _ = queries
        visits = np.flatnonzero(self.holds(routes))
        rows, roots = visits // routes.shape[1], routes.take(visits).astype(np.int64) - self.first
        # A query that has no bound yet goes to its nearest cell first, which prunes the others.
        leading = (np.diff(rows, prepend=-1) > 0) & np.isinf(nearest.costs[:, -1]).take(rows)
        for turn in (np.flatnonzero(leading), np.flatnonzero(~leading)):
            turns = points, ids, rows.take(turn), roots.take(turn), nearest
            exact.visit(
                self.forest, *turns, manhattan=self.manhattan, repeats=self.repeats, theirs=theirs
            )
        return nearest


def answer(
    n_neighbors: int, shard: Shard, *requests: Array, theirs: Nearest | None = None
) -> tuple[Array, ...]:
    """Search a shard for the queries that ``Queries.requests`` has sent to it.

    ``requests`` are the columns (row in the sender's block, point, id, routes, cost to beat).
    Returns a row for each neighbour found: the request's number, the sender's row, the cost and the
    neighbour's id. ``theirs`` goes to ``Shard.search``.
    """
    rows, points, ids, routes, bounds = requests
    queries = Queries(points, ids, routes, exact.within(bounds, n_neighbors))
    answered, *found = exact.entries(shard.search(queries, theirs))
    return answered, rows[answered], *found


def merge_answers(repeats: bool, queries: Queries, answers: tuple[Array, ...]) -> tuple[Array, ...]:
    """Merge the shards' ``answers``, columns of (row, cost, id), into a copy of the queries' lists.

    Returns the queries' ids, and the costs and ids of their neighbours. With ``repeats``, an id
    that is already listed is skipped.
    """
    return queries.ids, *with_candidates(repeats, queries.nearest.copy(), answers)


def with_candidates(repeats: bool, nearest: Nearest, candidates: tuple[Array, ...]) -> Nearest:
    """Insert ``candidates``, columns of (row, cost, id), into ``nearest`` in place, and return it.

    With ``repeats``, an id that is already listed is skipped.
    """
    rows, costs, ids = candidates
    exact.merge_into(nearest, rows, costs[:, None], ids[:, None], repeats=repeats)
    return nearest


def best_of(repeats: bool, lists: tuple[Array, ...]) -> Nearest:
    """Merge sorted lists of neighbours into one for each row, of which every row has at least one.

    ``lists`` is (rows, costs, ids), where ``costs[k]`` and ``ids[k]`` are a list for ``rows[k]``.
    With ``repeats``, a row's lists may share ids, which are kept once.
    """
    rows, costs, ids = lists
    chosen = np.empty(rows.max(initial=-1) + 1, np.int64)
    chosen[rows] = np.arange(len(rows))
    nearest = Nearest(costs.take(chosen, axis=0), ids.take(chosen, axis=0))
    rest = np.flatnonzero(chosen[rows] != np.arange(len(rows)))
    exact.merge_into(nearest, rows[rest], costs[rest], ids[rest], repeats=repeats)
    return nearest
