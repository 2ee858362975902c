"""What each cluster is, in the user's own columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from evdist.belief import CredalPartition, MassBlock, MassRows, display, reports, rows_of
from evdist.blocks import Blocks, RowIndex, add, join, some_rows
from evdist.compiled.jit import Array
from evdist.intake import Fences, kinds
from evdist.intake.adapters.xarray_cube import on_cube
from evdist.intake.alignment import Order, index_hashes, refuse_reordered
from evdist.intake.notation import Notation

TYPICAL_ROWS, MOST_TRAITS = 3, 5
# A column sets a cluster apart if its mean there is this many standard deviations from the usual.
LEAST_EFFECT = 0.25
SHOWN_CLUSTERS, SHOWN_COLUMNS = 30, 12
_HEADING = ["size", "sure", "ambiguous", "outlier", "confused_with", "stability"]


@dataclass(frozen=True, eq=False, repr=False)
class Description:
    """What ``describe`` returns. Print it, or show it in a notebook.

    Attributes
    ----------
    clusters : DataFrame
        Each cluster's ``size``, its shares of ``sure``, ``ambiguous`` and ``outlier`` objects, and
        the cluster that it is most ``confused_with``. If the model has a ``stability_``, the
        column ``stability`` holds it.
    traits : DataFrame
        By cluster, up to five columns that set it apart, the strongest first: the ``column``, its
        ``category`` if it has any, the mean or the share ``inside`` the cluster and ``overall``,
        and their difference in standard deviations, the ``effect``.
    typical : DataFrame
        The three rows of X with the most belief in each cluster, by cluster and X's index.
    """

    clusters: pd.DataFrame
    traits: pd.DataFrame
    typical: pd.DataFrame

    def __repr__(self) -> str:
        lines = []
        for cluster, heading, traits, typical in self._sections():
            lines += [f"{cluster}: {heading}", *(f"  {trait}" for trait in traits)]
            if len(typical):
                lines.append(f"  typical rows: {', '.join(map(_plain, typical.index))}")
        return "\n".join([*lines, *self._rest()])

    def _repr_html_(self) -> str:
        parts = []
        for cluster, heading, traits, typical in self._sections():
            items = "".join(f"<li>{display.as_text(trait, None)}</li>" for trait in traits)
            shown = typical.iloc[:, :SHOWN_COLUMNS].reset_index(names=_free_names(typical))
            cells = [shown.columns, *shown.itertuples(index=False)] if len(typical) else []
            rows = ["".join(f"<td>{display.as_text(_plain(c))}</td>" for c in row) for row in cells]
            parts.append(
                f"<div><strong>{display.as_text(cluster)}</strong>: "
                f"{display.as_text(heading, None)}<ul>{items}</ul>"
                "<details><summary>Typical rows</summary>"
                f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table></details></div>"
            )
        return display.as_page("".join([*parts, *self._rest()]))

    def _sections(self) -> list[tuple[str, str, list[str], pd.DataFrame]]:
        found, total = [], self.clusters["size"].sum()
        largest = self.clusters["size"].rank(method="first", ascending=False) <= SHOWN_CLUSTERS
        shown = self.clusters[largest].reindex(columns=_HEADING)
        for name, size, *shares, rival, stability in shown.itertuples():
            heading = f"{size:,} object{'s' * (size != 1)} ({size / total:.0%})"
            if size:
                heading += "; {:.0%} sure, {:.0%} ambiguous, {:.0%} outliers".format(*shares)
            heading += "" if pd.isna(stability) else f"; stability {stability:.2f}"
            heading += "" if pd.isna(rival) else f"; confused with {_plain(rival)}"
            traits = self.traits[self.traits.index == name].itertuples(index=False)
            typical = self.typical[self.typical.index.get_level_values(0) == name].droplevel(0)
            title = "No cluster" if name == -1 else f"Cluster {_plain(name)}"
            found.append((title, heading, [_sentence(*trait) for trait in traits], typical))
        return found

    def _rest(self) -> list[str]:
        count = len(self.clusters) - SHOWN_CLUSTERS
        return [f"and {count:,} smaller clusters, which are in the tables"] * (count > 0)


def describe(partition: Any, X: Any, *, feature_names: Sequence[Any] | None = None) -> Description:
    """Say what each cluster is: its size, how sure it is, what sets it apart, and typical rows.

    Lazy input is read twice. Identifiers, free text, vectors, holes and wild values do not count.

    Parameters
    ----------
    partition : CredalPartition
    X : dataframe or array of shape (n, d)
        A row for each object, in their order, or a cube on their dimensions. Any columns will do:
        pass the table as it was before scaling or encoding, with columns that were not clustered.
    feature_names : sequence of d names, optional

    Examples
    --------
    >>> import pandas as pd
    >>> pets = pd.DataFrame({"kg": [3, 5, 28, 32], "pet": ["cat", "cat", "dog", "dog"]})
    >>> describe(CredalPartition.from_labels([0, 0, 1, 1]), pets)
    Cluster 0: 2 objects (50%); 100% sure, 0% ambiguous, 0% outliers
      pet is cat in 100% (overall 50%)
      kg averages 4 (overall 17)
      typical rows: 0, 1
    ...
    """
    if not isinstance(partition, CredalPartition):
        raise TypeError(
            f"describe takes a CredalPartition, such as model.partition_; got "
            f"{type(partition).__name__}."
        )
    rows = rows_of(partition)
    source = kinds.read_frames(on_cube(X, rows.cube))
    frames, sample = _surveyed(_named(source, feature_names), source.index, rows)
    if not frames.n_rows:
        raise ValueError("X has no rows.")
    rows = rows.aligned(frames, "The partition")
    columns = [_Column.of(sample.iloc[:, at], frames.n_rows) for at in range(frames.width)]

    count, ranking = len(rows.frame), reports.Ranking.of(rows.focal)
    standings = rows.map(partial(_standings, ranking), width=4)
    counts, sums, typical = frames.reduce(partial(_sums, count, columns), standings, merge=_merged)
    summary = reports.tabulated(rows, *counts)
    shares = summary[["sure", "ambiguous", "outliers"]].div(summary["size"], axis=0)
    clusters = summary.assign(**shares).rename(columns={"outliers": "outlier"})

    names = np.fromiter([*rows.frame, -1], object)
    traits = [column.traits(own) for column, own in zip(columns, sums, strict=True) if column]
    table = pd.concat([_Column("", kinds.NUMBER).traits(np.zeros((0, 6))), *traits])
    table = table.iloc[np.lexsort((-table["effect"].abs().to_numpy(float), table.index))]
    table = table.groupby(level=0).head(MOST_TRAITS)
    labels, _, frame = typical
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    index = pd.MultiIndex.from_arrays(
        [names[labels], *levels], names=["cluster", *frame.index.names]
    )
    traits_index = pd.Index(names[table.index].tolist(), name="cluster", tupleize_cols=False)
    return Description(clusters, table.set_axis(traits_index), frame.set_axis(index))


class _Column(NamedTuple):
    """``fences`` are those of a quantity, whose sums are taken around their median."""

    name: Any
    kind: str
    fences: Fences | None = None
    categories: Sequence[str] = ()
    notation: Notation = Notation()

    @classmethod
    def of(cls, sample: pd.Series, n_rows: int) -> "_Column | None":
        kind, notation = kinds.kind_of(sample, n_rows)
        if kind == kinds.CATEGORY:
            return cls(sample.name, kind, None, sorted(kinds.texts(sample).dropna().unique()))
        if kind not in kinds.QUANTITIES:
            return None
        values = kinds.quantities(sample, kind, notation)
        fences = Fences.around(values[~np.isnan(values), None])
        return cls(sample.name, kind, fences, notation=notation._replace(mixed=True))

    def sums(self, members: Any, column: pd.Series) -> Any:
        """By cluster: the sparse counts of holes, of the categories and of other values.

        Or the count, sum and sum of squares of the tame values, and then of the wild ones.
        """
        if self.fences is None:
            codes = kinds.category_codes(column, self.categories) + 1
            shape = len(codes), len(self.categories) + 2
            ones = np.ones(len(codes)), codes, np.arange(len(codes) + 1)
            return members @ scipy.sparse.csr_array(ones, shape)
        values = kinds.quantities(column, self.kind, self.notation)
        values = np.clip(values - self.fences.medians, -1e150, 1e150)
        wild = np.abs(values) > self.fences.reach
        parts = (~np.isnan(values) & ~wild, wild)
        powers = [
            np.where(known, values, 0) ** power * known for known in parts for power in range(3)
        ]
        return members @ np.column_stack(powers)

    def traits(self, sums: Any) -> pd.DataFrame:
        """A row for each cluster that this column sets apart, by the cluster's position."""
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.kind == kinds.CATEGORY:
                best, inside, overall = _most_enriched(sums)
                effect = np.nan_to_num((inside - overall) / np.sqrt(overall * (1 - overall)))
                category = np.array(self.categories, object)[best]
            else:
                # Values that make up most of a cluster are what it is, however far out.
                sums = sums[:, :3] + sums[:, 3:] * (sums[:, 3:4] > sums[:, :1])
                count, total, squares = sums.sum(axis=0)
                inside, mean = sums[:, 1] / sums[:, 0], total / count
                effect = (inside - mean) / np.sqrt(squares / count - mean**2)
                origin = self.fences.medians[0] if self.fences else 0
                category, inside, overall = None, inside + origin, mean + origin
        columns = {"category": category, "inside": inside, "overall": overall, "effect": effect}
        table = pd.DataFrame(
            {"column": pd.Series([self.name] * len(effect), dtype=object), **columns}
        )
        table = table[table["effect"].abs() >= LEAST_EFFECT]
        if self.kind in (kinds.DATE, kinds.DURATION):
            shown = table[["inside", "overall"]].map(partial(kinds.as_shown, kind=self.kind))
            table = table.assign(**shown.astype(object))
        return table


