"""The distance to a share of the fitted objects (Chazal, Cohen-Steiner and Mérigot 2011)."""

from typing import Any

import numpy as np

from evdist.belief import SLICE_VALUES
from evdist.blocks import by_slices, join
from evdist.cmeans.evaluation import Evaluator
from evdist.cmeans.truncation import Truncated
from evdist.compiled.jit import Array

# An object is measured against the nearest SHARE of the fitted objects, so a group that is smaller,
# as anomalies usually are, cannot make its own members look usual. Among many clusters all are
# smaller, so the share is at most that of FEW clusters: half of the eight that are searched for.
SHARE, FEW = 0.1, 4


def distance_to_mass(evaluator: Evaluator, shares: Array, block: Any) -> Array:
    """Each row's root mean square distance to the nearest fitted objects, at their prototypes.

    ``shares`` are those of the fitted objects at each prototype.
    """
    wanted = min(SHARE, FEW / len(shares))

    def of_slice(rows: Any) -> Array:
        if isinstance(evaluator, Truncated):
            ids, squares = evaluator.nearest(rows)
        else:
            ids = np.argsort(squares := evaluator.squares(rows), axis=1)
            squares = np.take_along_axis(squares, ids, axis=1)
        reached = np.minimum(np.cumsum(shares[ids], axis=1), wanted)
        reached[:, -1] = wanted  # what the listed prototypes lack is at least as far as the last
        return np.sqrt(np.sum(np.diff(reached, prepend=0) * squares, axis=1) / wanted)

    width = evaluator.model.n_nearest or len(shares)
    return join(by_slices(of_slice, max(SLICE_VALUES // width, 1), block))
