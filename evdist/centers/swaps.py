"""k-means for a few centres, with swaps in place of restarts.

Lloyd's iteration cannot carry a centre from a crowded region to a bare one. Restarts do that by
luck. Here a few centres are added where the error is large, and as many are removed where they are
least missed, for as long as such a swap lowers the criterion. Squared distances count up to a
``ceiling``.
"""

import numpy as np

from evdist.blocks.sparse import as_dense
from evdist.centers.distances import squared_distances
from evdist.centers.iteration import lloyd, moved
from evdist.centers.merging import merged_by_ward
from evdist.centers.points import Points
from evdist.centers.search import Sums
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
    return _descended(points, seeds, ceiling)[0]


def swapped(points: Points, centers: Array, ceiling: float, seed: int) -> Array:
    """Swap √c centres at a time, and half as many after each swap that gains little."""
    count, failures, generator = round(len(centers) ** 0.5), 0, np.random.default_rng(seed)
    errors = _errors(points, centers, ceiling)
    criterion = float(points.weights @ errors)
    for turn in range(MOST_SWAPS):
        if failures == MOST_FAILED_SWAPS or criterion <= 0:
            break
        # Every other turn favours the farthest rows, so that small clusters are tried too.
        weights = points.weights * errors if turn % 2 else points.weights
        tries = max(4, TRIES // count)
        rows = greedy_seeds(points.squares_from, weights, count, generator, errors, tries)
        added = as_dense(points.values[rows])
        if points.sparse:
            homes = centers[squared_distances(added, centers).argmin(axis=1)]
            added = homes + NUDGE * (added - homes)
        more = _descended(points, np.vstack([centers, added]), ceiling, ADDED_STEPS - 1)[0]
        trial, found = _descended(points, _fewer(points, more, ceiling, len(centers)), ceiling)
        gain = 1 - found / criterion
        if gain > 1e-5:  # more than rounding, so that units do not decide
            centers, criterion = trial, found
        if gain < 2 * SWAP_GAIN:
            count, failures = -(-count // 2), failures + 1
        else:  # after a small gain, the old errors still show where to add centres
            errors = _errors(points, centers, ceiling)
    return centers


def _descended(
    points: Points, centers: Array, ceiling: float, steps: int = SWAP_ITERATIONS
) -> tuple[Array, float]:
    """The centres after Lloyd's steps, and their criterion if no row changed its cell again.

    That is the last step's criterion less its gain, which spares one more search.
    """
    criteria = []

    def sums_of(centers: Array) -> Sums:
        criteria.append((sums := points.sums(centers, ceiling)).criterion)
        return sums

    outcome = lloyd(sums_of, centers, steps, SWAP_GAIN)
    return outcome.state, criteria[-1] * (1 - outcome.changes[-1])


def _errors(points: Points, centers: Array, ceiling: float) -> Array:
    return np.minimum(points.nearest(centers, 1, ceiling).first_square, ceiling)


def _fewer(points: Points, centers: Array, ceiling: float, count: int) -> Array:
    """One of Lloyd's steps, and then down to ``count`` centres.

    Each time two are merged or one is dropped, whichever costs least.
    """
    nearest, weights = points.nearest(centers, 2, ceiling), points.weights
    sums = points.sums_in(nearest, centers, ceiling)
    own, following = np.minimum(nearest.squares, ceiling).T
    dropping = np.bincount(nearest.first, weights * (following - own), len(centers))
    return merged_by_ward(moved(centers, sums), sums.totals, count, dropping)
