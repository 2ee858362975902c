"""How strongly an object is drawn to each of its neighbours."""

import numpy as np

from evdist.compiled.jit import Array

# Tuned on the real sets: less keeps more neighbours near, and more makes classes purer.
DECAY = 1.3
# No listed neighbour counts for less, so that no weight underflows.
LEAST_WEIGHT = 1e-3


def neighbor_weights(distances: Array) -> Array:
    """1 for the nearest, and falling exponentially with the distance beyond it. Absent ones get 0.

    The unit is each object's own mean of those gaps, so that dense and sparse regions are alike.
    """
    listed = np.isfinite(distances)
    gaps = np.subtract(distances, distances[:, :1], out=np.zeros_like(distances), where=listed)
    unit = gaps.sum(axis=1, keepdims=True) / np.maximum(listed.sum(axis=1, keepdims=True), 1)
    gaps = (gaps / np.where(unit > 0, unit, 1)).astype(np.float32)
    return np.maximum(np.exp(-DECAY * gaps), LEAST_WEIGHT) * listed
