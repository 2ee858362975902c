"""LinearEvidence: parameters, the pass over the training rows, and fitted attributes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import partial
from itertools import starmap
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from evdist.base import Classifier, FitContext, FitResult, TrainingData, frame_of
from evdist.base.classifier import FEW_LABELS, Recognized
from evdist.base.fingerprint import Fingerprint, least_hashes, merge_hashes
from evdist.base.parameters import parameter
from evdist.belief import SLICE_VALUES, Masses, MassRows, weights
from evdist.belief.construction import label_codes
from evdist.blocks import Blocks, Verbosity, add, by_slices, join
from evdist.compiled.jit import Array
from evdist.intake import ROWS, Fences, Table, brief
from evdist.linear import models
from evdist.linear.layer import Layer, discount_rates
from evdist.records import stored

GUESSES = "Found no structure: the model predicts y hardly more often than by chance."


class LinearEvidence(Classifier):
    """The masses behind a linear softmax classifier, such as a logistic regression (Denœux 2019).

    Each column speaks for or against each class, the more the farther it is from its mean.
    Dempster's rule combines it all, and the normalised plausibilities are the model's
    probabilities. With over 12 classes, only single classes and the whole frame get mass.

    Parameters
    ----------
    model : a classifier of scikit-learn or dask-ml, or a tuple (coef, intercept)
        coef has a row for each class, or one row for the second of two. A third item may name
        the classes. A fitted model is only read. Of one that is not fitted, ``fit`` trains a copy.
    discount : bool, default True
        Move mass to the whole frame for an object far outside the ranges of the fitted columns,
        of which a linear model would be all the surer. Other objects are not affected.
    verbose : bool or "auto", default "auto"

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The model's, or else those in y, or else the numbers from 0.
    coef_, intercept_, mean_ : arrays of shape (n_classes, n_features), (n_classes,), (n_features,)

    Examples
    --------
    >>> model = LinearEvidence(([[2.0, -2.0]], [0.0])).fit([[-2, -2], [2, 2]])
    >>> model.predict_mass([[0, 0], [1, 1], [2, -2]]).mass.round(2).tolist()
    [[0.0, 0.0, 1.0], [0.46, 0.46, 0.07], [0.0, 1.0, 0.0]]
    """

    model: Any = parameter(None, object)
    _: KW_ONLY
    discount: bool = parameter(True, "boolean")
    verbose: Verbosity = parameter("auto", "verbose")

    _stored = stored("coef_", "intercept_", "mean_", ranges="_ranges", fingerprint="_fingerprint")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Find the columns' means and ranges in X, the model's training rows, which may be lazy.

        y is needed only to train the model, or to name the classes of one that has no names.
        """
        return self._fit_with(X, y, sample_weight, None)

    def log_ignorance(self, X: Any) -> Any:
        """log m(Ω) before any joining or discount, of shape (n,): high where evidence is weak."""
        return self._measure(X, 0)

    def weight_of_conflict(self, X: Any) -> Any:
        """−log(1 − κ) for the conflict κ among the columns, of shape (n,); lazy if X is."""
        return self._measure(X, 1)

    def _read_labels(self, y: Any, objects: Any) -> Any:
        if isinstance(y, Masses):
            raise ValueError("y must hold one class for each object; got Masses.")
        self.__dict__.pop("classes_", None)
        wanted = y is not None or models.needs_training(self.model)
        return super()._read_labels(y, objects) if wanted else None

    def _fit(self, data: TrainingData, context: FitContext) -> FitResult:
        table, model = data.objects, self.model
        fences = Fences.around(sample := data.sample(ROWS, context.seed).values)
        labels: Any = None if data.labels is None else data.labels.sources[0]
        if models.needs_training(model):
            model = models.train_copy(model, table, labels, self.classes_, data.weights)
        self.coef_, self.intercept_ = models.read_layer(model)
        self._take_names(model, table)
        shares = data.weights or table.values.positions().map(np.ones_like, width=1)
        classify = partial(_classify, self.coef_, self.intercept_)
        votes = np.where(fences.are_wild(sample).any(axis=1), 1, -1)
        distant = np.bincount(classify(sample), votes, len(self.coef_)) >= 0
        survey = partial(_survey, fences, classify, distant)
        (total, sums), low, high, hashes = table.values.reduce(survey, shares, merge=_merged)
        self.mean_, self._fingerprint = sums / total, Fingerprint.of(*hashes)
        self._ranges = (low, high) if self.discount else None
        if not isinstance(model, tuple):
            models.require_softmax(model, self.coef_, self.intercept_, self.mean_, (high - low) / 2)
        guesses = labels is not None and not self._beats_guessing(table, labels)
        return FitResult(warnings=[UserWarning(GUESSES)] * guesses)

    def _take_names(self, model: Any, table: Table) -> None:
        """Take the model's classes and columns, and refuse an X or a y that has others."""
        (c, d), names = self.coef_.shape, tuple(getattr(model, "feature_names_in_", ()))
        table.require_like_fit(names or None, d, "the model")
        if names:
            self.feature_names_in_, self._numbered = np.array(names, object), False
        own = models.read_classes(model, c)
        in_y = getattr(self, "classes_", np.arange(c) if own is None else own)
        self.classes_ = in_y if own is None else own
        if len(self.classes_) != c or label_codes(self.classes_, in_y).min() < 0:
            raise ValueError(f"y has the classes {brief(in_y.tolist())}, not the model's {c}.")

    def _beats_guessing(self, table: Table, labels: Blocks) -> bool:
        """Whether accuracy is four standard deviations above chance. Training alone gives two."""
        count = partial(_agreement, self.classes_)
        right, predicted, true = self._mass_rows(table, softmax=True).reduce(count, labels)
        n, chance = true.sum(), predicted @ true / true.sum() ** 2
        return bool(n < FEW_LABELS or right > n * chance + 4 * np.sqrt(n * chance * (1 - chance)))

    def _recognized(self, X: Any) -> Recognized | None:
        return self._fingerprint.recognized(self._read_new(self._completed(X)[0]).values)

    def _layer(self, table: Table) -> Layer:
        return Layer.of(self.coef_, self.intercept_, self.mean_, table.dtype)

    def _probabilities(self, X: Any) -> MassRows:
        return self._predicted(X, softmax=True)

    def _mass_rows(self, table: Table, *, softmax: bool = False) -> MassRows:
        weigh, frame = partial(_weigh, self._layer(table), self._ranges), frame_of(self.classes_)
        return weights.mass_rows(weigh, table.finite(), frame, table.index, softmax=softmax)

    def _measure(self, X: Any, column: int) -> Any:
        check_is_fitted(self)
        X, gaps = self._completed(X)
        table = self._read_new(X)
        found = table.finite().map(partial(_measured, self._layer(table)), width=2).column(column)
        return (gaps.blanked(found, np.nan) if gaps else found).result(float)

    def __sklearn_clone__(self) -> Self:
        """A fitted model stays fitted."""
        model = clone(self.model) if models.needs_training(self.model) else self.model
        return type(self)(**self.get_params(deep=False) | {"model": model})

    def _to_store(self) -> dict[str, Any]:
        """Another library's model is stored as its weights and classes."""
        state = super()._to_store()
        if "coef_" in state and not isinstance(self.model, tuple):
            state["model"] = self.coef_, self.intercept_, self.classes_
        return state


