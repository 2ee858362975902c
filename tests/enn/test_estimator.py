import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, make_blobs, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import recall_score
from sklearn.model_selection import KFold, cross_val_score

from evdist import EKNNClassifier, ENNClassifier, Masses
from evdist.base import fingerprint
from evdist.blocks import core
from evdist.enn import driver

X, y = make_blobs(600, centers=[[0, 0], [5, 0], [0, 5]], random_state=0)


def fit(X=X, y=y, sample_weight=None, n_prototypes=6, **options):
    model = ENNClassifier(n_prototypes, **{"random_state": 0, **options})
    return model.fit(X, y, sample_weight)


def assert_same(first, second):
    for name in ["prototypes_", "alpha_", "gamma_", "memberships_", "classes_", "loss_"]:
        assert_array_equal(getattr(first, name), getattr(second, name))


def assert_sound(model, X):
    mass = model.predict_mass(X).mass
    assert (mass >= 0).all()
    assert_allclose(mass.sum(axis=1), 1)


@pytest.fixture
def small_sample(monkeypatch):
    """Make a few thousand rows take the path of millions."""
    monkeypatch.setattr(driver, "SAMPLE_ROWS", 400)
    monkeypatch.setattr(core, "FUSED_VALUES", 1)


def test_glass(shared):
    glass = shared("data/glass.csv")
    labels = glass.pop("label")
    models = [fit(glass[:89], labels[:89], n_prototypes=7, random_state=k) for k in range(10)]
    assert np.median([1 - model.score(glass[89:], labels[89:]) for model in models]) <= 0.33


def test_fashion(shared):
    images = shared("data/fashion_pca50.parquet")
    labels = images.pop("label")
    model = fit(images[:10_000], labels[:10_000], n_prototypes=100, tol=1e-4)
    assert model.score(images[60_000:], labels[60_000:]) > 0.81


def test_predictions_follow_from_the_masses():
    names = np.array(["oak", "ash", "elm"])[y]
    model = fit(y=names, mu=1e-3)
    masses, proba = model.predict_mass(X), model.predict_proba(X)
    assert masses.frame == tuple(model.classes_) == ("ash", "elm", "oak")
    assert_array_equal(masses.focal_sets, [*np.eye(3), [1, 1, 1]])
    assert_allclose(proba, masses.mass[:, :3] + masses.mass[:, 3:] / 3)
    assert_array_equal(model.predict(X), model.classes_[proba.argmax(axis=1)])
    assert model.score(X, names) > 0.97
    error = ((proba - (names[:, None] == model.classes_)) ** 2).sum(axis=1).mean()
    assert model.loss_ == pytest.approx(error + 1e-3 * model.alpha_.sum())
    assert_allclose(model.memberships_.sum(axis=1), 1)
    assert ((model.alpha_ > 0) & (model.alpha_ <= 0.99)).all()


def test_decisions_reject_the_ambiguous_and_flag_the_far():
    masses = fit().predict_mass([[5, 0], [0, 2.5], [60, 60], [-1e300, 1e300]])
    assert_allclose(masses.mass_of(...)[2:], 1)
    acts = masses.decide(reject=0.3, novelty=0.32)
    assert acts.tolist() == [1, Masses.REJECTED, Masses.NOVEL, Masses.NOVEL]


def test_no_prototype_reaches_everywhere():
    # With labels that are noise, the best prototype would be a constant.
    noise = np.random.default_rng(0).random(600) < 0.2
    model = fit(y=noise, n_prototypes=2)
    assert model.predict_mass([[200, 0], [0, -200]]).mass_of(...).min() > 0.999


def test_mu_switches_prototypes_off():
    free, penalised = (fit(n_prototypes=15, mu=mu) for mu in (0, 0.01))
    assert (penalised.alpha_ > 0.1).sum() <= 8 < (free.alpha_ > 0.1).sum()
    assert penalised.score(X, y) > 0.97


def test_more_starts_lower_the_loss():
    X, y = make_moons(300, noise=0.3, random_state=0)
    one, eight = (fit(X, y, n_prototypes=7, n_init=count) for count in (1, 8))
    assert eight.loss_ < one.loss_


def test_restarts_are_automatic_where_they_are_cheap():
    assert_same(fit(), fit(n_init=5))
    assert_same(fit(n_prototypes=120, tol=1e-2), fit(n_prototypes=120, tol=1e-2, n_init=1))


