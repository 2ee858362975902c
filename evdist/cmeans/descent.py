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

# The first solution has so many more prototypes than the most that are asked for.
SURPLUS, STEPS = 1.5, 2
# An object's mass on its two nearest prototypes falls from 1 at the border between them to the
# least, this share of the way to its own. The least makes the finest of crisp partitions the best.
BORDER, LEAST_DOUBT = 0.25, 0.04
# The objects of a smaller cell are outliers, since a handful always looks crisp.
FEWEST_OBJECTS = 10
# A stray is this many times farther from a crowd than nine objects in ten are.
STRAY = 10


class Solution(NamedTuple):
    labels: Array
    misfit: float  # which compares fits of one number of clusters
    nonspecificity: float


def solutions(values: Array, counts: Sequence[int], seed: int) -> Iterator[Solution]:
    """One for each of these counts, which fall. ``values`` are around the origin."""
    weights = np.ones(len(values))
    centers = sample_kmeans(
        values, weights, min(int(SURPLUS * counts[0]) + 2, len(values)), seed, 1
    )
    (centers, cells), points = refined(values, weights, centers, STEPS), Points(values, weights)
    for count in counts:
        # Many joins at once call for more steps.
        steps = STEPS * min(1 + (len(centers) - count) // 2, 3)
        centers = merged_by_ward(centers, np.bincount(cells, minlength=len(centers)), count)
        centers = lloyd(points.sums, centers, steps).state
        yield (found := _score_partition(points, centers))
        cells = found.labels


def without_strays(values: Array, seed: int) -> Array:
    """Leave out the objects that are far from every crowd, since each would take a prototype."""
    centers = sample_kmeans(values, np.ones(len(values)), math.isqrt(len(values)), seed, STEPS)
    sizes = np.bincount(nearest_centers(values, centers), minlength=len(centers))
    crowds = centers[sizes >= min(FEWEST_OBJECTS, sizes.max())]
    distances = np.linalg.norm(values - crowds[nearest_centers(values, crowds)], axis=1)
    reach = STRAY * np.quantile(distances, 0.9)
    return values[distances <= reach] if reach else values


def _score_partition(points: Points, centers: Array) -> Solution:
    """Only an object's place along the line through two prototypes counts, in any dimension."""
    nearest, values = points.nearest(centers, 2), points.values
    (first, second), (own, following) = nearest.ids.T, nearest.squares.T
    gaps, sizes = squared_gaps(centers)[first, second], np.bincount(first)[first]
    # Without the object itself, its own prototype would be farther from it.
    leads = following - own * np.square(sizes / (sizes - 1 + 1e-6))
    ways = np.divide(leads * (sizes > 1), gaps, np.zeros(len(first)), where=gaps > 1e-14)
    doubts = LEAST_DOUBT + (1 - LEAST_DOUBT) * np.clip(1 - ways / BORDER, 0, 1)
    enough = min(FEWEST_OBJECTS, len(values) // FEWEST_OBJECTS)
    n_used = max(int(np.count_nonzero(np.bincount(first) >= max(enough, 1))), 2)
    nonspecificity = np.where(sizes >= enough, doubts / np.log2(n_used), 1).mean()
    return Solution(
        first,
        float(own.sum()),
        float(nonspecificity),
    )
