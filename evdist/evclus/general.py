"""The fit for given pairs: they stay in their blocks, and each sweep shares all the masses.

Every object is solved against the masses of the sweep before, whatever its block, so the result
does not depend on the chunks, and a sweep measures the true stress of the masses it starts from.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evdist.belief import FocalSets, MassBlock, MassRows
from evdist.blocks import Blocks, add, as_lazy_as, beside, near, refuse_if_huge, uniforms
from evdist.blocks.location import refuse_if_huge_here
from evdist.blocks.repeats import row_hashes
from evdist.compiled.jit import Array, frozen
from evdist.evclus.calibration import Scale, choose_d0, lifted, outlier_share
from evdist.evclus.design import refuse_nearest_neighbors
from evdist.evclus.equations import SHEPARD_PAIRS, meeting, shepard, widest_set
from evdist.evclus.kernels import Bars, Pairs, damped, similarities, solve_pairs, stress_sums
from evdist.evclus.known_pairs import KnownPairs
from evdist.evclus.search import EvclusFit, EvclusSettings, MassState, follow_hints, search
from evdist.evclus.structure import clearest_clusters, coordinates

SAMPLED_PAIRS = 200_000
SAMPLED_ROWS = 500


@dataclass(frozen=True)
class GivenPairs:
    """The ``Problem`` of blocks of ``Pairs``. Its masses are float32 blocks cut like them."""

    pairs: Blocks
    d0: float
    hinted: Any = None  # the row numbers of any hinted objects
    bars: Bars = field(default_factory=Bars.none)

    def random_start(self, focal: FocalSets, seed: int) -> Blocks:
        sets = np.unique([focal.find(()), *focal.narrowest])
        draw = partial(_random_masses, seed, sets, len(focal))
        return self.hold(self.pairs.positions().map(draw, width=len(focal)))

    def own_rows(self, init: MassRows) -> MassRows:
        return init.aligned(self.pairs, "init")

    def hold(self, mass: Blocks) -> Blocks:
        remedy = "Use fewer focal sets, or pass the objects themselves with their metric."
        what, n_sets = "The masses that every worker holds", mass.width
        refuse_if_huge(4 * mass.n_rows * n_sets, what, remedy)
        refuse_if_huge_here(self.pairs, 32 * n_sets, what, remedy)  # with the blocks of a sweep
        return beside(mass.map(partial(frozen, dtype=np.float32)), self.pairs).persist()

    def blocks(self, mass: Blocks) -> Blocks:
        return mass

    def sweep(self, state: MassState, focal: FocalSets) -> tuple[MassState, float]:
        # Objects that all move at once overshoot together, so that whole steps would oscillate for
        # ever. A rise in stress is the sign that the step is still too long.
        step = 0.8 * 0.85 ** int(np.count_nonzero(np.diff(state.stresses) > 0))
        moved = self.against(state.mass, focal).map(partial(_move, step), state.mass).persist()
        before, after, total = add(moved.field(1).gather())
        stresses = (*state.stresses, float(before / total))
        change = float(step**2 * abs(before - after) / total)
        return MassState(moved.field(0, width=len(focal)), stresses), change

    def label_costs(self, mass: Blocks, focal: FocalSets) -> Array:
        return self.against(mass, focal).map(partial(_label_costs, self.hinted, focal)).compute()

    def barred(self, bars: Bars) -> "GivenPairs":
        return replace(self, bars=bars)

    def stress(self, solved: Blocks, scale: Scale, focal: FocalSets, meets: Array) -> float:
        """That of the masses that are returned for these."""
        entries = solved.map(partial(_returned, scale, focal))
        shared = beside(entries, self.pairs).whole_for_each(self.pairs)
        sums = self.pairs.map(partial(_stress_sums, self.d0, meets), shared, self.pairs.positions())
        errors, total = add(sums.gather())
        return float(errors / total)

    def against(self, fitted: Blocks, focal: FocalSets) -> Blocks:
        """A ``_BlockProblem`` for each block, whose partners have these ``fitted`` masses."""
        plausibility = fitted.map(partial(_plausibility, meeting(focal)))
        shared = beside(plausibility, self.pairs).whole_for_each(self.pairs)
        problem = partial(_BlockProblem, self.d0, widest_set(focal), self.bars)
        return self.pairs.map(problem, shared, self.pairs.positions(), width=len(focal))


class _BlockProblem(NamedTuple):
    """The ``pairs`` of these ``rows``, and each fitted object's ``plausibility`` of each set."""

    d0: float
    vacuous: int
    bars: Bars
    pairs: Pairs
    plausibility: Array
    rows: pd.RangeIndex

    def solve(self, first: int, start: Array) -> tuple[Array, Array]:
        operands = self.pairs.frozen(), first, frozen(start), frozen(self.plausibility)
        return solve_pairs(*operands, self.d0, self.vacuous, self.bars.frozen())


