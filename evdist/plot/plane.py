"""The plane in which objects are drawn, and the part of it that is in view."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from evdist.blocks import Blocks, RowIndex, draw_sample
from evdist.compiled.jit import Array
from evdist.intake import read_table

SAMPLE_ROWS, SAMPLE_VALUES = 20_000, 2**21
# The view ends this many times the span of the central 99% of the objects beyond those. Where
# objects are many, so are outliers, and the view need not reach as far to show some.
FENCE, FENCE_OF_MANY = 2.0, 0.5
MARGIN = 0.04


class Plane(NamedTuple):
    """Blocks of (x, y), the axes' titles, and the view as [[left, right], [bottom, top]]."""

    points: Blocks
    titles: tuple[str, str]
    limits: Array
    row_index: RowIndex


def read_plane(X: Any, limits: Any = None, margin: float = MARGIN) -> Plane:
    """Two columns as they are, one against the row number, and more by a sample's PCA."""
    limits = None if limits is None else read_limits(limits)
    table = read_table(X).measured()
    values = table.finite()
    if not values.n_rows:
        raise ValueError("X has no rows, so there is nothing to draw.")
    size = int(np.clip(SAMPLE_VALUES // table.n_columns, 500, SAMPLE_ROWS))
    sample = draw_sample(values, None, size, seed=0)
    names = [*map(str, table.names or (f"x{k}" for k in range(table.n_columns)))]
    if table.n_columns == 1:
        points = values.map(_beside_row_numbers, values.positions(), width=2)
        some, titles = _beside_row_numbers(sample.values, sample.positions), (names[0], "Row")
    else:
        place, titles = _as_floats, (names[0], names[1])
        if table.n_columns > 2:
            place, titles = _principal(_as_floats(sample.values))
        points, some = values.map(place, width=2), place(sample.values)
    return Plane(
        points, titles, _view(points, some, margin) if limits is None else limits, table.index
    )


def read_limits(limits: Any) -> Array:
    try:
        given = np.array(limits, float)
    except (TypeError, ValueError):
        given = np.empty(0)
    if given.shape != (2, 2) or not np.isfinite(given).all() or (np.diff(given) <= 0).any():
        raise ValueError(f"limits must be ((left, right), (bottom, top)), rising; got {limits!r}.")
    return given


def _as_floats(block: Array) -> Array:
    return np.asarray(block, float)


def _beside_row_numbers(block: Array, rows: Any) -> Array:
    return np.column_stack([block, rows]).astype(float)


def _principal(sample: Array) -> tuple[Any, tuple[str, str]]:
    from sklearn.utils.extmath import randomized_svd  # workers have no use for scikit-learn

    center = sample.mean(axis=0)
    centered = np.vstack([sample - center, np.zeros_like(center)])  # two rows at least
    _, lengths, directions = randomized_svd(centered, 2, n_iter=7, random_state=0)
    directions *= np.sign(directions[[0, 1], abs(directions).argmax(axis=1)])[:, None]
    shares = lengths**2 / (np.square(centered).sum() or 1)
    first, second = (f"Component {k + 1} ({shares[k]:.0%} of the variance)" for k in range(2))
    return partial(_project, center, directions), (first, second)


def _project(center: Array, directions: Array, block: Array) -> Array:
    # Not a matrix product, for which BLAS would start threads beside Dask's.
    return np.einsum("ij,kj->ik", block - center, directions)


def _view(points: Blocks, sample: Array, margin: float) -> Array:
    """Every object, but for those so far out that they would squeeze the rest into a dot."""
    least, most = points.reduce(_ends, merge=lambda parts: _ends(np.vstack(parts)))
    low, high = np.quantile(sample, [0.005, 0.995], axis=0)
    fence = FENCE if points.n_rows <= SAMPLE_ROWS else FENCE_OF_MANY
    reach = np.where(high > low, fence * (high - low), np.inf)
    least, most = np.maximum(least, low - reach), np.minimum(most, high + reach)
    spare = np.where(most > least, margin * (most - least), np.maximum(abs(most) * 1e-3, 0.5))
    return np.column_stack([least - spare, most + spare])


def _ends(points: Array) -> Array:
    """The least and the greatest of each coordinate, as two points."""
    return np.array([[own.min(), own.max()] for own in points.T]).T
