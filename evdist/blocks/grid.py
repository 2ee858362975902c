"""Grids that are cut into chunks, of which only the occupied ones exist."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import dask.array as da
import numpy as np
import zarr
from dask.task_spec import Task, TaskRef

from evdist.blocks.core import Blocks, constants, cut, new_key
from evdist.blocks.scheduling import active_client, refuse_if_huge
from evdist.blocks.stores import ArrayLayout, Region, Store, keep
from evdist.blocks.visibility import guarded
from evdist.compiled.jit import Array
from evdist.records import Stored, storable

# The side of a chunk, by the number of dimensions. A chunk stays below the 10 MB at which
# distributed warns of a large graph.
CHUNK_SIDES = {1: 2**19, 2: 960, 3: 96, 4: 32}
MOST_AXES = max(CHUNK_SIDES)
TASK_BYTES = 1000
# A grid with no more occupied cells than this is kept in the client's memory.
SMALL_CELLS = 2**23

Chunks = tuple[tuple[int, ...], ...]


def even_chunks(shape: tuple[int, ...]) -> Chunks:
    longest = CHUNK_SIDES[len(shape)]
    return tuple(cut(length, math.ceil(length / math.ceil(length / longest))) for length in shape)


@storable("density.Grid")
@dataclass(frozen=True, eq=False, repr=False)
class Grid(Stored):
    """An array of 1 to 4 dimensions that is 0 outside some of its chunks.

    Attributes
    ----------
    chunks
        The chunks' lengths along each axis, as in Dask.
    places : (m, D)
        Which chunks are occupied, in ascending order.
    cells
        A flat block for each of those.
    """

    chunks: Chunks
    places: Array
    cells: Blocks
    dtype: str

    @classmethod
    def of(cls, chunks: Chunks, places: Array, cells: Blocks, dtype: str) -> Grid:
        """A grid whose blocks have known lengths."""
        grid = cls(chunks, places, cells, dtype)
        return replace(grid, cells=replace(cells, known_lengths=tuple(map(math.prod, grid.shapes))))

    @classmethod
    def read(cls, array: Any) -> Grid:
        """Take a user's numpy, Dask or zarr array, in its own chunks, without computing it."""
        lazy = isinstance(array, da.Array | zarr.Array)
        array = array if lazy else np.asanyarray(array)
        if not 1 <= array.ndim <= MOST_AXES or not np.all(np.array(array.shape) > 0):
            raise ValueError(
                f"A grid must have 1 to {MOST_AXES} dimensions, each of a known length above 0; "
                f"got shape {array.shape}."
            )
        if array.dtype.kind not in "biuf":
            raise ValueError(f"A grid must hold real numbers; got {array.dtype}.")
        if isinstance(array, da.Array):
            # An empty chunk would stand between two that touch.
            array = guarded(array).rechunk(tuple(tuple(filter(None, own)) for own in array.chunks))
            chunks, keys = array.chunks, array.__dask_keys__()
            graph = dict(array.__dask_optimize__(array.__dask_graph__(), keys))
        else:
            chunks = (
                tuple(map(cut, array.shape, array.chunks)) if lazy else even_chunks(array.shape)
            )
            graph = {}
        refuse_if_huge(24 * math.prod(map(max, chunks)), "Work on one chunk", "Use smaller chunks.")
        places = np.array(list(np.ndindex(*map(len, chunks))))
        grid = cls(chunks, places, Blocks(()), array.dtype.name)
        if isinstance(array, da.Array):
            tasks = [Task(None, _flat, TaskRef((array.name, *place))) for place in places.tolist()]
        else:
            array = guarded(array)
            tasks = [Task(None, partial(_read, array, region)) for region in grid.regions]
        return cls.of(chunks, places, Blocks(tuple(tasks), graph, lazy=lazy), grid.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(sum, self.chunks))

    @property
    def sides(self) -> tuple[int, ...]:
        """Those of the first chunk."""
        return tuple(lengths[0] for lengths in self.chunks)

    @cached_property
    def regions(self) -> list[Region]:
        edges = [np.cumsum([0, *lengths]).tolist() for lengths in self.chunks]
        return [
            tuple(slice(own[at], own[at + 1]) for own, at in zip(edges, place, strict=True))
            for place in self.places.tolist()
        ]

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [tuple(part.stop - part.start for part in region) for region in self.regions]

    def boxes(self) -> Blocks:
        """The occupied chunks, in their own shapes."""
        return self.cells.map(np.reshape, constants(self.shapes))

    def only(self, kept: Array) -> Grid:
        """The grid with the occupied chunks at these positions, and 0 in the others."""
        return Grid.of(self.chunks, self.places[kept], self.cells.only(kept), self.dtype)

    def to_array(self) -> Any:
        """The whole grid: a Dask array if its cells are lazy, else a numpy array."""
        boxes = self.boxes()
        if not boxes.lazy:
            whole = np.zeros(self.shape, self.dtype)
            boxes.map(partial(_put, whole), constants(self.regions)).gather()
            return whole
        refuse_if_huge(
            TASK_BYTES * math.prod(map(len, self.chunks)),
            f"The graph of a Dask array of shape {self.shape}",
            "Use a wider bandwidth.",
        )
        name, graph = new_key("grid"), dict(boxes.graph)
        occupied = dict(zip(map(tuple, self.places.tolist()), boxes.tasks, strict=True))
        for place, shape in zip(np.ndindex(*map(len, self.chunks)), product(*self.chunks)):  # noqa: B905
            key = (name, *place)
            if place in occupied:
                graph[key] = Task(key, np.asarray, occupied[place])
            else:
                graph[key] = Task(key, partial(np.zeros, shape, self.dtype))
        return da.Array(graph, name, self.chunks, meta=np.empty((0,) * len(self.shape), self.dtype))

    def kept(self, name: str, rows: Blocks, store: Store | None) -> tuple[Grid, Sequence[Any]]:
        """Compute cells that come with a note, as for ``keep``, from these rows."""
        small = self.cells.n_rows <= SMALL_CELLS
        if small and store is None:
            boxes, notes = zip(*self.cells.gather(), strict=True)
            cells = constants(boxes)
        else:
            layout = ArrayLayout(name, self.shape, self.sides, self.regions)
            cells, notes = keep(self.cells, layout, store)  # type: ignore[assignment]
            cells = cells.in_memory() if small else cells
        cells = replace(cells, lazy=rows.lazy or math.prod(self.shape) > SMALL_CELLS)
        return Grid.of(self.chunks, self.places, cells, self.dtype), notes

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle must outlive the cluster and the temporary store, so it holds the cells."""
        n_bytes = self.cells.n_rows * np.dtype(self.dtype).itemsize
        refuse_if_huge(n_bytes, "A pickle of this grid", "Use evdist.save.")
        lazy = self.cells.lazy and math.prod(self.shape) > self.cells.n_rows
        return _unpickle, (self.chunks, self.places, self.cells.gather(), self.dtype, lazy)


def near_grid(rows: Blocks, shape: tuple[int, ...]) -> Blocks:
    """Upload in-memory rows for a large grid, which must be made where it will be read."""
    if rows.lazy or math.prod(shape) <= SMALL_CELLS or active_client() is None:
        return rows
    return replace(rows.upload(), uploaded=True)


def _unpickle(chunks: Chunks, places: Array, cells: list[Array], dtype: str, lazy: bool) -> Grid:
    return Grid.of(chunks, places, replace(constants(cells), lazy=lazy), dtype)


def _read(array: Any, region: Region) -> Array:
    return _flat(array[region])


def _flat(chunk: Any) -> Array:
    return np.ravel(np.ma.filled(chunk, 0))


def _put(whole: Array, box: Array, region: Region) -> None:
    whole[region] = box
