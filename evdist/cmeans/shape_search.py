"""Where clusters with shapes start.

k-means cuts long clusters across, and the shapes would then keep those cuts. So other starts
compete with it: k-means after the whole data has been made round, or along one of its main axes,
and many small cells that are joined while they continue each other (Banfield and Raftery 1993).
"""

from collections.abc import Iterator

import numpy as np

from evdist.centers import Points, merge_greedily, rounded, seeded_kmeans
from evdist.cmeans import geometry, shapes
from evdist.cmeans.model import Model
from evdist.cmeans.sample import ScaledSample
from evdist.compiled.jit import Array

# So many small cells for each cluster are about round even in one that is ten times as long as
# wide.
CELLS_A_CLUSTER = 10
# Joining k cells of d columns takes about k² d³ operations. Beyond this many, which caps its time,
# that start is left out.
MOST_JOINING = 2**29
# Caps on the cost: the axes along which k-means is tried, and the rounds of further starts.
MOST_AXES, ROUNDS = 4, 4
# A start is iterated only far enough to compare it: so often, or until it gains less than this.
ITERATIONS, GAIN = 30, 1e-3


def with_shapes(
    objects: ScaledSample, model: Model, n_objects: int, seed: int, *, search: bool
) -> Model:
    """Give round k-means clusters their shapes. With ``search``, other starts may replace them.

    ``n_objects`` is the size of the whole data, by which the shapes are regularised.
    """
    values, weights = np.asarray(objects.values, float), objects.weights
    nearest = objects.nearest_of(model)
    delta = geometry.automatic_delta(objects, model, nearest)
    # Far outliers would stretch the shapes, and are left out.
    inside = nearest.first_square <= (2 * delta) ** 2
    values, weights = values[inside], weights[inside]
    values = values - (origin := weights @ values / weights.sum())
    spreads = np.sqrt(weights @ values**2)
    spreads = np.where(spreads > 1e-12 * spreads.max(), spreads, spreads.max() or 1.0)
    units = spreads / np.exp(np.log(spreads).mean())
    round_ones = np.tile(np.diag(units**-2), (len(model.centers), 1, 1))
    model = model.but(shapes=round_ones, units=units, n_objects=n_objects)

    def fitted(labels: Array) -> Model:
        """The model that starts from these clusters."""
        totals, firsts, seconds = _cells(values, weights, labels, len(model.centers))
        centers = np.where(totals[:, None] > 0, origin + _means(totals, firsts), model.centers)
        own = shapes.of_scatters(_scatters(totals, firsts, seconds), totals * n_objects, units)
        start = model.but(centers=centers, shapes=own)
        return objects.descend(start, ITERATIONS, GAIN) if search else start

    def criterion(fit: Model) -> float:
        return rounded(objects.sums_for(fit).criterion, 6)

    best, count = fitted(nearest.first[inside]), len(model.centers)
    if not search:
        return best
    starts = _first_starts(values / units, weights, count, seed)
    best = min(best, *map(fitted, starts), key=criterion)
    for turn in range(ROUNDS):
        # Clusters that are partly right have about the right shape, in which the rest are round.
        points = values @ np.linalg.cholesky(best.state[:, 1:].mean(axis=0))
        starts = _starts_in(points, values / units, weights, count, seed + 2 + turn)
        found = min(map(fitted, starts), key=criterion)
        if criterion(found) > (1 - GAIN) * criterion(best):
            break
        best = found
    return best


def shapes_explain(values: Array, weights: Array, labels: Array) -> bool:
    """Whether a Gaussian for each cluster describes the rows better than one Gaussian does.

    This is the ICL of Biernacki, Celeux and Govaert (2000): the likelihood of the rows together
    with their labels, less BIC's penalty. Cutting one Gaussian or uniform cloud gains nothing.
    """
    (n_rows, d), labels = values.shape, np.unique(labels, return_inverse=True)[1]

    def icl(labels: Array, count: int) -> float:
        shares, *moments = _cells(values, weights / weights.sum(), labels, count)
        covariances = _scatters(shares, *moments) / shares[:, None, None]
        log_volumes = np.log(shapes.spectra(covariances, shares * n_rows)[0]).sum(axis=1) / 2
        penalty = count * (d + 1) * (d + 2) / 4 * np.log(n_rows)
        return n_rows * shares @ (np.log(shares) - log_volumes) - penalty

    return not len(labels) or icl(labels, labels.max() + 1) > icl(0 * labels, 1)


