"""Rows meet their own rows, and columns their own columns, or there is an error."""

import pickle
from functools import cache

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.metrics import pairwise_distances
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import evdist
from evdist import ECM, Calibrated, EKNNClassifier, Masses, TableEncoder, make_pipeline, plot
from evdist.density import ClusterRules
from evdist.metrics import credal_rand_index, label_issues
from tests import fits
from tests.tables import SHUFFLES, TABLE

pytestmark = pytest.mark.filterwarnings(fits.UNCONVERGED)
SMALL = TABLE[:300]
XY, LABEL, WEIGHT = SMALL[["a", "b"]], SMALL["label"], SMALL["weight"]


def eknn(**options):
    return EKNNClassifier(gamma=1, **options)


def masses(X):
    return ECM(3, random_state=0).fit(X).partition_


PAIRINGS = {
    **{
        f"{name}.fit": lambda X, name=name: fits.estimator(name).fit(X, LABEL)
        for name in ("EKNNClassifier", "ENNClassifier", "GraphClassifier")
    },
    **{
        f"{name} {method}": lambda X, name=name, method=method: getattr(
            fits.estimator(name).fit(XY), method
        )(X, sample_weight=WEIGHT)
        for name in ("ECM", "FCM", "EvidentialMixture")
        for method in ("fit", "score")
    },
    "partial_fit": lambda X: ECM(3).partial_fit(X, sample_weight=WEIGHT),
    "density": lambda X: evdist.DensityClustering().fit(X, sample_weight=WEIGHT),
    "rules": lambda X: ClusterRules().fit(X, LABEL),
    "rules' score": lambda X: ClusterRules().fit(XY, LABEL).score(X, LABEL),
    "holes": lambda X: eknn(missing="ignore").fit(X.where(X["a"] > -1), LABEL),
    "soft labels": lambda X: eknn().fit(X, Masses.from_labels(LABEL)),
    "score": lambda X: eknn().fit(XY, LABEL).score(X, LABEL),
    "graph": lambda X: eknn().fit(evdist.neighbors.neighbor_graph(X), LABEL),
    "labels as init": lambda X: evdist.EKNNClus(init=LABEL).fit(X),
    "masses as init": lambda X: evdist.EVCLUS(3, init=masses(XY), focal_sets="pairs").fit(X),
    "pipeline": lambda X: make_pipeline(StandardScaler(), eknn()).fit(X, LABEL),
    "pipeline's score": lambda X: (
        make_pipeline(TableEncoder(), eknn()).fit(XY, LABEL).score(X, LABEL)
    ),
    "Calibrated": lambda X: Calibrated(ECM(3).fit(XY)).fit(X, LABEL),
    "label_issues": lambda X: label_issues(X, LABEL),
    "describe": lambda X: evdist.describe(masses(XY), X),
    "attach": lambda X: masses(XY).attach(X),
    "credal_rand_index": lambda X: credal_rand_index(masses(X), LABEL),
    "combine": lambda X: masses(X).combine(masses(XY), normalize=False),
    "discount": lambda X: masses(X).discount(WEIGHT / 9),
    "mask": lambda X: masses(X)[LABEL > 0],
    "plot": lambda X: plot.partition(masses(XY), X),
    "plot's labels": lambda X: plot.mass_regions(eknn().fit(XY, LABEL), X, LABEL),
}


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", PAIRINGS)
def test_the_same_labels_in_another_order_are_refused(name, lazy):
    shuffled = XY.sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match=r"has the index of .* in another order.*\.loc\["):
        PAIRINGS[name](dd.from_pandas(shuffled, 3, sort=False) if lazy else shuffled)


def test_an_unrelated_index_or_none_is_matched_by_position():
    shuffled = SMALL.sample(frac=1, random_state=0)
    X, y = shuffled[["a", "b"]], shuffled["label"]
    for own in X.set_axis(range(1, 301)), X.to_numpy(), pl.from_pandas(X):
        assert eknn().fit(own, y).score(XY, LABEL) > 0.98


def test_a_matrix_whose_columns_are_not_in_the_order_of_its_rows_is_refused():
    matrix = pd.DataFrame(pairwise_distances(XY)).iloc[:, ::-1]
    for name in "ECM", "EVCLUS", "GraphClustering":
        with pytest.raises(ValueError, match="index of its rows in another order"):
            fits.estimator(name, metric="precomputed").fit(matrix)


