import numpy as np
import pytest

from evdist.blocks import grid
from evdist.density import smoothing


@pytest.fixture
def blobs():
    """Three blobs, two of which touch, and their labels from the densest down."""
    random, sizes = np.random.default_rng(0), [900, 600, 300]
    truth = np.repeat(range(3), sizes)
    return np.array([[0, 0], [5, 1], [1, 12]])[truth] + random.normal(size=(len(truth), 2)), truth


@pytest.fixture
def make_large(monkeypatch):
    """Call to make small grids take the paths of those that do not fit in memory."""

    def shrink():
        for n_axes, side in {1: 50, 2: 50, 3: 20, 4: 16}.items():
            monkeypatch.setitem(grid.CHUNK_SIDES, n_axes, side)
        monkeypatch.setattr("evdist.blocks.grid.SMALL_CELLS", 100)
        monkeypatch.setattr(smoothing, "BATCH_ROWS", 1000)
        monkeypatch.setattr("evdist.blocks.lookup.BAND_CELLS", 5000)

    return shrink
