import shutil

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import StandardScaler

import evdist
from evdist import ECM, EKNNClassifier, GraphClassifier, TableEncoder, describe, make_pipeline
from evdist.metrics import credal_rand_index
from tests import fits
from tests.fits import X, Y, answer, estimator, fit
from tests.helpers import nothing_computed
from tests.tables import TABLE

pytestmark = pytest.mark.filterwarnings(fits.UNCONVERGED)
COORDS = {"band": ["a", "b"], "y": np.arange(30) * 0.5, "x": np.arange(50) + 100, "crs": 4326}
CUBE = xr.DataArray(X.T.reshape(2, 30, 50), COORDS, ["band", "y", "x"])
INSIDE = (CUBE.y > 5) & (CUBE.x < 145)


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, pa.Table.from_pandas, pa.RecordBatch.from_pandas]
)
def test_the_names_of_arrow_tables_are_checked(convert):
    model = fit("ECM", X=convert(TABLE[["a", "b"]]))
    assert model.feature_names_in_.tolist() == ["a", "b"]
    assert_array_equal(model.labels_, fit("ECM").labels_)
    with pytest.raises(ValueError, match="another order"):
        model.predict(convert(TABLE[["b", "a"]]))
    with pytest.raises(ValueError, match="column 'name' holds text"):
        ECM().fit(convert(TABLE.assign(name="x")))


def test_a_series_of_polars_and_its_lazy_frame():
    table = pl.from_pandas(TABLE).with_columns(pl.col("label").cast(pl.String))
    model = EKNNClassifier(gamma=1).fit(table["a", "b"], table["label"])
    assert model.score(table["a", "b"], table["label"]) > 0.99
    with pytest.raises(TypeError, match=r"LazyFrame.*collect\(\).*sink_parquet"):
        ECM().fit(table.lazy())


@pytest.mark.parametrize(
    ("cube", "dim"),
    [
        (CUBE, None),
        (CUBE.transpose("y", "band", "x").chunk(y=7, x=20, band=1), None),
        (CUBE.rename(band="time"), "time"),
        (CUBE.to_dataset("band").assign(projection=0).chunk(y=9), None),
    ],
)
def test_results_come_back_on_the_dimensions_of_a_cube(cube, dim):
    expected, model = fit("ECM"), estimator("ECM", feature_dim=dim).fit(cube)
    assert model.feature_names_in_.tolist() == ["a", "b"]
    with nothing_computed():
        verdicts = model.partition_.to_xarray()
        images = model.labels_, model.predict(cube), verdicts["label"]
    for image in images:
        assert isinstance(image.data, da.Array) == bool(cube.chunks)
        xr.testing.assert_equal(
            image, CUBE.isel(band=0, drop=True).copy(data=expected.labels_.reshape(30, 50))
        )
    table = expected.partition_.to_frame()
    assert_array_equal(verdicts["status"].values.ravel(), table["status"].cat.codes)
    assert_allclose(verdicts["belief"].values.ravel(), table["belief"], atol=1e-6)
    assert model.partition_.outliers().dims == ("y", "x")


@pytest.mark.parametrize("name", fits.ON_ROWS)
def test_a_pixel_with_no_data_takes_no_part(name):
    masked, inside = CUBE.where(INSIDE).chunk(y=5), INSIDE.values.ravel()
    given = {key: value for key, value in fits.CASES[name][2].items() if key != "X"}
    expected = fit(name, X=X[inside], **{key: value[inside] for key, value in given.items()})
    on_dims = {
        key: xr.DataArray(value.reshape(30, 50).T, dims=["x", "y"]) for key, value in given.items()
    }
    model = fit(name, X=masked, **on_dims)
    labels = model.predict(masked).values.ravel()
    assert_array_equal(labels[inside], expected.predict(X[inside]))
    if hasattr(model, "labels_"):
        assert_allclose(answer(model)[inside], answer(expected), atol=1e-6)
        assert (labels[~inside] == -1).all()
        assert (model.labels_.values.ravel()[~inside] == -1).all()
    else:
        assert (labels[~inside] == -1).all()
        assert model.score(CUBE, on_dims["y"]) == np.mean(model.predict(X) == Y)


@pytest.mark.parametrize("step", [StandardScaler(), TableEncoder()])
def test_a_masked_cube_in_a_pipeline_and_described(step):
    masked = CUBE.where(INSIDE).chunk(y=5)
    pipeline = make_pipeline(step, ECM(3, random_state=0)).fit(masked)
    assert pipeline.labels_.chunks
    xr.testing.assert_equal(pipeline.predict(masked) >= 0, INSIDE)
    assert set(describe(pipeline.partition_, masked).traits["column"]) == {"a", "b"}


def test_labels_may_be_masked_like_the_cube():
    labels = CUBE.isel(band=0, drop=True).copy(data=Y.reshape(30, 50)).where(INSIDE)
    model = EKNNClassifier(gamma=1).fit(CUBE.where(INSIDE), labels)
    assert model.classes_.tolist() == [0, 1, 2]


def test_a_plain_matrix_in_xarray_is_one():
    assert_array_equal(fit("ECM", X=xr.DataArray(X)).labels_, fit("ECM").labels_)


