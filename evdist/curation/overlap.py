"""Cells that overlap just so far that two near rows share one.

A row is in the cell of its nearest centre, and in those of the centres that are at most a *margin*
farther. If the margin is the radius, two near rows are both in the cell of their midpoint. In many
dimensions a small part of it is enough, and trial pairs show which.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from evdist.blocks import Blocks, by_slices, cut, join
from evdist.centers import balanced_centers
from evdist.compiled.jit import Array, frozen
from evdist.curation.radius import Radius
from evdist.neighbors import exact
from evdist.neighbors.cells import WIDE_ITERATIONS
from evdist.neighbors.kernels import NOBODY

# Every row meets every centre, and the sample that places them must fit in the user's process.
MOST_CELLS, ROWS_A_CELL = 2**13, 16
# No row is in more cells. Where that is too few for the recall, the cells are made larger.
MOST_COPIES, COARSER = 32, 4
# With fewer cells than this, sorting rows into them saves less than it costs.
LEAST_CELLS = 8
# The trial may miss this part of what the recall allows. The rest covers its own sampling error:
# at a recall of 0.99 it misses 20 pairs, and 41 would be over four deviations more.
TRIAL_PAIRS, TRIAL_MISSES = 2**12, 0.5
# The margin that misses nothing is taken if it needs at most this many times the copies.
SURE_COPIES = 1.25
# Sending a row to a cell and coding it there takes as long as to compare this many pairs, as
# measured on 384 columns.
COPY_PAIRS = 2**11
# So many rows are routed at a time, which bounds the lists of their nearest centres.
ROUTED_ROWS = 2**12


class Overlap(NamedTuple):
    centers: Array
    margin: float
    radius: Radius

    def route(self, points: Array) -> tuple[Array, Array]:
        """Rows in ascending order, each as often as it has cells, and those cells."""
        prepared = exact.prepare(self.centers, self.radius.manhattan)
        route = partial(self._route, prepared)
        return join(by_slices(route, ROUTED_ROWS, points, np.arange(len(points), dtype=np.int32)))

    def _route(self, prepared: exact.Prepared, points: Array, rows: Array) -> tuple[Array, Array]:
        gaps, cells = _gaps(self.radius, prepared, len(self.centers), points)
        inside = gaps <= self.margin
        return np.repeat(rows, inside.sum(axis=1)), cells[inside].astype(np.int32)


def count_cells(n_rows: int) -> int:
    """A row meets all c centres, and a few times n / c rows, so the best c is a multiple of √n."""
    return min(2 * math.isqrt(n_rows), MOST_CELLS)


def plan_overlap(sample: Array, n_rows: int, radius: Radius, recall: float) -> Overlap | None:
    """Takes shuffled points, no two of them near. None says to compare all rows instead."""
    n_tried = min(TRIAL_PAIRS, len(sample) // 2)
    tried, rows = sample[:n_tried], sample[n_tried:]
    n_cells = min(count_cells(n_rows), len(rows) // (ROWS_A_CELL // 2))
    if n_cells < LEAST_CELLS:
        return None
    partners = _partners(radius, tried, rows[: 4 * TRIAL_PAIRS])
    while n_cells >= LEAST_CELLS:
        placing = rows[: ROWS_A_CELL * n_cells]
        assign = partial(_nearest, radius, placing)
        centers = balanced_centers(placing, n_cells, WIDE_ITERATIONS, assign)
        margin, copies = _try_pairs(radius, centers, tried, partners, recall)
        # Without cells, a row meets half of the others.
        if math.isfinite(margin) and copies * (COPY_PAIRS + copies * n_rows / n_cells) < n_rows / 2:
            return Overlap(centers, margin, radius)
        n_cells //= COARSER
    return None


def _partners(radius: Radius, tried: Array, others: Array) -> Array:
    """For each point, one at the full radius, on the way to the nearest of the others.

    Closer pairs are easier to find, and so are those that differ by noise: it points in every
    direction, where centres differ in the directions in which the data does.
    """
    steps = others[_nearest(radius, tried, others)].astype(float) - tried
    lengths = np.linalg.norm(steps, 1 if radius.manhattan else 2, axis=1, keepdims=True)
    shares = radius.lengths(radius.cost) / np.where(lengths > 0, lengths, np.inf)
    return frozen(tried + shares * steps, tried.dtype)


def _try_pairs(
    radius: Radius, centers: Array, tried: Array, partners: Array, recall: float
) -> tuple[float, float]:
    """The margin at which enough of the pairs share a cell, or infinity; and the copies a row."""
    prepared = exact.prepare(centers, radius.manhattan)
    (gaps, cells), (other_gaps, other_cells) = (
        _gaps(radius, prepared, len(centers), points) for points in (tried, partners)
    )
    shared = cells[:, :, None] == other_cells[:, None]
    needed = np.where(shared, np.maximum(gaps[:, :, None], other_gaps[:, None]), np.inf)
    share = 1 - TRIAL_MISSES * (1 - recall)
    margin = float(np.quantile(needed.min(axis=(1, 2)), share, method="higher"))
    # The slack is for the rounding of two distances from centres.
    sure = float(radius.lengths(radius.cost) + 1e-4 * np.median(gaps[:, -1]))
    copies, sure_copies = (np.count_nonzero(gaps <= own) / len(gaps) for own in (margin, sure))
    return (
        (sure, sure_copies)
        if margin < sure and sure_copies <= SURE_COPIES * copies
        else (margin, copies)
    )


def _gaps(
    radius: Radius, centers: exact.Prepared, n_centers: int, points: Array
) -> tuple[Array, Array]:
    """How much farther than the nearest each point's near centres are, and which those are."""
    costs, cells = exact.search(centers, points, min(MOST_COPIES, n_centers), radius.manhattan)
    lengths = radius.lengths(costs)
    return np.where(cells == NOBODY, np.inf, lengths - lengths[:, :1]), cells


def _nearest(radius: Radius, queries: Array, points: Array) -> Array:
    prepared = exact.prepare(points, radius.manhattan)
    search = partial(exact.search, prepared, n_neighbors=1, manhattan=radius.manhattan)
    return (
        Blocks.from_memory(queries, cut(len(queries), ROUTED_ROWS)).map(search).compute()[1][:, 0]
    )
