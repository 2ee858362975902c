"""The graph and its modularity, with dense matrices."""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist


def weights_of(X, k=15):
    distances = cdist(X, X)
    np.fill_diagonal(distances, np.inf)
    ordered = np.sort(distances, axis=1)
    close = np.clip((2 * ordered[:, [(k - 1) // 3]] / distances) ** 4, 1e-3, 1)
    listed = close * (distances <= ordered[:, [k - 1]])
    return (listed + listed.T) ** 2


def modularity(weights, labels, resolution):
    volumes = weights.sum(axis=1)
    surplus = weights - resolution * np.outer(volumes, volumes) / volumes.sum()
    return surplus[labels[:, None] == labels].sum() / volumes.sum()


def all_connected(weights, labels):
    inside = weights * (labels[:, None] == labels)
    return connected_components(inside > 0, directed=False)[0] == len(np.unique(labels))


def nested(fine, coarse):
    return len(np.unique(np.column_stack([fine, coarse]), axis=0)) == len(np.unique(fine))
