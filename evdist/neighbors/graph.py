"""NeighborGraph: the nearest fitted objects of each of some objects."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from evdist.blocks.core import Blocks
from evdist.blocks.dissimilarities import without_rounding
from evdist.blocks.gather import Kept, reused
from evdist.blocks.index import RowIndex
from evdist.blocks.intake import Table, read_rows, read_table
from evdist.blocks.records import storable
from evdist.compiled.jit import Array
from evdist.neighbors import exact

if TYPE_CHECKING:
    from evdist.neighbors.index import NeighborIndex


@storable("neighbors.NeighborGraph")
class NeighborGraph:
    """For each object, its K nearest neighbours, nearest first.

    ``neighbor_graph`` and ``NeighborIndex`` return one. Build one yourself to give the estimators
    neighbours that were found elsewhere.

    Parameters
    ----------
    indices : integer array of shape (n, K)
        Row numbers of the neighbours, none twice in a row.
    distances : array of shape (n, K)
        In any order within a row.
    n_fitted : int, optional
        For the neighbours of new objects: how many objects they were chosen from. By default the
        objects are their own candidates. If any lists itself, as scikit-learn's ``kneighbors(X)``
        has it, that entry is dropped, and K − 1 neighbours are kept for every object.

    Attributes
    ----------
    index : NeighborIndex or None
        The index that was searched. An estimator that is fitted on the graph predicts with it.

    Examples
    --------
    >>> graph = NeighborGraph([[2, 1], [0, 2], [1, 0]], [[3.0, 1.0], [1.0, 2.0], [2.0, 3.0]])
    >>> graph.indices[0], graph.distances[0]
    (array([1, 2]), array([1., 3.]))
    """

    index: NeighborIndex | None
    _ids: Blocks
    _distances: Blocks
    _n_fitted: int
    _among_themselves: bool
    # The index and the partitions of the objects, if they are still known.
    _origin: tuple[RowIndex, tuple[int, ...] | None] | None = None

    def __init__(self, indices: Any, distances: Any, *, n_fitted: int | None = None) -> None:
        table, source = read_table(distances, "distances").measured(), read_rows(indices, "indices")
        ids, n_rows = source.blocks.measured(), table.values.n_rows
        shapes = (ids.n_rows, *source.row_shape), (n_rows, table.n_columns)
        if shapes[0] != shapes[1]:
            raise ValueError(f"indices has shape {shapes[0]}, but distances has {shapes[1]}.")
        if any(dtype.kind not in "iu" for dtype in source.dtypes):
            raise ValueError(f"indices must hold row numbers, but has dtype {source.dtypes[0]}.")
        self.index, self._among_themselves = None, n_fitted is None
        self._n_fitted = n_rows if n_fitted is None else int(n_fitted)
        ids, rows = ids.align(table.values.lengths), table.values.positions()
        width = table.n_columns
        if self._among_themselves and n_rows and ids.reduce(_lists_itself, rows, merge=any):
            width -= 1
            if not width:
                raise ValueError("The graph lists one neighbour, which is the object itself.")
        check = partial(_checked, self._n_fitted, self._among_themselves, width)
        found = table.values.map(check, ids, rows, width=width)
        self._hold(found, settle=not found.lazy)
        self._indexed_like(table)

    @classmethod
    def _of(
        cls, found: Blocks, like: Table | None, n_fitted: int, index: Any, *, own: bool
    ) -> NeighborGraph:
        """Wrap blocks of distances and ids. Only the neighbours of lazy new objects stay lazy."""
        graph = cls.__new__(cls)
        graph.index, graph._n_fitted, graph._among_themselves = index, n_fitted, own
        graph._hold(found, settle=own or not found.lazy)
        return graph if like is None else graph._indexed_like(like)

    def _indexed_like(self, table: Table) -> NeighborGraph:
        self._origin = table.index, table.values.known_lengths
        return self

    def _hold(self, found: Blocks, *, settle: bool) -> None:
        if settle:
            kept = found.persist() if found.lazy else found.in_memory()
            found = replace(kept, known_lengths=found.known_lengths)  # these blocks are pairs
        else:
            found = reused(found)
        self._distances, self._ids = (found.field(k, width=found.width) for k in range(2))

    @property
    def indices(self) -> Any:
        """Row numbers of shape (n, K); a Dask array if the objects were lazy."""
        return self._as_given(self._ids.map(np.array)).result(np.int64, (self.n_neighbors,))

    @property
    def distances(self) -> Any:
        """Distances of shape (n, K); a Dask array if the objects were lazy."""
        floats = self._distances.map(partial(np.array, dtype=np.float64))
        return self._as_given(floats).result(np.float64, (self.n_neighbors,))

    @property
    def n_neighbors(self) -> int:
        return self._ids.width

    def __len__(self) -> int:
        return self._ids.n_rows

    def __repr__(self) -> str:
        lengths = self._ids.known_lengths
        count = "uncounted" if lengths is None else f"{sum(lengths):,}"
        among = "themselves" if self._among_themselves else f"{self._n_fitted:,} others"
        return f"NeighborGraph: {self.n_neighbors} neighbours of {count} objects among {among}"

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_origin"}
        graph = self.persist()  # so that the two halves share one search
        for name in ("_ids", "_distances"):
            state[name] = Kept.of(graph._as_given(getattr(graph, name)))
        return state

    def persist(self) -> NeighborGraph:
        """The same graph, computed once and kept: on the cluster, if it is lazy."""
        graph = self._copy()
        graph._hold(self._distances.map(_pair, self._ids), settle=True)
        return graph

    def estimate_recall(self, X: Any, *, n_samples: int = 1000, random_state: Any = 0) -> float:
        """The share of the true neighbours that the graph lists, measured on a sample.

        It takes one exact pass over the index. A neighbour that ties with the K-th true one counts.

        Parameters
        ----------
        X : array or dataframe of shape (n, d)
            The objects whose neighbours the graph lists.
        """
        if self.index is None:
            raise ValueError("This graph has no index, so its true neighbours are unknown.")
        return self.index._recall_of(self, X, n_samples, random_state)

    def _nearest(self, n_neighbors: int) -> NeighborGraph:
        """The first few neighbours."""
        if n_neighbors > self.n_neighbors:
            raise ValueError(
                f"n_neighbors={n_neighbors}, but the graph lists {self.n_neighbors} for an object."
            )
        graph, first = self._copy(), partial(_first_columns, n_neighbors)
        graph._ids = self._ids.map(first, width=n_neighbors)
        graph._distances = self._distances.map(first, width=n_neighbors)
        return graph

    def _copy(self) -> NeighborGraph:
        graph = NeighborGraph.__new__(NeighborGraph)
        vars(graph).update(vars(self))
        return graph

    def _as_given(self, blocks: Blocks) -> Blocks:
        """Blocks with a row for each object, in the partitions that the objects came in."""
        lengths = self._origin and self._origin[1]
        return blocks.align(lengths) if lengths else blocks

    @property
    def _row_index(self) -> RowIndex:
        return self._origin[0] if self._origin else RowIndex.of_positions(self._ids)


def from_dissimilarities(table: Table, n_neighbors: int, *, own: bool) -> NeighborGraph:
    """The least entries of each row, off the diagonal if the rows are the columns' ``own``."""
    values, n_fitted = table.finite(), table.n_columns
    if own and values.n_rows != n_fitted:
        raise ValueError(
            "With metric='precomputed', X must be a square matrix of dissimilarities, but has "
            f"shape {(values.n_rows, n_fitted)}."
        )
    require_enough(n_neighbors, n_fitted, own=own)
    diagonal = [values.positions()] if own else []
    found = values.map(partial(_least, n_neighbors), *diagonal, width=n_neighbors)
    return NeighborGraph._of(found, table, n_fitted, None, own=own)


