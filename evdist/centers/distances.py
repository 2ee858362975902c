"""Squared Euclidean distances by matrix products, and the units in which those are accurate."""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from evdist.blocks import weighted_quantile
from evdist.blocks.sparse import SparseRows, squared_norms
from evdist.compiled.jit import Array, frozen

# ‖x‖² + ‖v‖² − 2 x·v serves while its rounding is below this share of the distances that matter.
ROUNDING = 1e-5
# The rows from which a scaling is measured. It needs no precision, only to be near the data.
SCALING_ROWS = 1024


class Scaling(NamedTuple):
    """A model reads x as (x − origin) / scale, so that neither units nor offsets matter."""

    origin: Array
    scale: float

    def read(self, block: Array, dtype: Any = np.float64, out: Array | None = None) -> Array:
        """Clipped, so that sums of squares stay finite."""
        number, reach = np.dtype(dtype).type, reach_of(dtype)
        with np.errstate(over="ignore"):
            scaled = np.subtract(block, self.origin.astype(dtype), out, dtype=dtype)
            scaled /= number(self.scale)
        return np.clip(scaled, -reach, reach, out=scaled)


def reach_of(dtype: Any) -> float:
    """The largest coordinate that is read as it is. Its fourth power is still finite."""
    return 1e9 if dtype == np.float32 else 1e75


def units_of(scaling: Scaling | None, n_columns: int, dtype: Any) -> tuple[Array, Any, Any]:
    """The origin, inverse scale and reach with which the kernels read rows of this dtype."""
    number, (origin, scale) = np.dtype(dtype).type, scaling or (np.zeros(n_columns), 1.0)
    return frozen(origin, dtype), number(1 / scale), number(reach_of(dtype))


def scaling_of(rows: Any, all_weights: Array) -> Scaling:
    """Centre on the median, and scale by the median distance from it. Sparse rows stay so."""
    if isinstance(rows, SparseRows):
        away = (lengths := np.sqrt(squared_norms(rows))) > 0
        scale = weighted_quantile(lengths[away], all_weights[away], 0.5) if away.any() else 1.0
        return Scaling(np.zeros(rows.shape[1]), scale)
    few = slice(None, None, len(all_weights) // SCALING_ROWS + 1)
    values, weights = rows[few], all_weights[few] / all_weights[few].sum()
    origin = _medians(np.ascontiguousarray(values.T), weights)
    # Where most of those rows are equal, the others must be seen.
    if (values == origin).all(axis=1).mean() > 0.5:
        values, weights = rows, all_weights / all_weights.sum()
    centred = values - origin
    unit = max(centred.max(), -centred.min()) or 1.0  # dividing by it keeps the squares in range
    centred /= unit
    distances = np.sqrt(squared_norms(centred))
    away = distances > 0
    scale = unit * weighted_quantile(distances[away], weights[away], 0.5) if away.any() else 1.0
    return Scaling(origin, 1 / float(rows.dtype.type(1 / scale)))  # as the kernel multiplies


def _medians(columns: Array, weights: Array) -> Array:
    if np.ptp(weights):
        return np.array([weighted_quantile(column, weights, 0.5) for column in columns])
    return np.sort(columns)[:, (len(weights) - 1) // 2].astype(float)


def squared_distances(rows: Any, centers: Array) -> Array:
    """‖x‖² + ‖v‖² − 2 x·v, of shape (n, c), for dense or sparse rows.

    The terms cancel far from the origin, so the rows must lie around it.
    """
    squares = rows @ (-2 * centers).T
    squares += squared_norms(centers)
    squares += squared_norms(rows)[:, None]
    return np.maximum(squares, 0, out=squares)


def row_terms(rows: Array) -> Array:
    """(x, 1, ‖x‖²). For rows that meet many centres, one product with those of ``center_terms``
    then gives the squared distances, which rounding may leave just below 0.
    """
    return _with_columns(rows, 1, squared_norms(rows))


def center_terms(centers: Array) -> Array:
    """(−2 v, ‖v‖², 1)."""
    return _with_columns(-2 * centers, squared_norms(centers), 1)


def _with_columns(matrix: Array, first: Any, second: Any) -> Array:
    wider = np.empty((len(matrix), matrix.shape[1] + 2), matrix.dtype)
    wider[:, :-2], wider[:, -2], wider[:, -1] = matrix, first, second
    return wider


def squared_gaps(centers: Array) -> Array:
    """The c × c squared distances between centres."""
    return squared_distances(centers, centers)


def expansion_serves(centers: Array, dtype: Any, ceiling: float = np.inf) -> bool:
    """Whether the rounding of ``squared_distances`` is small beside every gap, and the ceiling."""
    # No matrix product here: BLAS's threads would go on spinning on the cores that a pass needs.
    least = pdist(centers, "sqeuclidean").min(initial=min(ceiling, 1))
    return is_precise(dtype, squared_norms(centers).max(), least)


def is_precise(dtype: Any, largest_norm: float, least_square: float) -> bool:
    """The same, from the largest ‖v‖² and the least squared distance that matters."""
    return bool(np.finfo(dtype).eps * largest_norm < ROUNDING * least_square)
