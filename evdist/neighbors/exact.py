"""Exact search among points that are in memory."""

import numpy as np
from numpy.typing import DTypeLike

from evdist.compiled.jit import Array, frozen
from evdist.neighbors import kernels
from evdist.neighbors.kernels import NOBODY, Forest, Nearest, cost_type
from evdist.neighbors.screening import CodedCells

# Building a k-d tree takes about as long as scanning its points for this many queries.
SCANS_A_TREE = 16
# Beyond this many columns a tree rules out little, and codes compare several times as fast.
NARROW = 32
# Even where one or two probes seem enough, so many are allowed. The search skips most of them
# cheaply, and they find the neighbours of objects on the border between two cells.
LEAST_PROBES = 4

Prepared = Forest | CodedCells


def is_wide(n_columns: int, manhattan: bool) -> bool:
    """Whether such rows are searched through codes, which give Euclidean distances only."""
    return n_columns > NARROW and not manhattan


def nothing_found(n_queries: int, n_neighbors: int, dtype: DTypeLike) -> Nearest:
    """Empty lists of neighbours (infinite costs, ids ``NOBODY``), for points of this dtype."""
    shape = (n_queries, n_neighbors)
    return Nearest(np.full(shape, np.inf, cost_type(np.empty(0, dtype))), np.full(shape, NOBODY))


def within(bounds: Array, n_neighbors: int) -> Nearest:
    """An empty list of neighbours for each bound, which takes only those that cost no more."""
    nearest = nothing_found(len(bounds), n_neighbors, bounds.dtype)
    nearest.costs[:] = bounds[:, None]
    return nearest


def entries(nearest: Nearest) -> tuple[Array, Array, Array]:
    """The row, the cost and the id of each neighbour in these lists, without the free places."""
    found = np.flatnonzero(nearest.ids != NOBODY)
    return found // nearest.ids.shape[1], nearest.costs.take(found), nearest.ids.take(found)


def prepare(
    points: Array,
    manhattan: bool,
    ids: Array | None = None,
    sizes: Array | None = None,
    leaf_size: int = 0,
) -> Prepared:
    """Make points searchable: by 8-bit codes if the rows are wide, and else by k-d trees.

    Each run of ``sizes`` points is a cell that is searched apart; by default all are one. ``ids``
    are what a search reports, by default row numbers, and must ascend within a cell.
    """
    edges = np.cumsum([0, *([len(points)] if sizes is None else sizes)], dtype=np.int64)
    if is_wide(points.shape[1], manhattan):
        return CodedCells.of(points, np.arange(len(points)) if ids is None else ids, edges)
    return plant(points, ids, edges, leaf_size)


def plant(points: Array, ids: Array | None, edges: Array, leaf_size: int = 0) -> Forest:
    """Build a k-d tree on each run of points between ``edges``. Equal points keep their order.

    A search reports the points' ``ids``, or with None their row numbers. A ``leaf_size`` of 0 is
    chosen from the number of columns.
    """
    # Testing a box costs as much as four points, and prunes less as the dimension grows.
    leaf_size = leaf_size or min(16 * points.shape[1], 256)
    order, *nodes = kernels.grow(frozen(points), edges, leaf_size)
    ordered = points.take(order, axis=0), order if ids is None else np.take(ids, order)
    return Forest(*ordered, *(array.copy() for array in nodes))


def visit(
    forest: Prepared,
    queries: Array,
    own_ids: Array,
    rows: Array,
    roots: Array,
    nearest: Nearest,
    *,
    manhattan: bool,
    repeats: bool = False,
    theirs: Nearest | None = None,
) -> int:
    """For each k, search the cell ``roots[k]`` for query ``rows[k]``, and update ``nearest``.

    No query finds its entry of ``own_ids``, and ``repeats`` says that it may meet an object that it
    already lists. ``theirs`` has a list for each of the forest's points, which the queries may
    enter in return. Returns how many pairs a tree compared, or 0 for codes.
    """
    queries = frozen(queries)
    own_ids, rows, roots = (frozen(own, np.int64) for own in (own_ids, rows, roots))
    lists = nearest, theirs or Nearest(nearest.costs[:0], nearest.ids[:0])
    if not len(rows):
        return 0
    if isinstance(forest, CodedCells):
        forest.visit(queries, own_ids, rows, roots, *lists, repeats)
        return 0
    # Queries that fall in the same leaf go down the tree together.
    forest = Forest(*map(frozen, forest))
    places = kernels.locate(forest, queries, rows, roots) * (2**16 / (len(forest.ids) + 1))
    order = np.argsort(places.astype(np.uint16), kind="stable")  # which is then a radix sort
    bounds = np.append(lists[1].costs[:, -1], nearest.costs.dtype.type(0))
    if theirs:
        bounds = np.maximum.reduceat(bounds, forest.spans.ravel())[::2].copy()
    visits = queries, own_ids, rows[order], roots[order]
    return kernels.visit_cells(forest, *visits, *lists, bounds, manhattan, repeats)


def search(
    tree: Prepared, queries: Array, n_neighbors: int, manhattan: bool, own_ids: Array | None = None
) -> Nearest:
    """The costs and ids of each query's nearest points, in one cell from ``prepare``.

    ``own_ids`` has an id for each query to skip, so that an indexed object does not find itself.
    """
    n_queries = len(queries)
    nearest = nothing_found(n_queries, n_neighbors, tree.points.dtype)
    own_ids = np.full(n_queries, -1) if own_ids is None else own_ids
    rows, roots = np.arange(n_queries), np.zeros(n_queries, np.int64)
    visit(tree, queries, own_ids, rows, roots, nearest, manhattan=manhattan)
    return nearest


def scan(
    queries: Array, n_neighbors: int, manhattan: bool, points: Array, ids: Array, runs: Array
) -> Nearest:
    """The costs and ids of each query's nearest points, by comparing all pairs in some runs.

    Each row (row, start, stop) of ``runs`` compares ``queries[row]`` with ``points[start:stop]``.
    """
    nearest = nothing_found(len(queries), n_neighbors, points.dtype)
    operands = frozen(points), frozen(ids, np.int64), frozen(queries), frozen(runs, np.int64)
    kernels.scan_runs(*operands, nearest, manhattan)
    return nearest


def among(points: Array, queries: Array, n_neighbors: int, manhattan: bool) -> Nearest:
    """The costs and row numbers of the ``points`` nearest to each query, with no prepared index.

    A few queries scan the points, since preparing those would take longer.
    """
    if len(queries) > SCANS_A_TREE:
        return search(prepare(points, manhattan), queries, n_neighbors, manhattan)
    runs = np.array([(row, 0, len(points)) for row in range(len(queries))]).reshape(-1, 3)
    return scan(queries, n_neighbors, manhattan, points, np.arange(len(points)), runs)


def merge_into(nearest: Nearest, rows: Array, costs: Array, ids: Array, *, repeats: bool) -> None:
    """Insert the candidates ``costs[k]``, ``ids[k]`` into the list ``rows[k]`` of ``nearest``.

    Each list keeps its best. With ``repeats``, an id that is already listed is skipped.
    """
    costs = frozen(costs, nearest.costs.dtype)
    kernels.merge_into(nearest, frozen(rows, np.int64), costs, frozen(ids, np.int64), repeats)
