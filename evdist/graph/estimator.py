"""Estimators on the neighbour graph, which take objects as rows, as dissimilarities or as one."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from evdist.base import Estimator, FitContext, read_like_fit
from evdist.base.classifier import Recognized
from evdist.base.gaps import Gaps
from evdist.blocks import Blocks, Kept, RowIndex, Sample, block_rows, cut, warn
from evdist.blocks.few import rows_at
from evdist.blocks.repeats import Repeats, Selection, find_repeats
from evdist.blocks.sparse import signatures
from evdist.compiled.jit import Array
from evdist.graph.undirected import farthest, is_fitted_object
from evdist.intake import ROWS, Table
from evdist.intake.source import is_sparse
from evdist.neighbors.cell_index import CellIndex
from evdist.neighbors.cells import quick_cell
from evdist.neighbors.distance import METRICS
from evdist.neighbors.edges import Edges, Index, build_graph
from evdist.neighbors.graph import NeighborGraph, edges_of
from evdist.records import stored

METRIC = {*METRICS, "precomputed"}
MANY_COPIES = 0.05
COPIES_A_ROW = 10


class NeighborEstimator(Estimator):
    """An estimator that answers from the neighbours of an object among the fitted ones."""

    _stored = stored(index="_index", n_fitted="_n_fitted", places="_places")
    _checkpoints_rows = _takes_sparse = True
    #: Whether the graph of new objects may list fewer neighbours than are wanted.
    _takes_fewer = False
    metric: str
    _n_neighbors: int

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.sparse = self.metric != "precomputed"
        return tags

    def _to_store(self) -> dict[str, Any]:
        state = super()._to_store().items()
        return {key: Kept.of(item) if isinstance(item, Blocks) else item for key, item in state}

    def _read(self, X: Any) -> Table | Edges:
        if not isinstance(X, NeighborGraph):
            self._refuse_sparse_graph(X)
            return super()._read(X)
        if not (graph := edges_of(X)).among_themselves:
            raise ValueError(
                "fit takes the graph of the objects among themselves, from neighbor_graph(X) or "
                "index.graph(). This one is a query's."
            )
        if X.index is not None and self.metric not in (X.index.metric, "precomputed"):
            raise ValueError(
                f"metric={self.metric!r}, but the graph was built with {X.index.metric!r}."
            )
        return graph

    def _distinct(
        self, objects: Table | Edges, n_neighbors: int, labels: Blocks | None = None
    ) -> tuple[Table | Edges, Repeats | None]:
        """Take repeated rows once, if that leaves enough neighbours: a copy is no new evidence."""
        if isinstance(objects, Edges):
            return objects, None
        if self.metric == "precomputed" and objects.values.n_rows != objects.n_columns:
            return objects, None  # for its graph to refuse
        repeats = find_repeats(objects.finite().map(signatures), labels)
        if repeats is None or repeats.count <= n_neighbors:
            return objects, None
        return self._only(objects, repeats), repeats

    def _only(self, objects: Table, kept: Selection) -> Table:
        values = kept.of(objects.values)
        table = replace(objects, values=values, index=RowIndex.of_positions(values))
        return _kept_columns(table, kept.places) if self.metric == "precomputed" else table

    def _own_graph(
        self, objects: Table | Edges, n_neighbors: int, context: FitContext, *, quick: bool = False
    ) -> Edges:
        """``quick`` lets a few thousand wide rows be searched in cells, and so not exactly."""
        if isinstance(objects, Edges):
            return _checked_for_copies(objects.nearest(n_neighbors), self.metric)
        options = self.metric, context.random_state, context.progress
        build = partial(build_graph, objects, n_neighbors, *options)
        if quick:
            build = partial(
                build, cell_size=quick_cell(objects.values.n_rows, objects.n_columns, n_neighbors)
            )
        if self.metric == "precomputed":
            build = partial(Edges.from_dissimilarities, objects, n_neighbors, own=True)
        graph = (context / "graph").once(build).indexed_like(objects)
        may_repeat = self.metric in ("precomputed", "cosine")  # though no two rows are equal
        return _checked_for_copies(graph, self.metric) if may_repeat else graph

    def _keep_index(
        self, index: Index | None, n_rows: int, kept: Selection | None
    ) -> Sample | None:
        """Keep what finds the neighbours of new objects, and give a sample of its points."""
        self._index, self._n_fitted = index, n_rows
        # If only some rows are indexed, these are every row's number among them.
        self._places = None if kept is None else Kept.of(kept.places)
        return Sample.of(index.sample(ROWS, seed=0)) if isinstance(index, CellIndex) else None

    def _completed(self, X: Any) -> tuple[Any, Gaps | None]:
        return (X, None) if isinstance(X, NeighborGraph) else super()._completed(X)

    def _read_new(self, X: Any) -> Edges:
        """The fitted neighbours of new objects; lazy if they are."""
        if isinstance(X, NeighborGraph):
            if (graph := edges_of(X)).n_fitted != self._n_fitted:
                raise ValueError(
                    f"The graph's neighbours are among {graph.n_fitted} objects, but the model was "
                    f"fitted on {self._n_fitted}."
                )
            count = min(self._n_neighbors, graph.ids.width if self._takes_fewer else np.inf)
            if self._places is not None:
                graph = graph.renumbered(rows_at(self._places, graph.ids))
            return graph.nearest(int(count))
        if self.metric != "precomputed" and self._index is None:
            raise ValueError(
                "This model was fitted on a graph that has no index, so X must be the new "
                "objects' graph: NeighborGraph(indices, distances, n_fitted=...)."
            )
        self._refuse_sparse_graph(X)
        table = read_like_fit(self, self._read_table(X))
        if self._index is not None:
            return Edges.into(self._index, table, self._n_neighbors)
        table = table if self._places is None else _kept_columns(table, self._places)
        return Edges.from_dissimilarities(table, self._n_neighbors, own=False)

    def _matches(self, X: Any, labelled: Blocks | None, n_left_out: int = 0) -> Recognized:
        """For a classifier. ``labelled`` marks the indexed objects with a label, or is None."""
        X, gaps = self._completed(X)
        graph = self._read_new(X)
        nearest = graph.ids.map(partial(np.take, indices=0, axis=1), width=1)
        if graph.among_themselves:  # where an object is not among its own neighbours
            nearest = graph.ids.positions().map(np.asarray, width=1)
            nearest = nearest if self._places is None else self._places.align(nearest.lengths)
        marks = nearest.map(np.ones_like) if labelled is None else rows_at(labelled, nearest)
        own = graph.among_themselves and labelled is not None
        found = graph.distances.map(partial(_at_no_distance, own), marks, width=2)
        found = (
            gaps.blanked(found.align(gaps.unknown.lengths), 0) if gaps and gaps.unknown else found
        )
        (count, n_twice), n_tested = found.reduce(partial(np.sum, axis=0)), graph.ids.n_rows
        n_rows = self._n_fitted - n_left_out
        n_distinct = n_rows if self._places is None else 1 + self._places.reduce(np.max, merge=max)
        # A new object repeats a row about as often as a row repeats another (Good 1953), and each
        # extra copy shows at most two rows that do.
        repeated = (n_rows - n_distinct) / n_rows + n_twice / max(n_tested, 1)
        return Recognized(int(count), n_tested, min(2 * repeated, 1), n_distinct)

    def _as_lengths(self, graph: Edges) -> Blocks:
        """The distances, with a cosine's as the length of the chord."""
        metric = self.metric if self._index is None else self._index.distance.metric
        return graph.distances.map(np.sqrt) if metric == "cosine" else graph.distances

    def _refuse_sparse_graph(self, X: Any) -> None:
        if self.metric == "precomputed" and is_sparse(X):
            raise TypeError(
                "X is a sparse graph, and toarray() would put its absent pairs at distance 0. "
                "Pass NeighborGraph(indices, distances) instead."
            )


