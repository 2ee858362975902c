"""An index to which some points were added later, without sorting the first ones again."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from evdist.blocks import Blocks, near, reused
from evdist.compiled.jit import Array
from evdist.intake import Names, Table
from evdist.neighbors.cell_index import CellIndex
from evdist.neighbors.center_index import CenterIndex
from evdist.neighbors.distance import Distance
from evdist.records import Stored, storable


@storable("neighbors.GrownIndex")
@dataclass(frozen=True, eq=False, repr=False)
class GrownIndex(Stored):
    """The ``added`` points are numbered on from the ``first`` ones."""

    first: CellIndex
    added: CenterIndex

    @property
    def n_rows(self) -> int:
        return self.first.n_rows + self.added.n_rows

    @property
    def n_columns(self) -> int:
        return self.first.n_columns

    @property
    def names(self) -> Names:
        return self.first.names

    @property
    def distance(self) -> Distance:
        return self.first.distance

    def sample(self, size: int, seed: int) -> Array:
        """Some points from both indexes, in proportion to their sizes."""
        share = size * self.added.n_rows // self.n_rows
        return np.vstack([self.first.sample(size - share, seed), self.added.sample(share, seed)])

    def query(self, table: Table, n_neighbors: int) -> Blocks:
        """Blocks of the distances and ids of each row's nearest points, from both indexes."""
        first, added = (
            own.query(table, min(n_neighbors, own.n_rows)) for own in (self.first, self.added)
        )
        first, added = reused(first), reused(near(added, first))
        if first.known_lengths != added.known_lengths:
            first, added = first.align(table.values.lengths), added.align(table.values.lengths)
        merge = partial(merged_lists, n_neighbors, self.first.n_rows)
        return first.map(merge, added, width=n_neighbors)


def merged_lists(
    count: int, n_first: int, first: tuple[Array, Array], added: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Merge two (distances, ids) lists of the same objects, and keep the ``count`` nearest.

    The ids of ``added`` are raised by ``n_first``, the number of points in the first index.
    """
    distances = np.hstack([first[0], added[0].astype(first[0].dtype)])
    order = np.argsort(distances, axis=1, kind="stable")[:, :count]
    ids = np.hstack([first[1], added[1].astype(first[1].dtype) + n_first])
    return np.take_along_axis(distances, order, 1), np.take_along_axis(ids, order, 1)


def with_points(
    index: CellIndex | CenterIndex | GrownIndex, rows: Array
) -> CenterIndex | GrownIndex:
    """The index with these rows added. Under the cosine, they are unit rows or their means."""
    if isinstance(index, GrownIndex):
        return GrownIndex(index.first, index.added.followed_by(rows))
    if isinstance(index, CenterIndex):
        return index.followed_by(rows)
    return GrownIndex(index, CenterIndex.of(index.distance.metric, rows, index.names))
