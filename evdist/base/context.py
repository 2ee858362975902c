"""What a method gets for its fit, and the loop that every iterative one runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
from sklearn.utils import check_random_state

from evdist.blocks import SILENT, Progress

State = TypeVar("State")
Value = TypeVar("Value")


@dataclass(frozen=True)
class FitContext:
    """A fit's seed, its progress bar, and its checkpoint if it has one.

    Every loop, and every costly stage, gets a name of its own there: ``context / "graph"``.
    """

    seed: int = 0
    progress: Progress = SILENT
    checkpoint: Any = None
    name: str = ""

    def __truediv__(self, name: str) -> FitContext:
        return replace(self, name=f"{self.name}.{name}".lstrip("."))

    @property
    def random_state(self) -> int:
        """The seed, as scikit-learn takes one."""
        return self.seed % 2**32

    def bind(self, *, notes_rows: bool = False, **data: Any) -> None:
        """Name what the fit reads, X first, before any stage or loop.

        ``notes_rows`` says that those keep blocks, which the workers write if X is lazy.
        """
        if self.checkpoint:
            self.checkpoint.bind(notes_rows=notes_rows, **data)

    def after(self, name: str, outcomes: Sequence[Outcome[Any]]) -> FitContext:
        """For a loop that starts where others ended. It starts anew if those have gone further."""
        n_steps = sum(len(outcome.changes) for outcome in outcomes)
        first = (self / f"{name}.start").once(lambda: n_steps)
        return self / (name if first == n_steps else f"{name}{n_steps}")

    def once(self, compute: Callable[[], Value]) -> Value:
        """The result of a stage, which ``evdist.save`` must be able to store."""
        return self.checkpoint.once(self.name, compute) if self.checkpoint else compute()


NO_CONTEXT = FitContext()


def make_seed(random_state: Any) -> int:
    """Draw the one number from which all of a fit's randomness follows."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**62))
    return int(check_random_state(random_state).randint(2**62, dtype=np.int64))


@dataclass(frozen=True)
class Outcome(Generic[State]):
    """Where a loop stopped, and the change that each step reported."""

    state: State
    changes: list[float]
    tol: float

    @property
    def converged(self) -> bool:
        return not self.changes or self.changes[-1] <= self.tol


def iterate(
    step: Callable[[State], tuple[State, float]],
    state: State,
    *,
    max_iter: int,
    tol: float,
    context: FitContext = NO_CONTEXT,
) -> Outcome[State]:
    """Repeat ``step``, which returns the next state and its change, until that is within tol."""

    def ended() -> bool:
        return len(changes) >= max_iter or (bool(changes) and changes[-1] <= tol)

    checkpoint, changes = context.checkpoint, list[float]()
    if checkpoint:
        state, changes = checkpoint.recall(context.name, state)
    done = 0.0
    while not ended():
        state, change = step(state)
        changes.append(float(change))
        if checkpoint:
            checkpoint.note(context.name, state, changes, last=ended())
        # Changes shrink about geometrically, so their logarithm measures the way to tol.
        first = changes[0]
        shrunk = 0 < tol < change < first < math.inf
        way = math.log(first / change) / math.log(first / tol) if shrunk else 0
        done = max(done, way, len(changes) / max_iter)
        context.progress.show(f"iteration {len(changes)}, change {change:.1e}", done)
    return Outcome(state, changes, tol)
