"""``dask.annotate`` around a fit, or on its input, where one worker of two has a resource."""

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client, get_task_stream, get_worker
from numpy.testing import assert_array_equal

from evdist import ECM, EKNNClassifier
from evdist.blocks import Blocks, gather
from tests.fits import X, Y
from tests.helpers import Cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("annotations")) as cluster:
        cluster.add_workers(1, DASK_DISTRIBUTED__WORKER__RESOURCES__big="2")
        cluster.add_workers(1)
        yield cluster


@pytest.fixture
def big(cluster):
    """The address of the worker that has the resource, with a client open."""
    with Client(cluster):
        yield next(iter(cluster.scheduler.resources["big"]))


@pytest.mark.parametrize("kind", ["resources", "workers"])
def test_a_shuffle_stays_on_the_workers_that_may_run_it(kind, big):
    rows = Blocks.from_dask(da.arange(600, chunks=100))
    with dask.annotate(**{kind: {"big": 1} if kind == "resources" else [big]}):
        arrived = gather.shuffle(rows.map(lambda own: (own % 4, own)), 4).field(0)
        with get_task_stream() as stream:
            futures = arrived.persist().graph.values()
            found = [future.result(timeout=30) for future in futures]
    assert_array_equal(found, np.arange(600).reshape(-1, 4).T)
    assert {task["worker"] for task in stream.data} == {big}


@pytest.mark.usefixtures("big")
def test_a_shuffle_may_be_kept_to_a_host():
    rows = Blocks.from_dask(da.arange(600, chunks=100))
    with dask.annotate(workers=["127.0.0.1"]), get_task_stream() as stream:
        found = gather.shuffle(rows.map(lambda own: (own % 4, own)), 4).field(0).gather()
    assert_array_equal(found, np.arange(600).reshape(-1, 4).T)
    assert len({task["worker"] for task in stream.data}) == 2


@pytest.mark.parametrize("stored", [False, True])
def test_an_annotated_loader_runs_only_where_it_may(stored, big, cluster, tmp_path):
    def load(block):
        if get_worker().address != big:
            raise RuntimeError("This worker cannot load the data.")
        return block

    source = da.from_array(X, 100)
    if stored:
        source = da.from_zarr(zarr.create_array(tmp_path / "X", data=X, chunks=(100, 2)))
    with dask.annotate(resources={"big": 1}):
        loaded = source.map_blocks(load, meta=X[:0])
    expected = ECM(3, random_state=0).fit(X).labels_
    model = ECM(3, random_state=0).fit(loaded + 0)
    assert_array_equal(model.partition_.to_frame()["label"].compute(), expected)
    labels = model.labels_.persist()
    assert_array_equal(labels, expected)
    own = [cluster.scheduler.tasks[key] for key in labels.__dask_keys__()]
    assert not any(task.resource_restrictions for task in own)  # evdist's steps may run anywhere


def test_a_whole_fit_may_be_annotated_with_its_persisted_input(big):
    expected = EKNNClassifier(gamma=1).fit(X, Y).predict(X)
    with dask.annotate(resources={"big": 1}), get_task_stream() as stream:
        rows = da.from_array(X, 500).persist()
        found = EKNNClassifier(gamma=1).fit(rows, Y).predict(rows).compute()
    assert_array_equal(found, expected)
    assert {task["worker"] for task in stream.data if "evdist" in str(task["key"])} == {big}
