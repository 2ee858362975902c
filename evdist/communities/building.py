"""Building the tree around the communities that Leiden has found."""

from itertools import chain

import numpy as np

from evdist.communities.hierarchy import Hierarchy
from evdist.communities.merging import absorbed, connected, merged_down
from evdist.communities.ordering import order_links
from evdist.communities.resolution import Request
from evdist.compiled.jit import Array
from evdist.graph.adjacency import Adjacency
from evdist.graph.leiden import coarsened, moved
from evdist.graph.partitions import numbered, of_members

# The resolution at which nodes cross borders: so low that they follow their edges, and none founds
# a cluster of its own.
BORDER_RESOLUTION = 0.5
# An *island* is a group that is all but disconnected. The edges that leave it weigh less than half
# of those of one ordinary object, and less than a tenth of its own. So even a single object between
# two groups keeps either from being an island. The tenth matters only to groups of a few objects.
ISLAND_TIES, ISLAND_LEAK = 0.5, 0.1


def build(
    request: Request,
    with_islands: bool,
    n_steps: float,
    scale: float,
    seed: int,
    graph: Adjacency,
    pieces: Array,
    finest: Array,
    sizes: Array,
    clouds: Array,
) -> tuple[Array, Hierarchy]:
    """Build the tree whose levels pass through the leaves, the pieces and the clusters.

    ``pieces`` has each node's community, and ``clouds`` groups those into clusters. The leaves are
    the parts of the ``finest`` communities that lie within a piece.

    Gives the tree, and two columns for the nodes: the leaf, and 1 in a group that is too small to
    be a cluster. Such a group is in the cluster that it is most tied to, or has the leaf −1.

    ``sizes`` has each node's number of objects. ``with_islands`` makes a cluster of each group that
    is all but disconnected. ``scale`` is the highest resolution over the graph's volume, and
    ``n_steps`` the length of the random walk that scores a level.
    """
    least, leaves = request.min_size, _intersect(graph, pieces, finest)
    nodes: Array | slice = slice(None)
    if not request.n_clusters:  # no node will cross a border, so the leaves can stand for them
        graph, sizes, nodes = graph.of_groups(leaves), np.bincount(leaves, sizes), leaves
        pieces, leaves = of_members(leaves, pieces), np.arange(graph.n_nodes)
    clusters, in_cloud = clouds[pieces], (np.bincount(clouds) > 1)[clouds[pieces]]
    if with_islands:
        of_leaves = graph.of_groups(leaves), of_members(leaves, pieces), np.bincount(leaves, sizes)
        parts = _find_islands(*of_leaves, least, scale, seed)[leaves]
        if parts.any():
            pieces, clusters = (_intersect(graph, own, parts) for own in (pieces, clusters))
    clusters, strays, alone = _keep_large_clusters(graph, clusters, sizes, least)
    if request.n_clusters:
        merged = _merge_down_to(request.n_clusters, graph, clusters, alone, seed)
        clusters = _absorb_small(graph, merged, sizes, least)
        pieces, leaves = (_intersect(graph, own, clusters) for own in (pieces, leaves))
    pieces = _absorb_small(graph, pieces, sizes, least, clusters)
    leaves = _absorb_small(graph, leaves, sizes, least, pieces)

    # The nodes that are alone have no edge to the others, and make one last leaf to be left out.
    leaves = numbered(np.where(alone, len(leaves), leaves))
    count, whole = leaves.max() + 1 - alone.any(), graph.of_groups(leaves)
    graph = Adjacency.of(whole.starts[: count + 1], *whole[1:3], whole.volumes[:count])
    pieces, clusters = (numbered(of_members(leaves, own)[:count]) for own in (pieces, clusters))
    sizes, in_cloud = np.bincount(leaves, sizes)[:count], np.bincount(leaves, in_cloud)[:count] > 0
    in_cloud |= not clusters.any()  # one cluster is a cloud too
    wholes = np.bincount(clusters, graph.volumes * in_cloud)[clusters] * in_cloud

    links = order_links(graph, pieces, clusters, n_steps, scale, seed)
    tree = Hierarchy(links, graph.matrix(), graph.volumes, sizes, wholes, int(clusters.max()) + 1)
    return np.column_stack([np.where(alone, -1, leaves), strays]).astype(np.int32)[nodes], tree


