"""Shapes, belief peaks and relational data."""

import warnings
from itertools import permutations

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import evdist
from evdist import ECM, FCM
from evdist.cmeans import relational
from tests.helpers import holds_on_most_seeds, nothing_computed

X, Y = make_blobs(600, centers=[[0, 0], [8, 0], [0, 8]], random_state=0)
D = cdist(X, X)
QUIET = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def strips(count, n_columns, length, seed=0):
    draws, y = np.random.default_rng(seed), np.arange(400 * count) % count
    points = draws.normal(size=(len(y), n_columns)) * [length, *[1] * (n_columns - 1)]
    points[:, 1] += 6 * y
    return points @ np.linalg.qr(draws.normal(size=(n_columns, n_columns)))[0], y


def error_from_r(model, expected):
    """The largest difference in masses, under the best numbering of the clusters."""
    sets, errors = np.array(expected["focal_sets"], bool), []
    for order in permutations(range(sets.shape[1])):
        places = [(model.focal_sets_[:, order] == own).all(axis=1).argmax() for own in sets]
        errors.append(np.abs(model.partition_.mass[:, places] - expected["mass"]).max())
    return min(errors)


def with_r_s(expected, **more):
    given = {name: expected[name] for name in ("alpha", "beta", "delta")}
    return ECM(focal_sets="pairs", tol=1e-8, max_iter=2000, random_state=0, **given, **more)


@pytest.mark.parametrize("method", [ECM, FCM])
@pytest.mark.parametrize("shape", [(2, 2, 10), (3, 2, 30), (4, 4, 15)])
def test_shapes_part_long_parallel_clusters(method, shape):
    points, y = strips(*shape)
    assert adjusted_rand_score(y, KMeans(shape[0], random_state=0).fit_predict(points)) < 0.5
    model = method(shape[0], metric="mahalanobis", random_state=0).fit(points)
    assert adjusted_rand_score(y, model.labels_) > 0.95
    assert_allclose(np.linalg.det(model.shapes_), 1)
    assert_array_equal(model.predict(points), model.labels_)


def finds_no_structure(count, points, seed):
    with warnings.catch_warnings(record=True, action="always") as said:
        ECM(count, metric="mahalanobis", random_state=seed).fit(points)
    return any("Found no structure" in str(own.message) for own in said)


@pytest.mark.parametrize("n_columns", [2, 10])
@pytest.mark.parametrize("tilted", [False, True])
def test_shapes_find_no_structure_in_one_gaussian(n_columns, tilted):
    def warns(seed):
        draws = np.random.default_rng(seed)
        points = draws.normal(size=(3000, n_columns))
        mixing = draws.normal(size=(n_columns, n_columns)) if tilted else np.eye(n_columns)
        return finds_no_structure(3, points @ mixing, seed)

    assert holds_on_most_seeds(warns)


@pytest.mark.parametrize("n_columns", [2, 10])
def test_long_parallel_clusters_are_structure(n_columns):
    assert holds_on_most_seeds(
        lambda seed: not finds_no_structure(3, strips(3, n_columns, 20, seed)[0], seed)
    )


def test_clusters_that_cross_are_structure():
    def is_silent(seed):
        points = np.random.default_rng(seed).normal(size=(1000, 2))
        return not finds_no_structure(2, points * np.tile([[10, 1], [1, 10]], (500, 1)), seed)

    assert holds_on_most_seeds(is_silent)


def test_gustafson_and_kessel_s_equations_hold_at_the_end():
    weights = 1.0 + Y
    model = FCM(3, metric="mahalanobis", beta=2, tol=1e-10, random_state=0).fit(X, None, weights)
    memberships, squares = model.partition_.fuzzy(), []
    for pull, center in zip(weights * memberships.T**2, model.cluster_centers_, strict=True):
        assert_allclose(center, np.average(X, axis=0, weights=pull), atol=1e-7)
        spread = np.cov(X.T, aweights=pull)
        shape = np.linalg.det(spread) ** 0.5 * np.linalg.inv(spread)
        squares.append(cdist(X, [center], "mahalanobis", VI=shape)[:, 0] ** 2)
    closeness = 1 / np.transpose(squares)
    assert_allclose(memberships, closeness / closeness.sum(axis=1, keepdims=True), atol=1e-6)
    assert_allclose(model.transform(X) ** 2, np.transpose(squares), rtol=1e-6)


def test_prototypes_with_shapes_minimise_the_criterion():
    points = X * [1, 0.5] + np.outer(Y == 1, [0, 1]) * (X[:, :1] - 8)
    model = ECM(3, metric="mahalanobis", beta=2, delta=5, tol=1e-9, random_state=0).fit(points)
    mass, sets = model.partition_.mass, model.focal_sets_

    def criterion(centers):
        total = 25 * (mass[:, 0] ** 2).sum()
        for own, members in zip(mass.T[1:], sets[1:], strict=True):
            away = points - centers.reshape(3, 2)[members].mean(axis=0)
            squares = (away @ model.shapes_[members].mean(axis=0) * away).sum(axis=1)
            total += members.sum() * own**2 @ squares
        return total

    assert criterion(model.cluster_centers_) == pytest.approx(model.criterion_)
    assert_allclose(minimize(criterion, np.zeros(6)).x, model.cluster_centers_.ravel(), atol=1e-4)


