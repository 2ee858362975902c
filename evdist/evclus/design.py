"""Whether some given pairs are just each object's nearest neighbours.

EVCLUS learns what lies apart only from pairs that do. Among nearest neighbours none does, and it
would cut each true cluster up.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from evdist.compiled.jit import Array
from evdist.evclus.kernels import Pairs
from evdist.evclus.known_pairs import KnownPairs

PAIRS = 2000
# Pairs that were drawn with no regard to their dissimilarity pass either test by chance less than
# once in 30,000 times.
STANDARD_ERRORS = 4


def refuse_nearest_alone(known: KnownPairs) -> None:
    """Near objects share neighbours: the nearer the more, and even the farthest listed ones do."""
    values, n_rows = known.values, known.values.n_rows
    if known.count > 0.6 * n_rows**2:
        return
    rows = np.unique(np.random.default_rng(0).integers(n_rows, size=PAIRS))
    firsts, lists = rows, _lists_of(known, rows)
    kept = np.flatnonzero(counts := np.diff(lists.indptr))
    picks = lists.indptr[kept] + np.random.default_rng(1).integers(counts[kept])
    seconds, distances = lists.indices[picks], lists.data[picks]
    others, places = np.unique(seconds, return_inverse=True)
    own, theirs = _pattern(lists[kept]), _pattern(_lists_of(known, others))[places]
    apart = firsts[kept] != seconds
    shared = (own * theirs).sum(axis=1)[apart]
    by_chance = (own.sum(axis=1) * theirs.sum(axis=1))[apart] / values.n_rows
    distances = distances[apart]
    if len(shared) < 30 or shared.min() == shared.max() or distances.min() == distances.max():
        return
    falling = pd.Series(shared).corr(pd.Series(distances), "spearman") * len(shared) ** 0.5
    longest = distances >= np.quantile(distances, 0.9)
    expected = by_chance[longest].sum()
    surplus = shared[longest].sum() - 1.25 * expected
    if falling < -STANDARD_ERRORS and surplus > STANDARD_ERRORS * (expected + 1) ** 0.5:
        raise ValueError(
            "X lists only pairs that are near each other, as a graph of nearest neighbours does, "
            "and EVCLUS needs distant pairs too. Draw the pairs at random, or pass the graph to "
            "GraphClustering."
        )


def _lists_of(known: KnownPairs, rows: Array) -> scipy.sparse.csr_array:
    """These rising rows of the sparse matrix of the pairs. One pass."""
    pick = partial(_picked, rows, known.values.n_rows)
    return scipy.sparse.vstack(known.values.map(pick, known.values.positions()).gather(), "csr")


def _picked(wanted: Array, n_objects: int, pairs: Pairs, rows: pd.RangeIndex) -> Any:
    parts = pairs.dissimilarities, pairs.partners, pairs.starts
    own = wanted[(rows.start <= wanted) & (wanted < rows.stop)] - rows.start
    return scipy.sparse.csr_array(parts, (len(rows), n_objects))[own]


def _pattern(lists: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    found = scipy.sparse.csr_array(
        (np.ones(lists.nnz), lists.indices, lists.indptr), lists.shape, copy=True
    )
    found.sum_duplicates()
    return found.sign()
