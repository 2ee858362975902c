"""ClusterRules: a decision and a readable description for each cluster of a density."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self, cast

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted

from evdist.base import StoredEstimator, read_like_fit, read_objects_to_fit, whole_copy
from evdist.base.classifier import warn_if_marked
from evdist.base.parameters import parameter
from evdist.belief.construction import distinct_labels, label_codes
from evdist.blocks import Blocks, RowIndex
from evdist.compiled.jit import Array
from evdist.density.cuts import Cut
from evdist.density.estimator import DensityClustering, density_of
from evdist.intake import read_column, read_weights
from evdist.records import storable, stored
from evdist.upstream import validate_parameters


@storable("density.ClusterRules")
class ClusterRules(ClassifierMixin, StoredEstimator):
    """Give each cluster the commonest outcome of its objects, and decide new situations by that.

    Parameters
    ----------
    clusterer : DensityClustering, optional
        A fitted one is used as it is. Otherwise a copy, or a default one, is fitted on X.

    Attributes
    ----------
    rules_ : dataframe
        A row for each cluster. It has ``size`` objects, ``support`` of them with an outcome, and
        ``purity`` is the share of those that agree with the ``decision``, which is missing where
        there are none. Then come the range of each column, and the ``rule`` in words.
    classes_ : array
        The outcomes that occur.
    clusterer_ : DensityClustering

    Examples
    --------
    >>> X = np.concatenate([np.linspace(0, 1, 50), np.linspace(4, 5, 50)])[:, None]
    >>> outcomes = ["stay"] * 5 + [None] * 90 + ["leave"] * 5
    >>> rules = ClusterRules().fit(X, outcomes)
    >>> sorted(rules.rules_["rule"])
    ['if 0 ≤ x0 ≤ 1 then stay (support 5, purity 100%)',
     'if 4 ≤ x0 ≤ 5 then leave (support 5, purity 100%)']
    >>> rules.decide([[4.5], [99.0]])[["decision", "degree"]]
      decision  degree
    0    leave     1.0
    1      NaN     0.0
    """

    clusterer: DensityClustering | None = parameter(None, DensityClustering, None)

    _stored = stored(
        *("rules_", "classes_", "clusterer_", "n_features_in_"),
        decisions="_decisions",
        commonest="_commonest",
    )

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from objects X (n, D) and outcomes y (n,), which are None or NaN where unknown."""
        validate_parameters(self)
        if y is None:
            raise ValueError("ClusterRules requires y to be passed, but the target y is None.")
        model = DensityClustering() if self.clusterer is None else self.clusterer
        fitted = hasattr(model, "tree_")
        table = read_like_fit(model, X).measured() if fitted else read_objects_to_fit(X)
        outcomes = _read_outcomes(y, table.values, table.index)
        classes = _known_outcomes(outcomes)
        model = whole_copy(model) if fitted else clone(model).fit(X)

        density = density_of(model)
        located = None if fitted else cast(Blocks, density.located)
        if located is None or located.n_rows < table.values.n_rows:  # the fit left some out
            located = density.locate(table)
        count = partial(_tally, density.cut, classes)
        tally = table.values.reduce(
            count, located.align(table.values.lengths), outcomes, merge=_merge
        )
        totals, votes = tally.votes.sum(axis=0), tally.votes[1:]
        warn_if_marked(classes, totals.item, outcomes, "mark them with None or NaN")
        self._decisions = np.where(votes.any(axis=1), votes.argmax(axis=1), -1)
        self._commonest = int(totals.argmax())
        self.rules_ = _describe(tally, self._decisions, classes, density.names)
        self.classes_, self.clusterer_, self.n_features_in_ = classes, model, table.n_columns
        return self

    def decide(self, X: Any) -> Any:
        """A pandas or Dask dataframe of each situation's ``cluster``, ``decision`` and ``degree``.

        The cluster is the most plausible one, and the degree is that of membership in it. Far
        from every cluster they are −1 and 0, and there is no decision.
        """
        check_is_fitted(self)
        density, table = density_of(self.clusterer_), read_like_fit(self.clusterer_, X)
        located = density.locate(table)
        build = partial(_decide, density.cut, self._decisions, self.classes_)
        return table.index.following(located).frame(located, build, np.zeros((0, 2)))

    def predict(self, X: Any) -> Any:
        """The decisions, of shape (n,), with the commonest outcome where ``decide`` has none."""
        return self._choices(X).map(self.classes_.take).result(self.classes_.dtype)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the known outcomes that ``predict`` gives."""
        check_is_fitted(self)
        table = read_like_fit(self.clusterer_, X)
        choices = self._choices(table).measured()
        weights = read_weights(sample_weight, choices, table.index) or choices.map(np.ones_like)
        count = partial(_hits, self.classes_)
        right, known = choices.reduce(count, _read_outcomes(y, choices, table.index), weights)
        if not known:
            raise ValueError("Every outcome in y is missing, or has no weight.")
        return float(right / known)

    @property
    def feature_names_in_(self) -> Array:
        return self.clusterer_.feature_names_in_

    def _choices(self, X: Any) -> Blocks:
        """The position in ``classes_`` of each prediction."""
        check_is_fitted(self)
        density, decisions = density_of(self.clusterer_), np.append(self._decisions, -1)
        answers = np.where(decisions < 0, self._commonest, decisions)
        located = density.locate(read_like_fit(self.clusterer_, X))
        return located.map(partial(_answer, density.cut, answers), width=1)


class _Tally(NamedTuple):
    """A row for the background and one for each cluster."""

    sizes: Array
    votes: Array
    lows: Array
    highs: Array


def _read_outcomes(y: Any, like: Blocks, index: RowIndex) -> Blocks:
    # numpy would turn a NaN among texts into the text "nan".
    y = pd.Series(y).to_numpy() if isinstance(y, list | tuple) else y
    return read_column(y, like, index, "y")


def _known_outcomes(outcomes: Blocks) -> Array:
    classes = distinct_labels(outcomes)
    classes = classes[~pd.isna(classes)]
    if not len(classes):
        raise ValueError("Every outcome in y is missing: at least one must be known.")
    if classes.dtype.kind == "f" and (classes != classes.round()).any():
        raise ValueError("Unknown label type: y is continuous. Bin it, as pandas.cut does.")
    return classes


def _tally(cut: Cut, classes: Array, rows: Array, located: Array, outcomes: Array) -> _Tally:
    groups, n_groups = 1 + cut.label(located), 1 + len(cut.summits)
    codes = label_codes(classes, outcomes)
    votes = np.zeros((n_groups, len(classes)), np.int64)
    np.add.at(votes, (groups[codes >= 0], codes[codes >= 0]), 1)
    grouped = pd.DataFrame(rows).groupby(groups)
    lows, highs = (
        end.reindex(range(n_groups)).to_numpy() for end in (grouped.min(), grouped.max())
    )
    return _Tally(np.bincount(groups, minlength=n_groups), votes, lows, highs)


def _merge(parts: Sequence[_Tally]) -> _Tally:
    ways = (np.add, np.add, np.fmin, np.fmax)
    return _Tally(*map(np.ufunc.reduce, ways, zip(*parts, strict=True)))


def _describe(tally: _Tally, decisions: Array, classes: Array, names: list[str]) -> pd.DataFrame:
    sizes, votes, lows, highs = (field[1:] for field in tally)
    support = votes.sum(axis=1)
    purity = votes.max(axis=1) / np.where(support, support, np.nan)
    chosen = np.where(decisions < 0, np.array(None), classes.astype(object)[decisions])
    columns = {"decision": chosen, "size": sizes, "support": support, "purity": purity}
    for name, low, high in zip(names, lows.T, highs.T, strict=True):
        columns |= {f"{name}_min": low, f"{name}_max": high}
    texts = []
    for k, decision in enumerate(chosen):
        ranges = " and ".join(map(_range_text, names, lows[k], highs[k]))
        verdict = f"{decision} (support {support[k]}, purity {purity[k]:.0%})"
        texts.append(f"if {ranges} then {verdict if support[k] else 'unknown'}" if sizes[k] else "")
    return pd.DataFrame({**columns, "rule": texts})


def _range_text(name: str, low: float, high: float) -> str:
    """Enough digits to show three of the range's width, however far from 0 it lies."""
    size = max(abs(low), abs(high))
    digits = 3 + int(np.log10(size / (high - low)) + 0.5) if high > low else 6
    digits = max(digits, min(len(f"{size:.0f}"), 9))
    return f"{low:.{digits}g} ≤ {name} ≤ {high:.{digits}g}"


def _decide(
    cut: Cut, decisions: Array, classes: Array, located: Array, index: pd.Index
) -> pd.DataFrame:
    clusters, degrees = cut.grade(located)
    decision = pd.Categorical.from_codes(np.append(decisions, -1)[clusters], classes)
    return pd.DataFrame({"cluster": clusters, "decision": decision, "degree": degrees}, index)


def _answer(cut: Cut, answers: Array, located: Array) -> Array:
    return answers[cut.grade(located)[0]]


def _hits(classes: Array, choices: Array, outcomes: Array, weights: Array) -> tuple[float, float]:
    right = label_codes(classes, outcomes) == choices
    return weights[right].sum(), weights[~pd.isna(outcomes)].sum()