@pytest.mark.parametrize("method", ["disk", "tasks"])
@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_a_frame_with_no_fixed_order_must_be_persisted(shuffle, method):
    with dask.config.set({"dataframe.shuffle.method": method, "num_workers": 8}):
        frame, model = SHUFFLES[shuffle](), fits.fit("ECM")
        for job in (
            lambda: ECM(3).fit(frame[["a", "b"]]),
            lambda: ECM(3).fit(frame[["a", "b"]].values),
            lambda: model.predict(frame[["a", "b"]]).compute(),
            lambda: eknn().fit(fits.X, frame["label"]),
            lambda: model.partition_.attach(frame),
            lambda: make_pipeline(StandardScaler(), ECM(3)).fit(frame[["a", "b"]]),
        ):
            with pytest.raises(ValueError, match=r"another order each time.*persist\(\)"):
                job()
        frame = frame.persist()
        labels = ECM(3).fit(frame[["a", "b"]]).labels_
        assert credal_rand_index(labels, frame["label"].compute()) > 0.98


def test_an_order_that_a_key_or_the_left_frame_fixes_is_taken():
    shuffled = dd.from_pandas(TABLE.sample(frac=1, random_state=0), 5, sort=False)
    joined = shuffled.drop(columns="label").merge(TABLE[["key", "label"]], on="key")
    for frame in shuffled.set_index("key"), joined:
        labels = make_pipeline(TableEncoder(), ECM(3)).fit(frame[["a", "b"]]).labels_
        assert credal_rand_index(labels, frame["label"].compute()) > 0.98


def test_blank_text_is_no_class():
    y = np.where(np.arange(300) < 30, np.array(list("abc"))[LABEL], "")
    assert evdist.GraphClassifier().fit(XY, y).classes_.tolist() == ["a", "b", "c"]
    assert Masses.from_labels(pd.Series(y)).is_vacuous().sum() == 270
    with pytest.raises(ValueError, match="missing label"):
        eknn().fit(XY, y)


@pytest.mark.parametrize("name", ["EKNNClassifier", "ENNClassifier", "GraphClassifier"])
@pytest.mark.parametrize(
    ("classes", "none"), [([0, 1, 2], -1), ([-1, 0, 1], np.nan), ("abc", None)]
)
def test_a_row_with_no_data_gets_no_class(name, classes, none):
    if name == "GraphClassifier" and -1 in list(classes):
        classes, none = [0.0, 1.0, 2.0], -1  # since −1 marks an object without a label there
    y, new = np.array(list(classes))[fits.Y], np.array([[6, 0], [np.nan, np.nan]])
    model = fits.estimator(name, missing="ignore").fit(fits.X[:1000], y[:1000])
    calibrated = Calibrated(model).fit(fits.X[1000:], y[1000:])
    for X in new, da.from_array(new, (1, 2)):
        for own in model, calibrated:
            np.testing.assert_equal(np.asarray(own.predict(X)).tolist(), [classes[1], none])
        assert np.asarray(model.predict_mass(X).decide()).tolist() == [1, Masses.REJECTED]
        assert np.asarray(calibrated.predict_set(X))[1].all()


def test_far_from_all_prototypes_enn_gives_the_nearest_class():
    model = evdist.ENNClassifier(3, random_state=0).fit(fits.X, fits.Y)
    for far in 1e2, 1e5, 1e30:
        assert model.predict(far * np.array([[-1, -1], [1, 0], [0, 1]])).tolist() == [0, 1, 2]


def _with_fill(table):
    return _cube(table.fillna(-9999)).assign_attrs(_FillValue=-9999)


def _cube(table):
    return xr.DataArray(table, dims=["row", "band"])


# Each with its own way to say "no data".
CONTAINERS = {
    "pandas": lambda table: table,
    "nullable": lambda table: table.astype("Float64"),
    "backed by Arrow": lambda table: table.astype("float64[pyarrow]"),
    "objects": lambda table: table.astype(object).where(table.notna(), None),
    "Dask": lambda table: dd.from_pandas(table, 3, sort=False),
    "polars": pl.from_pandas,
    "Arrow": pa.Table.from_pandas,
    "matrix of xarray": lambda table: xr.DataArray(table, dims=["row", "column"]),
    "cube": _cube,
    "lazy cube": lambda table: _cube(table).chunk(row=70),
    "cube with a fill": _with_fill,
    "Dataset": lambda table: table.rename_axis("row").to_xarray(),
}
WRAPPERS = {
    "alone": lambda model: model,
    "scaler": lambda model: make_pipeline(StandardScaler(), model),
    "encoder": lambda model: make_pipeline(TableEncoder(), model),
}
HOLED = XY.where(pd.Series(np.arange(300) % 29 > 0), axis=0)


@cache
def clean(wrapper):
    model = WRAPPERS[wrapper](eknn(missing="ignore")).fit(HOLED, LABEL)
    return model, pd.Series(model.predict(HOLED))


