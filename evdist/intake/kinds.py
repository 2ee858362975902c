"""What the columns of a mixed table hold, judged on a sample of its rows."""

import re
import unicodedata
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from evdist.blocks import Blocks, some_rows
from evdist.compiled.jit import Array
from evdist.intake import notation
from evdist.intake.notation import Notation
from evdist.intake.source import Source, read_rows
from evdist.intake.tables import one_dimension_error
from evdist.intake.vectors import JUDGED_CELLS, Vectors, vectors_in

NUMBER, DATE, DURATION, CATEGORY = "number", "date", "duration", "category"
EMPTY, CONSTANT, IDENTIFIER, TEXT = "empty", "constant", "identifier", "free text"
VECTOR = "vector"
UNREAD = "numbers or dates in an unknown form"
AMBIGUOUS = "numbers or dates that can be read in two ways"
QUANTITIES = (NUMBER, DATE, DURATION)
SAMPLE_ROWS, SAMPLE_VALUES = 100_000, 2**23
# Among fewer rows, any counts may all differ.
FEW_ROWS = 50
# Values are categories if there are up to this many, or if most rows share theirs with others.
FEW_CATEGORIES, SHARED = 10, 4
# Text is a quantity if this share of it reads as one. The rest, such as "?", is then holes.
MOSTLY = 0.8
# Whole numbers in this range that never repeat are a yearly series, and no serial numbers.
YEARS = 1700, 2200
_NUMBER_OR_DATE = r"\W?\d+([.,/:'\s-]\d+)+\W?|\d\d?\W+\w{3,9}\W+\d{2,4}|[\d.,]+ \S{1,4}"
_WHOLE_NUMBER = r"^0*(\d+?)(?:\.0*)?$"
_RAISED = re.compile(r"(?<=[0-9])(?=[²³¹⁰⁴-⁹])")
_BOOLEANS = {"False": "0", "True": "1"}
_PARSERS = {NUMBER: notation.numbers, DATE: notation.dates, DURATION: notation.durations}
_CALLED_AN_ID = re.compile(r"(\b|_)(?i:id)$|[a-z]I[Dd]$")
_CALLED_A_SERIAL = re.compile(r"(?i)[\s_](number|no\.?|nr\.?|key)$")


def read_frames(X: Any) -> Source:
    """Take a table of any types, in blocks that are pandas frames with its index."""
    source = read_rows(np.array(X, object) if isinstance(X, list) else X, "X")
    if not source.row_shape and source.names and vectors_in(source):
        source = replace(source, row_shape=(1,))
    if not source.row_shape:
        raise one_dimension_error("X")
    if len(twice := (names := pd.Index(source.names or ()))[names.duplicated()]):
        raise ValueError(f"X has several columns called {twice[0]!r}. Rename them.")
    frames = source.blocks.map(partial(_framed, source.names), source.index.blocks)
    return replace(source, blocks=frames, in_arrow=None)


