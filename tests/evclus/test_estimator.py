import pickle
import warnings
from functools import partial

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score as ari

import evdist
from evdist import EVCLUS, CredalPartition
from tests.helpers import holds_on_most_seeds


@pytest.fixture(params=["pool", "general"])
def fit(request, blobs, sampled):
    """Fit the same 240 points along either path."""
    X, _ = blobs(240)
    D, J = sampled(X, 60)

    def run(**options):
        options = {"n_clusters": 3, "random_state": 0, "n_init": 2, **options}
        if request.param == "pool":
            return EVCLUS(**options).fit(X)
        return EVCLUS(metric="precomputed", **options).fit(D, partners=J)

    return run


@pytest.mark.parametrize(
    ("focal_sets", "count"),
    [("pairs", 8), ("full", 8), ("informative", 8), ([[0, 1]], 6), (np.eye(3, dtype=bool), 4)],
)
def test_focal_sets(focal_sets, count, fit, blobs):
    model = fit(focal_sets=focal_sets)
    assert model.focal_sets_.shape == (count, 3)
    assert ari(blobs(240)[1], model.labels_) == 1
    assert model.partition_.mass.min() >= 0
    np.testing.assert_allclose(model.partition_.mass.sum(axis=1), 1)


def test_informative_pairs_join_neighbours_and_lower_the_stress():
    generator = np.random.default_rng(0)
    places = np.arange(6)[:, None] * 4.0
    X = places[generator.integers(6, size=600)] + generator.normal(size=(600, 1))
    simple = EVCLUS(6, random_state=0).fit(X)
    model = EVCLUS(6, focal_sets="informative", random_state=0).fit(X)
    along = model.focal_sets_[7:-1][:, model.predict(places)]
    assert sorted(np.flatnonzero(pair).tolist() for pair in along) == [[k, k + 1] for k in range(5)]
    assert model.stress_ < simple.stress_


def test_given_starting_masses(fit, blobs):
    labels = blobs(240)[1]
    with pytest.raises(ValueError, match="n_init=2 needs random starts"):
        fit(init=CredalPartition.from_labels(labels), n_init=2)
    fit = partial(fit, n_init="auto")
    np.testing.assert_array_equal(
        fit(init=(default := fit()).partition_.mass).labels_, default.labels_
    )
    fit = partial(fit, focal_sets="simple")
    model = fit(init=CredalPartition.from_labels(labels))
    np.testing.assert_array_equal(model.labels_, labels)
    for init in (model.partition_.mass, da.from_array(model.partition_.mass, (100, 5))):
        again = fit(init=init)
        assert again.n_iter_ <= 2 < model.n_iter_
        np.testing.assert_array_equal(again.labels_, labels)
        assert isinstance(again.labels_, np.ndarray)
    assert fit(init=model.partition_, focal_sets="full").stress_ < model.stress_


def test_restarts_keep_the_least_stress(fit):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        last = [fit(n_clusters=5, max_iter=2, n_init=n).stress_history_[-1] for n in (1, 3, 12)]
    assert last[0] >= last[1] >= last[2] < last[0]


def test_too_few_partners_draw_a_warning(blobs, sampled):
    X, _ = blobs(100)
    with pytest.warns(ConvergenceWarning, match="3 partners .* too few .* at least 4"):
        EVCLUS(3, n_partners=3, d0=20).fit(X)
    D, J = sampled(X, 11)
    with pytest.warns(ConvergenceWarning, match="11 partners .* too few .* at least 12"):
        EVCLUS(3, metric="precomputed", d0=20, n_init=1).fit(D, partners=J)


def unshared(a, b):
    return len(set(a) ^ set(b))


