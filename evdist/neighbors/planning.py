"""Choosing the cells for some data: a sample places them, and a few exact answers test them."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from evdist.base.parameters import unless_auto
from evdist.blocks import Blocks, draw_sample
from evdist.compiled.jit import Array
from evdist.neighbors import cells as layouts
from evdist.neighbors.cells import Cells, Plan, Trial
from evdist.neighbors.distance import Distance
from evdist.neighbors.exact import LEAST_PROBES, is_wide
from evdist.neighbors.search import scan

# The share of the true neighbours that a search aims for by default. Most lists of 15 are then
# exact.
RECALL = 0.98
# Small cells follow a neighbourhood closely, so fewer objects are compared for the same recall.
# This size is a judgement: it is about 32 lists of neighbours, so most lists lie in a few cells.
SMALL_CELL = 512
# A wide row visits many more cells than a narrow one, so its cells are smaller by this factor. With
# smaller ones still, comparing each row with all the centres would cost more than it saves.
WIDE_FINER = 2
# A k-d tree on this many values (rows × columns) is built in about a second.
TREE_VALUES = 2**22
# Every object is compared with every centre, so past this many the cells grow instead.
MOST_SMALL_CELLS = 2**13
# So many objects are searched exactly in under a second, and make a cell for NN-descent.
LARGE_CELL = 2**14
# An exact search compares this many numbers in about the time that it takes to place cells.
QUICK_COMPARISONS = 2**33
# To measure recall, a trial finds about TRIAL_NEIGHBORS exact neighbours in all. Its queries are at
# most one object in TRIAL_SHARE, but at least 64.
TRIAL_NEIGHBORS, TRIAL_SHARE = 2**13, 50
# A rough search promises no recall, so it need know its own only to about a percent.
ROUGH_TRIAL_NEIGHBORS = 2**11
# Rounding to int8 must be small beside this quantile of the distances to the K-th neighbour, so
# that it is harmless in dense regions too.
DENSE_SHARE = 0.1
# A rough search compares this many pairs, which takes about half a second, or this many for each
# neighbour if that is more. The neighbours that it misses are those in distant cells, so too few
# would make the cells look like clusters: 20,000 sentence embeddings then get a third as many.
ROUGH_PAIRS, ROUGH_CANDIDATES = 2**29, 280


class SearchOptions(NamedTuple):
    """The parameters of ``NeighborIndex``, and whether the search may be ``rough``.

    Clusters need neither exact distances nor every neighbour. So a rough search rounds wide rows
    to int8 where that is harmless, and bounds the work for each object.
    """

    n_neighbors: int
    metric: str
    recall: float = RECALL
    cell_size: int | str = "auto"
    algorithm: str = "auto"
    rough: bool = False


def plan(values: Blocks, options: SearchOptions, seed: int) -> tuple[Distance, Plan]:
    """Decide how to index the rows ``values``, from a sample of them.

    Returns the ``Distance``, which says in what dtype the points are held, and the ``Plan``: the
    cells, how many of them a query visits, and the recall to expect.
    """
    n_neighbors, recall, algorithm = options.n_neighbors, options.recall, options.algorithm
    n_rows, manhattan = values.n_rows, options.metric == "manhattan"
    wide = is_wide(values.width, manhattan)
    rough, cell_size = options.rough and wide, unless_auto(options.cell_size, int)
    size = cell_size or _cell_size(n_rows, values.width, options, wide)
    n_centers = min(-(-n_rows // size), max(1, n_rows // (2 * (n_neighbors + 1))))
    # One cell must fill a list, unless a query is sure to visit several.
    least = -(-(n_neighbors + 1) // (LEAST_PROBES if wide and algorithm != "pynndescent" else 1))
    # Enough rows to place the centres, and to see that each has that many objects.
    each = max(layouts.LLOYD_ROWS_A_CELL * (1 if wide else 2), 4 * least)
    sample = draw_sample(values, None, n_centers * each + 4096, seed)
    distance = Distance.suiting(options.metric, sample.values)
    order = np.random.default_rng(seed).permutation(len(sample.values))
    if n_centers == 1:
        return distance, Plan(Cells.single(distance.points(sample.values[order[:1]])), 1.0)

    if recall < 1:
        # The end of the sample, to which the centres are not fitted.
        n_true = ROUGH_TRIAL_NEIGHBORS if rough else TRIAL_NEIGHBORS
        tried = order[-max(min(n_true // n_neighbors, n_rows // TRIAL_SHARE), 64) :]
        trying = values, sample.values[tried], sample.positions[tried], n_neighbors
        distance, trial = _try_exactly(distance, *trying, rough)
    rows = Blocks.from_memory(sample.values).map(distance.points).compute()[order]
    lay_out = partial(layouts.lay_out, rows, n_rows, least=least, manhattan=manhattan)
    if recall == 1:
        layout = lay_out(n_centers)
        return distance, Plan(layouts.with_shards(layout, 1, len(layout.sizes)), 1.0)
    if algorithm == "pynndescent":
        n_large = n_centers if cell_size else min(n_centers, -(-n_rows // LARGE_CELL))
        return distance, layouts.overlapping_plan(lay_out(n_large), trial, recall, manhattan)
    most = most_mutual = layouts.MOST_CANDIDATES
    if rough:
        most = min(max(ROUGH_CANDIDATES * n_neighbors, ROUGH_PAIRS // n_rows), most)
        most_mutual = most // 2  # since each comparison then serves two objects
    chosen = layouts.disjoint_plan(lay_out(n_centers), trial, recall, manhattan, most, most_mutual)
    return distance, chosen._replace(mutual_probes=0) if algorithm == "tree" else chosen


def _cell_size(n_rows: int, n_columns: int, options: SearchOptions, wide: bool) -> int:
    """The number of objects to aim for in a cell, for ``cell_size="auto"``.

    ``n_rows`` means a single cell. ``wide`` says that rows are compared by codes, not in a tree.
    """
    n_neighbors, recall = options.n_neighbors, 0 if options.rough and wide else options.recall
    if options.rough and n_rows <= LARGE_CELL and n_rows**2 * n_columns > QUICK_COMPARISONS:
        return max(SMALL_CELL // 4, 16 * n_neighbors)
    # One exact search is the fastest way for few objects, or for a tree in few dimensions.
    if n_rows <= LARGE_CELL or (n_columns <= 4 and n_rows * n_columns <= TREE_VALUES):
        return n_rows
    if recall == 1:
        return min(layouts.SHARD_ROWS, max(TREE_VALUES // n_columns, 1))
    # An object is compared with every centre and with p cells, which √(n / p) objects balance.
    balanced = max(math.isqrt(n_rows) // (WIDE_FINER if wide else 1), n_rows // MOST_SMALL_CELLS)
    # Above a recall of 0.9, a wide row would visit hundreds of the least cells.
    least = max(SMALL_CELL, 16 * n_neighbors) // (1 if not wide else 4 if recall <= 0.9 else 2)
    return max(least, min(balanced, 2 * LARGE_CELL))


def _try_exactly(
    distance: Distance, values: Blocks, rows: Array, ids: Array, n_neighbors: int, may_round: bool
) -> tuple[Distance, Trial]:
    """Find the true neighbours among ``values`` of the ``rows`` whose row numbers are ``ids``.

    Returns the distance, and those rows and their neighbours as its points. With ``may_round``, it
    is one that rounds to int8, if the neighbours lie far enough apart for that to be harmless.
    """
    points, tried = values.map(distance.points), distance.points(rows)
    truth = scan(points, points.positions(), tried, ids, n_neighbors, distance.manhattan)
    neighbors = values.take(truth.ids.ravel()).compute()
    if may_round:
        origin = np.median(tried, axis=0)
        reach = points.reduce(partial(_reach, origin), merge=max)
        near = np.quantile(np.sqrt(truth.costs[:, -1]), DENSE_SHARE)
        distance = distance.rounded(origin, reach, near)
    neighbors = distance.points(neighbors).reshape(*truth.ids.shape, -1)
    return distance, Trial(distance.points(rows), neighbors)


def _reach(origin: Array, points: Array) -> float:
    """The largest difference, in any one coordinate, between ``origin`` and a point."""
    return float(max((points.max(axis=0) - origin).max(), (origin - points.min(axis=0)).max()))
