import gc
import pickle
import tempfile

import dask.array as da
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.datasets import load_iris, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import evdist
from evdist import DensityClustering
from evdist.density.significance import copies
from tests.helpers import nothing_computed

TOO_WIDE = "dimensions, but X has"


def test_scikit_learns_checks():
    """A check may fail only because its data has more columns than a grid has dimensions."""
    results = check_estimator(DensityClustering(), on_fail=None, on_skip=None)
    errors = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert {
        name: error
        for name, error in errors.items()
        if TOO_WIDE not in f"{error} {error.__cause__}"
    } == {}
    assert sum(result["status"] == "passed" for result in results) > 35


def test_mean_score_on_the_shapes(shared):
    shapes, scores = shared("data/shapes.npz"), []
    for name in (key.removesuffix(".X") for key in shapes if key.endswith(".X")):
        labels = DensityClustering().fit_predict(shapes[f"{name}.X"])
        truths = shapes[f"{name}.labels"]
        scores.append(max(adjusted_rand_score(own[own > 0], labels[own > 0]) for own in truths))
    assert np.mean(scores) >= 0.76


@pytest.mark.parametrize("make", [make_moons, lambda **given: make_circles(factor=0.5, **given)])
def test_curved_clusters(make):
    X, truth = make(n_samples=1500, noise=0.05, random_state=0)
    assert adjusted_rand_score(truth, DensityClustering().fit_predict(X)) > 0.99


def test_many_objects_do_not_cut_the_moons():
    X, truth = make_moons(50_000, noise=0.07, random_state=1)
    assert adjusted_rand_score(truth, DensityClustering().fit_predict(X)) > 0.99


def test_a_small_sample_in_four_dimensions():
    X, species = load_iris(return_X_y=True)
    assert adjusted_rand_score(species == 0, DensityClustering().fit_predict(X)) > 0.95


@pytest.mark.parametrize("bandwidth", ["auto", 0.5])
@pytest.mark.parametrize(
    "rows",
    [np.repeat(range(1800), 10), np.random.default_rng(0).integers(1800, size=5000)],
    ids=["repeated", "resampled"],
)
def test_copies_of_rows_are_not_clusters(blobs, rows, bandwidth):
    labels = DensityClustering(bandwidth=bandwidth).fit_predict(blobs[0][rows])
    assert labels.max() == 2
    assert adjusted_rand_score(blobs[1][rows], labels) > 0.95


def test_rounding_and_heaps_are_not_copies(blobs):
    X = blobs[0]
    for rows in (X.round(), X.round(1), np.vstack([X, np.zeros((5000, 2))])):
        assert copies(rows) == 1
    assert copies(np.tile(X, (3, 1))) == 3


def test_a_column_named_like_a_field_of_the_peaks(blobs):
    model = DensityClustering().fit(pd.DataFrame(blobs[0], columns=["weight", "height"]))
    top = model.subclusters(2).iloc[0]
    assert top["height"] < 1
    np.testing.assert_allclose(top[["weight", "height_at"]], [1, 12], atol=0.5)


def test_blobs_in_a_row():
    truth = np.repeat(range(12), 200)
    X = np.random.default_rng(0).normal(size=(2400, 2)) + np.outer(truth, [7, 0])
    assert adjusted_rand_score(truth, DensityClustering().fit_predict(X)) > 0.95


@pytest.mark.parametrize("n_axes", [1, 2, 3, 4])
@pytest.mark.parametrize("n_rows", [30, 300, 5000])
def test_one_blob_is_one_cluster(n_axes, n_rows):
    X = np.random.default_rng(n_rows).normal(size=(n_rows, n_axes))
    model = DensityClustering().fit(X)
    assert model.n_clusters_ == 1
    assert (model.labels_ == 0).mean() > 0.9


@pytest.mark.parametrize("thickness", [0.3, 0.05, 0])
@pytest.mark.parametrize("seed", range(3))
def test_a_slanted_blob_is_one_cluster(thickness, seed):
    X = np.random.default_rng(seed).normal(size=(500, 2)) @ [[1, 1], [0, thickness]]
    assert DensityClustering().fit(X).n_clusters_ == 1


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_the_scale_of_the_weights_does_not_matter(blobs, factor):
    model = DensityClustering()
    labels = model.fit_predict(blobs[0])
    weighted = model.fit_predict(blobs[0], sample_weight=np.full(1800, factor))
    np.testing.assert_array_equal(weighted, labels)


