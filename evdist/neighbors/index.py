"""NeighborIndex: objects arranged for finding neighbours, on one machine or many."""

from numbers import Real
from typing import Any, cast

from evdist.base.parameters import COUNT, RANDOM_STATE
from evdist.blocks import Progress, Verbosity, freed_on_failure
from evdist.intake.sparse import read_dense_or_sparse
from evdist.neighbors.cell_index import read_queries
from evdist.neighbors.distance import METRICS
from evdist.neighbors.edges import Edges, Index, build_graph, build_index
from evdist.neighbors.graph import NeighborGraph, graph_of
from evdist.neighbors.planning import RECALL, SearchOptions
from evdist.records import Stored, storable, stored
from evdist.upstream import Interval, StrOptions, validate_parameter_constraints

_CONSTRAINTS = {
    "n_neighbors": [COUNT],
    "metric": [StrOptions(METRICS)],
    "recall": [Interval(Real, 0, 1, closed="right")],
    "cell_size": [COUNT, StrOptions({"auto"})],
    "algorithm": [StrOptions({"auto", "tree", "pynndescent"})],
    "random_state": list(RANDOM_STATE),
}


@storable("neighbors.NeighborIndex")
class NeighborIndex(Stored):
    """Objects sorted into cells, so that a query searches only the few cells around it.

    The index of lazy data stays on the cluster, and no worker holds all of it. It may be queried
    from several threads at once.

    Parameters
    ----------
    X : array, dataframe or sparse matrix of shape (n, d)
        Sparse rows of over 256 columns are searched exactly, at quadratic cost.
    n_neighbors : int
        The most neighbours that will be asked for.
    metric : {"euclidean", "cosine", "manhattan"}
    recall : float
        The share of the true neighbours to aim for, which decides how many cells a query visits.
        With 1 it visits them all: the search is exact, and its cost quadratic.
    cell_size : int or "auto"
        The mean number of objects around a cell's centre, raised to 2 (K + 1) if it is less.
    algorithm : {"auto", "tree", "pynndescent"}
        How ``graph`` searches. "tree" visits the cells that a query would. "auto" visits fewer
        where that is faster, by letting each comparison serve both objects.
        "pynndescent" gives large, overlapping cells to that library.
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

    _stored = stored(cell_index="_cell_index")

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
        given = SearchOptions(n_neighbors, metric, recall, cell_size, algorithm)
        options = _checked(given, random_state)
        self._cell_index = build_index(read_dense_or_sparse(X).measured(), options, random_state)

    @property
    def n_neighbors(self) -> int:
        return self._cell_index.n_neighbors

    @property
    def metric(self) -> str:
        return self._cell_index.distance.metric

    @property
    def n_cells(self) -> int:
        return self._cell_index.n_cells

    def __len__(self) -> int:
        return self._cell_index.n_rows

    def __repr__(self) -> str:
        return (
            f"NeighborIndex: {len(self):,} objects in {self.n_cells:,} cell"
            f"{'s' * (self.n_cells > 1)}, of which a query visits {self._cell_index.probes}"
        )

    def query(self, X: Any, n_neighbors: int | None = None) -> NeighborGraph:
        """The nearest indexed objects of each row of X, of shape (m, d); lazy if X is."""
        index = self._cell_index
        return graph_of(Edges.into(index, read_queries(X, index), self._count(n_neighbors)), self)

    @freed_on_failure()
    def graph(self, n_neighbors: int | None = None) -> NeighborGraph:
        """The nearest other objects of each indexed one, computed and kept."""
        return graph_of(Edges.within(self._cell_index, self._count(n_neighbors)), self)

    def _count(self, n_neighbors: int | None) -> int:
        """The number of neighbours to find: the index's own for None, and never more than that."""
        if n_neighbors is None:
            return self.n_neighbors
        _validate(n_neighbors=n_neighbors)
        if n_neighbors > self.n_neighbors:
            raise ValueError(
                f"n_neighbors={n_neighbors}, but the index was built for {self.n_neighbors}."
            )
        return int(n_neighbors)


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
    given = SearchOptions(n_neighbors, metric, recall, cell_size, algorithm)
    options = _checked(given, random_state)
    with freed_on_failure(), Progress("neighbor_graph", verbose) as progress:
        edges = build_graph(read_dense_or_sparse(X).measured(), options, random_state, progress)
    index = NeighborIndex.__new__(NeighborIndex)
    index._cell_index = cast(Index, edges.index)  # noqa: SLF001
    return graph_of(edges, index)


def _checked(options: SearchOptions, random_state: Any) -> SearchOptions:
    """Validate the user's parameters."""
    _validate(**options._asdict(), random_state=random_state)
    return options._replace(n_neighbors=int(options.n_neighbors))


def _validate(**given: Any) -> None:
    validate_parameter_constraints(_CONSTRAINTS, given, "NeighborIndex")
