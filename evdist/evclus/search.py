"""What the two ways to fit share: restarts, given starts, informative pairs and the result."""

from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from evdist.belief.ambiguity import ambiguity, mutual_pairs
from evdist.belief.family import Family
from evdist.belief.rows import MassBlock, MassRows
from evdist.blocks.core import Blocks
from evdist.blocks.index import RowIndex
from evdist.blocks.iteration import Journal, Outcome, iterate
from evdist.compiled.jit import Array, frozen
from evdist.evclus.calibration import Scale

SHEPARD_PAIRS = 10_000
# A stress below this counts as a perfect fit: its relative change would never settle.
NEGLIGIBLE_STRESS = 1e-5


class Settings(NamedTuple):
    family: Family
    informative: bool
    d0: float | None
    init: MassRows | None
    n_init: int
    max_iter: int
    tol: float
    journal: Journal

    @property
    def seed(self) -> int:
        return self.journal.seed


class State(NamedTuple):
    """Masses, as an array or as blocks, and the stress at each sweep so far."""

    mass: Any
    stresses: tuple[float, ...] = ()


class Problem(Protocol):
    """Objects whose masses are to fit some of their dissimilarities."""

    def random_start(self, family: Family, seed: int) -> Any: ...

    def own_rows(self, init: MassRows) -> MassRows:
        """The part of masses for all the objects that concerns this problem."""

    def hold(self, mass: Blocks) -> Any:
        """Masses as ``sweep`` takes them."""

    def blocks(self, mass: Any) -> Blocks:
        """The reverse of ``hold``."""

    def sweep(self, state: State, family: Family) -> tuple[State, float]:
        """Solve every object once. Also give the size of that move, as a fall in stress."""


class Fit(NamedTuple):
    """``rows`` are the returned masses, which ``stress`` and ``shepard`` describe."""

    rows: MassRows
    outcome: Outcome[State]
    scale: Scale
    stress: float
    shepard: Array
    outlier_share: float


def search(problem: Problem, settings: Settings) -> tuple[Outcome[State], Family]:
    """The run of least stress, continued with informative pairs if those are wanted."""
    family = settings.family
    if settings.init is None:
        starts = (problem.random_start(family, settings.seed + k) for k in range(settings.n_init))
        runs = (_run(problem, mass, family, settings, f"run{k}") for k, mass in enumerate(starts))
        best = min(runs, key=lambda run: run.state.stresses[-1])
    else:
        best = _run_from(problem, problem.own_rows(settings.init), family, settings, "init")
    if settings.informative:
        blocks = problem.blocks(best.state.mass)
        rows = mass_rows(blocks, RowIndex.of_positions(blocks), family, MassBlock)
        family = Family.with_pairs(family.n_elements, mutual_pairs(ambiguity(rows)))
        best = _run_from(problem, rows, family, settings, "pairs")
    return best, family


def mass_rows(source: Blocks, index: RowIndex, family: Family, decode: Any) -> MassRows:
    return MassRows((source,), family, tuple(range(family.n_elements)), index, decode)


def meeting(family: Family) -> Array:
    """The f × f matrix A = 1 − C, with ones for the sets that meet."""
    return frozen(family.overlaps(family).toarray() > 0, np.float64)


def narrowest_sets(family: Family) -> Array:
    """For each cluster, the smallest set that holds it."""
    return np.where(family.matrix(), family.sizes[:, None], np.inf).argmin(axis=0)


def widest_set(family: Family) -> int:
    return int(family.sizes.argmax())


def shepard(similarity: Array, first: Array, second: Array, family: Family) -> Array:
    """δ and κ, as two columns, for pairs of objects with these masses."""
    return 1 - np.column_stack([similarity, np.einsum("ij,ij->i", first @ meeting(family), second)])


def _run(
    problem: Problem, mass: Any, family: Family, settings: Settings, name: str
) -> Outcome[State]:
    def step(state: State) -> tuple[State, float]:
        state, fall = problem.sweep(state, family)
        return state, fall / max(state.stresses[-1], NEGLIGIBLE_STRESS)

    return iterate(
        step,
        State(mass),
        max_iter=settings.max_iter,
        tol=settings.tol,
        journal=settings.journal / name,
    )


def _run_from(
    problem: Problem, rows: MassRows, family: Family, settings: Settings, name: str
) -> Outcome[State]:
    """Start from masses on another family. Those of a set that this one lacks go to its widest."""
    places = np.array([family.find(members) for members in rows.family.sets])
    moves = np.eye(len(family))[np.where(places < 0, widest_set(family), places)]
    mass = rows.map(partial(MassBlock.times, weights=moves), width=len(family))
    return _run(problem, problem.hold(mass), family, settings, name)