def test_counts_may_be_small_numpy_integers():
    counts = {"n_prototypes": 20, "n_init": 2, "max_iter": 255}
    assert_same(fit(**{name: np.uint8(count) for name, count in counts.items()}), fit(**counts))


def test_no_class_among_many_is_lost():
    X, y = make_blobs(1500, 10, centers=60, random_state=0)
    assert fit(X, y, n_prototypes="auto", tol=1e-3).score(X, y) == 1


def test_warns_if_nothing_was_learnt():
    with pytest.warns(ConvergenceWarning, match="no better than .* Lower mu=1,"):
        assert_allclose(fit(mu=1).predict_proba(X), 1 / 3, atol=1e-3)


@pytest.mark.parametrize("model", [ENNClassifier(6, random_state=0), EKNNClassifier()])
@pytest.mark.parametrize("container", [np.asarray, lambda rows: da.from_array(rows, (3, 2))])
def test_score_against_soft_labels(model, container):
    model.fit(X, y)
    new = container(np.array([[0, 0], [5, 0], [0, 5], [0, 0]]))  # of classes 0, 1, 2 and 0
    rows = [{(0,): 0.7, (1,): 0.3}, {(1, 2): 1}, {(0, 1): 0.5, (0, 1, 2): 0.5}, {(0, 1, 2): 1}]
    labels = Masses.from_dict(rows, frame=[2, 0, 1])
    assert model.score(new, labels) == pytest.approx(1.7 / 2.5)
    assert model.score(new, labels, [2, 1, 4, 9]) == pytest.approx(2.4 / 5)
    assert model.score(new, Masses.from_labels([0, 1, 1, None])) == pytest.approx(2 / 3)
    with pytest.raises(ValueError, match="missing label"):
        model.score(new, [0, 1, 1, np.nan])
    with pytest.raises(ValueError, match="nothing to score"):
        model.score(new, Masses.vacuous(3, n_rows=4))


@pytest.mark.filterwarnings("error")
def test_one_hot_labels_are_not_called_a_column():
    with pytest.raises(ValueError, match="has 3 columns"):
        fit(y=np.eye(3)[y])


@pytest.mark.parametrize(
    ("n", "c", "count"),
    [(600, 2, 32), (100, 3, 40), (60, 9, 28), (30, 3, 15), (20, 6, 12), (8, 6, 8)],
)
def test_automatic_number_of_prototypes(n, c, count):
    model = fit(X[:n], np.arange(n) % c, n_prototypes="auto", tol=1e-2)
    assert model.prototypes_.shape == (count, 2)


def test_weights_move_the_boundary_at_any_scale():
    X, y = make_blobs(600, centers=[[0], [2]], random_state=0)
    weights = np.where(y, 9.0, 1.0)
    even, tilted, huge = (
        fit(X, y, w).predict_proba([[1]]) for w in (None, weights, weights * 1e200)
    )
    assert even[0, 1] == pytest.approx(0.5, abs=0.1)
    assert tilted[0, 1] == pytest.approx(0.9, abs=0.05)
    assert_allclose(huge, tilted, atol=0.02)


def test_rows_without_weight_or_label_are_left_out():
    more = np.vstack([X, X + 100])
    assert_same(fit(more, np.r_[y, y], np.repeat([1, 0], 600)), fit())
    assert_same(fit(more, Masses.from_labels([*y, *[None] * 600], frame=range(3))), fit())


def test_soft_labels_give_their_probabilities():
    chances = np.array([[0.8, 0.2], [0.5, 0.5], [0.1, 0.9]])
    model = fit(y=Masses.bayesian(chances[y], ["no", "yes"]))
    assert model.classes_.tolist() == ["no", "yes"]
    assert_allclose(model.predict_proba([[0, 0], [5, 0], [0, 5]]), chances, atol=0.05)


def test_sets_of_classes_are_enough_to_learn_from():
    # No label is precise: each holds the true class and one of the others.
    left_out = (y + np.random.default_rng(0).integers(1, 3, 600)) % 3
    assert fit(y=Masses(np.eye(3)[left_out], ~np.eye(3, dtype=bool))).score(X, y) > 0.95


