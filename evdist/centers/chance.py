"""How near to the data a point lies by chance alone.

In many dimensions the distances of real objects vary widely, but end at that of an unrelated point.
A fence at some deviations above the usual distance then lies beyond every point, even pure noise.
"""

import numpy as np

from evdist.blocks import spaced_rows
from evdist.blocks.sparse import squared_norms
from evdist.compiled.jit import Array

# In up to this many columns, random points often fall among the data, and deviations do as a fence.
FEW_COLUMNS = 32
# The nearest of so many random points is nearer than about 98% of all of them.
CHANCE_ROWS = 64
# Any seed will do but a common one, with which made-up data would hold these very points.
SEED = 0x9E3779B9
# So many rows give the mean to 3% of their spread.
MEAN_ROWS = 1024
# The share of the fitted objects that may lie beyond the limit that chance sets.
BEYOND_CHANCE = 0.01


def chance_rows(sample: Array) -> Array:
    """Points in random directions from the sample's mean, as far from it as its rows are."""
    sample = sample[spaced_rows(len(sample), MEAN_ROWS)]
    mean = sample.mean(axis=0)
    directions = np.random.default_rng(SEED).standard_normal((CHANCE_ROWS, len(mean)))
    lengths = np.sqrt(squared_norms(sample - mean).mean() / squared_norms(directions))
    return (mean + directions * lengths[:, None]).astype(sample.dtype)


def chance_limit(by_chance: Array, own: float) -> float:
    """The distance beyond which a point is no nearer to the data than ``chance_rows`` are.

    All but ``BEYOND_CHANCE`` of the fitted objects are within ``own``. If most of those random
    points are too, chance sets no limit.
    """
    return max(float(by_chance.min()), own) if np.median(by_chance) > own else np.inf
