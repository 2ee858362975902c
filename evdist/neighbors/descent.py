"""The neighbours of a large cell's objects among themselves, by pynndescent where that pays."""

import threading
import warnings

import numpy as np

from evdist.compiled.cache import cached_like_kernels
from evdist.compiled.jit import Array
from evdist.neighbors import exact
from evdist.neighbors.kernels import NOBODY, Nearest

# What NN-descent takes for an object, in the time of the exact search's float32 comparisons.
DESCENT_PAIRS = 2**14
# NN-descent has poor recall with fewer neighbours than the first; its work grows as K², so it is
# not used for more than the second.
FEWEST_LISTED, MOST_NEIGHBORS = 20, 60
# So many rows are searched exactly, and NN-descent is trusted if it finds this share of theirs.
CHECKED_ROWS, LEAST_RECALL = 128, 0.9

# pynndescent runs parallel loops, and under numba's workqueue layer two at once abort the process.
_ONE_AT_A_TIME = threading.Lock()


def join_cell(
    n_neighbors: int, manhattan: bool, seed: int, forced: bool, points: Array, ids: Array
) -> Nearest:
    """The neighbours of a cell's ``points`` among themselves, as costs and entries of ``ids``.

    An exact search for a few of them shows whether NN-descent would be faster, and checks its
    answer; if that is poor, all are searched exactly. With ``forced``, NN-descent is tried even
    where it is slower.
    """
    tree, n_points = exact.plant(points, None, np.array([0, len(points)])), len(points)
    # Runs of objects that lie together, as the exact search would meet them.
    runs = np.linspace(0, n_points - 1, CHECKED_ROWS // 16, endpoint=False).astype(np.int64)
    checked = tree.ids[np.unique(np.minimum(runs[:, None] + np.arange(16), n_points - 1))]
    truth = exact.nothing_found(len(checked), n_neighbors, points.dtype)
    rows, roots = np.arange(len(checked)), np.zeros_like(checked)
    n_pairs = exact.visit(tree, points[checked], checked, rows, roots, truth, manhattan=manhattan)

    faster = n_pairs / len(checked) * points.itemsize / 4 > DESCENT_PAIRS
    if (faster or forced) and n_points > 2 * MOST_NEIGHBORS >= 2 * n_neighbors:
        found = _descend(points, n_neighbors, manhattan, seed)
        # Check NN-descent's recall: it can fail, as on objects that float32 cannot tell apart.
        reached = found.costs[checked] <= truth.costs[:, -1:] * (1 + 1e-5)
        if reached.mean() >= LEAST_RECALL:
            short = np.flatnonzero(found.ids[:, -1] == NOBODY)
            mended = exact.search(tree, points[short], n_neighbors, manhattan, short)
            found.costs[short], found.ids[short] = mended
            return Nearest(found.costs, ids[found.ids])
    found = exact.search(tree, points, n_neighbors, manhattan, np.arange(n_points))
    return Nearest(found.costs, ids[found.ids])


def _descend(points: Array, n_neighbors: int, manhattan: bool, seed: int) -> Nearest:
    """Each point's approximate neighbours by pynndescent, as costs and row numbers.

    The costs (squared Euclidean or Manhattan) are measured again from ``points``. A list that comes
    out short ends in infinity and ``NOBODY``.
    """
    # pynndescent computes in float32, where a large offset would hide the differences.
    centred = points - np.median(points[:: len(points) // 256 + 1], axis=0)
    centred = (centred / (np.abs(centred).max() or 1)).astype(np.float32)
    with _ONE_AT_A_TIME, warnings.catch_warnings():
        with cached_like_kernels():
            from pynndescent import NNDescent  # takes seconds

        warnings.filterwarnings("ignore", "Failed to correctly find")  # those rows are mended
        listed = NNDescent(
            centred,
            metric="manhattan" if manhattan else "euclidean",
            n_neighbors=max(n_neighbors + 1, FEWEST_LISTED),
            random_state=seed % 2**32,
            n_jobs=1,
        ).neighbor_graph[0]

    # Its lists hold the object itself, and −1 where they are short.
    rows, costs = np.arange(len(points)), np.empty(listed.shape, points.dtype)
    for place, others in enumerate(listed.T):
        gaps = points - points[others]
        costs[:, place] = np.einsum("ij,ij->i", gaps, np.sign(gaps) if manhattan else gaps)
    void = (listed < 0) | (listed == rows[:, None])
    costs[void], others = np.inf, np.where(void, NOBODY, listed.astype(np.int64))
    found = exact.nothing_found(len(points), n_neighbors, points.dtype)
    exact.merge_into(found, rows, costs, others, repeats=True)
    return found
