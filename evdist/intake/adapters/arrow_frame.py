"""Tables and series of polars, and pyarrow's tables and arrays."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa

from evdist.blocks import RowIndex, only_counts
from evdist.intake.adapters import pandas_frame
from evdist.intake.source import Source, is_instance
from evdist.intake.vectors import kept_in_arrow


def accepts(data: Any) -> bool:
    polars = is_instance(data, "polars", "DataFrame", "LazyFrame", "Series")
    return polars or is_instance(data, "pyarrow", "Table", "RecordBatch") or _is_column(data)


def read(data: Any, name: str) -> Source:
    if is_instance(data, "polars", "LazyFrame"):
        raise TypeError(
            f"{name} is a polars LazyFrame, whose query each pass would run again. Call collect() "
            "if it fits in memory. If not, sink_parquet(path), and pass dask.dataframe's "
            "read_parquet(path)."
        )
    if _is_column(data) or is_instance(data, "polars", "Series"):
        polars = not _is_column(data)
        # Whole numbers with a null among them would become floats, which merges large ones.
        found = (data.to_arrow() if polars else data).to_pandas(
            types_mapper=kept_in_arrow, integer_object_nulls=True
        )
        found = found.rename((data.name or None) if polars else None)
    else:
        found = data.to_pandas(types_mapper=kept_in_arrow)
    source = pandas_frame.read(found, name)
    # These have no index, unless a table came from pandas with one.
    numbered = only_counts(found.index)
    return replace(source, index=RowIndex.of_positions(source.blocks)) if numbered else source


def with_columns(table: Any, more: pd.DataFrame, renamed: Callable[..., list[str]]) -> Any:
    """A table of the same library, whose own columns have the names ``renamed(own, new)``."""
    columns = pa.Table.from_pandas(more, preserve_index=False)
    if is_instance(table, "polars", "DataFrame", "Series"):
        import polars

        table = polars.DataFrame(table)
        names = renamed(table.columns, list(more))
        table = table.rename(dict(zip(table.columns, names, strict=True)))
        return table.hstack(polars.DataFrame(columns))
    table = pa.table({"0": table} if _is_column(table) else table)
    names = [*renamed(table.column_names, list(more)), *more]
    # pandas' metadata gives types by name, so it must not outlive a renaming.
    metadata = table.schema.metadata if names[: table.num_columns] == table.column_names else None
    return pa.table([*table.columns, *columns.columns], names, metadata=metadata)


def _is_column(data: Any) -> bool:
    return isinstance(data, pa.Array | pa.ChunkedArray)
