"""What EVCLUS does to one block of objects.

Everything is written in the complements of the paper's terms, which vanish for distant objects:
the similarity s = 1 − δ, and the agreement 1 − κ = mᵢᵀ A mⱼ, where A marks the focal sets that
meet. A partner enters a row's problem through A mⱼ, its plausibility of each focal set.
"""

import math
from typing import NamedTuple

import numpy as np

from evdist.compiled.jit import Array, frozen, inlined, inlined_loop, kernel
from evdist.compiled.packs import (
    aligned_zeros,
    exp2,
    lane_sum,
    load,
    maximum,
    prefetch,
    splat,
    store,
)
from evdist.optimize.simplex import minimize, objective, workspace

LANES = 8  # of float64 in a pack
BAR = 4.0  # twice the steepest slope of a pair's squared error
LOG2_AT_D0 = math.log2(0.05)


class Pairs(NamedTuple):
    """The known pairs of a block's rows: those of row i lie at ``starts[i]:starts[i + 1]``."""

    starts: Array
    partners: Array
    dissimilarities: Array

    def frozen(self) -> "Pairs":
        return Pairs(*map(frozen, self, (np.intp, np.intp, np.float64)))


class Bars(NamedTuple):
    """For some rows, in rising order, the sets on which hints allow them no mass."""

    rows: Array
    sets: Array

    @classmethod
    def none(cls) -> "Bars":
        return cls(np.empty(0, np.int64), np.empty((0, 0), bool))

    def frozen(self) -> "Bars":
        return Bars(frozen(self.rows, np.int64), frozen(self.sets, bool))


@inlined_loop
def _bar(target: Array, bars: Bars, row: int, n_partners: int) -> None:
    """Make mass on a row's barred sets cost more than any fit to its partners could gain."""
    at = np.searchsorted(bars.rows, row)
    if at < len(bars.rows) and bars.rows[at] == row:
        for k in range(bars.sets.shape[1]):
            target[k] -= BAR * n_partners * bars.sets[at, k]


