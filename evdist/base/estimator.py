"""The template of a fit. A method supplies ``_fit`` and ``_mass_rows``, and declares its state."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, replace
from functools import lru_cache, partial
from typing import Any, ClassVar, NamedTuple, Self, cast

import dask
import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

import evdist
from evdist.advice import term
from evdist.base.context import FitContext, Outcome, make_seed
from evdist.base.gaps import Gaps, completed, completed_to_fit, filled_to_fit, screened, unfilled
from evdist.base.hints import Hints, read_hints
from evdist.base.parameters import parameter, write_init
from evdist.belief import CredalPartition, Masses, MassRows, rows_of, wrapped
from evdist.blocks import (
    Blocks,
    Progress,
    Sample,
    Verbosity,
    draw_sample,
    freed_on_failure,
    warn,
    with_blocks_kept,
)
from evdist.intake import (
    ROWS,
    Names,
    Table,
    Weights,
    is_numbered,
    read_table,
    read_weights,
    vectors_as_table,
    warn_if_dominated,
)
from evdist.intake.adapters.xarray_cube import Features, with_features
from evdist.intake.alignment import require_columns_like_rows
from evdist.intake.holes import Completion
from evdist.intake.screening import Screen, are_directions, zero_rows
from evdist.intake.source import is_instance
from evdist.intake.sparse import read_dense_or_sparse
from evdist.records import Stored, storable, stored
from evdist.upstream import validate_parameters


class TrainingData(NamedTuple):
    """What ``fit`` was given, checked and in matching blocks.

    ``objects`` is a ``Table``, or whatever else the method's ``_read`` takes.
    """

    objects: Any
    weights: Weights | None
    labels: MassRows | None
    gaps: Gaps | None = None
    hints: Hints | None = None
    screening: Callable[[Any], Screen | None] | None = None
    directions: bool = False  # whether even one row of zeros must be found

    def besides(self) -> dict[str, Any]:
        """What a checkpoint knows the fit by, apart from its objects."""
        hints = self.hints and self.hints.contents()
        return {"y": self.labels, "sample_weight": self.weights, "hints": hints}

    def sample(self, size: int, seed: int, convert: Callable[[Any], Any] | None = None) -> Sample:
        """About ``size`` rows of a table, in this process. This pass also checks every value.

        If they show rows that must be left out, the template starts the fit again without those.
        """
        values = self.objects.finite().map(convert) if convert else self.objects.finite()
        rare = zero_rows if self.screening and self.directions else None
        found = draw_sample(values, self.weights, size, seed, rare)
        if self.screening and (screen := self.screening(found.values)):
            raise _Unscreened(screen)
        return found


class _Unscreened(Exception):
    """Holds the ``Screen`` that a fit needs."""


class FitResult(NamedTuple):
    """What the template needs of a method's fit, beside the attributes that it has set.

    Attributes
    ----------
    outcome
        That of the loop whose convergence counts.
    sample
        Rows to check for a column that dominates the distances.
    masses
        Those of the fitted objects, if they are not the ones that ``_mass_rows`` would give.
    labels
        The labels of those masses, if the fit has found them already.
    """

    outcome: Outcome[Any] | None = None
    sample: Sample | None = None
    masses: MassRows | None = None
    warnings: Sequence[Warning] = ()
    labels: Any = None


class StoredEstimator(Stored, BaseEstimator):
    """A subclass declares each ``parameter``, and can be saved if it declares its state too."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        write_init(cls)
        if cls.__module__.startswith("evdist."):
            if cls.__name__ in evdist.__all__:
                storable(cls.__name__)(cls)
        elif "_stored" in vars(cls):
            storable(f"{cls.__module__}.{cls.__qualname__}")(cls)


