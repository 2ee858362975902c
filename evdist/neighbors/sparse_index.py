"""Exact neighbours among wide sparse rows: every block of queries meets every block of objects."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from evdist.blocks import Blocks, Kept, StoredWithBlocks, as_lazy_as, cut, near, reused
from evdist.blocks.grid import constants
from evdist.blocks.sparse import SparseRows, squared_norms
from evdist.compiled.jit import Array
from evdist.intake import Table
from evdist.neighbors import exact
from evdist.neighbors.distance import Distance
from evdist.neighbors.kernels import Nearest
from evdist.pairwise.values import unit_rows
from evdist.records import storable

# A task compares two blocks of this many rows, in tiles whose distances take 8 MiB.
BLOCK_ROWS, TILE_PAIRS = 2**13, 2**20
# All pairs of so many rows take hours.
MOST_ROWS = 2**20


@storable("neighbors.SparseIndex")
@dataclass(frozen=True, eq=False, repr=False)
class SparseIndex(StoredWithBlocks):
    """Answers queries like a ``CellIndex``.

    ``entries`` has the row, the column and the value of each entry, as a store can hold them, and
    ``counts`` says how many each block of objects has.
    """

    distance: Distance
    entries: Blocks
    counts: tuple[int, ...]
    n_rows: int
    n_columns: int
    n_neighbors: int
    block_rows: int
    names = None
    n_cells = probes = 1

    @classmethod
    def build(cls, table: Table, n_neighbors: int, metric: str) -> SparseIndex:
        """Hold sparse rows as blocks of entries. Refuses the Manhattan metric, or too many rows."""
        n_rows = table.values.n_rows
        if metric == "manhattan" or n_rows > MOST_ROWS:
            raise ValueError(
                f"Wide sparse rows are searched under the Euclidean or the cosine distance, and at "
                f"most {MOST_ROWS:,} of them, as the cost is quadratic. Reduce X with TruncatedSVD."
            )
        points = table.finite().align(cut(n_rows, BLOCK_ROWS)).map(partial(_points, metric))
        entries = replace(points.map(_entries, width=3).persist(), known_lengths=None).measured()
        sizes = entries.lengths, n_rows, table.n_columns, n_neighbors, BLOCK_ROWS
        return cls(Distance(metric, "float64"), Kept.of(entries), *sizes)

    def query(self, table: Table, n_neighbors: int) -> Blocks:
        """Blocks of the distances and ids of the indexed objects nearest to each new row."""
        points = near(table.finite(), self.entries).map(partial(_points, self.distance.metric))
        return as_lazy_as(self._search(points, n_neighbors), table.values)

    def graph(self, n_neighbors: int) -> Blocks:
        """Blocks of the distances and ids of the indexed objects' neighbours among themselves."""
        points = self._blocks(self.entries)
        return self._search(points, n_neighbors, points.positions())

    def recall(self, *_: Any) -> float:
        """The share of the true neighbours that are found: all, since the search is exact."""
        return 1.0

    def _blocks(self, meeting: Blocks) -> Blocks:
        """The indexed objects as sparse rows, on the cluster if ``meeting`` is there."""
        lengths = cut(self.n_rows, self.block_rows)
        shapes = constants([(length, self.n_columns) for length in lengths])
        blocks = near(self.entries, meeting).align(self.counts).map(_rows, shapes)
        return replace(blocks, known_lengths=lengths)

    def _search(self, queries: Blocks, n_neighbors: int, *own_ids: Blocks) -> Blocks:
        """The queries' exact neighbours, updated from one block of indexed objects at a time.

        ``own_ids`` is given if the queries are those objects, so that none finds itself.
        """
        queries, objects = reused(queries), reused(self._blocks(queries))
        found = queries.map(partial(_nothing_found, n_neighbors), width=n_neighbors)
        for number, start in enumerate(objects.edges[:-1].tolist()):
            one = objects.only([number] * len(queries.tasks))
            found = reused(found.map(partial(_compare_blocks, start), queries, one, *own_ids))
        return found.map(self.distance.of_nearest)


def _points(metric: str, block: Any) -> SparseRows:
    """A block as sparse rows of float64, scaled to unit length under the cosine."""
    rows = SparseRows.of(getattr(block, "matrix", block), np.float64)
    return unit_rows(rows) if metric == "cosine" else rows


def _entries(rows: SparseRows) -> Array:
    """Sparse rows as a dense array of (row, column, value), which a store can hold."""
    entries = rows.matrix.tocoo()
    return np.column_stack([*entries.coords, entries.data])


def _rows(entries: Array, shape: tuple[int, int]) -> SparseRows:
    """Sparse rows of this shape, rebuilt from an array of (row, column, value)."""
    places = entries[:, :2].T.astype(np.int32)
    return SparseRows(scipy.sparse.csr_array((entries[:, 2], places), shape))


def _nothing_found(n_neighbors: int, queries: SparseRows) -> Nearest:
    return exact.nothing_found(len(queries), n_neighbors, np.float64)


def _compare_blocks(
    start: int,
    found: Nearest,
    queries: SparseRows,
    objects: SparseRows,
    own: pd.Index | None = None,
) -> Nearest:
    """Improve the queries' lists from one block of objects, whose first id is ``start``.

    ``own`` has the queries' ids if they are indexed objects, which must not find themselves.
    """
    found, ids = found.copy(), start + np.arange(len(objects))
    columns, norms = (-2 * objects.matrix).T.tocsr(), squared_norms(objects)
    size = max(TILE_PAIRS // len(objects), 1)
    listed = np.tile(ids, (min(size, len(queries)), 1))
    for first in range(0, len(queries), size):
        tile = queries[first : first + size]
        rows, costs = first + np.arange(len(tile)), (tile.matrix @ columns).toarray()
        costs += norms
        costs += squared_norms(tile)[:, None]
        if own is not None and own[0] == start:
            costs[np.arange(len(tile)), rows] = np.inf
        exact.merge_into(found, rows, np.maximum(costs, 0, out=costs), listed, repeats=False)
    return found