def _most_enriched(counts: Any) -> tuple[Array, Array, Array]:
    """For each cluster, the category whose share most exceeds the overall one, and both shares.

    Holes count as another value, so that a rarely filled column marks no cluster.
    """
    sizes, found = counts.sum(axis=1), scipy.sparse.csr_array(counts[:, 1:-1]).sorted_indices()
    usual = found.sum(axis=0) / sizes.sum()
    found.data /= np.repeat(sizes, np.diff(found.indptr))
    excess = found.copy()
    excess.data += 1 - usual[found.indices]  # above 0, which is what absent categories have
    best = excess.argmax(axis=1)
    inside = found[np.arange(len(best)), best]
    return best, np.where(inside > 0, inside, np.nan), usual[best]


def _named(source: Any, names: Sequence[Any] | None) -> Blocks:
    if names is None:
        return source.blocks
    if len(names) != source.row_shape[0]:
        raise ValueError(f"There are {len(names)} feature_names for {source.row_shape[0]} columns.")
    return source.blocks.map(partial(pd.DataFrame.set_axis, labels=list(names), axis=1))


def _surveyed(frames: Blocks, index: RowIndex, rows: MassRows) -> tuple[Blocks, pd.DataFrame]:
    """In one pass: count the rows, take a sample, and compare their order with the masses'."""
    hashed = frames.lazy and not (index.numbered or rows.index.numbered)
    each = -(-kinds.sample_size(frames.width) // len(frames.tasks))
    lengths, samples, hashes = zip(
        *frames.map(partial(_survey, each, hashed)).gather(), strict=True
    )
    if hashed:
        refuse_reordered(Order.of(rows.index), Order.of_blocks(hashes), "The partition", "X")
    else:
        rows.require_order_of(index, "The partition")
    return replace(frames, known_lengths=lengths), join(samples)


def _survey(size: int, hashed: bool, frame: pd.DataFrame) -> tuple[int, pd.DataFrame, Any]:
    sample = frame.iloc[some_rows(len(frame), size)]
    return len(frame), sample, index_hashes(frame.index) if hashed else None


def _standings(ranking: reports.Ranking, block: MassBlock) -> tuple[Array, ...]:
    return *ranking.standings(block), reports.verdicts(ranking.best, block).belief


def _sums(count: int, columns: Any, frame: pd.DataFrame, standings: tuple[Array, ...]) -> Any:
    labels, rows = standings[0] % (count + 1), np.arange(len(frame))
    members = scipy.sparse.csr_array((np.ones(len(rows)), (labels, rows)), (count + 1, len(rows)))
    sums = tuple(
        own.sums(members, frame.iloc[:, at]) if own else 0 for at, own in enumerate(columns)
    )
    typical = _most_typical(standings[0], standings[3], frame)
    return reports.counted(count, *standings[:3]), sums, typical


def _merged(parts: Sequence[Any]) -> Any:
    counts, sums, typical = zip(*parts, strict=True)
    return add(counts), add(sums), _most_typical(*join(typical))


def _most_typical(labels: Array, belief: Array, frame: pd.DataFrame) -> tuple[Any, ...]:
    rows = reports.highest_by_label(belief, labels, TYPICAL_ROWS)
    rows = rows[labels[rows] >= 0]
    return labels[rows], belief[rows], frame.iloc[rows]


def _sentence(column: Any, category: Any, inside: Any, overall: Any, effect: float) -> str:
    name = _plain(column) if isinstance(column, str) else f"column {column}"
    if pd.isna(category):
        digits = next((k for k in range(4, 12) if _plain(inside, k) != _plain(overall, k)), 4)
        return f"{name} averages {_plain(inside, digits)} (overall {_plain(overall, digits)})"
    return f"{name} is {_plain(category)} in {inside:.0%} (overall {overall:.0%})"


def _plain(value: Any, digits: int = 4) -> str:
    """On one line, and with nothing that a terminal would obey."""
    if isinstance(value, float | np.floating):
        whole = 10 ** (digits - 1) <= abs(float(value)) < 1e15
        return f"{value:,.0f}" if whole else f"{value:.{digits}g}"
    return "".join(own if own.isprintable() else " " for own in str(value))


def _free_names(frame: pd.DataFrame) -> list[str]:
    """For the levels of an index, such as no column has."""
    return [" " * (level + 1) for level in range(frame.index.nlevels)]
