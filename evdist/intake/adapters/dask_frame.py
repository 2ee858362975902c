"""Dask dataframes and series, in their partitions."""

from functools import partial
from operator import attrgetter
from typing import Any

import dask

from evdist.blocks import Blocks, RowIndex
from evdist.blocks.ordering import ordered_graph
from evdist.blocks.visibility import guarded_graph
from evdist.intake.source import Source, is_instance
from evdist.upstream import index_by_partition, meta_of


def accepts(data: Any) -> bool:
    return is_instance(data, "dask.dataframe", "DataFrame", "Series")


def read(data: Any, name: str) -> Source:
    frame = data.to_frame() if data.ndim == 1 else data
    frame = _optimized(frame)
    blocks = _partitions(frame, len(frame.columns))
    divisions = frame.divisions if frame.known_divisions else None
    indexes, alone = blocks.map(attrgetter("index"), width=1), partial(_index, data, blocks)
    index = RowIndex(indexes, meta_of(frame).index, divisions, without_columns=alone)
    row_shape = (len(frame.columns),) if data.ndim == 2 else ()
    return Source(blocks, index, row_shape, tuple(frame.dtypes), tuple(frame.columns))


def _optimized(collection: Any) -> Any:
    # Tuning merges the partitions of a Parquet dataset when few of its columns are read.
    with dask.config.set({"optimization.tune.active": False}):
        return collection.optimize()


def _partitions(collection: Any, width: int) -> Blocks:
    graph = guarded_graph(ordered_graph(collection.__dask_graph__()))
    return Blocks.from_keys(graph, collection.__dask_keys__(), width)


def _index(frame: Any, like: Blocks) -> Blocks | None:
    """Dask reads no column for it. After a shuffle it might then cut the rows in another way."""
    if (index := index_by_partition(frame)) is None:
        return None
    index = _optimized(index)
    return _partitions(index, 1) if index.npartitions == len(like.tasks) else None
