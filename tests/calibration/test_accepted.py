import pickle
import re

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import beta

import evdist
from evdist import Calibrated
from evdist.calibration import acceptance
from evdist.calibration.acceptance import Acceptance
from tests.calibration.test_calibrated import CHECKED, MODELS, NEW, TRAIN, X, Y, calibrated, fitted
from tests.helpers import nothing_computed


def accepting(name="eknn", **options):
    return calibrated(name, promise="accepted", **options)


def drawn(rate, count, generator, levels=None):
    """Supports from 1/2 to 1, and answers that are wrong at ``rate`` of their rank from the top."""
    ranks = generator.random(count)
    supports = 1 - (ranks if levels is None else np.ceil(ranks * levels) / levels) / 2
    return Acceptance.of(supports, generator.random(count) < rate(ranks), np.ones(count))


@pytest.mark.parametrize("seed", range(5))
def test_one_start_is_the_sequence_of_clopper_pearson_bounds(seed, monkeypatch):
    monkeypatch.setattr(acceptance, "STARTS", {0: 1})
    generator = np.random.default_rng(seed)
    supports = 1 - generator.random(200) / 2
    wrong = generator.random(200) < 2 * (0.85 - supports)
    expected = np.inf
    for threshold in np.sort(supports)[::-1][21:]:  # 0.9 ** 22 is the first power below 0.1
        own = wrong[supports >= threshold]
        if beta.ppf(0.9, own.sum() + 1, (~own).sum()) > 0.1:
            break
        expected = threshold
    found = Acceptance.of(supports, wrong, np.ones(200)).threshold(0.1, 0.9)
    assert found == (expected, np.mean(supports >= expected))


RATES = {
    "rising": lambda rank: 0.3 * rank,
    "just too high": lambda rank: 0.0505 + 0 * rank,
    "worst at the top": lambda rank: 0.01 + 0.1 * (rank < 0.1) + 0.3 * (rank > 0.7),
}


@pytest.mark.parametrize("levels", [None, 7])
@pytest.mark.parametrize("name", RATES)
def test_false_promises_are_as_rare_as_stated(name, levels):
    generator, grid = np.random.default_rng(0), np.linspace(0, 1, 7001)[1:]
    found = [drawn(RATES[name], 1500, generator, levels).threshold(0.05, 0.9) for _ in range(500)]
    broken = [
        RATES[name](grid[grid <= 2 * (1 - own)]).mean() > 0.05 for own, share in found if share
    ]
    assert broken
    assert sum(broken) <= 50


def test_an_early_error_does_not_end_the_tests():
    generator = np.random.default_rng(0)
    found = [drawn(lambda _: 0.03, 2000, generator).threshold(0.05, 0.9)[1] for _ in range(50)]
    assert np.mean(found) > 0.95


@pytest.mark.filterwarnings("ignore:No answer is accepted")
@pytest.mark.parametrize("name", MODELS)
def test_it_accepts_what_it_has_tested(name):
    model = accepting(name, error=0.1)
    accepted, right = model.predict_accepted(X[NEW]), model.predict(X[NEW]) == Y[NEW]
    assert accepted.dtype == bool
    assert accepted.mean() == pytest.approx(model.accepted_share_, abs=0.06)
    assert (~right[accepted]).sum() <= 0.115 * accepted.sum()
    assert accepted.mean() > 0.5 or name in ("ties", "density")
    if hasattr(fitted(name), "classes_"):
        assert model.predict_accepted(X[CHECKED]).mean() == model.accepted_share_
    assert (model.set_params(error=0.02).predict_accepted(X[NEW]) <= accepted).all()


@pytest.mark.parametrize("name", [*MODELS, "fcm"])
def test_what_is_strange_or_empty_is_refused_where_all_else_is_accepted(name):
    inner = MODELS.get(name, evdist.FCM(3, random_state=0))
    inner = type(inner)(**inner.get_params() | {"missing": "ignore"}).fit(X[:400], Y[:400])
    model = Calibrated(inner, error=0.9, promise="accepted").fit(X[CHECKED], Y[CHECKED])
    found = model.predict_accepted([[0, 0], [40, -90], [np.nan, np.nan]])
    assert found.tolist() == [True, False, False]


