"""An estimator's parameters, each declared once: its type, its default, and what it may be."""

import copy
from dataclasses import Field, dataclass, field, fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from evdist.upstream import Interval, StrOptions, set_constraints

COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
RANDOM_STATE = ("random_state", np.random.Generator)
_DECLARED: dict[Any, tuple[Field[Any], ...]] = {}


def parameter(default: Any, *allowed: Any) -> Any:
    """``allowed`` holds scikit-learn's constraints, and sets of words. A default word is one."""
    words = set().union(*(own for own in allowed if isinstance(own, set)))
    words |= {default} if isinstance(default, str) else set()
    others = [own for own in allowed if not isinstance(own, set)]
    return field(default=default, metadata={"allowed": [StrOptions(words)] * bool(words) + others})


def unless_auto(value: Any, kind: type) -> Any:
    """A parameter's number as an ``int`` or a ``float``, or None if it is a word such as "auto"."""
    return None if isinstance(value, str) else kind(value)


def write_init(cls: Any) -> None:
    """Give a class that declares a ``parameter`` its ``__init__``, with its parent's parameters."""
    if not any(isinstance(own, Field) and "allowed" in own.metadata for own in vars(cls).values()):
        return
    inherited = _DECLARED.get(next((base for base in cls.__mro__ if base in _DECLARED), None), ())
    for own in inherited:
        setattr(cls, own.name, vars(cls).get(own.name, copy.copy(own)))
    cls.__annotations__ = {own.name: own.type for own in inherited} | cls.__annotations__
    _DECLARED[cls] = fields(dataclass(eq=False, repr=False, match_args=False)(cls))
    set_constraints(cls, {own.name: own.metadata["allowed"] for own in _DECLARED[cls]})
    del cls.__dataclass_fields__  # or Dask would know two fits by their parameters alone
