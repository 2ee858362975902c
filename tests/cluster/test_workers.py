import sys
import threading

import dask.array as da
import pytest
import zarr
from distributed import Client

import evdist
from evdist import ECM, DensityClustering
from evdist.blocks import core, workers
from tests import fits
from tests.fits import X, fit
from tests.helpers import Cluster

LAZY = da.from_array(X, 500)


def test_workers_with_another_version_or_none_are_named(tmp_path):
    (tmp_path / "evdist").mkdir()
    module = tmp_path / "evdist" / "__init__.py"  # which the worker finds before the installed one
    module.write_text("raise ModuleNotFoundError(\"No module named 'evdist'\")")
    with Cluster(tmp_path) as cluster, Client(cluster) as client:
        late = threading.Timer(1, cluster.add_workers, [1])  # as from a batch queue
        late.start()
        with pytest.raises(RuntimeError, match=r"worker tcp://\S+ has no evdist, but the client"):
            ECM(3).fit(LAZY)
        late.join()
        module.write_text("__version__ = '0.0.1'")
        with pytest.raises(RuntimeError, match=rf"evdist 0\.0\.1, .* evdist {evdist.__version__}"):
            ECM(3).fit(X)
        assert not cluster.scheduler.tasks
        assert len(client.nthreads()) == 1


def test_a_lazy_result_refuses_a_worker_of_another_version(monkeypatch, client):
    model = ECM(3).fit(X)
    monkeypatch.setattr(core, "__version__", "9.9")
    with pytest.raises(RuntimeError, match=rf"worker has evdist {workers.__version__}, .* 9\.9"):
        model.predict(LAZY).compute()


@pytest.fixture(params=["folder", "memory"])
def private(request, monkeypatch, tmp_path):
    """A path that means something else in every other process, as on another machine."""
    if request.param == "memory":
        return f"memory://{tmp_path.name}"
    if sys.platform != "linux":
        pytest.skip("needs /proc")
    monkeypatch.chdir(tmp_path)
    return "/proc/self/cwd/private"


@pytest.mark.usefixtures("client")
def test_a_path_that_workers_cannot_see_is_refused_before_any_work(private, monkeypatch, tmp_path):
    partition = ECM(3).fit(X).predict_mass(LAZY)
    monkeypatch.setattr(core, "run", lambda *_, **__: pytest.fail("Something was computed."))
    for job in (
        lambda: DensityClustering(store=private).fit(LAZY),
        lambda: evdist.EKNNClus().fit(LAZY, checkpoint=private),
        lambda: evdist.save(partition, private),
    ):
        with pytest.raises(FileNotFoundError, match=r"2 of 2 workers cannot see it.*s3://"):
            job()
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.usefixtures("client")
@pytest.mark.filterwarnings(fits.UNCONVERGED)
def test_input_in_memory_needs_no_shared_path(private):
    for _ in range(2):
        model = fit("EVCLUS-pairs", checkpoint=f"{private}/checkpoint")
    evdist.save(model.partition_, f"{private}/saved")
    assert (evdist.load(f"{private}/saved").labels() == model.labels_).all()
    assert DensityClustering(store=private).fit(X).n_clusters_ == 3


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("wrap", [lambda array: array, lambda array: da.from_zarr(array) + 1])
def test_a_zarr_array_that_workers_cannot_see_is_not_read_as_zeros(wrap, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    relative = zarr.create_array("points.zarr", data=X, chunks=(500, 2))
    with pytest.raises(FileNotFoundError, match=r"zarr array points\.zarr is local to this client"):
        ECM(3).fit(wrap(relative))
    assert ECM(3).fit(wrap(zarr.open_array(tmp_path / "points.zarr"))).n_iter_


@pytest.mark.usefixtures("client")
def test_a_checkpoint_of_prototypes_needs_no_shared_path(private):
    first, again = (ECM(3).fit(LAZY, checkpoint=private) for _ in range(2))
    assert (first.cluster_centers_ == again.cluster_centers_).all()


@pytest.mark.parametrize("wrap", [lambda array: array, lambda array: da.from_zarr(array) + 1])
def test_a_later_worker_does_not_read_a_zarr_array_as_zeros(wrap, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    points = wrap(zarr.create_array("points.zarr", data=X, chunks=(500, 2)))
    results = [ECM(3).fit(points).labels_, evdist.density.merge_tree(points).components(3)]
    monkeypatch.chdir(tmp_path.parent)
    for result in results:
        with pytest.raises(FileNotFoundError, match=r"points\.zarr .* a worker cannot see it"):
            result.compute()
