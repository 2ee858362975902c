import pickle
from itertools import product

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.neighbors import kneighbors_graph

import evdist
from evdist import EKNNClassifier, Masses
from evdist.blocks import gather
from evdist.eknn.evidence import Loss, SimpleEvidence, SoftEvidence
from evdist.neighbors import NeighborGraph, cells, neighbor_graph
from tests.helpers import nothing_computed

X, Y = make_blobs(600, 5, centers=3, cluster_std=5, random_state=0)
NEW = make_blobs(200, 5, centers=3, cluster_std=6, random_state=0)[0]
SUBSETS = [frozenset(np.flatnonzero(bits).tolist()) for bits in product([0, 1], repeat=3)]
WHOLE = SUBSETS[-1]


def dempster(labels, strengths):
    """Discount and combine mass functions that are dictionaries."""
    result = {WHOLE: 1.0}
    for label, strength in zip(labels, strengths, strict=True):
        discounted = {subset: strength * mass for subset, mass in label.items()}
        discounted[WHOLE] = discounted.get(WHOLE, 0) + 1 - strength
        combined = dict.fromkeys(SUBSETS, 0.0)
        for (first, a), (second, b) in product(result.items(), discounted.items()):
            combined[first & second] += a * b
        del combined[frozenset()]
        result = {subset: mass / sum(combined.values()) for subset, mass in combined.items()}
    return result


def random_labels(kind, n_rows, seed):
    generator, labels = np.random.default_rng(seed), []
    for row in range(n_rows):
        single, trust = frozenset([row % 3]), generator.random()
        kinds = {
            "hard": {single: 1.0},
            "doubted": {single: trust, WHOLE: 1 - trust} if row % 4 else {WHOLE: 1.0},
            "sets": {SUBSETS[1 + row % 7]: 1.0},
            "any": dict(zip(SUBSETS, generator.dirichlet(np.ones(8) / 2), strict=True)),
        }
        labels.append(kinds[kind])
    return labels


KINDS = st.sampled_from(["hard", "doubted", "sets", "any"])


@given(KINDS, st.integers(1, 12), st.floats(0.05, 0.99), st.integers(0, 99))
def test_masses_are_dempsters_combination(kind, k, alpha, seed):
    labels = random_labels(kind, 20, seed)
    model = EKNNClassifier(k, alpha=alpha, gamma=0.005).fit(X[:20], Masses.from_dict(labels, 3))
    masses, predicted = model.predict_mass(NEW[:4]), model.predict(NEW[:4])
    for row, squares in enumerate(cdist(NEW[:4], X[:20], "sqeuclidean")):
        near = [j for j in np.argsort(squares) if labels[j] != {WHOLE: 1.0}][:k]
        expected = dempster([labels[j] for j in near], alpha * np.exp(-0.005 * squares[near]))
        found = masses[row].to_dict()
        for subset, mass in expected.items():
            assert found.get(tuple(sorted(subset)), 0) == pytest.approx(mass, abs=1e-12)
        probabilities = masses[row].pignistic()[0]
        assert probabilities[predicted[row]] == pytest.approx(probabilities.max())


@given(KINDS, st.sampled_from([1 / 3, 1.0]), st.integers(0, 99))
def test_the_gradient_is_that_of_the_error(kind, share, seed):
    generator, rows = (
        np.random.default_rng(seed),
        Masses.from_dict(random_labels(kind, 30, seed), 3)._rows,
    )
    distances, places = generator.random((30, 4)), generator.integers(30, size=(30, 4))
    kinds = [SoftEvidence.closing(rows.focal.sets, 3)]
    kinds += [SimpleEvidence(3)] * (kind in ("hard", "doubted"))
    point, errors = generator.normal(size=3), []
    for evidence in kinds:
        table = evidence.tabulate(rows.focal, rows.blocks().compute())

        def error(log_gamma, evidence=evidence, table=table):
            loss = Loss(0.9, share)
            return evidence.error(loss, np.exp(log_gamma), distances, table, places, table)

        numeric = approx_fprime(point, lambda at: error(at)[0], 1e-7)
        np.testing.assert_allclose(error(point)[1], numeric, atol=1e-5)
        errors.append(error(point)[0])
    assert errors[0] == pytest.approx(errors[-1])


