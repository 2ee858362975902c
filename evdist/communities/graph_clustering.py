"""GraphClustering: communities of the neighbour graph, as a credal partition."""

from dataclasses import KW_ONLY, replace
from functools import partial
from numbers import Integral
from operator import attrgetter
from typing import Any, NamedTuple, Self, cast

import numpy as np
import scipy.sparse
from sklearn.utils.validation import check_is_fitted

from evdist.base import FitContext, FitResult, TrainingData, whole_copy
from evdist.base.parameters import COUNT, POSITIVE, RANDOM_STATE, parameter, unless_auto
from evdist.base.updating import Batch, UpdatableClusterer
from evdist.belief import MassRows, rows_of
from evdist.blocks import Blocks, RowIndex, Verbosity
from evdist.communities import growth, sampling
from evdist.communities.clusterer import WalkClusterer
from evdist.communities.driver import NEIGHBORS, Lists, link_parts
from evdist.communities.evidence import FittedObjects, Groups, Level, share_of_noise
from evdist.communities.linking import Linked, Settings, link_and_cluster
from evdist.communities.refits import Refits
from evdist.communities.resolution import SURPLUS, Request, entropy
from evdist.communities.strangeness import SCORE_ROWS, distances_to_tenth, mean_distances
from evdist.communities.walks import MOST_CLUSTERS
from evdist.compiled.jit import Array
from evdist.intake import Table, read_table
from evdist.neighbors.cell_index import CellIndex
from evdist.neighbors.center_index import CenterIndex
from evdist.neighbors.edges import Dense, Edges
from evdist.neighbors.graph import NeighborGraph
from evdist.neighbors.neighborhood import Neighborhood
from evdist.neighbors.nodes import METRIC, read_objects
from evdist.neighbors.sampling import SAMPLE_SIZE, draw_rows, rows_to_sample
from evdist.neighbors.sparse_graph import edges_of_matrix
from evdist.records import stored
from evdist.upstream import Interval


