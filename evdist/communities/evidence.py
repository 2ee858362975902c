"""The masses of fitted objects and of new ones, at one level of the tree."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse
from scipy.special import ndtr

from evdist.belief import FocalSets, MassBlock
from evdist.blocks import Blocks, Kept, StoredWithBlocks, as_lazy_as, gather_rows, some_rows
from evdist.blocks.few import look_up_rows, rows_at
from evdist.communities import walks
from evdist.communities.driver import NEIGHBORS, Found, Lists
from evdist.communities.hierarchy import Hierarchy
from evdist.communities.sparseness import SAMPLE_ROWS, Sparseness
from evdist.compiled.jit import Array
from evdist.graph.adjacency import Adjacency
from evdist.graph.undirected import closeness
from evdist.neighbors.edges import is_fitted_object
from evdist.records import Stored, storable

# The mass on a cluster is the chance that this many walks, of STEPS each, all stay in it. An object
# is then sure if about four walks in five do.
WALKS, STEPS = 3, 3
# With refits, that mass is the chance that this many refits all keep the object in its cluster. It
# is then sure if about four refits in five do.
DRAWS = 3
# After a fit on a sample, an object's masses come from this many nearest centres of groups: its
# own, and the few around it, among which a border shows.
CENTERS = 4
# Only the pairs of a cluster with those most tied to it have focal sets, so that these are few.
# The number is a judgement. The mass of any other pair goes to Ω.
PAIRS_A_CLUSTER = 16
ENTRIES = 4  # ∅, the cluster, a pair and Ω
# A cluster that keeps this share of its edges is real, however sparse. Noise keeps less.
COHESIVE = 0.8
# A neighbour whose walks never stay still has a vote, which is negligible beside any other.
LEAST_VOTE = 1e-12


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
    by_refits
        Whether the states of objects are those of refits, and not of walks.
    """

    clusters: Array
    pairs: Array
    allowances: Array
    sparseness: Sparseness
    by_refits: bool = False

    @classmethod
    def of(cls, tree: Hierarchy, count: int, excess: Array, sparseness: Sparseness) -> Level:
        """The level of the tree that has ``count`` clusters.

        ``excess`` is the mean excess radius of each leaf's objects: see ``Sparseness.excess``.
        """
        clusters = tree.clusters(count)
        means = np.bincount(clusters, excess * tree.sizes) / np.bincount(clusters, tree.sizes)
        return cls._of_clusters(clusters, tree.graph.of_groups(clusters), means, sparseness)

    @classmethod
    def of_labels(cls, labels: Blocks, count: int, lists: Lists, sparseness: Sparseness) -> Level:
        """The level for ``count`` clusters that come from no tree, and are their own leaves.

        It takes one pass over the objects' ``labels`` and their ``lists`` of neighbours.
        """
        others = gather_rows(labels, lists.ids)
        parts = lists.distances.map(partial(_sum_ties, count, sparseness), labels, *others)
        ties, excess, sizes = replace(parts, known_lengths=None).reduce(tuple)
        ties, names = (ties + ties.T).tocoo(), np.arange(count)
        graph = Adjacency.of_edges(ties.row, ties.col, ties.data, names, ties.sum(axis=1))
        return cls._of_clusters(names, graph, excess / sizes, sparseness)

    @classmethod
    def _of_clusters(
        cls, clusters: Array, graph: Adjacency, means: Array, sparseness: Sparseness
    ) -> Level:
        """The level in which each leaf is in these ``clusters``, with its pairs and allowances.

        ``graph`` has a node for each cluster, and ``means`` each one's mean excess radius.
        """
        count = graph.n_nodes
        sources = graph.at_edges(np.arange(count))
        order = np.lexsort((-graph.weights, sources))
        strong = order[np.arange(len(order)) - graph.starts[sources] < PAIRS_A_CLUSTER]
        pairs = np.sort(np.column_stack([sources[strong], graph.targets[strong]]), axis=1)
        cohesive = graph.cuts < (1 - COHESIVE) * graph.volumes
        allowances = sparseness.allowances(means) * cohesive
        pairs = np.unique(pairs, axis=0) if count > 2 else pairs[:0]
        return cls(np.append(clusters, -1), pairs, np.append(allowances, 0), sparseness)

    def grown(self, excess: Array, rivals: Array) -> Level:
        """A copy with one more leaf, which is a cluster, for each mean radius in ``excess``.

        Each gets a focal pair with the existing cluster that ``rivals`` has for it.
        """
        new = self.n_clusters + np.arange(len(excess))
        pairs = np.unique(np.vstack([self.pairs, np.column_stack([rivals, new])]), axis=0)
        return replace(
            self,
            clusters=np.insert(self.clusters, -1, new),
            pairs=pairs if new[-1] > 1 else pairs[:0],
            allowances=np.insert(self.allowances, -1, self.sparseness.allowances(excess)),
        )

    @property
    def n_clusters(self) -> int:
        return len(self.allowances) - 1

    @cached_property
    def focal(self) -> FocalSets:
        return FocalSets.with_pairs(self.n_clusters, self.pairs.tolist())

    def empty_mass(self, excess: Array, own: Array, strays: Array) -> Array:
        """The mass on ∅ of objects with this excess radius and the labels ``own``.

        It is 1 for an object with no cluster, or that ``strays`` marks as in too small a group.
        """
        empty = self.sparseness.empty_mass(excess - self.allowances[own])
        return np.where((strays > 0) | (own < 0), 1, empty)

    def masses(
        self, weights: Array, table: Array, places: Array, own: Array, empty: Array
    ) -> MassBlock:
        """Masses of objects with the labels ``own``, from their neighbours' ``table[places]``.

        The chance to stay in the cluster supports it. The chance to leave for the rival supports
        their pair, and the rest goes to Ω. So no cluster is more plausible than the object's own.

        ``table[places]`` holds states, as ``walks.py`` packs them, and ``weights`` what each
        neighbour counts. ``empty`` is each object's mass on ∅, and the other masses share the rest.
        """
        count = self.n_clusters
        stays, rivals, to_rival, inside = walks.step(own, weights, table, places)
        if self.by_refits:
            # A refit keeps an object if it keeps the neighbours in its cluster, and if those still
            # outweigh all others in another sample. A lead among n has a deviation of up to 1 / √n.
            lead = ndtr((2 * stays - 1) * np.sqrt(np.maximum(weights.sum(axis=1), 1)))
            belief = (lead * np.minimum(stays / np.maximum(inside, 1e-12), 1)) ** DRAWS
        else:
            belief = stays**WALKS
        leaving = (1 - belief) * (count > 1)

        listed = np.append(self.pairs @ [count, 1], count**2)
        wanted = np.minimum(own, rivals) * count + np.maximum(own, rivals)
        at = np.searchsorted(listed, wanted)
        on_pair = np.minimum(to_rival / np.maximum(1 - stays, 1e-12), 1) * (listed[at] == wanted)
        shares = np.column_stack([1 - leaving, leaving * on_pair, leaving * (1 - on_pair)])
        whole = count + len(self.pairs) + (count > 1)
        sets = np.broadcast_arrays(0, own + 1, np.minimum(1 + count + at, whole), whole)
        mass = np.column_stack([empty, shares * (1 - empty[:, None])])
        return MassBlock(mass, np.column_stack(sets).astype(np.int32), own)


