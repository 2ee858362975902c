"""What a model on the neighbour graph keeps to find the fitted neighbours of new objects."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from evdist.base.classifier import Recognized
from evdist.base.gaps import Gaps
from evdist.blocks import Blocks, Sample, StoredWithBlocks
from evdist.blocks.few import rows_at
from evdist.compiled.jit import Array
from evdist.intake import ROWS, Table
from evdist.intake.source import is_sparse
from evdist.neighbors.distance import as_lengths
from evdist.neighbors.edges import Dense, Edges, Searchable, is_fitted_object
from evdist.neighbors.graph import NeighborGraph, edges_of
from evdist.neighbors.whitening import Whitening
from evdist.pairwise.values import refuse_new_similarities
from evdist.records import storable


@storable("neighbors.Neighborhood")
@dataclass(frozen=True, eq=False, repr=False)
class Neighborhood(StoredWithBlocks):
    """The search for the neighbours of new objects among the nodes. ``Nodes.link`` makes one.

    Attributes
    ----------
    index
        Of the graph's nodes; None after a fit on dissimilarities, or on a graph that had none.
    n_fitted
        The rows of the fit.
    places
        Each row's node, or −1, if repeated or unlabelled rows were left out of the graph.
    whitening
        What the rows went through before they were indexed.
    """

    metric: str
    index: Searchable | None
    n_fitted: int
    places: Blocks | None
    whitening: Whitening | None = None

    def sample(self) -> Sample | None:
        """Some of the nodes, if they are dense rows."""
        return Sample.of(self.index.sample(ROWS, seed=0)) if isinstance(self.index, Dense) else None

    def neighbors_of(
        self, X: Any, count: int, read_rows: Callable[[Any], Table], *, or_fewer: bool = False
    ) -> Edges:
        """The ``count`` nodes nearest to each new object of X; lazy if X is.

        X is the objects' ``NeighborGraph``, or else rows or dissimilarities, which ``read_rows``
        makes a table of. With ``or_fewer``, a graph that lists fewer neighbours is taken as it is.
        """
        if isinstance(X, NeighborGraph):
            if (graph := edges_of(X)).n_fitted != self.n_fitted:
                raise ValueError(
                    f"The graph's neighbours are among {graph.n_fitted} objects, but the model was "
                    f"fitted on {self.n_fitted}."
                )
            count = min(count, graph.ids.width) if or_fewer else count
            if self.places is not None:
                graph = graph.renumbered(rows_at(self.places, graph.ids))
            return graph.nearest(count)
        if self.metric != "precomputed" and self.index is None:
            raise ValueError(
                "This model was fitted on a graph that has no index, so X must be the new "
                "objects' graph: NeighborGraph(indices, distances, n_fitted=...)."
            )
        refuse_sparse_graph(X, self.metric)
        table = self.whitened(read_rows(X))
        if self.index is not None:
            return Edges.into(self.index, table, count)
        if table.values.known_lengths is not None:
            refuse = partial(refuse_new_similarities, np.arange(self.n_fitted))
            table = replace(table, values=table.values.map(refuse, table.values.positions()))
        table = table if self.places is None else kept_columns(table, self.places)
        return Edges.from_dissimilarities(table, count, own=False)

    def whitened(self, table: Table) -> Table:
        """New rows under the whitening that the fitted ones went through, if there was any."""
        return self.whitening.of_table(table.dense()) if self.whitening else table

    def lengths(self, graph: Edges) -> Blocks:
        """The graph's distances under ``as_lengths``, which takes the root of a cosine's."""
        return graph.distances.map(partial(as_lengths, self._graph_metric))

    def distances(self, lengths: Blocks) -> Blocks:
        """The inverse of ``lengths``."""
        return lengths.map(np.square) if self._graph_metric == "cosine" else lengths

    @property
    def _graph_metric(self) -> str:
        return self.metric if self.index is None else self.index.distance.metric

    def recognized(
        self, graph: Edges, gaps: Gaps | None, labelled: Blocks | None, n_left_out: int = 0
    ) -> Recognized:
        """Count the objects of ``graph`` that equal a labelled node, and bound the share by chance.

        That shows whether a classifier is being tested on its training rows. ``labelled`` marks the
        nodes with a label, or is None if all have one. Rows that ``gaps`` knows to have had no
        value do not count, nor do the ``n_left_out`` fitted rows that the model left out for having
        no label.
        """
        nearest = graph.ids.column(0)
        if graph.among_themselves:  # where an object is not among its own neighbours
            nearest = graph.ids.positions().map(np.asarray, width=1)
            nearest = nearest if self.places is None else self.places.align(nearest.lengths)
        marks = nearest.map(np.ones_like) if labelled is None else rows_at(labelled, nearest)
        own = graph.among_themselves and labelled is not None
        found = graph.distances.map(partial(_at_no_distance, own), marks, width=2)
        if gaps and gaps.unknown:
            found = gaps.blanked(found.align(gaps.unknown.lengths), 0)
        (count, n_twice), n_tested = found.reduce(partial(np.sum, axis=0)), graph.ids.n_rows
        n_rows = self.n_fitted - n_left_out
        n_distinct = n_rows if self.places is None else 1 + self.places.reduce(np.max, merge=max)
        # Bound the share of new objects that equal a fitted row by chance. It is about the share of
        # rows that have a copy (Good 1953), which is at most twice the share of extra copies.
        repeated = (n_rows - n_distinct) / n_rows + n_twice / max(n_tested, 1)
        return Recognized(int(count), n_tested, min(2 * repeated, 1), n_distinct)


def refuse_sparse_graph(X: Any, metric: str) -> None:
    if metric == "precomputed" and is_sparse(X):
        raise TypeError(
            "X is a sparse graph, and toarray() would put its absent pairs at distance 0. "
            "Pass NeighborGraph(indices, distances) instead."
        )


def _at_no_distance(own: bool, distances: Array, labelled: Array) -> Array:
    """Two columns of 0 or 1: whether an object is a labelled node, and whether it equals two nodes.

    ``distances`` are to its neighbours, and ``labelled`` marks whether the nearest has a label.
    With ``own`` the objects are the nodes themselves, and ``labelled`` marks their own labels.
    """
    first = is_fitted_object(distances)
    second = first & is_fitted_object(distances[:, 1:]) if distances.shape[1] > 1 else first & False
    return np.column_stack([(first | own) & (labelled > 0), second]).astype(float)


def kept_columns(table: Table, places: Blocks) -> Table:
    """From dissimilarities to all the fitted rows, those to the first row of each node.

    ``places`` has the node of each fitted row, or −1 for a row that was left out.
    """
    numbers, first = np.unique(places.compute(), return_index=True)
    first = first[numbers >= 0]
    values = table.finite().map(partial(np.take, indices=first, axis=1), width=len(first))
    return replace(table, values=values, names=None)
