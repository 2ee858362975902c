"""Timing, reporting and small clusters, for every benchmark."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dask.utils import format_bytes
from distributed import Client, LocalCluster

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def race(*jobs: Callable[[], object], rounds: int = 3, warm_up: bool = True) -> list[float]:
    """The best time of each job. They take turns, so that a noisy spell slows them all."""
    times = [[seconds(job) for job in jobs] for _ in range(rounds + warm_up)]
    return [min(own) for own in zip(*times[warm_up:], strict=True)]


def compare(what: str, ours: float, peer: str, theirs: float, at_most: float | None = None) -> None:
    """Print two times and their ratio, beside the target for that ratio if there is one."""
    ratio = ours / theirs
    verdict = "met" if at_most is not None and ratio <= at_most else "MISSED"
    target = "" if at_most is None else f"  (at most {at_most:.3g}×: {verdict})"
    note(what, f"{ours:8.3f} s = {ratio:6.3g}× {peer} ({theirs:.3f} s){target}")


def note(what: str, finding: str) -> None:
    print(f"  {what:<44}{finding}", flush=True)


@contextmanager
def limited_cluster(memory_limit: str, n_workers: int = 2) -> Iterator[Client]:
    """Worker processes of one thread each. Prints their peak memory; fails if one was killed."""
    cluster = LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        memory_limit=memory_limit,
        dashboard_address=None,
        silence_logs=logging.ERROR,
    )
    with cluster, Client(cluster) as client:
        workers = set(client.nthreads())
        yield client
        if set(client.nthreads()) != workers:
            raise RuntimeError(f"A worker was restarted: it outgrew {memory_limit}.")
        peak = max(client.run(peak_memory).values())
        note(f"peak memory of a worker, limit {memory_limit}", format_bytes(peak))


def peak_memory() -> int:
    """The most bytes that this process has had resident. Linux only."""
    # getrusage would also count what the parent held when it started this process.
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])
