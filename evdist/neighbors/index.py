"""NeighborIndex: objects arranged for finding neighbours, on one machine or many."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions, validate_parameter_constraints

from evdist.blocks.cleanup import freed_on_failure
from evdist.blocks.gather import Kept, near
from evdist.blocks.intake import Table, read_table
from evdist.blocks.progress import SILENT, Progress, Verbosity
from evdist.blocks.records import storable
from evdist.blocks.sampling import make_seed
from evdist.compiled.jit import Array
from evdist.estimator import AUTO, COUNT, RANDOM_STATE
from evdist.names import require_same
from evdist.neighbors import descent
from evdist.neighbors.graph import NeighborGraph, require_enough
from evdist.neighbors.planning import plan
from evdist.neighbors.search import Shards, scan
from evdist.neighbors.space import METRICS, Space

RECALL = 0.98

_CONSTRAINTS = {
    "n_neighbors": [COUNT],
    "metric": [StrOptions(METRICS)],
    "recall": [Interval(Real, 0, 1, closed="right")],
    "cell_size": [COUNT, AUTO],
    "algorithm": [StrOptions({"auto", "tree", "pynndescent"})],
    "random_state": RANDOM_STATE,
    "n_samples": [COUNT],
}


@storable("neighbors.NeighborIndex")
class NeighborIndex:
    """Objects sorted into cells, so that a query searches only the few cells around it.

    The index of lazy data stays on the cluster, and no worker holds all of it. It may be queried
    from several threads at once.

    Parameters
    ----------
    X : array or dataframe of shape (n, d)
    n_neighbors : int
        The most neighbours that will be asked for.
    metric : {"euclidean", "cosine", "manhattan"}
    recall : float
        The share of the true neighbours to aim for, which decides how many cells a query visits.
        With 1 it visits them all: the search is exact, and its cost quadratic.
    cell_size : int or "auto"
        The mean number of objects around a cell's centre, raised to 2 (K + 1) if it is less.
    algorithm : {"auto", "tree", "pynndescent"}
        How ``graph`` searches within a cell: exactly, by NN-descent, or whichever is faster.
    random_state : int, RandomState, Generator or None

    Attributes
    ----------
    n_neighbors, metric
    n_cells : int

    Examples
    --------
    >>> index = NeighborIndex([[0.0], [1.0], [3.0], [7.0]], 2)
    >>> index.query([[2.5]]).indices
    array([[2, 1]])
    >>> index.graph(1).distances.ravel()
    array([1., 1., 2., 4.])
    """

    @freed_on_failure()
    def __init__(
        self,
        X: Any,
        n_neighbors: int = 15,
        *,
        metric: str = "euclidean",
        recall: float = RECALL,
        cell_size: int | str = "auto",
        algorithm: str = "auto",
        random_state: Any = None,
    ) -> None:
        _validate(**{name: value for name, value in locals().items() if name in _CONSTRAINTS})
        table = X if isinstance(X, Table) else read_table(X).measured()
        self.n_neighbors, self._n_rows = int(n_neighbors), table.values.n_rows
        n_neighbors = self.n_neighbors
        require_enough(n_neighbors, self._n_rows, own=False)
        self._forced, self._seed = algorithm == "pynndescent", make_seed(random_state)
        if self._forced and (recall == 1 or n_neighbors > descent.MOST_NEIGHBORS):
            raise ValueError(
                f"algorithm='pynndescent' takes recall below 1 and n_neighbors up to "
                f"{descent.MOST_NEIGHBORS}; got {recall} and {n_neighbors}."
            )
        values, size = table.finite(), None if isinstance(cell_size, str) else int(cell_size)
        self._space, chosen = plan(values, metric, n_neighbors, recall, size, algorithm, self._seed)
        chosen.warn_if_below(recall)
        shards = Shards.fill(chosen.cells, values.map(self._space.points), self._space.manhattan)
        self._cells, self._sizes, self._names = shards.cells, shards.sizes, table.names
        self._points, self._ids = Kept.of(shards.points), Kept.of(shards.ids)

    @property
    def metric(self) -> str:
        return self._space.metric

    @property
    def n_cells(self) -> int:
        return self._cells.n_cells

    def __len__(self) -> int:
        return self._n_rows

    def __repr__(self) -> str:
        return (
            f"NeighborIndex: {len(self):,} objects in {self.n_cells:,} cell"
            f"{'s' * (self.n_cells > 1)}, of which a query visits {self._cells.probes}"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_points": Kept.of(self._points), "_ids": Kept.of(self._ids)}

    def query(self, X: Any, n_neighbors: int | None = None) -> NeighborGraph:
        """The nearest indexed objects of each row of X, of shape (m, d); lazy if X is."""
        return self._query(self._read(X), self._count(n_neighbors))

    @freed_on_failure()
    def graph(self, n_neighbors: int | None = None) -> NeighborGraph:
        """The nearest other objects of each indexed one, computed and kept."""
        return self._graph(self._count(n_neighbors), None)

    @property
    def _shards(self) -> Shards:
        return Shards(self._cells, self._sizes, self._points, self._ids, self._space.manhattan)

    def _columns(self) -> Table:
        """A table with the index's columns and no rows."""
        return replace(read_table(np.empty((0, self._points.width))), names=self._names)

    def _count(self, n_neighbors: int | None) -> int:
        if n_neighbors is None:
            return self.n_neighbors
        _validate(n_neighbors=n_neighbors)
        if n_neighbors > self.n_neighbors:
            raise ValueError(
                f"n_neighbors={n_neighbors}, but the index was built for {self.n_neighbors}."
            )
        return int(n_neighbors)

    def _read(self, X: Any) -> Table:
        table, width = read_table(X), self._points.width
        if table.n_columns != width:
            raise ValueError(f"X has {table.n_columns} columns, but the index has {width}.")
        require_same(table.names, self._names, "the index")
        return table

    def _query(self, table: Table, n_neighbors: int) -> NeighborGraph:
        points = near(table.finite(), self._points).map(self._space.points)
        found = self._shards.query(points, n_neighbors).map(partial(_measured, self._space))
        return NeighborGraph._of(found, table, len(self), self, own=False)

    def _graph(self, n_neighbors: int, like: Table | None) -> NeighborGraph:
        require_enough(n_neighbors, len(self), own=True)
        found = self._shards.graph(len(self), n_neighbors, self._seed, self._forced)
        found = found.map(partial(_measured, self._space))
        return NeighborGraph._of(found, like, len(self), self, own=True)

    def _recall_of(self, graph: NeighborGraph, X: Any, n_samples: int, random_state: Any) -> float:
        _validate(n_samples=n_samples, random_state=random_state)
        values, listed = self._read(X).measured().finite(), graph._distances.measured()
        if values.n_rows != listed.n_rows or not listed.n_rows:
            raise ValueError(f"X has {values.n_rows} rows, and the graph has {listed.n_rows}.")
        generator = np.random.default_rng(make_seed(random_state))
        rows = np.sort(generator.choice(values.n_rows, min(n_samples, values.n_rows), False))
        queries = self._space.points(values.take(rows).compute())
        own_ids = rows if graph._among_themselves else np.full(len(rows), -1)
        manhattan = self._space.manhattan
        truth = scan(self._points, self._ids, queries, own_ids, graph.n_neighbors, manhattan)
        farthest = self._space.distances(truth.costs[:, -1:])
        return float(np.mean(listed.take(rows).compute() <= farthest * (1 + 1e-6)))


