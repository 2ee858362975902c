"""Lloyd's iteration, on whatever gives the sums of the cells."""

from collections.abc import Callable

import numpy as np

from evdist.base import Outcome, iterate
from evdist.centers.search import Sums
from evdist.compiled.jit import Array


def moved(centers: Array, sums: Sums, counts: Array | float = 0.0) -> Array:
    """Each cell's mean, with rows of the weight ``counts`` at its centre. An empty one stays."""
    totals, moments = (sums.totals + counts)[:, None], sums.moments
    if np.ndim(counts) or counts:
        moments = moments + np.reshape(counts, (-1, 1)) * centers
    return np.divide(moments, totals, out=np.array(centers, float), where=totals > 0)


def gain(centers: Array, update: Array, sums: Sums) -> float:
    """The share of the criterion that the move of the centres to their cells' means takes away."""
    moves = centers - update
    return share_of(np.einsum("i,ij,ij->", sums.totals, moves, moves), sums)


def share_of(fall: float, sums: Sums) -> float:
    """A fall of the criterion, as a share of it. Of a criterion of nearly 0, it is rounding."""
    return float(fall / max(sums.criterion, 1e-12 * sums.totals.sum(), 1e-300))


def rounded(criterion: float, digits: int = 7) -> float:
    """Rounding, and the first among equals, keep the best of several fits the same in any units."""
    return float(f"{criterion:.{digits}g}")


def lloyd(
    sums_of: Callable[[Array], Sums], centers: Array, max_iter: int, tol: float = 0.0
) -> Outcome[Array]:
    """Move the centres to the means of their cells, until the ``gain`` is within tol."""

    def step(centers: Array) -> tuple[Array, float]:
        update = moved(centers, sums := sums_of(centers))
        return update, gain(centers, update, sums)

    return iterate(step, np.asarray(centers, float), max_iter=max_iter, tol=tol)
