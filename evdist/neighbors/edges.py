"""The graph behind ``NeighborGraph`` and the estimators, and the ways to get one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from evdist.blocks import (
    Blocks,
    Kept,
    Progress,
    RowIndex,
    as_lazy_as,
    computed,
    refuse_if_huge,
    reused,
)
from evdist.blocks.scheduling import active_client
from evdist.compiled.jit import Array
from evdist.intake import Names, Table
from evdist.intake.sparse import SparseTable
from evdist.neighbors import exact
from evdist.neighbors.cell_index import CellIndex
from evdist.neighbors.center_index import CenterIndex
from evdist.neighbors.grown_index import GrownIndex
from evdist.neighbors.planning import SearchOptions
from evdist.neighbors.sparse_index import SparseIndex
from evdist.pairwise.values import require_distances, require_square, without_rounding
from evdist.records import Stored, storable

Index = CellIndex | SparseIndex
# The indexes that a model may hold, to find the neighbours of new objects.
Dense = CellIndex | CenterIndex | GrownIndex
Searchable = Dense | SparseIndex
# Rounding may leave an object this far from its copy, as a share of its last neighbour's distance.
SAME_PLACE = 1e-3
# A distance and a number, twice over while lists are merged.
BYTES_A_NEIGHBOR = 24


@storable("neighbors.Edges")
@dataclass(frozen=True, eq=False, repr=False)
class Edges(Stored):
    """For each object, the distances and ids of its neighbours among ``n_fitted``, nearest first.

    A fit reads it in place of a ``Table``, hence ``values``, ``names`` and the like. ``origin`` has
    the row index and the partition lengths of the input, if they are still known.
    """

    distances: Blocks
    ids: Blocks
    n_fitted: int
    among_themselves: bool
    index: Index | None = None
    origin: tuple[RowIndex, tuple[int, ...] | None] | None = None

    @classmethod
    def of(cls, found: Blocks, n_fitted: int, index: Any, *, own: bool, keep: bool) -> Edges:
        """Wrap blocks of (distances, ids), computed at once unless lazy and not to ``keep``.

        ``own`` says that the objects are the ``n_fitted`` themselves, and ``index`` is what was
        searched, or None.
        """
        found = computed(found) if keep or not found.lazy else reused(found)
        distances, ids = (found.field(k, width=found.width) for k in range(2))
        return cls(distances, ids, n_fitted, own, index)

    @classmethod
    def within(cls, index: Index, n_neighbors: int) -> Edges:
        """The neighbours of the indexed objects among themselves."""
        if isinstance(index, CellIndex):  # a user's index has not been through ``build_graph``
            _refuse_long_lists(n_neighbors, index.ids, kept=True)
        require_enough(n_neighbors, index.n_rows, own=True)
        return cls.of(index.graph(n_neighbors), index.n_rows, index, own=True, keep=True)

    @classmethod
    def into(cls, index: Searchable, table: Table, n_neighbors: int) -> Edges:
        """The neighbours of new rows among the indexed objects."""
        _refuse_long_lists(n_neighbors, table.values, kept=False)
        found = index.query(table, n_neighbors)
        return cls.of(found, index.n_rows, index, own=False, keep=False).indexed_like(table)

    @classmethod
    def from_dissimilarities(cls, table: Table, n_neighbors: int, *, own: bool) -> Edges:
        """The neighbours in a table of dissimilarities: the columns of each row's least entries.

        With ``own``, rows and columns are the same objects, so the diagonal is left out.
        """
        values, n_fitted = table.finite(), table.n_columns
        if own:
            require_square(values.n_rows, n_fitted)
        require_enough(n_neighbors, n_fitted, own=own)
        diagonal = [values.positions()] if own else []
        found = values.map(partial(_least_entries, n_neighbors), *diagonal, width=n_neighbors)
        return cls.of(found, n_fitted, None, own=own, keep=own).indexed_like(table)

    @property
    def values(self) -> Blocks:
        """The neighbours' ids, in place of a ``Table``'s values, in the input's partitions."""
        return self.as_given(self.ids)

    @property
    def names(self) -> Names:
        return self.index.names if self.index else None

    @property
    def n_columns(self) -> int:
        return self.index.n_columns if self.index else self.n_fitted

    @property
    def row_index(self) -> RowIndex:
        return self.origin[0] if self.origin else RowIndex.of_positions(self.ids)

    def contents(self) -> dict[str, Blocks]:
        """The blocks by which a fit's checkpoint identifies this input, by name."""
        return {"X": self.ids, "distances": self.distances}

    def indexed_like(self, table: Table) -> Edges:
        """This graph with the table's row index and partitions, for its results to come in."""
        return replace(self, origin=(table.index, table.values.known_lengths))

    def as_given(self, blocks: Blocks) -> Blocks:
        """Give blocks with a row for each object the laziness and the partitions of the input."""
        return as_lazy_as(blocks, self.ids).align(self.origin and self.origin[1])

    def nearest(self, count: int) -> Edges:
        """This graph with only the first ``count`` neighbours of each object."""
        if count > (width := self.ids.width):
            raise ValueError(f"n_neighbors={count}, but the graph lists {width} for an object.")
        first = itemgetter(np.s_[:, :count])
        distances, ids = (own.map(first, width=count) for own in (self.distances, self.ids))
        return replace(self, distances=distances, ids=ids)

    def renumbered(self, ids: Blocks) -> Edges:
        """This graph with ``ids`` in place of its neighbours' ids. Those that get −1 go last."""
        both = reused(self.distances.map(_absent_last, ids))
        distances, ids = (both.field(k, width=ids.width) for k in range(2))
        return replace(self, distances=distances, ids=ids)

    def persist(self) -> Edges:
        found = self.distances.zip(self.ids)
        kept = Edges.of(found, self.n_fitted, self.index, own=self.among_themselves, keep=True)
        return replace(kept, origin=self.origin)

    def _to_store(self) -> dict[str, Any]:
        """The fields to save, with the distances and ids computed, and without ``origin``."""
        kept = self.persist()  # so that the two halves share one search
        halves = {key: Kept.of(kept.as_given(getattr(kept, key))) for key in ("distances", "ids")}
        return super()._to_store() | halves | {"origin": None}


