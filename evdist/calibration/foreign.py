"""A classifier of another library: its probabilities as masses, a block at a time, and its save."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sklearn.pipeline
from pandas.api.types import is_numeric_dtype

from evdist.base import MassEstimator, frame_of
from evdist.belief import FocalSets, MassBlock, MassRows
from evdist.blocks import Blocks, RowIndex, for_many_passes
from evdist.blocks.core import SHARED_BYTES
from evdist.blocks.sparse import SparseRows
from evdist.compiled.jit import Array
from evdist.intake import Names, Table, is_numbered, read_rows, require_columns, vectors_as_table
from evdist.intake.adapters.xarray_cube import Features, with_features
from evdist.intake.source import is_sparse
from evdist.intake.sparse import read_sparse_rows
from evdist.intake.tables import is_blank
from evdist.preprocessing.saved import SavedStep, is_saved
from evdist.preprocessing.wrappers import estimator_of
from evdist.records import storable

# How far from 1 a row's probabilities may sum: enough for a network in half precision.
TOLERANCE = 0.01


def is_foreign(model: Any) -> bool:
    return not isinstance(estimator_of(model), MassEstimator)


@storable("Calibrated.Columns")
class Columns(NamedTuple):
    """Those of the checked objects, and the positions of the ones that hold numbers."""

    names: Names
    shape: tuple[int, ...]
    numeric: list[int]


@dataclass(frozen=True, eq=False)
class ForeignInput:
    """``blocks`` are arrays, pandas frames or ``SparseRows``, of whatever types X has."""

    objects: Any
    blocks: Blocks
    index: RowIndex
    columns: Columns

    @classmethod
    def read(cls, model: Any, X: Any, checked: Columns | None) -> ForeignInput:
        """X must have the columns of the model's fit, and those of the ``checked`` objects."""
        fitted = tuple(getattr(model, "feature_names_in_", ())) or None
        known = fitted or (checked.names if checked else None)
        if isinstance(X := with_features(X, None), Features):
            X = X.in_order(known)
        elif not is_sparse(X) and len(getattr(X, "shape", ())) == 1:
            X = vectors_as_table(X, holes=True)
        blocks, index, columns = _read(X)
        if columns.shape:
            require_columns(columns.names, known, "the fit" if fitted else "the checked objects")
        count = getattr(model, "n_features_in_", None)
        shape = checked.shape if checked else (count,) if count else columns.shape
        if columns.shape != shape:
            given, wanted = (
                f"{own[0]} features" if own else "one value a row" for own in (columns.shape, shape)
            )
            raise ValueError(f"X has {given}, but {type(model).__name__} is expecting {wanted}.")
        return cls(X, blocks, index, checked or columns)

    def masses(self, model: Any) -> MassRows:
        """On the singletons. An object with no value is kept from the model, and has all on Ω."""
        frame = frame_of(np.asarray(model.classes_))
        step = _Probabilities(model, flat=not self.columns.shape)
        found = for_many_passes(self.blocks.map(step, width=len(frame) + 1))
        cube = self.objects.cube if isinstance(self.objects, Features) else None
        focal = FocalSets.singletons(len(frame), whole=True)
        return MassRows(
            (found,), focal, frame, self.index, labelled=True, cube=cube, incomplete=True
        )

    def numbers(self) -> Blocks:
        """The columns that hold numbers."""
        return self.blocks.map(partial(_numbers, self.columns.numeric))

    def identities(self) -> Blocks:
        """Numbers that are equal just where the objects are."""
        return self.blocks.map(partial(_identities, self.columns.numeric))


def _read(X: Any) -> tuple[Blocks, RowIndex, Columns]:
    if isinstance(X, Table):
        return X.values, X.index, Columns(X.names, (X.n_columns,), list(range(X.n_columns)))
    if is_sparse(X):
        blocks, width = read_sparse_rows(X), int(X.shape[1])
        return blocks, RowIndex.of_positions(blocks), Columns(None, (width,), [])
    # As objects, long texts are not padded, and numbers beside texts do not become text.
    mixed = isinstance(X, list | tuple) and len(X) and np.asarray(X[0]).dtype.kind == "U"
    source = read_rows(np.array(X, object) if mixed else X, "X")
    shape = tuple(map(int, source.row_shape))
    dtypes = np.broadcast_to(np.fromiter(source.dtypes, object), shape or 1)
    numeric = [at for at, dtype in enumerate(dtypes) if is_numeric_dtype(dtype)]
    return source.blocks, source.index, Columns(source.names if shape else None, shape, numeric)


