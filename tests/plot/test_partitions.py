import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.callbacks import Callback
from dask.sizeof import sizeof
from scipy.spatial import ConvexHull
from sklearn.decomposition import PCA

from evdist import ECM, CredalPartition, Masses, plot
from tests.plot.reading import cluster_of, legend, pixel_at


@pytest.fixture(scope="module")
def model(blobs):
    return ECM(3, random_state=0).fit(blobs[0][:600])


def test_markers_are_the_objects_by_status(model, blobs, ax):
    X, verdicts = blobs[0][:600], model.partition_.to_frame()
    assert plot.partition(model.partition_, X, ax=ax) is ax
    for markers, status in zip(ax.collections, ["sure", "ambiguous", "outlier"], strict=True):
        np.testing.assert_array_equal(markers.get_offsets(), X[verdicts["status"] == status])
    sure = verdicts.query("status == 'sure'")
    np.testing.assert_array_equal(cluster_of(ax.collections[0].get_facecolors()), sure["label"])
    assert legend(ax)[0] == f"sure {len(sure) / 600:.1%}"


def test_pixels_show_an_object_of_theirs_whatever_the_chunks(model, blobs, new_axes):
    X = blobs[0]
    ax = plot.partition(model.predict_mass(X), X, ax=new_axes())
    image, verdicts = ax.images[0].get_array(), model.predict_mass(X).to_frame()
    view = [ax.get_ylim(), ax.get_xlim()]

    def held(rows):
        return np.histogram2d(*X[rows].T[::-1], image.shape[:2], view)[0] > 0

    np.testing.assert_array_equal(image[..., 3] > 0, held(slice(None)))
    for k in range(3):
        own = (verdicts["label"] == k) & (verdicts["status"] == "sure")
        painted = (cluster_of(image) == k) & (image[..., 3] > 0)
        assert (painted <= held(own)).all()
        assert (painted >= held(own) & ~held(~own)).all()
    assert not pixel_at(ax, *X[verdicts["status"] == "outlier"].T)[:, :3].any()

    lazy = da.from_array(X, ((5000, 0, 1, 6999), 2))
    frame = dd.from_pandas(pd.DataFrame(X), npartitions=3)
    for masses_of, points in [(lazy, frame), (frame, X), (X, lazy)]:
        other = plot.partition(model.predict_mass(masses_of), points, ax=new_axes())
        np.testing.assert_array_equal(other.images[0].get_array(), image)
        assert legend(other) == legend(ax)


@pytest.mark.parametrize("function", [plot.partition, plot.approximations, plot.masses])
def test_what_comes_back_does_not_grow_with_the_objects(function, model, new_axes):
    def bytes_returned(n_rows):
        X, sizes = da.random.default_rng(0).normal(size=(n_rows, 2), chunks=(n_rows, 2)), []

        def record(key, result, *_):
            if str(key[0]).startswith("evdist-block"):
                sizes.append(sizeof(result))

        with Callback(posttask=record):
            function(model.predict_mass(X), *[X] * (function is not plot.masses), ax=new_axes())
        return sum(sizes)

    assert 0 < bytes_returned(200_000) < 1.05 * bytes_returned(25_000)


def test_workers_draw_the_same_picture(model, blobs, client, new_axes):
    X = blobs[0]
    lazy = da.from_array(X, (4000, 2))
    there, here = (plot.approximations(model.predict_mass(Z), X, ax=new_axes()) for Z in (lazy, X))
    np.testing.assert_array_equal(there.images[0].get_array(), here.images[0].get_array())
    assert not any(client.run(lambda: "evdist.plot.style" in __import__("sys").modules).values())


