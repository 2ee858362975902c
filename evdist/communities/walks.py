"""Steps from objects to their neighbours, and the chance that they stay in the object's cluster.

An object's *state* packs three things into one number, so that a step reads one for each
neighbour, ``table[places]``: its cluster, its chance to stay there, and its *rival*, the cluster
that it most often leaves for. The chance is that of a short random walk, or of a refit.
"""

from typing import Any

import numpy as np

from evdist.compiled.jit import Array, frozen, inlined_loop, kernel
from evdist.graph.kernels import add_up, heaviest, new_tally
from evdist.graph.partitions import of_members, plurality
from evdist.graph.undirected import closeness

# Two labels and a chance fill the 63 bits of a state.
LABEL_BITS, CHANCE_BITS = 24, 15
MOST_CLUSTERS = 2**LABEL_BITS - 2


@inlined_loop
def labels_of(states: Any) -> Any:
    return (states >> (LABEL_BITS + CHANCE_BITS)) - 1


@inlined_loop
def rivals_of(states: Any) -> Any:
    return (states >> CHANCE_BITS & (2**LABEL_BITS - 1)) - 1


@inlined_loop
def stays_of(states: Any) -> Any:
    return (states & (2**CHANCE_BITS - 1)) / (2**CHANCE_BITS - 1)


def averaged(states: Array, groups: Array) -> Array:
    """One state for each of the ``groups``, whose objects are all in one cluster.

    It has their mean chance to stay, and the rival that they most often leave for.
    """
    stays = stays_of(states)
    means = np.bincount(groups, stays) / np.bincount(groups)
    rivals = plurality(groups, rivals_of(states) + 1, 1 - stays + 1e-9) - 1
    return packed(of_members(groups, labels_of(states)), rivals, means)


def voted(weights: Array, table: Array, places: Array) -> Array:
    """For new objects: the cluster that weighs most among their neighbours, or −1."""
    # An object in a cluster of its own leaves it at every step, so its rival is that cluster.
    return step(np.full(len(places), MOST_CLUSTERS), weights, table, places)[1]


def packed(labels: Array, rivals: Array | int, stays: Array | float) -> Array:
    """The states with these clusters, rivals and chances to stay."""
    both = (labels.astype(np.int64) + 1) << LABEL_BITS | rivals + 1
    return both << CHANCE_BITS | np.rint(stays * (2**CHANCE_BITS - 1)).astype(np.int64)


def stepped(states: Array, distances: Array, table: Array, places: Array) -> Array:
    """The objects' states after walks that are one step longer."""
    own = labels_of(states)
    stays, rivals, *_ = step(own, closeness(distances), table, places)
    return packed(own, rivals, stays)


def step(own: Array, weights: Array, table: Array, places: Array) -> tuple[Array, ...]:
    """Lengthen the walks of objects in the clusters ``own`` by a first step to a neighbour.

    The neighbours have these ``weights``, and the states ``table[places]``. Gives the chance to
    stay, the rival or −1, the chance to leave for it, and the chance that this first step stays.
    """
    weights = frozen(weights, np.float32)
    return _walk(frozen(own, np.int64), frozen(table), frozen(places, np.int64), weights)


@kernel
def _walk(own: Array, table: Array, places: Array, weights: Array) -> tuple[Array, ...]:
    """The loop of ``step``: each object's chance to stay in its ``own`` cluster, and its rival.

    Also gives the chance to leave for the rival, and the share of the weight on neighbours in the
    own cluster. A walk that reaches such a neighbour goes on as the neighbour's state says.
    """
    n_rows, n_neighbors = places.shape
    stays, rivals, to_rival = np.zeros(n_rows), np.full(n_rows, -1), np.zeros(n_rows)
    tally, exits = new_tally(n_neighbors), np.empty(n_neighbors, np.int64)
    leaving, inside = np.empty((1, n_neighbors)), np.zeros(n_rows)
    for row in range(n_rows):
        total, count = 0.0, 0
        for k in range(n_neighbors):
            state, weight = table[np.uintp(places[row, k])], weights[row, k]
            label = labels_of(state)
            total += weight
            if label == own[row]:
                stay = stays_of(state)
                stays[row] += weight * stay
                inside[row] += weight
                label, weight = rivals_of(state), weight * (1 - stay)
            exits[count], leaving[0, count] = label, weight
            count += label >= 0 and weight > 0
        if count:
            best = heaviest(tally.labels, tally.totals, add_up(tally, exits[:count], leaving, 0))
            rivals[row], to_rival[row] = tally.labels[best], tally.totals[best] / total
        stays[row] = stays[row] / total if total else 1.0
        inside[row] = inside[row] / total if total else 1.0
    return stays, rivals, to_rival, inside
