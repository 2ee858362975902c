"""The steps of a fit of ECM or FCM, whole or batch by batch."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from evdist.base import FitContext, FitResult, Outcome, TrainingData, read_like_fit
from evdist.base.hints import Hints, violated
from evdist.base.pinned import Pinned
from evdist.base.starts import given_centers, require_enough_objects
from evdist.belief import MassRows
from evdist.blocks import Sample, array_limit, for_many_passes, refuse_if_huge
from evdist.centers import FEW_CENTERS, Scaling, scaling_of
from evdist.centers.valleys import warn_if_one_cloud
from evdist.cmeans import diagnosis, options, peaks
from evdist.cmeans.base import FittedCMeans, is_small_table
from evdist.cmeans.driver import LEAST_GAIN_OF_MANY, Data, refine
from evdist.cmeans.hinted import Hinted, follow_hints
from evdist.cmeans.model import Model, ScaledModel
from evdist.cmeans.reading import Reading
from evdist.cmeans.relational import embedded
from evdist.cmeans.sample import ScaledSample
from evdist.cmeans.search import MANY_GAIN, CMeansSettings, Start, search
from evdist.cmeans.stream import Reservoir, absorb
from evdist.cmeans.truncation import N_NEAREST, FromNearest
from evdist.compiled.jit import Array
from evdist.intake import ROWS, Table
from evdist.intake.sparse import SparseTable
from evdist.pairwise.objects import Matrix
from evdist.pairwise.values import unit_rows

SAMPLE_ROWS, SAMPLE_ROWS_A_CLUSTER, SAMPLE_VALUES = 50_000, 100, 2**23
# Among many clusters, steps on the sample gain more for their time than passes do, so it is larger.
# It stops at about 1 GiB of float32, but not below a few rows for each cluster.
MANY_ROWS_A_CLUSTER, MOST_SAMPLE_VALUES, LEAST_ROWS_A_CLUSTER = 256, 2**28, 4
BYTES_A_PAIR, BYTES_A_COORDINATE, BYTES_A_SHAPE_ENTRY = 48, 64, 256
# Among many clusters: what a sampled row takes beside its values, and a cluster's neighbours.
BYTES_A_ROW, BYTES_A_LIST = 512, 4096


class CMeans(FittedCMeans):
    """FCM is ECM on singletons, so they differ only in their parameters."""

    #: Whether, with a given β, prototypes stay on their belief peaks.
    _keeps_peaks: ClassVar[bool] = False
    _samples_first = True
    #: What breaking a hint costs, for the method that takes hints.
    constraint_weight: Any = None

    @property
    def _given_count(self) -> int | None:
        return None if self.n_clusters == "auto" else int(self.n_clusters)

    def _bind(self, data: TrainingData, context: FitContext) -> None:
        if not isinstance(data.objects, Matrix):  # which is known by the part that is read
            super()._bind(data, context)

    def _fit(self, data: TrainingData, context: FitContext) -> FitResult:
        self._metric, self._embedding, self._pinned = self.metric, None, None
        self._reservoir: dict[str, Any] | None = None
        data, table, settings = self._prepare(data, context)

        # Place the prototypes on a sample, and choose α, β, δ and the pairs there.
        context.progress.show("sampling")
        size = _sample_size(settings, table.n_columns)
        drawn = self._sample(data, table, size, settings.seed)
        scaling = scaling_of(drawn.values, drawn.weights)
        small = is_small_table(table, settings.focal, by_kmeans=settings.alpha is None)
        sample = ScaledSample.of(drawn.values, drawn.weights, scaling, small, overwrite=True)
        reading = Reading(small, scaling, table.dtype, sample.sparse)
        objects = Data.of(self._points(table.values), data.weights, reading)
        scaled = settings.within(scaling)
        stage = (context / "start").once(
            lambda: search(sample, scaled, context.progress).to_stage()
        )
        (model, gains), hinted = Start.of_stage(**stage), None
        if data.hints and self.constraint_weight:
            context.progress.show("following the hints")
            found = Hinted.of(data.hints, objects)
            model, hinted = follow_hints(found, sample, model, scaled, self.constraint_weight)
            objects = objects._replace(correction=hinted.correction)

        # Alternate masses and prototypes over all the objects. From given prototypes, these are
        # the textbook's iterations and nothing else.
        between, n_rows = replace(sample, correction=objects.correction), table.values.n_rows
        shortcut = between if isinstance(self.init, str) and n_rows > 2 * size else None
        ample = size >= min(n_rows, len(model.centers) / LEAST_GAIN_OF_MANY)
        if gains and ample and settings.tol is None and not hinted:
            criterion, outcome = None, Outcome[Any](model, list(gains), MANY_GAIN)
        else:
            model, criterion, outcome = refine(
                objects, model, shortcut, self.max_iter, settings.tol, context / "passes"
            )

        context.progress.show("labelling", 1.0)
        self._remember_model(ScaledModel(model, scaling, None))
        self._remember_reach(model, sample)
        masses = self._with_hints(table, data.hints, hinted.pinned(model) if hinted else None)
        masses = self._remember_totals(masses, model, sample, objects, criterion)
        by_units = self.metric in ("euclidean", "cosine") and not sample.sparse
        warnings = self._diagnose(model, sample, table, settings)
        return FitResult(outcome, drawn if by_units else None, masses, warnings)

    def _prepare(
        self, data: TrainingData, context: FitContext
    ) -> tuple[TrainingData, Table, CMeansSettings]:
        """Reduce the variants to rows of coordinates and the settings of a plain fit on those."""
        self.__dict__.pop("decision_graph_", None)
        table, hints = data.objects, bool(data.hints and self.constraint_weight)
        options.require_compatible(self, table)
        if self._given_count:
            self._warn_if_set("n_neighbors", unused_since="n_clusters is given")
        settings = self._settings(table, context.seed, self._given_count or 1, hints=hints)
        self._check_sizes(table, settings)
        if isinstance(table, Matrix):  # distances become coordinates
            count = settings.focal.n_elements
            self._embedding, table = embedded(table, count, context, **data.besides())
        if self._given_count is None:  # peaks give the number of clusters, and the start
            settings = self._from_peaks(data, table, context, hints=hints)
            data = data._replace(screening=None)  # since the peaks are in the checkpoint now
        if self.metric == "mahalanobis":  # each cluster gets a shape
            settings = replace(settings, n_shaped=table.values.n_rows)
        return data, table, settings

    def _remember_totals(
        self, masses: MassRows, model: Model, sample: ScaledSample, objects: Data, criterion: Any
    ) -> MassRows:
        """Note the clusters' sizes and J, which is measured here if the passes have not."""
        if isinstance(decode := masses.decode, FromNearest):
            # In memory, one search for the nearest prototypes then serves the masses too.
            masses = replace(masses, sources=(for_many_passes(masses.sources[0]),))
            criterion, shares = objects._replace(values=masses.sources[0]).mean(decode.totals)
        else:
            shares = model.counts(sample.sums_for(model))
            criterion = objects.criterion(model) if criterion is None else criterion
        self._counts = shares * objects.total_weight
        self._remember_criterion(criterion, objects)
        return masses

    def _diagnose(
        self, model: Model, sample: ScaledSample, table: Table, settings: CMeansSettings
    ) -> list[Warning]:
        problems = diagnosis.of_fit(self._fitted(), sample, table, settings, self._metric)
        problems += self._embedding.problems() if self._embedding else []
        if self._given_count and self.metric != "mahalanobis" and not (sample.sparse or problems):
            rows = Sample.of(sample.values)._replace(weights=sample.weights)
            warn_if_one_cloud(rows, len(model.centers), model.centers)
        return list(map(ConvergenceWarning, problems))

    def _sample(self, data: TrainingData, table: Table, size: int, seed: int) -> Sample:
        """Of the table's points. A row of zeros stays one, for the screening to find."""
        convert = partial(unit_rows, keep_zeros=True) if self.metric == "cosine" else None
        return data._replace(objects=table).sample(size, seed, convert)

    def _from_peaks(
        self, data: TrainingData, table: Table, context: FitContext, *, hints: bool
    ) -> CMeansSettings:
        """The settings of a fit that starts with a prototype on each belief peak."""
        context.progress.show("finding belief peaks")
        drawn = self._sample(data, table, peaks.PEAK_ROWS, context.seed)
        count = None if self.n_neighbors == "auto" else int(self.n_neighbors)
        find = partial(peaks.decision_graph, drawn, count, context.seed)
        self.decision_graph_ = (context / "peaks").once(find)
        init = drawn.values[self.decision_graph_["peak"].to_numpy()].astype(float)
        settings = self._settings(table, context.seed, len(init), hints=hints)
        fixed = settings.beta is not None and self._keeps_peaks
        return replace(settings, init=init, fixed=fixed)

    def _with_hints(self, table: Table, hints: Hints | None, pinned: Pinned | None) -> MassRows:
        """The masses of the fitted objects. Also note the hints that those break."""
        rows = self._mass_rows(table)
        if hints and pinned:
            self._pinned = pinned
            rows = pinned._replace(rows=hints.places).over(rows, self._evaluator(table).squares)
        if self.constraint_weight is not None:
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
        more = hasattr(self, "cluster_centers_")

        def fit(data: TrainingData) -> FitResult:
            if data.screening:
                data.sample(ROWS, 0)
            return self._fit_batch(data, context)

        with self._fitting() as context:
            read = partial(self._read_training, X, y, sample_weight, more=more)
            data, result = self._screened_fit(read, fit)
        self._warn(data, result)
        return self

    def _fit_batch(self, data: TrainingData, context: FitContext) -> FitResult:
        table, fitted = data.objects, getattr(self, "n_clusters_", 0)
        options.require_streamable(self, table)
        settings = self._settings(table, context.seed, self._given_count or fitted)
        self._pinned = None
        if hasattr(self, "cluster_centers_"):
            read_like_fit(self, table)
            self._check_unchanged()
            fit, reservoir = self._fitted(), self._reservoir and Reservoir.of_state(self._reservoir)
        else:
            self._check_sizes(table, settings)
            _refuse_too_many_pairs(settings.focal.n_elements)  # by which a stream keeps its numbers
            self._remember_columns(table)
            fit, reservoir = None, Reservoir.empty(table.n_columns, table.dtype, settings.seed)
            self._metric = self.metric
        points, small = self._points(table.finite()), is_small_table(table, settings.focal)

        def batch(scaling: Scaling) -> Data:
            return Data.of(points, data.weights, Reading(small, scaling, table.dtype))

        found, sample = [], None
        if reservoir:
            reservoir = reservoir.joined(points, data.weights, settings.trial_rows)
            following, reservoir, searched = reservoir.step(fit, batch, settings, context.progress)
            self._reservoir, objects = reservoir._asdict(), batch(following.scaling)
            if searched:
                self._remember_reach(following.model, searched)
                found = diagnosis.of_fit(following, searched, table, settings, self._metric)
                sample = Sample.of(reservoir.values)._replace(weights=reservoir.weights)
        else:
            assert fit is not None
            objects = batch(fit.scaling)
            following = absorb(fit, objects.sums(fit.model), objects.total_weight)
            found = diagnosis.of_batch(following.model, objects.sample(settings.seed))
        self._remember_model(following)
        self._remember_criterion(objects.criterion(following.model), objects)
        outcome = Outcome(following, [following.distance_to(fit or following)], math.inf)
        masses = self._with_hints(table, None, None)
        return FitResult(outcome, sample, masses, list(map(ConvergenceWarning, found)))

    def _options(self, n_clusters: int, *, truncated: bool) -> dict[str, Any]:
        """The settings in which the two methods differ."""
        raise NotImplementedError

    def _may_truncate(self) -> bool:
        """Whether the parameters allow masses from each object's nearest prototypes alone."""
        return False

    def _settings(
        self, table: Table, seed: int, n_clusters: int, *, hints: bool = False
    ) -> CMeansSettings:
        plain = not (hints or isinstance(table, SparseTable) or self.metric == "mahalanobis")
        truncated = n_clusters > FEW_CENTERS and plain and self._may_truncate()
        if not truncated:
            _refuse_too_many_pairs(n_clusters)
        init = given_centers(self, table)
        init = _directions(init) if init is not None and self.metric == "cosine" else init
        settings = CMeansSettings(
            beta=number_or_none(self.beta),
            init=init,
            n_init=None if self.n_init == "auto" else self.n_init,
            max_iter=self.max_iter,
            tol=number_or_none(self.tol),
            seed=seed,
            n_nearest=N_NEAREST if truncated else 0,
            **self._options(n_clusters, truncated=truncated),
        )
        if settings.pairs == "informative":
            _refuse_too_many_pairs(n_clusters)
        return settings

    def _check_sizes(self, table: Table, settings: CMeansSettings) -> None:
        shape = (settings.focal.n_elements, table.n_columns)
        require_enough_objects(table, shape[0])
        refuse_if_huge(
            BYTES_A_COORDINATE * math.prod(shape), "The prototypes", "Use fewer columns."
        )
        if settings.n_nearest:
            rows = min(_sample_size(settings, shape[1]), table.values.n_rows)
            size = rows * (2 * shape[1] * table.dtype.itemsize + BYTES_A_ROW)
            size += shape[0] * (BYTES_A_COORDINATE * shape[1] + BYTES_A_LIST)
            refuse_if_huge(
                size, "The prototypes and their sample", "Use fewer clusters or columns."
            )
        if self.metric == "mahalanobis":
            size = BYTES_A_SHAPE_ENTRY * math.prod(shape) * table.n_columns
            refuse_if_huge(size, "The shapes", "Use fewer columns, such as principal components.")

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


def _sample_size(settings: CMeansSettings, width: int) -> int:
    n_clusters = settings.focal.n_elements
    each = MANY_ROWS_A_CLUSTER if settings.n_nearest else SAMPLE_ROWS_A_CLUSTER
    wanted = min(each * n_clusters, MOST_SAMPLE_VALUES // width)
    return max(min(SAMPLE_ROWS, SAMPLE_VALUES // width), wanted, LEAST_ROWS_A_CLUSTER * n_clusters)


def _refuse_too_many_pairs(n_clusters: int) -> None:
    most = math.isqrt(array_limit() // BYTES_A_PAIR)
    remedy = (
        f"Use at most {most}, or a default fit of ECM on dense rows, which needs no such table."
    )
    refuse_if_huge(BYTES_A_PAIR * n_clusters**2, "All pairs of the clusters", remedy)


def number_or_none(parameter: Any) -> float | None:
    return None if parameter == "auto" else float(parameter)


def _directions(centers: Array) -> Array:
    if not centers.any(axis=1).all():
        raise ValueError("init has a row of zeros, which has no direction under the cosine.")
    return unit_rows(centers)
