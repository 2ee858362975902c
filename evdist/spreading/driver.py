"""Spread labels far on a condensed graph, and then a few steps among the objects themselves."""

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
from evdist.spreading import kernels, walks
from evdist.spreading.survey import Survey

# An edge weighs (a + b) ** POWER. A cube makes mutual neighbours count most.
POWER = 3
# With more nodes than this for each label, walks of affordable length would not meet.
NODES_A_LABEL, FEWEST_NODES = 400, 2**14
# For the groups that stand for the objects of a large graph. Cubed weights differ widely, so an
# object may join a group over an edge that is much lighter than its heaviest.
RESOLUTION, LOYALTY = 512, 0.1
STEPS = 6


class Spread(NamedTuple):
    states: Blocks
    survey: Survey
    n_unreached: int
    labelled: Blocks  # for each node, 1 if it has a label
    informative: bool


def weights(distances: Array) -> Array:
    """What each neighbour weighs for an object: to the ``POWER``, 1 over its rank."""
    ranks = np.arange(1, distances.shape[1] + 1, dtype=np.float32)
    return closeness(distances) * ranks ** (-1 / POWER)


def spread_labels(
    distances: Blocks,
    ids: Blocks,
    labels: MassRows,
    places: Blocks,
    rows: Blocks,
    context: FitContext,
) -> Spread:
    """``places`` has the node of each of the ``labels``, and ``rows`` the row of each node."""
    context.progress.show("weighing the edges", 0.5)
    graph = UndirectedGraph.of_neighbors(distances, ids, weights, POWER)
    votes = _votes(labels, places, graph)
    n_labels = sum(votes.map(scipy.sparse.csr_array.sum).gather())
    most_nodes = max(NODES_A_LABEL * n_labels, FEWEST_NODES)
    small = coarsen(
        graph, RESOLUTION / (graph.volume or 1), context, most_nodes=most_nodes, loyalty=LOYALTY
    )
    groups = graph.singletons() if small.nodes is None else small.nodes.align(graph.lengths)

    context.progress.show("spreading the labels", 0.7)
    top = Adjacency.joined(small.graph.blocks.gather())
    top_votes = _unjoined(votes).reduce(partial(_of_groups, top.n_nodes), groups)
    states = Blocks.from_memory(kernels.states_of(*walks.shares(top, top_votes)))
    states = rows_at(states, groups).persist()
    for _ in range(STEPS):
        states = graph.blocks.map(_step, votes, *graph.seen(states), width=states.width).persist()

    rows = near(rows, states).align(graph.lengths)
    doubts, n_unreached, (nodes, _, found) = _unjoined(states).reduce(
        partial(_surveyed, top.n_nodes), votes, groups, graph.volumes, rows, merge=_merged
    )
    candidates = np.full(top.n_nodes, -1)
    candidates[nodes] = found
    ties, trust = top.matrix().astype(np.float32), top_votes.sum(axis=1)
    survey = Survey(ties, top.volumes, doubts, trust, candidates, context.random_state)
    labelled = votes.map(_is_labelled, width=1)
    informative = small.nodes is not None or labels_follow_links(top.matrix().sign(), top_votes)
    return Spread(states, survey, n_unreached, labelled, informative)


def _is_labelled(votes: Any) -> Array:
    return (votes.sum(axis=1) > 0).astype(np.int32)


def _unjoined(blocks: Blocks) -> Blocks:
    """So that a reduction takes them one by one: scipy's matrices cannot be joined as blocks."""
    return replace(blocks, known_lengths=None)


def _votes(labels: MassRows, places: Blocks, graph: UndirectedGraph) -> Blocks:
    """For each block of the graph, a sparse matrix of its nodes' votes for the classes."""
    address = partial(_addressed, labels.focal.votes(), graph.lengths[0])
    arrived = shuffle(labels.map(address, places), len(graph.lengths))
    collect = partial(_collected, len(labels.frame))
    return graph.blocks.positions().map(collect, near(arrived, graph.blocks)).persist()


def _addressed(votes: Any, size: int, block: MassBlock, places: Array) -> Parcel:
    found = scipy.sparse.coo_array(block.matrix(votes.shape[0]) @ votes)
    found.eliminate_zeros()
    nodes = np.asarray(places)[found.row]
    return nodes // size, nodes, found.col, found.data


def _collected(n_classes: int, rows: pd.RangeIndex, arrived: Parcel) -> scipy.sparse.csr_array:
    """The copies of a row share one label, which is trusted no more than a sure one."""
    nodes, classes, votes = arrived
    nodes = nodes - rows.start
    votes = votes / np.maximum(np.bincount(nodes, votes, len(rows)), 1)[nodes]
    return scipy.sparse.csr_array((votes, (nodes, classes)), (len(rows), n_classes))


def _of_groups(n_groups: int, votes: Any, groups: Array) -> scipy.sparse.csr_array:
    found = votes.tocoo()
    entries = found.data, (groups[found.row], found.col)
    return scipy.sparse.csr_array(entries, (n_groups, votes.shape[1]))


def _step(graph: Adjacency, votes: Any, table: Array, places: Array) -> Array:
    return kernels.stepped(graph._replace(targets=places[graph.n_nodes :]), votes, table)


def _surveyed(
    n_groups: int, states: Array, votes: Any, groups: Array, volumes: Array, rows: Array
) -> tuple[Array, int, Parcel]:
    likeliest = kernels.shares_of(states)[:, 0]
    unsure = votes.max(axis=1).toarray().ravel() < 1 - kernels.ROUNDING
    best = _best_tied(groups[unsure], volumes[unsure], np.asarray(rows)[unsure])
    return np.bincount(groups, 1 - likeliest, n_groups), int(np.sum(likeliest == 0)), best


def _merged(parts: Sequence[Any]) -> tuple[Array, int, Parcel]:
    doubts, counts, best = zip(*parts, strict=True)
    return np.sum(doubts, axis=0), sum(counts), _best_tied(*join(best))


def _best_tied(groups: Array, volumes: Array, rows: Array) -> Parcel:
    """Of each group, the first row with the largest volume."""
    best = pd.Series(volumes).groupby(groups).idxmax().to_numpy(np.intp)
    return groups[best], volumes[best], rows[best]
