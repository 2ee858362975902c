"""What the two estimators share: taking objects as rows, as dissimilarities or as a graph."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import scipy.sparse
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted

from evdist.blocks.core import Blocks, block_rows, cut
from evdist.blocks.gather import Kept
from evdist.blocks.index import RowIndex
from evdist.blocks.intake import Table
from evdist.blocks.iteration import Journal
from evdist.blocks.repeats import Repeats, find_repeats, spread
from evdist.columns import ROWS, warn_if_dominated
from evdist.compiled.jit import Array
from evdist.estimator import Estimator
from evdist.neighbors.graph import NeighborGraph, from_dissimilarities
from evdist.neighbors.index import NeighborIndex, build_graph
from evdist.neighbors.space import METRICS

METRIC = StrOptions({*METRICS, "precomputed"})
MANY_COPIES = 0.05


class NeighborEstimator(Estimator):
    """An estimator that answers from the neighbours of an object among the fitted ones."""

    metric: str
    _index: NeighborIndex | None
    _n_fitted: int
    #: If rows were repeated, the number of each among the distinct ones, which alone are indexed.
    _places: Blocks | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__().items()
        return {key: Kept.of(item) if isinstance(item, Blocks) else item for key, item in state}

    def _read_objects(self, X: Any) -> tuple[Table | NeighborGraph, Blocks]:
        """Take the training objects, and give measured blocks with a row for each of them."""
        if not isinstance(X, NeighborGraph):
            self._refuse_sparse_graph(X)
            table = self._read_training(X)
            return table, table.values
        if not X._among_themselves:
            raise ValueError(
                "fit takes the graph of the objects among themselves, from neighbor_graph(X) or "
                "index.graph(). This one is a query's."
            )
        if X.index is not None and self.metric not in (X.index.metric, "precomputed"):
            raise ValueError(
                f"metric={self.metric!r}, but the graph was built with {X.index.metric!r}."
            )
        return X, X._as_given(X._ids)

    def _distinct(
        self, objects: Table | NeighborGraph, n_neighbors: int, labels: Blocks | None = None
    ) -> tuple[Table | NeighborGraph, Repeats | None]:
        """Take repeated rows once, if that leaves enough neighbours: a copy is no new evidence."""
        if isinstance(objects, NeighborGraph):
            return objects, None
        if self.metric == "precomputed" and objects.values.n_rows != objects.n_columns:
            return objects, None  # for its graph to refuse
        repeats = find_repeats(objects.finite(), labels)
        if repeats is None or repeats.n_distinct <= n_neighbors:
            return objects, None
        values = repeats.distinct(objects.values)
        table = replace(objects, values=values, index=RowIndex.of_positions(values))
        if self.metric == "precomputed":
            table = _distinct_columns(table, repeats.places)
        return table, repeats

    def _own_graph(
        self, objects: Table | NeighborGraph, n_neighbors: int, journal: Journal
    ) -> NeighborGraph:
        if isinstance(objects, NeighborGraph):
            return _checked_for_copies(objects._nearest(n_neighbors), self.metric)
        build = partial(
            build_graph, objects, n_neighbors, self.metric, seed_of(journal), journal.progress
        )
        if self.metric == "precomputed":
            build = partial(from_dissimilarities, objects, n_neighbors, own=True)
        graph = (journal / "graph").once(build)._indexed_like(objects)
        may_repeat = self.metric in ("precomputed", "cosine")  # though no two rows are equal
        return _checked_for_copies(graph, self.metric) if may_repeat else graph

    def _remember_objects(
        self,
        objects: Table | NeighborGraph,
        index: NeighborIndex | None,
        n_rows: int,
        repeats: Repeats | None,
    ) -> None:
        self._index, self._n_fitted = index, n_rows
        self._places = None if repeats is None else Kept.of(repeats.places)
        if index is None and isinstance(objects, NeighborGraph):
            return self._remember_unnamed(n_rows)
        table = objects if isinstance(objects, Table) else cast(NeighborIndex, index)._columns()
        self._remember_columns(table)
        if index is not None:
            ids = np.random.default_rng(0).choice(len(index), min(len(index), ROWS), False)
            warn_if_dominated(table, index._shards.pick(np.sort(ids)), stacklevel=3)

    def _new_graph(self, X: Any, n_neighbors: int) -> NeighborGraph:
        """The fitted neighbours of new objects; lazy if they are."""
        if isinstance(X, NeighborGraph):
            check_is_fitted(self)
            if X._n_fitted != self._n_fitted:
                raise ValueError(
                    f"The graph's neighbours are among {X._n_fitted} objects, but the model was "
                    f"fitted on {self._n_fitted}."
                )
            graph = X._nearest(n_neighbors)
            if self._places is not None:
                graph._ids = spread(self._places, graph._ids)
            return graph
        if self.metric != "precomputed" and getattr(self, "_index", True) is None:
            raise ValueError(
                "This model was fitted on a graph that has no index, so X must be the new "
                "objects' graph: NeighborGraph(indices, distances, n_fitted=...)."
            )
        self._refuse_sparse_graph(X)
        table = self._read_new(X)
        if self._index is None:
            if self._places is not None:
                table = _distinct_columns(table, self._places)
            return from_dissimilarities(table, n_neighbors, own=False)
        return self._index._query(table, n_neighbors)

    def _refuse_sparse_graph(self, X: Any) -> None:
        if self.metric == "precomputed" and scipy.sparse.issparse(X):
            raise TypeError(
                "X is a sparse graph, and toarray() would put its absent pairs at distance 0. "
                "Pass NeighborGraph(indices, distances) instead."
            )


def _distinct_columns(table: Table, places: Blocks) -> Table:
    """Of dissimilarities to the fitted objects, those to the first of their copies."""
    first = np.unique(places.compute(), return_index=True)[1]
    values = table.finite().map(partial(np.take, indices=first, axis=1), width=len(first))
    return replace(table, values=values, names=None)


def _checked_for_copies(graph: NeighborGraph, metric: str) -> NeighborGraph:
    rounding = 1e-9 if metric == "cosine" else 1e-6  # a cosine distance is a square
    share = graph._distances.reduce(partial(_count_copies, rounding)) / len(graph)
    if share > MANY_COPIES:
        warnings.warn(
            f"{share:.0%} of the objects have a neighbour at distance 0, to rounding. If those are "
            "repeated rows, they count as further evidence. Drop the repeats first: only rows of "
            "X that are exactly equal are taken once.",
            stacklevel=4,
        )
    return graph


def _count_copies(rounding: float, distances: Array) -> int:
    return int(np.count_nonzero(distances[:, 0] <= rounding * distances[:, -1]))


def seed_of(journal: Journal) -> int:
    return journal.seed % 2**32  # which the neighbour search takes as a random_state


def contents(objects: Table | NeighborGraph) -> dict[str, Blocks]:
    """What a checkpoint knows the objects by."""
    if isinstance(objects, Table):
        return {"X": objects.values}
    return {"X": objects._ids, "distances": objects._distances}


def working_blocks(graph: NeighborGraph) -> tuple[Blocks, Blocks]:
    """Distances and ids for many passes, in blocks that do not depend on the input's."""
    lengths = cut(len(graph), block_rows(graph.n_neighbors))
    distances, ids = (
        blocks.upload().align(lengths).map(np.ascontiguousarray).persist()
        for blocks in (graph._distances, graph._ids)
    )
    return distances, ids
