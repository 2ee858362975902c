from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import evdist
from benchmarks.harness import SHARED_DATA
from tests.tables import MIXED

TABLE = MIXED.reset_index(drop=True)


def assert_holds(path, masses):
    found, expected = pd.read_parquet(path), masses.to_frame()
    assert_array_equal(found["label"], expected["label"])
    assert_allclose(found["belief"], expected["belief"], atol=1e-6)


@pytest.mark.parametrize("missing", ["raise", "ignore"])
@pytest.mark.parametrize("name", ["in.csv", "semicolons.csv", "in.parquet"])
def test_a_mixed_table_gives_the_result_of_the_pipeline(name, missing, run, small_blocks):
    TABLE.to_csv("in.csv", index=False)
    TABLE.to_csv("semicolons.csv", index=False, sep=";", decimal=",")
    TABLE.to_parquet("in.parquet")
    printed = run(
        f"cluster {name} a.parquet --clusters 3 --encode --missing {missing} --save model"
    )
    encoder = evdist.TableEncoder()
    expected = evdist.make_pipeline(encoder, evdist.ECM(3, missing=missing, random_state=0)).fit(
        TABLE
    )
    assert_holds("a.parquet", expected.partition_)
    assert "left out: 'key' (identifier), 'code' (identifier), 'planet' (constant)" in printed.err
    assert "pet is hen in " in printed.out
    TABLE[["seen", "born", "indoors", "pet", "kg", "nap"]][:9].to_csv("new.csv", index=False)
    run("predict model new.csv b.parquet")
    assert_holds("b.parquet", expected.predict_mass(TABLE[:9]))


@pytest.mark.parametrize("flags", ["", "--standardize", "--method graph", "--method density"])
def test_holes_by_flag(flags, run, refused, frame):
    table = frame.assign(
        x=frame["x"].where(frame.index % 9 > 0), y=frame["y"].where(frame.index > 0)
    )
    table.to_csv("in.csv", index=False, na_rep="NA")
    assert "--missing ignore" in refused(f"cluster in.csv a.parquet --keep name {flags}")
    run(f"cluster in.csv a.parquet --keep name --missing ignore --save model {flags}")
    run("predict model in.csv b.parquet")
    for path in ("a.parquet", "b.parquet"):
        found = pd.read_parquet(path)
        assert found["label"][0] == -1
        assert found["belief"][9::9].mean() < found["belief"][1::9].mean()


@pytest.mark.parametrize("name", ["in.csv", "in.parquet"])
@pytest.mark.parametrize("method", ["eknn", "enn"])
def test_a_classifier_is_trained_and_applied(method, name, run):
    TABLE.to_csv("in.csv", index=False)
    TABLE.to_parquet("in.parquet")
    printed = run(f"train {name} model --target Pet --method {method} --encode --keep born").out
    assert f"3 classes, 600 rows, of which {TABLE['pet'].isna().sum()} have no label" in printed
    assert "Not used: 'born'\n" in printed
    run(f"predict model {name} out.parquet")
    assert np.mean(pd.read_parquet("out.parquet")["label"] == TABLE["pet"]) > 0.95


def test_training_on_numbers_is_the_librarys(run, frame):
    table = frame[["x", "y"]].assign(side=1 * (frame["x"] > 4))
    table.to_parquet("in.parquet")
    run("train in.parquet model --target side --set n_neighbors=5")
    expected = evdist.EKNNClassifier(5, random_state=0).fit(table[["x", "y"]], table["side"])
    assert_allclose(evdist.load("model").gamma_, expected.gamma_)
    assert evdist.load("model").classes_.tolist() == [0, 1]


def test_a_target_in_a_csv_file_is_numbers_and_holes(run, refused, frame):
    side = np.where(frame.index % 7, np.where(frame["x"] > 4, "1.0", "0"), "NA")
    frame[["x", "y"]].assign(side=side).to_csv("in.csv", index=False)
    run("train in.csv model --target side")
    assert evdist.load("model").classes_.tolist() == [0, 1]
    assert "has fractions" in refused("train in.csv other --target x --columns y")


def test_a_pipeline_from_python_is_applied(run, data):
    from sklearn.preprocessing import StandardScaler

    pipeline = evdist.make_pipeline(StandardScaler(), evdist.ECM(3, random_state=0)).fit(data)
    evdist.save(pipeline, "model")
    run("predict model named.parquet out.parquet")
    assert_holds("out.parquet", pipeline.partition_)


def test_a_row_of_units_and_numbers_in_another_form(run, frame):
    table = frame.assign(name=[f"1:2:{row}" for row in range(300)]).astype(str)
    pd.concat([pd.DataFrame({"x": ["cm"], "y": ["kg"]}), table]).to_csv("in.csv", index=False)
    printed = run("cluster in.csv out.csv --encode")
    assert "'x' must hold numbers. 1 other" in printed.err
    assert "'name' (numbers or dates in an unknown form, such as '1:2:0')" in printed.err