def test_rounded_values_are_not_clusters():
    X = np.random.default_rng(0).normal(0, 3, (20_000, 2)).round()
    assert DensityClustering().fit(X).n_clusters_ == 1


@pytest.mark.parametrize("threshold", ["auto", "robust", "gradient"])
def test_units_change_no_label(blobs, threshold):
    model = DensityClustering(threshold=threshold)
    labels = model.fit_predict(blobs[0])
    np.testing.assert_array_equal(model.fit_predict(blobs[0] * [3e-7, 1e9] + [1e-4, 0]), labels)


@pytest.mark.parametrize("bandwidth", ["auto", 0.5])
@pytest.mark.parametrize("far", [[1e7, 0], [-1e7, 1e7], [1e30, -1e30]])
def test_a_far_point_flattens_nothing(blobs, bandwidth, far):
    X, truth = blobs
    model = DensityClustering(bandwidth=bandwidth).fit(np.vstack([X, far]))
    assert (model.labels_[:-1] == truth).mean() > 0.98
    assert model.labels_[-1] == -1
    assert model.density_.size < 10**5


def test_doubtful_objects_make_no_cluster(blobs):
    X, truth = blobs
    assert DensityClustering().fit(X, sample_weight=np.where(truth == 2, 1e-3, 1)).n_clusters_ == 2


def test_the_search_can_be_read(blobs):
    model = DensityClustering().fit(blobs[0])
    [(_, chosen)] = model.search_.query("chosen").iterrows()
    assert chosen["n_clusters"] == model.n_clusters_ == 3
    assert [chosen["bandwidth_0"], chosen["bandwidth_1"]] == model.bandwidth_.tolist()
    assert model.search_["n_clusters"].iloc[-1] == 1


def test_objects_off_the_grid(blobs):
    model = DensityClustering().fit(blobs[0])
    new = [[0, 0], [0, -1e3], [1e300, 0]]
    assert model.predict(new).tolist() == [0, -1, -1]
    assert model.predict_mass(new).to_frame()["empty_mass"].tolist() == [0, 1, 1]
    assert model.predict_mass(np.empty((0, 2))).plausibility().shape == (0, 3)


def test_cuts_and_subclusters_do_not_read_the_data(blobs):
    reads = []
    X = da.from_array(blobs[0], (500, 2))
    X = X.map_blocks(lambda block: reads.append(1) or block, meta=blobs[0][:0])
    model = DensityClustering(bandwidth=0.6).fit(X)
    reads.clear()
    with nothing_computed():
        low = model.cut(0.002)
        parts = low.subclusters(0).query("significance >= 1")
    labels = low.labels_.compute()
    assert not reads
    assert (model.n_clusters_, low.n_clusters_, low.threshold) == (3, 2, 0.002)
    refitted = DensityClustering(bandwidth=0.6, threshold=0.002).fit(blobs[0])
    np.testing.assert_array_equal(labels, refitted.labels_)
    np.testing.assert_allclose(parts[["x0", "x1"]], [[0, 0], [5, 1]], atol=0.4)
    saddle = parts["saddle"].iloc[1]
    assert [model.cut(t).n_clusters_ for t in (saddle, 1.001 * saddle)] == [2, 3]
    with pytest.raises(ValueError, match="label must be from 0 to 1"):
        low.subclusters(-1)


@pytest.mark.parametrize("large", [False, True])
def test_blocks_change_nothing(blobs, large, make_large):
    if large:
        make_large()
    X, weights = blobs[0], np.random.default_rng(0).integers(0, 3, 1800) / 2
    expected = DensityClustering().fit(X, sample_weight=weights)
    lazy = da.from_array(X, ((0, 1, 700, 0, 1099), 1))
    model = DensityClustering().fit(lazy, sample_weight=da.from_array(weights, 333))
    assert model.labels_.chunks == lazy.chunks[:1]
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    np.testing.assert_allclose(model.partition_.plausibility(), expected.partition_.plausibility())


