"""The rows of a ``Masses`` in a store: up to three arrays, and the index as Parquet."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from evdist.belief.family import Family
from evdist.belief.frames import Frame
from evdist.belief.rows import MassBlock, MassRows
from evdist.blocks.core import Blocks, block_rows, cut
from evdist.blocks.folder import Folder, chunk_names, create_rows, read_rows, write_rows
from evdist.blocks.index import RowIndex


def write_masses(folder: Folder, rows: MassRows) -> tuple[dict[str, Any], list[str]]:
    """Write the rows in one pass. Return what ``read_masses`` needs, and the files written."""
    rows = rows.measured()
    n_rows, chunk = rows.n_rows, block_rows(rows.width)
    # Cutting the sources, not the masses, means that no task holds more than a chunk of those.
    rows = rows.aligned(Blocks.from_ranges(range, cut(n_rows, chunk), width=0, lazy=False), "")
    layout: dict[str, Any] = {"mass": ((rows.width,), np.float64)}
    if rows.entries is not None:
        layout["sets"] = ((rows.width,), np.int32)
    if rows.labelled:
        layout["labels"] = ((), np.int64)
    arrays = {
        name: create_rows(folder / name, n_rows, shape, dtype, chunk)
        for name, (shape, dtype) in layout.items()
    }
    files = [f"{name}/{file}" for name, array in arrays.items() for file in chunk_names(array)]

    blocks, index = rows.blocks(), rows.index
    indexes = [] if index.numbered else [index.blocks]
    blocks.map(partial(_write, folder, arrays), blocks.positions(), *indexes).gather()
    if indexes:
        files += [_index_file(start) for start in range(0, max(n_rows, 1), chunk)]
    facts = {
        "family": rows.family,
        "frame": rows.frame,
        "arrays": list(arrays),
        "index_names": list(index.empty.names) if indexes else None,
        "lazy": rows.lazy,
    }
    return facts, files


def read_masses(
    folder: Folder, family: Family, frame: Frame, arrays: list[str], index_names: Any, lazy: bool
) -> MassRows:
    opened = {name: (folder / name).open_array() for name in arrays}
    n_rows, width = opened["mass"].shape
    lengths = cut(n_rows, opened["mass"].chunks[0])
    blocks = Blocks.from_ranges(partial(_read, opened), lengths, width=width, lazy=lazy)
    index = RowIndex.of_positions(blocks)
    if index_names is not None:
        read = partial(_read_index, folder, index_names)
        indexes = Blocks.from_ranges(read, lengths, width=1, lazy=lazy)
        index = RowIndex(indexes if lazy else indexes.in_memory(), read(0, 0)[:0])
    entries = width if "sets" in arrays else None
    return MassRows((blocks,), family, frame, index, entries=entries, labelled="labels" in arrays)


def _index_file(start: int) -> str:
    return f"index/{start}.parquet"


def _write(
    folder: Folder,
    arrays: dict[str, Any],
    block: MassBlock,
    rows: pd.RangeIndex,
    index: pd.Index | None = None,
) -> None:
    block = block.widened(arrays["mass"].shape[1])
    for name, array in arrays.items():
        write_rows(array, getattr(block, name), rows)
    if index is not None:
        levels = index.set_names(list(map(str, range(index.nlevels)))).to_frame(index=False)
        folder.filesystem.makedirs((folder / "index").path, exist_ok=True)
        with folder.filesystem.open((folder / _index_file(rows.start)).path, "wb") as file:
            levels.to_parquet(file, write_page_checksum=True)


def _read(arrays: dict[str, Any], start: int, stop: int) -> MassBlock:
    block = MassBlock(**{name: read_rows(array, start, stop) for name, array in arrays.items()})
    if block.sets is None:
        return block
    used = 1 + np.flatnonzero(block.mass.any(axis=0)).max(initial=0)
    return MassBlock(block.mass[:, :used].copy(), block.sets[:, :used].copy(), block.labels)


def _read_index(folder: Folder, names: list[Any], start: int, stop: int) -> pd.Index:
    with folder.filesystem.open((folder / _index_file(start)).path) as file:
        levels = pd.read_parquet(file, page_checksum_verification=True)
    return levels.set_index(list(levels)).index.set_names(names)