def test_mistakes(run, refused, frame):
    frame.assign(x=frame["x"].astype(str).where(frame.index != 7, "1.5 kg")).to_csv(
        "in.csv", index=False
    )
    assert "'x' must hold numbers. 1 other" in run("cluster in.csv a.csv --encode").err
    assert "leave out --standardize" in refused("cluster in.csv o.csv --encode --standardize", 2)
    assert "'z', which --target names" in refused("train in.csv model --target z")
    assert "names the target" in refused("train in.csv model --target y --columns y", 2)
    assert "--target" in refused("train in.csv model", 2)
    run("train in.csv model --target name --columns y --set gamma=1")
    assert "--overwrite" in refused("train in.csv model --target name --columns y")


@pytest.mark.skipif(not SHARED_DATA.exists(), reason="the real sets are absent")
def test_penguins_as_they_were_recorded(run):
    printed = run(f"cluster {SHARED_DATA / 'penguins_raw.csv'} out.csv --clusters 3 --encode").out
    assert all(f"Species is {name}" in printed for name in ("Adelie", "Gentoo", "Chinstrap"))


@pytest.mark.parametrize("method", ["eknn", "enn", "graph"])
@pytest.mark.parametrize(
    "classes",
    [
        [2**53 + 1, 2**53, -1],
        ["01234", "1234", "007"],
        ["NA", "EU", "none"],
        [-1, 0, 1],
        ["1.1", "1.10", "2"],
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["in.csv", "in.parquet"])
def test_classes_are_as_written(method, classes, name, run, frame):
    group = (frame["x"] > 4) + 2 * (frame["y"] > 112) * (frame["x"] <= 4)
    truth, blank = np.array(classes, object)[group], "" if isinstance(classes[0], str) else None
    table = frame[["x", "y"]].assign(kind=pd.array(np.where(frame.index % 10, truth, blank)))
    table.to_csv("in.csv", index=False)
    table.to_parquet("in.parquet")
    printed = run(f"train {name} model --target kind --method {method} --standardize").out
    assert "3 classes, 300 rows, of which 30 have no label" in printed
    run(f"predict model {name} out.parquet")
    assert np.mean(pd.read_parquet("out.parquet")["label"].to_numpy(object) == truth) > 0.97


@pytest.mark.parametrize("late", [False, True])
def test_postcodes_are_not_averaged(late, run, frame, monkeypatch):
    monkeypatch.setattr("evdist.cli.text.BATCH_CELLS", 90)
    codes = np.repeat([f"{code:05}" for code in range(1000, 91000, 6000)], 20)
    frame[["x", "y"]].assign(post=codes[::-1] if late else codes).to_csv("in.csv", index=False)
    run("cluster in.csv out.csv --encode --save model")
    assert "post=01000" in evdist.load("model")[0].get_feature_names_out()


@pytest.mark.parametrize("flag", ["--encode", "--missing ignore"])
@pytest.mark.parametrize("method", ["eknn", "enn", "graph"])
def test_a_row_with_no_data_or_no_evidence_is_not_accepted(method, flag, run, frame):
    frame[["x", "y"]].assign(side=np.where(frame["x"] > 4, "e", "w")).to_parquet("in.parquet")
    run(f"train in.parquet model --target side --method {method} {flag}")
    pd.DataFrame({"x": [8, None, 1e30], "y": [100, None, 100]}).to_parquet("new.parquet")
    assert "(no label)" in run("predict model new.parquet out.parquet").out
    found = pd.read_parquet("out.parquet")
    assert found["status"].tolist() == ["accepted", "rejected", "rejected"]
    assert found["label"][:2].fillna("").tolist() == ["e", ""]


DAYS = TABLE["born"].dt


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({"born": DAYS.strftime("%m/%d/%Y")}, {}),
        ({"born": DAYS.strftime("%d.%m.%Y")}, {"sep": ";", "decimal": ","}),
        (
            {"born": DAYS.strftime("%d %b %Y"), "seen": TABLE["seen"] + " 00:00:00 UTC"},
            {"sep": "|"},
        ),
        ({"kg": TABLE["kg"].map("{} kg".format, "ignore")}, {"sep": "\t"}),
        ({"kg": (1000 * TABLE["kg"]).map("${:,.6f}".format, "ignore")}, {}),
    ],
)
def test_other_spellings_give_the_clean_result(changes, options, run):
    TABLE.to_csv("clean.csv", index=False)
    text = TABLE.assign(**changes).to_csv(index=False, **options)
    Path("other.csv").write_text(f"Pets of 2024\n\n{text}")
    for name in "clean", "other":
        run(f"cluster {name}.csv {name}.parquet --clusters 3 --encode")
    pd.testing.assert_frame_equal(*map(pd.read_parquet, ["clean.parquet", "other.parquet"]))


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ([3, 7], [7, -1]),
        ([-1, 1], [1, np.nan]),
        ([False, True], ["true", ""]),
        (["w", "e"], ["e", ""]),
    ],
)
def test_zarr_holds_a_row_with_no_class(classes, expected, run, frame, monkeypatch):
    monkeypatch.setattr("evdist.cli.results.PART_ROWS", 128)
    frame[["x", "y"]].assign(side=np.take(classes, frame["x"] > 4)).to_parquet("in.parquet")
    run("train in.parquet model --target side --missing ignore")
    pd.DataFrame([[8, 100]] * 200 + [[None, None]], columns=["x", "y"]).to_parquet("new.parquet")
    run("predict model new.parquet out.zarr")
    np.testing.assert_equal(zarr.open("out.zarr")["label"][-2:].tolist(), expected)