@pytest.mark.parametrize("output", ["pignistic", "plausibility"])
def test_gamma_minimises_the_leave_one_out_error(output):
    model, graph = EKNNClassifier(output=output).fit(X, Y), neighbor_graph(X, 10)

    def error(gamma):
        masses = EKNNClassifier(gamma=gamma).fit(graph, Y).predict_mass(graph)
        return np.square(getattr(masses, output)() - np.eye(3)[Y]).sum(axis=1).mean()

    assert model.loss_ == pytest.approx(error(model.gamma_))
    for factors in np.exp(np.vstack([np.eye(3), -np.eye(3)]) / 3):
        assert error(model.gamma_ * factors) > model.loss_ - 1e-5
    with pytest.warns(ConvergenceWarning):
        EKNNClassifier(max_iter=1).fit(X, Y)


@pytest.mark.parametrize(("case", "most"), [(0, 0.085), (1, 0.335)])
def test_the_results_of_r(shared, case, most):
    reference = shared("reference/eknn.json")[case]
    frame, n = shared(f"data/{reference['data']}"), reference["n_train"]
    rows, labels = frame.drop(columns="label"), frame["label"]
    fixed = EKNNClassifier(gamma=reference["gamma"]).fit(rows[:n], labels[:n])
    np.testing.assert_allclose(fixed.predict_mass(rows[n:]).mass, reference["test_mass"], atol=1e-9)
    learnt = EKNNClassifier().fit(rows[:n], labels[:n])
    np.testing.assert_allclose(learnt.gamma_, reference["learnt_gamma"], rtol=0.01)
    assert 1 - learnt.score(rows[n:], labels[n:]) <= most


def test_accuracy_on_fashion(shared):
    frame = shared("data/fashion_pca50.parquet")
    rows, labels = frame.drop(columns="label"), frame["label"]
    model = EKNNClassifier(random_state=0).fit(rows[:60_000], labels[:60_000])
    assert model.score(rows[60_000:], labels[60_000:]) >= 0.86


@pytest.mark.parametrize("form", ["discounted", "bayesian"])
def test_known_doubt_beats_taking_noisy_labels_as_sure(form):
    rows, truth = make_blobs(4000, 4, centers=3, cluster_std=3, random_state=1)
    generator = np.random.default_rng(0)
    doubt = generator.beta(1, 0.7, 1000)
    noisy = np.where(generator.random(1000) < doubt, generator.integers(3, size=1000), truth[:1000])
    held = np.eye(3)[noisy] * (1 - doubt)[:, None]
    if form == "bayesian":
        soft = Masses.bayesian(held + doubt[:, None] / 3)
    else:
        soft = Masses(np.column_stack([held, doubt]), [{0}, {1}, {2}, ...], frame=3)
    sure, doubting = (
        EKNNClassifier().fit(rows[:1000], y).score(rows[1000:], truth[1000:]) for y in (noisy, soft)
    )
    assert doubting > sure + 0.04


@pytest.mark.parametrize("soft", [False, True])
def test_five_hundred_neighbours_do_not_underflow(soft):
    rows, labels = np.arange(600.0)[:, None], np.arange(600) >= 250
    y = Masses.from_labels(labels)
    if soft:  # the last object is out of reach
        y = Masses.bayesian(np.vstack([np.eye(2)[labels[:-1].astype(int)], [0.5, 0.5]]))
    masses = EKNNClassifier(500, gamma=0).fit(rows, y).predict_mass([[0.0], [250.6]])
    np.testing.assert_allclose(masses.pignistic()[:, 1], [0.5, 400 / 401], rtol=1e-9)


