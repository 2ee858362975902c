"""A cluster on this machine whose scheduler has a process of its own, and what it has done."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from distributed import Client, SchedulerPlugin

from benchmarks.harness import count_shuffled, traffic

ENVIRONMENT = {
    "DASK_DISTRIBUTED__ADMIN__LOW_LEVEL_LOG_LENGTH": "None",  # every transfer
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class Counts(NamedTuple):
    """``scheduler`` is its processor time."""

    tasks: int
    between_workers: int
    scheduler: float
    seconds: float

    def __sub__(self, earlier):
        return Counts(*(now - then for now, then in zip(self, earlier, strict=True)))


class _Tally(SchedulerPlugin):
    name, tasks = "tally", 0

    def transition(self, key, start, finish, *_, **__):
        self.tasks += (start, finish) == ("processing", "memory")


def _tallied(dask_scheduler):
    return dask_scheduler.plugins[_Tally.name].tasks, time.process_time()


class Cluster:
    """Workers have one thread and a folder each, and nothing restarts one that is killed."""

    def __init__(self, stack: ExitStack, memory_limit: str):
        self.memory_limit = memory_limit
        self.stack, self.folder = stack, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.file = self.folder / "scheduler.json"
        self._start("scheduler", "--port=0")
        self.client = stack.enter_context(Client(scheduler_file=self.file))
        self.client.register_plugin(_Tally())

    def scale_up(self, n_workers: int) -> None:
        known = set(self.client.nthreads())
        for _ in range(n_workers - len(known)):
            options = "--nthreads=1", "--no-nanny", f"--memory-limit={self.memory_limit}"
            self._start(
                "worker", *options, f"--local-directory={tempfile.mkdtemp(dir=self.folder)}"
            )
        self.client.wait_for_workers(n_workers, timeout=300)
        self.client.run(count_shuffled, workers=list(set(self.client.nthreads()) - known))

    def counts(self) -> Counts:
        tasks, scheduler = self.client.run_on_scheduler(_tallied)
        return Counts(tasks, traffic(self.client)[0], scheduler, time.perf_counter())

    def _start(self, *arguments: str) -> None:
        command = [sys.executable, "-m", "dask", *arguments, f"--scheduler-file={self.file}"]
        command += ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        root, environment = Path(__file__).parents[1], os.environ | ENVIRONMENT
        process = subprocess.Popen(command, cwd=root, env=environment, stderr=subprocess.DEVNULL)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)


@contextmanager
def cluster_of(n_workers: int, memory_limit: str = "2GiB") -> Iterator[Cluster]:
    with ExitStack() as stack:
        cluster = Cluster(stack, memory_limit)
        cluster.scale_up(n_workers)
        yield cluster
