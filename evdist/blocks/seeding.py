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
    nearest, chosen = np.full(len(centred), reach, centred.dtype), []
    chance = weights * nearest if np.ndim(reach) else weights
    for _ in range(count):
        held = np.cumsum(chance if chance.any() else weights)
        draws = generator.random(n_tries or 2 + int(np.log(count)))
        tries = np.searchsorted(held, draws * held[-1])
        squares = -2 * centred[tries] @ centred.T
        squares += norms[tries, None]
        squares += norms
        squares = np.clip(squares, 0, nearest, out=squares)
        best = np.argmin(squares @ weights)
        nearest = squares[best]
        chance = nearest * weights
        chosen.append(tries[best])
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
