"""Distances in which columns that vary together within a cluster count once.

Between neighbours, the Euclidean distance is mostly that along the few directions in which every
cluster is long, such as the brightness of an image. Shrinking those lets the others count too.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from evdist.blocks import Blocks, draw_sample, spaced_rows
from evdist.blocks.repeats import find_repeats
from evdist.blocks.sparse import squared_norms
from evdist.centers import kmeans_cells
from evdist.compiled.jit import Array, frozen, kernel
from evdist.intake import Table
from evdist.records import storable

# So many rows give the covariances of up to so many columns, with 16 rows for each.
SAMPLE_ROWS, MOST_COLUMNS = 2048, 128
# The cells of k-means stand for the clusters. They need not be good ones.
KMEANS_STEPS = 5
# Columns vary together if their correlations have an eigenvalue this many times the largest that
# chance gives (Marchenko and Pastur 1967). Principal components do not.
CORRELATED = 1.5
# This share of the mean variance is added in every direction, so that none which holds only noise
# is stretched far. From 0.1 to 1, it matters little on the real sets.
SHRINKAGE = 0.3
# The share of the rows, those farthest from their cells' means, that is left out as perhaps wild.
# It is a judgement: trimming so few takes under a tenth off a Gaussian's variance.
TRIMMED = 0.01


@storable("neighbors.Whitening")
class Whitening(NamedTuple):
    """Rows become ``(row − origin) @ matrix``, which keeps the mean distance in a cell."""

    origin: Array
    matrix: Array

    @classmethod
    def of(cls, values: Blocks, sample: Array) -> Whitening | None:
        """Fit a whitening to a ``sample`` of ``values``, from its spread within k-means cells.

        Returns None if the columns are not correlated within the cells, if they are too few or too
        many, or if too few rows are distinct.
        """
        if not 2 < values.width <= MOST_COLUMNS:
            return None
        rows = pd.DataFrame(sample).drop_duplicates().to_numpy()
        if 2 * len(rows) < len(sample) < values.n_rows and (repeats := find_repeats(values)):
            rows = draw_sample(repeats.of(values), None, len(sample), 0).values
        if len(rows := rows[spaced_rows(len(rows), SAMPLE_ROWS)]) <= 2 * values.width:
            return None
        origin = np.median(rows, axis=0)
        residuals = _residuals(np.subtract(rows, origin, dtype=float))
        covariances = residuals.T @ residuals / len(residuals)
        deviations = np.sqrt(np.diag(covariances))
        deviations[deviations <= 1e-9 * deviations.max()] = np.inf
        by_chance = (1 + math.sqrt(len(origin) / len(residuals))) ** 2
        correlations = covariances / deviations / deviations[:, None]
        if np.linalg.eigvalsh(correlations)[-1] <= CORRELATED * by_chance:
            return None
        variances, axes = np.linalg.eigh(covariances)
        factors = (variances / variances.mean() + SHRINKAGE) ** -0.5
        factors *= np.sqrt(variances.sum() / (variances @ factors**2))
        # The last bits depend on the threads of BLAS.
        return cls(origin, ((axes * factors) @ axes.T).round(4))

    def of_table(self, table: Table) -> Table:
        """The table with its rows whitened."""
        return replace(table, values=table.finite().map(self.of_rows))

    def of_rows(self, block: Array) -> Array:
        """Whiten a block. Equal rows stay equal in any blocks, which BLAS does not promise."""
        offsets = frozen(block - self.origin.astype(block.dtype), block.dtype)
        return _product(offsets, frozen(self.matrix, block.dtype))


def _residuals(rows: Array) -> Array:
    """Each of n rows less the mean of its cell, among √n / 2 cells of k-means.

    The rows are first divided by their largest magnitude, and the longest residuals are dropped.
    """
    rows = rows / np.abs(rows).max()
    means, cells = kmeans_cells(rows, max(math.isqrt(len(rows)) // 2, 1), 0, KMEANS_STEPS)
    residuals = rows - means[cells]
    squares = squared_norms(residuals)
    return residuals[squares <= np.quantile(squares, 1 - TRIMMED)]


@kernel
def _product(rows: Array, matrix: Array) -> Array:
    """``rows @ matrix`` for a square matrix, summed in one order so that equal rows stay equal."""
    found = np.zeros(rows.shape, rows.dtype)
    for row in range(len(rows)):
        for column in range(len(matrix)):
            value = rows[row, column]
            for other in range(len(matrix)):
                found[row, other] += value * matrix[column, other]
    return found
