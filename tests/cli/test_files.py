"""Formats in and out, and what is left on disk when something goes wrong."""

import os
import signal
import sys
from decimal import Decimal
from pathlib import Path

import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr

import evdist
import evdist.cli.fitting

FIT = "--method fcm --clusters 3 --set n_init=1 --set beta=2"


@pytest.fixture
def expected(data):
    return evdist.FCM(3, n_init=1, beta=2, random_state=0).fit(data).partition_.to_frame()


def assert_same(found, expected):
    assert found["row"].tolist() == list(range(len(expected)))
    for name in ("label", "clusters", "status"):
        assert found[name].tolist() == expected[name].tolist()
    np.testing.assert_allclose(found["belief"], expected["belief"], atol=1e-6)


def save_npy(url, array):
    with fsspec.open(url, "wb") as file:
        np.save(file, array)


WRITERS = {
    "groups.parquet": lambda url, data: data.to_parquet(url, row_group_size=70),
    "parts.parquet": lambda url, data: dd.from_pandas(data, 12).to_parquet(url, write_index=False),
    "rows.npy": lambda url, data: save_npy(url, np.ascontiguousarray(data, ">f8")),
    "columns.npy": lambda url, data: save_npy(url, np.asfortranarray(data)),
    "store.zarr/X": lambda url, data: zarr.create_array(url, data=data.to_numpy(), chunks=(70, 1)),
    "text.tsv.gz": lambda url, data: data.to_csv(url, sep="\t", index=False),
}


@pytest.mark.parametrize("where", ["", "memory://inputs/"])
@pytest.mark.parametrize("name", WRITERS)
def test_inputs(where, name, run, data, expected, small_blocks, monkeypatch):
    monkeypatch.setattr("evdist.cli.job.HELD_SHARE", 0 if where else 1)
    WRITERS[name](where + name, data)
    run(f"cluster {where}{name} out.parquet {FIT}")
    assert_same(pd.read_parquet("out.parquet"), expected)


@pytest.mark.parametrize("where", ["", "memory://outputs/"])
@pytest.mark.parametrize("name", ["out.parquet", "out.csv", "out.csv.gz", "out.zarr"])
def test_outputs(where, name, run, frame, expected, small_blocks):
    url = where + name
    run(f"cluster in.parquet {url} {FIT} --keep x --columns y")
    run(f"cluster named.parquet {url} {FIT} --keep name --overwrite")
    if name.endswith("zarr"):
        found = pd.DataFrame({key: list(array[:]) for key, array in zarr.open(url).arrays()})
    else:
        found = pd.read_csv(url) if "csv" in name else pd.read_parquet(url)
    assert_same(found, expected)
    assert set(found) == {"row", "name", *expected}
    assert found["name"].tolist() == frame["name"].tolist()
    assert not [path for path in fsspec.filesystem("memory").find("/") if ".evdist" in path]


def test_kept_columns_and_the_index_keep_their_types(run, refused, data, expected, small_blocks):
    extra = {
        "id": pd.array([2**62 + 1, None] * 150, "Int64"),
        "label": pd.date_range("2020", periods=300, tz="Europe/Paris"),
        "tags": [["a"], []] * 150,
    }
    table = data.assign(x=data["x"].map(lambda x: Decimal(str(x))), **extra)
    table.set_index(np.arange(300) ** 2).to_parquet("rich.parquet", row_group_size=100)
    run(f"cluster rich.parquet out.parquet {FIT} --keep id,label --keep tags")
    found = pd.read_parquet("out.parquet", dtype_backend="numpy_nullable")
    assert_same(found, expected)
    assert found["index"].tolist() == (np.arange(300) ** 2).tolist()
    assert found["id"].equals(table["id"])
    assert found["input_label"].tolist() == table["label"].tolist()
    assert "'tags'" in refused("cluster rich.parquet out.csv --columns x --keep tags")
    assert "'id'" in refused(f"cluster rich.parquet out.zarr {FIT} --columns x --keep id")


def test_parts_may_differ_in_their_types(run):
    for year, values in {2019: [1, 2], 2020: [2.5, 9.5]}.items():
        Path(f"parts/year={year}").mkdir(parents=True)
        pd.DataFrame({"x": values}).to_parquet(f"parts/year={year}/0.parquet")
    run(f"cluster parts out.csv {FIT} --input-format parquet --columns x --keep year,x")
    found = pd.read_csv("out.csv")[["year", "x"]].to_numpy().tolist()
    assert found == [[2019, 1], [2019, 2], [2020, 2.5], [2020, 9.5]]


def test_columns_of_an_array_go_by_number(run, data, expected):
    np.save("wide.npy", np.column_stack([data["y"], np.arange(300), data["x"]]))
    printed = run(f"cluster wide.npy out.csv {FIT} --columns 2,0 --save model").out
    assert "Left out: '1'" in printed
    run("predict model wide.npy new.csv --keep 1")
    assert_same(found := pd.read_csv("new.csv"), expected)
    assert found["1"].tolist() == list(range(300))


