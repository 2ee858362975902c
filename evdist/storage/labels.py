"""Labels as JSON: the values that name classes, columns and rows, and that JSON itself lacks."""

import math
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

KNOWN = "text, numbers, dates, times, durations, periods, intervals or tuples of them"

# Each kind's type, and how it is written and parsed. A subclass comes before its base.
_AS_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "timestamp": (datetime, lambda value: value.isoformat(), pd.Timestamp),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "duration": (timedelta, lambda value: pd.Timedelta(value).isoformat(), pd.Timedelta),
    "decimal": (Decimal, str, Decimal),
    "missing": (type(pd.NA), str, lambda _: pd.NA),
}
TYPES = (type(None), int, str, pd.Interval, pd.Period, *(row[0] for row in _AS_TEXT.values()))
KINDS = {"interval", "period", *_AS_TEXT}


def encode(value: Any) -> Any:
    value = pd.Series([value]).tolist()[0] if isinstance(value, np.generic) else value
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, tuple):
        return {"kind": "tuple", "items": list(map(encode, value))}
    if isinstance(value, pd.Interval):
        ends = [encode(value.left), encode(value.right)]
        return {"kind": "interval", "ends": ends, "closed": value.closed}
    if isinstance(value, pd.Period):
        return {"kind": "period", "ordinal": value.ordinal, "freq": value.freqstr}
    for kind, (cls, write, _) in _AS_TEXT.items():
        if isinstance(value, cls):
            return {"kind": kind, "text": write(value)}
    raise TypeError(f"evdist cannot save the label {value!r}. Labels may be {KNOWN}.")


def decode(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    match node["kind"]:
        case "tuple":
            return tuple(map(decode, node["items"]))
        case "interval":
            return pd.Interval(*map(decode, node["ends"]), closed=node["closed"])
        case "period":
            return pd.Period(ordinal=node["ordinal"], freq=node["freq"])
    return _AS_TEXT[node["kind"]][2](node["text"])
