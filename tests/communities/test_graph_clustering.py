import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.neighbors import kneighbors_graph

import evdist
from benchmarks import real_sets
from benchmarks.harness import SHARED_DATA
from evdist import GraphClustering
from evdist.communities import driver
from evdist.neighbors import NeighborGraph, neighbor_graph
from tests.communities import naive
from tests.helpers import nothing_computed

DIGITS, DIGIT = load_digits(return_X_y=True)
BLOBS, BLOB = make_blobs(900, 8, centers=6, random_state=0)
real = pytest.mark.skipif(not SHARED_DATA.exists(), reason="the real sets are absent")


def fitted(X, *arguments, **options):
    return GraphClustering(*arguments, **{"random_state": 0, **options}).fit(X)


@pytest.fixture(scope="module")
def digits():
    return fitted(DIGITS)


def test_digits(digits):
    assert 10 <= digits.n_clusters_ <= 14
    assert adjusted_rand_score(DIGIT, digits.labels_) > 0.82
    status, wrong = digits.partition_.to_frame()["status"], real_sets.wrong(digits.labels_, DIGIT)
    assert np.mean(status == "sure") > 0.6
    assert wrong[status == "ambiguous"].mean() > 2 * wrong[status == "sure"].mean()
    assert (np.diff(np.bincount(digits.labels_)) <= 0).all()


@pytest.mark.parametrize("d", [2, 3, 10, 50])
@pytest.mark.parametrize("n", [400, 4000])
@pytest.mark.parametrize("draw", ["standard_normal", "random"])
def test_one_cloud_is_one_cluster(draw, n, d):
    model = fitted(getattr(np.random.default_rng(d), draw)((n, d)))
    assert model.n_clusters_ == 1
    assert model.partition_.outliers().mean() < 0.02
    assert model.cut(3).n_clusters_ == 3


@pytest.mark.parametrize("size", [10, 60])
def test_a_hundred_blobs(size):
    X, y = make_blobs(100 * size, 16, centers=100, random_state=0)
    assert adjusted_rand_score(y, fitted(X).labels_) == 1


