"""Leiden on a graph that one process holds."""

from collections.abc import Iterator, Sequence

import numpy as np

from evdist.compiled.jit import Array, frozen
from evdist.graph import moves
from evdist.graph.adjacency import Adjacency
from evdist.graph.partitions import intersection, numbered, of_members

# Local moving stops after PASSES visits a node on average, or on a small graph after about
# FREE_EDGES visits of edges. Weak communities would take ten passes and more, to little gain: two
# Leiden iterations with this limit reach a higher modularity than one without, and sooner.
PASSES, FREE_EDGES = 2, 2**21
# Besides the runs, so many searches from singletons. More did not make two seeds agree better.
FRESH_STARTS = 4
# An edge that every run cuts keeps this share of its weight, so that the graph stays connected.
LEAST_SHARE = 0.05


def most_visits(graph: Adjacency) -> int:
    """The number of visits to nodes after which Leiden's local moving stops on this graph."""
    return int(graph.n_nodes * max(PASSES, FREE_EDGES / max(len(graph.targets), 1)))


def leiden(graph: Adjacency, scale: float, seed: int, start: Array | None = None) -> Array:
    """Each node's community after one iteration of Leiden, from the labels ``start`` or singletons.

    It moves nodes, refines and aggregates until nothing merges, so communities are connected.
    ``scale`` is modularity's resolution divided by the graph's total volume.
    """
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


def consensus(graph: Adjacency, scale: float, seed: int, runs: Sequence[Array]) -> Array:
    """Each node's community, searched from those of several ``runs`` and less subject to chance.

    The nodes that every run keeps together make a small graph, which can be searched thoroughly for
    a higher modularity (Ovelgönne and Geyer-Schulz 2012). ``scale`` is the resolution divided by
    the graph's total volume.
    """
    groups = intersection(runs)
    cores, found = graph.of_groups(groups), []
    starts = [of_members(groups, labels) for labels in runs]
    starts += [leiden(cores, scale, seed + 32 + 64 * turn) for turn in range(FRESH_STARTS)]
    for turn, labels in enumerate(starts):
        labels = leiden(cores, scale, seed + 64 * turn, labels)
        found.append((modularity(cores.of_groups(labels), scale), -turn, labels))
    return leiden(graph, scale, seed, leiden(cores, scale, ~seed, max(found)[2]).take(groups))


def weighted_by_runs(graph: Adjacency, runs: Sequence[Array]) -> Adjacency:
    """The graph with each edge weighted by the share of the runs that keep its ends together.

    Weak communities can be drawn in many ways of about equal modularity, and chance picks one. In
    this graph the usual way is the best (Poulin and Théberge 2019). The total weight is kept.
    """
    together = sum(graph.at_edges(labels) == labels.take(graph.targets) for labels in runs)
    weights = graph.weights * (LEAST_SHARE + together / len(runs))
    weights *= graph.weights.sum() / weights.sum()
    return Adjacency.of(*graph._replace(weights=weights))


def moved(
    graph: Adjacency, labels: Array, scale: float, seed: int, movable: Array | None = None
) -> Array:
    """Leiden's local moving: new labels, after nodes have moved to raise the modularity.

    It ends when no node, or no ``movable`` one, can gain, or after ``most_visits``. ``scale`` is
    the resolution divided by the graph's total volume.
    """
    labels = numbered(labels)
    totals = np.bincount(labels, graph.volumes, graph.n_nodes)
    movable = np.ones(graph.n_nodes, bool) if movable is None else movable
    moves.move(graph, 0, labels, totals, movable, scale, seed, most_visits(graph))
    return labels


def modularity(graph: Adjacency, scale: float) -> float:
    """The modularity of a partition, given as the graph with a node for each community.

    ``scale`` is the resolution divided by the graph's total volume.
    """
    volumes = graph.volumes
    return float(np.sum(volumes - graph.cuts - scale * volumes**2) / (volumes.sum() or 1))


def coarsened(graph: Adjacency, scale: float, seed: int) -> Iterator[Array]:
    """Merge communities by Leiden, halving the resolution each time, until no edge is left.

    Each step that merges any yields the new community of each of the previous step's communities.
    """
    while len(graph.targets):
        scale, seed = scale / 2, seed + 64
        groups = leiden(graph, scale, seed)
        if groups.max() + 1 < graph.n_nodes:
            yield groups
            graph = graph.of_groups(groups)
