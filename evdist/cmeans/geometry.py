"""α, β, δ and the pairs of clusters, read off how the objects lie among the prototypes."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evdist.blocks import weighted_quantile
from evdist.centers import Gaps, Nearest, squared_distances
from evdist.centers.chance import BEYOND_CHANCE, FEW_COLUMNS, chance_limit, chance_rows
from evdist.cmeans.model import Model
from evdist.cmeans.sample import LEAST_DELTA, ScaledSample
from evdist.compiled.jit import Array

# On the line between two prototypes, α = 1 lets their pair win from this share t of the way on,
# where t² = 2 (½ − t)².
EDGE = 1 - 0.5**0.5
# Tukey's fence for values that are "far out": this many interquartile ranges past the quartile.
FENCE = 3
# The widest clusters do not set δ while they hold less than this share, since they may consist of
# noise. It is a judgement of how much of ordinary data may be noise.
NOISE_SHARE = 0.1
# Noise lies around other clusters. So a cluster whose fence reaches no other prototype does set δ,
# if it holds this share. A smaller one may be a few wild values.
LEAST_SHARE = 0.01
# A cluster is in at most this many of the closest pairs, as a square of a grid has four sides. The
# focal sets then grow in proportion to the clusters.
PAIRS_A_CLUSTER = 4


class PairPositions(NamedTuple):
    """Where objects lie beside the line through their two nearest prototypes, L apart."""

    pairs: Array  # (n, 2) those prototypes, the lower first
    gap: Array  # L
    along: Array  # t, from the nearer towards the other
    aside: Array  # r², the squared distance from the line
    weights: Array

    @classmethod
    def of(cls, nearest: Nearest, weights: Array, gaps: Gaps, ceiling: float) -> PairPositions:
        """The positions of objects, from their two ``nearest`` prototypes and the gaps between.

        Outliers, beyond the squared distance ``ceiling``, are left out, and so are objects whose
        two prototypes coincide.
        """
        squares = gaps.between(*nearest.ids.T)
        kept = (nearest.first_square <= ceiling) & (squares > 1e-12)
        (first, second), (near, far) = nearest.ids[kept].T, nearest.squares[kept].T.astype(float)
        gap = np.sqrt(squares[kept])
        along = (near - far + gap**2) / (2 * gap)
        pairs = np.column_stack([np.minimum(first, second), np.maximum(first, second)])
        return cls(pairs, gap, along, np.maximum(near - along**2, 0), weights[kept])

    @property
    def between(self) -> Array:
        """Which objects lie far enough towards the other prototype to be ambiguous."""
        return self.along > EDGE * self.gap


def automatic_alpha(positions: PairPositions) -> float:
    """The α under which a pair wins beyond ``EDGE`` of the way, for 99% of the objects there.

    For an object at r from the line, the pair ties at the edge if 2^α = (r² + t²) / (r² + t′²),
    where t and t′ run from the edge to the prototype and to the midpoint. A low quantile of these
    α is taken: too small an α moves the edge no nearer than a quarter of the way, while too large
    a one calls an object at the midpoint sure.
    """
    if not len(positions.gap):
        return 1.0
    to_single, to_pair = (EDGE * positions.gap) ** 2, ((0.5 - EDGE) * positions.gap) ** 2
    alphas = np.log2((positions.aside + to_single) / (positions.aside + to_pair))
    between = positions.between
    weights = positions.weights * between if between.any() else positions.weights
    return float(f"{weighted_quantile(alphas, weights, 0.01):.2g}")


def automatic_beta(positions: PairPositions, model: Model) -> float:
    """1 + 1/p, where p is the dimension that the clusters have: d for round ones, or less.

    p is the objects' squared distance from their prototypes, over its part along the line to the
    next. Masses then fall off as quickly in any dimension, and fuzzy prototypes, which merge below
    about half of this p, stay apart. p is rounded, since whole powers are quicker. Under its own
    shape every cluster is round, so p is then d.
    """
    n_columns = model.centers.shape[1]
    if model.shapes is not None:
        return 1 + 1 / n_columns
    # Not by BLAS, whose threads would go on spinning on the cores that the passes need.
    along, aside = np.einsum("i,ki->k", positions.weights, [positions.along**2, positions.aside])
    return 1 + 1 / (round(1 + aside / along) if aside < (n_columns - 1) * along else n_columns)


def automatic_delta(
    objects: ScaledSample, model: Model, nearest: Nearest | None = None, gaps: Gaps | None = None
) -> float:
    """The distance from its prototype at which an object is far out even for a wide cluster.

    Each cluster has Tukey's fence on its objects' distances. δ is the least that covers the fences
    of all but ``NOISE_SHARE`` of the objects, and of every cluster that lies apart. The objects'
    ``nearest`` prototypes and the ``gaps`` between those are measured unless they are given.
    """
    nearest, gaps = nearest or objects.nearest_of(model), gaps or model.gaps(objects.values.dtype)
    centers, weights = model.centers, objects.weights
    # In the order of cluster and then distance, one cumulative weight gives all the quartiles.
    labels = nearest.first.astype(np.min_scalar_type(nearest.first.max()))  # these sort quickest
    order = np.argsort(nearest.first_square)
    order = order[np.argsort(labels[order], kind="stable")]
    distances, held = np.sqrt(nearest.first_square[order], dtype=float), np.cumsum(weights[order])
    sizes = np.bincount(nearest.first, weights, len(centers))
    to_next, sizes = np.sqrt(gaps.nearest.first_square[sizes > 1e-9]), sizes[sizes > 1e-9]
    levels = np.cumsum(sizes) - np.outer([0.75, 0.25], sizes) - 1e-9 * sizes
    lower, upper = distances[np.minimum(np.searchsorted(held, levels), len(held) - 1)]
    # Distances that hardly vary count as if they did half as much as a round cluster's.
    fences = upper + FENCE * np.maximum(upper - lower, 0.5 * upper / np.sqrt(centers.shape[1]))
    # A cluster that is mostly copies of one object says nothing of how far others may lie.
    varied = upper - lower > 1e-6 * upper
    shares = sizes * varied if varied.any() else sizes
    apart = (fences < to_next) & (shares >= LEAST_SHARE)
    usual = weighted_quantile(fences, shares, 1 - NOISE_SHARE)
    return max(usual, fences[apart].max(initial=0), LEAST_DELTA)


def chance_delta(objects: ScaledSample, model: Model, nearest: Nearest) -> float:
    """The δ under which an object is an outlier if it fits no better than a random point, or ∞."""
    if objects.sparse or model.shapes is not None or model.centers.shape[1] <= FEW_COLUMNS:
        return np.inf
    own = weighted_quantile(nearest.first_square, objects.weights, 1 - BEYOND_CHANCE)
    rows = chance_rows(objects.values)
    if np.median(squared_distances(rows, model.centers).min(axis=1)) <= own:  # the usual, quick end
        return np.inf
    costs = replace(objects, values=rows).least_costs(model)
    return max(chance_limit(costs, own) ** 0.5, LEAST_DELTA)


def adjacent_pairs(gaps: Gaps, positions: PairPositions | None = None) -> Array:
    """Pairs of prototypes with no other nearer to their midpoint (edges of the Gabriel graph).

    The closest come first, up to ``PAIRS_A_CLUSTER`` for each cluster. With ``positions``, as many
    again may be added, of those with most objects between them.
    """
    count = len(gaps.nearest.ids)
    others = gaps.nearest.ids[:, : min(4 * PAIRS_A_CLUSTER, count) - 1]
    own = np.broadcast_to(np.arange(count)[:, None], others.shape)
    # The code of a pair is lower · count + higher.
    codes = np.unique(np.minimum(own, others) * count + np.maximum(own, others))
    codes = codes[np.argsort(gaps.between(*np.divmod(codes, count)), kind="stable")]
    closest, degrees = [], [0] * count
    for code in codes[_are_adjacent(gaps, *np.divmod(codes, count))].tolist():
        a, b = divmod(code, count)
        if degrees[a] < PAIRS_A_CLUSTER and degrees[b] < PAIRS_A_CLUSTER:
            closest.append(code)
            degrees[a], degrees[b] = degrees[a] + 1, degrees[b] + 1
    chosen = np.array(closest, np.int64)
    if positions is not None:
        between = positions.between
        codes, which = np.unique(positions.pairs[between] @ [count, 1], return_inverse=True)
        held = np.bincount(which, positions.weights[between]).round(12)
        codes = codes[np.argsort(-held, kind="stable")]
        more = codes[~np.isin(codes, chosen) & _are_adjacent(gaps, *np.divmod(codes, count))]
        chosen = np.concatenate([chosen, more[: PAIRS_A_CLUSTER * count // 2]])
    return np.column_stack(np.divmod(chosen, count))


def _are_adjacent(gaps: Gaps, firsts: Array, seconds: Array) -> Array:
    """Whether no prototype lies inside the ball that has these two, L apart, at opposite ends.

    One that does is within L / √2 of an end, so only the nearest of each end are measured.
    """
    lengths, adjacent = gaps.between(firsts, seconds), np.ones(len(firsts), bool)
    for end, opposite in (firsts, seconds), (seconds, firsts):
        pairs, ranks = np.nonzero(gaps.nearest.squares[end] <= lengths[:, None] / 2)
        listed = end[pairs], ranks
        to_opposite = gaps.between(gaps.nearest.ids[listed], opposite[pairs])
        adjacent[pairs[gaps.nearest.squares[listed] + to_opposite < lengths[pairs]]] = False
    return adjacent
