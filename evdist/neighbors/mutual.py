"""A graph of wide rows in which each comparison serves both of its objects.

Two objects then meet if either visits the other's cell. A neighbour in a far cell usually has the
object in a near one of its own, so among embeddings a quarter of the probes give the same recall.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from evdist.blocks import Blocks, reused
from evdist.blocks.gather import Parcel, exchange
from evdist.compiled.jit import Array
from evdist.neighbors import exact
from evdist.neighbors.cells import Cells
from evdist.neighbors.kernels import Nearest
from evdist.neighbors.search import Shards, rounds_for
from evdist.neighbors.shard import Queries, Shard, merge_answers


def mutual_lists(shards: Shards, n_neighbors: int, probes: int) -> tuple[Blocks, Blocks]:
    """The lists that the objects find, and the *offers* that they make, as ``as_graph`` takes them.

    An object is offered to another if it beats that one's *bound*, the cost of its last neighbour
    so far. Objects search their own cell, then their own shard, and then the others.
    """
    cells, pieces = shards.cells._replace(probes=probes), shards.pieces(n_neighbors)
    prepared = shards.prepared(shards.points, False)

    def with_bounds(queries: Blocks) -> Blocks:
        bounds = replace(queries.map(_bounds).pinned("bounds"), known_lengths=pieces.lengths)
        return reused(bounds.align(shards.lengths))

    homes = pieces.of_shards(prepared)
    queries = reused(homes.map(partial(_search_own_cell, cells, n_neighbors), pieces.rows))
    found = reused(homes.map(_search_own_shard, pieces.of_shards(with_bounds(queries)), queries))
    queries, offers = found.field(0), found.field(1)
    if cells.n_shards == 1:
        return queries.map(Queries.findings), offers
    requests = queries.map(partial(Queries.requests, cells=cells))
    holders = prepared.map(_paired, with_bounds(queries))
    answers = exchange(requests, holders, partial(_answer, n_neighbors), rounds_for(probes))
    found = reused(found.map(_take_answers, answers))
    return found.field(0), found.field(1)


def _bounds(queries: Queries) -> Array:
    return queries.nearest.costs[:, -1].copy()


def _paired(shard: Shard, bounds: Array) -> tuple[Shard, Array]:
    return shard, bounds


def _search_own_cell(cells: Cells, n_neighbors: int, shard: Shard, rows: slice) -> Queries:
    points, ids = shard.forest.points[rows], shard.forest.ids[rows]
    queries = Queries.begin(cells, shard.manhattan, n_neighbors, points, ids)
    shard.search(queries._replace(routes=queries.routes[:, :1]))
    # A cell with nothing near enough for this object may still need it, so none is ruled out.
    return queries._replace(routes=queries.routes[:, 1:], least_costs=0.0)


def _search_own_shard(shard: Shard, bounds: Array, queries: Queries) -> tuple[Queries, Parcel]:
    nearest = Nearest(*(own.copy() for own in queries.nearest))
    theirs = exact.within(bounds, nearest.ids.shape[1])
    queries = shard.search(queries._replace(nearest=nearest), theirs)
    rows, *offered = exact.entries(theirs)
    return queries, (shard.forest.ids[rows], *offered)


def _answer(n_neighbors: int, holder: tuple[Shard, Array], *requests: Array) -> Parcel:
    """``Shard.answer``, and then the offers, with −1 − the id of the taker in place of a row.

    Only the blocks that asked get an answer, so they share the work of passing the offers on.
    """
    shard, bounds = holder
    theirs = exact.within(bounds, n_neighbors)
    answers = shard.answer(*requests, n_neighbors=n_neighbors, theirs=theirs)
    rows, *offered = exact.entries(theirs)
    couriers = np.arange(len(rows)) * len(requests[0]) // max(len(rows), 1)
    offers = couriers, -1 - shard.forest.ids[rows], *offered
    return tuple(map(np.concatenate, zip(answers, offers, strict=True)))


def _take_answers(found: tuple[Queries, Parcel], answers: Parcel) -> tuple[Parcel, Parcel]:
    (queries, offers), own = found, answers[0] >= 0
    rows, *offered = (column[~own] for column in answers)
    offers = tuple(map(np.concatenate, zip(offers, (-1 - rows, *offered), strict=True)))
    return merge_answers(False, queries, tuple(column[own] for column in answers)), offers
