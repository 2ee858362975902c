import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given, settings
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.metrics import pairwise_distances

from evdist import EVCLUS
from evdist.pairwise.objects import METRICS
from tests.helpers import chunkings, nothing_computed


def fit(X, n_clusters=3, **options):
    return EVCLUS(n_clusters, random_state=0, **options).fit(X)


def test_protein_matches_r(shared, naive_stress):
    D = shared("data/protein_dissimilarities.csv", header=None).to_numpy()
    labels, reference = shared("data/protein_labels.csv").label, shared("reference/evclus.json")
    model = fit(D, 4, metric="precomputed", n_partners="all", d0=D.max())
    assert model.stress_ <= 0.00237
    assert model.stress_ == pytest.approx(naive_stress(model, D))
    assert ari(labels, model.labels_) >= 0.98
    assert model.focal_sets_.tolist() == reference["focal_sets"]
    # The stress is nearly flat along a turn of all the masses, which leaves conflicts as they are.
    disjoint = ~(model.focal_sets_ @ model.focal_sets_.T)
    ours, theirs = (
        m @ disjoint @ m.T for m in (model.partition_.mass, np.array(reference["mass"]))
    )
    assert np.abs(ours - theirs).mean() < 0.003  # a tenth of the error of either fit


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["fourclass", "s2", "digits", "heavy tails"])
def test_defaults_match_kmeans_with_few_outliers(name, shared):
    if name == "fourclass":
        X, labels = np.split(shared("data/fourclass.csv").to_numpy(), [2], axis=1)
    elif name == "s2":
        X, labels = shared("data/s2.csv"), shared("data/shapes.npz")["sipu_s2.labels"][0]
    elif name == "digits":
        X, labels = load_digits(return_X_y=True)
    else:
        generator = np.random.default_rng(0)
        centres, labels = 3 * generator.normal(size=(6, 8)), generator.integers(6, size=20_000)
        X = centres[labels] + generator.standard_t(3, (20_000, 8))
    labels, c = labels.ravel(), len(np.unique(labels))
    model, kmeans = fit(X, c), KMeans(c, n_init=10, random_state=0).fit(X)
    assert ari(labels, model.labels_) >= ari(labels, kmeans.labels_) - 0.03
    assert model.partition_.outliers().mean() <= 0.1


def test_the_gain_cures_outliers_and_changes_no_label(naive_stress):
    X = load_digits().data[:500]
    model = fit(X, 10)
    textbook = fit(X, 10, d0=model.d0_)
    assert (textbook.gain_, model.gain_ > 2) == (1, True)
    assert model.partition_.outliers().mean() < 0.06 < 0.3 < textbook.partition_.outliers().mean()
    np.testing.assert_array_equal(model.labels_, textbook.labels_)
    np.testing.assert_allclose(model.partition_.mass.sum(axis=1), 1)
    np.testing.assert_array_equal(model.predict_mass(X).mass, model.partition_.mass)
    assert model.stress_ == pytest.approx(naive_stress(model, cdist(X, X)))
    assert model.stress_ > textbook.stress_
    np.testing.assert_array_equal(model.shepard_[:, 0], textbook.shepard_[:, 0])


@pytest.mark.parametrize("c", [2, 3, 10])
def test_what_two_clusters_share_goes_to_their_pair(c):
    X = load_digits().data[:500]
    model, simple = fit(X, c), fit(X, c, focal_sets="simple")
    simple.gain_ = model.gain_
    before, after = simple.predict_mass(X), model.partition_
    np.testing.assert_array_equal(after.labels(), before.labels())
    np.testing.assert_allclose(after.pignistic(), before.pignistic(), atol=1e-12)
    second, first = np.sort(before.belief(), axis=1)[:, -2:].T
    status = after.to_frame()["status"]
    plain = (status != "outlier") & (before.mass_of(...) < 0.01)
    np.testing.assert_array_equal((status == "ambiguous")[plain], (second > first / 2)[plain])
    assert 0.1 < np.mean(status == "ambiguous") < 0.6


