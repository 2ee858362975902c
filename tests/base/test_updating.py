import copy
import pickle
import shutil
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import fisher_exact
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import StandardScaler, normalize

import evdist
from benchmarks.real_sets import EMBEDDINGS, embedded
from evdist import ECM, GraphClustering
from evdist.base import updating
from evdist.base.cluster_sizes import ClusterSizes

MODELS = {
    "ECM": lambda: ECM(4, random_state=0),
    "ECM by the paper": lambda: ECM(4, beta=2, focal_sets="pairs", random_state=0),
    "graph": lambda: GraphClustering(random_state=0),
    "graph by walks": lambda: GraphClustering(n_refits=0, random_state=0),
    "graph of a sample": lambda: GraphClustering(sample_size=800, random_state=0),
}
every_model = pytest.mark.parametrize("name", MODELS)
both_methods = pytest.mark.parametrize("name", ["ECM", "graph"])


def blobs(sizes, width=8, seed=0):
    """So many objects around each of up to eight centres, which lie 12 or more apart."""
    angles = np.pi / 4 * np.array([0, 2, 4, 6, 1, 5, 3, 7])
    centers = 16 * np.column_stack([np.cos(angles), np.sin(angles)])
    centers = np.pad(centers, [(0, 0), (0, width - 2)])
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return centers[labels] + np.random.default_rng(seed).normal(size=(len(labels), width)), labels


OLD, _ = blobs([400] * 4)
BATCH, TRUTH = blobs([100, 100, 100, 100, 120, 60], seed=1)


@every_model
@pytest.mark.parametrize("width", [2, 8, 64])
def test_new_groups_get_the_next_numbers_and_old_rows_keep_theirs(name, width):
    old, (batch, truth) = blobs([400] * 4, width)[0], blobs([100] * 4 + [120, 60], width, seed=1)
    model = MODELS[name]().fit(old)
    before = model.labels_
    assert model.update(batch) is model
    assert model.new_clusters_.tolist() == [4, 5]
    assert model.n_clusters_ == 6
    assert adjusted_rand_score(truth, model.labels_) > 0.99
    assert_array_equal(model.labels_, model.predict(batch))
    assert_array_equal(model.labels_, model.partition_.labels())
    assert_array_equal(model.predict(old), before)
    assert model.changes_["change"].tolist() == ["same"] * 4 + ["new"] * 2
    assert_array_equal(model.changes_["size"], np.bincount(model.labels_))
    # Later objects of those groups are known, and a third new group gets the next number.
    later, truth = blobs([50] * 6 + [80], width, seed=2)
    known = model.predict_mass(later[truth < 6]).to_frame()
    assert (known["status"] == "sure").mean() > 0.9
    assert model.update(later).new_clusters_.tolist() == [6]
    assert adjusted_rand_score(truth, model.labels_) > 0.99


@every_model
@pytest.mark.parametrize("sizes", [[100] * 4, [2000, 10, 0, 100], [3000] * 4])
def test_a_batch_of_known_groups_adds_no_cluster(name, sizes):
    model = MODELS[name]().fit(OLD)
    n_draws = 20 if sum(sizes) < 1000 else 3
    batches = (blobs(sizes, seed=seed + 1)[0] for seed in range(n_draws))
    assert sum(len(copy.copy(model).update(own).new_clusters_) for own in batches) == 0


def test_scattered_noise_gets_no_prototype():
    draws, model = np.random.default_rng(0), ECM(4, random_state=0).fit(blobs([400] * 4, 2)[0])
    for size in (100, 1000, 5000):
        batch = np.vstack([blobs([100] * 4, 2, size)[0], draws.uniform(-40, 40, (size, 2))])
        assert not len(copy.copy(model).update(batch).new_clusters_)


@every_model
def test_copies_of_one_row_are_no_cluster(name):
    model = MODELS[name]().fit(OLD)
    assert not len(model.update(np.vstack([BATCH[:400], BATCH[[7] * 200]])).new_clusters_)
    assert not len(model.update(np.vstack([BATCH[:400], np.full((200, 8), 50.0)])).new_clusters_)
    assert (model.partition_.to_frame()["status"][400:] == "outlier").all()