@inlined
def _padded(size: int) -> int:
    return -(-size // LANES) * LANES


@inlined_loop
def _to_similarities(values: Array, count: int, d0: float) -> None:
    """Transform the first ``count`` dissimilarities in place, and the rest of their last pack."""
    unit = 1 / d0
    for at in range(0, count, LANES):
        ratio = load(values, at) * unit
        # The bound keeps products of similarities clear of slow subnormal numbers.
        store(values, at, exp2(maximum(ratio * ratio * LOG2_AT_D0, -100.0)))


@kernel
def similarities(dissimilarities: Array, d0: float) -> Array:
    """1 − δ = 0.05^(d² / d₀²) for each entry of a matrix."""
    flat, count = dissimilarities.ravel(), dissimilarities.size
    values = np.zeros(_padded(count))
    for at in range(count):
        values[at] = flat[at]
    _to_similarities(values, count, d0)
    return values[:count].reshape(dissimilarities.shape)


@inlined_loop
def _add_outer(gram: Array, columns: Array, row: int, sign: float) -> None:
    for k in range(len(gram)):
        factor = sign * columns[k, row]
        for other in range(len(gram)):
            gram[k, other] += factor * columns[other, row]


@inlined_loop
def _set_plausibility(columns: Array, row: int, mass: Array, meets: Array) -> None:
    for k in range(len(mass)):
        total = 0.0
        for other in range(len(mass)):
            total += meets[k, other] * mass[other]
        columns[k, row] = total


@inlined_loop
def _overshoot(old: Array, mass: Array, beyond: float) -> None:
    for k in range(len(mass)):
        if mass[k] < old[k]:
            beyond = min(beyond, mass[k] / (old[k] - mass[k]))
    for k in range(len(mass)):
        mass[k] = max(mass[k] + beyond * (mass[k] - old[k]), 0.0)


@kernel
def sweep_all_pairs(
    similarity: Array, start: Array, meets: Array, step: float, bars: Bars
) -> tuple[Array, float]:
    """Solve each object in turn against all others: the new masses, and the fall in Σ (κ − δ)².

    ``similarity`` is symmetric with a zero diagonal. The objects share one Gram matrix, but for
    their own term, so all pairs cost f operations each where sampled ones cost f². Each moves
    ``step`` times the way to its solution, from 1 to below 2, as far as the simplex allows.
    """
    n_rows, n_sets = start.shape
    mass, width, whole = start.copy(), _padded(n_rows), n_rows - n_rows % LANES
    columns = aligned_zeros((n_sets + 3) * width, mass).reshape(n_sets + 3, width)
    gram, target, work = np.zeros((n_sets, n_sets)), np.zeros(n_sets + 3), workspace(n_sets)
    for row in range(n_rows):
        _set_plausibility(columns, row, mass[row], meets)
        _add_outer(gram, columns, row, 1.0)
    fall = 0.0
    for row in range(n_rows):
        for k in range(0, n_sets, 4):
            s0 = s1 = s2 = s3 = splat(mass, 0)
            for other in range(0, whole, LANES):
                s, at = load(similarity, row * n_rows + other), k * width + other
                s0, s1 = s0 + s * load(columns, at), s1 + s * load(columns, at + width)
                s2 = s2 + s * load(columns, at + 2 * width)
                s3 = s3 + s * load(columns, at + 3 * width)
            for part, total in enumerate((s0, s1, s2, s3)):
                target[k + part] = lane_sum(total)
        for other in range(whole, n_rows):
            for k in range(n_sets):
                target[k] += similarity[row, other] * columns[k, other]
        own = mass[row]
        _add_outer(gram, columns, row, -1.0)
        _bar(target, bars, row, n_rows)
        before = objective(gram, target, own)
        minimize(gram, target, own, work)
        _overshoot(start[row], own, step - 1)
        fall += before - objective(gram, target, own)
        _set_plausibility(columns, row, own, meets)
        _add_outer(gram, columns, row, 1.0)
    return mass, 2 * fall


@inlined_loop
def _gram_of_rows(rows: Array, count: int, gram: Array) -> None:
    width = len(gram)
    for k in range(0, width, 4):
        for column in range(0, width, LANES):
            s0 = s1 = s2 = s3 = splat(rows, 0)
            for at in range(0, count * width, width):
                pack, own = load(rows, at + column), np.uintp(at + k)
                s0, s1 = s0 + pack * rows[own], s1 + pack * rows[own + np.uintp(1)]
                s2 = s2 + pack * rows[own + np.uintp(2)]
                s3 = s3 + pack * rows[own + np.uintp(3)]
            for part, total in enumerate((s0, s1, s2, s3)):
                store(gram, (k + part) * width + column, total)


@kernel
def solve_pairs(
    pairs: Pairs, first: int, start: Array, plausibility: Array, d0: float, vacuous: int, bars: Bars
) -> tuple[Array, Array]:
    """Solve each row against its own partners, whose ``plausibility`` is held fixed.

    Row i is object ``first + i``, and skips itself as a partner. A row with no partner puts its
    mass on the set ``vacuous``. Returns the new masses, and three sums over the pairs: (κ − δ)²
    with the masses ``start``, the same with the new ones, and δ².
    """
    n_rows, n_sets = start.shape
    mass, width, longest = start.astype(np.float64), _padded(n_sets), 0
    for row in range(n_rows):
        longest = max(longest, pairs.starts[row + 1] - pairs.starts[row])
    similarity, residuals = np.zeros(_padded(longest)), aligned_zeros(longest * width, mass)
    gram, zeros, work = np.zeros((width, width)), np.zeros(n_sets), workspace(n_sets)
    partners, last, target = pairs.partners, len(pairs.partners) - 1, np.zeros(n_sets)
    before = after = total = 0.0
    for row in range(n_rows):
        begin, length = pairs.starts[row], pairs.starts[row + 1] - pairs.starts[row]
        for at in range(length):
            similarity[at] = pairs.dissimilarities[np.uintp(begin + at)]
        _to_similarities(similarity, length, d0)
        count = 0
        for at in range(length):
            ahead = partners[np.uintp(min(begin + at + 32, last))] * n_sets
            prefetch(plausibility, ahead)
            prefetch(plausibility, ahead + n_sets - 1)
            partner, s = partners[np.uintp(begin + at)], similarity[at]
            if partner != first + row:
                # Masses sum to 1, so a pair's error is mᵀ(A mⱼ − s), and the problem has no b.
                for k in range(n_sets):
                    residuals[np.uintp(count * width + k)] = plausibility[np.uintp(partner), k] - s
                total += (1 - s) ** 2
                count += 1
        own = mass[row]
        if count == 0:
            own[:] = 0
            own[vacuous] = 1
            continue
        _gram_of_rows(residuals, count, gram)
        before += objective(gram, zeros, own)
        target[:] = 0
        _bar(target, bars, first + row, count)
        minimize(gram, target, own, work)
        after += objective(gram, zeros, own)
    return mass, np.array([before, after, total])


@kernel
def interleaved(own: Pairs, starts: Array, partners: Array, values: Array) -> tuple[Array, ...]:
    """For each row its own pairs, and then those that start at ``starts``."""
    count, to = len(own.partners) + len(partners), 0
    all_partners, all_values = np.empty(count, np.intp), np.empty(count)
    for row in range(len(starts) - 1):
        for at in range(own.starts[row], own.starts[row + 1]):
            all_partners[to], all_values[to] = own.partners[at], own.dissimilarities[at]
            to += 1
        for at in range(starts[row], starts[row + 1]):
            all_partners[to], all_values[to] = partners[at], values[at]
            to += 1
    return own.starts + starts, all_partners, all_values


@kernel
def stress_sums(
    pairs: Pairs, first: int, mass: Array, sets: Array, meets: Array, d0: float
) -> Array:
    """Σ (κ − δ)² and Σ δ², for all the objects' masses on these ``sets``, if it has any column."""
    plausibility, errors, total = np.empty(len(meets)), 0.0, 0.0
    for row in range(len(pairs.starts) - 1):
        own, plausibility[:] = first + row, 0.0
        for k in range(mass.shape[1]):
            if mass[own, k]:
                meeting = meets[sets[own, k] if sets.shape[1] else k]
                for other in range(len(meets)):
                    plausibility[other] += mass[own, k] * meeting[other]
        for at in range(pairs.starts[row], pairs.starts[row + 1]):
            partner, agreement = pairs.partners[at], 0.0
            for k in range(mass.shape[1]):
                agreement += (
                    mass[partner, k] * plausibility[sets[partner, k] if sets.shape[1] else k]
                )
            if partner != own:
                similarity = 2.0 ** ((pairs.dissimilarities[at] / d0) ** 2 * LOG2_AT_D0)
                errors += (similarity - agreement) ** 2
                total += (1 - similarity) ** 2
    return np.array([errors, total])


@kernel
def damped(old: Array, new: Array, step: float) -> Array:
    """Move masses this share of the way to their solutions, as float32."""
    mass = np.empty(new.shape, np.float32)
    for row in range(len(new)):
        total = 0.0
        for k in range(new.shape[1]):
            left = (1 - step) * old[row, k]
            # Traces of old mass would cost the next solve a pivot each.
            mass[row, k] = step * new[row, k] + left if new[row, k] or left > 1e-3 else 0.0
            total += mass[row, k]
        for k in range(new.shape[1]):
            mass[row, k] /= total
    return mass
