import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.impute import SimpleImputer
from sklearn.metrics import adjusted_rand_score

import evdist
from benchmarks.harness import SHARED_DATA
from benchmarks.real_sets import wrong
from evdist import ECM, EVCLUS, GraphClustering, TableEncoder, make_pipeline
from evdist.intake.holes import Completion
from evdist.neighbors import neighbor_graph
from tests import fits
from tests.fits import CASES, X, Y, answer, estimator, fit
from tests.helpers import nothing_computed

pytestmark = pytest.mark.filterwarnings(fits.UNCONVERGED)
ROW = np.arange(len(X))
PARTLY, EMPTY = ROW % 50 == 1, (ROW % 50 == 2) | ((ROW >= 500) & (ROW < 1000))
HOLES = np.where(EMPTY[:, None] | (PARTLY[:, None] & [True, False]), np.nan, X)


def masses_of(model, values):
    return model.partition_ if hasattr(model, "partition_") else model.predict_mass(values)


@given(st.integers(0, 2**32), st.integers(1, 7))
def test_a_hole_gets_its_conditional_mean(seed, d):
    draws = np.random.default_rng(seed)
    found = Completion.of(draws.normal(size=(60, d)) @ draws.normal(size=(d, d)) + 5)
    covariance = np.linalg.inv(found.precision) * np.outer(found.scales, found.scales)
    row, hole = draws.normal(size=d), draws.random(d) < 0.5
    gain = covariance[hole][:, ~hole] @ np.linalg.inv(covariance[~hole][:, ~hole])
    left = covariance[hole][:, hole] - gain @ covariance[~hole][:, hole]
    [values], [unknown] = found.filled(np.where(hole, np.nan, row)[None])
    assert_array_equal(values[~hole], row[~hole])
    assert_allclose(values[hole], found.means[hole] + gain @ (row - found.means)[~hole], atol=1e-9)
    assert unknown == pytest.approx(np.trace(left) / np.trace(covariance))


@pytest.mark.parametrize("name", ["Toy", *fits.ON_ROWS])
def test_holes_make_an_object_less_sure(name, tmp_path):
    with pytest.raises(ValueError, match=r"NaN.*column 0.*missing='ignore'"):
        fit(name, X=HOLES)
    model = fit(name, model=estimator(name, missing="ignore"), X=HOLES)
    lazy = fit(name, True, estimator(name, missing="ignore"), X=HOLES)
    chunked = da.from_array(HOLES, (500, -1))
    with nothing_computed():
        lazy_masses = masses_of(lazy, chunked).mass
    assert_allclose(lazy_masses.compute(), masses_of(model, HOLES).mass, atol=1e-6)
    evdist.save(model, tmp_path)
    for masses in (masses_of(model, HOLES), evdist.load(tmp_path).predict_mass(HOLES)):
        assert_allclose(masses.mass.sum(axis=1), 1)
        ignorance, whole = masses.mass_of(...), ~PARTLY & ~EMPTY
        assert (ignorance[EMPTY] == 1).all()
        assert ignorance[PARTLY].min() > 0.2
        assert ignorance[PARTLY].mean() > ignorance[whole].mean() + 0.1
    labels = model.predict(HOLES)
    assert wrong(labels[whole], Y[whole]).mean() < 0.02
    if hasattr(model, "labels_"):
        assert (model.labels_[EMPTY] == -1).all()
        assert not EMPTY[model.partition_.most_ambiguous(len(HOLES)).index].any()
        assert_array_equal(labels[EMPTY | whole], model.labels_[EMPTY | whole])


