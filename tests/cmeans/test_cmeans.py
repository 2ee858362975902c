import pickle
import warnings
from unittest.mock import patch

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import evdist
from evdist import ECM, FCM
from evdist.cmeans import driver, reading
from tests.cmeans.naive import TRUTH, X, fitted, naive_masses, naive_step, quietly
from tests.helpers import chunkings


@quietly
@given(
    st.integers(1, 9),
    st.integers(1, 5),
    st.sampled_from(["simple", "pairs", "full", "fcm", "noise"]),
    st.sampled_from([2, 1.5, 1 + 1 / 7, 1 + 1 / 15, 1.04, 1.7, 3.5]),
    st.sampled_from([0.0, 1.0, 2.5]),
    st.sampled_from([np.float64, np.float32]),
    st.integers(100, 400),
    st.booleans(),
)
def test_one_iteration_is_the_paper_s(d, c, kind, beta, alpha, dtype, n, compiled):
    rng = np.random.default_rng(n)
    X, weights = rng.normal(3, 2, (n, d)).astype(dtype), rng.integers(0, 4, n)
    init, delta = X[weights > 0][:c] + 0.01, None if kind == "fcm" else 3.0 * d**0.5
    options = {"init": init, "beta": beta, "delta": delta, "max_iter": 1, "tol": 0}
    fuzzy = kind in ("fcm", "noise")
    model = FCM(c, **options) if fuzzy else ECM(c, focal_sets=kind, alpha=alpha, **options)
    with patch.object(reading, "SMALL_PRODUCT", -1 if compiled else np.inf):
        model.fit(X, sample_weight=weights)
    rest = (model.focal_sets_, alpha, beta, delta)
    tolerance = 1e-8 if dtype is np.float64 else 2e-3
    assert_allclose(model.cluster_centers_, naive_step(X, weights, init, *rest), atol=tolerance)
    mass, costs = naive_masses(X, model.cluster_centers_, *rest)
    assert_allclose(model.partition_.mass, mass, atol=1e-8)
    assert model.criterion_ == pytest.approx(weights @ (mass**beta * costs).sum(axis=1), tolerance)


@pytest.mark.parametrize("which", range(4))
def test_the_reference_fits(shared, which, each_path):
    fit = shared("reference/ecm.json")[which]
    data = shared(f"data/{fit['data']}").drop(columns="label", errors="ignore")
    options = {name: fit[name] for name in ("focal_sets", "alpha", "beta", "delta", "init")}
    model = ECM(fit["n_clusters"], tol=1e-9, **options).fit(data)
    assert_allclose(model.cluster_centers_, fit["prototypes"], atol=1e-5)
    assert_allclose(model.partition_.mass, fit["mass"], atol=1e-5)
    assert model.criterion_ == pytest.approx(fit["criterion"], abs=1e-5)


@pytest.mark.parametrize("beta", ["auto", 2])
def test_weights_are_repeated_rows(beta, each_path):
    counts = np.random.default_rng(0).integers(0, 4, len(X))
    weighted = ECM(4, init=X[:4], beta=beta, tol=1e-9).fit(
        X, sample_weight=da.from_array(counts, 70)
    )
    repeated = ECM(4, init=X[:4], beta=beta, tol=1e-9).fit(np.repeat(X, counts, axis=0))
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_)
    assert weighted.criterion_ == pytest.approx(repeated.criterion_)


def test_iterations_on_the_sample_reach_the_fixed_point_of_all_the_objects_in_few_passes():
    data = np.random.default_rng(0).gamma(2, size=(600_000, 2)) * [1, 2]
    model = ECM(3, beta=2, outlier_share=0.01, tol=1e-6, random_state=0).fit(data)
    step = naive_step(data, np.ones(len(data)), *fitted(model))
    assert_allclose(step, model.cluster_centers_, atol=1e-5)
    assert model.n_iter_ < 30
    assert model.partition_.outliers().mean() == pytest.approx(0.01, abs=0.002)


def test_a_move_on_the_sample_that_raises_the_criterion_is_taken_back():
    data = make_blobs(110_000, centers=[[0, 0], [4, 0], [0, 4]], random_state=0)[0]
    expected = FCM(3, beta=2, tol=1e-6, random_state=0).fit(data)

    def astray(sample, passed, sums, update, *_):
        return update.but(centers=update.centers + 1)

    with patch.object(driver, "_iterate_on_sample", side_effect=astray) as moves:
        model = FCM(3, beta=2, tol=1e-6, max_iter=60, random_state=0).fit(data)
    assert moves.called
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-4)


