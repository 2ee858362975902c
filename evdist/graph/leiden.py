"""Leiden on a graph that one process holds."""

from collections.abc import Iterator

import numpy as np

from evdist.compiled.jit import Array, frozen
from evdist.graph import moves
from evdist.graph.adjacency import Adjacency, numbered, of_members

# A graph with more edges is coarsened only once for each halving of the resolution.
MANY_EDGES = 2**19


def leiden(graph: Adjacency, scale: float, seed: int, start: Array | None = None) -> Array:
    """One iteration, from ``start`` or from singletons. Its communities are connected."""
    nodes = np.arange(graph.n_nodes, dtype=np.int32)
    labels = nodes if start is None else start
    while True:
        labels = moved(graph, labels, scale, seed)
        movable, parts = np.ones(graph.n_nodes, bool), np.arange(graph.n_nodes, dtype=np.int32)
        totals = graph.volumes.copy()
        if not moves.refine(graph, 0, frozen(labels), parts, totals, movable, scale, 0.0, ~seed):
            return nodes
        parts = numbered(parts)
        graph, nodes = graph.of_groups(parts), parts.take(nodes)
        labels, seed = of_members(parts, labels), seed + 1


def moved(graph: Adjacency, labels: Array, scale: float, seed: int) -> Array:
    """The labels once no node can gain by a move."""
    labels = numbered(labels)
    totals = np.bincount(labels, graph.volumes, graph.n_nodes)
    moves.move(graph, 0, labels, totals, np.ones(graph.n_nodes, bool), scale, seed)
    return labels


def modularity(graph: Adjacency, scale: float) -> float:
    """That of a graph whose nodes are the communities, as a share of its volume."""
    volumes = graph.volumes
    return float(np.sum(volumes - graph.cuts - scale * volumes**2) / (volumes.sum() or 1))


def coarsened(
    graph: Adjacency, scale: float, step: float, seed: int
) -> Iterator[tuple[Array, Adjacency]]:
    """Divide the scale by ``step`` until no edge is left.

    Gives each time the community of each of the last ones, and the graph of the communities.
    """
    waited = 1.0
    while len(graph.targets):
        scale, seed, waited = scale / step, seed + 64, waited * step
        groups, large = np.arange(graph.n_nodes), len(graph.targets) > MANY_EDGES
        if not large or waited > 1.99:
            groups, waited = leiden(graph, scale, seed), 1.0
        if groups.max() + 1 < graph.n_nodes:
            groups = groups if large else leiden(graph, scale, seed + 32, groups)
            graph = graph.of_groups(groups)
        yield groups, graph
