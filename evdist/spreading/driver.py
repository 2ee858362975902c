"""Spread labels far on a condensed graph, and then a few steps among the objects themselves.

A *node* is a distinct object, and a *group* is the nodes that make one node of the condensed graph.
A node's *votes* are the shares that its own label gives to the classes; they sum to its *trust*,
which is 0 without a label. Its *state* is its likeliest classes and their shares.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from evdist.base import FitContext
from evdist.base.classifier import labels_follow_links
from evdist.belief import MassBlock, MassRows
from evdist.blocks import Blocks, join, near, shuffle
from evdist.blocks.few import rows_at
from evdist.blocks.gather import Parcel
from evdist.compiled.jit import Array
from evdist.graph.adjacency import Adjacency
from evdist.graph.coarsening import coarsen
from evdist.graph.undirected import UndirectedGraph, closeness
from evdist.neighbors.edges import Edges, farthest
from evdist.spreading import kernels, walks
from evdist.spreading.survey import Survey

# An edge weighs (a + b) ** POWER, where a and b are what each end weighs for the other. With a
# cube, mutual neighbours are linked up to 8 times as strongly as those where one lists the other.
POWER = 3
# The graph is condensed to this many nodes for each label, or walks from two labels would be too
# long before they met. One of under FEWEST_NODES is cheap enough to walk on as it is.
NODES_A_LABEL, FEWEST_NODES = 400, 2**14
# The graph of the groups comes to the client, so it has at most this many edges.
MOST_EDGES = 2**22
# Condensing. The resolution, over the graph's volume, keeps a group under about 1 / 512 of that.
# A node may join a group over an edge with this share of the weight of its heaviest, which is low
# because cubed weights differ widely.
RESOLUTION, LOYALTY = 512, 0.1
# The steps among the nodes, which redraw the borders within groups. Each is a pass over the graph,
# and moves a border by at most one edge.
STEPS = 6


class Spread(NamedTuple):
    """What ``spread_labels`` finds. ``table`` has each node's state and its farthest distance."""

    table: Blocks
    labelled: Blocks  # for each node, 1 if it has a label
    survey: Survey
    n_unreached: int  # the nodes to which no path leads from a label
    informative: bool  # False if linked nodes share a label no more often than by chance


def weights(distances: Array) -> Array:
    """What each neighbour weighs for an object, from the (n, K) sorted distances to them.

    Raised to the ``POWER``, a weight falls as 1 / its rank, and further across a gap in the data.
    """
    ranks = np.arange(1, distances.shape[1] + 1, dtype=np.float32)
    return closeness(distances) * ranks ** (-1 / POWER)


def spread_labels(
    lists: Edges, labels: MassRows, places: Blocks, rows: Blocks, context: FitContext
) -> Spread:
    """Spread the rows' ``labels`` to all the nodes of the neighbour graph ``lists``.

    ``places`` has the node of each of the labels, and ``rows`` the user's row number of each node.
    Returns the nodes' states, with what the estimator needs to warn and to suggest labels.
    """
    context.progress.show("weighing the edges", 0.5)
    graph = UndirectedGraph.of_neighbors(lists.distances, lists.ids, weights, POWER)
    votes = _votes_by_node(labels, places, graph)
    n_labels = sum(votes.map(scipy.sparse.csr_array.sum).gather())
    most_nodes = max(NODES_A_LABEL * n_labels, FEWEST_NODES)
    resolution = RESOLUTION / (graph.volume or 1)
    small = coarsen(
        graph, resolution, context, most_nodes=most_nodes, most_edges=MOST_EDGES, loyalty=LOYALTY
    )
    groups = graph.singletons() if small.nodes is None else small.nodes.align(graph.lengths)

    context.progress.show("spreading the labels", 0.7)
    condensed = Adjacency.joined(small.graph.blocks.gather())
    group_votes = votes.reduce(partial(_sum_by_group, condensed.n_nodes), groups)
    states = Blocks.from_memory(kernels.states_of(*walks.shares(condensed, group_votes)))
    states = rows_at(states, groups).persist()
    for _ in range(STEPS):
        states = graph.blocks.map(_step, votes, *graph.seen(states), width=states.width).persist()
    radii = near(lists.distances, states).map(farthest).align(states.lengths)
    table = states.map(_with_radii, radii, width=states.width + 1).persist()

    rows, count = near(rows, states).align(graph.lengths), condensed.n_nodes
    doubts, n_unreached, (open_groups, _, open_rows) = votes.reduce(
        partial(_survey_block, count), states, groups, graph.volumes, rows, merge=_merge_surveys
    )
    candidates = np.full(count, -1)
    candidates[open_groups] = open_rows
    links, trust = condensed.matrix().astype(np.float32), group_votes.sum(axis=1)
    survey = Survey(links, condensed.volumes, doubts, trust, candidates, context.random_state)
    # Links between groups say little of whether neighbouring objects share a class.
    informative = small.nodes is not None or labels_follow_links(links.sign(), group_votes)
    labelled = replace(votes, known_lengths=graph.lengths).map(_is_labelled, width=1).persist()
    return Spread(table, labelled, survey, n_unreached, informative)


