"""A folder at any fsspec URL, whose arrays are written in parallel and never read as zeros."""

from __future__ import annotations

import glob
import math
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import fsspec
import numpy as np
import pandas as pd
import zarr
from fsspec.implementations.local import LocalFileSystem
from zarr.codecs import ZstdCodec
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from evdist.blocks.core import Blocks, block_rows, cut, new_key
from evdist.blocks.scheduling import active_client
from evdist.blocks.workers import exists, naming_refusals, require_visible
from evdist.compiled.jit import Array


@dataclass(frozen=True)
class Folder:
    filesystem: fsspec.AbstractFileSystem
    path: str

    @classmethod
    def at(cls, url: Any, storage_options: dict[str, Any] | None = None) -> Folder:
        """A relative path is resolved here, since workers have other working directories."""
        if not isinstance(url, str | os.PathLike):
            raise TypeError(f"Expected a path or a URL; got {url!r}.")
        if url == "":
            raise ValueError("The path is empty. Name a folder or a URL.")
        filesystem, path = fsspec.url_to_fs(os.fspath(url), **(storage_options or {}))
        folder = cls(filesystem, path.rstrip("/"))
        if glob.has_magic(path) and not folder.is_local:
            raise ValueError(f"{url} holds one of * ? [, which fsspec would read as a pattern.")
        filesystem.invalidate_cache()  # fsspec hands out the same instance again
        return folder

    def __truediv__(self, name: str) -> Folder:
        return replace(self, path=f"{self.path}/{name}")

    def __str__(self) -> str:
        return self.path if self.is_local else self.filesystem.unstrip_protocol(self.path)

    @property
    def parent(self) -> Folder:
        return replace(self, path=self.path.rpartition("/")[0])

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    def exists(self) -> bool:
        """SeaweedFS still shows a folder whose files were removed, which S3 itself does not."""
        if not exists(self.filesystem, self.path):
            return False
        return (
            "s3" not in self.filesystem.protocol or self._starts_with_file() or bool(self.files())
        )

    def _starts_with_file(self) -> bool:
        """Ask S3 for one key, since s3fs would list them all, at a request for each thousand."""
        bucket, key, _ = self.filesystem.split_path(self.path)
        query = {"Bucket": bucket, "Prefix": key and f"{key}/", "MaxKeys": 1}
        with self.named_in_errors():
            found = self.filesystem.call_s3("list_objects_v2", **query, **self.filesystem.req_kw)
        return any(not own["Key"].endswith("/") for own in found.get("Contents", []))

    def make(self) -> None:
        """Object stores need no folders, and s3fs would create a bucket that is missing."""
        if not self.filesystem.async_impl:
            self.filesystem.makedirs(self.path, exist_ok=True)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """s3fs does not say which bucket is missing."""
        try:
            with naming_refusals():
                yield
        except FileNotFoundError as error:
            raise FileNotFoundError(f"{self} cannot be reached: {error}") from None

    def files(self) -> list[str]:
        """Every file below, by its relative name. A path that is itself a file gives ""."""
        self.filesystem.invalidate_cache()
        with self.named_in_errors():
            found = self.filesystem.find(self.path, detail=True)
        # s3fs lists an empty folder as if it were a file.
        empty = found.get(self.path, {}).get("type") == "directory"
        return [name[len(self.path) + 1 :] for name in found if not (empty and name == self.path)]

    def store(self) -> Any:
        if self.is_local:
            return LocalStore(self.path)  # which, unlike fsspec, replaces a file atomically
        return FsspecStore.from_mapper(self.filesystem.get_mapper(self.path))

    def require_shared(self, *, workers: bool = True) -> None:
        """Raise unless the folder can be written, and the ``workers``, if any, see what is."""
        probe = self / f"data-{uuid.uuid4().hex}"
        client = active_client(wait=True) if workers else None
        with self.named_in_errors():
            zarr.create_group(probe.store(), zarr_format=3)
        try:
            if client:
                require_visible(client, self.filesystem, f"{probe.path}/zarr.json", str(self))
        finally:
            probe.remove()

    def remove(self) -> None:
        if self.exists():
            self.filesystem.rm(self.path, recursive=True)

    def create_array(
        self, shape: tuple[int, ...], chunks: tuple[int, ...], dtype: Any, *, level: int = 1
    ) -> Any:
        """A ``level`` below 0 only looks for repeats, which is quick where digits are random."""
        return zarr.create_array(
            self.store(),
            shape=shape,
            chunks=tuple(max(size, 1) for size in chunks),
            dtype=dtype,
            compressors=ZstdCodec(level=level, checksum=True),
            chunk_key_encoding={"name": "default", "separator": "."},
            zarr_format=3,
            config={"write_empty_chunks": True},
        )

    def create_rows(self, shape: tuple[int, ...], chunk: int, dtype: Any, level: int = 1) -> Any:
        """An array whose chunks are so many whole rows."""
        return self.create_array(shape, (min(chunk, shape[0]), *shape[1:]), dtype, level=level)

    def open_array(self) -> Any:
        return zarr.open_array(_Strict(self.store(), str(self)), mode="r", zarr_format=3)


class _Strict(WrapperStore[Any]):
    """Raises where zarr would fill a missing chunk with zeros."""

    def __init__(self, store: Any, url: str) -> None:
        super().__init__(store.with_read_only(True))
        self.url = url

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        return self._present(key, await self._store.get(key, prototype, byte_range))

    def get_sync(self, key: str, **options: Any) -> Any:
        """How zarr 3.5 reads a local store."""
        return self._present(key, self._store.get_sync(key, **options))

    def _present(self, key: str, value: Any) -> Any:
        if value is None:
            raise FileNotFoundError(
                f"{self.url}/{key} is missing. The store was damaged, or replaced since it was "
                "loaded, or this machine cannot see it."
            )
        return value


def chunk_names(array: Any) -> list[str]:
    """The files of a zarr array."""
    grid = [-(-size // chunk) for size, chunk in zip(array.shape, array.chunks, strict=True)]
    return ["zarr.json", *(".".join(["c", *map(str, at)]) for at in np.ndindex(*grid))]


def write_blocks(folder: Folder, blocks: Blocks, sample: Array) -> Any:
    """Write blocks whose rows are like those of ``sample``. Each task writes one whole chunk."""
    chunk = block_rows(math.prod(sample.shape[1:]))
    array = folder.create_rows((blocks.n_rows, *sample.shape[1:]), chunk, sample.dtype)
    blocks = blocks.align(cut(blocks.n_rows, chunk))
    blocks.map(partial(write_rows, array), blocks.positions()).gather()
    return array


def write_rows(array: Any, values: Array, rows: pd.RangeIndex) -> None:
    array[rows.start : rows.stop] = values


def read_rows(array: Any, start: int, stop: int | None) -> Array:
    try:
        return array[start:stop]
    except RuntimeError as error:  # how the codec reports a short file or a wrong checksum
        raise ValueError(f"{array.store.url} is damaged: {error}.") from error


def write_grid(folder: Folder, grid: Any) -> Any:
    """Write a Dask or zarr array of any dimension."""
    if not isinstance(grid, da.Array):
        grid = da.from_array(grid, grid.chunks, name=False)
    grid = grid.compute_chunk_sizes() if np.isnan(grid.shape).any() else grid
    array = folder.create_array(grid.shape, grid.chunksize, grid.dtype)
    da.store(grid.rechunk(array.chunks), array, lock=False)
    return array


def read_grid(array: Any) -> da.Array:
    return da.from_array(array, array.chunks, name=new_key("load"))
