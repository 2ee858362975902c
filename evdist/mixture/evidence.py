"""From the replicates' posteriors to masses.

Denœux fits Bel and Pl of "in one cluster" to percentile intervals, for pairs of objects. Here each
object's partners are c ideal ones, each surely in one cluster. With the partner of cluster k the
probability is p(k | x), its belief is m({k}), and its plausibility is pl(k). So the lower bounds
are the singletons' masses. The rest goes to larger sets, so that pl is nearest to the upper bounds.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import chdtri

from evdist.belief import FocalSets, MassBlock
from evdist.belief.pairwise import both_in_one
from evdist.blocks import by_slices, join, weighted_quantile
from evdist.compiled.jit import Array, frozen
from evdist.intake import Fences
from evdist.mixture import kernels
from evdist.mixture.driver import are_wild
from evdist.mixture.model import Terms, posteriors
from evdist.optimize.simplex import minimize_each

# An object has mass on its likeliest clusters, and on the pairs among the first few of them.
MOST_SINGLETONS, PAIRED = 8, 3
# An outlier is farther than all but this share of a Gaussian, and beyond the median object by
# this many times the way from there to the ninth of ten. That is twice what a Gaussian needs.
TAIL, LONG_TAIL = 1e-8, 10
# With fewer objects a cluster is taken as it is fitted. A smaller unit would make outliers of those
# that are one step off in a column of steps.
FEW_MEMBERS, LEAST_UNIT = 30, 2 / 3


def focal_sets(c: int) -> FocalSets:
    return FocalSets.with_pairs(c, combinations(range(c), 2))


def n_entries(c: int) -> int:
    """For ∅, singletons, pairs and Ω."""
    return 1 + min(c, MOST_SINGLETONS) + len(_pairs(c)) + (c > 1)


@dataclass(frozen=True, eq=False)
class Evidence:
    """Makes the masses of a block. Without ``replicates`` they are the fit's probabilities."""

    fit: Terms
    replicates: Terms | None
    confidence: float
    fences: Fences | None
    reaches: Array | None = None

    def labels(self, block: Array) -> Array:
        return posteriors(self.fit, block)[0][0].argmax(axis=1)

    def __call__(self, block: Array) -> MassBlock:
        [fitted], [densities] = posteriors(self.fit, block := frozen(block, float))
        lower = upper = fitted
        if self.replicates is not None:
            lower, upper = kernels.percentiles(block, self.replicates, (1 - self.confidence) / 2)
            lower, upper = np.minimum(lower, fitted), np.maximum(upper, fitted)
        labels = fitted.argmax(axis=1)
        mass, sets, verdicts = masses_within(lower, upper, labels, self.confidence)
        wild = are_wild(self.fences, block)
        if self.reaches is not None:
            wild = wild | (own_squares(self.fit, fitted, densities) > self.reaches[labels] ** 2)
        mass[wild], verdicts[wild] = np.eye(1, mass.shape[1]), 0
        return MassBlock(mass, sets, labels.astype(np.int32), verdicts)


def own_squares(fit: Terms, probabilities: Array, log_densities: Array) -> Array:
    """Each object's squared Mahalanobis distance from its most probable cluster."""
    labels = probabilities.argmax(axis=1)
    log_joint = np.log(probabilities[np.arange(len(labels)), labels]) + log_densities
    return np.maximum(2 * (fit[2][0, labels] - log_joint), 0)


def reaches_of(fit: Terms, values: Array, weights: Array) -> Array:
    """For each cluster, the Mahalanobis distance beyond which an object is an outlier.

    It is where a Gaussian's tail ends, or farther if the sample's objects have longer tails. Far
    objects widen their cluster and would hide each other, so its median object sets the unit.
    """
    [probabilities], [densities] = posteriors(fit, values)
    distances, labels = own_squares(fit, probabilities, densities) ** 0.5, probabilities.argmax(1)
    usual, tail = chdtri(values.shape[1], [0.5, TAIL]) ** 0.5
    found = np.full(probabilities.shape[1], tail)
    for cluster in np.flatnonzero(np.bincount(labels) >= FEW_MEMBERS):
        own = labels == cluster
        median, high = (weighted_quantile(distances[own], weights[own], at) for at in (0.5, 0.9))
        unit = max(median / usual, LEAST_UNIT)
        found[cluster] = max(unit * tail, median + LONG_TAIL * (high - median))
    return found


