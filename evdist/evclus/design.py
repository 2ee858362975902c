"""Whether given pairs are mostly each object's nearest neighbours, and not a random sample.

EVCLUS takes the pairs beyond d₀ to lie in different clusters. If those are still neighbours, it
cuts each true cluster up.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from evdist.compiled.jit import Array
from evdist.evclus.kernels import Pairs
from evdist.evclus.known_pairs import KnownPairs

# The most pairs that are tested, and the fewest for which the tests' normal approximation holds.
MOST_PAIRS, FEWEST_PAIRS = 2000, 30
# Pairs that were drawn with no regard to their dissimilarity pass either test by chance less than
# once in 30,000 times.
STANDARD_ERRORS = 4


def refuse_nearest_neighbors(known: KnownPairs, shuffled: tuple[Array, ...], d0: float) -> None:
    """``shuffled`` has the two objects and the dissimilarity of some pairs, in random order.

    Two objects that were paired at random have common partners only by chance. Neighbours have
    more, and the more the nearer they are. X is refused if the tenth of its pairs just beyond d₀,
    or else its longest tenth, still shows that surplus. One pass.
    """
    n_rows = known.values.n_rows
    one_a_row = np.sort(np.unique(shuffled[0], return_index=True)[1])[:MOST_PAIRS]
    first, second, distances = (part[one_a_row] for part in shuffled)
    if known.count > 0.6 * n_rows**2 or len(distances) < FEWEST_PAIRS:
        return
    objects, ends = np.unique([first, second], return_inverse=True)
    parts = known.values.map(partial(_partners, objects, n_rows), known.values.positions())
    partners = scipy.sparse.vstack(parts.gather(), "csr")
    common = (partners[ends[0]] * partners[ends[1]]).sum(axis=1)
    if common.min() == common.max() or distances.min() == distances.max():
        return
    trend = pd.Series(common).corr(pd.Series(distances), "spearman") * len(common) ** 0.5
    tenth = len(distances) // 10
    start = min(int(np.sum(distances < d0)), len(distances) - tenth)
    beyond = np.argsort(distances)[start : start + tenth]
    by_chance = partners.sum(axis=1)[ends[:, beyond]].prod(axis=0).sum() / n_rows
    surplus = common[beyond].sum() - 1.25 * by_chance  # a few neighbours among them do no harm
    if trend < -STANDARD_ERRORS and surplus > STANDARD_ERRORS * (by_chance + 1) ** 0.5:
        raise ValueError(
            "X lists mostly pairs that are near each other, as a graph of nearest neighbours "
            "does, and EVCLUS needs distant pairs too. Draw the pairs at random, or pass the "
            "graph to GraphClustering."
        )


def _partners(objects: Array, n_rows: int, pairs: Pairs, rows: pd.RangeIndex) -> Any:
    """A sparse row for each of the ``objects`` that is in this block, with 1 at its partners."""
    listed = np.ones(len(pairs.partners)), pairs.partners, pairs.starts
    own = objects[(rows.start <= objects) & (objects < rows.stop)] - rows.start
    found = scipy.sparse.csr_array(listed, (len(rows), n_rows))[own]
    found.sum_duplicates()
    return found.sign()
