"""ECM with more clusters than each object can afford to meet."""

import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import evdist
from evdist import ECM, FCM
from evdist.cmeans import fitting
from tests.cmeans.naive import naive_masses

C = 140
X = make_blobs(6000, 20, centers=60, cluster_std=6, random_state=0)[0]
BLOBS, TRUTH = make_blobs(5000, 24, centers=C, random_state=0)


@pytest.fixture(scope="module")
def model():
    return ECM(C, random_state=0).fit(X)


def test_masses_are_the_paper_s_on_the_sets_among_the_eight_nearest(model):
    objects = np.vstack([X[:300], X[:3] * 9, model.cluster_centers_.mean(axis=0) + 1e-3])
    sets, centers = model.focal_sets_, model.cluster_centers_
    full, costs = naive_masses(objects, centers, sets, model.alpha_, model.beta_, model.delta_)
    far = cdist(objects, centers).argsort().argsort() >= 8
    expected = full * (~(far @ sets.T) | sets.all(axis=1))
    expected /= expected.sum(axis=1, keepdims=True)
    partition = model.predict_mass(objects)
    assert_allclose(partition.mass, expected, atol=1e-9)
    assert_array_equal(partition.labels()[:-1], (expected @ sets).argmax(axis=1)[:-1])
    assert -model.score(objects) == pytest.approx((expected**model.beta_ * costs).sum())
    found = partition.to_frame()
    assert found["status"].tolist()[-4:] == ["outlier"] * 3 + ["ambiguous"]
    assert found["clusters"].iloc[-1] == "all"
    assert (
        np.mean(sets.sum(axis=1)[full.argmax(axis=1)] == sets.sum(axis=1)[expected.argmax(axis=1)])
        > 0.98
    )


def test_the_fit_is_as_good_as_k_means(model):
    theirs = KMeans(C, random_state=0).fit(X).inertia_
    assert np.square(model.transform(X).min(axis=1)).sum() < 1.003 * theirs
    assert model.criterion_ == pytest.approx(-model.score(X))
    assert (np.diff(np.bincount(model.transform(X).argmin(axis=1))) <= 2).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_way_to_ask_gives_the_same_labels(dtype, tmp_path):
    given = X.astype(dtype)
    model = ECM(C, random_state=0).fit(given)
    lazy = ECM(C, random_state=0).fit(da.from_array(given, (777, -1)))
    evdist.save(model, tmp_path)
    for other in model, lazy, evdist.load(tmp_path), pickle.loads(pickle.dumps(model)):
        assert_array_equal(other.predict(given), model.labels_)
    assert_array_equal(lazy.labels_, model.labels_)
    assert [model.predict(given[[row]])[0] for row in range(99)] == model.labels_[:99].tolist()
    pd.testing.assert_frame_equal(lazy.partition_.summary(), model.partition_.summary())


@pytest.mark.parametrize("lazy", [False, True])
def test_a_stored_partition_holds_a_few_numbers_an_object(model, lazy, tmp_path):
    partition = model.predict_mass(da.from_array(X, (999, -1)) if lazy else X)
    evdist.save(partition, tmp_path)
    assert sum(path.stat().st_size for path in tmp_path.glob("*/*/mass/*")) < 17 * 8 * len(X)
    for copy in evdist.load(tmp_path), pickle.loads(pickle.dumps(model.partition_)):
        assert_array_equal(copy.mass, model.partition_.mass)
        assert_array_equal(copy.labels(), model.labels_)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_units_change_no_label(model, unit):
    assert_array_equal(ECM(C, random_state=0).fit(X * unit).labels_, model.labels_)


def test_passes_follow_a_sample_that_is_too_small(monkeypatch):
    monkeypatch.setattr(fitting, "SAMPLE_ROWS", 0)
    monkeypatch.setattr(fitting, "MOST_SAMPLE_VALUES", 20 * C * 24)
    model = ECM(C, random_state=0).fit(BLOBS)
    assert adjusted_rand_score(TRUTH, model.labels_) == 1
    assert_allclose(model.cluster_centers_, pd.DataFrame(BLOBS).groupby(model.labels_).mean())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"metric": "cosine"},
        {"focal_sets": "simple"},
        {"focal_sets": "informative"},
        {"focal_sets": [[0, 1], [5, 9]]},
        {"outlier_share": 0.01},
        {"delta": 20.0, "n_init": 2},
        {"tol": 1e-6},
        {"beta": 1.1},
        {"init": np.array([BLOBS[blob == TRUTH][0] for blob in range(C)])},
    ],
    ids=lambda options: next(iter(options)),
)
def test_options(options):
    model = ECM(C, random_state=0, **options).fit(BLOBS)
    assert adjusted_rand_score(TRUTH, model.labels_) > 0.99
    assert model.partition_.outliers().mean() == pytest.approx(
        options.get("outlier_share", 0), abs=0.003
    )
    assert_allclose(model.partition_.mass.sum(axis=1), 1)


