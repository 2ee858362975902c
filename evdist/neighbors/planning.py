"""Choosing the cells for some data: a sample places them, and a few exact answers test them."""

from functools import partial

import numpy as np

from evdist.blocks import Blocks, draw_sample
from evdist.compiled.jit import Array
from evdist.neighbors import cells as layouts
from evdist.neighbors.cells import Cells, Plan, Trial
from evdist.neighbors.distance import Distance
from evdist.neighbors.exact import is_wide
from evdist.neighbors.search import scan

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


def plan(
    values: Blocks,
    metric: str,
    n_neighbors: int,
    recall: float,
    cell_size: int | None,
    algorithm: str,
    seed: int,
    rough: bool,
) -> tuple[Distance, Plan]:
    """How to hold the points, and their cells.

    Clusters need neither exact distances nor every neighbour. So a ``rough`` plan for wide rows
    rounds them to int8 where that is harmless, and bounds the work for each object.
    """
    n_rows, n_columns, manhattan = values.n_rows, values.width, metric == "manhattan"
    wide = is_wide(n_columns, manhattan)
    rough = rough and wide
    size = cell_size or layouts.small_cell(
        n_rows, n_columns, n_neighbors, 0 if rough else recall, wide
    )
    n_centers = min(-(-n_rows // size), max(1, n_rows // (2 * (n_neighbors + 1))))
    # Cells that overlap are searched one by one, so each must fill a list.
    least = layouts.least_objects(n_neighbors, wide and algorithm != "pynndescent")
    sample = draw_sample(values, None, layouts.sample_size(n_centers, least, wide), seed)
    distance = Distance.suiting(metric, sample.values)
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
        n_large = n_centers if cell_size else min(n_centers, -(-n_rows // layouts.LARGE_CELL))
        return distance, layouts.overlapping_plan(lay_out(n_large), trial, recall, manhattan)
    most = most_mutual = layouts.MOST_CANDIDATES
    if rough:
        most = min(max(ROUGH_CANDIDATES * n_neighbors, ROUGH_PAIRS // n_rows), most)
        most_mutual = most // 2  # since each comparison then serves two objects
    chosen = layouts.disjoint_plan(lay_out(n_centers), trial, recall, manhattan, most, most_mutual)
    return distance, chosen._replace(mutual_probes=0) if algorithm == "tree" else chosen


def _try_exactly(
    distance: Distance, values: Blocks, rows: Array, ids: Array, n_neighbors: int, may_round: bool
) -> tuple[Distance, Trial]:
    """Find the true neighbours of some rows, which also show whether points can be rounded."""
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
    return float(max((points.max(axis=0) - origin).max(), (origin - points.min(axis=0)).max()))
