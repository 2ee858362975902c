"""Blocks of sparse rows, and what is done to dense and sparse ones alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from evdist.compiled.jit import Array


@dataclass(frozen=True, eq=False)
class SparseRows:
    """A CSR matrix with sorted, distinct columns in each row. scipy's own has no ``len``."""

    matrix: Any

    @classmethod
    def of(cls, matrix: Any, dtype: Any) -> SparseRows:
        own = scipy.sparse.csr_array(matrix, dtype=dtype, copy=True)
        own.sum_duplicates()
        return cls(own)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> SparseRows:
        return SparseRows(self.matrix[rows])

    def __matmul__(self, dense: Array) -> Array:
        return self.matrix @ dense

    def __sizeof__(self) -> int:
        """Dask's workers spill by this."""
        return self.matrix.data.nbytes + self.matrix.indices.nbytes + self.matrix.indptr.nbytes

    @staticmethod
    def join_rows(parts: Sequence[SparseRows]) -> SparseRows:
        return SparseRows(scipy.sparse.vstack([part.matrix for part in parts], "csr"))

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.matrix.dtype

    def scaled(self, factors: Any, dtype: Any = None) -> SparseRows:
        """Times one factor, or one for each row."""
        own, counts = self.matrix, np.diff(self.matrix.indptr)
        by_entry = np.repeat(factors, counts) if np.ndim(factors) else np.float64(factors)
        values = own.data * by_entry
        parts = values.astype(dtype or self.dtype, copy=False), own.indices, own.indptr
        return SparseRows(scipy.sparse.csr_array(parts, self.shape))


def as_dense(rows: Any) -> Array:
    return rows.matrix.toarray() if isinstance(rows, SparseRows) else rows


def squared_norms(rows: Any) -> Array:
    if not isinstance(rows, SparseRows):
        return np.einsum("ij,ij->i", rows, rows)
    owners = np.repeat(np.arange(len(rows)), np.diff(rows.matrix.indptr))
    return np.bincount(owners, np.square(rows.matrix.data, dtype=float), len(rows)).astype(float)


def signatures(rows: Any) -> Array:
    """Dense rows that are equal just where these are, but for the rarest chance."""
    if not isinstance(rows, SparseRows):
        return rows
    return rows @ np.random.default_rng(0).standard_normal((rows.shape[1], 2))
