"""An example for SLURM, to copy and adapt. On a login node, with dask-jobqueue and cryptography:

python deploy/slurm.py POINTS.zarr PARTITION.zarr
"""

import argparse
from pathlib import Path

import dask
import zarr
from dask_jobqueue import SLURMCluster
from distributed import Client

import evdist


def slurm_cluster(**options) -> SLURMCluster:
    """A scheduler here, and no job yet. Options such as ``queue`` go to ``SLURMCluster``."""
    # Other users share these machines, and Dask's web pages show logs and tasks to anyone.
    with dask.config.set({"distributed.scheduler.http.routes": []}):
        return SLURMCluster(
            cores=8,
            processes=2,
            memory="32GiB",
            walltime="01:00:00",
            security=True,  # a new certificate, which jobs read from files that only you can
            shared_temp_directory=str(Path.home()),
            scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--no-dashboard", "--dashboard-address=127.0.0.1:0"],
            job_script_prologue=["export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'"],
            **options,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Fit ECM on four SLURM jobs.")
    parser.add_argument("points", help="a zarr array with a row for each object")
    parser.add_argument("partition", help="where to save the result")
    arguments = parser.parse_args()
    points = zarr.open_array(arguments.points, mode="r")
    with slurm_cluster() as cluster, Client(cluster):
        cluster.scale(jobs=4)
        evdist.save(evdist.ECM(random_state=0).fit(points).partition_, arguments.partition)
