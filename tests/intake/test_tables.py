import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from numpy.testing import assert_array_equal

from evdist.intake import adapters, source
from evdist.intake.tables import read_column, read_table, read_weights

VALUES = np.arange(40.0).reshape(20, 2)
FRAME = pd.DataFrame(VALUES, columns=["a", "b"], index=np.arange(20) * 3)
IN_MEMORY = {
    "list": VALUES.tolist(),
    "fortran": np.asfortranarray(VALUES),
    "strided": np.repeat(VALUES, 2, axis=1)[:, ::2],
    "uint8": VALUES.astype("uint8"),
    "big-endian": VALUES.astype(">f8"),
    "float16": VALUES.astype("float16"),
    "objects": VALUES.astype(object),
    "pandas": FRAME,
    "nullable": FRAME.astype({"a": "Int64", "b": "Float64"}),
    "arrow": FRAME.astype("float64[pyarrow]"),
}
LAZY = {
    "array": lambda: da.from_array(VALUES, chunks=((0, 1, 19), 1)),
    "unknown chunks": lambda: dd.from_pandas(FRAME, npartitions=3).to_dask_array(),
    "frame": lambda: dd.from_pandas(FRAME.astype({"a": "Int64"}), npartitions=3),
    "empty partitions": lambda: dd.from_pandas(
        pd.concat([FRAME - 100, FRAME], ignore_index=True), npartitions=7
    ).query("a >= 0"),
    "zarr": lambda: zarr.create_array({}, data=VALUES, chunks=(6, 1)),
}


@pytest.mark.parametrize("kind", [*IN_MEMORY, *LAZY])
def test_every_container_gives_the_same_rows(kind):
    table = read_table(LAZY[kind]() if kind in LAZY else IN_MEMORY[kind]).measured()
    assert table.values.lazy == (kind in LAZY)
    assert table.values.n_rows == 20
    assert_array_equal(table.finite().compute(), VALUES)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (FRAME.assign(city="Oslo"), "column 'city' holds text"),
        (FRAME.assign(city=np.array(["Oslo"] * 20, object)).astype(object), "'city' holds text"),
        (FRAME.assign(day=pd.Timestamp(0)), "column 'day' holds datetime"),
        (FRAME.assign(day=pd.Timestamp(0).date()), "column 'day'.*datetime.date"),
        (FRAME.assign(b=np.inf), "infinity in column 'b'"),
        (FRAME.astype("Int64").mask(FRAME == 5), r"NaN \(a missing value\) in column 'b'"),
        (np.ma.masked_equal(VALUES, 4), "NaN .* in column 0"),
        (VALUES * 1j, "Complex"),
        (VALUES[:, 0], "two dimensions"),
        (VALUES[None], "one row for each object"),
        (scipy.sparse.csr_array(VALUES), "sparse"),
        ("trips.csv", "got str"),
    ],
)
def test_bad_tables_are_refused_by_cause(data, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read_table(data).finite().compute()


def test_sparse_columns_are_read_as_their_values():
    frame = FRAME.astype(float).astype("Sparse[float]")
    assert_array_equal(read_table(frame).values.compute(), VALUES)


def test_columns_are_cut_like_the_table():
    like = read_table(LAZY["empty partitions"]()).measured().values
    column = read_column(da.arange(20, chunks=7), like, None, "y").gather()
    assert tuple(map(len, column)) == like.lengths
    assert_array_equal(np.concatenate(column), np.arange(20))


@pytest.mark.parametrize(
    ("weights", "message"),
    [(np.ones(19), "19 rows"), (-np.ones(20), "not negative"), (np.zeros(20), "is zero")],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        read_weights(weights, read_table(VALUES).values, None)


def test_a_new_container_is_one_file(monkeypatch, tmp_path):
    (tmp_path / "ranges.py").write_text(
        "import numpy as np\n"
        "from evdist.intake import read_rows\n"
        "def accepts(data): return isinstance(data, slice)\n"
        "def read(data, name): return read_rows(np.r_[data][:, None], name)\n"
    )
    monkeypatch.setattr(adapters, "__path__", [*adapters.__path__, str(tmp_path)])
    monkeypatch.setattr(source, "_adapters", source._adapters.__wrapped__)
    assert read_table(slice(2, 5)).values.compute().tolist() == [[2], [3], [4]]