class Estimator(StoredEstimator, ABC):
    _: KW_ONLY
    missing: str = parameter("raise", {"ignore"})
    feature_dim: Any = parameter(None, None, str)

    _stored = stored(
        *("n_features_in_", "feature_names_in_", "n_iter_", "convergence_"),
        numbered="_numbered",
        completion="_completion",
        screen="_screen",
        directions="_directions",
    )
    #: Whether the checkpoint holds blocks, which the workers of a lazy fit must be able to write.
    _checkpoints_rows: ClassVar[bool] = False
    _takes_sparse: ClassVar[bool] = False
    #: Whether ``_fit`` starts with ``TrainingData.sample``, so that the template need draw none.
    _samples_first: ClassVar[bool] = False
    _screen = cast("Screen | None", None)  # which rows the fit had to leave out
    _directions = False  # whether they had length 1, or were scaled to it
    _numbered = False  # whether the fit was on a dataframe with pandas' default columns
    _completion = cast("Completion | None", None)  # what fills holes, if they are ignored
    verbose = cast(Verbosity, "auto")

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, checkpoint: Any = None
    ) -> Self:
        """Fit the model to the objects in X.

        Parameters
        ----------
        X : array or dataframe of shape (n, d)
            numpy, pandas, polars, pyarrow, xarray, Dask or zarr; or a column of vectors. Each pass
            reads lazy input again: persist it if it fits.
        y : array of shape (n,), or Masses
            Only for a classifier: labels of any type. With ``Masses`` the classes are the frame,
            and a vacuous row is left out.
        sample_weight : array or series of shape (n,), optional
        checkpoint : str or path, optional
            A folder or URL in which the fit keeps its progress. The same call goes on from there.
        """
        return self._fit_with(X, y, sample_weight, checkpoint)

    def _fit_with(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        checkpoint: Any,
        must_link: Any = None,
        cannot_link: Any = None,
    ) -> Self:
        def read() -> TrainingData:
            data = self._read_training(X, y, sample_weight)
            if must_link is not None or cannot_link is not None:
                hints = read_hints(must_link, cannot_link, data.objects.values, data.gaps)
                data = data._replace(hints=hints)
            self._remember_columns(data.objects)
            return data

        def fit(data: TrainingData) -> FitResult:
            if self._screen is None:  # a second try is on the same input
                self._bind(data, context)
            if data.screening and not self._samples_first and data.objects.values.n_rows:
                data.sample(ROWS, 0)
            return self._fit(data, context)

        with self._fitting(checkpoint) as context:
            self._screen, self._directions = None, False
            data, result = self._screened_fit(read, fit)
        self._warn(data, result)
        return self

    def _screened_fit(
        self, read: Callable[[], TrainingData], fit: Callable[[TrainingData], FitResult]
    ) -> tuple[TrainingData, FitResult]:
        """Fit, and start again without the rows that the first sample shows to be no data."""
        data = read()
        try:
            result = fit(self._with_screening(data))
        except _Unscreened as found:
            [self._screen] = found.args
            result = fit(data := read())
        self._remember(data, result)
        return data, result

    def _with_screening(self, data: TrainingData) -> TrainingData:
        """The same data, whose first sample is searched for rows to leave out."""
        metric = getattr(self, "metric", "euclidean")
        cosine, plain = metric == "cosine", metric != "precomputed" and not callable(metric)
        # A classifier may learn from a code for "missing", which does its other rows no harm.
        if not (isinstance(data.objects, Table) and plain and (cosine or not is_classifier(self))):
            return data

        def screening(sample: Any) -> Screen | None:
            self._directions = cosine or are_directions(sample)
            known = self._screen or Screen()
            return known.with_more(sample, zeros=self._directions, spikes=not self._directions)

        return data._replace(screening=screening, directions=cosine)

    def _screen_for_new(self) -> Screen | None:
        """Among directions a row of zeros has no answer, whether the fit met one or not."""
        zeros = self._directions or getattr(self, "metric", None) == "cosine"
        return (self._screen or Screen())._replace(zeros=True) if zeros else self._screen

    def _with_screen(
        self, table: Table, screen: Screen | None, unknown: Blocks | None, *, holes: bool
    ) -> tuple[Table, Blocks | None]:
        """Where ``holes`` are taken, what the screen leaves out becomes those."""
        if screen is None:
            return table, unknown
        if unknown is None and holes and type(table) is Table:
            as_holes = partial(screen.as_holes, whole_rows=self.missing != "ignore")
            return replace(table, values=table.values.map(as_holes)), None
        return screened(table, screen, unknown)

    @abstractmethod
    def _fit(self, data: TrainingData, context: FitContext) -> FitResult:
        """The method's own steps, which set its fitted attributes."""

    def _read(self, X: Any) -> Any:
        """The objects of a fit: anything with a ``Table``'s ``values``, index and columns."""
        return read_objects_to_fit(self._read_table(X))

    def _read_new(self, X: Any) -> Any:
        return self._read_rows_like_fit(X)

    def _read_table(self, X: Any) -> Table:
        return read_dense_or_sparse(X) if self._takes_sparse else read_table(X)

    def _read_labels(self, y: Any, objects: Any) -> MassRows | None:
        return None

    def _completed(self, X: Any) -> tuple[Any, Gaps | None]:
        """New objects without their holes, if they may have any."""
        if is_instance(X, "evdist.neighbors.graph", "NeighborGraph"):
            return X, None
        X, unknown = unfilled(X)
        if isinstance(X := with_features(X, self.feature_dim), Features):
            X = X.in_order(fitted_names(self))
        if not callable(getattr(self, "metric", None)):  # which would take any objects as they are
            width = getattr(self, "n_features_in_", 0)
            X = vectors_as_table(X, holes=self._completion is not None, expected=width)
        cube = X.cube if isinstance(X, Features) else None
        holes, screen = cube is not None or self._completion is not None, self._screen_for_new()
        if not (holes or screen or unknown):
            return X, None
        table = self._read_rows_like_fit(X)
        table, marks = self._with_screen(table, screen, unknown, holes=holes)
        if marks is None:
            return completed(table, cube, self._completion) if type(table) is Table else (X, None)
        if not (marks.lazy or cube or any(marks.map(np.any).gather())):
            return table, None
        marks = marks.align(table.values.known_lengths)
        return table, Gaps(table.index, cube, marks, spiked=_has_spikes(screen))

    @contextmanager
    def _fitting(self, url: Any = None) -> Iterator[FitContext]:
        """Check the parameters, open the bar and the checkpoint, and undo a fit that fails."""
        validate_parameters(self)
        seed, checkpoint = make_seed(getattr(self, "random_state", 0)), None
        before = dict(vars(self))
        try:
            with freed_on_failure(), Progress(type(self).__name__, self.verbose) as progress:
                if url is not None:
                    from evdist.storage.checkpoints import Checkpoint  # zarr is slow to import

                    checkpoint = Checkpoint(url, self, seed)
                progress.show("reading")
                yield FitContext(checkpoint.seed if checkpoint else seed, progress, checkpoint)
        except BaseException:
            self.__dict__ = before
            raise

    def _read_training(
        self, X: Any, y: Any, sample_weight: Any, *, more: bool = False
    ) -> TrainingData:
        """With ``more``, these are further objects for a fitted model."""
        X, unknown = unfilled(X)
        X, cube = with_features(X, self.feature_dim), None
        if isinstance(X, Features):
            y, sample_weight = on_pixels(X, y, sample_weight)
            X, cube = X.in_order(fitted_names(self)) if more else X, X.cube
        gaps, ignore = None, self.missing == "ignore"
        objects = self._read(vectors_as_table(X, holes=True) if ignore else X)
        if getattr(self, "metric", None) == "precomputed" and isinstance(objects, Table):
            require_columns_like_rows(objects.names, objects.index)
        known, self._completion = self._completion if more else None, None
        if ignore:
            self._require_columns_of_numbers(objects)
        holes = ignore or cube is not None
        objects, unknown = self._with_screen(objects, self._screen, unknown, holes=holes)
        if unknown is not None:
            objects, gaps = filled_to_fit(objects, cube, unknown)
            gaps = replace(gaps, spiked=_has_spikes(self._screen))
        elif holes:
            objects, gaps, self._completion = completed_to_fit(objects, cube, known or ignore)
        if gaps:
            y = gaps.kept_values(y, "y") if is_classifier(self) else None
            sample_weight = gaps.kept_values(sample_weight, "sample_weight")
        labels = self._read_labels(y, objects)
        weights = read_weights(sample_weight, objects.values, objects.row_index)
        return TrainingData(objects, weights, labels, gaps)

    def _require_columns_of_numbers(self, objects: Any) -> None:
        metric = getattr(self, "metric", "euclidean")
        if type(objects) is not Table or metric in ("precomputed", "haversine") or callable(metric):
            kind = f"metric={metric!r}" if type(objects) is Table else "this input"
            raise ValueError(
                f"missing='ignore' fills holes from an object's other columns, which has no "
                f"meaning with {kind}. Use missing='raise'."
            )

    def __sklearn_is_fitted__(self) -> bool:
        """scikit-learn's search of all the attributes would take a fifth of a one-row predict."""
        return "n_features_in_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "ignore"
        precomputed = getattr(self, "metric", None) == "precomputed"
        tags.input_tags.pairwise = tags.input_tags.positive_only = precomputed
        tags.input_tags.sparse = self._takes_sparse and not precomputed
        return tags

    def _to_store(self) -> dict[str, Any]:
        return with_blocks_kept(super()._to_store())

    def _read_rows_like_fit(self, X: Any) -> Table:
        return read_like_fit(self, self._read_table(X))

    def _remember_columns(self, objects: Any) -> None:
        self.n_features_in_, self._numbered = objects.n_columns, is_numbered(objects.names)
        self.__dict__.pop("feature_names_in_", None)
        if objects.names and not self._numbered:
            self.feature_names_in_ = np.array(list(map(str, objects.names)), object)

    def _bind(self, data: TrainingData, context: FitContext) -> None:
        context.bind(**data.objects.contents(), **data.besides(), notes_rows=self._checkpoints_rows)

    def _remember(self, data: TrainingData, result: FitResult) -> None:
        if result.outcome:
            self.convergence_ = np.array(result.outcome.changes, float)
            self.n_iter_ = len(self.convergence_)

    def _warn(self, data: TrainingData, result: FitResult) -> None:
        for warning in result.warnings:
            warn(warning)
        if self._screen and _has_spikes(self._screen):
            found = self._screen.describe_spikes(data.objects.names)
            warn(
                f"Many rows hold {found}, far beyond all other values. That is taken as a code for "
                "a missing value: those rows are left out, with the label −1, unless you pass "
                f"{term('ignoring holes')}. If it is a true value, set Dask's 'evdist.find-codes' "
                "to False."
            )
        if result.sample:
            warn_if_dominated(result.sample, data.objects.names)
        if (outcome := result.outcome) and not outcome.converged:
            remedy = f". Raise {term('max_iter')}"
            if hasattr(self, "tol"):
                remedy = f", and tol is {outcome.tol:g}{remedy} or {term('tol')}"
            message = (
                f"{type(self).__name__} has not converged after max_iter={self.n_iter_} "
                f"iterations: the last change was {outcome.changes[-1]:.2g}{remedy}."
            )
            warn(ConvergenceWarning(message))

    def _warn_if_set(self, *names: str, unused_since: str) -> None:
        """Say so if any of these parameters, which this fit will not use, is not at its default."""
        for name in names:
            if (value := getattr(self, name)) != _default_of(type(self), name):
                warn(f"{name}={value!r} has no effect, since {unused_since}.")

    def __getattr__(self, name: str) -> Any:
        if name in self._not_stored and any(known.endswith("_") for known in vars(self)):
            raise AttributeError(
                f"A pickled, copied or loaded model has no {name}: it keeps only what predict "
                "needs. Call predict_mass(X), or save the partition on its own."
            )
        return object.__getattribute__(self, name)


