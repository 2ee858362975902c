"""Which clusters are confused with which, and the pairs worth a focal set."""

from functools import partial
from typing import Any

import numpy as np

from evdist.belief import kernels
from evdist.belief.focal_sets import FocalSets
from evdist.belief.measures import per_element
from evdist.belief.rows import MassBlock, MassRows
from evdist.blocks import refuse_if_huge
from evdist.compiled.jit import Array, frozen

INFORMATIVE_NEIGHBORS = 2


def ambiguity(rows: MassRows) -> Array:
    """S = PᵀP, with P the contour functions scaled to sum to 1."""
    focal = rows.focal
    refuse_if_huge(16 * focal.n_elements**2, "The ambiguity matrix", "Use summary().")
    if rows.entries is None:
        return rows.reduce(partial(shared_plausibility, per_element(focal)), width=focal.n_elements)
    # Rows of a few entries make a sparse f × f product, where their contours would be dense.
    incidence = focal.incidence()
    return (incidence.T @ rows.reduce(partial(_of_sets, focal)) @ incidence).toarray()


def mutual_pairs(similarity: Array, n_neighbors: int = INFORMATIVE_NEIGHBORS) -> Array:
    """The (p, 2) pairs of clusters that are among each other's most similar."""
    if not isinstance(n_neighbors, int | np.integer) or n_neighbors < 1:
        raise ValueError(f"n_neighbors must be a positive integer; got {n_neighbors!r}.")
    others = np.where(np.eye(len(similarity), dtype=bool), 0, similarity)
    near = np.zeros(others.shape, bool)
    np.put_along_axis(near, np.argsort(-others, axis=1, kind="stable")[:, :n_neighbors], True, 1)
    return np.argwhere(np.triu(near & near.T & (others > 0)))


def shared_plausibility(members: Any, block: MassBlock, weights: Array | None = None) -> Array:
    """One block's part of S, for ``members = per_element(focal)``."""
    contours = block.times(members)
    totals = contours.sum(axis=1, keepdims=True)
    contours /= np.where(totals > 0, totals, 1)
    weighted = contours if weights is None else contours * weights[:, None]
    return kernels.gram(frozen(contours), frozen(weighted))


def _of_sets(focal: FocalSets, block: MassBlock) -> Any:
    totals = block.times(focal.sizes)
    scaled = MassBlock(block.mass / np.where(totals > 0, totals, 1)[:, None], block.sets)
    return scaled.matrix(len(focal)).T @ scaled.matrix(len(focal))
