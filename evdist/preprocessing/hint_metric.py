"""HintMetric: columns in which the distances follow the hints."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.utils.validation import check_is_fitted

from evdist.base import Estimator, FitContext, FitResult, TrainingData
from evdist.base.gaps import Gaps
from evdist.base.parameters import COUNT, parameter
from evdist.base.transformer import Transformer
from evdist.blocks import Blocks, Sample, refuse_if_huge, spaced_rows
from evdist.compiled.jit import Array
from evdist.intake import ROWS, Fences
from evdist.preprocessing.directions import SHRINKAGES, choose_shrinkage, weighted_directions
from evdist.records import stored

# The rows that give the covariance of all: many times the must-links that a person can supply.
SAMPLE_ROWS = 20_000
# Random pairs, which mostly lie in different clusters, fill the cannot-links up to this number.
FEWEST_APART = 500
UNCHANGED = "HintMetric has learnt nothing, since {}. Give it more pairs as must_link."


class HintMetric(ClassNamePrefixFeaturesOutMixin, Transformer, Estimator):
    """Learn from hints which directions tell clusters apart, and stretch those.

    A method that follows it in a pipeline then does better on objects that no hint names, too.

    Parameters
    ----------
    n_components : int, optional
        The number of columns to make. By default, one for each direction that is of any use.

    Attributes
    ----------
    components_ : array of shape (n_components, d)
        The most telling first. ``transform`` gives ``(X - mean_) @ components_.T``.
    mean_ : array of shape (d,)
    shrinkage_ : float
        From near 0, where the hints alone decide, to 1, where held-out hints have shown no gain and
        the components are the principal axes.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 2)) * [1, 20]
    >>> X[100:, 0] += 8  # the first column tells the clusters apart, and the second is noise
    >>> model = HintMetric(1).fit(X, must_link=np.arange(200).reshape(-1, 2))
    >>> (abs(model.components_) / abs(model.components_).max()).round(1)
    array([[1., 0.]])
    """

    n_components: int | None = parameter(None, COUNT, None)

    _stored = stored("components_", "mean_", "shrinkage_")
    _samples_first = True

    def fit(  # type: ignore[override]
        self, X: Any, y: Any = None, *, must_link: Any = None, cannot_link: Any = None
    ) -> Self:
        """Learn the directions from a sample of X and from its hinted rows.

        Parameters
        ----------
        X : array or dataframe of shape (n, d)
        y : None
            Not used; pipelines pass it.
        must_link, cannot_link : integer arrays of shape (p, 2)
            Pairs of row numbers, by position, that belong together or apart. The first give the
            directions, and the second help to judge them.
        """
        return self._fit_with(X, None, None, None, must_link, cannot_link)

    def transform(self, X: Any) -> Any:
        """An array of shape (n, n_components), lazy if X is. A row that is left out gets NaN."""
        rows, dtype, gaps = projected(self, X)
        return (gaps.blanked(rows, np.nan) if gaps else rows).result(dtype, (rows.width,))

    def _fit(self, data: TrainingData, context: FitContext) -> FitResult:
        hints, count, d = data.hints, self.n_components, data.objects.n_columns
        if count is not None and count > d:
            raise ValueError(f"n_components={count} is more than X's {d} feature(s).")
        # Eight square matrices, and four copies of the sample and of the rows of the hints.
        n_rows = min(SAMPLE_ROWS, data.objects.values.n_rows) + (len(hints.pairs) if hints else 0)
        remedy = "Use fewer hints, or fewer columns, as PCA gives."
        refuse_if_huge(8 * d * (8 * d + 4 * n_rows), "Learning the metric", remedy)
        sample = data.sample(SAMPLE_ROWS, 0).values.astype(np.float64)
        # One wild value would swamp a covariance. It is cut off here, and in a hint is the median.
        medians, reach = Fences.around(sample[spaced_rows(len(sample), ROWS)])
        sample = sample.clip(medians - reach, medians + reach, out=sample)
        self.mean_, self.shrinkage_ = sample.mean(axis=0), 1.0
        sample -= self.mean_
        total, together, cause = sample.T @ sample / len(sample), sample[:0], "it has no must-link"
        if hints and hints.together.any():
            objects = data.objects.finite().take(hints.places).compute().astype(np.float64)
            objects = np.where(np.abs(objects - medians) > reach, medians, objects)
            differences = objects[hints.pairs[:, 0]] - objects[hints.pairs[:, 1]]
            together, apart = differences[hints.together], differences[~hints.together]
            shape = 2, max(FEWEST_APART - len(apart), 0)
            first, second = np.random.default_rng(0).integers(len(sample), size=shape)
            apart = np.vstack([apart, sample[first] - sample[second]])
            must, cause = hints.pairs[hints.together], "held-out hints show no clear gain"
            self.shrinkage_ = choose_shrinkage(objects, must, apart, total, count)
        found = weighted_directions(together, total, self.shrinkage_)[:count]
        self.components_ = np.pad(found, [(0, (count or len(found) or 1) - len(found)), (0, 0)])
        # Shrinking lets a very wide column drown the others, and the choice then lands on an end.
        checked = Sample.of(sample) if self.shrinkage_ in (SHRINKAGES[0], SHRINKAGES[-1]) else None
        unchanged = [UserWarning(UNCHANGED.format(cause))] * (self.shrinkage_ == 1)
        return FitResult(sample=checked, warnings=unchanged)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def projected(model: HintMetric, X: Any) -> tuple[Blocks, np.dtype[Any], Gaps | None]:
    """The new columns, with stand-ins in the rows that are left out; their type; and those rows."""
    check_is_fitted(model)
    X, gaps = model._completed(X)  # noqa: SLF001
    table = model._read_new(X)  # noqa: SLF001
    project = partial(_project, model.mean_, model.components_, table.dtype)
    return table.finite().map(project, width=len(model.components_)), table.dtype, gaps


def _project(mean: Array, components: Array, dtype: np.dtype[Any], block: Array) -> Array:
    largest = np.finfo(dtype).max  # which a wild value may pass once it is stretched
    return ((block - mean) @ components.T).clip(-largest, largest).astype(dtype, copy=False)
