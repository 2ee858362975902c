"""What every search for the nearest centres answers, and the plain one in numpy."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from evdist.blocks import add, by_slices, join
from evdist.centers.distances import Scaling, center_terms, is_precise, row_terms, squared_distances
from evdist.compiled.jit import Array
from evdist.records import Stored
from evdist.upstream import add_rows_at

# Distances are made this many at a time, which keeps them in the processor's cache.
SLICE_DISTANCES = 2**18
# Rows are scaled this many numbers at a time, for the same reason.
SLICE_COORDINATES = 2**16
# Up to this many centres, numpy's argmin over a row is slower than ``_first_minima`` by columns.
SHORT_ROW = 100


class Nearest(NamedTuple):
    """Each row's k nearest centres, the nearest first, and its squared distances from them."""

    ids: Array
    squares: Array

    @classmethod
    def of(cls, squares: Array, count: int) -> Nearest:
        """From the n × c squared distances, which may be overwritten. Past the c-th, they are ∞."""
        ids, least = np.empty((count, len(squares)), np.intp), np.empty((count, len(squares)))
        for rank in range(count):
            if rank:
                squares[np.arange(len(squares)), ids[rank - 1]] = np.inf
            ids[rank], least[rank] = _first_minima(squares)
        return cls(ids.T, least.T)

    def weigh(self, weights: Array, ceiling: float, count: int) -> tuple[float, Array, Array]:
        """k-means' criterion, the weight in each of ``count`` cells, and each row's weight there.

        A row beyond the ``ceiling`` costs just that, and has no weight in its cell.
        """
        inside = weights * (self.first_square <= ceiling)
        criterion = np.einsum("i,i", weights, np.minimum(self.first_square, ceiling))
        return criterion, np.bincount(self.first, inside, count), inside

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
        criterion, totals, inside = cells.weigh(weights, self.ceiling, len(self.centers))
        return Sums(criterion, totals, self._moments(block, cells.first, inside))

    def _moments(self, block: Any, cells: Array, weights: Array) -> Array:
        return cell_moments(self._read(block), cells, weights, len(self.centers))

    def _read(self, block: Any) -> Any:
        return block if self.scaling is None else self.scaling.read(block, self.dtype)


class PlainSearch(Search):
    """By numpy's matrix products, so that nothing waits for a compiler."""

    def nearest(self, block: Array, count: int) -> Nearest:
        return self.of_terms(row_terms(self._read(block)), count)

    def sums(self, block: Array, weights: Array | None = None) -> Sums:
        def of_slice(rows: Array, own: Array) -> Sums:
            rows = self._read(rows)
            return read.sums_in(rows, own, read.nearest(rows, 1))

        # Fresh memory costs as much as the arithmetic, and a slice's is used again.
        read = replace(self, scaling=None)
        size = max(SLICE_COORDINATES // block.shape[1], 8 * len(self.centers))
        weights = np.ones(len(block)) if weights is None else weights
        return Sums(*add(by_slices(of_slice, size, block, weights)))

    def of_terms(self, rows: Array, count: int) -> Nearest:
        """``nearest``, from the ``row_terms`` of rows in the centres' units."""
        terms = center_terms(self.centers)
        gaps = terms[:, :-2] @ self.centers.T + (norms := terms[:, -2]) + norms[:, None]
        gaps.flat[:: len(gaps) + 1] = min(self.ceiling, 1)
        limits = norms.max(), gaps.min()

        def of_slice(part: Array) -> Nearest:
            if is_precise(part.dtype, *limits):
                own = terms.astype(part.dtype, copy=False)
                return Nearest.of(
                    (own @ part.T).T if len(own) <= SHORT_ROW else part @ own.T, count
                )
            if is_precise(float, *limits):
                return Nearest.of(
                    squared_distances(part[:, :-2].astype(float), self.centers), count
                )
            return Nearest.of(cdist(part[:, :-2], self.centers, "sqeuclidean"), count)

        size = max(SLICE_DISTANCES // len(terms), 256)
        ids, squares = join(by_slices(of_slice, size, rows))
        return Nearest(ids, np.maximum(squares, 0, out=squares))


def _first_minima(squares: Array) -> tuple[Array, Array]:
    """The first position of each row's least value, and that value."""
    n_rows, c = squares.shape
    if c > SHORT_ROW or squares.flags.c_contiguous:
        return (ids := squares.argmin(axis=1)), squares[np.arange(n_rows), ids]
    # Of the centres that attain the minimum, the first has the highest number in a countdown.
    least, countdown = squares.min(axis=1), np.arange(c, 0, -1, dtype=np.uint8)[:, None]
    return c - ((least == squares.T).view(np.uint8) * countdown).max(axis=0), least


def cell_moments(rows: Array, cells: Array, weights: Array, count: int) -> Array:
    """Σ w x for each of ``count`` cells."""
    moments = np.zeros((count, rows.shape[1]), rows.dtype)
    add_rows_at(moments, cells, weights.astype(rows.dtype, copy=False), rows)
    return moments.astype(float, copy=False)
