import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.metrics import adjusted_rand_score

from evdist import EVCLUS
from evdist.belief import fitted_sets
from evdist.evclus import pool, training
from evdist.evclus.equations import meeting
from evdist.evclus.network import Layers, hint_loss, stress_loss
from tests.helpers import holds_on_most_seeds

FOCAL = fitted_sets("pairs", 3)


def network(n_clusters=3, **options):
    defaults = {"hidden_layers": (16,), "n_init": 1, "random_state": 0}
    return EVCLUS(n_clusters, **defaults | options)


def batch(seed):
    generator = np.random.default_rng(seed)
    rows, allowed = generator.normal(size=(9, 4)), generator.random((9, len(FOCAL))) < 0.5
    allowed[:, 1] = True
    return generator, rows, np.exp(-cdist(rows, rows)), allowed


def test_the_losses_are_those_of_their_formulas():
    generator, _, similarity, allowed = batch(0)
    logits, sets = generator.normal(size=allowed.shape), FOCAL.matrix()
    mass, pairs = softmax(logits, axis=1), ~np.eye(9, dtype=bool)
    errors = mass @ ~(sets @ sets.T) @ mass.T - (1 - similarity)
    assert_allclose(stress_loss(logits, similarity, meeting(FOCAL))[0], np.mean(errors[pairs] ** 2))
    held = mass * sets.any(axis=1)
    expected = -np.log((held * allowed).sum(axis=1) / held.sum(axis=1)).sum()
    assert_allclose(hint_loss(logits, allowed, sets.any(axis=1))[0], expected)


@pytest.mark.parametrize("hidden", [(5,), (6, 3), (4, 4, 4)])
@pytest.mark.parametrize("hints", [False, True])
def test_the_gradient_agrees_with_finite_differences(hidden, hints):
    generator, rows, similarity, allowed = batch(len(hidden))
    layers = Layers.random((4, *hidden, len(FOCAL)), generator)

    def loss(weights):
        logits = layers._replace(weights=weights).forward(rows)[-1]
        if hints:
            return hint_loss(logits, allowed, FOCAL.sizes > 0)
        return stress_loss(logits, similarity, meeting(FOCAL))

    found = layers.gradient(layers.forward(rows), loss(layers.weights)[1])
    steps = 1e-6 * np.eye(len(found))
    expected = [(loss(layers.weights + h)[0] - loss(layers.weights - h)[0]) / 2e-6 for h in steps]
    assert np.abs(found).max() > 1e-3
    assert_allclose(found, expected, atol=1e-7)


def test_it_finds_the_clusters_and_reports_its_own_stress(blobs, naive_stress):
    (X, labels), (new, classes) = blobs(300), blobs(200, seed=1)
    model, plain = (network(d0=6.0, hidden_layers=own).fit(X) for own in ((128,), None))
    assert adjusted_rand_score(labels, model.labels_) == 1
    assert adjusted_rand_score(classes, model.predict(new)) == 1
    assert_array_equal(model.predict(X), model.labels_)
    assert_allclose(model.stress_, naive_stress(model, cdist(X, X)))
    assert plain.stress_ < model.stress_ < 1.2 * plain.stress_
    assert_allclose(model.stress_history_[-1], model.stress_, rtol=0.2)


def test_the_mini_batches_lower_the_stress_of_a_poor_start(blobs, monkeypatch):
    monkeypatch.setattr(training, "COPY_EPOCHS", 1)
    monkeypatch.setattr(training, "FIRST_RATE", 0.01)
    history = network().fit(blobs(300)[0]).stress_history_
    assert history[-1] < history[0] / 2


@pytest.mark.parametrize("n_columns", [3, 60])
def test_rows_far_from_the_data_are_outliers_in_every_direction(n_columns):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(300, n_columns)) + 8 * np.eye(n_columns)[np.arange(300) % 3]
    model, directions = network().fit(X), generator.normal(size=(200, n_columns))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    assert model.partition_.outliers().mean() < 0.05
    for distance in (30, 1e3, 1e200):
        found = model.predict_mass(X.mean(axis=0) + distance * directions)
        assert found.outliers().all()
        assert_allclose(found.mass.sum(axis=1), 1)
    assert_array_equal(model.predict(1000 * np.eye(n_columns)[:3]), model.labels_[:3])


