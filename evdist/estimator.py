"""What every estimator shares: columns, labels, predictions from masses, and pickling."""

from __future__ import annotations

import inspect
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar

import dask
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, ClusterMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from evdist.belief import construction, decisions
from evdist.belief.family import Family
from evdist.belief.frames import Frame, read_frame
from evdist.belief.masses import Masses
from evdist.belief.partition import CredalPartition
from evdist.belief.rows import MassBlock, MassRows
from evdist.blocks.cleanup import freed_on_failure
from evdist.blocks.core import Blocks
from evdist.blocks.index import RowIndex
from evdist.blocks.intake import Table, read_column, read_table, read_weights
from evdist.blocks.iteration import Journal
from evdist.blocks.progress import Progress, Verbosity
from evdist.blocks.sampling import make_seed
from evdist.compiled.jit import Array
from evdist.names import Names, is_numbered, require_same

# Pieces of scikit-learn's ``_parameter_constraints``.
COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
AUTO = StrOptions({"auto"})
RANDOM_STATE = ["random_state", np.random.Generator]
VERBOSE = ["verbose", AUTO]


class Estimator(BaseEstimator, ABC):
    """A fit works and sets its attributes within ``_fitting``, so a failed one loses nothing.

    What ``__getstate__`` returns is what ``evdist.save`` stores.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {}
    #: Fitted attributes with a value for each object, which a pickled or saved model leaves out.
    _per_object: ClassVar[tuple[str, ...]] = ()
    #: What evdist 0.1 did by default, for parameters that are newer or have another default now.
    _former_defaults: ClassVar[dict[str, Any]] = {}

    verbose: Verbosity
    _numbered = False  # whether the fit was on a dataframe with pandas' default columns

    @abstractmethod
    def predict_mass(self, X: Any) -> Masses: ...

    @contextmanager
    def _fitting(self, checkpoint: Any = None) -> Iterator[Journal]:
        """Around a fit: check the parameters, open its journal, and undo it if it fails."""
        self._validate_params()
        seed = make_seed(getattr(self, "random_state", 0))
        before = dict(vars(self))
        try:
            with freed_on_failure(), Progress(type(self).__name__, self.verbose) as progress:
                if checkpoint is None:
                    yield Journal(seed, progress)
                else:
                    from evdist.storage.checkpoints import Checkpoint  # zarr is slow to import

                    yield Checkpoint(checkpoint, self, seed, progress)
        except BaseException:
            self.__dict__ = before
            raise

    def _warn_if_set(self, *names: str, unused_since: str) -> None:
        """Say so if any of these parameters, which this fit will not use, is not at its default."""
        known = inspect.signature(type(self)).parameters
        for name in names:
            default = known[name].default
            if (value := getattr(self, name)) not in (
                default,
                self._former_defaults.get(name, default),
            ):
                message = f"{name}={value!r} has no effect, since {unused_since}."
                warnings.warn(message, stacklevel=3)

    def _remember_changes(self, changes: list[float]) -> None:
        self.n_iter_, self.convergence_ = len(changes), np.array(changes, float)

    def _read_training(self, X: Any) -> Table:
        """Take a table with known lengths and at least one row."""
        table = read_table(X).measured()
        if not table.values.n_rows:
            raise ValueError(f"X has no rows: found 0 sample(s) of {table.n_columns} columns.")
        return table

    def _remember_columns(self, table: Table) -> None:
        self._remember_unnamed(table.n_columns)
        self._numbered = is_numbered(table.names)
        if table.names and not self._numbered:
            self.feature_names_in_ = np.array(list(map(str, table.names)), object)

    def _remember_unnamed(self, n_columns: int) -> None:
        self.n_features_in_, self._numbered = n_columns, False
        self.__dict__.pop("feature_names_in_", None)

    def _fitted_names(self) -> Names:
        """Those of the fit, if it was on a dataframe."""
        if self._numbered:
            return range(self.n_features_in_)
        return tuple(getattr(self, "feature_names_in_", ())) or None

    def _read_new(self, X: Any) -> Table:
        """Take a table with the fitted columns, without computing it."""
        check_is_fitted(self)
        table = read_table(X)
        self._check_columns(table)
        return table

    def _check_columns(self, table: Table) -> None:
        require_same(table.names, self._fitted_names(), "the fit")
        if table.n_columns != self.n_features_in_:
            raise ValueError(
                f"X has {table.n_columns} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name not in self._per_object}

    def __getattr__(self, name: str) -> Any:
        if name in self._per_object and any(known.endswith("_") for known in vars(self)):
            raise AttributeError(
                f"A pickled, copied or loaded model has no {name}: it keeps only what predict "
                "needs. Call predict_mass(X), or save the partition on its own."
            )
        return object.__getattribute__(self, name)


class Clusterer(ClusterMixin, Estimator):
    """A subclass has ``fit``, which calls ``_remember_partition``, and ``predict_mass``."""

    _per_object = ("partition_", "labels_")

    @abstractmethod
    def predict_mass(self, X: Any) -> CredalPartition: ...

    def predict(self, X: Any) -> Any:
        """The label of each object, of shape (n,); lazy if X is."""
        return self.predict_mass(X).labels()

    def __getstate__(self) -> dict[str, Any]:
        """A fitted model holds no Dask graph, so a lazy ``init`` gives way to the default."""
        state = super().__getstate__()
        init = state.get("init")
        lazy = init._rows.lazy if isinstance(init, Masses) else dask.is_dask_collection(init)
        if lazy and "n_iter_" in state:
            state["init"] = inspect.signature(type(self)).parameters["init"].default
        return state

    def _remember_partition(self, partition: CredalPartition) -> None:
        self.partition_, self.labels_ = partition, partition.labels()


class Classifier(ClassifierMixin, Estimator):
    """A subclass has ``fit``, which sets ``classes_``, and ``_mass_rows``."""

    classes_: Array

    @abstractmethod
    def _mass_rows(self, X: Any) -> MassRows:
        """The masses of new objects, not yet computed, on ``frame_of(self.classes_)``."""

    def predict_mass(self, X: Any) -> Masses:
        """A mass function on ``classes_`` for each object; lazy if X is."""
        return Masses._of(self._mass_rows(X))

    def predict_proba(self, X: Any) -> Any:
        """Pignistic probabilities, of shape (n, n_classes); lazy if X is."""
        return Masses._of(self._mass_rows(X), settle=False).pignistic()

    def predict(self, X: Any) -> Any:
        """The class of highest pignistic probability, of shape (n,); lazy if X is."""
        return self._predictions(self._mass_rows(X)).result(self.classes_.dtype)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the objects whose class is predicted.

        If y is ``Masses``, it is the share of their mass on sets that hold the predicted class.
        Mass on ∅ or on the whole frame says nothing, and is left out.
        """
        predicted = self._predictions(self._mass_rows(X).measured())
        weights = read_weights(sample_weight, predicted)
        others = [predicted] if weights is None else [predicted, weights]
        if isinstance(y, Masses):
            rows = y._rows.aligned(predicted, "y")
            hits = partial(_soft_hits, rows.family, rows.frame)
            right, total = rows.reduce(hits, *others, width=len(rows.frame))
        else:
            right, total = read_column(y, predicted, "y").reduce(_hits, *others)
        if not total:
            raise ValueError("There is nothing to score: no object has a label and a weight.")
        return float(right / total)

    def _predictions(self, rows: MassRows) -> Blocks:
        risks = decisions.Risks.of(rows.family, None, decisions.Attitude(mean=1), False)
        return rows.map(partial(_class_of, risks, self.classes_))

    def _read_labels(self, y: Any, like: Blocks) -> tuple[MassRows, Array]:
        """Take labels of any type, or ``Masses``, cut like measured blocks. Also give the classes.

        Plain labels become one entry a row, whose set is the position of the class.
        """
        name = type(self).__name__
        if y is None:
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        if isinstance(y, Masses):
            rows = y._rows.aligned(like, "y")
            classes = pd.Index(rows.frame, tupleize_cols=False).to_numpy()
        else:
            if (getattr(y, "shape", None) or np.asarray(y).shape)[1:] == (1,):
                message = "A column-vector y was passed when a 1d array was expected."
                warnings.warn(message, DataConversionWarning, stacklevel=3)
            labels = read_column(y, like, "y")
            classes = _classes(labels)
            rows = construction.on_labels(labels, RowIndex.of_positions(labels), frame_of(classes))
        if len(classes) < 2:
            raise ValueError(f"{name} needs two classes or more, but y has only one class.")
        return rows, classes


