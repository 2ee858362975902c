"""Least squares on the simplex: the problem that each object's masses solve."""

from typing import Any

import numpy as np

from evdist.compiled.jit import Array, inlined, inlined_loop, kernel

# As a share of the largest curvature. It gives a rank-deficient problem one answer.
RIDGE = 1e-11


@inlined
def workspace(n_sets: int) -> tuple[Array, Array]:
    """Scratch arrays for ``minimize``."""
    return np.empty((n_sets + 4, n_sets)), np.empty(n_sets, np.uint32)


@inlined_loop
def objective(gram: Array, target: Array, mass: Array) -> float:
    """mᵀGm − 2bᵀm."""
    total = 0.0
    for k in range(len(mass)):
        if mass[k]:
            row = -2 * target[k]
            for other in range(len(mass)):
                row += gram[k, other] * mass[other]
            total += row * mass[k]
    return total


@inlined_loop
def minimize(gram: Array, target: Array, mass: Array, work: Any) -> None:
    """Move ``mass`` to the least mᵀGm − 2bᵀm on the simplex. All zeros is a cold start.

    An active-set method: solve on the face of the sets that have mass, then either drop the set
    whose mass reaches zero first on the way there, or add the one with the steepest descent.
    """
    factor, face = work
    n_sets = len(mass)
    # Below the L of the face's LDLᵀ factors lie 1 / D, L⁻¹b, L⁻¹1 and the face's solution.
    inverse, targets, ones, solution = n_sets, n_sets + 1, n_sets + 2, n_sets + 3
    size, vertex, shift = 0, 0, 1e-100
    for k in range(n_sets):
        shift = max(shift, gram[k, k], abs(target[k]))
        if gram[k, k] - 2 * target[k] < gram[vertex, vertex] - 2 * target[vertex]:
            vertex = k
        face[size] = k
        size += mass[k] > 0
    if size == 0:
        face[0], mass[vertex], size = vertex, 1.0, 1
    ridge, factored = RIDGE * shift, 0

    for _ in range(20 * n_sets):
        # Adding a constant to G changes nothing on the simplex, and makes it definite.
        for a in range(factored, size):
            k = face[a]
            for b in range(a):
                entry = gram[k, face[b]] + shift
                for c in range(b):
                    entry -= factor[a, c] * factor[b, c]
                factor[a, b] = entry
            pivot, forward, one = gram[k, k] + shift + ridge, target[k], 1.0
            for b in range(a):
                entry = factor[a, b] * factor[inverse, b]
                pivot -= entry * factor[a, b]
                forward -= entry * factor[targets, b]
                one -= entry * factor[ones, b]
                factor[a, b] = entry
            factor[inverse, a] = 1 / max(pivot, ridge)
            factor[targets, a], factor[ones, a] = forward, one
        factored = size

        missing, slope = 1.0, 0.0
        for a in range(size):
            weight = factor[ones, a] * factor[inverse, a]
            missing -= weight * factor[targets, a]
            slope += weight * factor[ones, a]
        multiplier = missing / slope
        step, blocking = 1.0, -1
        for a in range(size - 1, -1, -1):
            value = (factor[targets, a] + multiplier * factor[ones, a]) * factor[inverse, a]
            for b in range(a + 1, size):
                value -= factor[b, a] * factor[solution, b]
            factor[solution, a] = value
            now = mass[face[a]]
            if value < 0 and now <= step * (now - value):
                step, blocking = now / (now - value), a
        for a in range(size):
            now = mass[face[a]]
            mass[face[a]] = max(now + step * (factor[solution, a] - now), 0.0)

        if blocking >= 0:
            mass[face[blocking]] = 0
            if step == 0 and blocking == size - 1:  # rounding alone made this set look useful
                break
            size, factored = size - 1, blocking
            for a in range(blocking, size):
                face[a] = face[a + 1]
            continue
        steepest, entering = multiplier - shift - 2 * ridge, -1
        for k in range(n_sets):
            if mass[k] == 0:
                gradient = -target[k]
                for a in range(size):
                    gradient += gram[k, face[a]] * factor[solution, a]
                if gradient < steepest:
                    steepest, entering = gradient, k
        if entering < 0 or size == n_sets:
            break
        face[size] = entering
        size += 1

    total = 0.0
    for k in range(n_sets):
        total += mass[k]
    for k in range(n_sets):
        mass[k] /= total


@kernel
def minimize_each(gram: Array, targets: Array) -> Array:
    """Solve for each row of ``targets``, all with one G."""
    mass, work = np.zeros(targets.shape), workspace(len(gram))
    for row in range(len(targets)):
        minimize(gram, targets[row], mass[row], work)
    return mass
