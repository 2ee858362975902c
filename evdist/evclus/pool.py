"""The fit for inputs that can give any dissimilarity: iterate a pool, then place each object.

Against the pool, an object's problem needs only b = Σⱼ sⱼ A mⱼ. The pool shows how b follows from
the similarities to a few partners, so each object is measured against those alone.
"""

import copy
import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from evdist.base import Outcome, TrainingData
from evdist.base.pinned import Pinned, signature
from evdist.belief import BestElement, FocalSets, MassBlock, MassRows
from evdist.blocks import Blocks, Sample, array_limit, by_slices, join, refuse_if_huge
from evdist.centers import greedy_seeds
from evdist.centers.valleys import flat_directions
from evdist.compiled.jit import Array, frozen
from evdist.evclus.calibration import Scale, choose_d0, lifted, outlier_share
from evdist.evclus.equations import SHEPARD_PAIRS, meeting, off_diagonal_squares, shepard, stress
from evdist.evclus.kernels import BAR, Bars, similarities, sweep_all_pairs
from evdist.evclus.network import Network
from evdist.evclus.search import EvclusFit, EvclusSettings, MassState, follow_hints, search
from evdist.evclus.structure import clearest_clusters, coordinates, flattened_shell
from evdist.evclus.training import train
from evdist.intake import ROWS
from evdist.optimize.simplex import minimize_each
from evdist.pairwise.objects import BY_UNITS, Measure, Measured, Precomputed, dissimilarities_of
from evdist.records import storable

POOL_SIZE = 2000
SMALLEST_POOL = 500
POOL_A_PARTNER, POOL_A_CLUSTER, PARTNERS_A_CLUSTER = 3, 20, 1.5
BYTES_A_PAIR = 48
CANDIDATES = 8
# The most of a pool that hinted objects fill. They may be untypical, and the rest are not.
HINTED_SHARE = 0.25
TILE_VALUES = 2**16
# As many objects as the test for structure looks at.
PLACED_ROWS = 1000
# A network is trusted as far from the partners as this share of the pool lies.
WITHIN_REACH = 0.9


@storable("EVCLUS.PartnerWeights")
class PartnerWeights(NamedTuple):
    """All that is needed to place an object."""

    partners: Any  # k objects, or their columns in a precomputed matrix
    labels: Array  # (k,)
    weights: Array  # (k, f) b = similarities to the partners @ weights
    gram: Array  # (f, f) that of the whole pool
    self_agreement: Array | None  # (k,) 1 − κⱼⱼ, if the partners are all the fitted objects
    network: Network | None = None  # which then gives the masses, in place of the last three


class AllPairs:
    """The ``Problem`` of the pool, in this process.

    ``hinted`` are the similarities of all the hinted objects to the pool's.
    """

    def __init__(self, similarity: Array, positions: Array) -> None:
        self.given, self.positions = similarity, positions
        self.hinted = similarity[:0]
        self.bars = Bars.none()
        # κ is symmetric, so the mean of the two directions has the same best masses.
        mean = (similarity + similarity.T) / 2
        np.fill_diagonal(mean, 0)
        self.symmetric = frozen(mean)
        self.total = off_diagonal_squares(1 - similarity)

    def random_start(self, focal: FocalSets, seed: int) -> Array:
        centres = self.representatives(focal.n_elements, seed)
        return np.eye(len(focal))[focal.narrowest[self.given[:, centres].argmax(axis=1)]]

    def own_rows(self, init: MassRows) -> MassRows:
        return init.take(self.positions)

    def hold(self, mass: Blocks) -> Array:
        return mass.compute()

    def blocks(self, mass: Array) -> Blocks:
        return Blocks.from_memory(mass)

    def sweep(self, state: MassState, focal: FocalSets) -> tuple[MassState, float]:
        before = state.stresses[-1] if state.stresses else stress(self.given, state.mass, focal)
        # Once the clusters are found, the masses turn along a nearly flat valley of the stress.
        step = 2 - 10 / (10 + len(state.stresses))
        mass, fall = sweep_all_pairs(
            self.symmetric, frozen(state.mass), meeting(focal), step, self.bars.frozen()
        )
        fall /= self.total
        return MassState(mass, (*state.stresses, max(before - fall, 0.0))), fall

    def label_costs(self, mass: Array, focal: FocalSets) -> Array:
        plausibility = mass @ meeting(focal)[:, focal.narrowest]
        return (np.square(plausibility).sum(axis=0) - 2 * self.hinted @ plausibility) / len(mass)

    def barred(self, bars: Bars) -> "AllPairs":
        other, held = copy.copy(self), np.isin(bars.rows, self.positions)
        other.bars = Bars(np.searchsorted(self.positions, bars.rows[held]), bars.sets[held])
        return other

    def representatives(self, count: int, seed: int) -> Array:
        """Objects such that all are similar to one of them: greedy k-means++ on δ."""

        def dissimilarities(tries: Array) -> Array:
            found = 1 - self.symmetric[tries]
            found[range(len(tries)), tries] = 0
            return found

        return greedy_seeds(dissimilarities, np.ones(len(self.given)), count, seed, 1.0, CANDIDATES)