@every_model
@pytest.mark.parametrize(("width", "noise"), [(2, 1e-3), (8, 1e-2), (64, 5e-2)])
def test_near_copies_of_one_row_are_no_cluster(name, width, noise):
    model = MODELS[name]().fit(blobs([400] * 4, width)[0])
    for seed in range(1, 4):
        batch, _ = blobs([100] * 4, width, seed)
        spread = np.random.default_rng(seed).normal(0, noise, (40 * seed, width))
        for row in batch[0], np.full(width, 50.0):
            assert not len(model.update(np.vstack([batch, row + spread])).new_clusters_)


@both_methods
def test_a_new_group_is_found_though_each_row_has_near_copies(name):
    rows = np.repeat(BATCH[TRUTH == 5], 10, axis=0)
    rows += np.random.default_rng(0).normal(0, 1e-3, rows.shape)
    model = MODELS[name]().fit(OLD).update(np.vstack([BATCH[:400], rows]))
    assert model.new_clusters_.tolist() == [4]
    assert (model.labels_[400:] == 4).all()


def topics(count, seed, n_topics=12):
    """Rows in 64 columns, of each topic in turn."""
    centers, draws = np.random.default_rng(9).normal(size=(20, 64)), np.random.default_rng(seed)
    return 0.8 * centers[np.arange(count) % n_topics] + draws.normal(size=(count, 64))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_batch_of_noise_is_no_cluster_to_the_model_of_a_sample(metric):
    draws = np.random.default_rng(0)
    old = make_blobs(3000, 6, centers=10, random_state=0)[0] @ draws.normal(size=(6, 64))
    old, noise = (normalize(own) for own in (old, draws.normal(size=(400, 64))))
    model = GraphClustering(metric=metric, sample_size=1500, random_state=0).fit(old)
    assert not len(model.update(noise).new_clusters_)
    assert model.partition_.outliers().mean() > 0.95


def test_chance_makes_no_group_in_many_dimensions():
    models = [ECM(12, random_state=0).fit(topics(2400, seed)) for seed in range(100, 108)]
    updated = (copy.copy(own).update(topics(1200, seed)) for own in models for seed in range(1, 6))
    assert sum(len(own.new_clusters_) for own in updated) <= 1


def test_a_drift_of_all_clusters_hides_no_new_group_and_adds_no_other():
    model, drift = ECM(12, random_state=0).fit(topics(2400, 0)), np.full(64, 0.4)
    assert not len(model.update(topics(1200, 1) + drift).new_clusters_)
    labels = model.update(topics(1300, 2, n_topics=13) + drift).labels_
    assert model.new_clusters_.tolist() == [12]
    assert adjusted_rand_score(np.arange(1300) % 13, labels) > 0.98


@both_methods
def test_a_batch_in_other_units_gets_a_warning(name):
    with pytest.warns(UserWarning, match="100% of the batch is in 4 new clusters.*other units"):
        MODELS[name]().fit(OLD).update(OLD + 100)


@every_model
def test_a_new_cluster_that_stays_is_no_change_in_later_batches(name):
    model = MODELS[name]().fit(OLD).update(blobs([100] * 4 + [300], seed=1)[0])
    assert set(model.update(blobs([100] * 4 + [300], seed=2)[0]).changes_["change"]) == {"same"}
    table = model.update(blobs([100] * 4 + [100], seed=3)[0]).changes_
    assert table["change"].tolist() == ["same"] * 4 + ["shrank"]
    assert_allclose(table["expected"], [100] * 4 + [500 * 3 / 7], rtol=0.1)


def shuffled_questions():
    if not (EMBEDDINGS / "stackoverflow.npy").exists():
        pytest.skip("The embedded questions are absent.")
    return np.random.default_rng(0).permutation(embedded("stackoverflow"))


def test_diffuse_clusters_of_real_texts_do_not_seem_to_shrink():
    X = shuffled_questions()
    table = GraphClustering(random_state=0).fit(X[:4000]).update(X[4000:7000]).changes_
    assert set(table["change"]) == {"same"}


def test_known_texts_that_outnumber_the_sample_seldom_add_a_cluster():
    X, counts = shuffled_questions(), []
    for seed in range(7):
        model = GraphClustering(sample_size=2500, random_state=seed).fit(X[:3000])
        counts.append(len(model.update(X[3000:13000]).new_clusters_))
    assert np.median(counts) == 0
    assert max(counts) <= 3


@pytest.mark.parametrize("count", [3, 8])
def test_a_cut_of_an_updated_graph_is_updated_in_turn(count):
    model = MODELS["graph"]().fit(OLD).update(BATCH).cut(count)
    with pytest.raises(AttributeError, match="only after update"):
        _ = model.changes_
    assert model.update(blobs([50] * 6 + [80], seed=2)[0]).new_clusters_.tolist() == [count]