@pytest.mark.parametrize("name", ["ties", "ecm"])
def test_other_inputs_and_a_save_give_the_same(name, tmp_path):
    model = accepting(name, error=0.2)
    expected = model.predict_accepted(X[NEW])
    assert expected.any()
    lazy = Calibrated(fitted(name), error=0.2, promise="accepted", random_state=0)
    lazy.fit(da.from_array(X[CHECKED], (300, 2)), Y[CHECKED])
    with nothing_computed():
        found = lazy.predict_accepted(da.from_array(X[NEW], (333, 2)))
    assert_array_equal(found.compute(), expected)
    cube = xr.DataArray(X[NEW].reshape(40, 50, 2), dims=["y", "x", "band"])
    assert_array_equal(model.predict_accepted(cube), expected.reshape(40, 50))
    assert model.predict_accepted(X[:0]).shape == (0,)
    evdist.save(model, tmp_path)
    for other in (evdist.load(tmp_path), pickle.loads(pickle.dumps(model))):
        assert_array_equal(other.predict_accepted(X[NEW]), expected)
        assert other.accepted_share_ == model.accepted_share_


def test_a_graph_stands_for_its_objects():
    graph = evdist.neighbors.NeighborIndex(X[TRAIN], 10).query(X[NEW])
    assert_array_equal(accepting().predict_accepted(graph), accepting().predict_accepted(X[NEW]))


def test_it_says_how_many_objects_would_allow_the_promise():
    model = Calibrated(fitted("eknn"), promise="accepted")
    with pytest.raises(ValueError, match=r"confidence=0.9 needs 45 .* there are 44"):
        model.fit(X[-44:], Y[-44:])
    clear = X[NEW][model.model.predict(X[NEW]) == Y[NEW]][:45]
    assert model.fit(clear, model.model.predict(clear)).accepted_share_ == 1
    with pytest.warns(UserWarning, match="No answer is accepted") as caught:
        model.fit(X[-60:], Y[-60:])
    assert model.accepted_share_ == 0
    with pytest.warns(UserWarning, match="No answer is accepted"):
        assert not model.predict_accepted(X[NEW]).any()
    found = re.search(r"about (\d+) checked .* allow error=([\d.]+)\.", str(caught[0].message))
    assert model.set_params(error=float(found[2])).accepted_share_ > 0
    count = 2 * int(found[1])
    assert model.set_params(error=0.05).fit(X[-count:], Y[-count:]).accepted_share_ > 0
    with pytest.warns(UserWarning, match="no number of checked objects"):
        model.fit(X[NEW], np.roll(Y[NEW], 1))
    with pytest.warns(UserWarning, match="no number of checked objects"):
        model.fit(X[NEW] + 1000, Y[NEW])


def test_errors_name_their_cause():
    with pytest.raises(ValueError, match="Fit it with promise='accepted'"):
        calibrated().predict_accepted(X)
    assert not hasattr(calibrated(), "accepted_share_")
    with pytest.raises(ValueError, match="per_class is for promise='sets'"):
        accepting(per_class=True)
    with pytest.raises(ValueError, match="'confidence' parameter"):
        accepting(confidence=90)
    with pytest.raises(ValueError, match="trained on about 100%"):
        Calibrated(fitted("eknn"), promise="accepted").fit(X[TRAIN], Y[TRAIN])


def test_the_plot_shows_the_error_and_the_share():
    model, ax = accepting(), Figure().subplots()
    evdist.plot.reliability(model, X[NEW], Y[NEW], ax=ax)
    accepted, wrong = model.predict_accepted(X[NEW]), model.predict(X[NEW]) != Y[NEW]
    shown = [dict(own.lines[0].get_xydata())[0.05] for own in ax.figure.axes]
    assert_allclose(shown, [wrong[accepted].mean(), accepted.mean()])