@pytest.mark.parametrize("size", ["small", "large", "stored"])
def test_on_a_cluster(blobs, client, size, make_large, tmp_path):
    frame = pd.DataFrame(blobs[0], np.arange(1800) * 2, ["a", "b"])
    if size != "small":
        make_large()
    expected = DensityClustering().fit(frame)
    lazy = dd.from_pandas(frame, 3)
    model = DensityClustering(store=tmp_path if size == "stored" else None).fit(lazy)
    with nothing_computed():
        labels, table = model.predict(lazy), model.predict_mass(lazy).to_frame()
    pd.testing.assert_frame_equal(table.compute(), expected.partition_.to_frame())
    copy = pickle.loads(pickle.dumps(model))
    for found in (labels, model.labels_, model.predict(frame), copy.predict(lazy)):
        np.testing.assert_array_equal(np.asarray(found), expected.labels_)
    assert isinstance(model.predict(frame), np.ndarray)


@pytest.mark.parametrize("large", [False, True])
def test_saved_and_pickled_models_predict_the_same(blobs, large, make_large, tmp_path):
    if large:
        make_large()
    X = blobs[0]
    model = DensityClustering().fit(X)
    degrees, low = model.partition_.plausibility(), model.cut("robust").labels_
    search, density = model.search_, np.asarray(model.density_)
    evdist.save(model, tmp_path / "model")
    pickled = pickle.dumps(model)
    del model
    gc.collect()
    for other in (evdist.load(tmp_path / "model"), pickle.loads(pickled)):
        np.testing.assert_array_equal(other.predict_mass(X).plausibility(), degrees)
        np.testing.assert_array_equal(other.cut("robust").predict(X), low)
        np.testing.assert_array_equal(other.density_, density)
        pd.testing.assert_frame_equal(other.search_, search)
        assert not hasattr(other, "labels_")


def test_lazy_results_keep_their_temporary_stores(blobs, make_large, tmp_path, monkeypatch):
    make_large()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    X = da.from_array(blobs[0], (900, 2))
    model = DensityClustering().fit(X)
    results = [model.labels_, model.predict(X), model.density_, model.tree_.components(0.01)]
    expected = [result.compute() for result in results]
    del model
    gc.collect()
    for position, values in enumerate(expected):
        np.testing.assert_array_equal(results[position], values)
    assert any(tmp_path.iterdir())
    del results
    gc.collect()
    assert not any(tmp_path.iterdir())


def test_a_store_is_never_overwritten(blobs, tmp_path):
    X = zarr.create_array(tmp_path, data=blobs[0], chunks=(900, 2))
    (tmp_path / "notes.txt").write_text("mine")
    first = DensityClustering(store=tmp_path).fit(X)
    second = DensityClustering(store=tmp_path, bandwidth=1).fit(X)
    np.testing.assert_array_equal(zarr.open_array(tmp_path), blobs[0])
    assert (tmp_path / "notes.txt").read_text() == "mine"
    for model in (first, second):
        np.testing.assert_array_equal(zarr.open_group(model.store_)["density"], model.density_)


def test_a_deleted_store_is_not_read_as_zeros(blobs, make_large):
    make_large()
    model = DensityClustering(store="memory://fits").fit(blobs[0])
    assert (model.predict(blobs[0]) == blobs[1]).mean() > 0.98
    fsspec.filesystem("memory").rm("fits", recursive=True)
    with pytest.raises(FileNotFoundError, match="was deleted"):
        model.predict(blobs[0])


def test_a_lost_chunk_is_not_read_as_zeros(blobs, tmp_path):
    weights = np.append(np.ones(1800), np.zeros(900))
    X = da.from_array(np.vstack([blobs[0], np.full((900, 2), 99)]), (900, 2))
    model = DensityClustering(store=tmp_path).fit(X, sample_weight=weights)
    assert (model.labels_[1800:] == -1).all().compute()
    next(tmp_path.glob("*/objects/c.0*")).unlink()
    with pytest.raises(FileNotFoundError, match="is missing"):
        model.labels_.compute()


def test_many_columns_through_pca(blobs):
    from dask_ml.decomposition import PCA

    X = da.from_array(blobs[0] @ np.random.default_rng(0).normal(size=(2, 8)), (600, 8))
    with pytest.raises(ValueError, match=r"8 columns.*PCA"):
        DensityClustering().fit(X)
    pipeline = make_pipeline(PCA(n_components=2), DensityClustering()).fit(X)
    assert adjusted_rand_score(blobs[1], pipeline.predict(X).compute()) > 0.95


def test_a_constant_column(blobs):
    X = pd.DataFrame(blobs[0], columns=["a", "b"]).assign(c=7.0)
    with pytest.raises(ValueError, match=r"constant in column 'c'.*Leave"):
        DensityClustering().fit(X)
    assert (DensityClustering(bandwidth=0.6).fit_predict(X) == blobs[1]).mean() > 0.98