@pytest.mark.parametrize("d", [2, 5, 20])
def test_ten_times_the_rows_give_the_same_clusters(d):
    centers = 6 * np.pad([[k // 3, k % 3] for k in range(6)], [(0, 0), (0, d - 2)])
    for n in (2000, 20_000):
        X, y = make_blobs(n, centers=centers, random_state=0)
        model = fitted(X)
        assert model.n_clusters_ == 6
        assert adjusted_rand_score(y, model.labels_) > 0.97


def test_repeated_rows_give_about_the_same_clusters(digits):
    rows = np.repeat(np.arange(1797), np.random.default_rng(0).integers(1, 10, 1797))
    model = fitted(DIGITS[rows])
    assert adjusted_rand_score(model.labels_, digits.labels_[rows]) > 0.9
    assert_array_equal(model.predict(DIGITS)[rows], model.labels_)
    assert_array_equal(model.cut(5).predict(DIGITS)[rows], model.cut(5).labels_)


def test_one_row_that_repeats_changes_nothing(digits):
    model = fitted(DIGITS[np.append(np.arange(1797), [7] * 5000)])
    assert_array_equal(model.partition_.mass[:1797], digits.partition_.mass)


def test_near_copies_do_not_collapse_the_clusters():
    X = np.repeat(DIGITS, 2, axis=0) + np.random.default_rng(0).normal(0, 1e-3, (3594, 64))
    assert adjusted_rand_score(np.repeat(DIGIT, 2), fitted(X).labels_) > 0.75


@pytest.mark.parametrize(("n", "count"), [(12, 3), (500, 100)])
def test_a_given_number_of_tiny_clusters(n, count):
    X, y = make_blobs(n, 10, centers=count, cluster_std=0.05, random_state=0)
    assert adjusted_rand_score(y, fitted(X, count).labels_) == 1


def test_small_groups_beside_a_large_one_are_clusters_but_strays_are_not():
    X, y = make_blobs([3000] + [12] * 20, 8, cluster_std=0.5, random_state=0)
    assert adjusted_rand_score(y, fitted(X, min_cluster_size=10).labels_) == 1
    cloud = np.random.default_rng(0).normal(size=(3000, 20))
    assert fitted(cloud, min_cluster_size=1).n_clusters_ == 1


def test_a_higher_resolution_gives_more_clusters():
    counts = [fitted(DIGITS, resolution=value).n_clusters_ for value in (1, 10, 30, 50, 100)]
    assert (np.diff(counts) > 0).all()


def test_the_scores_show_a_better_level_than_the_given_one():
    levels = fitted(BLOBS, 3).levels_.set_index("n_clusters")
    assert levels["score"].idxmax() == 6
    assert np.isnan(levels["resolution"][3])


def test_rounding_changes_no_prediction():
    model = fitted(DIGITS / 7)
    assert_array_equal(model.predict((DIGITS / 7).astype(np.float32)), model.labels_)


def test_as_many_new_objects_are_not_the_fitted_ones():
    model = fitted(graph := kneighbors_graph(BLOBS, 15, mode="distance"))
    order = np.argsort((BLOB + 1) % 6, kind="stable")[np.argsort(np.argsort(BLOB, kind="stable"))]
    assert not graph[order].diagonal().any()
    assert_array_equal(model.predict(graph[order]), model.labels_[order])


def test_clusters_of_unlike_size_and_density():
    X, y = make_blobs([3000, 600, 60, 25], 10, cluster_std=[0.1, 1, 0.3, 0.3], random_state=0)
    for model in (fitted(X), fitted(X, 4)):
        assert adjusted_rand_score(y, model.labels_) == 1
        assert model.partition_.outliers().mean() < 0.02


def test_the_levels_are_nested_and_the_best_is_chosen(digits):
    levels = digits.levels_
    assert levels["n_clusters"].iloc[0] == 1
    assert (np.diff(levels["n_clusters"]) > 0).all()
    assert levels["score"][levels["chosen"]].item() > 0.9 * levels["score"].max()
    assert levels["chosen"][levels["suggested"]].tolist() == [False, True, False]
    assert levels["n_clusters"][levels["chosen"]].item() == digits.n_clusters_
    coarser = np.zeros(1797, int)
    for count in sorted({*levels["n_clusters"], 7, 33}):
        other = digits.cut(n_clusters=count)
        row, sizes = other.levels_[other.levels_["chosen"]].iloc[0], np.bincount(other.labels_)
        assert other.n_clusters == other.n_clusters_ == row["n_clusters"] == len(sizes) == count
        assert (row["smallest"], row["largest"]) == (sizes.min(), sizes.max())
        assert naive.nested(other.labels_, coarser)
        coarser = other.labels_
    assert digits.n_clusters == "auto"
    assert_array_equal(digits.cut(digits.n_clusters_).partition_.mass, digits.partition_.mass)


def test_the_modularity_of_the_levels():
    model, weights = fitted(BLOBS), naive.weights_of(BLOBS)
    for count, modularity in model.levels_[["n_clusters", "modularity"]].itertuples(index=False):
        expected = naive.modularity(weights, model.cut(count).labels_, 1)
        assert modularity == pytest.approx(expected, abs=1e-6)


def test_a_cut_needs_no_search_and_outlives_the_fit(monkeypatch, tmp_path):
    table = pd.DataFrame(BLOBS, index=np.arange(900) * 2).add_prefix("x")
    model, lazy = fitted(table), fitted(da.from_array(BLOBS, (400, -1)))
    evdist.save(model, tmp_path)
    monkeypatch.delattr(driver, "coarsen")
    expected = model.cut(9)
    assert expected.partition_.to_frame().index.equals(table.index)
    assert_array_equal(expected.predict(table), expected.labels_)
    for other in (evdist.load(tmp_path), pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(other.levels_, model.levels_)
        assert_array_equal(other.cut(9).partition_.mass, expected.partition_.mass)
    other = lazy.cut(9)
    with nothing_computed():
        assert other.labels_.chunks == ((400, 400, 100),)
    assert_array_equal(other.labels_.compute(), expected.labels_)


@pytest.mark.parametrize("count", [1, 2, 6, 10, 40, 200])
def test_a_number_of_clusters_is_obeyed(count):
    model = fitted(BLOBS, count)
    assert model.n_clusters_ == len(np.unique(model.labels_)) == count
    assert naive.nested(*[BLOB, model.labels_][:: 1 if count <= 6 else -1])


def test_separate_parts_merge_by_their_distance():
    X, y = make_blobs(400, centers=[[0, 0], [30, 0], [300, 0], [340, 0]], random_state=0)
    assert adjusted_rand_score(y // 2, fitted(X, 2).labels_) == 1
    assert adjusted_rand_score(np.maximum(y, 1), fitted(X).cut(3).labels_) == 1
    graph = kneighbors_graph(X, 15, mode="distance")
    with pytest.raises(ValueError, match="has 4 parts with no edge"):
        fitted(graph, 2)
    assert fitted(graph, 1).n_clusters_ == 1


def test_without_refits_masses_are_those_of_walks():
    X = make_blobs(300, centers=[[0, 0], [4, 0], [2, 3.5]], random_state=0)[0]
    model, distances = fitted(X, 3, n_refits=0), cdist(X, X) + np.diag(np.full(300, np.inf))
    ordered, labels, partition = np.sort(distances, axis=1), model.labels_, model.partition_
    steps = np.minimum((2 * ordered[:, [4]] / distances) ** 2, 1) * (distances <= ordered[:, [14]])
    inside = steps / steps.sum(axis=1, keepdims=True) * (labels[:, None] == labels)
    stays = np.linalg.matrix_power(inside, 3).sum(axis=1)
    table = partition.to_frame()
    assert_allclose(table["belief"], stays**3 * (1 - table["empty_mass"]), atol=1e-3)
    assert_allclose(partition.mass.sum(axis=1), 1)
    assert_allclose(table["plausibility"], partition.plausibility().max(axis=1))
    between = model.predict_mass([[2, -0.7], [-1, -1], [50, 50]]).to_frame()
    assert between["status"].tolist() == ["ambiguous", "sure", "outlier"]
    assert between["clusters"][0] == "{{{}, {}}}".format(*sorted(model.predict([[0, 0], [4, 0]])))


def test_fitted_objects_are_predicted_as_they_were_fitted():
    for metric in ("euclidean", "cosine", "manhattan"):
        model = fitted(BLOBS, 9, metric=metric)
        assert_allclose(model.predict_mass(BLOBS).mass, model.partition_.mass, atol=1e-12)
    model = fitted(DIGITS[::2])
    classes = pd.crosstab(model.labels_, DIGIT[::2]).idxmax(axis=1)
    assert np.mean(classes[model.predict(DIGITS[1::2])].to_numpy() == DIGIT[1::2]) > 0.8
    assert model.predict(DIGITS[:0]).shape == (0,)


def test_thousands_of_clusters_stay_sparse():
    X, y = make_blobs(40_000, 8, centers=2000, cluster_std=0.1, random_state=0)
    model = fitted(X)
    assert adjusted_rand_score(y, model.labels_) > 0.999
    assert len(pickle.dumps(model.partition_)) < 100 * len(X)
    assert model.partition_.summary()["size"].sum() == len(X)


@pytest.mark.parametrize(("size", "attached"), [(8, True), (20, False)])
def test_a_group_below_the_least_size_is_outlying(size, attached):
    X, y = make_blobs([300, 300, size], centers=[[0, 0], [20, 0], [0, 20]], random_state=0)
    assert fitted(X, min_cluster_size=size).n_clusters_ == 3
    model = fitted(X, min_cluster_size=size + 1)
    assert model.n_clusters_ == 2
    assert (model.partition_.mass_of([])[y == 2] == 1).all()
    assert model.partition_.outliers()[y < 2].mean() < 0.02
    assert set(model.labels_[y == 2]) == {model.predict([[0, 0]])[0] if attached else -1}
    assert model.predict_mass([[0, 20]]).outliers().all()


def test_graphs_of_every_kind_give_the_same_partition():
    expected, graph = fitted(BLOBS, 9), neighbor_graph(BLOBS, 20)
    sparse = kneighbors_graph(BLOBS, 15, mode="distance")
    with_itself = kneighbors_graph(BLOBS, 16, mode="distance", include_self=True)
    bare = NeighborGraph(graph.indices, graph.distances)
    for X, metric in [
        (graph, "euclidean"),
        (bare, "euclidean"),
        (sparse, "euclidean"),
        (scipy.sparse.coo_array(with_itself), "precomputed"),
        (cdist(BLOBS, BLOBS), "precomputed"),
    ]:
        model = fitted(X, 9, metric=metric)
        assert_allclose(model.partition_.mass, expected.partition_.mass, atol=1e-4)
        assert_array_equal(model.predict(X), model.labels_)
    new = scipy.sparse.csr_array(cdist(BLOBS[:50] + 0.01, BLOBS))
    assert_array_equal(fitted(sparse, 9).predict(new), expected.predict(BLOBS[:50] + 0.01))


def test_isolated_objects_and_rows_of_any_length():
    graph = kneighbors_graph(BLOBS, 12, mode="distance")
    graph.data[np.random.default_rng(0).random(graph.nnz) < 0.2] = 0
    graph.eliminate_zeros()
    model = fitted(scipy.sparse.block_diag([graph, scipy.sparse.csr_array((3, 3))]))
    assert adjusted_rand_score(BLOB, model.labels_[:900]) == 1
    assert model.labels_[900:].tolist() == [-1] * 3
    assert model.partition_.outliers()[900:].all()
    assert model.predict(scipy.sparse.csr_array((2, 903))).tolist() == [-1, -1]


@settings(max_examples=60)
@given(st.integers(2, 30), st.integers(1, 20), st.sampled_from([0, 1, 3]), st.integers(0, 999))
@pytest.mark.filterwarnings("ignore:.*(distance 0|distinct ones)")
def test_a_few_objects_always_get_an_answer(n, n_neighbors, spread, seed):
    X = np.random.default_rng(seed).normal(0, spread, (n, 2)).round()
    model = fitted(X, n_neighbors=n_neighbors)
    assert_allclose(model.partition_.mass.sum(axis=1), 1)
    assert model.labels_.max() + 1 == model.n_clusters_
    assert_array_equal(model.predict(X), model.labels_)
    assert spread or model.n_clusters_ == 1


def test_fewer_objects_than_neighbours():
    X, y = make_blobs(10, centers=[[0, 0], [50, 0]], random_state=0)
    assert adjusted_rand_score(y, fitted(X).labels_) == 1


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (BLOBS, {"n_clusters": 3, "resolution": 1}, "not both"),
        (BLOBS[:5], {"n_clusters": 6}, "n_clusters=6 needs 6 distinct objects"),
        (BLOBS, {"n_clusters": 10, "min_cluster_size": 100}, "needs 1,000 distinct objects"),
        (BLOBS, {"min_cluster_size": 200}, "largest connected group has 150"),
        (BLOBS, {"n_clusters": 8, "min_cluster_size": 100}, "finest level has 6 clusters"),
        (np.ones((50, 3)), {"n_clusters": 2}, "needs 2 distinct objects"),
        (BLOBS[:1], {}, "n_samples = 1"),
        (scipy.sparse.csr_array((9, 9)), {}, "no object has a neighbour"),
        (scipy.sparse.eye_array(9), {"metric": "precomputed"}, "similarities"),
        (scipy.sparse.eye_array(9, 5), {"metric": "precomputed"}, "must be square"),
        (-scipy.sparse.eye_array(9, k=1), {}, "row 0 of X has the distance -1"),
    ],
)
def test_errors_name_the_cause(X, options, message):
    with pytest.raises(ValueError, match=message):
        fitted(X, **options)


def test_errors_of_a_cut(digits):
    with pytest.raises(NotFittedError):
        GraphClustering().cut(2)
    for count in (0, 2.5, "auto", True):
        with pytest.raises(ValueError, match="positive integer"):
            digits.cut(count)
    with pytest.raises(ValueError, match=f"finest level has {digits.levels_['n_clusters'].max()}"):
        digits.cut(1000)


@pytest.mark.parametrize("stage", ["driver.coarsen", "refits._pool"])
@pytest.mark.parametrize("blockwise", [False, True])
def test_an_interrupted_fit_goes_on(stage, blockwise, request, monkeypatch, tmp_path):
    if blockwise:
        request.getfixturevalue("in_blocks")
    expected = GraphClustering(9, random_state=0).fit(BLOBS)

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(f"evdist.communities.{stage}", interrupt)
        with pytest.raises(KeyboardInterrupt):
            GraphClustering(9, random_state=0).fit(BLOBS, checkpoint=tmp_path)
    monkeypatch.setattr("evdist.neighbors.nodes.build_graph", interrupt)
    if stage != "driver.coarsen":
        monkeypatch.setattr(driver, "coarsen", interrupt)
    for X in (da.from_array(BLOBS, (400, -1)), BLOBS):
        model = GraphClustering(9, random_state=0).fit(X, checkpoint=tmp_path)
        assert_array_equal(model.partition_.mass, expected.partition_.mass)
        monkeypatch.setattr(driver, "coarsen", interrupt)


@pytest.mark.parametrize("count", [200, 400])
def test_much_noise_among_embeddings_is_no_cluster(count):
    for seed in range(3):
        draws = np.random.default_rng(seed)
        topics = make_blobs(2000, 6, centers=10, cluster_std=1.5, random_state=seed)[0]
        X = np.vstack([topics @ draws.normal(size=(6, 64)), draws.normal(size=(count, 64))])
        outliers = fitted(X / np.linalg.norm(X, axis=1, keepdims=True)).partition_.outliers()
        assert outliers[2000:].mean() > 0.9
        assert outliers[:2000].mean() < 0.05


@real
def test_banking_with_strays():
    X, y = real_sets.labelled("banking")
    noise = np.random.default_rng(0).normal(size=(100, 384)).astype(np.float32)
    X = np.vstack([X, noise / np.linalg.norm(noise, axis=1, keepdims=True)])
    model = fitted(X, metric="cosine")
    assert adjusted_rand_score(y, model.labels_[:-100]) > 0.5
    assert model.partition_.outliers()[-100:].all()
    assert model.partition_.outliers()[:-100].mean() < 0.01
    assert roc_auc_score(np.arange(len(X)) >= len(y), model.partition_.mass_of([])) > 0.999


@pytest.mark.skipif(not (real_sets.EMBEDDINGS / "reddit.npy").exists(), reason="no embeddings")
@real
@pytest.mark.parametrize(("n_neighbors", "n_apart"), [(15, 0), (30, 0), (15, 1500), (15, 5000)])
def test_weak_topics_do_not_collapse(n_neighbors, n_apart):
    X, y = real_sets.labelled("reddit")
    # A shift of the columns that are nearly constant would look like a code for "missing".
    X[:n_apart, X.std(axis=0) > 1e-3] += 0.2
    labels = fitted(X, n_neighbors=n_neighbors, n_refits=0).labels_
    assert adjusted_rand_score(y[n_apart:], labels[n_apart:]) > 0.14


@pytest.mark.skipif(not (real_sets.EMBEDDINGS / "reddit.npy").exists(), reason="no embeddings")
@real
def test_an_arbitrary_half_of_weak_topics_does_not_choose_the_level():
    X = real_sets.labelled("reddit")[0]
    # With the second seed, half of the rows alone would choose twice the resolution, and the fit
    # would have 24% more clusters. Seeds otherwise differ by a few percent.
    counts = [fitted(X, random_state=seed, n_refits=0).n_clusters_ for seed in (0, 5)]
    assert max(counts) < 1.1 * min(counts)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_an_index_of_bytes_scores_objects_as_one_of_floats_does(metric, monkeypatch, tmp_path):
    X = make_blobs(12_100, 64, centers=20, random_state=0)[0].astype(np.float32)
    rounded = fitted(X[100:], metric=metric, n_refits=0)
    assert rounded._neighborhood.index.distance.dtype == "int8"
    evdist.save(rounded, tmp_path)
    assert_array_equal(evdist.load(tmp_path).predict(X[100:]), rounded.labels_)
    monkeypatch.setattr("evdist.neighbors.distance.SLIGHT", 0)
    new = X[:100] * np.linspace(0.5, 2, 100, dtype=np.float32)[:, None]
    expected = fitted(X[100:], metric=metric, n_refits=0).score_samples(new)
    assert_allclose(rounded.score_samples(new), expected, rtol=0.02)


def test_the_least_cluster_follows_the_width_of_a_given_graph():
    pairs = NeighborGraph((np.arange(600) ^ 1)[:, None], np.ones((600, 1)))
    assert GraphClustering(random_state=0).fit(pairs).n_clusters_ == 300
