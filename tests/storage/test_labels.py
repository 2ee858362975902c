"""Whatever names a class or a row comes back from a store as it went in."""

from datetime import date, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import sklearn

import evdist
from tests import fits
from tests.fits import X, Y

pytestmark = pytest.mark.filterwarnings(fits.UNCONVERGED)
KINDS = {
    "dates": pd.Series([date(2020, 1, day) for day in (1, 2, 3)]),
    "times": pd.Series([time(hour) for hour in (1, 2, 3)]),
    "durations": pd.Series([timedelta(days) for days in (1, 2, 3)]),
    "decimals": pd.Series([Decimal(text) for text in ("0.1", "0.2", "0.3")]),
    "intervals": pd.Series(pd.cut([0, 1, 2], 3)),
    "periods": pd.Series(pd.period_range("2020-01", periods=3, freq="M")),
}


@pytest.mark.parametrize("name", ["EKNNClassifier", "ENNClassifier"])
@pytest.mark.parametrize("kind", KINDS)
def test_classes(name, kind, tmp_path):
    model = fits.fit(name, X=X[:200], y=KINDS[kind].iloc[Y[:200]])
    evdist.save(model, tmp_path / "model")
    assert evdist.load(tmp_path / "model").predict(X).tolist() == model.predict(X).tolist()
    evdist.save(masses := model.predict_mass(X[:5]), tmp_path / "masses")
    assert evdist.load(tmp_path / "masses").frame == masses.frame


@pytest.mark.parametrize(
    "labels", [*KINDS.values(), [1, "a", 2.5], [None, date(2020, 1, 1), "b"], [(1, "a"), 2, "c"]]
)
def test_an_index(labels, tmp_path):
    frame = pd.DataFrame(X[:3], pd.Index(labels, tupleize_cols=False))
    evdist.save(fits.fit("ECM").predict_mass(frame), tmp_path)
    assert evdist.load(tmp_path).compute().to_frame().index.tolist() == frame.index.tolist()


def test_a_label_that_cannot_be_stored_is_named(tmp_path):
    frame = pd.DataFrame(X[:2], pd.Index([1, range(2)], tupleize_cols=False))
    with pytest.raises(TypeError, match=r"cannot save the label range\(0, 2\)"):
        evdist.save(fits.fit("ECM").predict_mass(frame), tmp_path)


@pytest.mark.parametrize("name", fits.ON_ROWS)
def test_requests_for_metadata(name, tmp_path):
    key = "sample_weight" if name in ("DensityClustering", "LinearEvidence") else "checkpoint"
    with sklearn.config_context(enable_metadata_routing=True):
        model = fits.fit(name, model=fits.estimator(name).set_fit_request(**{key: "other"}))
        evdist.save(model, tmp_path)
        loaded = evdist.load(tmp_path)
        assert loaded.get_metadata_routing().fit.requests[key] == "other"
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
