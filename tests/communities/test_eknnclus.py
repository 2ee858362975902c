import pickle

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import evdist
from benchmarks import real_sets
from evdist import EKNNClus
from evdist.blocks import core, gather
from evdist.neighbors import NeighborGraph, neighbor_graph

CENTERS = [[0, 0], [7, 0], [0, 7], [7, 7]]
X, Y = make_blobs(1200, centers=CENTERS, random_state=0)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(core, "BLOCK_ROWS", 300)


def weight_by_cluster(rows, labels, k, quantile, power):
    """The paper's formulas, on all the distances."""
    matrix = cdist(rows, rows) + np.diag(np.full(len(rows), np.inf))
    near = np.argsort(matrix, axis=1)[:, :k]
    powers = np.take_along_axis(matrix, near, axis=1) ** power
    alpha = np.maximum(np.exp(-powers / np.quantile(powers, quantile)), 1e-6)
    return np.einsum("ik,ikc->ic", -np.log(1 - alpha), np.eye(labels.max() + 1)[labels[near]])


@given(st.integers(2, 20), st.floats(0.2, 1), st.sampled_from([0.5, 1, 2]), st.integers(0, 99))
def test_labels_are_a_fixed_point_with_the_papers_masses(k, quantile, power, seed):
    rows = make_blobs(80, centers=CENTERS, random_state=seed)[0]
    model = EKNNClus(k, quantile=quantile, power=power, n_init=2, random_state=seed).fit(rows)
    totals = weight_by_cluster(rows, model.labels_, k, quantile, power)
    np.testing.assert_allclose(totals.max(axis=1), totals[np.arange(80), model.labels_])
    assert model.criterion_ == pytest.approx(totals.max(axis=1).sum() / 2)
    expected = np.column_stack([np.zeros(80), np.expm1(totals), np.ones(80)])
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.partition_.mass, expected, atol=1e-9)
    np.testing.assert_array_equal(model.predict(rows), model.labels_)


def test_the_results_of_r(shared):
    reference = shared("reference/eknnclus.json")
    rows = shared("data/fourclass.csv").drop(columns="label")
    model = EKNNClus(60, power=2, init=reference["labels"]).fit(rows)
    np.testing.assert_array_equal(model.labels_, reference["labels"])
    np.testing.assert_array_equal(model.partition_.focal_sets, reference["focal_sets"])
    np.testing.assert_allclose(model.partition_.mass, reference["mass"], atol=1e-9)
    assert model.criterion_ == pytest.approx(reference["criterion"])


def test_s2_has_fifteen_clusters(shared):
    assert EKNNClus(random_state=0).fit(shared("data/s2.csv")).n_clusters_ == 15


@pytest.mark.parametrize("in_order", [False, True])
def test_coarse_to_fine_on_the_centres_of_s2(shared, in_order):
    labels = shared("data/shapes.npz")["sipu_s2.labels"][0]
    centers = shared("data/s2.csv").groupby(labels).mean().to_numpy()
    rows, truth = make_blobs(
        150_000, centers=centers, cluster_std=0.15, shuffle=not in_order, random_state=0
    )
    model = EKNNClus(random_state=0).fit(rows)
    assert (model.n_clusters_, model.n_neighbors_) == (15, 15)
    assert adjusted_rand_score(truth, model.labels_) >= 0.96


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("options", "remote"), [({"sample_size": 400}, True), ({"n_neighbors": 40}, False)]
)
def test_neither_chunks_nor_workers_change_the_result(request, monkeypatch, options, remote):
    options = {"n_init": 1, "random_state": 0, **options}
    expected = EKNNClus(**options).fit(X)
    if remote:
        request.getfixturevalue("client")
    in_memory = EKNNClus(**options).fit(X)
    assert isinstance(in_memory.labels_, np.ndarray)
    monkeypatch.setattr(gather, "SHARED_VALUES", 0)
    lazy = da.from_array(X, ((1, 0, 700, 499), 2))
    model = EKNNClus(**options).fit(lazy)
    assert model.labels_.chunks[0] == lazy.chunks[0]
    for labels in (in_memory.labels_, model.labels_, model.predict(X), in_memory.predict(lazy)):
        np.testing.assert_array_equal(labels, expected.labels_)
    assert model.criterion_ == pytest.approx(expected.criterion_)


