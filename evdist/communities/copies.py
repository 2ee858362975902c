"""Near copies: rows so alike that they fill each other's lists, and hide the clusters."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from evdist.blocks import Blocks
from evdist.blocks.repeats import Repeats, Selection
from evdist.blocks.sparse import SparseRows
from evdist.centers.near_copies import CERTAIN_JUMP, JUMP, MOST_COPIES
from evdist.communities.driver import Lists
from evdist.communities.merging import linked_in_lists
from evdist.compiled.jit import Array
from evdist.neighbors.nodes import Nodes

# Fewer objects with near copies do no harm: they are too few to be clusters, or to hide any.
MANY = 0.05
# An object with fewer near copies than this counts in proportion, as they take less of its list.
FULL_COUNT = 5
# On a line, chance gives a jump of J after k neighbours to one object in J^k. So a jump after fewer
# than this many must be wider, to be as rare.
EARLY = 3


class Copies(NamedTuple):
    """Rows within ``radius`` of each other are near copies.

    Unless that is ``certain``, their sets may be tight clusters instead.
    """

    radius: float
    certain: bool

    @classmethod
    def of(cls, distances: Array) -> "Copies | None":
        """Detect near copies in some objects' sorted distances to their neighbours, or give None.

        Sets that fill a third of a list are looked for first, and then smaller ones.
        """
        return cls.among(distances, crowding_place(distances)) or cls.among(distances, 0)

    @classmethod
    def among(cls, distances: Array, first: int, jump: float = JUMP) -> "Copies | None":
        """Look for a jump in some objects' sorted distances, from the place ``first`` on.

        A small, tight cluster also makes a jump. So a set of copies must also be ``jump`` times
        narrower than the usual distance between objects.

        Gives the radius of the copies, or None if no more than the share ``MANY`` have any.
        """
        before, after = distances[:, first:-1], distances[:, first + 1 :]
        if not before.size:
            return None
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.nan_to_num(np.where(np.isfinite(after), after / before, 1), nan=1)
        counts = np.arange(first + 1, distances.shape[1])
        ratios **= np.minimum(counts / EARLY, 1)
        rows, places = np.arange(len(ratios)), ratios.argmax(axis=1)
        widths, ratios = before[rows, places], ratios[rows, places]
        jumps, shares = ratios >= jump, np.minimum(counts[places] / FULL_COUNT, 1)
        if np.mean(jumps * shares) <= MANY:
            return None
        # The usual distance to the next object, of those that are not within a larger set.
        others = distances[~jumps & (distances[:, -1] > 4 * np.median(widths[jumps])), 0]
        apart = np.median(np.append(after[rows, places][jumps], others))
        crowded = jumps & (widths <= apart / jump)
        if np.mean(crowded * shares) <= MANY:
            return None
        # Twice the width of most sets, so that each is whole, but well short of the next object.
        radius = 2 * min(np.quantile(widths[crowded], 0.9), apart / JUMP)
        return cls(float(radius), bool(np.median(ratios[crowded]) >= CERTAIN_JUMP))

    def are_crowding(self, distances: Array) -> bool:
        """Whether any of these lists is still a third full of copies."""
        return bool((distances[:, crowding_place(distances)] <= self.radius).any())

    def thin(self, lists: Lists) -> tuple[Selection, Blocks]:
        """Keep the nodes that list no earlier copy. Also gives how many rows each stands for."""
        given = lists.ids, lists.ids.positions()
        found = lists.distances.map(partial(_first_copies, self.radius), *given).persist()
        kept, counts = Selection.where(found.field(0)), found.field(1)
        if lists.counts is not None:
            counts = counts.map(np.multiply, lists.counts.align(counts.lengths))
        return kept, kept.of(counts)


def are_clusters(nodes: Nodes, repeats: Repeats, n_neighbors: int) -> bool:
    """Whether each set of repeated rows is itself a cluster, so that its copies must be kept.

    That is so if the distinct rows, ``nodes``, are too few to fill a list of neighbours, while the
    copies of most fill one. Those rows alone would all be each other's neighbours, and show no
    structure.
    """
    # Dissimilarities do not show whether values are rounded.
    if repeats.count > n_neighbors or nodes.metric == "precomputed":
        return False
    often = np.median(repeats.copies.compute()) > n_neighbors
    return bool(often) and not _look_rounded(nodes.objects.values.compute())


def _look_rounded(rows: Any) -> bool:
    """Whether most of these distinct rows differ from another in one column only, as on a grid.

    The gaps between counts, ratings or rounded values are no gaps between clusters.
    """
    if isinstance(rows, SparseRows):
        rows = rows.matrix[:, np.unique(rows.matrix.indices)].toarray()
    return bool(np.mean([((rows != row).sum(axis=1) == 1).any() for row in rows]) > 1 / 2)


def crowding_place(distances: Array) -> int:
    """The column a third of the way along these lists of distances to neighbours.

    Copies that reach it make ``closeness`` discount all the other neighbours.
    """
    return (distances.shape[1] - 1) // 3


def first_of_sets(distances: Array, ids: Array, radius: float) -> Array:
    """Mark the rows to keep: all but the later ones of each set of near copies.

    ``distances`` and ``ids`` list the rows' neighbours among themselves. A set counts if its rows
    lie within ``radius``, fill a third of their lists, and are at most ``MOST_COPIES``.
    """
    crowded = distances[:, crowding_place(distances)] <= radius
    sets = linked_in_lists(ids, (distances <= radius) & crowded[:, None])
    kept = np.bincount(sets)[sets] > MOST_COPIES
    kept[np.unique(sets, return_index=True)[1]] = True
    return kept


def _first_copies(radius: float, distances: Array, ids: Array, rows: range) -> tuple[Array, Array]:
    """For a block: whether each row lists no earlier copy, and 1 + the copies that it lists.

    A copy is a neighbour within ``radius``. ``rows`` are the block's row numbers, as in ``ids``.
    """
    copies = distances <= radius
    return (copies & (ids < np.asarray(rows)[:, None])).sum(axis=1) == 0, 1.0 + copies.sum(axis=1)
