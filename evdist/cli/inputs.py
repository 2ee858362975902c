"""INPUT, in any format, as lazy blocks of the columns that are used and of those that are kept."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from fsspec.utils import infer_compression

from evdist.blocks import Blocks, Progress, RowIndex, block_rows, cut
from evdist.blocks.folder import Folder
from evdist.cli.arguments import UsageError
from evdist.cli.columns import Choice, Wanted, not_numbers, numbers
from evdist.cli.dialect import CsvFormat
from evdist.cli.parquet import as_numbers, open_dataset
from evdist.cli.text import CsvFile
from evdist.compiled.jit import Array, frozen
from evdist.intake import Table
from evdist.intake.tables import float_type
from evdist.intake.vectors import is_vector_type, kept_in_arrow

_ENDINGS = {"parquet": "parquet pq parq", "zarr": "zarr", "npy": "npy", "csv": "csv tsv txt"}


class Input(NamedTuple):
    """``values`` are blocks of numbers, or pandas frames of mixed columns, like ``empty``.

    ``kept`` has their lengths, and blocks that are ``Columns`` of this ``schema``.
    """

    values: Blocks
    empty: Any
    kept: Blocks
    schema: Any
    choice: Choice
    notes: Sequence[str] = ()

    @property
    def table(self) -> Table:
        numbered = self.choice.used == numbers(self.values.width)
        names = None if numbered else tuple(self.choice.expanded)
        return Table(self.values, self.empty.dtype, RowIndex.of_positions(self.values), names)

    def select_columns(self, names: Sequence[str]) -> Any:
        """A Dask dataframe of these columns, each of which is kept, or is used and no vector.

        Columns that have no names of their own go by their numbers, as those of an array do.
        """
        kept = [name for name in names if name not in self.choice.used]
        used = {name: self._position_of(name) for name in names if name not in kept}
        frames = self.kept.map(partial(_select_kept, kept), self.values.positions())
        empty = _select_kept(kept, Columns(self.schema.empty_table()), pd.RangeIndex(0))
        if used:  # otherwise no vector need be read
            beside = partial(_beside_used, list(names), used)
            frames = frames.map(beside, self.values)
            is_numeric = isinstance(self.empty, np.ndarray)
            empty = beside(
                empty, self.empty.reshape(0, self.values.width) if is_numeric else self.empty
            )
        titles = list(map(int, names)) if all(map(str.isdecimal, names)) else list(names)
        return RowIndex.of_positions(self.values).frame(frames, partial(_frame, titles), empty)

    def _position_of(self, name: str) -> int:
        is_numeric = isinstance(self.empty, np.ndarray)
        return (self.choice.expanded if is_numeric else self.choice.used).index(name)

    def as_given(self, names: Sequence[Any] | None = None) -> Any:
        """A Dask array or dataframe, with these names for mixed columns."""
        if isinstance(self.empty, np.ndarray):
            return self.table.as_input()
        build = partial(_frame, list(names or self.choice.used))
        return RowIndex.of_positions(self.values).frame(self.values, build, self.empty)


@dataclass(frozen=True)
class Columns:
    """An Arrow table as a block, so that kept columns reach OUTPUT with their own types."""

    arrow: Any

    def __getitem__(self, rows: slice) -> Columns:
        return Columns(self.arrow[rows])

    @staticmethod
    def join_rows(parts: Sequence[Columns]) -> Columns:
        return Columns(pa.concat_tables([part.arrow for part in parts]))


def input_format(place: Folder, given: str | None, csv: CsvFormat) -> str:
    if not place.exists():
        raise FileNotFoundError(f"There is no INPUT {place}.")
    kind = given or _format_by_name(place)
    for flag, value in csv._asdict().items():
        if kind != "csv" and value is not None:
            raise UsageError(f"--{flag.replace('_', '-')} is for CSV, but INPUT is {kind}.")
    return kind


def read_csv(file: CsvFile, wanted: Wanted, copy: Folder, progress: Progress) -> Input:
    """By way of a ``copy`` in Parquet."""
    choice = file.convert(wanted, copy, progress)
    found = read_parquet(copy, replace(wanted, columns=choice.used, keep=choice.kept))
    return found._replace(choice=choice, notes=file.notes())


def _format_by_name(place: Folder) -> str:
    name = place.path.lower()
    ending = name.split(".")[-2 if infer_compression(name) else -1]
    for kind, endings in _ENDINGS.items():
        if ending in endings.split() and (kind == "csv" or not infer_compression(name)):
            return kind
    if ".zarr/" in name:
        return "zarr"
    raise UsageError(
        f"The name of INPUT, {place}, does not end in .parquet, .zarr, .npy or .csv. If it is in "
        "one of those formats, pass --input-format."
    )


def _input(
    values: Blocks, empty: Any, kept: Blocks, schema: Any, choice: Choice, holes: bool
) -> Input:
    """Cut the rows evenly, whatever their layout in the file, so that all cores get some."""
    if not values.n_rows:
        raise ValueError("INPUT has no rows.")
    names = choice.expanded
    lengths = cut(values.n_rows, block_rows(len(names)))
    values = replace(values, width=len(names), lazy=True).align(lengths)
    if isinstance(empty, np.ndarray):
        values = values.map(partial(_checked, names, empty.dtype, holes), values.positions())
    kept = kept.align(lengths) if choice.kept else values.positions().map(_no_columns)
    return Input(values, empty, kept, schema, choice)


def _frame(names: list[Any], block: pd.DataFrame, index: pd.Index) -> pd.DataFrame:
    return block.set_axis(names, axis=1).set_axis(index)


def _select_kept(names: list[str], block: Columns, rows: pd.Index) -> pd.DataFrame:
    return (
        _as_pandas(block.arrow.select(names)).set_axis(rows) if names else pd.DataFrame(index=rows)
    )


def _beside_used(
    order: list[str], positions: dict[str, int], kept: pd.DataFrame, values: Any
) -> pd.DataFrame:
    used = pd.DataFrame(values, copy=False).iloc[:, list(positions.values())]
    return pd.concat([kept, _frame(list(positions), used, kept.index)], axis=1)[order]


def _as_pandas(table: Any) -> pd.DataFrame:
    plain = pa.schema({field.name: _plain(field.type) for field in table.schema})
    table = table.cast(plain)
    return table.to_pandas(types_mapper=kept_in_arrow, ignore_metadata=True, use_threads=False)


def _no_columns(_: Any) -> Columns:
    return Columns(pa.table({}))


def _checked(names: list[str], dtype: Any, holes: bool, block: Array, rows: pd.RangeIndex) -> Array:
    if not (finite := ~np.isinf(block) if holes else np.isfinite(block)).all():
        row, column = np.argwhere(~finite)[0]
        hole = bool(np.isnan(block[row, column]))
        raise ValueError(
            f"In row {rows[row]} of INPUT, counting from 0, column {names[column]!r} has "
            f"{'a missing value' if hole else 'infinity'}. Fill it in, remove the row, or leave "
            f"the column out with --columns.{' A fit with --missing ignore takes holes.' * hole}"
        )
    return frozen(block, dtype)


def read_parquet(place: Folder, wanted: Wanted) -> Input:
    _, schema, index, padded = dataset = open_dataset(place)
    choice = wanted.among(schema.names, index)
    kept_schema = pa.schema({name: _plain(schema.field(name).type) for name in choice.kept})
    kept = dataset.blocks(choice.kept).map(methodcaller("cast", kept_schema)).map(Columns)
    kinds = {name: _plain(schema.field(name).type) for name in choice.used}
    lists = {name: dataset.vectors(name) for name, kind in kinds.items() if is_vector_type(kind)}
    vectors = {name: found for name, found in lists.items() if found}
    choice = choice._replace(widths={name: found.width for name, found in vectors.items()})
    if wanted.mixed:
        empty = _as_pandas(schema.empty_table().select(choice.used))
        frames = dataset.blocks(choice.used).map(_as_pandas)
        return _input(frames, empty, kept, kept_schema, choice, True)
    kinds |= {name: pa.int32() for name in padded if name in kinds}
    kinds |= {name: pa.from_numpy_dtype(found.dtype) for name, found in vectors.items()}
    if wrong := [name for name, kind in kinds.items() if not _is_number(kind)]:
        found = ", ".join(f"{name!r} ({kinds[name]})" for name in wrong[:20])
        found = re.sub(r"\((large_)?string\)", "(text)", found)
        raise ValueError(
            f"INPUT has columns that are not numbers: {found}; {not_numbers(wrong, choice.used)}"
        )
    dtype = np.float32 if all(k in (pa.float16(), pa.float32()) for k in kinds.values()) else float
    tables = dataset.blocks(choice.used)
    values = tables.map(partial(as_numbers, dtype, vectors, wanted.holes), tables.positions())
    return _input(values, np.empty(0, dtype), kept, kept_schema, choice, wanted.holes)


def _plain(kind: Any) -> Any:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _is_number(kind: Any) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests)


def read_array(rows: Blocks, dtype: np.dtype[Any], wanted: Wanted) -> Input:
    width, dtype = rows.width, dtype.newbyteorder("=")
    choice = wanted.among(numbers(width))
    values = rows.map(partial(_array_numbers, width, list(map(int, choice.used))))
    schema = pa.schema(dict.fromkeys(choice.kept, pa.from_numpy_dtype(dtype)))
    kept = rows.map(partial(_array_kept, width, dtype, choice.kept))
    return _input(values, np.empty(0, float_type([dtype])), kept, schema, choice, wanted.holes)


def _array_numbers(width: int, columns: list[int], block: Array) -> Array:
    return block.reshape(-1, width).take(columns, axis=1)


def _array_kept(width: int, dtype: Any, names: list[str], block: Array) -> Columns:
    block = block.reshape(-1, width)
    return Columns(pa.table({name: block[:, int(name)].astype(dtype) for name in names}))