def neighbor_graph(
    X: Any,
    n_neighbors: int = 15,
    *,
    metric: str = "euclidean",
    recall: float = RECALL,
    cell_size: int | str = "auto",
    algorithm: str = "auto",
    random_state: Any = None,
    verbose: Verbosity = "auto",
) -> NeighborGraph:
    """Find the nearest other objects of every object, at near-linear cost.

    The parameters are those of ``NeighborIndex``, and ``verbose`` shows a progress bar. The graph
    of lazy data is kept on the cluster, in the partitions of X.

    Examples
    --------
    >>> neighbor_graph([[0.0], [1.0], [3.0], [7.0]], 2).indices
    array([[1, 2],
           [0, 2],
           [1, 0],
           [2, 1]])
    """
    _validate(n_neighbors=n_neighbors)
    options = {"recall": recall, "cell_size": cell_size, "algorithm": algorithm}
    with freed_on_failure(), Progress("neighbor_graph", verbose) as progress:
        table = read_table(X).measured()
        return build_graph(table, n_neighbors, metric, random_state, progress, **options)


def build_graph(
    table: Table,
    n_neighbors: int,
    metric: str,
    random_state: Any,
    progress: Progress = SILENT,
    **options: Any,
) -> NeighborGraph:
    require_enough(int(n_neighbors), table.values.n_rows, own=True)
    progress.show("sorting the objects into cells")
    index = NeighborIndex(table, n_neighbors, metric=metric, random_state=random_state, **options)
    progress.show("finding neighbours")
    return index._graph(int(n_neighbors), table)


def _validate(**given: Any) -> None:
    validate_parameter_constraints(_CONSTRAINTS, given, "NeighborIndex")


def _measured(space: Space, nearest: tuple[Array, Array]) -> tuple[Array, Array]:
    return space.distances(nearest[0]), nearest[1]
