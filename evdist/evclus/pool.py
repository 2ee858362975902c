"""The fit for inputs that can give any dissimilarity: iterate a pool, then place each object.

Against the pool, an object's problem needs only b = Σⱼ sⱼ A mⱼ. The pool shows how b follows from
the similarities to a few partners, so each object is measured against those alone.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from evdist.belief.family import Family
from evdist.belief.measures import Leader
from evdist.belief.rows import MassBlock, MassRows
from evdist.blocks.core import Blocks, join
from evdist.blocks.records import storable
from evdist.blocks.scheduling import array_limit, refuse_if_huge
from evdist.columns import warn_if_dominated
from evdist.compiled.jit import Array, frozen
from evdist.evclus.calibration import Scale, choose_d0, choose_gain, lifted, outlier_share
from evdist.evclus.kernels import similarities, sweep_all_pairs
from evdist.evclus.objects import BY_UNITS, Measure, Measured, Precomputed
from evdist.evclus.search import (
    SHEPARD_PAIRS,
    Fit,
    Settings,
    State,
    mass_rows,
    meeting,
    narrowest_sets,
    search,
    shepard,
)
from evdist.evclus.simplex import minimize_each

POOL_SIZE = 2000
SMALLEST_POOL = 500
POOL_A_PARTNER, POOL_A_CLUSTER, PARTNERS_A_CLUSTER = 3, 20, 1.5
BYTES_A_PAIR = 48
CANDIDATES = 8
TILE_VALUES = 2**16


@storable("EVCLUS.Panel")
class Panel(NamedTuple):
    """All that is needed to place an object."""

    partners: Any  # k objects, or their columns in a precomputed matrix
    labels: Array  # (k,)
    weights: Array  # (k, f) b = similarities to the partners @ weights
    gram: Array  # (f, f) that of the whole pool
    self_agreement: Array | None  # (k,) 1 − κⱼⱼ, if the partners are all the fitted objects


class AllPairs:
    """The ``Problem`` of the pool, in this process."""

    def __init__(self, similarity: Array, positions: Array) -> None:
        self.given, self.positions = similarity, positions
        # κ is symmetric, so the mean of the two directions has the same best masses.
        mean = (similarity + similarity.T) / 2
        np.fill_diagonal(mean, 0)
        self.symmetric = frozen(mean)
        self.total = _off_diagonal_squares(1 - similarity)

    def random_start(self, family: Family, seed: int) -> Array:
        centres = self.representatives(family.n_elements, seed)
        return np.eye(len(family))[narrowest_sets(family)[self.given[:, centres].argmax(axis=1)]]

    def own_rows(self, init: MassRows) -> MassRows:
        return init.select(lambda blocks: blocks.take(self.positions))

    def hold(self, mass: Blocks) -> Array:
        return mass.compute()

    def blocks(self, mass: Array) -> Blocks:
        return Blocks.from_memory(mass)

    def sweep(self, state: State, family: Family) -> tuple[State, float]:
        before = state.stresses[-1] if state.stresses else stress(self.given, state.mass, family)
        # Once the clusters are found, the masses turn along a nearly flat valley of the stress.
        step = 2 - 10 / (10 + len(state.stresses))
        mass, fall = sweep_all_pairs(self.symmetric, frozen(state.mass), meeting(family), step)
        fall /= self.total
        return State(mass, (*state.stresses, max(before - fall, 0.0))), fall

    def representatives(self, count: int, seed: int) -> Array:
        """Objects such that all are similar to one of them: greedy k-means++ on δ."""
        generator, chosen = np.random.default_rng(seed), np.empty(count, np.intp)
        covered, free = np.zeros(len(self.given)), np.ones(len(self.given))
        for turn in range(count):
            chance = free * (1 - covered + 1e-9)
            tries = generator.choice(len(chance), CANDIDATES, p=chance / chance.sum())
            covers = np.maximum(self.symmetric[tries], covered)
            covers[range(CANDIDATES), tries] = 1
            best = covers.sum(axis=1).argmax()
            covered, chosen[turn], free[tries[best]] = covers[best], tries[best], 0
        return chosen


def fit_pool(
    objects: Measured | Precomputed, size: int, n_partners: int, settings: Settings
) -> tuple[Fit, Panel, Array]:
    """Also give the pool's row numbers."""
    n_rows, n_clusters = objects.table.values.n_rows, settings.family.n_elements
    costly = objects.costly
    generator = np.random.default_rng(settings.seed)
    positions = np.sort(generator.choice(n_rows, size, replace=False))

    settings.journal.progress.show("measuring the pool")
    members, between = objects.sample(positions)
    between = frozen(between, np.float64)
    if isinstance(objects, Measured) and objects.metric in BY_UNITS:
        warn_if_dominated(objects.table, members, stacklevel=4)
    # A function is known by what it returns for the pool.
    metric = between.astype(np.float32) if costly else None
    settings.journal.bind(X=objects.against(members)[0], metric=metric)
    scale = Scale(choose_d0(between[~np.eye(size, dtype=bool)], n_clusters, settings.d0))
    problem = AllPairs(similarities(between, scale.d0), positions)
    outcome, family = search(problem, settings)

    chosen = np.arange(size)
    if n_partners < size:
        chosen = np.sort(problem.representatives(n_partners, settings.seed))
    panel = _panel(problem, outcome.state.mass, family, chosen, members[chosen])
    mass = _place(panel, family, scale, between[:, chosen]).mass
    if settings.d0 is None:
        scale = Scale(scale.d0, choose_gain(mass, family))
    mass, similarity = lifted(mass, family, scale.gain), problem.given

    settings.journal.progress.show("placing the objects")
    rows = placed(objects, panel, family, scale)
    if rows.lazy and (costly or isinstance(objects, Precomputed)):
        rows = rows.persist()  # each later use would repeat far more work than the masses hold
        rows.reduce(len)  # a bad dissimilarity is to fail the fit
    n_pairs = size * (size - 1)
    pairs = generator.choice(n_pairs, min(n_pairs, SHEPARD_PAIRS), replace=False)
    first, second = pairs % size, (pairs + 1 + pairs // size) % size
    diagram = shepard(similarity[first, second], mass[first], mass[second], family)
    true_stress, share = stress(similarity, mass, family), outlier_share(mass, family)
    return Fit(rows.settled(), outcome, scale, true_stress, diagram, share), panel, positions


def placed(objects: Measured | Precomputed, panel: Panel, family: Family, scale: Scale) -> MassRows:
    """The masses of any objects, not yet computed."""
    source, measure = objects.against(panel.partners)
    decode = partial(_decode, measure, panel._replace(partners=None), family, scale)
    return replace(mass_rows(source, objects.table.index, family, decode), labelled=True)


def stress(similarity: Array, mass: Array, family: Family) -> float:
    """Σ (κ − δ)² / Σ δ², over all pairs i ≠ j."""
    errors = mass @ meeting(family) @ mass.T
    errors -= similarity
    return _off_diagonal_squares(errors) / _off_diagonal_squares(1 - similarity)


def _off_diagonal_squares(scratch: Array) -> float:
    np.fill_diagonal(scratch, 0)
    return float(np.vdot(scratch, scratch))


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


def _panel(problem: AllPairs, mass: Array, family: Family, chosen: Array, partners: Any) -> Panel:
    plausibility = mass @ meeting(family)
    gram, agreement = plausibility.T @ plausibility, np.einsum("ij,ij->i", plausibility, mass)
    labels = Leader(family)(MassBlock(mass[chosen]))[0]
    if len(chosen) == len(mass):
        return Panel(partners, labels, plausibility, gram, agreement)
    # The Gram matrix counts an object's pair with itself, so b does too, as a perfect fit.
    targets = problem.symmetric @ plausibility + agreement[:, None] * plausibility
    seen = problem.given[:, chosen]
    normal = seen.T @ seen
    normal += 1e-6 * np.trace(normal) / len(chosen) * np.eye(len(chosen))
    return Panel(partners, labels, np.linalg.solve(normal, seen.T @ targets), gram, None)


def _place(panel: Panel, family: Family, scale: Scale, dissimilarities: Array) -> MassBlock:
    similarity = similarities(frozen(dissimilarities, np.float64), scale.d0)
    if panel.self_agreement is not None:
        # A fitted object is not its own partner: give that pair the value that it fits already.
        [rows] = np.nonzero(dissimilarities.min(axis=1) <= 1e-7 * scale.d0)
        itself = dissimilarities[rows].argmin(axis=1)
        similarity[rows, itself] = panel.self_agreement[itself]
    mass = minimize_each(frozen(panel.gram), frozen(similarity @ panel.weights))
    mass = lifted(mass, family, scale.gain)
    labels = Leader(family)(MassBlock(mass))[0]
    # With all the mass on ∅, every cluster is as plausible as any other.
    [remote] = np.nonzero(~mass[:, family.sizes > 0].any(axis=1))
    labels[remote] = panel.labels[dissimilarities[remote].argmin(axis=1)]
    return MassBlock(mass, labels=labels)


def _decode(
    measure: Measure, panel: Panel, family: Family, scale: Scale, block: Array
) -> MassBlock:
    if not len(block):
        return MassBlock(np.empty((0, len(family))), labels=np.empty(0, np.int64))
    step = max(1, TILE_VALUES // len(panel.weights))
    tiles = (block[start : start + step] for start in range(0, len(block), step))
    return join([_place(panel, family, scale, measure(tile)) for tile in tiles])
