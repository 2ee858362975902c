import pickle

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, make_blobs, make_moons
from sklearn.exceptions import NotFittedError

import evdist
from benchmarks import real_sets
from benchmarks.bench_labels import accuracy, only, some_of_each
from evdist import GraphClassifier, Masses
from evdist.blocks import gather
from evdist.graph.adjacency import Adjacency
from evdist.neighbors import NeighborGraph, neighbor_graph
from evdist.spreading import driver, kernels, walks

X, TRUTH = make_blobs(900, 3, centers=[[0, 0, 0], [5, 0, 0], [0, 5, 0]], random_state=0)
FEW = some_of_each(TRUTH, 3, np.random.default_rng(0))
Y = only(TRUTH, FEW)


def fit(X=X, y=Y, **options):
    return GraphClassifier(random_state=0, **options).fit(X, y)


def random_graph(generator, n=40):
    ties = generator.random((n, n)).astype(np.float32) * (generator.random((n, n)) < 0.3)
    ties = np.triu(ties, 1) + np.triu(ties, 1).T
    own = scipy.sparse.csr_array(ties)
    return ties.astype(float), Adjacency.of(own.indptr, own.indices, own.data, ties.sum(axis=1))


@given(st.integers(0, 999))
def test_long_walks_solve_the_linear_system(seed):
    ties, graph = random_graph(np.random.default_rng(seed))
    votes = np.zeros((40, 3))
    votes[[0, 1, 2, 3], [0, 1, 2, 2]] = 1
    sources = votes * (votes.sum(axis=0) + walks.PRIOR_LABELS) / votes.sum(axis=0)
    squares = np.linalg.solve(np.diag(ties.sum(axis=1)) - 0.9 * ties, sources) ** 2
    found = walks.shares(graph, scipy.sparse.csr_array(votes))[1]
    assert_allclose(found, squares / squares.sum(axis=1, keepdims=True), atol=0.02)


@given(st.integers(0, 999), st.integers(2, 7))
def test_a_step_is_the_weighted_mean_under_the_labels(seed, c):
    generator = np.random.default_rng(seed)
    ties, graph = random_graph(generator)
    shares = generator.dirichlet(np.ones(c + 1), 40)[:, :c]
    votes = generator.dirichlet(np.ones(c + 1), 40)[:, :c] * (generator.random((40, c)) < 0.3)
    mean, trust = ties @ shares / ties.sum(axis=1, keepdims=True), votes.sum(axis=1, keepdims=True)
    agreed = votes * (mean + kernels.LEAST_SHARE)
    expected = (1 - trust) * mean + trust * agreed / np.maximum(agreed.sum(1, keepdims=True), 1e-99)
    states = kernels.stepped(
        graph, scipy.sparse.csr_array(votes), kernels.states_of(np.indices(shares.shape)[1], shares)
    )
    assert_allclose(kernels.masses(c, states).dense(c + 1)[:, :c], expected, atol=1e-5)


def test_a_few_labels_name_all_objects_and_stay():
    model = fit()
    assert np.mean(model.transduction_ == TRUTH) > 0.97
    assert_array_equal(model.masses_.belief()[FEW], np.eye(3)[TRUTH[FEW]])
    assert_array_equal(model.predict(X), model.transduction_)
    assert_allclose(model.predict_mass(X).mass, model.masses_.mass, atol=1e-6)
    assert model.score(X + 0.1, TRUTH) > 0.96
    sure = model.masses_.pignistic().max(axis=1)
    assert sure[model.transduction_ != TRUTH].mean() < sure.mean() - 0.1


NAMES = np.array(["ash", "elm", "oak"], object)[TRUTH]


@pytest.mark.parametrize(
    "y",
    [
        np.where(Y < 0, np.nan, Y),
        np.where(Y < 0, None, NAMES),
        np.where(Y < 0, -1, NAMES).tolist(),
        pd.Series(NAMES, dtype="category").where(Y >= 0),
        pd.Series(Y, dtype="Int64").where(Y >= 0),
        Masses.from_labels(np.where(Y < 0, None, NAMES)),
        da.from_array(Y, 400),
    ],
)
def test_every_way_to_say_that_there_is_no_label(y):
    model = fit(y=y)
    assert len(model.classes_) == 3
    assert_allclose(model.masses_.mass, fit().masses_.mass, atol=1e-6)


