"""Gaussian mixtures and their EM update. A fit and its replicates are one kind of stack."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from evdist.compiled.jit import Array, frozen
from evdist.mixture import kernels

# A block is read in slices of this many values, which stay in the cache for all the mixtures.
SLICE_VALUES = 2**14
# No variance is below this share of its column's, nor of the widest variance in its cluster.
LEAST_SHARE, LEAST_CONDITION = 1e-6, 1e-12
NO_SEEDS = np.empty(0, np.int64)

Terms = tuple[Array, Array, Array]


class Mixtures(NamedTuple):
    """B mixtures of c Gaussians in d columns.

    Attributes
    ----------
    weights, means
        (B, c) and (B, c, d).
    covariances
        (B, c, d, d) if full, (B, 1, d, d) if tied, (B, c, d) if diagonal, (B, c, 1) if spherical.
    """

    weights: Array
    means: Array
    covariances: Array

    @property
    def n_clusters(self) -> int:
        return self.weights.shape[1]

    def take(self, which: Any) -> Mixtures:
        return Mixtures(*(part[which] for part in self))

    def terms(self) -> Terms:
        """What the kernels take: μ, W with WᵀW = Σ⁻¹, and log(π det(W) / (2π)^(d/2))."""
        d = self.means.shape[2]
        padding = (0, -d % kernels.LANES)
        if self.covariances.ndim == 4:
            factors = np.tril(np.linalg.inv(np.linalg.cholesky(self.covariances)))
            diagonals = np.diagonal(factors, axis1=2, axis2=3)
            factors = np.pad(factors, [(0, 0), (0, 0), padding, padding])
        else:
            diagonals = np.broadcast_to(self.covariances**-0.5, self.means.shape)
            factors = np.pad(diagonals, [(0, 0), (0, 0), padding])[:, :, None]
        offsets = np.log(self.weights) + np.log(diagonals).sum(axis=2) - d * math.log(math.tau) / 2
        means = np.pad(self.means, [(0, 0), (0, 0), padding])
        return frozen(means), frozen(factors), frozen(offsets)


class Sums(NamedTuple):
    """For each mixture Σ w log f(x); for its clusters Σ w p, Σ w p (x − μ), and the same squared.

    The squares are matrices, of which the lower triangle counts, or diagonals of shape (1, d).
    Columns may be padded.
    """

    likelihoods: Array
    counts: Array
    shifts: Array
    scatters: Array

    @property
    def mean_likelihoods(self) -> Array:
        totals = self.counts.sum(axis=1)
        return self.likelihoods / np.where(totals > 0, totals, 1)


def block_sums(
    terms: Terms, seeds: Array, block: Array, rows: Sequence[int], weights: Array
) -> Sums:
    """The E-step. With ``seeds``, each mixture sees its own bootstrap sample of these ``rows``."""
    means, factors, offsets = terms
    shapes = (len(means),), offsets.shape, means.shape, (*offsets.shape, *factors.shape[2:])
    sums = tuple(np.zeros(shape) for shape in shapes)
    size = max(SLICE_VALUES // block.shape[1], 16 * kernels.TILE)
    for start in range(0, len(block), size):
        values, own = (frozen(part[start : start + size], float) for part in (block, weights))
        kernels.add_sums(values, own, int(rows[start]), frozen(seeds), terms, sums)
    return Sums(*sums)


def posteriors(terms: Terms, block: Array) -> tuple[Array, Array]:
    """p(k | x), of shape (B, n, c), and log f(x), of shape (B, n)."""
    found = kernels.posteriors(frozen(block, float), terms)
    return found[..., :-1], found[..., -1]


class Family(NamedTuple):
    """The mixtures among which EM searches.

    Attributes
    ----------
    covariance
        "full", "tied", "diag" or "spherical".
    floors
        (d,) the least variances. In units of their roots, no eigenvalue is below 1.
    added
        What is added to every variance.
    """

    covariance: str
    floors: Array
    added: float = 0.0

    @classmethod
    def of(
        cls, covariance: str, added: float | None, values: Array, weights: Array, lost: Any = 0
    ) -> Family:
        """Without ``added``, the floors follow from a sample of the objects.

        Filled holes lie on a plane, where a cluster could gain any likelihood. So the variance that
        each column has ``lost`` by them is a floor too.
        """
        centred = values - np.median(values, axis=0)
        variances = np.average((centred - np.average(centred, 0, weights)) ** 2, 0, weights)
        variances[variances == 0] = variances.mean() or 1
        if added is not None:
            return cls(covariance, np.minimum(LEAST_CONDITION * variances, added / 2), added)
        # Values that are recorded in steps of h are uncertain by the variance h² / 12. Without that
        # floor, a cluster gains any likelihood by shrinking onto one value of a discrete column.
        gaps = np.diff(ordered := np.sort(values, axis=0), axis=0)
        steps = np.nan_to_num(gaps.min(axis=0, where=gaps > 0, initial=np.inf), posinf=0)
        # The gaps between distant clusters are no measure of how narrow one may be. A twentieth of
        # a Gaussian's values typically span a sixth of its deviation.
        count = max(len(values) // 20, 1)
        spans = ordered[count:] - ordered[:-count] if len(values) > 1 else np.zeros(values.shape)
        local = np.square(10 * np.median(spans, axis=0))
        variances = np.where(local > 0, np.minimum(variances, local), variances)
        floors = np.clip(lost, LEAST_SHARE * variances, variances / 3)
        return cls(covariance, np.maximum(floors, steps**2 / 12))

    @property
    def has_matrices(self) -> bool:
        return self.covariance in ("full", "tied")

    def updated(self, means: Array, sums: Sums) -> Mixtures:
        """The M-step, from sums about these means. An empty cluster stays, with a tiny weight."""
        d, totals = means.shape[2], sums.counts.sum(axis=1, keepdims=True)
        counts = sums.counts + 1e-18 * np.where(totals > 0, totals, 1)
        weights = counts / counts.sum(axis=1, keepdims=True)
        shifts = sums.shifts[..., :d] / counts[..., None]
        if self.has_matrices:
            lower = np.tril(sums.scatters[..., :d, :d]) / counts[..., None, None]
            spread = lower + np.tril(lower, -1).mT - shifts[..., None] * shifts[..., None, :]
        else:
            spread = sums.scatters[..., 0, :d] / counts[..., None] - shifts**2
        if self.covariance == "tied":
            spread = np.einsum("bk,bkij->bij", weights, spread)[:, None]
        elif self.covariance == "spherical":
            spread = spread.mean(axis=2, keepdims=True)
        return Mixtures(weights, means + shifts, self._regularised(spread))

    def of_shares(self, values: Array, shares: Array) -> Mixtures:
        """The M-step for some rows and their (n, c) weights in each cluster."""
        counts, squares = shares.sum(axis=0), []
        centred = values - values[0]
        means = values[0] + shares.T @ centred / np.where(counts > 0, counts, 1)[:, None]
        for mean, own in zip(means, shares.T, strict=True):
            members = np.flatnonzero(own > kernels.NEGLIGIBLE * own.max())
            scaled = (values[members] - mean) * np.sqrt(own[members, None])
            squares.append(scaled.T @ scaled if self.has_matrices else [(scaled**2).sum(axis=0)])
        sums = Sums(np.zeros(1), counts[None], np.zeros((1, *means.shape)), np.array([squares]))
        return self.updated(means[None], sums)

    def _regularised(self, spread: Array) -> Array:
        """The likeliest covariances that respect the floors, so that no step of EM loses."""
        if not self.has_matrices:
            floors = self.floors if self.covariance == "diag" else self.floors.mean()
            return np.maximum(spread + self.added, floors)
        roots, identity = np.sqrt(self.floors), np.eye(len(self.floors))
        spread = spread + self.added * identity
        scaled = spread / roots / roots[:, None]
        least = np.maximum(LEAST_CONDITION * np.einsum("...ii->...", scaled), 1)
        for at in np.ndindex(least.shape) if _fall_short(scaled, least) else ():
            values, vectors = np.linalg.eigh(scaled[at])
            lifts = roots[:, None] * vectors * np.sqrt(np.maximum(least[at] - values, 0))
            spread[at] += lifts @ lifts.T
        return spread


def _fall_short(matrices: Array, least: Array) -> bool:
    """Whether any has an eigenvalue below its bound, which is quicker to tell than to mend."""
    try:
        np.linalg.cholesky(matrices - least[..., None, None] * np.eye(matrices.shape[-1]))
    except np.linalg.LinAlgError:
        return True
    return False


def bic(mixtures: Mixtures, mean_likelihood: Any, n_rows: Any) -> Any:
    """The Bayesian information criterion, −2 log L + (free parameters) log n. Lower is better."""
    (c, d), shape = mixtures.means.shape[1:], mixtures.covariances.shape[1:]
    of_spread = shape[0] * (d * (d + 1) // 2 if len(shape) == 3 else shape[1])
    return -2 * n_rows * mean_likelihood + (c - 1 + c * d + of_spread) * np.log(n_rows)
