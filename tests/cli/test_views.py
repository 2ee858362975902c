"""--report, --names, --map and --show."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

from tests.reporting.pages import cells_of, contents_of, make_posts


@pytest.fixture
def posts(run):
    posts = make_posts()
    posts.assign(vector=list(posts[["x", "y"]].to_numpy())).to_parquet("posts.parquet")
    return posts


def read_report():
    return contents_of(Path("r.html").read_text("utf-8"))


@pytest.mark.parametrize("method", ["--method graph", "--clusters 4 --standardize"])
def test_the_report_and_output_have_one_map_and_the_same_names(run, posts, small_blocks, method):
    flags = "--columns vector --keep text,secret --show TEXT --names --map --report r.html"
    printed = run(f"cluster posts.parquet out.parquet {method} {flags}").out
    out, found = pd.read_parquet("out.parquet"), read_report()
    level = found["levels"][found["chosen"]]
    assert "Wrote out.parquet and r.html" in printed
    assert level["labels"] == out["label"].tolist()
    names = {own["label"]: own["name"] for own in level["clusters"] if own["label"] >= 0}
    assert out["name"].fillna("").tolist() == out["label"].map(names).fillna("").tolist()
    assert any("violin" in name or "piano" in name for name in names.values())
    assert cells_of(found)["text"].tolist() == posts["text"].tolist()
    assert "confidential" not in f"{found} {printed} {names}"
    for axis in "xy":
        assert np.corrcoef(found[axis], out[f"map_{axis}"])[0, 1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("flags", "columns"),
    [
        ("--columns x,y --keep text --standardize", ["text", "x", "y"]),
        ("--columns vector,y --keep vector", ["y"]),
        ("--columns vector", []),
        ("--encode", ["text", "secret", "x", "y"]),
    ],
)
def test_a_report_shows_the_kept_and_the_used_columns(run, posts, small_blocks, flags, columns):
    run(f"cluster posts.parquet out.parquet --clusters 4 {flags} --report r.html")
    shown = cells_of(read_report())
    assert list(shown) == columns
    assert "y" not in columns or shown["y"].astype(float).tolist() == pytest.approx(posts["y"])
    assert not {"name", "map_x"} & set(pd.read_parquet("out.parquet"))


def test_names_and_the_map_in_csv_and_zarr(run, frame):
    frame.rename(columns={"x": "=x"}).assign(**{"=far": frame["x"] > 4}).to_csv(
        "in.csv", index=False
    )
    for output in ("out.csv", "out.zarr"):
        run(f"cluster in.csv {output} --clusters 3 --keep name --encode --show =far --names --map")
    out, stored = pd.read_csv("out.csv"), zarr.open("out.zarr")
    assert out["input_name"].tolist() == frame["name"].tolist()
    assert set(out["name"][frame["x"] > 6]) == {"'=far"}
    assert set(stored["name"][:][frame["x"] > 6]) == {"=far"}
    assert stored["map_x"][:] == pytest.approx(out["map_x"].to_numpy())
    places = out.groupby("label")[["map_x", "map_y"]]
    assert places.var().sum(axis=1).max() < out[["map_x", "map_y"]].var().sum()


def test_a_report_from_a_cluster_to_an_object_store(run, posts, scheduler_address, s3):
    s3.mkdir("reports")
    flags = "--method graph --columns vector --keep text --names --map --report s3://reports/r.html"
    run(f"cluster posts.parquet out.parquet {flags} --scheduler {scheduler_address}")
    assert s3.find("reports") == ["reports/r.html"]
    found = contents_of(s3.cat("reports/r.html").decode())
    labels = found["levels"][found["chosen"]]["labels"]
    assert labels == pd.read_parquet("out.parquet")["label"].tolist()


def test_wrong_requests_are_refused_before_the_fit(run, refused, posts, monkeypatch):
    monkeypatch.setattr("evdist.cli.fitting._fit", None)
    command = "cluster posts.parquet out.parquet --columns vector"
    Path("r.html").write_text("earlier")
    assert "or --overwrite" in refused(f"{command} --report r.html")
    assert "end in .html" in refused(f"{command} --report r.pdf", 2)
    assert "no folder" in refused(f"{command} --report absent/r.html")
    assert "Add one of those" in refused(f"{command} --show text", 2)
    assert "Add others with --keep" in refused(f"{command} --names --show text")
    monkeypatch.setattr("evdist.reporting.page.find_spec", lambda name: None)
    assert "extra 'report'" in refused(f"{command} --report new.html")


def test_a_report_appears_only_with_output(run, refused, posts, monkeypatch):
    def fail(*_):
        raise OSError("No space left")

    command = "cluster posts.parquet out.parquet --columns x,y --clusters 4 --report r.html"
    Path("r.html").write_text("earlier")
    with monkeypatch.context() as patch:
        patch.setattr("evdist.cli.outputs.write_output", fail)
        assert "No space" in refused(f"{command} --overwrite")
    run(f"{command} --overwrite")
    assert read_report()["n_rows"] == 600
