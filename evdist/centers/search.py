"""What every search for the nearest centres answers, and the plain one in numpy."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist

from evdist.blocks import by_slices, join
from evdist.blocks.sparse import squared_norms
from evdist.centers.distances import Scaling, expansion_serves, squared_distances
from evdist.compiled.jit import Array
from evdist.records import Stored

# Distances are made this many at a time, which keeps them in the processor's cache.
SLICE_DISTANCES = 2**18


class Nearest(NamedTuple):
    """Each row's k nearest centres, the nearest first, and its squared distances from them."""

    ids: Array
    squares: Array

    @classmethod
    def of(cls, squares: Array, count: int) -> Nearest:
        """From the n × c squared distances, which are overwritten. Past the c-th, they are ∞."""
        rows, shape = np.arange(len(squares)), (len(squares), count)
        found = cls(np.empty(shape, np.intp), np.empty(shape))
        for rank in range(count):
            found.ids[:, rank] = ids = squares.argmin(axis=1)
            found.squares[:, rank] = squares[rows, ids]
            if rank + 1 < count:
                squares[rows, ids] = np.inf
        return found

    @property
    def first(self) -> Array:
        return self.ids[:, 0]

    @property
    def first_square(self) -> Array:
        return self.squares[:, 0]


class Sums(NamedTuple):
    """All that an iteration needs of the rows: its criterion, and each cell's Σ w and Σ w x."""

    criterion: float
    totals: Array
    moments: Array


@dataclass(frozen=True, eq=False)
class Search(Stored, ABC):
    """Centres in the units of a ``Scaling``, ready to meet blocks of a ``dtype`` in their own.

    A row whose squared distance passes the ``ceiling`` costs just that, and is in no cell.
    """

    centers: Array
    scaling: Scaling | None = None
    dtype: Any = np.float64
    ceiling: float = np.inf

    def __sizeof__(self) -> int:
        return self.centers.nbytes

    @abstractmethod
    def nearest(self, block: Any, count: int) -> Nearest:
        """Every search gives one or two centres a row, and ``CodedSearch`` any number."""

    def sums(self, block: Any, weights: Array | None = None) -> Sums:
        return self.sums_in(block, weights, self.nearest(block, 1))

    def sums_in(self, block: Any, weights: Array | None, cells: Nearest) -> Sums:
        """The sums of rows whose centres are given."""
        weights = np.ones(len(block)) if weights is None else weights
        inside = weights * (cells.first_square <= self.ceiling)
        criterion = np.einsum("i,i", weights, np.minimum(cells.first_square, self.ceiling))
        totals = np.bincount(cells.first, inside, len(self.centers))
        return Sums(criterion, totals, self._moments(block, cells.first, inside))

    def _moments(self, block: Any, cells: Array, weights: Array) -> Array:
        return cell_moments(self._read(block), cells, weights, len(self.centers))

    def _read(self, block: Any) -> Any:
        return block if self.scaling is None else self.scaling.read(block, self.dtype)


@dataclass(frozen=True, eq=False)
class PlainSearch(Search):
    """By numpy's matrix products, so that nothing waits for a compiler.

    ``norms`` may have the squared norms of the one block that it will meet.
    """

    norms: Array | None = None

    def nearest(self, block: Array, count: int) -> Nearest:
        rows, size = self._read(block), max(SLICE_DISTANCES // len(self.centers), 256)
        if expansion_serves(self.centers, self.dtype, self.ceiling):
            centers = self.centers.astype(self.dtype, copy=False)
            norms = squared_norms(rows) if self.norms is None else self.norms
        elif expansion_serves(self.centers, float, self.ceiling):
            centers, norms = self.centers, squared_norms(rows := rows.astype(float))
        else:
            return Nearest(*join(by_slices(partial(self._by_differences, count), size, rows)))

        def by_products(part: Array, own: Array) -> Nearest:
            return Nearest.of(squared_distances(part, centers, own), count)

        return Nearest(*join(by_slices(by_products, size, rows, norms)))

    def _by_differences(self, count: int, rows: Array) -> Nearest:
        return Nearest.of(cdist(rows, self.centers, "sqeuclidean"), count)


def cell_moments(rows: Array, cells: Array, weights: Array, count: int) -> Array:
    """Σ w x for each of ``count`` cells."""
    parts = weights.astype(rows.dtype, copy=False), cells, np.arange(len(rows) + 1)
    return (scipy.sparse.csc_array(parts, (count, len(rows))) @ rows).astype(float, copy=False)
