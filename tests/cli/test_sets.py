import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import evdist


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_train_spreads_and_predict_writes_the_sets(output, run, refused, frame, small_blocks):
    truth = np.select([frame.x > 4, frame.y > 112], ["=east", "north"], "home")
    frame.assign(kind=np.where(frame.index < 30, truth, "")).to_csv("in.csv", index=False)
    printed = run("train in.csv model --target kind --method graph --columns x,y --standardize")
    assert "GraphClassifier, 3 classes, 300 rows, of which 270 have no label" in printed.out
    new = frame[["x", "y"]] + np.random.default_rng(0).normal(0, 3, (300, 2))
    model = evdist.Calibrated(evdist.load("model"), error=0.1).fit(new, truth)
    evdist.save(model, "sets")
    new.assign(classes=7).to_parquet("new.parquet")
    assert "calibrated at error 0.1" in run(f"predict sets new.parquet {output} --keep classes").out
    found = pd.read_csv(output) if output.endswith("csv") else pd.read_parquet(output)
    expected = model.predict_mass(new).to_frame()
    assert_array_equal(found["classes"], expected["clusters"].astype(str))
    assert_array_equal(found["status"], expected["status"].astype(str))
    assert_array_equal(found["n_classes"], model.predict_set(new).sum(axis=1))
    assert_array_equal(found["label"].str.lstrip("'"), model.predict(new))
    assert (found["input_classes"] == 7).all()
    assert "calibrated model" in refused("predict sets new.parquet b.csv --reject 0.3", 2)
