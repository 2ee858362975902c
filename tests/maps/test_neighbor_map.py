import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist
from scipy.stats import spearmanr
from sklearn.datasets import load_digits, make_blobs
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.manifold import trustworthiness
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph

import evdist
from evdist.maps import NeighborMap, driver
from evdist.neighbors import neighbor_graph
from evdist.records import declared
from tests import fits
from tests.helpers import nothing_computed

DIGITS, CLASSES = load_digits(return_X_y=True)
X, Y = make_blobs(900, n_features=8, centers=6, random_state=0)


def fitted(data, *, checkpoint=None, **parameters):
    return NeighborMap(**{"random_state": 0, **parameters}).fit(data, checkpoint=checkpoint)


def vote(coordinates, classes):
    """The accuracy on the odd rows of a vote among the even ones."""
    voters = KNeighborsClassifier(5).fit(coordinates[::2], classes[::2])
    return voters.score(coordinates[1::2], classes[1::2])


@pytest.mark.parametrize("width", [2, 3])
def test_digits_keep_their_neighbours(width):
    found = fitted(DIGITS, n_components=width).embedding_
    assert (found.shape, found.dtype) == ((len(DIGITS), width), np.float32)
    assert (
        trustworthiness(DIGITS, found)
        > 0.98
        > trustworthiness(DIGITS, PCA(width).fit_transform(DIGITS))
    )
    assert vote(found, CLASSES) > 0.97
    assert np.linalg.svd(found - found.mean(axis=0))[1].min() > 0.2 * len(found) ** 0.5


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_new_rows_join_their_class_and_fitted_ones_keep_their_place(metric):
    model = fitted(DIGITS[::2], metric=metric)
    both = model.transform(DIGITS)
    assert_array_equal(both[::2], model.embedding_)
    assert vote(both, CLASSES) > vote(fitted(DIGITS, metric=metric).embedding_, CLASSES) - 0.02


@pytest.mark.parametrize("sample_size", [None, 400])
def test_one_seed_gives_one_map(sample_size, scheduler_address, monkeypatch):
    expected = fitted(X, sample_size=sample_size).embedding_
    assert not np.array_equal(
        fitted(X, sample_size=sample_size, random_state=1).embedding_, expected
    )
    monkeypatch.setattr(driver, "THREAD_EDGES", 1000)
    for threads, rows in [(1, 77), (3, 500)]:
        with dask.config.set(num_workers=threads):
            model = fitted(da.from_array(X, (rows, 3)), sample_size=sample_size)
            assert_array_equal(model.embedding_.compute(), expected)
    monkeypatch.setattr("evdist.neighbors.center_index.BLOCK_VALUES", 100)  # so as to upload them
    with Client(scheduler_address):
        here = fitted(X, sample_size=sample_size)
        lazy = fitted(da.from_array(X, (250, -1)), sample_size=sample_size)
        assert_array_equal(lazy.embedding_.compute(), expected)
        pickled = pickle.dumps(lazy)
    assert_array_equal(here.embedding_, expected)
    assert_array_equal(pickle.loads(pickled).transform(X), here.transform(X))


def test_many_small_blocks(monkeypatch):
    expected = fitted(rows := np.vstack([X, X[:200]])).embedding_
    fits.shrink_blocks(monkeypatch)
    monkeypatch.setattr("evdist.graph.undirected.BLOCK_EDGES", 9000)
    assert_array_equal(fitted(da.from_array(rows, (333, -1))).embedding_.compute(), expected)


@pytest.mark.parametrize("sample_size", [None, 300])
def test_lazy_input_gives_lazy_results_in_its_partitions(sample_size):
    table = pd.DataFrame(X).add_prefix("x")
    lazy = dd.from_pandas(table, npartitions=5).query("x0 > -5")
    model = NeighborMap(sample_size=sample_size, random_state=0).set_output(transform="pandas")
    found = model.fit_transform(lazy)
    assert found.chunks == (tuple(lazy.map_partitions(len).compute()), (2,))
    with nothing_computed():
        placed = model.transform(lazy)
    frame = model.transform(plain := lazy.compute())
    assert frame.index.equals(plain.index)
    assert list(frame) == ["neighbormap0", "neighbormap1"]
    assert_allclose(placed.compute(), frame, atol=1e-5)
    assert_allclose(found.compute(), frame, atol=1e-5)


@pytest.mark.parametrize("as_graph", [False, True])
def test_separate_parts_stay_apart(as_graph):
    rows, parts = make_blobs(2400, 10, centers=60, cluster_std=0.1, random_state=0)
    found = fitted(kneighbors_graph(rows, 10, mode="distance") if as_graph else rows).embedding_
    assert vote(found, parts) > 0.99
    assert np.abs(found - found.mean(axis=0)).max() < 10 * found.std()


def test_a_graph_alone_shows_the_broad_shape():
    sheet = np.random.default_rng(0).random((1500, 2)) * [2, 1]
    found = fitted(kneighbors_graph(sheet, 15, mode="distance")).embedding_
    assert spearmanr(pdist(sheet[:200]), pdist(found[:200])).statistic > 0.8


