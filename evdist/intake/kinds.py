"""What the columns of a mixed table hold, judged on a sample of its rows."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from evdist.compiled.jit import Array
from evdist.intake.source import Source, read_rows
from evdist.intake.vectors import JUDGED_CELLS, Vectors, vectors_in

NUMBER, DATE, DURATION, CATEGORY = "number", "date", "duration", "category"
EMPTY, CONSTANT, IDENTIFIER, TEXT = "empty", "constant", "identifier", "free text"
VECTOR = "vector"
UNREAD = "numbers or dates in an unknown form"
QUANTITIES = (NUMBER, DATE, DURATION)
SAMPLE_ROWS, SAMPLE_VALUES = 100_000, 2**23
# Among fewer rows, any counts may all differ.
FEW_ROWS = 50
# Values are categories if there are up to this many, or if most rows share theirs with others.
FEW_CATEGORIES, SHARED = 10, 4
# Text is a quantity if this share of it reads as one. The rest, such as "?", is then holes.
MOSTLY = 0.8
_NUMBER_OR_DATE = r"\W?\d+([.,/:'\s-]\d+)+\W?|(\d\d?\W\w{3,9}|\w{3,9} \d\d?,)\W\d{2,4}"
_CALLED_AN_ID = re.compile(r"(\b|_)(?i:id)$|[a-z]I[Dd]$")
_CALLED_A_SERIAL = re.compile(r"(?i)[\s_](number|no\.?|nr\.?|key)$")


def read_frames(X: Any) -> Source:
    """Take a table of any types, in blocks that are pandas frames with its index."""
    source = read_rows(np.array(X, object) if isinstance(X, list) else X, "X")
    if not source.row_shape and source.names and vectors_in(source):
        source = replace(source, row_shape=(1,))
    if not source.row_shape:
        raise ValueError(
            "X must have two dimensions, objects by columns, but has one. Reshape your data: "
            "X.reshape(-1, 1) or X.to_frame() makes it a single column."
        )
    if len(twice := (names := pd.Index(source.names or ()))[names.duplicated()]):
        raise ValueError(f"X has several columns called {twice[0]!r}. Rename them.")
    return replace(
        source, blocks=source.blocks.map(partial(_framed, source.names), source.index.blocks)
    )


def sample_size(n_columns: int) -> int:
    return min(SAMPLE_ROWS, max(SAMPLE_VALUES // max(n_columns, 1), 1000))


def sample_of(source: Source) -> tuple[pd.DataFrame, int]:
    """Some of the rows in their order, whatever the blocks; and the number of all."""
    blocks = source.blocks.measured()
    size = min(sample_size(blocks.width), blocks.n_rows)
    rows = np.sort(np.random.default_rng(0).choice(blocks.n_rows, size, replace=False))
    return blocks.take(rows).compute(), blocks.n_rows


def kind_of(column: pd.Series, n_rows: int, *, wanted: bool = False) -> str:
    """``column`` is a sample of this many rows. What is ``wanted`` is no identifier or text."""
    if (vectors := Vectors.of(column)) and _are_alike(vectors, column.dropna().iloc[:JUDGED_CELLS]):
        return VECTOR
    values, declared = column.dropna(), isinstance(column.dtype, pd.CategoricalDtype)
    if types.is_complex_dtype(values):
        raise ValueError(f"Complex data not supported: column {column.name!r} is {column.dtype}.")
    if (kind := _quantity(values)) is None:
        values = texts(values).dropna()
        kind = CATEGORY if declared else _written_quantity(values) or CATEGORY
    if kind != CATEGORY:
        values = pd.Series(quantities(values, kind)).dropna()
    count = values.nunique()
    if count < 2:
        return CONSTANT if count else EMPTY
    if wanted:
        return kind
    if kind == NUMBER and is_identifier(str(column.name), values.to_numpy(), n_rows):
        return IDENTIFIER
    if kind == CATEGORY and not declared and count > max(FEW_CATEGORIES, len(values) / SHARED):
        if values.str.fullmatch(_NUMBER_OR_DATE).mean() >= MOSTLY:
            return UNREAD
        return TEXT if values.str.contains(" ").mean() > 0.5 else IDENTIFIER
    return kind


def _are_alike(vectors: Vectors, cells: pd.Series) -> bool:
    """Lists of all lengths, such as of tokens, are no vectors."""
    return bool(np.mean(vectors.matrix(cells, float, "X")[1] == vectors.width) >= MOSTLY)


def is_identifier(name: str, values: Array, n_rows: int) -> bool:
    """Whole numbers that are called an id, or leave few gaps and never repeat or are a serial."""
    if (values != values.round()).any():
        return False
    if _CALLED_AN_ID.search(name):
        return True
    if n_rows < FEW_ROWS:
        return False
    steps = np.diff(np.sort(values))
    count = np.count_nonzero(steps) + 1
    serial = _CALLED_A_SERIAL.search(name) and count >= max(FEW_ROWS, np.ptp(values) / 2)
    return bool(serial or np.ptp(values) <= 2 * n_rows * steps.min())


def quantities(column: pd.Series, kind: str) -> Array:
    """Floats, with NaN for a hole or an infinity. Dates and durations are in seconds."""
    values = _read(column, kind)
    return np.where(np.isfinite(values), values, np.nan)


def _read(column: pd.Series, kind: str) -> Array:
    """NaN for whatever is not of this kind."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if kind == DATE:
        dates = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
        column = dates - pd.Timestamp("1970-01-01", tz="UTC").as_unit("s")
    if kind != NUMBER:
        column = pd.to_timedelta(column, errors="coerce").dt.total_seconds()
    elif column.dtype.kind in "mM":
        return np.full(len(column), np.nan)
    return pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)