def masses_within(
    lower: Array, upper: Array, labels: Array, confidence: float
) -> tuple[Array, Array, Array]:
    """Masses, their positions among ``focal_sets``, and verdicts, for (n, c) intervals.

    The label is a most plausible cluster. The verdict is the smallest set around it whose belief
    reaches ``confidence``, which names an overlap even where the intervals are points.
    """
    n, c = lower.shape
    mass, sets = np.zeros((n, n_entries(c))), np.zeros((n, n_entries(c)), np.int32)
    if c == 1:
        mass[:, 1], sets[:, 1] = 1, 1
        return mass, sets, sets[:, 1].copy()
    keys = -upper
    keys[np.arange(n), labels] = -2
    order = np.argsort(keys, axis=1, kind="stable")[:, :MOST_SINGLETONS]
    pairs, first_pair = _pairs(c), 1 + order.shape[1]
    singles, larger = mass[:, 1:first_pair], mass[:, first_pair:]

    singles[:] = np.take_along_axis(lower, order, axis=1)
    widths = np.take_along_axis(upper, order[:, :PAIRED], axis=1) - singles[:, :PAIRED]
    others = upper.sum(axis=1) - singles.sum(axis=1) - widths.sum(axis=1)
    larger[:] = _spread(np.maximum(1 - singles.sum(axis=1), 0), widths, others, c)
    _favour_first(singles, larger, pairs)

    sets[:, 1:first_pair], sets[:, -1] = 1 + order, c + 1 + (c * (c - 1) // 2 if c > 2 else 0)
    for entry, pair in enumerate(pairs, first_pair):
        a, b = np.minimum(*order[:, pair].T), np.maximum(*order[:, pair].T)
        sets[:, entry] = c + a * (2 * c - a - 1) // 2 + b - a
    verdicts = sets[:, -1].copy()
    if pairs:  # the label's pairs come first
        beliefs = singles[:, :1] + singles[:, 1:PAIRED] + larger[:, : PAIRED - 1]
        best = sets[np.arange(n), first_pair + beliefs.argmax(axis=1)]
        verdicts = np.where(beliefs.max(axis=1) >= confidence, best, verdicts)
    return mass, sets, np.where(singles[:, 0] >= confidence, sets[:, 1], verdicts)


def _pairs(c: int) -> list[tuple[int, int]]:
    return list(combinations(range(PAIRED), 2)) if c > 2 else []


def _spread(rest: Array, widths: Array, others: Array, c: int) -> Array:
    """Share ``rest`` among the pairs and Ω, so that what they add to pl is nearest to the widths.

    ``others`` sums the widths of the clusters that are in no pair, and so gain from Ω alone.
    """
    if c == 2:
        return rest[:, None]
    members = np.array([np.isin(range(PAIRED), own) for own in [*_pairs(c), range(PAIRED)]], float)
    gram, targets = members @ members.T, np.einsum("ik,jk->ij", widths, members)
    gram[-1, -1] += c - PAIRED
    targets[:, -1] += others
    shares, open_ = np.zeros(targets.shape), rest > kernels.NEGLIGIBLE
    shares[open_] = minimize_each(frozen(gram), frozen(targets[open_] / rest[open_, None]))
    return shares * rest[:, None]


def _favour_first(singles: Array, larger: Array, pairs: list[tuple[int, int]]) -> None:
    """Where a rival is more plausible than the first cluster, move mass against that one to Ω."""
    own, rivals = np.repeat(singles[:, :1], singles.shape[1] - 1, axis=1), singles[:, 1:].copy()
    for pair, mass in zip(pairs, larger.T, strict=False):
        for rival in range(1, singles.shape[1]):
            if (0 in pair) != (rival in pair):
                (own if 0 in pair else rivals)[:, rival - 1] += mass
    rows = np.flatnonzero((rivals > own).any(axis=1))
    own, rivals = own[rows], rivals[rows]
    # The margin keeps rounding from turning the tie against the first cluster.
    kept = np.divide(own, rivals, out=np.ones(own.shape), where=rivals > own).min(axis=1) - 1e-9
    kept = np.maximum(kept, 0)[:, None]
    for against in (singles[:, 1:], larger[:, PAIRED - 1 : -1]):
        larger[rows, -1] += ((1 - kept) * against[rows]).sum(axis=1)
        against[rows] *= kept


def pair_intervals(replicates: Terms, confidence: float, block: Array, others: Array) -> Array:
    """(n, 2): percentile intervals of Σ p(k | x) p(k | x′), for matching rows."""
    size, tail = max(2**20 // replicates[0][..., 0].size, 1), (1 - confidence) / 2

    def of_slice(*both: Array) -> Array:
        same = both_in_one(*(posteriors(replicates, rows)[0] for rows in both))
        return np.quantile(same, [tail, 1 - tail], axis=0).T

    return join(by_slices(of_slice, size, block, others))
