"""An index of so few points, such as the centres of groups, that every task holds them all."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from evdist.blocks import BLOCK_VALUES, Blocks, block_rows, by_slices, join, some_rows
from evdist.blocks.scheduling import active_client
from evdist.centers import CodedSearch, scaling_of
from evdist.centers.coded import QUICK
from evdist.compiled.jit import Array
from evdist.intake import Names, Table
from evdist.neighbors import exact
from evdist.neighbors.distance import Distance
from evdist.records import Stored, storable


@storable("neighbors.CenterIndex")
@dataclass(frozen=True, eq=False, repr=False)
class CenterIndex(Stored):
    """Answers queries like a ``CellIndex``, but within each block, so that no row is shuffled."""

    distance: Distance
    centers: Array
    names: Names

    @classmethod
    def of(cls, metric: str, centers: Array, names: Names) -> CenterIndex:
        return cls(Distance(metric, centers.dtype.name), centers, names)

    def followed_by(self, centers: Array) -> CenterIndex:
        """A copy of the index with these centres added, numbered on from its own."""
        return replace(self, centers=np.vstack([self.centers, centers], dtype=self.centers.dtype))

    @property
    def n_rows(self) -> int:
        return len(self.centers)

    @property
    def n_columns(self) -> int:
        return self.centers.shape[1]

    def __sizeof__(self) -> int:
        """``Blocks.map`` reads this, to let all the tasks of a graph share one copy."""
        return self.centers.nbytes

    def sample(self, size: int, seed: int) -> Array:
        """Some of the centres, drawn at random."""
        return self.centers[some_rows(self.n_rows, size, seed)]

    def query(self, table: Table, n_neighbors: int) -> Blocks:
        """Blocks of the distances and numbers of the centres nearest to each row of the table."""
        values = table.dense().finite()
        if self.centers.size <= BLOCK_VALUES or not (values.lazy and active_client()):
            return values.map(partial(self.nearest, n_neighbors), width=n_neighbors)
        # distributed warns of a task graph that holds many centres, so they are uploaded first.
        centers = Blocks.from_memory(self.centers).upload().as_one()
        index = centers.map(partial(CenterIndex, self.distance, names=self.names))
        search = partial(_nearest_in, n_neighbors)
        return values.map(search, index.whole_for_each(values), width=n_neighbors)

    def nearest(self, count: int, block: Array) -> tuple[Array, Array]:
        """The distances and the numbers of each row's nearest centres."""
        return join(
            by_slices(partial(self._nearest, count), block_rows(self.n_columns // 8), block)
        )

    def _nearest(self, count: int, rows: Array) -> tuple[Array, Array]:
        """The distances and numbers of the ``count`` nearest centres, for one slice of a block."""
        points, manhattan = self.distance.points(rows), self.distance.manhattan
        if not exact.is_wide(self.n_columns, manhattan):
            return self.distance.of_nearest(exact.search(self._search, points, count, manhattan))
        ids, squares = self._search.nearest(points, count)
        return self.distance.distances(squares * self._search.scaling.scale**2), ids

    @cached_property
    def _search(self) -> Any:
        """A tree for narrow rows, and k-means' own search for wide ones."""
        if not exact.is_wide(self.n_columns, self.distance.manhattan):
            return exact.prepare(self.centers, self.distance.manhattan)
        scaling = scaling_of(self.centers, np.ones(self.n_rows))
        dtype = self.centers.dtype
        return CodedSearch(scaling.read(self.centers, dtype), scaling, dtype, probes=QUICK)


def _nearest_in(count: int, block: Array, index: CenterIndex) -> tuple[Array, Array]:
    """``index.nearest``, with the index last, where ``Blocks.map`` passes an uploaded one."""
    return index.nearest(count, block)
