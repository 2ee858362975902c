"""The first stage of a fit on the neighbour graph: which rows are its nodes, and their links."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from evdist.base import FitContext
from evdist.blocks import Blocks, Kept, as_lazy_as, block_rows, cut, warn
from evdist.blocks.few import rows_at
from evdist.blocks.repeats import Repeats, Selection, find_repeats
from evdist.blocks.sparse import signatures
from evdist.compiled.jit import Array
from evdist.intake import Table
from evdist.neighbors.distance import METRICS
from evdist.neighbors.edges import Edges, Index, build_graph, build_index, farthest
from evdist.neighbors.graph import NeighborGraph, edges_of
from evdist.neighbors.neighborhood import Neighborhood, kept_columns, refuse_sparse_graph
from evdist.neighbors.planning import SearchOptions
from evdist.neighbors.sparse_graph import edges_of_matrix, is_graph

METRIC = {*METRICS, "precomputed"}
# A fit warns if this share of a graph's objects have a copy in it, or if its rows are on average so
# many copies of one. Both are far beyond what chance gives in measured data.
MANY_COPIES, COPIES_A_ROW = 0.05, 10


def read_objects(
    X: Any, metric: str, read_rows: Callable[[Any], Table], sparse_neighbors: int = 0
) -> Table | Edges:
    """Take the objects of a fit as a given graph, or else by ``read_rows``.

    A method that takes a sparse matrix as a graph says how many ``sparse_neighbors`` it needs.
    """
    if sparse_neighbors and is_graph(X, metric):
        return edges_of_matrix(X, sparse_neighbors)
    if not isinstance(X, NeighborGraph):
        refuse_sparse_graph(X, metric)
        return read_rows(X)
    if not (graph := edges_of(X)).among_themselves:
        raise ValueError(
            "fit takes the graph of the objects among themselves, from neighbor_graph(X) or "
            "index.graph(). This one is a query's."
        )
    if X.index is not None and metric not in (X.index.metric, "precomputed"):
        raise ValueError(f"metric={metric!r}, but the graph was built with {X.index.metric!r}.")
    return graph


@dataclass(frozen=True, eq=False)
class Nodes:
    """The ``objects`` that a fit links. If they are not all the ``rows``, ``kept`` says which.

    ``distinct`` sets ``all_equal`` if the rows are copies of one. It then keeps them all, since an
    object needs a neighbour.
    """

    objects: Table | Edges
    metric: str
    rows: Blocks
    kept: Selection | None = None
    all_equal: bool = False

    @classmethod
    def of(cls, objects: Table | Edges, metric: str) -> Nodes:
        """Nodes for all the objects, with none left out."""
        return cls(objects, metric, objects.values)

    @property
    def count(self) -> int:
        return self.kept.count if self.kept else self.rows.n_rows

    @property
    def can_be_selected(self) -> bool:
        """Whether rows can be left out: not of a given graph, nor of a matrix that is no square."""
        square = self.metric != "precomputed" or self.count == self.objects.n_columns
        return isinstance(self.objects, Table) and square

    def only(self, kept: Selection) -> Nodes:
        """With only the ``kept`` ones of these nodes."""
        assert isinstance(self.objects, Table)
        table = self.objects.of_other_rows(kept.of(self.objects.values))
        table = kept_columns(table, kept.places) if self.metric == "precomputed" else table
        return replace(self, objects=table, kept=self.kept.then(kept) if self.kept else kept)

    def distinct(self, n_neighbors: int, labels: Any = None) -> tuple[Nodes, Repeats | None]:
        """Take repeated rows once, if over ``n_neighbors`` are left: a copy is no new evidence.

        Returns the nodes, and which rows they stand for, or None if all were kept. With ``labels``,
        equal rows are copies only if equally labelled.
        """
        if not (isinstance(self.objects, Table) and self.can_be_selected):
            return self, None
        repeats = find_repeats(self.objects.finite().map(signatures), labels)
        if repeats is None or repeats.count <= n_neighbors:
            return replace(self, all_equal=repeats is not None and repeats.count == 1), None
        return self.only(repeats), repeats

    def warn_if_mostly_repeats(self, method: str) -> None:
        if self.count * COPIES_A_ROW < self.rows.n_rows:
            warn(
                f"The {self.rows.n_rows:,} rows hold only {self.count:,} distinct ones, which "
                f"{method} takes once. If their counts shape the clusters, use "
                "DensityClustering or ECM."
            )

    def at_most(self, n_neighbors: int) -> int:
        """``n_neighbors``, capped by the number of other nodes and by a given graph's width."""
        given = self.objects.ids.width if isinstance(self.objects, Edges) else n_neighbors
        return int(min(n_neighbors, given, max(self.count - 1, 1)))

    def link(
        self, n_neighbors: int, context: FitContext, *, rough: bool = False
    ) -> tuple[Neighborhood, Edges]:
        """Find each node's neighbours.

        Returns what a model keeps to find the neighbours of new objects, and the graph. A ``rough``
        search is quicker, and enough for clustering.
        """
        objects, metric = self.objects, self.metric
        if isinstance(objects, Edges):
            graph = objects.nearest(n_neighbors).persist()
        else:
            options = SearchOptions(n_neighbors, metric, rough=rough)
            build = partial(build_graph, objects, options, context.random_state, context.progress)
            if metric == "precomputed":
                build = partial(Edges.from_dissimilarities, objects, n_neighbors, own=True)
            graph = (context / "graph").once(build).indexed_like(objects)
        # Only equal rows were linked once. In a given graph, among dissimilarities and under the
        # cosine, others can be at no distance too.
        if isinstance(objects, Edges) or metric in ("precomputed", "cosine"):
            _warn_of_copies(graph, metric)
        return self._neighborhood(graph.index), graph

    def index(self, n_neighbors: int, context: FitContext) -> Neighborhood:
        """``link`` without the graph, for a fit that needs only the neighbours of new objects."""
        if isinstance(self.objects, Edges) or self.metric == "precomputed":
            return self.link(n_neighbors, context)[0]
        options = SearchOptions(n_neighbors, self.metric)
        build = partial(build_index, self.objects, options, context.random_state)
        return self._neighborhood((context / "index").once(build))

    def held(self, blocks: Blocks) -> Kept:
        """Blocks for the model to keep: on the workers if its input was there, and else here."""
        return Kept.like(self.rows, blocks)

    def by_row(self, blocks: Blocks) -> Blocks:
        """Spread a value for each node to the input's rows; lazy if the input is."""
        return as_lazy_as(rows_at(blocks, self.kept.places) if self.kept else blocks, self.rows)

    def _neighborhood(self, index: Index | None) -> Neighborhood:
        places = Kept.of(self.kept.places) if self.kept else None
        return Neighborhood(self.metric, index, self.rows.n_rows, places)


