"""Short runs of k-means, for the methods that only start from it. They compile nothing."""

from collections.abc import Callable

import numpy as np

from evdist.centers.iteration import lloyd
from evdist.centers.points import Points
from evdist.centers.search import Nearest, cell_moments
from evdist.centers.seeding import greedy_seeds
from evdist.compiled.jit import Array

# A cell with over this many times its share of the rows is crowded.
CROWDED = 4


def sample_kmeans(
    values: Array, weights: Array, count: int, seed: int, max_iter: int = 20
) -> Array:
    """The float64 centres of a run from k-means++. With too few distinct rows, some repeat."""
    # Not scikit-learn's, whose OpenMP threads hang in a forked process.
    origin = np.median(values := np.asarray(values, np.float64), axis=0)
    return origin + _from_seeds(Points(values - origin, weights), count, seed, max_iter)


def seeded_kmeans(points: Points, count: int, seed: int, max_iter: int) -> Nearest:
    """Each row's cell after a run from k-means++."""
    return points.nearest(_from_seeds(points, count, seed, max_iter))


def kmeans_cells(centred: Array, count: int, seed: int, max_iter: int) -> tuple[Array, Array]:
    """The means of the cells that a run from k-means++ leaves filled, and each row's cell."""
    points = Points(centred, np.ones(len(centred)))
    return _filled(centred, seeded_kmeans(points, count, seed, max_iter).first)


def _filled(rows: Array, cells: Array) -> tuple[Array, Array]:
    """The means of the cells that have rows, and the cells numbered among those."""
    _, cells, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    return cell_moments(rows, cells, np.ones(len(rows)), len(sizes)) / sizes[:, None], cells


def _from_seeds(points: Points, count: int, seed: int, max_iter: int) -> Array:
    seeds = points.values[greedy_seeds(points.squares_from, points.weights, count, seed)]
    return lloyd(points.sums, seeds, max_iter).state


def refined(centred: Array, weights: Array, centers: Array, max_iter: int) -> tuple[Array, Array]:
    """The centres after Lloyd's iteration on rows around the origin, and each row's nearest."""
    points = Points(centred, weights)
    centers = lloyd(points.sums, centers, max_iter).state
    return centers, points.nearest(centers).first


def nearest_centers(centred: Array, centers: Array) -> Array:
    """The nearest centre of each of some rows around the origin."""
    return Points(centred, np.ones(len(centred))).nearest(centers).first


def balanced_centers(
    rows: Array, count: int, n_steps: int, assign: Callable[[Array], Array]
) -> Array:
    """About ``count`` centres with cells of like size. ``assign(centers)`` gives the rows' cells.

    They start at the first of the shuffled rows, since k-means++ favours sparse regions. Empty
    cells go, and crowded ones are split. Identical rows cannot be, so a crowded cell's centre moves
    to its median, which is where they are if they make up most of it.
    """
    whole = rows.dtype.kind == "i"  # and then so small that float32 sums them exactly
    centers, origin = rows[:count], rows[0].astype(np.float32 if whole else np.float64)
    share, offsets = len(rows) / count, rows - origin
    for remaining in reversed(range(n_steps)):
        (means, cells), more = _filled(offsets, assign(centers)), []
        centers = (np.rint(origin + means) if whole else origin + means).astype(rows.dtype)
        for crowded in np.flatnonzero(np.bincount(cells) > CROWDED * share):
            inside = rows[cells == crowded]
            centers[crowded] = np.median(inside, axis=0)
            more.append(inside[: int(len(inside) / share) * bool(remaining)])
        centers = np.concatenate([centers, *more])
    return centers
