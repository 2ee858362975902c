import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests import fits
from tests.tables import TABLE

XY = TABLE[["a", "b"]]


@pytest.fixture(scope="module")
def model():
    return fits.fit("ECM")


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(("name", "written"), [("id", "id"), ("label", "input_label")])
def test_the_index_is_a_column_that_any_reader_sees(model, name, written, lazy, tmp_path):
    table, path = XY.set_axis(pd.RangeIndex(100, 1600, name=name)), tmp_path / "run [1]" / "out[a]"
    model.predict_mass(dd.from_pandas(table, 12) if lazy else table).to_parquet(path)
    expected = model.predict_mass(table).to_frame().rename_axis(written)
    pd.testing.assert_frame_equal(pd.read_parquet(path), expected, check_categorical=False)
    first = min(path.iterdir()) if lazy else path
    assert pl.read_parquet(first, glob=False)[written][0] == 100
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
@pytest.mark.parametrize("attached", [False, True])
def test_a_failed_write_leaves_nothing_and_can_be_repeated(model, attached, error, tmp_path):
    def read(block, block_id):
        if block_id[0] == 4 and failing:
            raise error
        return block

    X = da.from_array(fits.X, (300, 2)).map_blocks(read, meta=np.eye(0))
    result = model.predict_mass(X).attach(TABLE) if attached else model.predict_mass(X)
    failing = True
    with pytest.raises(error):
        result.to_parquet(tmp_path / "out")
    assert not list(tmp_path.iterdir())
    failing = False
    result.to_parquet(tmp_path / "out")
    assert dd.read_parquet(tmp_path / "out")["label"].compute().tolist() == model.labels_.tolist()
    with pytest.raises(FileExistsError, match="exists already"):
        result.to_parquet(tmp_path / "out")


def test_overwrite_replaces_only_parquet(model, tmp_path):
    table = model.partition_.attach(dd.from_pandas(TABLE, 3))
    for _ in range(2):
        table.to_parquet(tmp_path / "out", overwrite=True)
    assert len(pd.read_parquet(tmp_path / "out")) == len(TABLE)
    (tmp_path / "out" / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        table.to_parquet(tmp_path / "out", overwrite=True)


@pytest.mark.parametrize("lazy", [False, True])
def test_an_object_store_is_reached_as_fsspec_is_told(model, lazy, s3):
    s3.mkdir("bucket")
    partition = model.predict_mass(dd.from_pandas(XY, 3) if lazy else XY)
    partition.to_parquet("s3://bucket/out", storage_options={"endpoint_url": s3.endpoint_url})
    files = s3.find("bucket")
    assert all(name.startswith("bucket/out") for name in files)
    assert sum(len(pd.read_parquet(s3.open(name))) for name in files) == len(XY)
