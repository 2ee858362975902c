"""Starting prototypes from a sample, whatever the data's units."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from evdist.compiled.jit import Array


def spread_seeds(
    values: Array, weights: Array, count: int, seed: int, reach: float = np.inf
) -> Array:
    """Pick ``count`` rows by greedy k-means++.

    Squared distances count up to ``reach`` only, which keeps outliers from drawing the seeds.
    """
    generator = np.random.default_rng(seed)
    centred = values - np.median(values, axis=0).astype(np.float64)
    norms = np.einsum("ij,ij->i", centred, centred)
    nearest, chance, chosen = np.full(len(values), reach), weights, []
    for _ in range(count):
        held = np.cumsum(chance if chance.any() else weights)
        tries = np.searchsorted(held, generator.random(2 + int(np.log(count))) * held[-1])
        squares = norms[tries, None] - 2 * centred[tries] @ centred.T + norms
        squares = np.clip(squares, 0, nearest, out=squares)
        best = np.argmin(squares @ weights)
        nearest = squares[best]
        chance = nearest * weights
        chosen.append(tries[best])
    return values[chosen]


def sample_kmeans(
    values: Array, weights: Array, count: int, seed: int, max_iter: int = 20
) -> Array:
    """The float64 centres of a short k-means run. With too few distinct rows, some repeat."""
    values = np.asarray(values, np.float64)
    start = spread_seeds(values, weights, count, seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = KMeans(count, init=start, n_init=1, max_iter=max_iter)
        return model.fit(values, sample_weight=weights).cluster_centers_
