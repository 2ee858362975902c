import numpy as np
import pytest
from scipy.spatial.distance import cdist


@pytest.fixture(scope="session")
def blobs():
    """Points in three clusters, and their labels."""

    def make(n_rows, seed=0):
        generator = np.random.default_rng(seed)
        labels = generator.integers(3, size=n_rows)
        return 8 * np.eye(3)[labels] + generator.normal(size=(n_rows, 3)), labels

    return make


@pytest.fixture(scope="session")
def sampled():
    """The distances from each point to k random others, and the numbers of those."""

    def draw(X, k, seed=0):
        steps = np.random.default_rng(seed).integers(1, len(X), (len(X), k))
        partners = (np.arange(len(X))[:, None] + steps) % len(X)
        return np.linalg.norm(X[:, None] - X[partners], axis=2), partners

    return draw


@pytest.fixture(scope="session")
def naive_stress():
    """The paper's formula, for a fitted model; over all pairs of a square D without partners."""

    def stress(model, D, partners=None, rows=slice(None)):
        mass, sets = np.asarray(model.partition_.mass)[rows], model.focal_sets_
        if partners is None:
            partners = np.tile(np.arange(len(D)), (len(D), 1))
        disjoint = cdist(sets, sets, lambda a, b: not (a * b).any())
        kappa = np.take_along_axis(mass @ disjoint @ mass.T, partners, axis=1)
        delta = 1 - np.exp(np.log(0.05) * D**2 / model.d0_**2)
        others = partners != np.arange(len(D))[:, None]
        return ((kappa - delta)[others] ** 2).sum() / (delta[others] ** 2).sum()

    return stress