def fit_pool(
    data: TrainingData, metric: Any, size: int, n_partners: int, settings: EvclusSettings
) -> tuple[EvclusFit, PartnerWeights, Array, Pinned | None]:
    """Also give the pool's row numbers, and the masses of any hinted objects."""
    objects = dissimilarities_of(data.objects, metric)
    n_rows, n_clusters = objects.table.values.n_rows, settings.focal.n_elements
    generator = np.random.default_rng(settings.seed)
    positions, hints = generator.choice(n_rows, size, replace=False), settings.hints
    if hints:
        some = generator.permutation(hints.places)[: int(HINTED_SHARE * size)]
        positions = np.concatenate([some, positions[~np.isin(positions, some)]])[:size]
    positions = np.sort(positions)

    settings.context.progress.show("measuring the pool")
    members, between = _read_pool(data, objects, positions)
    between = frozen(between, np.float64)
    # A function is known by what it returns for the pool.
    known_by = between.astype(np.float32) if callable(metric) else None
    source, measure = objects.against(members)
    settings.context.bind(X=source, metric=known_by, hints=hints and hints.contents())
    scale = Scale(choose_d0(between[~np.eye(size, dtype=bool)], n_clusters, settings.d0))
    problem = AllPairs(similarities(between, scale.d0), positions)
    if hints:
        refuse_if_huge(24 * len(hints) * size, "The hinted objects' pairs", "Use fewer hints.")
        to_pool = frozen(source.take(hints.places).map(measure).compute(), np.float64)
        problem.hinted = similarities(to_pool, scale.d0)
    outcome, focal = search(problem, settings)
    bars = Bars.none()
    if hints:
        outcome, bars, labels = follow_hints(problem, outcome, focal, settings)

    chosen = np.arange(size)
    if n_partners < size:
        chosen = np.sort(problem.representatives(n_partners, settings.seed))
    partner_weights = _partner_weights(problem, outcome.state.mass, focal, chosen, members[chosen])
    last: Outcome[Any] = outcome
    if settings.hidden_layers:
        settings.context.progress.show("training the network")
        context, vectors = settings.context.after("network", [outcome]), cast(Measured, objects)
        own_settings = settings._replace(context=context, tol=settings.network_tol)
        inputs, layers, last = train(
            vectors, members, outcome.state.mass, focal, scale.d0, bars, own_settings
        )
        others = np.where(np.arange(size)[:, None] == chosen, np.inf, between[:, chosen])
        reach = np.quantile(others.min(axis=1), WITHIN_REACH, method="lower") / scale.d0
        partner_weights = partner_weights._replace(network=Network(inputs, layers, float(reach)))
    mass = _place(partner_weights, BestElement(focal), scale, members, between[:, chosen]).mass
    scale = scale.fitted_to(mass, focal, lifts=settings.d0 is None, shares=settings.shares)
    pinned = None
    if hints:
        unlifted = _hinted_masses(problem, outcome.state.mass, focal, bars)
        own, inside = lifted(unlifted, focal, scale.gain), np.isin(hints.places, positions)
        mass[np.searchsorted(positions, hints.places[inside])] = unlifted[inside]
        labels = np.where(
            own[:, focal.sizes > 0].any(axis=1), BestElement(focal)(MassBlock(own))[0], labels
        )
        pinned = Pinned(hints.rows, signature(problem.hinted[:, chosen]), labels, own)
    if metric in ("euclidean", "cosine"):
        places = members if metric == "euclidean" else flat_directions(members)
    else:
        places = _coordinates(between, mass, focal)
    (block, returned), similarity = scale.returned(mass, focal), problem.given
    mass = block.dense(len(returned))

    settings.context.progress.show("placing the objects")
    here = pinned and hints and pinned._replace(rows=hints.places)
    rows = placed(objects, partner_weights, focal, scale, here or None)
    if callable(metric) or metric == "precomputed":
        rows = rows.settled().persist()  # or each later use would repeat the costly part
        rows.reduce(len)  # a bad dissimilarity is to fail the fit
    n_pairs = size * (size - 1)
    pairs = generator.choice(n_pairs, min(n_pairs, SHEPARD_PAIRS), replace=False)
    first, second = pairs % size, (pairs + 1 + pairs // size) % size
    diagram = shepard(similarity[first, second], mass[first], mass[second], returned)
    true_stress, share = stress(similarity, mass, returned), outlier_share(mass, returned)
    sample = Sample.of(members) if metric in BY_UNITS else None
    fit = EvclusFit(rows, last, scale, true_stress, diagram, share, places, sample)
    return fit, partner_weights, positions, pinned


def placed(
    objects: Measured | Precomputed,
    partner_weights: PartnerWeights,
    focal: FocalSets,
    scale: Scale,
    pinned: Pinned | None,
) -> MassRows:
    """The masses of any objects, not yet computed."""
    source, measure = objects.against(partner_weights.partners)
    decode = partial(_decode, measure, partner_weights._replace(partners=None), focal, scale)
    rows = MassRows.of_clusters(source, objects.table.index, focal, decode, labelled=True)
    if pinned:
        rows = pinned.over(rows, partial(_similarities, measure, scale.d0))
    return scale.of_rows(rows)


def pool_size(n_rows: int, n_partners: int, n_clusters: int, costly: bool) -> int:
    # A user's function is called no more often for the pool than for the partners.
    affordable = max(math.isqrt(n_rows * n_partners), SMALLEST_POOL) if costly else POOL_SIZE
    needed = max(POOL_A_PARTNER * n_partners, POOL_A_CLUSTER * n_clusters)
    most = math.isqrt(array_limit() // BYTES_A_PAIR)
    size = min(n_rows, max(min(affordable, POOL_SIZE, most), needed))
    fewer = min(n_clusters, most // POOL_A_CLUSTER)
    remedy = (
        f"Use {f'at most {fewer} clusters, and ' * (fewer < n_clusters)}an n_partners from "
        f"{int(PARTNERS_A_CLUSTER * fewer)} to {most // POOL_A_PARTNER}."
    )
    refuse_if_huge(BYTES_A_PAIR * size**2, f"Fitting all pairs of {size:,} objects", remedy)
    return size


def _read_pool(
    data: TrainingData, objects: Measured | Precomputed, positions: Array
) -> tuple[Array, Array]:
    """``objects.sample``, from a pass that also looks for rows which the fit must leave out."""
    if data.directions:  # one row of zeros has no cosine, so every row must be looked at
        data.sample(ROWS, 0)
    elif data.screening:
        table = data.objects
        read = np.union1d(positions, np.linspace(0, table.values.n_rows - 1, ROWS, dtype=int))
        table = replace(table, values=table.finite().take(read).in_memory())
        data._replace(objects=table).sample(ROWS, 0)
        objects, positions = replace(objects, table=table), np.searchsorted(read, positions)
    return objects.sample(positions)


def _coordinates(between: Array, mass: Array, focal: FocalSets) -> Array:
    """From the pairs of two different members, in rows that are spread over the pool."""
    if (flat := flattened_shell(between)) is not None:
        return flat
    rows = np.arange(0, len(between), -(-len(between) // PLACED_ROWS))
    first, second = np.nonzero(rows[:, None] != np.arange(len(between)))
    clusters = clearest_clusters(focal, mass)[second]
    return coordinates(first, clusters, between[rows[first], second], focal.n_elements)


def _partner_weights(
    problem: AllPairs, mass: Array, focal: FocalSets, chosen: Array, partners: Any
) -> PartnerWeights:
    plausibility = mass @ meeting(focal)
    gram, agreement = plausibility.T @ plausibility, np.einsum("ij,ij->i", plausibility, mass)
    labels = BestElement(focal)(MassBlock(mass[chosen]))[0]
    if len(chosen) == len(mass):
        return PartnerWeights(partners, labels, plausibility, gram, agreement)
    # The Gram matrix counts an object's pair with itself, so b does too, as a perfect fit.
    targets = problem.symmetric @ plausibility + agreement[:, None] * plausibility
    seen = problem.given[:, chosen]
    normal = seen.T @ seen
    normal += 1e-6 * np.trace(normal) / len(chosen) * np.eye(len(chosen))
    return PartnerWeights(partners, labels, np.linalg.solve(normal, seen.T @ targets), gram, None)


def _hinted_masses(problem: AllPairs, mass: Array, focal: FocalSets, bars: Bars) -> Array:
    plausibility = mass @ meeting(focal)
    targets = problem.hinted @ plausibility - BAR * len(mass) * bars.sets
    return minimize_each(frozen(plausibility.T @ plausibility), frozen(targets))


def _similarities(measure: Measure, d0: float, block: Array) -> Array:
    return similarities(frozen(measure(block), np.float64), d0)


def _least_squares(partner_weights: PartnerWeights, d0: float, dissimilarities: Array) -> Array:
    similarity = similarities(frozen(dissimilarities, np.float64), d0)
    if partner_weights.self_agreement is not None:
        # A fitted object is not its own partner: give that pair the value that it fits already.
        [rows] = np.nonzero(dissimilarities.min(axis=1) <= 1e-7 * d0)
        itself = dissimilarities[rows].argmin(axis=1)
        similarity[rows, itself] = partner_weights.self_agreement[itself]
    return minimize_each(frozen(partner_weights.gram), frozen(similarity @ partner_weights.weights))


def _place(
    partner_weights: PartnerWeights,
    best: BestElement,
    scale: Scale,
    rows: Array,
    dissimilarities: Array,
) -> MassBlock:
    focal = best.focal
    if network := partner_weights.network:
        mass = network.masses(rows, dissimilarities.min(axis=1) / scale.d0, focal.find(()))
    else:
        mass = _least_squares(partner_weights, scale.d0, dissimilarities)
    mass = lifted(mass, focal, scale.gain)
    labels = best(MassBlock(mass))[0]
    # With all the mass on ∅, every cluster is as plausible as any other.
    [remote] = np.nonzero(~mass[:, focal.sizes > 0].any(axis=1))
    labels[remote] = partner_weights.labels[dissimilarities[remote].argmin(axis=1)]
    return MassBlock(mass, labels=labels)


def _decode(
    measure: Measure, partner_weights: PartnerWeights, focal: FocalSets, scale: Scale, block: Array
) -> MassBlock:
    if not len(block):
        return MassBlock(np.empty((0, len(focal))), labels=np.empty(0, np.int64))
    size = max(1, TILE_VALUES // len(partner_weights.weights))
    place = partial(_place, partner_weights, BestElement(focal), scale)
    return join(by_slices(lambda rows: place(rows, measure(rows)), size, block))
