"""EKNNClus: clustering by the evidential k-nearest-neighbour rule."""

from __future__ import annotations

import math
import warnings
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions

from evdist.belief.construction import distinct_labels, label_codes
from evdist.belief.family import Family
from evdist.belief.partition import CredalPartition
from evdist.belief.rows import MassBlock, MassRows
from evdist.blocks.core import Blocks
from evdist.blocks.gather import Kept, as_lazy_as, gather_rows
from evdist.blocks.intake import Table, read_column
from evdist.blocks.iteration import Journal
from evdist.blocks.progress import Verbosity
from evdist.blocks.repeats import spread
from evdist.blocks.scheduling import refuse_if_huge
from evdist.compiled.jit import Array
from evdist.eknn.base import METRIC, NeighborEstimator, contents, seed_of, working_blocks
from evdist.eknn.evidence import pooled
from evdist.eknn.sweeps import Network, Solution
from evdist.eknn.valleys import joined
from evdist.estimator import AUTO, COUNT, POSITIVE, RANDOM_STATE, VERBOSE, Clusterer
from evdist.neighbors import exact
from evdist.neighbors.graph import NeighborGraph
from evdist.neighbors.index import NeighborIndex, neighbor_graph

FINE_NEIGHBORS = 15
RESTARTS = 10
MANY_COPIES = 10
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

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_neighbors": [COUNT, AUTO],
        "quantile": [Interval(Real, 0, 1, closed="right")],
        "power": [POSITIVE],
        "metric": [METRIC],
        "init": [StrOptions({"auto", "singletons", "sample"}), "array-like", HasMethods("compute")],
        "sample_size": [Interval(Integral, 2, None, closed="left")],
        "n_init": [COUNT, AUTO],
        "max_iter": [COUNT],
        "random_state": RANDOM_STATE,
        "verbose": VERBOSE,
    }

    def __init__(
        self,
        n_neighbors: int | str = "auto",
        *,
        quantile: float = 0.9,
        power: float = 1,
        metric: str = "euclidean",
        init: Any = "auto",
        sample_size: int = 5000,
        n_init: int | str = "auto",
        max_iter: int = 300,
        random_state: Any = None,
        verbose: Verbosity = "auto",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.quantile = quantile
        self.power = power
        self.metric = metric
        self.init = init
        self.sample_size = sample_size
        self.n_init = n_init
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, *, checkpoint: Any = None) -> Self:
        """Find the clusters.

        Parameters
        ----------
        X : array or dataframe of shape (n, d), or NeighborGraph
        y : None
            Present for scikit-learn's pipelines.
        checkpoint : str or path, optional
            A folder or URL in which the fit keeps its progress. The same call goes on from there.
        """
        with self._fitting(checkpoint) as journal:
            given, rows = self._read_objects(X)
            start = None if isinstance(self.init, str) else _given_labels(self.init, rows)
            journal.bind(**contents(given), notes_rows=True)
            least = FINE_NEIGHBORS if isinstance(self.n_neighbors, str) else self.n_neighbors
            objects, repeats = self._distinct(given, least)
            n_rows, seed = repeats.n_distinct if repeats else rows.n_rows, seed_of(journal)
            n_neighbors, coarse = self._strategy(objects, n_rows)
            counts_runs = start is None and self.n_init == "auto"
            if not (coarse or counts_runs or self.n_neighbors == "auto"):
                self._warn_if_set("sample_size", unused_since="no sample is drawn")
            if n_rows * MANY_COPIES < rows.n_rows:
                warnings.warn(
                    f"The {rows.n_rows:,} rows hold only {n_rows:,} distinct ones, which EKNNClus "
                    "takes once. If their counts shape the clusters, use DensityClustering or ECM.",
                    stacklevel=2,
                )
            if repeats is not None:
                start, journal = start and repeats.distinct(start), journal / "distinct"
            graph = self._own_graph(objects, n_neighbors, journal)
            network = self._network(*working_blocks(graph), seed)
            if coarse and graph.index is not None:
                start = self._from_sample(graph.index, network.ids.lengths[0], journal)
            if start is None:
                automatic = isinstance(self.n_neighbors, str) and n_rows <= self.sample_size
                solution = self._from_singletons(network, graph, automatic, journal)
            else:
                n_init = 1 if coarse else self._restarts(cheap=False)
                solution = network.solve(start, n_init, self.max_iter, journal)
            solution.outcome.warn_unless_converged("EKNNClus")

            labels, count = solution.numbered(), len(solution.names)
            weights, ids, own = network.weights, network.ids, labels
            if repeats is not None:
                weights, ids, own = (spread(part, repeats.places) for part in (weights, ids, own))
                graph = graph._indexed_like(cast(Table, given))
            masses = weights.map(partial(_masses, count), *gather_rows(labels, ids), own)
            partition = _partition(masses, graph, count)

            self._labels, self._decay = Kept.of(as_lazy_as(labels, rows)), network.decay
            self._remember_objects(given, graph.index, rows.n_rows, repeats)
            self._remember_partition(partition)
            self.n_clusters_, self.criterion_ = count, solution.criterion
            self.n_neighbors_ = n_neighbors
            self._remember_changes(solution.outcome.changes)
        return self

    def predict_mass(self, X: Any) -> CredalPartition:
        """The masses that their fitted neighbours give to new objects; lazy if X is."""
        graph = self._new_graph(X, getattr(self, "n_neighbors_", 0))
        weights, combine = (
            graph._distances.map(self._decay.weights),
            partial(_masses, self.n_clusters_),
        )
        masses = weights.map(combine, *gather_rows(self._labels, graph._ids))
        return _partition(masses, graph, self.n_clusters_)

    def _strategy(self, objects: Table | NeighborGraph, n_rows: int) -> tuple[int, bool]:
        """K for the graph of all the objects, and whether to start from a sample."""
        init = self.init if isinstance(self.init, str) else "labels"
        graph = objects if isinstance(objects, NeighborGraph) else None
        indexed = self.metric != "precomputed" if graph is None else graph.index is not None
        if init == "sample" and not indexed:
            raise ValueError("init='sample' needs the objects' rows, or a graph with its index.")
        if not isinstance(self.n_neighbors, str):
            return int(self.n_neighbors), init == "sample"
        count = wide = _wide_neighborhood(n_rows)
        if indexed and init != "singletons" and n_rows > self.sample_size:
            count = min(count, FINE_NEIGHBORS)
        if graph is not None:
            count = min(count, graph.n_neighbors)
        n_bytes = BYTES_AN_EDGE * n_rows * count * (count > FINE_NEIGHBORS)
        remedy = "Give a small n_neighbors" + ", or use init='auto'" * indexed
        refuse_if_huge(n_bytes, "3√n neighbours", f"{remedy}.")
        return count, init == "sample" or (init == "auto" and indexed and count < wide)

    def _network(self, distances: Blocks, ids: Blocks, seed: int) -> Network:
        return Network.weighing(distances, ids, self.quantile, float(self.power), seed)

    def _restarts(self, cheap: bool) -> int:
        return (RESTARTS if cheap else 1) if isinstance(self.n_init, str) else self.n_init

    def _from_singletons(
        self, network: Network, graph: NeighborGraph, automatic: bool, journal: Journal
    ) -> Solution:
        """``automatic`` says that K was chosen for no more objects than a sample has."""
        n_init = self._restarts(cheap=len(graph) <= self.sample_size)
        solution = network.solve(network.singletons(), n_init, self.max_iter, journal)
        if automatic:
            labels = solution.numbered().compute()
            merged = joined(labels, graph._distances.compute(), graph._ids.compute())
            if (merged != labels).any():
                start = Blocks.from_memory(merged)
                return network.solve(start, 1, self.max_iter, journal / "joined")
        return solution

    def _from_sample(self, index: NeighborIndex, block_size: int, journal: Journal) -> Blocks:
        """Cluster a sample with a wide K, and give each object the label of its nearest member."""
        journal.progress.show("clustering a sample")
        seed = seed_of(journal)
        shards, size = index._shards, min(self.sample_size, len(index))
        points = shards.pick(np.sort(np.random.default_rng(seed).choice(len(index), size, False)))
        graph = neighbor_graph(
            points,
            _wide_neighborhood(size),
            metric=index.metric,
            random_state=seed,
            verbose=False,
        )
        network = self._network(*working_blocks(graph), seed)
        solution = self._from_singletons(network, graph, True, Journal(seed, journal.progress))
        nearest = partial(_nearest_label, points, solution.numbered().compute(), shards.manhattan)
        return shards.apply(nearest, len(index), block_size)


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


def _partition(masses: Blocks, graph: NeighborGraph, n_clusters: int) -> CredalPartition:
    family = Family.singletons(n_clusters, empty=True, whole=True)
    rows = MassRows(
        (graph._as_given(as_lazy_as(masses, graph._ids)),),
        family,
        tuple(range(n_clusters)),
        graph._row_index,
        entries=min(graph.n_neighbors, n_clusters) + 1,
        labelled=True,
    )
    return CredalPartition._of(rows)
