import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import evdist

X, Y = make_blobs(600, 12, centers=4, random_state=0)
X = X.astype(np.float32)


def write(rows, kind=pa.list_(pa.float32())):  # noqa: B008
    columns = {"text": [f"post {k}" for k in range(600)], "embedding": pa.array(rows).cast(kind)}
    pq.write_table(pa.table({**columns, "size": X[:, 0], "topic": Y}), "in.parquet", 250)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        (pa.list_(pa.float32()), "f4"),
        (pa.list_(pa.float16(), 12), "f2"),
        (pa.large_list(pa.int8()), "i1"),
    ],
)
def test_a_column_of_vectors_gives_the_matrix_s_result(kind, dtype, run, small_blocks):
    write(list(X.astype(dtype)), kind)
    printed = run(
        "cluster in.parquet a.parquet --columns embedding --keep text --clusters 4 --save m"
    )
    expected = evdist.ECM(4, random_state=0).fit(X.astype(dtype)).labels_
    assert "Columns: 'embedding'\n" in printed.out
    assert not printed.err
    run("predict m in.parquet b.parquet")
    for name in "ab":
        assert_array_equal(pd.read_parquet(f"{name}.parquet")["label"], expected)
    assert pd.read_parquet("a.parquet")["text"][599] == "post 599"
    assert_array_equal(
        evdist.load("m").predict(pd.read_parquet("in.parquet")["embedding"]), expected
    )


@pytest.mark.parametrize(
    "flags",
    [
        "--columns embedding --encode",
        "--columns embedding,size --encode",
        "--columns size,embedding --standardize",
        "--columns embedding --method graph",
    ],
)
def test_vectors_with_other_options(flags, run):
    write(list(X))
    printed = run(f"cluster in.parquet a.parquet --clusters 4 --save m {flags}")
    run("predict m in.parquet b.parquet")
    for name in "ab":
        assert adjusted_rand_score(Y, pd.read_parquet(f"{name}.parquet")["label"]) > 0.95
    assert "embedding[" not in printed.out


def test_a_classifier_on_vectors(run):
    write(list(X))
    run("train in.parquet m --target topic --columns embedding")
    run("predict m in.parquet b.parquet")
    assert_array_equal(pd.read_parquet("b.parquet")["label"], Y)


@pytest.mark.parametrize(
    ("odd", "fault"), [(None, "no vector"), (X[0, :3], "a vector of 3 numbers")]
)
def test_an_odd_vector_is_named_or_missing(odd, fault, run, refused):
    write([*X[:300], odd, *X[301:]])
    message = refused("cluster in.parquet a.parquet --columns embedding --clusters 4")
    assert f"Column 'embedding' has {fault}" in message
    assert "in row 300 of INPUT" in message
    run("cluster in.parquet a.parquet --columns embedding --clusters 4 --missing ignore")
    assert np.flatnonzero(pd.read_parquet("a.parquet")["label"] < 0).tolist() == [300]


def test_many_clusters_on_a_dask_cluster(run, scheduler_address):
    write(list(X))
    command = "cluster in.parquet {}.parquet --columns embedding --keep text --clusters 150"
    run(command.format("here"))
    run(f"{command.format('there')} --scheduler {scheduler_address}")
    pd.testing.assert_frame_equal(pd.read_parquet("here.parquet"), pd.read_parquet("there.parquet"))
