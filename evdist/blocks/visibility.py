"""Local zarr input. A worker that cannot see such an array would read it as zeros."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array as da
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from fsspec.implementations.local import LocalFileSystem

from evdist.blocks.scheduling import active_client
from evdist.blocks.workers import SHARE_IT, require_visible


def guarded(array: Any) -> Any:
    """Check the present workers now, and any that join later as they read.

    A Dask array stays one. Of a zarr array, only indexing may be left.
    """
    if not isinstance(array, da.Array):
        return _watched(array)
    layers = dict(array.dask.layers)
    for name, layer in layers.items():
        if name.startswith("original-"):  # where from_array and from_zarr keep what they got
            layers[name] = MaterializedLayer({key: _watched(own) for key, own in layer.items()})
    graph = HighLevelGraph(layers, array.dask.dependencies)
    return da.Array(graph, array.name, array.chunks, meta=array._meta)


def _watched(array: Any) -> Any:
    zarr = sys.modules.get("zarr")  # too slow to import just to ask
    if not (zarr and isinstance(array, zarr.Array) and hasattr(array.store, "root")):
        return array
    folder = array.store.root / array.path
    marker = folder / ("zarr.json" if array.metadata.zarr_format == 3 else ".zarray")
    if client := active_client():
        require_visible(client, LocalFileSystem(), str(marker), f"The zarr array {folder}")
    return _Watched(array, marker)


@dataclass(frozen=True)
class _Watched:
    array: Any
    marker: Path

    def __getitem__(self, key: Any) -> Any:
        if not self.marker.exists():
            raise FileNotFoundError(
                f"The zarr array {self.marker.parent} was deleted, or a worker cannot see it. "
                f"{SHARE_IT}"
            )
        return self.array[key]