def test_neighbours_choose_within_a_set_and_outweigh_a_doubt():
    labels = [{...: 1} if own < 0 else {int(own): 1} for own in Y]
    first, second = np.setdiff1d(np.argsort(cdist(X, [[0, 0, 0]])[:, 0])[:4], FEW)[:2]
    labels[first], labels[second] = {(0, 1): 1}, {2: 0.2, ...: 0.8}
    belief = fit(y=Masses.from_dict(labels, 3)).masses_.belief()
    assert belief[first, 2] == 0
    assert belief[first, 0] > 0.9
    assert 0.2 <= belief[second, 2] < belief[second, 0]


def test_what_no_label_reaches_is_ignorant_and_is_suggested():
    with pytest.warns(UserWarning, match="No path leads from a label to 100 "):
        model = fit(np.vstack([X, X[:100] + 99]), np.append(Y, [-1] * 100))
    assert_array_equal(model.masses_.is_vacuous(), np.arange(1000) >= 900)
    assert model.suggest(1)[0] >= 900
    assert model.predict_mass([[0, 0, 0], [-50, 0, 0]]).mass_of(...).round(2).tolist() == [0, 1]


@pytest.mark.filterwarnings("ignore:No path")
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(("classes", "none"), [([0, 1, 2], -1), (["a", "b", "c"], None)])
def test_what_no_label_reaches_gets_no_class(classes, none, lazy, tmp_path):
    names, rows = np.array([*classes, none]), np.vstack([X, X[:100] + 99])
    expected = [*names[fit().transduction_], *[none] * 100]
    rows = da.from_array(rows, chunks=(300, -1)) if lazy else rows
    model = fit(rows, names[np.append(Y, [-1] * 100)])
    evdist.save(model, tmp_path / "model")
    for found in model.transduction_, evdist.load(tmp_path / "model").predict(rows):
        assert np.asarray(found).tolist() == expected
    assert model.predict([[101, 99, 99], [np.pi, 0, 0]]).tolist().count(none) == 1


def test_copies_share_a_label_and_rows_with_nothing_take_no_part():
    rows = np.vstack([np.full((2, 3), np.nan), np.repeat(X, 20, axis=0)])
    y = np.append([-1, -1], np.where(np.arange(18_000) % 20 == 7, np.repeat(Y, 20), -1))
    model, plain = fit(rows, y, missing="ignore"), fit()
    assert model.masses_[:2].is_vacuous().all()
    assert_allclose(model.masses_[2:].mass, np.repeat(plain.masses_.mass, 20, axis=0), atol=1e-6)
    assert_array_equal(model.suggest(5), 2 + 20 * plain.suggest(5))


def test_graphs_and_dissimilarities_give_the_same():
    expected, graph = fit().masses_.mass, neighbor_graph(X, 20)
    assert_allclose(fit(graph).masses_.mass, expected, atol=1e-5)
    assert_allclose(
        fit(NeighborGraph(graph.indices, graph.distances)).masses_.mass, expected, 0, 1e-5
    )
    model = fit(cdist(X, X), metric="precomputed")
    assert_allclose(
        model.predict_mass(cdist(X + 0.1, X)).mass, fit().predict_mass(X + 0.1).mass, 0, 1e-5
    )


def test_walks_are_long_enough_in_few_dimensions(monkeypatch):
    points, truth = make_moons(6000, noise=0.07, random_state=0)
    ends = [points[:, 0].argmin(), points[:, 0].argmax()]
    assert accuracy(GraphClassifier(random_state=0), points, truth, ends) > 0.95
    with monkeypatch.context() as patch:
        patch.setattr(walks, "MOST_WORK", 0)
        assert accuracy(GraphClassifier(random_state=0), points, truth, ends) < 0.9
    line = np.arange(15_000.0)[:, None]
    found = fit(line, np.select([line == 0, line == 99], [0, 1], -1)[:, 0], n_neighbors=4)
    assert (found.transduction_[:600] == (np.arange(600) > 55)).mean() > 0.97
    assert not found.masses_.is_vacuous().any()