@dataclass(frozen=True, eq=False)
class _Probabilities:
    model: Any
    flat: bool  # whether X has one value a row, such as a text

    def __sizeof__(self) -> int:
        """Dask cannot see into the model. If this is large, it reaches each worker only once."""
        return 2 * SHARED_BYTES

    def __call__(self, block: Any) -> MassBlock:
        present, n_classes = _has_data(block), len(self.model.classes_)
        mass = np.zeros((len(block), n_classes + 1))
        if present.any():
            rows = self._as_fitted(block if present.all() else block[present])
            mass[present, :-1] = self._checked(self.model.predict_proba(rows), rows.shape[0])
        mass[~present, -1] = 1
        return MassBlock(mass, None, np.where(present, mass.argmax(axis=1), -1))

    def _as_fitted(self, block: Any) -> Any:
        """With the names of the columns if the model knows any, which were checked already."""
        if isinstance(block, SparseRows):
            return block.matrix
        if self.flat:
            return block.iloc[:, 0] if isinstance(block, pd.DataFrame) else block
        if len(names := getattr(self.model, "feature_names_in_", ())):
            return pd.DataFrame(block).set_axis(names, axis=1)
        on_array = hasattr(self.model, "n_features_in_") and isinstance(block, pd.DataFrame)
        return block.to_numpy() if on_array and not is_numbered(block.columns) else block

    def _checked(self, probabilities: Any, n_rows: int) -> Array:
        found, name = np.asarray(probabilities, float), type(self.model).__name__
        if found.shape != (shape := (n_rows, len(self.model.classes_))):
            raise ValueError(
                f"{name}.predict_proba must give a column for each of its classes_, of shape "
                f"{shape}; got {found.shape}."
            )
        totals = found.sum(axis=1, keepdims=True)
        if not ((found >= 0).all() and (np.abs(totals - 1) <= TOLERANCE).all()):
            raise ValueError(
                f"{name}.predict_proba must give probabilities, which are not negative or NaN, and "
                "sum to 1 in each row."
            )
        return found / totals


def _has_data(block: Any) -> Array:
    """Blank text is as missing as NaN."""
    if isinstance(block, SparseRows):
        return np.ones(len(block), bool)
    found = np.zeros(len(block), bool)
    for _, column in pd.DataFrame(block, copy=False).items():
        present = column.notna().to_numpy()
        if not is_numeric_dtype(column.dtype):
            present = present & ~np.fromiter(map(is_blank, column), bool, len(column))
        if (found := found | present).all():
            break
    return found


def _numbers(numeric: Sequence[int], block: Any) -> Any:
    if isinstance(block, SparseRows):
        return block
    return pd.DataFrame(block, copy=False).iloc[:, numeric].to_numpy(float, na_value=np.nan)


def _identities(numeric: Sequence[int], block: Any) -> Any:
    if isinstance(block, SparseRows) or len(numeric) == math.prod(block.shape[1:]):
        return _numbers(numeric, block)
    others = np.delete(pd.DataFrame(block).to_numpy(object), numeric, axis=1)
    hashes = pd.util.hash_pandas_object(pd.DataFrame(others).map(str), index=False)
    return np.column_stack([_numbers(numeric, block), hashes.to_numpy(float)])


def to_store(model: Any) -> Any:
    """As plain values, if it or each of its steps is of a class that a store may hold."""
    if type(model) is sklearn.pipeline.Pipeline and all(is_saved(own) for _, own in model.steps):
        return [(name, SavedStep.of(step)) for name, step in model.steps]
    return SavedStep.of(model)


def from_store(held: Any) -> Any:
    if type(held) is list:
        return sklearn.pipeline.Pipeline([(name, step.built()) for name, step in held])
    return held.built() if type(held) is SavedStep else held
