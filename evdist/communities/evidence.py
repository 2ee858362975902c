"""Masses from short random walks over the neighbours.

A walk that stays in its object's cluster supports that cluster. One that first leaves it for the
likeliest other cluster, the *rival*, supports the pair, and any other says nothing.

After each step an object's cluster, its rival and its chance to stay are packed into one *state*,
so that a step reads one number for each neighbour.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from evdist.belief import FocalSets, MassBlock
from evdist.blocks import Blocks, gather_rows
from evdist.communities.hierarchy import Hierarchy
from evdist.communities.sparseness import Sparseness
from evdist.compiled.jit import Array, frozen, kernel
from evdist.graph.kernels import add_up, heaviest, new_tally
from evdist.graph.undirected import closeness
from evdist.records import Stored, storable

STEPS = 3
LABEL_BITS, CHANCE_BITS = 24, 15
MOST_CLUSTERS = 2**LABEL_BITS - 2
PAIRS_A_CLUSTER = 16
ENTRIES = 4
# A cluster that keeps this share of its edges is real, however sparse. Noise keeps less.
COHESIVE = 0.8


@storable("GraphClustering.Level")
@dataclass(frozen=True, eq=False, repr=False)
class Level(Stored):
    """One partition of the leaves, and what turns the walks of objects into masses on it.

    Attributes
    ----------
    clusters
        That of each leaf, and then −1 for the leaf −1.
    pairs
        The pairs that have a focal set, in order: those of the clusters that are most tied.
    allowances
        What each cluster's objects may have in excess radius, if it is sparser than most. Then 0.
    """

    clusters: Array
    pairs: Array
    allowances: Array
    sparseness: Sparseness

    @classmethod
    def of(cls, tree: Hierarchy, count: int, excess: Array, sparseness: Sparseness) -> Level:
        """``excess`` is the mean excess radius of each leaf's objects."""
        clusters = tree.clusters(count)
        graph = tree.graph.of_groups(clusters)
        sources = graph.at_edges(np.arange(count))
        order = np.lexsort((-graph.weights, sources))
        strong = order[np.arange(len(order)) - graph.starts[sources] < PAIRS_A_CLUSTER]
        pairs = np.sort(np.column_stack([sources[strong], graph.targets[strong]]), axis=1)
        means = np.bincount(clusters, excess * tree.sizes) / np.bincount(clusters, tree.sizes)
        cohesive = graph.cuts < (1 - COHESIVE) * graph.volumes
        allowances = np.maximum(means - sparseness.reach / 2, 0) * cohesive
        pairs = np.unique(pairs, axis=0) if count > 2 else pairs[:0]
        return cls(np.append(clusters, -1), pairs, np.append(allowances, 0), sparseness)

    @property
    def n_clusters(self) -> int:
        return len(self.allowances) - 1

    @cached_property
    def focal(self) -> FocalSets:
        return FocalSets.with_pairs(self.n_clusters, self.pairs.tolist())

    def states(self, members: Blocks, distances: Blocks, ids: Blocks) -> Blocks:
        """Those of the fitted objects, one step before the end. ``members`` has their leaves."""
        states = members.map(partial(_first_states, self.clusters), width=1).persist()
        for _ in range(STEPS - 1):
            states = states.map(_stepped, distances, *gather_rows(states, ids)).persist()
        return states

    def masses(
        self, distances: Array, table: Array, places: Array, own: Array, strays: Array
    ) -> MassBlock:
        """For objects with the labels ``own``, whose neighbours have the states ``table[places]``."""
        stays, rivals, to_rival = _walked(own, distances, table, places)
        empty = self.sparseness.empty_mass(self.sparseness.excess(distances) - self.allowances[own])
        empty = np.where((strays > 0) | (own < 0), 1, empty)
        count, whole = self.n_clusters, len(self.focal) - 1
        known = np.append(self.pairs @ [count, 1], count**2)
        wanted = np.minimum(own, rivals) * count + np.maximum(own, rivals)
        at = np.searchsorted(known, wanted)
        to_rival = to_rival * (known[at] == wanted)
        stays = np.ones(len(own)) if count == 1 else stays
        walks = np.column_stack([stays, to_rival, np.maximum(1 - stays - to_rival, 0)])
        sets = np.zeros(len(own)), own + 1, np.minimum(1 + count + at, whole), np.full(len(own), whole)
        mass = np.column_stack([empty, walks * (1 - empty[:, None])])
        return MassBlock(mass, np.column_stack(sets).astype(np.int32), own)


def labels_of(states: Array) -> Array:
    return (states >> (LABEL_BITS + CHANCE_BITS)) - 1


def voted(distances: Array, table: Array, places: Array) -> Array:
    """For new objects: the cluster in which most of their walks stay, or −1."""
    return _vote(frozen(table), frozen(places, np.int64), frozen(closeness(distances), np.float32))


def _packed(labels: Array, rivals: Array | int, stays: Array | float) -> Array:
    both = (labels.astype(np.int64) + 1) << LABEL_BITS | rivals + 1
    return both << CHANCE_BITS | np.rint(stays * (2**CHANCE_BITS - 1)).astype(np.int64)


def _first_states(clusters: Array, members: Array) -> Array:
    return _packed(clusters.take(members[:, 0]), -1, 1.0)


def _stepped(states: Array, distances: Array, table: Array, places: Array) -> Array:
    stays, rivals, _ = _walked(labels_of(states), distances, table, places)
    return _packed(labels_of(states), rivals, stays)


def _walked(own: Array, distances: Array, table: Array, places: Array) -> tuple[Array, ...]:
    weights = frozen(closeness(distances), np.float32)
    return _walk(frozen(own, np.int64), frozen(table), frozen(places, np.int64), weights)


@kernel
def _walk(own: Array, table: Array, places: Array, weights: Array) -> tuple[Array, ...]:
    """One step more: the chance to stay, the rival or −1, and the chance to leave for it."""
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
                label, weight = (state >> CHANCE_BITS & (2**LABEL_BITS - 1)) - 1, weight * (1 - stay)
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