def test_text_stays_text_in_a_spreadsheet(run, data):
    texts = ["=1+1", "@SUM(A1)", "-2+3", "+A1", "\t=x", " =x", "-2.5", 'a,"b"\nc', "007", "a=b"]
    data[:10].assign(**{"=name": pd.Categorical(texts)}).to_parquet("text.parquet")
    classes = ["=left", "@right"] * 150
    evdist.save(evdist.EKNNClassifier(gamma=1.0).fit(data, classes), "model")
    run("predict model text.parquet out.csv --keep =name")
    found = pd.read_csv("out.csv", dtype=str)
    assert found["'=name"].tolist() == [f"'{text}" for text in texts[:6]] + texts[6:]
    assert set(found["label"]) == {"'=left", "'@right"}


def test_unusable_inputs(refused, data, frame):
    data.assign(y=data["y"].where(data.index != 17)).to_parquet("gap.parquet")
    data[:0].to_parquet("empty.parquet")
    frame.assign(day=pd.Timestamp("2020")).to_parquet("mixed.parquet")
    Path("uneven.parquet").mkdir()
    data.to_parquet("uneven.parquet/0.parquet")
    frame.to_parquet("uneven.parquet/1.parquet")
    np.save("objects.npy", frame.to_numpy())
    np.save("wide.npy", np.eye(5))
    Path("short.npy").write_bytes(Path("wide.npy").read_bytes()[:-8])
    zarr.create_group("group.zarr").create_array("X", data=np.eye(2))
    for name in ("fake.parquet", "fake.npy", "book.xlsx"):
        Path(name).write_text("x,y\n1,2\n3,4\n")
    causes = {
        "gap.parquet": "row 17 of INPUT, counting from 0, column 'y' has a missing value",
        "empty.parquet": "no rows",
        "mixed.parquet": "'name' (text), 'day' (timestamp",
        "named.parquet": "--columns x,y to leave that out, or --keep name",
        "in.parquet --columns x,z": "lacks 'z', which --columns names. It has 'x', 'y'",
        "in.parquet --columns x,x": "twice",
        "in.parquet --keep x,y": "No column is left",
        "in.parquet --clusters 301": "fewer objects than clusters",
        "uneven.parquet": "differ in 'name'",
        "objects.npy": "must be real numbers",
        "short.npy": "cut short",
        "wide.npy --method density": "at most 4 columns",
        "group.zarr": "group.zarr/X",
        "fake.parquet": "cannot be read as Parquet",
        "fake.npy": "cannot be read as npy",
        "absent.csv": "no INPUT",
    }
    for source, cause in causes.items():
        assert cause in refused(f"cluster {source} out.csv --save model")
    assert "--input-format" in refused("cluster book.xlsx out.csv", 2)


def test_nothing_of_the_user_s_is_replaced(run, refused, data):
    run(f"cluster in.parquet out.zarr {FIT} --save model")
    Path("link.parquet").symlink_to("in.parquet")
    dd.from_pandas(data, 2).to_parquet("parts.parquet")
    zarr.create_array("mine.zarr", data=np.eye(2))
    for command in [
        "cluster in.parquet ./in.parquet",
        "cluster in.parquet link.parquet",
        "cluster parts.parquet parts.parquet/out.parquet",
        "cluster out.zarr/belief out.zarr",
        "cluster in.parquet new.zarr --save new.zarr",
        "cluster in.parquet new.csv --save state --checkpoint state",
        "predict model in.parquet model/out.csv",
    ]:
        assert "a place of its own" in refused(f"{command} --overwrite", 2)
    assert "must end in" in refused("cluster in.parquet out.npy", 2)
    causes = {
        "named.parquet": "--overwrite",
        "out.zarr": "--overwrite",
        "new.csv --save model": "--overwrite",
        "new.csv --save named.parquet --overwrite": "is a file",
        "mine.zarr --overwrite": "Give another name",
        "parts.parquet --overwrite": "Give another name",
        "absent/new.csv": "no folder",
        "out.zarr --save model --overwrite --clusters 301": "fewer objects",
    }
    for target, cause in causes.items():
        assert cause in refused(f"cluster in.parquet {target}")
    Path("out.zarr/notes.txt").write_text("mine")
    assert "Give another name" in refused("cluster in.parquet out.zarr --overwrite")


@pytest.mark.parametrize(
    ("step", "number", "output"),
    [
        ("evdist.cli.results.write_parts", signal.SIGINT, "new.csv"),
        ("evdist.cli.outputs.write_output", signal.SIGTERM, "named.parquet"),
        ("evdist.save", signal.SIGINT, "new.zarr"),
    ],
)
def test_an_interrupt_leaves_nothing(step, number, output, refused, data, monkeypatch):
    home, _, name = step.rpartition(".")
    work, handler = getattr(sys.modules[home], name), signal.getsignal(number)
    monkeypatch.setattr(
        step, lambda *given, **more: (work(*given, **more), signal.raise_signal(number))
    )
    command = f"cluster in.parquet {output} {FIT} --save model --overwrite"
    assert refused(command, 128 + number) == "evdist: stopped.\n"
    assert signal.getsignal(number) == handler


def test_an_earlier_folder_returns_if_the_last_move_fails(run, refused, data, monkeypatch):
    run(f"cluster in.parquet out.zarr {FIT}")

    def replace(source, target, real=os.replace):
        if str(source).endswith("output.zarr"):
            raise OSError("No space left on device")
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    assert "No space" in refused(f"cluster in.parquet out.zarr {FIT} --seed 1 --overwrite")