def _classify(coef: Array, intercept: Array, rows: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        return (rows @ coef.T + intercept).argmax(axis=1)


def _survey(fences: Fences, classify: Any, distant: Array, block: Array, shares: Array) -> Any:
    """Wild rows are left out: beside a mean that they had moved, all others would look alike.

    In a ``distant`` class most rows are wild. Those count for the ranges, to escape the discount.
    """
    kept, wild = shares > 0, fences.are_wild(block).any(axis=1)
    kept[wild] &= distant[classify(block[wild])]
    shares = shares * ~wild
    low = block.min(axis=0, where=kept[:, None], initial=np.inf).astype(float)
    high = block.max(axis=0, where=kept[:, None], initial=-np.inf).astype(float)
    sums = shares.sum(), np.einsum("i,ij->j", shares, block, dtype=float)
    return sums, low, high, least_hashes(block, kept)


def _merged(parts: Sequence[Any]) -> tuple[Any, ...]:
    sums, lows, highs, hashes = zip(*parts, strict=True)
    return add(sums), np.min(lows, axis=0), np.max(highs, axis=0), merge_hashes(hashes)


def _agreement(classes: Array, block: Any, labels: Array) -> tuple[Any, ...]:
    both = block.labels, label_codes(classes, labels)
    return np.equal(*both).sum(), *(np.bincount(own, None, len(classes)) * 1.0 for own in both)


def _weigh(layer: Layer, ranges: Any, block: Array) -> tuple[Array, ...]:
    rates = np.zeros(len(block)) if ranges is None else discount_rates(block, ranges)
    return *layer.evidence(block), rates


def _measured(layer: Layer, block: Array) -> Array:
    size = SLICE_VALUES // max(layer.n_classes, block.shape[1]) + 1
    return join(starmap(weights.ignorance_and_conflict, by_slices(layer.evidence, size, block)))
