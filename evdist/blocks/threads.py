"""Threads for a long task that runs alone."""

from collections.abc import Callable

import numpy as np

from evdist.blocks.core import in_threads
from evdist.blocks.scheduling import is_on_worker, thread_count
from evdist.compiled.jit import Array


def in_free_threads(work: Callable[[int, int], object], costs: Array, least: int) -> None:
    """``work(start, stop)`` for ranges of equal cost, one a thread, each of ``least`` or more.

    Item k costs ``costs[k + 1] - costs[k]``. A worker gives a task one thread, and so one range.
    """
    n_free = 1 if is_on_worker() else thread_count()
    count = max(min(n_free, int(costs[-1]) // least), 1)
    inner = np.searchsorted(costs, np.arange(1, count) * (costs[-1] / count))
    in_threads(work, np.diff([0, *inner, len(costs) - 1]).tolist())