def sample_size(n_columns: int) -> int:
    return min(SAMPLE_ROWS, max(SAMPLE_VALUES // max(n_columns, 1), 1000))


def sampled_rows(blocks: Blocks) -> Any:
    """Some of the rows of measured blocks in their order, wherever the blocks end."""
    return blocks.take(some_rows(blocks.n_rows, sample_size(blocks.width))).compute()


def kind_of(column: pd.Series, n_rows: int, *, wanted: bool = False) -> tuple[str, Notation]:
    """``column`` is a sample of this many rows. What is ``wanted`` is no identifier or text."""
    if (vectors := Vectors.of(column)) and _are_alike(vectors, column.dropna().iloc[:JUDGED_CELLS]):
        return VECTOR, Notation()
    values, declared = column.dropna(), isinstance(column.dtype, pd.CategoricalDtype)
    if types.is_complex_dtype(values):
        raise ValueError(f"Complex data not supported: column {column.name!r} is {column.dtype}.")
    kind, written = _quantity(values), Notation()
    if kind is None:
        values = texts(values).dropna()
        kind, written = (CATEGORY, written) if declared else _written_quantity(values)
    if kind in QUANTITIES:
        values = pd.Series(quantities(values, kind, written)).dropna()
    count = values.nunique()
    if count < 2:
        kind = CONSTANT if count else EMPTY
    elif kind == NUMBER and not (wanted or written.unit):
        kind = IDENTIFIER if is_identifier(str(column.name), values.to_numpy(), n_rows) else kind
    elif kind == CATEGORY and not (wanted or declared):
        kind = CATEGORY if are_categories(count, len(values)) else _unshared(values)
    return kind, written


def are_categories(n_distinct: int, n_values: int) -> bool:
    return n_distinct <= max(FEW_CATEGORIES, n_values / SHARED)


def _unshared(values: pd.Series) -> str:
    """The kind of text whose values few rows share."""
    if values.str.fullmatch(_NUMBER_OR_DATE).mean() >= MOSTLY:
        return UNREAD
    return TEXT if values.str.contains(" ").mean() > 0.5 else IDENTIFIER


def _are_alike(vectors: Vectors, cells: pd.Series) -> bool:
    """Lists of all lengths, such as of tokens, are no vectors."""
    return bool(np.mean(vectors.matrix(cells, float, "X")[1] == vectors.width) >= MOSTLY)


def is_identifier(name: str, values: Array, n_rows: int) -> bool:
    """Whole numbers that are called an id, or leave few gaps and never repeat or are a serial."""
    if (values != values.round()).any() or (np.isin(values, (0, 1)).all() and len(values) > 2):
        return False
    if _CALLED_AN_ID.search(name):
        return True
    if n_rows < FEW_ROWS:
        return False
    years = YEARS[0] <= values.min() and values.max() <= YEARS[1]
    if years and not _CALLED_A_SERIAL.search(name):
        return False
    steps = np.diff(np.sort(values))
    count = np.count_nonzero(steps) + 1
    serial = _CALLED_A_SERIAL.search(name) and count >= max(FEW_ROWS, np.ptp(values) / 2)
    return bool(serial or np.ptp(values) <= 2 * n_rows * steps.min())


def quantities(column: pd.Series, kind: str, written: Notation) -> Array:
    """Floats, with NaN for a hole or an infinity. Dates and durations are in seconds."""
    return quantities_and_unread(column, kind, written)[0]


def quantities_and_unread(column: pd.Series, kind: str, written: Notation) -> tuple[Array, int]:
    """Also how many values are taken as holes, though they are something."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    own = {"M": DATE, "m": DURATION}.get(column.dtype.kind, NUMBER)
    if column.dtype.kind not in "biufmM":
        values, n_unread = _parsed(column, kind, written)
    elif own == kind:
        values, n_unread = _in_seconds(column, kind).to_numpy(float, na_value=np.nan), 0
    elif column.notna().any():
        raise _changed(column.name, kind, f"{own}s, such as {column.dropna().iloc[0]}")
    else:
        values, n_unread = np.full(len(column), np.nan), 0
    return np.where(np.isfinite(values), values, np.nan), n_unread


def _in_seconds(column: pd.Series, kind: str) -> pd.Series:
    if kind == DATE and isinstance(column.dtype, pd.ArrowDtype):  # not by way of nanoseconds
        column = pa.array(column).cast(pa.timestamp("us", "UTC"), safe=False).to_pandas()
    if kind == DATE:
        return (pd.to_datetime(column, utc=True) - notation.EPOCH).dt.total_seconds()
    return pd.to_timedelta(column).dt.total_seconds() if kind == DURATION else column


def _parsed(column: pd.Series, kind: str, written: Notation) -> tuple[Array, int]:
    codes, distinct = _distinct_texts(column)
    given = distinct.dropna()
    found = _PARSERS[kind](given.replace(_BOOLEANS) if kind == NUMBER else given, written)
    if found.foreign.any() and not written.mixed:
        what = f"{given[found.foreign].iloc[0]!r}, which is written in another way or is ambiguous"
        raise _changed(column.name, kind, what)
    values, unread = np.full(len(distinct) + 1, np.nan), np.zeros(len(distinct) + 1, bool)
    values[given.index], unread[given.index] = found.values, np.isnan(found.values)
    return values[codes], int(unread[codes].sum())


def _changed(name: Any, kind: str, found: str) -> ValueError:
    convert = {NUMBER: "to_numeric", DATE: "to_datetime", DURATION: "to_timedelta"}[kind]
    return ValueError(
        f"Column {name!r} held {kind}s at the fit, but holds {found}. Write it as it was then, or "
        f"convert it with pandas.{convert} and its unit or format."
    )


def as_shown(value: float, kind: str) -> Any:
    """One of the ``quantities``, in its column's own terms."""
    if kind == NUMBER:
        return value
    whole_days = abs(value) > 30 * 86400 and value % 43200 == 0
    seconds = int(value // 86400 * 86400 if whole_days else value // 1)
    # In nanoseconds, pandas would end in the year 2262.
    if kind == DATE:
        return pd.Timestamp(np.datetime64(seconds, "s"))
    return pd.Timedelta(np.timedelta64(seconds, "s"))


def texts(column: pd.Series) -> pd.Series:
    """Categories as plain text, so that a change of dtype or of encoding leaves them the same."""
    codes, distinct = _distinct_texts(column)
    return pd.Series(np.append(distinct, np.array(None))[codes], dtype=object, name=column.name)


def _distinct_texts(column: pd.Series) -> tuple[Array, pd.Series]:
    """Each row's place among the texts, or −1. A blank one is None."""
    try:
        codes, values = pd.factorize(column)
    except TypeError:  # lists, and their like
        codes, values = pd.factorize(column.map(str, na_action="ignore"))
    return codes, pd.Series(list(map(_text, values.tolist())), dtype=object)


def category_codes(column: pd.Series, categories: Any) -> Array:
    """Positions among the categories; −1 for a hole, and their number for any other value."""
    rows, found = _distinct_texts(column)
    if list(categories) == ["False", "True"]:
        found = found.replace({"0": "False", "1": "True"})
    # A stored model's categories may be in another form of Unicode.
    places = {_normalized(own): at for at, own in enumerate(categories)}
    codes = np.fromiter((places.get(own, -1) for own in found), np.intp, len(found))
    if (unseen := (codes < 0) & found.notna().to_numpy()).any():
        codes[unseen] = _codes_as_numbers(column.name, found[unseen], categories)
    return np.append(codes, -1)[rows]


def _codes_as_numbers(name: Any, found: pd.Series, categories: Any) -> Array:
    """A program that takes a code such as "01234" for a number writes it as 1234, or 1234.0."""
    codes, numbers = np.full(len(found), len(categories)), found.str.extract(_WHOLE_NUMBER)[0]
    if numbers.isna().all():
        return codes
    known = pd.Series(categories, dtype=object).str.extract(_WHOLE_NUMBER)[0].dropna()
    if len(twice := known[known.duplicated(keep=False) & known.isin(numbers)]):
        alike = [categories[at] for at in twice.index[twice == twice.iloc[0]]]
        raise ValueError(
            f"Column {name!r} holds the code {twice.iloc[0]}, which may be any of {alike}. Read "
            "that column as text."
        )
    places = numbers.map(dict(zip(known, known.index, strict=True)))
    return places.fillna(len(categories)).to_numpy(int)


def _text(value: Any) -> str | None:
    whole = isinstance(value, float) and value.is_integer()
    text = _normalized(str(int(value) if whole else value)).strip()
    return text.title() if text.lower() in ("true", "false") else text or None


def _normalized(text: str) -> str:
    """In one form of Unicode, which on its own would turn 10² into 102."""
    return text if text.isascii() else unicodedata.normalize("NFKC", _RAISED.sub("^", text))


def _quantity(values: pd.Series) -> str | None:
    kind = types.infer_dtype(values)
    if kind in ("floating", "integer", "mixed-integer-float", "decimal"):
        return NUMBER
    if kind in ("datetime64", "datetime", "date", "period"):
        return DATE
    return DURATION if kind in ("timedelta64", "timedelta") else None


def _written_quantity(values: pd.Series) -> tuple[str, Notation]:
    """The kind of texts that may be quantities, and otherwise are categories."""
    found = values.value_counts(normalize=True, sort=False)
    distinct, shares = pd.Series(found.index, dtype=object), found.to_numpy()
    few, plain = len(distinct) <= FEW_CATEGORIES, (CATEGORY, Notation())
    if shares @ distinct.str.contains(r"\d").to_numpy(bool) < MOSTLY:
        return plain
    if shares @ notation.like_durations(distinct) >= MOSTLY:
        return DURATION, Notation(mixed=bool(notation.durations(distinct, plain[1]).foreign.any()))
    if shares @ notation.like_dates(distinct) >= MOSTLY:
        kind, written = DATE, notation.date_notation(distinct)
        if notation.dates(distinct, written).foreign.any():
            return plain if few else (AMBIGUOUS, written)
    elif distinct.str.match(notation.CODE).any():
        return plain
    elif (of_numbers := notation.number_notation(distinct, shares)) is None:
        return plain if few else (AMBIGUOUS, Notation())
    elif few and not of_numbers.unit:
        return plain
    else:
        kind, written = NUMBER, of_numbers
    read = shares @ np.isfinite(_PARSERS[kind](distinct, written).values)
    # Among a few values, such as 3G, 4G and WiFi, one that is no quantity is no hole either.
    return (kind, written) if read >= (1 - 1e-9 if few and written.unit else MOSTLY) else plain


def _framed(names: Any, block: Any, index: pd.Index) -> pd.DataFrame:
    if isinstance(block, pd.DataFrame):
        frame = block.copy(deep=False)  # so that the user's own keeps its columns
    else:
        frame = pd.DataFrame(block, index, None if names is None else list(names), copy=False)
    for name, dtype in frame.dtypes.items():
        if (kind := _common_type(dtype)) is not None:
            column = pa.array(frame[name], from_pandas=True).cast(kind, safe=False)
            frame[name] = pd.arrays.ArrowExtensionArray(column)
    return frame


def _common_type(dtype: Any) -> Any:
    """The Arrow type to use in place of one that pandas can hold, but hardly compute with."""
    kind = getattr(dtype, "pyarrow_dtype", pa.float16() if dtype == np.float16 else pa.null())
    if pa.types.is_decimal(kind) or pa.types.is_float16(kind):
        return pa.float64()
    return pa.large_string() if pa.types.is_string_view(kind) else None
