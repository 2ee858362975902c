"""One step of the labels along the edges of a block.

An object's *state* is a row of its likeliest classes, and then of their shares, which fall along
the row. What the shares lack of 1 is ignorance. So a step costs the same for any number of classes.
"""

from typing import Any

import numpy as np
import scipy.sparse

from evdist.belief import MassBlock
from evdist.compiled.jit import Array, frozen, inlined_loop, kernel
from evdist.compiled.packs import prefetch
from evdist.graph.adjacency import Adjacency

# The classes in a state. With their shares and a radius, a node takes 15 float32: one cache line.
MOST_ENTRIES = 7
# A step prefetches the target this many edges ahead, about a node's worth, to hide the wait for it.
AHEAD = 24
# A class that an object's label allows keeps this share, whatever its neighbours say.
LEAST_SHARE = 1e-6
# A sum of float32 shares may miss 1 by ROUNDING. A NEGLIGIBLE share takes no entry of a state.
ROUNDING, NEGLIGIBLE = 1e-6, 1e-9


def states_of(classes: Array, shares: Array) -> Array:
    """Pack each row's likeliest ``classes`` and their ``shares`` into a state. −1 is padding."""
    order = np.argsort(-shares, axis=1, kind="stable")[:, :MOST_ENTRIES]
    parts = [np.take_along_axis(own, order, 1) for own in (classes.clip(0), shares)]
    return np.hstack(parts, dtype=np.float32)


