"""Ordinary input on which a method could be sure of a wrong answer."""

import warnings
from functools import cache

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_digits, make_blobs
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import cosine_similarity, rbf_kernel
from sklearn.neighbors import kneighbors_graph

import evdist
from evdist import (
    ECM,
    EVCLUS,
    FCM,
    Calibrated,
    DensityClustering,
    EKNNClassifier,
    EKNNClus,
    ENNClassifier,
    EvidentialMixture,
    GraphClassifier,
    GraphClustering,
    LinearEvidence,
    TableEncoder,
)
from evdist.cli.scaling import scaling_of
from evdist.density import ClusterRules
from evdist.intake import read_table
from tests.helpers import holds_on_most_seeds

CENTERS = [[10, 10], [20, 10], [10, 20]]
X, Y = make_blobs(600, centers=CENTERS, random_state=0)
MODELS = {
    "ECM": ECM(3),
    "ECM-auto": ECM("auto"),
    "FCM": FCM(3),
    "EVCLUS": EVCLUS(3, n_init=1),
    "EVCLUS-network": EVCLUS(3, n_init=1, hidden_layers=(16,)),
    "mixture": EvidentialMixture(3),
    "mixture-auto": EvidentialMixture("auto"),
    "density": DensityClustering(),
    "EKNNClus": EKNNClus(),
    "GraphClustering": GraphClustering(),
    "EKNNClassifier": EKNNClassifier(),
    "ENNClassifier": ENNClassifier(),
    "ENNClassifier-rbf": ENNClassifier(network="rbf"),
    "GraphClassifier": GraphClassifier(),
    "LinearEvidence": LinearEvidence(LogisticRegression(max_iter=1000)),
}
CLUSTERERS = [name for name, model in MODELS.items() if not is_classifier(model)]
CLASSIFIERS = [name for name in MODELS if name not in CLUSTERERS]
WITH_METRIC = [
    name for name in MODELS if "metric" in MODELS[name].get_params() and name != "density"
]
WITH_MATRIX = [name for name in WITH_METRIC if name != "EVCLUS-network"]


def made(name, seed=0, **options):
    model = clone(MODELS[name])
    seeded = name not in ("density", "LinearEvidence")
    return model.set_params(**options | {"random_state": seed} if seeded else options)


@cache
def fitted(name):
    return made(name, missing="ignore").fit(X, Y)


def few_blobs(seed, n_rows=300):
    return make_blobs(n_rows, centers=CENTERS, random_state=seed)


def finds_no_structure(model, *data, **more):
    with warnings.catch_warnings(record=True, action="always") as said:
        model.fit(*data, **more)
    return any("Found no structure" in str(own.message) for own in said)


def is_refused(reason, call, *data, **more):
    try:
        call(*data, **more)
    except ValueError as error:
        return reason in str(error)
    return False


def trusted(model, objects):
    masses = model.predict_mass(objects)
    if is_classifier(model):
        return masses.decide(reject=0.3, novelty=0.32) >= 0
    return (masses.to_frame().status == "sure").to_numpy()


def test_every_estimator_is_listed():
    public = {getattr(evdist, name) for name in evdist.__all__}
    fitting = {own for own in public if isinstance(own, type) and hasattr(own, "predict_mass")}
    assert fitting - {type(own) for own in MODELS.values()} == {Calibrated, evdist.Standardized}


@pytest.mark.parametrize("name", MODELS)
def test_an_empty_row_and_a_far_row_are_not_trusted(name):
    rows = np.array([CENTERS[0], [np.nan, np.nan], [-15, 10], [45, 45], [1e6, -1e6]])

    def holds(seed):
        model = made(name, seed, missing="ignore").fit(*few_blobs(seed))
        return trusted(model, rows).tolist() == [True, False, False, False, False]

    assert holds_on_most_seeds(holds)


