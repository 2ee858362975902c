"""The RBF network, against its equations written out."""

from functools import partial

import dask.array as da
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.datasets import make_blobs, make_circles

from evdist import ENNClassifier, Masses
from evdist.enn import driver
from evdist.enn.rbf import RbfChart
from tests.belief.test_weights import dempster, shares
from tests.enn.test_network import SETS, examples, random_network

X, Y = make_blobs(600, centers=[[0, 0], [4, 0], [0, 4], [4, 4]], random_state=0)


def rbf(*arguments, **options):
    return ENNClassifier(*arguments, **{"network": "rbf", "random_state": 0, **options})


def features(rows, prototypes, gamma):
    return np.exp(-gamma * cdist(rows, prototypes, "sqeuclidean"))


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize(("p", "d"), [(1, 1), (7, 5)])
def test_the_gradient_is_the_numerical_one(p, d, soft):
    rng = np.random.default_rng(p)
    rows, chart = rng.normal(size=(700, d)), RbfChart(random_network(rng, p, d, 4), 0.01)
    labels = Masses.from_labels(np.arange(700) % 4)
    if soft:
        labels = Masses(rng.dirichlet(np.ones(len(SETS)), 700), list(map(set, SETS)))
    given = examples(rows, labels, rng.uniform(0.5, 2, 700))
    loss = partial(driver.relative_loss, given, chart, 1e-3, pull=0.5)
    point = rng.normal(0, 0.4, len(chart.zeros()))
    numerical = scipy.optimize.approx_fprime(point, lambda own: loss(own)[0], 1e-6)
    assert_allclose(loss(point)[1], numerical, atol=2e-6)
    assert np.abs(numerical).max() > 0.01


@pytest.mark.parametrize("dtype", [np.float32, float])
def test_the_loss_is_the_squared_error_of_the_softmax_and_a_ridge(dtype):
    model = rbf(6, mu=1e-5).fit(X.astype(dtype), Y)
    chances = softmax(features(X, model.prototypes_, model.gamma_) @ model.weights_, axis=1)
    assert_allclose(model.predict_proba(X), chances, atol=1e-12)
    error = np.square(chances - np.eye(4)[Y]).sum(axis=1).mean()
    assert model.loss_ == pytest.approx(error + 1e-5 * np.square(model.weights_).sum(), 1e-5)
    assert np.abs(rbf(6, mu=1e-3).fit(X, Y).weights_).max() < np.abs(model.weights_).max() / 2


def test_the_masses_are_those_of_dempsters_rule():
    model = rbf(5).fit(X, Y)
    found = features(X[:4], model.prototypes_, model.gamma_)
    expected = [dempster(own[:, None] * model.weights_)[0] for own in found]
    assert_allclose(model.predict_mass(X[:4]).mass, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("c", [4, 15])
def test_far_rows_are_novel_and_still_have_a_class(c):
    rows, y = make_blobs(600, centers=10.0 * np.eye(c), random_state=0)
    model, far = rbf(2 * c).fit(rows, y), np.vstack([1e3 * np.eye(c), np.full(c, 1e300)])
    assert_allclose(shares(model.predict_mass(rows).plausibility()), model.predict_proba(rows))
    assert_array_equal(model.predict_mass(rows).decide(reject=0.3, novelty=0.32), y)
    assert_allclose(model.predict_mass(far).mass_of(...), 1)
    widest = (model.gamma_ * cdist(far[:-1], model.prototypes_, "sqeuclidean")).argmin(axis=1)
    assert_array_equal(model.predict(far[:-1]), model.weights_[widest].argmax(axis=1))


def test_it_learns_rings_and_forgets_the_other_network():
    rows, y = make_circles(600, noise=0.08, factor=0.4, random_state=0)
    model = ENNClassifier(random_state=0).fit(rows[:300], y[:300]).set_params(network="rbf")
    assert model.fit(rows[:300], y[:300]).score(rows[300:], y[300:]) > 0.98
    assert not hasattr(model, "alpha_")
    assert not hasattr(model.set_params(network="prototypes").fit(rows, y), "weights_")


def test_chunks_do_not_change_one_bit():
    lazily = rbf(5, n_init=1).fit(da.from_array(X, (77, 2)), Y)
    assert_array_equal(lazily.weights_, rbf(5, n_init=1).fit(X, Y).weights_)