@pytest.mark.parametrize("kind", ["vectors", "strings", "square", "sampled"])
def test_saved_and_pickled_models_predict_the_same(kind, blobs, sampled, tmp_path):
    (X, _), options, supplied = blobs(150), {}, {}
    metric = "euclidean" if kind == "vectors" else "precomputed"
    if kind == "strings":
        X, metric = ["table", "cable", "string", "spring", "moon", "mono"] * 20, unshared
        supplied = {"metric": unshared}
    elif kind == "square":
        X = cdist(X, X)
    elif kind == "sampled":
        D, J = sampled(X, 20)
        X, options = da.from_array(D, (80, 20)), {"partners": J}
    model = EVCLUS(3, metric=metric, n_init=1, random_state=0).fit(X, **options)
    evdist.save(model, tmp_path / "model")
    copies = [evdist.load(tmp_path / "model", **supplied), pickle.loads(pickle.dumps(model))]
    for copy in copies:
        np.testing.assert_array_equal(copy.predict_mass(X, **options).mass, model.partition_.mass)
        assert copy.stress_ == model.stress_


def test_on_a_cluster(client, blobs, sampled):
    X, _ = blobs(3000)
    D, J = sampled(X, 20)
    pool = EVCLUS(3, n_init=1, random_state=0)
    general = EVCLUS(3, metric="precomputed", n_init=1, random_state=0)
    with dask.config.set(scheduler="threads"):
        expected = pool.fit(X).partition_.mass, general.fit(D, partners=J).partition_.mass
    pool.fit(da.from_array(X, (1000, 3)))
    general.fit(da.from_array(D, (1000, 20)), partners=da.from_array(J, (700, 20)))
    np.testing.assert_allclose(pool.partition_.mass, expected[0], atol=1e-6)
    np.testing.assert_allclose(general.partition_.mass, expected[1], atol=1e-6)
    pickled = pickle.dumps(general)
    assert b"distributed" not in pickled
    for model, new in ((general, D), (pickle.loads(pickled), da.from_array(D, (1000, 20)))):
        np.testing.assert_allclose(model.predict_mass(new, partners=J).mass, expected[1], atol=1e-6)

    words = da.from_array(np.array(["table", "cable", "string", "spring"] * 10), 15)
    model = EVCLUS(2, metric=lambda a, b: len(set(a) ^ set(b)), random_state=0).fit(words)
    assert ari(model.labels_.compute(), [0, 0, 1, 1] * 10) == 1


POINTS = np.arange(20.0).reshape(10, 2)
SQUARE = cdist(POINTS, POINTS)
NEXT = (np.arange(10)[:, None] + [1, 2, 3]) % 10


def with_value(array, value):
    array = array.copy()
    array[7, 1] = value
    return array


@pytest.mark.parametrize(
    ("value", "message"), [(-1, "cannot be negative, but one .* is -1"), (np.nan, "NaN among")]
)
@pytest.mark.filterwarnings("ignore:.* too few")
def test_bad_dissimilarities_are_named_in_every_input(value, message):
    bad, model = with_value(SQUARE, value), EVCLUS(2, metric="precomputed")
    for X in (bad, da.from_array(bad, 4), scipy.sparse.csr_array(bad)):
        with pytest.raises(ValueError, match=message):
            model.fit(X)
    with pytest.raises(ValueError, match=message):
        model.fit(da.from_array(bad[:, :3], 4), partners=NEXT)
    with pytest.raises(ValueError, match=message):
        EVCLUS(2, metric=lambda a, b: bad[a, b]).fit(list(range(10)))
    with pytest.raises(ValueError, match=message):
        model.fit(SQUARE).predict(bad)


