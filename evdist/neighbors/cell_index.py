"""The index behind ``NeighborIndex`` and the estimators: objects sorted into cells."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from evdist.base import make_seed
from evdist.blocks import Blocks, Kept, StoredWithBlocks, near, some_rows
from evdist.blocks.few import are_few
from evdist.blocks.grid import constants
from evdist.compiled.jit import Array
from evdist.intake import Names, Table, require_columns
from evdist.intake.sparse import read_dense_or_sparse
from evdist.neighbors import descent, exact, few
from evdist.neighbors.cells import Cells
from evdist.neighbors.distance import Distance
from evdist.neighbors.mutual import mutual_lists
from evdist.neighbors.planning import SearchOptions, plan
from evdist.neighbors.search import Shards, scan
from evdist.neighbors.shard import Queries, Shard
from evdist.records import storable


@storable("neighbors.CellIndex")
@dataclass(frozen=True, eq=False, repr=False)
class CellIndex(StoredWithBlocks):
    """The indexed objects, sorted into *cells*: those nearest to one centre make a cell.

    ``points`` and their row numbers, ``ids``, are in the order of the ``cells``, with ``sizes`` of
    them in each. A *shard* is a run of cells that one task searches.
    """

    distance: Distance
    cells: Cells
    sizes: Array
    points: Blocks
    ids: Blocks
    names: Names
    n_rows: int
    n_neighbors: int
    forced: bool  # whether cells are searched by NN-descent, even where that is slower
    seed: int
    mutual_probes: int = 0  # an object's probes, if the graph is found by ``mutual_lists``

    @classmethod
    def build(cls, table: Table, options: SearchOptions, random_state: Any) -> CellIndex:
        """Choose cells for the table's rows, and sort the rows into them.

        Warns if the search is expected to miss ``options.recall``, unless it is a rough one of wide
        rows, which promises none.
        """
        n_neighbors, recall = options.n_neighbors, options.recall
        n_rows, forced = table.values.n_rows, options.algorithm == "pynndescent"
        if forced and (recall == 1 or n_neighbors > descent.MOST_NEIGHBORS):
            raise ValueError(
                f"algorithm='pynndescent' takes recall below 1 and n_neighbors up to "
                f"{descent.MOST_NEIGHBORS}; got {recall} and {n_neighbors}."
            )
        values, seed = table.finite(), make_seed(random_state)
        distance, chosen = plan(values, options, seed)
        if not (options.rough and exact.is_wide(values.width, distance.manhattan)):
            chosen.warn_if_below(recall)
        shards = Shards.fill(chosen.cells, values.map(distance.points), distance.manhattan)
        held = shards.cells, shards.sizes, Kept.of(shards.points), Kept.of(shards.ids)
        for_graph = forced, seed, chosen.mutual_probes
        return cls(distance, *held, table.names, n_rows, n_neighbors, *for_graph)

    @property
    def shards(self) -> Shards:
        return Shards(self.cells, self.sizes, self.points, self.ids, self.distance.manhattan)

    @cached_property
    def _aligned_shards(self) -> Shards:
        """The shards, with their ids in blocks of the same lengths as their points."""
        ids, lengths = self.ids, self.points.lengths
        ids = ids.align(lengths) if ids.lazy else Blocks.from_memory(ids.compute(), lengths)
        return replace(self.shards, ids=ids)

    @cached_property
    def _only_shard(self) -> Shard:
        """The tree of an index with one cell, which may hold millions of narrow rows."""
        plant = partial(Shard.plant, self.distance.manhattan, False)
        return self.shards.each(plant, self.points).gather()[0]  # one task, so no scheduler

    @property
    def n_columns(self) -> int:
        return self.points.width

    @property
    def n_cells(self) -> int:
        return self.cells.n_cells

    @property
    def probes(self) -> int:
        return self.cells.probes

    def sample(self, size: int, seed: int) -> Array:
        """Some of the points, in the order and the units of the input."""
        return self.distance.unrounded(self.shards.pick(some_rows(self.n_rows, size, seed)))

    def rows(self) -> Blocks:
        """All the points, in the order and the units of the input."""
        return self.shards.apply(self.distance.unrounded, self.n_rows, self.n_columns)

    def query(self, table: Table, n_neighbors: int) -> Blocks:
        """Blocks of the distances and ids of new objects' neighbours.

        A few queries are answered at once, by the tree of the only cell or by a scan of their
        cells. More go to the shards, block by block.
        """
        values = table.dense().finite()
        by_tree = self.n_cells == 1 and not self.points.lazy
        if are_few(values, few.MOST_ROWS if by_tree else few.most_rows(self.cells)):
            queries = self.distance.queries(values.compute())
            if by_tree:
                begun = Queries.begin(self.cells, self.distance.manhattan, n_neighbors, queries)
                nearest = self._only_shard.search(begun)
            else:
                nearest = few.search(self._aligned_shards, queries, n_neighbors)
            found = self.distance.of_nearest(nearest)
            return replace(constants([found]), known_lengths=(len(queries),), width=n_neighbors)
        points = near(values, self.points).map(self.distance.queries)
        return self.shards.query(points, n_neighbors).map(self.distance.of_nearest)

    def graph(self, n_neighbors: int) -> Blocks:
        """Blocks of the distances and ids of the indexed objects' neighbours among themselves."""
        shards, offers = self.shards.upload(), None
        if self.forced or self.cells.copies > 1:
            options = n_neighbors, self.distance.manhattan, self.seed, self.forced
            found = shards.within_cells(partial(descent.join_cell, *options))
        elif self.mutual_probes:
            found, offers = mutual_lists(shards, n_neighbors, self.mutual_probes)
        else:
            found = shards.own_queries(n_neighbors)
        lists = shards.as_graph(found, self.n_rows, n_neighbors, offers)
        return lists.map(self.distance.of_nearest)

    def recall(self, X: Any, listed: Blocks, own: bool, n_samples: int, seed: int) -> float:
        """The share of the true neighbours that a graph lists, for ``n_samples`` rows of X.

        ``listed`` has the graph's distances for each row of X; one counts if it is within that of
        the last true neighbour. With ``own``, X is the indexed objects, and none may find itself.
        """
        values, listed = read_queries(X, self).measured().finite(), listed.measured()
        if values.n_rows != listed.n_rows or not listed.n_rows:
            raise ValueError(f"X has {values.n_rows} rows, and the graph has {listed.n_rows}.")
        rows = some_rows(values.n_rows, n_samples, seed)
        queries = self.distance.points(values.take(rows).compute())
        own_ids = rows if own else np.full(len(rows), -1)
        truth = scan(self.points, self.ids, queries, own_ids, listed.width, self.distance.manhattan)
        farthest = self.distance.distances(truth.costs[:, -1:])
        return float(np.mean(listed.take(rows).compute() <= farthest * (1 + 1e-6)))


def read_queries(X: Any, index: Any) -> Table:
    """Take rows that have the columns of a ``CellIndex`` or a ``SparseIndex``."""
    if (table := read_dense_or_sparse(X)).n_columns != index.n_columns:
        raise ValueError(f"X has {table.n_columns} columns, but the index has {index.n_columns}.")
    require_columns(table.names, index.names, "the index")
    return table


def cell_index_of(index: Any) -> Any:
    """The ``CellIndex`` or ``SparseIndex`` inside a user's ``NeighborIndex``."""
    return index._cell_index  # noqa: SLF001