@settings(max_examples=300)
@given(
    st.sampled_from(list(CONTAINERS)),
    st.sampled_from(list(WRAPPERS)),
    st.sampled_from(["", "Calibrated", "Standardized"]),
    *[st.booleans()] * 3,
)
def test_a_table_gives_the_clean_result_or_a_clear_error(
    container, wrapper, around, rows, columns, refit
):
    model, expected = clean(wrapper)
    assert_array_equal(expected < 0, HOLED["a"].isna())
    table = HOLED.sample(frac=1, random_state=1) if rows else HOLED
    X = CONTAINERS[container](table[["b", "a"]] if columns else table)
    # polars has no index, and a Series beside a cube has no dimensions to be compared by.
    y = LABEL[table.index] if container == "polars" else LABEL
    y = xr.DataArray(y, dims="row") if isinstance(X, xr.Dataset | xr.DataArray) else y
    try:
        if refit:
            model = WRAPPERS[wrapper](eknn(missing="ignore")).fit(X, y)
            X, table = CONTAINERS[container](HOLED), HOLED
        if around == "Calibrated":
            model = Calibrated(model).fit(
                CONTAINERS[container](TABLE[300:][["a", "b"]]), fits.Y[300:]
            )
        elif around and wrapper == "alone":
            model = evdist.Standardized(model, [0, 0], [1, 1])
        found = np.asarray(model.predict(X))
    except ValueError as error:
        assert (rows and refit) or columns, error  # noqa: PT017
        assert "order" in str(error)  # noqa: PT017
    else:
        assert_array_equal(found, expected[table.index])


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("broadcast", [False, True])
def test_a_merge_that_is_persisted_on_a_cluster_is_taken(broadcast):
    left, right = (dd.from_pandas(own.reset_index(names="id"), 3) for own in (XY, SMALL[["label"]]))
    joined = left.merge(right, on="id", broadcast=broadcast).persist()
    for X in joined[["a", "b"]], joined[["a", "b"]].to_dask_array(lengths=True):
        assert_array_equal(masses(X).labels().compute(), masses(X.compute()).labels())


@pytest.mark.parametrize("filesystem", ["fsspec", "arrow"])
@pytest.mark.parametrize("split", [False, True])
def test_a_random_part_of_parquet_files_is_the_one_that_dask_gives(filesystem, split, tmp_path):
    wide = SMALL[["a", "b", "label"]].assign(**dict.fromkeys("cdefghijk", SMALL["weight"]))
    dd.from_pandas(wide, 12).to_parquet(tmp_path, write_index=False)
    table = dd.read_parquet(tmp_path, filesystem=filesystem)[["a", "b", "label"]]
    part = table.random_split([0.5, 0.5], 0)[0] if split else table.sample(frac=0.5, random_state=0)
    assert_array_equal(
        masses(part[["a", "b"]]).labels(), masses(part.compute()[["a", "b"]]).labels()
    )


def test_an_index_that_became_floats_is_still_compared():
    with pytest.raises(ValueError, match="in another order"):
        eknn().fit(XY[::-1].rename(index=float), LABEL)


PIXELS = xr.DataArray(
    XY.to_numpy().reshape(15, 20, 2), {"y": range(15), "x": range(20), "band": ["a", "b"]}
)
FLIPPED = PIXELS.isel(y=slice(None, None, -1))


def test_labels_of_a_flipped_cube_in_other_containers_meet_their_pixels():
    labels = ECM(3, random_state=0).fit(FLIPPED).labels_
    model = eknn().fit(PIXELS, labels.to_series())
    assert model.score(PIXELS, labels) == model.score(PIXELS, labels.T.to_series()) > 0.95
    with pytest.raises(ValueError, match="y has the pixels of X in another order"):
        eknn().fit(PIXELS, model.predict_mass(FLIPPED))


class Day:
    """A label that no store knows, as the dates of a climate model's calendar are."""

    def __init__(self, number):
        self.number = number

    def __str__(self):
        return f"day {self.number}"


@pytest.mark.parametrize("how", ["saved", "saved lazily", "pickled"])
@pytest.mark.parametrize(
    "y",
    [np.linspace(0, 1, 15), pd.date_range("2020", periods=15), [*"abcdefghijklmno"]],
    ids=["numbers", "dates", "text"],
)
def test_a_stored_partition_knows_its_pixels(how, y, tmp_path):
    cube = PIXELS.assign_coords(y=y)
    partition = masses(cube.chunk(y=5) if how == "saved lazily" else cube)
    evdist.save(partition, tmp_path)
    stored = pickle.loads(pickle.dumps(partition)) if how == "pickled" else evdist.load(tmp_path)
    xr.testing.assert_equal(stored.labels(), partition.labels())
    for other in cube[::-1], cube.transpose("x", "band", "y"):
        assert repr(evdist.describe(stored, other)) == repr(evdist.describe(partition, cube))
        with pytest.raises(ValueError, match="pixels of the first in another order"):
            stored.combine(masses(other))


