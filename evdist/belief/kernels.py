"""Row-by-row work on mass functions, whether stored densely or by entries.

Kernels take ``*block.arrays`` and ``*family.arrays``. Ω adds the same to every element, so it is
set aside: a row's cost then follows its other sets, however large the frame.
"""

from typing import Any

import numpy as np

from evdist.compiled.jit import Array, inlined, inlined_loop, kernel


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
def leaders(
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
                if (
                    result[row]
                    and a != b
                    and starts[a + 1] - starts[a] <= starts[b + 1] - starts[b]
                ):
                    for at in range(starts[a], starts[a + 1]):
                        result[row] &= (
                            _position(members, starts[b], starts[b + 1], members[at]) >= 0
                        )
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


@kernel
def self_agreement(
    mass: Array,
    sets: Array,
    starts: Array,
    members: Array,
    n_elements: int,
    excess_starts: Array,
    excess_sets: Array,
    excess: Array,
) -> Array:
    """Each row's Σ m(A) m(B) over its sets other than ∅, equal singletons, and sets that meet.

    Σ pl(ω)² counts each pair that meets |A ∩ B| times. ``excess`` is the sparse matrix of |A ∩ B| − 1
    for distinct sets other than Ω, which takes the surplus back.
    """
    result = np.empty((3, len(mass)))
    contour, spread = np.zeros(n_elements), np.zeros(len(starts) - 1)
    for row in range(len(mass)):
        whole = rest = total = same = 0.0
        for entry in range(mass.shape[1]):
            k, value = _set_at(sets, row, entry), mass[row, entry]
            start, stop = np.uintp(starts[k]), np.uintp(starts[k + np.uintp(1)])
            if stop - start == 1:
                same += value * value
            if stop - start == n_elements:
                whole += value
            elif stop > start:
                rest += value
                # Each pair of entries is counted when the later one arrives.
                total += value * value
                for at in range(start, stop):
                    total += 2 * value * contour[np.uintp(members[at])]
                    contour[np.uintp(members[at])] += value
                for at in range(excess_starts[k], excess_starts[k + np.uintp(1)]):
                    total -= 2 * value * excess[at] * spread[excess_sets[at]]
                spread[k] += value
        if sets.shape[1]:
            for k in sets[row]:
                spread[k] = 0
                if starts[k + 1] - starts[k] < n_elements:
                    for at in range(starts[k], starts[k + 1]):
                        contour[members[at]] = 0
        else:
            contour[:] = 0
            spread[:] = 0
        result[0, row], result[1, row] = (whole + rest) ** 2, same
        result[2, row] = total + whole * (whole + 2 * rest)
    return result
