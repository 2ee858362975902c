import itertools
import pickle
from unittest.mock import Mock

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree
from sklearn.datasets import make_blobs

from evdist import ECM, CredalPartition, plot
from evdist.plot import raster
from evdist.plot.maps import draw_map
from evdist.plot.style import PALETTE
from tests.plot.reading import cluster_of, legend, pixel_at


def visible(ax):
    ax.figure.draw_without_rendering()
    return [text for text in ax.texts if text.get_visible()]


def test_a_place_has_its_clusters_colour_and_is_greyer_with_doubt(ax):
    places = np.repeat([[0.0, 0], [4, 0], [0, 4], [4, 4]], 50, axis=0)
    mass = np.repeat(np.eye(4), 50, axis=0)
    plot.map(CredalPartition(mass, [{0}, {1}, {0, 1}, set()]), places, ax=ax)
    first, second, ambiguous, outlier = pixel_at(ax, *places[::50].T)
    assert_allclose([first[:3], second[:3], outlier[:3]], [*PALETTE[:2, :3], [0, 0, 0]])
    assert np.ptp(ambiguous[:3]) < np.ptp(first[:3]) / 3
    assert min(first[3], ambiguous[3], outlier[3]) > 0.9
    assert pixel_at(ax, 2, 2)[3] == 0
    assert legend(ax) == ["sure 50.0%", "ambiguous 25.0%", "outliers 25.0%"]


def test_workers_draw_the_same_map_whatever_the_chunks(blobs, client, new_axes):
    X, truth = blobs
    here = plot.map(CredalPartition.from_labels(truth), X, ax=new_axes())
    lazy = CredalPartition.from_labels(da.from_array(truth, 7000))
    there = plot.map(lazy, da.from_array(X, ((5000, 0, 1, 6999), 2)), ax=new_axes())
    assert_array_equal(there.images[0].get_array(), here.images[0].get_array())
    assert [text.xy for text in there.texts] == [text.xy for text in here.texts]


@pytest.mark.parametrize("inches", [4, 10])
def test_names_do_not_overlap_and_the_largest_is_written(inches):
    X, labels = make_blobs([400] + [20] * 99, random_state=0)
    names = [f"$\\topic$ {k}, and more words" for k in range(100)]
    ax = Figure((inches, inches), layout="constrained").subplots()
    texts = visible(plot.map(CredalPartition.from_labels(labels), X, names=names, ax=ax))
    assert texts[0].get_text().split() == names[0].split()
    assert len(texts) >= inches
    boxes = [text.get_window_extent() for text in texts]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    assert ax.get_legend().get_window_extent().x1 <= ax.figure.bbox.x1
    assert len(visible(pickle.loads(pickle.dumps(ax)))) == len(texts)


def test_a_cluster_in_two_parts_is_named_on_one(ax):
    places = np.repeat([[0.0, 9], [9, 0], [5, 5], [1, 1]], [10, 9, 2, 20], axis=0)
    plot.map(CredalPartition.from_labels([0] * 21 + [1] * 20), places, ax=ax)
    assert_allclose(ax.texts[0].xy, [0, 9], atol=0.1)


def test_neighbours_differ_in_colour_among_many_clusters(ax):
    labels = np.arange(144)
    places = np.column_stack(np.divmod(labels, 12))[:, ::-1]  # a column is a colour of the palette
    plot.map(CredalPartition.from_labels(labels), places, ax=ax)
    hues = cluster_of(pixel_at(ax, *places.T)).reshape(12, 12)
    assert_array_equal(hues[0], range(12))
    assert np.diff(hues, axis=0).all()
    assert np.diff(hues, axis=1).all()


