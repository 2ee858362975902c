import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

SHARED = Path(__file__).parents[2] / "shared"
READERS = {
    ".csv": pd.read_csv,
    ".json": lambda path: json.loads(path.read_text()),
    ".npz": np.load,
    ".parquet": pd.read_parquet,
}


@pytest.fixture(scope="session")
def shared():
    """Read a file such as "data/iris.csv" from ../shared, or skip the test if it is absent."""

    def read(name, **options):
        path = SHARED / name
        if not path.exists():
            pytest.skip(f"../shared/{name} is absent")
        return READERS[path.suffix](path, **options)

    return read


@pytest.fixture(scope="session")
def scheduler_address(tmp_path_factory):
    """A scheduler with two workers that were started apart, in a folder of their own."""
    with LocalCluster(n_workers=0, dashboard_address="127.0.0.1:0", host="127.0.0.1") as cluster:
        command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address]
        command += ["--nthreads=2", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
        folder = tmp_path_factory.mktemp("workers")
        workers = [
            subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) for _ in range(2)
        ]
        try:
            cluster.wait_for_workers(2, timeout=120)
            yield cluster.scheduler_address
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.fixture
def client(scheduler_address):
    """The default client, for one test."""
    with Client(scheduler_address) as client:
        yield client
