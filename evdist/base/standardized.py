"""A fitted model, together with the scaling of its columns."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from evdist.base.estimator import Estimator, fitted_names, read_like_fit
from evdist.belief import Masses
from evdist.blocks import Blocks, draw_sample, warn
from evdist.compiled.jit import Array, frozen
from evdist.intake import ROWS, Fences, Names, Table, by_name, is_numbered, require_columns
from evdist.intake.adapters.xarray_cube import Features, with_features
from evdist.intake.holes import require_values
from evdist.intake.screening import Screen, spikes_in
from evdist.records import Stored, storable, stored


@storable("Standardized")
class Standardized(Stored):
    """A model that was fitted on (X − mean) / scale, made to predict from X itself.

    ``evdist cluster --standardize --save`` stores one.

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

    def predict(self, X: Any) -> Any:
        """The model's label for each row of unscaled X; lazy if X is."""
        return self.model.predict(scaled_input(self, X))

    def predict_mass(self, X: Any) -> Masses:
        """The model's masses for each row of unscaled X; lazy if X is."""
        return self.model.predict_mass(scaled_input(self, X))

    def predict_proba(self, X: Any) -> Any:
        """A classifier's probabilities for each row of unscaled X; lazy if X is."""
        return self.model.predict_proba(scaled_input(self, X))

    def __repr__(self) -> str:
        return f"Standardized({self.model!r}, mean={self.mean}, scale={self.scale})"


def scaled_input(saved: Standardized, X: Any) -> Any:
    if isinstance(cube := with_features(X, saved.model.feature_dim), Features):
        cube = cube.in_order(names := scaling_names(saved) or fitted_names(saved.model))
        require_columns(cube.names, names, "the fit")
        if cube.array.sizes[cube.dim] == len(saved.mean):  # or the model refuses it
            cube = cube._replace(
                array=(cube.array.transpose(..., cube.dim) - saved.mean) / saved.scale
            )
        return cube
    table = read_like_fit(saved.model, X)
    require_columns(table.names, scaling_names(saved), "mean and scale")
    return as_input(table, scaled(table.values, saved.mean, saved.scale))


def scaling_names(saved: Any) -> Names:
    return getattr(saved, "_names", None)


def scaling_of(table: Table, *, to_cluster: bool = False) -> tuple[Array, Array]:
    """Each column's mean and standard deviation, which is 1 for a constant column.

    Wild values and spikes are left out, as they would flatten their column. ``to_cluster`` refuses
    a spike that the scaling would hide from the model.
    """
    from dask_ml.preprocessing import StandardScaler  # takes a second

    values = table.values
    sample = draw_sample(values, None, ROWS, seed=0).values
    given, screen = sample, Screen(*spikes_in(sample))
    if len(screen.columns):
        as_holes = partial(screen.as_holes, whole_rows=False)
        values, sample = values.map(as_holes), as_holes(sample)
    fences = Fences.around(sample, by_column=True)
    if wild := fences.describe_wildest(table):
        warn(f"{wild} The scaling leaves such values out.")
        values = values.map(partial(_tame, fences))
    scaler = StandardScaler().fit(values.result(table.dtype, (table.n_columns,)).astype(float))
    require_values(table, np.isnan(scaler.mean_))
    rounding = scaler.scale_ <= 1e-13 * np.abs(scaler.mean_)
    scaling = scaler.mean_, np.where(rounding, 1.0, scaler.scale_)
    if to_cluster and len(spikes_in(_scale(*scaling, given))[0]) < len(screen.columns):
        raise ValueError(
            f"Many rows hold {screen.describe_spikes(table.names)}, which looks like a code for a "
            "missing value. Use --encode, which takes it as a hole and scales the columns too."
        )
    return scaling


def scaled(values: Blocks, mean: Array, scale: Array) -> Blocks:
    return values.map(partial(_scale, mean, scale))


def as_input(table: Table, values: Blocks) -> Any:
    """What an estimator takes: these values, with the table's names and index."""
    if table.names is None:
        return values.result(table.dtype, (table.n_columns,))
    empty = np.empty((0, table.n_columns), table.dtype)
    return table.index.frame(values, partial(_frame, table.names), empty)


def _tame(fences: Fences, block: Array) -> Array:
    return np.where(fences.are_wild(block), np.nan, block)


def _scale(mean: Array, scale: Array, block: Array) -> Array:
    largest = np.finfo(block.dtype).max
    return frozen(np.clip((block - mean) / scale, -largest, largest), block.dtype)


def _frame(names: tuple[Any, ...], block: Array, index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(block, index, list(names), copy=False)
