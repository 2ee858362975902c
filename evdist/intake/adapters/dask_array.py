"""Dask arrays, in their chunks of rows."""

from typing import Any

import dask.array as da
from dask.highlevelgraph import MaterializedLayer

from evdist.blocks import Blocks
from evdist.blocks.ordering import is_shuffled, unordered_error
from evdist.blocks.visibility import guarded
from evdist.intake.source import Source, of_array


def accepts(data: Any) -> bool:
    return isinstance(data, da.Array)


def read(data: Any, name: str) -> Source:
    # An array that comes from a dataframe holds all of that frame's tasks in one layer.
    for layer_name, layer in data.dask.layers.items():
        if isinstance(layer, MaterializedLayer):
            outputs = (key for key in layer if isinstance(key, tuple) and key[0] == layer_name)
            if is_shuffled(layer, outputs):
                raise unordered_error(name)
    return of_array(guarded(data), name, lambda own: Blocks.from_dask(own).measured())
