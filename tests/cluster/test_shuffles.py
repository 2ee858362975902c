"""Shuffles on workers that were started apart, each with a folder of its own."""

import os
import signal
import time
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, get_task_stream
from numpy.testing import assert_array_equal

from evdist.blocks import Blocks, gather
from tests.helpers import Cluster

ROWS = np.arange(60_000)
TARGETS = np.random.default_rng(0).choice([0, 1, 2, 4, 6], size=len(ROWS))  # 3 and 5 get nothing


# The largest block sends its pieces as arrays, and the others as bytes.
def lazy(array, chunks=((9000, 0, 1, 45_999, 5000), -1)):
    return Blocks.from_dask(da.from_array(array, chunks[: array.ndim], name=False))


def shuffled(n_targets=7):
    return gather.shuffle(lazy(TARGETS).map(lambda *own: own, lazy(ROWS)), n_targets).field(0)


def assert_delivered(blocks):
    for target, rows in enumerate(blocks):
        assert_array_equal(rows, np.flatnonzero(target == TARGETS), strict=True)


def largest_result(client, job):
    """The bytes of the largest result of a sender or a barrier."""
    with get_task_stream(client) as stream:
        found = job()
    sizes = [
        task["nbytes"]
        for task in stream.data
        if "-send-" in task["key"][0] or "barrier" in task["key"]
    ]
    return found, max(sizes)


@pytest.mark.parametrize("disk", [True, False])
def test_rows_go_from_peer_to_peer_in_their_order(client, disk, caplog):
    with dask.config.set({"distributed.p2p.storage.disk": disk}):
        blocks, size = largest_result(client, shuffled().gather)
    assert_delivered(blocks)
    assert size < 5000
    assert "Shuffle evdist" not in caplog.text


def test_a_lazy_result_is_computed_by_any_scheduler_and_in_part(client):
    expected, result = np.argsort(TARGETS, kind="stable"), shuffled().result(int) + 0
    found, size = largest_result(client, result.compute)
    assert_array_equal(found, expected)
    assert size < 5000
    assert_array_equal(result.blocks[1].compute(), np.flatnonzero(TARGETS == 1))
    assert_array_equal(result.compute(scheduler="threads"), expected)
    inside_a_task = client.submit(lambda own: own[0].compute(scheduler="sync"), {0: result})
    assert_array_equal(inside_a_task.result(), expected)


def test_rows_are_fetched_from_their_holders(client, monkeypatch):
    monkeypatch.setattr(gather, "SHARED_VALUES", 0)
    source = np.random.default_rng(0).normal(size=(len(ROWS), 2))
    positions = np.random.default_rng(1).integers(len(ROWS), size=(3000, 3))
    tables, places = gather.gather_rows(lazy(source), lazy(positions, (250, -1)))
    found = places.map(lambda places, table: table[places], tables).compute()
    assert_array_equal(found, source[positions])


def test_a_worker_may_die_while_rows_are_sent_or_received(tmp_path):
    def dying(mark, n_blocks, block, number):
        """The first worker to get here dies, once all the other blocks have passed."""
        try:
            mark.mkdir()
        except FileExistsError:
            (mark / str(number)).touch()
            return block
        deadline = time.monotonic() + 60
        while len(list(mark.iterdir())) < n_blocks - 1:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return os.kill(os.getpid(), signal.SIGKILL)

    def with_a_death(blocks, name):
        return blocks.map(partial(dying, tmp_path / name, len(blocks.tasks)), blocks.numbers())

    with Cluster(tmp_path) as cluster, Client(cluster) as client:
        cluster.add_workers(3)
        assert_delivered(shuffled().gather())
        parcels = lazy(TARGETS).map(lambda *own: own, lazy(ROWS))
        sent = with_a_death(parcels, "sending")
        arrived = with_a_death(gather.shuffle(sent, 7).field(0), "receiving")
        assert_delivered(arrived.gather())
        assert len(client.nthreads()) == 1
