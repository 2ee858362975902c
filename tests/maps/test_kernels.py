"""The kernels against their equations in plain numpy."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import shortest_path

from evdist.blocks import Blocks, uniforms
from evdist.compiled.jit import frozen
from evdist.graph.adjacency import Adjacency
from evdist.maps.kernels import LANES, OTHERS, SOFTENING, SlicedGraph, move_slices
from evdist.maps.placing import place
from evdist.maps.starts import _count_hops, _smooth


def random_graph(n_nodes, density):
    """A dense matrix of weights, in which node 0 has no edge, and its ``Adjacency``."""
    draws = np.random.default_rng(0)
    weights = np.triu(draws.random((n_nodes, n_nodes)), 1)
    weights *= draws.random(weights.shape) < density
    weights[0] = 0
    rows = scipy.sparse.csr_array(weights := weights + weights.T)
    return weights, Adjacency.of(rows.indptr, rows.indices, rows.data, weights.sum(axis=1))


@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize("n_nodes", [5, 64, 101])
def test_a_step_follows_its_equation(n_nodes, width):
    weights, graph = random_graph(n_nodes, 0.3)
    y = np.random.default_rng(1).normal(size=(n_nodes, width)).astype(np.float32)
    sliced = SlicedGraph.of(graph, seed=0).frozen()
    new = np.zeros_like(old := frozen(sliced.padded(y)))
    for bounds in [(1, sliced.n_slices), (0, 1)]:
        move_slices(sliced, old, new, 0.7, 5.0, 3, *bounds)

    offsets = y[None] - y[:, None].astype(float)
    squares = np.square(offsets).sum(axis=2, keepdims=True)
    shares = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)
    pulls = (shares[..., None] * offsets / (1 + squares)).sum(axis=1)
    runs = (uniforms(3, 0, sliced.n_slices) * n_nodes).astype(int)
    runs = runs[np.argsort(sliced.nodes) // LANES, None] + np.arange(OTHERS)
    others = sliced.nodes[sliced.shuffled[runs]]
    pushes = -offsets / ((1 + squares) * (squares + SOFTENING))
    pushes = pushes[np.arange(n_nodes)[:, None], others].mean(axis=1)
    assert_allclose(sliced.unpadded(new, width), y + 0.7 * (pulls + 5 * pushes), atol=1e-4)


def test_smoothing_is_a_step_of_a_walk():
    weights, graph = random_graph(50, 0.2)
    values, walk = np.random.default_rng(1).normal(size=(50, 2)), weights + np.eye(50)
    expected = walk @ values / walk.sum(axis=1, keepdims=True)
    assert_allclose(_smooth(graph, frozen(values)), expected, atol=1e-6)


def test_hops_are_those_of_shortest_paths():
    weights, graph = random_graph(80, 0.03)
    pivots = np.array([0, 7, 50])
    expected = shortest_path(weights, unweighted=True, indices=pivots)
    assert_array_equal(_count_hops(graph, pivots), np.nan_to_num(expected, posinf=-1))


def test_an_object_between_two_groups_goes_to_the_one_that_pulls_more():
    nodes = np.array([[50, 0], [0, 0], [0.2, 0], [0, 0.2], [0.2, 0.2]], np.float32)
    lengths = np.array([[1, 1, 1, 1, 1], [0, 1, 1, 1, 1], [np.inf] * 5])
    ids = np.tile(np.arange(5), (3, 1))
    between, equal, alone = place(*map(Blocks.from_memory, (nodes, lengths, ids))).compute()
    assert_allclose(between, [0.1, 0.1], atol=0.02)
    assert_array_equal(equal, nodes[0])
    assert np.isnan(alone).all()
