"""GraphClustering: communities of the neighbour graph, as a credal partition."""

import math
from dataclasses import KW_ONLY, replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.utils.validation import check_is_fitted

from evdist.base import Clusterer, FitContext, FitResult, TrainingData, whole_copy
from evdist.base.parameters import COUNT, POSITIVE, RANDOM_STATE, parameter
from evdist.belief import MassBlock, MassRows, rows_of
from evdist.blocks import Blocks, Kept, RowIndex, Verbosity, as_lazy_as, gather_rows, near
from evdist.blocks.repeats import spread
from evdist.communities import evidence
from evdist.communities.driver import Search
from evdist.communities.evidence import Level
from evdist.communities.hierarchy import MOST_PARTS, Hierarchy
from evdist.communities.resolution import Request
from evdist.compiled.jit import Array
from evdist.graph.estimator import METRIC, NeighborEstimator, warn_if_mostly_repeats
from evdist.intake import Table
from evdist.neighbors.cell_index import CellIndex
from evdist.neighbors.edges import Edges
from evdist.neighbors.sparse_graph import edges_of_matrix, is_graph
from evdist.records import stored


class GraphClustering(Clusterer, NeighborEstimator):
    """Find clusters, and their number, as communities of the graph of nearest neighbours.

    It suits embeddings and wide tables. The Leiden method finds nested communities at every
    resolution, and the level that is both informative and steady is chosen.

    Parameters
    ----------
    n_clusters : int or "auto"
    n_neighbors : int
        Fewer are used if the data or a given graph has no more.
    resolution : float or "auto"
        Maximise modularity at this resolution, in place of choosing one. Higher gives more clusters.
    min_cluster_size : int or "auto"
        The objects of a smaller group are outliers. Repeated rows count once. "auto" is √n / 4,
        from 2 up to ``n_neighbors``.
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
        The given one, or that at which modularity gives about these clusters.
    levels_ : DataFrame
        Nested partitions from coarse to fine, with their ``n_clusters``, ``score``, ``resolution``,
        ``modularity`` at resolution 1, ``smallest`` and ``largest`` cluster, and which is ``chosen``.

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
        distances="_distances",
        ids="_ids",
        members="_members",
        states="_states",
        tree="_tree",
        excess="_excess",
        choice="_choice",
        level="_level",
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
        other._choose(int(n_clusters), self._level.sparseness)  # noqa: SLF001
        other._remember_partition(other._own_masses(index))  # noqa: SLF001
        return other

    def _read(self, X: Any) -> Table | Edges:
        if is_graph(X, self.metric):
            return edges_of_matrix(X, self.n_neighbors)
        return super()._read(X)

    def _fit(self, data: TrainingData, context: FitContext) -> FitResult:
        rows = data.objects.values
        objects, repeats = self._distinct(data.objects, 1)
        n_rows = repeats.n_distinct if repeats else rows.n_rows
        request = self._request(n_rows)
        if repeats is not None:
            warn_if_mostly_repeats(self, n_rows, rows.n_rows)

        most = objects.ids.width if isinstance(objects, Edges) else max(n_rows - 1, 1)
        graph = self._own_graph(objects, min(self.n_neighbors, most), context, quick=True)
        sample = self._keep_index(graph.index, rows.n_rows, repeats)
        self._distances, self._ids = (
            Kept.of(as_lazy_as(own, rows)) for own in (self._as_lengths(graph), graph.ids)
        )
        search = Search(self._distances, self._ids, request, context)
        members, tree, self._excess, self._choice = search.run()
        self._members, self._tree = members, _completed(tree, members, graph.index)

        context.progress.show("weighing the evidence", 0.95)
        self._choose(request.n_clusters or (request.resolution and tree.n_found), search.sparseness)
        if request.resolution:
            self.resolution_ = self.levels_.loc[self.levels_["chosen"], "resolution"] = request.resolution
        index = data.objects.row_index if isinstance(data.objects, Edges) else data.objects.index
        return FitResult(None, sample, self._own_masses(index))

    def _request(self, n_rows: int) -> Request:
        count = None if isinstance(self.n_clusters, str) else int(self.n_clusters)
        resolution = None if isinstance(self.resolution, str) else float(self.resolution)
        if count and resolution:
            raise ValueError("Give n_clusters or resolution, not both: each decides the other.")
        least = self.min_cluster_size
        if isinstance(least, str):
            least = min(max(math.isqrt(n_rows) // 4, 2), self.n_neighbors)
            least = max(min(least, n_rows // (4 * (count or 1))), 1)
        if least * (count or 1) > n_rows:
            given = f"n_clusters={count}" * bool(count), f"min_cluster_size={least}" * (least > 1)
            raise ValueError(
                f"{' with '.join(filter(None, given))} needs {least * (count or 1):,} distinct "
                f"objects or more, but n_samples = {n_rows}."
            )
        return Request(count, resolution, int(least))

    def _choose(self, count: Any, sparseness: Any) -> None:
        """Take the level with this many clusters, or else that with the best score."""
        levels = self._tree.levels(self._choice.profile, *[count] * bool(count))
        count = count or levels["n_clusters"][levels["score"].idxmax()]
        self.n_clusters_ = int(count)
        self.levels_ = levels.assign(chosen=levels["n_clusters"] == count)
        self.resolution_ = float(levels["resolution"][self.levels_["chosen"]].item())
        self._level = Level.of(self._tree, self.n_clusters_, self._excess, sparseness)
        members = self._members.align(self._ids.lengths)
        states = self._level.states(members, self._distances, self._ids)
        self._states = Kept.of(as_lazy_as(states, self._ids))

    def _own_masses(self, index: RowIndex | None) -> MassRows:
        own = (part.align(self._ids.lengths) for part in (self._states, self._members))
        rows = [self._distances, self._ids, *own]
        if self._places is not None:
            rows = [spread(part, self._places) for part in rows]
        distances, ids, states, members = rows
        neighbors = gather_rows(self._states, ids)
        masses = distances.map(partial(_of_fitted, self._level), *neighbors, states, members)
        index = index or RowIndex.of_positions(masses)
        return self._as_rows(as_lazy_as(masses, self._ids).align(index.blocks.lengths), index)

    @property
    def _n_neighbors(self) -> int:  # type: ignore[override]
        """One more than in the fit, since a new object may be a fitted one."""
        return min(self._ids.width + 1, self._ids.n_rows)

    def _read_new(self, X: Any) -> Edges:
        if scipy.sparse.issparse(X) and self._index is None:
            return edges_of_matrix(X, self._n_neighbors, self._n_fitted)
        return super()._read_new(X, at_most=True)

    def _mass_rows(self, graph: Edges) -> MassRows:
        if graph.among_themselves and self._places is None:
            rows = self._own_masses(graph.row_index).sources[0]
            return self._as_rows(as_lazy_as(rows, graph.ids), graph.row_index)
        nearest = graph.ids.map(partial(np.take, indices=0, axis=1), width=1)
        seen = *gather_rows(self._states, graph.ids), spread(self._members, nearest)
        masses = self._as_lengths(graph).map(partial(_of_new, self._level, self._ids.width), *seen)
        return self._as_rows(graph.as_given(masses), graph.row_index)

    def _as_rows(self, masses: Blocks, index: RowIndex) -> MassRows:
        options = {"entries": evidence.ENTRIES, "labelled": True}
        return MassRows.of_clusters(masses, index, self._level.focal, **options)

    def _as_lengths(self, graph: Edges) -> Blocks:
        """The distances, with a cosine's as the length of the chord."""
        metric = self.metric if self._index is None else self._index.distance.metric
        return graph.distances.map(np.sqrt) if metric == "cosine" else graph.distances


