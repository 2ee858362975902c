"""The classifier's passes over the training objects: reading their labels, and learning γ."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from evdist.base import FitContext, Outcome, iterate
from evdist.base.classifier import require_some_label
from evdist.belief import FocalSets, MassBlock, MassRows
from evdist.blocks import Blocks, gather_rows, near
from evdist.compiled.jit import Array
from evdist.eknn.evidence import Evidence, Loss, SimpleEvidence, SoftEvidence
from evdist.neighbors.edges import Edges
from evdist.neighbors.nodes import working_blocks
from evdist.optimize import lbfgs

# The most passes in which ``_first_gamma`` drops far neighbours from its mean of d². Each drops all
# whose d² is over FADED times the mean, so a few suffice.
MOST_TRIMMINGS = 5


class Labels(NamedTuple):
    """The training labels as the ``evidence`` reads them, and each class's total of ``votes``."""

    evidence: Evidence
    table: Blocks
    votes: Array
    n_labelled: int


def read_labels(labels: MassRows) -> Labels:
    """Take the cheapest kind of evidence that can hold these labels. Two passes."""
    given, n_classes = labels.focal, len(labels.frame)
    totals, n_labelled, n_mixed = labels.reduce(partial(_count_labels, given))
    if not n_labelled:
        require_some_label(labels)
    used = np.flatnonzero(totals * (given.sizes < n_classes))
    evidence: Evidence = SimpleEvidence(n_classes)
    if n_mixed or (given.sizes[used] != 1).any():
        evidence = SoftEvidence.closing([given.sets[k] for k in used], n_classes)
    table = labels.map(partial(evidence.tabulate, given), width=evidence.width)
    return Labels(evidence, table.persist(), totals @ given.votes(), n_labelled)


def learn_gamma(
    labels: Labels, graph: Edges, loss: Loss, max_iter: int, tol: float, context: FitContext
) -> Outcome[lbfgs.Iterate]:
    """Minimise the leave-one-out error in log γ. Each step of the search is one pass."""
    (distances, ids), evidence = working_blocks(graph.distances, graph.ids), labels.evidence
    own = near(labels.table, distances).align(distances.lengths).persist()
    neighbors = gather_rows(labels.table, ids, keep=True)
    # With unknown lengths a reduction joins no blocks. It must not, since each block's places
    # point into its own table of neighbours.
    blocks = replace(distances, known_lengths=None)

    def objective(log_gamma: Array) -> tuple[float, Array]:
        in_block = partial(evidence.error, loss, np.exp(log_gamma))
        error, gradient, weight = blocks.reduce(in_block, *neighbors, own)
        return error / weight, gradient / weight

    def step(search: lbfgs.Iterate) -> tuple[lbfgs.Iterate, float]:
        # Where the classes lie apart, the error falls for ever as γ goes to 0, which would make
        # the model sure of any object however far away. So a flat error ends the search too.
        steepness = np.abs(search.gradient).sum()
        return (search, steepness) if steepness <= tol else lbfgs.step(objective, search)

    def squares(gamma: Array) -> Array:
        return blocks.reduce(partial(evidence.squares, gamma), *neighbors)

    search = lbfgs.begin(objective, np.log(_first_gamma(squares, len(labels.votes))))
    return iterate(step, search, max_iter=max_iter, tol=tol, context=context)


def _first_gamma(measure: Callable[[Array], Array], n_classes: int) -> Array:
    """For each class, 1 / the mean squared distance at which its objects occur as neighbours.

    One far object can dominate that mean, and give so small a γ that the error is flat and the
    search stalls. So the mean is taken again over the neighbours with γ d² < FADED, for as long as
    that more than halves it. ``measure(γ)`` gives each class's sum of those d², and their number.
    """
    squares, counts = measure(np.zeros(n_classes))
    gamma = np.full(n_classes, counts.sum() / squares.sum() if squares.any() else 1.0)
    np.divide(counts, squares, out=gamma, where=squares > 0)
    for _ in range(MOST_TRIMMINGS):
        squares, counts = measure(gamma)
        skewed = (squares > 0) & (counts > 2 * gamma * squares)
        if not skewed.any():
            break
        np.divide(counts, squares, out=gamma, where=skewed)
    return gamma


def _count_labels(focal: FocalSets, block: MassBlock) -> tuple[Array, int, int]:
    """Each set's total mass, the rows that have a label, and those with two sets besides Ω."""
    sets = np.broadcast_to(block.of_sets(np.arange(len(focal))), block.mass.shape)
    n_mixed = (((block.mass > 0) & (focal.sizes[sets] < focal.n_elements)).sum(axis=1) > 1).sum()
    totals = np.bincount(sets.ravel(), block.mass.ravel(), len(focal))
    return totals, has_label(focal, block).sum(), n_mixed


def has_label(focal: FocalSets, block: MassBlock) -> Array:
    """Which rows have mass on a set other than ∅ and Ω."""
    return block.times(focal.telling) > 0
