import pickle

import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import evdist
from evdist.density import merge_tree
from tests.helpers import chunkings, nothing_computed


def assert_components(found, grid, threshold):
    expected, count = ndimage.label(grid >= threshold, np.ones((3,) * grid.ndim))
    found = np.asarray(found)
    np.testing.assert_array_equal(found > 0, expected > 0)
    matches = np.unique(np.stack([found[found > 0], expected[found > 0]]), axis=1)
    assert matches.shape[1] == count == found.max()
    return count


@st.composite
def chunked_grids(draw):
    n_axes = draw(st.integers(1, 4))
    shape = tuple(draw(st.integers(1, {1: 60, 2: 20, 3: 9, 4: 5}[n_axes])) for _ in range(n_axes))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    grid = {
        "plateaus": lambda: random.integers(0, 4, shape),
        "sparse": lambda: random.random(shape, np.float32) * (random.random(shape) < 0.3),
        "signed": lambda: ndimage.gaussian_filter(random.normal(size=shape), 0.7),
        "holes": lambda: np.where(random.random(shape) < 0.2, np.nan, random.integers(0, 3, shape)),
    }[draw(st.sampled_from(["plateaus", "sparse", "signed", "holes"]))]()
    few = {1: 9, 2: 4, 3: 3, 4: 2}[n_axes]
    chunks = [draw(chunkings(length)) for length in shape]
    return grid, tuple((*own[: few - 1], sum(own[few - 1 :])) for own in chunks)


@given(chunked_grids())
def test_components_equal_scipys(case):
    grid, chunks = case
    tree = merge_tree(da.from_array(grid, chunks))
    levels = np.nanquantile(np.append(grid, 0), [0, 0.5, 0.8, 1], method="nearest")
    for threshold in [*levels.tolist(), 9]:
        count = assert_components(tree.components(threshold), grid, threshold)
        assert tree.n_components(threshold) == count
    whole = merge_tree(grid).to_frame()
    for column in ("height", "saddle"):
        np.testing.assert_array_equal(np.sort(tree.to_frame()[column]), np.sort(whole[column]))


@pytest.mark.parametrize("n_axes", [2, 3, 4])
@pytest.mark.parametrize("flipped", [False, True])
def test_a_diagonal_crosses_chunk_corners(n_axes, flipped):
    grid = np.zeros((4,) * n_axes, bool)
    grid[(np.arange(4),) * n_axes] = True
    grid = grid[::-1] if flipped else grid
    labels = merge_tree(da.from_array(grid, 2)).components(1).compute()
    np.testing.assert_array_equal(labels, grid)


def test_a_large_array_in_memory_gives_one_in_memory():
    grid = np.random.default_rng(0).random((1000, 40), np.float32)
    labels = merge_tree(grid).components(0.7)
    assert isinstance(labels, np.ndarray)
    assert_components(labels, grid, 0.7)


def test_the_threshold_is_rounded_like_the_grid():
    grid = np.array([0.7, 0, 0.7], np.float32)
    assert merge_tree(grid).components(0.7).tolist() == [1, 0, 2]


def test_the_table_of_peaks():
    peaks = merge_tree([0, 3, 1, 2, 2, 0, 5]).to_frame()
    assert peaks.to_dict("list") == {
        "height": [5, 3, 2],
        "saddle": [0, 0, 1],
        "parent": [-1, -1, 1],
        "cell": [(6,), (1,), (4,)],
    }


def test_a_grid_of_zeros():
    tree = merge_tree(np.zeros((3, 4)))
    assert not tree.components(1).any()
    assert tree.components(0).all()


def test_zarr_on_a_cluster_and_saved(client, tmp_path):
    grid = ndimage.gaussian_filter(np.random.default_rng(0).random((20, 20, 20)), 1)
    grid[:10] = 0
    stored = zarr.create_array(tmp_path / "grid", data=grid, chunks=(7, 9, 20))
    tree = merge_tree(stored)
    with nothing_computed():
        labels = tree.components(0.53)
    assert labels.chunksize == (7, 9, 20)
    assert_components(labels, grid, 0.53)
    evdist.save(tree, tmp_path / "tree")
    for other in (evdist.load(tmp_path / "tree"), pickle.loads(pickle.dumps(tree))):
        np.testing.assert_array_equal(other.components(0.53), labels)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        (np.ones((2,) * 5), "1 to 4 dimensions"),
        (np.ones((0, 3)), "above 0"),
        (np.array(["a"]), "real numbers"),
        (da.ones((2**16, 2**16), chunks=-1), "smaller chunks"),
    ],
)
def test_bad_grids(grid, message):
    with pytest.raises(ValueError, match=message):
        merge_tree(grid)
