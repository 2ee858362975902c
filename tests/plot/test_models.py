import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.ndimage
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

from evdist import (
    ECM,
    EVCLUS,
    FCM,
    DensityClustering,
    EKNNClassifier,
    EKNNClus,
    ENNClassifier,
    GraphClustering,
    Masses,
    Standardized,
    plot,
)
from evdist.density import merge_tree
from evdist.metrics import Sweep
from evdist.plot.style import GREY
from tests.plot.reading import cluster_of, legend, pixel_at


@pytest.fixture(scope="module")
def density(blobs):
    return DensityClustering().fit(pd.DataFrame(blobs[0][:3000], columns=["a", r"$\b$"]))


@pytest.mark.parametrize(
    "model",
    [ECM(3), FCM(3), EVCLUS(3), EKNNClus(), EKNNClassifier(), ENNClassifier(3)],
    ids=lambda model: type(model).__name__,
)
def test_convergence_shows_every_iteration(model, blobs, ax):
    model.set_params(random_state=0).fit(blobs[0][:150], blobs[1][:150])
    plot.convergence(model, ax=ax).figure.draw_without_rendering()
    steps, changes = ax.lines[0].get_data()
    assert list(steps) == list(range(1, model.n_iter_ + 1))
    finite = np.isfinite(model.convergence_)
    np.testing.assert_array_equal(changes[finite], model.convergence_[finite])
    low, high = ax.get_ylim()
    assert ((low <= changes) & (changes <= high))[finite].all()


def test_shepard_is_dissimilarity_against_conflict(blobs, ax):
    model = EVCLUS(3, random_state=0).fit(blobs[0][:40])
    delta, kappa = plot.shepard(model, ax=ax).collections[0].get_offsets().T
    assert np.square(kappa - delta).sum() / np.square(delta).sum() == pytest.approx(model.stress_)
    assert "δ" in ax.get_xlabel()


def test_levels_marks_the_chosen_one(blobs, ax):
    X = blobs[0][:600]
    model = GraphClustering(random_state=0).fit(X).cut(5)
    curve, mark = plot.levels(model, ax=ax).lines
    np.testing.assert_array_equal(curve.get_xydata(), model.levels_[["n_clusters", "score"]])
    assert list(mark.get_xdata()) == [5, 5]
    plot.partition(model.partition_, X, ax=ax.figure.add_subplot()).figure.draw_without_rendering()


def test_nonspecificity_marks_the_suggestion(ax):
    table = pd.DataFrame({"nonspecificity": [0.3, 0.1, 0.11], "stability": [1, 1, 0.5]}, [2, 3, 4])
    curve, mark = plot.nonspecificity(Sweep(3, table), ax=ax).lines
    assert curve.get_xydata().tolist() == [[2, 0.3], [3, 0.1], [4, 0.11]]
    assert mark.get_xdata()[0] == 3


def test_bandwidth_search_marks_the_fitted_bandwidth(density, ax):
    curve, mark = plot.bandwidth_search(density, ax=ax).lines
    assert mark.get_xdata()[0] == density.bandwidth_[0]
    assert np.interp(density.bandwidth_[0], *curve.get_data()) == 3


def test_density_has_the_colours_of_predict_and_a_line_at_the_threshold(density, blobs, ax):
    model, points = pickle.loads(pickle.dumps(density.cut(0.01))), blobs[0][:300]
    plot.density(model, ax=ax).figure.draw_without_rendering()
    np.testing.assert_array_equal(cluster_of(pixel_at(ax, *points.T)), model.predict(points))
    line = ax.collections[0].get_paths()[0].vertices
    cells = [
        np.interp(at, x, range(len(x))) for at, x in zip(line.T, model.grid_axes_, strict=True)
    ]
    levels = scipy.ndimage.map_coordinates(model.density_, cells, order=1)
    np.testing.assert_allclose(levels, 0.01, rtol=0.01)


def test_a_chunked_density_with_gaps_keeps_every_narrow_peak(ax):
    x = np.append(np.arange(0, 400, 2.0), 3000)
    X = np.column_stack([x, x % 7])
    model = DensityClustering(bandwidth=0.3, threshold=1e-3).fit(da.from_array(X, 100))
    assert len(model.density_.chunks[0]) > 1
    plot.density(model, ax=ax)
    assert ax.images[0].get_array().shape[1] <= 602
    assert pixel_at(ax, *X.T)[:, 3].min() > 0.9
    assert pixel_at(ax, 1500, 3)[3] == 0


def test_hidden_axes_show_their_highest_density(density, ax):
    plot.density(density, columns=r"$\b$", ax=ax).figure.draw_without_rendering()
    levels, edges = sum(p.get_data().values for p in ax.patches), ax.patches[0].get_data().edges
    wanted = np.interp((edges[1:] + edges[:-1]) / 2, density.grid_axes_[1], density.density_.max(0))
    np.testing.assert_allclose(levels, wanted, atol=1e-7)


def test_a_level_crosses_a_stem_for_each_component_and_no_lines_cross(ax):
    grid = np.random.default_rng(0).normal(size=(14, 14))
    joins, stems = plot.merge_tree(merge_tree(grid), n_peaks=99, ax=ax).collections[:2]
    x, low, high = np.array([(a[0], a[1], b[1]) for a, b in stems.get_segments()]).T
    for level in np.linspace(-0.5, 2, 9):
        wanted = scipy.ndimage.label(grid >= level, np.ones((3, 3)))[1]
        assert ((low < level) & (level <= high)).sum() == wanted
    for (left, level), (right, _) in joins.get_segments():
        assert not ((left < x) & (x < right) & (low < level) & (level < high)).any()


