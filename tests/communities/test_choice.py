import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

from benchmarks import real_sets
from evdist import EKNNClus, GraphClustering
from evdist.graph.adjacency import Adjacency
from evdist.graph.leiden import weighted_by_runs
from evdist.graph.partitions import adjusted_rands, intersection, plurality
from tests.helpers import holds_on_most_seeds

CENTERS = [[0, 0], [5, 0], [0, 5]]


def with_near_copies(X, count, noise, seed):
    X = np.repeat(X, count, axis=0)
    return X + np.random.default_rng(seed).normal(0, noise, X.shape)


def blobs(n, seed):
    return make_blobs(n, centers=CENTERS, random_state=seed)[0]


EASY = {
    "moons": (2, lambda seed: make_moons(2000, noise=0.05, random_state=seed)[0]),
    "one column": (2, lambda seed: make_blobs(2000, centers=[[0], [10]], random_state=seed)[0]),
    "rounded": (3, lambda seed: blobs(700, seed).round()),
    "near copies": (3, lambda seed: with_near_copies(blobs(700, seed), 8, 1e-3, seed)),
    "loose copies": (3, lambda seed: with_near_copies(blobs(300, seed), 8, 1e-2, seed)),
    "one blob": (1, lambda seed: np.random.default_rng(seed).normal(size=(1000, 5))),
    "its copies": (
        1,
        lambda seed: with_near_copies(
            make_blobs(400, 5, centers=1, random_state=seed)[0], 8, 1e-3, seed
        ),
    ),
    "cube": (1, lambda seed: np.random.default_rng(seed).random((1000, 3))),
    "100 blobs": (100, lambda seed: make_blobs(2000, 16, centers=100, random_state=seed)[0]),
}


@pytest.mark.parametrize("name", EASY)
@pytest.mark.filterwarnings("ignore:Found no structure")
def test_easy_data_gets_its_number_of_clusters(name):
    count, make = EASY[name]
    fit = lambda seed: GraphClustering(n_refits=0, random_state=seed).fit(make(seed))  # noqa: E731
    assert holds_on_most_seeds(lambda seed: fit(seed).n_clusters_ == count)


def test_near_copies_are_placed_as_new_objects_are():
    X = with_near_copies(blobs(300, 0), 8, 1e-3, 0)
    model = GraphClustering(random_state=0).fit(X)
    for own in (model, model.cut(5)):
        assert_array_equal(own.predict_mass(X).mass, own.partition_.mass)


@pytest.mark.parametrize("n_neighbors", [8, 15, 30])
def test_small_overlapping_classes_do_not_collapse(shared, n_neighbors):
    sets = shared("data/labelled_more.npz")
    model = GraphClustering(n_neighbors=n_neighbors, random_state=0).fit(sets["libras.X"])
    assert adjusted_rand_score(sets["libras.labels"], model.labels_) > 0.6 * 0.38


def test_a_given_number_takes_the_level_that_has_it(shared):
    sets = shared("data/labelled_more.npz")

    def check(seed):
        labels = GraphClustering(2, random_state=seed, n_refits=0).fit(sets["wdbc.X"]).labels_
        return adjusted_rand_score(sets["wdbc.labels"], labels) > 0.75

    assert holds_on_most_seeds(check)


@given(st.integers(0, 2**32), st.integers(2, 60))
def test_partitions_are_compared_as_their_objects_would_be(seed, n):
    draws = np.random.default_rng(seed)
    one, other, sizes = (
        draws.integers(4, size=n),
        draws.integers(6, size=n),
        draws.integers(1, 4, n),
    )
    expected = adjusted_rand_score(np.repeat(one, sizes), np.repeat(other, sizes))
    found = adjusted_rands([one, other, one], 1.0 * sizes)
    assert found[0] == pytest.approx([1, expected, 1])
    assert_array_equal(found, found.T)
    assert adjusted_rand_score(intersection([one, other]), 6 * one + other) == 1
    table = np.zeros((4, 6))
    np.add.at(table, (one, other), sizes)
    assert_array_equal(table[one, plurality(one, other, 1.0 * sizes)[one]], table.max(axis=1)[one])


