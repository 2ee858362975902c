"""Traits: the columns whose mean, or share of a category, sets a cluster apart."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from evdist.compiled.jit import Array
from evdist.intake import Fences, kinds
from evdist.intake.notation import Notation

# As many as a reader takes in at a glance.
MOST_TRAITS = 5
# A column sets a cluster apart if its mean there is this many standard deviations from the usual:
# a little more than Cohen's "small" effect of 0.2.
LEAST_EFFECT = 0.25


class Column(NamedTuple):
    """``fences`` are those of a quantity, whose sums are taken around their median."""

    name: Any
    kind: str
    fences: Fences | None = None
    categories: Sequence[str] = ()
    notation: Notation = Notation()

    @classmethod
    def of(cls, sample: pd.Series, kind: str, notation: Notation) -> "Column | None":
        """None for a kind of column that has no traits."""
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


def strongest_traits(columns: Sequence[Column], sums: Sequence[Any]) -> pd.DataFrame:
    """The traits of each cluster, the strongest first, by the cluster's position."""
    traits = [column.traits(own) for column, own in zip(columns, sums, strict=True)]
    table = pd.concat([Column("", kinds.NUMBER).traits(np.zeros((0, 6))), *traits])
    table = table.iloc[np.lexsort((-table["effect"].abs().to_numpy(float), table.index))]
    return table.groupby(level=0).head(MOST_TRAITS)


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
