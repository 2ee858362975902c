"""From objects to the tree of their communities: which rows are linked, and to how many others."""

from functools import partial
from typing import NamedTuple

from evdist.base import FitContext
from evdist.blocks import Blocks
from evdist.communities.copies import CERTAIN_JUMP, Copies, crowding_place
from evdist.communities.driver import Found, Lists, find_tree_once
from evdist.communities.resolution import Request
from evdist.intake import Table, read_table
from evdist.neighbors.cell_index import CellIndex
from evdist.neighbors.edges import Edges
from evdist.neighbors.neighborhood import Neighborhood
from evdist.neighbors.nodes import Nodes

# Sets of near copies are linked as one object each only if that leaves this many for each cluster
# that was asked for. Otherwise those sets are what the user means by clusters.
SETS_A_CLUSTER = 4
# A thinning leaves about one in 16 of a large set, so these leave one of 4,096.
MOST_THINNINGS = 3
# Fewer separate parts than this are clusters, however tight. More are examined by this many lists,
# each as long, so a larger set of near copies is a cluster too.
MANY_PARTS, LONG_LISTS = 32, 256


class Settings(NamedTuple):
    """``GraphClustering``'s parameters, with None for "auto"."""

    n_clusters: int | None
    n_neighbors: int
    resolution: float | None
    min_cluster_size: int | None
    metric: str

    def request(self, n_nodes: int) -> Request:
        given = self.n_clusters, self.resolution, self.min_cluster_size
        return Request.of(n_nodes, self.n_neighbors, *given)


class Linked(NamedTuple):
    """A graph and its tree. If it is ``thinned``, near copies of its nodes were left out of it."""

    neighborhood: Neighborhood
    lists: Lists
    found: Found
    thinned: bool = False


def link_and_cluster(objects: Table | Edges, settings: Settings, context: FitContext) -> Linked:
    """Repeated rows, and near copies unless they are the clusters, are linked once."""
    nodes, repeats = Nodes.of(objects, settings.metric).distinct(0)
    request = settings.request(nodes.count)
    if nodes.count == 1:  # an object needs a neighbour, if only its copy
        nodes, repeats, request = Nodes.of(objects, settings.metric), None, Request(1, None, 1)
    counts = None if repeats is None else repeats.copies
    neighborhood, lists = _link(nodes, counts, settings, context)
    searchable = isinstance(nodes.objects, Table) and settings.metric != "precomputed"
    thin = partial(_without_near_copies, nodes, lists, settings, context / "copies")
    copies = Copies.among(lists.sample, crowding_place(lists.sample)) if searchable else None
    if copies and (thinned := thin(copies)):
        return thinned
    linked = Linked(neighborhood, lists, find_tree_once(lists, request, context))
    if searchable and not copies and (copies := _copies_beyond_the_lists(linked)):
        return thin(copies) or linked
    return linked


def _copies_beyond_the_lists(linked: Linked) -> Copies | None:
    """Sets that are larger than a list are separate parts of the graph. Longer lists show them."""
    index = linked.neighborhood.index
    if linked.found.tree.n_parts < MANY_PARTS or not isinstance(index, CellIndex):
        return None
    rows = read_table(index.sample(LONG_LISTS, 0))
    graph = Edges.into(index, rows, min(LONG_LISTS, index.n_rows))
    copies = Copies.among(linked.neighborhood.lengths(graph).compute()[:, 1:], 0, CERTAIN_JUMP)
    return copies and copies._replace(certain=False)  # so many may well be a cluster


def _link(
    nodes: Nodes, counts: Blocks | None, settings: Settings, context: FitContext
) -> tuple[Neighborhood, Lists]:
    # Lists that are much longer than the clusters would hide the gaps between them.
    most = max(min(settings.n_neighbors, 2 * nodes.count // max(settings.n_clusters or 0, 4)), 1)
    neighborhood, graph = nodes.link(nodes.at_most(most), context, rough=True)
    distances, ids = nodes.held(neighborhood.lengths(graph)), nodes.held(graph.ids)
    return neighborhood, Lists(distances, ids, counts and nodes.held(counts.persist()))


def _without_near_copies(
    nodes: Nodes, lists: Lists, settings: Settings, context: FitContext, copies: Copies
) -> Linked | None:
    """Search again among the first of each set of near copies, until no list is crowded."""
    fewest = SETS_A_CLUSTER * max(settings.n_clusters or 1, settings.min_cluster_size or 1)
    for turn in range(MOST_THINNINGS):
        kept, counts = copies.thin(lists)
        if kept.count < fewest:
            return None
        nodes = nodes.only(kept)
        neighborhood, lists = _link(nodes, counts, settings, context / str(turn))
        if not copies.crowd(lists.sample):
            break
    found = find_tree_once(lists, settings.request(nodes.count), context)
    # Tight sets that form no larger structure are themselves the clusters.
    structured = copies.certain or found.tree.n_found > 1
    return Linked(neighborhood, lists, found, True) if structured else None
