"""Pooling the evidence of neighbours that each support one class.

A neighbour that gives the mass s to its class and the rest to Ω has the *weight* −log(1 − s).
Dempster's rule adds weights: with W the total for a class, m({class}) ∝ exp(W) − 1 and m(Ω) ∝ 1.
Working from the largest W down, nothing overflows or underflows for any number of neighbours.
"""

import numpy as np

from evdist.belief import MassBlock
from evdist.compiled.jit import Array, frozen, kernel
from evdist.graph.kernels import add_up, heaviest, new_tally


def pooled(weights: Array, table: Array, places: Array, whole: int) -> MassBlock:
    """The masses that Dempster's rule gives each object, from its neighbours' (n, K) ``weights``.

    ``table[places]`` are the numbers of the singletons that the neighbours support, and ``whole``
    is the number of Ω, the set of all classes.
    """
    operands = frozen(weights, np.float64), frozen(table, np.int64), frozen(places, np.int64)
    mass, sets, best = pool(*operands, whole)
    return MassBlock(mass.T.copy(), sets.T.copy(), best)


@kernel
def pool(weights: Array, table: Array, places: Array, whole: int) -> tuple[Array, Array, Array]:
    """The masses and their sets, with a column for each object; and each object's best set.

    ``table[places]`` are the sets that the neighbours support, and ``whole`` is the number of Ω.
    There are only as many rows as the object with most sets needs.
    """
    n_rows, n_neighbors = weights.shape
    tally, labels = new_tally(n_neighbors), np.empty(n_neighbors, np.int64)
    found, totals = tally.labels, tally.totals
    # By columns, so that those that no row needs are never touched.
    mass = np.empty((min(n_neighbors, whole) + 1, n_rows))
    sets, best, width = np.empty(mass.shape, np.int32), np.empty(n_rows, np.int64), 1
    for row in range(n_rows):
        for k in range(n_neighbors):
            labels[k] = table[places[row, k]]
        count = add_up(tally, labels, weights, row)
        while width <= count:
            for other in range(n_rows):
                mass[width, other], sets[width, other] = 0.0, whole
            width += 1
        best_element = heaviest(found, totals, count)
        best[row], sets[0, row] = found[best_element], whole
        mass[0, row] = total = np.exp(-totals[best_element])
        for entry in range(count):
            share = -np.exp(totals[entry] - totals[best_element]) * np.expm1(-totals[entry])
            mass[entry + 1, row], sets[entry + 1, row] = share, found[entry]
            total += share
        for entry in range(count + 1):
            mass[entry, row] /= total
    return mass[:width], sets[:width], best
