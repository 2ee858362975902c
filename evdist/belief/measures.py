"""What can be read off each mass function: belief, plausibility, memberships, its kind."""

from functools import partial
from typing import Any

import numpy as np

from evdist.belief import kernels
from evdist.belief.focal_sets import FocalSets
from evdist.belief.rows import FEW_MASSES, MassBlock, MassRows, largest
from evdist.compiled.jit import Array, frozen

# A smaller mass is rounding, and does not make its set focal.
NOISE = 1e-12


def per_element(focal: FocalSets, weights: Any = 1.0) -> Any:
    """The f × c matrix that gives each set's mass, times its weight, to each of its members."""
    if len(focal) * focal.n_elements <= 2**14:
        return np.where(focal.matrix(), np.reshape(weights, (-1, 1)), 0.0).astype(float, copy=False)
    matrix = focal.incidence(weights)
    matrix.eliminate_zeros()
    return matrix


class BestElement:
    """Finds each row's element of highest Σ m(A) · weights[A] over the A that hold it."""

    def __init__(self, focal: FocalSets, weights: Any = 1.0) -> None:
        self.focal, self._weights = focal, np.broadcast_to(weights, len(focal)).astype(float)
        self._matrix = per_element(focal, self._weights)

    def __call__(self, block: MassBlock) -> tuple[Array, Array]:
        """The element, the lowest among equals, and its score."""
        if block.sets is None and isinstance(self._matrix, np.ndarray):
            scores = block.padded_product(self._matrix)
            return largest(scores, self.focal.n_elements)
        return self.with_runner_up(block)[:2]

    def with_runner_up(self, block: MassBlock) -> tuple[Array, Array, Array]:
        """Also the next element, or −1 where no set but Ω supports another."""
        c, few = self.focal.n_elements, block.mass.size <= FEW_MASSES
        if not (few and block.sets is None and isinstance(self._matrix, np.ndarray)):
            (mass, sets), members = block.arrays, self.focal.arrays
            return kernels.best_elements(mass, sets, *members, frozen(self._weights))
        whole = self.focal.sizes == c
        scores = block.padded_product(self._matrix * ~whole[:, None])[:, :c]
        first, top = largest(scores, c)
        scores[np.arange(len(scores)), first] = 0
        second, below = largest(scores, c)
        return first, top + block.mass @ (self._weights * whole), np.where(below > 0, second, -1)


def mass_of(rows: MassRows, members: tuple[int, ...]) -> Any:
    return _total(rows, np.arange(len(rows.focal)) == rows.focal.find(members))


def belief(rows: MassRows, members: tuple[int, ...] | None) -> Any:
    sizes = rows.focal.sizes
    if members is None:
        return _total(rows, per_element(rows.focal, sizes == 1))
    return _total(rows, (_common(rows.focal, members) == sizes) & (sizes > 0))


def plausibility(rows: MassRows, members: tuple[int, ...] | None) -> Any:
    if members is None:
        return _total(rows, per_element(rows.focal))
    return _total(rows, _common(rows.focal, members) > 0)


def memberships(rows: MassRows, *, pignistic: bool, noise: bool) -> Any:
    """Rows that sum to 1. With ``noise`` they share 1 − m(∅), which is one more column."""
    sizes = rows.focal.sizes
    weights = per_element(rows.focal, 1 / np.maximum(sizes, 1) if pignistic else 1.0)
    share = partial(_memberships, weights, sizes == 0 if noise else None)
    return rows.result(share, float, rows.focal.n_elements + noise)


def is_logical(block: MassBlock) -> Array:
    return (block.mass > NOISE).sum(axis=1) == 1


def has_none_on(sets: Array, block: MassBlock) -> Array:
    return block.times(sets.astype(float)) <= NOISE


def is_consonant(focal: FocalSets, block: MassBlock) -> Array:
    return kernels.nested(*block.arrays, *focal.arrays[:2], NOISE)


def _common(focal: FocalSets, members: tuple[int, ...]) -> Array:
    """|A ∩ subset| for each focal set."""
    return focal.incidence() @ np.isin(np.arange(focal.n_elements), members)


def _total(rows: MassRows, weights: Any) -> Any:
    times = partial(MassBlock.times, weights=weights.astype(float))
    return rows.result(times, float, *weights.shape[1:])


def _memberships(weights: Any, empty: Array | None, block: MassBlock) -> Array:
    shares = block.times(weights)
    shares[~shares.any(axis=1)] = 1
    shares /= shares.sum(axis=1, keepdims=True)
    if empty is None:
        return shares
    kept, lost = block.times((~empty).astype(float)), block.times(empty.astype(float))
    return np.column_stack([shares * kept[:, None], lost])
