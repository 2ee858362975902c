import itertools

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

from evdist import GraphClustering
from evdist.blocks import Blocks, gather
from evdist.communities import merging
from evdist.graph import coarsening, leiden
from evdist.graph.adjacency import Adjacency
from evdist.graph.undirected import UndirectedGraph
from evdist.neighbors import NeighborGraph, neighbor_graph
from tests.communities import naive

DIGITS = load_digits().data + np.random.default_rng(0).normal(0, 1e-3, (1797, 64))  # with no ties
WEIGHTS = naive.weights_of(DIGITS)
# The mean of five runs of leidenalg's RBConfigurationVertexPartition on WEIGHTS.
LEIDENALG = {0.3: 0.94071, 1: 0.87507, 8: 0.58027}


def adjacency(weights):
    matrix = scipy.sparse.csr_array(weights)
    return Adjacency.of(matrix.indptr, matrix.indices, matrix.data, weights.sum(axis=1))


def random_weights(seed, n, density):
    draws = np.random.default_rng(seed)
    upper = np.triu(draws.integers(1, 5, (n, n)) * (draws.random((n, n)) < density), 1)
    return 1.0 * (upper + upper.T)


def whole(graph):
    return Adjacency.joined(graph.blocks.gather())


@pytest.mark.parametrize("shared", [2**24, 0])
def test_the_graph_and_its_aggregate_in_blocks(in_blocks, monkeypatch, shared):
    monkeypatch.setattr(gather, "SHARED_VALUES", shared)
    found = neighbor_graph(DIGITS, 15)
    graph = UndirectedGraph.of_neighbors(*map(Blocks.from_memory, (found.distances, found.indices)))
    assert len(graph.lengths) > 2
    assert_allclose(whole(graph).matrix().toarray(), WEIGHTS, rtol=1e-5)
    groups = np.arange(1797, dtype=np.int32) * 7 % 50
    members = np.eye(50)[groups]
    expected = members.T @ WEIGHTS @ members
    in_one = whole(graph).of_groups(groups)
    for coarse in (in_one, whole(graph.of_groups(Blocks.from_memory(groups, graph.lengths), 50))):
        assert_allclose(coarse.volumes, expected.sum(axis=1), rtol=1e-5)
        assert_allclose(coarse.matrix().toarray(), expected * (1 - np.eye(50)), rtol=1e-5)


@given(st.integers(0, 2**32), st.integers(1, 60), st.floats(0.02, 0.5), st.floats(0.1, 5))
def test_an_iteration_gains_and_leaves_connected_communities(seed, n, density, resolution):
    weights = random_weights(seed, n, density)
    start = np.random.default_rng(seed).integers(min(n, 4), size=n)
    scale = resolution / max(weights.sum(), 1)
    labels = leiden.leiden(adjacency(weights), scale, seed, start)
    assert naive.all_connected(weights, labels)
    if weights.any():
        reached = naive.modularity(weights, labels, resolution)
        assert reached >= naive.modularity(weights, start, resolution) - 1e-9
        assert_allclose(
            leiden.modularity(adjacency(weights).of_groups(labels), scale), reached, atol=1e-9
        )


@given(st.integers(0, 2**32), st.integers(2, 14))
def test_merges_are_those_of_a_greedy_search(seed, n):
    weights = random_weights(seed, n, 0.4) * np.random.default_rng(seed).random((n, n))
    weights += weights.T
    links, ties = merging.merge_order(adjacency(weights))
    labels, volumes = np.arange(n), weights.sum(1)

    def tie(pair):
        one, other = labels == pair[0], labels == pair[1]
        between = weights[one][:, other].sum()
        return between and between / (volumes[one].sum() * volumes[other].sum()) ** 2

    for done in range(len(links)):
        one, other = max(itertools.combinations(np.unique(labels), 2), key=tie)
        assert_allclose(ties[done], weights[labels == one][:, labels == other].sum(), rtol=1e-5)
        labels[labels == other] = one
        assert adjusted_rand_score(labels, merging.linked(n, links[: done + 1])) == 1
    assert not (weights * (labels[:, None] != labels)).any()