def fit_general(
    known: KnownPairs, settings: EvclusSettings
) -> tuple[EvclusFit, Blocks, Blocks | None]:
    """Also give the masses that new objects are to be solved against.

    If other rows have informed a row, its own pairs no longer give its masses. So each row's
    signature is given too, by which it is known again.
    """
    pairs = known.values
    settings.context.bind(
        X=pairs.map(_listed), hints=settings.hints and settings.hints.contents(), notes_rows=True
    )
    settings.context.progress.show("sampling the pairs")
    share = max(SAMPLED_PAIRS / max(known.count, 1), SAMPLED_ROWS / pairs.n_rows)
    sample = pairs.map(partial(_sample, settings.seed - 1, share), pairs.positions()).compute()
    if not len(sample[0]):
        raise ValueError("X has no dissimilarity between two different objects.")
    order = np.random.default_rng(settings.seed).permutation(len(sample[0]))
    first, second, dissimilarities = (part[order] for part in sample)
    d0 = choose_d0(dissimilarities, settings.focal.n_elements, settings.d0)
    refuse_nearest_neighbors(known, (first, second, dissimilarities), d0)
    both = known.both_ways()
    problem = GivenPairs(both or pairs, d0, settings.hints and settings.hints.places)
    outcome, focal = search(problem, settings)
    if settings.hints:
        outcome, bars, _ = follow_hints(problem, outcome, focal, settings)
        problem = problem.barred(bars)
    informed = both or settings.hints

    settings.context.progress.show("placing the objects")
    fitted = outcome.state.mass
    solved = problem.against(fitted, focal).map(partial(_solve, True)).persist()
    if informed:
        fitted = problem.hold(solved)
        solved = as_lazy_as(fitted.map(_normalized), solved)
    objects, ends = np.unique([first[:SHEPARD_PAIRS], second[:SHEPARD_PAIRS]], return_inverse=True)
    mass = solved.take(objects).compute()
    scale = Scale(d0).fitted_to(mass, focal, lifts=settings.d0 is None, shares=settings.shares)
    block, returned = scale.returned(mass, focal)
    mass = block.dense(len(returned))
    stress = GivenPairs(pairs, d0).stress(solved, scale, focal, meeting(returned))
    similarity = similarities(frozen(dissimilarities[None, :SHEPARD_PAIRS]), d0)[0]
    diagram = shepard(similarity, mass[ends[0]], mass[ends[1]], returned)
    clusters = solved.map(partial(clearest_clusters, focal), width=1).take(second).compute()
    places = coordinates(first, clusters, dissimilarities, focal.n_elements)
    rows, share = _rows(known, solved, focal, scale), outlier_share(mass, returned)
    signatures = known.held(pairs.map(_signatures, width=1).persist()) if informed else None
    fit = EvclusFit(rows, outcome, scale, stress, diagram, share, places)
    return fit, known.held(fitted), signatures


def solved_against(
    known: KnownPairs, fitted: Any, signatures: Blocks | None, focal: FocalSets, scale: Scale
) -> MassRows:
    """The masses of new objects, not yet computed. ``fitted`` masses are blocks or an array."""
    fitted = fitted if isinstance(fitted, Blocks) else Blocks.from_memory(fitted)
    fitted = near(fitted, known.values)
    solved = GivenPairs(known.values, scale.d0).against(fitted, focal).map(partial(_solve, False))
    if signatures is not None:
        tables = (beside(near(own, known.values), known.values) for own in (signatures, fitted))
        whole = (own.whole_for_each(known.values) for own in tables)
        solved = solved.map(_recalled, known.values, known.values.positions(), *whole)
    return _rows(known, solved, focal, scale)