def frame_of(classes: Array) -> tuple[Any, ...]:
    return read_frame(pd.Index(classes, tupleize_cols=False))


def _classes(labels: Blocks) -> Array:
    classes = construction.distinct_labels(labels)
    if pd.isna(classes).any():
        raise ValueError(
            "Input y contains NaN, a missing label. To train with unknown labels, pass "
            "Masses.from_labels(y)."
        )
    if classes.dtype.kind == "f" and np.isinf(classes).any():
        raise ValueError("Input y contains infinity.")
    if classes.dtype.kind == "f" and (classes != classes.round()).any():
        raise ValueError("Unknown label type: y is continuous, and a classifier needs classes.")
    return classes


def _class_of(risks: decisions.Risks, classes: Array, block: Any) -> Array:
    return classes[risks.best_act(block)[0]]


def _hits(truth: Array, predicted: Array, weights: Array | None = None) -> tuple[float, float]:
    if pd.isna(truth).any():
        raise ValueError(
            "Input y contains NaN, a missing label. To score the other objects, pass "
            "Masses.from_labels(y)."
        )
    weights = np.ones(len(truth)) if weights is None else weights
    return weights[predicted == truth].sum(), weights.sum()


def _soft_hits(
    family: Family, frame: Frame, truth: MassBlock, predicted: Array, weights: Any = 1.0
) -> tuple[float, float]:
    telling = 1.0 * ((family.sizes > 0) & (family.sizes < family.n_elements))
    chosen = construction.label_codes(frame, predicted)[:, None] == np.arange(len(frame))
    right = (truth.times(family.incidence(telling)) * chosen).sum(axis=1)
    return (weights * right).sum(), (weights * truth.times(telling)).sum()
