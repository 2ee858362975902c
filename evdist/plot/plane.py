"""The plane in which objects are drawn, and the part of it that is in view."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from evdist.belief import MassRows
from evdist.blocks import Blocks, RowIndex, Sample, computed, draw_sample, some_rows
from evdist.compiled.jit import Array
from evdist.intake import Table, read_table
from evdist.intake.adapters.xarray_cube import on_cube
from evdist.plot import raster

SAMPLE_ROWS, SAMPLE_VALUES = 20_000, 2**21
# The view ends this many times the span of the central 99% of the objects beyond those. Where
# objects are many, so are outliers, and the view need not reach as far to show some.
FENCE, FENCE_OF_MANY = 2.0, 0.5
MARGIN = 0.04
# Two principal components hide the clusters if they hold less than this share of the variance, and
# less than this share of the objects have the label of their nearest neighbour in the plane.
LEAST_VARIANCE, LEAST_AGREEMENT = 0.5, 0.75
# Fewer objects can be told apart in any plane, and have few neighbours to make a map of.
LEAST_MAPPED = 100
# The map that stands in for such a plane lays out so many objects, in seconds, and places the rest.
MAPPED_ROWS = 50_000
# Placing an object takes a search. A pixel shows one object, and so many fill a picture.
PLACED_ROWS = 250_000


class Plane(NamedTuple):
    """Blocks of (x, y), the axes' titles, and the view as [[left, right], [bottom, top]].

    A projection also has the share of the ``variance`` that it keeps, and a ``sample`` of points.
    """

    points: Blocks
    titles: tuple[str, str]
    limits: Array
    row_index: RowIndex
    variance: float = 1.0
    sample: Sample | None = None


def place_objects(
    rows: MassRows, X: Any, read: Callable[[Any, Any], Plane], limits: Any
) -> tuple[MassRows, Plane]:
    """The masses and the plane ``read(X, limits)``, in matching blocks."""
    plane = read(on_cube(X, rows.cube), limits)
    rows = rows.paired_with(plane.points, plane.row_index, "The partition")
    # Points in memory go to the cluster block by block, not inside one large graph.
    return rows, plane._replace(points=plane.points.upload()) if rows.lazy else plane


def read_plane(X: Any, limits: Any = None, margin: float = MARGIN) -> Plane:
    """Two columns as they are, one against the row number, and more by a sample's PCA."""
    limits = None if limits is None else read_limits(limits)
    table = read_table(X).measured()
    values = table.finite()
    _require_rows(table, "X")
    size = int(np.clip(SAMPLE_VALUES // table.n_columns, 500, SAMPLE_ROWS))
    sample = draw_sample(values, None, size, seed=0)
    names = [*map(str, table.names or (f"x{k}" for k in range(table.n_columns)))]
    variance = 1.0
    if table.n_columns == 1:
        points = values.map(_beside_row_numbers, values.positions(), width=2)
        some, titles = _beside_row_numbers(sample.values, sample.positions), (names[0], "Row")
    else:
        place, titles = _as_floats, (names[0], names[1])
        if table.n_columns > 2:
            place, titles, variance = _principal(_as_floats(sample.values))
        points, some = values.map(place, width=2), place(sample.values)
    limits = _view(points, some, margin) if limits is None else limits
    return Plane(points, titles, limits, table.index, variance, sample._replace(values=some))


def read_map(coordinates: Any, limits: Any) -> Plane:
    """Two columns as they are. A row that is not finite is NaN, and so never in view."""
    limits = None if limits is None else read_limits(limits)
    table = read_table(coordinates, "coordinates")
    if table.n_columns != 2:
        raise ValueError(
            f"coordinates must have two columns, but has {table.n_columns:,}. "
            "NeighborMap().fit_transform(X) makes them."
        )
    _require_rows(table := table.measured(), "coordinates")
    points = table.values.map(_finite_or_nan)
    if limits is None:
        some = draw_sample(points, None, SAMPLE_ROWS, seed=0).values
        if not len(some := some[~np.isnan(some[:, 0])]):
            raise ValueError("The coordinates are missing, so there is nothing to draw.")
        limits = _view(points, some, MARGIN)
    return Plane(points, ("", ""), limits, table.index)


def map_neighbors(X: Any, limits: Any) -> Plane:
    """The plane of a new ``NeighborMap``, which is the same at each call."""
    from evdist.maps import NeighborMap  # which loads the neighbour search

    table = read_table(X).measured()
    model = NeighborMap(sample_size=MAPPED_ROWS, random_state=0)
    found = read_table(model.fit_transform(table.as_input())).measured()
    # Drawing reads the points several times, and placing them is slow.
    return read_map(replace(found, values=computed(found.values)), limits)


def thin_out(rows: MassRows, X: Any) -> tuple[MassRows, Any]:
    """The masses and the values of up to ``PLACED_ROWS`` objects, drawn evenly."""
    if rows.n_rows <= PLACED_ROWS:
        return rows, X
    take = partial(Blocks.take, rows=some_rows(rows.n_rows, PLACED_ROWS))
    table = read_table(on_cube(X, rows.cube)).measured()
    some = replace(table, values=computed(take(table.values)), index=table.index.select(take))
    return rows.select(take), some.as_input()


def hides_clusters(plane: Plane, rows: MassRows) -> bool:
    """Whether the plane is a projection in which the clusters lie on top of each other."""
    if plane.variance >= LEAST_VARIANCE or not plane.sample or rows.n_rows < LEAST_MAPPED:
        return False
    points, _, positions = plane.sample
    labels = raster.codes_of(rows.take(positions)).compute() // 3
    nearest = KDTree(points).query(points, [2])[1][:, 0]
    return bool(np.mean(labels == labels[nearest]) < LEAST_AGREEMENT)


def read_limits(limits: Any) -> Array:
    try:
        given = np.array(limits, float)
    except (TypeError, ValueError):
        given = np.empty(0)
    if given.shape != (2, 2) or not np.isfinite(given).all() or (np.diff(given) <= 0).any():
        raise ValueError(f"limits must be ((left, right), (bottom, top)), rising; got {limits!r}.")
    return given


def _require_rows(table: Table, name: str) -> None:
    if not table.values.n_rows:
        raise ValueError(f"{name} has no rows, so there is nothing to draw.")


def _finite_or_nan(block: Array) -> Array:
    x, y = block.T
    return np.where((np.isfinite(x) & np.isfinite(y))[:, None], _as_floats(block), np.nan)


def _as_floats(block: Array) -> Array:
    return np.asarray(block, float)


def _beside_row_numbers(block: Array, rows: Any) -> Array:
    return np.column_stack([block, rows]).astype(float)


def _principal(sample: Array) -> tuple[Any, tuple[str, str], float]:
    from sklearn.utils.extmath import randomized_svd  # workers have no use for scikit-learn

    center = sample.mean(axis=0)
    centered = np.vstack([sample - center, np.zeros_like(center)])  # two rows at least
    _, lengths, directions = randomized_svd(centered, 2, n_iter=7, random_state=0)
    directions *= np.sign(directions[[0, 1], abs(directions).argmax(axis=1)])[:, None]
    shares = lengths**2 / (np.square(centered).sum() or 1)
    first, second = (f"Component {k + 1} ({shares[k]:.0%} of the variance)" for k in range(2))
    return partial(_project, center, directions), (first, second), float(shares.sum()) or 1.0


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
    """The least and the greatest of each coordinate, as two points. NaN does not count."""
    return np.array([[np.fmin.reduce(own), np.fmax.reduce(own)] for own in points.T]).T
