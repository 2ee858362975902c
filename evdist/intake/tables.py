"""Turn whatever holds a user's rows into blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_bool_dtype, is_complex_dtype, is_numeric_dtype

from evdist.blocks import Blocks, RowIndex, block_rows, cut, for_many_passes, refuse_if_huge_here
from evdist.compiled.jit import Array, frozen
from evdist.intake.adapters import arrow_frame
from evdist.intake.alignment import cut_like, require_same_order
from evdist.intake.names import Names, require_columns
from evdist.intake.source import Source, is_instance, read_rows
from evdist.intake.vectors import (
    NUMBER_KINDS,
    Vectors,
    column_of,
    expanded,
    may_hold_vectors,
    vectors_in,
)
from evdist.upstream import meta_of

_EXTREME = 2.0**500
_MADE_TEXT = (
    " If it should hold vectors, Dask has made text of them: build the dataframe under "
    "dask.config.set({'dataframe.convert-string': False})."
)


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Objects by columns.

    Attributes
    ----------
    values
        Read-only, C-ordered blocks, in which a missing value is NaN.
    dtype
        float32 if the input has nothing more precise than such floats, else float64.
    names
        The names of the columns, if the input was a dataframe.
    """

    values: Blocks
    dtype: np.dtype[Any]
    index: RowIndex
    names: tuple[Any, ...] | None

    @property
    def n_columns(self) -> int:
        return self.values.width

    @property
    def row_index(self) -> RowIndex:
        """Its name among all kinds of objects, since a graph's ``index`` is a search."""
        return self.index

    def measured(self) -> Table:
        lengths = self.values.known_lengths or self.index.alone().lengths
        values = replace(self.values, known_lengths=lengths)
        return replace(self, values=values, index=self.index.with_lengths(lengths))

    def finite(self) -> Blocks:
        """The values, with a check that fails wherever a block holds NaN or infinity."""
        return self.values.map(partial(_check_finite, names=self.names))

    def dense(self) -> Table:
        """The same rows as arrays, which they are already unless this is a ``SparseTable``."""
        return self

    def of_other_rows(self, values: Blocks) -> Table:
        """The same columns for other rows, such as a selection of these, numbered from 0."""
        return replace(self, values=values, index=RowIndex.of_positions(values))

    def contents(self) -> dict[str, Blocks]:
        """What a checkpoint knows the objects by."""
        return {"X": self.values}

    def require_like_fit(self, names: Names, count: int, model: str) -> None:
        """Refuse other columns than the ``count`` that this model was fitted on."""
        require_columns(self.names, names, "the fit")
        if self.n_columns != count:
            raise ValueError(
                f"X has {self.n_columns} features, but {model} is expecting {count} features as "
                "input."
            )

    def as_input(self, values: Blocks | None = None) -> Any:
        """An array or a dataframe of the values, or of others, with these names and this index."""
        values = values or self.values
        if self.names is None:
            return values.result(self.dtype, (self.n_columns,))
        build = partial(pd.DataFrame, columns=list(self.names), copy=False)
        return self.index.frame(values, build, np.empty((0, self.n_columns), self.dtype))

    def describe_column(self, position: int) -> str:
        return describe_column(position, self.names)


@dataclass(frozen=True, eq=False, repr=False)
class Weights(Blocks):
    """In a ``unit`` that is 1, unless their sums or reciprocals might then overflow."""

    unit: float = 1.0


def read_table(X: Any, name: str = "X", *, holes: bool = False) -> Table:
    """Take a matrix of real numbers, without computing it.

    A column of vectors counts as so many columns. With ``holes``, a vector that is missing or has
    another length is NaN, and otherwise an error.
    """
    if isinstance(X, Table):
        return X
    source = _read_for_vectors(X, name)
    if vectors := vectors_in(source):
        return _with_vectors(source, vectors, name, holes)
    if not source.row_shape:
        [dtype] = source.dtypes
        if source.names and pd.api.types.is_string_dtype(dtype) and dtype != np.dtype(object):
            raise _not_numbers(name, describe_column(0, source.names), "text", source.blocks.lazy)
        raise one_dimension_error(name)
    if source.row_shape == (0,):
        raise ValueError(
            f"{name} has 0 feature(s) (shape=({source.blocks.n_rows}, 0)) while a minimum of 1 is "
            "required."
        )
    _check_real(source, name)
    dtype = float_type(source.dtypes)
    values = source.blocks.map(partial(_to_floats, dtype=dtype, name=name))
    return Table(values, dtype, source.index, source.names)


