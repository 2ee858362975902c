"""Where a report's rows lie on its map: at given coordinates, or on a ``NeighborMap``."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from evdist.belief import MassRows
from evdist.blocks import Blocks, RowIndex
from evdist.blocks.sparse import SparseRows
from evdist.communities.clusterer import WalkClusterer
from evdist.compiled.jit import Array
from evdist.intake import read_rows, read_table
from evdist.intake.adapters import dask_frame
from evdist.intake.adapters.xarray_cube import on_cube
from evdist.intake.alignment import paired_lengths
from evdist.intake.kinds import read_frames
from evdist.intake.source import is_sparse
from evdist.intake.sparse import read_sparse_rows
from evdist.intake.vectors import collapsed, vectors_in
from evdist.maps import NeighborMap
from evdist.neighbors.nodes import METRIC
from evdist.preprocessing.wrappers import estimator_of, prepared

#: Gives the coordinates of the rows at some sorted positions.
Placement = Callable[[Array], Array]


def choose_placement(
    model: Any, table: Any, X: Any, coordinates: Any, rows: MassRows, random_state: Any
) -> Placement:
    """Check what the map will be made of, and leave the work for later."""
    if coordinates is not None:
        if X is not None:
            raise ValueError("Give coordinates or X, not both: X only serves to find coordinates.")
        given = read_table(on_cube(coordinates, rows.cube), "coordinates")
        if given.n_columns != 2:
            raise ValueError(f"coordinates must have 2 columns, but has {given.n_columns}.")
        return partial(_take_rows, _paired(given.values, given.index, rows, "coordinates"))
    estimator = estimator_of(model)
    if X is None and has_graph(estimator):
        return partial(_map_graph, estimator, random_state)
    if callable(getattr(estimator, "metric", None)):
        raise ValueError("A map cannot be made with a metric that is a function. Give coordinates.")
    X = _find_objects(model, table) if X is None else on_cube(X, rows.cube)
    if is_sparse(X):
        blocks = read_sparse_rows(X)
        index = RowIndex.of_positions(blocks)
    else:
        source = read_rows(X, "X")
        blocks, index = source.blocks, source.index
    blocks = _paired(blocks, index, rows, "X")
    return partial(_map_sample, model, blocks, getattr(X, "ndim", 2) == 1, random_state)


def has_graph(estimator: Any) -> bool:
    """Whether a map can take this fitted model's neighbours, and needs no objects."""
    return isinstance(estimator, WalkClusterer)


def map_like(estimator: Any, random_state: Any, verbose: Any = "auto") -> NeighborMap:
    """An unfitted map that measures distances and treats holes as this estimator does."""
    metric = getattr(estimator, "metric", None)
    found = NeighborMap(random_state=random_state, verbose=verbose)
    return found.set_params(
        metric=metric if metric in METRIC else "euclidean",
        missing=getattr(estimator, "missing", "raise"),
    )


def scale_to_page(coordinates: Array) -> tuple[list[float | None], list[float | None]]:
    """x and y, centred, with a span of about 1 and few digits. A row with no place has None."""
    found = np.array(coordinates, float)
    placed = np.isfinite(found).all(axis=1)
    if placed.any():
        low, high = np.quantile(found[placed], [0.01, 0.99], axis=0)
        found = ((found - (low + high) / 2) / ((high - low).max() or 1)).round(4)
    x, y = np.where(placed, found.T, np.array(None)).tolist()
    return x, y


def _paired(blocks: Blocks, index: RowIndex, rows: MassRows, name: str) -> Blocks:
    lengths, _ = paired_lengths(index, rows.index, name, "the partition")
    return replace(blocks, known_lengths=lengths)


def _take_rows(blocks: Blocks, positions: Array) -> Any:
    return blocks.take(positions).compute()


def _map_graph(estimator: Any, random_state: Any, positions: Array) -> Array:
    places = NeighborMap(random_state=random_state, verbose=estimator.verbose).fit_transform(
        estimator
    )
    return _take_rows(read_table(places).values.measured(), positions)


def _map_sample(
    model: Any, objects: Blocks, is_series: bool, random_state: Any, positions: Array
) -> Array:
    """A map of only the page's rows, whose cost does not grow with the table."""
    if len(positions) == 1:  # a lone row has no neighbour to be placed by
        return np.zeros((1, 2))
    estimator = estimator_of(model)
    layout = map_like(estimator, random_state, getattr(estimator, "verbose", "auto"))
    objects = objects.take(positions)
    if layout.metric == "precomputed":
        objects = objects.map(partial(np.take, indices=positions, axis=1))
    sample = objects.compute()
    if isinstance(sample, SparseRows):
        sample = sample.matrix
    elif is_series and sample.ndim == 2:
        sample = sample.iloc[:, 0]
    return np.asarray(layout.fit_transform(prepared(model, sample)))


def _find_objects(model: Any, table: Any) -> Any:
    """The part of the table that the model was fitted on."""
    source, width = read_rows(table, "table"), getattr(model, "n_features_in_", None)
    fitted = list(getattr(model, "feature_names_in_", ()))
    own = {str(name): name for name in source.names or ()}
    found = next((names for names in (fitted, collapsed(fitted)) if set(names) <= set(own)), [])
    if not fitted:
        if source.row_shape == (width,) and all(name.isdecimal() for name in own):
            return table
        vectors = vectors_in(source.for_vectors())
        found = [list(own)[at] for at, kind in vectors.items() if width in (None, kind.width)]
    if not found or (len(found) > 1 and not fitted):
        raise ValueError(
            "The map needs the objects that were clustered, and table does not have their columns. "
            "Pass what the model was fitted on as X, or a map of your own as coordinates."
        )
    if found == list(own):
        return table
    frame = table if dask_frame.accepts(table) else read_frames(table).blocks.compute()
    return frame[[own[name] for name in found]]
