"""What ECM and FCM share: fitting, the fitted attributes, and answers for new objects."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from types import MappingProxyType
from typing import Any, ClassVar, Self

import dask.array as da
import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils._param_validation import Interval, StrOptions

from evdist.belief.family import Family
from evdist.belief.frames import read_frame
from evdist.belief.partition import CredalPartition
from evdist.belief.rows import MassRows
from evdist.blocks.copies import own_copy
from evdist.blocks.core import Blocks
from evdist.blocks.intake import Table, read_table, read_weights, unit_rows
from evdist.blocks.sampling import draw_sample
from evdist.blocks.scheduling import array_limit, refuse_if_huge
from evdist.cmeans import diagnosis
from evdist.cmeans.driver import Data, refine
from evdist.cmeans.evaluation import Compiled, Plain, evaluator, is_small
from evdist.cmeans.model import Fit, Model, Space
from evdist.cmeans.sample import Objects, space_of
from evdist.cmeans.search import Settings, search
from evdist.cmeans.stream import Reservoir, absorb
from evdist.compiled.jit import Array
from evdist.estimator import AUTO, COUNT, NOT_NEGATIVE, RANDOM_STATE, VERBOSE, Clusterer

SAMPLE_ROWS, SAMPLE_ROWS_A_CLUSTER, SAMPLE_VALUES = 50_000, 100, 2**23
BYTES_A_PAIR = 48
# With n_clusters and metric, the parameters that later batches cannot change.
_SHAPING = ("focal_sets", "alpha", "beta", "delta", "outlier_share")


class CMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Clusterer):
    """FCM is ECM on singletons, so they differ only in their parameters."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_clusters": [COUNT],
        "beta": [AUTO, Interval(Real, 1, None, closed="neither")],
        "metric": [StrOptions({"euclidean", "cosine"})],
        "init": [StrOptions({"k-means++"}), "array-like"],
        "n_init": [AUTO, COUNT],
        "max_iter": [COUNT],
        "tol": [NOT_NEGATIVE],
        "random_state": RANDOM_STATE,
        "verbose": VERBOSE,
    }
    _former_defaults: ClassVar[dict[str, Any]] = {"metric": "euclidean"}
    n_clusters: int
    beta: Any
    delta: Any
    init: Any
    n_init: Any
    max_iter: int
    tol: Any
    random_state: Any
    # Models that evdist 0.1 pickled or saved have none of these.
    metric = _metric = "euclidean"
    _kmeans = False
    _counts: Array | None = None
    _shaped_by: Mapping[str, Any] = MappingProxyType({})
    _reservoir: dict[str, Any] | None = None

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, checkpoint: Any = None
    ) -> Self:
        """Find the prototypes.

        Parameters
        ----------
        X : array or dataframe of shape (n, d)
            numpy, pandas, Dask or zarr. Each pass reads lazy input again: persist it if it fits.
        y : None
            Present for scikit-learn's pipelines.
        sample_weight : array or series of shape (n,), optional
        checkpoint : str or path, optional
            A folder or URL in which the fit keeps its progress. The same call goes on from there.
        """
        with self._fitting(checkpoint) as journal:
            settings = self._settings(journal.seed)
            journal.progress.show("sampling")
            table, self._metric = self._read_training(X), self.metric
            weights = read_weights(sample_weight, table.values)
            self._check_sizes(table, settings)
            journal.bind(X=table.values, sample_weight=weights)
            n_rows, small = table.values.n_rows, _is_small(table, settings.family)
            size = min(SAMPLE_ROWS, SAMPLE_VALUES // table.n_columns)
            size = max(size, SAMPLE_ROWS_A_CLUSTER * self.n_clusters)
            drawn = draw_sample(self._points(table.finite()), weights, size, settings.seed)
            space = space_of(drawn.values, drawn.weights)
            sample = Objects.of(drawn.values, drawn.weights, space, small)
            start = partial(search, sample, settings.within(space), journal.progress)
            model = Model(**(journal / "start").once(lambda: vars(start())))

            data = Data.of(self._points(table.values), weights, space, table.dtype, small)
            # Given prototypes are followed by the textbook's iterations, and nothing else.
            guide = sample if settings.init is None and n_rows > 2 * size else None
            model, criterion, outcome = refine(
                data, model, guide, self.max_iter, settings.tol, journal / "passes"
            )

            journal.progress.show("labelling", 1.0)
            counts = model.counts(sample.sums(model)) * data.total_weight
            self._remember_columns(table)
            self._remember_fit(Fit(model, space, counts), data, criterion, table)
            self._remember_changes(outcome.changes)
            self._reservoir = None
        diagnosis.warn(self._fitted(), sample, table, settings, self._metric)
        outcome.warn_unless_converged(type(self).__name__)
        return self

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
        with self._fitting() as journal:
            settings, table = self._settings(journal.seed), self._read_training(X)
            if hasattr(self, "cluster_centers_"):
                self._check_columns(table)
                self._check_unchanged()
                fit, state = self._fitted(), self._reservoir
                reservoir = state and Reservoir(**state)
            else:
                self._check_sizes(table, settings)
                self._remember_columns(table)
                fit, reservoir = None, Reservoir.empty(table.n_columns, table.dtype, settings.seed)
                self._metric = self.metric
            weights = read_weights(sample_weight, table.values)
            points, small = self._points(table.finite()), _is_small(table, settings.family)
            batch = partial(Data.of, points, weights, dtype=table.dtype, small=small)
            sample = None
            if reservoir:
                reservoir = reservoir.joined(points, weights, settings.trial_rows)
                following, reservoir, sample = reservoir.step(
                    fit, batch, settings, journal.progress
                )
                self._reservoir = reservoir._asdict()
            else:
                assert fit is not None
                following = absorb(fit, batch(fit.space))
                diagnosis.warn_if_ignored(following.model, batch(fit.space).sample(settings.seed))
            data = batch(following.space)
            self._remember_changes([following.distance_to(fit or following)])
            self._remember_fit(following, data, data.criterion(following.model), table)
        if sample is not None:
            diagnosis.warn(following, sample, table, settings, self._metric)
        return self

    def predict_mass(self, X: Any) -> CredalPartition:
        """The credal partition of new objects; lazy if X is."""
        return self._partition(self._read_new(X))

    def predict(self, X: Any) -> Any:
        """The most plausible cluster of each object, of shape (n,); lazy if X is."""
        return self._view(self._read_new(X)).labels()

    def predict_proba(self, X: Any) -> Any:
        """Each cluster's plausibility, scaled to sum to 1, of shape (n, c); lazy if X is."""
        return self._view(self._read_new(X)).fuzzy()

    def transform(self, X: Any) -> Any:
        """Each object's distance from each prototype, of shape (n, c); lazy if X is."""
        table, c = self._read_new(X), len(self.cluster_centers_)
        distances = partial(_distances, self._evaluator(table), self._scale)
        if not table.values.lazy:
            n_bytes = table.values.n_rows * c * table.dtype.itemsize
            refuse_if_huge(n_bytes, "These distances", "Pass a Dask array, or fewer rows.")
        return self._points(table.finite()).map(distances, width=c).result(table.dtype, (c,))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """−J for these objects, so that higher is better; a Dask scalar if X is lazy.

        Scores compare only at equal α, β and δ, and even then favour more clusters.
        """
        table = self._read_new(X)
        if sample_weight is not None:
            table = table.measured()
        terms = self._points(table.finite()).map(self._evaluator(table).criterion_terms, width=1)
        if weights := read_weights(sample_weight, table.values):
            terms = terms.map(np.multiply, weights)
        sums = terms.map(partial(np.sum, keepdims=True))
        sums = replace(sums, known_lengths=(1,) * len(sums.tasks), lazy=table.values.lazy)
        total = sums.result(float).sum()
        total = total if isinstance(total, da.Array) else float(total)
        return -total * self._scale * self._scale * (weights.unit if weights else 1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def alpha_(self) -> float:
        return self._alpha

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _options(self) -> dict[str, Any]:
        """The settings in which the two methods differ."""
        raise NotImplementedError

    def _settings(self, seed: int) -> Settings:
        remedy = f"Use at most {math.isqrt(array_limit() // BYTES_A_PAIR)}."
        refuse_if_huge(BYTES_A_PAIR * self.n_clusters**2, "All pairs of the clusters", remedy)
        init = None if isinstance(self.init, str) else _read_init(self.init, self.metric)
        if init is not None and self.n_init not in ("auto", 1):
            raise ValueError(f"n_init={self.n_init} needs random starts, but init gives one.")
        return Settings(
            beta=number_or_none(self.beta),
            init=init,
            n_init=None if self.n_init == "auto" else self.n_init,
            max_iter=self.max_iter,
            tol=number_or_none(self.tol),
            seed=seed,
            **self._options(),
        )

    def _check_sizes(self, table: Table, settings: Settings) -> None:
        shape = (self.n_clusters, table.n_columns)
        if table.values.n_rows < self.n_clusters:
            raise ValueError(
                f"X has fewer objects than clusters: n_samples={table.values.n_rows}, and "
                f"n_clusters={self.n_clusters}."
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

    def _remember_fit(self, fit: Fit, data: Data, criterion: float, table: Table) -> None:
        model, space, self._counts = fit
        self.cluster_centers_ = fit.prototypes
        self.focal_sets_ = model.family.matrix()
        self.beta_ = model.beta
        shaping = (name for name in _SHAPING if name in self._parameter_constraints)
        self._shaped_by = {name: np.asarray(getattr(self, name)).tolist() for name in shaping}
        given = self.delta != "auto"
        self.delta_ = self.delta if given else float(space.scale * model.delta)
        total = float(criterion) * float(data.total_weight) * space.scale * space.scale
        self.criterion_ = total * getattr(data.weights, "unit", 1)
        self._alpha, self._kmeans, (self._origin, self._scale) = model.alpha, model.kmeans, space
        self.partition_, self.labels_ = self._partition(table), self._view(table).labels()

    def _fitted(self) -> Fit:
        centers = (self.cluster_centers_ - self._origin) / self._scale
        family, delta = Family.from_matrix(self.focal_sets_), (self.delta_ or np.inf) / self._scale
        model = Model(centers, family, self._alpha, self.beta_, delta, self._kmeans)
        return Fit(model, Space(self._origin, self._scale), self._counts)

    def _points(self, values: Blocks) -> Blocks:
        """The rows between which distances are Euclidean."""
        return values.map(unit_rows) if self._metric == "cosine" else values

    def _evaluator(self, table: Table) -> Plain | Compiled:
        model, space, _ = self._fitted()
        return evaluator(model.but(kmeans=False), _is_small(table, model.family), space)

    def _rows(self, table: Table) -> MassRows:
        decode = self._evaluator(table)
        frame = read_frame(len(self.cluster_centers_))
        return MassRows((self._points(table.finite()),), decode.family, frame, table.index, decode)

    def _view(self, table: Table) -> CredalPartition:
        """A partition that reads X whenever it is asked, for answers that are taken at once."""
        return CredalPartition._of(self._rows(table), settle=False)

    def _partition(self, table: Table) -> CredalPartition:
        rows = self._rows(table)
        if rows.lazy or table.n_columns * table.dtype.itemsize >= 8 * rows.width:
            return CredalPartition._of(rows)
        # A copy of the objects is smaller than their masses, and as quick to read them from.
        copy = own_copy(rows.sources[0], table.dtype)
        return CredalPartition._of(replace(rows, sources=(copy,)), settle=False)


def number_or_none(parameter: Any) -> float | None:
    return None if parameter == "auto" else float(parameter)


def _is_small(table: Table, family: Family) -> bool:
    lengths = table.values.known_lengths
    return lengths is not None and is_small(sum(lengths), table.n_columns, family)


def _distances(evaluator: Plain | Compiled, scale: float, block: Array) -> Array:
    return (np.sqrt(evaluator.squares(block)) * scale).astype(block.dtype)


def _read_init(init: Any, metric: str) -> Array:
    centers = read_table(init, "init").values.compute().astype(float)
    if not np.isfinite(centers).all():
        raise ValueError("init must be finite, but holds NaN or infinity.")
    if metric == "cosine" and not centers.any(axis=1).all():
        raise ValueError("init has a row of zeros, which has no direction under the cosine.")
    return unit_rows(centers) if metric == "cosine" else centers
