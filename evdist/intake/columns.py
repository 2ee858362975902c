"""Columns that spoil distances: one far wider than the rest, or one with a few wild values."""

from typing import NamedTuple

import numpy as np

from evdist.advice import term
from evdist.blocks import Sample, spaced_rows, warn, weighted_quantile
from evdist.compiled.jit import Array
from evdist.intake.names import Names
from evdist.intake.tables import Table, describe_column

# As many rows as these checks need.
ROWS = 4096
# Wild values are this many times farther out than all the others, and at most this share of all.
WILD_GAP, WILD_SHARE = 20, 0.05
MOST_DOMINANT = 3


class Fences(NamedTuple):
    """A value is wild if it is farther than ``reach`` from its column's median."""

    medians: Array
    reach: Array

    @classmethod
    def around(cls, sample: Array, *, by_column: bool = False) -> "Fences":
        """One reach for all the columns, unless their units are yet to be made comparable."""
        medians = np.median(sample := sample.astype(np.float64), axis=0)
        if np.isnan(medians).any():  # a hole is never wild
            medians = np.ma.median(np.ma.masked_invalid(sample), axis=0).filled(0)
        away = np.nan_to_num(np.abs(sample - medians), posinf=np.inf)
        away = np.sort(away if by_column else away.max(axis=1, keepdims=True), axis=0)
        tail = away[int((1 - WILD_SHARE) * (len(away) - 1)) :]
        # A column that is nearly all one value shows little of how far the others may lie.
        gap = np.where(tail[0] > 0, WILD_GAP, WILD_GAP**3)
        before_gap = np.ones(tail.shape, bool)
        before_gap[:-1] = (tail[1:] / gap > tail[:-1]) & (tail[:-1] > 0)
        last = np.take_along_axis(tail, before_gap.argmax(axis=0)[None], axis=0)[0]
        return cls(medians, np.where(last > 0, gap * last, np.inf))

    def are_wild(self, block: Array) -> Array:
        return np.abs(block - self.medians) > self.reach

    def describe_wildest(self, table: Table) -> str | None:
        """A sentence on the wildest value of all, if there is any. One pass."""
        extremes = table.values.reduce(_extremes, merge=lambda parts: _extremes(np.vstack(parts)))
        excess = np.nan_to_num(np.abs(extremes - self.medians) / self.reach, posinf=np.inf)
        if not excess.max() > 1:
            return None
        end, column = np.unravel_index(excess.argmax(), excess.shape)
        return (
            f"The value {extremes[end, column]:g} in {table.describe_column(int(column))} lies far "
            "beyond all the ordinary ones. If it stands for a missing value, drop those rows."
        )


def warn_if_dominated(sample: Sample, names: Names) -> None:
    """Warn of a few columns over ten times as wide as any other.

    The farthest rows are left out: scaling is no remedy for a few wild values.
    """
    few = spaced_rows(len(sample.values), ROWS)
    values, weights = sample.values[few].astype(np.float64, "F"), sample.weights[few]
    some = np.sort(values[spaced_rows(len(values), 128)].T)
    values -= some[:, some.shape[1] // 2]
    away = np.abs(values).max(axis=1)
    near = away <= (reach := weighted_quantile(away, weights, 1 - WILD_SHARE))
    weights = weights * near / weights[near].sum()
    np.clip(values, -reach, reach, out=values)  # so that the rows left out are finite when squared
    values /= reach or 1
    values -= weights @ values
    variances = weights @ np.square(values, out=values)
    order = np.argsort(-variances, kind="stable")
    for count in range(min(len(order) // 2, MOST_DOMINANT), 0, -1):
        wide, rest = variances[order[:count]], variances[order[count:]]
        if not (rest[0] > 1e-25 and wide[-1] > max(100 * rest[0], 19 * rest.sum())):
            continue
        found = " and ".join(describe_column(k, names) for k in sorted(order[:count].tolist()))
        return warn(
            f"The distances are dominated by {found}, with {wide.sum() / variances.sum():.1%} of "
            f"the variance. {term('leaving out')} if it is an identifier. Otherwise, unless that "
            f"is meant, {term('scaling')}."
        )


def _extremes(block: Array) -> Array:
    return np.stack([np.fmin.reduce(block), np.fmax.reduce(block)])
