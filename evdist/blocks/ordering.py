"""One order of rows for a shuffled Dask dataframe, however often it is computed.

Without a client, Dask shuffles through files to which its tasks append as they finish. Here each
row is written with the number of its partition, and sorted by that when it is read. That is also
the order which a cluster's shuffle gives.
"""

import sys
from typing import Any

import dask.array as da
import pandas as pd
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from evdist.blocks.scheduling import Graph
from evdist.upstream import SHUFFLE_WRITE, meta_of

_SOURCE = "__evdist_source_partition__"


def ordered_graph(graph: Graph) -> Graph:
    shuffle = sys.modules.get("dask.dataframe.shuffle")  # too slow to import just to ask
    changed: dict[Any, Any] = {}
    for key, task in graph.items() if shuffle else ():
        if not (shuffle and type(task) is tuple and task and isinstance(key, tuple)):
            continue
        if task[0] is shuffle.collect:
            changed[key] = (_sorted_by_source, task)
        elif str(key[0]).startswith(SHUFFLE_WRITE):
            write, frame, *rest = task
            changed[key] = (write, (_with_source, frame, key[1]), *rest)
    return {**graph, **changed} if changed else graph


def ordered_array(array: da.Array) -> da.Array:
    """The same for an array that comes from a dataframe."""
    layers = dict(array.dask.layers)
    for name, layer in layers.items():
        if isinstance(layer, MaterializedLayer) and (graph := ordered_graph(layer)) is not layer:
            layers[name] = MaterializedLayer(graph)
    return with_layers(array, layers)


def with_layers(array: da.Array, layers: dict[str, Any]) -> da.Array:
    """The array with some of its layers replaced, or itself if none is."""
    if all(layers[name] is layer for name, layer in array.dask.layers.items()):
        return array
    graph = HighLevelGraph(layers, array.dask.dependencies)
    return da.Array(graph, array.name, array.chunks, meta=meta_of(array))


def is_shuffled(graph: Graph) -> bool:
    return any(isinstance(key, tuple) and str(key[0]).startswith(SHUFFLE_WRITE) for key in graph)


def _with_source(frame: pd.DataFrame, number: int) -> pd.DataFrame:
    frame, depth = frame.copy(deep=False), frame.columns.nlevels
    frame[_SOURCE if depth == 1 else (_SOURCE,) * depth] = number
    return frame


def _sorted_by_source(frame: pd.DataFrame) -> pd.DataFrame:
    if _SOURCE not in frame:  # no row came here
        return frame
    frame = frame.iloc[frame.iloc[:, -1].to_numpy().argsort(kind="stable"), :-1]
    if frame.columns.nlevels > 1:
        return frame.set_axis(frame.columns.remove_unused_levels(), axis=1)
    return frame.set_axis(frame.columns.infer_objects(), axis=1)  # our name made them objects