class GraphClustering(UpdatableClusterer, WalkClusterer):
    """Find clusters, and their number, as communities of the graph of nearest neighbours.

    It suits embeddings and wide tables. The Leiden method finds communities at every resolution,
    and a level that is informative and steady is chosen. An object is sure if refits on parts of
    the graph keep it in its cluster.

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
    sample_size : int, "auto" or None
        With more objects than this, cluster about so many, and place the others in one pass. "auto"
        takes all up to about 2 million, and else half a million. None always takes all.
    n_refits : int or "auto"
        The refits on parts of the graph, by which objects are sure. "auto" is 12, or 6 beyond about
        45,000 objects. With 0, short random walks take their place.
    metric : {"euclidean", "cosine", "manhattan", "precomputed"}
        With "precomputed", X holds dissimilarities to the fitted objects.
    whiten : bool or "auto"
        Under the Euclidean metric, shrink the directions in which clusters are long, if up to 128
        columns are correlated within them. "auto" does, unless the rows have length 1 or you give
        the ``resolution``.
    random_state : int, RandomState, Generator or None
    verbose : bool or "auto"

    Attributes
    ----------
    n_clusters_ : int
    labels_ : array of shape (n,)
        Numbered from the largest cluster down. −1 marks an object with no path to any cluster.
    partition_ : CredalPartition
        Each object has mass on its cluster, on a pair, on the whole frame and on the empty set.
    stability_ : array of shape (n_clusters_,)
        The share of the refits in which each cluster comes back; NaN with no refits.
    resolution_ : float
        The given one, or that at which modularity gives about these clusters, if there is any.
    levels_ : DataFrame
        Nested partitions from coarse to fine, with their ``n_clusters``, ``score``, ``resolution``,
        ``modularity`` at resolution 1, ``smallest`` and ``largest`` size, which is ``chosen``, and
        which are ``suggested``: that one, a coarser and a finer one.
    new_clusters_ : array
    changes_ : DataFrame
        After ``update``: the clusters that it has added; and for each cluster its ``size`` in the
        batch, the ``expected`` one, and its ``change``: "new", "grew", "shrank" or "same".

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
    sample_size: int | str | None = parameter("auto", *SAMPLE_SIZE)
    n_refits: int | str = parameter("auto", Interval(Integral, 0, 256, closed="both"))
    metric: str = parameter("euclidean", METRIC)
    whiten: bool | str = parameter("auto", "boolean")
    random_state: Any = parameter(None, *RANDOM_STATE)
    verbose: Verbosity = parameter("auto", "verbose")

    _stored = stored(
        "n_clusters_",
        "resolution_",
        "levels_",
        "stability_",
        tree="_tree",
        profile="_profile",
        excess="_excess",
        sparseness="_sparseness",
        places_rows="_places_rows",
    )
    _not_stored = ("partition_", "labels_", "_gaps", "_placed")
    #: Where the rows are not the nodes, as after a sample or an update, they are placed like new
    #: objects. ``_places_rows`` says so, and ``_placed`` has their neighbours among the nodes.
    _placed = cast("Edges | None", None)
    _places_rows = False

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
        if n_clusters != self.n_clusters_:
            other._cut_to(int(n_clusters))  # noqa: SLF001
        if self._placed or not self._places_rows:  # a loaded model no longer has the rows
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
        if isinstance(index, Dense) and not isinstance(X, NeighborGraph):
            table, sample = self._read_batch(X).dense(), index.sample(SCORE_ROWS, 0)
            wide = table.finite().map(partial(distances_to_tenth, index.distance, sample))
            found = found.map(np.add, wide.align(found.known_lengths))
        found = found.map(np.negative)
        return (gaps.scored(found) if gaps else found).result(float)

    def _read(self, X: Any) -> Table | Edges:
        return read_objects(X, self.metric, super()._read, self.n_neighbors)

    def _is_default(self) -> bool:
        return self.resolution == "auto"

    def _fit(self, data: TrainingData, context: FitContext) -> FitResult:
        given, settings = self._whitened(data, context), self._settings()
        objects, context = given.objects, given.context
        if size := rows_to_sample(objects, self.sample_size, self.metric):
            self._fit_on_sample(cast(Table, objects), size, settings, context)
        else:
            self._weigh_evidence(link_and_cluster(objects, settings, context), settings, context)
        self._placed = self._read_new(objects) if self._places_rows else None
        return self._finish(given, FitResult(masses=self._own_masses(objects.row_index)))

    def _weigh_evidence(self, linked: Linked, settings: Settings, context: FitContext) -> None:
        """Finish a fit from its graph and tree: choose the level, and measure each node's masses.

        It sets the fitted attributes, and the scale of distances by which objects are outliers.
        """
        self._neighborhood, lists, found, self._places_rows = linked
        index, self._excess, self._profile = linked.neighborhood.index, found.excess, found.profile
        self._tree = link_parts(found.tree, found.members, index)
        noise = partial(share_of_noise, found, lists.ids)
        sparseness = lists.sparseness.between_copies(lists.sample, index)
        self._sparseness = sparseness.with_chance(lists.sample, index, index, noise)
        context.progress.show("refitting", 0.85)
        level = self._take_level(settings.n_clusters or found.tree.n_found)
        refits = Refits(self.n_refits, found.resolution, settings.n_clusters, context.seed)
        if not (settings.n_clusters or settings.resolution):
            refits = refits._replace(octaves=found.profile.octaves_of_doubt(found.resolution))
        self._measure_firmness(level, refits, lists, found.members)
        if settings.resolution:
            self.resolution_ = settings.resolution
            self.levels_.loc[self.levels_["chosen"], "resolution"] = settings.resolution

    def _fit_on_sample(
        self, table: Table, size: int, settings: Settings, context: FitContext
    ) -> None:
        """Fit a sample, and again with the rows of any rare cluster that it has missed."""
        sample = draw_rows(table, size, context.seed)
        least = settings.min_cluster_size or NEIGHBORS
        if settings.min_cluster_size:  # of which the sample has its share
            settings = settings._replace(min_cluster_size=-(-least * size // table.values.n_rows))
        index, groups = self._fit_groups(sample, settings, context / "sample")
        context.progress.show("looking for rare clusters", 0.9)
        search = partial(sampling.rare_rows, table, index, groups, size, least)
        if len(rare := (context / "rare").once(search)):
            sample = sample.of_other_rows(sample.values.followed_by(rare))
            self._fit_groups(sample, settings, context / "with rare")

    def _fit_groups(
        self, sample: Table, settings: Settings, context: FitContext
    ) -> tuple[CenterIndex, Groups]:
        """Fit a sample, and keep the centres of small groups in place of its objects.

        Gives the index that searches those centres, and each group's leaf and state.
        """
        self._weigh_evidence(link_and_cluster(sample, settings, context), settings, context)
        fitted = cast(CellIndex, self._neighborhood.index), self._objects, self._tree.n_leaves
        index, groups, self._excess = sampling.group_objects(*fitted, context.seed)
        self._sparseness, self._places_rows = groups.level.sparseness, True
        level = Level.of(self._tree, self.n_clusters_, self._excess, self._sparseness)
        self._objects = groups = replace(groups, level=replace(level, by_refits=True))
        self._neighborhood = Neighborhood(self.metric, index, index.n_rows, None)
        return index, groups

    def _settings(self) -> Settings:
        count, resolution = unless_auto(self.n_clusters, int), unless_auto(self.resolution, float)
        if count and resolution:
            raise ValueError("Give n_clusters or resolution, not both: each decides the other.")
        least = unless_auto(self.min_cluster_size, int)
        return Settings(count, int(self.n_neighbors), resolution, least, self.metric)

    def _take_level(self, count: int) -> Level:
        """The tree's level of ``count`` clusters.

        Sets ``levels_``, ``n_clusters_`` and ``resolution_``.
        """
        self.levels_ = levels = self._tree.levels(self._profile, count)
        self.n_clusters_ = int(count)
        self.resolution_ = float(levels["resolution"][levels["chosen"]].item())
        if count > MOST_CLUSTERS:
            raise ValueError(f"There are {count:,} clusters, and the limit is {MOST_CLUSTERS:,}.")
        return Level.of(self._tree, self.n_clusters_, self._excess, self._sparseness)

    def _cut_to(self, count: int) -> None:
        """Change to the level with this many clusters, and measure its masses.

        The refits find more communities than that and merge them, as a fit for ``count`` would.
        """
        self._forget_updates()
        level, objects = self._take_level(count), self._objects
        volumes = np.bincount(level.clusters[:-1], self._tree.volumes)
        resolution = self._profile.resolution_for(entropy(volumes) + np.log(SURPLUS))
        # A model whose masses come from walks keeps to those.
        refits = Refits(self.n_refits if objects.level.by_refits else 0, resolution, count, 0)
        if isinstance(objects, Groups):
            states, stability = refits.of_leaves(self._tree, level)
            level, self.stability_ = replace(level, by_refits=True), stability
            self._objects = Groups(objects.leaves, level, states[objects.leaves])
        else:
            lists = Lists(objects.distances, objects.ids, objects.counts)
            self._measure_firmness(level, refits, lists, objects.members)

    def _measure_firmness(
        self, level: Level, refits: Refits, lists: Lists, members: Blocks
    ) -> None:
        """Find how firmly each node is in its cluster, and set ``_objects`` and ``stability_``.

        That is by refits, or by random walks if there are none. ``members`` has each node's leaf,
        and whether its group is too small to be a cluster.
        """
        rows = lists.distances, lists.ids, members
        if not refits.n_refits:
            self.stability_ = np.full(level.n_clusters, np.nan)
            self._objects = replace(FittedObjects.walked(level, *rows), counts=lists.counts)
            return
        states, self.stability_ = refits.of_objects(lists, members, self._tree, level)
        self._objects = FittedObjects(*rows, replace(level, by_refits=True), states, lists.counts)

    def _require_updatable(self) -> None:
        if not isinstance(self._neighborhood.index, Dense):
            raise ValueError(
                "update needs a fit on dense rows, and this one was on a graph, on dissimilarities "
                "or on sparse rows. Fit again instead."
            )

    def _read_batch(self, X: Any) -> Table:
        return self._neighborhood.whitened(self._read_rows_like_fit(X))

    def _fitted_sizes(self) -> Array:
        """Each cluster's objects in the fit, with which ``update`` compares a batch."""
        if isinstance(self._objects, Groups):
            return np.bincount(self._objects.level.clusters[:-1], self._tree.sizes)
        return growth.sizes_if_new(self._objects)

    def _take_in(self, batch: Batch, context: FitContext) -> tuple[MassRows, None]:
        """For ``update``: add a cluster for each unknown group, and give the batch's masses.

        The None tells ``update`` to count the batch's objects in each cluster by their labels.
        """
        state = self._neighborhood, self._objects, self._tree, self._excess
        fitted = growth.Fitted(*state, self.resolution_)
        least = unless_auto(self.min_cluster_size, int)
        least = least or Request.of(fitted.n_objects, NEIGHBORS).min_size
        cluster = partial(_cluster_alone, fitted.index.distance.metric, context.seed)
        grown, self._placed = growth.take_in(fitted, batch, least, cluster, context)
        self._neighborhood, self._objects = grown.neighborhood, grown.objects
        self._tree, self._excess = grown.tree, grown.excess
        self._places_rows = True
        if n_new := grown.objects.level.n_clusters - self.n_clusters_:
            self.n_clusters_ += n_new
            self.levels_ = self._tree.levels(self._profile, self.n_clusters_)
            known = getattr(self, "stability_", np.empty(0))  # an older store has none
            self.stability_ = np.append(known, np.full(self.n_clusters_ - len(known), np.nan))
        return self._mass_rows(self._placed), None

    def _own_masses(self, index: RowIndex | None) -> MassRows:
        return self._mass_rows(self._placed) if self._placed else super()._own_masses(index)

    def _read_new(self, X: Any) -> Edges:
        """The neighbours, among the fitted nodes, of the objects to predict.

        After a fit with no index of rows, a sparse matrix holds those neighbours' distances.
        """
        if scipy.sparse.issparse(X) and self._neighborhood.index is None:
            read = partial(edges_of_matrix, X, self._objects.n_listed, self._neighborhood.n_fitted)
            graph = read()
            is_new = graph.among_themselves and not self._was_fitted(graph)
            return read(own=False) if is_new else graph
        return super()._read_new(X)

    def _was_fitted(self, graph: Edges) -> bool:
        """Whether a square matrix is that of the fit, and not one of as many new objects."""
        nearest = (own.compute()[:, 0] for own in (graph.ids, self._objects.ids))
        return np.array_equal(*nearest)


class Communities(NamedTuple):
    """A default ``GraphClustering`` without refits, as a step of another fit.

    ``masses`` have a row for each given object, and ``objects`` one for each node. If near copies
    or the rows outside a sample are no nodes, ``placed`` has each given object's nearest nodes.
    """

    neighborhood: Neighborhood
    objects: FittedObjects | Groups
    placed: Edges | None
    masses: MassRows

    @classmethod
    def of(
        cls, objects: Table | Edges, metric: str, sample_size: int | None, context: FitContext
    ) -> "Communities":
        model = GraphClustering(metric=metric, sample_size=sample_size, n_refits=0, whiten=False)
        model._remember_columns(objects)  # noqa: SLF001
        masses: Any = model._fit(TrainingData(objects, None, None), context).masses  # noqa: SLF001
        return cls(model._neighborhood, model._objects, model._placed, masses)  # noqa: SLF001

    @property
    def labels(self) -> Blocks:
        return self.masses.blocks().map(attrgetter("labels"), width=1)


def _cluster_alone(metric: str, seed: int, rows: Array) -> Array:
    """The labels of a ``GraphClustering`` of these rows alone, with no refits or whitening."""
    return Communities.of(read_table(rows), metric, None, FitContext(seed)).labels.compute()
