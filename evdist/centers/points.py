"""Rows in memory that meet many sets of centres, and the choice of a search for them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from evdist.blocks import add, cut, in_threads, join
from evdist.blocks.sparse import SparseRows, as_dense
from evdist.centers.coded import QUICK, THOROUGH, CodedSearch
from evdist.centers.distances import Scaling, center_terms, row_terms, squared_distances
from evdist.centers.search import Nearest, PlainSearch, Search, Sums
from evdist.centers.sparse import SparseSearch
from evdist.centers.tiles import TileSearch
from evdist.compiled.jit import Array

#: Up to this many centres, every row and every centre may meet each centre. More take the methods
#: whose cost grows more slowly.
FEW_CENTERS = 128
# Making a row's code and shortlist takes about as long as this many multiplications of floats.
CODED_PRODUCT = 2**13
# Threads share the rows in pieces of at least this many multiplications.
PIECE_PRODUCT = 2**25


def search_for(
    centers: Array,
    scaling: Scaling | None,
    dtype: Any,
    ceiling: float,
    *,
    small: bool,
    sparse: bool,
    quick: bool = False,
) -> Search:
    """The quickest search. ``small`` input is done in numpy before a kernel would be compiled.

    Among thousands of centres, a ``quick`` one gives a few rows a centre that is only near.
    """
    given = centers, scaling, dtype, ceiling
    if sparse:
        return SparseSearch(*given)
    if small:
        return PlainSearch(*given)
    if len(centers) <= FEW_CENTERS and centers.size <= CODED_PRODUCT:
        return TileSearch(*given)
    # It measures in the rows' dtype, in which the centres are also less to send to the workers.
    return CodedSearch(centers.astype(dtype), *given[1:], QUICK if quick else THOROUGH)


@dataclass(frozen=True, eq=False)
class Points:
    """Dense or sparse rows around the origin, and their weights."""

    values: Any
    weights: Array
    small: bool = True

    @property
    def sparse(self) -> bool:
        return isinstance(self.values, SparseRows)

    def nearest(self, centers: Array, count: int = 1, ceiling: float = np.inf) -> Nearest:
        search = self._search(centers, ceiling)
        if isinstance(search, PlainSearch):
            return search.of_terms(self._terms, count)
        return Nearest(*join(self.in_pieces(lambda rows: search.nearest(rows, count), centers)))

    def sums(self, centers: Array, ceiling: float = np.inf) -> Sums:
        search = self._search(centers, ceiling)
        if isinstance(search, PlainSearch):
            return search.sums_in(self.values, self.weights, search.of_terms(self._terms, 1))
        return Sums(*add(self.in_pieces(search.sums, centers, self.weights)))

    def sums_in(self, cells: Nearest, centers: Array, ceiling: float) -> Sums:
        """``sums``, where each row's nearest centre is known."""
        return self._search(centers, ceiling).sums_in(self.values, self.weights, cells)

    def squares_from(self, rows: Array) -> Array:
        """The squared distances of all the rows from each of these."""
        if self.sparse:
            seeds = as_dense(self.values[rows])
            return np.ascontiguousarray(squared_distances(self.values, seeds).T)
        squares = center_terms(self.values[rows]) @ self._terms.T
        return np.maximum(squares, 0, out=squares)

    def in_pieces(self, work: Callable[..., Any], centers: Array, *others: Array) -> list[Any]:
        """``work`` on matching pieces of the rows and the ``others``, shared among the threads."""
        # A piece is much larger than its sums. numpy's products have threads of their own.
        size = max(1024, PIECE_PRODUCT // centers.size, 8 * len(centers))
        if len(self.values) <= size or self.sparse or self.small:
            return [work(self.values, *others)]
        return in_threads(
            lambda start, stop: work(*(own[start:stop] for own in (self.values, *others))),
            cut(len(self.values), size),
        )

    def _search(self, centers: Array, ceiling: float) -> Search:
        given = centers, None, self.values.dtype, ceiling
        return search_for(*given, small=self.small, sparse=self.sparse)

    @cached_property
    def _terms(self) -> Array:
        """Stored by columns, in which order a product with a few centres reads them quickest."""
        return np.asfortranarray(row_terms(self.values))
