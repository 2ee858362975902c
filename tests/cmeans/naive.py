"""The paper's equations, written apart from the package's, and the data that most tests use."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs

X, TRUTH = make_blobs(300, 3, centers=4, cluster_std=1.5, random_state=1)
quietly = pytest.mark.filterwarnings("ignore::UserWarning")


def naive_masses(X, centers, sets, alpha, beta, delta):
    """The masses and their costs."""
    sizes = sets.sum(axis=1)
    barycenters = sets @ centers / np.maximum(sizes, 1)[:, None]
    costs = np.where(sizes, sizes**alpha * cdist(X, barycenters, "sqeuclidean"), (delta or 0) ** 2)
    mass = (costs / costs.min(axis=1, keepdims=True)) ** (-1 / (beta - 1))
    return mass / mass.sum(axis=1, keepdims=True), costs


def naive_step(X, weights, centers, sets, alpha, beta, delta):
    powers = naive_masses(X, centers, sets, alpha, beta, delta)[0] ** beta * weights[:, None]
    sizes = np.maximum(sets.sum(axis=1), 1.0)
    H = sets.T @ np.diag(sizes ** (alpha - 2) * powers.sum(axis=0)) @ sets
    return np.linalg.solve(H, ((powers * sizes ** (alpha - 1)) @ sets).T @ X)


def fitted(model):
    """The arguments of those two that a fit gives."""
    return model.cluster_centers_, model.focal_sets_, model.alpha_, model.beta_, model.delta_
