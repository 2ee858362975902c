"""A user's table with a partition's results beside it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from evdist.belief import reports
from evdist.belief.rows import MassRows
from evdist.blocks.index import NamedGraph
from evdist.intake import read_rows
from evdist.intake.adapters import arrow_frame
from evdist.intake.alignment import paired_lengths
from evdist.intake.vectors import vectors_in
from evdist.upstream import meta_of


def attach(rows: MassRows, table: Any) -> Any:
    source = read_rows(table, "table")
    if source.names is None:
        raise TypeError(
            "table must be a dataframe of pandas, Dask, polars or pyarrow; got "
            f"{type(table).__name__}. Give an array's columns names first."
        )
    own, lengths = paired_lengths(source.index, rows.index, "table", "the partition")
    if not (rows.lazy or source.blocks.lazy) and arrow_frame.accepts(table):
        return arrow_frame.with_columns(table, reports.to_frame(rows), free_names)

    build = partial(_without_index, reports.frame_builder(rows))
    results = replace(reports.verdict_blocks(rows), known_lengths=lengths).map(build)
    frames, index = replace(source.blocks, known_lengths=own), source.index.with_lengths(own)
    if frames.lazy:
        results = (results if rows.lazy else results.in_memory()).align(own)
    else:
        frames, index = frames.align(lengths), index.following(results)
    no_rows = meta_of(table) if frames.lazy else frames.take(range(0)).compute()
    empty = _beside(pd.DataFrame(no_rows), build(reports.NO_VERDICTS))
    joined = index.frame(frames.map(_beside, results), _with_index, empty)
    if isinstance(joined, pd.DataFrame) or not (vectors := vectors_in(source)):
        return joined
    examples = {
        joined.columns[at]: np.zeros(1, own.dtype)
        for at, own in vectors.items()
        if joined.dtypes.iloc[at] == np.dtype(object)
    }
    writable = _frame_with_vectors()(joined.expr)
    vars(writable)["_examples"] = examples
    return writable


def free_names(names: Sequence[Any], results: Sequence[str]) -> list[Any]:
    """The user's names, with "input_" before any that a column of the results has."""
    taken, renamed = {*results, *names}, []
    for name in names:
        new = name
        while new in results or (new != name and new in taken):
            new = f"input_{new}"
        taken.add(new)
        renamed.append(new)
    return renamed


def _without_index(build: Any, columns: Any) -> pd.DataFrame:
    return build(columns, pd.RangeIndex(len(columns[0])))


def _beside(frame: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    frame = frame.set_axis(free_names(list(frame.columns), list(results.columns)), axis=1)
    return frame.assign(**{name: column.array for name, column in results.items()})


def _with_index(frame: pd.DataFrame, index: pd.Index) -> pd.DataFrame:
    return frame.set_axis(index)


@cache
def _frame_with_vectors() -> Any:
    import dask.dataframe as dd  # takes a third of a second
    from dask.dataframe.utils import meta_nonempty

    class DataFrame(dd.DataFrame):
        """Dask cannot tell the Parquet type of a column of arrays, unless it sees an example."""

        def to_parquet(self, *arguments: Any, **options: Any) -> Any:
            frame, row = self.optimize(), meta_nonempty(meta_of(self)).iloc[:1].copy()
            for name in self._examples.keys() & set(row.columns):
                row[name] = [self._examples[name]]
            # The example must reach nothing but the writer: Dask may take it for a partition.
            graph, keys = NamedGraph(frame.__dask_graph__()), frame.__dask_keys__()
            shown = dd.from_graph(graph, row, frame.divisions, keys, "evdist")
            return shown.to_parquet(*arguments, **options)

        def __reduce__(self) -> Any:
            return dd.DataFrame, (self.expr,)

    return DataFrame
