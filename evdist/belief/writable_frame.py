"""A Dask dataframe that can write its columns of Python objects, such as vectors, to Parquet."""

from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe.io.parquet.core import NONE_LABEL
from dask.dataframe.utils import meta_nonempty

from evdist.intake import read_rows
from evdist.intake.vectors import JUDGED_CELLS, judge_columns
from evdist.upstream import meta_of


class WritableFrame(dd.DataFrame):
    """Dask takes a file's schema from an example with no data, which says nothing of objects."""

    def to_parquet(self, path: Any, **options: Any) -> Any:
        if "schema" not in options:
            options["schema"] = self._schema(with_index=options.get("write_index", True))
        return super().to_parquet(path, **options)

    def _schema(self, *, with_index: bool) -> pa.Schema:
        example = meta_nonempty(meta_of(self)).rename_axis(self.index.name or NONE_LABEL)
        names = [name for name, dtype in example.dtypes.items() if dtype == np.dtype(object)]
        kinds = judge_columns(read_rows(self[names], "table"), list(range(len(names))), _arrow_type)
        example[names] = None
        schema = pa.Schema.from_pandas(example, preserve_index=with_index).remove_metadata()
        for at, kind in kinds.items():
            schema = schema.set(schema.get_field_index(names[at]), pa.field(names[at], kind))
        return schema


def _arrow_type(column: pd.Series) -> pa.DataType:
    return pa.array(column.dropna().iloc[:JUDGED_CELLS], from_pandas=True).type
