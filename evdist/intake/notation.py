"""Numbers, dates and durations as people write them.

pandas parses them, and this module settles what it would otherwise guess. Every function takes a
Series of distinct texts without outer spaces.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from evdist.compiled.jit import Array
from evdist.records import storable

EPOCH = pd.Timestamp("1970-01-01", tz="UTC").as_unit("s")

# Digits with a leading zero are a code, such as a postcode, and no number.
CODE = r"^0\d"
_SPACES = " '\u2019"  # which set thousands apart under either decimal mark
_OTHER_MARK = {".": ",", ",": "."}
_AMOUNT = (
    r"^(?P<sign>[-+−(]?)\s*(?P<currency>[$€£¥₹]?)\s*(?P<later_sign>[-−]?)"
    rf"(?P<digits>[\d.,{_SPACES}]*\d(?:[eE][-+]?\d+)?)\s*"
    r"(?P<unit>(?:[^\d\s().,:;+-]{1,8}(?:(?<=m)[23])?)?)\)?(?P<last_sign>-?)$"
)
_DAY_AND_MONTH = r"^(\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d)((?:[ T,].*)?)$"
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?\b|\d{4}-\d\d-\d\dT"
_DAY, _MONTH = r"\d\d?(?:st|nd|rd|th)?", r"[A-Za-z]{3,9}\.?"
_NAMED_MONTH = (
    rf"((?:{_MONTH},? )?(?:{_DAY}[ ./-]+{_MONTH}|{_MONTH} {_DAY})[, /-]+)(\d{{4}}|\d\d)\b"
)
_DURATION = r"(-?\d+ days?,? \+?)?\d+:\d\d:\d\d(\.\d+)?"
# A year of two digits is of this century below the first, and of the last from the second on.
# Between them lie both the births of the living and the ends of long contracts.
_DOUBTFUL_YEARS = 50, 69


@storable("TableEncoder.Notation")
class Notation(NamedTuple):
    """How a column is written. It is ``mixed`` if a few of its values follow another notation.

    It is ``grouped`` if it is known to set thousands apart by the mark that is not ``decimal``.
    """

    decimal: str = "."
    unit: str = ""
    day_first: bool | None = None
    mixed: bool = False
    grouped: bool = False


class Parsed(NamedTuple):
    """The ``values``, with NaN where a text is none; and which texts are ``foreign``.

    Those hold a number or a date, but in another notation, or in one that leaves it open.
    """

    values: Array
    foreign: Array


def numbers(texts: pd.Series, notation: Notation) -> Parsed:
    values, foreign = np.full(len(texts), np.nan), np.zeros(len(texts), bool)
    if notation.decimal == "." and not (notation.unit and notation.mixed):
        values = pd.to_numeric(texts, errors="coerce").to_numpy(float, na_value=np.nan, copy=True)
    if (rest := np.isnan(values)).any():
        amounts = _amounts(texts[rest])
        # A bare number has the column's unit, unless the column shows that it need not.
        fitting = amounts["unit"].isin([notation.unit] if notation.mixed else [notation.unit, ""])
        if not notation.grouped:  # so 1,125 may as well come from a file with decimal commas
            fitting &= ~_is_doubtful(texts[rest], amounts, notation.decimal)
        values[rest] = amounts[notation.decimal].where(fitting)
        foreign[rest] = np.isnan(values[rest]) & amounts[[".", ","]].notna().any(axis=1)
    return Parsed(values, foreign)


def number_notation(texts: pd.Series, counts: Array) -> Notation | None:
    """That of most values, or None if all of them read under either decimal mark, as 1,234 does."""
    if pd.to_numeric(texts, errors="coerce").notna().all():
        return Notation()
    amounts = _amounts(texts)
    by_point, by_comma = (counts @ amounts[mark].notna() for mark in ".,")
    # Who writes 1.897 for a fraction would write 900.000 beside it, and not 900.
    unmarked = (amounts["."] == amounts[","]).any()
    doubtful = _is_doubtful(texts, amounts, ".") | (_is_doubtful(texts, amounts, ",") & unmarked)
    if by_point == by_comma and doubtful.any():
        return None
    decimal = "," if by_comma > by_point else "."
    read = amounts[decimal].notna()
    units = pd.Series(counts, texts.index).groupby(amounts["unit"][read]).sum()
    grouped = bool(texts[read].str.contains(rf"\d[{_OTHER_MARK[decimal]}]\d").any())
    found = Notation(decimal, units.idxmax() if len(units) else "", mixed=True, grouped=grouped)
    return found._replace(mixed=bool(numbers(texts, found).foreign.any()))


def _is_doubtful(texts: pd.Series, amounts: pd.DataFrame, decimal: str) -> pd.Series:
    """Which texts have just the other mark, where that could be a decimal one too."""
    twofold = amounts[[".", ","]].notna().all(axis=1) & (amounts["."] != amounts[","])
    return twofold & texts.str.contains(_OTHER_MARK[decimal], regex=False).astype(bool)


def _amounts(texts: pd.Series) -> pd.DataFrame:
    """Each text's unit, and its value under either decimal mark."""
    parts = texts.str.extract(_AMOUNT).fillna("").astype(object)
    positive = (parts["sign"] + parts["later_sign"] + parts["last_sign"]).isin(["", "+"])
    signs = np.where(positive, 1, -1)
    found = pd.DataFrame({"unit": parts["currency"] + parts["unit"]})
    for mark, other in _OTHER_MARK.items():
        whole = rf"[1-9]\d{{0,2}}(?:[{other}{_SPACES}]\d{{3}})+|\d*"
        proper = parts["digits"].str.fullmatch(rf"(?:{whole})(?:[{mark}]\d+)?(?:[eE][-+]?\d+)?")
        plain = parts["digits"].str.translate(str.maketrans(mark, ".", other + _SPACES))
        found[mark] = signs * pd.to_numeric(plain.where(proper), errors="coerce")
    return found