@pytest.mark.parametrize(
    ("X", "partners", "options", "message"),
    [
        (SQUARE[:, :3], with_value(NEXT, 10), {}, "partners holds 10, which is out of range"),
        (SQUARE[:, :3], with_value(NEXT, -1), {}, "partners holds -1, which is out of range"),
        (SQUARE[:, :3], NEXT / 1, {}, "as integers; got float64"),
        (SQUARE[:, :4], NEXT, {}, r"one shape, but have \(10, 4\) and \(10, 3\)"),
        (SQUARE[:9, :3], NEXT, {}, r"one shape, but have \(9, 3\) and \(10, 3\)"),
        (SQUARE[:, :3], None, {}, "must be square"),
        (scipy.sparse.csr_array(SQUARE[:, :3]), None, {}, "a column for each of the 10 objects"),
        (scipy.sparse.csr_array(SQUARE), NEXT, {}, "leave out partners"),
        (scipy.sparse.eye_array(10), None, {}, "no dissimilarity between two different"),
        (0 * SQUARE, None, {}, "are zero"),
        (0 * SQUARE[:, :3], NEXT, {"d0": 1}, "are zero"),
        (0 * POINTS, None, {"metric": "euclidean"}, "are zero"),
        (POINTS - POINTS[0], None, {"metric": "correlation"}, "'correlation' gives NaN"),
        (POINTS, NEXT, {"metric": "euclidean"}, "partners needs metric='precomputed'"),
        (SQUARE[:, :3], NEXT, {"d0": 1e12}, "so far above the dissimilarities"),
        (SQUARE, None, {"n_clusters": 11}, "10 sample.* needs at least 11"),
        (SQUARE, None, {"init": np.ones((10, 3))}, "a column for each of the 4 focal sets"),
        (SQUARE, None, {"init": np.eye(4)}, "masses for 10 objects and 2 clusters"),
        (np.eye(20), None, {"n_clusters": 11, "focal_sets": "full"}, "at most 1,024 focal sets"),
    ],
)
@pytest.mark.filterwarnings("ignore:.* too few")
def test_bad_input_is_named_and_loses_nothing(X, partners, options, message):
    model = EVCLUS(2, metric="precomputed", random_state=0).fit(SQUARE)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(X, partners=partners)
    np.testing.assert_array_equal(
        model.set_params(metric="precomputed").predict(SQUARE), model.labels_
    )


def test_new_objects_must_match_the_fit():
    model = EVCLUS(2, metric="precomputed").fit(SQUARE)
    with pytest.raises(ValueError, match="expecting 10 features"):
        model.predict(SQUARE[:, :9])
    with pytest.raises(ValueError, match="fitted on a full matrix"):
        model.predict(SQUARE[:, :3], partners=NEXT)
    frame = pd.DataFrame({"word": list("aabb"), "size": [1, 1, 2, 2]})
    model = EVCLUS(2, metric=lambda a, b: (a != b).sum()).fit(frame)
    with pytest.raises(ValueError, match="another order"):
        model.predict(frame[["size", "word"]])


@pytest.mark.filterwarnings("ignore:.* too few")
def test_sizes_are_refused_before_they_are_allocated():
    with pytest.raises(ValueError, match="all pairs of 100,000 objects would take"):
        EVCLUS(n_partners="all").fit(np.zeros((100_000, 1)))
    with (
        dask.config.set({"evdist.array-limit": 100}),
        pytest.raises(ValueError, match="every worker"),
    ):
        EVCLUS(2, metric="precomputed").fit(SQUARE[:, :3], partners=NEXT)


@pytest.mark.parametrize("angles", [False, True])
@pytest.mark.parametrize("n_columns", [2, 3])
def test_a_cloud_that_is_bent_into_a_shell_is_told_from_clusters(n_columns, angles):
    def warns(rows, seed):
        matrix = cdist(rows, rows, "cosine")
        matrix = np.arccos((1 - matrix).clip(-1, 1)) if angles else matrix
        with warnings.catch_warnings(record=True, action="always") as said:
            EVCLUS(3, metric="precomputed", n_init=1, max_iter=30, random_state=seed).fit(matrix)
        return any("Found no structure" in str(own.message) for own in said)

    def holds(seed):
        cloud = np.random.default_rng(seed).normal(size=(200, n_columns))
        directions = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 1]])[np.arange(200) % 3, :n_columns]
        return warns(cloud, seed) and not warns(directions + 0.05 * cloud, seed)

    assert holds_on_most_seeds(holds)
