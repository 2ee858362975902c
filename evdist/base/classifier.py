"""The frame of a classifier: its labels, its predictions from masses, and its score."""

from collections.abc import Callable
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning

from evdist.base.estimator import MassEstimator, on_pixels
from evdist.base.gaps import unfilled
from evdist.belief import (
    FocalSets,
    MassBlock,
    Masses,
    MassRows,
    construction,
    decisions,
    rows_of,
    wrapped,
)
from evdist.belief.frames import Frame, read_frame
from evdist.blocks import Blocks, RowIndex, warn
from evdist.compiled.jit import Array
from evdist.intake import read_column, read_weights
from evdist.intake.adapters.xarray_cube import Features, with_features
from evdist.records import stored

# With fewer labels, or links between them, chance hides whether they follow the objects.
FEW_LABELS = 100
_LEAVE_OUT = (
    "leave them out. EKNNClassifier and ENNClassifier also take Masses.from_labels(y), with None "
    "for those"
)
UNRELATED_LABELS = (
    "Found no structure: neighbouring objects share a class hardly more often than any two do, so "
    "the predictions are guesses. Check that y belongs to these rows, and scale the columns."
)


def labels_follow_links(links: Any, votes: Any) -> bool:
    """Whether linked objects share a class more often than by chance, or are too few to tell.

    ``links`` is a symmetric matrix of 0 and 1, and ``votes`` has a column for each class.
    """
    trust, totals = votes.sum(axis=1), votes.sum(axis=0)
    if (count := trust @ (links @ trust) / 2) < FEW_LABELS:
        return True
    chance = np.square(totals / totals.sum()).sum()
    agreeing = (votes * (links @ votes)).sum() / 2
    return bool(agreeing > count * chance + 3 * np.sqrt(count * chance * (1 - chance)))


class Recognized(NamedTuple):
    """``n_equal`` of ``n_tested`` objects equal a training row. Of new ones, ``by_chance`` do."""

    n_equal: int
    n_tested: int
    by_chance: float
    n_distinct: float  # of the training rows


