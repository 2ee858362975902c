"""LinearEvidence against Dempster's rule and the models that it wraps."""

import pickle

import dask.array as da
import dask.dataframe as dd
import dask_ml.linear_model
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import evdist
from evdist import Calibrated, LinearEvidence, Masses
from tests.belief.test_weights import dempster, shares
from tests.helpers import nothing_computed

X, Y = make_blobs(900, centers=[[0, 0], [3, 0], [0, 3]], random_state=0)
FRAME, NAMES = pd.DataFrame(X, columns=["a", "b"]), np.array(["ash", "elm", "oak"])[Y]


def layer(c, d, scale=1.0, dtype=float):
    rng = np.random.default_rng(c)
    coef, intercept = rng.normal(0, scale, (c, d)), rng.normal(size=c)
    return coef.astype(dtype), intercept, rng.normal(1, 1, (41, d)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, float])
@pytest.mark.parametrize(("c", "scale"), [(2, 1), (3, 0.1), (4, 60), (5, 1), (6, 0.5)])
def test_the_masses_are_those_of_dempsters_rule(c, scale, dtype):
    coef, intercept, rows = layer(c, 3, scale, dtype)
    model = LinearEvidence((coef, intercept)).fit(rows)
    slopes, mean = coef - coef.mean(axis=0, dtype=float), rows.mean(axis=0, dtype=float)
    share = (intercept - intercept.mean() + slopes @ mean) / 3
    found = (dempster(slopes.T * (row - mean)[:, None] + share) for row in rows[:5])
    mass, ignorance, conflict = zip(*found, strict=True)
    masses = model.predict_mass(rows[:5])
    assert_array_equal(masses.focal_sets @ 2 ** np.arange(c), range(1, 2**c))
    assert_allclose(masses.mass, mass, rtol=0, atol=1e-10)
    assert_allclose(model.log_ignorance(rows[:5]), ignorance, rtol=0, atol=1e-10)
    assert_allclose(model.weight_of_conflict(rows[:5]), conflict, rtol=0, atol=1e-10)


@pytest.mark.parametrize("scale", [1e-4, 0.1, 5])
@pytest.mark.parametrize("c", [2, 12, 13, 1000])
def test_the_plausibilities_are_the_probabilities(c, scale):
    coef, intercept, rows = layer(c, 384, scale)
    model = LinearEvidence((coef, intercept)).fit(rows)
    masses, expected = model.predict_mass(rows), softmax(rows @ coef.T + intercept, axis=1)
    assert masses.mass.shape == (41, 2**c - 1 if c <= 12 else c + 1)
    assert masses.mass.min() >= 0
    assert_allclose(masses.mass.sum(axis=1), 1)
    assert_allclose(shares(masses.plausibility()), expected, atol=1e-10)
    assert_allclose(model.predict_proba(rows), expected, atol=1e-10)
    assert_array_equal(model.predict(rows), expected.argmax(axis=1))
    assert np.isfinite(model.log_ignorance(rows) + model.weight_of_conflict(rows)).all()


@pytest.mark.parametrize("discount", [True, False])
@pytest.mark.parametrize(("c", "dtype"), [(3, float), (40, float), (40, np.float32)])
def test_only_far_rows_are_discounted(c, dtype, discount):
    coef, intercept, rows = layer(c, 5, 2, dtype)
    model = LinearEvidence((coef, intercept), discount=discount).fit(rows)
    assert_allclose(model.predict_proba(rows), softmax(rows @ coef.T + intercept, 1), atol=1e-5)
    far = model.predict_mass(np.full((2, 5), [[50], [np.finfo(dtype).max]], dtype))
    assert_allclose(far.mass.sum(axis=1), 1)
    assert_allclose(far.mass_of(...), 1.0 * discount, atol=1e-3)


@pytest.mark.parametrize("value", [-9999, -3.4e38])
def test_wild_training_rows_change_no_masses(value):
    model = LinearEvidence(LogisticRegression().fit(X, Y))
    expected = model.fit(X).predict_mass(3 * X).mass
    assert_allclose(model.fit(np.vstack([X, [value, 0]])).predict_mass(3 * X).mass, expected)


