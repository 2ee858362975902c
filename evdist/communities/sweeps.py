"""Leiden block by block, until the graph that is left fits in one process."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evdist.base import FitContext, iterate
from evdist.blocks import Blocks, gather_rows, uniforms
from evdist.blocks.gather import KEYED_ROWS, totals_by
from evdist.blocks.grid import constants
from evdist.blocks.repeats import spread
from evdist.communities import kernels
from evdist.compiled.jit import Array
from evdist.graph.adjacency import Adjacency
from evdist.graph.undirected import UndirectedGraph

# Counted from both ends. Leiden needs about 32 bytes for each.
MOST_EDGES_AT_ONCE = 2**24
# Blocks move at the same time, so two nodes could swap for ever if both moved in every sweep.
MOVING_SHARE = 0.8
MOST_SWEEPS, SETTLED = 8, 0.02
REFINING_ROUNDS = 3
STALLED = 0.9


class Condensed(NamedTuple):
    """A graph that fits in one process, the community of each of its nodes, and each object's node.

    The objects of a node are connected. ``nodes`` is None if the nodes are the objects.
    """

    graph: UndirectedGraph
    labels: Blocks
    nodes: Blocks | None
    scale: float

    def of_objects(self, values: Blocks, like: UndirectedGraph) -> Blocks:
        """From a value for each node."""
        return values.align(like.lengths) if self.nodes is None else spread(values, self.nodes)


def condense(
    graph: UndirectedGraph, labels: Blocks, scale: float, context: FitContext, *, fixed: bool
) -> Condensed:
    """Move, refine and aggregate while the graph is too large.

    If it stops shrinking, the scale is lowered, unless that is ``fixed``.
    """
    nodes, level = None, 0
    while graph.n_edges > MOST_EDGES_AT_ONCE:
        seed, level = context.seed + 64 * level, level + 1
        context.progress.show(f"communities among {sum(graph.lengths):,} nodes")
        sweep = partial(_sweep, graph, scale)
        labels = iterate(sweep, (labels, seed), max_iter=MOST_SWEEPS, tol=SETTLED).state[0]
        parts = _refined(graph, labels, scale, seed + MOST_SWEEPS)
        numbers, founders, counts = _numbered(parts)
        if sum(counts) > STALLED * parts.n_rows:
            if fixed:
                raise ValueError(
                    f"This resolution gives about {sum(counts):,} clusters, with more than the "
                    f"limit of {MOST_EDGES_AT_ONCE // 2:,} pairs that touch. Lower it."
                )
            scale /= 4
        graph = graph.of_groups(numbers, sum(counts))
        labels = _numbered(labels)[0].align(founders.lengths).where(founders).measured()
        labels = labels.align(graph.lengths).persist()
        nodes = numbers if nodes is None else spread(numbers, nodes).persist()
    return Condensed(graph, labels, nodes, scale)


def _sweep(
    graph: UndirectedGraph, scale: float, state: tuple[Blocks, int]
) -> tuple[tuple[Blocks, int], float]:
    labels, seed = state
    totals = totals_by(labels, graph.volumes, labels.n_rows)
    moved = graph.blocks.map(partial(_move, scale, seed), *_seen(graph, labels, totals)).persist()
    return (moved.field(0), seed + 1), sum(moved.field(1).gather()) / labels.n_rows


def _refined(graph: UndirectedGraph, labels: Blocks, scale: float, seed: int) -> Blocks:
    """Each node's part, named after the node that founded it.

    In each round, half of the nodes that are still alone may move, and may not be joined from
    another block. The others stay.
    """
    parts = graph.singletons()
    for draw in range(seed, seed + REFINING_ROUNDS):
        totals = totals_by(parts, graph.volumes, parts.n_rows).align(graph.lengths)
        totals = totals.map(partial(_marked, draw), graph.volumes, parts.positions())
        joined = partial(_refine, scale, draw)
        seen = *_seen(graph, parts, totals), graph.seen(labels)[0]
        parts = graph.blocks.map(joined, *seen, width=1).persist()
    return parts


def _numbered(labels: Blocks) -> tuple[Blocks, Blocks, list[int]]:
    """Labels below their number as 0, 1, 2 and so on; which are in use; and how many, by block."""
    used = totals_by(labels, labels.map(np.ones_like), labels.n_rows).map(np.bool_).persist()
    counts = list(map(int, used.map(np.count_nonzero).gather()))
    ranks = used.map(partial(_ranks, np.cumsum([0, *counts])), used.positions())
    return spread(ranks, labels).persist(), used, counts


def _seen(graph: UndirectedGraph, labels: Blocks, totals: Blocks) -> tuple[Blocks, ...]:
    """What a block needs to know of the labels of its nodes and of their neighbours."""
    table, places = graph.seen(labels)
    sizes = constants([labels.n_rows] * len(graph.lengths))
    return graph.blocks.positions(), sizes, table, places, *gather_rows(totals, table)


class _View(NamedTuple):
    """A block as the kernels take it, with copies of what they change."""

    graph: Adjacency
    first: int
    labels: Array
    totals: Array
    names: Array | None  # of the labels, unless they have kept their own

    @classmethod
    def of(cls, graph: Adjacency, n_nodes: int, *seen: Array) -> "_View":
        table, places, totals, labels = seen
        graph = Adjacency.of(*graph._replace(targets=places[graph.n_nodes :]))
        names = None if len(totals) == n_nodes else np.unique(table)
        return cls(graph, int(places[0]), labels.astype(np.int32), totals.copy(), names)

    @property
    def own(self) -> Array:
        labels = self.labels[self.first : self.first + self.graph.n_nodes]
        return labels.copy() if self.names is None else self.names.take(labels)


def _move(
    scale: float, seed: int, graph: Adjacency, rows: pd.RangeIndex, *seen: Any
) -> tuple[Array, int]:
    view, movable = _View.of(graph, *seen), uniforms(seed, rows.start, len(rows)) < MOVING_SHARE
    before = view.own
    kernels.move(*view[:4], movable, scale, seed + rows.start)
    return view.own, np.count_nonzero(view.own != before)


def _marked(seed: int, totals: Array, volumes: Array, rows: pd.RangeIndex) -> Array:
    """The volumes of the parts, with −1 for the lone nodes that may move in this round."""
    return np.where((totals == volumes) & (uniforms(seed, rows.start, len(rows)) < 0.5), -1, totals)


def _refine(scale: float, seed: int, graph: Adjacency, rows: pd.RangeIndex, *seen: Any) -> Array:
    view, labels = _View.of(graph, *seen[:-1]), seen[-1].astype(np.int32)
    parts = view.labels[view.first : view.first + len(rows)]
    movable = view.totals[parts] < 0
    view.totals[parts[movable]] = graph.volumes[movable]
    kernels.refine(view.graph, view.first, labels, *view[2:4], movable, scale, seed + rows.start)
    return view.own


def _ranks(offsets: Array, used: Array, rows: pd.RangeIndex) -> Array:
    return (offsets[rows.start // KEYED_ROWS] + np.cumsum(used) - 1).astype(np.int32)
