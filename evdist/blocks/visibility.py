"""zarr input. An array that was deleted, or that a worker cannot see, would be read as zeros."""

import sys
import uuid
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask.blockwise import Blockwise
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode

from evdist.blocks.annotations import is_annotated, keeping_annotations
from evdist.blocks.scheduling import Graph, active_client
from evdist.blocks.workers import SHARE_IT, is_local, require_on_workers
from evdist.upstream import SOURCE_LAYER, meta_of, with_arguments, with_new_keys, zarr_array_in


def guarded(array: Any) -> Any:
    """Check the present workers now, and every process as it reads.

    A Dask array stays one, and keeps its annotations. Of a zarr array, only indexing may be left.
    """
    if not isinstance(array, da.Array):
        return _watched(array)
    layers = dict(array.dask.layers)
    zarr: Any = sys.modules.get("zarr")
    for name, layer in layers.items() if zarr else ():
        if name.startswith(SOURCE_LAYER):  # where from_array and from_zarr keep what they got
            if any(isinstance(zarr_array_in(own), zarr.Array) for own in layer.values()):
                layers[name] = MaterializedLayer(guarded_graph(layer), layer.annotations)
        elif isinstance(layer, Blockwise) and any(  # and where they do with inline_array=True
            isinstance(zarr_array_in(own), zarr.Array) for own, _ in layer.indices
        ):
            indices = tuple((_watched(own), axes) for own, axes in layer.indices)
            layers[name] = with_arguments(layer, indices)
    graph = HighLevelGraph(layers, array.dask.dependencies)
    if is_annotated(graph):
        graph = keeping_annotations(graph, array.__dask_keys__())
    elif all(layers[name] is layer for name, layer in array.dask.layers.items()):
        return array
    # With the same keys, computing a result together with the user's array might run its tasks in
    # place of these.
    suffix = f"-{uuid.uuid4().hex}"
    graph = with_new_keys(dict(graph), suffix)
    return da.Array(graph, array.name + suffix, array.chunks, meta=meta_of(array))


def guarded_graph(graph: Graph) -> Graph:
    return {
        key: DataNode(key, _watched(task.value)) if type(task) is DataNode else _watched(task)
        for key, task in graph.items()
    }


def _watched(given: Any) -> Any:
    zarr = sys.modules.get("zarr")  # too slow to import just to ask
    if not (zarr and isinstance(array := zarr_array_in(given), zarr.Array)):
        return given
    if isinstance(array.store, zarr.storage.MemoryStore):  # it travels with its contents
        return given
    watched, filesystem = _Watched(array, given), getattr(array.store, "fs", None)
    if client := active_client():
        local = filesystem is None or is_local(getattr(filesystem, "sync_fs", filesystem))
        require_on_workers(client, watched.exists, watched.name, local=local)
    return watched


@dataclass(frozen=True)
class _Watched:
    """A zarr ``array``, and what is indexed to read it: itself, or xarray's decoding of it."""

    array: Any
    reader: Any

    @property
    def name(self) -> str:
        store = self.array.store
        root = getattr(store, "root", None) or getattr(store, "path", store)
        return f"The zarr array {root}/{self.array.path}".rstrip("/")

    def exists(self) -> bool:
        import zarr

        version = self.array.metadata.zarr_format
        try:
            zarr.open_array(self.array.store, path=self.array.path, mode="r", zarr_format=version)
        except FileNotFoundError:
            return False
        return True

    def __getitem__(self, key: Any) -> Any:
        block = np.asarray(self.reader[key])
        # What is missing is filled with one value, so a varied block spares the request.
        if np.size(block) and len(np.unique(block.flat[[0, -1]])) == 1 and not self.exists():
            raise FileNotFoundError(
                f"{self.name} was deleted, or a worker cannot see it. {SHARE_IT}"
            )
        return block
