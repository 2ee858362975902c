"""What users of KMeans expect beyond ``fit``: the cosine, distances, scores and batches."""

import pickle

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

import evdist
from evdist import ECM, FCM
from tests.cmeans.naive import X, fitted, naive_masses
from tests.helpers import nothing_computed

pytestmark = pytest.mark.parametrize("method", [ECM, FCM])
STREAM, CLASSES = make_blobs(20_000, 5, centers=6, random_state=3)


def test_distances_probabilities_and_the_score(method, each_path):
    model, weights = method(4, random_state=0).fit(X[:200]), np.arange(300.0)
    mass, costs = naive_masses(X, *fitted(model))
    plausibility, terms = mass @ model.focal_sets_, (mass**model.beta_ * costs).sum(axis=1)
    expected = (
        cdist(X, model.cluster_centers_),
        plausibility / plausibility.sum(axis=1, keepdims=True),
        -terms.sum(),
        -weights @ terms,
    )
    for data in (X, da.from_array(X, ((0, 1, 299), 2))):
        with nothing_computed():
            found = [model.transform(data), model.predict_proba(data), model.score(data)]
            found.append(model.score(data, sample_weight=weights))
        assert {dask.is_dask_collection(answer) for answer in found} == {data is not X}
        for ours, theirs in zip(dask.compute(*found), expected, strict=True):
            assert_allclose(ours, theirs, atol=1e-9)


def test_the_cosine_reads_directions_only(method):
    lengths = 10.0 ** np.random.default_rng(0).uniform(-200, 200, (300, 1))
    expected = method(4, random_state=0).fit(normalize(X))
    for data in (X * lengths, da.from_array(X, 70)):
        model = method(4, metric="cosine", random_state=0).fit(data)
        assert_allclose(model.partition_.mass, expected.partition_.mass, atol=1e-9)
        assert_allclose(model.transform(X * 3), expected.transform(normalize(X)))


def test_a_row_of_zeros_has_no_cosine(method):
    model, data = method(4, metric="cosine").fit(X), np.vstack([X, [0, 0, 0]])
    assert model.predict(data)[-1] == -1
    assert np.isnan(model.transform(data)[-1]).all()
    assert model.score(data) == pytest.approx(model.score(X))
    for call in (model.partial_fit, model.fit):
        assert np.flatnonzero(call(data).labels_ == -1).tolist() == [len(X)]


@pytest.mark.parametrize("order", [slice(None), np.argsort(CLASSES)], ids=["shuffled", "sorted"])
def test_batches_find_the_clusters_of_a_fit(method, order):
    model, whole = method(6, random_state=0), method(6, random_state=0).fit(STREAM)
    for batch in np.split(STREAM[order], 40):
        model.partial_fit(batch)
    assert_array_equal(model.labels_, model.predict(batch))
    assert adjusted_rand_score(whole.labels_, model.predict(STREAM)) > 0.99
    assert cdist(model.cluster_centers_, whole.cluster_centers_).min(axis=1).max() < 0.2


def test_batches_go_on_from_a_store_whose_size_is_bounded(method, tmp_path):
    model, sizes = method(6, random_state=0), []
    for number, batch in enumerate(np.split(np.tile(STREAM, (3, 1)), 12)):
        if number in (1, 7):
            evdist.save(model, tmp_path)
            loaded = evdist.load(tmp_path).partial_fit(da.from_array(batch, 999))
        model.partial_fit(batch)
        sizes.append(len(pickle.dumps(model)))
        if number in (1, 7):
            assert_allclose(loaded.cluster_centers_, model.cluster_centers_, atol=0.05)
            assert_allclose(loaded.delta_ or 0, model.delta_ or 0, rtol=0.1)
    assert max(sizes) < 1.1 * sizes[2]


@pytest.mark.parametrize("n_rows", [20, 300, len(STREAM)])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_stored_stream_holds_none_of_its_rows(method, n_rows, tmp_path):
    rows = np.vstack([STREAM[:n_rows], STREAM[:1] + 500])
    model = method(3, random_state=0).partial_fit(rows[:-1]).partial_fit(rows[-1:])
    evdist.save(model, tmp_path)
    for stored in pickle.dumps(model), pickle.dumps(evdist.load(tmp_path)):
        assert not any(row[:2].tobytes() in stored for row in rows[-400:-1])
        assert (rows[-1, :2].tobytes() in stored) == (rows[-1] in model.cluster_centers_)
    assert len(pickle.dumps(model)) < 10_000 + rows.nbytes / 4


def test_a_loaded_stream_still_finds_a_new_cluster(method):
    X, y = make_blobs(6000, centers=[[0, 0], [9, 0], [0, 9]], shuffle=False, random_state=0)
    model = method(3, random_state=0)
    for batch in np.split(X, 6):
        model = pickle.loads(pickle.dumps(model.partial_fit(batch)))
    assert adjusted_rand_score(y, model.predict(X)) > 0.99


def test_batches_after_a_fit_move_its_prototypes_as_running_means(method):
    model = method(6, random_state=0).fit(STREAM[:15_000])
    before = model.cluster_centers_
    moved = model.partial_fit(STREAM[15_000:] + 0.2).cluster_centers_ - before
    assert moved.mean() == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize(
    ("batch", "changes", "message"),
    [
        (pd.DataFrame(X, columns=list("abd")), {}, r"lacks \['c'\]"),
        (X[:, :2], {}, "2 features"),
        (X * np.nan, {}, "NaN"),
        (X, {"n_clusters": 5}, "n_clusters is now 5"),
        (X, {"metric": "cosine"}, "metric is now 'cosine'"),
    ],
)
def test_a_refused_batch_leaves_the_model_as_it_was(method, batch, changes, message):
    model = method(4).partial_fit(pd.DataFrame(X, columns=list("abc"))).set_params(**changes)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(batch)
    assert pickle.dumps(model) == before


def test_the_parameters_of_the_masses_cannot_change_between_batches(method):
    for changes in ({"delta": 2.0}, {"beta": 3}):
        with pytest.raises(ValueError, match="is now"):
            method(4).fit(X).set_params(**changes).partial_fit(X)
