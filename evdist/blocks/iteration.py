"""The loop that every iterative method runs."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sklearn.exceptions import ConvergenceWarning

from evdist.blocks.progress import SILENT, Progress

State = TypeVar("State")
Value = TypeVar("Value")


class Journal:
    """A fit's seed and its progress bar, and where it notes its work for another to go on from.

    This one keeps nothing: see ``Checkpoint``. Every loop, and every costly stage, gets a name of
    its own: ``journal / "graph"``.
    """

    def __init__(self, seed: int = 0, progress: Progress = SILENT) -> None:
        self.seed, self.progress = seed, progress

    def __truediv__(self, name: str) -> Journal:
        return self

    def bind(self, *, notes_rows: bool = False, **data: Any) -> None:
        """Name what the fit reads, X first, before anything is noted or recalled.

        ``notes_rows`` says that it will note blocks, which the workers write if X is lazy.
        """

    def once(self, compute: Callable[[], Value]) -> Value:
        """The result of a stage, which ``evdist.save`` must be able to store."""
        return compute()

    def recall(self, start: State) -> tuple[State, list[float]]:
        """The last state of a loop, a named tuple like ``start``, and the changes until then."""
        return start, []

    def note(self, state: Any, changes: list[float], *, last: bool) -> None:
        """Offer the state after a step."""


FORGETFUL = Journal()


@dataclass(frozen=True)
class Outcome(Generic[State]):
    """Where a loop stopped, and the change that each step reported."""

    state: State
    changes: list[float]
    tol: float

    @property
    def n_iter(self) -> int:
        return len(self.changes)

    @property
    def converged(self) -> bool:
        return self.changes[-1] <= self.tol

    def warn_unless_converged(self, method: str) -> None:
        if not self.converged:
            warnings.warn(
                f"{method} has not converged after max_iter={self.n_iter} iterations: the last "
                f"change was {self.changes[-1]:.2g}, and tol is {self.tol:g}. Raise max_iter or "
                "tol.",
                ConvergenceWarning,
                stacklevel=3,
            )


def iterate(
    step: Callable[[State], tuple[State, float]],
    state: State,
    *,
    max_iter: int,
    tol: float,
    journal: Journal = FORGETFUL,
) -> Outcome[State]:
    """Repeat ``step``, which returns the next state and its change, until that is within tol."""

    def ended() -> bool:
        return len(changes) >= max_iter or (bool(changes) and changes[-1] <= tol)

    state, changes = journal.recall(state)
    done = 0.0
    while not ended():
        state, change = step(state)
        changes.append(float(change))
        journal.note(state, changes, last=ended())
        # Changes shrink about geometrically, so their logarithm measures the way to tol.
        first = changes[0]
        shrunk = 0 < tol < change < first < math.inf
        way = math.log(first / change) / math.log(first / tol) if shrunk else 0
        done = max(done, way, len(changes) / max_iter)
        journal.progress.show(f"iteration {len(changes)}, change {change:.1e}", done)
    return Outcome(state, changes, tol)