def test_a_graph_from_an_earlier_release_is_updated(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "storage/format-2-graph.zip", tmp_path)
    X, model = np.load(tmp_path / "answers.npz")["X"], evdist.load(tmp_path / "graph")
    count, group = model.n_clusters_, np.random.default_rng(0).normal(30, size=(40, 2))
    assert model.update(np.vstack([X, group])).new_clusters_.tolist() == [count]
    assert len(model.stability_) == count + 1


@both_methods
def test_the_table_says_what_grew_and_shrank(name):
    model = MODELS[name]().fit(OLD)
    numbers = model.predict(OLD[::400])
    table = model.update(blobs([260, 150, 150, 40, 500], seed=1)[0]).changes_
    assert table.loc[numbers, "change"].tolist() == ["grew", "same", "same", "shrank"]
    assert_allclose(table["expected"], [150] * 4 + [0], rtol=0.02)
    assert not hasattr(model.fit(OLD), "changes_")


def test_a_single_change_is_judged_as_by_fishers_test():
    for size in range(10, 40):
        sizes = np.array([size, 200])
        found = ClusterSizes.of_fit(np.array([200, 2000])).changes(sizes, sizes)["change"][0]
        p = fisher_exact([[size, 200], [200, 2000]], "greater").pvalue
        assert (found == "grew") == (2 * p <= 0.05)


@every_model
@pytest.mark.parametrize("way", ["save", "pickle"])
def test_a_stored_model_is_updated_and_stored_again(name, way, tmp_path):
    def stored(model, place):
        if way == "pickle":
            return pickle.loads(pickle.dumps(model))
        evdist.save(model, tmp_path / place)
        return evdist.load(tmp_path / place)

    model = MODELS[name]().fit(OLD)
    loaded = stored(model, "model").update(BATCH)
    assert_array_equal(loaded.labels_, model.update(BATCH).labels_)
    again = stored(loaded, "model")  # over the store that it was read from
    assert_array_equal(again.predict(BATCH), model.labels_)
    pd.testing.assert_frame_equal(again.changes_, model.changes_)
    assert not len(again.update(BATCH).new_clusters_)