def shares_of(states: Array) -> Array:
    return states[:, states.shape[1] // 2 :]


def masses(n_classes: int, states: Array, trust: Array | float = 1.0) -> MassBlock:
    """Each class gets its share times ``trust`` as its mass, and the whole frame Ω the rest."""
    shares = shares_of(states).astype(float)
    total = shares.sum(axis=1, keepdims=True)
    rest = np.where(total < 1 - ROUNDING, 1 - total, 0)
    shares *= trust / (total + rest)
    sets = np.column_stack([states[:, : shares.shape[1]], np.full(len(states), n_classes)])
    return MassBlock(np.hstack([shares, 1 - trust * (1 - rest)]), sets.astype(np.int32))


def stepped(graph: Adjacency, votes: scipy.sparse.csr_array, table: Array) -> Array:
    """Each node's next state: the weighted mean of ``table[graph.targets]``, under its ``votes``.

    ``votes`` has what each node's own label gives to each class, and a row's sum is its trust. As
    far as a label is trusted, it keeps the classes that it allows, in proportion to its votes and
    to that mean. So a sure label stays, and the neighbours choose within a set of classes.
    """
    starts, classes = frozen(votes.indptr, np.int64), frozen(votes.indices, np.int64)
    given = starts, classes, frozen(votes.data, float)
    return _step(Adjacency.of(*graph), *given, votes.shape[1], frozen(table, np.float32))


@kernel
def _step(
    graph: Adjacency, firsts: Array, allowed: Array, votes: Array, n_classes: int, table: Array
) -> Array:
    """Each node's next state: the weighted mean of its targets' in ``table``, under its own label.

    This is the kernel of ``stepped``. ``firsts``, ``allowed`` and ``votes`` are a CSR matrix of the
    labels: row i votes for the classes ``allowed[firsts[i]:firsts[i + 1]]``.
    """
    starts, targets, weights, _ = graph
    n_entries = table.shape[1] // 2
    states = np.zeros((len(starts) - 1, table.shape[1]), np.float32)
    totals, met = np.zeros(n_classes), np.empty(n_classes + 1, np.uint32)
    for row in range(len(states)):
        # Sum the neighbours' shares in totals, and list in met the classes that have any.
        volume, count = 0.0, 0
        for edge in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            target, weight = np.uintp(targets[edge]), np.float64(weights[edge])
            ahead = np.intp(targets[min(int(edge) + AHEAD, len(targets) - 1)]) * 2 * n_entries
            prefetch(table, ahead)
            prefetch(table, ahead + 2 * n_entries - 1)
            volume += weight
            for entry in range(n_entries):
                share = weight * table[target, n_entries + entry]
                if share == 0:
                    break
                label = np.uint32(table[target, entry])
                met[count] = label
                count += totals[label] == 0
                totals[label] += share
        volume = volume if volume > 0 else 1.0

        # The label's trust goes to its classes by votes × totals, which agreed normalises. The
        # rest follows the neighbours alone. totals is left all 0 for the next row.
        trust = agreed = 0.0
        for at in range(firsts[row], firsts[row + 1]):
            trust += votes[at]
            agreed += votes[at] * (totals[allowed[at]] + LEAST_SHARE * volume)
        kept = max(1 - trust, 0.0) / volume
        for at in range(firsts[row], firsts[row + 1]):
            label = np.uint32(allowed[at])
            own = min(trust, 1.0) * votes[at] * (totals[label] + LEAST_SHARE * volume) / agreed
            _insert(states[row], label, own + kept * totals[label])
            totals[label] = 0
        for label in met[:count]:
            _insert(states[row], label, kept * totals[label])
            totals[label] = 0
    return states


@inlined_loop
def _insert(state: Array, label: Any, share: float) -> None:
    """Put a class in its place among a state's falling shares, which drops the last of them."""
    n_entries = len(state) // 2
    at = n_entries - 1
    if share > max(state[n_entries + at], NEGLIGIBLE):
        while at and share > state[n_entries + at - 1]:
            state[at], state[n_entries + at] = state[at - 1], state[n_entries + at - 1]
            at -= 1
        state[at], state[n_entries + at] = label, share


class WalkWithin:
    """One step of each class's random walks, which keep to the nodes that list that class.

    ``step`` is the matrix of transitions, and ``classes`` has a row for each node, padded with −1.
    ``self @ visits`` is ``step @ visits``, for visits that are laid out like ``classes``.
    """

    def __init__(self, step: scipy.sparse.csr_array, classes: Array) -> None:
        self._edges = frozen(step.indptr, np.int64), frozen(step.indices, np.uint32)
        self._weights = frozen(step.data, float)
        self._slots = frozen(_matching_slots(*self._edges, frozen(classes)))

    def __matmul__(self, visits: Array) -> Array:
        padded = frozen(np.column_stack([visits, np.zeros(len(visits))]))
        return _sum_visits(*self._edges, self._weights, self._slots, padded)


@kernel
def _matching_slots(starts: Array, targets: Array, classes: Array) -> Array:
    """For each edge and each class that its source lists, that class's column in its target's row.

    ``starts`` and ``targets`` are a CSR graph, and ``classes`` has a row for each node, padded with
    −1. Where the target lacks the class, the result is the width of ``classes``.
    """
    width = classes.shape[1]
    slots = np.full((len(targets), width), width, np.uint8)
    slot_of = np.full(classes.max() + 1, -1)
    for row in range(len(classes)):
        own = classes[row][classes[row] >= 0]
        slot_of[own] = np.arange(len(own))
        for edge in range(starts[row], starts[row + 1]):
            for slot, label in enumerate(classes[targets[edge]]):
                if label >= 0 and slot_of[label] >= 0:
                    slots[edge, slot_of[label]] = slot
        slot_of[own] = -1
    return slots


@kernel
def _sum_visits(
    starts: Array, targets: Array, weights: Array, slots: Array, visits: Array
) -> Array:
    """For each node and each of its classes, the weighted sum of its targets' visits.

    ``starts``, ``targets`` and ``weights`` are a CSR graph. ``slots`` has each class's column in
    the target's row of ``visits``, whose last column is zeros, for a class that it lacks.
    """
    found = np.zeros((len(visits), slots.shape[1]))
    for row in range(len(found)):
        for edge in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            target, weight = targets[edge], weights[edge]
            for slot in range(slots.shape[1]):
                found[row, slot] += weight * visits[target, slots[edge, slot]]
    return found
