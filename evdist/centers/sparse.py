"""The nearest centres of sparse rows. The centres are dense."""

from functools import cached_property

import numpy as np

from evdist.blocks.sparse import SparseRows
from evdist.centers.distances import Scaling
from evdist.centers.search import Nearest, Search
from evdist.compiled.jit import Array, frozen, kernel


class SparseSearch(Search):
    """Its sums take a scaling whose origin is 0."""

    def nearest(self, block: SparseRows, count: int) -> Nearest:
        found = _two_nearest(*_parts(self._read(block)), *self._terms)
        return Nearest(np.column_stack(found[:count]), np.column_stack(found[2 : 2 + count]))

    def _moments(self, block: SparseRows, cells: Array, weights: Array) -> Array:
        own, (count, width) = (frozen(cells, np.int64), frozen(weights, float)), self.centers.shape
        return _moments(*_parts(self._read(block)), *own, count, width)

    def _read(self, block: SparseRows) -> SparseRows:
        return read_sparse(block, self.scaling)

    @cached_property
    def _terms(self) -> tuple[Array, Array]:
        columns = frozen(uncentred(self.centers, self.scaling).T)
        return columns, frozen(np.einsum("ij,ij->j", columns, columns))


def read_sparse(block: SparseRows, scaling: Scaling | None) -> SparseRows:
    """Scaled but not centred, since that would fill the rows."""
    scale = scaling.scale if scaling else 1
    return (
        block if scale == 1 and block.dtype == np.float64 else block.scaled(1 / scale, np.float64)
    )


def uncentred(centers: Array, scaling: Scaling | None) -> Array:
    """The centres in the coordinates of ``read_sparse``."""
    return centers + scaling.origin / scaling.scale if scaling else centers


def _parts(rows: SparseRows) -> tuple[Array, Array, Array]:
    own = rows.matrix
    return frozen(own.indptr, np.int64), frozen(own.indices, np.int32), frozen(own.data)


@kernel
def _two_nearest(
    starts: Array, places: Array, values: Array, columns: Array, norms: Array
) -> tuple[Array, Array, Array, Array]:
    n_rows, squares = len(starts) - 1, np.empty(len(norms))
    first, second = np.zeros(n_rows, np.int64), np.zeros(n_rows, np.int64)
    least, next_least = np.empty(n_rows), np.empty(n_rows)
    for row in range(n_rows):
        own = 0.0
        for cluster in range(len(norms)):
            squares[cluster] = norms[cluster]
        for entry in range(starts[row], starts[row + 1]):
            column, slope = np.uintp(places[entry]), -2 * values[entry]
            own += values[entry] ** 2
            for cluster in range(len(norms)):
                squares[cluster] += slope * columns[column, cluster]
        low = high = np.inf
        for cluster in range(len(norms)):
            if squares[cluster] < low:
                second[row], high, first[row], low = first[row], low, cluster, squares[cluster]
            elif squares[cluster] < high:
                second[row], high = cluster, squares[cluster]
        least[row], next_least[row] = max(low + own, 0), max(high + own, 0)
    return first, second, least, next_least


@kernel
def _moments(
    starts: Array, places: Array, values: Array, labels: Array, weights: Array, c: int, d: int
) -> Array:
    moments = np.zeros((c, d))
    for row in range(len(labels)):
        for entry in range(starts[row], starts[row + 1]):
            moments[labels[row], places[entry]] += weights[row] * values[entry]
    return moments
