"""Columns that a file holds in its path or its metadata, and columns that spoil a fit."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import evdist

FIT = "out.parquet --clusters 3"


def write(table, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    table.to_parquet(path, **options)


@pytest.mark.parametrize("source", ["year=2024/t/part.parquet", "year=2024/t"])
def test_folders_above_the_input_are_no_columns(source, run, data):
    write(data, "year=2024/t/part.parquet")
    assert "Columns: 'x', 'y'\n" in run(f"cluster {source} {FIT} --input-format parquet").out


def test_a_kept_partition_stays_as_it_is(run, data):
    for code, year, rows in [("007", 2023, data[:100]), ("0x1F", 2024, data[100:])]:
        write(rows, f"t.parquet/code={code}/year={year}/part.parquet", index=False)
    run(f"cluster t.parquet {FIT} --keep code,year")
    found = pd.read_parquet("out.parquet")[["code", "year"]]
    assert found.to_numpy().tolist() == [["0x1F", 2024]] * 200 + [["007", 2023]] * 100
    Path("t.parquet/code=0x1F").rename("t.parquet/code=12")
    assert "'code'" in run(f"cluster t.parquet {FIT} --columns x,code --overwrite").out


@pytest.mark.parametrize("flags", ["", "--keep id"])
def test_a_named_range_index_is_kept(flags, run, data):
    table = data.set_axis(pd.RangeIndex(1000, 1600, 2, name="id"))
    write(table[:120], "t.parquet/0.parquet", row_group_size=50)
    write(table[120:], "t.parquet/1.parquet")
    assert "Columns: 'x', 'y'\n" in run(f"cluster t.parquet {FIT} {flags}").out
    assert pd.read_parquet("out.parquet")["id"].tolist() == table.index.tolist()


@pytest.mark.parametrize("value", [-1e9, -3.4e38])
def test_wild_values_do_not_flatten_their_column(value, run, data):
    run("cluster in.parquet clean.parquet --clusters 3 --standardize")
    write(data.assign(x=data.x.mask(data.index < 5, value)).astype(np.float32), "wild.parquet")
    [warning] = run(f"cluster wild.parquet {FIT} --standardize").err.splitlines()
    assert f"{value:g} in column 'x'" in warning
    found, clean = (pd.read_parquet(name) for name in ("out.parquet", "clean.parquet"))
    assert adjusted_rand_score(found.label[5:], clean.label[5:]) == 1
    assert (found.status[:5] == "outlier").all()


def test_standardize_is_not_advised_where_it_was_given(run, frame):
    tail = np.r_[np.linspace(0, 1, 2980), 3.0 ** np.arange(20)]
    write(pd.DataFrame({"x": np.tile(frame.x, 10), "y": tail}), "tail.parquet")
    printed = run(f"cluster tail.parquet {FIT} --standardize").err
    assert "take logarithms" in printed
    assert "--standardize" not in printed


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", np.arange(300) // 2),
        ("k", 10 * np.arange(300)),
        ("k", np.random.default_rng(0).permutation(300)),
        ("user_id", np.random.default_rng(0).choice(10**9, 300, False)),
    ],
)
def test_an_identifier_is_kept_and_not_clustered(name, values, run, data):
    write(data.assign(**{name: values}), "id.parquet")
    command = f"cluster id.parquet {FIT} --standardize --overwrite"
    assert f"leaves out what looks like an identifier: {name!r}" in run(command).err
    found = pd.read_parquet("out.parquet")
    assert not run(f"{command} --keep {name}").err
    pd.testing.assert_frame_equal(found, pd.read_parquet("out.parquet"))
    assert not run(f"{command} --columns x,y,{name}").err


@pytest.mark.parametrize("n_rows", [300, 20_000])
def test_a_sorted_measurement_is_no_identifier(n_rows, run):
    rng = np.random.default_rng(0)
    grams = np.cumsum(rng.integers(1, 12, n_rows))
    write(pd.DataFrame({"x": rng.normal(size=n_rows), "grams": grams}), "sorted.parquet")
    printed = run(f"cluster sorted.parquet {FIT} --standardize")
    assert "Columns, standardized: 'x', 'grams'" in printed.out


def test_predict_shows_no_prototypes_beside_new_rows(run, data):
    fitted = run(f"cluster in.parquet {FIT} --save model").out
    predicted = run("predict model in.parquet new.parquet").out
    headers = [text.split("\n\n")[1].splitlines()[0].split() for text in (fitted, predicted)]
    assert headers[0] == [*headers[1], "x", "y"]


def test_wild_values_in_a_column_of_mostly_zeros(run, data):
    write(data.assign(z=[-1e9] * 2 + [1, 2, 3] * 3 + [0] * 289), "wild.parquet")
    assert "-1e+09 in column 'z'" in run(f"cluster wild.parquet {FIT} --standardize").err


def test_a_code_for_a_missing_value_is_warned_of_once(run, data):
    write(data.assign(x=data["x"].where(data.index % 20 > 0, -1e9)), "coded.parquet")
    [warning] = run(f"cluster coded.parquet {FIT} --standardize").err.splitlines()
    assert "in column 'x'" in warning
    assert "code for a missing value" in warning


def test_the_names_of_a_scaling_find_the_columns(run, data):
    model = evdist.ECM(3, random_state=0).fit(((data - data.mean()) / data.std()).to_numpy())
    evdist.save(evdist.Standardized(model, data.mean(), data.std()), "model")
    write(data[["y", "x"]], "swapped.parquet")
    assert not run("predict model swapped.parquet out.parquet").err
    assert (pd.read_parquet("out.parquet").label == model.labels_).all()


def test_a_file_without_names_predicts_without_its_identifier(run, data):
    data[["x", "y"]].assign(k=range(300)).to_csv("bare.csv", index=False, header=False)
    run("cluster bare.csv out.csv --clusters 3 --no-header --save model")
    assert "an identifier: '2'" in run("predict model bare.csv new.csv --no-header").err
    assert pd.read_csv("new.csv")["label"].equals(pd.read_csv("out.csv")["label"])