class Classifier(ClassifierMixin, MassEstimator):
    """Its masses are on ``frame_of(self.classes_)``."""

    classes_: Array
    _stored = stored("classes_")
    #: Whether −1, None and NaN in a plain y mark objects without a label.
    _takes_unlabelled: ClassVar[bool] = False

    def predict_mass(self, X: Any) -> Masses:
        """A mass function on ``classes_`` for each object; lazy if X is."""
        return wrapped(Masses, self._predicted(X).settled())

    def predict_proba(self, X: Any) -> Any:
        """Pignistic probabilities, or a softmax's own, of shape (n, n_classes); lazy if X is."""
        return wrapped(Masses, self._probabilities(X)).pignistic()

    def predict(self, X: Any) -> Any:
        """The class of highest probability, of shape (n,); lazy if X is.

        An object with no value at all gets none: −1 among whole numbers, NaN among floats or if
        −1 is a class, and otherwise None.
        """
        return self._classes_of(self._probabilities(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the objects whose class is predicted.

        If y is ``Masses``, it is the share of their mass on sets that hold the predicted class.
        Mass on ∅ or on the whole frame says nothing, and is left out.
        """
        rows = self._probabilities(X).measured()
        X = with_features(unfilled(X)[0], self.feature_dim)
        predicted = _positions(rows).map(partial(classes_at, self.classes_))
        return accuracy(predicted, rows.index, X, y, sample_weight, skips=self._takes_unlabelled)

    def _probabilities(self, X: Any) -> MassRows:
        """Masses whose pignistic probabilities are the model's."""
        return self._predicted(X)

    def _recognized(self, X: Any) -> Recognized | None:
        """How many of these objects the fit has seen with a label, if the model can tell."""
        return None

    def _classes_of(self, rows: MassRows) -> Any:
        return class_result(self.classes_, _positions(rows), rows)

    def _read_labels(self, y: Any, objects: Any) -> MassRows:
        """Take labels of any type, or ``Masses``, cut like the objects, and set ``classes_``.

        Plain labels become one entry a row, whose set is the position of the class.
        """
        name, like, index = type(self).__name__, objects.values, objects.row_index
        if y is None:
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        if isinstance(y, Masses):
            rows = rows_of(y).paired_with(like, index, "y")
            classes = pd.Index(rows.frame, tupleize_cols=False).to_numpy()
        else:
            if (getattr(y, "shape", None) or np.asarray(y).shape)[1:] == (1,):
                message = "A column-vector y was passed when a 1d array was expected."
                warn(DataConversionWarning(message))
            labels = read_column(y, like, index, "y")
            if self._takes_unlabelled:
                classes = _classes_among_unlabelled(labels)
                labels = labels.map(_none_if_unlabelled)
            else:
                classes = classes_in(labels)
            rows = construction.on_labels(labels, RowIndex.of_positions(labels), frame_of(classes))
        if len(classes) < 2:
            raise ValueError(f"{name} needs two classes or more, but y has only one class.")
        alone = rows.focal.incidence(rows.focal.sizes == 1)
        warn_if_marked(classes, lambda k: rows.reduce(partial(_total_on, alone[:, [k]])), like)
        self.classes_ = classes
        return rows


def frame_of(classes: Array) -> tuple[Any, ...]:
    return read_frame(pd.Index(classes, tupleize_cols=False))


def classes_at(classes: Array, positions: Array) -> Array:
    """The position −1 stands for no class."""
    return (with_no_class(classes) if (positions < 0).any() else classes)[positions]


def class_result(classes: Array, positions: Blocks, rows: MassRows) -> Any:
    """What ``predict`` returns. A lazy one must declare its type before its rows are seen."""
    if rows.lazy and classes.dtype == bool:  # as objects, ~ would turn them into numbers
        found = positions.map(partial(_booleans_at, classes))
    elif rows.lazy and rows.incomplete:
        found = positions.map((classes := with_no_class(classes)).take)
    else:
        found = positions.map(partial(classes_at, classes))
    return rows.shaped(found.result(classes.dtype), "label")


def _booleans_at(classes: Array, positions: Array) -> Array:
    if (positions < 0).any():
        raise ValueError(
            "X has a row with no value, and a lazy array of booleans cannot say that it has no "
            "class. Drop such rows, or use predict_mass(X).decide()."
        )
    return classes[positions]


def with_no_class(classes: Array) -> Array:
    """The classes, and last the value that stands for none, in a type that holds them all."""
    signed = classes.dtype.kind == "i" and -1 in classes.tolist()
    if classes.dtype.kind == "f" or (signed and np.abs(classes).max() < 2**53):
        return np.append(classes, np.nan)
    if classes.dtype.kind in "iu" and not signed and classes.max() < 2**63:
        return np.append(classes.astype(np.int64), -1)
    return np.fromiter([*classes.tolist(), None], object)


def _positions(rows: MassRows) -> Blocks:
    """Each object's class. A method's own labels break the ties that rounding makes."""
    if rows.labelled:
        return rows.map(attrgetter("labels"))
    return rows.map(partial(_best_class, _pignistic_risks(rows.focal)))


def accuracy(
    predicted: Blocks, index: RowIndex, X: Any, y: Any, sample_weight: Any, *, skips: bool = False
) -> float:
    """Takes measured blocks of the classes predicted for X. ``skips`` leaves out the unlabelled."""
    if isinstance(X, Features):
        y, sample_weight = on_pixels(X, y, sample_weight)
    weights = read_weights(sample_weight, predicted, index)
    others = [predicted] if weights is None else [predicted, weights]
    if isinstance(y, Masses):
        rows = rows_of(y).paired_with(predicted, index, "y")
        hits = partial(_soft_hits, rows.focal, rows.frame)
        right, total = rows.reduce(hits, *others, width=len(rows.frame))
    else:
        right, total = read_column(y, predicted, index, "y").reduce(partial(_hits, skips), *others)
    if not total:
        raise ValueError("There is nothing to score: no object has a label and a weight.")
    return float(right / total)


def classes_in(
    labels: Blocks, if_missing: str = "To train with unknown labels, pass Masses.from_labels(y)."
) -> Array:
    classes = construction.distinct_labels(labels)
    if pd.isna(classes).any():
        raise ValueError(f"Input y contains NaN, a missing label. {if_missing}")
    if classes.dtype.kind == "f" and np.isinf(classes).any():
        raise ValueError("Input y contains infinity.")
    if classes.dtype.kind == "f" and (classes != classes.round()).any():
        raise ValueError("Unknown label type: y is continuous, and a classifier needs classes.")
    # Whole numbers arrive as objects where their container has marked holes among them.
    whole = classes.dtype == object and pd.api.types.infer_dtype(classes) == "integer"
    return pd.Index(classes.tolist()).to_numpy() if whole else classes


def warn_if_marked(
    classes: Array, count_of: Callable[[int], float], like: Blocks, remedy: str = _LEAVE_OUT
) -> None:
    """Most objects in the class −1, or in what an unsigned type makes of it, are hardly a class."""
    for position, name in enumerate(classes.tolist() if len(classes) > 2 else ()):
        if name in (-1, 2**8 - 1, 2**16 - 1) and count_of(position) > like.n_rows / 2:
            warn(
                f"Most of y is {name}, which is taken as a class here. If those objects have no "
                f"label, {remedy}."
            )


def _total_on(sets: Any, block: MassBlock) -> float:
    return float(block.times(sets).sum())


def _classes_among_unlabelled(labels: Blocks) -> Array:
    classes = classes_in(labels.where(labels.map(_is_labelled)))
    if len(classes) < 2:
        raise ValueError(
            f"Two classes or more are needed, but y has "
            f"{'only one class' if len(classes) else 'no label'}: −1, None and NaN mark objects "
            "without one."
        )
    if classes.dtype.kind == "f" and np.abs(classes).max() > 2**53:
        raise ValueError(
            "y has whole numbers too large to tell apart beside NaN. Give them as text."
        )
    return classes.astype(np.int64) if classes.dtype.kind == "f" else classes


def _is_labelled(labels: Array) -> Array:
    """Among texts, numpy has made "-1" of −1, and "nan" of NaN."""
    codes, found = pd.factorize(labels)
    return np.array([*(own not in (-1, "-1", "nan") for own in found.tolist()), False])[codes]


def _none_if_unlabelled(labels: Array) -> Array:
    return pd.Series(labels).astype(object).where(_is_labelled(labels), None).to_numpy()


def require_some_label(labels: MassRows) -> None:
    if not labels.reduce(partial(_total_on, labels.focal.telling)):
        raise ValueError("No label in y says anything: all mass is on the whole frame or on none.")


@lru_cache(maxsize=16)
def _pignistic_risks(focal: FocalSets) -> decisions.Risks:
    """Making these would take longer than a few objects' masses."""
    return decisions.Risks.of(focal, None, decisions.PIGNISTIC, unknown=False)


def _best_class(risks: decisions.Risks, block: MassBlock) -> Array:
    return risks.best_act(block)[0]


def _hits(skips: bool, truth: Array, predicted: Array, weights: Any = 1.0) -> tuple[float, float]:
    kept = _is_labelled(truth) if skips else np.ones(len(truth), bool)
    if not skips and pd.isna(truth).any():
        raise ValueError(
            "Input y contains NaN, a missing label. To score the other objects, pass "
            "Masses.from_labels(y)."
        )
    weights = (weights * kept)[kept]
    return weights[predicted[kept] == truth[kept]].sum(), weights.sum()


def _soft_hits(
    focal: FocalSets, frame: Frame, truth: MassBlock, predicted: Array, weights: Any = 1.0
) -> tuple[float, float]:
    telling = 1.0 * focal.telling
    chosen = construction.label_codes(frame, predicted)[:, None] == np.arange(len(frame))
    right = (truth.times(focal.incidence(telling)) * chosen).sum(axis=1)
    return (weights * right).sum(), (weights * truth.times(telling)).sum()
