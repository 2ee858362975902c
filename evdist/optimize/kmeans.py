"""Starting prototypes from a sample, whatever the data's units."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from evdist.blocks.sparse import as_dense, squared_norms
from evdist.compiled.jit import Array

MOST_DISTANCES = 2**22


def spread_seeds(
    centred: Any,
    weights: Array,
    count: int,
    seed: int,
    reach: float | Array = np.inf,
    n_tries: int | None = None,
) -> Array:
    """The positions of ``count`` rows, picked by greedy k-means++ among rows around the origin.

    Squared distances count up to ``reach`` only. A number keeps outliers from drawing the seeds,
    and each row's distance from some earlier seeds makes these an addition to them.
    """
    generator = np.random.default_rng(seed)
    norms = squared_norms(centred)
    nearest = np.full(len(centred), reach, centred.dtype)
    n_tries = n_tries or 2 + int(np.log(count))
    chosen: list[int] = []
    chance = weights * nearest if np.ndim(reach) else weights
    while len(chosen) < count:
        # Reading the rows is what costs. A sixth more seeds change the chances little, so that many
        # are picked from one set of tries.
        n_picks = min(count - len(chosen), count if np.ndim(reach) else 1 + len(chosen) // 6)
        n_picks = max(1, min(n_picks, MOST_DISTANCES // n_tries // len(centred)))
        held = np.cumsum(chance if chance.any() else weights)
        draws = generator.random((n_picks, n_tries))
        tries = np.searchsorted(held, draws * held[-1])
        squares = np.ascontiguousarray((centred @ (-2 * as_dense(centred[tries.ravel()])).T).T)
        for rows, own in zip(tries, np.split(squares, n_picks), strict=True):
            own += norms[rows, None]
            own += norms
            best = np.argmin(np.clip(own, 0, nearest, out=own) @ weights)
            nearest = own[best]
            chosen.append(rows[best])
        chance = nearest * weights
    return np.array(chosen)


def sample_kmeans(
    values: Array, weights: Array, count: int, seed: int, max_iter: int = 20
) -> Array:
    """The float64 centres of a short k-means run. With too few distinct rows, some repeat."""
    # Not scikit-learn's, whose OpenMP threads hang in a forked process.
    origin = np.median(values := np.asarray(values, np.float64), axis=0)
    values = values - origin
    centers = values[spread_seeds(values, weights, count, seed)]
    return origin + lloyd(values, weights, centers, max_iter)[0]


def lloyd(centred: Array, weights: Array, centers: Array, max_iter: int) -> tuple[Array, Any]:
    """Move centres to the means of their cells, which are given too."""
    centers, cells, rows = centers.copy(), None, np.arange(len(centred))
    for _ in range(max_iter):
        before, cells = cells, nearest_centers(centred, centers)
        if before is not None and (before == cells).all():
            break
        members = csr_array((weights, (cells, rows)), (len(centers), len(rows)))
        totals = members.sum(axis=1)[:, None]
        np.divide(members @ centred, totals, out=centers, where=totals > 0)
    return centers, cells


def nearest_centers(centred: Array, centers: Array) -> Array:
    """The nearest centre of each of some rows around the origin."""
    halves = np.einsum("ij,ij->i", centers, centers) / 2
    pieces = np.array_split(centred, len(centred) * len(centers) // 2**18 + 1)
    return np.concatenate([(halves - piece @ centers.T).argmin(axis=1) for piece in pieces])
