"""``GraphClustering.update``: the rows of a batch's new groups become nodes of new clusters.

A row's *cover* is the share of its nearest old nodes that would list it as a neighbour in turn.
That does not depend on the batch's size, so a known topic that has grown is still covered. A new
group is a community of rows with little cover, which are each other's neighbours. The old nodes
stay as they are.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import cast

import numpy as np

from evdist.base import FitContext
from evdist.base.updating import Batch
from evdist.blocks import SILENT, Blocks, Kept, join, some_rows
from evdist.blocks.few import are_few, rows_at
from evdist.blocks.repeats import find_repeats
from evdist.centers.near_copies import JUMP
from evdist.centers.novelty import new_prototypes
from evdist.communities import sampling, walks
from evdist.communities.copies import first_of_sets
from evdist.communities.driver import NEIGHBORS, Lists
from evdist.communities.evidence import FittedObjects, Groups
from evdist.communities.hierarchy import Hierarchy
from evdist.communities.merging import linked_in_lists
from evdist.compiled.jit import Array
from evdist.graph.adjacency import Adjacency
from evdist.graph.leiden import leiden
from evdist.graph.partitions import by_size, intersection, plurality
from evdist.intake import read_table
from evdist.neighbors.center_index import CenterIndex
from evdist.neighbors.distance import as_lengths
from evdist.neighbors.edges import Dense, Edges, build_graph, farthest
from evdist.neighbors.grown_index import merged_lists, with_points
from evdist.neighbors.neighborhood import Neighborhood
from evdist.neighbors.planning import SearchOptions
from evdist.pairwise.values import unit_rows

# A row is unknown if under a third of its old neighbours would list it, and covered from half. Rows
# like the fitted ones have about 0.55 among texts, and more in few dimensions. New topics have 0.1.
UNKNOWN, COVERED = 1 / 3, 1 / 2
# A new group's rows are unknown, and so are more than half of their neighbours.
# Only then does it hold its own in a vote of neighbours.
MAJORITY = 0.5
# The clusters' sizes in the fit are estimated from up to this many objects, whatever their number.
COUNTED_ROWS = 2**16
# So many objects give the usual distance to the next one, to some percent.
SPACED_ROWS = 1024
# A group's centre is the mean of its members in the graph, and not of the rows nearest to it. A
# batch that is larger than the fit's sample sees that bias, so the centre's variance then counts up
# to this many times. With 1, known texts of twice the sample's size gave dozens of new clusters.
CENTER_ERROR = 4


@dataclass(frozen=True)
class Fitted:
    """What an update changes in a model. ``excess`` is the mean excess radius of each leaf."""

    neighborhood: Neighborhood
    objects: FittedObjects | Groups
    tree: Hierarchy
    excess: Array
    resolution: float

    @property
    def n_neighbors(self) -> int:
        return NEIGHBORS if isinstance(self.objects, Groups) else self.objects.ids.width

    @property
    def n_objects(self) -> int:
        return int(self.tree.sizes.sum())

    @property
    def index(self) -> Dense:
        return cast(Dense, self.neighborhood.index)


@dataclass(frozen=True, eq=False)
class _Rows:
    """Rows of a batch, with the lengths and ids of their nearest old nodes in ``fitted``."""

    values: Array
    lengths: Array
    ids: Array
    fitted: Fitted
    seed: int

    def only(self, kept: Array) -> _Rows:
        """The rows that are marked. If all are, they keep their ``own_lists``."""
        if kept.all():
            return self
        return _Rows(self.values[kept], self.lengths[kept], self.ids[kept], self.fitted, self.seed)

    def distinct(self) -> _Rows:
        """These rows with each repeated one taken once: as in a fit, it is no further evidence."""
        repeats = find_repeats(Blocks.from_memory(self.values)) if len(self.values) else None
        return self.only(repeats.is_kept.compute()) if repeats else self

    def without_near_copies(self, n_batch: int) -> _Rows:
        """Keep one of each set of rows that lie ``JUMP`` times closer than old nodes usually do.

        A batch of more rows than the fit had is denser, so there it must be nearer still.
        """
        objects = cast(FittedObjects, self.fitted.objects)
        some = Blocks.from_memory(some_rows(objects.ids.n_rows, SPACED_ROWS))
        spacing = np.median(rows_at(objects.distances, some).compute()[:, 0])
        density = max(n_batch / self.fitted.n_objects, 1)
        spacing /= density ** (1 / objects.level.sparseness.dimension)
        return self.only(first_of_sets(*self.own_lists, spacing / JUMP))

    @cached_property
    def own_lists(self) -> tuple[Array, Array]:
        """The lengths and ids of the rows' neighbours among themselves."""
        table, metric = read_table(self.values), self.fitted.index.distance.metric
        count = min(self.fitted.n_neighbors, len(self.values) - 1)
        graph = build_graph(table, SearchOptions(count, metric, rough=True), self.seed, SILENT)
        return as_lengths(metric, graph.distances.compute()), graph.ids.compute()

    def lists(self) -> tuple[Array, Array]:
        """The distances and ids of each row's neighbours among the old nodes and these rows.

        Row i has the id i + the number of old nodes.
        """
        old, fitted = (self.lengths, self.ids), self.fitted
        return merged_lists(fitted.n_neighbors, fitted.index.n_rows, old, self.own_lists)