def test_a_rare_class_is_learnt():
    rng = np.random.default_rng(0)
    rare = np.arange(5000) < 15
    X = rng.normal(size=(5000, 10)) + 8 * np.outer(rare, np.eye(10)[0])
    assert recall_score(rare, fit(X, rare, n_prototypes=4).predict(X)) > 0.8


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-20, 0), (1e20, 0), (1, 1e5), ([1e6, 1e-6], 0)])
def test_any_units(scale, offset, dtype):
    moved = (X * scale + offset).astype(dtype)
    model = fit(moved)
    assert_sound(model, moved)
    assert model.score(moved, y) > (0.97 if np.isscalar(scale) else 0.6)


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_a_wild_object_spoils_nothing(dtype):
    wild = np.vstack([X, [[1e9, -1e9]]]).astype(dtype)
    assert fit(wild, np.r_[y, 0]).score(X, y) > 0.97


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize(
    ("X", "y", "n_prototypes"),
    [
        (X, np.r_[y[1:], 3], 6),
        (X, y, 300),
        (X, y, 1),
        (X[:12], y[:12], 12),
        (np.zeros((600, 2)), y, 6),
        (0.1 * np.eye(3)[y], y, 20),
    ],
    ids=["class of one", "hundreds", "one", "one an object", "constant", "few distinct"],
)
def test_hard_cases_give_finite_masses(X, y, n_prototypes, dtype):
    model = fit(X.astype(dtype), y, n_prototypes=n_prototypes, tol=1e-4)
    assert_sound(model, X)
    guessing = 1 - (np.bincount(y) ** 2).sum() / len(y) ** 2
    assert model.loss_ < guessing + 0.01


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": np.zeros(600)}, "only one class"),
        ({"sample_weight": y == 0}, "weight to only one class"),
        ({"y": Masses.vacuous(3, n_rows=600)}, "weight to no class"),
        ({"n_prototypes": 601}, "n_prototypes=601 is more than the 600 objects"),
        ({"n_prototypes": 5, "sample_weight": np.arange(600) < 4}, "more than the 4 objects"),
        ({"X": np.where(X > 7, np.nan, X)}, "NaN"),
        ({"X": X * 1e200}, "Rescale X"),
        ({"X": X * 1e-200}, "Rescale X"),
        ({"y": y[1:]}, "599 rows"),
        ({"mu": -1}, "mu"),
    ],
)
def test_bad_input_is_named_and_the_last_fit_is_kept(arguments, message):
    model, arguments = fit(), {"X": X, "y": y, **arguments}
    options = {name: arguments.pop(name) for name in ("n_prototypes", "mu") if name in arguments}
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(**arguments)
    assert_array_equal(model.predict_proba(X), before)


def test_too_many_prototypes_are_refused_before_allocating():
    with (
        dask.config.set({"evdist.array-limit": "1 MB"}),
        pytest.raises(ValueError, match="Lower n_prototypes"),
    ):
        fit(n_prototypes=600)


def test_warns_at_max_iter(capsys):
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        assert fit(max_iter=3, verbose=True).n_iter_ == 3
    assert "ENNClassifier" in capsys.readouterr().err


def test_all_objects_refine_the_sample_fit(monkeypatch):
    X, y = make_moons(8000, noise=0.3, random_state=0)
    direct = fit(X, y, n_prototypes=8)
    monkeypatch.setattr(driver, "SAMPLE_ROWS", 400)
    refined = fit(X, y, n_prototypes=8)
    assert refined.loss_ == pytest.approx(((refined.predict_proba(X)[:, 1] - y) ** 2).mean() * 2)
    assert refined.loss_ == pytest.approx(direct.loss_, rel=0.03)


@pytest.mark.usefixtures("small_sample")
@pytest.mark.parametrize("dtype", ["f", "d"])
def test_same_network_from_any_chunks_and_container(dtype, tmp_path):
    X, y = make_moons(2500, noise=0.3, shuffle=False, random_state=0)  # most blocks lack a class
    X, weights = X.astype(dtype), np.random.default_rng(0).random(2500)
    expected = fit(X, y, weights)
    stored = zarr.create_array(tmp_path / "X", data=X, chunks=(900, 2))
    assert_same(fit(stored, da.from_array(y, 1100), weights), expected)
    assert_same(fit(da.from_array(X, ((1, 0, 700, 300, 1499), 1)), y, weights), expected)
    frame = dd.from_pandas(pd.DataFrame(X).assign(y=y, w=weights).rename(columns=str), 3)
    assert_same(fit(frame[["0", "1"]], frame.y, frame.w), expected)