def warn_if_mostly_repeats(model: Estimator, n_distinct: int, n_rows: int) -> None:
    if n_distinct * COPIES_A_ROW < n_rows:
        warn(
            f"The {n_rows:,} rows hold only {n_distinct:,} distinct ones, which "
            f"{type(model).__name__} takes once. If their counts shape the clusters, use "
            "DensityClustering or ECM."
        )


def _at_no_distance(own: bool, distances: Array, labelled: Array) -> Array:
    """For each object, whether it is a labelled, fitted one; and whether it equals two of those."""
    first = is_fitted_object(distances)
    second = first & is_fitted_object(distances[:, 1:]) if distances.shape[1] > 1 else first & False
    return np.column_stack([(first | own) & (labelled > 0), second]).astype(float)


def _kept_columns(table: Table, places: Blocks) -> Table:
    """Of dissimilarities to the fitted objects, those to the first at each place."""
    numbers, first = np.unique(places.compute(), return_index=True)
    first = first[numbers >= 0]
    values = table.finite().map(partial(np.take, indices=first, axis=1), width=len(first))
    return replace(table, values=values, names=None)


def _checked_for_copies(graph: Edges, metric: str) -> Edges:
    rounding = 1e-9 if metric == "cosine" else 1e-6  # a cosine distance is a square
    share = graph.distances.reduce(partial(_count_copies, rounding)) / graph.ids.n_rows
    if share > MANY_COPIES:
        warn(
            f"{share:.0%} of the objects have a neighbour at distance 0, to rounding. If those are "
            "repeated rows, they count as further evidence. Drop the repeats first: only rows of "
            "X that are exactly equal are taken once."
        )
    return graph


def _count_copies(rounding: float, distances: Array) -> int:
    return int(np.count_nonzero(distances[:, 0] <= rounding * farthest(distances)))


def working_blocks(graph: Edges) -> tuple[Blocks, Blocks]:
    """Distances and ids for many passes, in blocks that do not depend on the input's."""
    lengths = cut(graph.ids.n_rows, block_rows(graph.ids.width))
    distances, ids = (
        blocks.upload().align(lengths).map(np.ascontiguousarray).persist()
        for blocks in (graph.distances, graph.ids)
    )
    return distances, ids
