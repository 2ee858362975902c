"""EKNNClus: clustering by the evidential k-nearest-neighbour rule."""

import math
from dataclasses import KW_ONLY
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd

from evdist.base import Clusterer, FitContext, FitResult, TrainingData
from evdist.base.parameters import COUNT, POSITIVE, RANDOM_STATE, parameter
from evdist.belief import FocalSets, MassBlock, MassRows
from evdist.belief.construction import distinct_labels, label_codes
from evdist.blocks import SILENT, Blocks, Kept, Verbosity, as_lazy_as, gather_rows, refuse_if_huge
from evdist.blocks.repeats import spread
from evdist.compiled.jit import Array
from evdist.eknn.decay import Decay
from evdist.eknn.evidence import pooled
from evdist.eknn.valleys import joined
from evdist.graph.estimator import METRIC, NeighborEstimator, warn_if_mostly_repeats, working_blocks
from evdist.graph.sweeps import Solution, WeightedGraph
from evdist.intake import Table, read_column, read_table
from evdist.intake.sparse import SparseTable
from evdist.neighbors import exact
from evdist.neighbors.cell_index import CellIndex
from evdist.neighbors.edges import Edges, build_graph
from evdist.records import stored
from evdist.upstream import HasMethods, Interval

FINE_NEIGHBORS = 15
RESTARTS = 10
BYTES_AN_EDGE = 32


