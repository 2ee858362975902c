"""The undirected graph of objects and their neighbours, in blocks of rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from dask.task_spec import List, Task

from evdist.blocks import Blocks, cut, gather_rows, shuffle
from evdist.blocks.core import constants
from evdist.blocks.gather import Parcel, totals_by
from evdist.compiled.jit import Array
from evdist.graph.adjacency import Adjacency

Weigh = Callable[[Array], Array]

# Edges name their ends in 32 bits.
MOST_NODES = 2**31 - 1
# A block's edges take 32 MiB.
BLOCK_EDGES = 2**22
# A neighbour's weight falls as 1 / d² beyond this many times the distance within which the nearest
# third of the object's neighbours lie.
REACH = 2
# However far, a listed neighbour stays linked, so that every object has a path to a cluster.
LEAST_CLOSENESS = 1e-3


def closeness(distances: Array) -> Array:
    """How much each neighbour counts: 1, unless it lies across a gap. An absent one counts 0.

    Finer weights found no better clusters in real data. The gap matters to groups of fewer
    objects than there are neighbours, whose lists are filled up from afar.
    """
    listed = np.isfinite(distances)
    third = np.maximum(listed.sum(axis=1, keepdims=True) - 1, 0) // 3
    reach = REACH * np.take_along_axis(distances, third, axis=1)
    far = listed & (distances > reach)
    ratios = np.divide(reach, distances, out=np.ones(distances.shape, np.float32), where=far)
    return np.maximum(ratios * ratios, LEAST_CLOSENESS) * listed


@dataclass(frozen=True)
class UndirectedGraph:
    """Each of the ``blocks`` is an ``Adjacency``. Their lengths depend on the graph alone."""

    blocks: Blocks
    volumes: Blocks  # held apart, so that reading them moves no edges
    n_edges: int  # counted from both ends
    volume: float

    @classmethod
    def of_neighbors(
        cls, distances: Blocks, ids: Blocks, weigh: Weigh = closeness, power: int = 2
    ) -> UndirectedGraph:
        """Link each object with its neighbours, given as (n, K) ``distances`` and ``ids``.

        ``weigh`` turns distances into weights. An edge weighs (a + b) ** power, with a and b what
        each end weighs for the other. So two objects that list each other are tied far more
        strongly than an outlier, or an object at the edge of a denser cluster, is to those that do
        not list it.
        """
        if ids.n_rows > MOST_NODES:
            raise ValueError(f"A graph takes up to {MOST_NODES:,} objects; got {ids.n_rows:,}.")
        lengths = cut(ids.n_rows, max(BLOCK_EDGES // (2 * ids.width), 1))
        distances, ids = (own.upload().align(lengths) for own in (distances, ids))
        rows, weights = ids.positions(), distances.map(weigh)
        arrived = shuffle(ids.map(partial(_reversed, lengths[0]), weights, rows), len(lengths))
        return cls.of(ids.map(partial(_both_ways, power), weights, rows, arrived))

    @classmethod
    def of(cls, blocks: Blocks) -> UndirectedGraph:
        """Persist blocks of ``Adjacency`` as a graph, and total their edges and volumes."""
        blocks = blocks.persist()
        n_edges, volume = np.sum(blocks.map(_measures).gather(), axis=0)
        return cls(blocks, blocks.field(3).persist(), int(n_edges), float(volume))

    @property
    def lengths(self) -> tuple[int, ...]:
        return self.blocks.lengths

    def singletons(self) -> Blocks:
        """Labels that put each node in a community of its own: the nodes' numbers."""
        return self.volumes.map(_numbers, self.blocks.positions())

    def seen(self, values: Blocks) -> tuple[Blocks, Blocks]:
        """The ``values`` that each block needs, as a table and places in it.

        ``table[places]`` has those of the block's own nodes, and then that of each edge's target.
        The own nodes are consecutive in the table.
        """
        return gather_rows(values, self.blocks.map(_ends, self.blocks.positions()))

    def of_groups(self, groups: Blocks, n_groups: int) -> UndirectedGraph:
        """The graph with a node for each group, by a shuffle. Groups are numbered from 0."""
        size = -(-n_groups // -(-self.n_edges // BLOCK_EDGES))
        lengths = cut(n_groups, size)
        volumes = totals_by(groups, self.volumes, n_groups).align(lengths)
        parcels = self.blocks.map(partial(_between_groups, size), *self.seen(groups))
        return self.of(volumes.map(_received, volumes.positions(), shuffle(parcels, len(lengths))))

    def at_once(self, function: Callable[..., Any], *columns: Blocks) -> Blocks:
        """One task, not yet computed, that calls ``function(graph, *columns)`` with all the edges.

        A column is a single block, or has a row for each node.
        """
        whole = self._whole
        return whole.map(function, *map(_in_one_block, columns), width=1).pinned("graph")

    def in_parallel(
        self, function: Callable[..., Any], items: Sequence[Any], *columns: Blocks
    ) -> Blocks:
        """Call ``function(graph, *columns, item)`` with all the edges, in a task for each item.

        Returns a single block that lists the results. A column is a single block, or has a row for
        each node.
        """
        each = constants(items)
        graph, *others = (
            _in_one_block(own).whole_for_each(each) for own in (self._whole, *columns)
        )
        return graph.map(function, *others, each).merged(list, len(items) + 1)

    @cached_property
    def _whole(self) -> Blocks:
        """A single block with the ``Adjacency`` of the whole graph."""
        task = Task(None, Adjacency.joined, List(*self.blocks.tasks))
        whole = replace(self.blocks, tasks=(task,), known_lengths=(sum(self.lengths),))
        return whole.pinned("graph")


def _in_one_block(column: Blocks) -> Blocks:
    return column if len(column.tasks) == 1 else column.as_one()


def _listed(ids: Array, weights: Array, rows: pd.RangeIndex) -> tuple[Array, Array, Array]:
    """A block's (n, K) lists of neighbours as flat sources, targets and weights, without zeros.

    ``rows`` are the numbers of the block's own nodes.
    """
    weights = weights.ravel()
    sources = np.repeat(np.arange(rows.start, rows.stop, dtype=np.int32), ids.shape[1])
    kept = slice(None) if weights.all() else weights > 0
    return sources[kept], ids.astype(np.int32).ravel()[kept], weights[kept]


def _reversed(size: int, ids: Array, weights: Array, rows: pd.RangeIndex) -> Parcel:
    """Address each edge of a block's lists to its target's block of ``size`` nodes.

    Returns the columns (block, target, source, weight) for ``shuffle``, so each edge arrives turned
    round.
    """
    sources, targets, weights = _listed(ids, weights, rows)
    return targets // size, targets, sources, weights


def _both_ways(
    power: int, ids: Array, weights: Array, rows: pd.RangeIndex, arrived: Parcel
) -> Adjacency:
    """The undirected rows of a block's nodes, from their own lists and those that list them.

    ``arrived`` is (node of this block, node that lists it, weight). The weights of an edge's two
    directions are added, and raised to the ``power``.
    """
    edges = zip(_listed(ids, weights, rows), arrived, strict=True)
    graph = _received(np.empty(0), rows, tuple(map(np.concatenate, edges)))
    graph = graph._replace(weights=graph.weights**power)
    return graph._replace(volumes=graph.cuts)


def _between_groups(size: int, graph: Adjacency, table: Array, places: Array) -> Parcel:
    """Sum a block's edges by the groups of their ends, and address them for ``shuffle``.

    ``table[places]`` are the groups of the block's nodes, and then of its edges' targets. Returns
    the columns (block of ``size`` groups, source group, target group, weight).
    """
    names, groups = np.unique(table.take(places[: graph.n_nodes]), return_inverse=True)
    summed = graph._replace(targets=places[graph.n_nodes :]).summed(groups, names, names, table)
    return summed.at_edges(names // size), summed.at_edges(names), summed.targets, summed.weights


def _received(volumes: Array, rows: pd.RangeIndex, edges: Parcel) -> Adjacency:
    """The ``Adjacency`` of the nodes ``rows``, from their ``edges``: (sources, targets, weights).

    Edges that repeat are summed.
    """
    sources, targets, weights = edges
    return Adjacency.of_edges(sources - rows.start, targets, weights, rows.to_numpy(), volumes)


def _numbers(_: Any, rows: pd.RangeIndex) -> Array:
    """A block's node numbers as int32. The first argument is the block that ``map`` passes."""
    return np.arange(rows.start, rows.stop, dtype=np.int32)


def _ends(graph: Adjacency, rows: pd.RangeIndex) -> Array:
    """The numbers of a block's own nodes, ``rows``, and then that of each edge's target."""
    return np.concatenate([_numbers(graph, rows), graph.targets])


def _measures(graph: Adjacency) -> tuple[int, float]:
    return len(graph.targets), graph.volumes.sum()
