"""Pooling the evidence of neighbours that each support one class.

A neighbour that gives the mass s to its class and the rest to Ω has the *weight* −log(1 − s).
Dempster's rule adds weights: with W the total for a class, m({class}) ∝ exp(W) − 1 and m(Ω) ∝ 1.
Working from the largest W down, nothing overflows or underflows for any number of neighbours.
"""

from typing import NamedTuple

import numpy as np

from evdist.blocks.sampling import uniform_at
from evdist.compiled.jit import Array, inlined, kernel


class Tally(NamedTuple):
    """Room for the distinct labels of one object's neighbours. Labels may be any in number."""

    labels: Array
    totals: Array
    entries: Array  # for each neighbour, the position of its label
    slots: Array  # an open hash table of those positions, all −1 between uses
    used: Array


@inlined
def _new_tally(n_neighbors: int) -> Tally:
    n_slots = 4
    while n_slots < 4 * n_neighbors:
        n_slots *= 2
    labels, entries, used = np.empty((3, n_neighbors), np.int64)
    return Tally(labels, np.empty(n_neighbors), entries, np.full(n_slots, -1), used)


@inlined
def _add_up(tally: Tally, labels: Array, weights: Array, row: int) -> int:
    """Total a row's weights by label, in order of appearance. Returns how many labels there are."""
    found, totals, entries, slots, used = tally
    count, last = 0, len(slots) - 1
    for k in range(len(labels)):
        slot = (labels[k] * 40503 >> 4) & last
        while slots[slot] >= 0 and found[slots[slot]] != labels[k]:
            slot = (slot + 1) & last
        if slots[slot] < 0:
            slots[slot], found[count], totals[count], used[count] = count, labels[k], 0.0, slot
            count += 1
        entries[k] = slots[slot]
        totals[slots[slot]] += weights[row, k]
    for entry in range(count):
        slots[used[entry]] = -1
    return count


@inlined
def _heaviest(found: Array, totals: Array, count: int) -> int:
    """The position of the largest total: the lowest label's on a tie, or the nearest's at zero."""
    best = 0
    for entry in range(1, count):
        tied = totals[entry] == totals[best] > 0 and found[entry] < found[best]
        if totals[entry] > totals[best] or tied:
            best = entry
    return best


@kernel
def pool(weights: Array, table: Array, places: Array, whole: int) -> tuple[Array, Array, Array]:
    """Masses by entries, their sets, and the best set, where ``table[places]`` are the sets
    that the neighbours support and ``whole`` is Ω. Entries beyond the widest row are cut off.
    """
    n_rows, n_neighbors = weights.shape
    tally, labels = _new_tally(n_neighbors), np.empty(n_neighbors, np.int64)
    found, totals = tally.labels, tally.totals
    # By columns, so that those that no row needs are never touched.
    mass = np.empty((min(n_neighbors, whole) + 1, n_rows))
    sets, best, width = np.empty(mass.shape, np.int32), np.empty(n_rows, np.int64), 1
    for row in range(n_rows):
        for k in range(n_neighbors):
            labels[k] = table[places[row, k]]
        count = _add_up(tally, labels, weights, row)
        while width <= count:
            for other in range(n_rows):
                mass[width, other], sets[width, other] = 0.0, whole
            width += 1
        leader = _heaviest(found, totals, count)
        best[row], sets[0, row] = found[leader], whole
        mass[0, row] = total = np.exp(-totals[leader])
        for entry in range(count):
            share = -np.exp(totals[entry] - totals[leader]) * np.expm1(-totals[entry])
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
    tally, slopes = _new_tally(n_neighbors), np.empty(weights.shape)
    found, totals, entries = tally.labels, tally.totals, tally.entries
    labels, gaps, error = np.empty(n_neighbors, np.int64), np.empty(n_neighbors), 0.0
    for row in range(n_rows):
        for k in range(n_neighbors):
            labels[k] = classes[row, k]
        count = _add_up(tally, labels, weights, row)
        largest = totals[_heaviest(found, totals, count)]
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


@kernel
def sweep(
    own: Array,
    start: int,
    ids: Array,
    weights: Array,
    table: Array,
    places: Array,
    seed: int,
    upward: float,
) -> tuple[Array, int, float]:
    """Give objects, in random order, the label that weighs most among their neighbours.

    Neighbours in this block, whose first id is ``start``, count with their newest labels, and the
    others with ``table[places]``. A move to a higher label is made with the chance ``upward``.
    Returns the new labels, how many objects moved or had a chance to, and the *discord* before
    the sweep: the weight of the neighbours whose label differed.
    """
    n_rows, n_neighbors = ids.shape
    new, order, n_unsettled = own.copy(), np.empty(n_rows, np.int64), 0
    discord = 0.0
    for row in range(n_rows):
        differences = 0
        for k in range(n_neighbors):
            differences |= table[np.uintp(places[row, k])] ^ own[row]
        if differences:
            for k in range(n_neighbors):
                discord += weights[row, k] * (table[np.uintp(places[row, k])] != own[row])
            at = int(uniform_at(seed, 2 * (start + row)) * (n_unsettled + 1))
            order[n_unsettled] = order[at]
            order[at] = row
            n_unsettled += 1

    tally, labels, n_moves = _new_tally(n_neighbors), np.empty(n_neighbors, np.int64), 0
    found, totals = tally.labels, tally.totals
    for row in order[:n_unsettled]:
        for k in range(n_neighbors):
            inside = np.uintp(ids[row, k] - start)
            labels[k] = new[inside] if inside < np.uintp(n_rows) else table[places[row, k]]
        count = _add_up(tally, labels, weights, row)
        best = _heaviest(found, totals, count)
        for entry in range(count):
            if found[entry] == new[row] and totals[entry] == totals[best]:
                best = entry
        if found[best] < new[row] or (found[best] > new[row] and upward):
            n_moves += 1
            if found[best] < new[row] or uniform_at(seed, 2 * (start + row) + 1) < upward:
                new[row] = found[best]
    return new, n_moves, discord