@pytest.mark.parametrize("model", [FCM(3), FCM(3, delta=200.0), ECM(3, delta=200.0)])
def test_small_distant_clusters_are_found_unless_delta_rules_them_out(model):
    centers = [[0, 0], [100, 0], [0, 100]]
    data, truth = make_blobs([5000, 12, 12], centers=centers, random_state=0)
    assert adjusted_rand_score(truth, model.set_params(random_state=0).fit(data).labels_) == 1


@settings(max_examples=8)
@given(chunkings(300))
def test_chunking_changes_nothing(lengths):
    whole = ECM(4, n_init=2, random_state=0).fit(X)
    cut = ECM(4, n_init=2, random_state=0).fit(da.from_array(X, chunks=(lengths, 2)))
    assert cut.labels_.chunks == (lengths,)
    assert_allclose(cut.partition_.mass, whole.partition_.mass, atol=1e-10)


def test_worker_processes_give_the_same_partition(client):
    data = make_blobs(300_000, 3, centers=4, cluster_std=3, random_state=0)[0]
    weights = 1 + np.arange(len(data)) % 3
    model = ECM(4, n_init=2, random_state=0)
    with dask.config.set(scheduler="threads"):
        expected = model.fit(data, sample_weight=weights).partition_.mass
    lazy = da.from_array(data, chunks=((1, 0, 99_999, 200_000), 3))
    for given_as in (lazy, lazy, data):
        model.fit(given_as, sample_weight=weights)
        assert isinstance(model.labels_, type(given_as))
        assert_allclose(model.partition_.mass, expected, atol=1e-9)


def test_a_stored_model_is_small_and_predicts_the_same(tmp_path):
    stored = zarr.create_array({}, data=np.tile(X, (50, 1)), chunks=(4000, 3))
    for model in (ECM(4, random_state=np.random.RandomState(0)), FCM(4, delta=5.0, init=X[:4])):
        model.fit(stored)
        evdist.save(model, tmp_path, overwrite=True)
        assert len(pickle.dumps(model)) < 10_000
        for copy in (pickle.loads(pickle.dumps(model)), evdist.load(tmp_path)):
            assert_array_equal(copy.predict_mass(X).mass, model.predict_mass(X).mass)
            with pytest.raises(AttributeError, match="save the partition on its own"):
                copy.partition_  # noqa: B018


def test_a_lazy_start_is_not_kept_with_a_fitted_model():
    model = ECM(4, init=da.from_array(X[:4]))
    assert isinstance(pickle.loads(pickle.dumps(model)).init, da.Array)
    assert pickle.loads(pickle.dumps(model.fit(X))).init == "k-means++"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tight_clusters_far_apart_lose_no_precision(dtype, each_path):
    centers = np.array([[0, 0], [4000, 0], [4010, 0]])
    data = make_blobs(900, centers=centers, random_state=0)[0].astype(dtype)
    with warnings.catch_warnings(action="ignore"):
        model = FCM(3, init=centers, beta=2, delta=3.0, max_iter=1).fit(data)
    step = naive_step(data, np.ones(900), centers, model.focal_sets_, 0, 2, 3)
    assert_allclose(model.cluster_centers_, step, atol=2e-3)


def test_results_do_not_follow_later_changes_to_the_input():
    data = X.copy()
    model = ECM(4, random_state=0).fit(data)
    data[:] = 0
    assert_array_equal(model.partition_.labels(), model.labels_)
    assert adjusted_rand_score(TRUTH, model.labels_) > 0.9


@pytest.mark.parametrize("factor", [1e-4, 1e4, 1e-160, 1e160])
def test_units_change_no_label(factor, each_path):
    expected = ECM(4, random_state=0).fit(X).partition_.mass
    assert_allclose(ECM(4, random_state=0).fit(X * factor).partition_.mass, expected, atol=1e-9)


@quietly
@pytest.mark.parametrize("kind", ["neighbors", "informative"])
def test_chosen_pairs_join_clusters_next_to_each_other(kind):
    data = make_blobs(1000, centers=[[6 * k, 0] for k in range(6)], random_state=0)[0]
    model = ECM(6, focal_sets=kind, random_state=0).fit(data)
    positions = np.round(model.cluster_centers_[:, 0] / 6)
    pairs = [sorted(positions[members]) for members in model.focal_sets_ if members.sum() == 2]
    assert sorted(pairs) == [[k, k + 1] for k in range(5)]