@pytest.mark.parametrize("name", ["ECM-auto", "mixture-auto", "density"])
def test_nor_are_they_beside_a_single_cluster(name):
    def holds(seed):
        points, classes = few_blobs(seed, 600)
        model = made(name, seed, missing="ignore")
        warned = finds_no_structure(model, points[classes == 0])
        doubted = not trusted(model, np.array([[np.nan, np.nan], [35, 10]])).any()
        return warned and doubted and model.n_clusters_ == 1

    assert holds_on_most_seeds(holds)


@pytest.mark.parametrize("name", WITH_MATRIX)
@pytest.mark.parametrize("kernel", [cosine_similarity, rbf_kernel])
@pytest.mark.parametrize("lazy", [False, True])
def test_similarities_are_refused(name, kernel, lazy):
    def holds(seed):
        points, classes = few_blobs(seed, 120)
        matrix, model = kernel(points - points.mean(axis=0)), made(name, seed, metric="precomputed")
        matrix = da.from_array(matrix, 50) if lazy else matrix
        return is_refused("Turn similarities into distances", model.fit, matrix, classes)

    assert holds_on_most_seeds(holds)


@pytest.mark.parametrize("name", ["ECM", "FCM", "EVCLUS"])
@pytest.mark.parametrize("lazy", [False, True])
def test_similarities_of_fitted_objects_are_refused_at_prediction(name, lazy):
    def holds(seed):
        points, classes = few_blobs(seed, 120)
        model = made(name, seed, metric="precomputed").fit(cdist(points, points), classes)

        def predict(matrix):
            return np.asarray(model.predict(da.from_array(matrix, 50) if lazy else matrix))

        right = adjusted_rand_score(classes[:80], predict(cdist(points[:80], points))) > 0.95
        similarities = rbf_kernel(points[:80], points)
        return right and is_refused("Turn similarities into distances", predict, similarities)

    assert holds_on_most_seeds(holds)


@pytest.mark.parametrize("name", MODELS)
def test_data_with_no_structure_draws_a_warning(name):
    def warns(seed):
        generator = np.random.default_rng(seed)
        noise = generator.normal(size=(600, 3)), generator.integers(3, size=600)
        return finds_no_structure(made(name, seed), *noise)

    assert holds_on_most_seeds(warns)


@pytest.mark.parametrize("given", ["manhattan", "cosine", "matrix", "partners", "sparse"])
@pytest.mark.parametrize("gap", [0, 6])
def test_evclus_tells_one_cloud_from_clusters_by_any_dissimilarity(given, gap):
    def holds(seed):
        generator = np.random.default_rng(seed)
        points = generator.normal(4, 1, (300, 5)) + gap * np.eye(5)[np.arange(300) % 3]
        matrix, partners = cdist(points, points), generator.integers(300, size=(300, 30))
        objects = {
            "matrix": matrix,
            "partners": np.take_along_axis(matrix, partners, axis=1),
            "sparse": scipy.sparse.csr_array(matrix * (generator.random(matrix.shape) < 0.1)),
        }
        model = made("EVCLUS", seed, metric="precomputed" if given in objects else given)
        more = {"partners": partners} if given == "partners" else {}
        return finds_no_structure(model, objects.get(given, points), **more) == (gap == 0)

    assert holds_on_most_seeds(holds)


@pytest.mark.parametrize("n_columns", [2, 3])
@pytest.mark.parametrize("name", ["ECM", "FCM", "EVCLUS"])
def test_one_cloud_is_told_from_rays_by_the_cosine(name, n_columns):
    def holds(seed):
        generator, model = np.random.default_rng(seed), made(name, seed, metric="cosine")
        cloud, lengths = generator.normal(size=(300, n_columns)), generator.uniform(1, 9, (300, 1))
        directions = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 1]])[np.arange(300) % 3, :n_columns]
        rays = lengths * (directions + 0.05 * cloud)
        return finds_no_structure(model, cloud) and not finds_no_structure(model, rays)

    assert holds_on_most_seeds(holds)


@pytest.mark.parametrize("name", MODELS)
def test_clear_clusters_draw_none(name):
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", "scipy.optimize")  # of scikit-learn 1.6, by a later scipy
        assert adjusted_rand_score(Y, made(name).fit(X, Y).predict(X)) > 0.99


