"""The neighbours of a few new objects, by a scan of only their cells."""

from functools import partial

import numpy as np

from evdist.blocks import Blocks
from evdist.blocks.few import map_some
from evdist.compiled.jit import Array
from evdist.neighbors import exact
from evdist.neighbors.cells import Cells
from evdist.neighbors.kernels import Nearest
from evdist.neighbors.search import Shards

# More queries than this are worth sharing among threads or workers.
MOST_ROWS = 2**10


def most_rows(cells: Cells) -> float:
    """Up to this many queries, scanning their cells is quicker than building trees for them."""
    return min(exact.SCANS_A_TREE * cells.n_cells / cells.probes, MOST_ROWS)


def search(shards: Shards, queries: Array, n_neighbors: int) -> Nearest:
    """The costs and ids of each query's neighbours, the same as ``shards.query`` would find.

    Only the blocks that hold the queries' cells are read. The shards' points and ids must be in
    matching blocks.
    """
    cells, manhattan = shards.cells, shards.manhattan
    routes, _ = cells.route(queries, np.full(len(queries), -1), cells.probes, manhattan)
    numbers, runs = _runs_by_block(routes, shards.sizes, shards.points)
    scan = partial(exact.scan, queries, n_neighbors, manhattan)
    nearest = exact.nothing_found(len(queries), n_neighbors, queries.dtype)
    for found in map_some(scan, numbers, runs, shards.points, shards.ids):
        exact.merge_into(nearest, np.arange(len(queries)), *found, repeats=True)
    return nearest


def _runs_by_block(routes: Array, sizes: Array, points: Blocks) -> tuple[list[int], list[Array]]:
    """The numbers of the blocks to read, and for each the rows (query, start, stop) to scan in it.

    ``routes`` has the cells that each query visits. ``points`` are in the order of their cells,
    with ``sizes`` of them in each.
    """
    order = np.argsort(routes, axis=None)  # a cell is then read once for all its queries
    rows, cells = order // routes.shape[1], routes.take(order)
    stops = np.cumsum(sizes)[cells]
    runs = np.column_stack([rows, stops - sizes[cells], stops])
    edges = points.edges
    lows = np.searchsorted(runs[:, 2], edges[:-1], "right")
    highs = np.searchsorted(runs[:, 1], edges[1:], "left")
    numbers, local = np.flatnonzero(lows < highs).tolist(), []
    for k in numbers:
        local.append(own := runs[lows[k] : highs[k]].copy())
        own[:, 1:] = np.minimum(np.maximum(own[:, 1:], edges[k]), edges[k + 1]) - edges[k]
    return numbers, local
