"""The driver that finds each object's level and peak in a chunked density."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from dask.task_spec import DataNode, List, Task, TaskRef

from evdist.blocks.core import Blocks, add, cut
from evdist.blocks.scheduling import active_client
from evdist.compiled.jit import Array
from evdist.density import layout
from evdist.density.basins import climb
from evdist.density.grid import constants
from evdist.density.layout import Axis
from evdist.density.tree import MergeTree

# On a cluster, one task looks a block of objects up in at most this many cells.
BAND_CELLS = 2**23
# Every block reads a stored grid anew, so in-memory objects go to one in blocks this large.
LOOKUP_ROWS = 2**22

Terrain = tuple[Array, Array]
Addresses = tuple[Array, Array]


def terrain_of(tree: MergeTree) -> Blocks:
    """The flat levels and peaks of each occupied chunk; computed now if those are in memory."""
    grid = tree._grid
    terrain = grid.boxes().map(_terrain, constants(tree._peak_tables()))
    in_memory = all(isinstance(task, DataNode) for task in grid.cells.tasks)
    return replace(terrain, lazy=False).in_memory() if in_memory else terrain


def locate(values: Blocks, axes: Sequence[Axis], tree: MergeTree, terrain: Blocks) -> Blocks:
    """Rows of (the density at an object, 1 + the peak of its basin); zeros off the density."""
    grid = tree._grid
    sides = np.array([lengths[0] for lengths in grid.chunks])
    numbers = np.ravel_multi_index(tuple(grid.places.T), tuple(map(len, grid.chunks))).tolist()
    address = partial(_address, axes, np.array(grid.shape), sides)

    if not terrain.graph and (active_client() is None or not (values.lazy or terrain.lazy)):
        # Each task fetches the chunks that it needs, one at a time, so memory stays bounded.
        look_up = partial(_look_up, numbers, partial(_fetch, terrain))
        if terrain.lazy and not values.lazy:
            values = values.align(cut(values.n_rows, LOOKUP_ROWS))
        return values.map(address).map(look_up, width=2)

    values = values.upload()
    queries = values.map(address)
    graph, chunk_keys = (terrain if terrain.lazy else _uploaded(tree)).as_graph("terrain")
    size = max(BAND_CELLS // math.prod(sides.tolist()), 1)
    bands = [
        (partial(_look_up_among, numbers[at : at + size]), chunk_keys[at : at + size])
        for at in range(0, len(numbers), size)
    ]
    if len(bands) == 1:
        [(function, keys)], graph = bands, {**graph, **queries.graph}
        parts = [[Task(None, function, own, List(*map(TaskRef, keys)))] for own in queries.tasks]
    else:
        query_graph, query_keys = queries.as_graph("address")
        graph, parts = {**graph, **query_graph}, [[] for _ in query_keys]
        for block, query in enumerate(query_keys):
            for band, (function, keys) in enumerate(bands):
                key = (f"{query[0]}-band", block, band)
                graph[key] = Task(key, function, TaskRef(query), List(*map(TaskRef, keys)))
                parts[block].append(TaskRef(key))
    tasks = [Task(None, _assemble, List(*own)) for own in parts]
    return replace(values, tasks=tuple(tasks), graph=graph, width=2, uploaded=not values.lazy)


def _uploaded(tree: MergeTree) -> Blocks:
    """The terrain of a grid in memory, climbed on the cluster: its cells are the less to send."""
    grid = replace(tree._grid, cells=replace(tree._grid.cells, lazy=False).upload())
    return grid.boxes().map(_terrain, constants(tree._peak_tables()))


def _terrain(box: Array, peaks: Array) -> Terrain:
    return box.ravel(), np.append(peaks + 1, 0).astype(np.int32)[climb(box, 0).inside()[1]].ravel()


def _address(axes: Sequence[Axis], shape: Array, sides: Array, rows: Array) -> Addresses:
    return layout.addresses(layout.positions(axes, rows), shape, sides)


def _fetch(terrain: Blocks, position: int) -> Terrain:
    return terrain.tasks[position]({})


def _look_up(numbers: list[int], fetch: Callable[[int], Terrain], addresses: Addresses) -> Array:
    return _assemble([_hits(numbers, fetch, addresses)])


def _look_up_among(
    numbers: list[int], addresses: Addresses, chunks: list[Terrain]
) -> tuple[int, list[tuple[Array, Array, Array]]]:
    return _hits(numbers, chunks.__getitem__, addresses)


def _hits(
    numbers: list[int], fetch: Callable[[int], Terrain], addresses: Addresses
) -> tuple[int, list[tuple[Array, Array, Array]]]:
    """The count of all the rows, and the rows, levels and peaks of those in each of some chunks."""
    chunks, cells = addresses
    rows = np.flatnonzero((chunks >= numbers[0]) & (chunks <= numbers[-1]))
    hits = []
    for number, own in layout.rows_by_chunk(chunks[rows]).items():
        position = int(np.searchsorted(numbers, number))
        if numbers[position] == number:
            (levels, peaks), at = fetch(position), cells[rows[own]]
            hits.append((rows[own], levels[at], peaks[at]))
    return len(chunks), hits


def _assemble(parts: list[tuple[int, list[tuple[Array, Array, Array]]]]) -> Array:
    located = np.zeros((parts[0][0], 2))
    for rows, levels, peaks in add([hits for _, hits in parts]):
        located[rows, 0], located[rows, 1] = levels, peaks
    return located
