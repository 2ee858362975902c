"""What ECM and FCM share: fitting, the fitted attributes, and answers for new objects."""

import math
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from evdist.base import Clusterer, FitContext, FitResult, Outcome, TrainingData, read_like_fit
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
from evdist.cmeans import diagnosis
from evdist.cmeans.driver import Data, refine
from evdist.cmeans.evaluation import Evaluator, evaluator, is_small
from evdist.cmeans.model import Model, ScaledModel, Scaling
from evdist.cmeans.sample import ScaledSample, scaling_of
from evdist.cmeans.search import CMeansSettings, search
from evdist.cmeans.stream import Reservoir, absorb
from evdist.compiled.jit import Array
from evdist.intake import Table, read_table, read_weights
from evdist.intake.sparse import SparseTable
from evdist.pairwise.values import unit_rows
from evdist.records import stored

SAMPLE_ROWS, SAMPLE_ROWS_A_CLUSTER, SAMPLE_VALUES = 50_000, 100, 2**23
BYTES_A_PAIR, BYTES_A_COORDINATE = 48, 64
# With n_clusters and metric, the parameters that later batches cannot change.
_SHAPING = ("focal_sets", "alpha", "beta", "delta", "outlier_share")


class CMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Clusterer):
    """FCM is ECM on singletons, so they differ only in their parameters."""

    _stored = stored(
        *("cluster_centers_", "focal_sets_", "alpha_", "beta_", "delta_", "criterion_"),
        origin="_origin",
        scale="_scale",
        kmeans="_kmeans",
        counts="_counts",
        reservoir="_reservoir",
        fitted_metric="_metric",
        fixed_parameters="_shaped_by",
    )
    _takes_sparse = True
    n_clusters: int
    beta: Any
    delta: Any
    init: Any
    n_init: Any
    max_iter: int
    tol: Any
    random_state: Any
    metric: str

    def _fit(self, data: TrainingData, context: FitContext) -> FitResult:
        settings, table, self._metric = self._settings(context.seed), data.objects, self.metric
        self._check_sizes(table, settings)
        n_rows, small = table.values.n_rows, _is_small(table, settings.focal)

        # Place the prototypes on a sample, and choose α, β, δ and the pairs there.
        context.progress.show("sampling")
        size = min(SAMPLE_ROWS, SAMPLE_VALUES // table.values.width)
        size = max(size, SAMPLE_ROWS_A_CLUSTER * self.n_clusters)
        drawn = draw_sample(self._points(table.finite()), data.weights, size, settings.seed)
        scaling = scaling_of(drawn.values, drawn.weights)
        sample = ScaledSample.of(drawn.values, drawn.weights, scaling, small)
        start = partial(search, sample, settings.within(scaling), context.progress)
        model = Model(**(context / "start").once(lambda: vars(start())))

        # Alternate masses and prototypes over all the objects. From given prototypes, these are
        # the textbook's iterations and nothing else.
        objects = Data.of(self._points(table.values), data.weights, scaling, table.dtype, small)
        objects = objects._replace(sparse=sample.sparse)
        between = sample if settings.init is None and n_rows > 2 * size else None
        model, criterion, outcome = refine(
            objects, model, between, self.max_iter, settings.tol, context / "passes"
        )

        context.progress.show("labelling", 1.0)
        fit = ScaledModel(model, scaling, model.counts(sample.sums(model)) * objects.total_weight)
        self._remember_model(fit, objects, criterion)
        self._reservoir: dict[str, Any] | None = None
        found = diagnosis.of_fit(self._fitted(), sample, table, settings, self._metric)
        return FitResult(
            outcome, None if sample.sparse else drawn, warnings=list(map(ConvergenceWarning, found))
        )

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
        settings, table = self._settings(context.seed), data.objects
        if isinstance(table, SparseTable):
            raise TypeError(
                "partial_fit takes no wide sparse batches. Pass them to fit as one Dask array."
            )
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
        return FitResult(outcome, sample, warnings=list(map(ConvergenceWarning, found)))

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
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _options(self) -> dict[str, Any]:
        """The settings in which the two methods differ."""
        raise NotImplementedError

    def _settings(self, seed: int) -> CMeansSettings:
        remedy = f"Use at most {math.isqrt(array_limit() // BYTES_A_PAIR)}."
        refuse_if_huge(BYTES_A_PAIR * self.n_clusters**2, "All pairs of the clusters", remedy)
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
            **self._options(),
        )

    def _check_sizes(self, table: Table, settings: CMeansSettings) -> None:
        shape = (self.n_clusters, table.n_columns)
        if table.values.n_rows < self.n_clusters:
            raise ValueError(
                f"X has fewer objects than clusters: n_samples={table.values.n_rows}, and "
                f"n_clusters={self.n_clusters}."
            )
        refuse_if_huge(
            BYTES_A_COORDINATE * math.prod(shape), "The prototypes", "Use fewer columns."
        )
        if settings.init is not None and settings.init.shape != shape:
            raise ValueError(
                f"init must have shape {shape}, a prototype for each cluster; got "
                f"{settings.init.shape}."
            )
        names, given = table.names or (), tuple(getattr(self.init, "columns", ()))
        if given != names and set(given) == set(names):
            raise ValueError("init has the columns of X in another order: pass init[X.columns].")

    def _check_unchanged(self) -> None:
        fitted = {"n_clusters": len(self.cluster_centers_), "metric": self._metric}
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
        self.beta_ = model.beta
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
        model = Model(centers, focal, self.alpha_, self.beta_, delta, self._kmeans)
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
        return MassRows.of_clusters(points, table.index, decode.focal, decode, hold=hold)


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
