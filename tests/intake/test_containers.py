"""The same table gives the same answer, whatever holds it and whoever computes it."""

import shutil

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import evdist
from evdist.blocks.folder import Folder
from evdist.intake import read_table
from evdist.neighbors import NeighborGraph, NeighborIndex
from tests import fits
from tests.fits import ON_ROWS, X, Y
from tests.tables import TABLE

pytestmark = pytest.mark.filterwarnings(fits.UNCONVERGED)


@pytest.mark.parametrize("name", ON_ROWS)
@pytest.mark.parametrize("url", ["{}/X.zarr", "file://{}/X.zarr", "memory://{}/X.zarr"])
def test_a_deleted_array_is_not_read_as_zeros(name, url, tmp_path):
    url = url.format(tmp_path)
    zarr.create_array(url.removeprefix("file://"), data=X, chunks=(500, 2))
    lazy, model = da.from_zarr(url), fits.fit(name)
    results = [model.predict(lazy), model.predict(da.from_zarr(url, inline_array=True))]
    results.append(model.predict(dd.from_dask_array(lazy)))
    Folder.at(url).remove()
    for job in (
        *(result.compute for result in results),
        lambda: fits.fit(name, X=lazy),
        lambda: dask.compute(lazy, results[0], lazy + 1),
    ):
        with pytest.raises(FileNotFoundError, match=r"X\.zarr was deleted"):
            job()


def test_an_array_of_zeros_is_read(tmp_path):
    zarr.create_array(tmp_path / "X.zarr", shape=(9, 2), dtype=float, chunks=(5, 2))
    model = fits.fit("ECM")
    found = model.predict(da.from_zarr(tmp_path / "X.zarr"))
    assert_array_equal(found, model.predict(np.zeros((9, 2))))
    shutil.rmtree(tmp_path / "X.zarr")
    with pytest.raises(FileNotFoundError):
        found.compute()


@pytest.mark.usefixtures("client")
def test_workers_do_not_write_parquet_into_their_own_memory(tmp_path):
    partition = fits.fit("ECM").predict_mass(da.from_array(X, chunks=(500, 2)))
    with pytest.raises(FileNotFoundError, match="is local to this client"):
        partition.to_parquet(f"memory://{tmp_path.name}")


@pytest.mark.usefixtures("client")
def test_workers_do_not_read_the_clients_memory_as_zeros(tmp_path):
    zarr.create_array(url := f"memory://{tmp_path.name}", data=X, chunks=(500, 2))
    with pytest.raises(FileNotFoundError, match=f"{tmp_path.name} is local to this client"):
        fits.fit("ECM", X=da.from_zarr(url))


@pytest.mark.parametrize("name", ON_ROWS)
@pytest.mark.parametrize("width", [1, 2])
def test_masked_values_are_missing(name, width):
    holes = X.copy()
    holes[700, 1] = -9999
    with pytest.raises(ValueError, match=r"NaN .* in column 1"):
        fits.fit(name, X=da.ma.masked_equal(da.from_array(holes, (500, width)), -9999))


@pytest.mark.parametrize("name", ON_ROWS)
def test_numbered_columns_in_another_order_are_refused(name):
    frame = pd.DataFrame(X)
    model = fits.fit(name, X=frame)
    assert_array_equal(model.predict(frame), model.predict(X))
    with pytest.raises(ValueError, match="another order"):
        model.predict(frame[[1, 0]])
    with pytest.raises(ValueError, match="another order"):
        NeighborIndex(frame).query(frame[[1, 0]])


@pytest.mark.parametrize("wrap", [lambda frame: frame, np.asarray])
def test_means_and_scales_are_matched_by_name(wrap):
    frame = TABLE[["a", "b"]] * [1, 50] + [0, 900]
    mean, scale = frame.mean(), frame.std()
    model = evdist.ECM(3, random_state=0).fit(wrap((frame - mean) / scale))
    found = evdist.Standardized(model, mean, scale[::-1])
    assert_array_equal(found.predict(frame), model.labels_)
    with pytest.raises(ValueError, match="another order"):
        found.predict(frame[["b", "a"]])
    with pytest.raises(ValueError, match=r"scale has values for \['a', 'c'\]"):
        evdist.Standardized(model, mean, scale.rename({"b": "c"}))


