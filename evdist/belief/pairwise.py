"""How two credal partitions agree on pairs of objects (Denœux, Li and Sriboonchitta 2018).

For objects i and j, a partition puts mass e on ∅ (either is in no cluster), s on "same cluster",
u on "different clusters" and the rest on "either". With a = 1 − m(∅), and g the mass of the
pairs of sets that meet: e = 1 − aᵢaⱼ and u = aᵢaⱼ − g.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from evdist.belief import kernels
from evdist.belief.combination import conjoin
from evdist.belief.focal_sets import FocalSets
from evdist.belief.measures import per_element
from evdist.belief.rows import MassBlock, MassRows
from evdist.blocks import RowIndex, refuse_if_huge
from evdist.compiled.jit import Array
from evdist.intake.pairs import read_row_pairs


def mean_conflict(first: MassRows, second: MassRows) -> float:
    """The mean over pairs of 1 − (1 − e₁)(1 − e₂) + s₁u₂ + u₁s₂, for aligned rows, in one pass.

    Every term is bilinear in the two objects, so its sum over all (i, j) follows from the f₁ × f₂
    matrix G = Σᵢ m₁ᵢ m₂ᵢᵀ. The terms of i = j are summed beside it, and taken away.
    """
    one, two = first.focal, second.focal
    if first.entries is None or second.entries is None:
        refuse_if_huge(8 * len(one) * len(two), "The sums over pairs of sets", "Use fewer sets.")
    work = partial(_gram, _WithItself(one), _WithItself(two), (len(one), len(two)))
    gram, own = first.reduce(first.beside(second, work), *second.sources, width=second.width)
    n = first.n_rows
    kept = ((one.sizes > 0) @ gram @ (two.sizes > 0)) ** 2
    crossed = _same_and_different(gram, one, two) + _same_and_different(gram.T, two, one)
    return float(1 - (kept - crossed - own) / (n * (n - 1)))


def pair_masses(rows: MassRows, left: Array, right: Array) -> Array:
    """(e, s, u, either) for pairs of positions. Only the rows concerned come to this process."""
    needed, places = np.unique(np.concatenate([left, right]), return_inverse=True)
    held = rows.take(needed).in_memory()
    ends = [held.take(side) for side in np.split(places, 2)]
    # With the rows' own labels, the pairs (i, j) and (j, i) would look like a wrong order.
    ends = [replace(end, index=RowIndex.of_positions(end.sources[0])) for end in ends]
    ends[1] = ends[1].aligned(ends[0].sources[0], "")
    met = conjoin(*ends).map(_met).compute()
    same_and_kept = ends[0].beside(ends[1], partial(_same_and_kept, rows.focal))
    same, kept = ends[0].map(same_and_kept, *ends[1].sources).compute()
    return np.column_stack([1 - kept, same, kept - met, met - same])


def same_cluster(rows: MassRows, pairs: Any) -> Array:
    """Bel = s and Pl = s + either, for a user's pairs of row numbers."""
    rows = rows.measured()
    if not len(pairs := read_row_pairs(pairs, "pairs", rows.n_rows)):
        return np.empty((0, 2))
    _, same, _, either = pair_masses(rows, *pairs.T).T
    return np.column_stack([same, same + either.clip(0)]).clip(0, 1)


def both_in_one(left: Any, right: Any) -> Array:
    """s = Σ m({k}) m′({k}), from masses or probabilities with the clusters on the last axis."""
    return (left * right).sum(axis=-1)


def jousselme(first: Array, second: Array) -> Array:
    """√(½ ΔᵀSΔ), where S is the identity plus ½ between "either" and each of s and u."""
    change = first - second
    form = (change**2).sum(axis=1) + change[:, 3] * (change[:, 1] + change[:, 2])
    return np.sqrt(np.maximum(form, 0) / 2)


class _WithItself:
    """(1 − e, s, u) for each object paired with itself.

    Σ pl(ω)² counts each two sets that meet |A ∩ B| times, and the surplus is taken back. Ω, which
    meets every set, is counted apart.
    """

    def __init__(self, focal: FocalSets) -> None:
        sizes, proper = focal.sizes, focal.telling
        self._members = per_element(focal, proper)
        self._of_masses = np.column_stack([sizes > 0, proper]).astype(float)
        self._of_squares = np.column_stack([sizes == 1, (sizes - 1) * proper]).astype(float)
        keep = scipy.sparse.diags_array(proper.astype(float))
        overlaps = scipy.sparse.triu(keep @ focal.overlaps(focal) @ keep, 1, "csr")
        self._surplus = 2 * (overlaps - overlaps.sign())

    def __call__(self, block: MassBlock) -> tuple[Array, Array, Array]:
        mass = block.matrix(len(self._of_masses))
        kept, proper = block.times(self._of_masses).T
        same, surplus = MassBlock(block.mass**2, block.sets).times(self._of_squares).T
        if block.sets is None:
            contour = block.times(self._members)
            met = np.einsum("ij,ij->i", contour, contour) - surplus
        else:
            met = ((mass @ self._members) ** 2).sum(axis=1) - surplus
        if self._surplus.nnz:
            met -= ((mass @ self._surplus) * mass).sum(axis=1)
        return kept**2, same, proper**2 - met


def _gram(
    one: _WithItself, two: _WithItself, sizes: tuple[int, int], first: MassBlock, second: MassBlock
) -> tuple[Any, float]:
    kept_one, same_one, different_one = one(first)
    kept_two, same_two, different_two = two(second)
    own = kept_one * kept_two - same_one * different_two - different_one * same_two
    if first.sets is None and second.sets is None:
        return kernels.gram(first.arrays[0], second.arrays[0]), own.sum()
    return first.matrix(sizes[0]).T @ second.matrix(sizes[1]), own.sum()


def _same_and_different(gram: Any, one: FocalSets, two: FocalSets) -> float:
    """Σᵢⱼ s₁u₂ = Σ over the singletons k of G_kᵀ D G_k, where D marks the disjoint sets."""
    rows = gram[np.flatnonzero(one.sizes == 1)]
    meets = two.overlaps(two).sign()
    # Ω is disjoint from no set, and its row of the table would make a sparse product dense.
    proper = two.telling.astype(float)
    rows = rows @ scipy.sparse.diags_array(proper)
    return float(((rows @ proper) ** 2).sum() - ((rows @ meets) * rows).sum())


def _met(block: MassBlock) -> Array:
    """∅ comes first in a combination."""
    return block.mass[:, 1:].sum(axis=1)


def _same_and_kept(focal: FocalSets, left: MassBlock, right: MassBlock) -> tuple[Array, Array]:
    filled, n_sets = (focal.sizes > 0).astype(float), len(focal)
    singletons = np.flatnonzero(focal.sizes == 1)
    same = both_in_one(left.matrix(n_sets)[:, singletons], right.matrix(n_sets)[:, singletons])
    return same, left.times(filled) * right.times(filled)


def adjusted_rand(first: Array, second: Array) -> float:
    """The adjusted Rand index of two labellings. scikit-learn's takes ten times as long."""
    both, one, other = (
        int((np.unique(labels, return_counts=True)[1] ** 2).sum()) - len(labels)
        for labels in ((first.astype(np.int64) << 32) + second, first, second)
    )
    return adjusted_rand_of_pairs(both, one, other, len(first) * (len(first) - 1))


def adjusted_rand_of_pairs(both: float, one: float, other: float, total: float) -> float:
    """The index from the numbers of pairs together in both partitions, in each, and in all."""
    room = (one + other) * total - 2 * one * other
    return 2 * (both * total - one * other) / room if room else 1.0
