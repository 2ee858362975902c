from functools import partial

import dask.array as da
import numpy as np
import pytest

import evdist
from evdist.neighbors import NeighborIndex, calibration, exact, local_join, neighbor_graph
from evdist.neighbors.calibration import Calibration
from tests.neighbors.checks import all_distances, checked_recall, cloud

OPTIONS = {"cell_size": 30, "random_state": 0}


@pytest.fixture
def cheap_joins(monkeypatch, small_shards):
    """Refine the graph of a few thousand objects, as that of millions would be."""
    monkeypatch.setattr(calibration, "join_pairs", lambda *_: 100.0)


def refined(graph):
    return graph.index._cell_index.calibration is not None


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("n_own", [60, 25])
def test_a_local_join_against_sets(metric, n_own):
    X, draws = cloud(60, 19), np.random.default_rng(0)
    # Each row is listed by three others at most, so no tie is left out.
    listed = (np.arange(60)[:, None] + [1, 7, 59]) % 60
    listed[draws.random(listed.shape) < 0.2] = -1
    tied = np.zeros((60, 61), int)
    np.put_along_axis(tied, listed, 1, axis=1)
    lists = tied[:, :60] > 0
    tied, own = lists | lists.T, np.arange(60) < n_own
    ends = np.where(own, np.arange(60) // 5 * 5 + 5, -np.arange(60))  # own cells of five rows
    two_ties = (1 * tied[:, own] @ tied[own] > 0) & ~tied & (ends[:, None] != ends)
    offered = two_ties | (lists.T & ~lists & own[:, None])
    distances = np.where(offered, all_distances(None, X, metric), np.inf)

    nearest = exact.nothing_found(60, 4, X.dtype)
    ties = local_join.tie(listed.astype(np.int32))
    local_join.join(X, np.arange(60), ties, ends[own], nearest, metric == "manhattan")
    costs = np.sort(distances, axis=1)[:, :4] ** (1 if metric == "manhattan" else 2)
    np.testing.assert_allclose(nearest.costs, costs)


def test_rows_are_found_by_their_ids():
    ids = np.random.default_rng(0).choice(2**50, 1000, replace=False)
    rows = local_join.rows_of(ids[:900], ids.reshape(-1, 4))
    np.testing.assert_array_equal(rows.ravel(), [*range(900), *[-1] * 100])


@pytest.mark.usefixtures("cheap_joins")
@pytest.mark.parametrize(
    ("metric", "n_neighbors", "n_columns", "recall"),
    [
        ("euclidean", 10, 10, 0.98),
        ("cosine", 10, 12, 0.9),
        ("manhattan", 10, 10, 0.98),
        ("euclidean", 3, 32, 0.98),  # joins find little here, so further cells must
    ],
)
def test_a_refined_graph_reaches_the_recall(metric, n_neighbors, n_columns, recall):
    X = cloud(3000, n_columns)
    graph = neighbor_graph(X, n_neighbors, metric=metric, recall=recall, **OPTIONS)
    assert refined(graph)
    assert checked_recall(graph, all_distances(None, X, metric)) > recall - 0.015
    np.testing.assert_array_equal(graph.index.graph(2).indices, graph.indices[:, :2])


@pytest.mark.usefixtures("cheap_joins")
def test_joins_find_what_the_first_cells_lack(monkeypatch):
    monkeypatch.setattr(Calibration, "probes_to_finish", lambda self, missed, visited: visited)
    X = cloud(3000, 10)
    graph = neighbor_graph(X, 15, **OPTIONS)
    trial = graph.index._cell_index.calibration
    assert np.mean(trial.ranks < trial.first_probes) < 0.9
    assert checked_recall(graph, all_distances(None, X)) > 0.98


@pytest.mark.usefixtures("cheap_joins")
@pytest.mark.parametrize(
    "spoil",
    [
        lambda X: X + 1e8,
        lambda X: np.round(X),
        lambda X: np.where(np.arange(len(X))[:, None] % 3, X, 9.0),
    ],
    ids=["offset", "ties", "a crowd"],
)
def test_hard_data_is_refined(spoil):
    X = spoil(cloud(3000, 12))
    graph = neighbor_graph(X, 10, **OPTIONS)
    assert refined(graph)
    assert checked_recall(graph, all_distances(None, X)) > 0.965


@pytest.mark.usefixtures("cheap_joins")
def test_chunks_workers_and_stores_change_nothing(request, tmp_path):
    X = cloud(2000, 24)
    expected = neighbor_graph(X, 5, **OPTIONS)
    assert refined(expected)
    evdist.save(expected.index, tmp_path / "index")
    np.testing.assert_array_equal(evdist.load(tmp_path / "index").graph().indices, expected.indices)
    request.getfixturevalue("client")
    for rows in (X, da.from_array(X, ((0, 700, 1, 1299), -1))):
        np.testing.assert_array_equal(neighbor_graph(rows, 5, **OPTIONS).indices, expected.indices)


def test_only_data_of_many_dimensions_is_refined():
    X = cloud(20_000, 16).astype(np.float32)
    flat, build = X * (np.arange(16) < 3), partial(NeighborIndex, n_neighbors=5, random_state=0)
    indexes = build(X), build(flat), build(X, algorithm="tree")
    assert [own._cell_index.calibration is None for own in indexes] == [False, True, True]
