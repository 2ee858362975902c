"""Dissimilarities that a user computed, with the rounding that this leaves."""

import numpy as np

from evdist.compiled.jit import Array

# A hundred roundings of float32, as in 1 − x·y for long rows.
ROUNDING = 1e-5


def without_rounding(values: Array) -> Array:
    """Set values to zero that are negative by rounding alone. Other negative ones stay."""
    if not values.min(initial=0) < 0:
        return values
    some = values.ravel()[:: values.size // 4096 | 1]
    some = some[(some > ROUNDING * ROUNDING) & (some < np.inf)]
    usual = float(np.quantile(some, 0.9)) if len(some) else 1.0
    # Differences from 1 round as 1 does, but rounding is never a hundredth of the usual value.
    tolerance = min(ROUNDING * max(usual, 1), usual / 100)
    return np.where((values < 0) & (values >= -tolerance), 0, values)
