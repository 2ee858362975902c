"""Row-by-row work on mass functions, whether stored densely or by entries.

Kernels take ``*block.arrays`` and ``*focal.arrays``. Ω adds the same to every element, so it is
set aside: a row's cost then follows its other sets, however large the frame.
"""

from typing import Any

import numpy as np

from evdist.compiled.jit import Array, inlined, inlined_loop, kernel
from evdist.compiled.packs import lanes, load, splat, store


@inlined
def _set_at(sets: Array, row: int, entry: int) -> Any:
    return np.uintp(sets[row, entry] if sets.shape[1] else entry)


@inlined_loop
def _position(values: Array, start: int, stop: int, wanted: int) -> int:
    """Where a sorted stretch of values holds the wanted one, or −1."""
    low, high = start, stop
    while low < high:
        middle = (low + high) // 2
        if values[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low if low < stop and values[low] == wanted else -1


@kernel
def product(mass: Array, weights: Array) -> Array:
    """mass @ weights, whose columns are a multiple of eight.

    BLAS would start threads of its own beside Dask's, which costs more than so thin a product.
    """
    n_rows, (n_sets, width) = len(mass), weights.shape
    result = np.empty((n_rows + 3, width))
    for row in range(0, n_rows, 4):
        r1, r2, r3 = min(row + 1, n_rows - 1), min(row + 2, n_rows - 1), min(row + 3, n_rows - 1)
        for column in range(0, width, lanes(weights)):
            s0 = s1 = s2 = s3 = splat(weights, 0)
            for k in range(n_sets):
                weight = load(weights, k * width + column)
                s0, s1 = s0 + weight * mass[row, k], s1 + weight * mass[np.uintp(r1), k]
                s2, s3 = s2 + weight * mass[np.uintp(r2), k], s3 + weight * mass[np.uintp(r3), k]
            for step, total in enumerate((s0, s1, s2, s3)):
                store(result, (row + step) * width + column, total)
    return result[:n_rows]


@kernel
def gram(left: Array, right: Array) -> Array:
    """left.T @ right, without BLAS for the same reason."""
    n_left, width, run = left.shape[1], -(-right.shape[1] // 8) * 8, 64
    result, padded = np.zeros((n_left + 3, width)), np.zeros((run, width))
    for first in range(0, len(left), run):
        rows, others = left[first : first + run], right[first : first + run]
        for row in range(len(rows)):
            for column in range(right.shape[1]):
                padded[row, column] = others[row, column]
        for k in range(0, n_left, 4):
            k1, k2, k3 = min(k + 1, n_left - 1), min(k + 2, n_left - 1), min(k + 3, n_left - 1)
            for column in range(0, width, lanes(padded)):
                s0 = s1 = s2 = s3 = splat(padded, 0)
                for row in range(len(rows)):
                    x = load(padded, row * width + column)
                    s0, s1 = s0 + x * rows[row, np.uintp(k)], s1 + x * rows[row, np.uintp(k1)]
                    s2, s3 = s2 + x * rows[row, np.uintp(k2)], s3 + x * rows[row, np.uintp(k3)]
                for step, total in enumerate((s0, s1, s2, s3)):
                    at = (k + step) * width + column
                    store(result, at, load(result, at) + total)
    return result[:n_left, : right.shape[1]]


@kernel
def largest(values: Array, n_columns: int) -> tuple[Array, Array]:
    """The first position of each row's largest value among the first columns, and that value."""
    positions, tops = np.empty(len(values), np.int64), np.empty(len(values))
    for row in range(len(values)):
        best, top = 0, values[row, 0]
        for column in range(n_columns):
            best = column if values[row, column] > top else best
            top = max(top, values[row, column])
        positions[row], tops[row] = best, top
    return positions, tops


@kernel
def largest_entries(mass: Array, sets: Array) -> Array:
    """Each row's set of largest mass, the lowest among equals, for masses stored by entries."""
    found = np.empty(len(mass), np.int32)
    for row in range(len(mass)):
        best, top = sets[row, 0], mass[row, 0]
        for entry in range(1, mass.shape[1]):
            value, own = mass[row, entry], sets[row, entry]
            better = (value > top) | ((value == top) & (own < best))
            best, top = own if better else best, max(top, value)
        found[row] = best
    return found


@kernel
def best_elements(
    mass: Array, sets: Array, starts: Array, members: Array, n_elements: int, weights: Array
) -> tuple[Array, Array, Array]:
    """The two elements with the highest Σ m(A) · weights[A] over the A that hold them.

    Returns the first, its score and the second. Ties go to the lowest element. The second is −1
    where no set but Ω supports another element.
    """
    first, second = np.empty(len(mass), np.int64), np.empty(len(mass), np.int64)
    best_score = np.empty(len(mass))
    scores, touched = np.zeros(n_elements), np.empty(n_elements + 1, np.uintp)
    for row in range(len(mass)):
        shared, count = 0.0, np.uintp(0)
        for entry in range(mass.shape[1]):
            k = _set_at(sets, row, entry)
            value, start, stop = mass[row, entry] * weights[k], starts[k], starts[k + np.uintp(1)]
            if stop - start == n_elements:
                shared += value
            elif value > 0:
                for at in range(np.uintp(start), np.uintp(stop)):
                    element = np.uintp(members[at])
                    touched[count] = element
                    count += np.uintp(scores[element] == 0)
                    scores[element] += value
        best, runner_up, top, below = 0, -1, 0.0, 0.0
        for at in range(count):
            score, candidate = scores[touched[at]], int(np.int64(touched[at]))
            scores[touched[at]] = 0
            if score > top or (score == top and candidate < best):
                runner_up, below = best if top else -1, top
                best, top = candidate, score
            elif score > below or (score == below and candidate < runner_up):
                runner_up, below = candidate, score
        first[row], best_score[row], second[row] = best, top + shared, runner_up
    return first, best_score, second


@kernel
def support(mass: Array, sets: Array, starts: Array, members: Array, labels: Array) -> Array:
    """The plausibility of one given element a row; 0 for −1."""
    plausibility = np.zeros(len(mass))
    for row in range(len(mass)):
        for entry in range(mass.shape[1]):
            k = _set_at(sets, row, entry)
            if _position(members, starts[k], starts[k + np.uintp(1)], labels[row]) >= 0:
                plausibility[row] += mass[row, entry]
    return plausibility


@kernel
def nested(mass: Array, sets: Array, starts: Array, members: Array, noise: float) -> Array:
    """Whether each row's sets with more mass than ``noise`` form a chain."""
    result = np.ones(len(mass), np.bool_)
    for row in range(len(mass)):
        focal = np.flatnonzero(mass[row] > noise)
        for entry in range(len(focal)):
            focal[entry] = _set_at(sets, row, focal[entry])
        for a in focal:
            for b in focal:
                start, stop = starts[b], starts[b + 1]
                if result[row] and a != b and starts[a + 1] - starts[a] <= stop - start:
                    for at in range(starts[a], starts[a + 1]):
                        result[row] &= _position(members, start, stop, members[at]) >= 0
    return result


@kernel
def conjunctions(
    mass: Array,
    sets: Array,
    other_mass: Array,
    other_sets: Array,
    starts: Array,
    partners: Array,
    outcomes: Array,
    n_sets: int,
    entries: int,
) -> tuple[Array, Array]:
    """The unnormalised combination of matching rows, or of each row with the only other one.

    Set a meets partners[starts[a]:starts[a + 1]], in the sets ``outcomes`` beside them. The first
    set of the result is ∅. With 0 ``entries`` the result is dense; else ∅ is its first entry.
    """
    out = np.zeros((len(mass), entries or n_sets))
    out_sets = np.zeros((len(mass), entries), np.int32)
    slots, widest = np.zeros(n_sets, np.int64), 1
    for row in range(len(mass)):
        twin, count = min(row, len(other_mass) - 1), 1
        total = 0.0
        for value in other_mass[twin]:
            total += value
        for entry in range(mass.shape[1]):
            if mass[row, entry] == 0:
                continue
            a, met = np.intp(_set_at(sets, row, entry)), 0.0
            for step in range(other_sets.shape[1] or starts[a + 1] - starts[a]):
                if other_sets.shape[1]:
                    at = _position(partners, starts[a], starts[a + 1], other_sets[twin, step])
                    value = other_mass[twin, step] if at >= 0 else 0.0
                else:
                    at = starts[a] + step
                    value = other_mass[twin, partners[at]]
                if value == 0:
                    continue
                column = outcomes[at]
                if entries:
                    if slots[column] == 0:
                        slots[column], out_sets[row, count] = count, column
                        count += 1
                    column = slots[column]
                out[row, column] += mass[row, entry] * value
                met += value
            # Both sums run in one order, so where nothing conflicts this is exactly zero.
            out[row, 0] += mass[row, entry] * max(total - met, 0.0)
        for entry in range(1, count):
            slots[out_sets[row, entry]] = 0
        widest = max(widest, count)
    return (out[:, :widest], out_sets[:, :widest]) if entries else (out, out_sets)
