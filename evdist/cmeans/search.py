"""What is settled on the sample: the prototypes to start from, α, β, δ and the pairs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from evdist.belief import FocalSets
from evdist.belief.ambiguity import mutual_pairs, shared_plausibility
from evdist.blocks import Progress
from evdist.cmeans import geometry, kmeans
from evdist.cmeans.model import Model, Scaling, members_of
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


@dataclass(frozen=True, eq=False)
class CMeansSettings:
    """An estimator's parameters, with None where the choice is automatic.

    ``pairs`` names the way to add pairs to ``focal``, if there is one. An automatic α comes with
    an automatic β, and with the prototypes of k-means. ``n_shaped`` is the number of objects if
    the clusters have shapes, and ``fixed`` keeps the prototypes at ``init``.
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

    def within(self, scaling: Scaling) -> CMeansSettings:
        """With ``init`` and ``delta`` in a model's units, as ``search`` takes them."""
        init = None if self.init is None else (self.init - scaling.origin) / scaling.scale
        return replace(self, init=init, delta=self.delta and self.delta / scaling.scale)

    @property
    def trial_rows(self) -> int:
        return max(TRIAL_ROWS, TRIAL_ROWS_A_CLUSTER * self.focal.n_elements)


def search(
    sample: ScaledSample, settings: CMeansSettings, progress: Progress, earlier: Array | None = None
) -> Model:
    """The model from which the passes over all the objects start.

    Unless ``init`` is given, clusters are numbered like the ``earlier`` prototypes, or by size.
    """
    trial = sample.thinned(settings.trial_rows, settings.seed + 1)
    reach = settings.delta or trial.radius(settings.outlier_share or 0.01)
    centers = np.empty((0, 0)) if settings.init is None else settings.init
    model = Model(centers, settings.focal, 1.0, settings.beta or 2.0, reach, kmeans=True)
    if settings.init is not None and settings.beta is not None:
        model = _with_shapes(trial, model, settings, 0)
        model = model.but(alpha=settings.alpha, kmeans=False)
        if settings.fixed:
            model = model.but(centers=centers, fixed=True)
    else:
        progress.show("placing prototypes")
        n_init = settings.n_init or (RESTARTS if settings.beta and sample.small else 1)
        model = _best(sample, [_start(trial, model, settings, turn) for turn in range(n_init)])
        if settings.init is None:
            model = renumbered(trial, model, earlier)

    progress.show("choosing parameters")
    if model.kmeans:
        return _with_geometry(sample, model, settings)
    if settings.pairs:
        model = _with_pairs(sample, _with_delta(trial, model, settings), settings)
    if settings.delta is None:
        model = _with_delta(sample, _with_delta(trial, model, settings), settings)
    return model


def _start(trial: ScaledSample, model: Model, settings: CMeansSettings, turn: int) -> Model:
    """Prototypes by k-means, which then follow the equations unless α is automatic."""
    seed = settings.seed + 2 + 100 * turn
    if settings.init is None:
        widening = REACH if settings.delta is None and settings.outlier_share is None else 1
        model = kmeans.seeded(trial, model.but(delta=widening * model.delta), seed)
        model = model.but(delta=widening * _delta(trial, model, settings))
        # Swaps bring all starts to k-means' best optimum, which need not lead to that of J.
        if not turn or settings.alpha is None:
            model = kmeans.swapped(trial, model, seed + 1)
    else:
        model = trial.descend(
            model.but(delta=settings.delta or np.inf), settings.max_iter, TRIAL_TOL
        )
    model = _with_shapes(trial, model, settings, seed + 2)
    model = model.but(delta=_delta(trial, model, settings))
    if settings.alpha is None:
        return model
    positions = geometry.PairPositions.of(trial.nearest(model), trial.weights, model)
    beta = settings.beta or geometry.automatic_beta(positions, model)
    return _with_delta(trial, model.but(alpha=settings.alpha, beta=beta, kmeans=False), settings)


def _with_shapes(trial: ScaledSample, model: Model, settings: CMeansSettings, seed: int) -> Model:
    if not settings.n_shaped:
        return model
    return with_shapes(trial, model, settings.n_shaped, seed, search=settings.init is None)


def _best(sample: ScaledSample, fits: list[Model]) -> Model:
    """Judge the fits on the whole sample, under one β and δ."""
    if len(fits) == 1:
        return fits[0]
    delta = min(fit.delta for fit in fits) * (REACH if fits[0].kmeans else 1)
    criteria = [sample.sums(fit.but(beta=fits[0].beta, delta=delta)).criterion for fit in fits]
    # Rounding, and the first among equals, keep the winner the same in any units.
    return fits[np.argmin([float(f"{criterion:.7g}") for criterion in criteria])]


def renumbered(trial: ScaledSample, model: Model, earlier: Array | None) -> Model:
    if earlier is not None:
        order = linear_sum_assignment(cdist(earlier, model.centers, "sqeuclidean"))[1]
    else:
        sizes = np.bincount(trial.nearest(model).first, trial.weights, len(model.centers))
        order = np.argsort(-sizes.round(9), kind="stable")
    return model.ordered(order)


def _with_geometry(sample: ScaledSample, model: Model, settings: CMeansSettings) -> Model:
    """Finish k-means, and read the rest off its clusters."""
    model = sample.descend(model, settings.max_iter, SAMPLE_GAIN)
    model = model.but(delta=_delta(sample, model, settings))
    positions = geometry.PairPositions.of(sample.nearest(model), sample.weights, model)
    model = model.but(
        alpha=geometry.automatic_alpha(positions),
        beta=geometry.automatic_beta(positions, model),
    )
    if settings.pairs:
        model = _with_pairs(sample, model, settings, positions)
    return model if settings.outlier_share is None else _with_delta(sample, model, settings)


def _delta(objects: ScaledSample, model: Model, settings: CMeansSettings) -> float:
    if settings.delta is not None:
        return settings.delta
    if settings.outlier_share is not None:
        return objects.delta_for(model, settings.outlier_share)
    return geometry.automatic_delta(objects.nearest(model), objects.weights, model)


def _with_delta(objects: ScaledSample, model: Model, settings: CMeansSettings) -> Model:
    """δ moves the prototypes, which move δ: a few rounds settle both."""
    tol = SAMPLE_GAIN if model.kmeans else max(settings.tol or 0, TRIAL_TOL)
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
    settings: CMeansSettings,
    positions: geometry.PairPositions | None = None,
) -> Model:
    if settings.pairs == "neighbors":
        pairs = geometry.adjacent_pairs(model, positions)
    else:
        shared = partial(shared_plausibility, members_of(model.focal))
        pairs = mutual_pairs(reduce(np.add, sample.map_masses(model, shared))).tolist()
    return model.but(focal=FocalSets.with_pairs(len(model.centers), pairs))
