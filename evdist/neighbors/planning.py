"""Choosing the cells for some data: a sample places them, and a few exact answers test them."""

from functools import partial

import numpy as np

from evdist.blocks import Blocks, draw_sample
from evdist.neighbors import cells as layouts
from evdist.neighbors.cells import Cells, Plan, Trial
from evdist.neighbors.distance import Distance
from evdist.neighbors.search import scan

# The trial finds this many true neighbours, but searches for at most one object in TRIAL_SHARE.
TRIAL_NEIGHBORS, TRIAL_SHARE = 2**13, 50


def plan(
    values: Blocks,
    metric: str,
    n_neighbors: int,
    recall: float,
    cell_size: int | None,
    algorithm: str,
    seed: int,
) -> tuple[Distance, Plan]:
    n_rows, n_columns, least = values.n_rows, values.width, n_neighbors + 1
    size = cell_size or layouts.small_cell(n_rows, n_columns, n_neighbors, recall)
    n_centers = min(-(-n_rows // size), max(1, n_rows // (2 * least)))
    sample = draw_sample(values, None, layouts.sample_size(n_centers, n_neighbors), seed)
    distance = Distance.suiting(metric, sample.values)
    order = np.random.default_rng(seed).permutation(len(sample.values))
    rows, manhattan = distance.points(sample.values[order]), distance.manhattan
    if n_centers == 1:
        return distance, Plan(Cells.single(rows), 1.0)
    lay_out = partial(layouts.lay_out, rows, n_rows, least=least, manhattan=manhattan)
    if recall == 1:
        layout = lay_out(n_centers)
        return distance, Plan(layouts.with_shards(layout, 1, len(layout.sizes)), 1.0)

    # The end of the sample, to which the centres are not fitted.
    tried = slice(-max(min(TRIAL_NEIGHBORS // n_neighbors, n_rows // TRIAL_SHARE), 64), None)
    points, own_ids = values.map(distance.points), sample.positions[order][tried]
    truth = scan(points, points.positions(), rows[tried], own_ids, n_neighbors, manhattan)
    neighbors = points.take(truth.ids.ravel()).compute().reshape(*truth.ids.shape, n_columns)
    trial = Trial(rows[tried], neighbors, own_ids, truth)

    if algorithm == "pynndescent":
        n_large = n_centers if cell_size else min(n_centers, -(-n_rows // layouts.LARGE_CELL))
        return distance, layouts.overlapping_plan(lay_out(n_large), trial, recall, manhattan)
    chosen = layouts.disjoint_plan(lay_out(n_centers), trial, recall, manhattan)
    return distance, chosen._replace(calibration=None) if algorithm == "tree" else chosen
