"""A lost worker costs its share of one step. These tests count the tasks that are done again."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, SchedulerPlugin
from numpy.testing import assert_allclose, assert_array_equal

from evdist.blocks import Blocks, copier
from evdist.blocks.copies import is_kept_twice
from tests import fits
from tests.cluster.waiting import until
from tests.fits import answer, fit
from tests.helpers import Cluster

pytestmark = pytest.mark.filterwarnings(fits.UNCONVERGED)

# The function that a sweep applies to each block.
SWEEPS = {
    "GraphClustering": "_pool",
    "EKNNClus": "_sweep_block",
    "GraphClassifier": "_step",
    "EKNNClassifier": "error",
    "EVCLUS-pairs": "_move",
}


class Runs(SchedulerPlugin):
    def __init__(self, cluster):
        self.counts = Counter()
        cluster.scheduler.add_plugin(self)

    def transition(self, key, start, finish, *_, **__):
        self.counts[key] += (start, finish) == ("processing", "memory")

    def repeated(self):
        return [key for key, count in dict(self.counts).items() if count > 1]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("copies")) as cluster:
        yield cluster


def fill(cluster, n_workers):
    cluster.add_workers(n_workers - len(cluster.children))


def copies(client, blocks, expected):
    """How many workers have each block, once they have had time to copy or drop it."""
    for _ in range(100):
        holders = client.who_has(list(blocks.graph.values()))
        if (counts := set(map(len, holders.values()))) == {expected}:
            break
        time.sleep(0.05)
    return counts


def release_all_but(blocks, client):
    """Wait until the scheduler and the copier have seen that the client wants only these."""
    name, keys = client.id, set(blocks.graph)

    def released(dask_scheduler):
        dask_scheduler.periodic_callbacks[copier.NAME].callback()
        return {task.key for task in dask_scheduler.clients[name].wants_what} <= keys

    deadline = time.monotonic() + 30
    while not client.run_on_scheduler(released):
        assert time.monotonic() < deadline


def swept(blocks):
    """Every block depends on all of the sweep before."""
    return blocks.map(lambda own, every: own + every.sum() % 7, blocks.whole_for_each(blocks))


def test_only_costly_blocks_are_kept_twice_and_dask_drops_any_further_copy(cluster):
    fill(cluster, 3)
    with Client(cluster) as client:
        read = Blocks.from_dask(da.arange(60, chunks=10)).persist()
        costly = swept(read).persist()
        with dask.config.set({"evdist.second-copy": False}):
            unprotected = swept(read).persist()
        client.replicate([*read.graph.values(), *costly.graph.values()])
        unprotected.gather()
        client.amm.run_once()
        assert copies(client, costly, 2) == {2}
        assert copies(client, read, 1) == copies(client, unprotected, 1) == {1}


def test_the_scheduler_is_left_as_it_was_by_the_last_client_that_kept_copies(tmp_path):
    def state():
        policies = {type(own) for own in scheduler.extensions["amm"].policies}
        names = scheduler.plugins, scheduler.periodic_callbacks, scheduler.clients, scheduler.tasks
        return policies, *map(set, names)

    def kept():
        return swept(Blocks.from_dask(da.arange(60, chunks=10)).persist()).persist()

    with Cluster(tmp_path) as cluster:
        cluster.add_workers(2)
        scheduler = cluster.scheduler
        before = state()
        for _ in range(2):
            with Client(cluster) as first:
                blocks = kept()
                with Client(cluster) as second:
                    kept().gather()
                until(lambda: second.id not in scheduler.clients)
                assert copier.NAME in scheduler.plugins
                assert copies(first, blocks, 2) == {2}
            until(lambda: state() == before)


def test_no_earlier_sweep_is_done_again_even_if_the_last_has_no_copies_yet(cluster, monkeypatch):
    fill(cluster, 3)
    expected, runs = np.arange(60), Runs(cluster)
    with Client(cluster) as client:
        blocks = Blocks.from_dask(da.arange(60, chunks=10)).persist()
        for _ in range(10):
            blocks, expected = swept(blocks).persist(), expected + expected.sum() % 7
        assert copies(client, blocks, 2) == {2}
        cluster.kill_oldest()
        assert_array_equal(blocks.compute(), expected)
        assert copies(client, blocks, 2) == {2}  # the lost ones are replaced
        assert not list(filter(is_kept_twice, runs.repeated()))

        monkeypatch.setattr(cluster.scheduler, "request_acquire_replicas", lambda *_, **__: None)
        blocks, expected = swept(blocks).persist(), expected + expected.sum() % 7
        blocks.gather()
        release_all_but(blocks, client)  # which frees the sweep before, unless the copier holds it
        cluster.kill_oldest()
        assert_array_equal(blocks.compute(), expected)
        assert set(filter(is_kept_twice, runs.repeated())) <= set(blocks.graph)


def test_graph_methods_lose_little_with_a_worker_in_their_last_sweep(cluster, monkeypatch):
    own, plain, n_sweeps = threading.local(), Blocks.map, {}
    meeting = threading.Barrier(len(SWEEPS), cluster.kill_oldest)

    def pausing(blocks, function, *others, **options):
        name = getattr(getattr(function, "func", function), "__name__", "")
        if name == SWEEPS.get(getattr(own, "name", "")):
            own.count += 1
            if own.count == n_sweeps.get(own.name):
                meeting.wait(120)
        return plain(blocks, function, *others, **options)

    def job(name):
        own.name, own.count = name, 0
        model, own.name = fit(name, lazy=True), ""
        return answer(model), own.count

    monkeypatch.setattr(Blocks, "map", pausing)
    expected = {name: job(name) for name in SWEEPS}
    n_sweeps.update({name: count for name, (_, count) in expected.items()})
    fill(cluster, 2)
    runs = Runs(cluster)
    with Client(cluster), ThreadPoolExecutor(len(SWEEPS)) as pool:
        for name, (found, _) in zip(SWEEPS, pool.map(job, SWEEPS), strict=True):
            assert_allclose(found, expected[name][0], atol=1e-6, err_msg=name)
    assert len(cluster.children) == 1
    # Only a block that was finished in the last moment has no copy yet.
    kept, again = (list(filter(is_kept_twice, keys)) for keys in (runs.counts, runs.repeated()))
    assert len(again) < len(kept) / 20
