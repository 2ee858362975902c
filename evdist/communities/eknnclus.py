"""EKNNClus: clustering by the evidential k-nearest-neighbour rule."""

import math
from dataclasses import KW_ONLY, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from evdist.base import FitContext, FitResult, Outcome, TrainingData
from evdist.base.parameters import COUNT, POSITIVE, RANDOM_STATE, parameter, unless_auto
from evdist.belief import FocalSets, MassBlock, MassRows
from evdist.belief.construction import distinct_labels, label_codes
from evdist.blocks import Blocks, RowIndex, Verbosity, gather_rows, refuse_if_huge
from evdist.blocks.few import look_up_rows
from evdist.communities.clusterer import WalkClusterer
from evdist.communities.copies import are_clusters
from evdist.communities.decay import Decay
from evdist.communities.driver import NEIGHBORS, Lists, few_neighbors
from evdist.communities.evidence import FittedObjects, Level
from evdist.communities.graph_clustering import Communities
from evdist.communities.sparseness import Sparseness
from evdist.communities.valleys import merge_shallow_valleys
from evdist.communities.walks import MOST_CLUSTERS
from evdist.compiled.jit import Array
from evdist.graph.pooling import pooled
from evdist.graph.sweeps import WeightedGraph
from evdist.intake import Table, read_column
from evdist.neighbors.cell_index import CellIndex
from evdist.neighbors.edges import Edges
from evdist.neighbors.nodes import METRIC, Nodes, working_blocks
from evdist.neighbors.sampling import LEAST_SAMPLE
from evdist.records import stored
from evdist.upstream import HasMethods, Interval

# Up to so many objects, runs from singletons are cheap, and their graph fits in one process.
RESTARTS, FEW_OBJECTS = 10, 5000
# An id, a distance and a weight, and the neighbour's label during a sweep.
BYTES_AN_EDGE = 32