@storable("GraphClustering.Objects")
@dataclass(frozen=True, eq=False, repr=False)
class FittedObjects(StoredWithBlocks):
    """A row for each distinct object: its neighbours, its leaf and whether it is a stray.

    ``states`` are those of its refits at the ``level``, or of its walks one step before their end.
    ``counts`` has how many rows it stands for, unless that is always one.
    """

    distances: Blocks
    ids: Blocks
    members: Blocks
    level: Level
    states: Blocks
    counts: Blocks | None = None

    @classmethod
    def walked(cls, level: Level, distances: Blocks, ids: Blocks, members: Blocks) -> FittedObjects:
        """The objects, with states from short random walks that start at each, and no refits.

        A state packs an object's cluster, the chance that a walk stays in it, and the cluster that
        it most often leaves for. Column 0 of ``members`` has each object's leaf.
        """
        starts = walks.packed(level.clusters, -1, 1.0)
        states = members.align(ids.lengths).column(0).map(starts.take).persist()
        for _ in range(STEPS - 1):
            states = states.map(walks.stepped, distances, *gather_rows(states, ids)).persist()
        return cls(distances, ids, members, level, Kept.like(ids, states))

    @property
    def n_listed(self) -> int:
        """The neighbours that a new object needs: one more than in the fit, as it may be fitted."""
        return min(self.ids.width + 1, self.ids.n_rows)

    def masses(self, places: Blocks | None) -> Blocks:
        """The masses of these objects, or with ``places`` those of every row of the fit.

        ``places`` has each row's position among these distinct objects.
        """
        states, members = (own.align(self.ids.lengths) for own in (self.states, self.members))
        rows = self.distances, self.ids, states.map(walks.labels_of), members.column(1)
        distances, ids, *rest = rows if places is None else (rows_at(own, places) for own in rows)
        table = gather_rows(self.states, ids)
        return as_lazy_as(distances.map(partial(_masses_of_listed, self.level), *table, *rest), ids)

    def masses_near(self, distances: Blocks, ids: Blocks) -> Blocks:
        """The masses of new objects with these neighbours."""
        nearest = rows_at(self.members, ids.column(0))
        of_new = partial(_masses_of_new, self.level, self.ids.width)
        return distances.map(of_new, *look_up_rows(self.states, ids), nearest)


