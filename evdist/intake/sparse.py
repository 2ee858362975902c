"""scipy's sparse matrices, and Dask arrays of them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from evdist.blocks import Blocks, RowIndex, block_rows, cut
from evdist.blocks.sparse import SparseRows, as_dense, signatures
from evdist.compiled.jit import frozen
from evdist.intake.source import is_sparse
from evdist.intake.tables import Table, float_type, read_table

# Up to this many columns, the kernels for dense rows are faster, and get a block at a time.
NARROW = 256
# How many entries a lazy row is taken to have, where blocks are sized.
USUAL_ENTRIES = 32


@dataclass(frozen=True, eq=False, repr=False)
class SparseTable(Table):
    """Its blocks are ``SparseRows``, and their width is about a row's number of entries."""

    width: int

    @property
    def n_columns(self) -> int:
        return self.width

    def finite(self) -> Blocks:
        return self.values.map(_check_finite)

    def contents(self) -> dict[str, Blocks]:
        return {"X": self.values.map(signatures, width=2)}

    def dense(self) -> Table:
        """The same rows, made dense a small block at a time."""
        lengths = [
            part for length in self.values.lengths for part in cut(length, block_rows(self.width))
        ]
        values = self.values.align(lengths).map(as_dense, width=self.width).map(frozen)
        return Table(values, self.dtype, self.index.following(values), None)


def read_dense_or_sparse(X: Any) -> Table:
    """For the methods that take both."""
    if not is_sparse(X):
        return read_table(X)
    blocks, width = read_sparse_rows(X), int(X.shape[1])
    table = SparseTable(blocks, float_type([X.dtype]), RowIndex.of_positions(blocks), None, width)
    return table.dense() if table.width <= NARROW else table


def read_sparse_rows(X: Any) -> Blocks:
    """Measured blocks of ``SparseRows``."""
    if X.ndim != 2 or not X.shape[1] > 0 or X.dtype.kind not in "biuf":
        raise ValueError(
            f"X must be real numbers in rows and columns, but is {X.dtype} of shape {X.shape}."
        )
    dtype = float_type([X.dtype])
    if not scipy.sparse.issparse(X):
        blocks = Blocks.from_dask(X, partial(_side_by_side, dtype)).measured()
        return replace(blocks, width=USUAL_ENTRIES)
    rows, entries = SparseRows.of(X, dtype), max(X.nnz // max(X.shape[0], 1), 1)
    return replace(Blocks.from_memory(rows, cut(len(rows), block_rows(entries))), width=entries)


def _side_by_side(dtype: Any, *chunks: Any) -> SparseRows:
    return SparseRows.of(scipy.sparse.hstack(list(map(scipy.sparse.csr_array, chunks))), dtype)


def _check_finite(rows: SparseRows) -> SparseRows:
    if not (finite := np.isfinite(rows.matrix.data)).all():
        at = finite.argmin()
        found = "NaN" if np.isnan(rows.matrix.data[at]) else "infinity"
        raise ValueError(
            f"X has {found} in column {rows.matrix.indices[at]}. Drop those rows or fill them in."
        )
    return rows
