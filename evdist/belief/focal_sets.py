"""Focal sets, stored by their members so that frames may be large."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, combinations, pairwise
from typing import Any

import numpy as np
import scipy.sparse

from evdist.blocks import refuse_if_huge
from evdist.compiled.jit import Array, frozen
from evdist.records import Stored, storable

# A fit gives every object a mass on every set, and holds a tile of them for each thread.
MOST_FITTED_SETS = 2**16


@storable("FocalSets")
@dataclass(frozen=True, eq=False, repr=False)
class FocalSets(Stored):
    """Distinct subsets of range(n_elements). Set k is members[starts[k]:starts[k + 1]], sorted."""

    starts: Array
    members: Array
    n_elements: int

    @classmethod
    def of(cls, sets: Iterable[Iterable[int]], n_elements: int) -> FocalSets:
        listed = [sorted(members) for members in sets]
        starts = np.cumsum([0, *map(len, listed)])
        return cls(starts, np.fromiter(chain.from_iterable(listed), np.int64), n_elements)

    @classmethod
    def from_matrix(cls, matrix: Any) -> FocalSets:
        """Take a user's f × c matrix of booleans, dense or sparse."""
        if not scipy.sparse.issparse(matrix):
            matrix = np.asarray(matrix)
        if matrix.ndim != 2 or 0 in matrix.shape or matrix.dtype.kind not in "biuf":
            raise ValueError(
                "focal_sets must be a boolean matrix with a row for each set and a column for "
                f"each element; got shape {matrix.shape} and dtype {matrix.dtype}."
            )
        rows = scipy.sparse.csr_array(matrix, copy=True)
        rows.sum_duplicates()
        rows.eliminate_zeros()
        if (rows.data != 1).any():
            raise ValueError(f"focal_sets must hold booleans; got {rows.data[rows.data != 1][0]}.")
        focal = cls(rows.indptr.astype(np.int64), rows.indices.astype(np.int64), rows.shape[1])
        for position, members in enumerate(focal.sets):
            if (other := focal.find(members)) != position:
                raise ValueError(f"Rows {position} and {other} of focal_sets are the same set.")
        return focal

    @classmethod
    @lru_cache(maxsize=16)
    def singletons(cls, n_elements: int, *, empty: bool = False, whole: bool = False) -> FocalSets:
        """The singletons, after ∅ and before Ω if those are wanted."""
        sets: list[Iterable[int]] = [()] * empty
        sets += [(element,) for element in range(n_elements)]
        return cls.of(sets + [range(n_elements)] * (whole and n_elements > 1), n_elements)

    @classmethod
    def with_pairs(cls, n_elements: int, pairs: Iterable[Iterable[int]] = ()) -> FocalSets:
        """∅, the singletons, these pairs in lexicographic order, and Ω."""
        given = np.array(pairs if isinstance(pairs, np.ndarray) else list(pairs), np.int64)
        codes: Any = (
            np.unique(np.sort(given.reshape(-1, 2)) @ [n_elements, 1]) if n_elements > 2 else []
        )
        ordered, all_of_them = np.column_stack(np.divmod(codes, n_elements)), np.arange(n_elements)
        sizes = np.repeat([0, 1, 2, n_elements], [1, n_elements, len(codes), n_elements > 1])
        members = np.concatenate([all_of_them, ordered.ravel(), all_of_them])[: sizes.sum()]
        return cls(np.append(0, np.cumsum(sizes)), members.astype(np.int64), n_elements)

    @classmethod
    def power_set(cls, n_elements: int) -> FocalSets:
        """Every subset, counting in binary with the first element as the lowest bit."""
        return cls.from_matrix(np.arange(2**n_elements)[:, None] >> np.arange(n_elements) & 1)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __sizeof__(self) -> int:
        return self.starts.nbytes + self.members.nbytes

    @cached_property
    def sizes(self) -> Array:
        return np.diff(self.starts)

    @cached_property
    def sets(self) -> list[tuple[int, ...]]:
        members = self.members.tolist()
        return [tuple(members[start:stop]) for start, stop in pairwise(self.starts.tolist())]

    @cached_property
    def _positions(self) -> dict[tuple[int, ...], int]:
        return {members: position for position, members in enumerate(self.sets)}

    def find(self, members: Iterable[int]) -> int:
        """The position of the set with these sorted members, or −1."""
        return self._positions.get(tuple(members), -1)

    def including(self, members: Iterable[int]) -> FocalSets:
        """These sets, with one more at their end unless it is there already."""
        members = tuple(members)
        return self if self.find(members) >= 0 else self.of([*self.sets, members], self.n_elements)

    @property
    def arrays(self) -> tuple[Array, Array, int]:
        """Starts, members and the number of elements, as kernels take them."""
        return frozen(self.starts, np.int64), frozen(self.members, np.int64), self.n_elements

    def incidence(self, weights: Any = 1.0) -> scipy.sparse.csr_array:
        """The sparse f × c matrix with each set's weight at its members."""
        values = np.repeat(np.broadcast_to(weights, len(self)), self.sizes).astype(float)
        shape = (len(self), self.n_elements)
        return scipy.sparse.csr_array((values, self.members, self.starts), shape, copy=True)

    @property
    def telling(self) -> Array:
        """Which sets say something of the class: all but ∅ and Ω."""
        return (self.sizes > 0) & (self.sizes < self.n_elements)

    @property
    def narrowest(self) -> Array:
        """For each element, the smallest set that holds it."""
        return np.where(self.matrix(), self.sizes[:, None], np.inf).argmin(axis=0)

    def votes(self) -> scipy.sparse.csr_array:
        """The sparse f × c matrix that shares each telling set's mass among its members."""
        return self.incidence(self.telling / np.maximum(self.sizes, 1))

    def matrix(self) -> Array:
        """The dense f × c matrix of booleans."""
        refuse_if_huge(len(self) * self.n_elements, "The matrix of focal sets", "Use to_frame().")
        matrix = np.zeros((len(self), self.n_elements), bool)
        matrix[np.repeat(np.arange(len(self)), self.sizes), self.members] = True
        return matrix

    def overlaps(self, other: FocalSets) -> scipy.sparse.csr_array:
        """The sparse matrix of |A ∩ B|, for A here and B in ``other``."""
        uses = [np.bincount(side.members, minlength=self.n_elements) for side in (self, other)]
        at_most = min(len(self) * len(other), int(uses[0] @ uses[1]))
        refuse_if_huge(64 * at_most, "The table of sets that meet", "Use fewer focal sets.")
        return (self.incidence() @ other.incidence().T).tocsr().sorted_indices()


