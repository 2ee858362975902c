"""The classifier's passes over the training objects: reading their labels, and learning γ."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from evdist.base import FitContext, Outcome, iterate
from evdist.base.classifier import require_some_label
from evdist.belief import FocalSets, MassBlock, MassRows
from evdist.blocks import Blocks, gather_rows, near
from evdist.compiled.jit import Array
from evdist.eknn.evidence import Evidence, SimpleEvidence, SoftEvidence
from evdist.optimize import lbfgs

MOST_TRIMMINGS = 5


def tabulate(labels: MassRows) -> tuple[Evidence, Blocks]:
    """The cheapest kind of evidence that holds these labels, and its table."""
    given, n_classes = labels.focal, len(labels.frame)
    require_some_label(labels)
    uses, n_mixed = labels.reduce(partial(_usage, given))
    used = np.flatnonzero(uses * (given.sizes < n_classes))
    evidence: Evidence = SimpleEvidence(n_classes)
    if n_mixed or (given.sizes[used] != 1).any():
        evidence = SoftEvidence.closing([given.sets[k] for k in used], n_classes)
    table = labels.map(partial(evidence.tabulate, given), width=evidence.width)
    return evidence, table.persist()


def learn_gamma(
    evidence: Evidence,
    table: Blocks,
    distances: Blocks,
    ids: Blocks,
    *,
    alpha: float,
    share: float,
    max_iter: int,
    tol: float,
    context: FitContext,
) -> Outcome[lbfgs.Iterate]:
    """Minimise the leave-one-out error in log γ. Each step of the search is one pass."""
    own = near(table, distances).align(distances.lengths).persist()
    neighbors = gather_rows(table, ids, keep=True)
    blocks = replace(distances, known_lengths=None)  # tables cannot be fused

    def objective(log_gamma: Array) -> tuple[float, Array]:
        in_block = partial(evidence.error, alpha, share, np.exp(log_gamma))
        error, gradient, weight = blocks.reduce(in_block, *neighbors, own)
        return error / weight, gradient / weight

    def step(search: lbfgs.Iterate) -> tuple[lbfgs.Iterate, float]:
        # Where the classes lie apart, the error falls for ever as γ goes to 0, which would make
        # the model sure of any object however far away. So a flat error ends the search too.
        steepness = np.abs(search.gradient).sum()
        return (search, steepness) if steepness <= tol else lbfgs.step(objective, search)

    def spread(gamma: Array) -> tuple[Array, Array]:
        return blocks.reduce(partial(evidence.spread, gamma), *neighbors)

    search = lbfgs.begin(objective, np.log(_first_gamma(spread, evidence.focal.n_elements)))
    return iterate(step, search, max_iter=max_iter, tol=tol, context=context)


def _first_gamma(spread: Callable[[Array], tuple[Array, Array]], n_classes: int) -> Array:
    """1 / the mean squared distance at which each class is met, outliers apart.

    One far object can make up that mean, and the error is too flat at so small a γ to leave it.
    """
    squares, counts = spread(np.zeros(n_classes))
    gamma = np.full(n_classes, counts.sum() / squares.sum() if squares.any() else 1.0)
    np.divide(counts, squares, out=gamma, where=squares > 0)
    for _ in range(MOST_TRIMMINGS):
        squares, counts = spread(gamma)
        skewed = (squares > 0) & (counts > 2 * gamma * squares)
        if not skewed.any():
            break
        np.divide(counts, squares, out=gamma, where=skewed)
    return gamma


def _usage(focal: FocalSets, block: MassBlock) -> tuple[Array, int]:
    """How many rows have mass on each set, and how many have it on two sets besides Ω."""
    held = block.mass > 0
    sets = np.broadcast_to(block.of_sets(np.arange(len(focal))), held.shape)
    informative = held & (focal.sizes[sets] < focal.n_elements)
    return np.bincount(sets[held], minlength=len(focal)), (informative.sum(axis=1) > 1).sum()