def _warn_of_copies(graph: Edges, metric: str) -> None:
    """Warn if many objects are at distance 0 from a neighbour, as repeated rows would be."""
    rounding = 1e-9 if metric == "cosine" else 1e-6  # a cosine distance is a square
    share = graph.distances.reduce(partial(_count_copies, rounding)) / graph.ids.n_rows
    if share > MANY_COPIES:
        warn(
            f"{share:.0%} of the objects have a neighbour at distance 0, to rounding. If those are "
            "repeated rows, they count as further evidence. Drop the repeats first: only rows of "
            "X that are exactly equal are taken once."
        )


def _count_copies(rounding: float, distances: Array) -> int:
    """How many objects' first distance is at most the share ``rounding`` of their farthest."""
    return int(np.count_nonzero(distances[:, 0] <= rounding * farthest(distances)))


def working_blocks(distances: Blocks, ids: Blocks) -> tuple[Blocks, Blocks]:
    """Recut and persist a graph's distances and ids, for a method that makes many passes.

    The blocks' lengths depend on the graph's shape alone, not on the input's partitions.
    """
    lengths = cut(ids.n_rows, block_rows(ids.width))
    distances, ids = (
        blocks.upload().align(lengths).map(np.ascontiguousarray).persist()
        for blocks in (distances, ids)
    )
    return distances, ids
