"""A sparse matrix of distances, as scanpy and scikit-learn keep a graph of neighbours."""

from typing import Any

import numpy as np
import scipy.sparse

from evdist.blocks import Blocks
from evdist.neighbors.edges import Edges
from evdist.pairwise.values import similarities_error


def is_graph(X: Any, metric: str) -> bool:
    """Whether X is sparse and holds distances: it is said to, or is square with a zero diagonal."""
    if not scipy.sparse.issparse(X) or X.ndim != 2:
        return False
    return metric == "precomputed" or (X.shape[0] == X.shape[1] and not X.diagonal().any())


def edges_of_matrix(
    matrix: Any, n_neighbors: int, n_fitted: int | None = None, *, own: bool = True
) -> Edges:
    """A graph of the least stored entries of each row. A short row ends in infinite distances.

    The matrix must have ``n_fitted`` columns, or without that be square. A square one with a zero
    diagonal is among the objects themselves, unless ``own`` is false.
    """
    n_rows, n_columns = matrix.shape
    if n_columns != (n_rows if n_fitted is None else n_fitted) or not n_rows:
        wanted = (
            "be square" if n_fitted is None else f"have a column for each of {n_fitted} objects"
        )
        raise ValueError(
            f"A sparse matrix of distances must {wanted}, but X has shape {matrix.shape}."
        )
    entries = scipy.sparse.csr_array(matrix, copy=True)
    entries.sum_duplicates()
    (rows, ids), distances = entries.tocoo().coords, entries.data
    if np.iscomplexobj(distances) or distances.dtype == bool:
        raise ValueError(f"X must hold distances, but has dtype {distances.dtype}.")
    if (faults := ~np.isfinite(distances) | (distances < 0)).any():
        raise ValueError(
            f"Negative values in data, or NaN or inf: row {rows[faults.argmax()]} of X has the "
            f"distance {distances[faults.argmax()]}."
        )
    hollow = not matrix.diagonal().any()
    if n_fitted is None and not hollow:
        raise similarities_error(matrix.diagonal().max())
    own = own and n_rows == n_columns and hollow
    kept = np.flatnonzero(rows != ids) if own else np.arange(len(rows))
    if own and not len(kept):
        raise ValueError("X has no entry off its diagonal, so no object has a neighbour.")
    kept = kept[np.lexsort((distances[kept], rows[kept]))]
    places = np.arange(len(kept)) - np.searchsorted(rows[kept], np.arange(n_rows))[rows[kept]]
    kept, places = kept[places < n_neighbors], places[places < n_neighbors]
    shape = n_rows, places.max(initial=0) + 1
    found = np.full(shape, np.inf), np.zeros(shape, np.int64)
    found[0][rows[kept], places], found[1][rows[kept], places] = distances[kept], ids[kept]
    return Edges(Blocks.from_memory(found[0]), Blocks.from_memory(found[1]), n_columns, own)
