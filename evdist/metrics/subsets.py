"""A random share of the rows of X, in a container that a model reads as it reads X."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse

from evdist.blocks import Blocks, RowIndex, uniforms
from evdist.compiled.jit import Array
from evdist.intake import read_rows
from evdist.intake.source import Source, is_instance, is_lazy, is_sparse
from evdist.intake.sparse import read_sparse_rows
from evdist.upstream import meta_of


class Objects(NamedTuple):
    """X, and its rows in measured blocks. A ``pairwise`` X has a column for each object too."""

    X: Any
    blocks: Blocks
    source: Source | None
    pairwise: bool

    @classmethod
    def of(cls, X: Any, *, pairwise: bool) -> Objects:
        if is_instance(X, "xarray", "DataArray", "Dataset"):
            raise TypeError("X is from xarray, and cannot be sampled. Pass an array of its rows.")
        if pairwise and (is_lazy(X) or is_sparse(X)):
            raise ValueError(
                "Precomputed distances are sampled in rows and columns, so they must be dense and "
                "in memory. Otherwise pass the objects themselves, and a metric."
            )
        if pairwise and np.shape(X) != (len(X), len(X)):
            raise ValueError(f"Precomputed distances must be square; got shape {np.shape(X)}.")
        if is_sparse(X):
            return cls(X, read_sparse_rows(X), None, False)
        if isinstance(X, list | tuple):  # such as texts, of which numpy would make a huge array
            return cls(X, Blocks.from_memory(np.arange(len(X))), None, pairwise)
        source = read_rows(X, "X")
        return cls(X, source.blocks.measured(), source, pairwise)

    @property
    def row_index(self) -> RowIndex:
        return self.source.index if self.source else RowIndex.of_positions(self.blocks)

    def draw(self, share: float, seed: int) -> tuple[Blocks, tuple[int, ...]]:
        """A mask that depends on the seed and the row's number alone, and its count by block."""
        mask = self.blocks.positions().map(partial(_drawn, share, seed), width=1)
        return mask, tuple(map(int, mask.map(np.count_nonzero).gather()))

    def subset(self, mask: Blocks, lengths: tuple[int, ...]) -> Any:
        """The objects that ``draw`` has chosen; lazy if X is."""
        X, source = self.X, self.source
        if not self.blocks.lazy:
            return _subset_in_memory(X, mask.compute(), self.pairwise)
        if source is None:
            operands, chunks = (X, "ij", mask.result(bool), "i"), {"i": lengths}
            return da.blockwise(
                _sparse_rows, "ij", *operands, adjust_chunks=chunks, meta=meta_of(X)
            )
        rows = replace(self.blocks.where(mask), known_lengths=lengths)
        if source.names is None:
            return rows.result(X.dtype, source.row_shape)
        return source.index.frame(rows, partial(_like, meta_of(X)), pd.DataFrame(meta_of(X)))


def _drawn(share: float, seed: int, rows: pd.RangeIndex) -> Array:
    return uniforms(seed, rows.start, len(rows)) < share


def _subset_in_memory(X: Any, mask: Array, pairwise: bool) -> Any:
    if isinstance(X, pd.DataFrame | pd.Series):
        return X.iloc[mask, mask] if pairwise else X.iloc[mask]
    if pairwise:
        return np.asarray(X)[np.ix_(mask, mask)]
    if scipy.sparse.issparse(X):
        return _sparse_rows(X, mask)
    if isinstance(X, list | tuple):
        return list(compress(X, mask))
    # polars and pyarrow select rows with ``filter``.
    return X.filter(mask) if hasattr(X, "filter") else np.asanyarray(X)[mask]


def _sparse_rows(matrix: Any, mask: Array) -> Any:
    return matrix.tocsr()[mask]


def _like(empty: Any, frame: pd.DataFrame, _: pd.Index) -> Any:
    """A block of rows, which is always a frame, as a series if ``empty`` is one."""
    return frame if empty.ndim == 2 else frame.iloc[:, 0].rename(empty.name)
