"""A fit on a sample: the centres by which it places all rows, and the clusters that it missed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from evdist.blocks import join, near
from evdist.centers import kmeans_cells
from evdist.communities import walks
from evdist.communities.evidence import FittedObjects, Groups, Level
from evdist.communities.merging import linked_in_lists
from evdist.communities.sparseness import Sparseness
from evdist.compiled.jit import Array
from evdist.intake import Table
from evdist.neighbors import exact
from evdist.neighbors.cell_index import CellIndex
from evdist.neighbors.center_index import CenterIndex
from evdist.neighbors.distance import Distance, as_lengths

# The sampled objects for each centre. One centre a cluster would misplace a tenth of the images of
# clothes, and smaller groups than these gain nothing. The groups need only be compact, which a few
# steps of k-means achieve.
GROUP_SIZE, KMEANS_STEPS = 60, 4
# The rows that are searched for rare clusters: this share of the sample, or this many, which take
# no time. They must be more than those clusters hold, to show where the known ones end.
STRANGEST, FEWEST_STRANGE = 1 / 16, 2**13


def group_objects(
    index: CellIndex, objects: FittedObjects, n_leaves: int, seed: int
) -> tuple[CenterIndex, Groups, Array]:
    """Cut each leaf of a fitted sample into small groups by k-means, to stand for its objects.

    Gives the index of the groups' centres, their leaves and states, and each leaf's mean excess
    radius. An object's *radius* is here the logarithm of its distance to the nearest centre.
    """
    excess = objects.distances.map(objects.level.sparseness.excess, width=1)
    columns = index.ids, objects.members, objects.states, excess
    points = index.points.as_one()
    grouping = partial(_group_leaves, index.distance, objects.level, seed)
    [(centers, leaves, states, lengths, owners)] = points.map(
        grouping, *(near(own, points).as_one() for own in columns)
    ).gather()
    found = Sparseness.of(lengths[:, None])
    sparseness = found._replace(dimension=objects.level.sparseness.dimension)
    sums, counts = (
        np.bincount(owners, own, n_leaves) for own in (sparseness.excess(lengths[:, None]), None)
    )
    sparseness = sparseness.between_copies(lengths[:, None], index)
    found_index = CenterIndex.of(index.distance.metric, centers, index.names)
    sparseness = sparseness.with_chance(lengths[:, None], index, found_index)
    groups = Groups(leaves, replace(objects.level, sparseness=sparseness), states)
    return found_index, groups, sums / np.maximum(counts, 1)


def _group_leaves(
    distance: Distance,
    level: Level,
    seed: int,
    points: Array,
    ids: Array,
    members: Array,
    states: Array,
    excess: Array,
) -> tuple[Array, ...]:
    """Group the objects of each leaf by k-means, in one task.

    Gives each group's centre, leaf and mean state; then, for some objects, the distance to their
    centre, and their leaf. Outliers get no group, so that the objects around them are outliers too.

    Row i of ``points`` is the object ``ids[i]``. ``members`` (the leaf, and whether its group is
    too small), ``states`` and the ``excess`` radius are in the objects' order.
    """
    usual = level.empty_mass(excess, walks.labels_of(states), members[:, 1]) <= 0.5
    [rows] = np.nonzero(usual[ids] if usual.any() else members[ids, 0] >= 0)
    rows = rows[np.argsort(members[ids[rows], 0], kind="stable")]
    owners, found = members[ids[rows], 0], []
    for own in np.split(rows, np.flatnonzero(np.diff(owners)) + 1):
        centers, cells, lengths = group_means(distance.unrounded(points[own]), distance, seed)
        leaves = np.full(len(centers), members[ids[own[0]], 0])
        found.append((centers, leaves, walks.averaged(states[ids[own]], cells), lengths))
    centers, leaves, states, lengths = join(found)
    few = slice(None, None, len(lengths) // 2**17 + 1)  # a megabyte, and ample for quartiles
    return centers, leaves, states, lengths[few], owners[few]


def group_means(values: Array, distance: Distance, seed: int) -> tuple[Array, Array, Array]:
    """Centres of groups of about ``GROUP_SIZE`` rows; each row's group, and its length to it."""
    offsets, count = values - values[0].astype(float), max(round(len(values) / GROUP_SIZE), 1)
    means, cells = kmeans_cells(offsets, count, seed, KMEANS_STEPS)
    norms = np.linalg.norm(offsets - means[cells], 1 if distance.manhattan else 2, axis=1)
    # Under the cosine, lengths are the roots of distances, which are half the squares.
    lengths = norms / np.sqrt(2) if distance.metric == "cosine" else norms
    return (values[0] + means).astype(values.dtype), cells, lengths


def rare_rows(table: Table, index: CenterIndex, groups: Groups, size: int, least: int) -> Array:
    """The rows of clusters of ``least`` objects or more that a sample of this size has missed.

    One pass gathers the rows that are farthest from the centres. Most are the fringe of a known
    cluster, whose nearest rows only just qualify. A missed cluster lies well beyond that limit.
    """
    values, count = table.finite(), max(int(size * STRANGEST), FEWEST_STRANGE)
    count = max(min(count, values.n_rows // 8), 4 * least)
    search, merge = partial(_farthest_rows, index, groups, count), partial(_keep_farthest, count)
    rows, excess, to_center, _ = values.reduce(search, values.positions(), merge=merge)
    if len(rows) <= least:
        return rows[:0]
    distance, numbers = index.distance, np.arange(len(rows))
    points = distance.points(rows)
    prepared = exact.prepare(points, distance.manhattan)
    costs, ids = exact.search(prepared, points, max(least - 1, 1), distance.manhattan, numbers)
    # Rows belong together if they are nearer to each other than either is to a centre.
    together = distance.distances(costs) < np.minimum(to_center[:, None], to_center[ids])
    parts = linked_in_lists(ids, together)
    rare = np.zeros(len(rows), bool)
    for part in np.flatnonzero(np.bincount(parts) >= least):
        lowest, middle = np.quantile(excess[parts == part], [0, 0.5])
        rare[parts == part] = lowest - excess.min() > middle - lowest
    return rows[rare]


def _farthest_rows(
    index: CenterIndex, groups: Groups, count: int, block: Array, rows: range
) -> tuple[Array, ...]:
    """The ``count`` rows of a block that are most remote from the centres of the ``groups``.

    Gives their values, their log distance to the nearest centre beyond what is usual for its
    cluster, that distance, and their numbers, out of the block's ``rows``.
    """
    distances, ids = index.nearest(1, block)
    lengths = as_lengths(index.distance.metric, distances)
    own = walks.labels_of(groups.states[ids[:, 0]])
    excess = groups.level.sparseness.excess(lengths) - groups.level.allowances[own]
    return _keep_farthest(count, [(block, excess, distances[:, 0], np.asarray(rows))])


def _keep_farthest(count: int, parts: Sequence[tuple[Array, ...]]) -> tuple[Array, ...]:
    """Merge the blocks' candidates for a missed cluster, and keep the ``count`` most remote.

    A part has rows, their ``Sparseness.excess``, their distances and their row numbers.
    """
    _, excess, _, numbers = found = join(parts)
    kept = np.sort(np.lexsort((numbers, -excess))[:count])
    return tuple(own[kept] for own in found)