def test_shapes_do_not_depend_on_chunks_and_take_unlike_units():
    points, y = strips(3, 2, 20)
    here = ECM(3, metric="mahalanobis", random_state=0).fit(points)
    there = ECM(3, metric="mahalanobis", random_state=0).fit(da.from_array(points, (170, 2)))
    assert_allclose(there.partition_.mass.compute(), here.partition_.mass, atol=1e-6)
    assert adjusted_rand_score(y, here.fit_predict(points * [1e4, 1e-2] + 1e6)) > 0.95


@QUIET
@pytest.mark.parametrize("model", [ECM(3), ECM(3, beta=2), FCM(3), ECM("auto")], ids=str)
@pytest.mark.parametrize(
    "points",
    [
        np.column_stack([X, np.ones(600), X[:, 0]]),
        np.vstack([X[Y < 2], [[50, 50]]]),
        np.repeat(X[:3], 20, axis=0),
        np.zeros((10, 2)),
        np.random.default_rng(0).normal(size=(5, 20)),
        X[:, :1],
    ],
    ids=["flat", "single", "copies", "constant", "wide", "line"],
)
def test_singular_and_tiny_clusters_are_regularised(model, points):
    model.set_params(metric="mahalanobis", random_state=0).fit(points)
    assert_allclose(model.partition_.mass.sum(axis=1), 1)
    assert (np.linalg.eigvalsh(model.shapes_) > 0).all()


def test_belief_peaks_are_r_s(shared):
    expected, points = shared("reference/bpec.json"), shared("data/fourclass.csv").iloc[:, :2]
    model = with_r_s(expected, n_clusters="auto", metric="mahalanobis").fit(points)
    graph = model.decision_graph_
    assert_allclose(graph["belief"], expected["belief"], atol=1e-8)
    assert_allclose(graph["separation"], expected["separation"], atol=1e-8)
    assert graph.index[graph["peak"]].tolist() == sorted(expected["peaks"])
    assert error_from_r(model, expected) < 1e-5
    assert model.criterion_ == pytest.approx(expected["criterion"])


def test_belief_peaks_count_s2(shared):
    assert FCM("auto", random_state=0).fit(shared("data/s2.csv").iloc[:, :2]).n_clusters_ == 15


def test_beliefs_and_separations_follow_their_definitions():
    graph = ECM("auto", n_neighbors=12, random_state=0).fit(X).decision_graph_
    ids = np.argsort(D, axis=1)[:, 1:13]
    near = np.take_along_axis(D, ids, 1)
    reach = np.quantile(near, 0.9, axis=1)
    belief = np.array(
        [
            1 - np.prod(1 - np.exp(-((d / reach[j]) ** 2)) / 12)
            for d, j in zip(near, ids, strict=True)
        ]
    )
    assert_allclose(graph["belief"], belief)
    separation = np.where(belief > belief[:, None], D, np.inf).min(axis=1)
    below = np.isfinite(separation)
    assert_allclose(graph["separation"][below], separation[below])


@pytest.mark.parametrize(("count", "n_columns"), [(1, 1), (1, 2), (1, 30), (2, 2), (30, 10)])
def test_auto_counts_blobs(count, n_columns):
    points, y = make_blobs(1500, n_columns, centers=count, center_box=(-40, 40), random_state=1)
    model = ECM("auto", random_state=0).fit(da.from_array(points, (400, -1)))
    assert model.n_clusters_ == count
    assert adjusted_rand_score(y, model.labels_.compute()) == 1


def test_auto_counts_most_random_mixtures():
    right = 0
    for seed, count in enumerate(range(3, 50, 5)):
        points, _ = make_blobs(
            60 * count, 3 + seed, centers=count, center_box=(-60, 60), random_state=seed
        )
        right += ECM("auto", random_state=0).fit(points).n_clusters_ == count
    assert right >= 8


@QUIET
def test_auto_is_not_misled_by_strays_rounding_or_weights():
    model, wild = ECM("auto", random_state=0), np.vstack([X, [[9999, 0]]])
    distinct, counts = np.unique(
        make_blobs(9000, centers=X[:1] + 9 * np.eye(3, 2), random_state=0)[0].round(),
        axis=0,
        return_counts=True,
    )
    assert model.fit(wild).n_clusters_ == model.fit(X.round()).n_clusters_ == 3
    assert model.fit(distinct, sample_weight=counts).n_clusters_ == 3
    assert model.fit(X, sample_weight=np.where(Y == 2, 1e-9, 1)).n_clusters_ == 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_recm_withstands_a_stray(dtype):
    points = np.vstack([X, [[1e6, 0]]])
    model = ECM(3, metric="precomputed", random_state=0).fit(cdist(points, points).astype(dtype))
    assert adjusted_rand_score(Y, model.labels_[:-1]) == 1
    assert model.partition_.outliers()[-1]


