import gc
import json
import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import Client
from hypothesis import HealthCheck, settings
from moto.moto_api._internal import moto_api_backend
from moto.server import ThreadedMotoServer
from s3fs import S3FileSystem

from benchmarks import harness
from evdist.blocks import gather
from evdist.graph import coarsening, undirected
from tests import fits
from tests.helpers import Cluster, Steps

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
# Tests skip by whether this folder exists, and the user's own may hold only some of the sets.
harness.SHARED_DATA = harness.BESIDE_CLONE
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


@pytest.fixture
def s3(monkeypatch):
    """A server on loopback, and an environment that knows no other endpoint and no real key."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    for name in list(os.environ):
        if name.startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    settings = {
        "ENDPOINT_URL": endpoint,
        "ACCESS_KEY_ID": "dummy",
        "SECRET_ACCESS_KEY": "dummy",
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": os.devnull,
        "SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    S3FileSystem.clear_instance_cache()  # whose members know an earlier server
    yield S3FileSystem(endpoint_url=endpoint, skip_instance_cache=True, use_listings_cache=False)
    moto_api_backend.reset()  # all servers of a process share their buckets
    server.stop()


@pytest.fixture
def steps(monkeypatch):
    fits.shrink_blocks(monkeypatch)
    return Steps(monkeypatch)


@pytest.fixture
def in_blocks(monkeypatch):
    """Make a few thousand objects take the path that millions do."""
    monkeypatch.setattr(coarsening, "MOST_EDGES_AT_ONCE", 2**12)
    monkeypatch.setattr(coarsening, "PARTS", 2**6)
    monkeypatch.setattr(undirected, "BLOCK_EDGES", 2**14)
    monkeypatch.setattr(gather, "KEYED_ROWS", 900)


def pytest_collection_finish():
    """Scanning the imported libraries for cycles again and again takes a twentieth of a run."""
    gc.collect()
    gc.freeze()


def pytest_collection_modifyitems(items):
    """The quick tests start no cluster, server or notebook, and fit no public data set."""
    for item in items:
        costly = {"scheduler_address", "s3", "shared"} & set(getattr(item, "fixturenames", ()))
        if costly or item.path.parent.name in ("cluster", "deploy", "examples"):
            item.add_marker("slow")