def _signatures(pairs: Pairs) -> Array:
    hashes = row_hashes(frozen(np.column_stack([pairs.partners, pairs.dissimilarities])))[:, 0]
    return np.diff(np.append(np.uint64(0), np.cumsum(hashes))[pairs.starts])


def _normalized(mass: Array) -> Array:
    return mass / mass.sum(axis=1, keepdims=True, dtype=float)


def _recalled(
    solved: Array, pairs: Pairs, rows: pd.RangeIndex, signatures: Array, fitted: Array
) -> Array:
    """A row with the place and the pairs of a fitted one is that object."""
    known = signatures[rows.start : rows.stop]
    same = np.flatnonzero(_signatures(pairs)[: len(known)] == known)
    solved[same] = _normalized(fitted[rows.start + same])
    return solved


def _rows(known: KnownPairs, solved: Blocks, focal: FocalSets, scale: Scale) -> MassRows:
    index, decode = known.index.following(solved), partial(_decode, focal, scale.gain)
    return scale.of_rows(MassRows.of_clusters(solved, index, focal, decode))


def _decode(focal: FocalSets, gain: float, mass: Array) -> MassBlock:
    return MassBlock(lifted(mass, focal, gain))


def _returned(scale: Scale, focal: FocalSets, mass: Array) -> MassBlock:
    """In half the room, since every worker gets them all."""
    block = scale.returned(mass, focal)[0]
    sets = np.empty((len(mass), 0)) if block.sets is None else block.sets
    return MassBlock(block.mass.astype(np.float32), sets.astype(np.int16))


def _stress_sums(
    d0: float, meets: Array, pairs: Pairs, every: MassBlock, rows: pd.RangeIndex
) -> Array:
    mass, sets = frozen(every.mass), frozen(every.sets)
    return stress_sums(pairs.frozen(), rows.start, mass, sets, frozen(meets), d0)


def _listed(pairs: Pairs) -> tuple[Array, ...]:
    rows = np.repeat(np.arange(len(pairs.starts) - 1), np.diff(pairs.starts))
    return rows, pairs.partners, pairs.dissimilarities


def _sample(seed: int, share: float, pairs: Pairs, rows: pd.RangeIndex) -> tuple[Array, ...]:
    """The two objects and the dissimilarity of each pair in a share of the rows."""
    counts, chosen = np.diff(pairs.starts), uniforms(seed, rows.start, len(rows)) < share
    first, kept = np.repeat(rows.to_numpy()[chosen], counts[chosen]), np.repeat(chosen, counts)
    second, values = pairs.partners[kept], pairs.dissimilarities[kept]
    return tuple(part[first != second] for part in (first, second, values))


def _random_masses(seed: int, sets: Array, n_sets: int, rows: pd.RangeIndex) -> Array:
    mass, count = np.zeros((len(rows), n_sets)), len(sets)
    draws = uniforms(seed, rows.start * count, len(rows) * count).reshape(-1, count)
    mass[:, sets] = -np.log1p(-draws)
    return _normalized(mass)


def _plausibility(meets: Array, mass: Array) -> Array:
    return (mass @ meets).astype(np.float32)


def _move(step: float, problem: _BlockProblem, mass: Array) -> tuple[Array, Array]:
    mass = frozen(mass, np.float64)
    solved, sums = problem.solve(problem.rows.start, mass)
    return damped(mass, solved, step), sums


def _solve(are_fitted: bool, problem: _BlockProblem) -> Array:
    n_fitted, n_sets = problem.plausibility.shape
    first = problem.rows.start if are_fitted else n_fitted  # new objects are nobody's partners
    return problem.solve(first, np.zeros((len(problem.rows), n_sets)))[0]


def _label_costs(hinted: Array, focal: FocalSets, problem: _BlockProblem) -> Array:
    d0, _, _, pairs, table, rows = problem
    own = hinted[slice(*np.searchsorted(hinted, [rows.start, rows.stop]))]
    costs, sets = np.zeros((len(own), focal.n_elements)), focal.narrowest
    for cost, row in zip(costs, own, strict=True):
        listed = slice(*pairs.starts[row - rows.start :][:2])
        others = pairs.partners[listed] != row
        similarity = similarities(frozen(pairs.dissimilarities[listed][None, others]), d0).T
        errors = table[pairs.partners[listed][others]][:, sets] - similarity
        cost += np.square(errors).sum(axis=0) / max(len(errors), 1)
    return costs