def test_a_models_tree_has_its_clusters_tops(density, ax):
    tops = plot.merge_tree(density, n_peaks=3, ax=ax).collections[2]
    assert sorted(cluster_of(tops.get_facecolors())) == [0, 1, 2]
    assert tops.get_offsets()[:, 1].max() == density.density_.max()


def test_regions_of_a_pipeline_are_its_masses_and_decisions(blobs, new_axes):
    X = pd.DataFrame(blobs[0][:300] * [1, 100], columns=["a", "b"])
    y = np.array(["_x", r"$\y$", "z"])[blobs[1][:300]]
    pipeline = make_pipeline(StandardScaler(), EKNNClassifier(gamma=3)).fit(X, y)
    view = ((-10, 10), (-500, 1500))
    # These are centres of the mesh's cells.
    at = np.meshgrid(np.arange(-9.95, 10, 0.3), np.arange(-495, 1500, 30))
    at = pd.DataFrame({"a": at[0].ravel(), "b": at[1].ravel()})
    masses = pipeline[-1].predict_mass(pipeline[0].transform(at))

    ax = plot.decision_regions(pipeline, X, y, reject=0.3, novelty=0.32, limits=view, ax=new_axes())
    ax.figure.draw_without_rendering()
    pixels, acts = pixel_at(ax, at["a"], at["b"]), masses.decide(reject=0.3, novelty=0.32)
    assert set(acts) == {-2, -1, 0, 1, 2}
    np.testing.assert_array_equal(cluster_of(pixels), np.maximum(acts, -1))
    np.testing.assert_array_equal(pixels[:, 3] == 0, acts == Masses.NOVEL)
    assert legend(ax) == [*pipeline.classes_, "rejected", "novel"]
    assert list(pipeline.classes_[cluster_of(ax.collections[0].get_facecolors())]) == list(y)

    ax = plot.decision_regions(pipeline, X, limits=view, ax=new_axes())
    drawn = pipeline.classes_[cluster_of(pixel_at(ax, at["a"], at["b"]))]
    np.testing.assert_array_equal(drawn, pipeline.predict(at))

    named = EKNNClassifier(gamma=3).fit(X.apply(scale), y)
    standardized = Standardized(named, pipeline[0].mean_, pipeline[0].scale_)
    np.testing.assert_allclose(standardized.predict_proba(at), pipeline.predict_proba(at))
    ax = plot.decision_regions(standardized, X, limits=view, ax=new_axes())
    np.testing.assert_array_equal(named.classes_[cluster_of(pixel_at(ax, at["a"], at["b"]))], drawn)
    with pytest.raises(TypeError, match=r"Pass its last step"):
        plot.convergence(standardized)
    with pytest.raises(ValueError, match="No label in y"):
        plot.decision_regions(pipeline, X, np.zeros(len(X)))

    ax = plot.decision_regions(pipeline, X, rule="dominance", limits=view, ax=new_axes())
    grey = (pixel_at(ax, at["a"], at["b"])[:, :3] == GREY[:3]).all(axis=1)
    np.testing.assert_array_equal(grey, masses.decide(rule="dominance").sum(axis=1) > 1)

    ax = plot.mass_regions(pipeline, X, subset=..., limits=view, ax=new_axes())
    np.testing.assert_allclose(pixel_at(ax, at["a"], at["b"]), masses.mass_of(...), atol=1e-6)
    ax = plot.mass_regions(pipeline, X, limits=view, ax=new_axes())
    strength = pixel_at(ax, at["a"], at["b"])[:, 3]
    np.testing.assert_allclose(strength / 0.55, masses.belief().max(axis=1), atol=1e-6)


def test_regions_sample_lazy_objects_with_their_soft_labels(blobs, ax):
    X, y = blobs
    model = ENNClassifier(3, n_init=1, random_state=0).fit(X[:150], y[:150])
    labels = Masses.from_labels(da.from_array(np.where(y == 2, np.nan, y), 5000), frame=3)
    markers = plot.mass_regions(model, da.from_array(X, 7000), labels, ax=ax).collections[0]
    rows = pd.Index(X[:, 0]).get_indexer(markers.get_offsets()[:, 0])
    assert len(rows) == 1500
    np.testing.assert_array_equal(
        cluster_of(markers.get_facecolors()), np.where(y == 2, -1, y)[rows]
    )


def test_mistakes_name_their_cause(density, blobs):
    X, y = blobs[0][:50], blobs[1][:50]
    given = EKNNClassifier(gamma=1).fit(X, y)
    with pytest.raises(ValueError, match="no iterations"):
        plot.convergence(given)
    with pytest.raises(ValueError, match="no iterations"):
        plot.convergence(density)
    with pytest.raises(NotFittedError):
        plot.shepard(EVCLUS())
    with pytest.raises(TypeError, match=r"pipeline\[-1\]"):
        plot.density(make_pipeline(density))
    with pytest.raises(ValueError, match="columns must be one or two of"):
        plot.density(density, columns=["a", "c"])
    with pytest.raises(ValueError, match="was given its bandwidth"):
        plot.bandwidth_search(DensityClustering(bandwidth=1).fit(X))
    with pytest.raises(ValueError, match="must have two columns; X has 4"):
        plot.decision_regions(given, np.hstack([X, X]))


def test_belief_peaks_marks_one_object_a_cluster():
    points = make_blobs(300, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)[0]
    model = ECM("auto", random_state=0).fit(points)
    others, peaks = (own.get_offsets() for own in plot.belief_peaks(model).collections)
    assert (len(others), len(peaks)) == (297, 3)
    assert peaks[:, 1].min() > 2 * others[:, 1].max()
    with pytest.raises(ValueError, match="n_clusters='auto'"):
        plot.belief_peaks(model.set_params(n_clusters=3).fit(points))