def like_dates(texts: pd.Series) -> Array:
    return texts.str.match(f"{_DAY_AND_MONTH}|{_YEAR_FIRST}|{_NAMED_MONTH}").to_numpy(bool)


def dates(texts: pd.Series, notation: Notation) -> Parsed:
    """In seconds since 1970. A time without a zone counts as UTC."""
    values, foreign = _seconds(texts, "ISO8601"), np.zeros(len(texts), bool)
    if not (rest := np.isnan(values)).any():
        return Parsed(values, foreign)
    rest[rest] = like_dates(texts[rest])
    plain = _with_year_and_order(texts[rest].str.removesuffix(" UTC"), notation.day_first)
    foreign[rest], found = plain.isna(), np.full(len(plain), np.nan)
    # From the quickest way to the most general. The guess fits all of a column but "May".
    for form in "ISO8601", None, "mixed":
        if (left := np.isnan(found) & plain.notna().to_numpy()).any():
            form = form or guess_datetime_format(plain[left].iloc[0]) or "mixed"
            found[left] = _seconds(plain[left], form)
    # pandas 2 reads only the years that nanoseconds reach, and so not 9999-12-31.
    for at in np.flatnonzero(np.isnan(found) & plain.notna().to_numpy()):
        with suppress(ValueError):
            found[at] = np.datetime64(plain.iloc[at][:19], "s").astype(np.int64)
    values[rest] = found
    return Parsed(values, foreign)


def date_notation(texts: pd.Series) -> Notation:
    """A number above 12 shows where the day stands."""
    parts = texts.str.extract(_DAY_AND_MONTH)
    first, second = (bool((pd.to_numeric(parts[at]) > 12).any()) for at in (0, 2))
    return Notation(day_first=first if first != second else None)


def _with_year_and_order(texts: pd.Series, day_first: bool | None) -> pd.Series:
    """The dates with nothing left to guess, or NaN where that cannot be."""
    first, mark, second, year, time = (own for _, own in texts.str.extract(_DAY_AND_MONTH).items())
    a, b, numeric = pd.to_numeric(first), pd.to_numeric(second), first.notna()
    # Nobody writes the month first between points.
    usual = (mark == ".") | bool(day_first)
    known = (mark == ".") | (day_first is not None)
    swapped = usual.where(known, a > 12).astype(bool)
    settled = (known | (a > 12) | (b > 12) | (a == b)) & (b.where(swapped, a) <= 12)
    settled |= (a > 12) & (b > 12)  # which is no date in either order
    # 24-02-13 may start with its year, and 1.2.10 may be a version.
    short, padded = _lengths(year) == 2, _lengths(first) + _lengths(second) == 4
    settled &= ~short | (mark == "/") | ((mark == ".") & padded)
    month, day = second.where(swapped, first), first.where(swapped, second)
    year_first = _joined(_whole_year(year), "-", month, "-", day, time)
    found = texts.mask(numeric, year_first.where(settled))
    start, year, time = (own for _, own in texts.str.extract(f"^{_NAMED_MONTH}(.*)").items())
    return found.mask(start.notna(), _joined(start, _whole_year(year), time))


def _whole_year(years: pd.Series) -> pd.Series:
    year, (low, high) = pd.to_numeric(years), _DOUBTFUL_YEARS
    century = pd.Series(np.where(year < low, "20", "19"), years.index)
    settled = (year < low) | (year >= high)
    return years.mask(_lengths(years) == 2, _joined(century, years).where(settled))


def _lengths(texts: pd.Series) -> pd.Series:
    return texts.fillna("").astype(str).str.len()


def _joined(first: pd.Series, *others: pd.Series | str) -> pd.Series:
    """NaN where any part is."""
    parts = (own if isinstance(own, str) else own.astype(object) for own in others)
    return sum(parts, first.astype(object))


def _seconds(texts: pd.Series, form: str) -> Array:
    found = pd.to_datetime(texts, format=form, utc=True, errors="coerce") - EPOCH
    return found.dt.total_seconds().to_numpy(float, copy=True)


def like_durations(texts: pd.Series) -> Array:
    return texts.str.fullmatch(_DURATION).to_numpy(bool)


def durations(texts: pd.Series, _: Notation) -> Parsed:
    """In seconds. A bare number is foreign, since nothing says its unit."""
    bare = pd.to_numeric(texts, errors="coerce").notna().to_numpy()
    found = pd.to_timedelta(texts.mask(bare), errors="coerce")
    return Parsed(found.dt.total_seconds().to_numpy(float), bare)
