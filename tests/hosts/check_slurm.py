"""deploy/slurm.py on a real SLURM. .ci/slurm runs this, and the usual tests leave it out."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import zarr
from distributed import Client
from numpy.testing import assert_allclose

import evdist
from deploy.testbed import services
from deploy.testbed.hosts import Hosts, wait_until
from tests import fits
from tests.hosts import jobs

DEPLOY = Path(__file__).parents[2] / "deploy"
# Each job fills a node with two workers.
SMALL_JOB = {"cores": 2, "processes": 2, "memory": "4GiB"}
# A run that takes longer than this hangs.
PATIENCE = 900


@pytest.fixture
def hosts(tmp_path):
    hosts = Hosts(tmp_path)
    services.start_slurm(hosts)
    yield hosts
    hosts.stop()


def listed(states, run=subprocess.check_output):
    return run(["squeue", "--noheader", "--format=%i", f"--states={states}"], text=True).split()


def on_login_node(hosts):
    return lambda words, **options: subprocess.check_output(
        hosts.command("client", *words), timeout=PATIENCE, **options
    )


def test_the_script_submits_jobs_fits_and_leaves_none(hosts):
    run, home = on_login_node(hosts), hosts.shared
    zarr.create_array(home / "X.zarr", data=fits.X, chunks=(500, 2))
    options = [f"--{name}={value}" for name, value in (SMALL_JOB | {"jobs": 2}).items()]
    run([sys.executable, DEPLOY / "slurm.py", home / "X.zarr", home / "partition", *options])
    expected = evdist.ECM(random_state=0).fit(fits.X).partition_
    assert_allclose(evdist.load(home / "partition").compute().mass, expected.mass, atol=1e-6)
    assert len(listed("all", run)) == 2
    assert listed("PENDING,RUNNING", run) == []


def outlast_the_jobs(home):
    """What the login node runs. Halfway through every fit, all the jobs reach their time limit."""
    from deploy.slurm import keeping_jobs, slurm_cluster

    def expire():
        client.wait_for_workers(4)
        for job in listed("RUNNING"):
            subprocess.run(["scontrol", "update", f"JobId={job}", "TimeLimit=1"], check=True)
        wait_until(lambda: listed("COMPLETING,TIMEOUT"), "the time limit")

    data, alone, results = (f"{home}/{name}" for name in ("data", "alone", "results"))
    jobs.write_data(data)
    errors = jobs.side_by_side(jobs.every_fit(data, alone))
    with slurm_cluster(**SMALL_JOB) as cluster, Client(cluster) as client, keeping_jobs(cluster, 2):
        errors |= jobs.side_by_side(jobs.every_fit(data, results), expire)
    print(json.dumps(errors or jobs.differences(results, alone, jobs.CASES)))


def test_fits_end_rightly_although_their_jobs_reach_the_time_limit_halfway(hosts):
    run = on_login_node(hosts)
    assert json.loads(run([sys.executable, "-m", "tests.hosts.check_slurm", hosts.shared])) == {}
    assert len(listed("TIMEOUT", run)) == 2
    assert len(listed("all", run)) >= 3


if __name__ == "__main__":
    outlast_the_jobs(sys.argv[1])
