"""A fitted ECM or FCM: its attributes, and its answers for new objects."""

from functools import cached_property, partial
from typing import Any, cast

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.utils.validation import check_is_fitted

from evdist.base import FitContext, TrainingData, read_like_fit
from evdist.base.pinned import Pinned
from evdist.base.transformer import Transformer
from evdist.belief import CredalPartition, FocalSets, MassRows, wrapped
from evdist.blocks import Blocks, as_lazy_as, computed, own_copy, refuse_if_huge_here, total_of
from evdist.centers import Scaling
from evdist.cmeans.driver import Data
from evdist.cmeans.evaluation import Bounded, Evaluator
from evdist.cmeans.geometry import automatic_delta
from evdist.cmeans.model import KMeansModel, Model, ScaledModel
from evdist.cmeans.options import SharedParameters
from evdist.cmeans.reading import Reading, is_small
from evdist.cmeans.relational import Embedding
from evdist.cmeans.sample import ScaledSample
from evdist.cmeans.strangeness import distance_to_mass
from evdist.cmeans.truncation import Truncated
from evdist.compiled.jit import Array
from evdist.intake import Table, read_weights
from evdist.intake.sparse import SparseTable
from evdist.pairwise.objects import Matrix, read_matrix
from evdist.pairwise.values import unit_rows
from evdist.records import stored

# focal_sets_ is a dense matrix up to this many entries, 128 MiB. It cannot raise an error beyond
# that, since a notebook reads it to show the model.
DENSE_FOCAL_SETS = 2**27
# FCM has no mass for outliers, but calls an object one from this many times ECM's automatic δ.
# The margin is wide because its user has asked for no outliers.
FAR = 3
# With n_clusters and metric, the parameters that later batches cannot change.
_SHAPING = ("focal_sets", "alpha", "beta", "delta", "outlier_share")