@pytest.mark.parametrize(
    ("cube", "dim", "message"),
    [
        (CUBE.rename(band="time"), None, r"unclear which of the dimensions \['time', 'y', 'x'\]"),
        (CUBE.rename(y="channel"), None, "unclear which"),
        (CUBE, "time", "feature_dim='time' must be one of"),
        (CUBE.to_dataset("band").assign(c=CUBE.y), None, r"same dimensions.*'c' has \('y',\)"),
        (CUBE.where((CUBE.band == "a") | INSIDE), None, "NaN.*column 'b'.*missing='ignore'"),
    ],
)
def test_errors_name_the_cause(cube, dim, message):
    with pytest.raises(ValueError, match=message):
        ECM(3, feature_dim=dim).fit(cube)


def test_rows_with_no_dimensions_are_refused():
    model = fit("ECM", X=CUBE)
    with pytest.raises(ValueError, match="no dimensions"):
        model.partition_[:5].to_xarray()


@pytest.mark.parametrize("steps", [[], [StandardScaler()], [TableEncoder()]], ids=str)
@pytest.mark.parametrize("bands", [["a", "b"], [1, 2]], ids=str)
def test_bands_are_found_by_name(steps, bands, tmp_path):
    cube = CUBE.assign_coords(band=bands)
    fitted = make_pipeline(*steps, ECM(3, random_state=0)).fit(cube)
    evdist.save(fitted, tmp_path)
    for model in fitted, evdist.load(tmp_path):
        for other in cube.isel(band=[1, 0]), cube.to_dataset("band")[bands[::-1]].chunk(y=7):
            assert_array_equal(model.predict(other), fitted.labels_)
        with pytest.raises(ValueError, match="lacks"):
            model.predict(cube.assign_coords(band=["a", "c"]))
        with pytest.raises(ValueError, match="lacks"):
            model.predict(pd.DataFrame(X, columns=["a", "c"]))


@pytest.mark.parametrize("key", ["_FillValue", "missing_value", "nodata"])
@pytest.mark.parametrize(("fill", "dtype"), [(-9999, "i2"), (0, "u2"), (-3.4e38, "f4")])
def test_a_fill_value_is_no_data(key, fill, dtype):
    cube = (100 * CUBE + 1000).round().where(INSIDE, fill).astype(dtype).assign_attrs({key: fill})
    variables = xr.Dataset({band: cube.sel(band=band, drop=True) for band in "ab"})
    for given in cube, cube.chunk(y=7), variables:
        for model in ECM(3, random_state=0), make_pipeline(StandardScaler(), ECM(3)):
            xr.testing.assert_equal(model.fit(given).labels_ >= 0, INSIDE)
            xr.testing.assert_equal(model.predict(given) >= 0, INSIDE)
    assert describe(model.partition_, cube).traits["overall"].between(1000, 1500).all()


def test_a_flipped_or_transposed_cube_meets_its_own_pixels():
    partition, flipped = fit("ECM", X=CUBE).partition_, CUBE.isel(y=slice(None, None, -1))
    for other in flipped, flipped.transpose("x", "band", "y"), flipped.to_dataset("band"):
        pd.testing.assert_frame_equal(*(describe(partition, own).traits for own in (CUBE, other)))
        with pytest.raises(ValueError, match="pixels of the first in another order"):
            credal_rand_index(partition, fit("ECM", X=other).partition_)
    labels = CUBE.isel(band=0, drop=True).copy(data=Y.reshape(30, 50))
    assert EKNNClassifier(gamma=1).fit(flipped, labels).score(X, Y) > 0.99


@pytest.mark.parametrize("convert", [pa.array, lambda own: pl.Series(pa.array(own))])
@pytest.mark.parametrize("classes", [["a", "b", "c"], [2**53, 2**53 + 1, 2**53 + 2]])
def test_nulls_among_arrow_labels_are_no_class(convert, classes):
    truth = np.array(classes, object)[Y]
    labels = pa.array(np.where(np.arange(len(Y)) < 30, truth, None))
    for given in labels, labels.dictionary_encode(), pa.chunked_array([labels.dictionary_encode()]):
        given = given if isinstance(given, pa.ChunkedArray) else convert(given)
        assert np.mean(GraphClassifier().fit(X, given).transduction_ == truth) > 0.99
        with pytest.raises(ValueError, match="missing label"):
            EKNNClassifier().fit(X, given)


def test_a_deleted_store_of_xarray_is_not_read_as_zeros(tmp_path):
    CUBE.to_dataset(name="v").to_zarr(path := tmp_path / "cube.zarr", consolidated=False)
    model = fit("ECM", X=xr.open_zarr(path, consolidated=False).v)
    assert_array_equal(model.labels_, fit("ECM", X=CUBE).labels_)
    shutil.rmtree(path)
    with pytest.raises(FileNotFoundError, match=r"cube\.zarr/v was deleted"):
        model.labels_.compute()


def test_what_is_no_array_is_refused_at_once():
    class AnnData:
        shape, obsm = (10**6, 10**4), None

    model, pipeline = ECM(2).fit(X), make_pipeline(StandardScaler(), ECM(2)).fit(X)
    for call in (
        *(ECM().fit, model.predict, pipeline.fit, pipeline.predict, pipeline.predict_mass),
        *(TableEncoder().fit, TableEncoder().fit_transform, TableEncoder().fit(X).transform),
        make_pipeline(TableEncoder(), ECM()).fit,
        evdist.Standardized(model, [0, 0], [1, 1]).predict,
    ):
        with pytest.raises(TypeError, match=r"AnnData.* X\.X or X\.obsm"):
            call(AnnData())
