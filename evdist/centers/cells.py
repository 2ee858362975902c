"""Kernels on the rows of each cell: sorting them, summing them, and splitting them in two."""

from typing import Any

import numpy as np

from evdist.blocks import uniform_at
from evdist.centers.shortlists import squared_distance
from evdist.compiled.jit import Array, frozen, inlined_loop, kernel
from evdist.compiled.packs import aligned_zeros, on_cache_lines, prefetch
from evdist.compiled.tiles import read_row

# A cell's split is judged on at most this many of its rows, after this many steps of 2-means.
SPLIT_ROWS, SPLIT_STEPS = 512, 3
# A row with this many times its cell's mean squared distance may belong to a small, distant group.
FAR_OUT = 4


def padded(centers: Array, dtype: Any) -> Array:
    """With columns of zeros, up to the pairs of packs that ``squared_distance`` reads."""
    n_columns, step = centers.shape[1], 128 // np.dtype(dtype).itemsize
    values = on_cache_lines((len(centers), n_columns + -n_columns % step), dtype)
    values[:, :n_columns] = centers
    return frozen(values)


@kernel
def sorted_by_cell(cells: Array, count: int) -> tuple[Array, Array]:
    """``starts`` and ``order``, such that cell k has the rows order[starts[k]:starts[k + 1]]."""
    starts, order = np.zeros(count + 2, np.intp), np.empty(len(cells), np.intp)
    for cell in cells:
        starts[cell + 2] += 1
    for cell in range(count):
        starts[cell + 2] += starts[cell + 1]
    for row, cell in enumerate(cells):
        order[starts[cell + 1]] = row
        starts[cell + 1] += 1
    return starts[:-1], order


@kernel
def add_rows(
    block: Array,
    origin: Array,
    inverse_scale: Any,
    reach: Any,
    cells: Array,
    weights: Array,
    moments: Array,
    low: int,
    high: int,
) -> None:
    """Add w x to each row's cell, if that is from ``low`` to before ``high``."""
    for row in range(len(block)):
        if low <= cells[row] < high and weights[row]:
            x, to, weight = block[row], moments[cells[row]], weights[row]
            for column in range(len(x)):
                scaled = (x[column] - origin[column]) * inverse_scale
                to[column] += weight * max(min(scaled, reach), -reach)


@kernel
def pair_squares(centers: Array, firsts: Array, seconds: Array) -> Array:
    """The squared distances between some pairs of ``padded`` centres."""
    squares = np.empty(len(firsts))
    for k in range(len(firsts)):
        squares[k] = squared_distance(centers[firsts[k]], centers, seconds[k])
    return squares


@kernel
def squares_from(
    block: Array, origin: Array, inverse_scale: Any, reach: Any, point: Array
) -> Array:
    """Each row's squared distance from one ``padded`` centre."""
    squares, x = np.empty(len(block)), aligned_zeros(point.shape[1], point)
    for row in range(len(block)):
        read_row(block[row], origin, inverse_scale, reach, x)
        squares[row] = squared_distance(x, point, 0)
    return squares


@inlined_loop
def _two_means_step(
    rows: Array, weights: Array, count: int, ceiling: float, pair: Array, sums: Array
) -> float:
    """Move the two centres in ``pair`` to their means, and return the criterion that is left."""
    criterion, totals = 0.0, (0.0, 0.0)
    for side in range(2):
        for column in range(sums.shape[1]):
            sums[side, column] = 0
    for k in range(count):
        x = rows[k]
        first, second = squared_distance(x, pair, 0), squared_distance(x, pair, 1)
        side, square = int(second < first), min(first, second)
        criterion += weights[k] * min(square, ceiling)
        if square <= ceiling:
            totals = totals[0] + weights[k] * (1 - side), totals[1] + weights[k] * side
            to, center, weight = sums[side], pair[side], weights[k]
            for column in range(len(x)):
                to[column] += weight * (x[column] - center[column])
    for side in range(2):
        for column in range(pair.shape[1] if totals[side] else 0):
            move = sums[side, column] / totals[side]
            pair[side, column] += move
            criterion -= totals[side] * move * move
    return criterion


@kernel
def split_cells(
    values: Array,
    weights: Array,
    starts: Array,
    order: Array,
    centers: Array,
    ceiling: float,
    seed: int,
    errors: Array,
    gains: Array,
    halves: Array,
    low: int,
    high: int,
) -> None:
    """Try 2-means in the cells from ``low`` to before ``high``, around their ``padded`` centres.

    Gives each cell's part of the criterion, what its split would take from that, and the two
    centres. The first cut is across the direction of a row that is drawn as k-means++ would.
    """
    n_columns, width = values.shape[1], centers.shape[1]
    room = aligned_zeros((SPLIT_ROWS + 4) * width, centers).reshape(-1, width)
    rows, pair, sums = room[4:], room[:2], room[2:4]
    shares, squares = np.empty(SPLIT_ROWS, centers.dtype), np.empty(SPLIT_ROWS)
    for cell in range(low, high):
        own, total = order[starts[cell] : starts[cell + 1]], 0.0
        for row in own:
            total += weights[row]
        stride = len(own) // SPLIT_ROWS + 1
        first, count, error, held = int(uniform_at(seed, 2 * cell) * stride), 0, 0.0, 0.0
        for at in range(first, len(own), stride):
            x, to, coming = values[own[at]], rows[count], own[min(at + 4 * stride, len(own) - 1)]
            for column in range(0, n_columns, 16):
                prefetch(values, coming * n_columns + column)
            for column in range(n_columns):
                to[column] = x[column]
            shares[count] = weights[own[at]] / total
            squares[count] = min(squared_distance(to, centers, cell), ceiling)
            error, held = error + shares[count] * squares[count], held + shares[count]
            count += 1
        errors[cell] = gains[cell] = 0
        if not error > 0:
            continue
        drawn, left = 0, uniform_at(seed, 2 * cell + 1) * error - shares[0] * squares[0]
        while left > 0 and drawn < count - 1:
            drawn += 1
            left -= shares[drawn] * squares[drawn]
        # In many dimensions a row as a centre draws only itself, unless it stands apart.
        apart = squares[drawn] >= FAR_OUT * error / held
        for column in range(width):
            center = centers[cell, column]
            away = rows[drawn, column] - center
            pair[0, column] = center if apart else center - away / 16
            pair[1, column] = center + (away if apart else away / 16)
        left = error
        for _ in range(SPLIT_STEPS):
            left = _two_means_step(rows, shares, count, ceiling, pair, sums)
        errors[cell], gains[cell] = error * total / held, (error - left) * total / held
        for side in range(2):
            for column in range(n_columns):
                halves[cell, side, column] = pair[side, column]
