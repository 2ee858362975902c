"""Starting prototypes from a sample, whatever the data's units."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from evdist.compiled.jit import Array


def spread_seeds(
    centred: Array,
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
    norms = np.einsum("ij,ij->i", centred, centred)
    nearest = np.full(len(centred), reach, centred.dtype)
    chosen: list[int] = []
    chance = weights * nearest if np.ndim(reach) else weights
    while len(chosen) < count:
        # Reading the rows is what costs. A sixth more seeds change the chances little, so that many
        # are picked from one set of tries.
        n_picks = min(count - len(chosen), count if np.ndim(reach) else 1 + len(chosen) // 6)
        held = np.cumsum(chance if chance.any() else weights)
        draws = generator.random((n_picks, n_tries or 2 + int(np.log(count))))
        tries = np.searchsorted(held, draws * held[-1])
        squares = np.ascontiguousarray((centred @ (-2 * centred[tries.ravel()]).T).T)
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
    from sklearn.cluster import KMeans  # slow to import

    values = np.asarray(values, np.float64)
    start = values[spread_seeds(values - np.median(values, axis=0), weights, count, seed)]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = KMeans(count, init=start, n_init=1, max_iter=max_iter)
        return model.fit(values, sample_weight=weights).cluster_centers_
