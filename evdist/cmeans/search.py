"""What is settled on the sample: the prototypes to start from, α, β, δ and the pairs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from evdist.base import Outcome
from evdist.belief import FocalSets
from evdist.belief.ambiguity import mutual_pairs, plausibility_shared_by
from evdist.blocks import Progress
from evdist.blocks.sparse import squared_norms
from evdist.centers import (
    FEW_CENTERS,
    Gaps,
    LocalKMeans,
    Nearest,
    Scaling,
    random_seeds,
    rounded,
    seeded,
    squared_distances,
    swapped,
)
from evdist.cmeans import geometry
from evdist.cmeans.model import KMeansModel, Model
from evdist.cmeans.sample import ScaledSample
from evdist.cmeans.shape_search import with_shapes
from evdist.compiled.jit import Array

# Starts and swaps are tried on the *trial*, a part of the sample with this many rows, or this many
# for each cluster. That is enough to place a prototype to within a sixth of its cluster's radius.
TRIAL_ROWS, TRIAL_ROWS_A_CLUSTER = 8192, 40
# Iterations on the trial need only tell one optimum from another, so they end ten times sooner than
# the passes.
TRIAL_TOL = 1e-3
# k-means has converged on the sample when an iteration lowers its criterion by less than this
# share, which is about a hundred times the rounding of float32.
SAMPLE_GAIN = 1e-5
# While prototypes are swapped, an automatic δ is multiplied by this. A small distant cluster is
# then worth a prototype, and scattered noise or a wild value is not.
WIDENING = 2
# Starts for a given β on small input, where they cost little and J has most local minima. It is the
# number that scikit-learn's KMeans takes from random seeds.
RESTARTS = 10
# Among many clusters, k-means ends when a step or a round of swaps gains less than this. All the
# later ones together would gain about three times as much.
MANY_GAIN = 5e-4
# δ and the prototypes are settled in turn at most this often, and until δ changes by this share.
# δ is read off quartiles of the sample, and is not known more closely than that.
DELTA_ROUNDS, DELTA_TOL = 5, 0.02


@dataclass(frozen=True, eq=False)
class CMeansSettings:
    """An estimator's parameters, with None where the choice is automatic.

    ``pairs`` names the way to add pairs to ``focal``, if there is one. An automatic α comes with
    an automatic β, and with the prototypes of k-means. ``n_shaped`` is the number of objects if
    the clusters have shapes, and ``fixed`` keeps the prototypes at ``init``. ``n_nearest`` is that
    of the ``Model``.
    """

    focal: FocalSets
    alpha: float | None
    beta: float | None
    delta: float | None
    init: Array | None
    n_init: int | None
    max_iter: int
    tol: float | None
    seed: int
    pairs: str | None = None
    outlier_share: float | None = None
    n_shaped: int = 0
    fixed: bool = False
    n_nearest: int = 0

    def within(self, scaling: Scaling) -> CMeansSettings:
        """With ``init`` and ``delta`` in a model's units, as ``search`` takes them."""
        init = None if self.init is None else (self.init - scaling.origin) / scaling.scale
        return replace(self, init=init, delta=self.delta and self.delta / scaling.scale)

    @property
    def trial_rows(self) -> int:
        return max(TRIAL_ROWS, TRIAL_ROWS_A_CLUSTER * self.focal.n_elements)

    @property
    def widening(self) -> float:
        """What δ is multiplied by during swaps. The user's δ or share of outliers is kept."""
        return WIDENING if self.delta is None and self.outlier_share is None else 1


class Start(NamedTuple):
    """The model from which the passes start.

    Among many clusters, ``gains`` has what each of the last steps of k-means gained on the sample.
    """

    model: Model
    gains: Sequence[float] = ()

    def to_stage(self) -> dict[str, Any]:
        """As a checkpoint holds it."""
        kmeans = isinstance(self.model, KMeansModel)
        return vars(self.model) | {"kmeans": kmeans, "gains": list(self.gains)}

    @classmethod
    def of_stage(cls, *, kmeans: bool = False, gains: Sequence[float] = (), **model: Any) -> Start:
        """The start that ``to_stage`` has put in a checkpoint."""
        return cls((KMeansModel if kmeans else Model)(**model), gains)


