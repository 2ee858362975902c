"""The loop that every iterative method runs."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from sklearn.exceptions import ConvergenceWarning

from evdist.blocks.progress import SILENT, Progress

State = TypeVar("State")


@dataclass(frozen=True)
class Outcome(Generic[State]):
    """Where a loop stopped, and the change that its last step reported."""

    state: State
    n_iter: int
    change: float
    tol: float

    @property
    def converged(self) -> bool:
        return self.change <= self.tol

    def warn_unless_converged(self, method: str) -> None:
        if not self.converged:
            warnings.warn(
                f"{method} has not converged after max_iter={self.n_iter} iterations: the last "
                f"change was {self.change:.2g}, and tol is {self.tol:g}. Raise max_iter or tol.",
                ConvergenceWarning,
                stacklevel=3,
            )


def iterate(
    step: Callable[[State], tuple[State, float]],
    state: State,
    *,
    max_iter: int,
    tol: float,
    progress: Progress = SILENT,
) -> Outcome[State]:
    """Repeat ``step``, which returns the next state and its change, until that is within tol."""
    first = done = 0.0
    for n_iter in range(1, max_iter + 1):
        state, change = step(state)
        if change <= tol:
            break
        # Changes shrink about geometrically, so their logarithm measures the way to tol.
        first = first or change
        shrunk = 0 < tol < change < first < math.inf
        way = math.log(first / change) / math.log(first / tol) if shrunk else 0
        done = max(done, way, n_iter / max_iter)
        progress.show(f"iteration {n_iter}, change {change:.1e}", done)
    return Outcome(state, n_iter, change, tol)