def test_coordinates_of_an_unknown_type_are_stored_as_text(tmp_path):
    cube = PIXELS.assign_coords(y=np.array(list(map(Day, range(15)))))
    evdist.save(partition := masses(cube), tmp_path)
    found = evdist.describe(evdist.load(tmp_path), cube[::-1])
    assert repr(found) == repr(evdist.describe(partition, cube))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("first", [0, 2**53])
def test_a_fill_value_leaves_whole_classes_whole(lazy, first):
    classes, has_data = [first, first + 1, first + 2], PIXELS.y > 0
    truth = xr.DataArray(first + LABEL.to_numpy().reshape(15, 20), dims=["y", "x"])
    y, cube = truth.where(has_data, -9).assign_attrs(_FillValue=-9), PIXELS.where(has_data)
    y, cube = (y.chunk(y=5), cube.chunk(y=5)) if lazy else (y, cube)
    for model in eknn().fit(cube, y), evdist.GraphClassifier().fit(PIXELS, y):
        assert_array_equal(model.classes_, classes, strict=True)
        assert (model.predict(PIXELS) == truth).mean() > 0.95
    frame = Masses.from_labels(y.stack(row=["y", "x"], create_index=False)).frame
    assert repr(frame) == repr(tuple(classes))


def test_wrappers_match_bands_by_name_and_keep_pixels_without_data():
    pipeline = make_pipeline(StandardScaler(), ECM(3, random_state=0)).fit(PIXELS)
    swapped = PIXELS.isel(band=[1, 0])
    xr.testing.assert_allclose(pipeline[:-1].transform(swapped), pipeline[:-1].transform(PIXELS))
    model = ECM(3, random_state=0).fit(PIXELS / [1, 2])
    filled = swapped.where(swapped.y > 0, -1e4).assign_attrs(nodatavals=(-1e4,), nodata="none")
    found = evdist.Standardized(model, [0, 0], [1, 2]).predict(filled)
    xr.testing.assert_equal(found, model.labels_.where(swapped.y > 0, -1))


@pytest.mark.parametrize(
    "function", [np.cumsum, lambda X: X.diff().fillna(0), lambda X: X.fillna(X.mean())]
)
def test_a_function_of_whole_columns_is_refused_for_blocks(function):
    rows = XY.sort_values("a", ignore_index=True)
    rows.iloc[100::7, 0] = np.nan
    with pytest.raises(ValueError, match="another result among other rows"):
        make_pipeline(FunctionTransformer(function), ECM(3)).fit(dd.from_pandas(rows, 3))
    with pytest.raises(ValueError, match="another result among other rows"):
        make_pipeline(FunctionTransformer(lambda X: X - X.mean(axis=0)), ECM(3)).fit(PIXELS)


@pytest.mark.parametrize("lazy", [False, True])
def test_an_encoder_within_another_transformer_leaves_an_empty_row_empty(lazy):
    rows = XY.mask(pd.Series(np.arange(300) == 0, XY.index), axis=0)
    rows = dd.from_pandas(rows, 2, sort=False) if lazy else rows
    pipeline = make_pipeline(make_column_transformer((TableEncoder(), ["a", "b"])), ECM(3))
    for labels in pipeline.fit(rows).labels_, pipeline.predict(rows):
        assert np.flatnonzero(np.asarray(labels) < 0).tolist() == [0]


@pytest.mark.parametrize("classes", [[False, True], [-1, 1]])
def test_lazy_predictions_keep_a_type_that_computes(classes):
    y = np.take(classes, XY["a"] > XY["a"].median())
    pipeline, lazy = make_pipeline(TableEncoder(), eknn()).fit(XY, y), dd.from_pandas(XY, 2)
    found = pipeline.predict(lazy).compute()
    assert found.dtype.kind == ("b" if classes[0] is False else "f")
    assert_array_equal(found, pipeline.predict(XY))
    if found.dtype == bool:
        with pytest.raises(ValueError, match="a row with no value"):
            pipeline.predict(lazy * np.nan).compute()


def test_far_from_the_data_every_way_to_a_class_gives_the_nearest():
    model = evdist.ENNClassifier(3, random_state=0).fit(XY[:200], LABEL[:200])
    far = 1000 * (XY.groupby(LABEL).mean() - XY.mean())
    expected = model.predict(far)
    assert len(set(expected)) > 1
    assert_array_equal(model.classes_[model.predict_mass(far).decide()], expected)
    assert_array_equal(Calibrated(model).fit(XY[200:], LABEL[200:]).predict(far), expected)


def test_an_output_that_is_a_link_stays_one(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "real")
    masses(dd.from_pandas(XY, 2)).to_parquet(tmp_path / "link")
    assert len(pd.read_parquet(tmp_path / "real")) == 300