@pytest.mark.usefixtures("small_sample")
def test_on_a_cluster(client, monkeypatch):
    X, y = make_moons(2500, noise=0.3, random_state=0)
    labels = Masses.from_labels(y).discount(np.random.default_rng(0).random(2500))
    with dask.config.set(scheduler="threads"):
        expected = fit(X, labels, tol=3e-4)
    lazy = da.from_array(X, (700, 2))
    assert_same(fit(lazy, labels, tol=3e-4), expected)
    assert_array_equal(expected.predict(lazy).compute(), expected.predict(X))
    monkeypatch.setattr(core, "BLOCK_ROWS", 1000)
    assert_same(fit(X, labels, tol=3e-4), expected)


def test_a_pickle_holds_no_objects():
    frame, names = pd.DataFrame(X, columns=["u", "v"]), np.array(["a", "b", "c"])[y]
    assert len(pickle.dumps(fit(dd.from_pandas(frame, 2), names))) < 2000 + 8 * fingerprint.SIZE


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("model", "name", "values"),
    [
        (ENNClassifier(6, random_state=0), "n_prototypes", [1, 6]),
        (EKNNClassifier(), "n_neighbors", [1, 10]),
    ],
)
def test_dask_ml_grid_search(model, name, values, lazy):
    from dask_ml.model_selection import GridSearchCV

    data = (da.from_array(X, (200, 2)), da.from_array(y, 200)) if lazy else (X, y)
    search = GridSearchCV(model, {name: values}, cv=3).fit(*data)
    assert search.cv_results_["mean_test_score"][1] > 0.97
    assert search.best_estimator_.score(X, y) > 0.97
    assert (np.asarray(search.predict(data[0])) == y).mean() > 0.97


def test_rows_shared_among_threads_keep_their_order():
    model = fit(n_prototypes=300, tol=1e-2)
    many = pd.DataFrame(np.tile(X, (30, 1)), index=np.arange(18_000)[::-1])
    masses, expected = model.predict_mass(many), np.tile(model.predict_mass(X).mass, (30, 1))
    assert len(masses._rows.sources[0].lengths) > 1
    assert_array_equal(masses.mass, expected)
    assert_array_equal(masses[9000:9500].mass, expected[9000:9500])


def test_soft_labels_can_be_cross_validated():
    X, y = make_blobs(150, centers=[[0, 0], [6, 0]], random_state=0)
    labels, model = Masses.from_labels(y).discount(0.1), ENNClassifier(2, n_init=1, random_state=0)
    assert cross_val_score(model, X, labels, cv=KFold(3), error_score="raise").min() > 0.9
    with pytest.raises(TypeError, match="cv=KFold"):
        cross_val_score(model, X, labels)


def test_the_default_on_half_of_the_digits():
    rows, classes = load_digits(return_X_y=True)
    first, second = np.array_split(np.random.default_rng(0).permutation(len(rows)), 2)
    model = ENNClassifier(random_state=0).fit(rows[first], classes[first])
    assert model.score(rows[second], classes[second]) >= 0.96


def test_the_discount_grows_away_from_the_data_and_changes_no_class():
    model, plain = (
        ENNClassifier(discount=own, random_state=0).fit(X, y) for own in ("auto", False)
    )
    new = X.mean(axis=0) + (X - X.mean(axis=0)) * np.linspace(0.5, 3, len(X))[:, None]
    squares = np.square(new[:, None] - model._support.centers).sum(axis=2)
    odds = (squares / model._support.reaches**2).min(axis=1) ** 3
    expected = plain.predict_mass(new).discount(odds / (1 + odds))
    np.testing.assert_allclose(model.predict_mass(new).mass, expected.mass, atol=1e-9)
    said = expected.mass_of(...) < 1 - 1e-9
    np.testing.assert_array_equal(model.predict(new)[said], plain.predict(new)[said])
    assert np.mean(model.predict_mass(X).mass_of(...) > 0.5) < 0.02
    assert ENNClassifier(6, random_state=0).fit(X, y)._support is None


def test_a_rare_wide_class_is_not_novel_and_few_distinct_rows_have_a_reach():
    draws = np.random.default_rng(0)
    rows = np.vstack([draws.normal(0, 0.3, (5000, 2)), draws.normal([20, 0], 3, (30, 2))])
    model = ENNClassifier(random_state=0).fit(rows, np.arange(5030) >= 5000)
    assert np.median(model.predict_mass(rows[5000:]).mass_of(...)) < 0.5
    bits = draws.integers(2, size=(400, 3)) * 1.0
    ignorance = (
        ENNClassifier(random_state=0).fit(bits, bits[:, 0]).predict_mass([[1, 1, 1], [3, 1, 1]])
    )
    assert ignorance.mass_of(...).round().tolist() == [0, 1]
