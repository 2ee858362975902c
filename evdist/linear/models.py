"""Another library's model: training it, reading its weights, and checking that it is a softmax."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.special import softmax
from sklearn.base import clone

from evdist.belief.construction import label_codes
from evdist.blocks import Blocks
from evdist.compiled.jit import Array
from evdist.intake import Table

# Probabilities that differ by more than this do so by more than float32's rounding.
TOLERANCE = 1e-3
_WANTED = "model must be a linear softmax, such as LogisticRegression, or a tuple (coef, intercept)"


def needs_training(model: Any) -> bool:
    return hasattr(model, "fit") and not (hasattr(model, "coef_") or hasattr(model, "classes_"))


def train_copy(model: Any, table: Table, labels: Blocks, classes: Array, weights: Any) -> Any:
    options = {"sample_weight": weights.result(float) * weights.unit} if weights else {}
    if not type(model).__module__.startswith("dask_ml.linear_model"):
        return clone(model).fit(table.as_input(), labels.result(classes.dtype), **options)
    # dask-ml takes only arrays, and fits any numbers in y as if they were 0 and 1.
    if len(classes) > 2:
        raise ValueError(f"dask-ml's model takes two classes, but y has {len(classes)}.")
    X = table.values.result(table.dtype, (table.n_columns,))
    return clone(model).fit(X, labels.map(partial(label_codes, classes)).result(int), **options)


def read_classes(model: Any, count: int) -> Array | None:
    if not (isinstance(model, tuple) and len(model) == 3):
        return np.array(model.classes_) if hasattr(model, "classes_") else None
    classes = pd.Index(model[2], tupleize_cols=False)
    if len(classes) != count or classes.nunique() != count:
        raise ValueError(f"The tuple's third item must name {count} different classes.")
    return classes.to_numpy(copy=True)


def read_layer(model: Any) -> tuple[Array, Array]:
    """Copies of the (c, d) slopes and (c,) intercepts. A binary model's first class gets zeros."""
    if hasattr(model, "coef_") and hasattr(model, "predict_proba"):
        model = model.coef_, model.intercept_
    elif not (isinstance(model, tuple) and len(model) in (2, 3)):
        raise TypeError(
            f"{_WANTED}; got {type(model).__name__}, which lacks coef_ or predict_proba. Of a "
            "pipeline or a search, pass the classifier itself."
        )
    coef = np.array(model[0].toarray() if scipy.sparse.issparse(model[0]) else model[0], ndmin=2)
    coef = coef if coef.dtype == np.float32 else coef.astype(float)
    intercept = np.array(0 if model[1] is None else model[1], float)
    if coef.ndim > 2 or not coef.size or intercept.shape not in ((), coef.shape[:1]):
        raise ValueError(
            "coef must have a row for each class, and intercept a value for each; got the shapes "
            f"{coef.shape} and {intercept.shape}."
        )
    if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
        raise ValueError("The model's weights hold NaN or infinity.")
    first, intercept = int(len(coef) == 1), np.broadcast_to(intercept, len(coef))
    return np.pad(coef, [(first, 0), (0, 0)]), np.pad(intercept, (first, 0))


def require_softmax(model: Any, coef: Array, intercept: Array, mean: Array, spread: Array) -> None:
    """Ask the model about some points near the mean, since no attribute tells for every library."""
    steps = np.random.default_rng(0).uniform(-1, 1, (32, len(mean))) * spread
    points = mean + steps * np.geomspace(1e-3, 1, len(steps))[:, None]
    names = getattr(model, "feature_names_in_", None)
    found = model.predict_proba(points if names is None else pd.DataFrame(points, columns=names))
    expected = softmax(points @ coef.T + intercept, axis=1)
    if np.shape(found) != expected.shape or not np.allclose(found, expected, 0, TOLERANCE):
        raise ValueError(
            f"The probabilities of this {type(model).__name__} are not the softmax of its weights, "
            f"as happens when each class is trained against the rest (one-vs-rest). {_WANTED}."
        )
