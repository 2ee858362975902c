"""Rows of an undirected weighted graph, and the graph of groups of its nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from evdist.centers.cells import sorted_by_cell
from evdist.compiled.jit import Array, frozen, kernel
from evdist.compiled.packs import prefetch

# A row's edges are fetched from memory this many rows before they are read. Summing so many short
# rows takes about as long as a read from memory does.
AHEAD = 16


class Adjacency(NamedTuple):
    """Node ``k`` has the edges ``starts[k]:starts[k + 1]``, none of them to itself.

    A node's volume is the weight of its edges, with those inside it if it stands for a group.
    """

    starts: Array
    targets: Array
    weights: Array
    volumes: Array

    @classmethod
    def of(cls, starts: Any, targets: Any, weights: Any, volumes: Any) -> Adjacency:
        """Convert the arrays to the one set of types that the kernels are compiled for."""
        edges = frozen(targets, np.int32), frozen(weights, np.float32)
        return cls(frozen(starts, np.int64), *edges, frozen(volumes, np.float64))

    @classmethod
    def of_edges(
        cls, rows: Array, targets: Array, weights: Array, names: Array, volumes: Array
    ) -> Adjacency:
        """Build rows from unsorted edges, ``rows[e]`` to ``targets[e]``, summing any repeats.

        Row ``k`` is the node that targets call ``names[k]``, and its edges to itself are dropped.
        """
        # Transposing a matrix with a column for each edge sorts them by row, and keeps their order.
        columns = weights, rows, np.arange(len(rows) + 1, dtype=np.int32)
        table = scipy.sparse.csc_array(columns, (len(names), len(rows))).tocsr()
        by_row = cls.of(table.indptr, targets.take(table.indices), table.data, ())
        return by_row.summed(np.arange(len(names)), names, volumes)

    @classmethod
    def joined(cls, parts: Sequence[Adjacency]) -> Adjacency:
        """The graph that has these blocks of rows."""
        if len(parts) == 1:
            return cls.of(*parts[0])
        degrees = np.concatenate([[0], *(np.diff(part.starts) for part in parts)])
        return cls.of(np.cumsum(degrees), *map(np.concatenate, list(zip(*parts, strict=True))[1:]))

    @property
    def n_nodes(self) -> int:
        return len(self.starts) - 1

    @property
    def cuts(self) -> Array:
        """The weight that leaves each node."""
        return _row_sums(frozen(self.starts), frozen(self.weights))

    def at_edges(self, values: Array) -> Array:
        """For each edge, the value of its row."""
        return np.repeat(values, np.diff(self.starts))

    def matrix(self) -> scipy.sparse.csr_array:
        """This whole graph's weights, as a square sparse matrix of float64."""
        edges = self.weights.astype(float), self.targets, self.starts
        return scipy.sparse.csr_array(edges, (self.n_nodes, self.n_nodes), copy=True)

    def summed(self, groups: Array, names: Array, volumes: Array, table: Any = ()) -> Adjacency:
        """The graph with a row for each of the rows' ``groups``, whose edges are summed by target.

        With a ``table``, the targets first become ``table[targets]``. Group k gets ``volumes[k]``,
        and loses its edges to ``names[k]``, which is its own number as a target.
        """
        by_group = sorted_by_cell(frozen(groups, np.intp), len(names))
        numbers = (frozen(array, np.int32) for array in (names, table))
        starts, targets, weights = _summed(Adjacency.of(*self), *by_group, *numbers)
        return Adjacency.of(starts, targets, weights, volumes)

    def of_groups(self, groups: Array) -> Adjacency:
        """The graph with a node for each group of this whole graph's nodes, numbered from 0."""
        volumes = np.bincount(groups, self.volumes)
        return self.summed(groups, np.arange(len(volumes)), volumes, groups)

    def within(self, groups: Array) -> Adjacency:
        """This whole graph without the edges between groups, but with the same volumes."""
        starts, targets, weights = _within(Adjacency.of(*self), frozen(groups, np.int32))
        return Adjacency.of(starts, targets, weights, self.volumes)

    def among(self, kept: Array) -> Adjacency:
        """This whole graph with only the edges, and the volumes, among the ``kept`` nodes."""
        if kept.all():
            return self
        part = self.within(np.where(kept, -1, np.arange(len(kept))))
        inner = self.volumes - self.cuts  # of a node that stands for a group
        inner[inner < 1e-6 * self.volumes] = 0
        return Adjacency.of(*part._replace(volumes=part.cuts + inner * kept))


@kernel
def _within(graph: Adjacency, groups: Array) -> tuple[Array, ...]:
    """The starts, targets and weights of the edges whose two ends are in the same group."""
    starts, targets, weights, _ = graph
    new_starts, count = np.zeros(len(starts), np.int64), np.uintp(0)
    found, kept = np.empty(len(targets) + 1, np.int32), np.empty(len(targets) + 1, np.float32)
    for row in range(len(groups)):
        for edge in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            found[count], kept[count] = targets[edge], weights[edge]
            count += np.uintp(groups[np.uintp(targets[edge])] == groups[row])
        new_starts[row + 1] = count
    return new_starts, found[:count], kept[:count]


@kernel
def _row_sums(starts: Array, weights: Array) -> Array:
    sums = np.zeros(len(starts) - 1)
    for row in range(len(sums)):
        for edge in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            sums[row] += weights[edge]
    return sums


@kernel
def _summed(
    graph: Adjacency, firsts: Array, order: Array, names: Array, table: Array
) -> tuple[Array, ...]:
    """Sum each group's edges by target. Returns the starts, targets and weights, a row a group.

    Group k has the rows ``order[firsts[k]:firsts[k + 1]]``. Targets become ``table[targets]``
    unless the table is empty, and edges to ``names[k]``, the group itself, are dropped.
    """
    starts, targets, weights, _ = graph
    highest, last = 0, len(order) - 1
    for target in table if len(table) else targets:
        highest = max(highest, target)
    found, sums = np.empty(len(targets) + 1, np.int32), np.empty(len(targets), np.float32)
    new_starts, totals = np.zeros(len(names) + 1, np.int64), np.zeros(highest + 1)
    count = np.uintp(0)
    for group, name in enumerate(names):
        begun = count
        for at in range(firsts[group], firsts[group + 1]):
            prefetch(starts, order[min(at + 2 * AHEAD, last)])
            coming, row = order[min(at + AHEAD, last)], order[np.uintp(at)]
            for place in (starts[coming], starts[coming + 1] - 1):
                prefetch(targets, place)
                prefetch(weights, place)
            for edge in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
                target = table[np.uintp(targets[edge])] if len(table) else targets[edge]
                found[count] = target
                if target != name:
                    count += np.uintp(totals[np.uintp(target)] == 0)
                    totals[np.uintp(target)] += weights[edge]
        for edge in range(begun, count):
            sums[edge], totals[np.uintp(found[edge])] = totals[np.uintp(found[edge])], 0
        new_starts[group + 1] = count
    return new_starts, found[:count].copy(), sums[:count].copy()
