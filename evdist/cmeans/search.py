"""What is settled on the sample: the best start, β, the pairs of clusters, and δ."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from evdist.belief.ambiguity import mutual_pairs, shared_plausibility
from evdist.belief.family import Family
from evdist.belief.measures import per_element
from evdist.belief.rows import SLICE_VALUES
from evdist.blocks.progress import Progress
from evdist.blocks.seeding import spread_seeds
from evdist.cmeans.diagnosis import APART, decisiveness, separations
from evdist.cmeans.model import Model, block_masses
from evdist.cmeans.sample import Objects
from evdist.compiled.jit import Array

# β = 1 + 1/p for a whole p needs no logarithm.
BETAS = tuple(1 + 1 / p for p in (1, 2, 3, 4, 6, 10, 15))
# Just past the β that merges them, prototypes are still drawn together and converge slowly, so β
# goes this many steps further.
MARGIN = 2
# An automatic β leaves the median object's largest mass this far above an even share.
DECISIVE = 0.2
PAIRS_A_CLUSTER = 4
TRIAL_ROWS, TRIAL_ROWS_A_CLUSTER = 8192, 40
# Trials need only tell one optimum from another.
TRIAL_TOL = 1e-3
POLISH = 4


@dataclass(frozen=True, eq=False)
class Settings:
    """An estimator's parameters, with None where the choice is automatic.

    ``init`` and ``delta`` are in the model's units. ``pairs`` names the way to add pairs to
    ``family``, if there is one.
    """

    family: Family
    pairs: str | None
    alpha: float
    beta: float | None
    delta: float | None
    outlier_share: float
    init: Array | None
    n_init: int
    max_iter: int
    tol: float
    seed: int


def search(sample: Objects, settings: Settings, progress: Progress) -> Model:
    """The model from which the passes over all the objects start."""
    n_clusters, share = settings.family.n_elements, settings.outlier_share
    trial = sample.thinned(max(TRIAL_ROWS, TRIAL_ROWS_A_CLUSTER * n_clusters), settings.seed + 1)
    reach = min(trial.radius(share), settings.delta or np.inf)
    # Every other start looks as far as the criterion does, or small distant clusters get no seed.
    reaches = (reach, min(settings.delta or reach, 1e150))
    seeds = (
        [settings.init]
        if settings.init is not None
        else [
            spread_seeds(*trial, n_clusters, settings.seed + 2 + run, reaches[run % 2] ** 2)
            for run in range(settings.n_init)
        ]
    )
    # Until β is chosen it is nearly hard: fits are quick, and merging gains them nothing.
    common = (settings.family, settings.alpha, settings.beta or BETAS[-1], settings.delta or reach)
    starts = [Model(centers, *common) for centers in seeds]
    if settings.beta is None:
        progress.show("choosing beta")
        chosen = _with_beta(trial, _best(trial, trial, starts[:3], settings), settings)
        starts = [chosen, *(start.but(beta=chosen.beta) for start in starts[1:])]
    progress.show("trying starts")
    model = _best(trial, sample, starts, settings) if len(starts) > 1 else starts[0]

    if settings.pairs:
        model = (_settle if settings.delta else _with_delta)(trial, model, settings)
        adjacent = settings.pairs == "neighbors"
        pairs = _adjacent_pairs(model) if adjacent else _informative_pairs(sample, model)
        model = model.but(family=Family.with_pairs(n_clusters, pairs))
    if settings.delta is None:
        progress.show("choosing delta")
        model = _with_delta(sample, _with_delta(trial, model, settings), settings)
    return model


def _settle(objects: Objects, model: Model, settings: Settings) -> Model:
    return objects.descend(model, settings.max_iter, max(settings.tol, TRIAL_TOL))


def _best(trial: Objects, sample: Objects, starts: list[Model], settings: Settings) -> Model:
    """Fit each start on the trial, and judge the fits on the whole sample, under one δ."""
    fits = [_settle(trial, start, settings) for start in starts]
    if settings.delta is None:
        delta = min(trial.delta_for(fit, settings.outlier_share) for fit in fits)
        fits = [fit.but(delta=delta) for fit in fits]
    polish = min(POLISH, settings.max_iter)
    fits = [sample.descend(fit, polish, max(settings.tol, TRIAL_TOL)) for fit in fits]
    # Rounding, and the first among equals, keep the winner the same in any units.
    return min(fits, key=lambda fit: float(f"{sample.sums(fit).criterion:.7g}"))


def _with_beta(trial: Objects, hard: Model, settings: Settings) -> Model:
    """Step β down from 2 until the prototypes that are apart in a hard fit stay so."""
    # Copies of one object make prototypes coincide under any β, and are no reason to lower it.
    separable = separations(hard, trial)[0] >= APART
    spare = 0
    for beta in BETAS:
        fit = _settle(trial, hard.but(beta=beta), settings)
        if (separations(fit, trial)[0] < APART)[separable].any():
            spare = MARGIN
        elif spare:
            spare -= 1
        elif not separable.any() or decisiveness(fit, trial) >= DECISIVE:
            break
    return fit


def _with_delta(objects: Objects, model: Model, settings: Settings) -> Model:
    """δ moves the prototypes, which move δ: a few rounds settle both."""
    model = model.but(delta=objects.delta_for(model, settings.outlier_share))
    for _ in range(5):
        before, model = model.delta, _settle(objects, model, settings)
        model = model.but(delta=objects.delta_for(model, settings.outlier_share))
        if abs(model.delta / before - 1) < 0.02:
            break
    return model


def _adjacent_pairs(model: Model) -> list[tuple[int, int]]:
    """Pairs with no other prototype nearer to their midpoint; the closest, a few a cluster."""
    squares = cdist(model.centers, model.centers, "sqeuclidean")
    nearest = np.argsort(squares, axis=1, kind="stable")[:, : 4 * PAIRS_A_CLUSTER]
    candidates = {(min(a, b), max(a, b)) for a, row in enumerate(nearest.tolist()) for b in row}
    pairs, counts = [], np.zeros(len(squares), int)
    for a, b in sorted(candidates, key=lambda pair: (squares[pair], pair)):
        adjacent = a != b and (squares[a] + squares[b] >= squares[a, b]).all()
        if adjacent and max(counts[a], counts[b]) < PAIRS_A_CLUSTER:
            pairs.append((a, b))
            counts[[a, b]] += 1
    return pairs


def _informative_pairs(sample: Objects, model: Model) -> Array:
    operands, members = model.operands(), per_element(model.family)
    size = max(1, SLICE_VALUES // len(model.family))
    similarity = np.zeros((len(model.centers),) * 2)
    for start in range(0, len(sample.values), size):
        values, weights = (part[start : start + size] for part in sample)
        similarity += shared_plausibility(members, block_masses(operands, values), weights)
    return mutual_pairs(similarity)