@pytest.mark.parametrize("blockwise", [False, True])
@pytest.mark.parametrize("resolution", LEIDENALG)
def test_modularity_is_that_of_leidenalg(resolution, blockwise, request):
    if blockwise:
        request.getfixturevalue("in_blocks")
    model = GraphClustering(resolution=resolution, random_state=0).fit(DIGITS)
    assert model.resolution_ == resolution
    assert naive.modularity(WEIGHTS, model.labels_, resolution) > 0.995 * LEIDENALG[resolution]
    for count in model.levels_["n_clusters"]:
        assert naive.all_connected(WEIGHTS, model.cut(count).labels_)


def test_chunks_workers_and_exchanges_change_nothing(in_blocks, monkeypatch, scheduler_address):
    X, y = make_blobs(2500, 6, centers=7, cluster_std=1.6, random_state=0)
    found = neighbor_graph(X, 15)
    expected = GraphClustering(random_state=0).fit(NeighborGraph(found.indices, found.distances))
    assert adjusted_rand_score(y, expected.labels_) > 0.95
    lazy = NeighborGraph(
        da.from_array(found.indices, (700, -1)), da.from_array(found.distances, 999)
    )
    with Client(scheduler_address):
        model = GraphClustering(random_state=0).fit(lazy)
        assert_array_equal(model.partition_.mass.compute(), expected.partition_.mass)
    monkeypatch.setattr(gather, "SHARED_VALUES", 0)
    model = GraphClustering(random_state=0).fit(lazy)
    assert_array_equal(model.partition_.mass.compute(), expected.partition_.mass)


def test_no_task_holds_all_the_edges(in_blocks, monkeypatch):
    seen, of = [], Adjacency.of.__func__
    spy = classmethod(lambda cls, *parts: seen.append(len(parts[1])) or of(cls, *parts))
    monkeypatch.setattr(Adjacency, "of", spy)
    X, y = make_blobs(6000, 8, centers=12, random_state=0)
    assert adjusted_rand_score(y, GraphClustering(random_state=0).fit_predict(X)) > 0.999
    assert max(seen) < 6000 * 15 / 2


def test_small_clusters_are_not_swallowed_in_blocks(in_blocks):
    X, y = make_blobs([3000] + [12] * 20, 8, cluster_std=0.5, random_state=0)
    model = GraphClustering(min_cluster_size=10, random_state=0).fit(X)
    assert model.n_clusters_ == 21
    assert adjusted_rand_score(y, model.labels_) > 0.999


def test_many_isolated_objects_do_not_stall_the_blocks(in_blocks):
    X, y = make_blobs(600, 8, centers=3, random_state=0)
    graph = kneighbors_graph(X, 15, mode="distance")
    model = GraphClustering().fit(
        scipy.sparse.block_diag([graph, scipy.sparse.csr_array((12_000,) * 2)])
    )
    assert adjusted_rand_score(np.append(y, [-1] * 12_000), model.labels_) == 1


def test_a_resolution_whose_clusters_do_not_fit_is_refused(in_blocks):
    with pytest.raises(ValueError, match=f"limit of {coarsening.MOST_EDGES_AT_ONCE // 2:,} pairs"):
        GraphClustering(resolution=1e4).fit(DIGITS)


def test_an_edge_however_weak_is_merged_over_in_the_end():
    weights = np.array([[0, 1e6, 0, 0], [0, 0, 1e-9, 0], [0, 0, 0, 1e6], [0, 0, 0, 0]])
    steps = itertools.islice(leiden.coarsened(adjacency(weights + weights.T), 1e-6, 0), 3)
    assert [step.max() + 1 for step in steps] == [2, 1]
