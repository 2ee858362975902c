"""A user's table with a partition's results beside it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from evdist.belief import reports
from evdist.belief.rows import MassRows
from evdist.blocks import Blocks, RowIndex
from evdist.intake import read_rows
from evdist.intake.adapters import arrow_frame
from evdist.intake.alignment import paired_lengths
from evdist.upstream import meta_of


def attach(rows: MassRows, table: Any) -> Any:
    build = reports.frame_builder(rows)
    results = reports.verdict_blocks(rows).map(build)
    return attach_columns(table, results, build(reports.NO_VERDICTS), rows.index, "the partition")


def attach_columns(
    table: Any, results: Blocks, no_results: pd.DataFrame, of_results: RowIndex, whose: str
) -> Any:
    """The table with blocks of frames beside it, which are like ``no_results``."""
    source = read_rows(table, "table")
    if source.names is None:
        raise TypeError(
            "table must be a dataframe of pandas, Dask, polars or pyarrow; got "
            f"{type(table).__name__}. Give an array's columns names first."
        )
    own, lengths = paired_lengths(source.index, of_results, "table", whose)
    if not (results.lazy or source.blocks.lazy) and arrow_frame.accepts(table):
        return arrow_frame.with_columns(table, results.compute(), free_names)

    results = replace(results, known_lengths=lengths)
    frames, index = replace(source.blocks, known_lengths=own), source.index.with_lengths(own)
    if frames.lazy:
        results = (results if results.lazy else results.in_memory()).align(own)
    else:
        frames, index = frames.align(lengths), index.following(results)
    no_rows = meta_of(table) if frames.lazy else frames.take(range(0)).compute()
    empty = _beside(pd.DataFrame(no_rows), no_results)
    joined = index.frame(frames.map(_beside, results), pd.DataFrame.set_axis, empty)
    if isinstance(joined, pd.DataFrame):
        return joined
    from evdist.belief.writable_frame import WritableFrame  # dask.dataframe is slow to import

    return WritableFrame(joined.expr)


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


def with_free_index(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with its index named so that it can be written as columns beside the others."""
    names = frame.index.names
    free = iter(free_names([name for name in names if name is not None], list(frame.columns)))
    return frame.rename_axis([name if name is None else next(free) for name in names])


def _beside(frame: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    frame = frame.set_axis(free_names(list(frame.columns), list(results.columns)), axis=1)
    return frame.assign(**{name: column.array for name, column in results.items()})
