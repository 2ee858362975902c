"""must_link and cannot_link, for every way to fit that takes them."""

import pickle
import warnings
from itertools import product

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, load_wine, make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

import evdist
from evdist import ECM, EVCLUS, CredalPartition
from evdist.base.hints import read_hints
from evdist.blocks import Blocks
from evdist.evclus import pool
from evdist.optimize.assignment import Assignment

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = make_blobs(600, centers=[[0, 0], [3, 0], [0, 3]], random_state=0)
PARTNERS = np.random.default_rng(0).integers(600, size=(600, 40))
D = cdist(X, X)
FITS = {
    "ECM": (ECM, {}, X, {}),
    "ECM-J": (ECM, {"beta": 2}, X, {}),
    "ECM-shapes": (ECM, {"metric": "mahalanobis"}, X, {}),
    "ECM-matrix": (ECM, {"metric": "precomputed"}, D, {}),
    "EVCLUS": (EVCLUS, {}, X, {}),
    "EVCLUS-matrix": (EVCLUS, {"metric": "precomputed"}, D, {}),
    "EVCLUS-pairs": (
        EVCLUS,
        {"metric": "precomputed"},
        np.take_along_axis(D, PARTNERS, 1),
        {"partners": PARTNERS},
    ),
}


def answered(pairs, classes):
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    same = classes[pairs[:, 0]] == classes[pairs[:, 1]]
    return {"must_link": pairs[same], "cannot_link": pairs[~same]}


def random_hints(classes, count, seed=1):
    return answered(np.random.default_rng(seed).integers(len(classes), size=(count, 2)), classes)


def broken(labels, must_link, cannot_link):
    found = [pair for pair in must_link.tolist() if labels[pair[0]] != labels[pair[1]]]
    found += [pair for pair in cannot_link.tolist() if labels[pair[0]] == labels[pair[1]]]
    return sorted(map(sorted, found))


HINTS = random_hints(Y, 300)


@pytest.mark.parametrize("name", FITS)
def test_hints_hold_and_help_wherever_the_data_is(name, tmp_path):
    method, options, data, more = FITS[name]
    model = method(3, random_state=0, **options)
    before = adjusted_rand_score(Y, model.fit(data, **more).labels_)
    assert model.violated_.shape == (0, 2)
    labels, mass = model.fit(data, **more, **HINTS).labels_, model.partition_.mass
    assert adjusted_rand_score(Y, labels) > before + 0.03
    assert broken(labels, **HINTS) == model.violated_.tolist() == []
    assert_array_equal(model.partition_.to_frame()["label"], labels)
    assert_array_equal(model.partition_[::-3].labels(), labels[::-3])
    evdist.save(model, tmp_path / "model")
    lazy = da.from_array(data, (170, -1))
    for copy in (model, pickle.loads(pickle.dumps(model)), evdist.load(tmp_path / "model")):
        assert_array_equal(copy.predict(data, **more), labels)
        assert_allclose(copy.predict_mass(lazy, **more).mass.compute(), mass, atol=1e-6)
    assert_allclose(model.fit(lazy, **more, **HINTS).partition_.mass.compute(), mass, atol=1e-5)


@pytest.mark.parametrize("method", [ECM, EVCLUS])
def test_other_data_is_answered_by_the_model_alone(method):
    model = method(3, random_state=0).fit(X, **HINTS)
    assert_allclose(model.predict_mass(X[::-1]).mass[::-1][1:], model.predict_mass(X[1:]).mass)


@pytest.mark.parametrize("method", [ECM, EVCLUS])
@pytest.mark.parametrize("weight", [0, 0.05])
def test_cheap_hints_are_broken_and_listed(method, weight):
    model = method(3, constraint_weight=weight, random_state=0).fit(X, **HINTS)
    assert sorted(model.violated_.tolist()) == broken(model.labels_, **HINTS) != []


def test_hints_that_no_partition_can_keep_are_listed():
    model = ECM(2, random_state=0).fit(X, cannot_link=[[0, 1], [1, 2], [0, 2]])
    assert len(model.violated_) == 1


