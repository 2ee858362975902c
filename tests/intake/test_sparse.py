import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score, pairwise_distances

import evdist
from evdist import ECM, FCM, DensityClustering, EKNNClassifier, EKNNClus, GraphClustering
from evdist.blocks.sparse import SparseRows
from evdist.neighbors import neighbor_graph, sparse_index
from tests import fits
from tests.helpers import nothing_computed

pytestmark = pytest.mark.filterwarnings(fits.UNCONVERGED)


def documents(n=600, d=900):
    """Three topics, each with words of its own among the common ones."""
    draws, topic = np.random.default_rng(0), np.arange(n) % 3
    words = np.hstack(
        [draws.integers(d, size=(n, 6)), draws.integers(20, size=(n, 10)) + 20 * topic[:, None]]
    )
    entries = draws.uniform(0.5, 1, words.size), (np.repeat(np.arange(n), 16), words.ravel())
    return scipy.sparse.csr_array(entries, (n, d)), topic


X, TOPIC = documents()
DENSE = X.toarray()
LAZY = da.from_array(DENSE, (250, 500)).map_blocks(scipy.sparse.csr_matrix)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    "model", [ECM(3, beta=1.2, focal_sets="full", delta=5.0), FCM(3, beta=1.1)], ids=["ECM", "FCM"]
)
def test_the_iterations_are_those_on_dense_rows(model, metric):
    model.set_params(metric=metric, init=DENSE[:3] / 2, max_iter=5, tol=0)
    weights = 1.0 + TOPIC
    expected = pickle.loads(pickle.dumps(model.fit(DENSE, sample_weight=weights)))
    assert_allclose(expected.predict_mass(X).mass, model.partition_.mass, atol=1e-9)
    model.fit(X, sample_weight=weights)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-9)
    assert model.criterion_ == pytest.approx(expected.criterion_)
    assert_allclose(model.partition_.mass, expected.predict_mass(DENSE).mass, atol=1e-7)
    assert_allclose(model.transform(X), expected.transform(DENSE), atol=1e-7)
    assert model.score(X) == pytest.approx(expected.score(DENSE))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_neighbours_are_exact(metric, monkeypatch):
    monkeypatch.setattr(sparse_index, "BLOCK_ROWS", 256)
    distances = pairwise_distances(DENSE, metric=metric)
    graph = neighbor_graph(X, 5, metric=metric)
    assert_array_equal(graph.indices, np.argsort(distances, axis=1)[:, 1:6])
    assert_allclose(graph.distances, np.sort(distances, axis=1)[:, 1:6])
    for index, queries in [
        (graph.index, LAZY),
        (graph.index, DENSE),
        (neighbor_graph(DENSE, 5, metric=metric).index, X),
    ]:
        assert_array_equal(index.query(queries).indices, np.argsort(distances, axis=1)[:, :5])


@pytest.mark.parametrize(
    "model",
    [ECM(3), FCM(3), GraphClustering(), EKNNClus(n_init=1), EKNNClassifier(max_iter=3)],
    ids=lambda model: type(model).__name__,
)
def test_no_block_is_made_dense(model, monkeypatch, scheduler_address, tmp_path):
    made_dense, toarray = [0], scipy.sparse.csr_array.toarray

    def spy(self, *arguments):
        made_dense.append(self.shape[0] * (self.shape[1] == X.shape[1]))
        return toarray(self, *arguments)

    monkeypatch.setattr(scipy.sparse.csr_array, "toarray", spy)
    model.set_params(metric="cosine", random_state=0)
    labels = model.fit(X.tocoo(), TOPIC, checkpoint=tmp_path / "fit").predict(X)
    assert adjusted_rand_score(TOPIC, labels) > 0.98
    assert max(made_dense) < 50
    with Client(scheduler_address):
        model.fit(LAZY, TOPIC)
        with nothing_computed():
            lazy = model.predict(LAZY)
        assert_array_equal(lazy.compute(), labels)
        evdist.save(model, tmp_path / "model")
    assert_array_equal(evdist.load(tmp_path / "model").predict(X), labels)


def test_repeated_rows_are_taken_once():
    model = GraphClustering(random_state=0).fit(scipy.sparse.vstack([X, X]))
    assert_array_equal(model.labels_, np.tile(GraphClustering(random_state=0).fit(X).labels_, 2))


@pytest.mark.parametrize("name", ["ECM", "FCM", "EKNNClus", "GraphClustering", "EKNNClassifier"])
def test_a_narrow_matrix_gives_the_result_of_numpy(name):
    found = fits.fit(name, X=scipy.sparse.csc_matrix(fits.X))
    assert_array_equal(fits.answer(found), fits.answer(fits.fit(name)))


def test_rows_are_read_as_scipy_sums_them():
    matrix = scipy.sparse.csr_array(([1, 2, 3], [2, 0, 2], [0, 3, 3]), (2, 3))
    assert_array_equal(SparseRows.of(matrix, float).scaled([2, 1]).matrix.toarray()[0], [4, 0, 8])
    assert matrix.nnz == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ECM().fit(X * np.nan), "NaN in column"),
        (lambda: ECM(missing="ignore").fit(X), "no meaning with this input"),
        (lambda: ECM().partial_fit(X), "no wide sparse batches"),
        (lambda: DensityClustering().fit(X[:, :2]), "dense data is required"),
        (lambda: neighbor_graph(X, metric="manhattan"), "TruncatedSVD"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
