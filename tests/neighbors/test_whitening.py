import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import evdist
from evdist.blocks import Blocks
from evdist.neighbors.whitening import Whitening


def whitening(X):
    return Whitening.of(Blocks.from_memory(X), X)


def shaded(seed, n=900):
    """Three colours in twelve bands, under a brightness that varies more than they differ."""
    draws, truth = np.random.default_rng(seed), np.arange(n) % 3
    colours = np.random.default_rng(0).normal(size=(3, 12))
    return colours[truth] + draws.normal(0, 0.4, (n, 12)) + draws.normal(0, 2, (n, 1)), truth


@pytest.mark.parametrize("width", [3, 10, 100])
@pytest.mark.parametrize("seed", range(3))
def test_independent_columns_are_left_alone_in_any_units(width, seed):
    X, _ = make_blobs(1500, width, centers=5, random_state=seed)
    assert whitening(X) is None


def test_the_shared_direction_shrinks_in_any_units_and_despite_a_wild_row():
    X, _ = shaded(0)
    for given in (X, X * 1e150, X * 1e-150, np.vstack([X, np.full(12, 1e9) * np.arange(12)])):
        factors, axes = np.linalg.eigh(whitening(given).matrix)
        assert abs(axes[:, 0].sum()) > 0.99 * 12**0.5
        assert factors[1] > 1.3 * factors[0]


def test_rows_are_mapped_as_by_a_product_and_alike_in_any_block():
    X, _ = shaded(0)
    found = whitening(X)
    assert_allclose(found.of_rows(X), (X - found.origin) @ found.matrix, atol=1e-10)
    assert_array_equal(found.of_rows(X[5:6]), found.of_rows(X)[5:6])


@pytest.mark.parametrize("method", [evdist.GraphClustering, evdist.EKNNClus])
def test_clusters_are_found_under_a_shared_direction(method, tmp_path):
    (X, truth), (new, _) = shaded(0), shaded(1)
    model = method(random_state=0).fit(X)
    assert adjusted_rand_score(truth, model.labels_) > 0.9
    assert adjusted_rand_score(truth, method(whiten=False, random_state=0).fit(X).labels_) < 0.7
    assert_array_equal(model.predict(X), model.labels_)
    lazy = method(random_state=0).fit(da.from_array(X, (170, -1)))
    assert_array_equal(lazy.labels_, model.labels_)
    evdist.save(model, tmp_path)
    assert adjusted_rand_score(truth, evdist.load(tmp_path).predict(new)) > 0.9
