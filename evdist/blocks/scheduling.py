"""Where a task graph runs, and how large an array may be."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.system import CPU_COUNT
from dask.task_spec import Task
from dask.utils import format_bytes, parse_bytes

from evdist.blocks.cleanup import dropping_futures
from evdist.blocks.compilation import follow_compilation, forget_busy_workers
from evdist.blocks.workers import naming_refusals, require_evdist
from evdist.upstream import forget_dask_threads

if TYPE_CHECKING:
    from distributed import Client

Graph = Mapping[Any, Any]
_local = threading.local()
_INHERITED: WeakSet[Client] = WeakSet()


class Unfused(Task):
    """Dask's optimiser leaves this task its key."""

    __slots__ = ()
    block_fusion = True


def active_client(*, wait: bool = False) -> Client | None:
    """The client that Dask would compute on, unless this code is itself one of its tasks.

    ``wait`` until it has a worker, before sending it any work.
    """
    import distributed  # slow to import

    owner = None if is_on_worker() else getattr(get_scheduler(), "__self__", None)
    if not isinstance(owner, distributed.Client) or owner in _INHERITED:
        return None
    require_evdist(owner, wait=wait)
    follow_compilation(owner)
    return owner


def is_on_worker() -> bool:
    """Whether this code is a task of a cluster. A worker has imported distributed already."""
    try:
        return "distributed" in sys.modules and sys.modules["distributed"].get_worker() is not None
    except ValueError:
        return False


def thread_count() -> int:
    """The threads that Dask may use in this process."""
    return dask.config.get("num_workers", None) or CPU_COUNT


def run(graph: Graph, keys: list[Hashable], *, here: bool) -> list[Any]:
    """Compute keys, on this process's threads if ``here`` and otherwise as Dask is set up."""
    if here:
        return list(dask.threaded.get(dict(graph), keys))
    client = active_client(wait=True)
    get = client.get if client else get_scheduler()
    if get is None or any(getattr(get, "__self__", None) is other for other in _INHERITED):
        get = dask.threaded.get
    try:
        with dropping_futures(), naming_refusals():
            return list(get(dict(graph), keys))
    finally:
        forget_busy_workers()


def run_alone(tasks: Sequence[Any]) -> Iterator[Any]:
    """Compute tasks that need no others, here. A scheduler would add a tenth to a quick pass."""
    if len(tasks) == 1:
        return iter([tasks[0]({})])
    return _pool().map(lambda task: task({}), tasks)


def _pool() -> ThreadPoolExecutor:
    """The calling thread's own, as a task may run others."""
    count = thread_count()
    if getattr(_local, "count", None) != count:
        _local.count, _local.pool = count, ThreadPoolExecutor(count)
    return _local.pool


def _forget_threads() -> None:
    """A forked child has none of its parent's threads: those of pools, or that of a client."""
    vars(_local).clear()
    _INHERITED.update(forget_dask_threads())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


def array_limit() -> int:
    return parse_bytes(dask.config.get("evdist.array-limit", "8 GiB"))


def refuse_if_huge(n_bytes: float, what: str, remedy: str) -> None:
    """Raise before an array, or all that a step holds at once, passes ``evdist.array-limit``."""
    if n_bytes > (limit := array_limit()):
        raise ValueError(
            f"{what} would take {format_bytes(int(n_bytes))}, and the limit is "
            f"{format_bytes(limit)} (the Dask setting 'evdist.array-limit'). {remedy}"
        )
