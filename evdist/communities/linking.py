"""From objects to the tree of their communities: which rows are linked, and to how many others."""

from typing import NamedTuple

from evdist.base import FitContext
from evdist.blocks import Blocks
from evdist.communities.copies import without_near_copies
from evdist.communities.driver import Found, Lists, find_tree_once
from evdist.communities.resolution import Request
from evdist.intake import Table
from evdist.neighbors.edges import Edges
from evdist.neighbors.neighborhood import Neighborhood
from evdist.neighbors.nodes import Nodes

# Sets of near copies are linked as one object each only if that leaves this many for each cluster
# that was asked for. Otherwise those sets are what the user means by clusters.
SETS_A_CLUSTER = 4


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
    thinned = _without_near_copies(nodes, lists, settings, context / "copies")
    return thinned or Linked(neighborhood, lists, find_tree_once(lists, request, context))


def _link(
    nodes: Nodes, counts: Blocks | None, settings: Settings, context: FitContext
) -> tuple[Neighborhood, Lists]:
    # Lists that are much longer than the clusters would hide the gaps between them.
    most = max(min(settings.n_neighbors, 2 * nodes.count // max(settings.n_clusters or 0, 4)), 1)
    neighborhood, graph = nodes.link(nodes.at_most(most), context, rough=True)
    distances, ids = nodes.held(neighborhood.lengths(graph)), nodes.held(graph.ids)
    return neighborhood, Lists(distances, ids, counts and nodes.held(counts.persist()))


def _without_near_copies(
    nodes: Nodes, lists: Lists, settings: Settings, context: FitContext
) -> Linked | None:
    """Search again among the first of each set of near copies, if the ``lists`` show many."""
    searchable = isinstance(nodes.objects, Table) and settings.metric != "precomputed"
    if not (searchable and (copies := without_near_copies(lists))):
        return None
    kept, counts, certain = copies
    if kept.count < SETS_A_CLUSTER * max(settings.n_clusters or 1, settings.min_cluster_size or 1):
        return None
    neighborhood, lists = _link(nodes.only(kept), counts, settings, context)
    found = find_tree_once(lists, settings.request(kept.count), context)
    # Tight sets that form no larger structure are themselves the clusters.
    return Linked(neighborhood, lists, found, True) if certain or found.tree.n_found > 1 else None
