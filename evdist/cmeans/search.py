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

TRIAL_ROWS, TRIAL_ROWS_A_CLUSTER = 8192, 40
# Trials need only tell one optimum from another.
TRIAL_TOL = 1e-3
# k-means has converged on the sample when an iteration gains less than this.
SAMPLE_GAIN = 1e-5
# While prototypes are swapped, an outlier costs as much as at this many times an automatic δ. A
# small distant cluster is then worth a prototype, and scattered noise or a wild value is not.
REACH = 2
# Starts for a given β on small input, where they cost little and J has most local minima.
RESTARTS = 10
# Among many clusters, k-means ends when a step or a round of swaps gains less than this. All the
# later ones together would gain about three times as much.
MANY_GAIN = 5e-4


@dataclass(frozen=True, eq=False)
class CMeansSettings:
    """An estimator's parameters, with None where the choice is automatic.

    ``pairs`` names the way to add pairs to ``focal``, if there is one. An automatic α comes with
    an automatic β, and with the prototypes of k-means. ``n_shaped`` is the number of objects if
    the clusters have shapes, and ``fixed`` keeps the prototypes at ``init``. ``n_nearest`` is that
    of the ``Model``.
    """

    focal: FocalSets
    pairs: str | None
    alpha: float | None
    beta: float | None
    delta: float | None
    outlier_share: float | None
    init: Array | None
    n_init: int | None
    max_iter: int
    tol: float | None
    seed: int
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


class Start(NamedTuple):
    """The model from which the passes start, and any ``gains`` of local k-means' last steps."""

    model: Model
    gains: Sequence[float] = ()

    def to_stage(self) -> dict[str, Any]:
        """As a checkpoint holds it."""
        kmeans = isinstance(self.model, KMeansModel)
        return vars(self.model) | {"kmeans": kmeans, "gains": list(self.gains)}

    @classmethod
    def of_stage(cls, *, kmeans: bool = False, gains: Sequence[float] = (), **model: Any) -> Start:
        return cls((KMeansModel if kmeans else Model)(**model), gains)


def search(
    sample: ScaledSample, settings: CMeansSettings, progress: Progress, earlier: Array | None = None
) -> Start:
    """Unless ``init`` is given, clusters are numbered like ``earlier`` prototypes, or by size."""
    trial = sample.thinned(settings.trial_rows, settings.seed + 1)
    reach = settings.delta or trial.radius(settings.outlier_share or 0.01)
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
        if settings.init is None:
            model = renumbered(trial, model, earlier)

    progress.show("choosing parameters")
    if settings.alpha is None:
        model = sample.descend(model, settings.max_iter, SAMPLE_GAIN)
        model = _with_geometry(sample, model, sample.two_nearest(model), settings)
        return Start(
            _with_delta(sample, model, settings) if settings.outlier_share is not None else model
        )
    if settings.pairs:
        model = _with_delta(trial, model, settings)
        model = _with_pairs(sample, model, model.gaps(), settings)
    if settings.delta is None:
        model = _with_delta(sample, _with_delta(trial, model, settings), settings)
    return Start(model)


def _search_among_many(
    trial: ScaledSample,
    sample: ScaledSample,
    model: Model,
    settings: CMeansSettings,
    earlier: Array | None,
) -> Start:
    """The default search where meeting all the prototypes is costly, and is done seldom."""

    def placed(turn: int) -> tuple[Outcome[Array], Nearest]:
        fit = _local_kmeans([trial, sample], model, settings, _seed(settings, turn))
        return fit.descend(settings.max_iter, MANY_GAIN), fit.nearest(2)

    def criterion(found: tuple[Any, Nearest]) -> float:
        return rounded(np.sum(sample.weights * np.minimum(found[1].first_square, model.ceiling)))

    outcome, nearest = min(map(placed, range(settings.n_init or 1)), key=criterion)
    best = model.but(centers=outcome.state, n_nearest=settings.n_nearest)
    if settings.init is None:
        order = _numbering(best, nearest.first, sample.weights, earlier)
        best, nearest = best.ordered(order), nearest._replace(ids=np.argsort(order)[nearest.ids])
    best = _with_geometry(sample, best, nearest, settings)
    if settings.outlier_share is not None:
        best = best.but(delta=_delta(sample, best, settings))
    return Start(best, outcome.changes)


def _has_many(objects: ScaledSample, settings: CMeansSettings) -> bool:
    return settings.focal.n_elements > FEW_CENTERS and not objects.sparse


def _seed(settings: CMeansSettings, turn: int) -> int:
    return settings.seed + 2 + 100 * turn


def _widening(settings: CMeansSettings) -> float:
    return REACH if settings.delta is None and settings.outlier_share is None else 1


def _local_kmeans(
    samples: list[ScaledSample], model: Model, settings: CMeansSettings, seed: int
) -> LocalKMeans:
    """On the last sample, from ``init``, or from random objects with swaps on each in turn."""
    if settings.init is not None:
        return LocalKMeans(samples[-1], settings.init, (settings.delta or np.inf) ** 2)
    first, widening = samples[0], _widening(settings)
    start = first.values[random_seeds(first.weights, settings.focal.n_elements, seed)]
    ceiling = widening**2 * model.ceiling

    def ceiling_of(objects: ScaledSample, fit: LocalKMeans) -> float:
        own = model.but(centers=fit.centers)
        delta = _kmeans_delta(objects, own, fit.cells, own.gaps(objects.values.dtype), settings)
        return (widening * delta) ** 2

    for turn, objects in enumerate(dict.fromkeys(samples), 1):
        fit = LocalKMeans(objects, start, ceiling)
        fit.descend(2, 0)
        fit.swap(MANY_GAIN, seed + 50 * turn, partial(ceiling_of, objects, fit))
        start, ceiling = fit.centers, fit.ceiling
    return fit


