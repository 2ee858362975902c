"""Values made fit for use: dissimilarities that a user computed, and rows for the cosine."""

from typing import Any

import numpy as np

from evdist.blocks import spaced_rows
from evdist.blocks.sparse import SparseRows, squared_norms
from evdist.compiled.jit import Array, frozen

# A hundred roundings of float32, as in 1 − x·y for long rows.
ROUNDING = 1e-5
# Each row of true dissimilarities has its largest in one given column of k with the chance 1 / k.
# So about one row does, and more than this many do in about one matrix of 100,000.
BY_CHANCE = 7
_TURN = "Turn similarities into distances first, as 1 - X does for a cosine's."
_ZEROS = (
    "X has a row of zeros, whose cosine distance is undefined. Drop such rows, or use another "
    "metric."
)


def without_rounding(values: Array) -> Array:
    """Set values to zero that are negative by rounding alone. Other negative ones stay."""
    if not values.min(initial=0) < 0:
        return values
    some = values.ravel()[spaced_rows(values.size, 4096)]
    some = some[(some > ROUNDING * ROUNDING) & (some < np.inf)]
    usual = float(np.quantile(some, 0.9)) if len(some) else 1.0
    # Differences from 1 round as 1 does, but rounding is never a hundredth of the usual value.
    tolerance = min(ROUNDING * max(usual, 1), usual / 100)
    return np.where((values < 0) & (values >= -tolerance), 0, values)


def checked(dissimilarities: Array, source: str) -> Array:
    """Refuse negative values and NaN. Infinity is a dissimilarity like any very large one."""
    least = dissimilarities.min(initial=0)
    if np.isnan(least):
        raise ValueError(
            f"There is NaN among the dissimilarities {source}. If only some pairs are known, pass "
            "those to EVCLUS as a sparse matrix or with partners, under metric='precomputed'."
        )
    if least < 0 and (dissimilarities := without_rounding(dissimilarities)).min() < 0:
        raise ValueError(
            f"Dissimilarities cannot be negative, but one {source} is {least:g}. {_TURN}"
        )
    return dissimilarities


def require_distances(own: Array, rows: Array) -> None:
    """Refuse similarities: there an object's ``own`` entry is above most others in its row."""
    few = spaced_rows(len(own), 64)
    own, rows = own[few], rows[few]
    if len(own) and np.mean((own > np.median(rows, axis=1)) & (own > 0) & (own < np.inf)) > 0.5:
        raise similarities_error(own.max(initial=0, where=own < np.inf))


def refuse_new_similarities(fitted: Array, block: Array, rows: Any) -> Array:
    """Pass on a block of dissimilarities at prediction, whose columns are these ``fitted`` objects.

    Similarities show only if the rows are those objects again: each then has its largest entry in
    its own column. Those of a new object may be the dissimilarities of one in another cluster.
    """
    [columns] = np.nonzero((rows.start <= fitted) & (fitted < rows.stop))
    own = block[fitted[columns] - rows.start]
    if np.count_nonzero(own.argmax(axis=1) == columns) > max(len(columns) / 2, BY_CHANCE):
        raise similarities_error(own.max())
    return block


def require_square(n_rows: int, n_columns: int, remedy: str = "") -> None:
    if n_rows != n_columns:
        raise ValueError(
            "Under metric='precomputed', X must be square, with a dissimilarity for every two "
            f"objects, but has shape {(n_rows, n_columns)}.{remedy}"
        )


def similarities_error(found: float) -> ValueError:
    return ValueError(
        f"Under metric='precomputed', X must hold distances, with zeros on its diagonal, but has "
        f"{found:g} there. {_TURN}"
    )


def unit_rows(block: Any, *, keep_zeros: bool = False) -> Any:
    """Finite rows at length 1, where squared distances are twice the cosine distances."""
    if isinstance(block, SparseRows):
        if not ((squares := squared_norms(block)).all() or keep_zeros):
            raise ValueError(_ZEROS)
        return block.scaled(np.where(squares > 0, squares, 1) ** -0.5)
    with np.errstate(over="ignore"):
        squares = np.einsum("ij,ij->i", block, block)
    if len(extreme := np.flatnonzero((squares < 1e-20) | (squares > 1e20))):
        sizes = np.abs(block[extreme]).max(axis=1, keepdims=True)
        if not (sizes.all() or keep_zeros):
            raise ValueError(_ZEROS)
        block = block.copy()
        block[extreme] /= np.where(sizes > 0, sizes, 1)
        squares[extreme] = np.einsum("ij,ij->i", block[extreme], block[extreme]).clip(1)
    return frozen(block / np.sqrt(squares)[:, None])
