"""What each column says about the bandwidth along it, whatever its units."""

import numpy as np

from evdist.blocks import weighted_quantile
from evdist.compiled.jit import Array
from evdist.intake.rounding import rounding_step

# Values this many times sparser than is typical of their column are a void between its clumps.
VOID = 4.0
LOPSIDED = 4.0


def column_scale(column: Array, weights: Array) -> float:
    """A standard deviation that far outliers, and voids between groups, do not inflate."""
    order = np.argsort(column)
    values, weights = column[order].astype(np.float64), weights[order]
    span = max(len(values) // 16, 1)
    # The length that the column would have if it were everywhere as dense as it typically is.
    occupied = 16 * np.median(values[span:] - values[:-span]) if len(values) > 1 else 0
    values = np.cumsum(np.minimum(np.diff(values, prepend=values[0]), occupied or np.inf))
    low, high = (weighted_quantile(values, weights, share) for share in (0.1, 0.9))
    if high > low:
        weights = weights * (abs(values - (low + high) / 2) <= 2.5 * (high - low))
    unit = (high - low) or values[-1] or 1.0
    centred = (values - np.average(values, weights=weights)) / unit
    return float(unit * np.sqrt(np.average(centred**2, weights=weights)))


def balanced(columns: Array, scales: Array) -> Array:
    """Correct the scale of a column whose spread comes from many clusters in a row along it.

    A mild difference between columns is left, as it is often just clusters that overlap when seen
    along one of them.
    """
    shares = np.array(list(map(_clump_share, columns)))
    return scales * shares if shares.max() > LOPSIDED * shares.min() else scales


def _clump_share(column: Array) -> float:
    """The typical length of the clumps that hold nearly all the values, over the length of all."""
    values = np.sort(column).astype(np.float64)
    span = max(len(values) // 512, 8)
    lengths = values[span:] - values[:-span]
    if len(lengths) < 16 * span:
        return 1.0
    dense = lengths < VOID * np.median(lengths)
    starts, stops = np.flatnonzero(np.diff(dense, prepend=False, append=False)).reshape(-1, 2).T
    clumps, sizes = values[stops - 1 + span] - values[starts], stops - starts
    if sizes.sum() < 0.75 * len(lengths) or not clumps.all():
        return 1.0
    # One heavy, narrow clump among others is no row of clusters.
    shares = sizes / sizes.sum()
    return float(max((shares * clumps).sum() / clumps.sum(), (shares**2).sum()))


def rounding_floor(column: Array) -> float:
    """The least bandwidth at which a column of rounded values shows no peak for each of them."""
    return 0.6 * rounding_step(column)


def grid_floor(columns: Array, shape: Array) -> Array:
    """The least bandwidths that a grid of this shape resolves, over the bulk of the objects."""
    low, high = np.quantile(columns, [0.01, 0.99], axis=1, method="nearest")
    return 1.5 * (high - low) / np.maximum(shape - 16, 1)
