"""Leiden block by block, until the graph that is left fits in one process."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evdist.base import FitContext, iterate
from evdist.blocks import Blocks, gather_rows, uniforms
from evdist.blocks.core import constants
from evdist.blocks.few import rows_at
from evdist.blocks.gather import totals_by
from evdist.compiled.jit import Array, frozen
from evdist.graph import moves
from evdist.graph.adjacency import Adjacency
from evdist.graph.leiden import most_visits
from evdist.graph.undirected import UndirectedGraph

# The most edges of a graph in one process, counted from both ends. Leiden needs about 32 bytes for
# each.
MOST_EDGES_AT_ONCE = 2**24
# The share of the nodes, drawn at random, that may move in a sweep. Blocks move at the same time,
# so two nodes could swap communities for ever if both moved in every sweep.
MOVING_SHARE = 0.9
# Sweeps of moves: the most while communities are improved, the number while the graph is only being
# shrunk, and the share of moving nodes at which they end. Leiden finishes on the shrunken graph.
MOST_SWEEPS, COARSENING_SWEEPS, SETTLED = 4, 1, 0.01
# Refinement aims at this many parts, whose graph fits in one task even if they all touch a
# thousand others. It puts at least this many nodes in each: fewer would remove few edges.
PARTS, LEAST_SHRINKING = 2**13, 12
# A node joins a part only if its edges to it weigh more than this share of its heaviest edge. That
# keeps a small cluster from being merged into another through a weak link.
LOYALTY = 1 / 3
# If a step leaves this share of the nodes, no more can merge at that resolution. It is then cut to
# a quarter, which lets the communities grow about threefold.
STALLED = 0.5
# A step that leaves this share of both the nodes and the edges would take dozens more to shrink the
# graph, so the fit is refused.
STUCK = 0.95


class Condensed(NamedTuple):
    """A graph that fits in one process, the community of each of its nodes, and each object's node.

    ``nodes`` is None if the nodes are the objects.
    """

    graph: UndirectedGraph
    labels: Blocks
    nodes: Blocks | None
    scale: float

    def of_objects(self, values: Blocks, like: UndirectedGraph) -> Blocks:
        """From a value for each node, one for each object. ``like`` is the objects' graph."""
        return values.align(like.lengths) if self.nodes is None else rows_at(values, self.nodes)


def coarsen(
    graph: UndirectedGraph,
    scale: float,
    context: FitContext,
    *,
    most_nodes: float = np.inf,
    most_edges: int | None = None,
    loyalty: float = LOYALTY,
) -> Condensed:
    """Merge nodes into small communities, while the graph has too many edges or nodes.

    From singletons, nodes that move at once would chase each other's labels. So the moves start
    from small connected parts, which a node joins only if its edges to one weigh more than the
    share ``loyalty`` of its heaviest. If the graph stops shrinking, ``scale`` (the resolution over
    the total volume) is lowered, and ``most_nodes`` is given up.
    """
    nodes, seed = None, context.seed
    most_edges = min(most_edges or MOST_EDGES_AT_ONCE, MOST_EDGES_AT_ONCE)
    while graph.n_edges > most_edges or (graph.n_edges and sum(graph.lengths) > most_nodes):
        n_nodes, seed = sum(graph.lengths), seed + 64
        context.progress.show(f"small communities among {n_nodes:,} nodes")
        parts = _grow_parts(graph, None, 1 / LEAST_SHRINKING, scale, seed, loyalty)
        numbers, _, count = _renumber(_move_all(graph, parts, COARSENING_SWEEPS, scale, seed + 1))
        graph = graph.of_groups(numbers, count)
        if count > STALLED * n_nodes:
            scale, most_nodes = scale / 4, np.inf
        nodes = numbers if nodes is None else rows_at(numbers, nodes).persist()
    return Condensed(graph, graph.singletons(), nodes, scale)


