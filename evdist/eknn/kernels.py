"""The leave-one-out error of neighbours that each support one class, as ``graph.pooling`` pools."""

import numpy as np

from evdist.compiled.jit import Array, kernel
from evdist.graph.kernels import add_up, heaviest, new_tally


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