def test_sure_rejected_and_novel():
    model = LinearEvidence(LogisticRegression()).fit(X, Y)
    masses = model.predict_mass([[4, 0], [3, 3], [-40, -40]])
    assert masses.decide(reject=0.3, novelty=0.32).tolist() == [1, Masses.REJECTED, Masses.NOVEL]


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (LogisticRegression(), NAMES),
        (LogisticRegression(fit_intercept=False), Y == 1),
        (LinearDiscriminantAnalysis(), Y + 5),
        (SGDClassifier("log_loss", random_state=0), Y == 1),
    ],
)
def test_models_of_scikit_learn(model, y):
    wrapped = LinearEvidence(model := clone(model).fit(FRAME, y)).fit(X)
    assert_allclose(wrapped.predict_proba(FRAME), model.predict_proba(FRAME), atol=1e-12)
    assert_array_equal(wrapped.predict(X), model.predict(FRAME))
    assert wrapped.score(X, y) == model.score(FRAME, y)
    for call in (wrapped.predict_mass, wrapped.log_ignorance, wrapped.fit):
        with pytest.raises(ValueError, match="another order"):
            call(FRAME[["b", "a"]])


def test_a_model_of_dask_ml():
    rows, y = da.from_array(X[:200], (100, 2)), da.from_array(Y[:200] % 2, 100)
    model = dask_ml.linear_model.LogisticRegression(solver="newton", max_iter=3)
    trained, wrapped = LinearEvidence(model).fit(rows, y), LinearEvidence(model.fit(rows, y))
    for own in (trained, wrapped.fit(rows)):
        assert_allclose(own.predict_proba(X[:200]), model.predict_proba(rows).compute())
    with pytest.raises(ValueError, match=r"\[0, 1, 2\], not the model's 2"):
        wrapped.fit(X, Y)


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (SGDClassifier("log_loss", random_state=0).fit(X, Y), ValueError, "one-vs-rest"),
        (SGDClassifier("modified_huber").fit(X, Y == 1), ValueError, "not the softmax"),
        (OneVsRestClassifier(LogisticRegression()).fit(X, Y), TypeError, "linear softmax"),
        (LinearSVC().fit(X, Y), TypeError, "lacks coef_ or predict_proba"),
        (None, TypeError, "got NoneType"),
        (LogisticRegression(), ValueError, "requires y"),
        ((np.ones((2, 3)), np.ones(3)), ValueError, "a row for each class"),
        ((np.ones((3, 4)), 0), ValueError, "expecting 4"),
        (([1, np.nan], 0), ValueError, "NaN"),
    ],
)
def test_what_is_no_softmax_of_these_columns_is_refused(model, error, message):
    with pytest.raises(error, match=message):
        LinearEvidence(model).fit(X)


def test_y_names_the_classes_and_is_checked():
    model = LogisticRegression().fit(X, Y)
    plain = LinearEvidence((model.coef_, model.intercept_))
    assert plain.fit(X, NAMES).predict([[4, 0]]).tolist() == ["elm"]
    assert plain.fit(X).predict([[4, 0]]).tolist() == [1]
    assert LinearEvidence(model).fit(X[Y > 0], Y[Y > 0]).classes_.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="'ash', 'elm', 'oak'"):
        LinearEvidence(model).fit(X, NAMES)
    with pytest.warns(UserWarning, match="Found no structure"):
        plain.fit(X, (Y + 1) % 3)


def test_weights_count_as_repeats():
    counts = np.arange(900) % 3
    model = LinearEvidence(LogisticRegression(tol=1e-10))
    weighted = clone(model).fit(X, Y, counts).predict_mass(3 * X)
    repeated = model.fit(X.repeat(counts, axis=0), Y.repeat(counts)).predict_mass(3 * X)
    assert_allclose(weighted.mass, repeated.mass, atol=1e-6)


