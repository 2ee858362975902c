import pickle
import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import xarray
import zarr
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.cluster import DBSCAN, HDBSCAN, KMeans
from sklearn.datasets import make_blobs
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score, cohen_kappa_score
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import evdist
from evdist import ECM, GraphClustering
from evdist.blocks import Blocks
from evdist.metrics import stability

pytestmark = pytest.mark.filterwarnings("ignore:Found no structure")

X, _ = make_blobs(300, centers=[[0, 0], [14, 0], [0, 14]], random_state=0)
FRAME = pd.DataFrame(X, np.arange(300) * 3, ["x", "y"])


class Given(ClusterMixin, BaseEstimator):
    """Takes the first column for its labels on all ``n_rows``, and the second on fewer."""

    def __init__(self, n_rows=0):
        self.n_rows = n_rows

    def fit(self, X, y=None):
        self.labels_ = X[:, int(len(X) < self.n_rows)]
        return self


def recording(cls, fits):
    class Recorded(cls):
        def fit(self, X, y=None):
            fits.append((self, X))
            return super().fit(X)

    return Recorded


def assert_same(found, expected):
    assert found[:2] == pytest.approx(expected[:2])
    pd.testing.assert_frame_equal(found.clusters, expected.clusters)


def naive(old, sure, new, n_clusters):
    """Of one refit: the ARI, and each cluster's kappa, sure objects and moved ones."""
    moved = np.zeros(len(old), bool)
    for row in range(len(old)):
        sources = np.bincount(old[(new == new[row]) & (old >= 0)], minlength=n_clusters)
        moved[row] = new[row] < 0 or sources[old[row]] < sources.max()
    by_cluster = [
        (
            max(0, *(cohen_kappa_score(own, new == other) for other in set(new) - {-1})),
            (own & sure).sum(),
            (own & sure & moved).sum(),
        )
        for own in old == np.arange(n_clusters)[:, None]
    ]
    return adjusted_rand_score(old, new), np.array(by_cluster)


@pytest.mark.parametrize(
    ("cls", "options"),
    [(ECM, {"n_clusters": 7}), (KMeans, {"n_clusters": 7}), (DBSCAN, {"eps": 0.45})],
)
def test_it_follows_the_definitions(cls, options):
    fits = []
    found = stability(recording(cls, fits)(**options), FRAME, n_refits=3)
    (model, _), *refits = fits
    old, count = model.labels_, model.labels_.max() + 1
    sure = model.partition_.to_frame()["status"].to_numpy() == "sure" if cls is ECM else old >= 0
    places = [FRAME.index.get_indexer(rows.index) for _, rows in refits]
    assert len({tuple(own) for own in places}) == 3
    assert all(215 < len(own) < 265 for own in places)
    each = zip(places, refits, strict=True)
    rand, tables = zip(
        *(naive(old[at], sure[at], refit.labels_, count) for at, (refit, _) in each), strict=True
    )
    kappas, sampled, moved = np.sum(tables, axis=0).T
    assert moved.sum() > 0
    assert found[:2] == pytest.approx((np.mean(rand), moved.sum() / sampled.sum()))
    sizes = np.bincount(old[old >= 0]), np.bincount(old[sure])
    assert_allclose(found.clusters, np.column_stack([*sizes, kappas / 3, moved / sampled]))


def test_a_split_moves_nothing_and_a_merge_moves_the_smaller_part():
    cells = [[0, 0], [0, 1], [1, 2], [2, 2], [3, -1], [4, 3], [-1, 3]]
    found = stability(Given(700), np.repeat(cells, [100, 100, 200, 50, 50, 50, 150], axis=0))
    assert found.clusters["moved"].tolist() == [0, 0, 1, 1, 0]
    assert found.clusters["agreement"][3] == 0


