import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import evdist
from evdist import Calibrated
from tests.calibration.test_calibrated import CHECKED, NEW, TRAIN, X, Y
from tests.helpers import nothing_computed

TABLE = pd.DataFrame(X, np.arange(4000) * 3, ["a", "b"])
NAMES = np.array(["ash", "elm", "oak"])[Y]


def around(model, objects=X, y=Y, **options):
    options = {"promise": "accepted", "random_state": 0} | options
    model.fit(objects[TRAIN], y[TRAIN])
    return Calibrated(model, **options).fit(objects[CHECKED], y[CHECKED])


def test_sets_are_those_of_the_textbook():
    model = around(inner := LogisticRegression(), promise="sets")
    own = np.sort(inner.predict_proba(X[CHECKED])[np.arange(1000), Y[CHECKED]])
    assert_array_equal(model.predict_set(X[NEW]), inner.predict_proba(X[NEW]) >= own[49])
    assert_array_equal(model.predict(X[NEW]), inner.predict(X[NEW]))


@pytest.mark.filterwarnings("ignore:No answer is accepted")
def test_the_promise_holds_over_many_splits():
    points = np.random.default_rng(0).normal(size=(30_000, 1))
    y = np.random.default_rng(1).logistic(size=30_000) < 3 * points[:, 0]
    model = Calibrated(LogisticRegression().fit(points[:500], y[:500]), promise="accepted")
    wrong, found = model.model.predict(points) != y, []
    for rows in np.random.default_rng(2).integers(500, 30_000, (200, 600)):
        accepted = model.set_params(error=0.1).fit(points[rows], y[rows]).predict_accepted(points)
        found.append((wrong[accepted].sum() > 0.1 * accepted.sum(), accepted.mean()))
    broken, share = np.mean(found, axis=0)
    assert broken <= 0.1
    assert share > 0.65


def test_equal_supports_are_accepted_together():
    model = around(tree := DecisionTreeClassifier(max_depth=4, random_state=0), error=0.06)
    accepted = pd.Series(model.predict_accepted(X[NEW]))
    assert 0 < accepted.mean() < 1
    assert (accepted.groupby(tree.apply(X[NEW])).nunique() == 1).all()


def test_it_is_not_sure_of_the_far_or_the_empty():
    model, odd = around(inner := LogisticRegression()), [[60, 0], [1e200, 0], [np.nan, np.nan]]
    assert inner.predict_proba(odd[:1]).max() > 0.999
    assert model.predict_accepted([[5, 0], *odd]).tolist() == [True, False, False, False]
    assert model.predict(odd).tolist() == [1, 1, -1]
    assert model.predict_set(odd).sum(axis=1).tolist() == [0, 0, 3]
    assert model.predict_accepted(X[:0]).shape == (0,)


@pytest.mark.parametrize("named", [False, True])
def test_every_container_gives_the_same(named):
    model = around(LogisticRegression(), TABLE if named else X, NAMES)
    expected, table = model.predict_accepted(X[NEW]), TABLE[NEW]
    with nothing_computed():
        lazy = [dd.from_pandas(table, 3), da.from_array(X[NEW], ((900, 0, 1100), 2))]
        found = [model.predict_accepted(own) for own in lazy]
        frame = model.predict_mass(lazy[0]).to_frame()
    cube = xr.DataArray(X[NEW].reshape(40, 50, 2), dims=["y", "x", "band"])
    others = [table, X[NEW].tolist(), cube] + [scipy.sparse.csr_array(X[NEW])] * (not named)
    others += [pd.Series(list(X[NEW]))] * (not named)
    for own in found + list(map(model.predict_accepted, others)):
        assert_array_equal(np.asarray(own).ravel(), expected)
    assert frame.compute().index.equals(table.index)
    assert_array_equal(
        model.predict(lazy[0]).compute(), model.model.predict(table if named else X[NEW])
    )