def _with_radii(states: Array, radii: Array) -> Array:
    """The states with a last column of ``radii``, the distances to the farthest neighbours."""
    return np.column_stack([states, np.minimum(radii, np.finfo(np.float32).max).astype(np.float32)])


def _is_labelled(votes: Any) -> Array:
    """1 for each node that has any vote in this sparse matrix of nodes by classes, and else 0."""
    return (votes.sum(axis=1) > 0).astype(np.int32)


def _votes_by_node(labels: MassRows, places: Blocks, graph: UndirectedGraph) -> Blocks:
    """For each block of the graph, a sparse matrix of its nodes' votes for the classes.

    The lengths are left unknown, so that a reduction does not try to join scipy's matrices.
    """
    address = partial(_address_votes, labels.focal.votes(), graph.lengths[0])
    arrived = shuffle(labels.map(address, places), len(graph.lengths))
    collect = partial(_collect_votes, len(labels.frame))
    votes = graph.blocks.positions().map(collect, near(arrived, graph.blocks)).persist()
    return replace(votes, known_lengths=None)


def _address_votes(votes: Any, size: int, block: MassBlock, places: Array) -> Parcel:
    """Turn a block of labels into votes, addressed for ``shuffle`` to blocks of ``size`` nodes.

    ``votes`` is the matrix of what each focal set gives to each class, and ``places`` has each
    label's node. Returns the columns (block, node, class, share).
    """
    found = scipy.sparse.coo_array(block.matrix(votes.shape[0]) @ votes)
    found.eliminate_zeros()
    nodes = np.asarray(places)[found.row]
    return nodes // size, nodes, found.col, found.data


def _collect_votes(n_classes: int, rows: pd.RangeIndex, arrived: Parcel) -> scipy.sparse.csr_array:
    """A sparse matrix of the nodes ``rows`` by classes, from ``arrived``: (nodes, classes, shares).

    The votes of a node that stands for several labelled rows are scaled to sum to 1 at most.
    """
    nodes, classes, votes = arrived
    nodes = nodes - rows.start
    votes = votes / np.maximum(np.bincount(nodes, votes, len(rows)), 1)[nodes]
    return scipy.sparse.csr_array((votes, (nodes, classes)), (len(rows), n_classes))


def _sum_by_group(n_groups: int, votes: Any, groups: Array) -> scipy.sparse.csr_array:
    """Sum a block's sparse votes by its nodes' ``groups``, into a matrix of groups by classes."""
    found = votes.tocoo()
    entries = found.data, (groups[found.row], found.col)
    return scipy.sparse.csr_array(entries, (n_groups, votes.shape[1]))


def _step(graph: Adjacency, votes: Any, table: Array, places: Array) -> Array:
    """The next states of a block's nodes: the mean of their neighbours', under their own ``votes``.

    ``table[places]`` are the states of the block's own nodes, and then of its edges' targets.
    """
    return kernels.stepped(graph._replace(targets=places[graph.n_nodes :]), votes, table)


def _survey_block(
    n_groups: int, votes: Any, states: Array, groups: Array, volumes: Array, rows: Array
) -> tuple[Array, int, Parcel]:
    """Each group's doubt, the count of unreached nodes, and each group's candidate for a label.

    The arrays have a row for each node of one block, and ``rows`` are the user's row numbers. Doubt
    is the sum of what the likeliest class lacks of 1. A candidate is the most strongly linked node
    without a sure label, given as (groups, volumes, rows).
    """
    likeliest = kernels.shares_of(states)[:, 0]
    unsure = votes.max(axis=1).toarray().ravel() < 1 - kernels.ROUNDING
    best = _best_linked(groups[unsure], volumes[unsure], np.asarray(rows)[unsure])
    return np.bincount(groups, 1 - likeliest, n_groups), int(np.sum(likeliest == 0)), best


def _merge_surveys(parts: Sequence[Any]) -> tuple[Array, int, Parcel]:
    """Merge results of ``_survey_block``: add doubts and counts, and keep the best candidates."""
    doubts, counts, best = zip(*parts, strict=True)
    return np.sum(doubts, axis=0), sum(counts), _best_linked(*join(best))


def _best_linked(groups: Array, volumes: Array, rows: Array) -> Parcel:
    """The (groups, volumes, rows) of each group's first node with the largest volume.

    A node's volume is the total weight of its edges.
    """
    best = pd.Series(volumes).groupby(groups).idxmax().to_numpy(np.intp)
    return groups[best], volumes[best], rows[best]
