import pickle
from functools import cache

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.svm import LinearSVC

import evdist
from evdist import Calibrated
from evdist.calibration import conformal
from tests.helpers import nothing_computed

X, Y = make_blobs(4000, centers=[[0, 0], [3.5, 0], [0, 3.5]], random_state=0)
TRAIN, CHECKED, NEW = slice(1000), slice(1000, 2000), slice(2000, None)
MODELS = {
    "eknn": evdist.EKNNClassifier(random_state=0),
    "ties": evdist.EKNNClassifier(1, gamma=0),
    "enn": evdist.ENNClassifier(3, n_init=1, random_state=0),
    "spreading": evdist.GraphClassifier(random_state=0),
    "ecm": evdist.ECM(4, random_state=0),
    "communities": evdist.GraphClustering(3, random_state=0),
    "density": evdist.DensityClustering(),
    "evclus": evdist.EVCLUS(3, n_init=1, random_state=0),
    "eknnclus": evdist.EKNNClus(n_init=1, random_state=0),
}


@cache
def fitted(name):
    return clone(MODELS[name]).fit(X[TRAIN], Y[TRAIN])


def calibrated(name="eknn", **options):
    return Calibrated(fitted(name), random_state=0, **options).fit(X[CHECKED], Y[CHECKED])


def coverages(model, X, y, n_splits, **options):
    """For each split and error, which of the new objects' sets hold their class; and that class."""
    for seed in range(n_splits):
        first, second = np.array_split(np.random.default_rng(seed).permutation(len(y)), 2)
        own = Calibrated(model, random_state=seed, **options).fit(X[first], y[first])
        p_values = own.predict_mass(X[second]).plausibility()[np.arange(len(second)), y[second]]
        yield p_values[:, None] > np.add([0.01, 0.05, 0.2], 1e-9), y[second]


@given(st.integers(0, 999), st.booleans(), st.sampled_from([0.05, 0.1, 0.3]))
def test_p_values_count_the_worse_scores(seed, per_class, error):
    generator = np.random.default_rng(seed)
    scores, new = (generator.integers(30, size=size) / 30 for size in (39, (20, 3)))
    draws, new_draws = generator.random(39), generator.random(20)
    groups = generator.integers(3, size=39) * per_class
    ranking = conformal.Ranking.of(scores, draws, groups, 3 if per_class else 1)
    found = conformal.p_values(ranking, new, new_draws.take).mass
    for (row, k), score in np.ndenumerate(new):
        own = groups == k * per_class
        tied = scores[own] == score
        worse = (scores[own] < score) | tied & ((draws[own] <= new_draws[row]) | (tied.sum() == 1))
        assert found[row, k] == (1 + worse.sum()) / (own.sum() + 1)
    assert_array_equal(
        conformal.sets(ranking.thresholds(error), new, new_draws.take), found > error
    )


@pytest.mark.parametrize("name", MODELS)
def test_the_promise_holds_and_is_tight(name):
    found = [holds.mean(axis=0) for holds, _ in coverages(fitted(name), X[1000:], Y[1000:], 50)]
    assert_allclose(np.mean(found, axis=0), [0.99, 0.95, 0.8], atol=0.009)


def test_it_is_tight_for_a_few_distinct_rows():
    rows = (X / 3).round()[1000:]
    found = [holds.mean(axis=0) for holds, _ in coverages(fitted("enn"), rows, Y[1000:], 40)]
    assert_allclose(np.mean(found, axis=0), [0.99, 0.95, 0.8], atol=0.007)
    distinct, copies = np.unique(rows, axis=0, return_inverse=True)
    for error in (0.05, 0.1, 0.2):
        model = Calibrated(fitted("enn"), error=error).fit(rows, Y[1000:])
        singly = np.vstack([model.predict_set(row[None]) for row in distinct])[copies.ravel()]
        assert (singly >= model.predict_set(rows)).all()