def condense(
    graph: UndirectedGraph, labels: Blocks, scale: float, context: FitContext
) -> Condensed:
    """Improve the communities ``labels`` and shrink the graph, until it fits in one process.

    Each round takes Leiden's steps: move, refine, aggregate. ``scale`` is the resolution over the
    total volume. Raises if the graph stops shrinking while it is too large.
    """
    nodes, seed = None, context.seed
    while graph.n_edges > MOST_EDGES_AT_ONCE:
        n_nodes, seed = sum(graph.lengths), seed + 64
        context.progress.show(f"improving the communities of {n_nodes:,} nodes")
        labels = _move_all(graph, labels, MOST_SWEEPS, scale, seed + 1)
        parts = _grow_parts(graph, labels, min(PARTS / n_nodes, 1 / LEAST_SHRINKING), scale, seed)
        numbers, founders, count = _renumber(parts)
        n_edges, graph = graph.n_edges, graph.of_groups(numbers, count)
        if count > STUCK * n_nodes and graph.n_edges > max(STUCK * n_edges, MOST_EDGES_AT_ONCE):
            raise ValueError(
                f"This resolution gives about {count:,} clusters, with more than the limit of "
                f"{MOST_EDGES_AT_ONCE // 2:,} pairs that touch. Ask for fewer."
            )
        labels = _renumber(labels)[0].align(founders.lengths).where(founders).measured()
        labels = labels.align(graph.lengths).persist()
        nodes = numbers if nodes is None else rows_at(numbers, nodes).persist()
    return Condensed(graph, labels, nodes, scale)


def _move_all(graph: UndirectedGraph, labels: Blocks, most: int, scale: float, seed: int) -> Blocks:
    """The labels after up to ``most`` sweeps, in which all the blocks move their nodes at once."""
    sweep = partial(_sweep, graph, scale)
    return iterate(sweep, (labels, seed), max_iter=most, tol=SETTLED).state[0]


def _sweep(
    graph: UndirectedGraph, scale: float, state: tuple[Blocks, int]
) -> tuple[tuple[Blocks, int], float]:
    """Let every block move its nodes between communities once, as a step of ``iterate``.

    ``state`` is (labels, seed). Returns the next state, and the share of the nodes that moved.
    """
    labels, seed = state
    totals = totals_by(labels, graph.volumes, labels.n_rows)
    moved = graph.blocks.map(partial(_move, scale, seed), *_gather(graph, labels, totals)).persist()
    return (moved.field(0), seed + 1), sum(moved.field(1).gather()) / labels.n_rows


def _grow_parts(
    graph: UndirectedGraph,
    labels: Blocks | None,
    share: float,
    scale: float,
    seed: int,
    loyalty: float = LOYALTY,
) -> Blocks:
    """Split the communities into connected parts, each numbered like the node that founded it.

    A random ``share`` of the nodes are founders, which stay put while single nodes join their
    parts. The share doubles in each round, for the nodes that no part has reached. The aim is large
    parts: aggregating is costly, and in many dimensions it removes few edges if the parts are
    small.

    Returns each node's part. With no ``labels``, all nodes are of one community. ``scale`` and
    ``loyalty`` are those of ``moves.refine``.
    """
    parts, n_parts = graph.singletons(), sum(graph.lengths)
    enough, communities = 2 * share * n_parts, [] if labels is None else [graph.seen(labels)[0]]
    while share <= 0.5 and n_parts > enough:
        totals = totals_by(parts, graph.volumes, parts.n_rows).align(graph.lengths)
        totals = totals.map(partial(_mark_lone, share, seed), graph.volumes, parts.positions())
        seen = *_gather(graph, parts, totals), *communities
        found = graph.blocks.map(partial(_refine, scale, loyalty, seed), *seen).persist()
        parts, n_parts, share = found.field(0), n_parts - sum(found.field(1).gather()), 2 * share
    return parts


def _renumber(labels: Blocks) -> tuple[Blocks, Blocks, int]:
    """Renumber labels, which are numbers of nodes, as 0, 1, 2 and so on.

    Also gives for each node whether its number was in use as a label, and how many were.
    """
    used = totals_by(labels, labels.map(np.ones_like), labels.n_rows).map(np.bool_).persist()
    counts = list(map(int, used.map(np.count_nonzero).gather()))
    ranks = used.map(_ranks, constants(np.cumsum([0, *counts[:-1]]).tolist()))
    return rows_at(ranks, labels).persist(), used, sum(counts)


