from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression

import evdist
from evdist.blocks import some_rows


@pytest.fixture
def birds(run):
    X, y = make_blobs(1200, centers=[[0, 0], [3.5, 0], [0, 3.5]], random_state=0)
    table = pd.DataFrame(X, columns=["x", "y"]).assign(kind=np.array(["a", "b", "c"])[y])
    table.loc[::6, "kind"] = None
    table.to_parquet("in.parquet")
    return table


@pytest.mark.parametrize(
    "flags", ["", "--method enn --standardize", "--method graph --encode", "--missing ignore"]
)
def test_predict_writes_what_is_accepted(run, birds, flags):
    birds.assign(id=range(1200), same="k").to_csv("in.csv", index=False)
    kept = "" if "encode" in flags else "--keep same,id"
    printed = run(f"train in.csv model --target kind --error 0.06 {flags} {kept}").out
    model = evdist.load("model")
    assert f"Held back 200 rows, of which {model.accepted_share_:.1%} are accepted" in printed
    new = pd.DataFrame(np.random.default_rng(0).normal(1, 2, (300, 2)), columns=["x", "y"])
    new.loc[0] = 500
    new.to_csv("new.csv", index=False)
    assert "at most 6% of the accepted rows" in run("predict model new.csv out.csv").out
    found = pd.read_csv("out.csv")
    assert_array_equal(found["status"] == "accepted", model.predict_accepted(new))
    assert_array_equal(found["label"], model.predict(new))
    assert found["status"][0] == "rejected"
    assert 0.3 < np.mean(found["status"] == "accepted") < 1


@pytest.mark.parametrize("block_rows", [128, 2**17])
def test_the_rows_held_back_do_not_depend_on_the_blocks(run, birds, block_rows, monkeypatch):
    monkeypatch.setattr("evdist.blocks.core.BLOCK_ROWS", block_rows)
    run(
        "train in.parquet model --target kind --error 0.1 --hold-back 0.3 --confidence 0.8 --seed 4"
    )
    checked = birds.dropna().iloc[some_rows(1000, 300, 4)]
    rest = birds.drop(checked.index)
    inner = evdist.EKNNClassifier().fit(rest[["x", "y"]], evdist.Masses.from_labels(rest["kind"]))
    expected = evdist.Calibrated(inner, error=0.1, promise="accepted", confidence=0.8)
    expected.fit(checked[["x", "y"]], checked["kind"])
    found, new = evdist.load("model"), birds[["x", "y"]] + 0.1
    assert found.accepted_share_ == expected.accepted_share_
    assert_array_equal(found.predict_accepted(new), expected.predict_accepted(new))


@pytest.mark.parametrize("method", ["eknn", "enn", "graph"])
def test_a_class_may_be_held_back_whole(run, birds, method):
    kinds = birds["kind"].map({"a": -1, "b": 7, "c": 9}).astype("Int64")
    kinds[birds.dropna().index[some_rows(1000, 200)[0]]] = 5
    birds.assign(kind=kinds).to_parquet("in.parquet")
    assert (
        "4 classes"
        in run(f"train in.parquet model --target kind --error 0.2 --method {method}").out
    )
    run("predict model in.parquet out.zarr")


@pytest.mark.parametrize("promise", ["sets", "accepted"])
def test_predict_takes_a_logistic_regression(run, birds, promise):
    X, y = birds.dropna()[["x", "y"]], birds.dropna()["kind"]
    model = evdist.Calibrated(LogisticRegression().fit(X[:500], y[:500]), promise=promise)
    evdist.save(model.fit(X[500:], y[500:]), "model")
    X[["y", "x"]].to_csv("new.csv", index=False)
    run("predict model new.csv out.csv")
    assert_array_equal(pd.read_csv("out.csv")["label"], model.model.predict(X))


def test_a_promise_that_cannot_be_made(run, refused, birds):
    train = "train in.parquet model --target kind"
    assert "needs 230 checked rows or more, but 200 of the 1,000" in refused(
        f"{train} --error 0.01"
    )
    assert "between 0 and 1" in refused(f"{train} --error 5%", 2)
    assert "Add --error" in refused(f"{train} --confidence 0.9", 2)
    assert "checked objects would allow" in run(f"{train} --error 0.012").err
    assert Path("model").exists()


def test_both_classes_of_a_boolean_target_are_summarized(run, birds):
    birds.assign(kind=birds["x"] > 2).to_parquet("in.parquet")
    run("train in.parquet model --target kind --error 0.1")
    lines = run("predict model in.parquet out.csv").out.splitlines()
    assert [own.split()[0] for own in lines if own.startswith(("False", "True"))] == [
        "False",
        "True",
    ]
