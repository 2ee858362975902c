"""The rows of a ``Masses`` in a store: up to four arrays, and the index as Parquet."""

import copy
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from operator import attrgetter, getitem
from typing import Any

import numpy as np
import pandas as pd
import zarr
from dask.task_spec import List, Task

from evdist.belief import FocalSets, MassBlock, MassRows
from evdist.belief.decoders import Compacts
from evdist.belief.frames import Frame
from evdist.belief.rows import as_given
from evdist.blocks import Blocks, RowIndex, block_rows, computed, cut, join, reused
from evdist.blocks.core import fused
from evdist.blocks.cube import Cube
from evdist.blocks.folder import Folder, chunk_names, read_rows, write_rows
from evdist.storage import labels

# Ends the name of a column of the index that holds each label as JSON.
_AS_JSON = " as JSON"


def write_masses(folder: Folder, rows: MassRows) -> tuple[dict[str, Any], list[str]]:
    """Write the rows in one pass. Return what ``read_masses`` needs, and the files written."""
    rows = rows.measured()
    way = rows.decode.compact() if isinstance(rows.decode, Compacts) else None
    encode, decode, width = way or (None, None, 0)
    if encode:
        compact = rows.sources[0].map(encode, width=width)
        rows = replace(rows, sources=(compact,), decode=MassBlock, entries=None, labelled=False)
    elif sum(source.width for source in rows.sources) > rows.width:
        # Rows are joined, and sent between workers, in the smaller of their two forms.
        rows = replace(rows, sources=(rows.blocks(),), decode=as_given)
    lengths, width = rows.sources[0].lengths, rows.sources[0].width if encode else rows.width
    n_rows, chunk = rows.n_rows, _chunk_rows(lengths, block_rows(width))
    rows = rows.aligned(Blocks.from_ranges(range, fused(lengths, chunk), width=0), "")
    layout: dict[str, Any] = {"mass": ((width,), np.float64)}
    if rows.entries is not None:
        layout["sets"] = ((rows.width,), np.int32)
    if rows.labelled:
        layout["labels"] = ((), np.int64)
    if rows.decided:
        layout["verdicts"] = ((), np.int32)
    arrays = {
        name: (folder / name).create_rows((n_rows, *shape), chunk, dtype, -1 if encode else 1)
        for name, (shape, dtype) in layout.items()
    }
    # Without a group here, zarr's own listing of a store would not reach the arrays.
    zarr.create_group(folder.store(), zarr_format=3)
    files = [f"{name}/{file}" for name, array in arrays.items() for file in chunk_names(array)]

    index = rows.index
    indexes = [] if index.numbered else [index.blocks]
    writer = _Writer(folder, arrays, rows.decode, bool(indexes), n_rows, chunk)
    writer.write_all([*rows.sources, *indexes])
    if indexes:
        files += [_index_file(start) for start in range(0, max(n_rows, 1), chunk)]
    facts = {
        "focal": rows.focal,
        "frame": rows.frame,
        "arrays": list(arrays),
        "index_names": list(index.empty.names) if indexes else None,
        "lazy": rows.lazy,
        "decode": decode,
        "cube": rows.cube and _plain_cube(rows.cube),
        "per_cluster": rows.per_cluster,
        "suggested": rows.suggested,
    }
    return facts, files


