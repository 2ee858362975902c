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
    def is_numeric(self) -> bool:
        return isinstance(self.empty, np.ndarray)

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
        columns = self.choice.expanded if self.is_numeric else self.choice.used
        used = {name: columns.index(name) for name in names if name not in kept}
        frames = self.kept.map(partial(_select_kept, kept), self.values.positions())
        empty = _select_kept(kept, Columns(self.schema.empty_table()), pd.RangeIndex(0))
        if used:  # otherwise no vector need be read
            beside = partial(_beside_used, list(names), used)
            frames, empty = frames.map(beside, self.values), beside(empty, self.empty)
        titles = list(map(int, names)) if all(map(str.isdecimal, names)) else list(names)
        return RowIndex.of_positions(self.values).frame(frames, partial(_frame, titles), empty)

    def as_given(self, names: Sequence[Any] | None = None) -> Any:
        """A Dask array or dataframe, with these names for mixed columns."""
        if self.is_numeric:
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


def _cut_evenly(source: Input, *, holes: bool) -> Input:
    """Whatever the layout of the rows in the file, so that all cores get some."""
    if not source.values.n_rows:
        raise ValueError("INPUT has no rows.")
    names = source.choice.expanded
    lengths = cut(source.values.n_rows, block_rows(len(names)))
    values = replace(source.values, width=len(names), lazy=True).align(lengths)
    if source.is_numeric:
        values = values.map(partial(_checked, names, source.empty.dtype, holes), values.positions())
    kept = source.kept.align(lengths) if source.choice.kept else values.positions().map(_no_columns)
    return source._replace(values=values, kept=kept)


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
        return _cut_evenly(Input(frames, empty, kept, kept_schema, choice), holes=True)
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
    empty = np.empty((0, len(choice.expanded)), dtype)
    return _cut_evenly(Input(values, empty, kept, kept_schema, choice), holes=wanted.holes)


def _plain(kind: Any) -> Any:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _is_number(kind: Any) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests)


def read_array(rows: Blocks, dtype: np.dtype[Any], wanted: Wanted) -> Input:
    choice, dtype = wanted.among(numbers(rows.width)), dtype.newbyteorder("=")
    rows = rows.map(methodcaller("reshape", -1, rows.width))  # an array may have one dimension
    values = rows.map(partial(np.take, indices=list(map(int, choice.used)), axis=1))
    empty = np.empty((0, len(choice.used)), float_type([dtype]))
    schema = pa.schema(dict.fromkeys(choice.kept, pa.from_numpy_dtype(dtype)))
    kept = rows.map(partial(_array_kept, dtype, choice.kept))
    return _cut_evenly(Input(values, empty, kept, schema, choice), holes=wanted.holes)


def _array_kept(dtype: Any, names: list[str], block: Array) -> Columns:
    return Columns(pa.table({name: block[:, int(name)].astype(dtype) for name in names}))
