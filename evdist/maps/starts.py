"""Where the nodes stand before the first step, which decides where their groups end up."""

from functools import partial

import numpy as np
from sklearn.utils.extmath import randomized_svd

from evdist.blocks import Blocks, some_rows
from evdist.compiled.jit import Array, frozen, kernel
from evdist.graph.adjacency import Adjacency
from evdist.graph.union_find import connected_parts
from evdist.neighbors.cell_index import CellIndex

# The start's deviation along its first axis is this times the fourth root of the number of nodes.
# On the real sets, a wider start kept more of the broad arrangement, and cost neighbours only where
# the objects were few.
SPREAD = 0.9
# Principal axes need only be roughly right, which so many rows achieve.
AXIS_ROWS = 2048
# This share of the nodes at either end of an axis is clipped, so that outliers set no scale.
TAIL = 0.001
# Averaging the start over neighbours gathers groups that the axes scatter. Among 100,000 texts,
# three steps give most of that gain, and more begin to blur the broad arrangement.
SMOOTHING_STEPS = 3
# Noise of this deviation parts nodes that start at one point or on one line. Forces never would.
JITTER = 0.01
# Pivot MDS (Brandes and Pich 2006) describes a node by its distances from a few dozen others.
PIVOTS = 32


def principal_components(index: CellIndex, width: int) -> list[Blocks]:
    """Each of the indexed objects' first principal components."""
    rows = index.shards.pick(some_rows(index.n_rows, AXIS_ROWS))
    mean, axes = _principal_axes(rows, width)
    projections = (partial(_project, mean, axis) for axis in axes)
    return [index.shards.apply(own, index.n_rows) for own in projections]


def start_coordinates(width: int, seed: int, graph: Adjacency, *components: Array) -> Array:
    """From the objects' principal components, or without any from the graph alone."""
    draws = np.random.default_rng(seed)
    found = np.column_stack(components) if components else _pivot_mds(graph, width, draws)
    found = np.clip(found, *np.quantile(found, [TAIL, 1 - TAIL], axis=0), dtype=float)
    for _ in range(SMOOTHING_STEPS):
        found = _smooth(Adjacency.of(*graph), frozen(found))
    found -= found.mean(axis=0)
    start = JITTER * draws.standard_normal((len(found), width))
    scale = SPREAD * len(found) ** 0.25 / (found.std(axis=0).max() or 1)
    start[:, : found.shape[1]] += scale * found
    return start.astype(np.float32)


@kernel
def _smooth(graph: Adjacency, values: Array) -> Array:
    """The weighted mean of the values of each node's neighbours, and of its own with weight 1."""
    means = values.copy()
    for node in range(len(values)):
        for axis in range(values.shape[1]):
            total = values[node, axis]
            for edge in range(graph.starts[node], graph.starts[node + 1]):
                total += graph.weights[edge] * values[graph.targets[edge], axis]
            means[node, axis] = total / (1 + graph.volumes[node])
    return means


def _principal_axes(rows: Array, count: int) -> tuple[Array, Array]:
    """The mean and up to ``count`` axes, divided by the rows' extent so that nothing overflows."""
    mean = rows.mean(axis=0, dtype=float)
    extent = np.abs(rows - mean).max() or 1
    axes = randomized_svd((rows - mean) / extent, min(count, *rows.shape), random_state=0)[2]
    # The last bits depend on the threads of BLAS, and the steps would magnify any difference.
    return mean, axes.round(4) / extent


def _project(mean: Array, axis: Array, points: Array) -> Array:
    """By einsum, which unlike BLAS gives the same sums with any number of threads."""
    return np.einsum("ij,j->i", points, axis) - np.einsum("j,j", mean, axis)


def _pivot_mds(graph: Adjacency, width: int, draws: np.random.Generator) -> Array:
    """The principal components of each node's numbers of edges from some random nodes."""
    pivots = draws.permutation(graph.n_nodes)[:PIVOTS]
    hops = _count_hops(Adjacency.of(*graph), pivots).T
    # Another part of the graph counts as twice as far as any node that a path reaches.
    hops[hops < 0] = 2 * hops.max() + 1
    mean, axes = _principal_axes(hops[some_rows(len(hops), AXIS_ROWS)], width)
    found = np.column_stack([_project(mean, axis, hops) for axis in axes])
    # Parts with no pivot would all start at one point, so each part is shifted at random.
    parts = connected_parts(graph.starts, graph.targets, np.zeros(graph.n_nodes, np.int32))
    return found + (found.std(axis=0).max() or 1) * draws.standard_normal(found.shape)[parts]


@kernel
def _count_hops(graph: Adjacency, pivots: Array) -> Array:
    """The fewest edges from each pivot to each node, by breadth-first search; −1 with no path."""
    n_nodes = len(graph.starts) - 1
    hops, queue = np.full((len(pivots), n_nodes), -1, np.int32), np.empty(n_nodes, np.int32)
    for row, pivot in enumerate(pivots):
        hops[row, pivot], queue[0], head, tail = 0, pivot, 0, 1
        while head < tail:
            node, head = queue[head], head + 1
            for edge in range(graph.starts[node], graph.starts[node + 1]):
                target = graph.targets[edge]
                if hops[row, target] < 0:
                    hops[row, target], queue[tail], tail = hops[row, node] + 1, target, tail + 1
    return hops
