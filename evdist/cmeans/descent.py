"""Prototypes for every number of clusters, from the most down, and how ambiguous each leaves.

Each solution starts from the last with its two closest clusters joined. That is cheap, and avoids
the local minima that a fresh start on dozens of clusters falls into.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from evdist.centers import (
    Points,
    lloyd,
    merged_by_ward,
    nearest_centers,
    refined,
    sample_kmeans,
    squared_gaps,
)
from evdist.compiled.jit import Array

# The first solution has SURPLUS times the most prototypes that are asked for, so that every true
# cluster is likely to get one. Each later one starts near its optimum, and takes only STEPS steps.
SURPLUS, STEPS = 1.5, 2
# An object's *doubt* is its mass on the pair of its two nearest prototypes. It is 1 midway between
# them, and falls to its floor this share of the way from there to its own prototype.
BORDER = 0.25
# That floor. Divided by log₂ c like all doubt, it makes the partition with most clusters win among
# perfectly separated ones. It is small, so that it decides little else.
LEAST_DOUBT = 0.04
# The objects of a smaller cluster count as outliers, since a handful always looks well separated.
FEWEST_OBJECTS = 10
# A *stray* is an isolated object: it is this many times farther from the nearest sizeable cluster
# than nine objects in ten are. No tail of an ordinary cluster comes near an order of magnitude.
STRAY = 10


class Solution(NamedTuple):
    labels: Array
    misfit: float  # the fit's own criterion, which compares fits of one number of clusters
    nonspecificity: float


def solutions(values: Array, counts: Sequence[int], seed: int) -> Iterator[Solution]:
    """A solution for each of these decreasing counts. ``values`` must lie around the origin."""
    weights, n_first = np.ones(len(values)), min(int(SURPLUS * counts[0]) + 2, len(values))
    centers = sample_kmeans(values, weights, n_first, seed, 1)
    (centers, cells), points = refined(values, weights, centers, STEPS), Points(values, weights)
    for count in counts:
        # Many joins at once call for more steps.
        steps = STEPS * min(1 + (len(centers) - count) // 2, 3)
        centers = merged_by_ward(centers, np.bincount(cells, minlength=len(centers)), count)
        centers = lloyd(points.sums, centers, steps).state
        yield (found := _score_partition(points, centers))
        cells = found.labels


def without_strays(values: Array, seed: int) -> Array:
    """The rows without their isolated ones, each of which would take a prototype of its own."""
    centers = sample_kmeans(values, np.ones(len(values)), math.isqrt(len(values)), seed, STEPS)
    sizes = np.bincount(nearest_centers(values, centers), minlength=len(centers))
    sizeable = centers[sizes >= min(FEWEST_OBJECTS, sizes.max())]
    distances = np.linalg.norm(values - sizeable[nearest_centers(values, sizeable)], axis=1)
    reach = STRAY * np.quantile(distances, 0.9)
    return values[distances <= reach] if reach else values


def _score_partition(points: Points, centers: Array) -> Solution:
    """The partition by nearest prototype, with its objects' mean doubt over log₂ c.

    Only an object's place along the line through its two nearest prototypes counts, so the score
    means the same in any dimension.
    """
    nearest, values = points.nearest(centers, 2), points.values
    (first, second), (own, following) = nearest.ids.T, nearest.squares.T
    gaps, sizes = squared_gaps(centers)[first, second], np.bincount(first)[first]
    # Without the object itself, its own prototype would be farther from it.
    leads = following - own * np.square(sizes / (sizes - 1 + 1e-6))
    # This is 0 midway between the two prototypes, and 1 at the object's own.
    ways = np.divide(leads * (sizes > 1), gaps, np.zeros(len(first)), where=gaps > 1e-14)
    doubts = LEAST_DOUBT + (1 - LEAST_DOUBT) * np.clip(1 - ways / BORDER, 0, 1)
    enough = min(FEWEST_OBJECTS, len(values) // FEWEST_OBJECTS)
    n_used = max(int(np.count_nonzero(np.bincount(first) >= max(enough, 1))), 2)
    nonspecificity = np.where(sizes >= enough, doubts / np.log2(n_used), 1).mean()
    return Solution(first, float(own.sum()), float(nonspecificity))