@pytest.mark.parametrize("soft", [False, True])
def test_far_objects_are_novel_and_still_get_their_nearest_class(soft):
    rows, labels = make_blobs(300, centers=[[0, 0], [30, 0], [0, 30]], random_state=0)
    y = Masses.bayesian(0.97 * np.eye(3)[labels] + 0.01) if soft else labels
    model = EKNNClassifier(gamma=1 if soft else "learn").fit(rows, y)
    queries = [[30, 0], [45, 0], [0, 1e6]]
    decisions = model.predict_mass(queries).decide(rule="pignistic", reject=0.3, novelty=0.32)
    assert decisions.tolist() == [1, Masses.NOVEL, Masses.NOVEL]
    assert model.predict(queries).tolist() == [1, 1, 2]


@pytest.mark.parametrize("soft", [False, True])
def test_far_objects_get_the_class_of_their_nearest_labelled_neighbour(soft):
    labels = [{(0, 1) if soft else 0: 1}, {2: 1}, {2: 1}, {(0, 1, 2): 1}]
    model = EKNNClassifier(2, gamma=1).fit([[0], [1], [2], [3]], Masses.from_dict(labels, 3))
    assert model.predict([[5], [99]]).tolist() == [2, 2]


@pytest.mark.parametrize("soft", [False, True])
def test_outliers_in_training_change_neither_gamma_nor_novelty(soft):
    y = Masses.bayesian(0.97 * np.eye(3)[Y] + 0.01) if soft else Y
    spoilt = X.copy()
    spoilt[0], spoilt[1] = 1e4, -1e7
    model = EKNNClassifier().fit(spoilt, y)
    np.testing.assert_allclose(model.gamma_, EKNNClassifier().fit(X, y).gamma_, rtol=0.2)
    assert model.predict_mass(NEW + 100).belief().max() < 1e-6


def test_thousands_of_classes():
    rows = np.repeat(np.arange(3000.0), 3)[:, None] + np.tile([-0.1, 0, 0.1], 3000)[:, None]
    names = np.char.add("class ", np.repeat(np.arange(3000), 3).astype(str))
    model = EKNNClassifier(3).fit(rows, names)
    assert model.score(rows + 0.05, names) == 1
    assert model.predict_mass(rows)._rows.width == 4


def test_a_graph_or_a_matrix_gives_the_same_model():
    expected = EKNNClassifier(metric="manhattan").fit(X, Y)
    graph = neighbor_graph(X, 14, metric="manhattan")
    new_graph = graph.index.query(NEW)
    bare = NeighborGraph(graph.indices[:, ::-1], graph.distances[:, ::-1])
    matrix, new_matrix = cdist(X, X, "cityblock"), cdist(NEW, X, "cityblock")
    for metric, objects, new in [
        ("manhattan", graph, NEW),
        ("manhattan", graph, new_graph),
        ("precomputed", bare, new_matrix),
        ("euclidean", bare, NeighborGraph(new_graph.indices, new_graph.distances, n_fitted=600)),
        ("precomputed", matrix, new_matrix),
        ("precomputed", da.from_array(matrix, 250), da.from_array(new_matrix, 70)),
    ]:
        model = EKNNClassifier(metric=metric).fit(objects, Y)
        np.testing.assert_allclose(model.predict_proba(new), expected.predict_proba(NEW), atol=1e-9)


@pytest.mark.parametrize(("kind", "remote"), [("hard", True), ("any", False)])
def test_data_spread_over_blocks_gives_the_same_model(request, monkeypatch, remote, kind):
    y = (
        Masses.from_dict(random_labels(kind, 600, 0), 3).combine(
            Masses.from_labels(Y).discount(0.2)
        )
        if kind == "any"
        else Y
    )
    options = {"cell_size": 30, "random_state": 0}
    local = EKNNClassifier().fit(neighbor_graph(X, 10, **options), y)
    expected = local.predict_mass(NEW).mass
    monkeypatch.setattr(cells, "SHARD_ROWS", 200)
    monkeypatch.setattr(gather, "SHARED_VALUES", 0)
    if remote:
        request.getfixturevalue("client")
    graph = neighbor_graph(da.from_array(X, ((100, 0, 500), 5)), 10, **options)
    model = EKNNClassifier().fit(graph, da.from_array(y, 250) if kind == "hard" else y)
    np.testing.assert_allclose(model.gamma_, local.gamma_, rtol=1e-6)
    for fitted, new in product([model, local], [NEW, da.from_array(NEW, (70, 5))]):
        mass = fitted.predict_mass(new).mass
        assert type(mass) is type(new)
        np.testing.assert_allclose(mass, expected, atol=1e-6)


