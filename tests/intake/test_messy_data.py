"""Repeated rows, wild values and identifiers give the clean table's result, or a message."""

import pickle
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import adjusted_rand_score

import evdist
from evdist import EVCLUS, FCM, EKNNClassifier, EKNNClus, Masses
from evdist.blocks.core import Blocks
from evdist.blocks.repeats import find_repeats
from evdist.neighbors import NeighborIndex, neighbor_graph
from tests import fits
from tests.fits import ON_ROWS
from tests.helpers import chunkings

X, Y = make_blobs(3000, centers=[[0, 0], [12, 0], [0, 12]], random_state=0)
# Each of 600 rows one to four times, with the first copies in their order.
COPIES = np.r_[:600, np.random.default_rng(0).permutation(np.repeat(range(600), np.r_[:600] % 4))]


def default(name):
    if name == "LinearEvidence":
        return evdist.LinearEvidence(([[0, 0], [1, 0], [0, 1]], [0, -6, -6]))
    model = (
        evdist.ENNClassifier(network="rbf")
        if "rbf" in name
        else getattr(evdist, name.split("-")[0])()
    )
    model = evdist.EVCLUS(hidden_layers=(16,)) if "network" in name else model
    known = model.get_params()
    return model.set_params(
        **{k: v for k, v in [("n_clusters", 3), ("random_state", 0)] if k in known}
    )


@given(st.lists(st.sampled_from([0.0, -0.0, 1.0, 2.0]), min_size=60, max_size=60), chunkings(20))
def test_repeats_are_those_that_pandas_finds(numbers, lengths):
    table = pd.DataFrame(np.reshape(numbers, (20, 3)))
    values, labels = (Blocks.from_memory(table[own].to_numpy(), lengths) for own in ([0, 1], [2]))
    repeats, copies = find_repeats(values, labels), table.groupby([0, 1, 2], sort=False)
    assert_array_equal(repeats.of(values).compute(), table.drop_duplicates()[[0, 1]])
    assert_array_equal(repeats.places.compute(), copies.ngroup())
    counts = copies[0].transform("size")
    most = counts.groupby([table[0], table[1]]).transform("max")
    assert_allclose(repeats.shares.compute(), counts / most)


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
@pytest.mark.parametrize("chunks", [None, 250])
def test_repeated_rows_are_clustered_once(metric, chunks):
    def given(rows, others):
        values = cdist(rows, others) if metric == "precomputed" else rows
        return da.from_array(values, (chunks, -1)) if chunks else values

    once, many = X[:600], X[COPIES]
    expected, found = (
        EKNNClus(metric=metric, random_state=0).fit(given(rows, rows)) for rows in (once, many)
    )
    assert found.n_clusters_ == 3
    assert_allclose(found.partition_.plausibility(), expected.partition_.plausibility()[COPIES])
    assert_allclose(
        pickle.loads(pickle.dumps(found)).predict_mass(given(X[600:700], many)).plausibility(),
        expected.predict_mass(given(X[600:700], once)).plausibility(),
    )


@pytest.mark.usefixtures("client")
def test_repeated_rows_on_a_cluster_keep_their_index(monkeypatch, tmp_path):
    import dask.dataframe as dd

    fits.shrink_blocks(monkeypatch)
    monkeypatch.setattr("evdist.blocks.gather.SHARED_VALUES", 0)
    frame = pd.DataFrame(X[COPIES], 7 * np.arange(len(COPIES)), ["a", "b"])
    expected = EKNNClus(30, init=Y[:600], random_state=0).fit(X[:600]).labels_[COPIES]
    for table in (frame, dd.from_pandas(frame, 4)):
        model = EKNNClus(30, init=Y[COPIES], random_state=0)
        model.fit(table, checkpoint=tmp_path / "checkpoint")
        found = model.partition_.compute().to_frame()
        pd.testing.assert_series_equal(found.label, pd.Series(expected, frame.index, name="label"))
    evdist.save(model, tmp_path / "model")
    graph = NeighborIndex(frame, 30).query(frame[:50])
    assert_array_equal(evdist.load(tmp_path / "model").predict(graph), expected[:50])


@pytest.mark.parametrize("soft", [False, True])
def test_repeated_rows_are_no_further_evidence(soft):
    images, digits = load_digits(return_X_y=True)
    if soft:
        digits = Masses.bayesian(0.8 * np.eye(10)[digits] + 0.02)
    rows = np.tile(np.arange(1000), 3)
    once = EKNNClassifier(random_state=0).fit(images[:1000], digits[:1000])
    thrice = EKNNClassifier(random_state=0).fit(images[rows], digits[rows])
    assert_allclose(thrice.gamma_, once.gamma_)
    assert_allclose(thrice.predict_proba(images[1000:]), once.predict_proba(images[1000:]))


