"""Tables and series of polars, and tables of pyarrow."""

from typing import Any

from evdist.intake.adapters import pandas_frame
from evdist.intake.source import Source, is_instance


def accepts(data: Any) -> bool:
    polars = is_instance(data, "polars", "DataFrame", "LazyFrame", "Series")
    return polars or is_instance(data, "pyarrow", "Table", "RecordBatch")


def read(data: Any, name: str) -> Source:
    import narwhals

    if is_instance(data, "polars", "LazyFrame"):
        raise TypeError(
            f"{name} is a polars LazyFrame, whose query each pass would run again. Call collect() "
            "if it fits in memory. If not, sink_parquet(path), and pass dask.dataframe's "
            "read_parquet(path)."
        )
    if is_instance(data, "pyarrow", "RecordBatch"):
        return pandas_frame.read(data.to_pandas(), name)
    return pandas_frame.read(narwhals.from_native(data, allow_series=True).to_pandas(), name)
