"""Whether the objects thin out between two centres, and whether they form any clusters at all.

A *valley* is a dip in the density on the line between two centres. A *cloud* is data with no
clusters, such as a sample of one Gaussian or of one uniform distribution.
"""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from evdist.blocks import Sample, spaced_rows, warn
from evdist.centers.distances import Scaling, scaling_of, squared_distances
from evdist.centers.kmeans import sample_kmeans, seeded_kmeans
from evdist.centers.points import FEW_CENTERS, Points
from evdist.compiled.jit import Array
from evdist.pairwise.values import unit_rows

# Added to the variance of a valley's count: Lloyd's steps find the chance gaps among a few objects.
LEAST_VARIANCE = 8
# Where objects are counted on the way between two centres, and over how much of that way.
STRETCHES, SPREAD = np.array([0, 1 / 3, 1 / 2, 2 / 3, 1]), 1 / 7
# A third cell's object counts if its own centre is nearer by less than this share of the gap.
REACH = 0.4
# To tell a cloud from clusters: the fewest and the most rows, and the cells and steps of k-means.
CLOUD_ROWS, CLOUD_CELLS, CLOUD_STEPS = (100, 1000), 8, 10
# One valley of this many standard errors shows clusters, whichever pair of them it is found for.
DEEP = 3
# So does a criterion of k-means this many standard errors below a cloud's.
BETTER = 2
# Level ground shows valleys of up to about this depth, since the centres were placed to suit it.
BY_CHANCE = 1


class Valleys:
    """Objects around some centres."""

    def __init__(self, points: Array, weights: Array, centers: Array) -> None:
        self._weights = weights
        self.gaps = cdist(centers, centers, "sqeuclidean")
        squares = squared_distances(centers, points)
        self._homes, self._least = squares.argmin(axis=0), squares.min(axis=0)
        # With an object in its own cell's mean, any two cells would look apart in many dimensions.
        self._sizes = np.bincount(self._homes, minlength=len(centers))
        without = np.square(self._sizes / np.maximum(self._sizes - 1, 1))
        squares[self._homes, np.arange(len(points))] *= without[self._homes]
        self._squares = squares

    def depth(self, one: int, other: int) -> float:
        """How far the objects thin out on the line between two centres, in standard errors.

        They are counted in equal, soft-edged stretches of it. Within one cluster, no stretch
        between two others is expected to hold fewer than both.
        """
        if self._sizes[[one, other]].min() < 2 or not (gap := self.gaps[one, other]):
            return 0.0
        first, second = self._squares[one], self._squares[other]
        close = np.flatnonzero(np.minimum(first, second) - self._least <= gap * REACH)
        first, second, homes = first[close], second[close], self._homes[close]
        along, members = (first - second + gap) / (2 * gap), (homes == one) | (homes == other)
        if not ((homes == one).any() and (homes == other).any()):
            return 0.0
        start, stop = (np.median(along[homes == cell]) for cell in (one, other))
        # Other cells take objects from near the line, which would leave a valley in any cluster.
        aside = first - along**2 * gap
        counted = members | (aside <= np.median(aside[members]))
        along = (along[counted] - start) / max(stop - start, 1e-9)
        shares = np.exp(-np.square((along - STRETCHES[:, None]) / SPREAD) / 2)
        shares *= self._weights[close[counted]]
        drops = min(shares[0], shares[-1], key=np.sum) - shares[1:-1]
        errors = np.sqrt(np.square(drops).sum(axis=1) + LEAST_VARIANCE)
        return float((drops.sum(axis=1) / errors).max())


def warn_if_one_cloud(
    sample: Sample, n_clusters: int, centers: Array | None = None, scaling: Scaling | None = None
) -> None:
    """For a given number of clusters. Hundreds are meant to cut up whatever the data is."""
    if 1 < n_clusters <= FEW_CENTERS and is_one_cloud(sample, n_clusters, centers, scaling):
        warn(
            f"Found no structure: X looks like a single cloud, with no gap between these "
            f"{n_clusters} clusters. They may be mere parts of it, however sure the objects are. "
            "Try other columns, or scale them."
        )


def flat_directions(rows: Array) -> Array:
    """The rows' directions on a flat map, which keeps their angles from a central one.

    On their sphere, the hollow in the middle would look like a gap between clusters.
    """
    units = unit_rows(rows.astype(np.float64))
    pole = units[np.argmax(units @ units.mean(axis=0))]
    cosines = (units @ pole).clip(-1, 1)[:, None]
    return (units - cosines * pole) / np.sinc(np.arccos(cosines) / np.pi).clip(1e-8)


def is_one_cloud(
    sample: Sample,
    n_clusters: int,
    centers: Array | None = None,
    scaling: Scaling | None = None,
    n_starts: int = 1,
) -> bool:
    """False for sparse rows or too few to tell. A fit's ``centers`` and ``scaling`` save time."""
    values, (fewest, most) = sample.values, CLOUD_ROWS
    if not isinstance(values, np.ndarray) or len(values) < fewest:
        return False
    few = spaced_rows(len(values), most)
    weights = sample.weights[few] / sample.weights[few].mean()
    scaling = scaling or scaling_of(values[few], weights)
    rows, count = scaling.read(values[few]).clip(-1e6, 1e6), min(n_clusters, CLOUD_CELLS)
    centers = sample_kmeans(rows, weights, count, 0) if centers is None else scaling.read(centers)
    return not (
        _has_valley(rows, weights, centers) or _beats_clouds(rows, weights, count, n_starts)
    )


def _has_valley(rows: Array, weights: Array, centers: Array) -> bool:
    """Between a centre and its two nearest, or several such pairs together (Stouffer's sum).

    The most isolated centres come first, as they usually have one.
    """
    cells, depths = Valleys(rows, weights, centers), {}
    gaps = cells.gaps + np.diag(np.full(len(centers), np.inf))
    for one in np.argsort(-gaps.min(axis=1))[: 2 * CLOUD_CELLS]:
        for other in np.argsort(gaps[one])[:-1][:2]:
            if (pair := frozenset([one, other])) not in depths:
                depths[pair] = cells.depth(one, other)
                if depths[pair] > DEEP:
                    return True
    return sum(depths.values()) - BY_CHANCE * len(depths) > DEEP * len(depths) ** 0.5


def _beats_clouds(rows: Array, weights: Array, count: int, n_starts: int) -> bool:
    """Whether k-means fits these rows better than it fits clouds of the same spread."""

    def criterion(own: Array) -> tuple[float, float]:
        points = Points(own, weights)
        runs = (seeded_kmeans(points, count, seed, CLOUD_STEPS) for seed in range(n_starts))
        squares = min((run.first_square for run in runs), key=weights.dot)
        return np.average(squares, weights=weights), squares.std() / len(own) ** 0.5

    found, error = criterion(rows)
    return all(found < criterion(cloud)[0] - BETTER * error for cloud in _clouds(rows))


def _clouds(rows: Array) -> Iterator[Array]:
    """The rows with each column shuffled, and then with each principal component shuffled."""
    generator, centred = np.random.default_rng(0), rows - rows.mean(axis=0)
    yield generator.permuted(centred, axis=0)
    yield generator.permuted(centred @ np.linalg.eigh(centred.T @ centred)[1], axis=0)