def test_repeated_rows_share_a_place_and_change_nothing():
    copied = np.random.default_rng(0).integers(20, size=2000)
    found, once = fitted(np.vstack([X, X[copied]])).embedding_, fitted(X).embedding_
    assert_array_equal(found, np.vstack([once, once[copied]]))


def test_ten_objects_in_two_groups():
    rows = (
        np.random.default_rng(0).normal(size=(10, 4)) + 10 * (group := np.arange(10) % 2)[:, None]
    )
    found = fitted(rows).embedding_
    distances, same = cdist(found, found), group[:, None] == group
    assert distances[same].max() < distances[~same].min()
    assert pdist(found).min() > 0.01


@pytest.mark.parametrize(
    "rows", [X[:2], np.ones((30, 3)), X[:, :1], X * 1e30, X * 1e-30, np.vstack([X, [[1e6] * 8]])]
)
@pytest.mark.filterwarnings("ignore:Column")
def test_odd_rows_give_a_finite_map(rows):
    found = fitted(rows).embedding_
    assert np.isfinite(found).all()
    assert len(np.unique(found, axis=0)) == len(np.unique(rows, axis=0))


def test_other_forms_of_input():
    old, wide = X[::2], scipy.sparse.csr_array(np.pad(X, [(0, 0), (0, 3000)]))
    graph = neighbor_graph(old, 15)
    lists = kneighbors_graph(old, 15, mode="distance")
    searched = KNeighborsClassifier(15).fit(old, Y[::2]).kneighbors_graph(X, mode="distance")
    for data, new, metric in [
        (cdist(old, old), cdist(X, old), "precomputed"),
        (graph, X, "euclidean"),
        (lists, searched, "precomputed"),
        (wide[::2], wide, "cosine"),
        (pd.Series(list(old)), pd.Series(list(X)), "euclidean"),
    ]:
        model = fitted(data, metric=metric)
        assert vote(model.embedding_, Y[::2]) > 0.98
        assert_allclose(model.transform(new)[::2], model.embedding_, atol=1e-4)
        assert vote(model.transform(new), Y) > 0.98


@pytest.mark.parametrize("lazy", [False, True])
def test_rows_with_no_data_have_no_place(lazy):
    empty = np.arange(len(X)) % 50 == 0
    for value, options in [(0, {"metric": "cosine"}), (np.nan, {"missing": "ignore"})]:
        rows = np.where(empty[:, None], value, X)
        rows = da.from_array(rows, (200, -1)) if lazy else rows
        clusters = evdist.GraphClustering(random_state=0, **options).fit(rows)
        for model in (
            fitted(rows, **options),
            fitted(rows, sample_size=300, **options),
            fitted(clusters),
        ):
            for found in map(np.asarray, (model.embedding_, model.transform(rows))):
                assert_array_equal(np.isnan(found).any(axis=1), empty)
                assert vote(found[~empty], Y[~empty]) > 0.98


def test_a_model_gives_its_graph_with_no_new_search(monkeypatch, tmp_path):
    table = pd.DataFrame(np.vstack([X, X[:50]])).add_prefix("x")
    expected = fitted(table, metric="cosine")
    clusters = evdist.GraphClustering(metric="cosine", random_state=0).fit(table)
    evdist.save(clusters, tmp_path)
    monkeypatch.delattr("evdist.neighbors.cell_index.CellIndex.graph")
    for given in (clusters, evdist.load(tmp_path)):
        model = fitted(given)
        assert_array_equal(model.embedding_, expected.embedding_)
        assert_array_equal(model.transform(table + 0.1), expected.transform(table + 0.1))
    with pytest.raises(ValueError, match="x0"):
        model.transform(table.rename(columns={"x0": "other"}))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        evdist.GraphClustering(),
        evdist.GraphClustering(sample_size=700),
        evdist.EKNNClus(),
        evdist.EKNNClus(20, n_init=1),
        evdist.GraphClassifier(),
        evdist.EKNNClassifier(gamma=1.0),
    ],
    ids=repr,
)
def test_every_model_on_the_graph(model, lazy):
    rows = da.from_array(X, (400, -1)) if lazy else X
    found = fitted(model.set_params(random_state=0).fit(rows, Y))
    assert isinstance(found.embedding_, da.Array) == lazy
    assert vote(np.asarray(found.embedding_), Y) > 0.98
    assert vote(found.transform(X + 0.01), Y) > 0.98


def test_a_model_that_left_out_near_copies():
    rows = np.repeat(X[:300], 8, axis=0) + 1e-4 * np.random.default_rng(0).normal(size=(2400, 8))
    found = fitted(evdist.GraphClustering(random_state=0).fit(rows)).embedding_
    assert vote(found[::8], Y[:300]) > 0.98
    assert found.reshape(300, 8, 2).std(axis=1).max() < 0.01 * found.std()


