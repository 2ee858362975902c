"""deploy/slurm.py with stand-ins for SLURM's commands. .ci/slurm runs it on the real ones."""

import os

import dask
import psutil
from distributed import Worker

from deploy import slurm
from tests.cluster.waiting import until

# Jobs are numbered from 1, and those in the file "ended" have reached their time limit.
COMMANDS = {
    "sbatch": "echo >> submitted; wc -l < submitted",
    "squeue": "echo >> asked; cat ended",
    "scancel": "",
}


def test_a_job_is_replaced_after_dask_has_dropped_it(tmp_path, monkeypatch):
    def count(name):
        return len((tmp_path / name).read_text().splitlines())

    async def join_and_leave(name):
        quiet = {"dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
        async with Worker(cluster.scheduler_address, name=name, security=cluster.security, **quiet):
            pass

    for name, script in COMMANDS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\ncd '{tmp_path}'\n{script}\n")
        (tmp_path / name).chmod(0o700)
    for name in ("submitted", "asked", "ended"):
        (tmp_path / name).touch()
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(slurm, "POLL", 0.05)
    loopback = next(name for name in psutil.net_if_addrs() if name.startswith("lo"))
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10ms"}),
        slurm.slurm_cluster(interface=loopback, processes=1) as cluster,
        slurm.keeping_jobs(cluster, 1),
    ):
        until(lambda: cluster.workers)
        asked = count("asked")
        until(lambda: count("asked") >= asked + 2)
        cluster.sync(join_and_leave, *cluster.workers)
        until(lambda: not cluster.workers)
        (tmp_path / "ended").write_text("1\n")
        until(lambda: [job.job_id for job in dict(cluster.workers).values()] == ["2"], 10)
        asked = count("asked")
        until(lambda: count("asked") >= asked + 2)
    assert count("submitted") == 2
