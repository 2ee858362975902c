import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.cluster.hierarchy import fcluster, ward
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from evdist.centers import LocalKMeans, Points, greedy_seeds, lloyd, merged_by_ward, random_seeds

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(("small", "count"), [(True, 7), (False, 7), (False, 150)])
def test_lloyd_s_iteration_is_scikit_learn_s(small, count):
    X, weights = RNG.normal(size=(2000, 12)), RNG.random(2000) + 0.1
    theirs = KMeans(count, init=X[:count], n_init=1, max_iter=4, tol=0).fit(
        X, sample_weight=weights
    )
    ours = lloyd(Points(X, weights, small).sums, X[:count], 4)
    assert_allclose(ours.state, theirs.cluster_centers_, atol=1e-9)


def test_merges_are_ward_s():
    X = RNG.normal(size=(40, 3))
    cells = fcluster(ward(X), 6, "maxclust")
    theirs = [X[cells == cell].mean(axis=0) for cell in range(1, 7)]
    assert cdist(theirs, merged_by_ward(X, np.ones(40), 6)).min(axis=1).max() < 1e-12


def test_a_centre_that_nothing_needs_is_dropped_and_moves_no_other():
    centers = np.array([[0.0], [10], [500]])
    assert merged_by_ward(centers, np.ones(3), 2, np.array([99, 99, 1])).tolist() == [[0], [10]]


def test_seeds_follow_weights_and_distances():
    X, y = make_blobs(600, centers=12, center_box=(-500, 500), random_state=0)
    weights = np.where(y == 0, 1e-12, 1.0)
    assert set(y[greedy_seeds(Points(X, weights).squares_from, weights, 11, 0)]) == set(
        range(1, 12)
    )
    rows = random_seeds(weights, 500, 0)
    assert len(set(rows)) == 500
    assert y[rows].all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_columns", [4, 100])
def test_swaps_give_each_of_many_blobs_a_centre(n_columns, seed):
    sizes = np.random.default_rng(seed).integers(8, 60, 200)
    X, y = make_blobs(sizes, n_columns, center_box=(-200, 200), random_state=seed)
    points = Points(X, np.ones(len(X)))
    fit = LocalKMeans(points, X[random_seeds(points.weights, 200, seed)], np.inf)
    fit.descend(2, 0)
    fit.swap(1e-3, seed)
    centers = fit.descend(50, 0).state
    cells = cdist(X, centers).argmin(axis=1)
    assert adjusted_rand_score(y, cells) == 1
    # The moments have been kept by adding and removing the rows that moved.
    assert_allclose(centers, [X[cells == cell].mean(axis=0) for cell in range(200)], atol=1e-9)


def test_a_swap_reaches_a_group_beyond_the_ceiling_and_beyond_the_neighbours():
    X = np.vstack([RNG.random((5000, 2)), 50 + RNG.random((40, 2)) / 100])
    fit = LocalKMeans(Points(X, np.ones(len(X))), X[:150], 1.0)
    fit.descend(2, 0)
    fit.swap(1e-3, 0)
    assert cdist(X[-40:], fit.centers).min(axis=1).max() < 0.01