@pytest.mark.parametrize("name", fits.ON_ROWS)
def test_rows_with_no_value_and_no_holes_change_nothing(name):
    given = {key: value[~EMPTY] for key, value in CASES[name][2].items()}
    expected = answer(fit(name, **given))
    assert_array_equal(
        answer(fit(name, model=estimator(name, missing="ignore"), **given)), expected
    )
    model = fit(
        name, model=estimator(name, missing="ignore"), X=np.where(EMPTY[:, None], np.nan, X)
    )
    found = answer(model)[~EMPTY] if hasattr(model, "labels_") else answer(model)
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "level"), [("GraphClustering", 5), ("DensityClustering", "robust")]
)
def test_a_cut_keeps_the_holes(name, level, tmp_path):
    table = pd.DataFrame(HOLES, ROW * 2)
    evdist.save(model := fit(name, model=estimator(name, missing="ignore"), X=table), tmp_path)
    found = model.cut(level).partition_
    assert found.to_frame().index.equals(table.index)
    assert (found.mass_of(...)[EMPTY] == 1).all()
    assert not hasattr(evdist.load(tmp_path).cut(level), "labels_")


def test_later_batches_may_lack_a_column():
    model = ECM(3, missing="ignore", random_state=0).partial_fit(HOLES[:500])
    assert model.partial_fit(HOLES[PARTLY]).partition_.mass_of(...).min() > 0.2
    assert_array_equal(np.isnan(model.transform(HOLES)).any(axis=1), EMPTY)
    assert model.score(HOLES) == pytest.approx(model.score(HOLES[~EMPTY]))


def test_digits_with_holes():
    full, y = load_digits(return_X_y=True)
    scores, sure = [], []
    for seed in range(12):  # one start's ARI varies by more than the two methods differ
        holes = np.where(np.random.default_rng(seed).random(full.shape) < 0.3, np.nan, full)
        ours = [ECM(10, missing="ignore", random_state=seed).fit(own) for own in (holes, full)]
        filled = KMeans(10, random_state=seed).fit(SimpleImputer().fit_transform(holes))
        scores.append([adjusted_rand_score(y, model.labels_) for model in (*ours, filled)])
        sure.append([model.partition_.summary()["sure"].sum() for model in ours])
    with_holes, without, by_means = np.mean(scores, axis=0)
    assert with_holes >= max(without - 0.08, by_means)
    assert all(fewer < more for fewer, more in sure)


@pytest.mark.skipif(not SHARED_DATA.exists(), reason="the real sets are absent")
def test_the_measurements_of_penguins():
    table = pd.read_csv(SHARED_DATA / "penguins_raw.csv")
    steps = (
        TableEncoder(list(table.filter(regex=r"\((mm|g)\)")), missing="keep"),
        ECM(3, missing="ignore", random_state=0),
    )
    labels = make_pipeline(*steps).fit_predict(table)
    assert np.count_nonzero(labels == -1) == 2
    assert adjusted_rand_score(table["Species"], labels) > 0.75


@pytest.mark.parametrize(
    ("model", "values", "message"),
    [
        (ECM(3), pd.DataFrame({"a": X[:, 0], "b": np.nan}), "only missing values in column 'b'"),
        (ECM(3), np.full((9, 2), np.nan), "no value at all"),
        (ECM(3), np.vstack([HOLES, [np.nan, np.inf]]), "infinity in column 1"),
        (EVCLUS(2, metric="precomputed"), 1 - np.eye(9), "no meaning with this input"),
        (GraphClustering(metric="precomputed"), 1 - np.eye(9), "with metric='precomputed'"),
        (GraphClustering(), lambda: neighbor_graph(X), "no meaning with this input"),
    ],
)
def test_errors_name_the_cause(model, values, message):
    with pytest.raises(ValueError, match=message):
        model.set_params(missing="ignore").fit(values() if callable(values) else values)


def test_holes_in_other_rows_leave_a_mixture_s_statuses_as_they_are():
    points = np.random.default_rng(0).normal(size=(600, 2)) + 3 * (np.arange(600)[:, None] % 2)
    model = evdist.EvidentialMixture(2, missing="ignore", n_bootstrap=5, random_state=0)
    holes = np.vstack([points, [[1.0, np.nan], [np.nan, np.nan]]])
    statuses = model.fit(holes).partition_.to_frame()["status"]
    doubtful = model.predict_proba(points).max(axis=1) < 0.85
    assert doubtful.any()
    assert (statuses[:600][doubtful] == "ambiguous").all()
    assert statuses[601] == "ambiguous"