@pytest.mark.parametrize("counts", [16, 40, 1 + 200 // np.arange(1, 601)])
def test_sets_of_near_copies_of_any_size_form_no_clusters(counts):
    X, y = make_blobs(600, 6, centers=5, random_state=0)
    model = GraphClustering(random_state=0).fit(with_near_copies(X, counts, 1e-4, 0))
    assert adjusted_rand_score(np.repeat(y, counts), model.labels_) > 0.99


@pytest.mark.parametrize("n_apart", [0, 1000])
def test_many_topics_that_all_touch_are_found_even_beside_a_far_group(n_apart):
    def check(seed):
        draws, topics = np.random.default_rng(seed), np.arange(3000) % 75
        X = draws.normal(size=(3000 + n_apart, 48))
        X[:3000] += 0.75 * draws.normal(size=(75, 48))[topics]
        X[3000:] += 3
        labels = GraphClustering(random_state=seed, n_refits=0).fit(X).labels_
        return adjusted_rand_score(topics, labels[:3000]) > 0.8 and len(set(labels[3000:])) <= 1

    assert holds_on_most_seeds(check)


@pytest.mark.parametrize("n_columns", [8, 20])
@pytest.mark.filterwarnings("ignore:Found no structure")
def test_a_cloud_whose_columns_differ_in_spread_stays_whole(n_columns):
    def check(seed):
        X = np.random.default_rng(seed).normal(size=(1000, n_columns)) / (1 + np.arange(n_columns))
        return GraphClustering(random_state=seed, n_refits=0).fit(X).n_clusters_ == 1

    assert holds_on_most_seeds(check)


@pytest.mark.parametrize(("n_rows", "n_neighbors"), [(400, 15), (1000, 50), (1000, 100)])
@pytest.mark.filterwarnings("ignore:Found no structure")
def test_a_square_stays_whole_however_long_the_lists(n_rows, n_neighbors):
    def check(seed):
        model = GraphClustering(n_neighbors=n_neighbors, random_state=seed, n_refits=0)
        return model.fit(np.random.default_rng(seed).random((n_rows, 2))).n_clusters_ == 1

    assert holds_on_most_seeds(check)


def test_topics_in_many_dimensions_are_judged_by_their_own_dimension():
    draws, topics = np.random.default_rng(0), np.arange(3000) % 75
    X = draws.normal(size=(3000, 48)) + 0.65 * draws.normal(size=(75, 48))[topics]
    flat = np.pad(make_blobs(3000, 2, centers=CENTERS, random_state=0)[0], [(0, 0), (0, 46)]) + 9
    model = GraphClustering(random_state=0, n_refits=0, whiten=False)
    alone = adjusted_rand_score(topics, model.fit(X).labels_)
    beside = adjusted_rand_score(topics, model.fit(np.vstack([X, flat])).labels_[:3000])
    assert min(alone, beside) > 0.4


@pytest.mark.parametrize(("name", "n_rows"), [("letter", 2000), ("banking", 800)])
def test_a_small_sample_of_many_classes_is_no_cloud(shared, name, n_rows):
    shared("data/banking.npz")
    X, y = real_sets.labelled(name)

    def check(seed):
        rows = np.random.default_rng(seed).permutation(len(X))[:n_rows]
        labels = GraphClustering(random_state=seed, n_refits=0).fit(X[rows]).labels_
        return adjusted_rand_score(y[rows], labels) > 0.1

    assert holds_on_most_seeds(check)


@pytest.mark.parametrize("n_neighbors", [5, 15])
@pytest.mark.parametrize("n_columns", [6, 12, 20])
def test_a_cloud_beside_a_far_group_stays_whole(n_columns, n_neighbors):
    X, y = make_blobs([8000, 2000], n_columns, centers=15 * np.eye(2, n_columns), random_state=0)
    model = GraphClustering(n_neighbors=n_neighbors, random_state=0, n_refits=0).fit(X)
    assert adjusted_rand_score(y, model.labels_) > 0.99


@pytest.mark.parametrize("method", [GraphClustering, EKNNClus])
@pytest.mark.parametrize("count", [2, 5, 12])
def test_a_few_rows_that_repeat_often_are_the_clusters(method, count):
    for seed in range(3):
        rows = np.linalg.qr(np.random.default_rng(seed).normal(size=(12, 12)))[0][:count] * 10
        truth = np.repeat(np.arange(count), 40)
        model = method(random_state=seed).fit(rows[truth])
        assert adjusted_rand_score(truth, model.labels_) == 1
        assert (model.partition_.to_frame()["status"] == "sure").all()
        assert_array_equal(model.predict(rows + 0.1), model.labels_[::40])


@pytest.mark.parametrize("method", [GraphClustering, EKNNClus])
@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_a_row_far_from_a_few_repeated_ones_is_an_outlier(method, unit):
    rows = unit * np.vstack([np.repeat(np.eye(5), 40, axis=0), np.full(5, 2)])
    model = method(random_state=0).fit(rows)
    assert model.n_clusters_ == 5
    assert np.flatnonzero(model.partition_.outliers()).tolist() == [200]
    new = np.vstack([1.02 * rows[0], -rows[0]])
    assert model.predict_mass(new).to_frame()["status"].tolist() == ["sure", "outlier"]


@pytest.mark.parametrize("unit", [1e-3, 1e3])
@pytest.mark.parametrize(
    "given",
    [
        {"n_neighbors": 30},
        {"n_neighbors": 30, "sample_size": 1500},
        {"n_clusters": 20, "sample_size": 1500},
    ],
)
def test_so_it_is_among_more_repeated_rows_than_a_default_list_holds(given, unit):
    rows = unit * np.repeat(np.eye(20), 100, axis=0)
    model = GraphClustering(random_state=0, **given).fit(rows)
    assert model.n_clusters_ == 20
    new = np.vstack([1.02 * rows[0], -rows[0]])
    assert model.predict_mass(new).outliers().tolist() == [False, True]


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, da.from_array])
def test_the_values_of_rounded_data_are_no_clusters(form):
    draws, truth = np.random.default_rng(0), np.arange(600) // 300
    two = draws.integers(2, size=(600, 2)) + 50.0 * truth[:, None]
    labels = GraphClustering(random_state=0).fit(form(two)).labels_
    assert adjusted_rand_score(truth, np.asarray(labels)) == 1
    with pytest.warns(UserWarning, match="Found no structure"):
        model = GraphClustering(random_state=0).fit(form(draws.poisson(4, (2000, 1)) + 1.0))
    assert model.n_clusters_ == 1


