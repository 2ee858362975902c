"""Where a fit keeps what is too large for one process: on the cluster, or in a zarr store."""

from __future__ import annotations

import shutil
import tempfile
import uuid
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import zarr

from evdist.blocks.cleanup import made
from evdist.blocks.core import Blocks, constants
from evdist.blocks.folder import Folder
from evdist.blocks.scheduling import active_client
from evdist.compiled.jit import Array

Region = tuple[slice, ...]


class Store:
    """A zarr group that one fit made, so that nothing else can be overwritten through it.

    It is deleted if the fit fails. A temporary one is also deleted with this object, to which every
    task that reads it refers.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder, self.url = folder, str(folder)
        made(self)

    @classmethod
    def under(cls, parent: Any, prefix: str) -> Store:
        """A new child of a folder or URL."""
        folder = Folder.at(parent) / f"{prefix}-{uuid.uuid4().hex[:12]}.zarr"
        zarr.create_group(folder.store(), zarr_format=3)
        return cls(folder)

    @classmethod
    def temporary(cls) -> Store:
        store = cls(Folder.at(tempfile.mkdtemp(prefix="evdist-")))
        weakref.finalize(store, shutil.rmtree, store.url, ignore_errors=True)
        return store

    def release(self) -> None:
        with suppress(OSError):  # the error that ended the fit is the one to show
            self.folder.remove()

    def open(self, name: str, *, writable: bool = False) -> Any:
        """Tasks open an array anew, which shows whether their machine sees the store."""
        folder = self.folder / name
        try:
            return zarr.open_array(folder.store(), mode="r+") if writable else folder.open_array()
        except FileNotFoundError:
            raise FileNotFoundError(
                f"The store {self.url} was deleted, or cannot be seen from this process. With "
                "workers on other machines, store must be a URL that they all reach."
            ) from None


@dataclass(frozen=True)
class ArrayLayout:
    """An array of floats for some blocks: each fills a region within a chunk of its own."""

    name: str
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    regions: Sequence[Region]
    row_shape: tuple[int, ...] = ()


def keep(results: Blocks, layout: ArrayLayout, store: Store | None) -> tuple[Blocks, list[Any]]:
    """Compute blocks that are (array, note) pairs. Keep the arrays, and bring the notes here.

    Without a store, the arrays stay on the cluster that made them, or else in a temporary store.
    """
    remote = results.remote and active_client() is not None
    if remote and store is not None:
        store.folder.require_shared()
    elif remote:
        kept = results.persist()
        return replace(kept.field(0, width=results.width), lazy=True), kept.field(1).gather()
    store = store or Store.temporary()
    array = (store.folder / layout.name).create_array(layout.shape, layout.chunks, float)
    regions = constants(layout.regions)
    notes = results.map(partial(_write, store, layout.name), regions).gather()
    # Unoccupied chunks are not written, so only this shows others that none is missing.
    array.attrs["complete"] = True
    stored = regions.map(partial(_read, store, layout.name, layout.row_shape), width=results.width)
    return replace(stored, known_lengths=results.known_lengths, lazy=results.lazy or remote), notes


def keep_rows(rows: Blocks, name: str, store: Store | None) -> Blocks:
    """Compute measured blocks of floats, and keep them: here, unless they are lazy."""
    if not rows.lazy:
        return rows.in_memory()
    chunks = (1, max(rows.lengths), rows.width)
    regions = [(slice(k, k + 1), slice(length)) for k, length in enumerate(rows.lengths)]
    layout = ArrayLayout(name, (len(regions), *chunks[1:]), chunks, regions, (rows.width,))
    return keep(rows.map(_without_note), layout, store)[0]


def require_reachable(url: Any, rows: Blocks) -> None:
    """Raise unless whoever works on these rows can write there."""
    Folder.at(url).require_shared(workers=rows.lazy)


def _write(store: Store, name: str, result: tuple[Array, Any], region: Region) -> Any:
    block, note = result
    array = store.open(name, writable=True).with_config({"write_empty_chunks": True})
    sizes = [len(range(size)[part]) for size, part in zip(array.shape, region, strict=False)]
    array[region] = block.reshape(*sizes, *array.shape[len(region) :])
    return note


def _read(store: Store, name: str, row_shape: tuple[int, ...], region: Region) -> Array:
    return store.open(name)[region].reshape(-1, *row_shape)


def _without_note(block: Array) -> tuple[Array, None]:
    return block, None
