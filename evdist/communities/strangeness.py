"""The two distances of which ``GraphClustering.score_samples`` is made."""

import numpy as np
from scipy.spatial.distance import cdist

from evdist.blocks import by_slices, join
from evdist.centers import squared_distances
from evdist.compiled.jit import Array
from evdist.neighbors.distance import Distance
from evdist.neighbors.edges import is_fitted_object

# The fitted objects that stand for all. A tenth of them gives a distance to a few percent.
SCORE_ROWS = 512


def mean_distances(distances: Array) -> Array:
    """Each object's mean distance to its neighbours, from lists that have one to spare.

    A fitted object leaves out the first, which is itself, and a new one leaves out the last.
    """
    last = distances.shape[1] - 1
    spare = np.where(is_fitted_object(distances), 0, last) if last else -1
    counted = (np.arange(last + 1) != np.reshape(spare, (-1, 1))) & np.isfinite(distances)
    totals, counts = distances.sum(axis=1, where=counted, dtype=float), counted.sum(axis=1)
    return np.divide(totals, counts, out=np.full(len(distances), np.inf), where=counts > 0)


def distances_to_tenth(distance: Distance, sample: Array, block: Array) -> Array:
    """Each row's root mean square distance to the nearest tenth of the ``sample``."""
    origin, count = np.median(sample, axis=0).astype(float), -(-len(sample) // 10)

    def of_slice(points: Array) -> Array:
        if distance.manhattan:
            squares = np.square(cdist(points, sample, "cityblock"))
        else:  # under the cosine, halved as the neighbours' are
            squares = squared_distances(points - origin, sample - origin)
            squares /= 2 if distance.metric == "cosine" else 1
        return np.sqrt(np.partition(squares, count - 1)[:, :count].mean(axis=1))

    return join(by_slices(of_slice, SCORE_ROWS, distance.unrounded(distance.queries(block))))
