"""Workers that start cold compile a kernel at the same time as whoever first calls it."""

import socket
import sys
from importlib import import_module

import dask.array as da
import numba
import numpy as np
import pytest
from distributed import Client, Event

from evdist.blocks import Blocks, Progress, compilation, compile_ahead
from evdist.blocks.scheduling import active_client
from tests.cluster.waiting import until
from tests.helpers import Cluster

KERNELS = """
from distributed import Event
from numba.extending import overload
from evdist.compiled.jit import kernel

@kernel
def on_client(x):
    return x + 1

@kernel
def on_worker(x):
    return x + 2

@kernel
def later(x):
    return x[0, 0]

@kernel
def unused(x):
    return x + 4

def pause():
    pass

@overload(pause)
def _pause():
    Event("seen").wait(60)
    return lambda: None

@kernel
def slow(x):
    pause()
    return x

def call(name, x):
    return globals()[name](x)

def call_later(block):
    return later(block)
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Three workers, and a module of kernels that no process has compiled."""
    folder = tmp_path_factory.mktemp("cold")
    (folder / "cold_kernels.py").write_text(KERNELS)
    with Cluster(folder) as cluster, pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setattr(numba.config, "CACHE_DIR", "")
        cluster.add_workers(3, NUMBA_CACHE_DIR=str(folder / "unshared"))
        yield cluster
    sys.modules.pop("cold_kernels", None)


@pytest.fixture
def hosts(cluster):
    """Each worker's host, with a client open."""

    def move(host):
        socket.gethostname = lambda: host

    with Client(cluster) as client:
        hosts = dict(zip(sorted(client.nthreads()), "aab", strict=True))
        for worker, host in hosts.items():
            client.run(move, host, workers=[worker])
        active_client()
        yield hosts


def hosts_with(name, hosts):
    def has():
        return bool(getattr(import_module("cold_kernels"), name).signatures)

    return sorted(hosts[worker] for worker, found in active_client().run(has).items() if found)


def test_each_other_host_compiles_what_one_process_calls_and_nothing_else(hosts):
    kernels = import_module("cold_kernels")
    assert kernels.on_client(1) == 2
    until(lambda: hosts_with("on_client", hosts) == ["a", "b"])

    task = active_client().submit(kernels.call, "on_worker", 1, workers=[min(hosts)])
    assert task.result() == 3
    until(lambda: hosts_with("on_worker", hosts) == ["a", "b"])

    compile_ahead(Blocks.from_dask(da.ones((4, 2))), kernels.call_later, np.float32)
    until(lambda: hosts_with("later", hosts) == ["a", "b"])
    assert hosts_with("unused", hosts) == []
    assert kernels.on_worker.signatures == kernels.later.signatures == []


def test_the_bar_says_that_a_worker_is_compiling(hosts, capsys):
    with Progress("Fit", True) as progress:
        progress.show("sampling")
        task = active_client().submit(import_module("cold_kernels").call, "slow", 1)
        until(lambda: "sampling, compiling" in capsys.readouterr().err)
        Event("seen").set()
        assert task.result() == 1
        until(lambda: not compilation.is_compiling())