def test_informative_pairs_on_s2_are_adjacent(shared):
    data = shared("data/s2.csv")
    first = ECM(15, focal_sets="simple", random_state=0).fit(data)
    pairs = first.partition_.informative_pairs()
    by_hand = ECM(15, focal_sets=pairs, init=first.cluster_centers_).fit(data)
    for model in (by_hand, ECM(15, focal_sets="informative", random_state=0).fit(data)):
        chosen = model.focal_sets_[model.focal_sets_.sum(axis=1) == 2]
        nearest = cdist(chosen @ model.cluster_centers_ / 2, model.cluster_centers_).argmin(axis=1)
        assert len(chosen) >= 8
        assert chosen[np.arange(len(chosen)), nearest].all()


@quietly
@pytest.mark.parametrize(
    "data",
    [
        np.repeat(X[:40], 5, axis=0),
        np.column_stack([X, np.full(300, 7.0)]),
        (X * 8 + 128).astype(np.uint8),
        (X + 1e5).astype(np.float32),
        np.vstack([X, [[1e30, 0, 0]]]).astype(np.float32),
    ],
    ids=["duplicates", "constant column", "uint8", "offset", "far outlier"],
)
def test_awkward_data_gives_the_right_masses(data, each_path):
    model = ECM(4, random_state=0).fit(data)
    assert_allclose(model.partition_.mass, naive_masses(data, *fitted(model))[0], 0, 1e-7)
    exact = ECM(4, random_state=0).fit(data.astype(float))
    assert_array_equal(model.labels_[:300], exact.labels_[:300])
    on_prototypes = model.predict_mass(model.cluster_centers_)
    assert_allclose(on_prototypes.belief(), np.eye(4), atol=1e-9)


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (ECM(4), np.repeat(X[:2], 20, axis=0), "Only 2 distinct objects"),
        (FCM(2), np.ones((9, 2)), "Only 1 distinct objects"),
        (ECM(4, delta=0.2), X, "outliers under delta=0.2.* would leave 1%"),
        (ECM(2, init=[[0, 0, 0], [1e9, 0, 0]], focal_sets=np.eye(2)), X, "1 is the nearest to no"),
        (FCM(4, beta=12), X, "nearly flat"),
        (ECM(4), pd.DataFrame(X * [1, 500, 1], columns=list("abc")), "dominated by column 'b'"),
        (ECM(4, beta=2, max_iter=1, tol=1e-9), X, "not converged .* Raise max_iter"),
    ],
)
def test_warnings_say_what_to_change(model, data, message):
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.set_params(random_state=0).fit(data)
    assert pd.Series([str(warning.message) for warning in caught]).str.contains(message).any()
    assert {warning.filename for warning in caught} == {__file__}
    assert_allclose(model.partition_.mass.sum(axis=1), 1)


def test_one_wild_value_is_an_outlier_and_not_a_dominant_column():
    with warnings.catch_warnings(action="error"):
        model = ECM(4, random_state=0).fit(np.vstack([X, [[9999, 0, 0]]]))
    assert model.partition_.outliers()[-1]


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (ECM(), da.from_array(np.where(X[250, 1] == X, np.nan, X), 100), "NaN .* in column 1"),
        (ECM(), X[:5], "fewer objects than clusters"),
        (ECM(beta=1), X, "'beta' parameter"),
        (ECM(30, focal_sets="full"), X, "limit of 65,536 focal sets"),
        (ECM(3, focal_sets=np.eye(4)), X, "4 columns, but n_clusters is 3"),
        (ECM(3, focal_sets=[(0, 3)]), X, "not a pair of clusters 0 to 2"),
        (ECM(3, focal_sets=np.eye(3)[:2]), X, "Cluster 2 is in none"),
        (ECM(3, init=X[:2]), X, r"init must have shape \(3, 3\)"),
        (ECM(2, init=pd.DataFrame(X[:2])[[2, 0, 1]]), pd.DataFrame(X), "another order"),
        (ECM(2, init=X[:2], n_init=5), X, "init gives one"),
    ],
)
def test_errors_name_the_cause(model, data, message):
    with pytest.raises(ValueError, match=message):
        model.fit(data)


@pytest.mark.parametrize(
    ("columns", "message"),
    [("abd", r"lacks \['c'\] and it adds \['d'\]"), ("cba", "another order")],
)
def test_changed_columns_are_refused(columns, message):
    model = FCM(4, n_init=1).fit(pd.DataFrame(X, columns=list("abc")))
    with pytest.raises(ValueError, match=message):
        model.predict(pd.DataFrame(X, columns=list(columns)))
