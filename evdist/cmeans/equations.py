"""ECM's equations in plain numpy (Masson and Denœux 2008).

Small input runs on these, and the kernels are tested against them. ``sets`` is the f × c matrix
that marks the clusters of each focal set A. FCM is the case of single clusters.
"""

from typing import Any

import numpy as np
import scipy.sparse

from evdist.centers import Sums
from evdist.compiled.jit import Array

# |A|^α is capped here, so that times a squared distance it fits in float32.
# Such a set has no mass either way.
LARGEST_PENALTY = 1e12
# The best set other than ∅ keeps this much mass, so that the farthest outlier still has a label.
# Any value serves that is negligible beside 1 and far above float64's least.
LEAST_AFFINITY = 1e-100
# Costs stay between this and its inverse: an object may lie on a prototype, or at 1e300. The ratio
# or product of two costs then still fits in float64.
TINY = 1e-150


def penalties(sizes: Array, alpha: float) -> Array:
    """|A|^α, and 1 for ∅."""
    return np.exp(np.minimum(alpha * np.log(np.maximum(sizes, 1)), np.log(LARGEST_PENALTY)))


def costs(squares: Array, sizes: Array, alpha: float, delta: float) -> Array:
    """|A|^α ‖x − v̄_A‖², and δ² for ∅, of shape (n, f).

    v̄_A is the mean of A's prototypes, and ``squares`` holds the ‖x − v̄_A‖².
    """
    cost = np.multiply(squares, penalties(sizes, alpha), order="F")
    cost[:, sizes == 0] = min(delta, TINY**-0.5) ** 2
    return np.clip(cost, TINY, 1 / TINY, out=cost)


def masses(cost: Array, sets: Array, beta: float) -> Array:
    """The n × f masses from the ``cost`` of each object in each set: m(A) ∝ cost(A)^(−1/(β−1))."""
    cost = np.asfortranarray(cost)  # numpy takes a minimum over columns far sooner than in rows
    empty = ~sets.any(axis=1)
    least = cost.min(axis=1, where=~empty, initial=np.inf, keepdims=True)
    on_empty = np.maximum(cost[:, empty], least * LEAST_AFFINITY ** (beta - 1))
    least = np.minimum(least, on_empty) if empty.any() else least
    ratios = least / cost
    ratios[:, empty] = least / on_empty
    affinity = _raised(ratios, 1 / (beta - 1))
    affinity /= affinity.sum(axis=1, keepdims=True)
    return affinity


def _raised(ratios: Array, power: float) -> Array:
    """Overwrite ratios up to 1 with a power. A whole one is several times quicker by squaring."""
    if abs(power - round(power)) > 1e-9 or not 1 <= power < 2**16:
        return np.power(ratios, power, out=ratios)
    # Arithmetic on subnormal numbers is a hundred times slower: stay clear of them.
    base = np.maximum(ratios, TINY ** (2 / power), out=ratios).copy("K")
    for bit in f"{round(power):b}"[1:]:
        ratios *= ratios
        if bit == "1":
            ratios *= base
    return ratios


def criterion_terms(cost: Array, mass: Array, beta: float) -> Array:
    """Each object's term of J, Σ_A m(A)^β cost(A). It equals cost(A) m(A)^(β−1) for any A."""
    return cost.min(axis=1) * mass.max(axis=1) ** (beta - 1)


def powers(weights: Array, cost: Array, sets: Array, beta: float) -> tuple[float, Array]:
    """The criterion J, and the n × f matrix of wᵢ mᵢ(A)^β, from objects' weights and costs."""
    mass = masses(cost, sets, beta)
    return float(weights @ criterion_terms(cost, mass, beta)), weights[:, None] * mass**beta


def sums(X: Array, weights: Array, cost: Array, sets: Array, alpha: float, beta: float) -> Sums:
    """What an iteration needs of the rows X: J, each set's Σ w m(A)^β, and the c × d matrix B.

    B_l = Σᵢ wᵢ xᵢ Σ_{A ∋ l} |A|^(α−1) mᵢ(A)^β is the right side of the prototypes' system H V = B.
    """
    sizes, (criterion, held) = sets.sum(axis=1), powers(weights, cost, sets, beta)
    pulls = held * (penalties(sizes, alpha) / np.maximum(sizes, 1)) @ sets
    return Sums(criterion, held.sum(axis=0), pulls.T @ X)


def normal_matrix(totals: Array, sets: Any, alpha: float) -> Array:
    """The c × c matrix H of the prototypes' system H V = B, from each set's Σ w m(A)^β.

    H_lk = Σ_{A ⊇ {l, k}} |A|^(α−2) Σᵢ wᵢ mᵢ(A)^β, and ``totals`` holds the inner sums.
    """
    sizes = sets.sum(axis=1)
    H = sets.T @ (sets * (totals * penalties(sizes, alpha) / np.maximum(sizes, 1) ** 2)[:, None])
    return H.toarray() if scipy.sparse.issparse(H) else H


def prototypes(H: Array, B: Array, centers: Array, counts: Array | float = 0.0) -> Array:
    """The next prototypes V, which solve H V = B. One that no object pulls stays at ``centers``.

    ``counts`` is the weight of earlier objects, which hold each prototype back at ``centers``.
    """
    ridge = (1e-12 * H.diagonal().max() + 1e-300 + counts) * np.eye(len(H))
    return centers + np.linalg.solve(H + ridge, B - H @ centers)
