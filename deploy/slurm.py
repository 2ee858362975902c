"""An example for SLURM, to copy and adapt. On a login node, with dask-jobqueue and cryptography:

python deploy/slurm.py POINTS.zarr PARTITION.zarr
"""

import argparse
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dask
import zarr
from dask_jobqueue import SLURMCluster
from distributed import Client, Status

import evdist

JOB = {"cores": 8, "processes": 2, "memory": "32GiB", "walltime": "01:00:00"}
# Jobs that SLURM has ended through no fault of theirs.
CUT_SHORT = "TIMEOUT,PREEMPTED,NODE_FAIL"
# Any other end. A job is also of no use if it is complete before the fit.
FAILED = "FAILED,OUT_OF_MEMORY,BOOT_FAIL,DEADLINE,CANCELLED,COMPLETED"
# Seconds between two questions to SLURM's controller, which all users share.
POLL = 20


def slurm_cluster(**options) -> SLURMCluster:
    """A scheduler here, and no job yet. Options such as ``queue`` go to ``SLURMCluster``."""
    # Other users share these machines, and Dask's web pages show logs and tasks to anyone.
    with dask.config.set({"distributed.scheduler.http.routes": []}):
        return SLURMCluster(
            security=True,  # a new certificate, which jobs read from files that only you can
            shared_temp_directory=str(Path.home()),
            scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--no-dashboard", "--dashboard-address=127.0.0.1:0"],
            job_script_prologue=["export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'"],
            **JOB | options,
        )


def jobs_in(states: str) -> list[str]:
    """The ids of your jobs in these states. SLURM lists a job for five minutes after its end."""
    command = ["squeue", "--me", "--noheader", "--format=%i", f"--states={states}"]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.split()


@contextmanager
def keeping_jobs(cluster: SLURMCluster, n_jobs: int) -> Iterator[None]:
    """Submit so many jobs, and another for each that reaches its time limit.

    Neither ``scale`` nor ``adapt`` replaces such a job, so a fit that outlasted them would wait for
    ever. A job that fails is not replaced, as the next would fail too. Once all have failed, the
    program exits. Call this from the main thread, which a signal then wakes from its wait.
    """

    def give_up(*_) -> None:
        sys.exit("All jobs have failed. Their slurm-*.out, or sbatch's error above, says why.")

    def replace_jobs() -> None:
        # Dask forgets a job of one process 15 s after its worker, perhaps before SLURM is asked.
        ids: dict[str, str | None] = {}
        failed: set[str | None] = {None}  # a job that sbatch has refused has no id
        while not done.wait(POLL):
            ids |= {name: job.job_id for name, job in dict(cluster.workers).items()}
            ended = jobs_in(CUT_SHORT)
            if names := [name for name, job_id in ids.items() if job_id in ended]:
                ids = {name: job_id for name, job_id in ids.items() if name not in names}
                cluster.sync(cluster.scale_down, names)
                cluster.scale(jobs=n_jobs)
                continue
            failed.update(jobs_in(FAILED))
            if ids and failed.issuperset(ids.values()) and not done.is_set():
                for job in dict(cluster.workers).values():
                    job.status = Status.failed  # or Dask's close would fail on a refused job
                return signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    earlier = signal.signal(signal.SIGUSR1, give_up)
    done, watcher = threading.Event(), threading.Thread(target=replace_jobs)
    cluster.scale(jobs=n_jobs)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
        signal.signal(signal.SIGUSR1, earlier)


def read_arguments() -> dict:
    parser = argparse.ArgumentParser(description="Fit ECM on some SLURM jobs.")
    parser.add_argument("points", help="a zarr array with a row for each object")
    parser.add_argument("partition", help="where to save the result")
    parser.add_argument("--jobs", type=int, default=4, help="(default: 4)")
    for name, value in JOB.items():
        text = f"of each job (default: {value})"
        parser.add_argument(f"--{name}", type=type(value), default=value, help=text)
    parser.add_argument("--queue", help="SLURM's partition")
    return vars(parser.parse_args())


def main(points: str, partition: str, jobs: int, **options) -> None:
    X = zarr.open_array(Path(points).resolve() if "://" not in points else points, mode="r")
    with slurm_cluster(**options) as cluster, Client(cluster), keeping_jobs(cluster, jobs):
        evdist.save(evdist.ECM(random_state=0).fit(X).partition_, partition)


if __name__ == "__main__":
    main(**read_arguments())
