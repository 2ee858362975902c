"""Votes of an object's neighbours for their labels, and a sweep that follows them."""

from typing import NamedTuple

import numpy as np

from evdist.blocks import uniform_at
from evdist.compiled.jit import Array, inlined, kernel


class Tally(NamedTuple):
    """Room for the distinct labels of one object's neighbours. Labels may be any in number."""

    labels: Array
    totals: Array
    entries: Array  # for each neighbour, the position of its label
    slots: Array  # an open hash table of those positions, all −1 between uses
    used: Array


@inlined
def new_tally(n_neighbors: int) -> Tally:
    """An empty ``Tally``, in which ``add_up`` can total the votes of so many neighbours."""
    n_slots = 4
    while n_slots < 4 * n_neighbors:
        n_slots *= 2
    room = np.empty((3, n_neighbors), np.int64)
    return Tally(room[0], np.empty(n_neighbors), room[1], np.full(n_slots, -1), room[2])


@inlined
def add_up(tally: Tally, labels: Array, weights: Array, row: int) -> int:
    """Total ``weights[row]`` by the neighbours' ``labels``. Returns how many labels are distinct.

    Those are written to ``tally.labels`` in order of appearance, and their sums to
    ``tally.totals``.
    """
    found, totals, entries, slots, used = tally
    count, last = 0, len(slots) - 1
    for k in range(len(labels)):
        # Fibonacci hashing: 40503 is 2¹⁶ over the golden ratio.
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
def heaviest(found: Array, totals: Array, count: int) -> int:
    """The position of the largest of ``totals[:count]``, which belong to the labels ``found``.

    Ties go to the lowest label, or to the first if all the totals are 0.
    """
    best = 0
    for entry in range(1, count):
        tied = totals[entry] == totals[best] > 0 and found[entry] < found[best]
        if totals[entry] > totals[best] or tied:
            best = entry
    return best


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

    ``own`` are the labels of a block whose first id is ``start``, and ``ids`` and ``weights`` its
    (n, K) neighbours. Those in this block count with their newest labels, and the others with
    ``table[places]``. A move to a higher label is made with the chance ``upward``.

    Returns the new labels, how many objects moved or had a chance to, and the *discord* before the
    sweep: the weight of the neighbours whose label differed.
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

    tally, labels, n_moves = new_tally(n_neighbors), np.empty(n_neighbors, np.int64), 0
    found, totals = tally.labels, tally.totals
    for row in order[:n_unsettled]:
        for k in range(n_neighbors):
            inside = np.uintp(ids[row, k] - start)
            labels[k] = new[inside] if inside < np.uintp(n_rows) else table[places[row, k]]
        count = add_up(tally, labels, weights, row)
        best = heaviest(found, totals, count)
        for entry in range(count):
            if found[entry] == new[row] and totals[entry] == totals[best]:
                best = entry
        if found[best] < new[row] or (found[best] > new[row] and upward):
            n_moves += 1
            if found[best] < new[row] or uniform_at(seed, 2 * (start + row) + 1) < upward:
                new[row] = found[best]
    return new, n_moves, discord