def test_thousands_of_shuffled_clusters_score_zero_in_little_memory():
    labels = np.arange(200_000) % 10_000
    both = np.column_stack([labels, np.random.default_rng(0).permutation(labels)])
    stability(Given(), both[:100])  # so that loading the kernels does not count
    tracemalloc.start()
    found = stability(Given(len(both)), both, n_refits=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert abs(found.agreement) < 0.001
    assert found.clusters["agreement"].mean() < 0.1
    assert peak < 10_000**2 / 2


CONTAINERS = {
    "list": X.tolist,
    "pandas": lambda: FRAME,
    "pyarrow": lambda: pa.table({"x": X[:, 0], "y": X[:, 1]}),
    "polars": lambda: pytest.importorskip("polars").from_pandas(FRAME),
    "sparse": lambda: scipy.sparse.coo_array(X),
    "zarr": lambda: zarr.array(X, chunks=(70, 2)),
    "dask": lambda: da.from_array(X, chunks=((1, 0, 1, 1, 1, 200, 96), 1)),
    "dask sparse": lambda: da.from_array(X, chunks=(70, 2)).map_blocks(scipy.sparse.csr_array),
    "dask frame": lambda: dd.from_pandas(FRAME, 4),
    "dask vectors": lambda: dd.from_pandas(
        pd.Series(X.tolist(), dtype=pd.ArrowDtype(pa.list_(pa.float64()))), 3
    ),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_containers_and_chunks_change_nothing(name):
    expected = stability(ECM(5), X, n_refits=2)
    assert expected.agreement < 1
    assert_same(stability(ECM(5), CONTAINERS[name](), n_refits=2), expected)


@pytest.mark.parametrize("name", ["dask", "dask frame", "dask sparse", "zarr"])
def test_lazy_input_stays_lazy(name, monkeypatch):
    fits, objects = [], CONTAINERS[name]()
    monkeypatch.setattr(Blocks, "in_memory", lambda _: pytest.fail("Rows were loaded."))
    monkeypatch.setattr(Blocks, "compute", lambda _: pytest.fail("Rows were loaded."))
    stability(recording(ECM, fits)(3), objects, n_refits=1)
    assert isinstance(fits[1][1], da.Array | dd.DataFrame)


MODELS = {
    "graph": lambda: GraphClustering(3),
    "mixture": lambda: evdist.EvidentialMixture(3),
    "encoder": lambda: evdist.make_pipeline(evdist.TableEncoder(), ECM(3)),
    "standardized": lambda: evdist.Standardized(ECM(3).fit(X / 2), [0, 0], [2, 2]),
    "loaded": lambda: pickle.loads(pickle.dumps(ECM(3).fit(X))),
    "scikit-learn's pipeline": lambda: make_pipeline(StandardScaler(), ECM(3)),
    "no labels_": lambda: make_pipeline(StandardScaler(), GaussianMixture(3)),
}


@pytest.mark.parametrize("name", MODELS)
def test_clear_clusters_are_stable(name):
    found = stability(MODELS[name](), X, n_refits=2)
    assert found[:2] == (1, 0)
    assert found.clusters["size"].tolist() == [100] * 3


def test_the_model_is_left_as_it_is():
    model = ECM(5, random_state=3)
    found = stability(model, X, n_refits=2)
    assert vars(model) == vars(ECM(5, random_state=3))
    labels = model.fit(X).labels_
    assert_same(stability(model, X, n_refits=2), found)
    assert model.labels_ is labels


def test_texts_and_rows_with_no_data():
    model = make_pipeline(TfidfVectorizer(), KMeans(2))
    assert stability(model, ["red wine", "old car"] * 20)[:2] == (1, 0)
    found = stability(ECM(3, missing="ignore"), np.vstack([X, np.full((9, 2), np.nan)]))
    assert (*found[:2], found.clusters["size"].sum()) == (1, 0, 300)


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("model", [ECM(3), DBSCAN(2), HDBSCAN(30)], ids=repr)
def test_distances_are_sampled_in_rows_and_columns(model, wrap):
    found = stability(model.set_params(metric="precomputed"), wrap(cdist(X, X)), n_refits=2)
    assert found[:2] == (1, 0)


GRAPH = scipy.sparse.csr_array(cdist(X, X))
PRECOMPUTED = ECM(3, metric="precomputed")
REFUSED = {
    "n_refits must": lambda: stability(ECM(3), X, n_refits=0),
    "share must": lambda: stability(ECM(3), X, share=80),
    "too few": lambda: stability(ECM(1), X[:1]),
    "must be a clusterer": lambda: stability(evdist.EKNNClassifier(), X),
    "got 'ecm'": lambda: stability("ecm", X),
    "fitted on 300 rows": lambda: stability(ECM(3).fit(X), X[:99]),
    "order": lambda: stability(ECM(3).fit(FRAME), FRAME[::-1]),
    "would load": lambda: stability(KMeans(3), da.from_array(X)),
    "in memory": lambda: stability(PRECOMPUTED, da.zeros((9, 9))),
    "must be dense": lambda: stability(PRECOMPUTED, GRAPH),
    "square": lambda: stability(PRECOMPUTED, X),
    "graph of neighbours": lambda: stability(GraphClustering(), GRAPH),
    "xarray": lambda: stability(ECM(3), xarray.DataArray(X)),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_bad_input_is_refused(reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        REFUSED[reason]()