class EKNNClus(WalkClusterer):
    """Find clusters, and their number, by giving each object the label its neighbours support.

    The evidential k-nearest-neighbour rule is applied to one object after another until none moves
    (Denœux, Kanjanatarakul and Sriboonchitta 2015). From singletons that takes a K near the size of
    the clusters. So by default it starts from the communities that ``GraphClustering`` finds.

    Parameters
    ----------
    n_neighbors : int or "auto"
        A number is the K of the published method, with its masses; fewer give more clusters.
        "auto" is 15, or with ``init="singletons"`` 3√n, after which clusters with no valley between
        them are joined.
    quantile, power : float
        A neighbour at distance d gives its cluster the mass exp(−d^power / Q), where Q is this
        quantile of all neighbours' d^power.
    metric : {"euclidean", "cosine", "manhattan", "precomputed"}
        With "precomputed", X holds dissimilarities to the fitted objects.
    whiten : bool or "auto"
        Under the Euclidean metric, shrink the directions in which clusters are long, if up to 128
        columns are correlated within them. "auto" does, unless the rows have length 1 or you give
        K or the start.
    init : {"auto", "singletons", "sample"} or labels of shape (n,)
        "auto" starts from singletons if K is given, and else from communities: those of a sample
        where there are more objects than ``sample_size``, or with "sample".
    sample_size : int
        A cluster needs about 20 objects in the sample, unless a gap sets it apart.
    n_init : int or "auto"
        Runs, of which the best with the most frequent number of clusters is kept. "auto" is 10 from
        singletons on up to 5,000 objects, and else 1.
    max_iter : int
        The most sweeps in a run.
    random_state : int, RandomState, Generator or None
    verbose : bool or "auto"

    Attributes
    ----------
    n_clusters_ : int
    labels_ : array of shape (n,)
        −1 marks an object with no path to any community.
    partition_ : CredalPartition
        Masses from short random walks: on a cluster, a pair, the whole frame and the empty set.
        The published ones are on the clusters and the whole frame.
    criterion_ : float
        Half the total weight of the neighbours that share their object's label.
    n_neighbors_, n_iter_ : int
    convergence_ : array of shape (n_iter_,)
        The number of objects that moved in each sweep of the run that was kept.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, _ = make_blobs(600, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> EKNNClus(random_state=0).fit(X).n_clusters_
    3
    """

    n_neighbors: int | str = parameter("auto", COUNT)
    _: KW_ONLY
    quantile: float = parameter(0.9, Interval(Real, 0, 1, closed="right"))
    power: float = parameter(1, POSITIVE)
    metric: str = parameter("euclidean", METRIC)
    whiten: bool | str = parameter("auto", "boolean")
    init: Any = parameter("auto", {"singletons", "sample"}, "array-like", HasMethods("compute"))
    sample_size: int = parameter(2**16, Interval(Integral, 2, None, closed="left"))
    n_init: int | str = parameter("auto", COUNT)
    max_iter: int = parameter(300, COUNT)
    random_state: Any = parameter(None, *RANDOM_STATE)
    verbose: Verbosity = parameter("auto", "verbose")

    _stored = stored("n_clusters_", "criterion_", "n_neighbors_", labels="_labels", decay="_decay")
    _objects = cast(FittedObjects, None)  # None if the masses are the published ones

    _if_one_cluster = "Lower n_neighbors, scale the columns, or give n_clusters to GraphClustering."

    def fit(self, X: Any, y: Any = None, *, checkpoint: Any = None) -> Self:  # type: ignore[override]
        """Find the clusters.

        Parameters
        ----------
        X : array or dataframe of shape (n, d), or NeighborGraph
        y : None
            Present for scikit-learn's pipelines.
        checkpoint : str or path, optional
            A folder or URL in which the fit keeps its progress. The same call goes on from there.
        """
        return super().fit(X, checkpoint=checkpoint)

    def _is_default(self) -> bool:
        by_communities = isinstance(self.init, str) and self.init != "singletons"
        return self.n_neighbors == "auto" and by_communities

    def _fit(self, data: TrainingData, context: FitContext) -> FitResult:
        given = self._whitened(data, context)
        by_communities = self._origin(given.objects, given.objects.values.n_rows) == "communities"
        fit = self._settle_communities if by_communities else self._link_and_sweep
        return self._finish(given, fit(given.objects, given.context))

    def _link_and_sweep(self, objects: Table | Edges, context: FitContext) -> FitResult:
        """Sweep on a graph of its own, from given labels, singletons or a sample's communities."""
        automatic = isinstance(self.n_neighbors, str)
        start = None if isinstance(self.init, str) else _given_labels(self.init, objects)
        rows = Nodes.of(objects, self.metric)
        nodes, repeats = rows.distinct(1 if automatic else int(self.n_neighbors))
        if repeats and automatic and are_clusters(nodes, repeats, NEIGHBORS):
            nodes, repeats = rows, None
        if (origin := self._origin(objects, nodes.count)) == "communities":  # without the repeats
            return self._settle_communities(objects, context)
        if repeats is not None:
            start, context = start and repeats.of(start), context / "distinct"
        nodes.warn_if_mostly_repeats(type(self).__name__)

        count = self._count_neighbors(nodes, origin)
        if origin == "sample":
            sampled = _rows_of(nodes.objects), self.metric, max(self.sample_size, LEAST_SAMPLE)
            start = Communities.of(*sampled, context / "start").labels
        else:
            self._warn_if_set("sample_size", unused_since="no sample is drawn")
        self._neighborhood, graph = nodes.link(count, context, rough=self._is_default())
        distances, ids = working_blocks(graph.distances, graph.ids)
        weights, labels, outcome = self._sweep(distances, ids, start, context)
        self._labels, index = nodes.held(labels), objects.row_index
        if automatic and origin != "singletons":
            lists = Lists(nodes.held(self._neighborhood.lengths(graph)), nodes.held(graph.ids))
            sparseness = lists.sparseness.between_copies(lists.sample, graph.index)
            self._start_walks(nodes, lists, labels.map(np.zeros_like), sparseness)
            return FitResult(outcome, masses=self._own_masses(index))
        self.__dict__.pop("_objects", None)
        weights, ids, own = map(nodes.by_row, (weights, ids, labels))
        graph = replace(graph, ids=ids, origin=(index, nodes.rows.lengths))
        masses = self._pool_neighbors(graph, weights, *gather_rows(labels, ids), own)
        return FitResult(outcome, masses=masses)

    def _settle_communities(self, objects: Table | Edges, context: FitContext) -> FitResult:
        """The default: sweep along the borders of ``GraphClustering``'s clusters, on its graph."""
        found = Communities.of(objects, self.metric, None, context := context / "default")
        self._neighborhood, fitted = found.neighborhood, cast(FittedObjects, found.objects)
        nodes = Nodes.of(objects, self.metric)
        lists = Lists(fitted.distances, fitted.ids)
        distances, ids = working_blocks(self._neighborhood.distances(lists.distances), lists.ids)
        start = fitted.members.column(0).map(fitted.level.clusters.take)
        _, labels, outcome = self._sweep(distances, ids, start, context, anchored=True)
        self._labels = nodes.held(labels)
        self._start_walks(nodes, lists, fitted.members.column(1), fitted.level.sparseness)
        if found.placed:
            return FitResult(outcome, masses=self._mass_rows(found.placed))
        return FitResult(outcome, masses=self._own_masses(objects.row_index))

    def _sweep(
        self,
        distances: Blocks,
        ids: Blocks,
        start: Blocks | None,
        context: FitContext,
        *,
        anchored: bool = False,
    ) -> tuple[Blocks, Blocks, Outcome[Any]]:
        """Weigh the neighbours, and relabel objects by their vote, from ``start`` or singletons.

        Gives the neighbours' weights, the objects' labels and the outcome of the iteration, and
        sets ``n_clusters_`` and ``criterion_``. ``anchored`` is that of ``WeightedGraph.solve``.
        """
        seed, self.n_neighbors_ = context.random_state, ids.width
        self._decay = Decay.at_quantile(distances, self.quantile, float(self.power), seed)
        weighted = WeightedGraph(ids, distances.map(self._decay.weights).persist())
        cheap = start is None and ids.n_rows <= FEW_OBJECTS
        n_init = unless_auto(self.n_init, int) or (RESTARTS if cheap else 1)
        solution = weighted.solve(start, n_init, self.max_iter, context, anchored)
        if cheap and isinstance(self.n_neighbors, str):
            found = solution.numbered().compute()
            merged = merge_shallow_valleys(found, distances.compute(), ids.compute())
            if (merged != found).any():
                own = context.after("joined", [solution.outcome])
                solution = weighted.solve(Blocks.from_memory(merged), 1, self.max_iter, own, False)
        # Objects with no path to a community keep the label −1, which is no cluster.
        cut_off = int(solution.names[0] < 0)
        self.n_clusters_, self.criterion_ = len(solution.names) - cut_off, solution.criterion
        labels = solution.numbered().map(partial(np.add, -cut_off))
        return weighted.weights, labels, solution.outcome

    def _start_walks(
        self, nodes: Nodes, lists: Lists, strays: Blocks, sparseness: Sparseness
    ) -> None:
        """Give the objects the states of short random walks, from which the masses follow.

        ``strays`` is 1 for an object whose group is too small to be a cluster. Sets ``_objects``.
        """
        if self.n_clusters_ > MOST_CLUSTERS:
            raise ValueError(f"init leaves over {MOST_CLUSTERS:,} clusters. Give n_neighbors.")
        labels, strays = (own.align(lists.ids.lengths) for own in (self._labels, strays))
        members = nodes.held(labels.map(_side_by_side, strays, width=2).persist())
        level = Level.of_labels(labels, self.n_clusters_, lists, sparseness)
        self._objects = FittedObjects.walked(level, lists.distances, lists.ids, members)

    def _read_new(self, X: Any) -> Edges:
        if self._objects:
            return super()._read_new(X)
        return self._neighborhood.neighbors_of(X, self.n_neighbors_, self._read_rows_like_fit)

    def _mass_rows(self, graph: Edges) -> MassRows:
        """Masses from walks, or else the published ones, which pool the neighbours' labels."""
        if self._objects:
            return super()._mass_rows(graph)
        weights = graph.distances.map(self._decay.weights)
        return self._pool_neighbors(graph, weights, *look_up_rows(self._labels, graph.ids))

    def _pool_neighbors(self, graph: Edges, weights: Blocks, *labels: Blocks) -> MassRows:
        """The published masses: Dempster's rule on the labels of neighbours of these weights.

        ``labels`` are ``table, places``, where ``table[places]`` has the neighbours' labels, and
        for fitted objects also their own labels.
        """
        masses = graph.as_given(weights.map(partial(_masses, self.n_clusters_), *labels))
        focal = FocalSets.singletons(self.n_clusters_, empty=True, whole=True)
        entries = min(graph.ids.width, self.n_clusters_) + 1
        return MassRows.of_clusters(masses, graph.row_index, focal, entries=entries, labelled=True)

    def _origin(self, objects: Table | Edges, n_nodes: int) -> str:
        """Where the sweeps start: from "labels", "singletons", "communities" or a "sample"."""
        origin = self.init if isinstance(self.init, str) else "labels"
        dense = type(objects) is Table and self.metric != "precomputed"
        indexed = isinstance(objects.index, CellIndex) if isinstance(objects, Edges) else dense
        if origin == "sample" and not indexed:
            raise ValueError("init='sample' needs dense rows, or a graph with its index.")
        if self._is_default():
            return "sample" if indexed and n_nodes > self.sample_size else "communities"
        return "singletons" if origin == "auto" else origin

    def _count_neighbors(self, nodes: Nodes, origin: str) -> int:
        """K: the given one, or else about 3√n from singletons and up to 15 from any other start."""
        if not isinstance(self.n_neighbors, str):
            return int(self.n_neighbors)
        automatic = _wide_neighborhood if origin == "singletons" else few_neighbors
        count = nodes.at_most(automatic(nodes.count))
        n_bytes = BYTES_AN_EDGE * nodes.count * count * (count > NEIGHBORS)
        refuse_if_huge(n_bytes, "3√n neighbours", "Give a small n_neighbors, or use init='auto'.")
        return count


