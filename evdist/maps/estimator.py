"""NeighborMap: coordinates at which the objects stand near their neighbours."""

from dataclasses import KW_ONLY
from functools import cached_property
from numbers import Integral
from typing import Any, Self, cast

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin
from sklearn.utils.validation import check_is_fitted

from evdist.base import Estimator, FitContext, FitResult, TrainingData
from evdist.base.gaps import Gaps
from evdist.base.parameters import COUNT, RANDOM_STATE, parameter
from evdist.base.transformer import Transformer
from evdist.blocks import Blocks, Kept, Verbosity, as_lazy_as
from evdist.blocks.few import rows_at
from evdist.compiled.jit import Array
from evdist.intake import Table, read_table
from evdist.maps.driver import lay_out
from evdist.maps.models import READING, FittedGraph, fitted_graph_of
from evdist.maps.placing import place
from evdist.neighbors.cell_index import CellIndex
from evdist.neighbors.center_index import CenterIndex
from evdist.neighbors.edges import Edges
from evdist.neighbors.neighborhood import Neighborhood
from evdist.neighbors.nodes import METRIC, Nodes, read_objects
from evdist.neighbors.sampling import SAMPLE_SIZE, draw_rows, rows_to_sample
from evdist.neighbors.sparse_graph import edges_of_matrix
from evdist.records import stored
from evdist.upstream import Interval

# The numbers in an automatic sample: 64 MiB of float32, of which each worker can hold a copy.
SAMPLE_VALUES = 2**24


