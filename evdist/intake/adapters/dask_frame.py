"""Dask dataframes and series, in their partitions."""

from operator import attrgetter
from typing import Any

import dask

from evdist.blocks import Blocks, RowIndex
from evdist.blocks.ordering import ordered_graph
from evdist.blocks.visibility import guarded_graph
from evdist.intake.source import Source, is_instance
from evdist.upstream import meta_of


def accepts(data: Any) -> bool:
    return is_instance(data, "dask.dataframe", "DataFrame", "Series")


def read(data: Any, name: str) -> Source:
    frame = data.to_frame() if data.ndim == 1 else data
    # Tuning merges the partitions of a Parquet dataset when few of its columns are read.
    with dask.config.set({"optimization.tune.active": False}):
        frame = frame.optimize()
    graph = guarded_graph(ordered_graph(frame.__dask_graph__()))
    blocks = Blocks.from_keys(graph, frame.__dask_keys__(), len(frame.columns))
    divisions = frame.divisions if frame.known_divisions else None
    index = RowIndex(blocks.map(attrgetter("index"), width=1), meta_of(frame).index, divisions)
    row_shape = (len(frame.columns),) if data.ndim == 2 else ()
    return Source(blocks, index, row_shape, tuple(frame.dtypes), tuple(frame.columns))