def n_unread(column: pd.Series, kind: str) -> int:
    """How many values of a quantity are taken as holes, though they are something."""
    if column.dtype.kind in "biufmM":
        return 0
    return int(np.sum(texts(column).notna().to_numpy() & np.isnan(_read(column, kind))))


def as_shown(value: float, kind: str) -> Any:
    """One of the ``quantities``, in its column's own terms."""
    if kind == NUMBER:
        return value
    unit = "D" if abs(value) > 30 * 86400 and value % 43200 == 0 else "s"
    return (pd.to_datetime if kind == DATE else pd.to_timedelta)(value, unit="s").floor(unit)


def texts(column: pd.Series) -> pd.Series:
    """Categories as text without outer spaces, so that a change of dtype leaves them the same."""
    try:
        codes, values = pd.factorize(column)
    except TypeError:  # lists, and their like
        codes, values = pd.factorize(column.map(str, na_action="ignore"))
    names = np.array([*map(_text, values), None], object)
    return pd.Series(names[codes], dtype=object, name=column.name)


def category_codes(column: pd.Series, categories: Any) -> Array:
    """Positions among the categories; −1 for a hole, and their number for any other value."""
    found = texts(column)
    if list(categories) == ["False", "True"]:
        found = found.replace({"0": "False", "1": "True"})
    codes = pd.Index(categories, dtype=object).get_indexer(found)
    return np.where((codes < 0) & found.notna(), len(categories), codes)


def _text(value: Any) -> str | None:
    whole = isinstance(value, float) and value.is_integer()
    text = str(int(value) if whole else value).strip()
    return text.title() if text.lower() in ("true", "false") else text or None


def _quantity(values: pd.Series) -> str | None:
    kind = types.infer_dtype(values)
    if kind in ("floating", "integer", "mixed-integer-float", "decimal"):
        return NUMBER
    if kind in ("datetime64", "datetime", "date", "period"):
        return DATE
    return DURATION if kind in ("timedelta64", "timedelta") else None


def _written_quantity(values: pd.Series) -> str | None:
    """Dates only as year-month-day, since any other order is ambiguous."""
    if not len(values):
        return None
    if values.str.match(r"\d{4}-\d\d-\d\d").mean() >= MOSTLY:
        return DATE
    codes = values.str.match(r"0\d").any() or values.nunique() <= FEW_CATEGORIES
    return NUMBER if not codes and np.isfinite(_read(values, NUMBER)).mean() >= MOSTLY else None


def _framed(names: Any, block: Any, index: pd.Index) -> pd.DataFrame:
    if isinstance(block, pd.DataFrame):
        return block
    return pd.DataFrame(block, index, None if names is None else list(names), copy=False)
