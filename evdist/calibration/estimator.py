"""Calibrated: sets of classes with a promised error rate, around any fitted model."""

import math
from dataclasses import KW_ONLY, replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.special import bdtrc
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from evdist.base import MassEstimator, StoredEstimator, frame_of, make_seed
from evdist.base.classifier import accuracy, class_result, classes_at
from evdist.base.parameters import RANDOM_STATE, parameter
from evdist.belief import CredalPartition, construction, wrapped
from evdist.blocks import for_many_passes, freed_on_failure, warn
from evdist.calibration.conformal import Ranking, fewest_objects, merged_below
from evdist.calibration.driver import Calibration
from evdist.calibration.evidence import Evidence
from evdist.compiled.jit import Array
from evdist.intake import brief
from evdist.preprocessing.wrappers import as_it_stands, estimator_of
from evdist.records import stored
from evdist.upstream import Interval, validate_parameters

# Up to this many classes every subset is a focal set, and no pass has to find those in use.
FEW_CLASSES = 12
# This share of training rows among the checked objects raises the error by at most as much of it.
FEW_SEEN = 0.02
# A class that is missed this many times as often as promised is named.
MISSED_MORE = 4


class Calibrated(ClassifierMixin, StoredEstimator):
    """Turn a fitted model's masses into sets that hold the true class at a promised rate.

    This is split conformal prediction. The promise holds on average over objects that come from
    the same source as those given to ``fit``. Objects that the model was trained on are refused.

    Parameters
    ----------
    model : a fitted evdist classifier or clusterer, ``make_pipeline`` or ``Standardized``
        For a clusterer, half of the checked objects tell which classes each cluster holds.
    error : float in (0, 1)
        The share of objects whose set may miss their class. It can be changed after the fit.
    per_class : bool
        Make the promise for each class, however rare, in place of all together.
    random_state : int, RandomState, Generator or None
        Splits the objects for a clusterer, and orders equal scores.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        A classifier's, or for a clusterer those in y.
    class_counts_ : array of shape (n_classes,)
        How many objects of each class the promise rests on.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from evdist import ENNClassifier
    >>> X, y = make_blobs(2000, centers=[[0, 0], [2, 0]], random_state=0)
    >>> model = ENNClassifier(2, random_state=0).fit(X[:1000], y[:1000])
    >>> Calibrated(model).fit(X[1000:], y[1000:]).predict_set([[-1, 0], [1, 0], [50, 50]])
    array([[ True, False],
           [ True,  True],
           [False, False]])
    """

    model: Any = parameter(None, object)
    _: KW_ONLY
    error: float = parameter(0.05, Interval(Real, 0, 1, closed="neither"))
    per_class: bool = parameter(False, "boolean")
    random_state: Any = parameter(None, *RANDOM_STATE)

    _stored = stored("classes_", "class_counts_", calibration="_calibration")

    def fit(self, X: Any, y: Any) -> Self:
        """Calibrate on checked objects: a random sample of those to come, with their true classes.

        Parameters
        ----------
        X : what the model's ``predict_mass`` takes
            It may be lazy. Of more than 2²⁰ objects, as many are drawn.
        y : array of shape (n,)
        """
        validate_parameters(self)
        model, seed = _fitted_copy(self.model), make_seed(self.random_state)
        with freed_on_failure():
            evidence = Evidence.of(model, X, measured=True)
            self._require_enough(evidence.rows.n_rows, halved=evidence.of_clusters)
            _refuse_training_rows(evidence)
            classes, truth = evidence.truth(y, getattr(estimator_of(model), "classes_", None))
            per_class = self.per_class
            found, checked, keys = Calibration.of(evidence, truth, len(classes), per_class, seed)
        self._require_promise(found.ranking)
        self._warn_of_scarce_classes(classes, found.counts)
        if not self.per_class:
            missed = keys < found.ranking.thresholds(self.error)
            self._warn_of_missed_classes(classes, checked, missed)
        self._calibration, self.classes_, self.class_counts_ = found, classes, found.counts
        return self

    def predict_set(self, X: Any) -> Any:
        """Which of ``classes_`` cannot be ruled out, of shape (n, n_classes); lazy if X is.

        An empty set says that the object is less like any class than all but ``error`` of the
        checked objects were like their own.
        """
        calibration = calibration_of(self)
        found = calibration.sets(Evidence.of(calibration.model, X), self.error)
        return found.result(bool, (len(self.classes_),))

    def predict_mass(self, X: Any) -> CredalPartition:
        """Consonant masses on ``classes_``, whose plausibilities are the p-values; lazy if X is.

        The set and the status in its tables and plots are those of ``predict_set``. With over 12
        classes, those that are ruled out share the largest p-value among them, and lazy input is
        read once to find the focal sets.
        """
        calibration, frame = calibration_of(self), frame_of(self.classes_)
        evidence, few = Evidence.of(calibration.model, X), len(frame) <= FEW_CLASSES
        found = calibration.p_values(evidence)
        found = found if few else for_many_passes(found.map(partial(merged_below, self.error)))
        rows = construction.nested(found, frame, evidence.rows.index, every=few, level=self.error)
        return wrapped(CredalPartition, replace(rows, cube=evidence.rows.cube).settled())

    def predict(self, X: Any) -> Any:
        """The class of highest p-value, of shape (n,); lazy if X is."""
        calibration = calibration_of(self)
        evidence = Evidence.of(calibration.model, X)
        return class_result(self.classes_, calibration.best_classes(evidence), evidence.rows)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the objects whose class is that of ``predict``."""
        calibration = calibration_of(self)
        evidence = Evidence.of(calibration.model, X, measured=True)
        found = calibration.best_classes(evidence).map(partial(classes_at, self.classes_))
        return accuracy(found, evidence.rows.index, evidence.objects, y, sample_weight)

    def _require_enough(self, count: int, *, halved: bool = False) -> None:
        needed = fewest_objects(self.error)
        if count < (needed := 2 * needed - 1 if halved else needed):
            reason = " of a class" * bool(self.per_class)
            reason += ", since half of them tell what the clusters hold" * halved
            raise ValueError(
                f"error={self.error:g} needs {needed:,} calibration objects or more{reason}, but "
                f"there are {count:,}. Check more objects, or raise error."
            )

    def _require_promise(self, ranking: Ranking) -> None:
        """Refuse an ``error`` that so few objects, or so many of unseen classes, cannot give."""
        self._require_enough(ranking.most_objects)
        if (least := (ranking.n_unseen + 1) / (ranking.most_objects + 1)) > self.error:
            raise ValueError(
                f"About {ranking.n_unseen / ranking.most_objects:.0%} of the objects to come will "
                "be of classes that y lacks, as so many are of classes that it has once. No set "
                f"can hold those, so error={self.error:g} cannot be promised. Raise it to "
                f"{math.ceil(100 * least) / 100:g}, or check more objects."
            )

    def _warn_of_missed_classes(self, classes: Array, checked: Array, missed: Array) -> None:
        """Of classes that the sets miss far more often than ``error``, and not by chance."""
        counts, misses = (np.bincount(checked, own, len(classes)) for own in (None, missed))
        rate = min(MISSED_MORE * self.error, (1 + self.error) / 2)
        chances = bdtrc(misses - 1, counts, rate)
        if len(found := np.flatnonzero((misses > 0) & (chances < 0.05 / len(classes)))):
            worst = found[np.argmax(misses[found] / counts[found])]
            warn(
                f"error={self.error:g} holds for all classes together, but not for "
                f"{brief(classes[found].tolist())}: the sets miss "
                f"{misses[worst] / counts[worst]:.0%} of the class {classes.tolist()[worst]!r}. "
                "Pass per_class=True to promise it for each."
            )

    def _warn_of_scarce_classes(self, classes: Array, counts: Array) -> None:
        needed = fewest_objects(self.error) if self.per_class else 1
        if (scarce := classes[np.flatnonzero(counts < needed)].tolist()) and self.per_class:
            warn(
                f"error={self.error:g} needs {needed:,} calibration objects of each class, and "
                f"{brief(scarce)} have fewer, so they are in every set. Check more of them."
            )
        elif scarce:
            warn(
                f"Calibration saw no object of the classes {brief(scarce)}. The promise holds only "
                "while those stay as rare as that."
            )

    def __sklearn_clone__(self) -> Self:
        """The model stays fitted."""
        return type(self)(**self.get_params(deep=False))

    def _to_store(self) -> dict[str, Any]:
        """The model is held once: as it was calibrated."""
        state = super()._to_store()
        return state | {"model": None} if "_calibration" in state else state

    def __setstate__(self, found: dict[str, Any]) -> None:
        super().__setstate__(found)
        if hasattr(self, "_calibration"):
            self.model = as_it_stands(self._calibration.model)


def calibration_of(calibrated: Calibrated) -> Calibration:
    """That of a fitted model, whose ``error`` may have been changed since."""
    check_is_fitted(calibrated)
    validate_parameters(calibrated)
    calibration = calibrated._calibration  # noqa: SLF001
    if calibration.ranking.per_class != calibrated.per_class:
        raise ValueError("per_class has changed since the fit. Fit again.")
    calibrated._require_promise(calibration.ranking)  # noqa: SLF001
    if calibrated.per_class:
        calibrated._warn_of_scarce_classes(calibrated.classes_, calibration.counts)  # noqa: SLF001
    return calibration


def _refuse_training_rows(evidence: Evidence) -> None:
    estimator = estimator_of(evidence.model)
    if evidence.of_clusters or not (found := estimator._recognized(evidence.prepared)):  # noqa: SLF001
        return
    # Training rows may repeat because someone copied them. But were new objects often among m given
    # ones, they would repeat each other too: the chances p and q have p² ≤ m q.
    most = (found.n_distinct * evidence.chance_of_a_repeat()) ** 0.5 if found.n_equal else 0
    rate = min(min(found.by_chance, most) + FEW_SEEN, 1)
    if found.n_equal and bdtrc(found.n_equal - 1, found.n_tested, rate) < 0.001:
        raise ValueError(
            f"The model was trained on about {found.n_equal / found.n_tested:.0%} of these "
            "objects. It does better on those than on new ones, so the sets would be too small. "
            "Calibrate on checked objects that you kept out of its fit."
        )


def _fitted_copy(model: Any) -> Any:
    if not isinstance(estimator := estimator_of(model), MassEstimator):
        hint = " Build a pipeline with evdist.make_pipeline." * hasattr(model, "steps")
        raise TypeError(
            f"model must be a classifier or clusterer of evdist; got {type(model).__name__}.{hint}"
        )
    if not hasattr(estimator, "n_features_in_"):
        raise NotFittedError(
            f"This {type(estimator).__name__} is not fitted. Calibrated does not train it: fit it "
            "first, on other labels than those that you calibrate with."
        )
    return as_it_stands(model)
