"""Parquet's lists, decoded a little at a time."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

# Arrow decodes two more numbers for each one in a list, which say where the lists end. With this
# many at a time they stay in the processor's cache, and embeddings are read a third sooner than
# all at once.
BATCH_VALUES = 2**19


def read_in_batches(
    path: str, row_groups: Sequence[int] | None, columns: Sequence[str], metadata: Any = None
) -> Any:
    """The table of these columns of a local file, and of its index. None if it has no rows.

    It is for local files, since it reads half a megabyte at a time.
    """
    with pq.ParquetFile(path, metadata=metadata, buffer_size=2**19, pre_buffer=False) as file:
        if not file.metadata.num_rows:
            return None
        group = file.metadata.row_group(row_groups[0] if row_groups else 0)
        most = max((group.column(at).num_values for at in range(group.num_columns)), default=0)
        size = max(BATCH_VALUES * group.num_rows // most, 1) if most else BATCH_VALUES
        how = {"use_threads": False, "use_pandas_metadata": True}
        batches = list(file.iter_batches(size, row_groups, columns, **how))
    return pa.Table.from_batches(batches) if batches else None
