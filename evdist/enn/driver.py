"""Train a network: k-means, then L-BFGS on a sample, then L-BFGS on all the objects."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist

from evdist.base import FitContext, Outcome, iterate
from evdist.base.classifier import FEW_LABELS, labels_follow_links
from evdist.blocks import join, refuse_if_huge, spaced_rows
from evdist.centers import nearest_centers, sample_kmeans, squared_distances
from evdist.compiled.jit import Array
from evdist.enn.examples import Examples, coarse
from evdist.enn.network import Chart, Network
from evdist.enn.rbf import RbfChart, RbfNetwork
from evdist.enn.support import Support
from evdist.intake import Fences
from evdist.optimize import lbfgs

SAMPLE_ROWS = 2**17
SAMPLE_VALUES = 2**23
KMEANS_ROWS = 4096
ROWS_A_PROTOTYPE = 50
# Up to this many objects × prototypes a start is cheap, and local minima matter most.
RESTARTS, CHEAP_PAIRS = 5, 2**16
# No prototype is wider than this many times the objects' root-mean-square distance to their mean.
WIDEST = 2.0
# The automatic network is pulled back to its start, by this much of one object's error for each
# squared unit that a coordinate moves. That matters where there are few objects for each prototype.
PULL = 0.03
RBF_PULL = 0.1  # for any RBF network: with PULL, it took over 500 steps on text embeddings
# To tell whether the classes follow the objects at all.
LINKED_ROWS, LINKS = 1000, 5


class EnnSettings(NamedTuple):
    n_prototypes: int | str
    mu: float
    n_init: int | str
    max_iter: int
    tol: float
    rbf: bool


class TrainedNetwork(NamedTuple):
    network: Network | RbfNetwork
    loss: float
    beats_guessing: bool
    outcome: Outcome[lbfgs.Iterate]
    sample: Array
    support: Support


def train(examples: Examples, settings: EnnSettings, context: FitContext) -> TrainedNetwork:
    n_prototypes = _count_prototypes(examples, settings.n_prototypes)
    automatic = RESTARTS if examples.count * n_prototypes <= CHEAP_PAIRS else 1
    n_init = automatic if isinstance(settings.n_init, str) else int(settings.n_init)
    enough = ROWS_A_PROTOTYPE * n_prototypes
    size = max(min(SAMPLE_ROWS, SAMPLE_VALUES // examples.values.width), enough)
    run = partial(iterate, max_iter=settings.max_iter, tol=settings.tol)

    context.progress.show("sampling")
    sample = examples.sample(size, context.seed, n_prototypes)
    chosen = isinstance(settings.n_prototypes, str)
    pull, context = PULL * chosen, context / "by_class" if chosen else context
    pull, context = (RBF_PULL, context / "rbf") if settings.rbf else (pull, context)
    attempts: list[tuple[Chart, Outcome[lbfgs.Iterate]]] = []
    for seed in range(context.seed + 1, context.seed + 1 + n_init):
        context.progress.show("k-means")
        few = sample.sample(max(KMEANS_ROWS, enough), seed, n_prototypes)
        values, class_weights = few.values.compute(), few.class_weights()
        chart = start(values, class_weights, n_prototypes, seed, by_class=chosen)
        chart = RbfChart(*chart) if settings.rbf else chart
        loss = partial(relative_loss, sample, chart, settings.mu, pull=pull)
        first, own = lbfgs.begin(loss, chart.zeros()), context / f"sample{len(attempts)}"
        attempts.append((chart, run(partial(lbfgs.step, loss), first, context=own)))
    support = Support.of(chart.start, values, class_weights)
    chart, outcome = min(attempts, key=lambda attempt: attempt[1].state.loss)

    if examples.count > size:
        context.progress.show("all objects")
        loss = partial(relative_loss, examples, chart, settings.mu, pull=pull)
        first, runs = lbfgs.carry_over(loss, outcome.state), [attempt[1] for attempt in attempts]
        outcome = run(partial(lbfgs.step, loss), first, context=context.after("passes", runs))
    network, guessing = chart.network_at(outcome.state.point), _guessing_error(examples)
    pulled = pull * np.square(outcome.state.point).sum() / examples.count
    loss_reached = (outcome.state.loss - pulled) * guessing
    error = loss_reached - network.penalty(settings.mu)[0]
    # On random classes each parameter still gains up to one object's error.
    beats_chance = error < (1 - outcome.state.point.size / examples.count) * guessing
    beats_guessing = error < 0.999 * guessing and (
        beats_chance or _neighbours_agree(values, class_weights)
    )
    return TrainedNetwork(network, loss_reached, beats_guessing, outcome, values, support)


def _neighbours_agree(values: Array, class_weights: Array) -> bool:
    few = spaced_rows(len(values), LINKED_ROWS)
    values, votes = values[few], class_weights[few] / class_weights[few].sum(axis=1, keepdims=True)
    if len(values) < FEW_LABELS:
        return True
    centred = values - np.median(values, axis=0).astype(float)
    squares = squared_distances(centred, centred) + np.diag(np.full(len(values), np.inf))
    near = squares <= np.partition(squares, LINKS - 1)[:, [LINKS - 1]]
    return labels_follow_links(scipy.sparse.csr_array(near | near.T, dtype=float), votes)


def relative_loss(
    examples: Examples, chart: Chart, mu: float, point: Array, pull: float = 0.0
) -> tuple[float, Array]:
    """The mean error and penalty, and their gradient, over the error of guessing; and the pull."""
    network, unit = chart.network_at(point), _guessing_error(examples)
    error, gradient = examples.error(network)
    penalty, columns, slopes = network.penalty(mu)
    gradient[:, columns] += slopes
    gradient, pull = chart.gradient_at(point, network, gradient), pull / examples.count
    loss = (error + penalty) / unit + pull * np.square(point).sum()
    return loss, gradient / unit + 2 * pull * point


def start(
    values: Array, class_weights: Array, n_prototypes: int, seed: int, *, by_class: bool = False
) -> Chart:
    """Put a prototype at each k-means centre, with about the classes and the width of its cell."""
    origin = np.median(values.astype(np.float64), axis=0)
    values, weights = values - origin, class_weights.sum(axis=1)
    extent = np.abs(values).max() or 1.0
    if not 1e-100 < extent < 1e100:
        raise ValueError(
            f"The values of X spread over {extent:.1e}, which is too extreme to square. Rescale X."
        )
    tame = weights * ~Fences.around(values).are_wild(values).any(axis=1)
    deviations = values - np.average(values, axis=0, weights=tame)
    variance = np.average((deviations**2).sum(axis=1), weights=tame) or 1.0

    find_cells = _class_cells if by_class else _cells
    centers, held, squares = find_cells(values, class_weights, n_prototypes, seed)
    total = held.sum(axis=1)
    filled = total > 0
    spread = squares / np.where(filled, total, 1)
    # A cell of one object has no spread, so the gap to the next cell counts too.
    gaps = cdist(centers, centers[filled], "sqeuclidean") / 4
    gap = gaps.min(axis=1, where=(gaps > 0) & filled[:, None], initial=variance)
    # Wide and mixed prototypes to begin with: every object then pulls on some of them.
    least_gamma = 1 / (WIDEST**2 * variance)
    gamma = least_gamma + 0.5 / np.maximum(spread + gap, 1e-20 * variance)
    held += np.where(filled, 0.1 * total, 1)[:, None] / held.shape[1]
    memberships = held / held.sum(axis=1, keepdims=True)
    network = Network(origin + centers, np.full(n_prototypes, 0.5), gamma, memberships)
    return Chart(network, least_gamma)


def _cells(values: Array, class_weights: Array, count: int, seed: int) -> tuple[Array, ...]:
    """The cells' centres, their weights by class, and their weighted sums of squared distances.

    A class too light to be the majority of an average cell would be overlooked by k-means, and
    then by training. Up to half of the cells go to such classes, one each.
    """
    totals = class_weights.sum(axis=0)
    light = [q for q in np.argsort(-totals) if 0 < totals[q] < totals.sum() / count / 2]
    light = light[: count // 2]
    own = class_weights[:, light].T
    means = own @ values / totals[light, None]
    others = class_weights.copy()
    others[:, light] = 0
    weights = others.sum(axis=1)
    common = sample_kmeans(values, weights, count - len(light), seed)
    centers = coarse(np.vstack([means, common]))

    cells = len(light) + nearest_centers(values, centers[len(light) :])
    held = np.zeros((count, len(totals)))
    np.add.at(held, cells, others)
    squares = np.bincount(cells, weights * ((values - centers[cells]) ** 2).sum(axis=1), count)
    for cell, q in enumerate(light):
        held[cell, q] = totals[q]
        squares[cell] = own[cell] @ ((values - centers[cell]) ** 2).sum(axis=1)
    return centers, held, coarse(squares)


def _class_cells(values: Array, class_weights: Array, count: int, seed: int) -> tuple[Array, ...]:
    """The same, with each class cut on its own into a share of the cells that grows as √size."""
    roots = np.sqrt(np.count_nonzero(class_weights, axis=0))
    counts = np.zeros(len(roots), int)
    for _ in range(count):
        counts[np.argmax(roots / (counts + 1e-9))] += 1
    found = []
    for q in np.flatnonzero(counts):
        own = class_weights[:, q] > 0
        one_class = class_weights[own] * (np.arange(len(roots)) == q)
        found.append(_cells(values[own], one_class, counts[q], seed))
    return join(found)


def _count_prototypes(examples: Examples, wanted: int | str) -> int:
    n_classes = len(examples.shares)
    if isinstance(wanted, str):
        usual = min(4 * math.isqrt(examples.count), 16 * n_classes, examples.count // 2)
        wanted = min(max(usual, 2 * n_classes), examples.count)
    wanted = int(wanted)
    if wanted > examples.count:
        raise ValueError(
            f"n_prototypes={wanted} is more than the {examples.count} objects that have a label "
            "and a weight."
        )
    # The start holds the gaps between the prototypes thrice, and some copies of its sample.
    n_values = min(ROWS_A_PROTOTYPE * wanted, examples.count) * (examples.values.width + n_classes)
    n_bytes = 8 * (3 * wanted**2 + 8 * n_values)
    refuse_if_huge(n_bytes, f"The start of {wanted} prototypes", "Lower n_prototypes.")
    return wanted


def _guessing_error(examples: Examples) -> float:
    """The error of giving the classes' shares to every object: the unit in which tol is meant."""
    return max(float(1 - (examples.shares**2).sum()), 1e-9)
