"""The directions that hints call for: those in which must-linked objects differ least.

W is the covariance within clusters, as the must-links show it, and T that of all the objects.
"""

import numpy as np
import scipy.linalg

from evdist.compiled.jit import Array

# From distances as they are to almost no shrinkage. Between these, the clusters change little.
SHRINKAGES = (1.0, 0.95, 0.8, 0.5, 0.2, 0.03, 1e-3, 1e-6)
N_FOLDS = 5
# The evidence that a metric needs to replace the given one: a one-sided test at about 2%.
STANDARD_ERRORS = 2


def weighted_directions(together: Array, total: Array, shrinkage: float) -> Array:
    """As rows, best first, from the differences of pairs that belong ``together``, and T.

    Both W and T are shrunk towards a sphere. The solutions of T v = λ W v, with vᵀ W v = 1, are
    weighed by √(1 − 1/λ), and dropped where λ ≤ 1. A ``shrinkage`` of 1 gives the principal axes.
    """
    if shrinkage == 1 or not together.any():
        return np.linalg.eigh(total)[1].T[::-1]
    within, total = (
        (1 - shrinkage) * own + shrinkage * np.trace(own) / len(own) * np.eye(len(own))
        for own in (together.T @ together / (2 * len(together)), total)
    )
    ratios, vectors = scipy.linalg.eigh(total, within)
    return (vectors[:, ratios > 1] * np.sqrt(1 - 1 / ratios[ratios > 1])).T[::-1]


def choose_shrinkage(
    objects: Array, must: Array, apart: Array, total: Array, count: int | None
) -> float:
    """The one under which held-out ``must`` pairs are most often shorter than those ``apart``.

    Objects are held out, not pairs, since a chain of other must-links may imply a pair. ``apart``
    holds differences, and ``count`` is the most directions that are kept.
    """
    together = objects[must[:, 0]] - objects[must[:, 1]]
    folds = np.random.default_rng(0).permutation(len(objects))[must] % N_FOLDS
    scores = np.zeros((len(SHRINKAGES), len(must)))
    for fold in np.unique(folds[:, 0]):
        seen, held = together[(folds != fold).all(axis=1)], folds[:, 0] == fold
        for k, shrinkage in enumerate(SHRINKAGES):
            directions = weighted_directions(seen, total, shrinkage)[:count].T
            near, far = (np.square(own @ directions).sum(axis=1) for own in (together[held], apart))
            scores[k, held] = 1 - np.searchsorted(np.sort(far), near, "right") / len(far)
    gains = scores[best := scores.mean(axis=1).argmax()] - scores[0]
    clear = gains.mean() * (len(gains) - 1) ** 0.5 > STANDARD_ERRORS * gains.std()
    return SHRINKAGES[best] if clear else 1.0
