"""Refits on parts of a graph, which show how often each node and each cluster comes back."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from evdist.blocks import Blocks, Kept, near
from evdist.blocks.core import constants
from evdist.communities import walks
from evdist.communities.building import BORDER_RESOLUTION, are_islands
from evdist.communities.driver import MANY_EDGES, Lists
from evdist.communities.evidence import Level
from evdist.communities.hierarchy import Hierarchy
from evdist.communities.merging import merged_down
from evdist.compiled.jit import Array
from evdist.graph import coarsening
from evdist.graph.adjacency import Adjacency
from evdist.graph.leiden import leiden, moved
from evdist.graph.partitions import plurality

# A refit keeps this share of the objects. Fewer than a user's second sample has, since the refit
# does not search again for their neighbours.
KEPT = 0.7
# The refits' resolutions lie below the fit's, as a higher one would only split clusters, and move
# no object. They span the levels that another sample might choose, within these many octaves.
LEAST_OCTAVES, MOST_OCTAVES = 0.25, 1.25
# Twelve tell a share of 0.9 from 1. A large graph gets half as many, which still take a fifth of
# its fit. The shares of an object's neighbours are averaged, which makes up for some of that.
N_REFITS, FEWER_REFITS = 12, 6


class Refits(NamedTuple):
    """How often to fit again, near which resolution, and down to which ``n_clusters``, if any."""

    n_refits: int | str
    resolution: float
    n_clusters: int | None
    seed: int
    octaves: float = LEAST_OCTAVES

    def of_objects(
        self, lists: Lists, members: Blocks, tree: Hierarchy, level: Level
    ) -> tuple[Blocks, Array]:
        """Refit the graph, and give each object's state and each cluster's stability.

        A state packs the object's cluster, the share of the refits that keep it there, and where it
        most often goes instead. Stability is the share of the refits in which a cluster comes back.
        If no task can hold the graph, objects get the states of their leaves, column 0 of
        ``members``.
        """
        leaves = members.column(0)
        if 2 * lists.ids.n_rows * lists.ids.width > 4 * coarsening.MOST_EDGES_AT_ONCE // 3:
            states, stability = self.of_leaves(tree, level)
            return Kept.of(leaves.map(states.take)), stability
        graph = lists.graph
        labels = near(leaves, graph.blocks).map(level.clusters.take)
        refit = partial(self._refit, _islands(tree, level), None)
        found = graph.in_parallel(refit, self._settings(graph.n_edges), labels)
        found = graph.at_once(_pool, labels, found).persist()
        own = found.field(0).align(lists.ids.lengths)
        return Kept.like(lists.ids, own), found.field(1).gather()[0]

    def of_leaves(self, tree: Hierarchy, level: Level) -> tuple[Array, Array]:
        """Refit the graph of the tree's leaves. Gives their states and each cluster's stability.

        A state packs a leaf's cluster, the share of the refits that keep it there, and where it
        most often goes instead. A last state is for the objects in no leaf.
        """
        graph, labels = tree.graph, level.clusters[:-1]
        if not self.n_refits:
            return walks.packed(level.clusters, -1, 1.0), np.full(level.n_clusters, np.nan)
        refit = partial(self._refit, _islands(tree, level), tree.sizes, graph, labels)
        found = constants(self._settings(len(graph.targets))).map(refit).gather()
        states, stability = _pool(graph, labels, found)
        return np.append(states, walks.packed(np.array([-1]), -1, 1.0)), stability

    def _settings(self, n_edges: int) -> list[tuple[float, int]]:
        """Each refit's resolution and seed."""
        automatic = N_REFITS if n_edges <= MANY_EDGES else FEWER_REFITS
        count = automatic if isinstance(self.n_refits, str) else self.n_refits
        octaves = np.clip(self.octaves, LEAST_OCTAVES, MOST_OCTAVES)
        resolutions = self.resolution * 2 ** (-octaves * (np.arange(count) + 0.5) / count)
        return [(float(own), self.seed + 4096 * (k + 1)) for k, own in enumerate(resolutions)]

    def _refit(
        self,
        islands: Array,
        sizes: Array | None,
        graph: Adjacency,
        labels: Array,
        setting: tuple[float, int],
    ) -> tuple[Array, Array]:
        """Cluster a random part of the graph, and match the result to the fitted ``labels``.

        Gives, for each node, the fitted cluster (or −1) that its refitted one mostly comes from;
        and for each fitted cluster whether it comes back: whether it shares over half of their
        union with the refitted ones that come from it.

        ``setting`` is a resolution and a seed. ``islands[label + 1]`` marks the clusters to cut off
        first. ``sizes`` has each node's objects, or is None if the nodes are objects.
        """
        (resolution, seed), labels = setting, labels + 1
        kept = np.random.default_rng(seed).random(len(labels)) < KEPT
        if sizes is None:
            sizes = np.ones(len(labels))
        else:  # a cluster may be a single leaf, and no sample would lose all its objects
            kept[plurality(labels, np.arange(len(labels)), sizes)] = True
        if islands.any():
            graph = graph.within(labels * islands.take(labels))
        part = graph.among(kept)
        found = leiden(part, resolution / (part.volumes.sum() or 1), seed)
        if self.n_clusters:
            coarse = part.of_groups(found)
            found = merged_down(coarse, int(np.sum(coarse.volumes > 0)) - self.n_clusters)[found]
        # The others join their neighbours.
        scale = min(resolution, BORDER_RESOLUTION) / (graph.volumes.sum() or 1)
        found = moved(graph, found, scale, seed, ~kept)
        sources = plurality(found, labels, sizes).take(found)
        own, new = (np.bincount(x, sizes, len(islands))[1:] for x in (labels, sources))
        both = np.bincount(labels, sizes * (sources == labels), len(islands))[1:]
        return (sources - 1).astype(np.int32), 2 * both > own + new - both


def _islands(tree: Hierarchy, level: Level) -> Array:
    """Mark the clusters that the fit keeps apart as all but disconnected, in spite of some edges.

    Entry 0 is for the label −1, so cluster k is at k + 1.
    """
    clusters = tree.graph.of_groups(level.clusters[:-1])
    apart = are_islands(clusters, tree.volumes.sum() / tree.sizes.sum())
    return np.append(False, apart & (clusters.cuts > 0))


def _pool(
    _: Adjacency, labels: Array, refits: Sequence[tuple[Array, Array]]
) -> tuple[Array, Array]:
    """Pool the results of ``Refits._refit`` into each node's state and each cluster's stability.

    A state packs the node's label, the share of the refits that keep it, and where it most often
    goes instead. Stability is the share of the refits in which a cluster comes back.
    """
    sources, returns = map(np.array, zip(*refits, strict=True))
    departs = sources != labels
    rivals, (turns, nodes) = np.full(len(labels), -1), np.nonzero(departs)
    if len(nodes):
        commonest = plurality(nodes, sources[turns, nodes] + 1, np.ones(len(nodes)))
        rivals[nodes] = commonest[nodes] - 1
    return walks.packed(labels, rivals, 1 - departs.mean(axis=0)), returns.mean(axis=0)