def test_copies_with_other_labels_count_by_their_number():
    points = np.r_[np.zeros(10), 100 * np.arange(1, 6)][:, None]
    model = EKNNClassifier(2, alpha=0.9, gamma=1).fit(points, list("bbaaaaaaaaababa"))
    for_a, for_b = 0.9, 0.9 * 2 / 8
    expected = np.array([for_a * (1 - for_b), for_b * (1 - for_a), (1 - for_a) * (1 - for_b)])
    assert_allclose(model.predict_mass([[0]]).mass[0], expected / expected.sum())


@pytest.mark.parametrize("model", [EKNNClus(10), EKNNClassifier()])
def test_a_graph_of_repeated_rows_draws_a_warning(model):
    with pytest.warns(UserWarning, match="90% of the objects have a neighbour at distance 0"):
        model.fit(neighbor_graph(X[COPIES]), Y[COPIES])


@pytest.mark.parametrize("name", [name for name in ON_ROWS if name != "FCM"])
@pytest.mark.parametrize(("value", "dtype"), [(-3.4e38, "f4"), (-3.4e38, "f8"), (-9999, "f8")])
def test_wild_values_leave_the_other_rows_their_result(name, value, dtype):
    wild = X.astype(dtype)
    wild[:5] = value
    with warnings.catch_warnings(action="error"):
        model = default(name).fit(wild, Y)
    assert adjusted_rand_score(Y[5:], fits.labels(model, wild)[5:]) > 0.99


@pytest.mark.parametrize("sampled", [3000, 300])
def test_fuzzy_c_means_names_a_wild_value(sampled, monkeypatch):
    monkeypatch.setattr("evdist.cmeans.fitting.SAMPLE_ROWS", sampled)
    frame = pd.DataFrame(X.copy(), columns=["a", "b"])
    frame.loc[7, "b"] = -3.4e38
    with pytest.warns(UserWarning, match=r"|converged") as caught:
        FCM(3, random_state=0).fit(frame)
    assert "-3.4e+38 in column 'b'" in str(caught[0].message)


@pytest.mark.parametrize("name", [name for name in ON_ROWS[:-1] if name != "LinearEvidence"])
@pytest.mark.filterwarnings(fits.UNCONVERGED)
def test_an_identifier_is_named(name):
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "id": 10 * np.arange(len(X))})
    with pytest.warns(UserWarning, match="dominated by column 'id'.*Leave it out") as caught:
        default(name).fit(frame, Y)
    assert caught[0].filename == __file__


def test_haversine_refuses_degrees():
    places = pd.DataFrame(X[:200] + np.array([40, 0]), columns=["lat", "lon"])
    model = EVCLUS(3, metric="haversine", random_state=0)
    with pytest.raises(ValueError, match=r"column 'lat' holds .* np\.radians"):
        model.fit(places)
    assert adjusted_rand_score(Y[:200], model.fit(np.radians(places)).labels_) == 1


def test_an_identifier_beside_a_time_is_named():
    with pytest.warns(UserWarning, match="dominated by column 2 and column 3"):
        default("ECM").fit(np.column_stack([X, 10 * np.arange(3000), 7 * np.arange(3000)[::-1]]))


@pytest.mark.parametrize("n_rows", [2000, 8000])
def test_a_wide_column_is_named_though_its_values_alternate(n_rows):
    rows = np.random.default_rng(0).normal(size=(n_rows, 4))
    rows[1::2, 0] += 1000
    with pytest.warns(UserWarning, match="dominated by column 0"):
        default("ECM").fit(rows)


def test_rounded_and_rescaled_rows_draw_warnings():
    with pytest.warns(UserWarning, match=r"3,000 rows hold only \d+ distinct ones"):
        EKNNClus(init=Y).fit(X.round())
    # By default the counts shape the clusters, so there is nothing to warn of.
    assert adjusted_rand_score(Y, default("EKNNClus").fit_predict(X.round())) > 0.95
    with pytest.warns(UserWarning, match="neighbour at distance 0"):
        EKNNClus(metric="cosine").fit(np.vstack([X[:200], 2 * X[:200]]))


def test_a_distant_cluster_is_not_wild(recwarn):
    default("FCM").fit(np.vstack([X, X[:100] + 900]))
    assert not recwarn
