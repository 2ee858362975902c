"""The mixture against scikit-learn's, its choice of clusters, and its refusals."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from evdist import EvidentialMixture
from tests.helpers import nothing_computed

KINDS = ["full", "tied", "diag", "spherical"]


def blobs(n_columns, n_rows=900):
    X, y = make_blobs(n_rows, n_columns, centers=3, cluster_std=[3, 4, 5], random_state=1)
    mixing = np.eye(n_columns) + 0.2 * np.random.default_rng(0).normal(size=(n_columns,) * 2)
    return X @ mixing, y


def scikit_learns(X, means, kind, **options):
    """Its fit from the cells around these means."""
    cells = [X[cdist(X, means).argmin(axis=1) == k] for k in range(len(means))]
    weights = np.array([len(cell) for cell in cells]) / len(X)
    full = np.array([np.atleast_2d(np.cov(cell.T, bias=True)) for cell in cells])
    full += 1e-6 * np.eye(X.shape[1])
    variances = np.einsum("kii->ki", full)
    precisions = {
        "full": np.linalg.inv(full),
        "tied": np.linalg.inv(np.tensordot(weights, full, 1)),
        "diag": 1 / variances,
        "spherical": 1 / variances.mean(axis=1),
    }
    return GaussianMixture(
        len(means),
        covariance_type=kind,
        weights_init=weights,
        means_init=[cell.mean(axis=0) for cell in cells],
        precisions_init=precisions[kind],
        init_params="random",
        **options,
    ).fit(X)


@pytest.mark.parametrize("n_columns", [1, 5, 19])
@pytest.mark.parametrize("kind", KINDS)
def test_from_one_start_it_is_scikit_learns(kind, n_columns):
    X, _ = blobs(n_columns)
    theirs = scikit_learns(X, X[:4], kind, tol=1e-4, max_iter=300)
    ours = EvidentialMixture(4, covariance=kind, init=X[:4], reg_covar=1e-6, n_bootstrap=0)
    ours.fit(da.from_array(X, (250, -1)))
    assert ours.n_iter_ == theirs.n_iter_
    for name in ("weights_", "means_", "covariances_"):
        assert getattr(ours, name).shape == getattr(theirs, name).shape
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=0, atol=1e-8)
    for name in ("predict", "predict_proba", "score_samples", "score", "bic"):
        assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), rtol=0, atol=1e-7)


@pytest.mark.parametrize("kind", KINDS)
def test_weights_are_repeated_rows_in_any_unit(kind):
    X, _ = blobs(3)
    counts = np.arange(len(X)) % 4
    model = EvidentialMixture(3, covariance=kind, init=X[:3], n_bootstrap=0)
    repeated = np.repeat(X, counts, axis=0)
    means, score = model.fit(repeated).means_, model.score(repeated)
    for unit in (1, 1e-200):
        assert_allclose(model.fit(X, sample_weight=unit * counts).means_, means)
        assert_allclose(model.score(X, sample_weight=unit * counts), score)
    assert_allclose(model.bic(X, sample_weight=5 * (counts > 0)), model.bic(X[counts > 0]))


@pytest.mark.parametrize(("scale", "shift"), [(1e-30, 0), (1e30, 0), (1, 1e8)])
def test_units_and_origin_do_not_matter(scale, shift):
    X, _ = blobs(3)
    plain, moved = (
        EvidentialMixture(3, n_bootstrap=5, random_state=0).fit(own).partition_.plausibility()
        for own in (X, X * scale + shift)
    )
    assert_allclose(moved, plain, atol=1e-5)


def test_scores_are_lazy():
    X, _ = blobs(3)
    model, lazy = EvidentialMixture(3, n_bootstrap=4).fit(X), da.from_array(X, (400, 2))
    for name in ("score", "bic", "score_samples"):
        with nothing_computed():
            found = getattr(model, name)(lazy)
        assert_allclose(found.compute(), getattr(model, name)(X))
    with nothing_computed():
        found = model.same_cluster(X[::-1], lazy)
    assert_allclose(found.compute(), model.same_cluster(X[::-1], X))


def test_rows_with_no_value_count_for_nothing():
    X, _ = blobs(3)
    holes = np.vstack([X, np.full((2, 3), np.nan)])
    model = EvidentialMixture(3, n_bootstrap=0, missing="ignore").fit(X)
    assert_allclose(model.bic(holes), model.bic(X))
    assert_allclose(model.predict_proba(holes)[-1], 1 / 3)
    assert np.isnan(model.score_samples(holes)[-1])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("reg_covar", ["auto", 1e-6])
def test_singular_and_tiny_clusters_are_regularised(kind, reg_covar):
    draws = np.random.default_rng(0)
    line = draws.normal(size=(100, 1)) * [1, 2, 3] + [30, 0, 0]
    groups = [draws.normal(size=(100, 3)), line, np.full((50, 3), 30.0), [[0, 60, 0]]]
    X = np.column_stack([1e6 * np.vstack(groups), np.ones(251)])
    model = EvidentialMixture(4, covariance=kind, reg_covar=reg_covar, random_state=0).fit(X)
    assert adjusted_rand_score(np.repeat(range(4), list(map(len, groups))), model.labels_) == 1
    assert np.isfinite(model.score(X))
    assert_allclose(model.partition_.mass.sum(axis=1), 1)


def test_a_discrete_column_does_not_capture_the_clusters():
    X, y = make_blobs(600, centers=[[0, 0], [6, 0]], random_state=0)
    X = np.column_stack([X, np.where(y, 0, np.arange(600) % 9 == 0)])
    model = EvidentialMixture(2, n_bootstrap=0, random_state=0).fit(X)
    assert adjusted_rand_score(y, model.labels_) > 0.97
    assert model.covariances_[:, 2, 2].min() == pytest.approx(1 / 12, rel=0.01)


def test_too_few_distinct_rows_draw_a_warning():
    with pytest.warns(ConvergenceWarning, match="2 of the 3 clusters hold no object"):
        model = EvidentialMixture(3).fit(np.ones((20, 2)))
    assert model.partition_.summary()["sure"].max() == 20


def test_unconverged_replicates_draw_a_warning():
    with pytest.warns(ConvergenceWarning, match="of the 50 replicates have not converged"):
        EvidentialMixture(3, max_iter=3, tol=1e-3, random_state=0).fit(blobs(2, 200)[0])


def test_wild_rows_are_outliers():
    X, _ = blobs(3)
    X[:3, 1] = -9e9
    model = EvidentialMixture(3, n_bootstrap=4, random_state=0).fit(X)
    assert_array_equal(np.flatnonzero(model.partition_.outliers()), range(3))
    assert abs(model.means_).max() < 100


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("c", [1, 2, 7, 16])
def test_auto_counts_separate_blobs(kind, c):
    centers = 10 * np.array([divmod(k, 4) for k in range(c)])
    X, _ = make_blobs(80 * c, centers=centers, random_state=c)
    model = EvidentialMixture("auto", covariance=kind, n_bootstrap=2, random_state=0).fit(X)
    assert model.n_clusters_ == c == len(model.partition_.frame)


def test_auto_keeps_a_heavy_tailed_cluster_whole():
    X = np.random.default_rng(0).standard_t(4, size=(2000, 2))
    one, two = (GaussianMixture(c, random_state=0).fit(X).bic(X) for c in (1, 2))
    assert two < one
    assert EvidentialMixture("auto", random_state=0).fit(X).n_clusters_ == 1


def test_auto_keeps_to_max_clusters():
    X, _ = make_blobs(600, centers=10 * np.arange(6)[:, None], random_state=0)
    assert EvidentialMixture("auto", max_clusters=4, n_bootstrap=0).fit(X).n_clusters_ <= 4


def test_auto_on_s2(shared):
    X = shared("data/s2.csv").to_numpy()[:, :2]
    assert EvidentialMixture("auto", n_bootstrap=0, random_state=0).fit(X).n_clusters_ == 15


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 61}, "fewer objects than clusters"),
        ({"n_clusters": 361}, r"'n_clusters' parameter .* \[1, 360\]"),
        ({"covariance": "round"}, "'covariance' parameter"),
        ({"confidence": 90}, "'confidence' parameter"),
        ({"n_bootstrap": 1}, "gives no interval"),
        ({"n_clusters": "auto", "init": np.eye(2)}, "leave out init"),
        ({"n_clusters": 2, "init": np.eye(2), "n_init": 3}, "needs random starts"),
        ({"init": np.eye(2)}, r"init must have shape \(8, 2\)"),
        ({"n_clusters": 1, "init": [[0, np.nan]]}, "init must be finite"),
        ({"n_clusters": 1, "init": pd.DataFrame({"b": [0], "a": [1]})}, "in another order"),
        ({"n_bootstrap": 10**8}, "covariances of the replicates would take"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message), dask.config.set(scheduler="sync"):
        EvidentialMixture(**options).fit(pd.DataFrame(blobs(2, 60)[0], columns=["a", "b"]))


def test_bad_input_is_named():
    X, _ = blobs(2, 60)
    for scale in (1e200, 1e-200):
        with pytest.raises(ValueError, match="Scale the columns"):
            EvidentialMixture(2).fit(X * scale)
    with pytest.warns(UserWarning, match="max_clusters=5 has no effect"):
        model = EvidentialMixture(2, max_clusters=5).fit(X)
    with pytest.raises(ValueError, match="others has 5 rows, and X has 60"):
        model.same_cluster(X, X[:5])
