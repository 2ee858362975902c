"""Timing, reporting and small clusters, for every benchmark."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import dask
import pandas as pd
from dask.sizeof import sizeof
from dask.utils import format_bytes
from distributed import Client, LocalCluster, Worker
from distributed.shuffle._core import ShuffleRun

# The folder that `python -m benchmarks data` fills.
USER_DATA = Path(os.environ.get("EVDIST_DATA") or "~/.cache/evdist-data").expanduser().absolute()
BESIDE_CLONE = Path(__file__).parents[2] / "shared" / "data"
# Where the cases read the data sets. The texts' embeddings are in USER_DATA either way.
SHARED_DATA = BESIDE_CLONE if BESIDE_CLONE.exists() else USER_DATA


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def race(
    *jobs: Callable[[], object], rounds: int = 3, warm_up: bool = True, rest: float = 0
) -> list[float]:
    """The best time of each job. They take turns, so that a noisy spell slows them all.

    One library's idle threads spin for a while, and slow a very short job that follows. A ``rest``
    of so many seconds before each job lets them stop.
    """

    def rested(job: Callable[[], object]) -> float:
        time.sleep(rest)
        return seconds(job)

    times = [[rested(job) for job in jobs] for _ in range(rounds + warm_up)]
    return [min(own) for own in zip(*times[warm_up:], strict=True)]


def compare(what: str, ours: float, peer: str, theirs: float, at_most: float | None = None) -> None:
    """Print two times and their ratio, beside the target for that ratio if there is one."""
    ratio = ours / theirs
    verdict = "met" if at_most is not None and ratio <= at_most else "MISSED"
    target = "" if at_most is None else f"  (at most {at_most:.3g}×: {verdict})"
    note(what, f"{ours:8.3f} s = {ratio:6.3g}× {peer} ({theirs:.3f} s){target}")


def note(what: str, finding: str) -> None:
    print(f"  {what:<44}{finding}", flush=True)


def print_means(rows: list[dict], parts: dict[str, list[str]] | None = None) -> None:
    """Print the means over the seeds for each set, and then over some parts and all the sets."""
    means = pd.DataFrame(rows).groupby("set", sort=False).mean()
    for name, sets in {**(parts or {}), f"mean of {len(means)}": means.index}.items():
        if set(sets) <= set(means.index):
            means.loc[name] = means.loc[sets].mean()
    print(means.to_string(float_format="{:.3f}".format), flush=True)


@contextmanager
def local_cluster(memory_limit: str, n_workers: int = 2) -> Iterator[Client]:
    """Worker processes of one thread each, which log every transfer. Fails if one was killed."""
    with dask.config.set({"distributed.admin.low-level-log-length": None}):
        cluster = LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            memory_limit=memory_limit,
            dashboard_address=None,
            silence_logs=logging.ERROR,
        )
    with cluster, Client(cluster) as client:
        workers = set(client.nthreads())
        client.run(count_shuffled)
        yield client
        if set(client.nthreads()) != workers:
            raise RuntimeError(f"A worker was restarted: it outgrew {memory_limit}.")


@contextmanager
def limited_cluster(memory_limit: str) -> Iterator[Client]:
    """Two such workers, whose peak memory is printed at the end."""
    with local_cluster(memory_limit) as client:
        yield client
        peak = max(client.run(peak_memory).values())
        note(f"peak memory of a worker, limit {memory_limit}", format_bytes(peak))


def traffic(client: Client) -> tuple[int, int]:
    """The bytes that workers have sent so far: to each other, shuffles too, and to the client."""
    between, to_client = sum(client.run(_shuffled).values()), 0
    logs = client.run(_transfers)
    for receiver, n_bytes in chain.from_iterable(logs.values()):
        if receiver in logs:
            between += n_bytes
        else:
            to_client += n_bytes
    return between, to_client


def count_shuffled(dask_worker: Worker) -> None:
    """A peer-to-peer shuffle does not show in a worker's log of transfers."""
    send, dask_worker.shuffled_bytes = ShuffleRun.send, 0

    def counting(run: ShuffleRun, address: str, shards: list) -> object:
        if address != run.local_address:
            dask_worker.shuffled_bytes += sum(sizeof(part) for _, own in shards for _, part in own)
        return send(run, address, shards)

    ShuffleRun.send = counting


def _shuffled(dask_worker: Worker) -> int:
    return getattr(dask_worker, "shuffled_bytes", 0)


def _transfers(dask_worker: Worker) -> list[tuple[str | None, int]]:
    # "compressed" is what was written to the socket; "total" is only an estimate of the data.
    return [(entry["who"], entry["compressed"]) for entry in dask_worker.transfer_outgoing_log]


def peak_memory() -> int:
    """The most bytes that this process has had resident. Linux only."""
    # getrusage would also count what the parent held when it started this process.
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])