@pytest.mark.parametrize(
    ("options", "weight", "message"),
    [
        ({}, -1, "not negative"),
        ({}, 0, "Every sample_weight is zero"),
        ({"bandwidth": [1, 2, 3]}, 1, "one for each of the 2 columns"),
        ({"bandwidth": [1, 0]}, 1, "positive"),
        ({"bandwidth": 1e-3, "grid_shape": 64}, 1, "too coarse"),
        ({"grid_shape": 10**6}, 1, "smaller grid_shape"),
        ({"threshold": 5.0}, 1, "highest density is"),
        ({"kernel": lambda u: np.maximum(1 - u, 0)}, 1, "fall to 0"),
        ({"kernel": lambda u: -abs(u)}, 1, "not negative"),
        ({"kernel": lambda u: 1.0}, 1, "one value for each"),
    ],
)
def test_a_refused_fit_names_the_cause_and_loses_nothing(blobs, options, weight, message):
    model = DensityClustering(bandwidth=0.6).fit(blobs[0])
    with pytest.raises(ValueError, match=message):
        model.set_params(**{"bandwidth": "auto", **options}).fit(
            blobs[0], sample_weight=np.full(1800, weight)
        )
    np.testing.assert_array_equal(model.predict(blobs[0]), model.labels_)


@pytest.mark.parametrize("n_axes", [2, 4])
def test_too_many_cells(n_axes):
    X = np.random.default_rng(0).normal(size=(50_000, n_axes))
    with pytest.raises(ValueError, match=r"Too many cells.*wider bandwidth"):
        DensityClustering(bandwidth=1e-7).fit(X)


@pytest.mark.parametrize("seed", range(20))
def test_a_shallow_cluster_has_a_sure_core_and_an_ambiguous_border(seed):
    """The density is 0.204 at its peaks, and 0.150 in the pass between them."""
    x = np.random.default_rng(seed).normal(size=100_000) + np.resize([-1.4, 1.4], 100_000)
    frame = DensityClustering(bandwidth=0.2).fit(x[:, None]).partition_.to_frame()
    assert (frame.status[abs(abs(x) - 1.35) < 0.2] == "sure").all()
    assert not (frame.status[abs(x) < 0.15] == "sure").any()
    sure = frame.label[frame.status == "sure"]
    assert len(set(zip(sure, x[sure.index] > 0, strict=True))) == sure.nunique() == 2


def test_the_places_of_very_many_objects_are_found_again(monkeypatch):
    points = np.random.default_rng(0).normal(size=(3000, 2)) + 9 * (np.arange(3000)[:, None] % 2)
    kept = DensityClustering().fit(points)
    monkeypatch.setattr("evdist.density.estimator.MOST_KEPT_PLACES", 100)
    monkeypatch.setattr("evdist.density.estimator.keep_rows", None)
    model = DensityClustering().fit(da.from_array(points, (700, 2)))
    np.testing.assert_allclose(
        model.partition_.plausibility(), kept.partition_.plausibility(), atol=1e-9
    )
    np.testing.assert_array_equal(model.cut(0.01).labels_, kept.cut(0.01).labels_)


@pytest.mark.parametrize("seed", range(2))
def test_heavy_tails_do_not_hide_clusters_from_the_search(seed):
    generator, classes = np.random.default_rng(seed), np.arange(30_000) % 3
    noise = generator.normal(size=(30_000, 3)) / np.sqrt(generator.exponential(size=(30_000, 1)))
    model = DensityClustering().fit(np.array([[0, 0, 0], [8, 0, 0], [4, 7, 0]])[classes] + noise)
    sure = model.partition_.to_frame()["status"].to_numpy() == "sure"
    assert model.n_clusters_ == 3
    assert adjusted_rand_score(classes[sure], model.labels_[sure]) > 0.95


@pytest.mark.parametrize("seed", range(2))
def test_nor_is_one_cloud_with_heavy_tails_cut_up(seed):
    generator = np.random.default_rng(seed)
    rows = generator.normal(size=(5000, 3)) / abs(generator.normal(size=(5000, 1)))
    with pytest.warns(UserWarning, match="Found no structure"):
        assert DensityClustering().fit(rows).n_clusters_ == 1
