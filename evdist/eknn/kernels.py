"""The leave-one-out error of neighbours that each support one class.

A neighbour of strength s has the weight −log(1 − s). With W the total weight for a class,
Dempster's rule gives m({class}) ∝ exp(W) − 1 and m(Ω) ∝ 1.
"""

import numpy as np

from evdist.compiled.jit import Array, kernel
from evdist.graph.kernels import add_up, heaviest, new_tally


@kernel
def error_slopes(
    weights: Array, classes: Array, own: Array, trust: Array, n_classes: int, share: float
) -> tuple[float, Array]:
    """Σ trust · Σ_q (m({q}) + λ m(Ω) − t_q)², with λ = ``share``, and its slope in each weight.

    ``weights`` and ``classes`` have a column for each neighbour. The target t_q is 1 for an
    object's ``own`` class and else 0, and ``trust`` is that of its label.
    """
    n_rows, n_neighbors = weights.shape
    tally, slopes = new_tally(n_neighbors), np.empty(weights.shape)
    found, totals, entries = tally.labels, tally.totals, tally.entries
    labels, residuals, error = np.empty(n_neighbors, np.int64), np.empty(n_neighbors), 0.0
    for row in range(n_rows):
        for k in range(n_neighbors):
            labels[k] = classes[row, k]
        count = add_up(tally, labels, weights, row)
        # The sums are in units of the largest exp(W), so that none overflows.
        largest = totals[heaviest(found, totals, count)]
        ignorance = total = np.exp(-largest)
        for entry in range(count):
            totals[entry] = np.exp(totals[entry] - largest)
            total += totals[entry] - ignorance
        # Every class that no neighbour supports has the same output.
        absent = share * ignorance / total
        # overlap is Σ_q residual · output, by which a weight acts through the normalisation.
        squares = overlap = (n_classes - count) * absent**2
        missed = 1.0  # until a neighbour supports the object's own class
        for entry in range(count):
            output, right = (totals[entry] - ignorance) / total + absent, found[entry] == own[row]
            residuals[entry], missed = output - right, missed - right
            squares += residuals[entry] ** 2
            overlap += residuals[entry] * output
        error += trust[row] * (squares + missed * (1 - 2 * absent))
        overlap -= missed * absent
        for k in range(n_neighbors):
            entry = entries[k]
            slopes[row, k] = 2 * trust[row] * totals[entry] / total * (residuals[entry] - overlap)
    return error, slopes