@pytest.mark.parametrize("name", ["ECM", "FCM", "EVCLUS"])
@pytest.mark.parametrize(("n_rows", "count"), [(2000, 2), (3000, 3), (8000, 2)])
def test_nor_do_clusters_whose_rows_take_turns(name, n_rows, count):
    rows = np.random.default_rng(0).normal(size=(n_rows, 4))
    rows += 8 * np.eye(4)[np.arange(n_rows) % count]
    assert not finds_no_structure(made(name, n_clusters=count), rows)


def neighbours_and_random_pairs(seed, n_near, n_random):
    points, classes = few_blobs(seed, 600)
    drawn = np.random.default_rng(seed).random((600, 600)) < n_random / 600
    listed = drawn | (kneighbors_graph(points, n_near).toarray() > 0)
    return scipy.sparse.csr_array(cdist(points, points) * listed), classes


@pytest.mark.parametrize("n_random", [0, 1, 3, 5])
def test_evclus_refuses_nearest_neighbours_with_few_other_pairs(n_random):
    def holds(seed):
        pairs = neighbours_and_random_pairs(seed, 30, n_random)[0]
        model = made("EVCLUS", seed, metric="precomputed")
        return is_refused("needs distant pairs too", model.fit, pairs)

    assert holds_on_most_seeds(holds)


def test_evclus_takes_nearest_neighbours_among_enough_random_pairs():
    def holds(seed):
        pairs, classes = neighbours_and_random_pairs(seed, 10, 30)
        labels = EVCLUS(3, metric="precomputed", random_state=seed).fit_predict(pairs)
        return adjusted_rand_score(classes, labels) > 0.99

    assert holds_on_most_seeds(holds)


def spiked(seed, share):
    points, classes = make_blobs(2000, centers=CENTERS, random_state=seed)
    points[: round(2000 * share), 0] = -9999
    return points, classes, points[:, 0] < -99


@pytest.mark.parametrize("share", [0.01, 0.03, 1 / 3])
@pytest.mark.parametrize("encoded", [False, True])
def test_a_code_for_missing_takes_no_cluster(share, encoded):
    def holds(seed):
        points, classes, coded = spiked(seed, share)
        model = evdist.make_pipeline(*[TableEncoder()] * encoded, ECM(3, random_state=seed))
        with pytest.warns(UserWarning, match="Many rows hold -9999 in column 'a'"):
            frame = model.fit(pd.DataFrame(points, columns=["a", "b"])).partition_.to_frame()
        right = adjusted_rand_score(classes[~coded], frame.label[~coded]) > 0.99
        # Given only b = 10, a row may be in either of two clusters.
        return right and not (frame.status[coded & (classes < 2)] == "sure").any()

    assert holds_on_most_seeds(holds)


@pytest.mark.parametrize("name", CLUSTERERS)
@pytest.mark.parametrize("lazy", [False, True])
def test_every_method_calls_such_rows_outliers(name, lazy, tmp_path):
    points, classes, coded = spiked(0, 0.2)
    with pytest.warns(UserWarning, match="Many rows hold -9999 in column 0"):
        model = made(name).fit(da.from_array(points, (300, 2)) if lazy else points)
    labels = np.asarray(model.labels_)
    assert adjusted_rand_score(np.where(coded, -1, classes), labels) > 0.99
    assert np.asarray(model.partition_.outliers())[coded].all()
    evdist.save(model, tmp_path)
    assert_array_equal(evdist.load(tmp_path).predict(points)[coded], -1)


@pytest.mark.parametrize("values", [[0, 0, 0, 1], [0, 0, 0, 9999], [1, 2, 3, 4, 5, 9]])
def test_flags_and_scales_are_no_codes(values):
    with warnings.catch_warnings(record=True, action="always") as said:
        labels = ECM(3, random_state=0).fit_predict(np.column_stack([X, np.resize(values, 600)]))
    assert labels.min() == 0
    assert not [own for own in said if "Many rows" in str(own.message)]


