"""The tree of clusters: its leaves, the order in which they merge, and its levels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import linkage

from evdist.communities import resolution
from evdist.communities.leiden import coarsened, leiden, modularity, moved
from evdist.communities.merging import absorbed, connected, linked, merge_order, merged_by
from evdist.communities.resolution import Profile, Request
from evdist.compiled.jit import Array
from evdist.graph.adjacency import Adjacency, numbered, of_members
from evdist.records import Stored, storable

LEVELS_AN_OCTAVE = 2
# So low that moves follow the edges alone, and split no cluster.
BORDER_RESOLUTION = 0.5
# Separate parts of the graph are merged by the distances between all their means.
MOST_PARTS = 4096


@storable("GraphClustering.Hierarchy")
@dataclass(frozen=True, eq=False, repr=False)
class Hierarchy(Stored):
    """Leaves are the smallest clusters. Each of the ``links`` joins the clusters of two leaves.

    Attributes
    ----------
    ties, volumes, sizes
        The sparse matrix of the weights between leaves; their volumes, and numbers of objects.
    wholes
        For each leaf, the volume of the homogeneous cloud that it is a piece of, or 0.
    n_found
        The number of clusters that the search ended with.
    """

    links: Array
    ties: Any
    volumes: Array
    sizes: Array
    wholes: Array
    n_found: int

    @property
    def n_leaves(self) -> int:
        return len(self.sizes)

    @property
    def n_parts(self) -> int:
        """The fewest clusters that the links give."""
        return self.n_leaves - len(self.links)

    @cached_property
    def graph(self) -> Adjacency:
        return Adjacency.of(self.ties.indptr, self.ties.indices, self.ties.data, self.volumes)

    def clusters(self, count: int) -> Array:
        """The cluster of each leaf. Clusters are numbered from the largest down."""
        if count > self.n_leaves:
            raise ValueError(
                f"n_clusters={count}, but the finest level has {self.n_leaves:,} clusters. Lower "
                "n_neighbors or min_cluster_size, or fit with a high resolution."
            )
        if 1 < count < self.n_parts:
            raise ValueError(
                f"n_clusters={count}, but the graph has {self.n_parts:,} parts with no edge between "
                "them, so nothing says which to join. Ask for that many, or raise n_neighbors."
            )
        if count == 1:
            return np.zeros(self.n_leaves, np.int32)
        groups = linked(self.n_leaves, self.links[: self.n_leaves - count])
        order = np.argsort(-np.bincount(groups, self.sizes), kind="stable")
        return np.argsort(order).astype(np.int32).take(groups)

    def completed(self, means: Array) -> Hierarchy:
        """Link the parts too, by average linkage on the means of ``clusters(n_parts)``."""
        leaves, links = list(of_members(self.clusters(self.n_parts), np.arange(self.n_leaves))), []
        for one, other in linkage(means, "average")[:, :2].astype(int):
            links.append((leaves[one], leaves[other]))
            leaves.append(leaves[one])
        return replace(self, links=np.vstack([self.links, links]))

    def levels(self, profile: Profile, *counts: int) -> pd.DataFrame:
        """A row for these numbers of clusters, and for others that span the tree."""
        n_steps = int(LEVELS_AN_OCTAVE * np.log2(self.n_leaves))
        steps = 2 ** (np.arange(-n_steps, n_steps + 1) / LEVELS_AN_OCTAVE)
        spanning = np.round(self.n_found * steps).clip(self.n_parts, self.n_leaves).astype(int)
        rows = []
        for count in sorted({1, self.n_parts, self.n_leaves, *spanning.tolist(), *counts}):
            clusters = self.clusters(count)
            graph, sizes = self.graph.of_groups(clusters), np.bincount(clusters, self.sizes)
            wholes = np.zeros(count)
            np.maximum.at(wholes, clusters, self.wholes)
            rows.append(
                {
                    "n_clusters": count,
                    "score": resolution.information(graph, sizes > 0, wholes),
                    "resolution": resolution.entropy(graph.volumes),
                    "modularity": modularity(graph, 1 / (graph.volumes.sum() or 1)),
                    "smallest": int(sizes.min()),
                    "largest": int(sizes.max()),
                }
            )
        table = pd.DataFrame(rows)
        table["resolution"] = profile.resolution_at(table["resolution"].to_numpy())
        table["score"] *= profile.steadiness(table["resolution"].to_numpy())
        return table


def grow(
    request: Request,
    clouds: Array,
    scale: float,
    seed: int,
    graph: Adjacency,
    pieces: Array,
    sizes: Array,
) -> tuple[Array, Hierarchy]:
    """Build the tree around communities, the ``pieces``, which ``clouds`` groups into clusters.

    Gives two columns for the nodes: the leaf, and 1 in a group that is too small to be a cluster.
    Such a group is in the leaves of the cluster that it is most tied to, or in −1 if it has none.
    """
    least = request.min_size
    small = (np.bincount(clouds[pieces], sizes) < least)[clouds[pieces]]
    clusters = _absorbed(graph, clouds[pieces], sizes, least)
    alone = (np.bincount(clusters, sizes) < least)[clusters]
    if alone.all():
        raise ValueError(
            f"min_cluster_size={least}, but the largest connected group has "
            f"{np.bincount(clusters, sizes).max():.0f} distinct objects."
        )
    # Small groups that have only joined each other have thereby become a cluster.
    strays = alone | small & (np.bincount(clusters, ~small) > 0)[clusters]
    is_cloud = (np.bincount(clouds) > 1)[clouds[pieces]]

    if request.n_clusters:
        clusters = _merged_to(request.n_clusters, graph, clusters, alone, seed)
        clusters = _absorbed(graph, clusters, sizes, least)
        pieces, is_cloud = np.unique(clusters * np.int64(len(pieces)) + pieces, return_inverse=True)[1], np.zeros_like(is_cloud)
        pieces = connected(graph, pieces)

    pieces = _absorbed(graph, pieces, sizes, least, clusters)
    leaves = leiden(graph.within(pieces), scale, seed)
    leaves = _absorbed(graph, leaves, sizes, least, pieces)
    leaves = numbered(np.where(alone, len(leaves), leaves))  # those alone, as one last leaf
    count, whole = leaves.max() + 1 - alone.any(), graph.of_groups(leaves)
    graph = Adjacency.of(whole.starts[: count + 1], *whole[1:3], whole.volumes[:count])
    pieces, clusters = (numbered(of_members(leaves, own)[:count]) for own in (pieces, clusters))
    is_cloud = np.bincount(clusters, np.bincount(leaves, is_cloud)[:count]) > 0
    wholes = (np.bincount(clusters, graph.volumes) * is_cloud)[clusters]

    links = _links(graph, pieces, clusters, scale, seed)
    sizes, n_found = np.bincount(leaves, sizes)[:count], int(clusters.max()) + 1
    tree = Hierarchy(links, graph.matrix(), graph.volumes, sizes, wholes, n_found)
    return np.column_stack([np.where(alone, -1, leaves), strays]).astype(np.int32), tree


def _merged_to(count: int, graph: Adjacency, clusters: Array, alone: Array, seed: int) -> Array:
    """Merge clusters down to this many, and let nodes cross the borders that are left."""
    coarse = graph.of_groups(clusters)
    surplus = coarse.n_nodes - len(np.unique(clusters[alone])) - count
    merged = merged_by(coarse, surplus)[clusters]
    return connected(graph, moved(graph, merged, BORDER_RESOLUTION / graph.volumes.sum(), seed))


def _absorbed(
    graph: Adjacency, groups: Array, sizes: Array, least: int, within: Array | None = None
) -> Array:
    coarse = graph.of_groups(groups)
    coarse = coarse if within is None else coarse.within(of_members(groups, within))
    return absorbed(coarse, np.bincount(groups, sizes), least)[groups]


def _links(graph: Adjacency, pieces: Array, clusters: Array, scale: float, seed: int) -> Array:
    """Merges that pass through Leiden's communities within the pieces, the pieces and the clusters."""
    stages, groups = [], np.arange(graph.n_nodes)
    for step, _ in coarsened(graph.within(pieces), scale, 2, seed):
        stages.append(groups := step[groups])
    links, leaves = [np.empty((0, 2), np.int64)], np.arange(graph.n_nodes)
    for stage in (*stages, clusters, np.zeros_like(clusters)):
        groups = numbered(stage[leaves])
        if groups.max() + 1 < graph.n_nodes:
            links.append(leaves[merge_order(graph.within(groups))])
            graph, leaves = graph.of_groups(groups), of_members(groups, leaves)
    return np.concatenate(links)
