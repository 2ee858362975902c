"""Adam (Kingma and Ba 2015): descent on gradients that each come from a few rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from evdist.compiled.jit import Array

# The paper's β₁, β₂ and ε.
MEAN_DECAY, SQUARE_DECAY, EPSILON = 0.9, 0.999, 1e-8


class Adam(NamedTuple):
    """A point, and the running means of the gradient and of its square."""

    point: Array
    mean: Array
    square: Array
    n_steps: int

    @classmethod
    def at(cls, point: Array) -> Adam:
        return cls(point, np.zeros_like(point), np.zeros_like(point), 0)

    def step(self, gradient: Array, rate: float) -> Adam:
        """Move each coordinate by about ``rate`` at most."""
        count = self.n_steps + 1
        mean = MEAN_DECAY * self.mean + (1 - MEAN_DECAY) * gradient
        square = SQUARE_DECAY * self.square + (1 - SQUARE_DECAY) * gradient * gradient
        rate *= (1 - SQUARE_DECAY**count) ** 0.5 / (1 - MEAN_DECAY**count)
        return Adam(self.point - rate * mean / (np.sqrt(square) + EPSILON), mean, square, count)