def test_every_plot_uses_the_partitions_names(new_axes):
    X, named = [[0, 0], [5, 5]], CredalPartition.from_labels([0, 1]).with_names(["cats", "dogs"])
    for function in plot.map, plot.partition, plot.approximations:
        assert [own.get_text() for own in function(named, X, ax=new_axes()).texts] == [
            "cats",
            "dogs",
        ]
    assert legend(plot.masses(named, ax=new_axes())) == ["cats", "dogs"]
    assert plot.ambiguity(named, ax=new_axes()).get_xticklabels()[1].get_text() == "dogs"
    assert plot.map(named, X, names={1: "hens"}, ax=new_axes()).texts[1].get_text() == "hens"
    assert not plot.map(named, X, names=False, ax=new_axes()).texts


def test_rows_without_a_place_are_counted(new_axes):
    partition, places = CredalPartition.from_labels([0, 1, 1]), [[1, 1], [np.nan, 2], [np.inf, 0]]
    ax = plot.map(partition, places, ax=new_axes())
    assert [text.get_text() for text in visible(ax)] == ["0"]
    assert legend(ax)[-1].startswith("2 out of view")
    ax = plot.map(partition, places, limits=((5, 6), (5, 6)), ax=new_axes())
    assert legend(ax)[-1].startswith("3 out of view")


def test_bad_input_is_refused(ax):
    partition = CredalPartition.from_labels(pd.Series([0, 1], ["a", "b"]))
    with pytest.raises(ValueError, match=r"two columns, but has 3\. NeighborMap"):
        plot.map(partition, np.ones((2, 3)), ax=ax)
    with pytest.raises(ValueError, match="another order"):
        plot.map(partition, pd.DataFrame(np.eye(2), ["b", "a"]), ax=ax)
    with pytest.raises(ValueError, match="coordinates are missing"):
        plot.map(partition, np.full((2, 2), np.nan), ax=ax)
    with pytest.raises(ValueError, match="1 names for 2 clusters"):
        plot.map(partition, np.eye(2), names=["a"], ax=ax)


@pytest.mark.parametrize("form", ["array", "frame", "lazy array", "lazy frame", "cube"])
def test_partition_maps_a_sample_of_many_objects_with_their_own_masses(form, ax, monkeypatch):
    monkeypatch.setattr("evdist.plot.plane.PLACED_ROWS", 900)
    monkeypatch.setattr("evdist.plot.objects.draw_map", draw := Mock(wraps=draw_map))
    labels = np.arange(3000) // 100
    X = np.random.default_rng(0).normal(8 * np.eye(100)[labels], 0.6)
    frame = pd.DataFrame(X, index=np.arange(3000) * 2 + 7).add_prefix("x")
    X = {
        "array": X,
        "frame": frame,
        "lazy array": da.from_array(X, (700, 100)),
        "lazy frame": dd.from_pandas(frame, npartitions=4),
        "cube": xr.DataArray(X.reshape(30, 100, 100), dims=("y", "x", "band")),
    }[form]
    plot.partition(ECM(30, random_state=0).fit(X).partition_, X, ax=ax)

    assert ax.get_xlabel() == "A random 900 of the 3,000 objects"
    rows, plane, _ = draw.call_args.args
    places, found = plane.points.compute(), raster.codes_of(rows).compute() // 3
    nearest = KDTree(places).query(places, [2])[1][:, 0]
    assert (len(places), len(set(found))) == (900, 30)
    assert np.mean(found == found[nearest]) > 0.95


@pytest.mark.parametrize("lazy", [False, True])
def test_partition_makes_a_map_only_where_components_mix_the_clusters(lazy, new_axes):
    def draw(n_clusters):
        labels = np.arange(600) % n_clusters
        X = np.random.default_rng(0).normal(8 * np.eye(100)[labels], 0.6)
        X = da.from_array(X, (250, 100)) if lazy else X
        return plot.partition(CredalPartition.from_labels(labels), X, ax=new_axes())

    assert draw(2).get_xlabel().startswith("Component 1")
    mapped = draw(30)
    assert not mapped.get_xlabel()
    hues = cluster_of(pixel_at(mapped, *np.transpose([text.xy for text in mapped.texts[:12]])))
    assert np.mean(hues == np.arange(12)) > 0.8
