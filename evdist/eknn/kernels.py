"""Pooling the evidence of neighbours that each support one class.

A neighbour that gives the mass s to its class and the rest to Ω has the *weight* −log(1 − s).
Dempster's rule adds weights: with W the total for a class, m({class}) ∝ exp(W) − 1 and m(Ω) ∝ 1.
Working from the largest W down, nothing overflows or underflows for any number of neighbours.
"""

import numpy as np

from evdist.compiled.jit import Array, kernel
from evdist.graph.kernels import add_up, heaviest, new_tally


@kernel
def pool(weights: Array, table: Array, places: Array, whole: int) -> tuple[Array, Array, Array]:
    """Masses by entries, their sets, and the best set, where ``table[places]`` are the sets
    that the neighbours support and ``whole`` is Ω. Entries beyond the widest row are cut off.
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


@kernel
def error_slopes(
    weights: Array, classes: Array, own: Array, trust: Array, n_classes: int, share: float
) -> tuple[float, Array]:
    """Σ trust · Σ_q (m({q}) + λ m(Ω) − t_q)², with λ = ``share``, and its slope in each weight."""
    n_rows, n_neighbors = weights.shape
    tally, slopes = new_tally(n_neighbors), np.empty(weights.shape)
    found, totals, entries = tally.labels, tally.totals, tally.entries
    labels, gaps, error = np.empty(n_neighbors, np.int64), np.empty(n_neighbors), 0.0
    for row in range(n_rows):
        for k in range(n_neighbors):
            labels[k] = classes[row, k]
        count = add_up(tally, labels, weights, row)
        largest = totals[heaviest(found, totals, count)]
        ignorance = total = np.exp(-largest)
        for entry in range(count):
            totals[entry] = np.exp(totals[entry] - largest)
            total += totals[entry] - ignorance
        # Every class that no neighbour supports has the same output.
        absent = share * ignorance / total
        squares = along = (n_classes - count) * absent**2
        missed = 1.0  # until a neighbour supports the object's own class
        for entry in range(count):
            output, right = (totals[entry] - ignorance) / total + absent, found[entry] == own[row]
            gaps[entry], missed = output - right, missed - right
            squares, along = squares + gaps[entry] ** 2, along + gaps[entry] * output
        error += trust[row] * (squares + missed * (1 - 2 * absent))
        along -= missed * absent
        for k in range(n_neighbors):
            entry = entries[k]
            slopes[row, k] = 2 * trust[row] * totals[entry] / total * (gaps[entry] - along)
    return error, slopes
