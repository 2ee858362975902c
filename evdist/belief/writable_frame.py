"""A Dask dataframe that writes Parquet whole or not at all, with its columns of vectors too."""

import re
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe.utils import meta_nonempty

from evdist.belief.attachment import with_free_index
from evdist.belief.parquet import PART_NAME
from evdist.blocks.folder import Folder
from evdist.blocks.publishing import published
from evdist.intake import read_rows
from evdist.intake.vectors import JUDGED_CELLS, judge_columns
from evdist.upstream import UNNAMED_INDEX, meta_of

_DATASET_FILE = re.compile(
    r"\.(parquet|parq|pq|crc)$|(^|/)(_(common_)?metadata|_SUCCESS|\.DS_Store)$"
)


class WritableFrame(dd.DataFrame):
    """Dask's ``to_parquet`` takes a schema from an example with no data, and writes in place."""

    def to_parquet(self, path: Any, **options: Any) -> Any:
        if self.index.name is not None and self.index.name in self.columns:
            renamed = self.map_partitions(with_free_index, meta=with_free_index(meta_of(self)))
            return WritableFrame(renamed.expr).to_parquet(path, **options)
        if "schema" not in options and np.dtype(object) in list(self.dtypes):
            options["schema"] = self._schema(with_index=options.get("write_index", True))
        if options.get("append") or not options.get("compute", True) or "filesystem" in options:
            return super().to_parquet(path, **options)
        target = Folder.at(path, options.get("storage_options"))
        replacing = options.pop("overwrite", False)
        if replacing and (
            others := [own for own in target.files() if not _DATASET_FILE.search(own)]
        ):
            raise FileExistsError(f"{target} holds {others[0]!r}, which is not Parquet.")
        options.setdefault("name_function", PART_NAME)
        with published(target, by_workers=True, replacing=replacing) as place:
            return super().to_parquet(str(place), **options)

    def _schema(self, *, with_index: bool) -> pa.Schema:
        example = meta_nonempty(meta_of(self)).rename_axis(self.index.name or UNNAMED_INDEX)
        names = [name for name, dtype in example.dtypes.items() if dtype == np.dtype(object)]
        kinds = judge_columns(read_rows(self[names], "table"), list(range(len(names))), _arrow_type)
        example[names] = None
        schema = pa.Schema.from_pandas(example, preserve_index=with_index).remove_metadata()
        for at, kind in kinds.items():
            schema = schema.set(schema.get_field_index(names[at]), pa.field(names[at], kind))
        return schema


def _arrow_type(column: pd.Series) -> pa.DataType:
    return pa.array(column.dropna().iloc[:JUDGED_CELLS], from_pandas=True).type