def documents(seed):
    """1,500 of 30 words in four topics, with shared words, and then 20 empty ones."""
    generator, topics = np.random.default_rng(seed), np.arange(1500) % 4
    groups = np.where(generator.random((1500, 30)) < 0.6, topics[:, None], 4)
    words = 400 * groups + generator.integers(400, size=(1500, 30))
    counts = np.ones(words.size), (np.repeat(np.arange(1500), 30), words.ravel())
    return TfidfTransformer().fit_transform(scipy.sparse.csr_array(counts, (1520, 2000))), topics


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_empty_documents_take_no_topic(metric):
    def holds(seed):
        rows, topics = documents(seed)
        labels = ECM(4, metric=metric, random_state=seed).fit_predict(rows)
        return adjusted_rand_score(topics, labels[:1500]) > 0.99 and (labels[1500:] == -1).all()

    assert holds_on_most_seeds(holds)


@pytest.mark.parametrize("name", WITH_METRIC)
@pytest.mark.parametrize("lazy", [False, True])
def test_a_row_with_no_direction_is_left_out(name, lazy):
    points = np.vstack([[0, 0], X[1:] - X.mean(axis=0)])
    model = made(name, metric="cosine").fit(da.from_array(points, (250, 2)) if lazy else points, Y)
    assert not trusted(model, points[:1]).any()
    assert is_classifier(model) or np.flatnonzero(np.asarray(model.labels_) < 0)[0] == 0


@pytest.mark.parametrize("n_clusters", [3, "auto"])
def test_a_mixture_finds_long_clusters_side_by_side(n_clusters):
    def holds(seed):
        classes, noise = np.arange(900) % 3, np.random.default_rng(seed).normal(size=(900, 2))
        model = EvidentialMixture(n_clusters, n_bootstrap=0, random_state=seed)
        labels = model.fit_predict(noise * [20, 1] + np.outer(classes, [0, 8]))
        return adjusted_rand_score(classes, labels) > 0.99

    assert holds_on_most_seeds(holds)


@pytest.mark.parametrize("n_rows", [300, pytest.param(2000, marks=pytest.mark.slow)])
def test_a_mixture_counts_profiles_with_many_holes(n_rows):
    def holds(seed):
        generator, phases = np.random.default_rng(seed), 2 * (np.arange(n_rows)[:, None] % 3)
        rows = np.sin(np.arange(24) * np.pi / 12 + phases) + generator.normal(0, 0.3, (n_rows, 24))
        rows[generator.random(rows.shape) < 0.4] = np.nan
        model = EvidentialMixture("auto", n_bootstrap=0, missing="ignore", random_state=seed)
        return model.fit(rows).n_clusters_ == 3

    assert holds_on_most_seeds(holds)


def test_a_mixture_keeps_narrow_clusters_narrow_and_calls_a_point_between_them_an_outlier():
    def holds(seed):
        rows = np.random.default_rng(seed).normal(0, 0.05, 2000) + np.resize([0, 9999], 2000)
        model = EvidentialMixture(2, random_state=seed).fit(rows[:, None].astype(np.float32))
        outliers = model.predict_mass(np.array([[0.1], [25 * 0.05], [5000]])).outliers()
        narrow = np.allclose(model.covariances_, 0.0025, rtol=0.2)
        return narrow and outliers.tolist() == [False, True, True]

    assert holds_on_most_seeds(holds)


@pytest.mark.slow
def test_auto_finds_clusters_among_overlapping_classes(shared):
    sets = shared("data/labelled.npz")
    rows, classes = sets["letter.X"], sets["letter.labels"]

    def holds(seed):
        return adjusted_rand_score(classes, ECM("auto", random_state=seed).fit_predict(rows)) > 0.08

    assert holds_on_most_seeds(holds)


