import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors

from evdist.blocks import SILENT
from evdist.intake import read_table
from evdist.neighbors import NeighborIndex, cells, neighbor_graph
from evdist.neighbors.edges import Edges, build_graph, build_index
from evdist.neighbors.planning import SearchOptions
from tests.neighbors.checks import all_distances, checked_recall, cloud


@given(
    st.integers(2, 300),
    st.sampled_from([1, 2, 7, 8, 19, 40]),
    st.floats(0, 1),
    st.sampled_from(["euclidean", "manhattan"]),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([1, 30, 1000]),
)
def test_exact_search_is_a_stable_sort_of_all_distances(n, d, share, metric, dtype, cell_size):
    X = np.random.default_rng(n).integers(4, size=(n, d)).astype(dtype)  # ties everywhere
    k = 1 + int(share * (n - 2))
    graph = neighbor_graph(X, k, metric=metric, recall=1, cell_size=cell_size, random_state=0)
    order = np.argsort(all_distances(None, X, metric), axis=1, kind="stable")
    np.testing.assert_array_equal(graph.indices, order[:, :k])
    order = np.argsort(all_distances(X[::3] + 1, X, metric), axis=1, kind="stable")
    np.testing.assert_array_equal(graph.index.query(X[::3] + 1).indices, order[:, :k])


@pytest.mark.usefixtures("small_shards")
@pytest.mark.parametrize(
    ("metric", "recall"), [("euclidean", 0.9), ("cosine", 0.98), ("manhattan", 0.98)]
)
def test_cells_reach_the_recall_and_estimate_it(metric, recall):
    X, queries = cloud(2500, 10), cloud(1200, 10, seed=1)
    graph = neighbor_graph(X, 10, metric=metric, recall=recall, cell_size=40, random_state=0)
    assert graph.index._cell_index.cells.n_shards > 3
    for found, rows, own in ((graph, X, None), (graph.index.query(queries), queries, queries)):
        true_recall = checked_recall(found, all_distances(own, X, metric))
        assert recall - 0.02 < true_recall < 1
        assert found.estimate_recall(rows) == pytest.approx(true_recall, abs=0.01)


@pytest.mark.parametrize("shard_rows", [200, 900])
def test_neither_shards_nor_chunks_change_the_answer(monkeypatch, shard_rows):
    X, options = cloud(2000), {"cell_size": 50, "random_state": 0}
    expected = neighbor_graph(X, 8, **options)
    monkeypatch.setattr(cells, "SHARD_ROWS", shard_rows)
    lazy = da.from_array(X, ((0, 700, 1, 0, 1299), (2, 4)))
    graph = neighbor_graph(lazy, 8, **options)
    assert graph.indices.chunks[0] == lazy.chunks[0]
    np.testing.assert_array_equal(graph.indices, expected.indices)
    np.testing.assert_array_equal(graph.index.query(lazy).indices, expected.index.query(X).indices)


HARD = {
    "offset": lambda X: X + 1e8,
    "half offset": lambda X: X + 1e8 * (np.arange(len(X)) % 2)[:, None],
    "float32 offset": lambda X: (X + 1e4).astype(np.float32),
    "tiny float32": lambda X: (X * 1e-25).astype(np.float32),
    "huge float32": lambda X: (X * 1e25).astype(np.float32),
    "heavy tails": lambda X: np.exp(4 * X),
    "mostly identical": lambda X: np.where(np.arange(len(X))[:, None] % 10, X[1], X),
    "all identical": np.zeros_like,
}


@pytest.mark.usefixtures("small_shards")
@pytest.mark.parametrize("width", [6, 70])
@pytest.mark.parametrize("kind", HARD)
def test_hard_data(kind, width):
    X = HARD[kind](np.tile(cloud(2500), 12)[:, :width])
    among, to_queries = all_distances(None, X), all_distances(X[:300], X)
    for cell_size, least in [("auto", 1), (3, 0.96)]:
        graph = neighbor_graph(X, 15, cell_size=cell_size, random_state=0)
        assert checked_recall(graph, among) >= least
        assert checked_recall(graph.index.query(X[:300]), to_queries) >= least