def test_a_sample_is_automatic_for_very_many_rows(monkeypatch):
    monkeypatch.setattr("evdist.neighbors.sampling.MOST_OBJECTS", 1000)
    monkeypatch.setattr("evdist.maps.estimator.SAMPLE_VALUES", 900 * 64)
    model = fitted(DIGITS)
    assert len(pickle.dumps(model)) < 0.6 * DIGITS.nbytes
    assert vote(model.embedding_, CLASSES) > 0.95
    # A given sample may be too large for each task to hold.
    monkeypatch.setattr("evdist.maps.estimator.SAMPLE_VALUES", 100)
    assert vote(fitted(DIGITS, sample_size=900).embedding_, CLASSES) > 0.95


@pytest.mark.parametrize("lazy", [False, True])
def test_a_saved_or_pickled_map_is_the_same(lazy, tmp_path):
    rows = da.from_array(X, (400, -1)) if lazy else X
    for size in (None, 300):
        model = fitted(rows, sample_size=size)
        evdist.save(model, tmp_path / str(size))
        known = {*model.get_params(), *declared(NeighborMap).values(), *model._not_stored}
        assert set(vars(model)) <= known
        for other in (evdist.load(tmp_path / str(size)), pickle.loads(pickle.dumps(model))):
            assert_array_equal(other.transform(X + 0.1), model.transform(X + 0.1))
            if size is None:
                assert_array_equal(other.embedding_, model.embedding_)
            else:
                with pytest.raises(AttributeError, match=r"Call transform\(X\)"):
                    _ = other.embedding_


@pytest.mark.parametrize("of_model", [False, True])
def test_an_interrupted_fit_goes_on_where_it_stopped(of_model, steps, tmp_path):
    def run(rows, stop=None):
        data = evdist.GraphClustering(random_state=0).fit(rows) if of_model else rows
        return steps.of(lambda: fitted(data, checkpoint=tmp_path), stop=stop)

    run(X, stop=2)
    run(da.from_array(X, (400, -1)), stop=3)
    resumed, n_rounds = run(X)
    assert n_rounds == driver.N_ROUNDS - 5
    assert_array_equal(resumed.embedding_, fitted(X).embedding_)
    with pytest.raises(ValueError, match="from other data"):
        run(X[1:])


def test_the_progress_bar(capsys):
    fitted(X, verbose=True)
    assert "NeighborMap: 100%" in capsys.readouterr().err


def test_a_second_fit_replaces_the_map_unless_it_fails():
    model = fitted(X)
    before = model.embedding_
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X * np.nan)
    assert_array_equal(model.embedding_, before)
    assert model.fit(X[:100]).embedding_.shape == (100, 2)


def test_a_model_overrules_the_metric():
    clusters = evdist.GraphClustering(random_state=0).fit(X)
    with pytest.warns(UserWarning, match="metric='manhattan' has no effect"):
        model = fitted(clusters, metric="manhattan")
    assert_array_equal(model.embedding_, fitted(X).embedding_)


def test_rows_that_a_classifier_left_out_have_no_place():
    known = np.arange(len(X)) % 3 > 0
    model = fitted(
        evdist.EKNNClassifier(random_state=0).fit(
            X, evdist.Masses.from_labels(np.where(known, Y, None))
        )
    )
    assert_array_equal(np.isfinite(model.embedding_).all(axis=1), known)
    assert vote(model.transform(X), Y) > 0.98


@pytest.mark.parametrize("lazy", [False, True])
def test_at_the_end_of_a_pipeline(lazy):
    table = pd.DataFrame(X).add_prefix("x").assign(kind=np.array(list("abcdef"))[Y])
    table = dd.from_pandas(table, npartitions=3) if lazy else table
    pipeline = evdist.make_pipeline(evdist.TableEncoder(), NeighborMap(random_state=0))
    found = pipeline.fit_transform(table)
    assert isinstance(found, da.Array) == lazy
    assert vote(np.asarray(found), Y) > 0.98
    assert_allclose(np.asarray(pipeline.transform(table)), np.asarray(found), atol=1e-4)


def test_bad_input():
    with pytest.raises(ValueError, match="n_components"):
        fitted(X, n_components=4)
    with pytest.raises(ValueError, match="n_samples = 1"):
        fitted(X[:1])
    with pytest.raises(ValueError, match="sample_size needs dense rows"):
        fitted(cdist(X, X), metric="precomputed", sample_size=100)
    with pytest.raises(NotFittedError):
        fitted(evdist.GraphClustering())
    with pytest.raises(TypeError, match="FCM has no graph"):
        fitted(evdist.FCM(2).fit(X))
    with pytest.raises(TypeError, match=r"last step, pipeline\[-1\]"):
        fitted(evdist.make_pipeline(evdist.TableEncoder(), evdist.GraphClustering()))
    sampled = evdist.GraphClustering(sample_size=500, random_state=0).fit(X)
    with pytest.raises(ValueError, match="has not kept the neighbours"):
        fitted(pickle.loads(pickle.dumps(sampled)))
