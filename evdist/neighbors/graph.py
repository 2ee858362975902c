"""NeighborGraph: the nearest fitted objects of each of some objects."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from evdist.base import make_seed
from evdist.base.parameters import COUNT, RANDOM_STATE
from evdist.blocks import Blocks
from evdist.compiled.jit import Array
from evdist.intake import read_rows, read_table
from evdist.neighbors.cell_index import cell_index_of
from evdist.neighbors.edges import Edges
from evdist.pairwise.values import without_rounding
from evdist.records import Stored, storable, stored
from evdist.upstream import validate_parameter_constraints


@storable("neighbors.NeighborGraph")
class NeighborGraph(Stored):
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

    _stored = stored("index", edges="_edges")
    index: Any = None

    def __init__(self, indices: Any, distances: Any, *, n_fitted: int | None = None) -> None:
        table, source = read_table(distances, "distances").measured(), read_rows(indices, "indices")
        ids, n_rows = source.blocks.measured(), table.values.n_rows
        shapes = (ids.n_rows, *source.row_shape), (n_rows, table.n_columns)
        if shapes[0] != shapes[1]:
            raise ValueError(f"indices has shape {shapes[0]}, but distances has {shapes[1]}.")
        if any(dtype.kind not in "iu" for dtype in source.dtypes):
            raise ValueError(f"indices must hold row numbers, but has dtype {source.dtypes[0]}.")
        own, count = n_fitted is None, n_rows if n_fitted is None else int(n_fitted)
        ids, rows = ids.align(table.values.lengths), table.values.positions()
        width = table.n_columns
        if own and n_rows and ids.reduce(_lists_itself, rows, merge=any):
            width -= 1
            if not width:
                raise ValueError("The graph lists one neighbour, which is the object itself.")
        found = table.values.map(partial(_checked, count, own, width), ids, rows, width=width)
        self._edges = Edges.of(found, count, None, own=own, keep=False).indexed_like(table)

    @property
    def indices(self) -> Any:
        """Row numbers of shape (n, K); a Dask array if the objects were lazy."""
        return self._result(self._edges.ids, np.int64)

    @property
    def distances(self) -> Any:
        """Distances of shape (n, K); a Dask array if the objects were lazy."""
        return self._result(self._edges.distances, np.float64)

    @property
    def n_neighbors(self) -> int:
        return self._edges.ids.width

    def __len__(self) -> int:
        return self._edges.ids.n_rows

    def __repr__(self) -> str:
        edges, lengths = self._edges, self._edges.ids.known_lengths
        count = "uncounted" if lengths is None else f"{sum(lengths):,}"
        among = "themselves" if edges.among_themselves else f"{edges.n_fitted:,} others"
        return f"NeighborGraph: {self.n_neighbors} neighbours of {count} objects among {among}"

    def persist(self) -> NeighborGraph:
        """The same graph, computed once and kept: on the cluster, if it is lazy."""
        return graph_of(self._edges.persist(), self.index)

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
        given = {"n_samples": n_samples, "random_state": random_state}
        constraints = {"n_samples": [COUNT], "random_state": list(RANDOM_STATE)}
        validate_parameter_constraints(constraints, given, "NeighborGraph")
        listed, own = self._edges.distances, self._edges.among_themselves
        return cell_index_of(self.index).recall(X, listed, own, n_samples, make_seed(random_state))

    def _result(self, blocks: Blocks, dtype: type) -> Any:
        """Copy (n, K) blocks into an array for the user, lazy and partitioned as the input was."""
        copies = blocks.map(partial(np.array, dtype=dtype))
        return self._edges.as_given(copies).result(dtype, (self.n_neighbors,))


def edges_of(graph: NeighborGraph) -> Edges:
    """Unwrap a ``NeighborGraph`` into the ``Edges`` that the estimators work on."""
    index = None if graph.index is None else cell_index_of(graph.index)
    return replace(graph._edges, index=index)  # noqa: SLF001


def graph_of(edges: Edges, index: Any) -> NeighborGraph:
    """Wrap edges as a ``NeighborGraph``, which holds the index in their place."""
    graph = NeighborGraph.__new__(NeighborGraph)
    graph.index, graph._edges = index, replace(edges, index=None)  # noqa: SLF001
    return graph


def _lists_itself(ids: Any, rows: pd.Index) -> bool:
    """Whether any row of a block of neighbours' ``ids`` holds its own row number, from ``rows``."""
    return bool((np.asarray(ids) == rows.to_numpy()[:, None]).any())


def _checked(
    n_fitted: int, own: bool, width: int, distances: Array, ids: Any, rows: pd.Index
) -> tuple[Array, Array]:
    """Validate a block of a user's graph, and return its distances and ids, nearest first.

    ``rows`` are the block's row numbers, and ``width`` neighbours are kept for each. With ``own``,
    an object that lists itself has that entry sorted last, so that it is the one dropped.
    """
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
