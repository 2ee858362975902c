"""The masses of fitted objects and of new ones, at one level of the tree."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse

from evdist.belief import FocalSets, MassBlock
from evdist.blocks import Blocks, Kept, as_lazy_as, draw_sample, gather_rows, with_blocks_kept
from evdist.blocks.few import look_up_rows, rows_at
from evdist.communities import walks
from evdist.communities.hierarchy import Hierarchy
from evdist.communities.sparseness import SAMPLE_ROWS, Sparseness
from evdist.compiled.jit import Array
from evdist.graph.adjacency import Adjacency
from evdist.graph.undirected import closeness
from evdist.neighbors.edges import is_fitted_object
from evdist.records import Stored, storable

# The mass on a cluster is the chance that all of these walks stay in it.
WALKS, STEPS = 3, 3
PAIRS_A_CLUSTER = 16
ENTRIES = 4  # ∅, the cluster, a pair and Ω
# A cluster that keeps this share of its edges is real, however sparse. Noise keeps less.
COHESIVE = 0.8


@storable("GraphClustering.Level")
@dataclass(frozen=True, eq=False, repr=False)
class Level(Stored):
    """One partition of the leaves, and what turns the walks of objects into masses on it.

    Attributes
    ----------
    clusters
        The cluster of each leaf. A last entry, −1, is for the objects that are in no leaf.
    pairs
        The pairs that have a focal set, in order: those of the clusters that are most tied.
    allowances
        For each cluster, what is taken off its objects' excess radius, so that those of a sparse
        but cohesive cluster are no outliers. A last entry, 0, is for the label −1.
    """

    clusters: Array
    pairs: Array
    allowances: Array
    sparseness: Sparseness

    @classmethod
    def of(cls, tree: Hierarchy, count: int, excess: Array, sparseness: Sparseness) -> Level:
        """``excess`` is the mean excess radius of each leaf's objects."""
        clusters = tree.clusters(count)
        means = np.bincount(clusters, excess * tree.sizes) / np.bincount(clusters, tree.sizes)
        return cls._on(clusters, tree.graph.of_groups(clusters), means, sparseness)

    @classmethod
    def of_labels(cls, labels: Blocks, count: int, distances: Blocks, ids: Blocks) -> Level:
        """For clusters that come from no tree, and are thus their own leaves. One pass."""
        sparseness = Sparseness.of(draw_sample(distances, None, SAMPLE_ROWS, 0).values)
        parts = distances.map(partial(_ties, count, sparseness), labels, *gather_rows(labels, ids))
        ties, excess, sizes = replace(parts, known_lengths=None).reduce(tuple)
        ties, names = (ties + ties.T).tocoo(), np.arange(count)
        graph = Adjacency.of_edges(ties.row, ties.col, ties.data, names, ties.sum(axis=1))
        return cls._on(names, graph, excess / sizes, sparseness)

    @classmethod
    def _on(cls, clusters: Array, graph: Adjacency, means: Array, sparseness: Sparseness) -> Level:
        """``graph`` is that of the clusters, and ``means`` are their excess radii."""
        count = graph.n_nodes
        sources = graph.at_edges(np.arange(count))
        order = np.lexsort((-graph.weights, sources))
        strong = order[np.arange(len(order)) - graph.starts[sources] < PAIRS_A_CLUSTER]
        pairs = np.sort(np.column_stack([sources[strong], graph.targets[strong]]), axis=1)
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

    def masses(
        self, distances: Array, table: Array, places: Array, own: Array, strays: Array
    ) -> MassBlock:
        """For objects with the labels ``own``, whose neighbours have the states ``table[places]``.

        Walks that stay support the cluster. Those that leave for the rival support the pair, and
        the others say nothing. So no cluster is more plausible than the object's own.
        """
        count, (stays, rivals, to_rival) = (
            self.n_clusters,
            walks.step(own, distances, table, places),
        )
        listed = np.append(self.pairs @ [count, 1], count**2)
        wanted = np.minimum(own, rivals) * count + np.maximum(own, rivals)
        at = np.searchsorted(listed, wanted)
        on_pair = np.minimum(to_rival / np.maximum(1 - stays, 1e-12), 1) * (listed[at] == wanted)
        leaving = 1 - stays ** (WALKS * (count > 1))
        shares = np.column_stack([1 - leaving, leaving * on_pair, leaving * (1 - on_pair)])

        empty = self.sparseness.empty_mass(self.sparseness.excess(distances) - self.allowances[own])
        empty = np.where((strays > 0) | (own < 0), 1, empty)
        whole = count + len(self.pairs) + (count > 1)
        sets = np.broadcast_arrays(0, own + 1, np.minimum(1 + count + at, whole), whole)
        mass = np.column_stack([empty, shares * (1 - empty[:, None])])
        return MassBlock(mass, np.column_stack(sets).astype(np.int32), own)


