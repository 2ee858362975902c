"""What ECM and FCM share: fitting, the fitted attributes, and answers for new objects."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from evdist.base import Clusterer, FitContext, FitResult, Outcome, TrainingData, read_like_fit
from evdist.base.hints import Hints, violated
from evdist.base.pinned import Pinned
from evdist.belief import CredalPartition, FocalSets, MassRows, wrapped
from evdist.blocks import (
    Blocks,
    Sample,
    array_limit,
    as_lazy_as,
    draw_sample,
    own_copy,
    refuse_if_huge,
    refuse_if_huge_here,
    total_of,
)
from evdist.cmeans import diagnosis, options, peaks
from evdist.cmeans.driver import Data, refine
from evdist.cmeans.evaluation import Evaluator, evaluator, is_small
from evdist.cmeans.hinted import Hinted, follow_hints
from evdist.cmeans.model import Model, ScaledModel, Scaling
from evdist.cmeans.relational import Embedding, embedded
from evdist.cmeans.sample import ScaledSample, scaling_of
from evdist.cmeans.search import CMeansSettings, search
from evdist.cmeans.stream import Reservoir, absorb
from evdist.compiled.jit import Array
from evdist.intake import Table, read_table, read_weights
from evdist.intake.sparse import SparseTable
from evdist.pairwise.objects import Matrix, read_matrix
from evdist.pairwise.values import unit_rows
from evdist.records import stored

SAMPLE_ROWS, SAMPLE_ROWS_A_CLUSTER, SAMPLE_VALUES = 50_000, 100, 2**23
BYTES_A_PAIR, BYTES_A_COORDINATE, BYTES_A_SHAPE_ENTRY = 48, 64, 256
# With n_clusters and metric, the parameters that later batches cannot change.
_SHAPING = ("focal_sets", "alpha", "beta", "delta", "outlier_share")


class CMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Clusterer):
    """FCM is ECM on singletons, so they differ only in their parameters."""

    _stored = stored(
        *("cluster_centers_", "focal_sets_", "alpha_", "beta_", "delta_", "criterion_"),
        *("decision_graph_", "violated_"),
        shapes="_shapes",
        embedding="_embedding",
        pinned="_pinned",
        origin="_origin",
        scale="_scale",
        kmeans="_kmeans",
        counts="_counts",
        reservoir="_reservoir",
        fitted_metric="_metric",
        fixed_parameters="_shaped_by",
    )
    _takes_sparse = True
    #: Whether, with a given β, prototypes stay on their belief peaks.
    _keeps_peaks: ClassVar[bool] = False
    _shapes = cast("Array | None", None)
    _embedding = cast("Embedding | None", None)
    _pinned = cast("Pinned | None", None)
    n_clusters: int | str
    n_neighbors: int | str
    beta: Any
    delta: Any
    init: Any
    n_init: Any
    max_iter: int
    tol: Any
    random_state: Any
    metric: str

    @property
    def n_clusters_(self) -> int:
        return len(self.cluster_centers_)

    @property
    def shapes_(self) -> Array:
        if self._shapes is None:
            raise AttributeError("shapes_ needs a fit with metric='mahalanobis'.")
        return self._shapes

    @property
    def _given_count(self) -> int | None:
        return None if self.n_clusters == "auto" else int(self.n_clusters)

    def _read_table(self, X: Any) -> Table:
        return read_matrix(X) if self.metric == "precomputed" else super()._read_table(X)

    def _read_new(self, X: Any) -> Table:
        check_is_fitted(self)
        if self._embedding is None:
            return super()._read_new(X)
        return self._embedding.placed(read_matrix(X).with_columns(self.n_features_in_))

    def _bind(self, data: TrainingData, context: FitContext) -> None:
        if not isinstance(data.objects, Matrix):  # which is known by the part that is read
            super()._bind(data, context)

    def _fit(self, data: TrainingData, context: FitContext) -> FitResult:
        self._metric, self._embedding, self._pinned = self.metric, None, None
        self.__dict__.pop("decision_graph_", None)
        table = data.objects
        options.require_compatible(self, table)
        if self._given_count:
            self._warn_if_set("n_neighbors", unused_since="n_clusters is given")
        settings = self._settings(context.seed, self._given_count or 1)
        self._check_sizes(table, settings)
        if isinstance(table, Matrix):
            count = settings.focal.n_elements
            self._embedding, table = embedded(table, count, context, **data.besides())
        points = self._points(table.finite())
        if self._given_count is None:
            settings = self._from_peaks(points, data.weights, context)
        if self.metric == "mahalanobis":
            settings = replace(settings, n_shaped=points.n_rows)
        small = _is_small(table, settings.focal)

        # Place the prototypes on a sample, and choose α, β, δ and the pairs there.
        context.progress.show("sampling")
        size = min(SAMPLE_ROWS, SAMPLE_VALUES // points.width)
        size = max(size, SAMPLE_ROWS_A_CLUSTER * settings.focal.n_elements)
        drawn = draw_sample(points, data.weights, size, settings.seed)
        scaling = scaling_of(drawn.values, drawn.weights)
        sample = ScaledSample.of(drawn.values, drawn.weights, scaling, small)
        objects = Data.of(self._points(table.values), data.weights, scaling, table.dtype, small)
        objects = objects._replace(sparse=sample.sparse)
        scaled = settings.within(scaling)
        start = partial(search, sample, scaled, context.progress)
        model, hinted = Model(**(context / "start").once(lambda: vars(start()))), None
        if data.hints and (weight := getattr(self, "constraint_weight", 0)):
            context.progress.show("following the hints")
            found = Hinted.of(data.hints, objects)
            model, hinted = follow_hints(found, sample, model, scaled, weight)
            objects = objects._replace(correction=hinted.correction)

        # Alternate masses and prototypes over all the objects. From given prototypes, these are
        # the textbook's iterations and nothing else.
        between = sample._replace(correction=objects.correction)
        shortcut = between if isinstance(self.init, str) and points.n_rows > 2 * size else None
        model, criterion, outcome = refine(
            objects, model, shortcut, self.max_iter, settings.tol, context / "passes"
        )

        context.progress.show("labelling", 1.0)
        fit = ScaledModel(model, scaling, model.counts(sample.sums(model)) * objects.total_weight)
        self._remember_model(fit, objects, criterion)
        self._reservoir: dict[str, Any] | None = None
        masses = self._with_hints(table, data.hints, hinted.pinned(model) if hinted else None)
        problems = diagnosis.of_fit(self._fitted(), sample, table, settings, self._metric)
        problems += self._embedding.problems() if self._embedding else []
        by_units = self.metric in ("euclidean", "cosine") and not sample.sparse
        warnings = list(map(ConvergenceWarning, problems))
        return FitResult(outcome, drawn if by_units else None, masses, warnings)

    def _from_peaks(self, points: Blocks, weights: Any, context: FitContext) -> CMeansSettings:
        """The settings of a fit that starts with a prototype on each belief peak."""
        context.progress.show("finding belief peaks")
        drawn = draw_sample(points, weights, peaks.PEAK_ROWS, context.seed)
        count = None if self.n_neighbors == "auto" else int(self.n_neighbors)
        find = partial(peaks.decision_graph, drawn, count, context.seed)
        self.decision_graph_ = (context / "peaks").once(find)
        init = drawn.values[self.decision_graph_["peak"].to_numpy()].astype(float)
        settings = self._settings(context.seed, len(init))
        fixed = settings.beta is not None and self._keeps_peaks
        return replace(settings, init=init, fixed=fixed)

    def _with_hints(self, table: Table, hints: Hints | None, pinned: Pinned | None) -> MassRows:
        """The masses of the fitted objects. Also note the hints that those break."""
        rows = self._mass_rows(table)
        if hints and pinned:
            self._pinned = pinned
            rows = pinned._replace(rows=hints.places).over(rows, self._evaluator(table).squares)
        if hasattr(self, "constraint_weight"):
            self.violated_ = violated(hints, rows, pinned and pinned.labels)
        return rows

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take in one more batch of objects, in constant memory.

        The model keeps a sample of the batches so far, and looks for better prototypes in it each
        time that the objects have grown by half, or sooner if a batch fits badly. After ``fit``
        there is no such sample, and batches only move the prototypes. ``labels_``, ``partition_``
        and ``criterion_`` are the batch's.

        Parameters
        ----------
        X : array or dataframe of shape (n, d)
            The first batch needs at least ``n_clusters`` rows.
        y : None
        sample_weight : array or series of shape (n,), optional
        """
        with self._fitting() as context:
            data = self._read_training(X, y, sample_weight, more=hasattr(self, "cluster_centers_"))
            result = self._fit_batch(data, context)
            self._remember(data, result)
        self._warn(data, result)
        return self

    def _fit_batch(self, data: TrainingData, context: FitContext) -> FitResult:
        table, fitted = data.objects, getattr(self, "n_clusters_", 0)
        options.require_streamable(self, table)
        settings = self._settings(context.seed, self._given_count or fitted)
        self._pinned = None
        if hasattr(self, "cluster_centers_"):
            read_like_fit(self, table)
            self._check_unchanged()
            fit, reservoir = self._fitted(), self._reservoir and Reservoir(**self._reservoir)
        else:
            self._check_sizes(table, settings)
            self._remember_columns(table)
            fit, reservoir = None, Reservoir.empty(table.n_columns, table.dtype, settings.seed)
            self._metric = self.metric
        points, small = self._points(table.finite()), _is_small(table, settings.focal)
        batch = partial(Data.of, points, data.weights, dtype=table.dtype, small=small)
        found, sample = [], None
        if reservoir:
            reservoir = reservoir.joined(points, data.weights, settings.trial_rows)
            following, reservoir, searched = reservoir.step(fit, batch, settings, context.progress)
            self._reservoir, objects = reservoir._asdict(), batch(following.scaling)
            if searched:
                found = diagnosis.of_fit(following, searched, table, settings, self._metric)
                sample = Sample.of(reservoir.values)._replace(weights=reservoir.weights)
        else:
            assert fit is not None
            objects = batch(fit.scaling)
            sums = objects.mean(objects.evaluator(fit.model).sums)
            following = absorb(fit, sums, objects.total_weight)
            found = diagnosis.of_batch(following.model, objects.sample(settings.seed))
        self._remember_model(following, objects, objects.criterion(following.model))
        outcome = Outcome(following, [following.distance_to(fit or following)], math.inf)
        masses = self._with_hints(table, None, None)
        return FitResult(outcome, sample, masses, list(map(ConvergenceWarning, found)))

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
        if weights := read_weights(sample_weight, table.values):
            terms = terms.map(np.multiply, weights)
        total = total_of(as_lazy_as(terms, table.values))
        return -total * self._scale * self._scale * (weights.unit if weights else 1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        if self.metric in ("mahalanobis", "precomputed") or self.n_clusters == "auto":
            tags.input_tags.sparse = False
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _options(self, n_clusters: int) -> dict[str, Any]:
        """The settings in which the two methods differ."""
        raise NotImplementedError

    def _settings(self, seed: int, n_clusters: int) -> CMeansSettings:
        remedy = f"Use at most {math.isqrt(array_limit() // BYTES_A_PAIR)}."
        refuse_if_huge(BYTES_A_PAIR * n_clusters**2, "All pairs of the clusters", remedy)
        init = None if isinstance(self.init, str) else _read_init(self.init, self.metric)
        if init is not None and self.n_init not in ("auto", 1):
            raise ValueError(f"n_init={self.n_init} needs random starts, but init gives one.")
        return CMeansSettings(
            beta=number_or_none(self.beta),
            init=init,
            n_init=None if self.n_init == "auto" else self.n_init,
            max_iter=self.max_iter,
            tol=number_or_none(self.tol),
            seed=seed,
            **self._options(n_clusters),
        )

    def _check_sizes(self, table: Table, settings: CMeansSettings) -> None:
        shape = (settings.focal.n_elements, table.n_columns)
        if table.values.n_rows < shape[0]:
            raise ValueError(
                f"X has fewer objects than clusters: n_samples={table.values.n_rows}, and "
                f"n_clusters={self.n_clusters}."
            )
        refuse_if_huge(
            BYTES_A_COORDINATE * math.prod(shape), "The prototypes", "Use fewer columns."
        )
        if self.metric == "mahalanobis":
            size = BYTES_A_SHAPE_ENTRY * math.prod(shape) * table.n_columns
            refuse_if_huge(size, "The shapes", "Use fewer columns, such as principal components.")
        if settings.init is not None and settings.init.shape != shape:
            raise ValueError(
                f"init must have shape {shape}, a prototype for each cluster; got "
                f"{settings.init.shape}."
            )
        names, given = table.names or (), tuple(getattr(self.init, "columns", ()))
        if given != names and set(given) == set(names):
            raise ValueError("init has the columns of X in another order: pass init[X.columns].")

    def _check_unchanged(self) -> None:
        fitted = {
            "n_clusters": (self._given_count and self.n_clusters_) or "auto",
            "metric": self._metric,
        }
        for name, value in {**fitted, **self._shaped_by}.items():
            if np.asarray(getattr(self, name)).tolist() != value:
                raise ValueError(
                    f"partial_fit goes on from a model with {name}={value!r}, but {name} is now "
                    f"{getattr(self, name)!r}. To start again, call fit or clone the estimator."
                )

    def _remember_model(self, fit: ScaledModel, data: Data, criterion: float) -> None:
        model, scaling, self._counts = fit
        self.cluster_centers_ = fit.prototypes
        self.focal_sets_ = model.focal.matrix()
        self.beta_, self._shapes = model.beta, model.shapes
        shaping = (name for name in _SHAPING if hasattr(self, name))
        self._shaped_by = {name: np.asarray(getattr(self, name)).tolist() for name in shaping}
        given = self.delta != "auto"
        self.delta_ = self.delta if given else float(scaling.scale * model.delta)
        total = float(criterion) * float(data.total_weight) * scaling.scale * scaling.scale
        self.criterion_ = total * getattr(data.weights, "unit", 1)
        self.alpha_, self._kmeans, (self._origin, self._scale) = model.alpha, model.kmeans, scaling

    def _fitted(self) -> ScaledModel:
        centers = (self.cluster_centers_ - self._origin) / self._scale
        focal, delta = (
            FocalSets.from_matrix(self.focal_sets_),
            (self.delta_ or np.inf) / self._scale,
        )
        model = Model(
            centers, focal, self.alpha_, self.beta_, delta, self._kmeans, shapes=self._shapes
        )
        return ScaledModel(model, Scaling(self._origin, self._scale), self._counts)

    def _points(self, values: Blocks) -> Blocks:
        """The rows between which distances are Euclidean."""
        return values.map(unit_rows) if self._metric == "cosine" else values

    def _evaluator(self, table: Table) -> Evaluator:
        model, scaling, _ = self._fitted()
        small, sparse = _is_small(table, model.focal), isinstance(table, SparseTable)
        return evaluator(model.but(kmeans=False), small, scaling, sparse=sparse)

    def _mass_rows(self, table: Table) -> MassRows:
        decode = self._evaluator(table)
        narrow = table.n_columns * table.dtype.itemsize < 8 * len(decode.focal)
        hold = partial(own_copy, dtype=table.dtype) if narrow and type(table) is Table else None
        points = self._points(table.finite())
        rows = MassRows.of_clusters(points, table.index, decode.focal, decode, hold=hold)
        return self._pinned.over(rows, decode.squares) if self._pinned else rows


def number_or_none(parameter: Any) -> float | None:
    return None if parameter == "auto" else float(parameter)


def _is_small(table: Table, focal: FocalSets) -> bool:
    lengths = table.values.known_lengths
    return lengths is not None and is_small(sum(lengths), table.n_columns, focal)


def _distances(evaluator: Evaluator, scale: float, block: Any) -> Array:
    return (np.sqrt(evaluator.squares(block)) * scale).astype(block.dtype)


def _read_init(init: Any, metric: str) -> Array:
    centers = read_table(init, "init").values.compute().astype(float)
    if not np.isfinite(centers).all():
        raise ValueError("init must be finite, but holds NaN or infinity.")
    if metric == "cosine" and not centers.any(axis=1).all():
        raise ValueError("init has a row of zeros, which has no direction under the cosine.")
    return unit_rows(centers) if metric == "cosine" else centers
