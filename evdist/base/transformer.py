"""scikit-learn's ``set_output`` puts what ``transform`` returns into a dataframe in memory."""

from collections.abc import Callable
from functools import wraps
from inspect import unwrap
from typing import Any

import pandas as pd
from sklearn.base import TransformerMixin

from evdist.base.gaps import unfilled
from evdist.intake import Table
from evdist.intake.adapters.xarray_cube import Features
from evdist.intake.source import is_lazy


class Transformer(TransformerMixin):
    """Its results for lazy input stay lazy, whatever output is asked for."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in vars(cls).keys() & {"transform", "fit_transform"}:
            setattr(cls, name, _unless_lazy(getattr(cls, name)))


def _unless_lazy(wrapped: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(wrapped)
    def method(self: Any, X: Any, *more: Any, **options: Any) -> Any:
        rows = unfilled(X)[0]
        if is_lazy(rows.array if isinstance(rows, Features) else rows) or (
            isinstance(rows, Table) and rows.values.lazy
        ):
            return unwrap(wrapped)(self, X, *more, **options)
        found = wrapped(self, X, *more, **options)
        both = isinstance(found, pd.DataFrame) and isinstance(rows, pd.DataFrame)
        return found.set_axis(rows.index) if both else found

    return method


# Outside the class, where scikit-learn would wrap it once more.
Transformer.fit_transform = _unless_lazy(TransformerMixin.fit_transform)