def test_without_matplotlib_workers_can_work_and_users_are_told():
    code = (
        "import sys; sys.modules['matplotlib'] = None\n"
        "import evdist.plot.plane, evdist.plot.raster, evdist.plot.density_image\n"
        "evdist.plot.partition"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ImportError: evdist.plot needs matplotlib" in done.stderr


def test_hulls_are_those_of_the_rough_partition(model, blobs, ax):
    X = blobs[0] * [1e-6, 1e6]
    partition = model.predict_mass(da.from_array(blobs[0], (5000, 2)))
    plot.approximations(partition, X, clusters=[0, 2], ax=ax)
    lower, upper = da.compute(*partition.rough())
    wanted = [X[side[:, k]] for k in (0, 2) for side in (lower, upper)]
    for polygon, points in zip(ax.patches, wanted, strict=True):
        corners = points[ConvexHull(points / [1e-6, 1e6]).vertices]
        assert set(map(tuple, polygon.get_xy())) == set(map(tuple, corners))


def test_more_columns_are_projected_on_principal_components(ax):
    X = np.random.default_rng(0).normal(size=(200, 5)) * [1, 9, 2, 5, 1] + 1e6
    plot.partition(CredalPartition.from_labels(np.zeros(200, int)), X, ax=ax)
    pca = PCA(2, svd_solver="full").fit(X)
    np.testing.assert_allclose(ax.collections[0].get_offsets(), pca.transform(X), atol=1e-6)
    assert f"{pca.explained_variance_ratio_[0]:.0%}" in ax.get_xlabel()


def test_a_far_object_is_counted_and_limits_bring_it_in(blobs, new_axes):
    X = np.vstack([blobs[0][:999], [1e9, 0]])
    partition = CredalPartition.from_labels(blobs[1][:1000])
    ax = plot.partition(partition, X, ax=new_axes())
    assert ax.get_xlim()[1] < 50
    assert legend(ax)[-1] == "1 out of view:\nsee limits="
    ax = plot.partition(partition, X, limits=((1e8, 2e9), (-1, 1)), ax=new_axes())
    assert legend(ax)[-1] == "999 out of view:\nsee limits="


@pytest.mark.parametrize(
    "X",
    [
        np.ones((1, 3)),
        np.ones((2000, 2)),
        np.arange(9.0)[:, None],
        np.arange(20_000.0)[:, None] * [1, 2],
    ],
    ids=["one object", "one place", "one column", "a line"],
)
def test_flat_data_is_all_in_view(X, ax):
    plot.approximations(CredalPartition.from_labels(np.zeros(len(X), int)), X, ax=ax)
    assert legend(ax) == ["lower: surely in", "upper: possibly in", "0"]
    assert len(ax.patches) == 2


def test_thousands_of_clusters_keep_short_legends(blobs, new_axes):
    partition = CredalPartition.from_labels(np.arange(12_000) % 2000)
    ax = plot.approximations(partition, blobs[0], ax=new_axes())
    assert len(ax.patches) == 24
    assert len(ax.texts) <= 30
    assert legend(plot.masses(partition, ax=new_axes())) == ["singletons"]
    assert plot.ambiguity(partition, ax=new_axes()).images[0].get_array().shape == (24, 24)


def areas(ax):
    """The area of each layer, by the shoelace formula."""
    outlines = [layer.get_paths()[0].vertices.T for layer in ax.collections if layer.get_fill()]
    return [abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 for x, y in outlines]


def test_bars_are_the_masses(ax):
    mass = pd.DataFrame([[0.1, 0.2, 0.3, 0.4], [0.5, 0.1, 0.4, 0]], ["first", "second"])
    plot.masses(Masses(mass, [set(), {"b"}, {"a", "c"}, {"a", "b", "c"}]), ax=ax)
    assert legend(ax) == ["b", "{a, c}", "Ω: any", "∅: none"]
    np.testing.assert_allclose(areas(ax)[:4], [0.3, 0.7, 0.4, 0.6])
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["first", "second"]


def test_many_bars_keep_each_clusters_mass(model, ax):
    plot.masses(model.partition_, ax=ax)
    clusters = cluster_of([layer.get_facecolor()[0] for layer in ax.collections])
    totals = np.bincount(clusters + 1, areas(ax))
    np.testing.assert_allclose(totals[1:], model.partition_.belief().sum(axis=0))
    assert totals.sum() == pytest.approx(600)


def test_ambiguity_shows_the_pairs_that_share_most(ax):
    sets = [{k} for k in range(40)] + [{7, 33}]
    plot.ambiguity(CredalPartition(np.eye(41), sets), ax=ax)
    assert [tick.get_text() for tick in ax.get_xticklabels()[:2]] == ["7", "33"]
    assert ax.images[0].get_array()[0, 1] == pytest.approx(100 * 0.25 / 41)


@pytest.mark.parametrize("name", ["partition", "approximations", "masses", "ambiguity"])
def test_names_are_plain_text(name, ax):
    names = [r"$\nosuch$", "_hidden"]
    X = pd.DataFrame([[0.0, 0], [1, 1]], names, names)
    partition = CredalPartition(X * 0 + np.eye(2), np.eye(2), frame=names)
    getattr(plot, name)(partition, *[X] * (name in ("partition", "approximations")), ax=ax)
    ax.figure.draw_without_rendering()  # mathtext would refuse the first name
    shown = (
        [tick.get_text() for tick in ax.get_yticklabels()] if name == "ambiguity" else legend(ax)
    )
    assert shown[-2:] == names


def test_without_axes_there_is_a_new_figure_unless_the_input_is_bad(model, blobs):
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    X, partition, before = blobs[0][:600], model.partition_, plt.get_fignums()
    with pytest.raises(TypeError, match=r"such as model\.partition_; got ECM"):
        plot.partition(model, X)
    with pytest.raises(ValueError, match="has 600 rows, where 599"):
        plot.partition(partition, X[1:])
    with pytest.raises(ValueError, match="NaN"):
        plot.partition(partition, X * [1, np.nan])
    with pytest.raises(ValueError, match="limits must be"):
        plot.partition(partition, X, limits=(0, 1))
    with pytest.raises(ValueError, match="9 is not in the frame"):
        plot.approximations(partition, X, clusters=9)
    with pytest.raises(ValueError, match="no rows"):
        plot.masses(partition[:0])
    assert plt.get_fignums() == before
    figure = plot.partition(partition, X).figure
    assert figure is plt.gcf()
    plt.close(figure)
