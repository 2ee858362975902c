"""Exact search among points that are in memory."""

import numpy as np
from numpy.typing import DTypeLike

from evdist.compiled.jit import Array, frozen
from evdist.neighbors import kernels
from evdist.neighbors.kernels import NOBODY, Forest, Nearest

# Planting a tree takes about as long as to scan its points for this many queries, one by one.
SCANS_A_TREE = 16


def nothing_found(n_queries: int, n_neighbors: int, dtype: DTypeLike) -> Nearest:
    shape = (n_queries, n_neighbors)
    return Nearest(np.full(shape, np.inf, dtype), np.full(shape, NOBODY))


def plant(
    points: Array, ids: Array | None = None, sizes: Array | None = None, leaf_size: int = 0
) -> Forest:
    """A tree for each run of ``sizes`` points, or for all. Identical points come in id order."""
    edges = np.cumsum([0, *([len(points)] if sizes is None else sizes)], dtype=np.int64)
    # Testing a box costs as much as four points, and prunes less as the dimension grows.
    leaf_size = leaf_size or min(16 * points.shape[1], 256)
    order, *nodes = kernels.grow(frozen(points), edges, leaf_size)
    ordered = points.take(order, axis=0), order if ids is None else np.take(ids, order)
    return Forest(*ordered, *(array.copy() for array in nodes))


def visit(
    forest: Forest,
    queries: Array,
    own_ids: Array,
    rows: Array,
    roots: Array,
    nearest: Nearest,
    *,
    manhattan: bool,
    repeats: bool = False,
) -> int:
    """Search cell ``roots[k]`` for query ``rows[k]``, in an order that keeps like ones together."""
    forest, queries = Forest(*map(frozen, forest)), frozen(queries)
    rows, roots = frozen(rows, np.int64), frozen(roots, np.int64)
    places = kernels.locate(forest, queries, rows, roots) * (2**16 / (len(forest.ids) + 1))
    order = np.argsort(places.astype(np.uint16), kind="stable")  # which is then a radix sort
    own_ids = frozen(own_ids, np.int64)
    return kernels.visit_cells(
        forest, queries, own_ids, rows[order], roots[order], nearest, manhattan, repeats
    )


def search(
    tree: Forest, queries: Array, n_neighbors: int, manhattan: bool, own_ids: Array | None = None
) -> Nearest:
    """The nearest points of a forest of one tree."""
    n_queries = len(queries)
    nearest = nothing_found(n_queries, n_neighbors, tree.points.dtype)
    own_ids = np.full(n_queries, -1) if own_ids is None else own_ids
    rows, roots = np.arange(n_queries), np.zeros(n_queries, np.int64)
    visit(tree, queries, own_ids, rows, roots, nearest, manhattan=manhattan)
    return nearest


def scan(
    queries: Array, n_neighbors: int, manhattan: bool, points: Array, ids: Array, runs: Array
) -> Nearest:
    """The nearest of ``points[start:stop]`` to ``queries[row]``, over the (row, start, stop)."""
    nearest = nothing_found(len(queries), n_neighbors, points.dtype)
    operands = frozen(points), frozen(ids, np.int64), frozen(queries), frozen(runs, np.int64)
    kernels.scan_runs(*operands, nearest, manhattan)
    return nearest


def among(points: Array, queries: Array, n_neighbors: int, manhattan: bool) -> Nearest:
    """The nearest rows of ``points``, through a tree if there are queries enough to repay it."""
    if len(queries) > SCANS_A_TREE:
        return search(plant(points), queries, n_neighbors, manhattan)
    runs = np.array([(row, 0, len(points)) for row in range(len(queries))]).reshape(-1, 3)
    return scan(queries, n_neighbors, manhattan, points, np.arange(len(points)), runs)


def merge_into(nearest: Nearest, rows: Array, costs: Array, ids: Array, *, repeats: bool) -> None:
    """Offer each row of candidates to ``nearest[rows[k]]``."""
    costs = frozen(costs, nearest.costs.dtype)
    kernels.merge_into(nearest, frozen(rows, np.int64), costs, frozen(ids, np.int64), repeats)
