"""TableEncoder: a mixed table as comparable numbers."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any, NamedTuple, Self, cast

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from evdist.advice import term
from evdist.base import StoredEstimator
from evdist.base.gaps import Filled, with_empty_marked
from evdist.base.parameters import parameter
from evdist.base.transformer import Transformer
from evdist.blocks import for_many_passes, refuse_if_huge_here, spaced_rows, warn
from evdist.compiled.jit import Array
from evdist.intake import ROWS, Fences, Table, brief, kinds
from evdist.intake.holes import has_holes
from evdist.intake.notation import Notation
from evdist.intake.screening import spikes_in
from evdist.intake.source import Source
from evdist.intake.vectors import Vectors, expanded
from evdist.records import storable, stored
from evdist.upstream import validate_parameters

# The mean and the deviation are those of the values with this share at each end pulled in.
TAIL = 0.01
# Beyond this many deviations a number grows only as its logarithm.
ORDINARY = 4
MOST_CATEGORIES, MOST_LISTED = 50, 20
# A column in which nearly all rows agree is not blown up to the variance of the others.
LEAST_VARIANCE = 0.2


@storable("TableEncoder.Quantity")
class Quantity(NamedTuple):
    """A column of numbers, dates or durations."""

    kind: str
    center: float
    scale: float
    notation: Notation = Notation()
    spikes: tuple[float, ...] = ()  # which are codes for a hole

    @classmethod
    def of(cls, column: pd.Series, kind: str, notation: Notation) -> "Quantity":
        values = kinds.quantities(column, kind, notation)
        spikes = spikes_in(values[~np.isnan(values), None])[1]
        values = values[~np.isnan(values) & ~np.isin(values, spikes), None]
        tame = values[~Fences.around(values).are_wild(values)]
        unit = np.abs(tame).max() or np.abs(values).max()  # which keeps the squares in range
        trimmed = np.clip(tame, *np.quantile(tame, [TAIL, 1 - TAIL])) / unit
        spreads = (np.ptp(own) and own.std() for own in (trimmed, tame / unit, values / unit))
        center, scale = unit * trimmed.mean(), unit * next(filter(None, spreads))
        return cls(kind, float(center), float(scale), notation, tuple(spikes.tolist()))

    @property
    def suffixes(self) -> list[str]:
        return [""]

    def encode(self, column: pd.Series, *, holes: bool) -> Array:
        values, count = kinds.quantities_and_unread(column, self.kind, self.notation)
        if count:
            warn(
                f"Column {column.name!r} must hold {self.kind}s. {count:,} other values are taken "
                "as holes."
            )
        values = np.where(np.isin(values, self.spikes), np.nan, values) if self.spikes else values
        with np.errstate(over="ignore"):
            z = (values[:, None] - self.center) / self.scale
        excess = np.clip(np.abs(z) - ORDINARY, 0, 1e300)
        return np.clip(z, -ORDINARY, ORDINARY) + np.sign(z) * np.log1p(excess)

    def __str__(self) -> str:
        if self.kind == kinds.NUMBER:
            return f"centred on {self.center:.4g}, in units of {self.scale:.3g}"
        unit = kinds.as_shown(self.scale, kinds.DURATION)
        return f"centred on {kinds.as_shown(self.center, self.kind)}, in units of {unit}"


@storable("TableEncoder.Category")
class Category(NamedTuple):
    """``table`` has a row for each of the categories, one for any other, and one for a hole."""

    categories: list[str]
    table: Array

    @classmethod
    def of(cls, column: pd.Series) -> "Category":
        shares = kinds.texts(column).value_counts(normalize=True).sort_index()
        shares = shares.nlargest(MOST_CATEGORIES).sort_index()
        count, p = len(shares), shares.to_numpy()
        table = np.eye(count + 2, count) - p
        if count == 2:  # one column says it all, and another value is like neither
            table, p = table[:, 1:], p[1:]
            table[-2] = 0
        table[-1] = np.nan
        least = LEAST_VARIANCE / (2 if count == 2 else 1)
        return cls(list(shares.index), table / np.sqrt(max(p @ (1 - p), least)))

    @property
    def suffixes(self) -> list[str]:
        return [f"={name}" for name in self.categories[-self.table.shape[1] :]]

    def encode(self, column: pd.Series, *, holes: bool) -> Array:
        return self.table.take(kinds.category_codes(column, self.categories), axis=0)

    def __str__(self) -> str:
        return f"one-hot for {brief(self.categories)}"


@storable("TableEncoder.Block")
class Block(NamedTuple):
    """A column of vectors. One scale serves all its numbers, so that their geometry stays."""

    center: Array
    scale: float

    @classmethod
    def of(cls, column: pd.Series) -> "Block":
        vectors = cast(Vectors, Vectors.of(column))
        few = column.dropna()
        few = few.iloc[spaced_rows(len(few), ROWS)]
        values = np.ma.masked_invalid(vectors.matrix(few, float, f"Column {column.name!r}")[0])
        center = values.mean(axis=0).filled(0)
        distances = np.sqrt(np.square(values - center).sum(axis=1).compressed())
        trimmed = np.minimum(distances, np.quantile(distances, 1 - TAIL))
        return cls(center, float(np.sqrt(np.mean(np.square(trimmed)))) or 1.0)

    @property
    def suffixes(self) -> list[str]:
        return expanded([("", len(self.center))])

    def encode(self, column: pd.Series, *, holes: bool) -> Array:
        """With ``holes``, a vector of another length is one, as a missing vector always is."""
        vectors, where = Vectors(len(self.center), np.dtype(float)), f"Column {column.name!r}"
        values, lengths = vectors.matrix(column, float, where)
        if not holes:
            advice = ". Drop such rows, or take them as holes with missing='keep'."
            vectors.require_whole(lengths[lengths >= 0], column.index[lengths >= 0], where, advice)
        return np.where(np.isinf(values), np.nan, (values - self.center) / self.scale)

    def __str__(self) -> str:
        return f"one block of {len(self.center)} numbers, centred, in units of {self.scale:.3g}"


def _coding(column: pd.Series, kind: str, notation: Notation) -> Any:
    if kind in kinds.QUANTITIES:
        return Quantity.of(column, kind, notation)
    return (Block if kind == kinds.VECTOR else Category).of(column)


class TableEncoder(Transformer, StoredEstimator):
    """Turn a mixed table into numbers, so that each of its columns counts about as much.

    Numbers, dates and durations are centred and scaled in a way that wild values cannot upset.
    Categories and booleans are one-hot encoded. A column of vectors stays one block. Identifiers,
    constants, free text and empty columns are left out, with a warning. All that is decided on a
    sample of up to 100,000 rows.

    Parameters
    ----------
    columns : list of names, optional
        Use exactly these, even if they look like identifiers or text. For an array, positions.
    missing : {"auto", "fill", "keep"}
        A hole or an infinity becomes its column's mean, or is NaN in the result. "auto" fills it,
        and in ``make_pipeline`` also makes the model less sure of its row.

    Attributes
    ----------
    report_ : DataFrame
        For each column of X: its ``kind``, its number of ``outputs``, its share of ``holes``, and
        its ``treatment``.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"id": [7, 8, 9], "kg": [3, None, 5], "pet": ["cat", "dog", "cat"]})
    >>> TableEncoder().fit_transform(table).round(1)
        kg  pet=dog
    0 -1.0     -0.7
    1  0.0      1.4
    2  1.0     -0.7
    """

    columns: Any = parameter(None, None, "array-like")
    _: KW_ONLY
    missing: str = parameter("auto", {"fill", "keep"})

    _stored = stored("n_features_in_", "feature_names_in_", "report_", codings="_codings")

    def fit(self, X: Any, y: Any = None) -> Self:
        """Decide what to do with each column.

        Parameters
        ----------
        X : dataframe or array of shape (n, d)
            pandas, polars, pyarrow, numpy, Dask or zarr.
        """
        validate_parameters(self)
        source = kinds.read_frames(X)
        frames = source.blocks.measured()
        sample, n_rows = kinds.sampled_rows(frames), frames.n_rows
        if not sample.size:
            raise ValueError(
                f"X is empty: found {n_rows} sample(s) and {sample.shape[1]} feature(s) (shape="
                f"{(n_rows, sample.shape[1])}) while a minimum of 1 is required."
            )
        wanted = list(sample.columns if self.columns is None else self.columns)
        if absent := [name for name in wanted if name not in sample.columns]:
            raise ValueError(f"X lacks {brief(absent)}. It has {brief(list(sample.columns))}.")
        given = self.columns is not None
        judged = {name: kinds.kind_of(sample[name], n_rows, wanted=given) for name in wanted}
        found = {name: kind for name, (kind, _) in judged.items()}
        codings = {
            name: _coding(sample[name], *judged[name])
            for name, kind in found.items()
            if kind in (*kinds.QUANTITIES, kinds.CATEGORY, kinds.VECTOR)
        }
        unused = _listed(sample, {name: found[name] for name in found if name not in codings})
        if not codings or (given and unused):
            fault = "Some of the columns are of no use" if codings else "No column of X is of use"
            raise ValueError(f"{fault}, with n_samples = {n_rows}: {unused}")
        if unused:
            warn(f"These columns are left out: {unused}")
        for name, coding in codings.items():
            for spike in getattr(coding, "spikes", ()):
                shown = str(kinds.as_shown(spike, coding.kind)).removesuffix(".0")
                warn(
                    f"Many rows hold {shown} in column {name!r}, far beyond all "
                    "other values. That is taken as a code for a missing value, and so as a hole."
                )
        self._remember(source, sample, found, codings)
        return self

    def transform(self, X: Any) -> Any:
        """The numbers: a dataframe with X's index if X is one, and else an array; lazy if X is.

        Columns are matched by name. A category that is new is like none of the others.
        """
        return encoded(self, X, keep=self.missing == "keep").objects

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the result's columns, such as "weight" and "species=cat"."""
        check_is_fitted(self)
        own = [name if isinstance(name, str) else f"x{name}" for name in self.report_.index]
        given = own if input_features is None else list(input_features)
        if len(given) != len(own) or (hasattr(self, "feature_names_in_") and given != own):
            raise ValueError(f"input_features is not equal to feature_names_in_, {brief(own)}.")
        names = dict(zip(self.report_.index, given, strict=True))
        found = [f"{names[key]}{end}" for key, own in self._codings.items() for end in own.suffixes]
        return np.array(found, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _remember(self, source: Source, sample: pd.DataFrame, found: Any, codings: Any) -> None:
        names, self._codings = list(sample.columns), codings
        self.n_features_in_ = len(names)
        self.__dict__.pop("feature_names_in_", None)
        if source.names and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, object)
        report = {
            "kind": [found.get(name, "not listed") for name in names],
            "outputs": [len(codings[name].suffixes) if name in codings else 0 for name in names],
            "holes": sample.isna().mean().to_numpy(),
            "treatment": [str(codings.get(name, "left out")) for name in names],
        }
        self.report_ = pd.DataFrame(report, sample.columns.to_numpy())

    def _codings_in(self, source: Source) -> list[tuple[int, Any]]:
        """Where the columns that are used stand in new data, each with its coding."""
        fitted = list(self.report_.index)
        if source.names is not None and fitted != list(range(len(fitted))):
            fitted = list(source.names)
            if absent := [name for name in self._codings if name not in fitted]:
                raise ValueError(f"X lacks the columns {brief(absent)}, which the fit had.")
        elif source.row_shape != (len(fitted),):
            raise ValueError(
                f"X has {source.row_shape[0]} features, but TableEncoder is expecting "
                f"{len(fitted)} features as input."
            )
        elif source.names is not None and set(source.names) == set(fitted):
            fitted = list(source.names)
        return [(fitted.index(name), coding) for name, coding in self._codings.items()]


