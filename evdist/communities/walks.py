"""Short random walks over the neighbours, until they leave their object's cluster.

An object's *rival* is the cluster that its walks most often leave for. After each step, its
cluster, its rival and its chance to stay are packed into one *state*, so that the next step reads
one number for each neighbour: ``table[places]``.
"""

import numpy as np

from evdist.compiled.jit import Array, frozen, kernel
from evdist.graph.kernels import add_up, heaviest, new_tally
from evdist.graph.undirected import closeness

LABEL_BITS, CHANCE_BITS = 24, 15
MOST_CLUSTERS = 2**LABEL_BITS - 2


def labels_of(states: Array) -> Array:
    return (states >> (LABEL_BITS + CHANCE_BITS)) - 1


def voted(distances: Array, table: Array, places: Array) -> Array:
    """For new objects: the cluster in which most of their walks stay, or −1."""
    return _vote(frozen(table), frozen(places, np.int64), frozen(closeness(distances), np.float32))


def packed(labels: Array, rivals: Array | int, stays: Array | float) -> Array:
    both = (labels.astype(np.int64) + 1) << LABEL_BITS | rivals + 1
    return both << CHANCE_BITS | np.rint(stays * (2**CHANCE_BITS - 1)).astype(np.int64)


def stepped(states: Array, distances: Array, table: Array, places: Array) -> Array:
    own = labels_of(states)
    stays, rivals, _ = step(own, distances, table, places)
    return packed(own, rivals, stays)


def step(own: Array, distances: Array, table: Array, places: Array) -> tuple[Array, ...]:
    """One step more: the chance to stay, the rival or −1, and the chance to leave for it."""
    weights = frozen(closeness(distances), np.float32)
    return _walk(frozen(own, np.int64), frozen(table), frozen(places, np.int64), weights)


@kernel
def _walk(own: Array, table: Array, places: Array, weights: Array) -> tuple[Array, ...]:
    n_rows, n_neighbors = places.shape
    stays, rivals, to_rival = np.zeros(n_rows), np.full(n_rows, -1), np.zeros(n_rows)
    tally, exits = new_tally(n_neighbors), np.empty(n_neighbors, np.int64)
    leaving = np.empty((1, n_neighbors))
    for row in range(n_rows):
        total, count = 0.0, 0
        for k in range(n_neighbors):
            state, weight = table[np.uintp(places[row, k])], weights[row, k]
            label = (state >> (LABEL_BITS + CHANCE_BITS)) - 1
            total += weight
            if label == own[row]:
                stay = (state & (2**CHANCE_BITS - 1)) / (2**CHANCE_BITS - 1)
                stays[row] += weight * stay
                label, weight = (
                    (state >> CHANCE_BITS & (2**LABEL_BITS - 1)) - 1,
                    weight * (1 - stay),
                )
            exits[count], leaving[0, count] = label, weight
            count += label >= 0 and weight > 0
        if count:
            best = heaviest(tally.labels, tally.totals, add_up(tally, exits[:count], leaving, 0))
            rivals[row], to_rival[row] = tally.labels[best], tally.totals[best] / total
        stays[row] = stays[row] / total if total else 1.0
    return stays, rivals, to_rival


@kernel
def _vote(table: Array, places: Array, weights: Array) -> Array:
    n_rows, n_neighbors = places.shape
    found, tally = np.full(n_rows, -1), new_tally(n_neighbors)
    labels, staying = np.empty(n_neighbors, np.int64), np.empty((1, n_neighbors))
    for row in range(n_rows):
        count = 0
        for k in range(n_neighbors):
            state = table[np.uintp(places[row, k])]
            labels[count] = (state >> (LABEL_BITS + CHANCE_BITS)) - 1
            staying[0, count] = weights[row, k] * (state & (2**CHANCE_BITS - 1))
            count += labels[count] >= 0 and weights[row, k] > 0
        if count:
            best = heaviest(tally.labels, tally.totals, add_up(tally, labels[:count], staying, 0))
            found[row] = tally.labels[best]
    return found