def test_many_classes_keep_the_likeliest():
    points, truth = make_blobs(3000, 8, centers=150, random_state=0)
    model = fit(points, only(truth, some_of_each(truth, 1, np.random.default_rng(0))))
    assert np.mean(model.transduction_ == truth) > 0.99
    assert (model.masses_.mass > 0).sum(axis=1).max() <= kernels.MOST_ENTRIES + 1


@pytest.mark.parametrize("shared_values", [0, 2**24])
def test_a_condensed_graph_does_as_well_in_any_chunks(in_blocks, monkeypatch, shared_values):
    monkeypatch.setattr(gather, "SHARED_VALUES", shared_values)
    monkeypatch.setattr(driver, "RESOLUTION", 32)
    model = fit()
    assert len(model._survey.volumes) < len(X) / 3
    assert np.mean(model.transduction_ == TRUTH) > 0.97
    lazy = fit(da.from_array(X, (333, 3)), da.from_array(Y, 250))
    assert isinstance(lazy.transduction_, da.Array)
    assert_allclose(lazy.masses_.mass, model.masses_.mass, atol=1e-6)
    assert_array_equal(lazy.suggest(6), model.suggest(6))


def test_suggested_labels_beat_random_ones():
    (points, truth), gains = load_digits(return_X_y=True), []
    for generator in map(np.random.default_rng, range(3)):
        first, model = some_of_each(truth, 1, generator), GraphClassifier(random_state=0)
        asked = pickle.loads(pickle.dumps(model.fit(points, only(truth, first)))).suggest(20)
        assert len({*first, *asked}) == 30
        more = asked, generator.choice(len(truth), 20, replace=False)
        gains.append(np.subtract(*(accuracy(model, points, truth, [*first, *own]) for own in more)))
    assert min(gains) > 0


@pytest.mark.filterwarnings("ignore:No path")
def test_five_labels_a_class_on_the_real_sets(shared):
    shared("data/labelled.npz"), shared("data/banking.npz")
    found = []
    for name in real_sets.NAMES:
        points, truth = real_sets.labelled(name)
        graph, model = neighbor_graph(points, 15, random_state=0), GraphClassifier(random_state=0)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("evdist.neighbors.nodes.MANY_COPIES", 1)
            for generator in map(np.random.default_rng, range(3)):
                found.append(accuracy(model, graph, truth, some_of_each(truth, 5, generator)))
    assert np.mean(found) > 0.81


def test_errors_name_their_cause():
    with pytest.raises(ValueError, match="y has no label"):
        fit(y=np.full(900, -1))
    with pytest.raises(ValueError, match="only one class: −1"):
        fit(y=np.where(TRUTH == 0, 1, -1))
    with pytest.raises(ValueError, match="No label in y says anything"):
        fit(y=Masses.vacuous(3, n_rows=900))
    with pytest.raises(NotFittedError):
        GraphClassifier().suggest()
    with pytest.raises(ValueError, match="up to 891 objects"):
        fit().suggest(892)
    with pytest.raises(ValueError, match="positive integer"):
        fit().suggest(0)
    assert set(fit().suggest(891)) == set(np.flatnonzero(Y < 0))


def test_many_classes_get_the_labels_of_walks_that_go_everywhere(monkeypatch):
    X, truth = make_blobs(4000, 8, centers=100, cluster_std=2.5, random_state=0)
    y = np.where(np.arange(len(X)) < 400, truth, -1)
    near = GraphClassifier(random_state=0).fit(X, y)
    monkeypatch.setattr(walks, "FEW_CLASSES", 100)
    everywhere = GraphClassifier(random_state=0).fit(X, y)
    assert np.mean(near.transduction_ == everywhere.transduction_) > 0.98
    assert np.abs(near.masses_.pignistic() - everywhere.masses_.pignistic()).sum(1).mean() < 0.1


def test_thousands_of_classes_need_no_table_of_them_all():
    X, truth = make_blobs(18_000, 8, centers=3000, cluster_std=0.3, shuffle=False, random_state=0)
    with dask.config.set({"evdist.array-limit": "100 MiB"}):
        model = GraphClassifier(5).fit(X, np.where(np.arange(len(X)) % 6, -1, truth))
    assert np.mean(model.transduction_ == truth) > 0.99