class EKNNClus(Clusterer, NeighborEstimator):
    """Find clusters, and their number, by giving each object the label its neighbours support.

    Every object starts in a cluster of its own, and the evidential k-nearest-neighbour rule is
    applied to one after another until none moves (Denœux, Kanjanatarakul and Sriboonchitta 2015).
    That takes a K near 3√n. So on large data it is done on a sample, whose labels are then spread
    to all the objects and refined with a small K.

    Parameters
    ----------
    n_neighbors : int or "auto"
        K; fewer neighbours give more clusters. "auto" is 3√n, after which clusters with no valley
        between them are joined, or 15 to refine labels on more than ``sample_size`` objects.
    quantile, power : float
        A neighbour at distance d gives its cluster the mass exp(−d^power / Q), where Q is this
        quantile of all neighbours' d^power.
    metric : {"euclidean", "cosine", "manhattan", "precomputed"}
        With "precomputed", X holds dissimilarities to the fitted objects.
    init : {"auto", "singletons", "sample"} or labels of shape (n,)
        "auto" starts from a sample where K is automatic and less than 3√n.
    sample_size : int
        Clusters with less than about 2 / √sample_size of the objects join their neighbours.
    n_init : int or "auto"
        Runs, of which the best with the most frequent number of clusters is kept. They are made on
        the sample if there is one. "auto" is 10, or 1 from given labels or on large data.
    max_iter : int
        The most sweeps in a run.
    random_state : int, RandomState, Generator or None
    verbose : bool or "auto"

    Attributes
    ----------
    n_clusters_ : int
    labels_ : array of shape (n,)
    partition_ : CredalPartition
        Masses on the clusters and on the whole frame.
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
    init: Any = parameter("auto", {"singletons", "sample"}, "array-like", HasMethods("compute"))
    sample_size: int = parameter(5000, Interval(Integral, 2, None, closed="left"))
    n_init: int | str = parameter("auto", COUNT)
    max_iter: int = parameter(300, COUNT)
    random_state: Any = parameter(None, *RANDOM_STATE)
    verbose: Verbosity = parameter("auto", "verbose")

    _stored = stored("n_clusters_", "criterion_", "n_neighbors_", labels="_labels", decay="_decay")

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

    def _fit(self, data: TrainingData, context: FitContext) -> FitResult:
        rows = data.objects.values
        start = None if isinstance(self.init, str) else _given_labels(self.init, rows)
        least = FINE_NEIGHBORS if isinstance(self.n_neighbors, str) else self.n_neighbors
        objects, repeats = self._distinct(data.objects, least)
        n_rows = repeats.count if repeats else rows.n_rows
        if repeats is not None:
            start, context = start and repeats.of(start), context / "distinct"
            warn_if_mostly_repeats(self, n_rows, rows.n_rows)
        self.n_neighbors_, coarse = self._strategy(objects, n_rows)
        counts_runs = start is None and self.n_init == "auto"
        if not (coarse or counts_runs or self.n_neighbors == "auto"):
            self._warn_if_set("sample_size", unused_since="no sample is drawn")

        # Find the neighbours, weigh them, and sweep until no label moves.
        graph = self._own_graph(objects, self.n_neighbors_, context)
        weighted, self._decay = self._weighted(graph, context.random_state)
        if coarse and isinstance(graph.index, CellIndex):
            start = self._from_sample(graph.index, weighted.ids.lengths[0], context)
        if start is None:
            automatic = isinstance(self.n_neighbors, str) and n_rows <= self.sample_size
            solution = self._from_singletons(weighted, graph, automatic, context)
        else:
            n_init = 1 if coarse else self._restarts(cheap=False)
            solution = weighted.solve(start, n_init, self.max_iter, context)
        labels, self.n_clusters_ = solution.numbered(), len(solution.names)
        self._labels, self.criterion_ = Kept.of(as_lazy_as(labels, rows)), solution.criterion

        # Pool the evidence of each object's neighbours.
        weights, ids, own = weighted.weights, weighted.ids, labels
        if repeats is not None:
            weights, ids, own = (spread(part, repeats.places) for part in (weights, ids, own))
            graph = graph.indexed_like(data.objects)
        masses = self._pooled(graph, weights, *gather_rows(labels, ids), own)
        sample = self._keep_index(graph.index, rows.n_rows, repeats)
        return FitResult(solution.outcome, sample, masses)

    @property
    def _n_neighbors(self) -> int:  # type: ignore[override]
        return self.n_neighbors_

    def _mass_rows(self, graph: Edges) -> MassRows:
        weights = graph.distances.map(self._decay.weights)
        return self._pooled(graph, weights, *gather_rows(self._labels, graph.ids))

    def _pooled(self, graph: Edges, weights: Blocks, *labels: Blocks) -> MassRows:
        masses = graph.as_given(weights.map(partial(_masses, self.n_clusters_), *labels))
        focal = FocalSets.singletons(self.n_clusters_, empty=True, whole=True)
        entries = min(graph.ids.width, self.n_clusters_) + 1
        return MassRows.of_clusters(masses, graph.row_index, focal, entries=entries, labelled=True)

    def _strategy(self, objects: Table | Edges, n_rows: int) -> tuple[int, bool]:
        """K for the graph of all the objects, and whether to start from a sample."""
        init = self.init if isinstance(self.init, str) else "labels"
        graph = objects if isinstance(objects, Edges) else None
        dense = self.metric != "precomputed" and not isinstance(objects, SparseTable)
        indexed = dense if graph is None else isinstance(graph.index, CellIndex)
        if init == "sample" and not indexed:
            raise ValueError("init='sample' needs dense rows, or a graph with its index.")
        if not isinstance(self.n_neighbors, str):
            return int(self.n_neighbors), init == "sample"
        count = wide = _wide_neighborhood(n_rows)
        if indexed and init != "singletons" and n_rows > self.sample_size:
            count = min(count, FINE_NEIGHBORS)
        if graph is not None:
            count = min(count, graph.ids.width)
        n_bytes = BYTES_AN_EDGE * n_rows * count * (count > FINE_NEIGHBORS)
        remedy = "Give a small n_neighbors" + ", or use init='auto'" * indexed
        refuse_if_huge(n_bytes, "3√n neighbours", f"{remedy}.")
        return count, init == "sample" or (init == "auto" and indexed and count < wide)

    def _weighted(self, graph: Edges, seed: int) -> tuple[WeightedGraph, Decay]:
        distances, ids = working_blocks(graph)
        decay = Decay.at_quantile(distances, self.quantile, float(self.power), seed)
        return WeightedGraph(ids, distances.map(decay.weights).persist()), decay

    def _restarts(self, cheap: bool) -> int:
        return (RESTARTS if cheap else 1) if isinstance(self.n_init, str) else self.n_init

    def _from_singletons(
        self, weighted: WeightedGraph, graph: Edges, automatic: bool, context: FitContext
    ) -> Solution:
        """``automatic`` says that K was chosen for no more objects than a sample has."""
        n_init = self._restarts(cheap=graph.ids.n_rows <= self.sample_size)
        solution = weighted.solve(weighted.singletons(), n_init, self.max_iter, context)
        if automatic:
            labels = solution.numbered().compute()
            merged = joined(labels, graph.distances.compute(), graph.ids.compute())
            if (merged != labels).any():
                start = Blocks.from_memory(merged)
                return weighted.solve(start, 1, self.max_iter, context / "joined")
        return solution

    def _from_sample(self, index: CellIndex, block_size: int, context: FitContext) -> Blocks:
        """Cluster a sample with a wide K, and give each object the label of its nearest member."""
        context.progress.show("clustering a sample")
        seed, shards = context.random_state, index.shards
        points = index.sample(self.sample_size, seed)
        count = _wide_neighborhood(len(points))
        graph = build_graph(read_table(points), count, index.distance.metric, seed, SILENT)
        weighted, _ = self._weighted(graph, seed)
        solution = self._from_singletons(weighted, graph, True, FitContext(seed, context.progress))
        nearest = partial(_nearest_label, points, solution.numbered().compute(), shards.manhattan)
        return shards.apply(nearest, index.n_rows, block_size)


def _wide_neighborhood(n_rows: int) -> int:
    """3√n, but few enough to leave room for three clusters among a few dozen objects."""
    return max(1, min(round(3 * math.sqrt(n_rows)), n_rows // 3))


def _given_labels(init: Any, rows: Blocks) -> Blocks:
    labels = read_column(init, rows, "init")
    names = distinct_labels(labels)
    if pd.isna(names).any():
        raise ValueError("init has a missing label. Give every object a cluster to start in.")
    return labels.map(partial(label_codes, names))


def _nearest_label(sample: Array, labels: Array, manhattan: bool, points: Array) -> Array:
    return labels[exact.search(exact.plant(sample), points, 1, manhattan).ids[:, 0]]


def _masses(
    n_clusters: int, weights: Array, table: Array, places: Array, own: Array | None = None
) -> MassBlock:
    """Masses on ∅, the clusters and Ω, in that order."""
    if n_clusters == 1:
        ones = np.ones((len(weights), 1), np.int32)
        return MassBlock(ones.astype(float), ones, np.zeros(len(weights), np.int64))
    block = pooled(weights, table, places, n_clusters)
    sets = block.of_sets(np.arange(1, n_clusters + 2, dtype=np.int32))
    return MassBlock(block.mass, sets, block.labels if own is None else own)
