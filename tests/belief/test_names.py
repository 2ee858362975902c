import pickle

import dask.dataframe as dd
import pandas as pd
import pytest

import evdist
from evdist import CredalPartition

LABELS, NAMES = pd.Series([0, 1, 0, 2, 1]), ["cats", "<b>$dogs$", "cats"]
EXPECTED = ["cats", "<b>$dogs$", "cats", "cats", "<b>$dogs$"]


def listed(column):
    return [None if pd.isna(name) else name for name in column]


@pytest.mark.parametrize(
    "names", [NAMES, dict(enumerate(NAMES)), pd.Series([*NAMES, "none"], [0, 1, 2, -1])[::-1]]
)
def test_names_are_matched_by_cluster(names):
    partition = CredalPartition.from_labels(LABELS)
    named = partition.with_names(names)
    assert listed(named.to_frame()["name"]) == EXPECTED
    assert listed(named.summary()["name"]) == NAMES
    assert named.to_frame().drop(columns="name").equals(partition.to_frame())
    assert evdist.describe(named, LABELS).names.tolist() == NAMES


@pytest.mark.parametrize("labels", [LABELS, dd.from_pandas(LABELS, 2)], ids=["pandas", "dask"])
def test_names_reach_every_output(labels, tmp_path):
    named = CredalPartition.from_labels(labels).with_names(NAMES)
    evdist.save(named, tmp_path / "saved")
    for own in evdist.load(tmp_path / "saved"), pickle.loads(pickle.dumps(named)), named[:]:
        assert listed(own.compute().to_frame()["name"]) == EXPECTED
    named.to_parquet(tmp_path / "results")
    assert listed(pd.read_parquet(tmp_path / "results")["name"]) == EXPECTED
    named.attach(pd.DataFrame({"name": list("abcde")})).to_parquet(tmp_path / "attached")
    attached = pd.read_parquet(tmp_path / "attached")
    assert (listed(attached["name"]), "".join(attached["input_name"])) == (EXPECTED, "abcde")


def test_an_object_of_no_cluster_has_no_name():
    model = evdist.ECM(1, missing="ignore").fit([[0.0], [1], [float("nan")], [2]])
    named = model.partition_.with_names(["all"])
    assert listed(named.to_frame()["name"]) == ["all", "all", None, "all"]
    assert listed(named.summary()["name"]) == ["all", None]


def test_a_cluster_that_is_left_out_keeps_its_name():
    named = CredalPartition.from_labels(["x", "y", "z"]).with_names({"y": "why"})
    assert named.with_names(["ex", None, None]).summary()["name"].tolist() == ["ex", "why", "z"]


@pytest.mark.parametrize(
    ("names", "error", "message"),
    [
        (["a"], ValueError, "1 names for 3 clusters"),
        ({"0": "a"}, ValueError, "has the key '0'"),
        (pd.Series(["a", "b"], [1, 1]), ValueError, "several values for cluster 1"),
        ("abc", TypeError, "a Series, a dict or a list"),
        ({1: ["a", "b"]}, TypeError, "Names must be text"),
    ],
)
def test_bad_names_are_refused(names, error, message):
    with pytest.raises(error, match=message):
        CredalPartition.from_labels(LABELS).with_names(names)
