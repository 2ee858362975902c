"""Coordinates that follow the dissimilarities, on which to test whether there are any clusters."""

import numpy as np

from evdist.belief import FocalSets
from evdist.compiled.jit import Array


def clearest_clusters(focal: FocalSets, mass: Array) -> Array:
    """The cluster with most mass of its own for each object, or c if none has any."""
    own = mass[:, focal.narrowest]
    return np.where(own.any(axis=1), own.argmax(axis=1), focal.n_elements)


def coordinates(objects: Array, clusters: Array, dissimilarities: Array, c: int) -> Array:
    """Places for the ``objects`` of some pairs, whose partners are in these ``clusters``.

    An object's place is its mean squared dissimilarity to each cluster, less the mean of those.
    Under the Euclidean metric that is a linear projection onto the span of the clusters' centres,
    so it shows a gap between two clusters only if the objects have one.
    """
    finite = dissimilarities[np.isfinite(dissimilarities)]
    # The cap keeps a few far or infinite dissimilarities from making up a mean.
    squares = np.square(np.minimum(dissimilarities / (np.quantile(finite, 0.9) or finite.max()), 3))
    distinct, rows = np.unique(objects, return_inverse=True)
    cells, size = rows * (c + 1) + clusters, len(distinct) * (c + 1)
    sums, counts = (np.bincount(cells, own, size).reshape(-1, c + 1) for own in (squares, None))
    overall = sums.sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True)
    means = np.where(counts > 0, sums / np.maximum(counts, 1), overall)[:, :c]
    return means - means.mean(axis=1, keepdims=True)
