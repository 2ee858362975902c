"""GraphClustering: communities of the neighbour graph, as a credal partition."""

from dataclasses import KW_ONLY
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.utils.validation import check_is_fitted

from evdist.base import FitContext, FitResult, TrainingData, whole_copy
from evdist.base.parameters import COUNT, POSITIVE, RANDOM_STATE, parameter
from evdist.belief import rows_of
from evdist.blocks import Blocks, Verbosity
from evdist.communities.clusterer import WalkClusterer
from evdist.communities.driver import Search, completed
from evdist.communities.evidence import FittedObjects, Level
from evdist.communities.resolution import Request
from evdist.communities.strangeness import SCORE_ROWS, distances_to_tenth, mean_distances
from evdist.communities.walks import MOST_CLUSTERS
from evdist.intake import Table
from evdist.intake.sparse import SparseTable
from evdist.neighbors.cell_index import CellIndex
from evdist.neighbors.edges import Edges
from evdist.neighbors.graph import NeighborGraph
from evdist.neighbors.nodes import METRIC, Nodes
from evdist.neighbors.sparse_graph import edges_of_matrix, is_graph
from evdist.records import stored


class GraphClustering(WalkClusterer):
    """Find clusters, and their number, as communities of the graph of nearest neighbours.

    It suits embeddings and wide tables. The Leiden method finds nested communities at every
    resolution, and the level that is both informative and steady is chosen.

    Parameters
    ----------
    n_clusters : int or "auto"
    n_neighbors : int
        Fewer are used if the data or a given graph has no more.
    resolution : float or "auto"
        Maximise modularity at this resolution, in place of choosing one. Higher gives more
        clusters.
    min_cluster_size : int or "auto"
        The objects of a smaller group are outliers. Repeated rows count once. "auto" is √n / 4,
        from 2 up to ``n_neighbors``, or 1 at a given resolution.
    metric : {"euclidean", "cosine", "manhattan", "precomputed"}
        With "precomputed", X holds dissimilarities to the fitted objects.
    random_state : int, RandomState, Generator or None
    verbose : bool or "auto"

    Attributes
    ----------
    n_clusters_ : int
    labels_ : array of shape (n,)
        Numbered from the largest cluster down. −1 marks an object with no path to any cluster.
    partition_ : CredalPartition
        Each object has mass on its cluster, on a pair, on the whole frame and on the empty set.
    resolution_ : float
        The given one, or that at which modularity gives about these clusters, if there is any.
    levels_ : DataFrame
        Nested partitions from coarse to fine, with their ``n_clusters``, ``score``, ``resolution``,
        ``modularity`` at resolution 1, ``smallest`` and ``largest`` size, and which is ``chosen``.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, _ = make_blobs(2000, n_features=20, centers=12, random_state=0)
    >>> model = GraphClustering(random_state=0).fit(X)
    >>> model.n_clusters_, model.cut(n_clusters=4).n_clusters_
    (12, 4)
    """

    n_clusters: int | str = parameter("auto", COUNT)
    _: KW_ONLY
    n_neighbors: int = parameter(15, COUNT)
    resolution: float | str = parameter("auto", POSITIVE)
    min_cluster_size: int | str = parameter("auto", COUNT)
    metric: str = parameter("euclidean", METRIC)
    random_state: Any = parameter(None, *RANDOM_STATE)
    verbose: Verbosity = parameter("auto", "verbose")

    _stored = stored(
        "n_clusters_",
        "resolution_",
        "levels_",
        tree="_tree",
        profile="_profile",
        excess="_excess",
        sparseness="_sparseness",
    )

    def fit(self, X: Any, y: Any = None, *, checkpoint: Any = None) -> Self:  # type: ignore[override]
        """Find the clusters.

        Parameters
        ----------
        X : array or dataframe of shape (n, d), NeighborGraph, or sparse matrix of shape (n, n)
            A sparse matrix has in each row the distances to that object's neighbours.
        y : None
            Present for scikit-learn's pipelines.
        checkpoint : str or path, optional
            A folder or URL in which the fit keeps its progress. The same call goes on from there.
        """
        return super().fit(X, checkpoint=checkpoint)

    def cut(self, n_clusters: int) -> Self:
        """A fitted copy with another number of clusters, from the same tree and with no new search.

        Any number up to the last of ``levels_`` will do. The partitions of one fit are nested.
        """
        check_is_fitted(self)
        if not isinstance(n_clusters, Integral) or isinstance(n_clusters, bool) or n_clusters < 1:
            raise ValueError(f"n_clusters must be a positive integer; got {n_clusters!r}.")
        other = whole_copy(self).set_params(n_clusters=n_clusters, resolution="auto")
        index = rows_of(self.partition_).index if hasattr(self, "partition_") else None
        index = None if self._gaps and self._gaps.counts else index
        rows = self._objects.distances, self._objects.ids, self._objects.members
        other._choose(int(n_clusters), *rows)  # noqa: SLF001
        other._remember_partition(other._own_masses(index))  # noqa: SLF001
        return other

    def score_samples(self, X: Any) -> Any:
        """How usual each object is, of shape (n,); lazy if X is. Lower is stranger.

        It is minus the sum of two distances: the mean one to the object's neighbours, and that to
        the nearest tenth of the fitted objects, by which a small, compact group is strange too. The
        second needs a fit on dense rows.
        """
        check_is_fitted(self)
        X, gaps = self._completed(X)
        graph = self._read_new(X)
        index, lengths = self._neighborhood.index, self._neighborhood.lengths(graph)
        found = graph.as_given(lengths.map(mean_distances, width=1))
        if isinstance(index, CellIndex) and not isinstance(X, NeighborGraph):
            table, sample = self._read_rows_like_fit(X), index.sample(SCORE_ROWS, 0)
            table = table.dense() if isinstance(table, SparseTable) else table
            wide = table.finite().map(partial(distances_to_tenth, index.distance, sample))
            wide = wide.align(found.known_lengths) if found.known_lengths else wide
            found = found.map(np.add, wide)
        found = found.map(np.negative)
        return (gaps.scored(found) if gaps else found).result(float)

    def _read(self, X: Any) -> Table | Edges:
        if is_graph(X, self.metric):
            return edges_of_matrix(X, self.n_neighbors)
        return super()._read(X)

    def _fit(self, data: TrainingData, context: FitContext) -> FitResult:
        nodes, _ = Nodes.of(data.objects, self.metric).distinct(0)
        request = self._request(nodes.count)
        nodes.warn_if_mostly_repeats(type(self).__name__)
        # Lists that are much longer than the clusters would hide the gaps between them.
        most = max(min(self.n_neighbors, 2 * nodes.count // max(request.n_clusters or 0, 4)), 1)
        if nodes.count == 1:  # an object needs a neighbour, if only its copy
            nodes, request = Nodes.of(data.objects, self.metric), Request(1, None, 1)
        self._neighborhood, graph = nodes.link(nodes.at_most(most), context, quick=True)

        distances, ids = nodes.held(self._neighborhood.lengths(graph)), nodes.held(graph.ids)
        search = Search(distances, ids, request, context)
        members, tree, self._excess, self._profile = search.run()
        self._tree, self._sparseness = completed(tree, members, graph.index), search.sparseness

        context.progress.show("weighing the evidence", 0.95)
        self._choose(request.n_clusters or tree.n_found, distances, ids, members)
        if request.resolution:
            self.resolution_ = request.resolution
            self.levels_.loc[self.levels_["chosen"], "resolution"] = request.resolution
        masses = self._own_masses(data.objects.row_index)
        return FitResult(None, self._neighborhood.sample(), masses)

    def _request(self, n_rows: int) -> Request:
        count = None if isinstance(self.n_clusters, str) else int(self.n_clusters)
        resolution = None if isinstance(self.resolution, str) else float(self.resolution)
        if count and resolution:
            raise ValueError("Give n_clusters or resolution, not both: each decides the other.")
        least = None if isinstance(self.min_cluster_size, str) else int(self.min_cluster_size)
        return Request.of(n_rows, self.n_neighbors, count, resolution, least)

    def _choose(self, count: int, *rows: Blocks) -> None:
        """Take the level with this many clusters."""
        levels = self._tree.levels(self._profile, count)
        self.n_clusters_ = int(count)
        self.levels_ = levels.assign(chosen=levels["n_clusters"] == count)
        self.resolution_ = float(levels["resolution"][self.levels_["chosen"]].item())
        if count > MOST_CLUSTERS:
            raise ValueError(f"There are {count:,} clusters, and the limit is {MOST_CLUSTERS:,}.")
        level = Level.of(self._tree, self.n_clusters_, self._excess, self._sparseness)
        self._objects = FittedObjects.at(level, *rows)

    def _read_new(self, X: Any) -> Edges:
        if scipy.sparse.issparse(X) and self._neighborhood.index is None:
            read = partial(edges_of_matrix, X, self._n_neighbors, self._neighborhood.n_fitted)
            graph = read()
            is_new = graph.among_themselves and not self._was_fitted(graph)
            return read(own=False) if is_new else graph
        return super()._read_new(X)

    def _was_fitted(self, graph: Edges) -> bool:
        """A square matrix may be that of as many new objects."""
        nearest = (own.compute()[:, 0] for own in (graph.ids, self._objects.ids))
        return np.array_equal(*nearest)
