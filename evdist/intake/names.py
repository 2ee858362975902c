"""Columns by name: whether new data has those of a fit, and values that belong to each."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import pandas as pd

Names = Sequence[Any] | None


def is_numbered(names: Names) -> bool:
    """Whether these are just the numbers that pandas gives by default."""
    return names is not None and tuple(names) == tuple(range(len(names)))


def require_columns(given: Names, known: Names, whose: str) -> None:
    """Refuse a dataframe with other columns. Default numbers match any names but other numbers."""
    if given is None or known is None:
        return
    new, old = tuple(map(str, given)), tuple(map(str, known))
    if new == old or (is_numbered(given) and set(new) != set(old)):
        return
    if is_numbered(known) and not all(map(str.isdecimal, new)):
        return
    missing = tuple(name for name in old if name not in new)
    unseen = tuple(name for name in new if name not in old)
    found = {"it lacks": missing, "it adds": unseen}
    causes = [f"{verb} {brief(columns)}" for verb, columns in found.items() if columns]
    raise ValueError(
        f"X must have the columns of {whose}, {brief(old)}, but "
        f"{' and '.join(causes) or 'they are in another order'}."
    )


def by_name(values: Any, names: Names, what: str) -> Any:
    """A Series in the order of ``names``. Anything else is taken to be in that order already."""
    if not isinstance(values, pd.Series):
        return values
    labels = list(map(_text, values.index))
    wanted = list(map(_text, range(len(labels)) if names is None else names))
    if labels != wanted and sorted(labels) == sorted(set(wanted)):
        return values.to_numpy()[[labels.index(name) for name in wanted]]
    if labels == wanted or names is None or is_numbered(names) or is_numbered(values.index):
        return values.to_numpy()
    raise ValueError(
        f"{what} has values for {brief(tuple(labels))}, but needs them for {brief(tuple(wanted))}."
    )


def _text(name: Any) -> str:
    return str(name).removesuffix(".0") if isinstance(name, Real) else str(name)


def brief(names: Sequence[Any]) -> str:
    shown = names if len(names) <= 8 else (*names[:5], ..., names[-1])
    return "[" + ", ".join("..." if name is ... else repr(name) for name in shown) + "]"
