"""A partition's results as Parquet."""

from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from evdist.belief import reports
from evdist.belief.attachment import with_free_index
from evdist.belief.rows import MassRows
from evdist.blocks import only_counts
from evdist.blocks.folder import Folder
from evdist.blocks.publishing import published

# pandas reads the parts in the order of their names.
PART_NAME = "part.{:08}.parquet".format


def write_results(rows: MassRows, path: Any, storage_options: dict[str, Any] | None) -> None:
    """One file, or for lazy rows a folder with a file for each block that has any."""
    build = reports.frame_builder(rows)
    with published(Folder.at(path, storage_options), by_workers=rows.lazy) as place:
        if not rows.lazy:
            frame = reports.to_frame(rows)
            return _write(place, frame, with_index=not only_counts(frame.index))
        place.make()
        frames = reports.verdict_blocks(rows).map(build, rows.index.blocks)
        if not any(frames.map(partial(_write_part, place), frames.numbers()).gather()):
            _write(place / PART_NAME(0), build(reports.NO_VERDICTS, rows.index.empty))


def _write_part(folder: Folder, frame: pd.DataFrame, number: int) -> int:
    if len(frame):  # an empty index may not show its type
        _write(folder / PART_NAME(number), frame)
    return len(frame)


def _write(place: Folder, frame: pd.DataFrame, *, with_index: bool = True) -> None:
    """The index is a column. pandas would keep consecutive ids as metadata, which only it reads."""
    table = pa.Table.from_pandas(with_free_index(frame), preserve_index=with_index, nthreads=1)
    with place.filesystem.open(place.path, "wb") as file:
        # Searching the other columns for repeats would double the time.
        repeating = ["label", "name", "clusters", "status"]
        pyarrow.parquet.write_table(table, file, use_dictionary=repeating)