class MassEstimator(Estimator):
    """One that answers with masses, as all but a transformer do."""

    @abstractmethod
    def _mass_rows(self, objects: Any) -> MassRows:
        """The masses of what ``_read_new`` gives, not yet computed."""

    def _predicted(self, X: Any, **options: Any) -> MassRows:
        check_is_fitted(self)
        X, gaps = self._completed(X)
        rows = self._mass_rows(self._read_new(X), **options)
        return gaps.restored(rows, clusters=not is_classifier(self)) if gaps else rows


class Clusterer(ClusterMixin, MassEstimator):
    _not_stored: ClassVar[tuple[str, ...]] = ("partition_", "labels_", "_gaps")
    _stored = stored(had_holes="_had_holes")
    _gaps = cast("Gaps | None", None)
    _had_holes = False
    #: What to try if the method's own choice is a single cluster.
    _if_one_cluster: ClassVar[str] = "Give n_clusters, scale the columns, or try other ones."

    def predict_mass(self, X: Any) -> CredalPartition:
        """The credal partition of new objects; lazy if X is."""
        return self._as_partition(self._predicted(X))

    def predict(self, X: Any) -> Any:
        """The most plausible cluster of each object, of shape (n,); lazy if X is."""
        if type(self).predict_mass is not Clusterer.predict_mass:
            return self.predict_mass(X).labels()
        return wrapped(CredalPartition, self._predicted(X)).labels()  # which keeps no masses

    def _remember(self, data: TrainingData, result: FitResult) -> None:
        super()._remember(data, result)
        self._gaps, self._had_holes = data.gaps, bool(data.gaps and data.gaps.unknown)
        self._remember_partition(result.masses or self._mass_rows(data.objects), result.labels)

    def _warn(self, data: TrainingData, result: FitResult) -> None:
        super()._warn(data, result)
        if getattr(self, "n_clusters_", 0) == 1 and getattr(self, "n_clusters", "auto") == "auto":
            warn(
                f"Found no structure: {type(self).__name__} has put all the objects in one "
                f"cluster, so that they are sure says nothing. {self._if_one_cluster}"
            )

    def _remember_partition(self, rows: MassRows, labels: Any = None) -> None:
        if self._gaps:  # the fit's own labels lack the rows that were left out of it
            rows, labels = self._gaps.restored(rows, clusters=True), None
        elif self._had_holes:  # a loaded model no longer knows where they were
            return
        self.partition_ = self._as_partition(rows)
        self.labels_ = self.partition_.labels() if labels is None else labels

    def _as_partition(self, rows: MassRows) -> CredalPartition:
        """The masses, with what the model knows about each cluster and about their number."""
        rows = rows.with_cluster_values(stability=getattr(self, "stability_", None))
        if suggested := suggested_counts(self):
            rows = replace(rows, suggested=suggested)
        return wrapped(CredalPartition, rows.settled())

    def _to_store(self) -> dict[str, Any]:
        """A fitted model holds no Dask graph, so a lazy ``init`` gives way to the default."""
        state = super()._to_store()
        init = state.get("init")
        lazy = rows_of(init).lazy if isinstance(init, Masses) else dask.is_dask_collection(init)
        if lazy and "n_iter_" in state:
            state["init"] = _default_of(type(self), "init")
        return state