@storable("GraphClustering.Groups")
@dataclass(frozen=True, eq=False, repr=False)
class Groups(Stored):
    """What a fit on a sample keeps in place of its objects: each small group's leaf and state."""

    leaves: Array
    level: Level
    states: Array

    @property
    def n_listed(self) -> int:
        """How many nearest centres of groups an object needs for its masses."""
        return min(CENTERS, len(self.leaves))

    def __sizeof__(self) -> int:
        """``Blocks.map`` reads this, to let all the tasks of a graph share one copy."""
        return self.leaves.nbytes + self.states.nbytes + self.level.pairs.nbytes

    def masses_near(self, distances: Blocks, ids: Blocks) -> Blocks:
        """The masses of objects at these distances from the centres of their nearest groups."""
        return distances.map(self._masses, ids)

    def _masses(self, distances: Array, ids: Array) -> MassBlock:
        """The masses of a block of objects, from the ``ids`` of their nearest groups.

        An object takes the cluster of the nearest. Each group stands for some of the object's
        neighbours, by a Gaussian of the distance to its centre.
        """
        level, squares = self.level, np.square(distances, dtype=float)
        variances = squares[:, :2].mean(axis=1, keepdims=True) / level.sparseness.dimension
        weights = np.exp((squares[:, :1] - squares) / (2 * variances + 1e-300))
        weights *= NEIGHBORS / weights.sum(axis=1, keepdims=True)
        own = walks.labels_of(self.states.take(ids[:, 0]))
        empty = level.empty_mass(level.sparseness.excess(distances[:, :1]), own, np.zeros(1))
        return level.masses(weights, self.states, ids, own, empty)


def share_of_noise(found: Found, ids: Blocks, limit: float) -> float:
    """The share of the objects in clusters whose mean excess radius is over this limit.

    It is 0 if those objects list mostly each other, as those of a real but sparse cluster do. The
    graph's weights would not tell, since they favour mutual links, and only noise lists noise.
    """
    tree = found.tree
    clusters = tree.clusters(tree.n_found)
    means = np.bincount(clusters, found.excess * tree.sizes) / np.bincount(clusters, tree.sizes)
    if not (sparse := np.append((means > limit)[clusters], False)).any():
        return 0.0
    marks, some = found.members.column(0).map(sparse.take), some_rows(ids.n_rows, SAMPLE_ROWS)
    own = rows_at(marks, Blocks.from_memory(some)).compute()
    if not own.any():
        return 0.0
    listed = rows_at(marks, rows_at(ids, Blocks.from_memory(some[own]))).compute()
    return float(own.mean()) if listed.mean() < COHESIVE else 0.0


def _sum_ties(
    count: int, sparseness: Sparseness, distances: Array, own: Array, table: Array, places: Array
) -> tuple[Any, Array, Array]:
    """The weight between each two clusters, and each one's excess radius and size in this block.

    ``own`` are the objects' labels, from −1 to ``count`` − 1, and ``table[places]`` those of their
    neighbours. The weights are a sparse matrix, and the radii are summed.
    """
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


def _masses_of_new(
    level: Level, width: int, distances: Array, table: Array, places: Array, nearest: Array
) -> MassBlock:
    """The masses of new objects, from their neighbours' states ``table[places]``.

    One that coincides with a fitted object takes its cluster, and any other the one that its
    neighbours vote for. ``nearest[:, 1]`` marks a nearest neighbour whose group is too small.

    The lists have a neighbour to spare, and ``width`` are used, as in the fit.
    """
    same = is_fitted_object(distances)
    own = walks.labels_of(table.take(places[:, 0]))
    distances = np.pad(distances, [(0, 0), (0, 1)], constant_values=np.inf)
    columns = same[:, None] + np.arange(min(width, places.shape[1]))
    distances = np.take_along_axis(distances, columns, 1)
    places = np.take_along_axis(places, np.minimum(columns, places.shape[1] - 1), 1)
    # A vote counts as far as its walks stay. Refits do not weaken it, so that a cluster which each
    # of them merges with another still takes the objects that lie within it.
    trust = 1 if level.by_refits else np.maximum(walks.stays_of(table.take(places)), LEAST_VOTE)
    own = np.where(same, own, walks.voted(closeness(distances) * trust, table, places))
    # A new object is a stray if its nearest neighbour is one.
    return _masses_of_listed(level, distances, table, places, own, nearest[:, 1])


def _masses_of_listed(
    level: Level, distances: Array, table: Array, places: Array, own: Array, strays: Array
) -> MassBlock:
    """The masses of objects with the labels ``own``, from their neighbours' ``table[places]``.

    That holds states, as ``walks.py`` packs them. The ``distances`` give the neighbours' weights
    and the mass on ∅, which is 1 where ``strays`` marks an object of too small a group.
    """
    empty = level.empty_mass(level.sparseness.excess(distances), own, strays)
    weights = closeness(distances)
    if level.by_refits:  # near neighbours list the object in turn, so their links weigh the most
        by_rank = 1 / np.arange(1, weights.shape[1] + 1, dtype=np.float32)
        weights *= by_rank / by_rank.mean()
    return level.masses(weights, table, places, own, empty)
