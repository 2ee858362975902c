"""The commands against the same fits in Python."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import StandardScaler

import evdist
from evdist import Masses
from evdist.cli.arguments import build_parser

MANUAL = (Path(__file__).parents[2] / "docs/cli.md").read_text(encoding="utf-8")


def assert_holds(path, partition):
    expected = partition.to_frame().astype({"clusters": str, "status": str})
    found = pd.read_parquet(path).set_index("row").rename_axis(None)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-6)


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ("--clusters 3", evdist.ECM(3, random_state=0)),
        (
            "--method FCM --clusters 2 --seed 4 --set beta=1.5 --set 'init=[[0,99],[9,99]]'",
            evdist.FCM(2, beta=1.5, init=[[0, 99], [9, 99]]),
        ),
        (
            "--method evclus --clusters 3 --seed 1 --set n_init=1 --set metric=manhattan",
            evdist.EVCLUS(3, n_init=1, metric="manhattan", random_state=1),
        ),
        ("--method eknnclus --set n_init=1", evdist.EKNNClus(n_init=1, random_state=0)),
        ("--method graph", evdist.GraphClustering(random_state=0)),
        ("--method graph --clusters 5", evdist.GraphClustering(5, random_state=0)),
        ("--method density --set bandwidth=1.5", evdist.DensityClustering(bandwidth=1.5)),
    ],
)
def test_each_method_gives_the_library_s_result(flags, model, run, data, small_blocks):
    printed = run(f"cluster in.parquet out.parquet --save model {flags}").out
    assert_holds("out.parquet", model.fit(data).partition_)
    for label, row in model.partition_.summary().iterrows():
        counts = r"\s+".join(map(str, row[["size", "sure", "ambiguous", "outliers"]]))
        assert re.search(rf"(?m)^\s*{label}\s+{counts}\b", printed)
    run("predict model named.parquet new.parquet")
    assert_holds("new.parquet", model.predict_mass(data))


def test_standardizing_stays_with_the_model(run, data, small_blocks):
    data = data.assign(y=data["y"] * 1e4, same=0.1)
    data.to_parquet("in.parquet")
    printed = run("cluster in.parquet out.parquet --clusters 3 --standardize --save model")
    scaler = StandardScaler().fit(data)
    model = evdist.ECM(3, random_state=0).fit(scaler.transform(data))
    assert_holds("out.parquet", model.partition_)
    assert f"{scaler.inverse_transform(model.cluster_centers_)[0, 1]:.5g}" in printed.out

    new = data[:50] * 1.02
    expected = model.predict_mass(scaler.transform(new))
    new[["same", "y", "x"]].to_csv("new.csv", index=False)
    run("predict model new.csv new.parquet")
    assert_holds("new.parquet", expected)
    loaded = evdist.load("model")
    np.testing.assert_allclose(loaded.predict_mass(new).mass, expected.mass, atol=1e-6)
    np.testing.assert_array_equal(loaded.predict(new.to_numpy()), expected.labels())
    assert loaded.predict_mass(new[7:]).to_frame().index[0] == 7
    with pytest.raises(ValueError, match="another order"):
        loaded.predict(new[["y", "x", "same"]])
    with pytest.raises(ValueError, match="each of the 3 columns"):
        evdist.Standardized(model, [0, 0], [1, 1])

    warning = run("cluster in.parquet raw.parquet --clusters 3").err
    assert re.search(r"warning: .* column 'y'.* with --standardize\.\n", warning)


@pytest.mark.parametrize(
    "model", [evdist.EKNNClassifier(), evdist.ENNClassifier(3, n_init=1, random_state=0)]
)
def test_a_classifier_saved_from_python(model, run, data, small_blocks):
    evdist.save(model.fit(data, np.where(data["x"] > 0, "east", "west")), "model")
    new = pd.concat([data, data[:1] + 1000], ignore_index=True)
    new.to_parquet("new.parquet")
    run("predict model new.parquet out.parquet --reject 0.3 --novelty 0.32")
    found, masses = pd.read_parquet("out.parquet"), model.predict_mass(new)
    assert found["label"].tolist() == model.predict(new).tolist()
    names = {Masses.REJECTED: "rejected", Masses.NOVEL: "novel"}
    acts = masses.decide(reject=0.3, novelty=0.32)
    assert found["status"].tolist() == [names.get(act, "accepted") for act in acts]
    assert found["status"].nunique() == 3
    expected = [masses.pignistic(), masses.belief(), masses.plausibility()]
    expected = np.column_stack([*np.max(expected, axis=2), masses.mass_of(...)])
    np.testing.assert_allclose(found.loc[:, "probability":], expected, atol=1e-12)


def test_only_sure_rows_are_accepted_by_default(run, data):
    sides = np.random.default_rng(0).random(len(data)) < data["x"].rank(pct=True)
    evdist.save(model := evdist.EKNNClassifier().fit(data, sides), "model")
    data.to_parquet("new.parquet")
    sure = model.predict_mass(data).to_frame()["status"] == "sure"
    assert 0 < sure.mean() < 1
    run("predict model new.parquet out.parquet")
    assert (pd.read_parquet("out.parquet")["status"] == "accepted").tolist() == sure.tolist()
    run("predict model new.parquet all.parquet --reject 1")
    assert (pd.read_parquet("all.parquet")["status"] == "accepted").sum() > sure.sum()


def test_predict_matches_columns(run, refused, data):
    model = evdist.FCM(3, random_state=0).fit(data)
    evdist.save(model, "model")
    data.set_axis(["a", "b"], axis=1).to_parquet("renamed.parquet")
    np.save("plain.npy", data.to_numpy())
    for source in ("renamed.parquet out.parquet --columns a,b", "plain.npy out.parquet"):
        run(f"predict model {source} --overwrite")
        assert_holds("out.parquet", model.partition_)
    assert "lacks 'x', 'y'" in refused("predict model renamed.parquet o.csv")
    assert "order of the fit" in refused("predict model in.parquet o.csv --columns y,x")
    assert "takes 2 column(s)" in refused("predict model in.parquet o.csv --columns x")
    assert "for classifiers" in refused("predict model in.parquet o.csv --reject 0.3", 2)
    evdist.save(model.partition_, "partition")
    assert "not a fitted model" in refused("predict partition in.parquet o.csv")
    assert "nothing there" in refused("predict absent in.parquet o.csv")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--method density --clusters 3", "--clusters does not apply"),
        ("--method eknnclus --clusters 0", "--clusters does not apply"),
        ("--method density --seed 0", "--seed does not apply"),
        ("--method fcm --set alpha=2", "fcm has no parameter 'alpha'"),
        ("--method evclus --set metric=precomputed --standardize", "--standardize does not apply"),
        ("--method kmeans", "invalid choice"),
        ("--set beta=0.5", "'beta' parameter"),
        ("--set beta=2 --set beta=3", "twice"),
        ("--set beta", "NAME=VALUE"),
        ("--set n_clusters=3", "as --clusters"),
        ("--clusters three", "whole number"),
        ("--cluster 3", "unrecognized"),
        ("--delimiter ';'", "--delimiter is for CSV"),
        ("--no-header", "--header is for CSV"),
        ("--encoding klingon", "text encoding"),
        ("--save ''", "empty"),
        ("--scheduler tls://127.0.0.1:1", "distributed.comm.tls.ca-file"),
    ],
)
def test_flags_that_cannot_be_followed(flags, cause, refused, data):
    assert cause in refused(f"cluster in.parquet out.csv {flags}", 2)


def test_a_checkpoint_outlives_a_failure(run, refused, data, monkeypatch):
    command = "cluster in.parquet out.parquet --clusters 3 --checkpoint memory://cli/state"
    with monkeypatch.context() as patch:
        patch.setattr("evdist.cli.outputs.write_output", lambda *_: 1 / 0)
        assert "--traceback" in refused(command)
    expected = evdist.ECM(3, random_state=0).fit(data).partition_
    monkeypatch.setattr("evdist.cmeans.fitting.search", lambda *_: pytest.fail("afresh"))
    run(command)
    assert_holds("out.parquet", expected)


def test_on_a_cluster(run, data, small_blocks, scheduler_address):
    data.to_csv("in.csv", index=False)
    flags = f"--scheduler {scheduler_address}"
    run(f"cluster in.csv out.parquet --clusters 3 --standardize --save model {flags}")
    run(f"predict model in.parquet new.parquet {flags}")
    model = evdist.ECM(3, random_state=0).fit(StandardScaler().fit_transform(data))
    for path in ("out.parquet", "new.parquet"):
        assert_holds(path, model.partition_)


def test_workers_that_cannot_see_the_files(refused, data, scheduler_address):
    data.to_parquet("memory://cli/in.parquet")
    flags = f"--scheduler {scheduler_address}"
    assert "INPUT" in refused(f"cluster memory://cli/in.parquet out.csv {flags}")
    assert "OUTPUT" in refused(f"cluster in.parquet memory://cli/unseen.csv {flags}")


def test_progress_is_shown_on_request(run, data):
    assert "ECM: 100%" in run("cluster in.parquet out.csv --clusters 3 --progress").err
    assert not run("cluster in.parquet again.csv --clusters 3").err


def test_help_imports_no_library():
    command = [sys.executable, "-X", "importtime", "-m", "evdist", "cluster", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--standardize" in done.stdout
    assert not re.search(r"\| +(numpy|pandas|dask|fsspec)\n", done.stderr)


def test_the_manual_s_commands_run(run, frame):
    trips = frame.set_axis(["distance", "fare", "id"], axis=1)
    trips.to_csv("trips.csv", index=False)
    trips.to_parquet("new.parquet")
    Path("export.csv").write_text("Trips\n" + trips.to_csv(index=False, sep=";", decimal=","))
    commands = re.findall(r"(?m)^evdist (.*)", MANUAL.replace("\\\n", ""))
    assert len(commands) >= 3
    for command in commands:
        run(command)
        assert any(Path(word).exists() and "groups" in word for word in shlex.split(command))


def test_the_manual_names_every_flag():
    [commands] = build_parser()._subparsers._group_actions
    flags = {flag for parser in commands.choices.values() for flag in parser._option_string_actions}
    assert flags - {"-h"} == set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", MANUAL))


def test_a_model_without_names_says_how_it_took_the_columns(run, data):
    evdist.save(evdist.ECM(3).fit(data.to_numpy()), "model")
    assert "took 'x', 'y' in that order" in run("predict model in.parquet a.csv").err
    printed = run("predict model named.parquet b.csv --columns x,y --keep name")
    assert (printed.err, "Kept, not used: 'name'" in printed.out) == ("", True)
