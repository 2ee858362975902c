import gc
import os
import signal
import tempfile
import time

import dask.array as da
import pytest

from evdist import DensityClustering
from evdist.blocks import Blocks, core
from tests import fits
from tests.cluster.waiting import until
from tests.fits import FITS, X, fit

pytestmark = pytest.mark.filterwarnings(fits.UNCONVERGED)


@pytest.fixture(autouse=True)
def _no_garbage_collection():
    """A notebook may not collect for a long time, so a cycle would hold the memory."""
    gc.disable()
    yield
    gc.enable()


def held(client):
    """How many tasks and results the cluster holds, once it has had time to let them go."""
    for _ in range(100):
        count = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
        count += sum(client.run(lambda dask_worker: len(dask_worker.data)).values())
        if not count:
            break
        time.sleep(0.1)
    return count


class Calls:
    """Counts the computations of a fit, and runs ``trouble`` in place of the one numbered stop."""

    def __init__(self, patch, trouble=None, stop=None):
        self.count, run = 0, core.run

        def counting(graph, keys, *, here):
            self.count += not here
            if self.count == stop and not here:
                graph, keys = {**graph, "trouble": (trouble, os.getpid())}, ["trouble", *keys]
            return run(graph, keys, here=here)

        patch.setattr(core, "run", counting)


def troubles():
    def press_ctrl_c(pid):
        os.kill(pid, signal.SIGINT)

    return {KeyboardInterrupt: press_ctrl_c, ZeroDivisionError: lambda pid: pid / 0}


@pytest.mark.parametrize("name", FITS)
def test_the_cluster_is_freed_however_a_fit_ends(name, client):
    for lazy, (error, trouble) in zip([True, False], troubles().items(), strict=True):
        model = fits.estimator(name, **({"max_iter": 2} if name in fits.ITERATIVE else {}))
        with pytest.MonkeyPatch.context() as patch:
            calls = Calls(patch)
            fit(name, lazy, model)
        results = getattr(model, "partition_", None), getattr(model, "labels_", None)
        if results[0] is not None:
            results += (results[0].to_frame(),)
        parameters = model.get_params()
        del model, results
        assert held(client) == 0

        if calls.count:
            with pytest.MonkeyPatch.context() as patch:
                Calls(patch, trouble, stop=calls.count)
                with pytest.raises(error) as kept:  # as a notebook keeps the traceback
                    fit(name, lazy, fits.estimator(name, **parameters))
            assert held(client) == 0, kept


@pytest.mark.parametrize("action", ["gather", "persist", "upload"])
def test_ctrl_c_may_come_just_as_tasks_are_sent(action, client, monkeypatch):
    send, sent = client._send_to_scheduler, []

    def interrupted(message):
        send(message)
        if message["op"] == "update-graph":
            sent.extend(message["keys"])
            until(lambda: client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
            raise KeyboardInterrupt

    blocks = Blocks.from_memory(X) if action == "upload" else Blocks.from_dask(da.ones(9, chunks=3))
    monkeypatch.setattr(client, "_send_to_scheduler", interrupted)
    with pytest.raises(KeyboardInterrupt) as kept:
        getattr(blocks, action)()
    assert sent
    assert held(client) == 0, kept


@pytest.mark.parametrize("given", [False, True])
def test_stores_are_deleted_with_a_failed_fit_and_temporary_ones_with_its_results(
    given, monkeypatch, tmp_path
):
    def interrupt(_):
        assert list(tmp_path.iterdir())
        raise KeyboardInterrupt

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    lazy, options = da.from_array(X, 500), {"store": tmp_path if given else None}
    with monkeypatch.context() as patch:
        patch.setattr(DensityClustering, "_apply_threshold", interrupt)
        with pytest.raises(KeyboardInterrupt) as kept:
            DensityClustering(**options).fit(lazy)
    assert not list(tmp_path.iterdir()), kept

    labels = DensityClustering(**options).fit(lazy).labels_
    assert labels.max().compute() == 2
    del labels
    assert bool(list(tmp_path.iterdir())) == given
