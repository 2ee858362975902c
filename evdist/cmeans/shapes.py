"""Clusters with shapes (Gustafson and Kessel 1979; Antoine et al. 2012), in plain numpy.

Cluster l measures distances by S_l = det(Σ_l)^(1/d) Σ_l⁻¹, and a set by the mean of its clusters'.
The ``moments`` of a pass are Σ w m(A)^β x for each set, and then each cluster's Σ pull · x xᵀ.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from evdist.belief import SLICE_VALUES
from evdist.blocks import by_slices, join
from evdist.centers import Nearest, Search
from evdist.compiled.jit import Array

# No variance of the clusters' common shape falls below this share of their mean, so that a cluster
# may be about a hundred times as long as it is wide.
LEAST_VARIANCE = 1e-4
# The same for a cluster, measured by that shape. One that is constant in a column would otherwise
# flatten without end, and then tell objects by that column alone.
LEAST_OWN = 0.1
# A cluster with fewer objects than this for each column is drawn towards the common shape. Even
# with five, chance alone spreads the variances of a round cluster from 0.3 to 2.1 (Marchenko and
# Pastur).
OBJECTS_A_COLUMN = 5


@dataclass(frozen=True, eq=False)
class ShapedSearch(Search):
    """The nearest prototypes, each by its own shape."""

    shapes: Any = None

    def nearest(self, block: Array, count: int) -> Nearest:
        def of_slice(X: Array) -> Nearest:
            return Nearest.of(squares(X, self.centers, self.shapes, singles), count)

        singles, size = np.eye(len(self.centers)), slice_rows(*self.centers.shape)
        return Nearest(*join(by_slices(of_slice, size, self._read(block))))

    def _moments(self, block: Array, cells: Array, weights: Array) -> Array:
        return cell_moments(self._read(block), cells, weights, len(self.centers))

    def _read(self, block: Array) -> Array:
        return np.asarray(super()._read(block), float)


def slice_rows(n_sets: int, n_columns: int) -> int:
    """So many rows keep a few n × f and n × d arrays in the cache."""
    return max(1024, SLICE_VALUES // 4 // max(n_sets, n_columns))


def cell_moments(X: Array, cells: Array, weights: Array, count: int) -> Array:
    """The moments of rows that are each in one of ``count`` clusters, given by ``cells``.

    The first ``count`` rows hold each cluster's Σ w x. Then come d rows of Σ w x xᵀ for each.
    """
    found = np.zeros((count, 1 + X.shape[1], X.shape[1]))
    for cell in range(count):
        own, pull = X[held := np.flatnonzero(cells == cell)], weights[held]
        found[cell, 0], found[cell, 1:] = pull @ own, (own.T * pull) @ own
    return np.concatenate([found[:, 0], *found[:, 1:]])


def squares(X: Array, barycenters: Array, shapes: Any, means: Array) -> Array:
    """(x − v̄_A)ᵀ S̄_A (x − v̄_A), of shape (n, f). ``means`` averages clusters into sets."""
    own = np.column_stack([np.einsum("ij,ij->i", X @ shape, X) for shape in shapes])
    pulled = _shaped(shapes, means, barycenters)
    found = own @ means.T
    found -= X @ (2 * pulled.T)
    found += np.einsum("ij,ij->i", pulled, barycenters)
    return np.maximum(found, 0, out=found)


def moments(X: Array, powers: Array, pulls: Array) -> Array:
    """A pass's moments, from each object's w m(A)^β and its Σ_{A ∋ l} |A|^(α−1) w m(A)^β."""
    found = [powers.T @ X]
    for pull in pulls.T:
        held = pull != 0
        own, pull = (X, pull) if held.all() else (X[held], pull[held])
        found.append((own.T * pull) @ own)
    return np.concatenate(found)


def prototypes(
    totals: Array, firsts: Array, means: Any, penalties: Array, centers: Array, shapes: Array
) -> Array:
    """The prototypes that minimise J for these shapes, found from the present ``centers``.

    They solve Σ_{A ∋ l} |A|^(α−1) S̄_A Σᵢ wᵢ mᵢ(A)^β (xᵢ − v̄_A) = 0. For each set, ``totals`` has
    Σ w m(A)^β, ``firsts`` Σ w m(A)^β x and ``penalties`` |A|^α. ``means`` averages clusters into
    sets.

    With sets of several clusters that couples all c·d coordinates, hence conjugate gradients.
    """

    def pull(offsets: Array) -> Array:
        return (means.T @ (penalties[:, None] * _shaped(shapes, means, offsets))).ravel()

    def curvature(moves: Array) -> Array:
        return pull(totals[:, None] * (means @ moves.reshape(centers.shape)))

    def guess(pulls: Array) -> Array:
        return np.einsum("lij,lj->li", inverses, pulls.reshape(centers.shape)).ravel()

    weights = (means * means).T @ (penalties * totals)
    inverses = np.linalg.inv(shapes) / (weights + 1e-12 * weights.max() + 1e-300)[:, None, None]
    size = centers.size, centers.size
    system, hint = (LinearOperator(size, work, dtype=float) for work in (curvature, guess))
    wanted = pull(firsts - totals[:, None] * (means @ centers))
    return centers + cg(system, wanted, rtol=1e-8, maxiter=100, M=hint)[0].reshape(centers.shape)


def scatters(
    totals: Array, firsts: Array, seconds: Array, means: Any, penalties: Array, centers: Array
) -> Array:
    """Each cluster's scatter Σ_l = Σᵢ Σ_{A ∋ l} |A|^(α−1) wᵢ mᵢ(A)^β (xᵢ − v̄_A)(xᵢ − v̄_A)ᵀ.

    For each set, ``totals`` has Σ w m(A)^β, ``firsts`` Σ w m(A)^β x and ``penalties`` |A|^α.
    ``seconds`` has each cluster's Σ pull · x xᵀ, and ``means`` averages clusters into sets.
    """
    barycenters, found = means @ centers, seconds.copy()
    offsets = firsts - totals[:, None] * barycenters / 2
    for cluster, shares in enumerate(means.T * penalties):
        held = shares != 0
        cross = (offsets[held].T * shares[held]) @ barycenters[held]
        found[cluster] -= cross + cross.T
    return found


def of_scatters(scatter: Array, counts: Array, units: Array) -> Array:
    """The shapes S_l, from the scatter matrices Σ_l of clusters with ``counts`` objects.

    ``units`` are the columns' spreads, with a product of 1. The clusters' common shape is
    regularised first, and then each cluster's own where that common one is round.
    """
    scatter = scatter / np.outer(units, units)
    common, turn = spectra(scatter.sum(axis=0)[None], counts.sum(keepdims=True), vectors=True)
    rounding = turn[0] * np.sqrt(_stretches(common))
    variances, axes = spectra(rounding.T @ scatter @ rounding, counts, LEAST_OWN, vectors=True)
    axes = rounding @ axes
    return (axes * _stretches(variances)[:, None]) @ axes.swapaxes(1, 2) / np.outer(units, units)


def _stretches(variances: Array) -> Array:
    """The eigenvalues of det(Σ)^(1/d) Σ⁻¹, from those of Σ."""
    return np.exp(np.log(variances).mean(axis=1, keepdims=True)) / variances


def spectra(
    scatter: Array, counts: Array, least: float = LEAST_VARIANCE, *, vectors: bool = False
) -> tuple[Array, Any]:
    """The regularised eigenvalues of each scatter matrix, and with ``vectors`` its eigenvectors.

    They stay above ``least`` times their mean, and are drawn to it if a cluster has few objects.
    """
    values, axes = np.linalg.eigh(scatter) if vectors else (np.linalg.eigvalsh(scatter), None)
    values = np.maximum(values, 0)
    mean = values.mean(axis=1, keepdims=True)
    trust = np.clip(counts / (OBJECTS_A_COLUMN * scatter.shape[1]), 0, 1)[:, None]
    return np.maximum(trust * values + (1 - trust) * mean, least * mean + 1e-12), axes


def gaps(centers: Array, shapes: Array) -> Array:
    """The c × c squared distances between prototypes, under the mean of their two shapes."""
    offsets = centers[:, None] - centers
    own = np.einsum("lkj,lkj->lk", offsets @ shapes, offsets)
    return np.maximum(own + own.T, 0) / 2


def _shaped(shapes: Array, means: Array, vectors: Array) -> Array:
    """Each set's row of ``vectors`` times S̄_A, the mean of its clusters' shapes by ``means``."""
    found = np.zeros(vectors.shape)
    for shape, shares in zip(shapes, means.T, strict=True):
        held = shares != 0
        found[held] += shares[held, None] * (vectors[held] @ shape)
    return found
