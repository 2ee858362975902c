"""Columns whose cells are vectors, such as embeddings. Each is read as that many columns."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from evdist.compiled.jit import Array
from evdist.intake.source import Source

# A column's type and length are judged on this many of its first cells that hold something.
JUDGED_CELLS = 1000
#: What pandas calls Python objects that are all numbers or holes.
NUMBER_KINDS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
_NUMBERS = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
_LISTS = (
    *(pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list),
    *(pa.types.is_list_view, pa.types.is_large_list_view),
)


class Vectors(NamedTuple):
    """What a column's vectors are: their commonest length, and the type of their numbers."""

    width: int
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, column: Any) -> "Vectors | None":
        """From a pandas or Arrow column. None if it holds anything else, or nothing."""
        if isinstance(column, pd.Series):
            if not may_hold_vectors(column.dtype):
                return None
            column = column.dropna().iloc[:JUDGED_CELLS]
        if _holds_objects(column):
            if not len(column) or not isinstance(column.iloc[0], np.ndarray | list | tuple):
                return None
            try:
                lengths, dtype = _lengths(column), _number_type(column)
            except (TypeError, ValueError):
                return None
        else:
            lengths, kind = _lengths(column), _in_arrow(column).type
            dtype = np.dtype(kind.value_type.to_pandas_dtype())
        if dtype.kind not in "biuf" or not (lengths > 0).any():
            return None
        return cls(int(np.bincount(lengths[lengths > 0]).argmax()), dtype)

    def matrix(self, column: Any, dtype: Any, where: str) -> tuple[Array, Array]:
        """The n × width numbers, and each cell's own length, which is −1 for a missing one.

        A cell of another length is a row of NaN. Where none is, and Arrow holds the numbers in this
        dtype, they are not copied. ``where`` names the column in an error.
        """
        try:
            lengths = _lengths(column)
            whole = lengths == self.width
            found = _numbers(column, whole, dtype).reshape(np.count_nonzero(whole), self.width)
        except (TypeError, ValueError, pa.ArrowException) as error:
            raise ValueError(f"{where} must hold vectors of numbers: {error}.") from None
        if whole.all():
            return found, lengths
        values = np.full((len(whole), self.width), np.nan, dtype)
        values[whole] = found
        return values, lengths

    def fault(self, length: int) -> str:
        """What is wrong with a cell of this length."""
        if length < 0:
            return "has no vector"
        return f"has a vector of {length:,} numbers, where the others have {self.width:,},"


def is_vector_type(kind: Any) -> bool:
    """Whether an Arrow type is lists of numbers."""
    kind = getattr(kind, "storage_type", kind)
    return any(test(kind) for test in _LISTS) and any(test(kind.value_type) for test in _NUMBERS)


def kept_in_arrow(kind: Any) -> pd.ArrowDtype | None:
    """A ``types_mapper`` for Arrow's ``to_pandas``, which would make an object of each vector."""
    return pd.ArrowDtype(kind) if is_vector_type(kind) else None


def may_hold_vectors(dtype: Any) -> bool:
    if isinstance(dtype, pd.ArrowDtype):
        return is_vector_type(dtype.pyarrow_dtype)
    return isinstance(dtype, np.dtype) and dtype.kind == "O"


def vectors_in(source: Source) -> dict[int, Vectors]:
    """The columns of vectors, by position. Of lazy rows, this reads a block if there may be any."""
    unknown = [at for at, dtype in enumerate(source.dtypes) if may_hold_vectors(dtype)]
    found: dict[int, Vectors] = {}
    if unknown and (source.names is not None or not source.row_shape):
        for block in source.blocks.each():
            judged = block.map(partial(_judged, unknown)).gather()[0]
            found |= {at: own for at, own in judged.items() if own}
            if not (unknown := [at for at in unknown if at not in judged]):
                break
    return dict(sorted(found.items()))


def _judged(positions: list[int], block: Any) -> dict[int, Vectors | None]:
    """Columns that hold nothing in this block are left out."""
    columns = {at: column_of(block, at) for at in positions}
    return {at: Vectors.of(own) for at, own in columns.items() if own.notna().any()}


def column_of(block: Any, position: int) -> pd.Series:
    return (
        block.iloc[:, position] if isinstance(block, pd.DataFrame) else pd.Series(block, copy=False)
    )


def element_names(name: Any, width: int) -> list[str]:
    return [f"{name}[{position}]" for position in range(width)]


def collapsed(names: Sequence[str]) -> list[str]:
    """The names of the columns as they were given, from those that ``element_names`` made."""
    found: list[str] = []
    count = 0
    for name in names:
        if found and name == f"{found[-1]}[{count}]" and count:
            count += 1
        else:
            count = int(name.endswith("[0]"))
            found.append(name.removesuffix("[0]"))
    return found


def _holds_objects(column: Any) -> bool:
    return isinstance(column, pd.Series) and not isinstance(column.dtype, pd.ArrowDtype)


def _in_arrow(column: Any) -> Any:
    lists = pa.array(column) if isinstance(column, pd.Series) else column
    lists = lists if isinstance(lists, pa.ChunkedArray) else pa.chunked_array([lists])
    if isinstance(lists.type, pa.BaseExtensionType):  # such as a tensor of fixed shape
        return pa.chunked_array([own.storage for own in lists.chunks], lists.type.storage_type)
    return lists


def _lengths(column: Any) -> Array:
    if not _holds_objects(column):
        return pc.list_value_length(_in_arrow(column)).fill_null(-1).to_numpy()
    lengths, present = np.full(len(column), -1), column.notna().to_numpy()
    lengths[present] = np.fromiter(map(len, column.to_numpy()[present]), np.int64)
    return lengths


def _number_type(cells: pd.Series) -> np.dtype[Any]:
    """That of all the numbers in some arrays or lists. Any None among them is a hole."""
    numbers = np.concatenate(cells.to_numpy())
    if numbers.ndim > 1:
        raise ValueError("These are matrices.")
    with_holes = numbers.dtype == object and infer_dtype(numbers) in NUMBER_KINDS
    return np.dtype(float) if with_holes else numbers.dtype


def _numbers(column: Any, kept: Array, dtype: Any) -> Array:
    """The numbers of the kept cells, end to end, with NaN for a missing one."""
    if not kept.any():
        return np.empty(0, dtype)
    if _holds_objects(column):
        return np.concatenate(column.to_numpy()[kept], dtype=dtype, casting="unsafe")
    lists = _in_arrow(column)
    numbers = pc.list_flatten(lists if kept.all() else lists.filter(kept))
    if numbers.null_count:
        numbers = numbers.cast(pa.from_numpy_dtype(dtype), safe=False)
    return np.asarray(numbers.to_numpy(), dtype)
