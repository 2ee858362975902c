"""Columns whose cells are vectors, such as embeddings. Each is read as that many columns."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from evdist.compiled.jit import Array
from evdist.intake.source import Source

# A column's type is judged on this many of its first cells that hold something.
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
    def of(cls, column: Any, expected: int = 0) -> "Vectors | None":
        """From a pandas or Arrow column. None if it holds anything else, or nothing.

        An ``expected`` length is taken if any vector has it, however few do.
        """
        if isinstance(column, pd.Series) and not may_hold_vectors(column.dtype):
            return None
        if _holds_objects(column):
            first = column.dropna().iloc[:JUDGED_CELLS]
            cells = first[[isinstance(cell, np.ndarray | list | tuple) for cell in first]]
            dtype = _number_type(cells)
            if 2 * len(cells) < max(len(first), 1) or dtype.kind not in "biuf":
                return None
        else:
            dtype = np.dtype(_in_arrow(column).type.value_type.to_pandas_dtype())
        lengths = _lengths(column)
        if not len(lengths := lengths[lengths > 0]):
            return None
        return cls(expected if expected in lengths else int(np.bincount(lengths).argmax()), dtype)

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
            # A vector of NaN alone is how a table of floats says that it is missing.
            suspects = np.flatnonzero(np.isnan(found[:, 0]))
            empty = suspects[np.isnan(found[suspects]).all(axis=1)]
            lengths[empty] = -1
            return found, lengths
        values = np.full((len(whole), self.width), np.nan, dtype)
        values[whole] = found
        return values, lengths

    def require_whole(self, lengths: Array, rows: pd.Index, where: str, advice: str) -> None:
        """Refuse cells of other lengths. The error names the first one's row, and then advises."""
        if len(odd := np.flatnonzero(lengths != self.width)):
            length, [row] = lengths[odd[0]], rows[odd[:1]].tolist()
            other = f"a vector of {length:,} numbers, where the others have {self.width:,},"
            fault = other if length > 0 else "no vector"
            raise ValueError(f"{where} has {fault} in row {row!r}{advice}")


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


def vectors_in(source: Source, expected: int = 0) -> dict[int, Vectors]:
    """The columns of vectors, by position. Of lazy rows, this reads a block if there may be any.

    A lone column may be ``expected`` to have vectors of some length, and then may hold nothing.
    """
    unknown = [at for at, dtype in enumerate(source.dtypes) if may_hold_vectors(dtype)]
    if not unknown or (source.names is None and source.row_shape):
        return {}
    judged = judge_columns(source, unknown, partial(Vectors.of, expected=expected))
    if expected and not judged:
        return {0: Vectors(expected, np.dtype(float))}
    return {at: judged[at] for at in unknown if judged.get(at)}


def judge_columns(
    source: Source, positions: list[int], judge: Callable[..., Any]
) -> dict[int, Any]:
    """``judge(column)`` in the first block where each of these columns holds something, if any."""
    found: dict[int, Any] = {}
    for block in source.blocks.each():
        if not (left := [at for at in positions if at not in found]):
            break
        found |= block.map(partial(_judged, left, judge)).gather()[0]
    return found


def _judged(positions: list[int], judge: Callable[..., Any], block: Any) -> dict[int, Any]:
    columns = {at: column_of(block, at) for at in positions}
    return {at: judge(column) for at, column in columns.items() if column.notna().any()}


def column_of(block: Any, position: int) -> pd.Series:
    frame = isinstance(block, pd.DataFrame)
    return block.iloc[:, position] if frame else pd.Series(block, copy=False)


def expanded(widths: Iterable[tuple[Any, int]]) -> list[Any]:
    """A name for each number of a row, from each column's name and its vectors' length, or 0."""
    parts = ([f"{name}[{at}]" for at in range(width)] or [name] for name, width in widths)
    return list(chain.from_iterable(parts))


def collapsed(names: Sequence[str]) -> list[str]:
    """The names of the columns as they were given, from those that ``expanded`` made."""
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
        return pc.list_value_length(_in_arrow(column)).fill_null(-1).to_numpy().astype(int)
    lengths, present = np.full(len(column), -1), column.notna().to_numpy()
    # Anything but a sequence gets the length 0, and so an error that names its row.
    lengths[present] = np.fromiter(map(length_hint, column.to_numpy()[present]), np.int64)
    return lengths


def _number_type(cells: pd.Series) -> np.dtype[Any]:
    """That of all the numbers in some arrays or lists. Any None among them is a hole."""
    try:
        numbers = np.concatenate(cells.to_numpy())
    except (TypeError, ValueError):
        return np.dtype(object)
    if numbers.ndim > 1:
        return np.dtype(object)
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