@pytest.mark.parametrize("model", [ECM(5), ECM(20), FCM(5), GraphClustering()], ids=repr)
def test_a_compact_group_of_anomalies_is_scored_lowest(model):
    def holds(seed):
        points = make_blobs([500, 500, 500, 30], centers=[*CENTERS, [30, 30]], random_state=seed)[0]
        scores = clone(model).set_params(random_state=seed).fit(points).score_samples(points)
        return points[np.argsort(scores)[:30]].min() > 25

    assert holds_on_most_seeds(holds)


@pytest.mark.parametrize("name", ["ECM", "GraphClustering"])
def test_scores_are_the_same_lazily_and_after_saving(name, tmp_path):
    model, rows = fitted(name), np.vstack([X, [np.nan, np.nan]])
    evdist.save(model, tmp_path)
    lazily = evdist.load(tmp_path).score_samples(da.from_array(rows, (200, 2)))
    np.testing.assert_allclose(lazily.compute(), scores := model.score_samples(rows), rtol=1e-5)
    assert np.flatnonzero(np.isnan(scores)).tolist() == [600]


def test_the_score_of_ecm_is_the_distance_to_a_tenth_of_the_objects():
    points, classes = make_blobs([950, 50], centers=[[0, 0], [40, 0]], random_state=0)
    model = ECM(2, init=[[0, 0], [40, 0]], delta=100).fit(points)
    far, own = model.transform(points[classes == 1]).T ** 2
    expected = np.sqrt(far / 2 + own / 2)
    np.testing.assert_allclose(-model.score_samples(points[classes == 1]), expected, rtol=0.02)


DIGITS, DIGIT = load_digits(return_X_y=True)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_calibration_on_training_rows_is_refused(name, tmp_path):
    evdist.save(made(name).fit(DIGITS[::2], DIGIT[::2]), tmp_path)
    model = evdist.load(tmp_path)
    for seed in range(20):
        order = np.random.default_rng(seed).permutation(len(DIGITS))
        seen, new = order[order % 2 == 0][:300], order[order % 2 == 1][:300]
        for rows in seen, np.append(seen[:100], new):
            with pytest.raises(ValueError, match=r"trained on about \d+% of these objects"):
                Calibrated(model).fit(DIGITS[rows], DIGIT[rows])
        assert Calibrated(model).fit(DIGITS[new], DIGIT[new]).class_counts_.sum() == 300


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_new_rows_that_repeat_training_rows_by_chance_are_taken(name):
    points = X.round()
    calibrated = Calibrated(made(name).fit(points[:400], Y[:400])).fit(points[400:], Y[400:])
    assert calibrated.class_counts_.sum() == 200


def test_rows_that_were_fitted_without_their_label_are_taken():
    model = GraphClassifier(random_state=0).fit(X, np.where(np.arange(600) < 30, Y, -1))
    assert Calibrated(model).fit(X[30:], Y[30:]).class_counts_.sum() == 570


def test_a_rare_class_that_the_sets_miss_is_named():
    def holds(seed):
        centers = [[0, 0], [6, 0], [0.5, 0]]
        points, classes = make_blobs([1940, 1940, 120], centers=centers, random_state=seed)
        model = EKNNClassifier(gamma=1).fit(points[:2000], classes[:2000])
        with warnings.catch_warnings(record=True, action="always") as said:
            Calibrated(model, random_state=seed).fit(points[2000:], classes[2000:])
        return any("but not for [2]" in str(own.message) for own in said)

    assert holds_on_most_seeds(holds)


def test_unseen_classes_count_against_the_promise():
    points, classes = make_blobs(5000, 20, centers=250, random_state=0)
    model, errors = ECM(250, random_state=0).fit(points), []
    for seed in range(20):
        checked, new = np.split(np.random.default_rng(seed).permutation(5000), [300])
        with pytest.raises(ValueError, match=r"About [234]\d% .* classes that y lacks"):
            Calibrated(model, error=0.1, random_state=seed).fit(points[checked], classes[checked])
        with warnings.catch_warnings(action="ignore"):
            fit = Calibrated(model, error=0.5, random_state=seed)
            sets = fit.fit(points[checked], classes[checked]).predict_set(points[new])
        errors.append(1 - (sets & (classes[new, None] == fit.classes_)).any(axis=1).mean())
    assert np.mean(errors) < 0.52


