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
    """Points, the cells that they have yet to visit, and what they have found so far."""

    points: Array  # (q, d)
    ids: Array  # (q,) −1 for a new object
    routes: Array  # (q, probes) −1 for none
    nearest: Nearest
    least_costs: Array | float = 0.0  # of an object in each of those cells

    @classmethod
    def begin(
        cls, cells: Cells, manhattan: bool, count: int, points: Array, ids: Array | None = None
    ) -> Queries:
        """Points that have yet to look for ``count`` neighbours each."""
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
        """After ``Shard.search``, with only the routes to other shards left."""
        shard.search(self, theirs)
        return self._replace(routes=np.where(shard.holds(self.routes), -1, self.routes))

    def requests(self, cells: Cells) -> tuple[Array, ...]:
        """Each query's request to each shard with a cell left to visit, and the cost to beat."""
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
    """The cells ``first`` to ``stop``, prepared. With ``repeats``, cells share objects."""

    forest: exact.Prepared
    first: int
    stop: int
    manhattan: bool
    repeats: bool

    @classmethod
    def plant(
        cls, manhattan: bool, repeats: bool, points: Array, ids: Array, run: tuple[int, Array]
    ) -> Shard:
        first, sizes = run
        forest = exact.prepare(points, manhattan, ids, sizes)
        return cls(forest, first, first + len(sizes), manhattan, repeats)

    def holds(self, cells: Array) -> Array:
        return (cells >= self.first) & (cells < self.stop)

    def search(self, queries: Queries, theirs: Nearest | None = None) -> Nearest:
        """Visit those of the queries' cells that are here. Changes and gives ``queries.nearest``.

        It also changes ``theirs``: see ``exact.visit``.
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
    """For each neighbour within a request's bound: the request, its row, a cost and an id.

    ``requests`` are the columns that ``Queries.requests`` has sent to this shard.
    """
    rows, points, ids, routes, bounds = requests
    queries = Queries(points, ids, routes, exact.within(bounds, n_neighbors))
    answered, *found = exact.entries(shard.search(queries, theirs))
    return answered, rows[answered], *found


def merge_answers(repeats: bool, queries: Queries, answers: tuple[Array, ...]) -> tuple[Array, ...]:
    """The findings of queries, with the shards' answers taken in."""
    return queries.ids, *with_candidates(repeats, queries.nearest.copy(), answers)


def with_candidates(repeats: bool, nearest: Nearest, candidates: tuple[Array, ...]) -> Nearest:
    """These lists, changed by candidates that are each a row, a cost and an id."""
    rows, costs, ids = candidates
    exact.merge_into(nearest, rows, costs[:, None], ids[:, None], repeats=repeats)
    return nearest


def best_of(repeats: bool, lists: tuple[Array, ...]) -> Nearest:
    """Merge ordered lists of neighbours, of which every row has at least one."""
    rows, costs, ids = lists
    chosen = np.empty(rows.max(initial=-1) + 1, np.int64)
    chosen[rows] = np.arange(len(rows))
    nearest = Nearest(costs.take(chosen, axis=0), ids.take(chosen, axis=0))
    rest = np.flatnonzero(chosen[rows] != np.arange(len(rows)))
    exact.merge_into(nearest, rows[rest], costs[rest], ids[rest], repeats=repeats)
    return nearest
