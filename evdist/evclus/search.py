"""What the two ways to fit share: restarts, given starts, informative pairs and the result."""

from functools import partial
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from evdist.base import FitContext, Outcome, iterate
from evdist.base.hints import Hints
from evdist.belief import FocalSets, MassBlock, MassRows
from evdist.belief.ambiguity import ambiguity, mutual_pairs
from evdist.blocks import Blocks, RowIndex, Sample
from evdist.compiled.jit import Array
from evdist.evclus.calibration import Scale
from evdist.evclus.equations import widest_set
from evdist.evclus.kernels import Bars
from evdist.optimize.assignment import Assignment

# A stress below this counts as a perfect fit: its relative change would never settle.
NEGLIGIBLE_STRESS = 1e-5
HINT_ROUNDS = 2


class EvclusSettings(NamedTuple):
    focal: FocalSets
    informative: bool
    shares: bool
    d0: float | None
    init: MassRows | None
    n_init: int
    max_iter: int
    tol: float
    context: FitContext
    hints: Hints | None = None
    constraint_weight: float = 0.0
    hidden_layers: tuple[int, ...] = ()
    network_tol: float = 0.0

    @property
    def seed(self) -> int:
        return self.context.seed


class MassState(NamedTuple):
    """Masses, as an array or as blocks, and the stress at each sweep so far."""

    mass: Any
    stresses: tuple[float, ...] = ()


class Problem(Protocol):
    """Objects whose masses are to fit some of their dissimilarities."""

    def random_start(self, focal: FocalSets, seed: int) -> Any: ...

    def own_rows(self, init: MassRows) -> MassRows:
        """The part of masses for all the objects that concerns this problem."""

    def hold(self, mass: Blocks) -> Any:
        """Masses as ``sweep`` takes them."""

    def blocks(self, mass: Any) -> Blocks:
        """The reverse of ``hold``."""

    def sweep(self, state: MassState, focal: FocalSets) -> tuple[MassState, float]:
        """Solve every object once. Also give the size of that move, as a fall in stress."""

    def label_costs(self, mass: Any, focal: FocalSets) -> Array:
        """The mean squared error of each hinted object's pairs, were it surely in each cluster."""

    def barred(self, bars: Bars) -> "Problem":
        """The same problem, in which the hinted objects keep off these sets."""


class EvclusFit(NamedTuple):
    """``rows`` are the returned masses, which ``stress`` and ``shepard`` describe.

    ``coordinates`` place some of the objects, to test whether they form clusters at all.
    """

    rows: MassRows
    outcome: Outcome[Any]  # whose state has ``stresses``
    scale: Scale
    stress: float
    shepard: Array
    outlier_share: float
    coordinates: Array
    sample: Sample | None = None


def search(problem: Problem, settings: EvclusSettings) -> tuple[Outcome[MassState], FocalSets]:
    """The run of least stress, continued with informative pairs if those are wanted."""
    focal, context = settings.focal, settings.context
    if settings.init is None:
        starts = (problem.random_start(focal, settings.seed + k) for k in range(settings.n_init))
        runs = (
            _run(problem, mass, focal, settings, context / f"run{k}")
            for k, mass in enumerate(starts)
        )
        best = min(runs, key=lambda run: run.state.stresses[-1])
    else:
        mass = _mass_on(problem, problem.own_rows(settings.init), focal)
        best = _run(problem, mass, focal, settings, context / "init")
    if settings.informative:
        blocks = problem.blocks(best.state.mass)
        rows = MassRows.of_clusters(blocks, RowIndex.of_positions(blocks), focal, MassBlock)
        focal = FocalSets.with_pairs(focal.n_elements, mutual_pairs(ambiguity(rows)))
        mass = _mass_on(problem, rows, focal)
        best = _run(problem, mass, focal, settings, context.after("pairs", [best]))
    return best, focal


def follow_hints(
    problem: Problem, outcome: Outcome[MassState], focal: FocalSets, settings: EvclusSettings
) -> tuple[Outcome[MassState], Bars, Array]:
    """Go on from a fit without hints (k-CEVCLUS; Li, Li and Denœux 2018).

    The hinted objects get labels that keep the hints, and are barred from the sets that would break
    one, while all masses are fitted again. Also gives the bars and labels for their final masses.
    """
    hints, context = cast(Hints, settings.hints), settings.context
    costs = problem.label_costs(outcome.state.mass, focal)
    assignment = Assignment.of(hints, costs, settings.constraint_weight)
    labels = assignment.labels(costs)
    for turn in range(HINT_ROUNDS):
        # In many dimensions every object needs mass on ∅, and one without would bend the others.
        bars = Bars(hints.places, ~hints.allowed(labels, focal, outliers=True))
        own = context.after(f"hints{turn}.", [outcome])
        outcome = _run(problem.barred(bars), outcome.state.mass, focal, settings, own)
        before, labels = labels, assignment.labels(problem.label_costs(outcome.state.mass, focal))
        if (before == labels).all():
            break
    return outcome, Bars(hints.places, ~hints.allowed(labels, focal, outliers=False)), labels


def _run(
    problem: Problem, mass: Any, focal: FocalSets, settings: EvclusSettings, context: FitContext
) -> Outcome[MassState]:
    def step(state: MassState) -> tuple[MassState, float]:
        state, fall = problem.sweep(state, focal)
        return state, fall / max(state.stresses[-1], NEGLIGIBLE_STRESS)

    start = MassState(mass)
    return iterate(step, start, max_iter=settings.max_iter, tol=settings.tol, context=context)


def _mass_on(problem: Problem, rows: MassRows, focal: FocalSets) -> Any:
    """Masses moved onto ``focal``. That of a set which it lacks goes to its widest one."""
    places = np.array([focal.find(members) for members in rows.focal.sets])
    moves = np.eye(len(focal))[np.where(places < 0, widest_set(focal), places)]
    return problem.hold(rows.map(partial(MassBlock.times, weights=moves), width=len(focal)))