def test_nor_are_they_as_dissimilarities():
    ratings = np.arange(300.0) % 5
    with pytest.warns(UserWarning, match="Found no structure"):
        model = GraphClustering(metric="precomputed").fit(abs(ratings[:, None] - ratings))
    assert model.n_clusters_ == 1


def test_a_few_wide_sparse_rows_that_repeat_often_are_the_clusters():
    truth = np.arange(300) % 5
    model = GraphClustering(random_state=0).fit(scipy.sparse.csr_array(np.eye(5, 500)[truth]))
    assert adjusted_rand_score(truth, model.labels_) == 1


def test_tight_sets_with_no_larger_structure_are_the_clusters():
    X = with_near_copies(np.random.default_rng(0).normal(size=(300, 10)), 20, 1e-3, 0)
    assert GraphClustering(random_state=0).fit(X).n_clusters_ == 300


@pytest.mark.parametrize("name", ["sipu_jain", "wut_z3", "fcps_wingnut"])
def test_clusters_in_a_row_that_meet_at_necks_are_no_thin_shape(name, shared):
    X, truth = (shared("data/shapes.npz")[f"{name}.{part}"] for part in ("X", "labels"))
    for seed in range(4):
        labels = GraphClustering(n_refits=0, random_state=seed).fit(X).labels_
        assert adjusted_rand_score(np.atleast_2d(truth)[0], labels) > 0.9


def test_squares_that_touch_at_their_corners_stay_apart():
    def right(seed):
        corners = np.repeat([[0, 1], [1, 0], [2, 1], [1, 2]], 250, axis=0)
        X = corners + np.random.default_rng(seed).random(corners.shape)
        return GraphClustering(n_refits=0, random_state=seed).fit(X).n_clusters_ == 4

    assert sum(map(right, range(20))) >= 19


def test_edges_are_weighted_by_the_runs_that_keep_them():
    weights = np.array([[0, 2, 1], [2, 0, 4], [1, 4, 0]], float)
    matrix = scipy.sparse.csr_array(weights)
    graph = Adjacency.of(matrix.indptr, matrix.indices, matrix.data, weights.sum(axis=1))
    runs = np.array([[0, 0, 1], [0, 0, 1], [0, 0, 1], [0, 1, 1]])
    expected = weights * (0.05 + np.mean(runs[:, :, None] == runs[:, None], axis=0))
    found = weighted_by_runs(graph, list(runs))
    assert found.matrix().toarray() == pytest.approx(expected * weights.sum() / expected.sum())
    assert_array_equal(found.volumes, graph.volumes)


@pytest.mark.parametrize("copies", [2, 3, 4, "varied"])
def test_a_few_near_copies_of_each_row_form_no_clusters(copies):
    (rows, truth), draws = make_moons(1500, noise=0.05, random_state=0), np.random.default_rng(0)
    counts = draws.geometric(0.4, 1500) if copies == "varied" else copies
    rows = np.repeat(rows, counts, axis=0)
    labels = GraphClustering(random_state=0).fit_predict(rows + draws.normal(0, 1e-5, rows.shape))
    assert adjusted_rand_score(np.repeat(truth, counts), labels) == 1