def search(
    sample: ScaledSample, settings: CMeansSettings, progress: Progress, earlier: Array | None = None
) -> Start:
    """Place the prototypes on the sample, and choose there what the ``settings`` leave automatic.

    Unless ``init`` is given, clusters are numbered like ``earlier`` prototypes, or by size.
    """
    trial = sample.thinned(settings.trial_rows, settings.seed + 1)
    # Until there are prototypes, δ is the radius around the origin that holds nearly all objects.
    share = settings.outlier_share or 0.01
    reach = settings.delta or trial.threshold(squared_norms(trial.values), share)
    start = np.empty((0, 0)) if settings.init is None else settings.init
    model: Model = KMeansModel(start, settings.focal, 1.0, settings.beta or 2.0, reach)
    if settings.init is not None and settings.beta is not None:
        model = _with_shapes(trial, model, settings, 0).soft().but(alpha=settings.alpha)
        if settings.fixed:
            model = model.but(centers=start, fixed=True)
    else:
        progress.show("placing prototypes")
        if _has_many(sample, settings) and settings.alpha is None and not settings.n_shaped:
            return _search_among_many(trial, sample, model, settings, earlier)
        n_init = settings.n_init or (RESTARTS if settings.beta and sample.small else 1)
        model = _best(sample, [_start(trial, model, settings, turn) for turn in range(n_init)])
        if settings.init is None and settings.alpha is not None:
            model = renumbered(trial, model, earlier)

    progress.show("choosing parameters")
    if settings.alpha is None:
        model = sample.descend(model, settings.max_iter, SAMPLE_GAIN)
        model = _with_geometry(sample, model, sample.nearest_of(model, 2), settings, earlier)
        if settings.outlier_share is not None:
            model = _settle_delta(sample, model, settings)
        return Start(model)
    if settings.pairs:
        model = _settle_delta(trial, model, settings)
        model = _with_pairs(sample, model, model.gaps(), settings)
    if settings.delta is None:
        model = _settle_delta(sample, _settle_delta(trial, model, settings), settings)
    return Start(model)


def _search_among_many(
    trial: ScaledSample,
    sample: ScaledSample,
    model: Model,
    settings: CMeansSettings,
    earlier: Array | None,
) -> Start:
    """``search`` among over ``FEW_CENTERS`` clusters, where an object seldom meets them all.

    The best run of k-means gets its α, β, δ and pairs. Unless ``init`` is given, a run starts on
    ``trial``, a part of the sample. Any ``earlier`` prototypes give the numbering.
    """

    def placed(turn: int) -> tuple[Outcome[Array], Nearest]:
        fit = _local_kmeans([trial, sample], model, settings, _seed(settings, turn))
        return fit.descend(settings.max_iter, MANY_GAIN), fit.nearest(2)

    def criterion(found: tuple[Any, Nearest]) -> float:
        return rounded(found[1].weigh(sample.weights, model.ceiling, 0)[0])

    outcome, nearest = min(map(placed, range(settings.n_init or 1)), key=criterion)
    best = model.but(centers=outcome.state, n_nearest=settings.n_nearest)
    best = _with_geometry(sample, best, nearest, settings, earlier)
    if settings.outlier_share is not None:
        best = _with_delta(sample, best, settings)
    return Start(best, outcome.changes)


def _has_many(objects: ScaledSample, settings: CMeansSettings) -> bool:
    return settings.focal.n_elements > FEW_CENTERS and not objects.sparse


def _seed(settings: CMeansSettings, turn: int) -> int:
    """The seed of one start. The starts' seeds are apart, as each start uses the next ones too."""
    return settings.seed + 2 + 100 * turn


def _local_kmeans(
    samples: list[ScaledSample], model: Model, settings: CMeansSettings, seed: int
) -> LocalKMeans:
    """k-means among many clusters, ready to descend on the last of these growing samples.

    It starts from ``init``, or else from random objects, with swaps on each sample in turn.
    """
    if settings.init is not None:
        return LocalKMeans(samples[-1], settings.init, (settings.delta or np.inf) ** 2)
    first, widening = samples[0], settings.widening
    start = first.values[random_seeds(first.weights, settings.focal.n_elements, seed)]
    ceiling = widening**2 * model.ceiling

    def ceiling_of(objects: ScaledSample, fit: LocalKMeans) -> float:
        own = _with_delta(objects, model.but(centers=fit.centers), settings, fit.cells)
        return (widening * own.delta) ** 2

    for turn, objects in enumerate(dict.fromkeys(samples), 1):
        fit = LocalKMeans(objects, start, ceiling)
        fit.descend(2, 0)
        fit.swap(MANY_GAIN, seed + 50 * turn, partial(ceiling_of, objects, fit))
        start, ceiling = fit.centers, fit.ceiling
    return fit


def _start(trial: ScaledSample, model: Model, settings: CMeansSettings, turn: int) -> Model:
    """One start on the trial: k-means, any shapes, and for a given α the paper's iteration.

    ``trial`` is a part of the sample, and ``turn`` numbers the start, which sets its seed.
    """
    seed, widening = _seed(settings, turn), settings.widening
    if _has_many(trial, settings):
        fit = _local_kmeans([trial], model, settings, seed)
        model = model.but(centers=fit.descend(settings.max_iter, MANY_GAIN).state)
    elif settings.init is None:
        count, ceiling = settings.focal.n_elements, widening**2 * model.ceiling
        model = model.but(centers=seeded(trial, count, ceiling, seed))
        model = model.but(delta=widening * _with_delta(trial, model, settings).delta)
        # Swaps bring all starts to k-means' best optimum, which need not lead to that of J.
        if not turn or settings.alpha is None:
            model = model.but(centers=swapped(trial, model.centers, model.ceiling, seed + 1))
    else:
        model = model.but(delta=settings.delta or np.inf)
        model = trial.descend(model, settings.max_iter, TRIAL_TOL)
    model = _with_delta(trial, _with_shapes(trial, model, settings, seed + 2), settings)
    if settings.alpha is None:
        return model
    nearest = trial.nearest_of(model, 2)
    positions = geometry.PairPositions.of(nearest, trial.weights, model.gaps(), model.ceiling)
    beta = settings.beta or geometry.automatic_beta(positions, model)
    return _settle_delta(trial, model.soft().but(alpha=settings.alpha, beta=beta), settings)