class FittedCMeans(ClassNamePrefixFeaturesOutMixin, Transformer, SharedParameters):
    _stored = stored(
        *("cluster_centers_", "alpha_", "beta_", "delta_", "criterion_"),
        *("decision_graph_", "violated_"),
        focal="_focal",
        n_nearest="_n_nearest",
        shapes="_shapes",
        embedding="_embedding",
        pinned="_pinned",
        origin="_origin",
        scale="_scale",
        kmeans="_kmeans",
        counts="_counts",
        reach="_reach",
        reservoir="_reservoir",
        fitted_metric="_metric",
        fixed_parameters="_shaped_by",
        n_added="_n_added",
    )
    _takes_sparse = True
    _n_nearest = 0
    _n_added = 0  # the clusters that updates have added to those of the fit
    _reach = np.inf  # in the model's units: for a model with no δ, how far an object may be sure
    _shapes = cast("Array | None", None)
    _embedding = cast("Embedding | None", None)
    _pinned = cast("Pinned | None", None)
    _metric: str
    delta: Any
    tol: Any

    @property
    def n_clusters_(self) -> int:
        return len(self.cluster_centers_)

    @property
    def focal_sets_(self) -> Any:
        focal = self._focal
        dense = len(focal) * focal.n_elements <= DENSE_FOCAL_SETS
        return focal.matrix() if dense else focal.incidence().astype(bool)

    @focal_sets_.setter
    def focal_sets_(self, matrix: Any) -> None:
        self._focal, self._n_nearest = FocalSets.from_matrix(matrix), 0

    @property
    def shapes_(self) -> Array:
        if self._shapes is None:
            raise AttributeError("shapes_ needs a fit with metric='mahalanobis'.")
        return self._shapes

    def _read_table(self, X: Any) -> Table:
        return read_matrix(X) if self.metric == "precomputed" else super()._read_table(X)

    def _bind(self, data: TrainingData, context: FitContext) -> None:
        # A checkpoint knows a matrix of distances by the part that ``embedded`` reads of it.
        if not isinstance(data.objects, Matrix):
            super()._bind(data, context)

    def _read_new(self, X: Any) -> Table:
        """New objects as coordinates. Under "precomputed", the fit's embedding gives those."""
        check_is_fitted(self)
        if self._embedding is None:
            return super()._read_new(X)
        return self._embedding.placed(
            read_like_fit(self, read_matrix(X).with_columns(self.n_features_in_))
        )

    def predict_proba(self, X: Any) -> Any:
        """Each cluster's plausibility, scaled to sum to 1, of shape (n, c); lazy if X is."""
        return wrapped(CredalPartition, self._predicted(X)).fuzzy()

    def transform(self, X: Any) -> Any:
        """Each object's distance from each prototype, of shape (n, c); lazy if X is."""
        X, gaps = self._completed(X)
        table, c = self._read_new(X), len(self.cluster_centers_)
        distances = partial(_distances, self._evaluator(table), self._scale)
        remedy = "Pass a Dask array, or fewer rows."
        refuse_if_huge_here(table.values, c * table.dtype.itemsize, "These distances", remedy)
        found = self._points(table.finite()).map(distances, width=c)
        return (gaps.blanked(found, np.nan) if gaps else found).result(table.dtype, (c,))

    def score_samples(self, X: Any) -> Any:
        """How usual each object is, of shape (n,); lazy if X is. Lower is stranger.

        It is minus the root mean square distance to the nearest tenth of the fitted objects, each
        taken at its prototype. So a small group is strange, though it has a prototype of its own.
        Among over 40 clusters, as many objects count as four clusters hold on average.
        """
        X, gaps = self._completed(X)
        table = self._read_new(X)
        counts = np.ones(self.n_clusters_) if self._counts is None else self._counts
        strangeness = partial(distance_to_mass, self._evaluator(table), counts / counts.sum())
        found = self._points(table.finite()).map(strangeness, width=1)
        found = found.map(partial(np.multiply, -self._scale))
        return (gaps.scored(found) if gaps else found).result(float)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """−J for these objects, so that higher is better; a Dask scalar if X is lazy.

        Scores compare only at equal α, β and δ, and even then favour more clusters.
        """
        X, gaps = self._completed(X)
        table = self._read_new(X)
        if sample_weight is not None:
            table = table.measured()
        terms = self._points(table.finite()).map(self._evaluator(table).criterion_terms, width=1)
        terms = gaps.blanked(terms, 0) if gaps else terms
        if weights := read_weights(sample_weight, table.values, table.index):
            terms = terms.map(np.multiply, weights)
        total = total_of(as_lazy_as(terms, table.values))
        return -total * self._scale * self._scale * (weights.unit if weights else 1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        if self.metric == "mahalanobis" or self.n_clusters == "auto":
            tags.input_tags.sparse = False
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _remember_model(self, fit: ScaledModel) -> None:
        """Set the fitted attributes from a model and its scaling. ``_fitted`` is the inverse."""
        model, scaling, self._counts = fit
        self.cluster_centers_ = fit.prototypes
        self._focal, self._n_nearest = model.focal, model.n_nearest
        self.beta_, self._shapes = model.beta, model.shapes
        shaping = (name for name in _SHAPING if hasattr(self, name))
        self._shaped_by = {name: np.asarray(getattr(self, name)).tolist() for name in shaping}
        given = self.delta != "auto"
        self.delta_ = self.delta if given else float(scaling.scale * model.delta)
        self.alpha_, self._kmeans = model.alpha, isinstance(model, KMeansModel)
        self._origin, self._scale = scaling

    def _remember_reach(self, model: Model, sample: ScaledSample) -> None:
        """For a model with no δ, note the distance beyond which an object is called an outlier."""
        self._reach = (
            FAR * float(automatic_delta(sample, model)) if model.delta == np.inf else np.inf
        )

    def _remember_criterion(self, criterion: float, data: Data) -> None:
        """Note J in the units of X, from its mean over the objects in the model's units."""
        total = float(criterion) * float(data.total_weight) * self._scale * self._scale
        self.criterion_ = total * getattr(data.weights, "unit", 1)

    def _fitted(self) -> ScaledModel:
        """The model that the fitted attributes describe, even if the user has changed them."""
        centers = (self.cluster_centers_ - self._origin) / self._scale
        given = centers, self._focal, self.alpha_, self.beta_, (self.delta_ or np.inf) / self._scale
        kind = KMeansModel if self._kmeans else Model
        model = kind(*given, shapes=self._shapes, n_nearest=self._n_nearest)
        return ScaledModel(model, Scaling(self._origin, self._scale), self._counts)

    def _points(self, values: Blocks) -> Blocks:
        """The rows as the model measures them: of length 1 under the cosine, and else unchanged."""
        return values.map(unit_rows) if self._metric == "cosine" else values

    def _evaluator(self, table: Table) -> Evaluator:
        """The fitted model, ready for this table's blocks.

        Among many clusters it is kept, as making it takes far longer than answering a few objects.
        """
        small = is_small_table(table, self._focal, by_kmeans=self._kmeans)
        reading = Reading(small, None, table.dtype, isinstance(table, SparseTable))
        kind = reading, self.alpha_, self.beta_, self.delta_, self._focal
        centers, last_kind, found = self._last_evaluator
        if centers is not self.cluster_centers_ or last_kind != kind:
            model, scaling, _ = self._fitted()
            found = reading._replace(scaling=scaling).evaluator(model)
            if model.n_nearest:
                self._last_evaluator = self.cluster_centers_, kind, found
        return found

    @cached_property
    def _last_evaluator(self) -> tuple[Any, Any, Any]:
        """What ``_evaluator`` keeps. As a cached property, it is left out of saves and pickles."""
        return None, None, None

    def _mass_rows(self, table: Table) -> MassRows:
        """The masses of a table's rows under the fitted model, with any that hints pinned."""
        evaluator, points = self._evaluator(table), self._points(table.finite())
        if isinstance(evaluator, Truncated):
            decode, options = evaluator.decode, {"labelled": True, "hold": computed}
            located = points.map(evaluator.locate, width=decode.width)
            return MassRows.of_clusters(
                located, table.index, decode.focal, decode, decode.entries, **options
            )
        # A copy of the rows is kept in place of their masses, if it is smaller.
        narrow = table.n_columns * table.dtype.itemsize < 8 * len(evaluator.focal)
        hold = partial(own_copy, dtype=table.dtype) if narrow and type(table) is Table else None
        bounded = self._reach < np.inf
        masses: Any = Bounded(evaluator, self._reach) if bounded else evaluator
        options = {"hold": hold, "decided": bounded}
        rows = MassRows.of_clusters(points, table.index, evaluator.focal, masses, **options)
        return self._pinned.over(rows, evaluator.squares) if self._pinned else rows


def is_small_table(table: Table, focal: FocalSets, *, by_kmeans: bool = False) -> bool:
    """Whether numpy is quick enough for this table's masses, so that nothing need be compiled.

    A table of unknown length is not small.
    """
    lengths, width = table.values.known_lengths, table.n_columns
    return lengths is not None and is_small(sum(lengths), width, focal, by_kmeans=by_kmeans)


def _distances(evaluator: Evaluator, scale: float, block: Any) -> Array:
    """A block's n × c distances from the prototypes, brought to the units of X by ``scale``."""
    return (np.sqrt(evaluator.squares(block)) * scale).astype(block.dtype)
