from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import evdist


@pytest.fixture
def batch(run, frame):
    """Rows of the three known groups, and sixty of a fourth."""
    frame.to_parquet("named.parquet")
    new = frame[:60].assign(x=np.linspace(19, 21, 60), y=frame["y"][:60] % 5 + 140)
    found = pd.concat([frame[:150].assign(x=frame["x"][:150] + 0.1), new], ignore_index=True)
    found.to_csv("batch.csv", index=False)
    return found


@pytest.mark.parametrize("how", ["--clusters 3", "--method graph --standardize"])
def test_update_adds_a_cluster_to_the_saved_model(how, run, batch):
    run(f"cluster named.parquet old.parquet --keep name --save model {how}")
    run("update model batch.csv elsewhere.csv --keep name --save other")
    assert not hasattr(evdist.load("model"), "new_clusters_")
    printed = run("update model batch.csv out.parquet --keep name").out
    assert "Clusters: 1 new, 0 grew, 0 shrank." in printed
    found = pd.read_parquet("out.parquet")
    assert_array_equal(found["label"][:150], pd.read_parquet("old.parquet")["label"][:150])
    assert (found["label"][150:] == 3).all()
    assert_array_equal(found["name"], batch["name"])
    for stored in ("model", "other"):
        assert_array_equal(evdist.load(stored).predict(batch[["x", "y"]]), found["label"])


def test_an_update_that_fails_changes_no_file(run, refused, batch):
    run("cluster named.parquet old.parquet --keep name --save model --clusters 3")
    run("cluster named.parquet fuzzy.parquet --keep name --save fuzzy --clusters 3 --method fcm")
    batch.rename(columns={"x": "z"}).to_csv("other.csv", index=False)
    batch[:0].to_parquet("empty.parquet")
    assert "'x'" in refused("update model other.csv out.csv --keep name")
    assert "no rows" in refused("update model empty.parquet out.csv --keep name")
    assert "--overwrite" in refused("update model batch.csv old.parquet --keep name")
    assert "holds a FCM" in refused("update fuzzy batch.csv out.csv --keep name")


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_dedupe_marks_or_drops_near_copies(ending, run, refused, small_blocks):
    draws = np.random.default_rng(0)
    vectors = np.tile(draws.normal(size=(200, 16)), (2, 1)) + 1e-3 * draws.normal(size=(400, 16))
    posts = pd.DataFrame({"text": [f"t{row}" for row in range(400)], "embedding": list(vectors)})
    posts.to_parquet("posts.parquet")
    command = "dedupe posts.parquet {} --columns embedding --keep text --metric cosine --within {}"
    read = pd.read_csv if ending == "csv" else pd.read_parquet
    assert "200 (50.0%) are within" in run(command.format(f"all.{ending}", 0.01)).out
    found = read(f"all.{ending}")
    assert found.columns.tolist() == ["row", "text", "kept", "duplicate"]
    assert_array_equal(found["kept"], np.arange(400) % 200)
    run(command.format(f"once.{ending} --drop", 0.01))
    assert_array_equal(read(f"once.{ending}")["text"], posts["text"][:200])
    assert "--within" in refused(command.format("bad.csv", -1))


@pytest.mark.parametrize("filtered", [0, 1])
def test_parts_may_differ_in_whether_pandas_stored_their_index(filtered, run, frame):
    parts = [frame[:100], frame[100:200]]
    parts[filtered] = parts[filtered].query("x > 0")
    Path("weeks.parquet").mkdir()
    for week, part in enumerate(parts):
        part.to_parquet(f"weeks.parquet/{week}.parquet")
    run("dedupe weeks.parquet out.csv --keep name --within 0")
    found = pd.read_csv("out.csv")
    assert found.columns.tolist() == ["row", "name", "kept", "duplicate"]
    assert_array_equal(found["name"], pd.concat(parts)["name"])