def vectors_as_table(X: Any, *, holes: bool, expected: int = 0) -> Any:
    """A ``Table`` if X has a column of vectors, and else X itself.

    If that is its only column, its vectors may be ``expected`` to have a length.
    """
    frame = isinstance(meta_of(X), pd.DataFrame) or isinstance(X, pd.DataFrame)
    dtypes = X.dtypes if frame else [getattr(X, "dtype", None)]
    possible = any(map(may_hold_vectors, dtypes)) or arrow_frame.accepts(X)
    if not possible or is_instance(X, "xarray", "DataArray"):
        return X
    source = _read_for_vectors(X, "X")
    vectors = vectors_in(source, expected if len(source.dtypes) == 1 else 0)
    return _with_vectors(source, vectors, "X", holes) if vectors else X


def _read_for_vectors(X: Any, name: str) -> Source:
    source = read_rows(X, name)
    return source.for_vectors() if any(map(may_hold_vectors, source.dtypes)) else source


def float_type(dtypes: Sequence[Any]) -> np.dtype[Any]:
    """float32 if there is nothing more precise than such floats, else float64."""
    single = all(kind.kind == "f" and getattr(kind, "itemsize", 8) <= 4 for kind in dtypes)
    return np.dtype(np.float32 if single else np.float64)


def _with_vectors(source: Source, vectors: dict[int, Vectors], name: str, holes: bool) -> Table:
    given, dtypes = source.names or (0,), source.dtypes
    dtypes = tuple(vectors[at].dtype if at in vectors else own for at, own in enumerate(dtypes))
    _check_real(replace(source, dtypes=dtypes), name)
    widths = ((own, vectors[at].width if at in vectors else 0) for at, own in enumerate(given))
    names, dtype = tuple(expanded(widths)), float_type(dtypes)
    blocks, index = source.blocks, source.index
    if not blocks.lazy:
        blocks = blocks.align(cut(blocks.n_rows, block_rows(len(names))))
        index = index.following(blocks)
    convert = partial(_vector_floats, vectors, dtype, name, holes)
    values = blocks.map(convert, index.blocks, *[blocks.numbers()] * blocks.lazy, width=len(names))
    if np.dtype(object) in [source.dtypes[at] for at in vectors]:
        remedy = "Pass a Dask dataframe, or a column that Arrow holds."
        row_bytes = len(names) * dtype.itemsize
        refuse_if_huge_here(values, row_bytes, "A matrix of these vectors", remedy)
        values = for_many_passes(values)
    return Table(values, dtype, index, None if given == (0,) else names)


def _vector_floats(
    vectors: dict[int, Vectors],
    dtype: np.dtype[Any],
    name: str,
    holes: bool,
    block: Any,
    index: pd.Index,
    partition: int | None = None,
) -> Array:
    parts = []
    for at in range(block.shape[1] if block.ndim == 2 else 1):
        if at not in vectors:
            parts.append(_to_floats(block.iloc[:, [at]], dtype, name))
            continue
        column = column_of(block, at)
        where = name if column.name in (None, 0) else f"Column {column.name!r} of {name}"
        values, lengths = vectors[at].matrix(column, dtype, where)
        if not holes:
            advice = f" of partition {partition}" * (partition is not None)
            advice += (
                ". Drop such rows, or take them as missing with an estimator's missing='ignore'."
            )
            vectors[at].require_whole(lengths, index, where, advice)
        parts.append(values)
    return frozen(parts[0] if len(parts) == 1 else np.hstack(parts))


def read_column(data: Any, like: Blocks, index: RowIndex | None, name: str) -> Blocks:
    """Take one value for each row of ``like``, which has this index, in blocks of its lengths."""
    return _aligned(_one_column(data, name), like, index, name).map(_flatten).map(_blanks_as_none)


def read_labels(data: Any, name: str) -> tuple[Blocks, RowIndex]:
    """Take one value a row, of any type, in the blocks it comes in. Blank text is left as it is."""
    source = _one_column(data, name)
    return source.blocks.map(_flatten), source.index


def read_weights(sample_weight: Any, like: Blocks, index: RowIndex | None) -> Weights | None:
    """Take finite, non-negative weights that are not all zero, as float64 blocks."""
    if sample_weight is None:
        return None
    name = "sample_weight"
    source = _one_column(sample_weight, name)
    _check_real(source, name)
    floats = partial(_to_floats, dtype=np.dtype(np.float64), name=name)
    weights = _aligned(source, like, index, name).map(floats).map(np.ravel)
    largest = weights.reduce(_largest_weight, merge=max)
    if not largest:
        raise ValueError("Every sample_weight is zero: at least one must be positive.")
    if 1 / _EXTREME < largest < _EXTREME:
        return Weights(**vars(weights))
    unit = _EXTREME**1.5 if largest > 1 else _EXTREME**-1.5
    return Weights(**vars(weights.map(partial(np.multiply, 1 / unit))), unit=unit)


