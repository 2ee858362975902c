"""The place of an object that was not laid out, from those of its nearest nodes."""

import numpy as np

from evdist.blocks import Blocks
from evdist.blocks.few import look_up_rows
from evdist.compiled.jit import Array, frozen, inlined_loop, kernel
from evdist.maps.weights import neighbor_weights
from evdist.neighbors.edges import is_fitted_object

# Steps from the best neighbour to the point where the pulls balance. Each about halves the way.
PLACING_STEPS = 4


def place(coordinates: Blocks, lengths: Blocks, ids: Blocks) -> Blocks:
    """For objects with these lists of nodes. One that lists none gets NaN."""
    return lengths.map(_place_block, *look_up_rows(coordinates, ids), ids, width=coordinates.width)


def _place_block(lengths: Array, table: Array, places: Array, ids: Array) -> Array:
    lengths = np.where(ids < 0, np.inf, lengths)
    weights = neighbor_weights(lengths)
    weights[is_fitted_object(lengths), 1:] = 0  # so that a fitted object keeps its place
    return _balance_pulls(frozen(weights, np.float32), frozen(table.take(places, axis=0)))


@kernel
def _balance_pulls(weights: Array, neighbors: Array) -> Array:
    """From the neighbour that has most of the others around it, go to where their pulls balance.

    Their plain mean would put an object in the empty space between two groups.
    """
    n_rows, n_listed, width = neighbors.shape
    found, pulls = np.full((n_rows, width), np.nan, np.float32), np.empty(n_listed, np.float32)
    point = np.empty(width, np.float32)
    for row in range(n_rows):
        best, most = -1, np.float32(0)
        for candidate in range(n_listed):
            for axis in range(width):
                point[axis] = neighbors[row, candidate, axis]
            total = _weigh_pulls(weights, neighbors, row, point, pulls)
            if total > most and weights[row, candidate] > 0:
                best, most = candidate, total
        if best < 0:
            continue
        for axis in range(width):
            point[axis] = neighbors[row, best, axis]
        for _ in range(PLACING_STEPS):
            total = _weigh_pulls(weights, neighbors, row, point, pulls)
            for axis in range(width):
                shift = np.float32(0)
                for other in range(n_listed):
                    shift += pulls[other] * (neighbors[row, other, axis] - point[axis])
                point[axis] += shift / total
        for axis in range(width):
            found[row, axis] = point[axis]
    return found


@inlined_loop
def _weigh_pulls(
    weights: Array, neighbors: Array, row: int, point: Array, pulls: Array
) -> np.float32:
    """Fill ``pulls`` with each neighbour's w / (1 + d²) at a point, and give their sum."""
    total = np.float32(0)
    for other in range(len(pulls)):
        squares = np.float32(1)
        for axis in range(len(point)):
            gap = neighbors[row, other, axis] - point[axis]
            squares += gap * gap
        pulls[other] = weights[row, other] / squares
        total += pulls[other]
    return total