@pytest.mark.usefixtures("small_shards")
def test_a_crowd_of_identical_objects_is_shared_among_cells():
    X = np.where(np.arange(20_000)[:, None] % 5, 0.0, cloud(20_000))
    graph = neighbor_graph(X, 5, cell_size=100, random_state=0)
    assert graph.index._cell_index.sizes.max() < 1000
    assert not graph.distances[1::5].any()
    assert graph.estimate_recall(X) > 0.97


def test_five_hundred_neighbours():
    X = cloud(3000)
    graph = neighbor_graph(X, 500, cell_size=10, random_state=0)
    assert checked_recall(graph, all_distances(None, X)) > 0.97


@pytest.mark.usefixtures("small_shards")
def test_threads_may_build_and_query_at_once():
    X, queries = cloud(2000), [cloud(300, seed=seed) for seed in range(1, 9)]
    index = NeighborIndex(X, 5, cell_size=50, random_state=0)
    jobs = [lambda rows=rows: index.query(rows).indices for rows in queries]
    jobs += [lambda: neighbor_graph(X, 5, cell_size=50, random_state=0).indices] * 3
    with ThreadPoolExecutor(6) as pool:
        together = [future.result() for future in [pool.submit(job) for job in jobs]]
    for found, job in zip(together, jobs, strict=True):
        np.testing.assert_array_equal(found, job())


@pytest.mark.parametrize("lazy_index", [False, True])
def test_worker_processes_give_the_local_answer(request, small_shards, lazy_index):
    X, queries, options = cloud(2000) + 1e8, cloud(600, seed=1) + 1e8, {"cell_size": 50}
    local = neighbor_graph(X, 5, random_state=0, **options)
    expected = local.index.query(queries).indices
    request.getfixturevalue("client")
    given_rows = da.from_array(X, (300, -1)) if lazy_index else X
    graph = neighbor_graph(given_rows, 5, random_state=0, **options)
    assert isinstance(graph.indices, da.Array) == lazy_index
    np.testing.assert_array_equal(graph.indices, local.indices)
    for rows in (queries, da.from_array(queries, (250, -1))):
        found = graph.index.query(rows).indices
        assert type(found) is type(rows)
        np.testing.assert_array_equal(found, expected)


@pytest.mark.filterwarnings("error:Sending large graph")
@pytest.mark.usefixtures("client")
def test_an_index_in_memory_is_uploaded_in_pieces():
    X = cloud(12_000, 120)
    found = NeighborIndex(X, 1).query(da.from_array(X[:20], 10))
    np.testing.assert_array_equal(found.indices[:, 0], np.arange(20))


def test_a_recall_beyond_reach_is_announced(monkeypatch):
    monkeypatch.setattr(cells, "MOST_CANDIDATES", 200)
    with pytest.warns(UserWarning, match=r"about 0\.\d+ of their true neighbours"):
        NeighborIndex(cloud(2000, 30), 5, cell_size=30, random_state=0)


def test_the_announced_recalls_are_those_of_the_graph_and_of_new_objects(monkeypatch):
    monkeypatch.setattr(cells, "MOST_CANDIDATES", 5000)
    X, new = np.split(np.random.default_rng(0).normal(size=(30_500, 24)).astype("f4"), [30_000])
    with pytest.warns(UserWarning, match="of a new object's") as said:
        graph = neighbor_graph(X, 5, random_state=0)
    announced = [float(own) for own in re.findall(r"0\.\d+", str(said[0].message))]
    brute = NearestNeighbors(algorithm="brute").fit(X)
    pairs = [
        (graph.indices[:500], brute.kneighbors(X[:500], 6)[1][:, 1:]),
        (graph.index.query(new).indices, brute.kneighbors(new, 5)[1]),
    ]
    found = [(listed[:, :, None] == true[:, None]).sum() / true.size for listed, true in pairs]
    assert found[0] > found[1] + 0.08
    assert announced == pytest.approx([*found, 0.98], abs=0.03)