def test_true_noise_stays_outlying_with_a_warning(blobs):
    X, _ = blobs(400)
    X[:60] = np.random.default_rng(0).uniform(-1000, 1000, (60, 3))
    with pytest.warns(UserWarning, match="calls 15% of the objects outliers"):
        model = fit(X)
    np.testing.assert_array_equal(model.partition_.outliers(), np.arange(400) < 60)


def test_a_few_outliers_call_for_no_gain(blobs):
    X, _ = blobs(400)
    X[:20] = np.random.default_rng(0).uniform(-20, 30, (20, 3))
    assert fit(X).gain_ == 1


def test_a_d0_that_is_far_too_small_draws_a_warning(blobs):
    with pytest.warns(UserWarning, match="outliers.*use d0='auto'"):
        fit(blobs(100)[0], d0=0.01)


def test_a_remote_object_is_an_outlier_with_the_nearest_label(blobs):
    model = fit(blobs(300)[0])
    remote = model.predict_mass(1000 * np.eye(3))
    np.testing.assert_array_equal(remote.mass[:, 0], 1)
    np.testing.assert_array_equal(remote.labels(), model.predict(8 * np.eye(3)))


@pytest.mark.parametrize(("n_rows", "n_partners"), [(150, "all"), (150, 20), (2500, 30)])
def test_stress_and_diagram_describe_the_returned_masses(n_rows, n_partners, blobs, naive_stress):
    X, _ = blobs(n_rows)
    model = fit(X, n_partners=n_partners, n_init=1)
    pool = X[model.pool_]
    assert len(pool) == min(n_rows, 2000)
    assert model.stress_ == pytest.approx(naive_stress(model, cdist(pool, pool), rows=model.pool_))
    history, (delta, kappa) = model.stress_history_, model.shepard_.T
    assert len(history) == model.n_iter_
    assert (np.diff(history) <= 1e-12).all()
    plain = fit(X, n_partners=n_partners, n_init=1, d0=model.d0_)
    assert history[-1] == pytest.approx(plain.stress_, rel=0.05)
    assert ((kappa - delta) ** 2).sum() / (delta**2).sum() == pytest.approx(model.stress_, rel=0.1)


def test_few_partners_give_nearly_the_masses_of_all(blobs):
    X, new = blobs(400)[0], blobs(100, seed=1)[0]
    few, every = fit(X, n_partners=40), fit(X, n_partners="all")
    assert np.abs(few.predict_mass(new).mass - every.predict_mass(new).mass).mean() < 0.002


@pytest.mark.parametrize("n_partners", [20, "all"])
def test_every_input_gives_the_same_masses(n_partners, blobs, tmp_path):
    X, _ = blobs(120)
    D, expected = cdist(X, X), fit(X, n_partners=n_partners).partition_.mass
    inputs = [
        (D, "precomputed"),
        (pd.DataFrame(D), "precomputed"),
        (da.from_array(D, ((50, 0, 70), (1, 60, 59))), "precomputed"),
        (zarr.create_array(tmp_path / "D", data=D, chunks=(50, 7)), "precomputed"),
        (
            [tuple(row) for row in X],
            lambda a, b: sum((p - q) ** 2 for p, q in zip(a, b, strict=True)) ** 0.5,
        ),
        (X[:, :, None], lambda a, b: np.linalg.norm(a - b)),
        (da.from_array(X, (50, 3)), lambda a, b: np.linalg.norm(a - b)),
    ]
    for given_as, metric in inputs:
        model = fit(given_as, metric=metric, n_partners=n_partners)
        assert isinstance(model.labels_, da.Array) == isinstance(given_as, da.Array | zarr.Array)
        np.testing.assert_allclose(model.partition_.mass, expected, atol=1e-6)
        np.testing.assert_allclose(model.predict_mass(given_as[:9]).mass, expected[:9], atol=1e-6)


