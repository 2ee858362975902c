"""Missing values: their likeliest completion, and how much an object's holes leave unknown."""

from typing import NamedTuple

import numpy as np

from evdist.blocks import spaced_rows
from evdist.compiled.jit import Array, frozen, kernel
from evdist.intake.columns import Fences
from evdist.intake.tables import Table
from evdist.records import storable

SAMPLE_ROWS = 4096
# A hole is predicted from other columns only in tables of up to this many.
MOST_COLUMNS = 1024
ROUNDS = 4
# Correlations are shrunk by at least this, and more where there are few rows for each column.
SHRINKAGE = 0.02


def has_holes(block: Array) -> bool:
    """Without a mask of the block's size."""
    return bool(np.isnan(block.min(initial=0)))


def require_values(table: Table, empty: Array) -> None:
    """``empty`` marks the columns that are all holes."""
    if empty.any():
        column = table.describe_column(int(empty.argmax()))
        raise ValueError(f"X has only missing values in {column}. Leave it out.")


@storable("Completion")
class Completion(NamedTuple):
    """A normal distribution of the columns. ``precision`` is that of the standardised ones.

    A hole is filled with its mean given the object's other values. The variance that is left, as a
    share of that of all the columns, is what the holes leave unknown.
    """

    means: Array
    scales: Array
    precision: Array  # with no rows if the columns are taken to be independent
    holes: Array = np.zeros(1)  # their share in each column

    @classmethod
    def of(cls, sample: Array) -> "Completion":
        """By a few rounds of filling and measuring. Every column has a value in the sample."""
        holes, values = np.isnan(sample), sample.astype(np.float64)
        fences = Fences.around(values[spaced_rows(len(values), 512)], by_column=True)
        ordinary = ~fences.are_wild(values).any(axis=1)
        if (~holes[ordinary]).any(axis=0).all():
            values, holes = values[ordinary], holes[ordinary]
        means, scales = values.mean(axis=0, where=~holes), values.std(axis=0, where=~holes)
        found = cls(means, scales, np.empty((0, 0)))
        if len(means) > MOST_COLUMNS:
            return found
        for _ in range(ROUNDS if holes.any() else 1):
            z = (found.filled(values)[0] - means) / np.where(scales > 0, scales, 1)
            shrinkage = max(SHRINKAGE, len(means) / (len(means) + len(z)))
            correlations = z.T @ z / len(z) * (1 - shrinkage)
            np.fill_diagonal(correlations, 1)
            found = cls(means, scales, np.linalg.inv(correlations), holes.mean(axis=0))
        return found

    def lost_variances(self) -> Array:
        """What the filled columns lack at the least, since their holes are filled with no noise."""
        precisions = self.precision.diagonal() if self.precision.size else 1
        return self.holes * self.scales**2 / precisions

    def filled(self, block: Array) -> tuple[Array, Array]:
        """The rows without holes, and the share of each that is unknown."""
        if not has_holes(block):
            return block, np.zeros(len(block))
        values, unknown = _filled(frozen(block, np.float64), *map(frozen, self[:3]))
        return frozen(values, block.dtype), unknown


@kernel
def _filled(block: Array, means: Array, scales: Array, precision: Array) -> tuple[Array, Array]:
    """Given the known z_o, the holes have the covariance P_hh⁻¹ and the mean −P_hh⁻¹ P_ho z_o."""
    n_rows, n_columns = block.shape
    values, unknown = block.copy(), np.zeros(n_rows)
    shares = (scales / max(scales.max(), 1e-300)) ** 2
    shares = shares / shares.sum() if shares.any() else np.full(n_columns, 1 / n_columns)
    z, holes = np.empty(n_columns), np.empty(n_columns, np.int64)
    system = np.empty((len(precision), len(precision) + 1))
    for row in range(n_rows):
        count = 0
        for column in range(n_columns):
            holes[count], missing = column, np.isnan(block[row, column])
            count += missing
            known = not missing and scales[column] > 0
            z[column] = (block[row, column] - means[column]) / scales[column] if known else 0
        if not len(precision):
            for column in holes[:count]:
                values[row, column] = means[column]
                unknown[row] += shares[column]
            continue
        for a in range(count):
            pull = 0.0
            for column in range(n_columns):
                pull -= precision[holes[a], column] * z[column]
            for b in range(count):
                system[a, b] = precision[holes[a], holes[b]]
            system[a, count] = pull
        _invert(system, count)
        for a in range(count):
            values[row, holes[a]] = means[holes[a]] + scales[holes[a]] * system[a, count]
            unknown[row] += shares[holes[a]] * system[a, a]
    return values, np.minimum(unknown, 1)


@kernel
def _invert(system: Array, count: int) -> None:
    """Gauss-Jordan in place: a positive definite matrix to its inverse, the next column solved."""
    for pivot in range(count):
        factor, system[pivot, pivot] = 1 / system[pivot, pivot], 1
        for column in range(count + 1):
            system[pivot, column] *= factor
        for row in range(count):
            if row != pivot:
                factor, system[row, pivot] = system[row, pivot], 0
                for column in range(count + 1):
                    system[row, column] -= factor * system[pivot, column]