def suggested_counts(model: Any) -> tuple[int, ...]:
    """The numbers of clusters that a model's ``levels_`` marks as suggested, if it marks any."""
    if "suggested" not in (levels := getattr(model, "levels_", {})):
        return ()
    return tuple(levels["n_clusters"].to_numpy()[levels["suggested"].to_numpy(bool)].tolist())


def on_pixels(X: Features, y: Any, sample_weight: Any) -> tuple[Any, Any]:
    """The labels and the weights of a cube, in the order of its rows."""
    if isinstance(y, Masses):
        rows_of(y).require_pixels_of(X.cube, "y")
    return X.beside(y, "y"), X.beside(sample_weight, "sample_weight")


def _has_spikes(screen: Screen | None) -> bool:
    return screen is not None and len(screen.columns) > 0


def read_objects_to_fit(X: Any) -> Table:
    """Take a table with known lengths and at least one row."""
    table = read_table(X).measured()
    if not table.values.n_rows:
        raise ValueError(f"X has no rows: found 0 sample(s) of {table.n_columns} columns.")
    return table


def read_like_fit(model: Estimator, X: Any) -> Table:
    """Take a table with the columns that a model was fitted on, without computing it."""
    check_is_fitted(model)
    table = read_table(X, holes=model.missing == "ignore")
    table.require_like_fit(fitted_names(model), model.n_features_in_, type(model).__name__)
    return table


def fitted_names(model: Estimator) -> Names:
    """Those of the columns, if the fit was on a dataframe."""
    if model._numbered:  # noqa: SLF001
        return range(model.n_features_in_)
    return tuple(getattr(model, "feature_names_in_", ())) or None


def whole_copy(model: Any) -> Any:
    """Unlike ``copy.copy``, this keeps what a pickle leaves out."""
    other = object.__new__(type(model))
    vars(other).update(vars(model))
    return other


@lru_cache
def _default_of(cls: Any, name: str) -> Any:
    return inspect.signature(cls).parameters[name].default
