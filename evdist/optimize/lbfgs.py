"""Limited-memory BFGS, one step at a time.

It needs no learning rate and one pass a step, whatever the number of rows. Unlike scipy's, its
state is a few arrays, so a search can be moved from a sample to all the rows with the curvature
that it has learnt.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from evdist.compiled.jit import Array

Objective = Callable[[Array], tuple[float, Array]]

MEMORY = 15
PATIENCE = 10
MOST_TRIALS = 8
LARGEST_MOVE = 2.0


class Iterate(NamedTuple):
    """Where a minimisation stands. A unit of any coordinate should be a sizeable move."""

    point: Array
    gradient: Array
    losses: Array  # of the last few points, this one last
    moves: Array  # the last few changes of the point, one a row
    turns: Array  # and those of the gradient

    @property
    def loss(self) -> float:
        return float(self.losses[-1])


def begin(objective: Objective, point: Array) -> Iterate:
    """Start with no knowledge of the curvature."""
    loss, gradient = objective(point)
    nothing = np.empty((0, len(point)))
    return Iterate(point, gradient, np.array([loss]), nothing, nothing)


def carry_over(objective: Objective, search: Iterate) -> Iterate:
    """Go on from where a search of a similar objective stopped."""
    return begin(objective, search.point)._replace(moves=search.moves, turns=search.turns)


def step(objective: Objective, search: Iterate) -> tuple[Iterate, float]:
    """Return the next state, and the mean fall of the loss over the last ``PATIENCE`` steps."""
    found = _line_search(objective, search) if search.gradient.any() else None
    if found is None:
        # Either the curvature misleads, or even the steepest descent is lost in rounding.
        forgetful = search._replace(moves=search.moves[:0], turns=search.turns[:0])
        return step(objective, forgetful) if len(search.moves) else (search, 0.0)
    point, loss, gradient = found
    moves, turns = search.moves, search.turns
    move, turn = point - search.point, gradient - search.gradient
    if _dot(move, turn) > 0:
        moves = np.vstack([moves[1 - MEMORY :], move])
        turns = np.vstack([turns[1 - MEMORY :], turn])
    losses = np.append(search.losses[-PATIENCE:], loss)
    return Iterate(point, gradient, losses, moves, turns), float(-np.diff(losses).mean())


def _direction(search: Iterate) -> Array:
    """The two-loop recursion: minus the gradient, times an estimate of the inverse Hessian."""
    direction, moves, turns = -search.gradient, search.moves, search.turns
    if not len(moves):
        return direction / np.abs(direction).max() / 4
    curvatures, shares = np.einsum("ij,ij->i", moves, turns), np.empty(len(moves))
    for k in reversed(range(len(moves))):
        shares[k] = _dot(moves[k], direction) / curvatures[k]
        direction -= shares[k] * turns[k]
    direction *= curvatures[-1] / _dot(turns[-1], turns[-1])
    for k in range(len(moves)):
        direction += (shares[k] - _dot(turns[k], direction) / curvatures[k]) * moves[k]
    return direction


def _line_search(objective: Objective, search: Iterate) -> tuple[Array, float, Array] | None:
    """Bracket a step that meets the weak Wolfe conditions, or settle for one that gains."""
    direction = _direction(search)
    slope, longest = _dot(search.gradient, direction), LARGEST_MOVE / np.abs(direction).max()
    found, low, high, length = None, 0.0, math.inf, min(1.0, longest)
    for _ in range(MOST_TRIALS):
        point = search.point + length * direction
        loss, gradient = objective(point)
        if loss < search.loss + 1e-4 * length * slope:
            found, low = (point, loss, gradient), length
            if _dot(gradient, direction) >= 0.9 * slope or length == longest:
                break
        else:
            high = length
        length = min(3 * low, longest) if high == math.inf else low + (high - low) / 3
    return found


def _dot(first: Array, second: Array) -> float:
    # Not BLAS, whose rounding varies with its threads, and whose idle threads slow the next pass.
    return np.einsum("i,i", first, second)
