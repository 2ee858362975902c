import numpy as np
from scipy.spatial.distance import cdist


def all_distances(queries, X, metric="euclidean"):
    """With no queries, those among X, and infinity from an object to itself."""
    matrix = cdist(X if queries is None else queries, X, metric.replace("manhattan", "cityblock"))
    if queries is None:
        np.fill_diagonal(matrix, np.inf)
    return matrix


def checked_recall(graph, matrix):
    """Assert that the graph lists distinct objects at their true distances, nearest first."""
    indices, distances = np.asarray(graph.indices), np.asarray(graph.distances)
    assert indices.shape == (len(matrix), graph.n_neighbors)
    assert indices.min() >= 0
    assert np.diff(np.sort(indices, axis=1), axis=1).all()
    assert (np.diff(distances, axis=1) >= 0).all()
    listed = np.take_along_axis(matrix, indices, axis=1)
    np.testing.assert_allclose(distances, listed, rtol=1e-5, atol=1e-12, equal_nan=False)
    farthest = np.partition(matrix, graph.n_neighbors - 1, axis=1)[:, [graph.n_neighbors - 1]]
    return np.mean(listed <= farthest * (1 + 1e-5) + 1e-12)


def cloud(n_rows, n_columns=6, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, n_columns))
