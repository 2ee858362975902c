"""Fewer cells from more, by joining the two that cost least, again and again."""

from collections.abc import Callable

import numpy as np

from evdist.centers.distances import squared_gaps
from evdist.compiled.jit import Array


def merge_greedily(costs: Array, n_merges: int, merge: Callable[[int, int, Array], Array]) -> Array:
    """Return, for each cell, the one that it has become part of.

    ``costs`` is symmetric, and is overwritten. ``merge(heir, gone, others)`` joins two cells, and
    gives the heir's new costs with the others that are left. The diagonal has the cost of dropping
    a cell instead, which leaves the cell that it is given to as it is.
    """
    cells = np.arange(len(costs))
    homes = cells.copy()
    for _ in range(n_merges):
        heir, gone = divmod(int(costs.argmin()), len(cells))
        dropped, costs[gone, gone] = heir == gone, np.inf
        heir = int(costs[gone].argmin()) if dropped else heir
        homes[homes == gone] = heir
        if not dropped:
            others = np.flatnonzero((homes == cells) & (cells != heir))
            costs[heir, others] = costs[others, heir] = merge(heir, gone, others)
        costs[gone] = costs[:, gone] = costs[heir, heir] = np.inf
    return homes


def ward_costs(squares: Array, sizes: Array, other_sizes: Array) -> Array:
    """What joining two cells adds to k-means' criterion, from the squared gap between them."""
    return squares * (sizes * other_sizes / np.maximum(sizes + other_sizes, 1e-300))


def merged_by_ward(
    centers: Array, sizes: Array, count: int, dropping: Array | float = np.inf
) -> Array:
    """``count`` centres that remain. ``dropping`` is what it costs to do without each one."""
    centers, sizes = centers.copy(), np.maximum(sizes, 1e-100)

    def merge(heir: int, gone: int, others: Array) -> Array:
        sizes[heir] += sizes[gone]
        centers[heir] += (centers[gone] - centers[heir]) * (sizes[gone] / sizes[heir])
        squares = np.square(centers[others] - centers[heir]).sum(axis=1)
        return ward_costs(squares, sizes[others], sizes[heir])

    costs = ward_costs(squared_gaps(centers), sizes[:, None], sizes)
    costs = np.minimum(costs, costs.T)  # so that rounding does not choose the heir
    np.fill_diagonal(costs, dropping)
    return centers[np.unique(merge_greedily(costs, len(centers) - count, merge))]
