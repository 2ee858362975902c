"""Rows that Dask puts in another order each time that it computes them.

A shuffle through files gives rows in the order in which its tasks happen to end. Any shuffle's
order also follows the partitions, which Dask cuts anew for each choice of columns. Results in the
order of one computation would then be paired with the wrong rows of the next.
"""

import re
from collections.abc import Hashable, Iterable

import pandas as pd
from dask.task_spec import Task

from evdist.blocks.scheduling import Graph
from evdist.upstream import REORDERING_TASKS, as_tasks

_PERSIST = (
    "so Dask may give its rows in another order each time, and they would meet the wrong labels. "
    "Call persist() on the whole dataframe, or write it to Parquet and read that, and take all "
    "its columns from there."
)


def is_shuffled(graph: Graph, keys: Iterable[Hashable]) -> bool:
    """Whether a dataframe's shuffle or join leads to these keys, other than one checked before."""
    shuffles = {key for key in graph if re.match(REORDERING_TASKS, _name(key))}
    if not shuffles:
        return False
    tasks, seen, waiting = as_tasks(dict(graph)), set[Hashable](), list(keys)
    while waiting:
        key = waiting.pop()
        if key in tasks and key not in seen and not _name(key).startswith("evdist-"):
            seen.add(key)
            waiting += getattr(tasks[key], "dependencies", ())
    # What is persisted keeps its shuffle's key, but is no task any more.
    return any(isinstance(tasks[key], Task) for key in seen & shuffles)


def unordered_error(name: str) -> ValueError:
    return ValueError(f"{name} comes from a merge, a groupby, a sort or a shuffle, {_PERSIST}")


def in_index_order(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    """A partition of a frame that is sorted by its index, which fixes the order but for ties."""
    if not (frame.index.is_unique and frame.index.is_monotonic_increasing):
        raise ValueError(f"{name} is yet to be sorted by an index that repeats, {_PERSIST}")
    return frame


def _name(key: Hashable) -> str:
    return str(key[0] if isinstance(key, tuple) else key)
