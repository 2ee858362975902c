"""The rows from which k-means starts."""

from collections.abc import Callable

import numpy as np

from evdist.compiled.jit import Array

MOST_DISTANCES = 2**22


def random_seeds(weights: Array, count: int, seed: int) -> Array:
    """The positions of ``count`` rows, drawn by their weights. They repeat only if too few."""
    keys = np.random.default_rng(seed).exponential(size=len(weights)) / weights
    return np.resize(np.argsort(keys, kind="stable")[:count], count)


def greedy_seeds(
    costs_from: Callable[[Array], Array],
    weights: Array,
    count: int,
    seed: int | np.random.Generator,
    reach: float | Array = np.inf,
    n_tries: int | None = None,
) -> Array:
    """The positions of ``count`` rows, by greedy k-means++ (Arthur and Vassilvitskii 2007).

    ``costs_from(rows)`` gives, for each of those rows, what every row costs with it as the seed.
    Costs count up to ``reach`` only. A number keeps outliers from drawing the seeds, and each row's
    cost under some earlier seeds makes these an addition to them.
    """
    generator, nearest = np.random.default_rng(seed), np.full(len(weights), reach)
    n_tries = n_tries or 2 + int(np.log(count))
    chosen: list[int] = []
    chance = weights * nearest if np.ndim(reach) else weights
    while len(chosen) < count:
        # Reading the rows is what costs. A sixth more seeds change the chances little, so that many
        # are picked from one set of tries.
        n_picks = min(count - len(chosen), count if np.ndim(reach) else 1 + len(chosen) // 6)
        n_picks = max(1, min(n_picks, MOST_DISTANCES // n_tries // len(weights)))
        held = (chance if chance.any() else weights).cumsum()
        tries = held.searchsorted(generator.random((n_picks, n_tries)) * held[-1])
        costs = costs_from(tries.ravel())
        nearest = nearest.astype(costs.dtype, copy=False)
        for rows, own in zip(tries, costs.reshape(n_picks, n_tries, -1), strict=True):
            best = (np.minimum(own, nearest, out=own) @ weights).argmin()
            nearest = own[best]
            chosen.append(rows[best])
        chance = nearest * weights
    return np.array(chosen)