class NeighborMap(ClassNamePrefixFeaturesOutMixin, Transformer, Estimator):
    """Lay the graph of nearest neighbours out in two or three dimensions, to look at.

    Neighbours attract each other and all objects repel, as in UMAP and t-SNE. What is near on the
    map is alike; the sizes of groups and the gaps between them mean little.

    Parameters
    ----------
    n_components : {1, 2, 3}
    n_neighbors : int
        Fewer are used if the data or a given graph has no more.
    metric : {"euclidean", "cosine", "manhattan", "precomputed"}
        With "precomputed", X holds dissimilarities to the fitted objects.
    sample_size : int, "auto" or None
        With more objects than this, lay out about so many, and place the others in one pass. "auto"
        takes all up to about 2 million. None always takes all.
    random_state : int, RandomState, Generator or None
    verbose : bool or "auto"

    Attributes
    ----------
    embedding_ : float32 array of shape (n, n_components)
        Lazy if X is. Equal rows have one place, and a row that the fit left out has NaN.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, _ = make_blobs(2000, n_features=20, centers=12, random_state=0)
    >>> model = NeighborMap(random_state=0).fit(X[:1500])
    >>> model.embedding_.shape, model.transform(X[1500:]).shape
    ((1500, 2), (500, 2))
    """

    n_components: int = parameter(2, Interval(Integral, 1, 3, closed="both"))
    _: KW_ONLY
    n_neighbors: int = parameter(15, COUNT)
    metric: str = parameter("euclidean", METRIC)
    sample_size: int | str | None = parameter("auto", *SAMPLE_SIZE)
    random_state: Any = parameter(None, *RANDOM_STATE)
    verbose: Verbosity = parameter("auto", "verbose")

    _stored = stored(
        neighborhood="_neighborhood", nodes="_nodes", rows="_rows", n_listed="_n_listed"
    )
    _not_stored = ("_placed_rows",)
    _checkpoints_rows = _takes_sparse = True
    _nodes = cast(Blocks, None)  # the coordinates of the nodes of the graph
    #: The coordinates of the fit's rows. Those that were placed among a sample are held apart and
    #: not stored, since that would take a pass over the data.
    _rows = _placed_rows = cast("Blocks | None", None)

    def fit(self, X: Any, y: Any = None, *, checkpoint: Any = None) -> Self:  # type: ignore[override]
        """Make the map.

        Parameters
        ----------
        X : array or dataframe of shape (n, d), NeighborGraph, sparse matrix, or fitted model
            Whatever ``GraphClustering.fit`` takes. A fitted model on the neighbour graph, such as a
            ``GraphClustering``, gives its own graph, metric and sample, with no new search.
        y : None
            Present for scikit-learn's pipelines.
        checkpoint : str or path, optional
            A folder or URL in which the fit keeps its progress. The same call goes on from there.
        """
        if not isinstance(X, BaseEstimator):
            return super().fit(X, checkpoint=checkpoint)
        with self._fitting(checkpoint) as context:
            self._fit_model(fitted_graph_of(X), context)
        unused = ["sample_size", *["metric"] * (self.metric != self._neighborhood.metric)]
        self._warn_if_set(*unused, unused_since="the map is of a fitted model's graph")
        return self

    def fit_transform(self, X: Any, y: Any = None, *, checkpoint: Any = None) -> Any:
        """Fit, and give ``embedding_``."""
        return self.fit(X, checkpoint=checkpoint).embedding_

    def transform(self, X: Any) -> Any:
        """The places of new objects on the fitted map, of shape (n, n_components); lazy if X is."""
        check_is_fitted(self)
        X, gaps = self._completed(X)
        found = self._place(self._read_new(X))
        return (gaps.blanked(found, np.nan) if gaps else found).result(np.float32, (found.width,))

    @cached_property
    def embedding_(self) -> Any:
        check_is_fitted(self)
        if (rows := self._rows or self._placed_rows) is None:
            raise AttributeError(
                "A pickled, copied or loaded map of a sample has no embedding_. Call transform(X)."
            )
        return rows.result(np.float32, (rows.width,))

    @property
    def _n_features_out(self) -> int:
        return self._nodes.width

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _read(self, X: Any) -> Table | Edges:
        return read_objects(X, self.metric, super()._read, self.n_neighbors)

    def _read_new(self, X: Any) -> Edges:
        known = self._neighborhood
        if scipy.sparse.issparse(X) and known.index is None:
            return edges_of_matrix(X, self._n_listed, known.n_fitted, own=False)
        return known.neighbors_of(X, self._n_listed, self._read_rows_like_fit, or_fewer=True)

    def _fit(self, data: TrainingData, context: FitContext) -> FitResult:
        objects = data.objects
        if size := rows_to_sample(objects, self.sample_size, self.metric, SAMPLE_VALUES):
            self._fit_graph(draw_rows(objects, size, context.seed), self.metric, context)
            self._hold_sample_whole()
            self._keep_rows(self._read_new(objects), objects.values.lengths, data.gaps)
        else:
            self._fit_graph(objects, self.metric, context)
            self._keep_rows(None, objects.values.lengths, data.gaps)
        return FitResult(None, self._neighborhood.sample())

    def _fit_graph(self, objects: Table | Edges, metric: str, context: FitContext) -> None:
        """Link the distinct objects, and lay them out."""
        nodes, _ = Nodes.of(objects, metric).distinct(1)
        self._neighborhood, graph = nodes.link(nodes.at_most(self.n_neighbors), context, rough=True)
        self._lay_out(self._neighborhood.lengths(graph), graph.ids, nodes.rows, context)
        if nodes.all_equal:
            self._nodes = Kept.of(self._nodes.map(np.zeros_like))

    def _fit_model(self, model: FittedGraph, context: FitContext) -> None:
        known, index = model.neighborhood, model.neighborhood.index
        if isinstance(index, CenterIndex):  # the model has kept only centres of groups of objects
            centers = read_table(index.centers)
            context.bind(X=centers.values)
            self._fit_graph(centers, known.metric, context)
            self._nodes = Kept.of(self._coordinates_by_row())
        else:
            lengths, ids = model.lists or self._search_within(known)
            context.bind(X=ids, distances=lengths, notes_rows=True)
            self._neighborhood = known
            graph = Edges(lengths, ids, ids.n_rows, True).nearest(min(self.n_neighbors, ids.width))
            self._lay_out(graph.distances, graph.ids, ids, context)
        self._neighborhood = known
        for name in READING:
            self.__dict__.pop(name, None)
        self.__dict__.update(model.reading)
        lengths_given = model.gaps and model.gaps.counts
        self._keep_rows(model.placed, lengths_given or model.row_lengths, model.gaps)

    def _search_within(self, known: Neighborhood) -> tuple[Blocks, Blocks]:
        """The lists of a model that has kept only its index."""
        index = cast(CellIndex, known.index)
        graph = Edges.within(index, min(self.n_neighbors, index.n_rows - 1))
        return known.lengths(graph), graph.ids

    def _lay_out(self, lengths: Blocks, ids: Blocks, rows: Blocks, context: FitContext) -> None:
        found = lay_out(lengths, ids, self._neighborhood.index, int(self.n_components), context)
        self._nodes, self._n_listed = Kept.like(rows, found), ids.width

    def _hold_sample_whole(self) -> None:
        """Let each task search all of a sample that is small enough, so that no row has to move."""
        index = cast(CellIndex, self._neighborhood.index)
        if index.n_rows * index.n_columns <= 2 * SAMPLE_VALUES:  # a sample's size varies by chance
            rows = index.sample(index.n_rows, 0)
            whole = CenterIndex.of(self.metric, rows, index.names)
            self._neighborhood = Neighborhood(self.metric, whole, whole.n_rows, None)

    def _place(self, graph: Edges) -> Blocks:
        return graph.as_given(place(self._nodes, self._neighborhood.lengths(graph), graph.ids))

    def _coordinates_by_row(self) -> Blocks:
        """Each row gets the coordinates of its node."""
        if (places := self._neighborhood.places) is None:
            return self._nodes
        return as_lazy_as(rows_at(self._nodes, places).map(_unless_absent, places), self._nodes)

    def _keep_rows(
        self, placed: Edges | None, lengths: tuple[int, ...] | None, gaps: Gaps | None
    ) -> None:
        """Keep the coordinates of the fit's rows, in blocks like the input's."""
        rows = (self._place(placed) if placed else self._coordinates_by_row()).align(lengths)
        rows = gaps.spaced(rows, np.nan) if gaps else rows
        self._rows, self._placed_rows = (None, Kept.of(rows)) if placed else (Kept.of(rows), None)
        self.__dict__.pop("embedding_", None)


def _unless_absent(coordinates: Array, places: Array) -> Array:
    return np.where(places[:, None] < 0, np.nan, coordinates)
