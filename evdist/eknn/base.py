"""What the two estimators share: taking objects as rows, as dissimilarities or as a graph."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted

from evdist.blocks.core import Blocks, block_rows, cut
from evdist.blocks.gather import Kept
from evdist.blocks.intake import Table
from evdist.blocks.iteration import Journal
from evdist.estimator import Estimator
from evdist.neighbors.graph import NeighborGraph, from_dissimilarities
from evdist.neighbors.index import NeighborIndex, build_graph
from evdist.neighbors.space import METRICS

METRIC = StrOptions({*METRICS, "precomputed"})


class NeighborEstimator(Estimator):
    """An estimator that answers from the neighbours of an object among the fitted ones."""

    metric: str
    _index: NeighborIndex | None
    _n_fitted: int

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

    def _own_graph(
        self, objects: Table | NeighborGraph, n_neighbors: int, journal: Journal
    ) -> NeighborGraph:
        if isinstance(objects, NeighborGraph):
            return objects._nearest(n_neighbors)
        build = partial(
            build_graph, objects, n_neighbors, self.metric, seed_of(journal), journal.progress
        )
        if self.metric == "precomputed":
            build = partial(from_dissimilarities, objects, n_neighbors, own=True)
        return (journal / "graph").once(build)._indexed_like(objects)

    def _remember_objects(
        self, objects: Table | NeighborGraph, index: NeighborIndex | None, n_rows: int
    ) -> None:
        self._index, self._n_fitted = index, n_rows
        if isinstance(objects, Table):
            self._remember_columns(objects)
        elif index is not None:
            self._remember_columns(index._columns())
        else:
            self.n_features_in_ = n_rows
            self.__dict__.pop("feature_names_in_", None)

    def _new_graph(self, X: Any, n_neighbors: int) -> NeighborGraph:
        """The fitted neighbours of new objects; lazy if they are."""
        if isinstance(X, NeighborGraph):
            check_is_fitted(self)
            if X._n_fitted != self._n_fitted:
                raise ValueError(
                    f"The graph's neighbours are among {X._n_fitted} objects, but the model was "
                    f"fitted on {self._n_fitted}."
                )
            return X._nearest(n_neighbors)
        if self.metric != "precomputed" and getattr(self, "_index", True) is None:
            raise ValueError(
                "This model was fitted on a graph that has no index, so X must be the new "
                "objects' graph: NeighborGraph(indices, distances, n_fitted=...)."
            )
        self._refuse_sparse_graph(X)
        table = self._read_new(X)
        if self._index is None:
            return from_dissimilarities(table, n_neighbors, own=False)
        return self._index._query(table, n_neighbors)

    def _refuse_sparse_graph(self, X: Any) -> None:
        if self.metric == "precomputed" and scipy.sparse.issparse(X):
            raise TypeError(
                "X is a sparse graph, and toarray() would put its absent pairs at distance 0. "
                "Pass NeighborGraph(indices, distances) instead."
            )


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