def _start(trial: ScaledSample, model: Model, settings: CMeansSettings, turn: int) -> Model:
    """Prototypes by k-means, which then follow the equations unless α is automatic."""
    seed, widening = _seed(settings, turn), _widening(settings)
    if _has_many(trial, settings):
        fit = _local_kmeans([trial], model, settings, seed)
        model = model.but(centers=fit.descend(settings.max_iter, MANY_GAIN).state)
    elif settings.init is None:
        count, ceiling = settings.focal.n_elements, widening**2 * model.ceiling
        model = model.but(centers=seeded(trial, count, ceiling, seed))
        model = model.but(delta=widening * _delta(trial, model, settings))
        # Swaps bring all starts to k-means' best optimum, which need not lead to that of J.
        if not turn or settings.alpha is None:
            model = model.but(centers=swapped(trial, model.centers, model.ceiling, seed + 1))
    else:
        model = trial.descend(
            model.but(delta=settings.delta or np.inf), settings.max_iter, TRIAL_TOL
        )
    model = _with_shapes(trial, model, settings, seed + 2)
    model = model.but(delta=_delta(trial, model, settings))
    if settings.alpha is None:
        return model
    nearest = trial.two_nearest(model)
    positions = geometry.PairPositions.of(nearest, trial.weights, model.gaps(), model.ceiling)
    beta = settings.beta or geometry.automatic_beta(positions, model)
    return _with_delta(trial, model.soft().but(alpha=settings.alpha, beta=beta), settings)


def _with_shapes(trial: ScaledSample, model: Model, settings: CMeansSettings, seed: int) -> Model:
    if not settings.n_shaped:
        return model
    return with_shapes(trial, model, settings.n_shaped, seed, search=settings.init is None)


def _best(sample: ScaledSample, fits: list[Model]) -> Model:
    """Judge the fits on the whole sample, under one β and δ."""
    if len(fits) == 1:
        return fits[0]
    delta = min(fit.delta for fit in fits) * (REACH if isinstance(fits[0], KMeansModel) else 1)
    alike = {"beta": fits[0].beta, "delta": delta}
    return min(fits, key=lambda fit: rounded(sample.sums_for(fit.but(**alike)).criterion))


def renumbered(trial: ScaledSample, model: Model, earlier: Array | None) -> Model:
    return model.ordered(_numbering(model, trial.two_nearest(model).first, trial.weights, earlier))


def _numbering(model: Model, cells: Array, weights: Array, earlier: Array | None) -> Array:
    if earlier is not None:
        return linear_sum_assignment(squared_distances(earlier, model.centers))[1]
    return np.argsort(-np.bincount(cells, weights, len(model.centers)).round(9), kind="stable")


def _with_geometry(
    sample: ScaledSample, model: Model, nearest: Nearest, settings: CMeansSettings
) -> Model:
    """Read δ, α, β and the pairs off the clusters of k-means, and each object's two nearest."""
    gaps = model.gaps(sample.values.dtype)
    model = model.but(delta=_kmeans_delta(sample, model, nearest, gaps, settings))
    positions = geometry.PairPositions.of(nearest, sample.weights, gaps, model.ceiling)
    model = model.but(
        alpha=geometry.automatic_alpha(positions),
        beta=geometry.automatic_beta(positions, model),
    )
    return _with_pairs(sample, model, gaps, settings, positions) if settings.pairs else model


def _delta(objects: ScaledSample, model: Model, settings: CMeansSettings) -> float:
    if settings.delta is not None:
        return settings.delta
    if settings.outlier_share is not None:
        return objects.delta_for(model, settings.outlier_share)
    nearest = objects.two_nearest(model)
    return geometry.automatic_delta(nearest, objects.weights, model, model.gaps())


def _kmeans_delta(
    objects: ScaledSample, model: Model, nearest: Nearest, gaps: Gaps, settings: CMeansSettings
) -> float:
    """δ for a model that has single clusters only as yet, from a search that is done already."""
    if settings.outlier_share is not None:
        return objects.beyond(nearest.first_square, settings.outlier_share)
    return settings.delta or geometry.automatic_delta(nearest, objects.weights, model, gaps)


def _with_delta(objects: ScaledSample, model: Model, settings: CMeansSettings) -> Model:
    """δ moves the prototypes, which move δ: a few rounds settle both."""
    tol = SAMPLE_GAIN if settings.alpha is None else max(settings.tol or 0, TRIAL_TOL)
    model = model.but(delta=_delta(objects, model, settings))
    for _ in range(5):
        before, model = model.delta, objects.descend(model, settings.max_iter, tol)
        model = model.but(delta=_delta(objects, model, settings))
        if settings.delta or abs(model.delta / before - 1) < 0.02:
            break
    return model


def _with_pairs(
    sample: ScaledSample,
    model: Model,
    gaps: Gaps,
    settings: CMeansSettings,
    positions: geometry.PairPositions | None = None,
) -> Model:
    if settings.pairs == "neighbors":
        pairs = geometry.adjacent_pairs(gaps, positions)
    else:
        pairs = mutual_pairs(plausibility_shared_by(model.focal, partial(sample.map_masses, model)))
    return model.but(focal=FocalSets.with_pairs(len(model.centers), pairs))