def sizes_if_new(objects: FittedObjects) -> Array:
    """Each cluster's objects, if they were labelled as a batch is: by a vote of their neighbours.

    A vote gives a diffuse cluster far fewer objects than the fit did, so by the fit's own labels it
    would seem to shrink in every batch.
    """
    some = Blocks.from_memory(some_rows(objects.ids.n_rows, COUNTED_ROWS))
    masses = objects.masses_near(rows_at(objects.distances, some), rows_at(objects.ids, some))
    labels = masses.map(attrgetter("labels")).compute()
    copies = rows_at(objects.counts, some).compute() if objects.counts else None
    return np.bincount(labels + 1, copies, objects.level.n_clusters + 1)[1:]


def take_in(
    fitted: Fitted, batch: Batch, least: int, cluster: Callable[[Array], Array], context: FitContext
) -> tuple[Fitted, Edges]:
    """Add a cluster for each new group of ``least`` rows or more in the batch.

    Gives the model, and the neighbours of the batch's rows among its nodes. ``cluster`` gives the
    labels of a fit on some rows alone.
    """
    index, table = fitted.index, batch.table
    values = unit_rows(batch.rows) if index.distance.metric == "cosine" else batch.rows
    graph = Edges.into(index, read_table(values), fitted.objects.n_listed)
    lists = fitted.neighborhood.lengths(graph).compute(), graph.ids.compute()
    # By chance, the widest gap among n old objects is log n times the usual one. A batch like them
    # puts as many times its usual rows there, so a new group needs twice that.
    least = max(least, int(2 * len(values) / fitted.n_objects * np.log(fitted.n_objects)))
    search = _find_by_centers if isinstance(fitted.objects, Groups) else _find_uncovered
    rows, parts = search(_Rows(values, *lists, fitted, context.random_state), least)
    if len(parts):
        labels = _merge_groups(rows, intersection([parts, cluster(rows.values) + 1]), context.seed)
        large = np.bincount(labels)[labels] >= least
        if large.any():
            fitted = _add_clusters(fitted, rows.only(large), by_size(labels[large]), context.seed)
    if fitted.index is index and are_few(table.values, len(values)):
        return fitted, graph.indexed_like(table)
    return fitted, Edges.into(fitted.index, table, fitted.objects.n_listed)


def _find_uncovered(rows: _Rows, least: int) -> tuple[_Rows, Array]:
    """The distinct rows of the new groups, and the connected part that each is in.

    A part needs ``least`` rows. The parts are empty if the batch has no new group.
    """
    fitted, lists = rows.fitted, cast(FittedObjects, rows.fitted.objects).distances
    radii = rows_at(lists.map(farthest, width=1), Blocks.from_memory(rows.ids)).compute()
    cover = (rows.lengths <= radii).mean(axis=1)
    covered = CenterIndex.of(fitted.index.distance.metric, rows.values[cover >= COVERED], None)
    rows = rows.only(cover < UNKNOWN).distinct()
    if len(rows.values) >= max(least, 2):
        rows = rows.without_near_copies(len(cover))
    if len(rows.values) < max(least, 2):
        return rows, np.empty(0, int)
    lengths, ids = rows.lists()
    others = ids - fitted.index.n_rows
    kept, parts = _mutual_parts(others, least)
    if kept.any() and covered.n_rows:
        # The batch's covered rows compete too: in a large batch they hold on to a known cluster's
        # fringe. Only few rows are left to search for by now.
        distances, _ = covered.nearest(min(fitted.n_neighbors, covered.n_rows), rows.values[kept])
        known = as_lengths(covered.distance.metric, distances), np.full(distances.shape, -1)
        _, others[kept] = merged_lists(others.shape[1], 0, (lengths[kept], others[kept]), known)
        kept, parts = _mutual_parts(others, least)
    return rows.only(kept), parts[kept]


def _mutual_parts(others: Array, least: int) -> tuple[Array, Array]:
    """Mark the rows that list mostly each other, in connected parts of ``least`` or more.

    Also gives each row's part. ``others`` has each row's neighbours, as positions among these rows,
    or negative for any other neighbour.
    """
    core = (others >= 0).mean(axis=1) > MAJORITY
    parts = linked_in_lists(others, (others >= 0) & core[:, None] & core[np.maximum(others, 0)])
    return core & (np.bincount(parts)[parts] >= least), parts