@pytest.mark.filterwarnings("ignore:EVCLUS calls", "ignore:Data was converted")
@pytest.mark.parametrize("metric", sorted(set(METRICS) - {"jensenshannon"}))
def test_named_metrics_are_those_of_scikit_learn(metric):
    X = np.random.default_rng(0).random((40, 2 if metric == "haversine" else 12))
    X = X.round() if metric in ("dice", "hamming", "jaccard") else X
    D = pairwise_distances(X, metric=metric)
    model, expected = fit(X, metric=metric), fit(D, metric="precomputed")
    assert (model.d0_, model.stress_) == pytest.approx((expected.d0_, expected.stress_), rel=1e-3)


def test_strings_keep_their_index_and_are_measured_sparingly():
    generator, calls = np.random.default_rng(0), [0]
    labels = generator.integers(3, size=3000)
    words = ["".join(generator.choice(list(["abcx", "defx", "ghix"][k]), 6)) for k in labels]
    series = pd.Series(words, index=np.arange(3000) + 7)

    def unshared(a, b):
        calls[0] += 1
        return len(set(a) ^ set(b))

    model = fit(dd.from_pandas(series, npartitions=3), metric=unshared, n_partners=20)
    frame = model.partition_.to_frame().compute()
    assert frame.index.equals(series.index)
    assert ari(labels, frame.label) > 0.95
    assert ari(frame.label, model.labels_.compute()) == 1
    assert calls[0] <= 500**2 + 3000 * 20


def test_a_filtered_frame_keeps_its_rows(blobs):
    X, labels = blobs(300)
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abc")).assign(row=range(300)), 3)
    kept = frame[frame.row >= 150][list("abc")]
    found = fit(kept).predict_mass(kept).to_frame().compute()
    assert found.index.tolist() == list(range(150, 300))
    assert ari(labels[150:], found.label) == 1


@settings(max_examples=8)
@given(chunks=chunkings(600))
def test_chunks_change_nothing(chunks, blobs):
    X, _ = blobs(600)
    model = fit(da.from_array(X, (chunks, 3)), n_init=1)
    with nothing_computed():
        labels = model.predict(da.from_array(X, (chunks, 3)))
    assert labels.chunks == model.labels_.chunks == (chunks,)
    expected = fit(X, n_init=1)
    np.testing.assert_allclose(model.partition_.mass, expected.partition_.mass, atol=1e-10)
    np.testing.assert_array_equal(labels, expected.labels_)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_units_change_nothing(unit, blobs):
    X, _ = blobs(200)
    np.testing.assert_allclose(fit(X * unit).partition_.mass, fit(X).partition_.mass, atol=1e-4)


@pytest.mark.parametrize("n_partners", [10, "all"])
def test_duplicates_get_equal_masses(n_partners):
    labels = np.repeat([0, 1, 2], [90, 5, 5])
    model = fit(np.eye(3)[labels], n_partners=n_partners)
    assert ari(labels, model.labels_) == 1
    assert len(np.unique(model.partition_.mass.round(9), axis=0)) == 3


def test_asymmetric_and_infinite_dissimilarities(blobs, naive_stress):
    X, labels = blobs(200)
    D = cdist(X, X) * np.random.default_rng(0).uniform(0.6, 1.4, (200, 200))
    D[D > 17] = np.inf
    model = fit(D, metric="precomputed")
    assert ari(labels, model.labels_) == 1
    assert model.stress_ == pytest.approx(naive_stress(model, D))


def test_the_fit_reads_lazy_rows_once(blobs):
    reads = []

    def counted(block):
        reads.append(len(block))
        return block

    rows = da.from_array(blobs(9000)[0], (3000, 3)).map_blocks(counted, meta=np.eye(0))
    with dask.config.set(scheduler="synchronous"):
        EVCLUS(3, n_init=1, random_state=0).fit(rows)
    assert sum(reads) == 9000
