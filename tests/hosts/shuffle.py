"""shuffle.py SCHEDULER: a shuffle that waits for a line of input once half its rows are sent."""

import sys
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
from distributed import Client, Event
from numpy.testing import assert_array_equal

from evdist.blocks import Blocks, shuffle
from tests.cluster.waiting import until

N_BLOCKS, N_TARGETS = 6, 5


def main(scheduler):
    def parcel(rows, number):
        if number >= N_BLOCKS - 2:  # which leaves a worker free for the others
            Event("go on").wait()
        return rows % N_TARGETS, rows

    def has_begun(dask_scheduler):
        return bool(dask_scheduler.plugins["shuffle"].active_shuffles)

    rows = Blocks.from_dask(da.arange(60_000, chunks=60_000 // N_BLOCKS))
    arrived = shuffle(rows.map(parcel, rows.numbers()), N_TARGETS).field(0)
    with Client(scheduler) as client, ThreadPoolExecutor(1) as pool:
        running = pool.submit(arrived.gather)
        until(lambda: client.run_on_scheduler(has_begun), 120)
        print("halfway", flush=True)
        sys.stdin.readline()
        Event("go on").set()
        assert_array_equal(running.result(), np.arange(60_000).reshape(-1, N_TARGETS).T)
    print("delivered")


if __name__ == "__main__":
    main(sys.argv[1])