def test_scaling_and_rules_leave_a_code_out():
    points, classes, coded = spiked(0, 0.2)
    np.testing.assert_allclose(
        scaling_of(read_table(da.from_array(points)))[1][0], points[~coded, 0].std()
    )
    with pytest.warns(UserWarning, match="Many rows hold -9999"):
        rules = ClusterRules().fit(points, classes)
    assert rules.score(points[~coded], classes[~coded]) > 0.99


def test_scaling_may_not_hide_a_code():
    points = np.where(np.arange(600)[:, None] < 60, [-99, 10], X)
    with pytest.raises(ValueError, match=r"-99 in column 0, .* Use --encode"):
        scaling_of(read_table(da.from_array(points)), to_cluster=True)


@pytest.mark.parametrize(("other", "count"), [(-99999, 1), (-999, 100), (9999, 100), (1e30, 3)])
def test_a_code_is_found_beside_another_or_a_stray(other, count):
    points, classes, coded = spiked(0, 0.05)
    points[100 : 100 + count, 0] = other
    with pytest.warns(UserWarning, match="Many rows hold .*-9999 in column 0"):
        labels = ECM(3, random_state=0).fit_predict(points)
    assert (labels[coded] == -1).all()
    assert adjusted_rand_score(classes[200:], labels[200:]) > 0.99


def test_a_code_is_found_in_a_later_batch_and_not_if_told_so():
    points, classes, coded = spiked(0, 0.1)
    with pytest.warns(UserWarning, match="Many rows hold -9999"):
        model = ECM(3, random_state=0).partial_fit(points[1000:]).partial_fit(points[:1000])
    assert adjusted_rand_score(np.where(coded, -1, classes), model.predict(points)) > 0.99
    with dask.config.set({"evdist.find-codes": False}):
        assert ECM(4, random_state=0).fit(points).cluster_centers_.min() < -9000


def test_a_new_empty_document_has_no_topic():
    rows = documents(0)[0]
    assert ECM(4, random_state=0).fit(rows[:1500]).predict(rows[1499:1501]).tolist()[1] == -1


@pytest.mark.parametrize("shape", ["long", "tilted", "ratings"])
def test_auto_does_not_cut_up_one_cloud(shape):
    def holds(seed):
        noise = (generator := np.random.default_rng(seed)).normal(size=(1000, 3))
        clouds = {"long": noise[:, :2] * [5, 1], "tilted": noise[:, :1] + 0.1 * noise[:, 1:]}
        rows = clouds.get(shape, generator.integers(1, 6, (1000, 3)))
        with warnings.catch_warnings(action="ignore"):
            return ECM("auto", random_state=seed).fit(rows).n_clusters_ == 1

    assert holds_on_most_seeds(holds)


def test_far_rows_do_not_hide_each_other_from_a_mixture():
    points, angles = make_blobs(2000, centers=CENTERS, random_state=0)[0], np.arange(30)
    points[:30] = 13 + 40 * np.column_stack([np.sin(angles), np.cos(angles)])
    outliers = EvidentialMixture(3, random_state=0).fit(points).partition_.outliers()
    assert np.flatnonzero(outliers).tolist() == list(range(30))


def test_fcm_reports_on_tight_clusters():
    points = make_blobs(600, centers=15, cluster_std=0.05, random_state=0)[0]
    assert (FCM(15, random_state=0).fit(points).partition_.to_frame().status == "sure").all()


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_training_rows_are_refused_though_they_were_oversampled(name):
    model = made(name).fit(np.tile(DIGITS[::2], (2, 1)), np.tile(DIGIT[::2], 2))
    with pytest.raises(ValueError, match="trained on about 100%"):
        Calibrated(model).fit(DIGITS[::2], DIGIT[::2])
