"""From objects to the tree of their communities: which rows are linked, and to how many others."""

from functools import partial
from typing import NamedTuple

from evdist.base import FitContext
from evdist.blocks import Blocks
from evdist.centers.near_copies import CERTAIN_JUMP, MOST_COPIES
from evdist.communities.copies import Copies, are_clusters
from evdist.communities.driver import Found, Lists, find_tree
from evdist.communities.resolution import Request
from evdist.intake import Table, read_table
from evdist.neighbors.cell_index import CellIndex
from evdist.neighbors.edges import Edges
from evdist.neighbors.neighborhood import Neighborhood
from evdist.neighbors.nodes import Nodes

# Sets of near copies are linked as one object each only if that leaves this many for each cluster
# that was asked for. Otherwise those sets are what the user means by clusters.
SETS_A_CLUSTER = 4
# Each round of ``Copies.thin`` leaves about one row in 16 of a large set, so this many rounds bring
# a set of 4,096 down to one.
MOST_THINNINGS = 3
# A graph with MANY_PARTS separate parts is checked for large sets of near copies, by LONG_LISTS
# objects with as many neighbours each. Fewer parts, and larger sets, count as clusters.
MANY_PARTS, LONG_LISTS = 32, MOST_COPIES


class Settings(NamedTuple):
    """``GraphClustering``'s parameters, with None for "auto"."""

    n_clusters: int | None
    n_neighbors: int
    resolution: float | None
    min_cluster_size: int | None
    metric: str

    def request(self, n_nodes: int) -> Request:
        """What these parameters fix for the search of a graph of ``n_nodes``."""
        given = self.n_clusters, self.resolution, self.min_cluster_size
        return Request.of(n_nodes, self.n_neighbors, *given)


class Linked(NamedTuple):
    """A graph and its tree. If it is ``thinned``, near copies of its nodes were left out of it."""

    neighborhood: Neighborhood
    lists: Lists
    found: Found
    thinned: bool = False


def link_and_cluster(objects: Table | Edges, settings: Settings, context: FitContext) -> Linked:
    """Find the objects' neighbours, and the tree of the communities in that graph.

    Repeated rows and near copies are one node for each set, unless those sets are the clusters.
    """
    rows = Nodes.of(objects, settings.metric)
    if isinstance(objects, Edges):  # whose lists may be shorter, and then so is the least cluster
        settings = settings._replace(n_neighbors=rows.at_most(settings.n_neighbors))
    nodes, repeats = rows.distinct(1)
    automatic = not (settings.n_clusters or settings.resolution)
    if automatic and repeats and are_clusters(nodes, repeats, settings.n_neighbors):
        neighborhood, lists = _link(rows, None, settings, context / "repeats")
        found = find_tree(lists, settings.request(rows.count), context / "repeats")
        return Linked(neighborhood, lists, found)
    request = settings.request(1 if nodes.all_equal else nodes.count)
    request = Request(1, None, 1) if nodes.all_equal else request
    counts = None if repeats is None else repeats.copies
    neighborhood, lists = _link(nodes, counts, settings, context)
    searchable = isinstance(nodes.objects, Table) and settings.metric != "precomputed"
    thin = partial(_cluster_without_copies, nodes, lists, settings, context / "copies")
    copies = Copies.of(lists.sample) if searchable else None
    if copies and (thinned := thin(copies)):
        return thinned
    linked = Linked(neighborhood, lists, find_tree(lists, request, context))
    if searchable and not copies and (copies := _find_large_sets(linked)):
        return thin(copies) or linked
    return linked


def _find_large_sets(linked: Linked) -> Copies | None:
    """Look for sets of near copies that are larger than a list of neighbours.

    Each is a separate part of the graph, and only longer lists show the gap around it.
    """
    index = linked.neighborhood.index
    if linked.found.tree.n_parts < MANY_PARTS or not isinstance(index, CellIndex):
        return None
    rows = read_table(index.sample(LONG_LISTS, 0))
    graph = Edges.into(index, rows, min(LONG_LISTS, index.n_rows))
    copies = Copies.among(linked.neighborhood.lengths(graph).compute()[:, 1:], 0, CERTAIN_JUMP)
    return copies and copies._replace(certain=False)  # a large set may well be a cluster


def _link(
    nodes: Nodes, counts: Blocks | None, settings: Settings, context: FitContext
) -> tuple[Neighborhood, Lists]:
    """Find the nodes' neighbours. Gives what searches them for later rows, and their lists.

    ``counts`` has the rows that each node stands for, or is None if that is always one.
    """
    # Lists that are much longer than the clusters would hide the gaps between them.
    most = max(min(settings.n_neighbors, 2 * nodes.count // max(settings.n_clusters or 0, 4)), 1)
    neighborhood, graph = nodes.link(nodes.at_most(most), context, rough=True)
    distances, ids = nodes.held(neighborhood.lengths(graph)), nodes.held(graph.ids)
    return neighborhood, Lists(distances, ids, counts and nodes.held(counts.persist()))


def _cluster_without_copies(
    nodes: Nodes, lists: Lists, settings: Settings, context: FitContext, copies: Copies
) -> Linked | None:
    """Link and cluster only the first of each set of near copies, or give None.

    Rows are dropped, for a few rounds, until copies fill no third of a list. None means that the
    sets are themselves the clusters: too few rows are left, or they show no structure.
    """
    fewest = SETS_A_CLUSTER * max(settings.n_clusters or 1, settings.min_cluster_size or 1)
    for turn in range(MOST_THINNINGS):
        kept, counts = copies.thin(lists)
        if kept.count < fewest:
            return None
        nodes = nodes.only(kept)
        neighborhood, lists = _link(nodes, counts, settings, context / str(turn))
        if not copies.are_crowding(lists.sample):
            break
    found = find_tree(lists, settings.request(nodes.count), context)
    # Tight sets that form no larger structure are themselves the clusters.
    structured = copies.certain or found.tree.n_found > 1
    return Linked(neighborhood, lists, found, True) if structured else None