def encoded(encoder: TableEncoder, X: Any, *, keep: bool) -> Filled:
    """What ``transform`` gives if it is to ``keep`` the holes or fill them, and their shares."""
    check_is_fitted(encoder)
    source, names = kinds.read_frames(X), encoder.get_feature_names_out()
    remedy = "Pass a Dask dataframe, or fewer columns."
    refuse_if_huge_here(source.blocks, 8 * len(names), "The encoded table", remedy)
    codings = encoder._codings_in(source)  # noqa: SLF001
    both = for_many_passes(source.blocks.map(partial(_encoded, codings, keep)))
    values, unknown = both.field(0, width=len(names)), both.field(1)
    table = Table(values, np.dtype(float), source.index, source.names and tuple(names))
    return Filled(table.as_input(), unknown)


def _encoded(
    codings: list[tuple[int, Any]], keep: bool, frame: pd.DataFrame
) -> tuple[Array, Array]:
    """Each of the table's columns counts as much, so each is as large a share of a row."""
    parts = [coding.encode(frame.iloc[:, at], holes=keep) for at, coding in codings]
    values, unknown = np.hstack(parts), np.zeros(len(frame))
    if has_holes(values):
        unknown = np.mean([np.isnan(own).mean(axis=1) for own in parts], axis=0)
        values = values if keep else np.nan_to_num(values, copy=False)
    return values, with_empty_marked(unknown)


def _listed(sample: pd.DataFrame, unused: dict[Any, str]) -> str:
    """Columns with the reasons to leave them out, and the remedies; or "" for none."""

    found, advice, unread = [], "", {kinds.UNREAD, kinds.AMBIGUOUS}
    for name, kind in unused.items():
        if kind in unread:
            kind += f", such as {str(kinds.texts(sample[name]).dropna().iloc[0])[:40]!r}"
        found.append(f"{name!r} ({kind})")
    if unread & set(unused.values()):
        advice += " Write numbers without separators, and dates as year-month-day."
    if {kinds.IDENTIFIER, kinds.TEXT} & set(unused.values()):
        advice += f" To use an identifier or text as it is, list it in {term('columns')}."
    more = f" and {len(found) - MOST_LISTED:,} more" * (len(found) > MOST_LISTED)
    return f"{', '.join(found[:MOST_LISTED])}{more}.{advice}" if found else ""