def test_standardized_is_a_pipeline_that_outlives_a_clone():
    frame = TABLE[["a", "b"]]
    model = evdist.ECM(3, random_state=0).fit((frame - 1) / 2)
    found = evdist.Standardized(model, [1, 1], [2, 2])
    assert found[-1] is found.model is model
    pd.testing.assert_frame_equal(found[:-1].transform(frame), (frame - 1) / 2)
    assert_array_equal(found.labels_, model.labels_)
    assert_array_equal(clone(found).predict(frame), model.labels_)


def test_parameters_are_matched_by_name():
    density = evdist.DensityClustering(bandwidth=pd.Series({"b": 2.0, "a": 1.0}))
    assert density.fit(TABLE[["a", "b"]]).bandwidth_.tolist() == [1, 2]
    classifier = evdist.EKNNClassifier(gamma=pd.Series({2: 3.0, 0: 1.0, 1: 2.0}))
    assert classifier.fit(X, 1.0 * Y).gamma_.tolist() == [1, 2, 3]


@pytest.mark.parametrize("name", ["EKNNClassifier", "ENNClassifier"])
def test_labels_of_the_other_byte_order(name):
    model = fits.fit(name, y=Y.astype(">i4"))
    assert_array_equal(fits.answer(model), fits.answer(fits.fit(name)))
    assert model.score(X.astype(">f8"), Y.astype(">i4")) > 0.99


@pytest.mark.parametrize("name", ["ECM", "FCM", "ENNClassifier", "DensityClustering"])
@pytest.mark.parametrize("weight", [1e-320, 1e308])
def test_weights_of_any_size(name, weight):
    found, plain = (fits.fit(name, sample_weight=np.full(len(X), own)) for own in (weight, 1.0))
    assert (fits.labels(found, X) == fits.labels(plain, X)).mean() > 0.998


def test_scikit_learns_neighbours_of_repeated_rows():
    from sklearn.neighbors import NearestNeighbors

    points = np.vstack([X[:200], X[:3], np.tile(X[0], (9, 1))])
    search = NearestNeighbors(n_neighbors=6, algorithm="kd_tree").fit(points)
    graph = NeighborGraph(*search.kneighbors(points)[::-1])
    assert (graph.indices != np.arange(len(points))[:, None]).all()
    assert_allclose(graph.distances, search.kneighbors(n_neighbors=5)[0])


@pytest.mark.parametrize("name", ["EVCLUS", "EKNNClus", "EKNNClassifier"])
def test_a_dissimilarity_below_zero_by_rounding_is_zero(name):
    units = np.random.default_rng(0).normal(np.eye(3, 300)[Y[:300]] * 20).astype(np.float32)
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    matrix, model = 1 - units @ units.T, fits.estimator(name, metric="precomputed")
    assert matrix.min() < 0
    found = model.fit(matrix, Y[:300]).predict(matrix)
    assert_array_equal(found, model.fit(matrix.clip(0), Y[:300]).predict(matrix.clip(0)))
    with pytest.raises(ValueError, match=r"egative.*-0\.01"):
        model.fit(matrix.clip(0) - 0.01, Y[:300])


@pytest.mark.parametrize(
    "change",
    [
        lambda A, other: A[::2, ::-1],
        lambda A, other: A[[5, 1, 700]],
        lambda A, other: A @ np.ones((2, 3)),
        lambda A, other: A - other,
        lambda A, other: A.rechunk(300) if isinstance(A, da.Array) else A,
    ],
)
def test_an_array_made_from_zarr_is_read_whatever_was_done_to_it(change, scheduler_address):
    stored = da.from_zarr(zarr.array(fits.X, chunks=(400, 2)))
    with Client(scheduler_address):
        lazy = change(stored, da.from_array(2 * fits.X, 500).persist())
        assert_allclose(read_table(lazy).values.compute(), change(fits.X, 2 * fits.X))
