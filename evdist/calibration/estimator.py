"""Calibrated: sets of classes or accepted answers with a promised error, around a fitted model."""

import copy
import math
from dataclasses import KW_ONLY, replace
from functools import partial
from numbers import Real
from typing import Any, Self, cast

import numpy as np
from scipy.special import bdtrc
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from evdist.advice import term
from evdist.base import Estimator, StoredEstimator, frame_of, make_seed
from evdist.base.classifier import accuracy, class_result, classes_at
from evdist.base.parameters import RANDOM_STATE, parameter
from evdist.belief import CredalPartition, construction, wrapped
from evdist.blocks import Blocks, for_many_passes, freed_on_failure, warn
from evdist.calibration.acceptance import Acceptance, fewest_accepted
from evdist.calibration.conformal import Ranking, fewest_objects, merged_below
from evdist.calibration.driver import MOST_OBJECTS, Calibration
from evdist.calibration.evidence import Evidence
from evdist.calibration.foreign import is_foreign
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
    """Give a fitted model's answers a promised error rate, from objects whose class was checked.

    The promise is for objects that come from the same source as those given to ``fit``. Objects
    that a classifier of evdist was trained on are refused.

    Parameters
    ----------
    model : a fitted classifier or clusterer
        One of evdist, alone or in ``make_pipeline`` or ``Standardized``; or any classifier with
        ``predict_proba`` and ``classes_``. For a clusterer, half of the checked objects tell which
        classes each cluster holds.
    error : float in (0, 1)
        The promised rate. It can be changed after the fit.
    promise : {"sets", "accepted"}
        With "sets", the sets of ``predict_set`` miss the true class at that rate on average (split
        conformal prediction). With "accepted", the answers of ``predict`` that ``predict_accepted``
        marks are wrong at most at that rate.
    confidence : float in (0, 1)
        For "accepted": the chance, over the choice of checked objects, that the promise holds. It
        can be changed after the fit.
    per_class : bool
        For "sets": make the promise for each class, however rare, in place of all together.
    random_state : int, RandomState, Generator or None
        Splits the objects for a clusterer, and orders equal scores.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        A classifier's, or for a clusterer those in y.
    class_counts_ : array of shape (n_classes,)
        How many objects of each class the promise rests on.
    accepted_share_ : float
        For "accepted": the share of those objects that is accepted.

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
    >>> careful = Calibrated(model, error=0.1, promise="accepted").fit(X[1000:], y[1000:])
    >>> careful.predict_accepted([[-1, 0], [1, 0], [50, 50]])
    array([ True, False, False])
    """

    model: Any = parameter(None, object)
    _: KW_ONLY
    error: float = parameter(0.05, Interval(Real, 0, 1, closed="neither"))
    promise: str = parameter("sets", {"accepted"})
    confidence: float = parameter(0.9, Interval(Real, 0, 1, closed="neither"))
    per_class: bool = parameter(False, "boolean")
    random_state: Any = parameter(None, *RANDOM_STATE)

    _stored = stored("classes_", "class_counts_", calibration="_calibration")

    def fit(self, X: Any, y: Any) -> Self:
        """Calibrate on checked objects: a random sample of those to come, with their true classes.

        Parameters
        ----------
        X : what the model's ``predict_mass`` or ``predict_proba`` takes
            It may be lazy. Of more than 2²⁰ objects, as many are drawn.
        y : array of shape (n,)
        """
        validate_parameters(self)
        per_class, accepts = self.per_class, self.promise == "accepted"
        if per_class and accepts:
            raise ValueError("per_class is for promise='sets'. Accepted answers share one promise.")
        model, seed = _fitted_copy(self.model), make_seed(self.random_state)
        with freed_on_failure():
            evidence = Evidence.of(model, X, measured=True)
            self._require_enough(evidence.rows.n_rows, self.promise, halved=evidence.of_clusters)
            _refuse_training_rows(evidence)
            known = getattr(estimator_of(model), "classes_", None)
            classes, truth = evidence.truth(y, None if known is None else np.asarray(known))
            found, checked, keys = Calibration.of(
                evidence, truth, len(classes), per_class, seed, accepts=accepts
            )
        if found.acceptance:
            self._threshold(found)
        else:
            self._require_promise(found.ranking)
        self._warn_of_scarce_classes(classes, found.counts)
        if not (per_class or accepts):
            missed = keys < found.ranking.thresholds(self.error)
            self._warn_of_missed_classes(classes, checked, missed)
        self._calibration, self.classes_, self.class_counts_ = found, classes, found.counts
        return self

    @property
    def accepted_share_(self) -> float:
        """The share of the checked objects that is accepted, at the present ``error``."""
        if (tested := calibration_of(self, None).acceptance) is None:
            raise AttributeError("accepted_share_ needs a fit with promise='accepted'.")
        return tested.threshold(self.error, self.confidence)[1]

    def predict_accepted(self, X: Any) -> Any:
        """Whether each answer of ``predict`` is under the promise, of shape (n,); lazy if X is.

        It needs ``promise="accepted"``. An object with no data, or unlike all the checked ones, is
        never accepted.
        """
        evidence = calibration_of(self, "accepted").evidence(X)
        found = answers_of(self, evidence).field(2).result(bool)
        return evidence.rows.shaped(found, "accepted")

    def predict_set(self, X: Any) -> Any:
        """Which of ``classes_`` cannot be ruled out, of shape (n, n_classes); lazy if X is.

        An empty set says that the object is less like any class than all but ``error`` of the
        checked objects were like their own.
        """
        calibration = calibration_of(self)
        found = calibration.sets(calibration.evidence(X), self.error)
        return found.result(bool, (len(self.classes_),))

    def predict_mass(self, X: Any) -> CredalPartition:
        """Consonant masses on ``classes_``, whose plausibilities are the p-values; lazy if X is.

        The set and the status in its tables and plots are those of ``predict_set``. With over 12
        classes, those that are ruled out share the largest p-value among them, and lazy input is
        read once to find the focal sets.
        """
        calibration, frame = calibration_of(self), frame_of(self.classes_)
        evidence, few = calibration.evidence(X), len(frame) <= FEW_CLASSES
        found = calibration.p_values(evidence)
        found = found if few else for_many_passes(found.map(partial(merged_below, self.error)))
        rows = construction.nested(found, frame, evidence.rows.index, every=few, level=self.error)
        return wrapped(CredalPartition, replace(rows, cube=evidence.rows.cube).settled())

    def predict(self, X: Any) -> Any:
        """The class of highest p-value, of shape (n,); lazy if X is."""
        calibration = calibration_of(self, None)
        evidence = calibration.evidence(X)
        return class_result(self.classes_, calibration.best_classes(evidence), evidence.rows)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the objects whose class is that of ``predict``."""
        calibration = calibration_of(self, None)
        evidence = calibration.evidence(X, measured=True)
        found = calibration.best_classes(evidence).map(partial(classes_at, self.classes_))
        return accuracy(found, evidence.rows.index, evidence.objects, y, sample_weight)

    def _require_enough(self, count: int, promise: str, *, halved: bool = False) -> None:
        needed, asked = fewest_objects(self.error), f"error={self.error:g}"
        if promise == "accepted":
            needed, asked = fewest_accepted(self.error, 1 - self.confidence), _asked(self)
        if count < (needed := 2 * needed - 1 if halved else needed):
            reason = " of a class" * bool(self.per_class)
            reason += ", since half of them tell what the clusters hold" * halved
            raise ValueError(
                f"{asked} needs {needed:,} calibration objects or more{reason}, but "
                f"there are {count:,}. Check more objects, or raise error."
            )

    def _threshold(self, calibration: Calibration) -> float:
        """The least support that is accepted. Warn if there is none, and say what would help."""
        tested = cast(Acceptance, calibration.acceptance)
        threshold, share = tested.threshold(self.error, self.confidence)
        if share:
            return threshold
        times = 1 if calibration.mixes is None else 2  # as half tell what the clusters hold
        if needed := tested.objects_needed(self.error, self.confidence, MOST_OBJECTS // times):
            cause = (
                f"too few objects were checked. If the model does as well on others, about "
                f"{float(f'{times * needed:.2g}'):,.0f} checked objects would allow that promise."
            )
        else:
            cause = (
                "even the answers with most support are too often wrong or unfamiliar, and no "
                "number of checked objects like these would allow that promise."
            )
        if least := tested.least_error(self.confidence):
            cause += f" These allow {term('error')}={least:g}."
        warn(f"No answer is accepted at {_asked(self)}: {cause}")
        return threshold

    def _require_promise(self, ranking: Ranking) -> None:
        """Refuse an ``error`` that so few objects, or so many of unseen classes, cannot give."""
        self._require_enough(ranking.most_objects, "sets")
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
            self.model = _copy(self._calibration.model)


def calibration_of(calibrated: Calibrated, promise: str | None = "sets") -> Calibration:
    """That of a fitted model, whose ``error`` may have been changed since, for this promise."""
    check_is_fitted(calibrated)
    validate_parameters(calibrated)
    calibration = calibrated._calibration  # noqa: SLF001
    if calibration.ranking.per_class != calibrated.per_class:
        raise ValueError("per_class has changed since the fit. Fit again.")
    if promise == "accepted" and calibration.acceptance is None:
        raise ValueError("This model promises sets. Fit it with promise='accepted'.")
    if promise == "sets":
        calibrated._require_promise(calibration.ranking)  # noqa: SLF001
    if calibrated.per_class:
        calibrated._warn_of_scarce_classes(calibrated.classes_, calibration.counts)  # noqa: SLF001
    return calibration


def answers_of(calibrated: Calibrated, evidence: Evidence) -> Blocks:
    """Blocks of each object's class, its support, and whether that is accepted."""
    calibration = calibration_of(calibrated, "accepted")
    threshold = calibrated._threshold(calibration)  # noqa: SLF001
    return calibration.answers(evidence).map(partial(_with_accepted, threshold))