def are_islands(groups: Adjacency, usual: float) -> Array:
    """Mark the nodes of the graph ``groups`` that are all but disconnected from the others.

    ``usual`` is the mean weight of the edges of one object.
    """
    return groups.cuts < np.minimum(ISLAND_TIES * usual, ISLAND_LEAK * groups.volumes)


def _find_islands(
    graph: Adjacency, pieces: Array, sizes: Array, least: int, scale: float, seed: int
) -> Array:
    """Number from 1 the smallest groups of leaves that are all but disconnected; 0 for the rest.

    Modularity lumps those together, or with a large neighbour, if they are small enough.

    ``graph`` has a node for each leaf, with its community in ``pieces`` and its objects in
    ``sizes``. A group needs ``least`` objects.
    """
    found, groups = np.zeros(graph.n_nodes, np.int64), np.arange(graph.n_nodes)
    usual = graph.volumes.sum() / sizes.sum()
    for step in chain([groups], coarsened(graph.within(pieces), scale, seed)):
        graph, groups = graph.of_groups(step), step[groups]
        large = np.bincount(groups, sizes) >= least
        new = (large & are_islands(graph, usual) & (np.bincount(groups, found) == 0))[groups]
        found[new] = found.max() + 1 + groups[new]
    return found


def _intersect(graph: Adjacency, one: Array, other: Array) -> Array:
    """Split the nodes into connected groups that share their label in both partitions."""
    return connected(graph, one * (np.int64(other.max()) + 1) + other)


def _keep_large_clusters(
    graph: Adjacency, groups: Array, sizes: Array, least: int
) -> tuple[Array, Array, Array]:
    """Absorb the groups of under ``least`` objects.

    Gives each node's cluster, whether it is a stray, and whether it is *alone*: still in a small
    group, since that has no edge to any other.
    """
    small = (np.bincount(groups, sizes) < least)[groups]
    clusters = _absorb_small(graph, groups, sizes, least)
    alone = (np.bincount(clusters, sizes) < least)[clusters]
    if alone.all():
        raise ValueError(
            f"min_cluster_size={least}, but the largest connected group has "
            f"{np.bincount(clusters, sizes).max():.0f} distinct objects."
        )
    # Small groups that have only joined each other have thereby become a cluster.
    return clusters, alone | small & (np.bincount(clusters, ~small) > 0)[clusters], alone


def _merge_down_to(count: int, graph: Adjacency, clusters: Array, alone: Array, seed: int) -> Array:
    """Each node's cluster, after merging down to ``count`` and letting nodes cross the borders.

    The small, disconnected groups whose nodes are marked ``alone`` do not count as clusters.
    """
    coarse = graph.of_groups(clusters)
    merged = merged_down(coarse, coarse.n_nodes - len(np.unique(clusters[alone])) - count)[clusters]
    return connected(graph, moved(graph, merged, BORDER_RESOLUTION / graph.volumes.sum(), seed))


def _absorb_small(
    graph: Adjacency, groups: Array, sizes: Array, least: int, within: Array | None = None
) -> Array:
    """Each node's group, once those of under ``least`` objects have joined their most tied one.

    ``sizes`` has each node's number of objects. ``within`` is a coarser partition of the nodes,
    whose borders no join may cross.
    """
    sizes = np.bincount(groups, sizes)
    if sizes.min() >= least:
        return groups
    coarse = graph.of_groups(groups)
    coarse = coarse if within is None else coarse.within(of_members(groups, within))
    return absorbed(coarse, sizes, least)[groups]