def _one_column(data: Any, name: str) -> Source:
    source = read_rows(data, name)
    if source.row_shape not in ((), (1,)):
        raise ValueError(
            f"{name} must hold one value a row, but has {source.row_shape[0]} columns."
        )
    return source


def _aligned(source: Source, like: Blocks, index: RowIndex | None, name: str) -> Blocks:
    blocks = cut_like(source.blocks.measured(), like, name)
    require_same_order(source.index, index, name)
    return blocks


def _flatten(block: Any) -> Array:
    if isinstance(block, pd.DataFrame):
        column = block.iloc[:, 0]
        coded = isinstance(column.dtype, pd.CategoricalDtype) and column.hasnans
        block = column.astype(object).to_numpy() if coded else block.to_numpy()
    values = np.ravel(block)
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))


def is_blank(label: Any) -> bool:
    """Blank text is a missing label."""
    return isinstance(label, str) and not label.strip()


def _blanks_as_none(values: Array) -> Array:
    blanks = list(filter(is_blank, pd.unique(values))) if values.dtype.kind in "OUT" else []
    return np.where(pd.Series(values).isin(blanks), np.array(None), values) if blanks else values


def describe_column(position: int, names: Sequence[Any] | None) -> str:
    return f"column {position}" if names is None else f"column {names[position]!r}"


def one_dimension_error(name: str) -> ValueError:
    return ValueError(
        f"{name} must have two dimensions, objects by columns, but has one. Reshape your data: "
        f"{name}.reshape(-1, 1) or {name}.to_frame() makes it a single column."
    )


def _not_numbers(name: str, where: str, kind: Any, lazy: bool = False) -> ValueError:
    return ValueError(
        f"{name} must hold real numbers, but {where} holds {kind}. Leave it out, or convert it "
        f"to numbers, as TableEncoder does.{_MADE_TEXT if lazy and kind == 'text' else ''}"
    )


def _check_real(source: Source, name: str) -> None:
    for position, dtype in enumerate(source.dtypes):
        where = describe_column(position, source.names) if source.names else "it"
        if is_complex_dtype(dtype):
            raise ValueError(f"Complex data not supported: in {name}, {where} is {dtype}.")
        # Columns of Python objects are judged by their values, block by block.
        if not (is_numeric_dtype(dtype) or is_bool_dtype(dtype) or dtype == np.dtype(object)):
            text = dtype.kind in "SUT" or pd.api.types.is_string_dtype(dtype)
            kind = "text" if text else f"{dtype} values"
            raise _not_numbers(name, where, kind, source.blocks.lazy)


def _to_floats(block: Any, dtype: np.dtype[Any], name: str) -> Array:
    if isinstance(block, pd.DataFrame):
        if all(isinstance(kind, np.dtype) and kind.kind != "O" for kind in block.dtypes):
            return frozen(block.to_numpy(dtype), dtype)
        names, columns = block.columns, [column for _, column in block.items()]
    elif block.dtype != object:
        return frozen(block, dtype)
    else:
        names, columns = None, [pd.Series(own, dtype=object) for own in np.atleast_2d(block.T)]
    values = np.empty((len(block), len(columns)), dtype)
    for position, column in enumerate(columns):
        if column.dtype == object and infer_dtype(column) not in NUMBER_KINDS:
            text = next((value for value in column if isinstance(value, str | bytes)), None)
            if text is not None:
                raise _not_numbers(name, describe_column(position, names), f"text ({text!r})")
        try:
            values[:, position] = column.to_numpy(dtype, na_value=np.nan)
        except (TypeError, ValueError) as error:
            where = describe_column(position, names)
            raise TypeError(f"{name} must hold real numbers, but in {where}: {error}.") from None
    return frozen(values)


def _check_finite(block: Array, names: Sequence[Any] | None) -> Array:
    finite = np.isfinite(block)
    if not finite.all():
        position = int(np.argmin(finite.all(axis=0)))
        hole = np.isnan(block[:, position]).any()
        raise ValueError(
            f"X has {'NaN (a missing value)' if hole else 'infinity'} in "
            f"{describe_column(position, names)}. Drop those rows or fill them in"
            + (". Estimators, but not plots, take missing='ignore'." if hole else ".")
        )
    return block


def _largest_weight(weights: Array) -> float:
    wrong = ~(np.isfinite(weights) & (weights >= 0))
    if wrong.any():
        raise ValueError(f"sample_weight must be finite and not negative; got {weights[wrong][0]}.")
    return float(weights.max(initial=0))
