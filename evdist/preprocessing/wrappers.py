"""Models that hold an estimator behind some preparation: pipelines, such as ``Standardized``."""

from typing import Any

from evdist.base import whole_copy
from evdist.preprocessing.pipeline import Pipeline, last_input


def estimator_of(model: Any) -> Any:
    return model[-1] if isinstance(model, Pipeline) else model


def prepared(model: Any, X: Any) -> Any:
    """X as the model's estimator gets it."""
    return last_input(model, X) if isinstance(model, Pipeline) else X


def as_it_stands(model: Any) -> Any:
    """A copy that shares the fitted values, and that a later fit of the model does not change."""
    if model is None or isinstance(model, str):  # a step that is switched off
        return model
    other = whole_copy(model)
    if hasattr(other, "steps"):
        other.steps = [(name, as_it_stands(step)) for name, step in other.steps]
    return other