def test_recm_checks_the_names_of_the_columns():
    names = [f"n{row}" for row in range(len(D))]
    model = ECM(3, metric="precomputed", random_state=0).fit(table := pd.DataFrame(D, names, names))
    with pytest.raises(ValueError, match="another order"):
        model.predict(table[names[::-1]])


def test_recm_is_r_s(shared):
    expected = shared("reference/recm.json")
    distances = shared("data/protein_dissimilarities.csv", header=None) ** 0.5
    model = with_r_s(expected, n_clusters=4, metric="precomputed").fit(distances)
    assert error_from_r(model, expected) < 1e-5
    assert model.criterion_ == pytest.approx(expected["criterion"])


@pytest.mark.parametrize("landmarks", [1000, 60])
@pytest.mark.parametrize("container", ["numpy", "dask", "zarr"])
def test_recm_on_euclidean_distances_is_ecm(container, landmarks, monkeypatch, tmp_path):
    monkeypatch.setattr(relational, "LANDMARKS", landmarks)
    wrap = {
        "numpy": np.asarray,
        "dask": lambda own: da.from_array(own, (250, 200)),
        "zarr": lambda own: zarr.create_array({}, data=own, chunks=(250, 200)),
    }[container]
    options = {"beta": 2, "delta": 6, "tol": 1e-9, "random_state": 0}
    plain, model = ECM(3, **options).fit(X), ECM(3, metric="precomputed", **options).fit(wrap(D))
    order = model.transform(cdist(plain.cluster_centers_, X)).argmin(axis=1)
    evdist.save(model, tmp_path / "model")
    new, loaded = X[:50] * 1.5, evdist.load(tmp_path / "model")
    with nothing_computed():
        answers = model.partition_, loaded.predict_mass(wrap(cdist(new, X)))
    for found, points in zip(answers, (X, new), strict=True):
        expected = plain.predict_mass(points).plausibility()
        assert_allclose(np.asarray(found.plausibility())[:, order], expected, atol=1e-6)


def test_recm_sees_an_object_far_outside_the_fitted_space():
    model = ECM(3, metric="precomputed", random_state=0).fit(D)
    assert model.predict_mass(np.hypot(D[:3], 50)).outliers().all()


@pytest.mark.filterwarnings("error")
def test_only_distances_that_are_far_from_euclidean_draw_a_warning():
    model = ECM(3, metric="precomputed", random_state=0)
    for near_enough in (D.astype(np.float32), D.round(2), D**0.5):
        assert adjusted_rand_score(Y, model.fit_predict(near_enough)) == 1
    with pytest.warns(ConvergenceWarning, match="not Euclidean.*EVCLUS"):
        model.fit(D**2)


WIDE = scipy.sparse.eye_array(300, format="csr")


@pytest.mark.parametrize(
    ("options", "data", "cause"),
    [
        ({"metric": "precomputed"}, D[:50], r"square.*\(50, 600\)"),
        ({"metric": "precomputed"}, 1 / (1 + D), "diagonal"),
        ({"metric": "precomputed"}, -D, "negative"),
        ({"metric": "precomputed"}, np.where(D > 14, np.inf, D), "infinite"),
        ({"metric": "precomputed"}, WIDE, "sparse"),
        ({"metric": "precomputed", "init": D[:3]}, D, "init"),
        ({"metric": "precomputed", "missing": "ignore"}, D, "missing"),
        ({"metric": "mahalanobis"}, WIDE, "sparse"),
        ({"n_clusters": "auto"}, WIDE, "sparse"),
        ({"n_clusters": "auto", "init": X[:3]}, X, "init"),
        ({"n_clusters": "auto", "n_init": 3}, X, "n_init"),
        ({"n_clusters": "auto", "focal_sets": [[0, 1]]}, X, "focal_sets"),
        ({"n_clusters": "auto", "n_neighbors": 600}, X, "n_neighbors"),
    ],
)
def test_what_cannot_be_combined_is_named(options, data, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        ECM(3).set_params(**options).fit(data)


def test_partial_fit_goes_on_from_the_peaks_and_refuses_the_rest():
    assert ECM("auto", random_state=0).fit(X).partial_fit(X).n_clusters_ == 3
    for model in (ECM("auto"), ECM(metric="mahalanobis"), ECM(metric="precomputed")):
        with pytest.raises(ValueError, match="partial_fit"):
            model.partial_fit(D)


def test_rounded_columns_give_no_cluster_for_each_value():
    ratings = (
        np.random.default_rng(0).normal(size=(2000, 3)) + 3 + 5 * (np.arange(2000)[:, None] % 2)
    )
    for model in (ECM("auto"), evdist.EvidentialMixture("auto", n_bootstrap=0)):
        assert model.set_params(random_state=0).fit(ratings.round().clip(1, 10)).n_clusters_ == 2
