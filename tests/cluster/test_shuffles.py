"""Shuffles on workers that were started apart, each with a folder of its own."""

import errno
import os
import signal
import time
from functools import partial
from pathlib import Path
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client, get_task_stream
from distributed.shuffle._disk import DiskShardsBuffer
from numpy.testing import assert_array_equal

from evdist import ECM
from evdist.blocks import Blocks, gather
from tests.fits import X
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


@pytest.mark.parametrize("stage", ["mkdir", "write"])
def test_a_full_disk_is_named_with_its_worker_and_folder(stage, client):
    def fill(dask_worker):
        full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        place = (Path, "mkdir") if stage == "mkdir" else (DiskShardsBuffer, "_write_frames")
        dask_worker.full_disk = mock.patch.object(*place, side_effect=full)
        dask_worker.full_disk.start()
        return dask_worker.local_directory

    [(worker, folder)] = client.run(fill, workers=[min(client.nthreads())]).items()
    try:
        with pytest.raises(OSError, match="No space left on device") as caught:
            shuffled().gather()
    finally:
        client.run(lambda dask_worker: dask_worker.full_disk.stop(), workers=[worker])
    assert worker in str(caught.value)
    assert folder in str(caught.value)
    assert_delivered(shuffled().gather())


def test_input_may_hold_a_peer_to_peer_rechunk_of_a_zarr_array(client, tmp_path):
    stored = zarr.create_array(tmp_path / "X", data=X, chunks=(len(X), 1))
    rows = da.from_zarr(stored).rechunk((300, -1), method="p2p")
    model = ECM(3, random_state=0).fit(rows)
    labels, again = dask.compute(model.labels_, rows)  # two shuffles in one graph
    assert_array_equal(labels, ECM(3, random_state=0).fit(X).labels_)
    assert_array_equal(again, X)