def test_the_wrapped_model_is_neither_changed_nor_needed_again(tmp_path):
    model = LogisticRegression().fit(FRAME, NAMES).sparsify()
    wrapped = clone(LinearEvidence(model)).fit(FRAME[:50])
    expected = model.predict_proba(FRAME[:50])
    model.fit(FRAME, NAMES[::-1])
    evdist.save(wrapped, tmp_path)
    for own in (wrapped, evdist.load(tmp_path), pickle.loads(pickle.dumps(wrapped))):
        assert_allclose(own.predict_proba(FRAME[:50]), expected)
        assert own.feature_names_in_.tolist() == ["a", "b"]
        assert own.predict_mass(X).frame == ("ash", "elm", "oak")


def test_the_measures_are_lazy_and_missing_for_an_empty_row():
    model = LinearEvidence(LogisticRegression(), missing="ignore").fit(X, Y)
    rows = np.vstack([X[:9], [np.nan, np.nan]])
    for measure in (model.log_ignorance, model.weight_of_conflict):
        with nothing_computed():
            found = measure(da.from_array(rows, ((3, 0, 7), 2)))
        assert_allclose(found.compute(), [*measure(X[:9]), np.nan])
    assert model.predict(rows)[-1] == -1


@pytest.mark.parametrize("c", [3, 20])
def test_calibrated_sets_keep_their_promise(c, tmp_path):
    rows, y = make_blobs(4500, 4, centers=c, cluster_std=4, random_state=0)
    steps = StandardScaler(), LinearEvidence(LogisticRegression())
    model = evdist.make_pipeline(*steps).fit(rows[:1000], y[:1000])
    evdist.save(Calibrated(model, error=0.1).fit(rows[1000:2500], y[1000:2500]), tmp_path)
    sets = evdist.load(tmp_path).predict_set(rows[2500:])
    assert sets[np.arange(2000), y[2500:]].mean() == pytest.approx(0.9, abs=0.03)


def test_a_rare_class_far_from_the_others_keeps_its_probabilities():
    rows, y = X.copy(), np.where(np.arange(900) < 9, 3, Y)
    rows[:9, 0] += 300
    model = LogisticRegression(max_iter=1000).fit(rows, y)
    wrapped = LinearEvidence(model).fit(da.from_array(rows, (400, 2)))
    assert_allclose(wrapped.predict_proba(rows), model.predict_proba(rows), atol=1e-10)


def test_a_row_far_out_in_a_constant_column_is_discounted():
    model = LinearEvidence(([[1, 1, 1]], None)).fit(np.column_stack([X, np.zeros(900)]))
    assert_allclose(model.predict_mass([[9, 5, 1], [9, 5, 1e4]]).mass_of(...), [0, 1], atol=1e-3)


@pytest.mark.parametrize("classes", [[1, 2], ["no", "yes"]])
def test_dask_ml_is_trained_on_frames_and_on_any_two_labels(classes):
    model = dask_ml.linear_model.LogisticRegression(solver="newton", max_iter=3)
    expected = LinearEvidence(model).fit(X, Y % 2).predict(X)
    y = pd.Series(np.take(classes, Y % 2))
    for given in ((FRAME, y), (dd.from_pandas(FRAME, 2), dd.from_pandas(y, 2))):
        assert_array_equal(LinearEvidence(model).fit(*given).predict(X), np.take(classes, expected))
    with pytest.raises(ValueError, match="takes two classes, but y has 3"):
        LinearEvidence(model).fit(X, Y)


def test_a_tuple_may_name_its_classes_in_any_order():
    model = LogisticRegression().fit(X, NAMES)
    layer = model.coef_[::-1], model.intercept_[::-1]
    wrapped = LinearEvidence((*layer, ["oak", "elm", "ash"])).fit(X, NAMES)
    assert_array_equal(wrapped.predict(X), model.predict(X))
    assert_allclose(wrapped.predict_proba(X), model.predict_proba(X)[:, ::-1], atol=1e-12)
    with pytest.raises(ValueError, match="must name 3 different classes"):
        LinearEvidence((*layer, ["oak", "oak", "ash"])).fit(X)


def test_a_loaded_model_keeps_its_classes_when_it_is_fitted_again(tmp_path):
    evdist.save(model := LinearEvidence(LogisticRegression()).fit(X, NAMES), tmp_path)
    assert_array_equal(evdist.load(tmp_path).fit(X[:500]).predict(X), model.predict(X))