@pytest.mark.filterwarnings("ignore:error=")
@pytest.mark.parametrize("name", ["enn", "ecm"])
def test_it_holds_for_a_class_of_two_percent(name):
    points, y = make_blobs([9800, 9800, 400], centers=[[0, 0], [3.5, 0], [1, 1]], random_state=1)
    rare = {}
    for per_class in (False, True):
        splits = coverages(fitted(name), points, y, 15, per_class=per_class)
        rare[per_class] = np.mean([holds[truth == 2, 1].mean() for holds, truth in splits])
    assert rare[False] < 0.85
    assert rare[True] == pytest.approx(0.955, abs=0.02)


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("name", ["eknn", "ties", "ecm", "communities"])
def test_sets_masses_and_verdicts_tell_one_story(name, per_class, tmp_path):
    model = calibrated(name, per_class=per_class)
    sets, masses = model.predict_set(X[NEW]), model.predict_mass(X[NEW])
    assert masses.is_consonant().all()
    assert_array_equal(masses.plausibility() > 0.05 + 1e-9, sets)
    assert_allclose(masses.mass_of(()), 1 - masses.plausibility().max(axis=1), atol=1e-12)
    assert_array_equal(masses.labels(), model.predict(X[NEW]))
    evdist.save(masses, tmp_path)
    for own in (masses, evdist.load(tmp_path)):
        assert_array_equal(own.rough().upper, sets)
        assert_array_equal(own[5:].to_frame()["status"] == "sure", sets[5:].sum(axis=1) == 1)
    order = np.random.default_rng(0).permutation(len(sets))[:500]
    assert_array_equal(model.predict_set(X[NEW][order]), sets[order])
    assert (model.set_params(error=0.2).predict_set(X[NEW]) <= sets).all()


@pytest.mark.parametrize("name", ["eknn", "enn", "spreading", "ecm", "communities", "density"])
def test_an_object_like_nothing_seen_gets_no_class(name):
    assert not calibrated(name).predict_set([[400, -900]]).any()


def test_many_classes_have_few_focal_sets():
    points, y = make_blobs(6000, 3, centers=40, random_state=0)
    model = Calibrated(evdist.EKNNClassifier().fit(points[:2000], y[:2000]))
    masses = model.fit(points[2000:4000], y[2000:4000]).predict_mass(points[4000:])
    assert len(masses.focal_sets) < 400
    assert_array_equal(masses.plausibility() > 0.05 + 1e-9, model.predict_set(points[4000:]))
    lazy = model.predict_mass(da.from_array(points[4000:], (700, 3)))
    assert_allclose(lazy.mass, masses.mass)


@pytest.mark.parametrize("name", ["ties", "enn", "ecm", "communities"])
def test_lazy_input_gives_the_same_lazily(name):
    expected, table = calibrated(name), pd.DataFrame(X, np.arange(4000) * 3, ["a", "b"])
    lazy = dd.from_pandas(table.assign(y=Y, row=range(4000)), 5)
    checked, new = lazy.query("1000 <= row < 2000"), lazy.query("row >= 2000")
    model = Calibrated(fitted(name), random_state=0).fit(checked[["a", "b"]], checked["y"])
    chunked = da.from_array(X[NEW], (333, 2))
    with nothing_computed():
        found = [model.predict_set(own) for own in (new[["a", "b"]], chunked)]
        verdicts, labels = model.predict_mass(new[["a", "b"]]).to_frame(), model.predict(chunked)
    for sets in found:
        assert_array_equal(sets.compute(), expected.predict_set(X[NEW]))
    assert_array_equal(labels.compute(), expected.predict(X[NEW]))
    pd.testing.assert_frame_equal(
        verdicts.compute(), expected.predict_mass(table[["a", "b"]][NEW]).to_frame()
    )


def test_on_a_cluster(client):
    model = Calibrated(fitted("communities"), random_state=0)
    model.fit(da.from_array(X[CHECKED], (300, 2)), Y[CHECKED])
    expected = calibrated("communities").predict_set(X[NEW])
    assert_array_equal(model.predict_set(da.from_array(X[NEW], (700, 2))), expected)


def test_other_inputs_with_ties():
    model, expected = calibrated("ties"), calibrated("ties").predict_set(X[NEW])
    cube = xr.DataArray(X[NEW].reshape(40, 50, 2), dims=["y", "x", "band"])
    for objects in (scipy.sparse.csr_array(X[NEW]), cube, X[NEW].tolist()):
        assert_array_equal(model.predict_set(objects), expected)
    assert model.predict(cube).dims == model.predict_mass(cube).labels().dims == ("y", "x")
    graph = evdist.neighbors.NeighborIndex(X[TRAIN], 1).query(X[NEW])
    assert model.predict_set(graph).sum() == pytest.approx(expected.sum(), rel=0.1)


