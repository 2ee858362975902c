"""A few rows get the answers of a large batch, from their own cells and with no scheduler."""

from dataclasses import replace

import dask.array as da
import dask.threaded
import numpy as np
import pytest
from sklearn.datasets import make_blobs

import evdist
from evdist.blocks import Blocks, core, cut
from evdist.blocks.few import rows_at
from evdist.neighbors import NeighborIndex, planning
from tests.neighbors.checks import all_distances, cloud


@pytest.fixture
def no_scheduler(monkeypatch):
    """Call it to forbid Dask graphs from then on."""
    return lambda: monkeypatch.setattr(dask.threaded, "get", None)


@pytest.mark.usefixtures("small_shards")
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize(("dtype", "cell_size"), [("float32", 30), ("float64", 30), ("f4", "auto")])
def test_few_queries_equal_a_batch(monkeypatch, no_scheduler, metric, dtype, cell_size):
    monkeypatch.setattr(core, "BLOCK_VALUES", 1500)  # cells then straddle blocks
    X = np.round(cloud(3000, 19)).astype(dtype)  # with ties
    X[::3] = X[0]
    index = NeighborIndex(X[:1800], 7, metric=metric, cell_size=cell_size, random_state=0)
    batch = index.query(X[1800:])
    indices, distances = batch.indices, batch.distances
    no_scheduler()
    for rows in (slice(0, 1), slice(1, 2), slice(5, 17), slice(0)):
        found = index.query(X[1800:][rows])
        np.testing.assert_array_equal(found.indices, indices[rows])
        np.testing.assert_array_equal(found.distances, distances[rows])


def test_few_exact_queries_are_a_stable_sort():
    X = np.round(cloud(900))
    found = NeighborIndex(X, 9, recall=1, cell_size=40, random_state=0).query(X[:5] + 1)
    order = np.argsort(all_distances(X[:5] + 1, X), axis=1, kind="stable")
    np.testing.assert_array_equal(found.indices, order[:, :9])


def test_a_stored_index_reads_only_the_shards_of_the_cells(small_shards, monkeypatch, tmp_path):
    X = cloud(8000, 2)
    index = NeighborIndex(da.from_array(X, 2000), 3, cell_size=50, random_state=0)
    evdist.save(index, tmp_path / "index")
    read, read_rows = [], evdist.storage.values.arrays.read_rows

    def counted(array, start, stop):
        read.append((stop or 0) - start)
        return read_rows(array, start, stop)

    monkeypatch.setattr(evdist.storage.values.arrays, "read_rows", counted)
    loaded = evdist.load(tmp_path / "index")
    read.clear()
    np.testing.assert_array_equal(loaded.query(X[:1]).indices, index.query(X).indices[:1])
    assert 0 < sum(read) < 2 * len(X) / 3  # points and ids


MODELS = [
    evdist.EKNNClassifier(max_iter=3, tol=1),
    evdist.EKNNClus(),
    evdist.EKNNClus(20, n_init=1),
    evdist.GraphClustering(),
    evdist.GraphClassifier(),
]


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("lazy", [False, True])
def test_models_answer_few_rows_as_a_batch(monkeypatch, no_scheduler, tmp_path, model, lazy):
    monkeypatch.setattr(planning, "LARGE_CELL", 100)
    monkeypatch.setattr(planning, "SMALL_CELL", 50)
    X, y = make_blobs(6000, n_features=5, centers=4, cluster_std=2, random_state=0)
    fitted = X[np.arange(1600) % 1500]  # with repeats
    model.set_params(random_state=0).fit(
        da.from_array(fitted, 500) if lazy else fitted, y[np.arange(1600) % 1500]
    )
    mass = np.asarray(model.predict_mass(da.from_array(X, 3000)).mass)
    labels = np.asarray(model.predict(da.from_array(X, 3000)))
    evdist.save(model, tmp_path / "model")
    loaded = evdist.load(tmp_path / "model")
    no_scheduler()
    for own in (model, loaded):
        for rows in (slice(0, 1), slice(5000, 5001), slice(1495, 1505)):
            np.testing.assert_allclose(own.predict_mass(X[rows]).mass, mass[rows], atol=1e-14)
            np.testing.assert_array_equal(own.predict(X[rows]), labels[rows])


@pytest.mark.parametrize("lazy", [False, True])
def test_rows_are_looked_up_as_numpy_does(lazy):
    values, positions = cloud(100, 3), np.random.default_rng(0).integers(-1, 100, (9, 4))
    source = Blocks.from_memory(values, (30, 0, 1, 69))
    wanted = replace(Blocks.from_memory(positions, cut(9, 4)), lazy=lazy)
    np.testing.assert_array_equal(rows_at(source, wanted).compute(), values[positions])


def test_an_index_of_one_cell_plants_its_tree_once(monkeypatch):
    points = np.random.default_rng(0).random((5000, 2))
    index = NeighborIndex(points, 3, random_state=0)
    index.query(points[:1])
    monkeypatch.setattr("evdist.neighbors.exact.prepare", None)
    expected = np.argsort(np.linalg.norm(points[:40, None] - points, axis=2))[:, :3]
    np.testing.assert_array_equal(index.query(points[:40]).indices, expected)