def _rows_of(objects: Table | Edges) -> Table:
    """The objects, or those that a graph's index holds."""
    if isinstance(objects, Table):
        return objects
    rows = cast(CellIndex, objects.index).rows()
    return Table(rows, np.dtype(float), RowIndex.of_positions(rows), None)


def _wide_neighborhood(n_rows: int) -> int:
    """K for a start from singletons: 3√n, but at most n / 3, to leave room for three clusters."""
    return max(1, min(round(3 * math.sqrt(n_rows)), n_rows // 3))


def _given_labels(init: Any, objects: Table | Edges) -> Blocks:
    """Read ``init``, a label of any type for each object, as integer codes. None may be missing."""
    labels = read_column(init, objects.values, objects.row_index, "init")
    names = distinct_labels(labels)
    if pd.isna(names).any():
        raise ValueError("init has a missing label. Give every object a cluster to start in.")
    return labels.map(partial(label_codes, names))


def _side_by_side(labels: Array, strays: Array) -> Array:
    return np.column_stack([labels, strays]).astype(np.int32)


def _masses(
    n_clusters: int, weights: Array, table: Array, places: Array, own: Array | None = None
) -> MassBlock:
    """Masses on ∅, the clusters and Ω, from neighbours whose labels are ``table[places]``.

    Fitted objects keep their ``own`` labels.
    """
    if n_clusters == 1:
        ones = np.ones((len(weights), 1), np.int32)
        return MassBlock(ones.astype(float), ones, np.zeros(len(weights), np.int64))
    block = pooled(weights, table, places, n_clusters)
    sets = block.of_sets(np.arange(1, n_clusters + 2, dtype=np.int32))
    return MassBlock(block.mass, sets, block.labels if own is None else own)
