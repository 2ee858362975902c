"""A column of vectors is a matrix, in every container."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA

import evdist
from evdist.intake import read_table
from tests import fits

X = make_blobs(90, 5, centers=3, random_state=0)[0]


def as_lists(rows, dtype="f8"):
    kind = pa.list_(pa.from_numpy_dtype(np.dtype(dtype)))
    return pa.array([None if row is None else np.asarray(row, dtype) for row in rows], kind)


def from_parquet(lists, folder):
    for part, start in enumerate(range(0, len(lists), 40)):
        pq.write_table(pa.table({"v": lists[start : start + 40]}), folder / f"{part}.parquet")
    return dd.read_parquet(folder)["v"]


def from_pandas(lists, _):
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_pandas(pa.table({"v": lists}).to_pandas(), 3)
    return frame.partitions[:1].pipe(lambda own: dd.concat([own[own.index.to_series() < 0], frame]))


CONTAINERS = {
    "pandas objects": lambda lists, _: lists.to_pandas(),
    "numpy objects": lambda lists, _: lists.to_numpy(zero_copy_only=False),
    "pandas arrow": lambda lists, _: pd.DataFrame({"v": pd.arrays.ArrowExtensionArray(lists)}),
    "arrow array": lambda lists, _: lists,
    "arrow chunks": lambda lists, _: pa.chunked_array([lists[:7], lists[7:7], lists[7:]]),
    "arrow large table": lambda lists, _: pa.table(
        {"v": lists.cast(pa.large_list(lists.type.value_type))}
    ),
    "polars series": lambda lists, _: pl.Series("v", lists),
    "polars table": lambda lists, _: pl.DataFrame({"v": lists}),
    "parquet": from_parquet,
    "dask, first partition empty": from_pandas,
}
FIXED = pa.FixedSizeListArray.from_arrays(X.ravel(), 5)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1"])
@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_matrix(name, dtype, tmp_path):
    matrix = X.astype(dtype)
    table = read_table(CONTAINERS[name](as_lists(matrix, dtype), tmp_path)).measured()
    assert (table.dtype, table.n_columns) == (read_table(matrix).dtype, 5)
    assert_array_equal(table.values.compute(), matrix)


@pytest.mark.parametrize(
    "column",
    [
        FIXED,
        pl.Series(FIXED),
        pa.FixedShapeTensorArray.from_numpy_ndarray(X),
        pd.Series(X.tolist()),
        pd.Series(map(tuple, X)),
    ],
    ids=["fixed size", "polars array", "tensor", "lists", "tuples"],
)
def test_other_kinds_of_vectors(column):
    assert_array_equal(read_table(column).values.compute(), X)


def test_arrow_s_numbers_are_not_copied():
    values = read_table(FIXED[10:]).values.compute()
    assert np.shares_memory(values, FIXED.values.to_numpy())
    assert_array_equal(values, X[10:])


@pytest.mark.parametrize(
    ("odd", "fault"),
    [(None, "no vector"), ([1, 2], "a vector of 2 numbers, where the others have 5,")],
)
@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("row", [0, 33])
def test_a_null_or_ragged_vector_is_named_or_missing(name, odd, fault, row, tmp_path):
    column = CONTAINERS[name](as_lists([*X[:row], odd, *X[row + 1 :]]), tmp_path)
    with pytest.raises(ValueError, match=f"has {fault} in row {row}\\b"):
        evdist.ECM(3).fit(column)
    model = evdist.ECM(3, missing="ignore", random_state=0).fit(column)
    holes = np.where(np.arange(90)[:, None] == row, np.nan, X)
    expected = evdist.ECM(3, missing="ignore", random_state=0).fit(holes).labels_
    assert expected[row] == -1
    assert_array_equal(model.labels_, expected)
    assert_array_equal(model.predict(column), expected)


@pytest.mark.filterwarnings(fits.UNCONVERGED)
@pytest.mark.parametrize("name", fits.ON_ROWS)
def test_every_estimator_takes_the_column(name):
    column = pd.Series(list(fits.X), np.arange(len(fits.X)) * 2, name="embedding")
    model = fits.fit(name, X=column)
    assert_allclose(fits.answer(model), fits.answer(fits.fit(name)), atol=1e-9)
    assert_array_equal(model.predict(column[:9]), model.predict(fits.X[:9]))


def test_vectors_beside_numbers_keep_their_names_and_index():
    table = pd.DataFrame({"a": X[:, 0], "v": list(X[:, 1:])}, np.arange(90) + 5)
    model = evdist.ECM(3, random_state=0).fit(table)
    assert model.feature_names_in_.tolist() == ["a", "v[0]", "v[1]", "v[2]", "v[3]"]
    assert_array_equal(model.labels_, evdist.ECM(3, random_state=0).fit(X).labels_)
    assert model.partition_.to_frame().index.equals(table.index)
    with pytest.raises(ValueError, match=r"it lacks \['v\[3\]'\]"):
        model.predict(table.assign(v=list(X[:, 2:])))


def test_a_transformer_gets_the_matrix():
    fitted = (
        evdist.make_pipeline(PCA(2), evdist.ECM(3, random_state=0)).fit(given)
        for given in (X, pd.Series(list(X), name="v"))
    )
    assert_array_equal(*(pipeline.labels_ for pipeline in fitted))


def test_vectors_that_dask_has_made_text_get_the_remedy():
    column = dd.from_pandas(pd.DataFrame({"v": list(X)}), 2)["v"]
    with pytest.raises(ValueError, match="convert-string"):
        evdist.ECM(3).fit(column)


@pytest.mark.parametrize("odd", [["a"] * 5, np.ones((5, 2))], ids=["text", "matrix"])
def test_a_cell_that_is_no_vector_is_refused(odd):
    with pytest.raises(ValueError, match="Column 'v' of X must hold vectors of numbers"):
        read_table(pd.Series([*np.tile(X, (12, 1)), odd], name="v"))


@pytest.mark.parametrize("odd", [7, "", np.full(5, np.nan)], ids=["number", "text", "NaN"])
def test_a_first_cell_without_numbers_is_named(odd):
    with pytest.raises(ValueError, match=r"has no vector in row 0\b"):
        read_table(pd.Series([odd, *X], name="v"))


def test_the_fit_says_how_long_new_vectors_are():
    model = evdist.ECM(3, missing="ignore", random_state=0).fit(pd.Series(list(X), name="v"))
    for cells, labels in [([[1], [2], X[0]], [-1, -1, model.labels_[0]]), ([None], [-1]), ([], [])]:
        assert model.predict(pd.Series(cells, name="v", dtype=object)).tolist() == labels
    with pytest.raises(ValueError, match="it lacks"):
        model.predict(pd.Series([[1], [2]], name="v"))


def test_the_encoder_keeps_a_vector_as_one_block(tmp_path):
    table = pd.DataFrame({"kg": X[:, 0], "v": [None, *X[1:] * [1, 2, 3, 4, 5]]})
    table["tokens"] = [[1] * (1 + k) for k in range(90)]
    encoder = evdist.TableEncoder().fit(table)
    assert encoder.report_["outputs"].tolist() == [1, 5, 0]
    block = encoder.transform(table).filter(like="v[").to_numpy()
    centred = np.stack(table["v"][1:]) - np.stack(table["v"][1:]).mean(axis=0)
    assert_allclose(block[1:], centred / np.sqrt(centred.var(axis=0).sum()), 0.01)
    assert not block[0].any()
    table.loc[4, "v"] = None
    table["v"] = [np.ones(2) if row == 4 else cell for row, cell in enumerate(table["v"])]
    with pytest.raises(ValueError, match=r"vector of 2 numbers, .* in row 4\b"):
        encoder.transform(table)
    assert encoder.set_params(missing="keep").transform(table)["v[0]"].isna().sum() == 2
    lazily = evdist.TableEncoder().fit_transform(from_parquet(as_lists(X), tmp_path))
    assert lazily.compute().shape == X.shape


def test_describe_leaves_vectors_out():
    table = pd.DataFrame({"a": X[:, 0], "v": list(X)})
    found = evdist.describe(evdist.ECM(3, random_state=0).fit(table["v"]).partition_, table)
    assert set(found.traits["column"]) == {"a"}


@pytest.mark.parametrize("columns", ["v", ["a", "b"]])
@pytest.mark.parametrize("how", [{}, {"split_row_groups": 3}])
def test_partitions_that_join_several_files_keep_all_their_rows(columns, how, tmp_path):
    for part in range(3):
        rows = X[30 * part :][:30]
        table = pa.table({"v": as_lists(rows), "a": rows[:, 0], "b": rows[:, 1]})
        pq.write_table(table, tmp_path / f"{part}.parquet", row_group_size=7)
    frame = dd.read_parquet(tmp_path, aggregate_files=True, **how)
    model = evdist.ECM(3, random_state=0).fit(frame[columns])
    expected = evdist.ECM(3, random_state=0).fit(X if columns == "v" else X[:, :2])
    assert model.labels_.shape == (90,)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(model.partition_.to_frame().compute().index, frame.compute().index)