def require_enough(n_neighbors: int, n_fitted: int, *, own: bool) -> None:
    if n_neighbors > n_fitted - own:
        raise ValueError(
            f"n_neighbors={n_neighbors} needs {n_neighbors + own} objects or more"
            f"{', since none is its own neighbour' * own}, but n_samples = {n_fitted}."
        )


def _least(n_neighbors: int, block: Array, rows: pd.Index | None = None) -> tuple[Array, Array]:
    if block.min(initial=0) < 0 and (block := without_rounding(block)).min() < 0:
        raise ValueError(f"Negative values in data: a dissimilarity is {block.min():g}.")
    local = np.arange(len(block))
    if rows is not None:
        block = block.copy()
        block[local, rows] = np.inf
    nearest = exact.nothing_found(len(block), n_neighbors, block.dtype)
    ids = np.broadcast_to(np.arange(block.shape[1]), block.shape)
    exact.merge_into(nearest, local, block, ids, repeats=False)
    return nearest


def _lists_itself(ids: Any, rows: pd.Index) -> bool:
    return bool((np.asarray(ids) == rows.to_numpy()[:, None]).any())


def _checked(
    n_fitted: int, own: bool, width: int, distances: Array, ids: Any, rows: pd.Index
) -> tuple[Array, Array]:
    ids, distances = np.asarray(ids, np.int64), without_rounding(distances)
    faults = {
        "has a distance that is negative or not finite": ~np.isfinite(distances) | (distances < 0),
        f"lists a neighbour outside 0 to {n_fitted - 1}": (ids < 0) | (ids >= n_fitted),
        "lists a neighbour twice": np.diff(np.sort(ids, axis=1), axis=1) == 0,
    }
    for fault, where in faults.items():
        if where.any():
            raise ValueError(f"Row {rows[where.any(axis=1).argmax()]} of the graph {fault}.")
    itself = own & (ids == rows.to_numpy()[:, None])
    order = np.argsort(np.where(itself, np.inf, distances), axis=1, kind="stable")[:, :width]
    return np.take_along_axis(distances, order, 1), np.take_along_axis(ids, order, 1)


def _pair(distances: Array, ids: Array) -> tuple[Array, Array]:
    return distances, ids


def _first_columns(count: int, block: Array) -> Array:
    return block[:, :count]