def test_hints_choose_between_equally_good_prototypes():
    points, corner = make_blobs(800, centers=[[0, 0], [0, 6], [6, 0], [6, 6]], random_state=0)
    for classes in (corner % 2, corner // 2):
        labels = ECM(2, random_state=0).fit_predict(points, **random_hints(classes, 100))
        assert adjusted_rand_score(classes, labels) > 0.9


def test_hinted_objects_outside_the_pool_keep_their_hints(monkeypatch):
    monkeypatch.setattr(pool, "POOL_SIZE", 300)
    model = EVCLUS(3, random_state=0).fit(X, **HINTS)
    assert len(model.pool_) == 300
    assert broken(model.labels_, **HINTS) == []


def test_hinted_masses_minimise_the_paper_s_criterion_under_a_high_weight():
    model = ECM(3, beta=2, delta=4, focal_sets="full", random_state=0)
    model.fit(X, must_link=[[0, 1]], cannot_link=[[2, 3]])
    sets, mass = model.focal_sets_, model.partition_.mass
    sizes = sets.sum(axis=1)
    centers = sets @ model.cluster_centers_ / np.maximum(sizes, 1)[:, None]
    costs = np.where(sizes, sizes * cdist(X, centers, "sqeuclidean"), 16)
    same_cluster = (sizes == 1) & sets[:, model.labels_[1]]
    for row, violation in ((0, (sizes > 0) & ~same_cluster), (2, sets[:, model.labels_[3]])):
        found = minimize(
            lambda m, row=row, violation=violation: costs[row] @ m**2 + 100 * violation @ m,
            np.full(8, 1 / 8),
            bounds=[(0, 1)] * 8,
            constraints={"type": "eq", "fun": lambda m: m.sum() - 1},
            tol=1e-12,
        )
        assert_allclose(mass[row], found.x, atol=1e-4)


def test_row_numbers_count_the_rows_with_no_value():
    holes = np.vstack([np.full((5, 2), np.nan), X])
    hints = {name: pairs + 5 for name, pairs in HINTS.items()}
    model = ECM(3, missing="ignore", random_state=0).fit(holes, **hints)
    assert broken(model.labels_, **hints) == []
    assert_array_equal(model.predict(holes), model.labels_)
    with pytest.raises(ValueError, match="row 4, which has no value"):
        model.fit(holes, must_link=[[4, 9]])


def test_hints_take_weights_and_sparse_rows():
    wide = scipy.sparse.csr_array(np.pad(X, [(0, 0), (0, 300)]))
    for options in ({}, {"beta": 2}):
        model = ECM(3, random_state=0, **options).fit(wide, sample_weight=1.0 * Y + 1, **HINTS)
        assert broken(model.labels_, **HINTS) == []


@pytest.mark.parametrize("name", ["ECM-J", "EVCLUS", "EVCLUS-pairs"])
def test_a_hinted_fit_resumes_and_refuses_other_hints(name, steps, tmp_path):
    method, options, data, more = FITS[name]
    model = method(3, random_state=0, **options)

    def fit(folder, **hints):
        return model.fit(
            data, **more, **HINTS | hints, checkpoint=tmp_path / folder
        ).partition_.mass

    expected, count = steps.of(lambda: fit("whole"))
    steps.of(lambda: fit("cut"), stop=count - 1)
    assert_allclose(steps.of(lambda: fit("cut"))[0], expected, atol=1e-6)
    with pytest.raises(ValueError, match="hints differ"):
        fit("cut", must_link=None)


@pytest.mark.parametrize("seed", range(20))
def test_labels_are_the_best_of_all_where_hints_form_no_cycle(seed):
    draws = np.random.default_rng(seed)
    pairs = np.array([[draws.integers(row), row] for row in range(1, 6)])
    must, costs = draws.random(5) < 0.5, draws.random((6, 3))
    hints = read_hints(pairs[must], pairs[~must], Blocks.from_memory(costs), None)
    assignment = Assignment.of(hints, costs, draws.choice([0.5, 10]))

    def total(labels):
        n_broken = len(broken(labels, pairs[must], pairs[~must]))
        return costs[range(6), labels].sum() + assignment.price * n_broken

    best = min(map(total, product(range(3), repeat=6)))
    assert total(assignment.labels(costs)) == pytest.approx(best)


@pytest.mark.parametrize("method", [ECM, EVCLUS])
@pytest.mark.parametrize(
    ("must", "cannot", "cause"),
    [
        ([[3, 9]], [[9, 3]], "Rows 3 and 9 are in cannot_link, but must_link joins them[.]"),
        ([[3, 7], [7, 1], [9, 1]], [[3, 9]], "chain 3 – 7 – 1 – 9"),
        (None, [[4, 4]], "from itself"),
        ([[0, 600]], None, "600, which is out of range"),
        (None, [[-1, 2]], "-1, which is out of range"),
        ([0, 1], None, "shape"),
        ([[0, 1], [2]], None, "differ in length"),
        ([[0, 1.5]], None, "whole numbers"),
        ([["a", "b"]], None, "whole numbers"),
        ([[0, None]], None, "whole numbers"),
    ],
)
def test_bad_hints_are_named(method, must, cannot, cause):
    with pytest.raises(ValueError, match=cause):
        method(3).fit(X, must_link=must, cannot_link=cannot)


def test_iris_is_within_reach_of_r(shared):
    table, draws = shared("data/iris.csv"), shared("reference/constraints.json")
    models = {"cecm": ECM(3), "cecm_adaptive": ECM(3, metric="mahalanobis"), "kcevclus": EVCLUS(3)}
    for name, model in models.items():
        scores = []
        for draw in draws:
            hints = {kind: draw[kind] for kind in ("must_link", "cannot_link")}
            labels = model.set_params(random_state=0).fit_predict(table.iloc[:, :4], **hints)
            scores.append(adjusted_rand_score(table.iloc[:, 4], labels) - draw["ari"][name])
        assert np.mean(scores) > -0.02, name


@pytest.mark.parametrize("name", ["wine", "digits"])
def test_suggested_pairs_help_more_than_random_ones(name):
    points, y = {"wine": load_wine, "digits": load_digits}[name](return_X_y=True)
    points, model = scale(points) if name == "wine" else points, ECM(y.max() + 1, random_state=0)
    suggested = answered(model.fit(points).partition_.suggest_pairs(200), y)
    plain, random, asked = (
        adjusted_rand_score(y, model.fit_predict(points, **hints))
        for hints in ({}, random_hints(y, 200), suggested)
    )
    assert plain < random < asked


def test_a_suggestion_pairs_the_most_torn_object_with_a_typical_one():
    shares = np.array([0.99, 0.55, 0.02, 0.3, 0.9, 1.0])
    memberships = np.column_stack([shares, 1 - shares])
    for given in (memberships, da.from_array(memberships, (2, 2))):
        partition = CredalPartition.from_fuzzy(given)
        assert partition.suggest_pairs(2).tolist() == [[1, 5], [3, 2]]
    assert CredalPartition.from_labels([0, 1, 1]).suggest_pairs(5).shape == (0, 2)
    with pytest.raises(ValueError, match="positive integer"):
        partition.suggest_pairs(0)


@pytest.mark.parametrize("method", [ECM, EVCLUS])
def test_hints_on_a_cluster(method, client):
    model = method(3, random_state=0).fit(da.from_array(X, (170, 2)), **HINTS)
    assert broken(model.labels_.compute(), **HINTS) == []
    assert model.partition_.suggest_pairs(7).shape == (7, 2)


@pytest.mark.parametrize("seed", range(3))
def test_a_count_that_the_cannot_links_contradict_draws_a_warning(seed):
    rows = make_blobs(600, centers=[[0, 0], [10, 0], [0, 10]], random_state=seed)[0]
    model, pairs = ECM("auto", random_state=seed), np.column_stack(np.triu_indices(4, 1))
    with pytest.warns(UserWarning, match="break 1 of the hints"):
        assert model.fit(rows, cannot_link=pairs).n_clusters_ == 3
    with warnings.catch_warnings(action="error"):
        model.fit(rows, cannot_link=pairs[:1])