@storable("GraphClustering.Objects")
@dataclass(frozen=True, eq=False, repr=False)
class FittedObjects(Stored):
    """A row for each distinct object: its neighbours, its leaf and whether it is a stray.

    ``states`` are those of its walks at the ``level``, one step before their end.
    """

    distances: Blocks
    ids: Blocks
    members: Blocks
    level: Level
    states: Blocks

    @classmethod
    def at(cls, level: Level, distances: Blocks, ids: Blocks, members: Blocks) -> FittedObjects:
        states = (
            members.align(ids.lengths)
            .map(partial(_first_states, level.clusters), width=1)
            .persist()
        )
        for _ in range(STEPS - 1):
            states = states.map(walks.stepped, distances, *gather_rows(states, ids)).persist()
        return cls(distances, ids, members, level, Kept.of(as_lazy_as(states, ids)))

    def masses(self, places: Blocks | None) -> Blocks:
        """The masses of these objects, or with ``places`` those of every row of the fit."""
        own = (part.align(self.ids.lengths) for part in (self.states, self.members))
        rows = self.distances, self.ids, *own
        distances, ids, *rest = rows if places is None else (rows_at(own, places) for own in rows)
        found = distances.map(
            partial(_of_fitted, self.level), *gather_rows(self.states, ids), *rest
        )
        return as_lazy_as(found, ids)

    def masses_near(self, distances: Blocks, ids: Blocks) -> Blocks:
        """The masses of new objects with these neighbours."""
        nearest = rows_at(self.members, ids.map(partial(np.take, indices=0, axis=1), width=1))
        of_new = partial(_of_new, self.level, self.ids.width)
        return distances.map(of_new, *look_up_rows(self.states, ids), nearest)

    def _to_store(self) -> dict[str, Any]:
        return with_blocks_kept(super()._to_store())


def _ties(
    count: int, sparseness: Sparseness, distances: Array, own: Array, table: Array, places: Array
) -> tuple[Any, Array, Array]:
    """The weight between each two clusters, and each one's excess radius and size in this block."""
    others, owners = table.take(places), np.broadcast_to(own[:, None], places.shape)
    weights, apart = closeness(distances) * (others >= 0) * (owners >= 0), others != owners
    apart &= weights > 0
    ties = scipy.sparse.csr_array((weights[apart], (owners[apart], others[apart])), (count, count))
    inner = weights.sum(axis=1, where=~apart)
    inner, excess, sizes = (
        np.bincount(own + 1, values, count + 1)[1:]
        for values in (inner, sparseness.excess(distances), None)
    )
    return ties + scipy.sparse.diags_array(inner), excess, sizes


def _first_states(clusters: Array, members: Array) -> Array:
    return walks.packed(clusters.take(members[:, 0]), -1, 1.0)


def _of_fitted(
    level: Level, distances: Array, table: Array, places: Array, states: Array, members: Array
) -> MassBlock:
    return level.masses(distances, table, places, walks.labels_of(states), members[:, 1])


def _of_new(
    level: Level, width: int, distances: Array, table: Array, places: Array, nearest: Array
) -> MassBlock:
    """A new object at distance 0 from a fitted one, to rounding, is taken to be that one."""
    same = is_fitted_object(distances)
    own = walks.labels_of(table.take(places[:, 0]))
    distances = np.pad(distances, [(0, 0), (0, 1)], constant_values=np.inf)
    columns = same[:, None] + np.arange(min(width, places.shape[1]))
    distances = np.take_along_axis(distances, columns, 1)
    places = np.take_along_axis(places, np.minimum(columns, places.shape[1] - 1), 1)
    own = np.where(same, own, walks.voted(distances, table, places))
    # A new object is a stray if its nearest neighbour is one.
    return level.masses(distances, table, places, own, nearest[:, 1])