def _find_by_centers(rows: _Rows, least: int) -> tuple[_Rows, Array]:
    """The distinct rows of the new groups, for a model that has kept only centres of its nodes.

    They are found by ECM's test, to which a row is an outlier if it is no nearer to a centre than a
    random point is. Also gives the part 0 for each row, or no parts if the rows are under
    ``least``.
    """
    fitted = rows.fitted
    centers, leaves = cast(CenterIndex, fitted.index).centers, cast(Groups, fitted.objects).leaves
    counts, origin = fitted.tree.sizes[leaves] / np.bincount(leaves)[leaves], centers.mean(axis=0)
    doubt = np.clip((len(rows.values) / fitted.n_objects) ** 2, 1, CENTER_ERROR)
    values, nearest = rows.values - origin, rows.ids[:, 0]
    sparseness = fitted.objects.level.sparseness
    # As a squared distance between rows, which under the cosine is twice that of a length.
    ceiling = np.exp(2 * (sparseness.usual + sparseness.by_chance))
    ceiling *= 2 if fitted.index.distance.metric == "cosine" else 1
    _, cells = new_prototypes(values, nearest, centers - origin, counts / doubt, ceiling)
    rows = rows.only(cells >= len(centers)).distinct()
    return rows, np.zeros(len(rows.values) * (len(rows.values) >= max(least, 2)), int)


def _merge_groups(rows: _Rows, labels: Array, seed: int) -> Array:
    """The rows' ``labels``, with the groups joined that the model's resolution would not part."""
    if not labels.any() or np.isnan(resolution := rows.fitted.resolution):
        return labels
    graph = Lists(*map(Blocks.from_memory, rows.own_lists)).graph
    groups = Adjacency.joined(graph.blocks.gather()).of_groups(labels)
    return leiden(groups, resolution / rows.fitted.tree.volumes.sum(), seed)[labels]


def _add_clusters(fitted: Fitted, rows: _Rows, labels: Array, seed: int) -> Fitted:
    """The model with a leaf and a cluster added for each group that ``labels`` gives the rows.

    The rows, or after a fit on a sample the centres of small groups of them, become nodes. At
    coarser levels a group merges with its *host*, the old leaf that is nearest to most of its rows.
    """
    objects, tree, level = fitted.objects, fitted.tree, fitted.objects.level
    sizes, nearest = np.bincount(labels), rows.ids[:, 0]
    if isinstance(objects, Groups):
        order = np.argsort(labels, kind="stable")
        groups = np.split(rows.values[order], np.cumsum(sizes)[:-1])
        found = [sampling.group_means(own, fitted.index.distance, seed) for own in groups]
        points, _, lengths = join(found)
        owners = np.repeat(np.arange(len(sizes)), [len(own[0]) for own in found])
        lengths, near_leaves = lengths[np.argsort(order), None], objects.leaves[nearest]
    else:
        points, owners, (lengths, ids) = rows.values, labels, rows.lists()
        near_leaves = rows_at(objects.members.column(0), Blocks.from_memory(nearest)).compute()
    hosts = plurality(labels, np.maximum(near_leaves, 0), np.ones(len(labels)))
    excess = np.bincount(labels, level.sparseness.excess(lengths)) / sizes
    leaves, states = tree.n_leaves + owners, walks.packed(level.n_clusters + owners, -1, 1.0)
    grown = level.grown(excess, level.clusters[hosts])

    if isinstance(objects, Groups):
        leaves, states = np.append(objects.leaves, leaves), np.append(objects.states, states)
        objects = Groups(leaves, grown, states)
    else:
        members = np.column_stack([leaves, 0 * leaves]).astype(np.int32)
        more = {"distances": lengths, "ids": ids, "members": members, "states": states}
        more |= {"counts": np.ones(len(leaves))} if objects.counts else {}
        longer = {name: _followed_by(getattr(objects, name), own) for name, own in more.items()}
        objects = replace(objects, level=grown, **longer)
    index = with_points(fitted.index, points)
    return replace(
        fitted,
        neighborhood=replace(fitted.neighborhood, index=index, n_fitted=index.n_rows, places=None),
        objects=objects,
        tree=tree.grown(level.n_clusters, sizes, hosts),
        excess=np.append(fitted.excess, excess),
    )


def _followed_by(blocks: Blocks, rows: Array) -> Kept:
    """The blocks with these rows appended, in the blocks' dtype."""
    return Kept.of(blocks.followed_by(rows.astype(blocks.take(range(1)).compute().dtype)))
