"""Columns that are recorded in steps, such as ratings and counts. Their gaps are not the data's."""

import numpy as np

from evdist.compiled.jit import Array


def rounding_step(column: Array) -> float:
    """The step of a column of rounded values, or 0."""
    gaps = np.diff(np.unique(column))
    rounded = 4 <= len(gaps) < len(column) / 2 and np.median(gaps) < 1.5 * gaps.min()
    return float(np.median(gaps)) if rounded else 0.0


def unrounded(values: Array, seed: int) -> Array:
    """With each rounded value drawn anew from the values that round to it."""
    steps = np.array([rounding_step(column) for column in values.T])
    if not steps.any():
        return values
    return values + steps * np.random.default_rng(seed).uniform(-0.5, 0.5, values.shape)
