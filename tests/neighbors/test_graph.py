import pickle
from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import evdist
from evdist.neighbors import NeighborGraph, NeighborIndex, neighbor_graph
from tests.helpers import nothing_computed
from tests.neighbors.checks import cloud

X = cloud(1200)


@pytest.mark.parametrize("cell_size", ["auto", 40])
def test_queries_of_a_dask_frame_are_lazy_and_keep_its_partitions(small_shards, cell_size):
    frame = pd.DataFrame(X, columns=list("abcdef"))
    index = NeighborIndex(frame, 4, cell_size=cell_size, random_state=0)
    lazy = dd.from_pandas(frame, npartitions=4)
    with nothing_computed():
        graph = index.query(lazy[(lazy.index >= 400) & (lazy.a > 0)], 3)
        indices = graph.indices
    expected = index.query(frame[(frame.index >= 400) & (frame.a > 0)]).indices[:, :3]
    assert indices.npartitions == 4
    np.testing.assert_array_equal(indices.compute(), expected)
    np.testing.assert_array_equal(graph.persist().indices.compute(), expected)
    assert len(graph.persist()) == len(expected)
    assert index.query(frame[:0]).indices.shape == (0, 4)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("how", ["save", "pickle"])
def test_a_graph_and_its_index_are_restored(small_shards, tmp_path, lazy, how):
    rows = da.from_array(X, (500, -1)) if lazy else X
    graph = neighbor_graph(rows, 5, metric="cosine", cell_size=40, random_state=0)
    if how == "save":
        evdist.save(graph, tmp_path / "graph")
        restored = evdist.load(tmp_path / "graph")
    else:
        restored = pickle.loads(pickle.dumps(graph))
    assert isinstance(restored.indices, da.Array) == (lazy and how == "save")
    np.testing.assert_array_equal(restored.indices, graph.indices)
    np.testing.assert_array_equal(restored.distances, graph.distances)
    np.testing.assert_array_equal(restored.index.graph().indices, graph.indices)
    np.testing.assert_array_equal(restored.index.query(-X).indices, graph.index.query(-X).indices)


def test_an_index_does_not_change_with_its_input():
    rows = X.copy()
    index = NeighborIndex(rows, 1)
    rows[:] = 0
    np.testing.assert_array_equal(index.query(X).indices[:, 0], np.arange(len(X)))


def test_a_graph_does_not_change_with_its_output():
    graph = neighbor_graph([[0.0], [1.0], [3.0]], 1)
    graph.indices[:] = graph.distances[:] = 0
    np.testing.assert_array_equal(
        [graph.indices, graph.distances], [[[1], [0], [1]], [[1], [1], [2]]]
    )


def test_narrow_integers_are_counts_like_any():
    graph = neighbor_graph(X, np.int8(127), cell_size=np.int8(100), recall=1)
    np.testing.assert_array_equal(graph.indices, neighbor_graph(X, 127).indices)


def with_value(value):
    rows = X.astype(np.float32)
    rows[700] = value
    return rows


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: neighbor_graph(X[:15]), "n_neighbors=15 needs 16 objects .* n_samples = 15"),
        (lambda: neighbor_graph(X[:0]), "n_samples = 0"),
        (lambda: NeighborIndex(X[:15]).graph(), "none is its own neighbour"),
        (lambda: neighbor_graph(X, 0), "'n_neighbors' parameter"),
        (lambda: neighbor_graph(X, metric="hamming"), "'metric' parameter"),
        (lambda: neighbor_graph(X, recall=1, algorithm="pynndescent"), "recall below 1"),
        (lambda: neighbor_graph(with_value(0), metric="cosine"), "row of zeros"),
        (lambda: NeighborIndex(X, metric="cosine").query(X[:1] * 0), "row of zeros"),
        (lambda: neighbor_graph(with_value(np.nan)), "NaN"),
        (lambda: NeighborIndex(with_value(1)).query(with_value(3e38)), "overflows float32"),
        (lambda: NeighborIndex(X).query(X[:, :2]), "2 columns, but the index has 6"),
        (lambda: NeighborIndex(X, 3).query(X, 4), "built for 3"),
        (lambda: neighbor_graph(X).estimate_recall(X[:5]), "5 rows, and the graph has 1200"),
        (lambda: NeighborGraph([[0], [0]], [[1], [1]]), "the object itself"),
        (lambda: NeighborGraph([[1], [-1]], [[1], [1]]), "Row 1 .* outside 0 to 1"),
        (lambda: NeighborGraph([[1, 1]], [[1, 1]], n_fitted=2), "twice"),
        (lambda: NeighborGraph([[1], [0]], [[1], [np.inf]]), "not finite"),
        (lambda: NeighborGraph([[1.0], [0.0]], [[1], [1]]), "row numbers"),
        (lambda: NeighborGraph([[1], [0]], [[1, 2], [1, 2]]), "shape"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("lazy", [False, True])
def test_lists_past_the_limit_are_refused_before_the_search(lazy):
    X = np.random.default_rng(0).random((100_000, 2))
    X = da.from_array(X, (1000, 2)) if lazy else X
    for job in (
        evdist.GraphClustering(n_neighbors=10**9).fit,
        partial(neighbor_graph, n_neighbors=50_000),
    ):
        with pytest.raises(ValueError, match=r"neighbours for 100,000 objects.*Lower n_neighbors"):
            job(X)