def read_masses(
    folder: Folder,
    focal: FocalSets,
    frame: Frame,
    arrays: list[str],
    index_names: Any,
    lazy: bool,
    decode: Any = None,
    cube: dict[str, Any] | None = None,
    per_cluster: dict[str, Any] | None = None,
    suggested: Sequence[int] = (),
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
    rows = MassRows((blocks,), focal, frame, index, cube=_built_cube(**cube) if cube else None)
    rows = replace(rows, per_cluster=per_cluster, suggested=tuple(suggested))
    if decode:
        entries = decode.entries  # a decoder that lists entries also breaks their ties by labels
        rows = replace(rows, sources=(blocks.map(attrgetter("mass")),), decode=decode)
        return replace(rows, entries=entries, labelled=bool(entries), hold=computed)
    entries = width if "sets" in arrays else None
    return replace(rows, entries=entries, labelled="labels" in arrays, decided="verdicts" in arrays)


def _plain_cube(cube: Cube) -> dict[str, Any]:
    """With the coordinates along each dimension, which say in what order the pixels are."""
    indexes = {dim: cube.coords.indexes[dim] for dim in cube.dims if dim in cube.coords.indexes}
    coords = {}
    for dim, index in indexes.items():
        known = all(isinstance(own, (tuple, *labels.TYPES)) for own in index[:1])
        coords[dim] = index.to_numpy() if known else np.array(list(map(str, index)))
    return {"dims": cube.dims, "shape": cube.shape, "coords": coords}


def _built_cube(dims: tuple[Any, ...], shape: tuple[int, ...], coords: Any) -> Cube | None:
    """Without xarray, the masses open as plain rows."""
    try:
        import xarray
    except ImportError:
        return None
    return Cube(dims, shape, xarray.Coordinates(coords))


def _index_file(start: int) -> str:
    return f"index/{start}.parquet"


def _chunk_rows(lengths: Sequence[int], most: int) -> int:
    """Up to ``most`` rows: if possible, so many that no chunk needs rows from two tasks."""
    length = lengths[0]
    if not length or set(lengths[:-1]) != {length}:
        return most
    if length <= most:
        return most // length * length
    fewest = -(-length // most)
    return next((length // k for k in range(fewest, 2 * fewest + 1) if not length % k), most)


@dataclass(frozen=True)
class _Writer:
    """Writes each chunk once, from *parts*: matching rows of the sources, and then of the index."""

    folder: Folder
    arrays: dict[str, Any]
    decode: Callable[..., MassBlock]
    indexed: bool
    n_rows: int
    chunk: int

    def write_all(self, parts: list[Blocks]) -> None:
        """A block writes the chunks that lie within it. Only the rows at its ends travel."""
        written = parts[0].positions().map(self._write_inside, *parts)
        ends, tasks = reused(written), []
        seams: dict[int, list[Task]] = {}
        for number, (start, stop) in enumerate(pairwise(written.edges.tolist())):
            shared = [first for first, whole in self._chunks_over(start, stop) if not whole]
            for first in shared:
                seams.setdefault(first, []).append(Task(None, getitem, ends.tasks[number], first))
            if not shared:
                tasks.append(written.tasks[number])
        tasks += [Task(None, self._write, first, List(*own)) for first, own in seams.items()]
        replace(ends if seams else written, tasks=tuple(tasks)).gather()

    def _chunks_over(self, start: int, stop: int) -> list[tuple[int, bool]]:
        """The first row of each chunk that these rows touch, and whether they hold all of it."""
        return [
            (first, start <= first and min(first + self.chunk, self.n_rows) <= stop)
            for first in range(start - start % self.chunk, max(stop, 1), self.chunk)
        ]

    def _write_inside(self, rows: pd.RangeIndex, *parts: Any) -> dict[int, tuple[Any, ...]]:
        ends = {}
        for first, whole in self._chunks_over(rows.start, rows.stop):
            own = slice(max(first - rows.start, 0), first + self.chunk - rows.start)
            piece = tuple(part[own] for part in parts)
            if whole:
                self._write(first, [piece])
            else:
                ends[first] = copy.deepcopy(piece)  # a view would keep the whole block alive
        return ends

    def _write(self, first: int, pieces: list[tuple[Any, ...]]) -> None:
        parts = list(join(pieces))
        if self.indexed:
            _write_index(self.folder, first, parts.pop())
        block = self.decode(*parts).widened(self.arrays["mass"].shape[1])
        for name, array in self.arrays.items():
            write_rows(array, getattr(block, name), pd.RangeIndex(first, first + len(block)))


def _write_index(folder: Folder, start: int, index: pd.Index) -> None:
    levels = index.set_names(list(map(str, range(index.nlevels)))).to_frame(index=False)
    for name, level in levels.items():
        if not _suits_parquet(level):
            levels[name] = [json.dumps(labels.encode(label)) for label in level]
            levels = levels.rename(columns={name: f"{name}{_AS_JSON}"})
    (folder / "index").make()
    with folder.filesystem.open((folder / _index_file(start)).path, "wb") as file:
        levels.to_parquet(file, write_page_checksum=True)


def _suits_parquet(level: pd.Series) -> bool:
    """Whether Arrow gives these labels back as they were."""
    if isinstance(level.dtype, pd.CategoricalDtype):
        categories = level.cat.categories
        return categories.inferred_type != "interval" and _suits_parquet(categories.to_series())
    return not pd.api.types.infer_dtype(level).startswith("mixed")


def _read(arrays: dict[str, Any], start: int, stop: int) -> MassBlock:
    block = MassBlock(**{name: read_rows(array, start, stop) for name, array in arrays.items()})
    if block.sets is None:
        return block
    used = 1 + np.flatnonzero(block.mass.any(axis=0)).max(initial=0)
    return replace(block, mass=block.mass[:, :used].copy(), sets=block.sets[:, :used].copy())


def _read_index(folder: Folder, names: list[Any], start: int, stop: int) -> pd.Index:
    with folder.filesystem.open((folder / _index_file(start)).path) as file:
        levels = pd.read_parquet(file, page_checksum_verification=True)
    for name in levels.filter(like=_AS_JSON):
        decoded = [labels.decode(json.loads(text)) for text in levels[name]]
        levels[name] = pd.Series(decoded, levels.index, object)
    return levels.set_index(list(levels)).index.set_names(names)
