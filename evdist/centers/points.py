"""Rows in memory that meet many sets of centres, and the choice of a search for them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from evdist.blocks import add, cut, in_threads, join
from evdist.blocks.sparse import SparseRows, squared_norms
from evdist.centers.coded import QUICK, THOROUGH, CodedSearch
from evdist.centers.distances import Scaling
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
    coded = len(centers) > FEW_CENTERS or centers.size > CODED_PRODUCT
    return CodedSearch(*given, QUICK if quick else THOROUGH) if coded else TileSearch(*given)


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
        return Nearest(*join(self.in_pieces(lambda rows: search.nearest(rows, count), centers)))

    def sums(self, centers: Array, ceiling: float = np.inf) -> Sums:
        return Sums(
            *add(self.in_pieces(self._search(centers, ceiling).sums, centers, self.weights))
        )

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
        search = search_for(*given, small=self.small, sparse=self.sparse)
        return replace(search, norms=self._norms) if isinstance(search, PlainSearch) else search

    @cached_property
    def _norms(self) -> Array:
        return squared_norms(self.values)
