import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score as ari

from evdist import DensityClustering
from evdist.blocks import Sample, grid
from evdist.density import adaptive

MIXTURES = [
    [((0, 0), 0.05, 300), ((0.4, 0), 0.05, 300), ((10, 0), 2, 300), ((10, 12), 2, 300)],
    [((0, 0), (3, 0.08), 1500), ((0, 0.6), (3, 0.08), 1500), ((0, 8), 1.5, 500)],
    [((0,), 0.05, 400), ((0.5,), 0.05, 400), ((9,), 1, 200), ((17,), 1, 200)],
]


def drawn(mixture, seed=1):
    generator = np.random.default_rng(seed)
    parts = [generator.normal(at, spread, (n, len(at))) for at, spread, n in mixture]
    return np.vstack(parts), np.repeat(range(len(parts)), list(map(len, parts)))


@pytest.mark.parametrize("mixture", MIXTURES)
def test_thin_and_wide_clusters_are_found_together(mixture):
    X, truth = drawn(mixture)
    model = DensityClustering().fit(X)
    assert model.n_clusters_ == len(mixture)
    assert ari(truth, model.labels_) > 0.95
    assert_array_equal(model.partition_.outliers(), model.labels_ == -1)
    assert_array_equal(DensityClustering().fit_predict(X * 1024), model.labels_)


def test_one_bandwidth_misses_some_of_them():
    X, truth = drawn(MIXTURES[0])
    assert ari(truth, DensityClustering(adaptive=False).fit_predict(X)) < 0.8


@pytest.mark.parametrize("n_axes", [1, 2, 3])
def test_the_density_is_the_sum_of_the_widened_windows(n_axes, monkeypatch):
    X = np.random.default_rng(0).normal(size=(300, n_axes)) * np.repeat([0.3, 2], 150)[:, None]
    bandwidth = np.full(n_axes, [0.03, 0.2, 0.5][n_axes - 1])
    model = DensityClustering(bandwidth=bandwidth, adaptive=True).fit(X)
    pilot = model._pilot(Sample.of(X), bandwidth, n_axes)
    factors = adaptive.Widening.of(pilot, 300, bandwidth).factors(pilot.at(X))
    assert model.widening_ == pytest.approx(factors.max())
    assert factors[:150].mean() < 1.1 < 1.3 < factors[150:].mean()
    exact = np.ones(300)
    for column, cells in zip(X.T, model.grid_axes_, strict=True):
        spreads = factors * bandwidth[0]
        bells = np.exp(-(((cells[:, None] - column) / spreads) ** 2) / 2) / spreads / 2.5066
        exact = exact[..., None, :] * bells if n_axes < 3 else exact[..., None, :] * bells[::4]
    found = model.density_ if n_axes < 3 else model.density_[::4, ::4, ::4]
    assert_allclose(found, exact.mean(axis=-1), atol=0.01 * found.max())
    volume = np.prod([cells[1] - cells[0] for cells in model.grid_axes_])
    assert model.density_.sum() * volume == pytest.approx(1, abs=1e-3)

    monkeypatch.setitem(grid.CHUNK_SIDES, n_axes, len(model.density_) // 2 + 1)
    chunked = DensityClustering(bandwidth=bandwidth, adaptive=True).fit(da.from_array(X, (70, -1)))
    assert_allclose(chunked.density_, model.density_, rtol=1e-5, atol=1e-12)
    assert_array_equal(chunked.labels_, model.labels_)


def test_the_pilot_is_near_the_true_density():
    X = np.random.default_rng(0).normal(size=(20_000, 2)) * [1, 50]
    found = adaptive.Pilot.of(Sample.of(X), len(X), X.std(axis=0)).at(X)
    errors = found + np.square(X / [1, 50]).sum(axis=1) / 2 + np.log(2 * np.pi * 50)
    assert abs(np.median(errors)) < 0.2
    assert np.quantile(abs(errors), 0.9) < 0.6


def test_it_is_refused_where_it_cannot_be_done():
    with pytest.raises(ValueError, match="adaptive=True takes up to 3 columns"):
        DensityClustering(adaptive=True).fit(np.random.default_rng(0).normal(size=(50, 4)))


def test_label_and_status_agree_for_the_stars(shared):
    table = (
        DensityClustering().fit(shared("data/stars.parquet").iloc[::10, :2]).partition_.to_frame()
    )
    assert_array_equal(table["label"] == -1, table["status"] == "outlier")


@pytest.mark.parametrize("seed", [2, 15, 32])
def test_chance_clumps_of_one_blob_are_no_clusters(seed):
    X = np.random.default_rng(seed).normal(size=(1000, 2))
    assert DensityClustering().fit(X).n_clusters_ == 1
