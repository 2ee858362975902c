"""An example for SLURM, to copy and adapt. On a login node, with dask-jobqueue and cryptography:

python deploy/slurm.py POINTS.zarr PARTITION.zarr
"""

import argparse
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dask
import zarr
from dask_jobqueue import SLURMCluster
from distributed import Client

import evdist

JOB = {"cores": 8, "processes": 2, "memory": "32GiB", "walltime": "01:00:00"}
# Jobs that SLURM has ended through no fault of theirs. It lists them for five minutes.
CUT_SHORT = ["squeue", "--me", "--noheader", "--format=%i", "--states=TIMEOUT,PREEMPTED,NODE_FAIL"]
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


@contextmanager
def keeping_jobs(cluster: SLURMCluster, n_jobs: int) -> Iterator[None]:
    """Submit so many jobs, and another for each that reaches its time limit.

    Neither ``scale`` nor ``adapt`` replaces such a job, so a fit that outlasted them would wait for
    ever. A job that fails is not replaced, as the next would fail too.
    """

    def replace_jobs() -> None:
        # Dask forgets a job of one process 15 s after its worker, perhaps before SLURM is asked.
        ids: dict[str, str] = {}
        while not done.wait(POLL):
            ids |= {name: job.job_id for name, job in dict(cluster.workers).items()}
            ended = subprocess.run(CUT_SHORT, stdout=subprocess.PIPE, text=True).stdout.split()
            if names := [name for name, job_id in ids.items() if job_id in ended]:
                ids = {name: job_id for name, job_id in ids.items() if name not in names}
                cluster.sync(cluster.scale_down, names)
                cluster.scale(jobs=n_jobs)

    done, watcher = threading.Event(), threading.Thread(target=replace_jobs)
    cluster.scale(jobs=n_jobs)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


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