def build_index(table: Table, options: SearchOptions, seed: Any) -> Index:
    require_enough(options.n_neighbors, table.values.n_rows, own=False)
    if isinstance(table, SparseTable):
        return SparseIndex.build(table, options.n_neighbors, options.metric)
    return CellIndex.build(table, options, seed)


def build_graph(table: Table, options: SearchOptions, seed: Any, progress: Progress) -> Edges:
    """Index the table's rows, and find each one's neighbours among the others."""
    require_enough(options.n_neighbors, table.values.n_rows, own=True)
    _refuse_long_lists(options.n_neighbors, table.values, kept=True)
    progress.show("sorting the objects into cells")
    index = build_index(table, options, seed)
    progress.show("finding neighbours")
    return Edges.within(index, options.n_neighbors).indexed_like(table)


def require_enough(n_neighbors: int, n_fitted: int, *, own: bool) -> None:
    """Refuse more neighbours than there are objects. With ``own``, the queries are among those."""
    if n_neighbors > n_fitted - own:
        raise ValueError(
            f"n_neighbors={n_neighbors} needs {n_neighbors + own} objects or more"
            f"{', since none is its own neighbour' * own}, but n_samples = {n_fitted}."
        )


def _refuse_long_lists(n_neighbors: int, rows: Blocks, *, kept: bool) -> None:
    """Raise if the lists of neighbours for these rows would not fit in one process.

    Of lazy rows a process holds one block's lists at a time, unless the lists are to be ``kept``
    and there is no cluster.
    """
    by_block = rows.lazy and not (kept and active_client() is None)
    n_rows = max(rows.known_lengths or [0]) if by_block else rows.n_rows
    what = f"The lists of {n_neighbors:,} neighbours for {n_rows:,} objects"
    remedy = "Lower n_neighbors, or use a Dask cluster and input in smaller chunks."
    refuse_if_huge(BYTES_A_NEIGHBOR * n_neighbors * n_rows, what, remedy)


def _least_entries(
    n_neighbors: int, block: Array, rows: pd.Index | None = None
) -> tuple[Array, Array]:
    """The values and the columns of each row's least entries, in a block of dissimilarities.

    ``rows`` is given for a square matrix: it has each row's own column, which is left out. Negative
    entries are refused, and so is a square matrix that looks like similarities.
    """
    local = np.arange(len(block))
    if rows is not None:
        require_distances(block[local, rows], block)
    if block.min(initial=0) < 0 and (block := without_rounding(block)).min() < 0:
        raise ValueError(f"Negative values in data: a dissimilarity is {block.min():g}.")
    if rows is not None:
        block = block.copy()
        block[local, rows] = np.inf
    nearest = exact.nothing_found(len(block), n_neighbors, block.dtype)
    ids = np.broadcast_to(np.arange(block.shape[1]), block.shape)
    exact.merge_into(nearest, local, block, ids, repeats=False)
    return nearest


def _absent_last(distances: Array, ids: Array) -> tuple[Array, Array]:
    """Move the neighbours whose id is −1 to the end of each row, with their distances."""
    if ids.min(initial=0) >= 0:
        return distances, ids
    order = np.argsort(ids < 0, axis=1, kind="stable")
    return np.take_along_axis(distances, order, 1), np.take_along_axis(ids, order, 1)


def farthest(distances: Array) -> Array:
    """The distance to each object's last neighbour that is not absent."""
    return distances.max(axis=1, where=np.isfinite(distances), initial=0)


def is_fitted_object(distances: Array) -> Array:
    """Which new objects equal a fitted one, given the sorted distances to their neighbours.

    The first distance must be 0, to rounding.
    """
    return distances[:, 0] <= SAME_PLACE * farthest(distances)
