"""Threads for a long task that runs alone."""

import sys
from collections.abc import Callable

import dask
import numpy as np
from dask.system import CPU_COUNT

from evdist.blocks.core import in_threads
from evdist.compiled.jit import Array


def in_free_threads(work: Callable[[int, int], object], costs: Array, least: int) -> None:
    """``work(start, stop)`` for ranges of equal cost, one a thread, each of ``least`` or more.

    Item k costs ``costs[k + 1] - costs[k]``. A worker gives a task one thread, and so one range.
    """
    count = max(min(_free_threads(), int(costs[-1]) // least), 1)
    inner = np.searchsorted(costs, np.arange(1, count) * (costs[-1] / count))
    in_threads(work, np.diff([0, *inner, len(costs) - 1]).tolist())


def _free_threads() -> int:
    if distributed := sys.modules.get("distributed"):  # a worker has imported it
        try:
            distributed.get_worker()
        except ValueError:
            pass
        else:
            return 1
    return dask.config.get("num_workers", None) or CPU_COUNT