@every_model
@pytest.mark.parametrize("on_cluster", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_lazy_batches_give_the_same_lazy_result(name, on_cluster, request):
    expected = MODELS[name]().fit(OLD).update(BATCH).labels_
    if on_cluster:
        request.getfixturevalue("client")
    model = MODELS[name]().fit(da.from_array(OLD, (700, -1)))
    labels = model.update(da.from_array(BATCH, (130, -1))).labels_
    assert labels.chunks[0] == (130, 130, 130, 130, 60)
    assert_array_equal(labels.compute(), expected)
    assert_array_equal(model.predict(BATCH), expected)


@both_methods
def test_a_large_batch_is_searched_by_a_sample(name, monkeypatch):
    monkeypatch.setattr(updating, "SAMPLE_ROWS", 400)
    model = MODELS[name]().fit(OLD).update(BATCH)
    assert adjusted_rand_score(TRUTH, model.labels_) > 0.99


@every_model
def test_an_interrupted_update_leaves_the_model_as_it_was(name, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    model = MODELS[name]().fit(OLD)
    labels, masses = model.labels_, model.predict_mass(BATCH).to_frame()
    monkeypatch.setattr(evdist.CredalPartition, "summary", interrupt)  # its last step
    with pytest.raises(KeyboardInterrupt):
        model.update(BATCH)
    assert model.labels_ is labels
    pd.testing.assert_frame_equal(model.predict_mass(BATCH).to_frame(), masses)
    assert not hasattr(model, "new_clusters_")


@both_methods
def test_frames_keep_their_index_and_holes_get_no_label(name):
    columns = list("abcdefgh")
    batch = pd.DataFrame(BATCH.copy(), np.arange(len(BATCH))[::-1] * 3, columns)
    batch.iloc[:50] = np.nan
    model = MODELS[name]().set_params(missing="ignore").fit(pd.DataFrame(OLD, columns=columns))
    found = model.update(batch).partition_.to_frame()
    assert found.index.equals(batch.index)
    assert (found["label"][:50] == -1).all()
    assert model.new_clusters_.tolist() == [4, 5]
    assert model.changes_["size"].sum() == len(batch) - 50
    with pytest.raises(ValueError, match="no value at all"):
        model.update(batch[:50])
    with pytest.raises(ValueError, match=r"columns|feature names"):
        model.update(batch.rename(columns={"a": "z"}))


@both_methods
def test_bad_batches_are_refused_with_the_cause(name):
    with pytest.raises(NotFittedError):
        MODELS[name]().update(BATCH)
    model = MODELS[name]().fit(OLD)
    for batch, cause in [
        (BATCH[:0], "no rows"),
        (BATCH[:, :3], "3 features"),
        (BATCH * np.nan, "NaN"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.update(batch)
    assert len(model.labels_) == len(OLD)
    assert model.update(BATCH[-1:]).partition_.to_frame()["status"].tolist() == ["outlier"]


def test_fits_that_cannot_take_a_batch_say_so():
    distances = cdist(OLD[::4], OLD[::4])
    with pytest.raises(ValueError, match="needs a fit on dense rows"):
        GraphClustering(metric="precomputed").fit(distances).update(distances)
    with pytest.raises(ValueError, match="have shapes"):
        ECM(4, metric="mahalanobis").fit(OLD).update(BATCH)
    wide = np.pad(OLD, [(0, 0), (0, 1000)])
    with pytest.raises(TypeError, match="sparse"):
        ECM(4).fit(wide).update(scipy.sparse.csr_array(wide))


@pytest.mark.parametrize("name", ["graph", "graph of a sample"])
def test_an_updated_graph_is_cut_mapped_and_scored(name):
    model = MODELS[name]().fit(OLD)
    strange = model.score_samples(BATCH[-60:]).max()
    model.update(BATCH)
    assert model.levels_.query("chosen")["n_clusters"].item() == 6
    assert model.score_samples(BATCH[-60:]).mean() > strange
    for count in (3, 5, 8):
        labels = model.cut(count).labels_
        finer, coarser = (labels, model.labels_)[:: 1 if count > 6 else -1]
        assert len(set(labels)) == count
        assert pd.Series(coarser).groupby(finer).nunique().max() == 1
    places = evdist.NeighborMap(random_state=0).fit_transform(model)
    means = pd.DataFrame(places).groupby(TRUTH).mean()
    assert (cdist(places, means).argmin(axis=1) == TRUTH).mean() > 0.95


@pytest.mark.parametrize("focal_sets", ["simple", "full", [(0, 1)], np.eye(4, dtype=bool)])
def test_ecm_extends_its_kind_of_focal_sets(focal_sets):
    model = ECM(4, focal_sets=focal_sets, random_state=0).fit(OLD)
    before = {tuple(own) for own in model.focal_sets_ if own.sum() < 4}
    after = model.update(BATCH).focal_sets_
    assert after.shape[1] == 6
    assert before <= {tuple(own[:4]) for own in after if not own[4:].any()}
    assert adjusted_rand_score(TRUTH, model.labels_) > 0.99
    assert model.partial_fit(BATCH).n_clusters_ == 6


def test_ecm_among_many_clusters_and_in_a_pipeline():
    draws = np.random.default_rng(0)
    centers = 4 * draws.normal(size=(153, 24))
    old, truth = draws.integers(150, size=9000), np.append(np.arange(900) % 150, [150, 151] * 40)
    pipeline = evdist.make_pipeline(StandardScaler(), ECM(150, metric="cosine", random_state=0))
    pipeline.fit(centers[old] + draws.normal(size=(len(old), 24)))
    pipeline.update(centers[truth] + draws.normal(size=(len(truth), 24)))
    assert pipeline.new_clusters_.tolist() == [150, 151]
    assert adjusted_rand_score(truth, pipeline.labels_) > 0.98


@pytest.mark.parametrize(
    "model",
    [ECM(40), ECM(150), GraphClustering(metric="cosine"), GraphClustering(sample_size=4000)],
    ids=repr,
)
def test_noise_is_outlying_in_many_dimensions_however_widely_real_distances_vary(model):
    draws = np.random.default_rng(0)
    topics, pulls = draws.normal(size=(40, 256)), draws.uniform(0.5, 1.3, (7000, 1))
    X = np.vstack([topics[np.arange(7000) % 40] * pulls, np.zeros((300, 256))])
    X += draws.normal(size=X.shape)
    X = (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)
    model.set_params(random_state=0).fit(X[:6000])
    outlying = model.predict_mass(X[6000:]).to_frame()["status"] == "outlier"
    assert outlying[:1000].mean() < 0.02
    assert outlying[1000:].mean() > 0.95
