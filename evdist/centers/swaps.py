"""k-means for a few centres, with swaps in place of restarts.

Lloyd's iteration cannot carry a centre from a crowded region to a bare one. Restarts do that by
luck. Here a few centres are added where the error is large, and as many are removed where they are
least missed, for as long as such a swap lowers the criterion. Squared distances count up to a
``ceiling``.
"""

from functools import partial

import numpy as np

from evdist.blocks.sparse import as_dense
from evdist.centers.distances import squared_distances
from evdist.centers.iteration import lloyd
from evdist.centers.merging import merged_by_ward
from evdist.centers.points import Points
from evdist.centers.seeding import greedy_seeds
from evdist.compiled.jit import Array

# A swap is judged after at most this many iterations, or when they gain less than this.
SWAP_ITERATIONS, SWAP_GAIN = 10, 1e-3
# Before centres are removed, the added ones take only this many steps. They need only find their
# cells, since the iteration goes on afterwards. On real data two lose a little ARI, and more gain
# none.
ADDED_STEPS = 3
# Swaps are of two kinds, in turn, and each kind may fail twice. With one failure each, a small
# cluster in many dimensions is missed more often.
MOST_SWAPS, MOST_FAILED_SWAPS = 12, 4
# The rows that are tried as new centres in one swap, at the least.
TRIES = 16
# A sparse row is nearly all noise: farther from its like than a mean is, or than an empty row. As a
# centre it would draw no other. So a centre starts at a mean, only this far on the way to its row.
NUDGE = 0.01


def seeded(points: Points, count: int, ceiling: float, seed: int) -> Array:
    """A few of Lloyd's iterations from greedy k-means++ seeds."""
    rows = greedy_seeds(points.squares_from, points.weights, count, seed, min(ceiling, 1e30))
    seeds = as_dense(points.values[rows])
    if points.sparse:
        mean = points.weights @ points.values.matrix / points.weights.sum()
        seeds = mean + NUDGE * (seeds - mean)
    return _descended(points, seeds, ceiling)


def swapped(points: Points, centers: Array, ceiling: float, seed: int) -> Array:
    """Swap √c centres at a time, and half as many after each swap that gains little."""
    count, failures = round(len(centers) ** 0.5), 0
    errors = _errors(points, centers, ceiling)
    for turn in range(MOST_SWAPS):
        before = points.weights @ errors
        if failures == MOST_FAILED_SWAPS or not before:
            break
        # Every other turn favours the farthest rows, so that small clusters are tried too.
        weights = points.weights * errors if turn % 2 else points.weights
        tries = max(4, TRIES // count)
        rows = greedy_seeds(points.squares_from, weights, count, seed + turn, errors, tries)
        added = as_dense(points.values[rows])
        if points.sparse:
            homes = centers[squared_distances(added, centers).argmin(axis=1)]
            added = homes + NUDGE * (added - homes)
        more = _descended(points, np.vstack([centers, added]), ceiling, ADDED_STEPS)
        trial = _descended(points, _fewer(points, more, ceiling, len(centers)), ceiling)
        found = _errors(points, trial, ceiling)
        gain = 1 - points.weights @ found / before
        if gain > 1e-5:  # more than rounding, so that units do not decide
            centers, errors = trial, found
        if gain < 2 * SWAP_GAIN:
            count, failures = -(-count // 2), failures + 1
    return centers


def _descended(
    points: Points, centers: Array, ceiling: float, steps: int = SWAP_ITERATIONS
) -> Array:
    return lloyd(partial(points.sums, ceiling=ceiling), centers, steps, SWAP_GAIN).state


def _errors(points: Points, centers: Array, ceiling: float) -> Array:
    return np.minimum(points.nearest(centers, 1, ceiling).first_square, ceiling)


def _fewer(points: Points, centers: Array, ceiling: float, count: int) -> Array:
    """Down to ``count`` centres: each time, merge two or drop one, whichever costs least."""
    nearest, weights = points.nearest(centers, 2, ceiling), points.weights
    sizes = nearest.weigh(weights, ceiling, len(centers))[1]
    own, following = np.minimum(nearest.squares, ceiling).T
    dropping = np.bincount(nearest.first, weights * (following - own), len(centers))
    return merged_by_ward(centers, sizes, count, dropping)
