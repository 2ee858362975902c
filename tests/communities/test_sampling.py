import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import evdist
from evdist import GraphClustering
from evdist.communities import sampling
from evdist.neighbors import neighbor_graph
from tests.helpers import nothing_computed

X, Y = make_blobs(20_000, 6, centers=5, random_state=0)


def fitted(X, **options):
    return GraphClustering(**{"sample_size": 3000, "random_state": 0, **options}).fit(X)


@pytest.mark.parametrize("width", [6, 48])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_all_rows_are_placed_as_predict_places_them(metric, width):
    X, y = make_blobs(12_000, width, centers=5, random_state=0)
    model = fitted(X.astype(np.float32), metric=metric)
    assert adjusted_rand_score(y, model.labels_) > 0.97
    shares = model.partition_.to_frame()["status"].value_counts(normalize=True)
    assert shares["sure"] > 0.93
    assert_allclose(model.predict_mass(X[:9].astype(np.float32)).mass, model.partition_.mass[:9])
    far = -1000 * X[:1]
    assert model.predict_mass(far).outliers().all()
    assert model.score_samples(far)[0] < np.quantile(model.score_samples(X), 0.01)


def test_the_model_is_small_and_cuts_after_loading(tmp_path):
    model = fitted(X)
    assert len(pickle.dumps(model)) < X[:3000].nbytes
    evdist.save(model, tmp_path)
    for count in (3, 5, 9):
        cut = model.cut(count)
        assert len(np.unique(cut.labels_)) == len(cut.stability_) == count
        assert_array_equal(
            evdist.load(tmp_path).cut(count).predict_mass(X).mass, cut.partition_.mass
        )


@pytest.mark.parametrize("width", [2, 40])
@pytest.mark.parametrize("size", [40, 250])
def test_a_cluster_that_the_sample_misses_is_found(width, size):
    centers = np.pad([[0, 0], [20, 0], [0, 40]], [(0, 0), (0, width - 2)])
    X, y = make_blobs([30_000, 30_000, size], centers=centers, random_state=0)
    model = fitted(X)
    assert model.n_clusters_ == 3
    assert adjusted_rand_score(y, model.labels_) == 1
    assert model.partition_.outliers()[y == 2].mean() < 0.05
    assert fitted(X[y < 2]).n_clusters_ == 2


def test_chunks_and_workers_change_nothing_and_results_stay_lazy(client):
    model = fitted(da.from_array(X, (3333, -1)))
    with nothing_computed():
        assert model.labels_.chunks[0][0] == 3333
    assert_allclose(model.partition_.mass.compute(), fitted(X).partition_.mass)


def test_the_default_samples_only_many_dense_rows(monkeypatch):
    monkeypatch.setattr("evdist.neighbors.sampling.MOST_OBJECTS", 4000)
    monkeypatch.setattr("evdist.neighbors.sampling.SAMPLE_ROWS", 1000)
    sizes = [len(pickle.dumps(fitted(X[:5000], sample_size=own))) for own in ("auto", None)]
    assert sizes[0] < sizes[1] / 10
    assert fitted(neighbor_graph(X[:5000]), sample_size="auto").n_clusters_ == 5
    with pytest.raises(ValueError, match="sample_size needs dense rows"):
        fitted(scipy.sparse.random_array((500, 300), density=0.1, rng=0), sample_size=100)


def test_an_interrupted_fit_goes_on(tmp_path, monkeypatch):
    expected = GraphClustering(sample_size=3000).fit(X, checkpoint=tmp_path)
    monkeypatch.setattr("evdist.neighbors.nodes.build_graph", lambda *_, **__: 1 / 0)
    monkeypatch.setattr(sampling, "rare_rows", lambda *_: 1 / 0)
    model = GraphClustering(sample_size=3000).fit(X, checkpoint=tmp_path)
    assert_array_equal(model.partition_.mass, expected.partition_.mass)


def test_the_least_size_counts_all_the_rows():
    assert fitted(X, sample_size=500, min_cluster_size=1000).n_clusters_ == 5


def test_arbitrary_cuts_of_a_sample_are_not_sure():
    model = fitted(np.random.default_rng(0).normal(size=(8000, 2)), n_clusters=2).cut(6)
    assert np.mean(model.partition_.to_frame()["status"] == "sure") < 0.6