def _first_starts(values: Array, weights: Array, count: int, seed: int) -> Iterator[Array]:
    """Yield labellings of the rows into ``count`` clusters, for the shapes to start from.

    They cluster the rows as they are, whitened, and along each of their widest axes.
    """
    covariance = ((values.T * weights) @ values)[None]
    variances, axes = shapes.spectra(covariance, np.array([len(values)]), vectors=True)
    whitened = values @ (axes[0] / np.sqrt(variances[0]))
    for turn, points in enumerate((values, whitened)):
        yield from _starts_in(points, values, weights, count, seed + turn)
    for axis in whitened.T[::-1][:MOST_AXES]:
        yield _kmeans(axis[:, None], weights, count, seed)


def _starts_in(
    points: Array, values: Array, weights: Array, count: int, seed: int
) -> Iterator[Array]:
    """Partitions by k-means on ``points``, a linear map of ``values``, and by joining its cells."""
    n_rows, n_columns = values.shape
    ample = n_rows // (shapes.OBJECTS_A_COLUMN * n_columns)
    n_cells = min(CELLS_A_CLUSTER * count, ample, int((MOST_JOINING / n_columns**3) ** 0.5))
    yield _kmeans(points, weights, count, seed)
    if n_cells > count:
        cells = _kmeans(points, weights, n_cells, seed)
        yield _joined(*_cells(values, weights * n_rows, cells, n_cells), count)[cells]


def _kmeans(points: Array, weights: Array, count: int, seed: int) -> Array:
    """Each point's label in k-means with ``count`` clusters."""
    return seeded_kmeans(Points(points, weights), count, seed, 10).first


def _cells(values: Array, weights: Array, labels: Array, count: int) -> tuple[Array, Array, Array]:
    """Each cell's Σ w, Σ w x and Σ w x xᵀ."""
    firsts, seconds = np.split(shapes.cell_moments(values, labels, weights, count), [count])
    return np.bincount(labels, weights, count), firsts, seconds.reshape(count, values.shape[1], -1)


def _means(totals: Array, firsts: Array) -> Array:
    """Each cell's mean, from its Σ w and Σ w x; 0 for an empty one."""
    return firsts / np.maximum(totals, 1e-300)[:, None]


def _scatters(totals: Array, firsts: Array, seconds: Array) -> Array:
    """Each cell's scatter matrix around its mean, from its Σ w, Σ w x and Σ w x xᵀ."""
    return seconds - firsts[:, :, None] * _means(totals, firsts)[:, None]


def _joined(totals: Array, firsts: Array, seconds: Array, count: int) -> Array:
    """Join cells greedily into ``count`` clusters, and give the cluster of each cell.

    The arguments, which are overwritten, are each cell's Σ w, Σ w x and Σ w x xᵀ. Each join adds
    the least to the criterion, Σ det(Σ_l)^(1/d).
    """

    def volumes(*sums: Array) -> Array:
        return np.exp(np.log(shapes.spectra(_scatters(*sums), sums[0])[0]).mean(axis=1))

    def costs_with(cell: int, others: Array) -> Array:
        both = volumes(*(part[others] + part[cell] for part in (totals, firsts, seconds)))
        return both - own[others] - own[cell]

    def merge(heir: int, gone: int, others: Array) -> Array:
        for part in (totals, firsts, seconds):
            part[heir] += part[gone]
        own[heir] += own[gone] + costs[heir, gone]
        return costs_with(heir, others)

    own, costs = volumes(totals, firsts, seconds), np.full((len(totals), len(totals)), np.inf)
    for cell in range(1, len(totals)):
        costs[cell, :cell] = costs[:cell, cell] = costs_with(cell, np.arange(cell))
    return np.unique(merge_greedily(costs, len(totals) - count, merge), return_inverse=True)[1]
