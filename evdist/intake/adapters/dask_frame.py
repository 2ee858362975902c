"""Dask dataframes and series, in their partitions."""

from functools import partial
from operator import attrgetter
from typing import Any

import dask

from evdist.blocks import Blocks, RowIndex
from evdist.blocks.ordering import in_index_order, is_shuffled, unordered_error
from evdist.blocks.visibility import guarded_graph
from evdist.intake.parquet import read_in_batches
from evdist.intake.source import Source, is_instance
from evdist.intake.vectors import kept_in_arrow
from evdist.upstream import (
    draws_by_partition,
    index_by_partition,
    merges_by_partition,
    meta_of,
    parquet_reads,
)


def accepts(data: Any) -> bool:
    return is_instance(data, "dask.dataframe", "DataFrame", "Series")


def read(data: Any, name: str) -> Source:
    frame = _optimized(data.to_frame() if data.ndim == 1 else data)
    blocks = _partitions(frame, len(frame.columns))
    if is_shuffled(blocks.graph, frame.__dask_keys__()) or merges_by_partition(data):
        if not frame.known_divisions:
            raise unordered_error(name)
        blocks = blocks.map(partial(in_index_order, name))
    divisions = frame.divisions if frame.known_divisions else None
    indexes, alone = blocks.map(attrgetter("index"), width=1), partial(_index, data, blocks)
    index = RowIndex(indexes, meta_of(frame).index, divisions, without_columns=alone)
    row_shape = (len(frame.columns),) if data.ndim == 2 else ()
    described = row_shape, tuple(frame.dtypes), tuple(frame.columns)
    return Source(blocks, index, *described, in_arrow=partial(_in_arrow, data, blocks))


def _optimized(collection: Any) -> Any:
    # Tuning merges the partitions of a Parquet dataset when few of its columns are read. Rows that
    # are drawn at random follow the partitions, so those must be the ones that the user gets.
    if draws_by_partition(collection):
        return collection.optimize()
    with dask.config.set({"optimization.tune.active": False}):
        return collection.optimize()


def _partitions(collection: Any, width: int) -> Blocks:
    graph = guarded_graph(collection.__dask_graph__())
    return Blocks.from_keys(graph, collection.__dask_keys__(), width)


def _index(frame: Any, like: Blocks) -> Blocks | None:
    """Dask reads no column for it. After a shuffle it might then cut the rows in another way."""
    if (index := index_by_partition(frame)) is None:
        return None
    index = _optimized(index)
    return _partitions(index, 1) if index.npartitions == len(like.tasks) else None


def _in_arrow(frame: Any, like: Blocks) -> Blocks | None:
    """Dask's own read of Parquet makes a Python object of each vector, which doubles its time."""
    reads = parquet_reads(frame, kept_in_arrow, read_in_batches)
    if reads is None or len(reads) != len(like.tasks):
        return None
    return Blocks(reads, width=like.width, lazy=True).pinned("read")
