"""The density, its thresholds and the degrees, against their definitions."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import cdist

from evdist import DensityClustering
from evdist.density.estimator import density_of
from evdist.intake.tables import read_table


def cells_of(model):
    axes = model.grid_axes_
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def nearest_cells(model, X):
    columns = zip(model.grid_axes_, X.T, strict=True)
    return tuple(abs(axis - column[:, None]).argmin(axis=1) for axis, column in columns)


def parzen(at, X, bandwidth, weights):
    bells = np.exp(-cdist(at / bandwidth, X / bandwidth, "sqeuclidean") / 2)
    return bells @ weights / weights.sum() / np.prod(np.sqrt(2 * np.pi) * bandwidth)


@pytest.mark.parametrize("n_axes", [1, 2, 3, 4])
@pytest.mark.parametrize("n_rows", [1, 12])
def test_within_a_hundredth_of_the_exact_sum(n_axes, n_rows):
    random = np.random.default_rng(n_axes)
    bandwidth = np.array([0.5, 20, 0.01, 3])[:n_axes]
    X, weights = 1.5 * random.normal(size=(n_rows, n_axes)) * bandwidth, random.random(n_rows)
    model = DensityClustering(bandwidth=bandwidth).fit(X, sample_weight=weights)
    exact = parzen(cells_of(model), X, bandwidth, weights)
    assert abs(model.density_.ravel() - exact).max() < 0.01 * exact.max()
    volume = np.prod([axis[1] - axis[0] for axis in model.grid_axes_])
    assert model.density_.sum() * volume == pytest.approx(1)


@pytest.mark.parametrize(
    ("kernel", "integral"),
    [
        (lambda u: np.maximum(1 - abs(u), 0), 1),
        (lambda u: np.maximum(1 - np.linalg.norm(u, axis=1), 0), np.pi / 3),
        (lambda u: np.exp(-((u - [1, 0]) ** 2) / 2), 2 * np.pi),
    ],
    ids=["product", "cone", "off-centre"],
)
def test_an_experts_kernel(kernel, integral):
    X = np.random.default_rng(0).normal(size=(100, 2))
    model = DensityClustering(bandwidth=[1, 2], kernel=kernel).fit(X)
    cells = cells_of(model)
    degrees = (kernel((cells - x) / [1, 2]).reshape(len(cells), -1).prod(axis=1) for x in X)
    exact = sum(degrees) / (len(X) * 2 * integral)
    assert abs(model.density_.ravel() - exact).max() < 0.01 * exact.max()


def test_the_search_serves_an_experts_kernel(blobs):
    gaussian = DensityClustering().fit(blobs[0])
    model = DensityClustering(kernel=lambda u: np.maximum(1 - abs(u), 0)).fit(blobs[0])
    assert model.n_clusters_ == 3
    np.testing.assert_allclose(model.bandwidth_, np.sqrt(6) * gaussian.bandwidth_, rtol=0.01)


@pytest.mark.parametrize("n_axes", [1, 2, 3, 4])
def test_chunks_give_the_density_of_a_whole_grid(n_axes, make_large):
    X = np.random.default_rng(0).normal(size=(700, n_axes))
    model = DensityClustering(bandwidth=[0.1, 0.2, 0.4, 0.9][n_axes - 1], threshold="robust")
    whole = model.fit(X).cut("robust")
    make_large()
    chunked = model.fit(X)
    assert min(chunked.density_.numblocks) > 1
    np.testing.assert_allclose(chunked.density_, whole.density_, rtol=1e-6)
    np.testing.assert_array_equal(chunked.labels_, whole.labels_)
    assert chunked._gradient == pytest.approx(whole._gradient)


def test_weights_count_like_repeated_rows(blobs):
    X, counts = blobs[0], np.random.default_rng(0).integers(0, 4, 1800)
    model = DensityClustering(bandwidth=0.5)
    repeated = model.fit(np.repeat(X, counts, axis=0)).density_
    np.testing.assert_allclose(model.fit(X, sample_weight=counts).density_, repeated, rtol=1e-6)


def test_a_given_grid_shape(blobs):
    X = blobs[0]
    model = DensityClustering(bandwidth=0.5, grid_shape=(64, 300)).fit(X)
    exact = parzen(cells_of(model), X, np.full(2, 0.5), np.ones(len(X)))
    assert model.density_.shape == (64, 300)
    assert abs(model.density_.ravel() - exact).max() < 0.01 * exact.max()
    assert DensityClustering(grid_shape=48).fit(X).n_clusters_ == 3


@pytest.mark.parametrize("threshold", ["auto", 0.01, 0.03])
@pytest.mark.parametrize(("seed", "large"), [(0, False), (1, True)])
def test_degrees_equal_a_search_over_levels(threshold, seed, large, make_large):
    random = np.random.default_rng(seed)
    X = random.uniform(0, 9, (6, 2))[random.integers(6, size=600)] + random.normal(0, 0.5, (600, 2))
    if large:
        make_large()
    model = DensityClustering(bandwidth=0.35, threshold=threshold, grid_shape=52).fit(X)
    density, new = np.asarray(model.density_), random.uniform(0, 9, (300, 2))
    cells = nearest_cells(model, new)
    tops = [model.subclusters(label).iloc[0, -2:] for label in range(model.n_clusters_)]
    tops = nearest_cells(model, np.array(tops))

    joined = np.zeros((len(new), model.n_clusters_))
    for level in np.unique(density[density > 0]):
        components = ndimage.label(density >= level, np.ones((3, 3)))[0]
        own = components[cells][:, None]
        joined[(own == components[tops]) & (own > 0)] = level

    partition, labels = model.predict_mass(new), model.predict(new)
    owners = model._cut.grade(density_of(model).locate(read_table(new)).compute())[0]
    scales = np.broadcast_to(model.threshold_, model.n_clusters_)[owners]
    degrees = np.minimum(joined / scales[:, None], 1)
    assert model.n_clusters_ > 1
    empty, highest = partition.to_frame()["empty_mass"].to_numpy(), degrees.max(axis=1)
    if threshold == "auto":  # which scales each object's degrees up
        np.testing.assert_array_equal(partition.outliers(), labels < 0)
        np.testing.assert_array_equal(empty == 0, highest == 1)
        degrees *= ((1 - empty) / np.maximum(highest, 1e-300))[:, None]
    np.testing.assert_allclose(partition.plausibility(), degrees, atol=1e-12)
    np.testing.assert_allclose(empty, 1 - degrees.max(1), atol=1e-12)
    np.testing.assert_array_equal(partition.labels(), labels)
    inside = labels >= 0
    np.testing.assert_array_equal(degrees[inside, labels[inside]], degrees[inside].max(axis=1))
    if threshold != "auto":
        np.testing.assert_array_equal(inside, density[cells] >= threshold)


def test_the_robust_threshold_is_in_the_widest_quiet_range(blobs):
    model = DensityClustering(bandwidth=0.6, threshold="robust").fit(blobs[0])
    density = model.density_
    roots = np.linspace(0, np.sqrt(density.max()), 400)[1:]
    counts = [ndimage.label(density >= root**2, np.ones((3, 3)))[1] for root in roots]
    widest = max(np.split(roots, np.flatnonzero(np.diff(counts)) + 1), key=len)
    assert np.sqrt(model.threshold_) == pytest.approx(widest.mean(), rel=0.01)


def test_the_gradient_threshold_is_the_authors_formula(blobs):
    X, sigma = blobs[0], 0.6
    model = DensityClustering(bandwidth=sigma, threshold="gradient").fit(X)
    bells = np.exp(-cdist(X, X, "sqeuclidean") / (2 * sigma**2)) / (2 * np.pi * sigma**2)
    density = bells.sum(axis=1)
    gradient = (bells @ X - density[:, None] * X) / sigma**2
    expected = (np.linalg.norm(gradient, axis=1) / np.sqrt(density)).max() / len(X)
    assert model.threshold_ == pytest.approx(expected, rel=0.03)
