"""Where EM starts, and how many clusters there are. Both are decided on a sample, in memory."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from evdist.blocks import Progress
from evdist.centers import Points, nearest_centers, rounded, seeded_kmeans
from evdist.compiled.jit import Array
from evdist.mixture.model import NO_SEEDS, Family, Mixtures, bic, block_sums, posteriors

# Fits on the sample need only rank the candidates and save passes, whatever the user's limits.
MAX_ITER, TOL = 100, 1e-3
KMEANS_ITER = 30
# The numbers of clusters that are tried first grow by this factor, until so many gain nothing.
GROWTH, PATIENCE = 1.5, 4
MERGES_TRIED, LINE_POINTS = 3, 17
# A smaller difference in BIC is no evidence for either side.
LEAST_GAIN = 2.0
# In standard errors of the kurtosis.
FLATNESS = 3


class Candidate(NamedTuple):
    """It is ``sound`` if every cluster has enough rows, and is a peak of the density."""

    mixture: Mixtures
    bic: float
    sound: bool

    @property
    def n_clusters(self) -> int:
        return self.mixture.n_clusters

    def beats(self, other: "Candidate") -> bool:
        return self.sound and self.bic < other.bic - LEAST_GAIN


class Search(NamedTuple):
    """Some rows, with weights that sum to the number of observations that they count for."""

    values: Array
    weights: Array
    family: Family

    def from_means(self, means: Array) -> Mixtures:
        """The mixture of the cells around some means. One with no rows stays where it is."""
        origin = np.median(self.values, axis=0)
        cells = nearest_centers(self.values - origin, means - origin)
        mixture = self._of_cells(cells, len(means))
        empty = np.bincount(cells, minlength=len(means)) == 0
        return mixture._replace(means=np.where(empty[:, None], means, mixture.means))

    def with_clusters(self, c: int, n_init: int, seed: int) -> Mixtures:
        """The likelier of EM from k-means, and for full covariances of EM by way of a tied one.

        A full matrix fits the cell that it is given so well that few objects ever leave it. One
        shared matrix first lets the cells follow the correlations of the columns.
        """
        start = self._start(c, n_init, seed)
        found = [self.converged(start)]
        if self.family.covariance == "full" and c > 1:
            pooled = np.einsum("bk,bkij->bij", start.weights, start.covariances)[:, None]
            between = self._with("tied").converged(start._replace(covariances=pooled)).mixture
            found.append(self.converged(between))
        return min(found, key=lambda own: own.bic).mixture

    def prefers(self, mixture: Mixtures) -> bool:
        """Whether its clusters are peaks, and a better model of the rows than one Gaussian."""
        count, single = self.weights.sum(), self._of_cells(np.zeros(len(self.values), int), 1)
        found, plain = (bic(own, self._likelihood(own) / count, count) for own in (mixture, single))
        return found < plain and are_peaks(mixture)

    def best_start(self, c: int, n_init: int, seed: int) -> Candidate:
        return self.converged(self._start(c, n_init, seed))

    def _start(self, c: int, n_init: int, seed: int) -> Mixtures:
        """The likelier of k-means' cells, and of those along the directions that show clusters.

        k-means cuts across the longest direction, and so cuts long clusters that lie side by side.
        """
        found = [self._of_kmeans(self.values, c, n_init, seed)]
        if c > 1 and self.family.covariance != "spherical" and self.values.shape[1] > 1:
            views = _flattest_views(self.values, self.weights, c)
            found += [self._of_kmeans(view, c, min(n_init, 2), seed) for view in views]
        return max(found, key=self._likelihood) if len(found) > 1 else found[0]

    def _likelihood(self, mixture: Mixtures) -> float:
        return rounded(self.weights @ posteriors(mixture.terms(), self.values)[1][0])

    def _of_kmeans(self, values: Array, c: int, n_init: int, seed: int) -> Mixtures:
        """The mixture of the cells of the best of some k-means runs on a view of the rows."""
        points = Points(values - np.median(values, axis=0), self.weights)
        seeds = range(seed, seed + (n_init if c > 1 else 1))
        runs = (seeded_kmeans(points, c, own, KMEANS_ITER) for own in seeds)
        best = min(runs, key=lambda run: rounded(float(self.weights @ run.first_square)))
        return self._of_cells(best.first, c)

    def by_bic(self, most: int, n_init: int, seed: int, progress: Progress) -> Mixtures:
        """The sound mixture of lowest BIC that is found with up to ``most`` clusters.

        In many columns a full matrix costs so much that BIC joins clusters which lie far apart. So
        if a shared or a diagonal matrix is the better model, that says how many there are.
        """
        best = plain = self.lowest_bic(most, n_init, seed, progress)
        if self.family.covariance != "full" or self.values.shape[1] <= 2:
            return best.mixture
        for covariance in "tied", "diag":
            found = self._with(covariance).lowest_bic(most, n_init, seed, progress)
            plain = found if found.beats(plain) else plain
            if plain.n_clusters <= best.n_clusters:
                return best.mixture
        shares = posteriors(plain.mixture.terms(), self.values)[0][0]
        return self.family.of_shares(self.values, shares * self.weights[:, None])

    def _with(self, covariance: str) -> "Search":
        return self._replace(family=self.family._replace(covariance=covariance))

    def lowest_bic(self, most: int, n_init: int, seed: int, progress: Progress) -> Candidate:
        best, c, misses = self.best_start(1, 1, seed), 1, 0
        while c < most and misses < PATIENCE:
            c = min(math.ceil(GROWTH * c), most)
            progress.show(f"trying {c} clusters")
            found = self.best_start(c, n_init, seed)
            # A mixture with too many clusters may hold the right one, as far back as the last try.
            while not found.sound and found.bic < best.bic and GROWTH * found.n_clusters > c:
                found = self.converged(next(self._merged(found.mixture)))
            best, misses = (found, 0) if found.beats(best) else (best, misses + 1)
        # Splits and merges reach the numbers in between, and mend what k-means got wrong.
        while True:
            progress.show(f"revising {best.n_clusters} clusters")
            starts = chain(self._merged(best.mixture), self._divided(best.mixture, most, seed))
            better = next((own for own in map(self.converged, starts) if own.beats(best)), None)
            if better is None:
                return best
            best = better

    def converged(self, mixture: Mixtures) -> Candidate:
        before, rows = -np.inf, range(len(self.values))
        for _ in range(MAX_ITER):
            sums = block_sums(mixture.terms(), NO_SEEDS, self.values, rows, self.weights)
            mixture, likelihood = self.family.updated(mixture.means, sums), sums.mean_likelihoods[0]
            if likelihood - before <= TOL:
                break
            before = likelihood
        # The likelihood of a cluster too small for its covariance measures the floors alone.
        needs = {"full": self.values.shape[1], "tied": 0}.get(self.family.covariance, 1) + 0.5
        too_small = mixture.n_clusters > 1 and sums.counts.min() < needs * self.weights.mean()
        sound = not too_small and are_peaks(mixture)
        return Candidate(mixture, bic(mixture, likelihood, self.weights.sum()), sound)

    def _of_cells(self, cells: Array, c: int) -> Mixtures:
        return self.family.of_shares(self.values, np.eye(c)[cells] * self.weights[:, None])

    def _merged(self, mixture: Mixtures) -> Iterator[Mixtures]:
        """Starts in which two clusters are one, the most alike first."""
        shares = posteriors(mixture.terms(), self.values)[0][0]
        pulls = shares * self.weights[:, None]
        overlaps = pulls.T @ shares
        # The share of the smaller cluster that the other one takes, which is high for a fragment.
        sizes = overlaps.sum(axis=1) + 1e-300
        first, second = np.triu_indices(mixture.n_clusters, 1)
        alike = overlaps[first, second] / np.minimum(sizes[first], sizes[second])
        for pair in np.argsort(-alike, kind="stable")[:MERGES_TRIED]:
            merged = pulls.copy()
            merged[:, first[pair]] += merged[:, second[pair]]
            yield self.family.of_shares(self.values, np.delete(merged, second[pair], axis=1))

    def _divided(self, mixture: Mixtures, most: int, seed: int) -> Iterator[Mixtures]:
        """Starts in which the clusters that are better as two are split: all, and then each."""
        shares, c = posteriors(mixture.terms(), self.values)[0][0], mixture.n_clusters
        cells, pulls = shares.argmax(axis=1), shares * self.weights[:, None]
        splits = [(*self._split(np.flatnonzero(cells == k), seed), k) for k in range(c)]
        splits = sorted((own for own in splits if own[0] > 0), key=lambda own: -own[0])[: most - c]
        for chosen in [splits] * (len(splits) > 1) + [[own] for own in splits]:
            divided = np.pad(pulls, [(0, 0), (0, len(chosen))])
            for new, (_, rows, k) in enumerate(chosen, c):
                divided[rows, new], divided[rows, k] = divided[rows, k], 0
            yield self.family.of_shares(self.values, divided)

    def _split(self, rows: Array, seed: int) -> tuple[float, Array]:
        """What BIC gains on these rows alone by two clusters, and the rows of the second."""
        if len(rows) < 2:
            return 0.0, rows
        own = Search(self.values[rows], self.weights[rows], self.family)
        one, two = (own.best_start(c, 2, seed) for c in (1, 2))
        second = posteriors(two.mixture.terms(), own.values)[0][0, :, 1] > 0.5
        return one.bic - two.bic if two.beats(one) else 0.0, rows[second]


def _flattest_views(values: Array, weights: Array, c: int) -> list[Array]:
    """The whitened rows along the directions of less kurtosis than a Gaussian's, if there are any.

    Clusters of like size make a direction flat or hollow (Peña, Prieto and Viladomat 2010).
    """
    weights = weights / weights.sum()
    centred = values - weights @ values
    centred /= np.abs(centred).max(axis=0).clip(1e-300)
    variances, axes = np.linalg.eigh(centred.T @ (centred * weights[:, None]))
    kept = variances > 1e-10 * variances[-1]
    white = centred @ (axes[:, kept] / np.sqrt(variances[kept]))
    fourth = white.T @ (white * (weights * np.square(white).sum(axis=1))[:, None])
    views = white @ np.linalg.eigh(fourth)[1][:, : c - 1]
    # A Gaussian's kurtosis is 3, with the variance 24 / n.
    flat = weights @ views**4 < 3 - FLATNESS * np.sqrt(24 * weights @ weights)
    return [views[:, flat]] * bool(flat.any())


def are_peaks(mixture: Mixtures) -> bool:
    """Whether the density dips on the line between any two means.

    Real clusters are never quite Gaussian, so with enough rows BIC alone prefers several Gaussians
    for each, such as a core and a halo.
    """
    means, terms = mixture.means[0], mixture.terms()
    way = np.linspace(0, 1, LINE_POINTS)[:, None]
    for k, mean in enumerate(means[:-1]):
        lines = mean + way * (means[k + 1 :, None] - mean)
        heights = posteriors(terms, lines.reshape(-1, len(mean)))[1].reshape(len(lines), -1)
        before = np.maximum.accumulate(heights, axis=1)
        after = np.maximum.accumulate(heights[:, ::-1], axis=1)[:, ::-1]
        if not (heights < np.minimum(before, after)).any(axis=1).all():
            return False
    return True