def _with_accepted(threshold: float, answers: tuple[Array, Array]) -> tuple[Array, ...]:
    return *answers, answers[1] >= threshold


def _asked(calibrated: Calibrated) -> str:
    error, confidence = term("error"), term("confidence")
    return f"{error}={calibrated.error:g} with {confidence}={calibrated.confidence:g}"


def _refuse_training_rows(evidence: Evidence) -> None:
    if evidence.of_clusters or evidence.foreign:
        return
    estimator = estimator_of(evidence.model)
    if not (found := estimator._recognized(evidence.prepared)):  # noqa: SLF001
        return
    # Training rows may repeat because someone copied them. But were new objects often among m given
    # ones, they would repeat each other too: the chances p and q have p² ≤ m q.
    most = (found.n_distinct * evidence.chance_of_a_repeat()) ** 0.5 if found.n_equal else 0
    rate = min(min(found.by_chance, most) + FEW_SEEN, 1)
    if found.n_equal and bdtrc(found.n_equal - 1, found.n_tested, rate) < 0.001:
        raise ValueError(
            f"The model was trained on about {found.n_equal / found.n_tested:.0%} of these "
            "objects. It does better on those than on new ones, so the promise would not hold. "
            "Calibrate on checked objects that you kept out of its fit."
        )


def _fitted_copy(model: Any) -> Any:
    name, foreign = type(estimator := estimator_of(model)).__name__, is_foreign(model)
    if foreign and (isinstance(estimator, Estimator) or not hasattr(model, "predict_proba")):
        raise TypeError(
            "model must be a classifier with predict_proba, or a clusterer of evdist; got "
            f"{name}.{' Build a pipeline with evdist.make_pipeline.' * hasattr(model, 'steps')}"
        )
    if not hasattr(estimator, "classes_" if foreign else "n_features_in_"):
        raise NotFittedError(
            f"This {name} is not fitted{': it has no classes_' * foreign}. Calibrated does not "
            "train it: fit it first, on other labels than those that you calibrate with."
        )
    if foreign and any(np.ndim(own) for own in model.classes_):
        raise ValueError(f"This {name} predicts several targets, and Calibrated takes one.")
    return _copy(model)


def _copy(model: Any) -> Any:
    """Another library's fit may change its arrays in place, as a warm start does."""
    return copy.deepcopy(model) if is_foreign(model) else as_it_stands(model)