def _of_fitted(level: Level, *neighbors_and_own: Array) -> MassBlock:
    *neighbors, states, members = neighbors_and_own
    return level.masses(*neighbors, evidence.labels_of(states), members[:, 1])


def _of_new(
    level: Level, width: int, distances: Array, table: Array, places: Array, nearest: Array
) -> MassBlock:
    """A new object at distance 0 from a fitted one is taken to be that one."""
    same, own = distances[:, 0] == 0, evidence.labels_of(table.take(places[:, 0]))
    distances = np.pad(distances, [(0, 0), (0, 1)], constant_values=np.inf)
    columns = same[:, None] + np.arange(min(width, places.shape[1]))
    distances = np.take_along_axis(distances, columns, 1)
    places = np.take_along_axis(places, np.minimum(columns, places.shape[1] - 1), 1)
    own = np.where(same, own, evidence.voted(distances, table, places))
    # What lies nearest to a group that is too small for a cluster is as much of a stray.
    return level.masses(distances, table, places, own, nearest[:, 1])


def _completed(tree: Hierarchy, members: Blocks, index: CellIndex | None) -> Hierarchy:
    """Join the parts of a disconnected graph by the distances between their means."""
    if index is None or not 2 < tree.n_parts <= MOST_PARTS:
        return tree
    parts = np.append(tree.clusters(tree.n_parts), tree.n_parts)
    leaves = spread(members, index.ids).align(index.points.lengths)
    sums, counts = near(index.points, leaves).reduce(partial(_sums, parts), leaves)
    return tree.completed(sums[:-1] / counts[:-1, None])


def _sums(parts: Array, points: Array, members: Array) -> tuple[Array, Array]:
    rows = parts.take(members[:, 0]), np.arange(len(points))
    inside = scipy.sparse.csr_array((np.ones(len(points)), rows), (parts[-1] + 1, len(points)))
    return inside @ points, inside.sum(axis=1)
