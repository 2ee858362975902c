"""Inputs that can give the dissimilarity of any pair: vectors, objects, or a square matrix."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import dask.array as da
import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

from evdist.blocks import Blocks, cut, unmasked
from evdist.blocks.visibility import guarded
from evdist.compiled.jit import Array
from evdist.intake import Table, read_rows, read_table
from evdist.pairwise.values import checked, refuse_new_similarities, require_distances

Measure = Callable[[Array], Array]

# Not scipy's seuclidean and mahalanobis, which would estimate their scales from each block.
_SCIPY_METRICS = (
    *("braycurtis", "canberra", "chebyshev", "cityblock", "correlation", "cosine", "dice"),
    *("euclidean", "hamming", "jaccard", "jensenshannon", "sqeuclidean"),
)
METRICS = {
    **{name: partial(cdist, metric=name) for name in _SCIPY_METRICS},
    "manhattan": partial(cdist, metric="cityblock"),
    "haversine": haversine_distances,
}
# Those in which a column counts by its units.
BY_UNITS = (
    *("braycurtis", "chebyshev", "cityblock", "correlation", "cosine", "euclidean", "manhattan"),
    "sqeuclidean",
)


@dataclass(frozen=True, eq=False, repr=False)
class Matrix(Table):
    """Dissimilarities, with the container that they were ``given`` in."""

    given: Any

    def with_columns(self, n_fitted: int) -> Self:
        if self.n_columns != n_fitted:
            raise ValueError(
                f"Under metric='precomputed', X needs a column for each of the {n_fitted} fitted "
                f"objects, but has {self.n_columns} features."
            )
        return self


@dataclass(frozen=True)
class Measured:
    """Vectors with a named metric, or any objects with a function of two of them."""

    table: Table
    metric: str | Callable[[Any, Any], float]

    def sample(self, positions: Array) -> tuple[Array, Array]:
        """These objects in the form that ``against`` takes, and their dissimilarities."""
        objects = self._values().take(positions).compute()
        # A user's function may be slow, so it runs where their data does.
        remote = callable(self.metric) and self.table.values.lazy
        blocks = replace(Blocks.from_memory(objects, cut(len(objects), 256)), lazy=remote)
        return objects, blocks.map(partial(_measure, self.metric, objects)).compute()

    def against(self, others: Any) -> tuple[Blocks, Measure]:
        """Blocks, and a function that turns rows of them into dissimilarities to ``others``."""
        return self._values(), partial(_measure, self.metric, others)

    def _values(self) -> Blocks:
        if callable(self.metric):
            return self.table.values
        if self.metric != "haversine":
            return self.table.finite()
        if self.table.n_columns != 2:
            raise ValueError(
                f"metric='haversine' takes latitude and longitude, but X has "
                f"{self.table.n_columns} column(s)."
            )
        columns = [self.table.describe_column(position) for position in range(2)]
        return self.table.finite().map(partial(_radians, columns))


@dataclass(frozen=True)
class Precomputed:
    """A matrix with a column for each fitted object. Its methods are those of ``Measured``."""

    table: Matrix

    def sample(self, positions: Array) -> tuple[Array, Array]:
        between = self._columns_of(positions).take(positions).compute()
        require_distances(between.diagonal(), between)
        return positions, between

    def against(self, others: Array) -> tuple[Blocks, Measure]:
        found = self._columns_of(others)
        if found.known_lengths is not None:
            found = found.map(partial(refuse_new_similarities, others), found.positions())
        return found, np.asarray

    def _columns_of(self, others: Array) -> Blocks:
        if self.table.names is not None or not self.table.values.lazy:
            pick = partial(_columns, others, [0])
            return self.table.values.map(pick, width=len(others))
        # Whole rows of a large matrix would not fit in memory, so columns are picked by chunk.
        matrix = self.table.given
        if not isinstance(matrix, da.Array):
            matrix = da.from_array(matrix, matrix.chunks, name=False)
        matrix = guarded(matrix)
        edges = np.cumsum([0, *matrix.chunks[1]])
        chunks = self.table.values.lengths, tuple(np.diff(np.searchsorted(others, edges)).tolist())
        picked = matrix.map_blocks(partial(_columns, others, edges), chunks=chunks, meta=np.eye(0))
        return Blocks.from_dask(picked)


def dissimilarities_of(table: Table, metric: Any) -> Measured | Precomputed:
    return Precomputed(table) if isinstance(table, Matrix) else Measured(table, metric)


def read_matrix(X: Any) -> Matrix:
    if scipy.sparse.issparse(X):
        raise TypeError(
            "Under metric='precomputed' this method needs every distance, and X is sparse. EVCLUS "
            "takes some pairs only."
        )
    if isinstance(X, np.ndarray) and X.ndim == 1:
        raise ValueError(
            "Under metric='precomputed', X must be a matrix. Reshape your data: scipy's squareform "
            "makes one of what pdist gives."
        )
    return X if isinstance(X, Matrix) else Matrix(**vars(read_table(X)), given=X)


def read_objects(X: Any) -> Table:
    """Take objects as they are: the items of a sequence, or the rows of a table."""
    if isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.ndim > 2):
        X = np.fromiter(X, object, len(X))
    source = read_rows(X, "X")
    values = source.blocks.map(partial(_as_array, row_shape=source.row_shape))
    return Table(values, np.dtype(object), source.index, source.names if source.row_shape else None)


def _radians(columns: list[str], block: Array) -> Array:
    beyond = np.abs(block) > np.array([np.pi / 2, 2 * np.pi]) + 1e-6
    if beyond.any():
        row, column = np.argwhere(beyond)[0]
        raise ValueError(
            f"metric='haversine' takes latitude and then longitude, in radians, but "
            f"{columns[column]} holds {block[row, column]:g}. Put the latitude first, and convert "
            "any degrees with np.radians(X)."
        )
    return block


def _as_array(block: Any, row_shape: tuple[int, ...]) -> Array:
    return np.asarray(block).reshape(len(block), *row_shape)


def _columns(wanted: Array, edges: Any, block: Array, block_id: Any = (0, 0)) -> Array:
    first = edges[block_id[1]]
    own = wanted[(first <= wanted) & (wanted < first + block.shape[1])]
    return checked(unmasked(block), "in X")[:, own - first].astype(np.float64)


def _measure(metric: Any, others: Any, block: Array) -> Array:
    if callable(metric):
        values = (float(metric(one, other)) for one in block for other in others)
        found = np.fromiter(values, np.float64, len(block) * len(others))
        return checked(found.reshape(len(block), len(others)), "that metric returned")
    found = METRICS[metric](np.asarray(block, np.float64), np.asarray(others, np.float64))
    if np.isnan(found.max()):
        raise ValueError(
            f"metric={metric!r} gives NaN for some rows of X: it is undefined for them, as the "
            "cosine is for a row of zeros."
        )
    return found