def _with_shapes(trial: ScaledSample, model: Model, settings: CMeansSettings, seed: int) -> Model:
    """The model with a shape fitted to each cluster, under "mahalanobis"; or else as it is."""
    if not settings.n_shaped:
        return model
    return with_shapes(trial, model, settings.n_shaped, seed, search=settings.init is None)


def _best(sample: ScaledSample, fits: list[Model]) -> Model:
    """The fit with the lowest criterion on the whole sample, under one β and δ for them all."""
    if len(fits) == 1:
        return fits[0]
    delta = min(fit.delta for fit in fits) * (WIDENING if isinstance(fits[0], KMeansModel) else 1)
    alike = {"beta": fits[0].beta, "delta": delta}
    return min(fits, key=lambda fit: rounded(sample.sums_for(fit.but(**alike)).criterion))


def renumbered(trial: ScaledSample, model: Model, earlier: Array | None) -> Model:
    """The model with its clusters in the order of ``earlier`` prototypes, or else largest first."""
    return model.ordered(_numbering(model, trial.nearest_of(model).first, trial.weights, earlier))


def _numbering(model: Model, cells: Array, weights: Array, earlier: Array | None) -> Array:
    """The order of the clusters that matches ``earlier`` prototypes, or else the largest first."""
    if earlier is not None:
        return linear_sum_assignment(squared_distances(earlier, model.centers))[1]
    return np.argsort(-np.bincount(cells, weights, len(model.centers)).round(9), kind="stable")


def _with_geometry(
    sample: ScaledSample,
    model: Model,
    nearest: Nearest,
    settings: CMeansSettings,
    earlier: Array | None,
) -> Model:
    """Complete a k-means model with δ, α, β and pairs, from each object's two ``nearest``.

    Unless ``init`` is given, clusters are first numbered like ``earlier`` prototypes, or by size.
    """
    if settings.init is None:
        order = _numbering(model, nearest.first, sample.weights, earlier)
        model, nearest = model.ordered(order), nearest._replace(ids=np.argsort(order)[nearest.ids])
    gaps = model.gaps(sample.values.dtype)
    model = _with_delta(sample, model, settings, nearest, gaps)
    positions = geometry.PairPositions.of(nearest, sample.weights, gaps, model.ceiling)
    alpha, beta = geometry.automatic_alpha(positions), geometry.automatic_beta(positions, model)
    model = model.but(alpha=alpha, beta=beta)
    model = _with_pairs(sample, model, gaps, settings, positions) if settings.pairs else model
    if settings.delta is None and settings.outlier_share is None:
        model = model.but(delta=min(model.delta, geometry.chance_delta(sample, model, nearest)))
    return model


def _with_delta(
    objects: ScaledSample,
    model: Model,
    settings: CMeansSettings,
    nearest: Nearest | None = None,
    gaps: Gaps | None = None,
) -> Model:
    """With the given δ, the one that leaves the given share of outliers, or the automatic one.

    The objects' ``nearest`` prototypes and the ``gaps`` between those are measured unless given.
    With ``nearest``, only single clusters count for the share.
    """
    if settings.delta is not None:
        return model.but(delta=settings.delta)
    if settings.outlier_share is not None:
        costs = nearest.first_square if nearest else objects.least_costs(model)
        return model.but(delta=objects.threshold(costs, settings.outlier_share))
    return model.but(delta=geometry.automatic_delta(objects, model, nearest, gaps))


def _settle_delta(objects: ScaledSample, model: Model, settings: CMeansSettings) -> Model:
    """The model after choosing δ and iterating on the objects in turn, until δ hardly changes.

    δ moves the prototypes, which move δ: a few rounds settle both.
    """
    tol = SAMPLE_GAIN if settings.alpha is None else max(settings.tol or 0, TRIAL_TOL)
    model = _with_delta(objects, model, settings)
    for _ in range(DELTA_ROUNDS):
        before, model = model.delta, objects.descend(model, settings.max_iter, tol)
        model = _with_delta(objects, model, settings)
        if settings.delta or abs(model.delta / before - 1) < DELTA_TOL:
            break
    return model


def _with_pairs(
    sample: ScaledSample,
    model: Model,
    gaps: Gaps,
    settings: CMeansSettings,
    positions: geometry.PairPositions | None = None,
) -> Model:
    """With the pairs of adjacent clusters, or those that the masses confuse most, as focal sets."""
    if settings.pairs == "neighbors":
        pairs = geometry.adjacent_pairs(gaps, positions)
    else:
        pairs = mutual_pairs(plausibility_shared_by(model.focal, partial(sample.map_masses, model)))
    return model.but(focal=FocalSets.with_pairs(len(model.centers), pairs))