@pytest.mark.usefixtures("small_blocks")
def test_pairs_across_blocks_stop_swapping_labels():
    partners = (np.arange(600)[:, None] + 300) % 600
    model = EKNNClus(n_init=1, random_state=0).fit(NeighborGraph(partners, np.ones((600, 1))))
    assert model.n_clusters_ == 300
    np.testing.assert_array_equal(model.labels_[:300], model.labels_[300:])


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("block_rows", [1, 7, 1000])
def test_labels_that_chase_each_other_round_a_ring_come_to_rest(monkeypatch, block_rows):
    monkeypatch.setattr(core, "BLOCK_ROWS", block_rows)
    ring = NeighborGraph((np.arange(40)[:, None] + 1) % 40, np.ones((40, 1)))
    model = EKNNClus(init=np.arange(40) // 20, random_state=0).fit(ring)
    assert model.n_iter_ < 100


def test_threads_read_many_starting_labels_at_once(monkeypatch):
    monkeypatch.setattr(core, "BLOCK_ROWS", 25_000)
    pairs = np.arange(200_000) // 2
    graph = NeighborGraph((np.arange(len(pairs)) ^ 1)[:, None], np.ones((len(pairs), 1)))
    with dask.config.set(num_workers=8):
        labels = EKNNClus(init=pairs * 7, random_state=0).fit(graph).labels_
    np.testing.assert_array_equal(pd.factorize(labels)[0], pairs)


def test_running_out_of_sweeps_warns():
    with pytest.warns(ConvergenceWarning):
        EKNNClus(50, max_iter=1, n_init=1).fit(X)


@pytest.mark.parametrize("rows", [np.ones((300, 2)), X[Y == 0]], ids=["identical", "one blob"])
def test_a_single_cluster(rows):
    model = EKNNClus(200, random_state=0).fit(rows)
    assert model.n_clusters_ == 1
    np.testing.assert_array_equal(model.partition_.plausibility(), 1)
    np.testing.assert_array_equal(model.predict(X), 0)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("n_rows", [600, 4000])
def test_clusters_much_larger_than_k_are_not_cut(count, n_rows):
    rows, truth = make_blobs(n_rows, centers=CENTERS[:count], random_state=0)
    model = EKNNClus(n_init=2, sample_size=3000, random_state=0).fit(rows)
    assert model.n_clusters_ == count
    assert adjusted_rand_score(truth, model.labels_) > 0.99


def test_the_overlapping_clusters_of_fourclass_are_not_joined(shared):
    assert EKNNClus(random_state=0).fit(shared("data/fourclass.csv").iloc[:, :2]).n_clusters_ == 4


def test_one_crowd_of_duplicates_does_not_keep_clusters_cut():
    rows, truth = make_blobs(4000, centers=CENTERS[:3], random_state=0)
    rows[:60], truth[:60] = CENTERS[0], 0
    model = EKNNClus(n_init=1, random_state=0).fit(rows)
    assert adjusted_rand_score(truth, model.labels_) > 0.99


def test_duplicates_weigh_finitely():
    rows = np.vstack([np.repeat(np.array(CENTERS, float), 1500, axis=0), X[:100]])
    model = EKNNClus(sample_size=500, random_state=0).fit(rows)
    assert model.n_clusters_ == 4
    assert np.isfinite(model.criterion_)
    np.testing.assert_allclose(model.partition_.mass.sum(axis=1), 1)


def test_thousands_of_clusters_are_held_by_entries():
    rows = np.random.default_rng(0).random((30_000, 2))
    model = EKNNClus(4, random_state=0).fit(rows)
    assert model.n_clusters_ > 2500
    assert model.partition_._rows.blocks().compute().mass.shape[1] <= 5
    assert len(model.partition_.summary()) >= model.n_clusters_


def test_given_labels_of_any_type_are_mended():
    noisy = np.where(np.arange(1200) % 10, Y, 0)
    model = EKNNClus(init=da.from_array(np.array(list("wxyz"))[noisy], 500)).fit(X)
    assert np.mean(model.labels_ == Y) > 0.99
    assert isinstance(model.labels_, np.ndarray)


def test_a_graph_or_a_matrix_gives_the_same_clusters():
    expected = EKNNClus(random_state=0, n_init=2).fit(X)
    matrix = EKNNClus(random_state=0, n_init=2, metric="precomputed").fit(cdist(X, X))
    np.testing.assert_array_equal(matrix.labels_, expected.labels_)
    np.testing.assert_array_equal(matrix.predict(cdist(X + 1, X)), expected.predict(X + 1))
    wide = EKNNClus(random_state=0, n_init=2).fit(neighbor_graph(X, 150))
    np.testing.assert_array_equal(wide.labels_, expected.labels_)
    narrow = EKNNClus(random_state=0, n_init=2).fit(neighbor_graph(X, 10))
    assert (narrow.n_clusters_, narrow.n_neighbors_) == (4, 10)


def test_saving_and_pickling(tmp_path):
    model = EKNNClus(sample_size=400, random_state=0).fit(da.from_array(X, (500, 2)))
    evdist.save(model, tmp_path / "model")
    evdist.save(model.partition_, tmp_path / "partition")
    for restored in (evdist.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(
            restored.predict_mass(X + 1).mass, model.predict_mass(X + 1).mass
        )
    np.testing.assert_array_equal(evdist.load(tmp_path / "partition").labels(), model.labels_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_neighbors": 1200}, "needs 1201 objects"),
        ({"init": Y[:-1]}, "init has 1199 rows"),
        ({"init": np.where(Y, Y, np.nan)}, "missing label"),
        ({"init": "sample", "metric": "precomputed"}, "needs dense rows"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        EKNNClus(**options).fit(X)


def test_a_hundred_clusters_and_a_rare_one():
    centers = [*(6 * np.array(list(np.ndindex(10, 10)))), (70, 70)]
    rows, truth = make_blobs([300] * 100 + [60], centers=centers, random_state=0)
    for size in (2**16, 15_000):
        model = EKNNClus(sample_size=size, random_state=0).fit(rows)
        assert model.n_clusters_ == 101
        assert adjusted_rand_score(truth, model.labels_) > 0.97


@pytest.mark.parametrize(("width", "count"), [(2, 20), (2, 80), (10, 30), (10, 100)])
def test_a_cluster_that_is_too_rare_for_the_sample_is_found(width, count):
    centers = np.vstack([10 * np.eye(3, width), np.full(width, -10)])
    for seed in range(3):
        rows, truth = make_blobs([3000] * 3 + [count], centers=centers, random_state=seed)
        model = EKNNClus(sample_size=600, random_state=seed).fit(rows)
        assert model.n_clusters_ == 4
        assert adjusted_rand_score(truth == 3, model.labels_ == model.labels_[truth == 3][0]) == 1


def test_the_default_masses_say_who_is_between_and_who_is_outside():
    rows, truth = make_blobs(3000, centers=[[0, 0], [5, 0], [0, 5]], random_state=0)
    model = EKNNClus(random_state=0).fit(np.vstack([rows, [[30, 30]]]))
    status, wrong = (
        model.partition_.to_frame()["status"],
        real_sets.wrong(model.labels_[:-1], truth),
    )
    assert status.iloc[-1] == "outlier"
    assert wrong[status[:-1] == "ambiguous"].mean() > 10 * wrong[status[:-1] == "sure"].mean()
    np.testing.assert_allclose(model.predict_mass(rows).mass, model.partition_.mass[:-1], atol=1e-6)
    assert model.predict_mass([[2.5, 0], [-20, 0]]).to_frame()["status"].tolist() == [
        "ambiguous",
        "outlier",
    ]


@pytest.mark.parametrize("seed", range(3))
def test_the_values_of_a_count_are_no_clusters(seed):
    counts = np.random.default_rng(seed).poisson(3, (2000, 1))
    with pytest.warns(UserWarning, match="distinct ones|Found no structure"):
        assert EKNNClus(random_state=seed).fit(counts).n_clusters_ == 1


@pytest.mark.parametrize("lazy", [False, True])
def test_near_copies_form_no_clusters(lazy):
    rows, truth = make_blobs(600, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    copies = np.repeat(rows, 8, axis=0) + 1e-4 * np.random.default_rng(0).normal(size=(4800, 2))
    model = EKNNClus(random_state=0).fit(da.from_array(copies, (1000, 2)) if lazy else copies)
    labels = np.asarray(model.labels_)
    assert adjusted_rand_score(np.repeat(truth, 8), labels) == 1
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(copies), labels)
    assert model.predict_mass(rows + 0.1).outliers().mean() < 0.02


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_default_moves_only_the_borders_of_graph_clustering(metric):
    rows = make_blobs(1500, 6, centers=5, cluster_std=3, random_state=0)[0]
    options = {"metric": metric, "whiten": False, "random_state": 0}
    model, start = EKNNClus(**options).fit(rows), evdist.GraphClustering(**options).fit(rows)
    assert model.n_clusters_ == start.n_clusters_
    assert np.mean(model.labels_ == start.labels_) > 0.97
    matrix = cdist(rows, rows, metric) + np.diag(np.full(len(rows), np.inf))
    near = np.argsort(matrix, axis=1)[:, :15]
    distances = np.take_along_axis(matrix, near, axis=1)
    weights = -np.log(1 - np.exp(-distances / np.quantile(distances, 0.9)))
    together = model.labels_[near] == model.labels_[:, None]
    assert model.criterion_ == pytest.approx(weights[together].sum() / 2)


@pytest.mark.parametrize("options", [{}, {"init": "sample", "n_neighbors": 10}])
def test_a_sample_of_a_graph_is_that_of_its_rows(options):
    model = EKNNClus(sample_size=400, whiten=False, random_state=0, **options)
    expected = model.fit(X).labels_
    assert adjusted_rand_score(Y, expected) > 0.99
    np.testing.assert_array_equal(model.fit(neighbor_graph(X, 15)).labels_, expected)
