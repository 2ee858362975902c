"""A fitted model, together with the scaling of its columns."""

import copy
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from evdist.base.estimator import Estimator, StoredEstimator, fitted_names
from evdist.base.standardized import scaled
from evdist.compiled.jit import Array
from evdist.intake import Names, by_name, is_numbered, read_table
from evdist.preprocessing.pipeline import Pipeline
from evdist.records import Stored, storable, stored


class Scaling(StoredEstimator):
    """(X − mean) / scale, of columns with these names. With ``holes``, a vector may be missing."""

    def __init__(self, mean: Array, scale: Array, names: Names, holes: bool) -> None:
        self.mean, self.scale, self.names, self.holes = mean, scale, names, holes
        self.n_features_in_ = len(mean)
        if names and not is_numbered(names):
            self.feature_names_in_ = np.array(list(map(str, names)), object)

    def fit(self, X: Any, y: Any = None) -> Self:
        return self

    def transform(self, X: Any) -> Any:
        table = read_table(X, holes=self.holes)
        table.require_like_fit(self.names, len(self.mean), "Standardized")
        return table.as_input(scaled(table.values, self.mean, self.scale))

    def inverse_transform(self, points: Array) -> Array:
        return self.mean + self.scale * points


@storable("Standardized")
class Standardized(Pipeline):
    """A model that was fitted on (X − mean) / scale, made to predict from X itself.

    It is a pipeline of that scaling and the model. ``evdist cluster --standardize --save`` stores
    one.

    Parameters
    ----------
    model : a fitted evdist estimator
        Its attributes, such as ``cluster_centers_``, are in the scaled units. Columns are checked
        by name only if it was fitted on a dataframe.
    mean, scale : arrays of shape (d,)
        Such as the ``mean_`` and ``scale_`` of a ``StandardScaler``. Series are matched by name.

    Attributes
    ----------
    model, mean, scale
        As given, in the order of the model's columns.

    Examples
    --------
    >>> from evdist import FCM
    >>> model = FCM(2, init=[[-1], [1]]).fit([[-1.0], [1.0]])
    >>> Standardized(model, mean=[500], scale=[100]).predict([[420], [610]])
    array([0, 1])
    """

    _stored = stored("model", "mean", "scale", names="_names")
    _names: Names = None  # those of mean and scale, where the model has none
    memory, transform_input, verbose = None, None, False  # the options of a pipeline

    def __init__(self, model: Any, mean: Any, scale: Any) -> None:
        if not isinstance(model, Estimator):
            raise TypeError(f"model must be an evdist estimator; got {type(model).__name__}.")
        check_is_fitted(model)
        self.model: Any = model
        names = fitted_names(model)
        labelled = [own.index for own in (mean, scale) if isinstance(own, pd.Series)]
        named = [tuple(index) for index in labelled if index.inferred_type != "integer"]
        if named and (names is None or is_numbered(names)):
            names = self._names = named[0]
        self.mean = np.array(by_name(mean, names, "mean"), float)
        self.scale = np.array(by_name(scale, names, "scale"), float)
        fits = self.mean.shape == self.scale.shape == (model.n_features_in_,)
        if not (fits and np.isfinite([self.mean, self.scale]).all() and (self.scale > 0).all()):
            raise ValueError(
                f"mean and scale must hold a finite number for each of the {model.n_features_in_} "
                "columns, and scale must be positive."
            )

    @property
    def steps(self) -> list[tuple[str, Any]]:
        names, holes = self._names or fitted_names(self.model), self.model.missing == "ignore"
        return [("scaling", Scaling(self.mean, self.scale, names, holes)), ("model", self.model)]

    @steps.setter
    def steps(self, steps: list[tuple[str, Any]]) -> None:
        self.model = steps[-1][1]

    def _fitted_columns(self) -> Names:
        return self[0].names

    def _to_store(self) -> dict[str, Any]:
        return Stored._to_store(self)  # noqa: SLF001

    def __sklearn_clone__(self) -> Self:
        """The model stays fitted, as the constructor requires."""
        return copy.deepcopy(self)

    def __repr__(self, *_: Any) -> str:
        return f"Standardized({self.model!r}, mean={self.mean}, scale={self.scale})"
