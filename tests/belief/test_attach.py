from itertools import pairwise

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs

from evdist import ECM, CredalPartition

X = make_blobs(100, centers=3, random_state=0)[0]
MODEL = ECM(3, random_state=0).fit(X)
RESULTS = MODEL.partition_.to_frame()
TABLE = pd.DataFrame({"row": range(100), "a": X[:, 0], "b": X[:, 1]})
EDGES = st.lists(st.integers(0, 100), max_size=5).map(lambda own: [0, *sorted(own), 100])


def cut_up(table, edges):
    """As files are read: each partition's index starts at 0."""
    parts = [table[low:high].reset_index(drop=True) for low, high in pairwise(edges)]
    return dd.from_map(lambda at: parts[at], range(len(parts)), meta=table[:0])


@given(EDGES, EDGES, st.sampled_from(["memory", "array", "frame"]), st.booleans())
def test_rows_pair_up_however_they_are_cut(edges, table_edges, kind, lazy_table):
    objects = {
        "memory": X,
        "array": da.from_array(X, (tuple(np.diff(edges)), 2)),
        "frame": cut_up(TABLE, edges)[["a", "b"]],
    }
    table = cut_up(TABLE, table_edges) if lazy_table else TABLE.set_axis(TABLE.index * 3 + 500)
    found = MODEL.predict_mass(objects[kind]).attach(table)
    assert isinstance(found, dd.DataFrame) == (lazy_table or kind != "memory")
    found = found.compute() if isinstance(found, dd.DataFrame) else found
    assert_array_equal(found.index, table.index)
    pd.testing.assert_frame_equal(found.reset_index(drop=True), TABLE.join(RESULTS))


@pytest.mark.parametrize("lazy", [False, True])
def test_other_rows_are_refused(lazy):
    def given(table):
        return dd.from_pandas(table, 3, sort=False) if lazy else table

    partition = MODEL.predict_mass(given(TABLE)[["a", "b"]])
    with pytest.raises(ValueError, match="table has 99 rows, but the partition has 100"):
        partition.attach(given(TABLE[1:]))
    with pytest.raises(ValueError, match="in another order"):
        partition.attach(given(TABLE.sort_values("a")))
    with pytest.raises(TypeError, match="must be a dataframe"):
        partition.attach(X)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_a_table_stays_of_its_library_and_loses_no_column(convert):
    table = convert(TABLE.assign(label=7, input_label=8))
    found = MODEL.partition_.attach(table)
    assert type(found) is type(table)
    assert_array_equal(found["label"], MODEL.labels_)
    assert {*np.asarray(found["input_input_label"])} == {7}
    assert {*np.asarray(found["input_label"])} == {8}


@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_posts_go_from_parquet_to_parquet(where, request, tmp_path):
    if where == "cluster":
        request.getfixturevalue("client")
    posts = pd.DataFrame({"id": range(100), "text": "words", "embedding": list(X.astype("f4"))})
    (tmp_path / "posts").mkdir()
    for part in range(5):
        posts[20 * part : 20 * part + 20].to_parquet(
            tmp_path / f"posts/{part}.parquet", index=False
        )
    lazy = dd.read_parquet(tmp_path / "posts")
    model = ECM(3, metric="cosine", random_state=0).fit(lazy["embedding"])
    model.partition_.attach(lazy).to_parquet(tmp_path / "topics")
    found = pd.read_parquet(tmp_path / "topics")
    assert found["id"].tolist() == list(range(100))
    assert_array_equal(np.stack(found["embedding"]), X.astype("f4"), strict=True)
    assert_array_equal(found["label"], model.predict(posts["embedding"]))


@pytest.mark.parametrize("reading", [{}, {"dtype_backend": "pyarrow"}])
@pytest.mark.parametrize("writing", [{}, {"write_index": False}])
def test_every_column_is_written_with_its_own_type(reading, writing, tmp_path):
    posts = {"f": list(X.astype("f4")), "i": list(X.astype("i1")), "tags": [["a"]] * 100}
    pd.DataFrame(posts, pd.Index(range(0, 200, 2)).astype(str).rename("id")).to_parquet(
        tmp_path / "in"
    )
    MODEL.partition_.attach(dd.read_parquet(tmp_path / "in", **reading)).to_parquet(
        tmp_path / "out", **writing
    )
    given, found = (pq.read_table(tmp_path / name) for name in ("in", "out"))
    assert found.select(list(posts)).equals(given.select(list(posts)))
    assert ("id" in found.column_names) == (not writing)


def test_a_renamed_column_leaves_its_type_to_no_result():
    table = pa.Table.from_pandas(TABLE.assign(label="text"))
    assert_array_equal(
        MODEL.partition_.attach(table).to_pandas()["label"], MODEL.labels_, strict=True
    )


def test_labels_of_several_types():
    table = TABLE.set_axis(pd.Index([(1, 2), "a", *range(98)], dtype=object, tupleize_cols=False))
    assert_array_equal(MODEL.predict_mass(table[["a", "b"]]).attach(table)["label"], MODEL.labels_)


def test_the_set_of_all_clusters_is_one_word():
    found = CredalPartition.from_labels([0, 1, None], range(587)).to_frame()["clusters"]
    assert found.tolist() == ["{0}", "{1}", "all"]
    assert CredalPartition.from_labels([0, 1, None]).to_frame()["clusters"].iloc[2] == "{0, 1}"


@pytest.mark.parametrize("name", ["label", "row"])
def test_an_index_with_the_name_of_a_column_is_written_beside_it(name, tmp_path):
    table = TABLE.assign(tags=[["a"]] * 100).set_axis(pd.Index(range(100, 200), name=name))
    MODEL.partition_.attach(dd.from_pandas(table, 3)).to_parquet(tmp_path / "out")
    found = pq.read_table(tmp_path / "out")
    assert found[f"input_{name}"].to_pylist() == list(range(100, 200))
    assert found["row"].to_pylist() == list(range(100))
    assert_array_equal(found["label"], MODEL.labels_)