def _gather(graph: UndirectedGraph, labels: Blocks, totals: Blocks) -> tuple[Blocks, ...]:
    """What each block needs to know of the labels of its nodes and of their neighbours.

    Returns blocks of its row numbers, the graph's number of nodes, the labels as a table and places
    (see ``UndirectedGraph.seen``), the ``totals`` (volumes) of those labels, and the place among
    those of each label of the table.
    """
    table, places = graph.seen(labels)
    sizes = constants([labels.n_rows] * len(graph.lengths))
    return graph.blocks.positions(), sizes, table, places, *gather_rows(totals, table)


class _View(NamedTuple):
    """A block of the graph as ``moves.py`` takes it, with copies of the arrays that it changes.

    Targets are positions in ``labels``, where the block's own nodes start at ``first``. Labels are
    positions in ``totals``, the communities' volumes.
    """

    graph: Adjacency
    first: int
    labels: Array
    totals: Array
    names: Array | None  # the graph's number for each of the block's labels, if they differ

    @classmethod
    def of(cls, graph: Adjacency, n_nodes: int, *seen: Array) -> "_View":
        """View a block of a graph of ``n_nodes``. ``seen`` is the last four results of ``_gather``.

        Those are the labels that the block needs, the places in them of its nodes and then of its
        targets, the labels' volumes, and the place of each label among the volumes.
        """
        table, places, totals, labels = seen
        graph = Adjacency.of(*graph._replace(targets=places[graph.n_nodes :]))
        names = None if len(totals) == n_nodes else np.unique(table)
        return cls(graph, int(places[0]), labels.astype(np.int32), totals.copy(), names)

    @property
    def own(self) -> Array:
        """The labels of the block's own nodes, as the whole graph numbers them."""
        labels = self.labels[self.first : self.first + self.graph.n_nodes]
        return labels.copy() if self.names is None else self.names.take(labels)


def _move(
    scale: float, seed: int, graph: Adjacency, rows: pd.RangeIndex, *seen: Any
) -> tuple[Array, int]:
    """Move a random share of a block's nodes, ``rows``, to the communities that gain most.

    ``seen`` is the results of ``_gather`` after the rows: the labels around the block, and their
    volumes. Returns the nodes' labels, and how many changed.
    """
    view, movable = _View.of(graph, *seen), uniforms(seed, rows.start, len(rows)) < MOVING_SHARE
    before = view.own
    moves.move(*view[:4], movable, scale, seed + rows.start, most_visits(graph))
    return view.own, int(np.count_nonzero(view.own != before))


def _mark_lone(share: float, seed: int, totals: Array, volumes: Array, rows: range) -> Array:
    """The parts' volumes ``totals``, with −1 for each node that is free to join another part.

    That is a node of ``rows`` that is still alone, so its part has its own entry of ``volumes``,
    and that is not among the random ``share`` of founders, which stay put.
    """
    founders = uniforms(seed, rows.start, len(rows)) < share
    return np.where((totals == volumes) & ~founders, -1, totals)


def _refine(
    scale: float, loyalty: float, seed: int, graph: Adjacency, rows: pd.RangeIndex, *seen: Any
) -> tuple[Array, int]:
    """Let the nodes of a block that ``_mark_lone`` marked join neighbouring parts.

    ``seen`` is the five results of ``_gather`` after ``rows``, for the parts; and then, if parts
    must keep within communities, the table of those. Returns the part of each of the block's nodes,
    and how many joined one.
    """
    view, known = _View.of(graph, *seen[:5]), len(seen) > 5
    labels = frozen(seen[5] if known else (), np.int32)
    movable = view.totals.take(view.labels[view.first : view.first + len(rows)]) < 0
    rule = scale, loyalty, seed + rows.start
    graph, first, parts, totals, _ = view
    n_joined = moves.refine(graph, first, labels, parts, totals, movable, *rule)
    return view.own, n_joined


def _ranks(used: Array, offset: int) -> Array:
    """Number the true entries of a block's mask ``used`` consecutively, from ``offset`` on."""
    return (offset + np.cumsum(used) - 1).astype(np.int32)
