"""deploy/slurm.py with stand-ins for SLURM's commands. .ci/slurm runs it on the real ones."""

import os

import dask
import psutil
import pytest
import zarr
from distributed import Worker

from deploy import slurm
from tests.cluster.waiting import until
from tests.fits import X

# Jobs are numbered from 1, and the files "ended" and "failed" list those that have reached their
# time limit, and those that have failed.
COMMANDS = {
    "sbatch": "echo >> submitted; wc -l < submitted",
    "squeue": 'echo >> asked; case "$*" in *TIMEOUT*) cat ended;; *FAILED*) cat failed;; esac',
    "scancel": "",
}


@pytest.fixture
def loopback(tmp_path, monkeypatch):
    """Put the stand-ins on the PATH, and give the interface on which the scheduler listens."""
    for name, script in COMMANDS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\ncd '{tmp_path}'\n{script}\n")
        (tmp_path / name).chmod(0o700)
    for name in ("submitted", "asked", "ended", "failed"):
        (tmp_path / name).touch()
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(slurm, "POLL", 0.05)
    return next(name for name in psutil.net_if_addrs() if name.startswith("lo"))


def test_a_job_is_replaced_after_dask_has_dropped_it(tmp_path, loopback):
    def count(name):
        return len((tmp_path / name).read_text().splitlines())

    async def join_and_leave(name):
        quiet = {"dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
        async with Worker(cluster.scheduler_address, name=name, security=cluster.security, **quiet):
            pass

    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10ms"}),
        slurm.slurm_cluster(interface=loopback, processes=1) as cluster,
        slurm.keeping_jobs(cluster, 1),
    ):
        until(lambda: cluster.workers)
        asked = count("asked")
        until(lambda: count("asked") >= asked + 4)
        cluster.sync(join_and_leave, *cluster.workers)
        until(lambda: not cluster.workers)
        (tmp_path / "ended").write_text("1\n")
        until(lambda: [job.job_id for job in dict(cluster.workers).values()] == ["2"], 10)
        asked = count("asked")
        until(lambda: count("asked") >= asked + 4)
    assert count("submitted") == 2


@pytest.mark.parametrize("refused", [False, True])
def test_the_script_exits_once_all_jobs_have_failed(tmp_path, loopback, refused):
    (tmp_path / "failed").write_text("1\n2\n")
    if refused:
        (tmp_path / "sbatch").write_text("#!/bin/sh\nexit 1\n")
    points, partition = str(tmp_path / "X.zarr"), str(tmp_path / "partition")
    zarr.create_array(points, data=X)
    with pytest.raises(SystemExit, match="All jobs have failed"):
        slurm.main(points, partition, 2, interface=loopback)


def test_the_wait_goes_on_while_a_job_is_left(tmp_path, loopback):
    (tmp_path / "failed").write_text("1\n")
    (tmp_path / "sbatch").write_text(f"#!/bin/sh\nmkdir '{tmp_path}/first' && echo 1 || echo 2\n")
    with slurm.slurm_cluster(interface=loopback) as cluster, slurm.keeping_jobs(cluster, 2):
        until(lambda: len(cluster.workers) == 2)
        (tmp_path / "asked").write_text("")
        until(lambda: len((tmp_path / "asked").read_text()) >= 6)
