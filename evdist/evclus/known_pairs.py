"""Inputs that give some pairs only: n × k dissimilarities with partners, or a sparse matrix."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from evdist.blocks import BLOCK_VALUES, Blocks, Kept, RowIndex, near, shuffle
from evdist.blocks.gather import Parcel
from evdist.compiled.jit import Array, frozen
from evdist.evclus.kernels import Pairs, interleaved
from evdist.intake import read_rows, read_table
from evdist.pairwise.values import checked, require_distances

# Each is held with its second object, in 12 bytes.
MOST_REVERSED = 2**27


@dataclass(frozen=True)
class KnownPairs:
    """Blocks of ``Pairs``, which cannot be cut anew, and how many pairs they hold."""

    values: Blocks
    index: RowIndex
    count: int
    one_way: bool = False  # whether a pair is listed for one of its objects alone
    names = None

    def both_ways(self) -> Blocks | None:
        """Let each pair inform both of its objects, if there is room to hold it for the second."""
        if not self.one_way or self.count > MOST_REVERSED:
            return None
        rows, edges = self.values.positions(), np.cumsum(self.values.lengths)
        arrived = shuffle(self.values.map(partial(_reversed, edges), rows), len(edges))
        return self.values.map(_together, rows.map(_by_row, arrived).persist())

    def held(self, blocks: Blocks) -> Kept:
        """For the model to keep: on the workers if the pairs are there, and otherwise here."""
        return Kept.like(self.values, blocks)

    @property
    def row_index(self) -> RowIndex:
        return self.index

    @property
    def n_columns(self) -> int:
        return self.values.n_rows


def read_pairs(X: Any, partners: Any, n_fitted: int | None = None) -> KnownPairs:
    """Take the pairs of objects with ``n_fitted`` others, or in a fit with each other."""
    if scipy.sparse.issparse(X):
        if partners is not None:
            raise ValueError("A sparse X shows its partners by its columns: leave out partners.")
        return _read_sparse(X, n_fitted)
    table = read_table(X).measured()
    values, shape = table.values, (table.values.n_rows, table.n_columns)
    n_objects = shape[0] if n_fitted is None else n_fitted
    convert = partial(_from_dense, n_objects)
    if partners is None:
        _require_columns(shape, n_objects)
        return KnownPairs(values.map(convert), table.index, shape[0] * shape[1])

    source = read_rows(partners, "partners")
    numbers = source.blocks.measured()
    if (given := (numbers.n_rows, *source.row_shape)) != shape:
        raise ValueError(f"X and partners must have one shape, but have {shape} and {given}.")
    if kinds := [dtype for dtype in source.dtypes if dtype.kind not in "iu"]:
        raise ValueError(f"partners must hold row numbers, as integers; got {kinds[0]}.")
    values = values.upload() if n_fitted is None else near(values, numbers)
    numbers = near(numbers, values)
    blocks = values.map(convert, numbers.align(values.lengths))
    return KnownPairs(blocks, table.index, shape[0] * shape[1], one_way=True)


def _reversed(edges: Array, pairs: Pairs, rows: pd.RangeIndex) -> Parcel:
    owners = np.repeat(np.arange(rows.start, rows.stop, dtype=np.int32), np.diff(pairs.starts))
    blocks = np.searchsorted(edges, pairs.partners, "right").astype(np.int32)
    return blocks, pairs.partners.astype(np.int32), owners, pairs.dissimilarities


def _by_row(rows: pd.RangeIndex, arrived: Parcel) -> Parcel:
    """Where each row's pairs start, and their partners and values, which keep their order."""
    objects, partners, values = arrived
    places = (objects - rows.start, np.arange(len(objects), dtype=np.int32))
    order = scipy.sparse.csr_array((values, places), (len(rows), len(objects)))
    return order.indptr, partners.take(order.indices), order.data


def _together(own: Pairs, others: Parcel) -> Pairs:
    return Pairs(*interleaved(own.frozen(), *map(frozen, others)))


def _require_columns(shape: tuple[int, ...], n_objects: int) -> None:
    if shape[1:] != (n_objects,):
        raise ValueError(
            f"Without partners, X needs a column for each of the {n_objects} objects of the fit, "
            f"but has shape {shape}."
        )


def _from_dense(n_objects: int, values: Array, partners: Any = None) -> Pairs:
    if partners is None:
        partners = np.broadcast_to(np.arange(n_objects), values.shape)
    partners = np.asarray(partners)
    # On every read, since the kernel checks no bounds and a lazy array may change.
    for extreme in (partners.min(initial=0), partners.max(initial=0)):
        if not 0 <= extreme < n_objects:
            raise ValueError(
                f"partners holds {extreme}, which is out of range: the objects are numbered 0 to "
                f"{n_objects - 1}."
            )
    starts = np.arange(len(values) + 1) * values.shape[1]
    return Pairs(starts, partners.ravel(), checked(values, "in X").ravel()).frozen()


def _read_sparse(X: Any, n_fitted: int | None) -> KnownPairs:
    _require_columns(X.shape, X.shape[0] if n_fitted is None else n_fitted)
    if X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: X is {X.dtype}.")
    # Through COO, since a conversion to CSR would add up the values of a pair given twice.
    entries = scipy.sparse.coo_array(X)
    rows, partners, values = entries.row, entries.col, checked(entries.data, "in X")
    if n_fitted is None and len(own := values[rows == partners]) > X.shape[0] / 2:
        require_distances(own, np.broadcast_to(np.median(values), (len(own), 1)))
    if n_fitted is None and not _is_symmetric(entries):
        # A pair informs both its objects, whichever row lists it. The stress stays the same.
        rows, partners = np.concatenate([rows, partners]), np.concatenate([partners, rows])
        values = np.tile(values, 2)
    order = np.argsort(rows, kind="stable")
    starts = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=X.shape[0]))])
    block_numbers = (starts[:-1] + np.arange(X.shape[0])) // (BLOCK_VALUES // 2)
    lengths = np.unique_counts(block_numbers).counts.tolist() or [0]
    read = partial(_from_sorted, starts, partners[order], values[order])
    blocks = Blocks.from_ranges(read, lengths, width=1).in_memory()
    index = RowIndex.of_positions(blocks)
    return KnownPairs(blocks.upload() if n_fitted is None else blocks, index, len(order))


def _is_symmetric(entries: scipy.sparse.coo_array) -> bool:
    # Stored zeros are pairs too, so the pattern is compared apart from the values.
    pattern = scipy.sparse.coo_array((np.ones(entries.nnz, bool), entries.coords), entries.shape)
    return not any((matrix != matrix.T).nnz for matrix in (pattern.tocsr(), entries.tocsr()))


def _from_sorted(starts: Array, partners: Array, values: Array, first: int, stop: int) -> Pairs:
    held = slice(starts[first], starts[stop])
    return Pairs(starts[first : stop + 1] - starts[first], partners[held], values[held]).frozen()