def fitted_sets(focal_sets: Any, n_clusters: int, most: int = MOST_FITTED_SETS) -> FocalSets:
    """Read a clusterer's ``focal_sets``: a name, a boolean matrix, or a list of pairs.

    The result holds ∅. A name whose pairs are chosen during the fit gives the simple sets.
    """
    c = n_clusters
    if isinstance(focal_sets, str):
        count = {"full": 2 ** min(c, 64), "pairs": 2 + c * (c + 1) // 2}.get(focal_sets, c + 2)
        _refuse_too_many(count, f"focal_sets={focal_sets!r} with {c} clusters", most)
        if focal_sets == "full":
            return FocalSets.power_set(c)
        return FocalSets.with_pairs(c, combinations(range(c), 2) if focal_sets == "pairs" else ())

    given = focal_sets if scipy.sparse.issparse(focal_sets) else np.asarray(focal_sets)
    _refuse_too_many(given.shape[0] if given.ndim else 0, "focal_sets", most)
    # With two clusters a matrix has two columns as well, but there is only one pair.
    paired = given.shape[1:] == (2,) and given.dtype.kind in "iu" and (c != 2 or len(given) == 1)
    if paired or given.shape[:1] == (0,):
        for pair in given.tolist():
            if pair[0] == pair[1] or not 0 <= min(pair) <= max(pair) < c:
                raise ValueError(f"{pair} in focal_sets is not a pair of clusters 0 to {c - 1}.")
        return FocalSets.with_pairs(c, given)
    focal = FocalSets.from_matrix(given)
    if focal.n_elements != c:
        raise ValueError(f"focal_sets has {focal.n_elements} columns, but n_clusters is {c}.")
    if len(unused := np.setdiff1d(range(c), focal.members)):
        raise ValueError(f"Cluster {unused[0]} is in none of the focal_sets.")
    return focal if focal.find(()) >= 0 else FocalSets.of([(), *focal.sets], c)


def _refuse_too_many(count: int, what: str, most: int) -> None:
    if count > most:
        raise ValueError(
            f"{what} makes more than the limit of {most:,} focal sets. Use fewer "
            "clusters, or focal_sets='informative' or 'simple'."
        )
