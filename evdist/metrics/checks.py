"""Checks of the arguments that the metrics share."""

from numbers import Integral
from typing import Any


def is_count(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and int(value) >= least
