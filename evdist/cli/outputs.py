"""OUTPUT's formats. Each takes the parts one at a time, so memory does not grow with the rows."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet
import zarr
from fsspec.utils import infer_compression

from evdist.blocks import Progress
from evdist.blocks.folder import Folder
from evdist.cli.arguments import UsageError
from evdist.cli.places import MARK

_FORMULA = r"^(\s*[=+@-]|[\t\r\n])"
_SIGNED_NUMBER = r"^\s*[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?\s*$"


def output_format(url: str) -> str:
    found = re.search(r"\.(parquet|zarr|csv)/?$|\.(csv)\.(gz|bz2|xz)$", url.lower())
    if not found:
        raise UsageError(f"The name of OUTPUT must end in .parquet, .zarr or .csv; got {url}.")
    return found[1] or found[2]


def require_writable(kind: str, kept: Any) -> None:
    """Refuse, before the fit, a kept column that the format cannot hold."""
    for field in kept if kind != "parquet" else ():
        binary = pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type)
        if binary or field.type.num_fields or isinstance(field.type, pa.BaseExtensionType):
            raise ValueError(f"Only Parquet can hold the column {field.name!r}: {field.type}.")
        if kind == "zarr" and re.search(r"[/\\]|^\.*$|^zarr\.json$", field.name):
            raise ValueError(f"zarr cannot name an array {field.name!r}. Write Parquet or CSV.")


def write_output(
    kind: str, parts: Sequence[Folder], target: Folder, progress: Progress, no_class: Any = None
) -> None:
    """``no_class`` is given if any row lacks a label. zarr, which has no nulls, holds it there."""
    writers: dict[str, Callable[..., None]] = {"parquet": _parquet, "csv": _csv, "zarr": _zarr}
    tables = _tables(parts, progress)
    if kind == "zarr" and no_class is not None:
        tables = map(partial(_with_labels_filled, pa.scalar(no_class)), tables)
    first = next(tables)
    writers[kind](target, first, chain([first], tables))


def _tables(parts: Sequence[Folder], progress: Progress) -> Iterator[Any]:
    for number, part in enumerate(parts):
        progress.show("writing", number / len(parts))
        content = pa.BufferReader(part.filesystem.cat_file(part.path))
        yield pyarrow.feather.read_table(content, use_threads=False)
        part.filesystem.rm_file(part.path)


def _with_labels_filled(no_class: Any, table: Any) -> Any:
    labels = table["label"].cast(no_class.type).fill_null(no_class)
    return table.set_column(table.column_names.index("label"), "label", labels)


def _parquet(target: Folder, first: Any, tables: Iterator[Any]) -> None:
    # Searching for repeats in masses and row numbers would double the time.
    repeating = [f.name for f in first.schema if f.name != "row" and f.type != pa.float64()]
    with (
        target.filesystem.open(target.path, "wb") as file,
        pyarrow.parquet.ParquetWriter(file, first.schema, use_dictionary=repeating) as writer,
    ):
        for table in tables:
            writer.write_table(table)


def _csv(target: Folder, _: Any, tables: Iterator[Any]) -> None:
    compression = infer_compression(target.path)
    with target.filesystem.open(target.path, "wb", compression=compression) as file:
        for number, table in enumerate(tables):
            names = _inert(pa.array(table.column_names)).to_pylist()
            table = pa.table(list(map(_inert, table.columns)), names)
            options = pyarrow.csv.WriteOptions(include_header=number == 0, batch_size=2**14)
            pyarrow.csv.write_csv(table, file, options)


def _inert(column: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if column.type not in (pa.string(), pa.large_string(), pa.string_view()):
        return column
    column = column.cast(pa.string())
    formula = pc.match_substring_regex(column, _FORMULA)
    if not pc.any(formula).as_py():
        return column
    formula = pc.and_not(formula, pc.match_substring_regex(column, _SIGNED_NUMBER))
    return pc.if_else(formula, pc.binary_join_element_wise("'", column, ""), column)


def _zarr(target: Folder, first: Any, tables: Iterator[Any]) -> None:
    """A group with an array for each column, and a chunk for each part."""
    group = zarr.create_group(target.store(), attributes={MARK: first.column_names})
    arrays = {}
    for name in first.column_names:
        dtype = _as_numpy(first, name).dtype
        arrays[name] = group.create_array(
            name,
            shape=(0,),
            chunks=(len(first),),
            dtype=str if dtype.kind == "O" else dtype,
            dimension_names=["row"],
            config={"write_empty_chunks": True},
        )
    for table in tables:
        for name, array in arrays.items():
            array.append(_as_numpy(table, name))


def _as_numpy(table: Any, name: str) -> Any:
    column = table[name]
    whole = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
    if whole and column.null_count:
        raise ValueError(f"zarr cannot hold the missing values of {name!r}. Write Parquet or CSV.")
    if not (whole or pa.types.is_floating(column.type) or pa.types.is_timestamp(column.type)):
        column = column.cast(pa.string()).fill_null("")
    return column.to_numpy()
