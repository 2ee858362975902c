"""Looking rows up in the chunks of a grid, which may be in memory, in a store or on a cluster."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from dask.task_spec import DataNode, List, Task, TaskRef

from evdist.blocks.core import Blocks, cut
from evdist.blocks.grid import Grid
from evdist.blocks.scheduling import active_client

# On a cluster, one task looks a block of objects up in at most this many cells.
BAND_CELLS = 2**23
# Every block reads a stored grid anew, so in-memory objects go to one in blocks this large.
LOOKUP_ROWS = 2**22


@dataclass(frozen=True, eq=False, repr=False)
class ChunkLookup:
    """``prepare`` makes of a grid what is looked in: one block for each occupied chunk."""

    grid: Grid
    prepare: Callable[[Grid], Blocks]

    @cached_property
    def chunks(self) -> Blocks:
        """Computed now if the cells are in memory."""
        chunks = self.prepare(self.grid)
        in_memory = all(isinstance(task, DataNode) for task in self.grid.cells.tasks)
        return replace(chunks, lazy=False).in_memory() if in_memory else chunks

    def look_up(self, rows: Blocks, address: Any, find: Any, assemble: Any) -> Blocks:
        """``assemble(parts)`` for each block, with a part for each band of chunks.

        A part is ``find(numbers, fetch, address(block))``, where ``fetch(k)`` gives the chunk that
        has the k-th of the ascending ``numbers``.
        """
        grid, chunks = self.grid, self.chunks
        numbers = np.ravel_multi_index(tuple(grid.places.T), tuple(map(len, grid.chunks))).tolist()
        if not chunks.graph and (active_client() is None or not (rows.lazy or chunks.lazy)):
            # Each task fetches the chunks that it needs, one at a time, so memory stays bounded.
            if chunks.lazy and not rows.lazy:
                rows = rows.align(cut(rows.n_rows, LOOKUP_ROWS))
            found = rows.map(address).map(partial(find, numbers, partial(_fetch, chunks)))
            return found.map(partial(_of_one, assemble))

        if not chunks.lazy:  # prepared on the cluster, since the cells are the less to send
            chunks = self.prepare(replace(grid, cells=replace(grid.cells, lazy=False).upload()))
        rows = rows.upload()
        queries, (graph, chunk_keys) = rows.map(address), chunks.as_graph("chunk")
        size = max(BAND_CELLS // math.prod(grid.sides), 1)
        bands = [
            (partial(_among, find, numbers[at : at + size]), chunk_keys[at : at + size])
            for at in range(0, len(numbers), size)
        ]
        if len(bands) == 1:
            [(function, keys)], graph = bands, {**graph, **queries.graph}
            parts = [
                [Task(None, function, own, List(*map(TaskRef, keys)))] for own in queries.tasks
            ]
        else:
            query_graph, query_keys = queries.as_graph("address")
            graph, parts = {**graph, **query_graph}, [[] for _ in query_keys]
            for block, query in enumerate(query_keys):
                for band, (function, keys) in enumerate(bands):
                    key = (f"{query[0]}-band", block, band)
                    graph[key] = Task(key, function, TaskRef(query), List(*map(TaskRef, keys)))
                    parts[block].append(TaskRef(key))
        tasks = tuple(Task(None, assemble, List(*own)) for own in parts)
        return replace(rows, tasks=tasks, graph=graph, uploaded=not rows.lazy)


def _fetch(chunks: Blocks, position: int) -> Any:
    return chunks.tasks[position]({})


def _of_one(assemble: Any, part: Any) -> Any:
    return assemble([part])


def _among(find: Any, numbers: list[int], addresses: Any, chunks: list[Any]) -> Any:
    return find(numbers, chunks.__getitem__, addresses)
