"""Which clusters are confused with which, and the pairs worth a focal set."""

import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import numpy as np

from evdist.belief import kernels
from evdist.belief.focal_sets import FocalSets
from evdist.belief.measures import per_element
from evdist.belief.reports import require_count
from evdist.belief.rows import MassBlock, MassRows
from evdist.blocks import refuse_if_huge
from evdist.compiled.jit import Array, frozen

INFORMATIVE_NEIGHBORS = 2


def ambiguity(rows: MassRows) -> Array:
    """S = PᵀP, with P the contour functions scaled to sum to 1."""
    focal = rows.focal
    refuse_if_huge(16 * focal.n_elements**2, "The ambiguity matrix", "Use summary().")
    if rows.entries is None:
        return rows.reduce(partial(_of_elements, per_element(focal)), width=focal.n_elements)
    return _by_element(focal, rows.reduce(partial(_of_sets, focal)))


def plausibility_shared_by(focal: FocalSets, map_blocks: Callable[..., Iterable[Any]]) -> Array:
    """S of the rows to whose blocks and weights ``map_blocks(function)`` applies a function."""
    members = per_element(focal)

    def of_block(block: MassBlock, weights: Array) -> Any:
        dense = block.sets is None
        return _of_elements(members, block, weights) if dense else _of_sets(focal, block, weights)

    total = reduce(operator.add, map_blocks(of_block))
    return total if isinstance(total, np.ndarray) else _by_element(focal, total)


def mutual_pairs(similarity: Array, n_neighbors: int = INFORMATIVE_NEIGHBORS) -> Array:
    """The (p, 2) pairs of clusters that are among each other's most similar."""
    require_count(n_neighbors, "n_neighbors")
    others = np.where(np.eye(len(similarity), dtype=bool), 0, similarity)
    near = np.zeros(others.shape, bool)
    np.put_along_axis(near, np.argsort(-others, axis=1, kind="stable")[:, :n_neighbors], True, 1)
    return np.argwhere(np.triu(near & near.T & (others > 0)))


def _of_elements(members: Any, block: MassBlock, weights: Array | None = None) -> Array:
    """One block's part of S, for ``members = per_element(focal)``."""
    contours = block.times(members)
    totals = contours.sum(axis=1, keepdims=True)
    contours /= np.where(totals > 0, totals, 1)
    weighted = contours if weights is None else contours * weights[:, None]
    return kernels.gram(frozen(contours), frozen(weighted))


def _of_sets(focal: FocalSets, block: MassBlock, weights: Array | None = None) -> Any:
    """Rows of a few entries make a sparse f × f product, where their contours would be dense."""
    totals = block.times(focal.sizes)
    factors = (1 if weights is None else np.sqrt(weights)) / np.where(totals > 0, totals, 1)
    scaled = MassBlock(block.mass * factors[:, None], block.sets).matrix(len(focal))
    return scaled.T @ scaled


def _by_element(focal: FocalSets, by_set: Any) -> Array:
    incidence = focal.incidence()
    return (incidence.T @ by_set @ incidence).toarray()