def test_small_jobs_never_import_pynndescent():
    code = (
        "import sys, numpy; from evdist.neighbors import neighbor_graph; "
        "neighbor_graph(numpy.random.default_rng(0).normal(size=(17000, 10))); "
        "sys.exit('pynndescent' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_recall_on_fashion(shared):
    X = shared("data/fashion_pca50.parquet").drop(columns="label").to_numpy()
    train, test = X[:60_000], X[60_000:61_000]
    graph = neighbor_graph(train, 15, random_state=0)
    assert graph.index.n_cells >= 8
    brute = NearestNeighbors(algorithm="brute").fit(train)
    pairs = [
        (graph.indices[:1000], brute.kneighbors(train[:1000], 16)[1][:, 1:]),
        (graph.index.query(test).indices, brute.kneighbors(test, 15)[1]),
    ]
    for listed, truth in pairs:
        assert (listed[:, :, None] == truth[:, None]).sum() >= 0.97 * truth.size


@given(st.integers(0, 999), st.sampled_from([33, 64, 130]), st.sampled_from([0.001, 1, 1000]))
def test_codes_lose_no_neighbour_of_wide_rows(seed, width, spread):
    draws = np.random.default_rng(seed)
    X = draws.normal(size=(400, width)) * draws.lognormal(size=width)
    X = (X + spread * draws.normal(size=(5, width))[np.arange(400) % 5]).astype(np.float32)
    graph, queries = neighbor_graph(X, 10), X[:50] * draws.uniform(0, 3, (50, 1)).astype(np.float32)
    for found, matrix in [(graph, None), (graph.index.query(queries), queries)]:
        assert checked_recall(found, all_distances(matrix, X)) == 1


@pytest.mark.usefixtures("small_shards")
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_an_index_of_bytes_finds_the_same_neighbours_at_nearly_their_distances(metric):
    mixing = np.random.default_rng(1).normal(size=(20, 96))
    X = (cloud(3000, 20) @ mixing + 3).astype(np.float32)
    options = {"cell_size": 100, "rough": True}
    graph = build_graph(read_table(X), SearchOptions(10, metric, **options), 0, SILENT)
    assert graph.index.points.compute().dtype == np.int8
    matrix, ids = all_distances(None, X, metric), graph.ids.compute()
    listed = np.take_along_axis(matrix, ids, axis=1)
    np.testing.assert_allclose(graph.distances.compute(), listed, rtol=0.04)
    assert np.mean(listed <= np.sort(matrix, axis=1)[:, [9]]) > 0.95
    new = np.vstack([X[:2], X[2] + 1000 * np.eye(96, dtype=np.float32)[0]])
    for rows in (new, np.tile(new, (500, 1))):
        distances = Edges.into(graph.index, read_table(rows), 3).distances.compute()[:3, 0]
        np.testing.assert_allclose(distances, all_distances(new, X, metric).min(1), 0.01, 1e-9)
    with pytest.raises(ValueError, match="X has changed between two passes"):
        graph.index.distance.points(new)


@pytest.mark.parametrize("spoil", ["outlier", "tight clusters"])
def test_points_stay_floats_where_bytes_are_too_coarse(spoil):
    X = cloud(3000, 40).astype(np.float32)
    if spoil == "outlier":
        X[1234, 5] = 1e4
    else:
        X = X / 100 + X[np.arange(3000) % 20]
    index = build_index(read_table(X), SearchOptions(10, "euclidean", cell_size=100, rough=True), 0)
    assert index.points.compute().dtype == np.float32
