from functools import partial

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import evdist
from evdist.neighbors import NeighborIndex, cells, neighbor_graph
from tests.neighbors.checks import all_distances, checked_recall, cloud

OPTIONS = {"cell_size": 30, "random_state": 0}


@pytest.fixture
def free_offers(monkeypatch):
    """Search a few thousand objects mutually, as many more would be."""
    monkeypatch.setattr(cells, "offer_pairs", lambda *_: 0)


def wide(n_rows, n_dimensions=12, n_columns=40):
    turn = np.linalg.qr(np.random.default_rng(1).normal(size=(n_columns, n_dimensions)))[0]
    return cloud(n_rows, n_dimensions) @ turn.T


@pytest.mark.usefixtures("free_offers")
@pytest.mark.parametrize("several_shards", [False, True])
@pytest.mark.parametrize(
    ("n_neighbors", "recall", "n_columns", "metric"),
    [
        (1, 0.9, 40, "euclidean"),
        (10, 0.7, 40, "euclidean"),
        (50, 0.9, 40, "euclidean"),
        (1, 0.9, 12, "euclidean"),
        (10, 0.98, 19, "euclidean"),
        (10, 0.9, 40, "manhattan"),
    ],
)
def test_objects_meet_if_either_visits_the_cell_of_the_other(
    n_neighbors, recall, n_columns, metric, several_shards, request
):
    if several_shards:
        request.getfixturevalue("small_shards")
    X = wide(2500, 12, n_columns)
    graph = neighbor_graph(X, n_neighbors, metric=metric, recall=recall, **OPTIONS)
    index = graph.index._cell_index
    assert (index.cells.n_shards > 1) == several_shards
    assert 0 < index.mutual_probes < index.probes
    ranks = all_distances(X, index.cells.centers, metric).argsort(axis=1).argsort(axis=1)
    visits = ranks[:, ranks.argmin(axis=1)] < index.mutual_probes
    distances = np.where(visits | visits.T, all_distances(None, X, metric), np.inf)
    assert_array_equal(graph.indices, distances.argsort(axis=1)[:, :n_neighbors])
    assert_allclose(graph.distances, np.sort(distances)[:, :n_neighbors])


@pytest.mark.usefixtures("small_shards", "free_offers")
@pytest.mark.parametrize(
    "spoil",
    [
        lambda X: X.astype(np.float32),
        lambda X: X + 1e8,
        lambda X: X * 1e140,
        lambda X: np.round(X),
        lambda X: np.where(np.arange(len(X))[:, None] % 3, X, 0.0),
        lambda X: np.repeat(X[:1000], 3, axis=0),
        lambda X: X * np.exp(X[:, :1] * 3),
    ],
    ids=["float32", "offset", "huge", "ties", "a crowd", "repeats", "unequal lengths"],
)
@pytest.mark.parametrize("n_columns", [12, 40])
def test_hard_data_reaches_the_recall(spoil, n_columns):
    X = spoil(wide(3000, 12, n_columns))
    graph = neighbor_graph(X, 10, **OPTIONS)
    assert graph.index._cell_index.mutual_probes
    assert checked_recall(graph, all_distances(None, X)) > 0.965
    assert_array_equal(graph.index.graph(2).indices, graph.indices[:, :2])


@pytest.mark.usefixtures("small_shards", "free_offers")
@pytest.mark.parametrize("n_columns", [24, 40])
def test_chunks_workers_and_stores_change_nothing(n_columns, request, tmp_path):
    X = wide(2000, 12, n_columns)
    expected = neighbor_graph(X, 5, **OPTIONS)
    assert expected.index._cell_index.mutual_probes
    evdist.save(expected.index, tmp_path / "index")
    assert_array_equal(evdist.load(tmp_path / "index").graph().indices, expected.indices)
    request.getfixturevalue("client")
    for rows in (X, da.from_array(X, ((0, 700, 1, 1299), -1))):
        assert_array_equal(neighbor_graph(rows, 5, **OPTIONS).indices, expected.indices)


def test_the_search_is_mutual_only_where_that_spares_many_cells():
    X = wide(40_000, 24, 128).astype(np.float32)
    indexes = (
        NeighborIndex(rows, count, random_state=0)
        for rows, count in [(X, 5), (X, 100), (wide(20_000, 2), 5)]
    )
    assert [own._cell_index.mutual_probes > 0 for own in indexes] == [True, False, False]


def test_of_narrow_rows_only_those_that_fill_many_dimensions_are_searched_mutually():
    X = cloud(40_000, 16).astype(np.float32)
    flat, build = X * (np.arange(16) < 3), partial(NeighborIndex, n_neighbors=5, random_state=0)
    indexes = build(X), build(flat), build(X, algorithm="tree")
    assert [own._cell_index.mutual_probes > 0 for own in indexes] == [True, False, False]


@pytest.mark.usefixtures("free_offers")
def test_recall_on_banking(shared):
    X = shared("data/banking.npz")["X"].astype(np.float32)
    graph = neighbor_graph(X, 15, metric="cosine", cell_size=64, recall=0.99, random_state=0)
    truth = np.argsort(-X[::13] @ X.T, axis=1)[:, :16]
    assert (graph.indices[::13, :, None] == truth[:, None]).any(axis=2).mean() > 0.98