def test_other_input():
    holes = np.where(np.eye(*BLOBS.shape), np.nan, BLOBS)
    holes[30] = np.nan
    stream = ECM(C, random_state=0)
    for batch in np.array_split(BLOBS, 3):
        stream.partial_fit(batch)
    with_holes = ECM(C, missing="ignore", random_state=0).fit(holes).labels_
    hinted = ECM(C, random_state=0).fit(BLOBS, cannot_link=[np.flatnonzero(TRUTH == 0)[:2]])
    wide = scipy.sparse.csr_array(np.pad(BLOBS, [(0, 0), (0, 300)]))
    others = FCM(C, random_state=0).fit(BLOBS), ECM(C, random_state=0).fit(wide), hinted
    for labels in with_holes, stream.predict(BLOBS), *(own.labels_ for own in others):
        assert adjusted_rand_score(TRUTH, labels) > 0.98
    assert with_holes[30] == -1
    assert not len(hinted.violated_)


def test_weights_decide_where_the_prototypes_go():
    rows = np.random.default_rng(0).random((8000, 2))
    model = ECM(C, random_state=0).fit(rows, sample_weight=np.where(rows[:, 0] < 0.5, 81, 1))
    # In the plane, their density follows the root of the weight.
    assert np.mean(model.cluster_centers_[:, 0] < 0.5) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("seed", range(8))
def test_noise_and_copies_take_no_prototype(seed):
    rows = BLOBS.copy()
    rows[:100] = np.random.default_rng(0).uniform(-40, 40, (100, 24))
    rows[100] = -9999
    model = ECM(C, random_state=seed).fit(np.vstack([rows, np.tile(rows[-1], (3000, 1))]))
    assert adjusted_rand_score(TRUTH[101:], model.labels_[101:5000]) == 1
    assert model.partition_.outliers()[:101].all()


@pytest.mark.slow
def test_a_hundred_thousand_clusters_need_no_square_table():
    rows = np.random.default_rng(0).normal(size=(100_500, 16)).astype(np.float32)
    model = ECM(100_000, init=rows[:100_000], max_iter=1, random_state=0)
    tracemalloc.start()
    summary = model.set_params(max_iter=2).fit(rows).partition_.summary()
    assert model.transform(rows[:2]).argmin(axis=1).tolist() == [0, 1]
    assert "ECM" in model._repr_html_()
    assert len(model.partition_.suggest_pairs(5)) == 5
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**30
    assert summary["size"].sum() == len(rows)
    assert np.mean(model.labels_[:100_000] == np.arange(100_000)) > 0.99


def test_on_a_cluster_the_prototypes_travel_as_one_key(client):
    rows = np.tile(X, 20).astype(np.float32)
    lazy = ECM(200, tol=1.0, random_state=0).fit(da.from_array(rows, (1000, -1)))
    here = ECM(200, tol=1.0, random_state=0).fit(rows)
    assert adjusted_rand_score(here.labels_, lazy.labels_.compute()) > 0.999
    assert sum("function" in str(key) for key in lazy.labels_.dask) >= 1


@pytest.mark.parametrize("options", [{}, {"delta": 25.0}, {"metric": "cosine"}], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_small_clusters_in_many_dimensions_are_all_found(seed, options):
    rows, truth = make_blobs(6000, 384, centers=500, random_state=seed)
    model = ECM(500, random_state=seed, **options).fit(rows.astype(np.float32))
    assert adjusted_rand_score(truth, model.labels_) == 1
    assert model.partition_.outliers().mean() < 0.002


@pytest.mark.parametrize("rows", [np.repeat(np.eye(2), 500, 0), np.ones((1000, 8))])
def test_few_distinct_rows_get_a_warning(rows):
    with pytest.warns(ConvergenceWarning, match="distinct objects"):
        model = ECM(200, random_state=0).fit(rows)
    assert_array_equal(model.cluster_centers_[model.labels_], rows)


def test_suggested_pairs_are_those_of_the_same_masses_as_a_table(model):
    table = evdist.CredalPartition(model.partition_.mass, model.focal_sets_)
    assert_array_equal(model.partition_.suggest_pairs(20), table.suggest_pairs(20))
