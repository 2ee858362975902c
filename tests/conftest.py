import json
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import Client
from hypothesis import HealthCheck, settings

from tests.helpers import Cluster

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


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_works():
    """A shell starts background jobs with SIGINT ignored, and some tests send it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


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
    with Cluster(tmp_path_factory.mktemp("workers")) as cluster:
        cluster.add_workers(2)
        yield cluster.scheduler_address


@pytest.fixture
def client(scheduler_address):
    """The default client, for one test."""
    with Client(scheduler_address) as client:
        yield client