@pytest.mark.parametrize("wrap", ["pipeline", "standardized", "bare"])
def test_it_saves_and_outlives_a_later_fit_of_its_model(wrap, tmp_path):
    names, inner = np.array(["ash", "elm", "oak"])[Y], evdist.ECM(3, random_state=0)
    model = evdist.make_pipeline(evdist.TableEncoder(), inner) if wrap == "pipeline" else inner
    model.fit(X[TRAIN])
    model = evdist.Standardized(model, [0, 0], [1, 1]) if wrap == "standardized" else model
    own = clone(Calibrated(model, random_state=0)).fit(X[CHECKED], names[CHECKED])
    expected = own.predict_set(X[NEW])
    assert own.score(X[NEW], names[NEW]) > 0.9
    inner.fit(X[TRAIN] + 9)
    evdist.save(own, tmp_path)
    for other in (own, evdist.load(tmp_path), pickle.loads(pickle.dumps(own))):
        assert_array_equal(other.predict_set(X[NEW]), expected)
        assert type(other.model) is type(model)


def test_plots():
    model, ax = calibrated(), Figure().subplots()
    evdist.plot.reliability(model, da.from_array(X[NEW], (700, 2)), Y[NEW], ax=ax)
    sets = model.predict_set(X[NEW])
    drawn = [dict(own.lines[0].get_xydata())[0.05] for own in ax.figure.axes]
    assert_allclose(drawn, [1 - sets[np.arange(2000), Y[NEW]].mean(), sets.sum(axis=1).mean()])
    assert evdist.plot.partition(
        model.predict_mass(X[NEW]), X[NEW], ax=Figure().subplots()
    ).has_data()
    assert evdist.plot.mass_regions(model, X[NEW], Y[NEW], ax=Figure().subplots()).images


@pytest.mark.parametrize(
    ("name", "options", "count", "message"),
    [
        ("eknn", {}, 18, "needs 19 calibration objects or more, but there are 18"),
        ("eknn", {"error": 0.001}, 900, "needs 999 "),
        ("ecm", {}, 36, "needs 37 .* half of them"),
        ("eknn", {"per_class": True}, 30, "needs 19 calibration objects or more of a class"),
        ("eknn", {"error": 5}, 100, "'error' parameter"),
    ],
)
def test_too_few_objects(name, options, count, message):
    with pytest.raises(ValueError, match=message):
        Calibrated(fitted(name), **options).fit(X[-count:], Y[-count:])


def test_errors_and_warnings_name_their_cause():
    assert Calibrated(fitted("ecm")).fit(X[:37], Y[:37]).class_counts_.sum() == 19
    with pytest.raises(NotFittedError, match="ECM is not fitted"):
        Calibrated(evdist.ECM()).fit(X, Y)
    with pytest.raises(NotFittedError):
        Calibrated(fitted("ecm")).predict_set(X)
    with pytest.raises(TypeError, match=r"with predict_proba.* got LinearSVC"):
        Calibrated(LinearSVC()).fit(X, Y)
    with pytest.raises(ValueError, match=r"y has \[3\], which the model never predicts"):
        Calibrated(fitted("eknn")).fit(X[NEW], Y[NEW] + 1)
    with pytest.raises(ValueError, match="only the objects whose class was checked"):
        Calibrated(fitted("eknn")).fit(X[NEW], np.full(2000, np.nan))
    with pytest.raises(ValueError, match="needs 9,999 "):
        calibrated().set_params(error=1e-4).predict_set(X)
    two = X[NEW][Y[NEW] < 2], Y[NEW][Y[NEW] < 2]
    with pytest.warns(UserWarning, match=r"no object of the classes \[2\]"):
        Calibrated(fitted("eknn")).fit(*two)
    with pytest.warns(UserWarning, match=r"\[2\] have fewer, so they are in every set"):
        model = Calibrated(fitted("eknn"), per_class=True).fit(*two)
    assert model.predict_set(X)[:, 2].all()