def test_on_a_cluster(client):
    expected = around(LogisticRegression())
    model = Calibrated(expected.model, promise="accepted")
    model.fit(da.from_array(X[CHECKED], (300, 2)), Y[CHECKED])
    found = model.predict_accepted(da.from_array(X[NEW], (700, 2)))
    assert_array_equal(found, expected.predict_accepted(X[NEW]))


@pytest.mark.parametrize("kind", ["list", "series", "sparse", "table"])
def test_texts_and_categories(kind):
    words = [f"east{a:.0f} north{b:.0f}" for a, b in X]
    steps, objects, blank = [TfidfVectorizer(token_pattern=r"\S+")], words, [" "]
    if kind == "series":
        objects, blank = pd.Series(words), pd.Series([None], dtype=object)
    elif kind == "sparse":
        objects, blank = steps[0].fit_transform(words), steps.pop().transform(blank)
    elif kind == "table":
        objects = pd.DataFrame({"text": words, "a": X[:, 0]})
        encoder = OneHotEncoder(handle_unknown="ignore"), ["text"]
        steps = [make_column_transformer(encoder, remainder="passthrough")]
        blank = pd.DataFrame({"text": ["", words[0]], "a": [np.nan, 99]})
    model = around(make_pipeline(*steps, LogisticRegression()), objects)
    accepted = model.predict_accepted(objects[NEW])
    assert accepted.mean() > 0.5
    assert np.mean(model.predict(objects[NEW])[accepted] != Y[NEW][accepted]) < 0.06
    assert model.predict_set(objects[NEW])[range(2000), Y[NEW]].mean() == pytest.approx(0.95, 0.02)
    assert not model.set_params(error=0.9).predict_accepted(blank).any()


@pytest.mark.parametrize("steps", [0, 1])
def test_a_logistic_regression_is_saved(steps, tmp_path):
    inner = make_pipeline(StandardScaler(), LogisticRegression()) if steps else LogisticRegression()
    model = around(inner, TABLE, NAMES)
    for _ in range(2):  # which needs no overwrite
        evdist.save(model, tmp_path)
    other = evdist.load(tmp_path)
    assert type(other.model) is type(inner)
    for method in ("predict", "predict_accepted", "predict_set"):
        assert_array_equal(getattr(other, method)(TABLE * 3), getattr(model, method)(TABLE * 3))


def test_any_other_is_pickled_and_outlives_more_training(tmp_path):
    model = around(inner := SGDClassifier("log_loss", random_state=0), error=0.1)
    expected = model.predict_accepted(X[NEW])
    inner.partial_fit(X[TRAIN], np.roll(Y[TRAIN], 1))
    for own in (model, pickle.loads(pickle.dumps(model))):
        assert_array_equal(own.predict_accepted(X[NEW]), expected)
    with pytest.raises(TypeError, match="cannot save a SGDClassifier"):
        evdist.save(model, tmp_path)


def test_errors_name_their_cause():
    lazy = dd.from_pandas(TABLE, 2)
    for objects in (TABLE, X):
        model = Calibrated(LogisticRegression().fit(objects[TRAIN], Y[TRAIN]))
        with pytest.raises(ValueError, match="another order"):
            model.fit(TABLE[CHECKED], Y[CHECKED]).predict(lazy[["b", "a"]])
    with pytest.raises(ValueError, match="X has 3 features, but LogisticRegression is expecting 2"):
        model.predict(da.ones((5, 3)))
    with pytest.raises(NotFittedError, match="LogisticRegression is not fitted"):
        Calibrated(LogisticRegression()).fit(X, Y)
    with pytest.raises(ValueError, match="several targets"):
        Calibrated(DecisionTreeClassifier().fit(X[:99], np.c_[Y, Y][:99])).fit(X, Y)

    class Scores:
        classes_ = (0, 1, 2)
        predict_proba = staticmethod(model.model.decision_function)

    with pytest.raises(ValueError, match=r"Scores\.predict_proba must give probabilities"):
        Calibrated(Scores()).fit(X, Y)