def test_a_row_between_two_clusters_is_ambiguous(blobs):
    def holds(seed):
        model = network(random_state=seed).fit(blobs(300, seed)[0])
        line = np.linspace([8, 0, 0], [0, 8, 0], 21)
        status = model.predict_mass(line).to_frame()["status"].to_numpy()
        return set(status[[0, -1]]) == {"sure"} and "ambiguous" in status[7:14]

    assert holds_on_most_seeds(holds)


def test_a_sample_of_many_rows_does_not_depend_on_the_chunks(blobs, monkeypatch):
    monkeypatch.setattr(pool, "POOL_SIZE", 300)
    monkeypatch.setattr(training, "MOST_BATCHES", 16)
    X, hints = blobs(5000)[0], {"cannot_link": [[0, 4999]]}
    expected = network().fit(X, **hints).partition_.mass
    for chunks in ((777, 3), ((1, 4000, 999), 2)):
        found = network().fit(da.from_array(X, chunks), **hints).partition_.mass
        assert_allclose(found.compute(), expected, atol=1e-9)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_units_do_not_matter(blobs, scale):
    X = blobs(200)[0]
    found = network().fit(scale * (X + 100)).partition_.plausibility()
    assert_allclose(found, network().fit(X).partition_.plausibility(), atol=1e-3)


def test_under_the_cosine_only_the_direction_counts(blobs):
    X, labels = blobs(200)
    model = network(metric="cosine").fit(X)
    assert adjusted_rand_score(labels, model.labels_) == 1
    assert_allclose(model.predict_mass(50 * X).mass, model.partition_.mass, atol=1e-9)


@pytest.mark.parametrize("metric", ["manhattan", "canberra", "correlation", "chebyshev"])
def test_other_metrics_give_the_clusters_of_the_plain_fit(blobs, metric):
    X = blobs(200)[0] + 5
    plain = network(metric=metric, hidden_layers=None).fit_predict(X)
    assert adjusted_rand_score(plain, network(metric=metric).fit_predict(X)) > 0.95


@pytest.mark.filterwarnings("ignore:Found no structure")
def test_hints_are_kept_and_reach_objects_that_they_do_not_name():
    def lift(seed):
        generator = np.random.default_rng(seed)
        X = generator.uniform(0, 1, (500, 2)) * [10, 1]
        classes, pairs = X[:, 0] > 3.5, generator.permutation(200).reshape(-1, 2)
        same = classes[pairs[:, 0]] == classes[pairs[:, 1]]
        hints = {"must_link": pairs[same], "cannot_link": pairs[~same]}
        model, plain = (network(2, hidden_layers=own).fit(X, **hints) for own in ((16,), None))
        assert_array_equal(model.predict(X), model.labels_)
        assert not len(model.violated_)
        scores = [adjusted_rand_score(classes[200:], own.labels_[200:]) for own in (model, plain)]
        return scores[0] - scores[1]

    assert np.mean([lift(seed) for seed in range(4)]) > 0.05


@pytest.mark.parametrize("focal_sets", ["informative", "full"])
def test_it_takes_any_focal_sets(blobs, focal_sets):
    X, labels = blobs(150)
    model = network(focal_sets=focal_sets, hidden_layers=[8, 8], n_partners="all").fit(X)
    assert adjusted_rand_score(labels, model.labels_) == 1
    assert len(model.focal_sets_) > 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden_layers": ()}, "one or more positive whole numbers"),
        ({"hidden_layers": (8, 0)}, r"got \(8, 0\)"),
        ({"hidden_layers": (2.5,)}, "whole numbers"),
        ({"hidden_layers": 8}, "hidden_layers"),
        ({"hidden_layers": (10**6, 10**6)}, "Use smaller hidden_layers"),
        ({"metric": "precomputed"}, "needs the name of a metric"),
        ({"metric": lambda a, b: 1.0}, "needs the name of a metric"),
    ],
)
def test_bad_parameters_are_refused(blobs, options, message):
    X = blobs(30)[0]
    with pytest.raises(ValueError, match=message):
        network(**options).fit(cdist(X, X))