def test_frames_with_text_labels_stay_lazy():
    frame = pd.DataFrame(X, columns=list("abcde")).assign(kind=np.array(["x", "y", "z"])[Y])
    lazy = dd.from_pandas(frame, npartitions=3)
    model = EKNNClassifier().fit(lazy.drop(columns="kind"), lazy["kind"])
    some = lazy[lazy["a"] > 0].drop(columns="kind")
    with nothing_computed():
        predicted = model.predict(some)
    expected = EKNNClassifier().fit(X, frame["kind"]).predict(X[X[:, 0] > 0])
    np.testing.assert_array_equal(predicted.compute(), expected)


@pytest.mark.parametrize("kind", ["hard", "any"])
def test_saved_and_pickled_models_outlive_their_cluster(tmp_path, scheduler_address, kind):
    y = Masses.from_dict(random_labels(kind, 600, 0), 3)
    with Client(scheduler_address):
        model = EKNNClassifier(gamma=0.01).fit(da.from_array(X, (250, 5)), y)
        expected, pickled = model.predict_proba(NEW), pickle.dumps(model)
        evdist.save(model, tmp_path / "model")
    for restored in (pickle.loads(pickled), evdist.load(tmp_path / "model")):
        np.testing.assert_array_equal(restored.predict_proba(NEW), expected)


GRAPH = NeighborGraph([[1], [2], [0]], np.ones((3, 1)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: EKNNClassifier().fit(X[:10], Y[:10]), "n_neighbors=10 needs 11 objects"),
        (lambda: EKNNClassifier().fit(X, Y[:-1]), "y has 599 rows, where 600"),
        (lambda: EKNNClassifier().fit(X, Masses.from_labels(Y[1:])), "y has 599 rows"),
        (lambda: EKNNClassifier().fit(X, Masses.vacuous(3, n_rows=600)), "No label in y"),
        (lambda: EKNNClassifier(gamma=[1, 2]).fit(X, Y), "each of the 3 classes"),
        (lambda: EKNNClassifier(gamma=[1, 2, -1]).fit(X, Y), "not negative"),
        (lambda: EKNNClassifier(metric="precomputed").fit(abs(X), Y), "must be square"),
        (lambda: EKNNClassifier(metric="precomputed").fit(-cdist(X, X), Y), "Negative"),
        (lambda: EKNNClassifier().fit(neighbor_graph(X, 5), Y), "the graph lists 5"),
        (lambda: EKNNClassifier(metric="cosine").fit(neighbor_graph(X), Y), "built with 'eucl"),
        (lambda: EKNNClassifier().fit(neighbor_graph(X).index.query(X), Y), "a query's"),
        (lambda: EKNNClassifier(1).fit(GRAPH, [0, 1, 1]).predict(X), "no index"),
        (lambda: EKNNClassifier(1).fit(X, Y).predict(GRAPH), "among 3 objects"),
        (
            lambda: EKNNClassifier().fit(X[:12], Masses.consonant(1 - np.eye(12))),
            "limit of 1,024 sets",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_sparse_graph_is_not_sent_to_toarray():
    with pytest.raises(TypeError, match=r"Pass NeighborGraph\(indices, distances\)"):
        EKNNClassifier(metric="precomputed").fit(kneighbors_graph(X, 10, mode="distance"), Y)


@pytest.mark.parametrize("new", [X, GRAPH])
def test_predicting_needs_a_fit(new):
    with pytest.raises(NotFittedError):
        EKNNClassifier().predict(new)
