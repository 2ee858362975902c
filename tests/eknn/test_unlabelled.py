import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

import evdist
from benchmarks.bench_labels import some_of_each
from evdist import EKNNClassifier, ENNClassifier, Masses
from evdist.metrics import label_issues
from evdist.neighbors import NeighborIndex, neighbor_graph

X, Y = load_digits(return_X_y=True)
X = X + np.random.default_rng(0).normal(0, 0.01, X.shape)  # so that no distances tie
FEW = np.sort(some_of_each(Y, 5, np.random.default_rng(0)))
PARTLY = Masses.from_labels(np.where(np.isin(range(len(Y)), FEW), Y, None))


@pytest.mark.parametrize("kind", [EKNNClassifier, ENNClassifier])
def test_unlabelled_rows_change_nothing(kind):
    model, alone = kind(random_state=0).fit(X, PARTLY), kind(random_state=0).fit(X[FEW], Y[FEW])
    assert model.score(X, Y) > 0.7
    if kind is EKNNClassifier:
        assert_allclose(model.predict_mass(X).mass, alone.predict_mass(X).mass, atol=1e-9)
    assert model.score(X, Y) == pytest.approx(alone.score(X, Y), abs=0.01)


@pytest.mark.filterwarnings("ignore:.* have no label")
@pytest.mark.parametrize("copies", [1, 2])
def test_nor_with_dissimilarities_graphs_or_copies(copies, tmp_path):
    rows, y = np.tile(X[:400], (copies, 1)), np.where(np.arange(400 * copies) % 400 < 60, 1, np.nan)
    y = Masses.from_labels(y * np.tile(Y[:400], copies))
    expected = EKNNClassifier().fit(X[:60], Y[:60]).predict_mass(X[400:]).mass
    model = EKNNClassifier(metric="precomputed").fit(cdist(rows, rows), y)
    assert_allclose(model.predict_mass(cdist(X[400:], rows)).mass, expected, atol=1e-6)
    evdist.save(EKNNClassifier().fit(rows, y), tmp_path)
    model, index = evdist.load(tmp_path), NeighborIndex(rows, 400)
    assert_allclose(model.predict_mass(X[400:]).mass, expected, atol=1e-6)
    near = index.query(X[400:], 10)
    assert_array_equal(
        model.predict_mass(near).is_vacuous(), (near.indices % 400 >= 60).all(axis=1)
    )
    if copies == 1:
        assert_allclose(model.predict_mass(index.query(X[400:], 400)).mass, expected, atol=1e-6)


def test_fewer_labels_than_neighbours_and_a_given_graph():
    y = Masses.from_labels([0, 1, 2] + [None] * 97)
    assert_array_equal(EKNNClassifier().fit(X[:100], y).predict(X[:3]), [0, 1, 2])
    with pytest.warns(UserWarning, match="97 objects have no label"):
        EKNNClassifier().fit(neighbor_graph(X[:100], 10), y)
    with pytest.warns(UserWarning, match="97 objects have no label"):
        EKNNClassifier().fit(X[:100], y).predict(neighbor_graph(X[:100], 10))


def test_a_mark_that_is_taken_as_a_class_warns():
    marked = np.where(np.arange(len(Y)) < 100, Y, -1)
    for model, y in [
        (EKNNClassifier(), marked),
        (evdist.GraphClassifier(), marked.astype(np.uint8)),
        (evdist.GraphClassifier(), Masses.from_labels(marked)),
        (evdist.Calibrated(evdist.ECM(10).fit(X)), marked),
    ]:
        with pytest.warns(UserWarning, match="Most of y is (-1|255)"):
            model.fit(X, y)
    assert evdist.GraphClassifier().fit(X, marked).score(X, marked) == 1


def test_label_issues_take_holes():
    rows = np.where(np.eye(*X.shape), np.nan, X)
    rows[3] = np.nan
    found = label_issues(pd.DataFrame(rows, 2 * np.arange(len(X))), Y, missing="ignore")
    assert_array_equal(found["label"].sort_index(), np.delete(Y, 3))
    assert 6 not in found.index


def flipped(seed):
    generator = np.random.default_rng(seed)
    wrong = generator.random(len(Y)) < 0.05
    return wrong, (Y + wrong * generator.integers(1, 10, len(Y))) % 10


def test_label_issues_rank_flipped_labels_by_their_leave_one_out_conflict():
    wrong, y = flipped(0)
    table = label_issues(X, y)
    assert table["conflict"].is_monotonic_decreasing
    table, graph = table.sort_index(), neighbor_graph(X, 10)
    assert roc_auc_score(wrong, table["conflict"]) > 0.98
    assert np.mean((table["likelier"] == Y)[wrong]) > 0.9
    left_out = EKNNClassifier().fit(graph, y).predict_mass(graph)
    assert_allclose(table["conflict"], left_out.conflict(Masses.from_labels(y)), atol=1e-6)
    assert_array_equal(table["label"], y)


def test_label_issues_keep_the_index_and_skip_what_has_no_label():
    names = np.array(list("abcdefghij"), object)[flipped(1)[1]]
    table = pd.DataFrame(X).assign(y=np.where(np.arange(len(X)) % 5, names, None))
    table = pd.concat([table, table[:90]]).set_axis(np.arange(len(X) + 90) * 2)
    found = label_issues(table.drop(columns="y"), table.y).sort_index()
    assert found.index.equals(table.dropna().index)
    assert_array_equal(found["label"], table.y.dropna())
    assert_array_equal(found[-72:], found[:72])
    lazy = dd.from_pandas(table, 4)
    lazily = label_issues(lazy.drop(columns="y"), lazy.y).compute()
    assert lazily["conflict"].is_monotonic_decreasing
    assert_allclose(lazily["conflict"].sort_index(), found["conflict"], atol=1e-6)
