"""A graph in which each comparison serves both of its objects.

Two objects then meet if either visits the other's cell. A neighbour in a far cell usually has the
object in a near one of its own, so far fewer probes give the same recall.

A query is *offered* to an object of the cell that it visits if it beats that object's *bound*, the
cost of its last neighbour so far. An offer is that object's id, the cost, and the query's id.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from evdist.blocks import Blocks, join, reused
from evdist.blocks.gather import Parcel, exchange
from evdist.compiled.jit import Array
from evdist.neighbors import exact
from evdist.neighbors.cells import Cells
from evdist.neighbors.kernels import Nearest
from evdist.neighbors.search import Shards, rounds_for
from evdist.neighbors.shard import Queries, Shard, answer, merge_answers


def mutual_lists(shards: Shards, n_neighbors: int, probes: int) -> tuple[Blocks, Blocks]:
    """Find the indexed objects' neighbours, with each object visiting ``probes`` cells.

    Objects search their own cell, which gives them a bound, then their shard, and then the others.
    Returns blocks of (the objects' ids, their neighbours' costs, those neighbours' ids) and blocks
    of offers, which ``Shards.as_graph`` merges.
    """
    cells, pieces = shards.cells._replace(probes=probes), shards.pieces(n_neighbors)
    prepared = shards.prepared(shards.points, False)

    def with_bounds(queries: Blocks) -> Blocks:
        """Each shard, paired with the bounds of its objects."""
        bounds = replace(queries.map(_bounds).pinned("bounds"), known_lengths=pieces.lengths)
        return prepared.zip(reused(bounds.align(shards.lengths)))

    in_cell = partial(_search_own_cell, cells, n_neighbors)
    queries = reused(pieces.of_shards(prepared).map(in_cell, pieces.rows))
    in_shard = reused(pieces.of_shards(with_bounds(queries)).map(_search_own_shard, queries))
    queries, offers = in_shard.field(0), in_shard.field(1)
    if cells.n_shards == 1:
        return queries.map(Queries.findings), offers
    requests = queries.map(partial(Queries.requests, cells=cells))
    in_other = partial(_answer, n_neighbors)
    answers = exchange(requests, with_bounds(queries), in_other, rounds_for(probes))
    in_all = reused(queries.map(_take_answers, offers, answers))
    return in_all.field(0), in_all.field(1)


def _bounds(queries: Queries) -> Array:
    return queries.nearest.costs[:, -1].copy()


def _offers(shard: Shard, theirs: Nearest) -> Parcel:
    """The offers that ``theirs``, a list for each of the shard's objects, has collected.

    Returns three columns: the id of the object, the cost, and the id of the query.
    """
    rows, costs, ids = exact.entries(theirs)
    return shard.forest.ids[rows], costs, ids


def _search_own_cell(cells: Cells, n_neighbors: int, shard: Shard, rows: slice) -> Queries:
    """Start the search of a shard's objects ``rows``, each in its nearest cell alone.

    Returns them as queries with their first lists, and with their other cells left to visit.
    """
    queries = Queries.of_shard(cells, n_neighbors, shard, rows)
    shard.search(queries._replace(routes=queries.routes[:, :1]))
    # A cell with nothing near enough for this object may still need it, so none is ruled out.
    return queries._replace(routes=queries.routes[:, 1:], least_costs=0.0)


def _search_own_shard(bounded: tuple[Shard, Array], queries: Queries) -> tuple[Queries, Parcel]:
    """Let queries visit their other cells in this shard. Returns them, and the offers they made.

    ``bounded`` is the shard and the bound of each of its objects.
    """
    (shard, bounds), queries = bounded, queries._replace(nearest=queries.nearest.copy())
    theirs = exact.within(bounds, queries.nearest.ids.shape[1])
    return queries.searched_in(shard, theirs), _offers(shard, theirs)


def _answer(n_neighbors: int, bounded: tuple[Shard, Array], *requests: Array) -> Parcel:
    """Answer other shards' requests, and collect the offers that their queries make here.

    ``bounded`` is the shard and the bounds of its objects, and ``requests`` are columns from
    ``Queries.requests``. Returns the rows of ``answer`` and then the offers, with a last column
    that marks the offers. ``exchange`` sends each row to the block of some request; any will do for
    an offer, since that block only passes it on, so the offers are spread evenly.
    """
    shard, bounds = bounded
    theirs = exact.within(bounds, n_neighbors)
    answers = answer(n_neighbors, shard, *requests, theirs=theirs)
    offers = _offers(shard, theirs)
    n_answers, n_offers = len(answers[0]), len(offers[0])
    spread = np.arange(n_offers) * len(requests[0]) // max(n_offers, 1)
    return *join([answers, (spread, *offers)]), np.arange(n_answers + n_offers) >= n_answers


def _take_answers(queries: Queries, offers: Parcel, answers: Parcel) -> tuple[Parcel, Parcel]:
    """Split what ``_answer`` sent back into the queries' own answers and further offers.

    Returns (the queries' ids, their neighbours' costs, those neighbours' ids) with the answers
    merged in, and ``offers`` with the further ones appended.
    """
    *columns, is_offer = answers
    own, more = (tuple(column[kept] for column in columns) for kept in (~is_offer, is_offer))
    return merge_answers(False, queries, own), join([offers, more])
