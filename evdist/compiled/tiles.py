"""Tiles: a few objects, transposed so that a pack holds one quantity for several of them.

A tile is a flat array from ``aligned_zeros``, with its row ``k`` at ``k * TILE``.
"""

from typing import Any

import numpy as np

from evdist.compiled.jit import Array, inlined, inlined_loop
from evdist.compiled.packs import (
    WIDE_PACKS,
    lane_sum,
    lanes,
    load,
    load_columns,
    load_wide,
    maximum,
    minimum,
    prefetch,
    splat,
    store,
)

TILE = 128
# A product takes this many rows of a tile at a time, so that they stay in the first-level cache.
DEPTH = 64


@inlined_loop
def read_row(row: Array, origin: Array, inverse_scale: Any, reach: Any, out: Array) -> None:
    """(x − origin) · inverse_scale, clipped to ±reach. Any padding of ``out`` is left as it is."""
    for column in range(len(row)):
        out[column] = max(min((row[column] - origin[column]) * inverse_scale, reach), -reach)


@inlined
def read_tile(
    block: Array, first: int, origin: Array, inverse_scale: Any, limit: Any, tile: Array
) -> None:
    """Transpose (x − origin) · inverse_scale, clipped to ±limit, for the rows from ``first`` on.

    ``origin`` and the tile's rows are padded to a multiple of four; the padding holds no data.
    """
    n_columns = block.shape[1]
    rows = block[first:].ravel()
    if len(rows) < TILE * n_columns + 3:  # columns are read in fours, past a row's end
        padded = np.zeros(TILE * n_columns + 3, block.dtype)
        for position in range(len(rows)):
            padded[position] = rows[position]
        rows = padded
    reach = splat(tile, limit)
    for t in range(0, TILE, lanes(tile)):
        for column in range(0, n_columns, 4):
            packs = load_columns(rows, t * n_columns + column, n_columns)
            for part in range(4):
                x = (packs[part] - origin[column + part]) * inverse_scale
                store(tile, (column + part) * TILE + t, maximum(minimum(x, reach), 0 - reach))


@inlined
def squared_distances(block: Array, first: int, tile: Array, centers: Array, out: Array) -> None:
    """Fill a row of ``out`` for each centre. ``block`` and ``first`` serve only to prefetch."""
    step = lanes(tile)
    # This loop is bound by arithmetic, so the next tile can arrive from memory meanwhile.
    ahead, advance = (first + TILE) * block.shape[1], min(step, 4 * step // len(centers) + 1)
    for t in range(0, TILE, 4 * step):
        for cluster in range(centers.shape[0]):
            s0 = s1 = s2 = s3 = splat(tile, 0)
            for column in range(centers.shape[1]):
                prefetch(block, ahead)
                ahead += advance
                v = splat(tile, centers[cluster, column])
                at = column * TILE + t
                d0, d1 = load(tile, at) - v, load(tile, at + step) - v
                d2, d3 = load(tile, at + 2 * step) - v, load(tile, at + 3 * step) - v
                s0, s1, s2, s3 = s0 + d0 * d0, s1 + d1 * d1, s2 + d2 * d2, s3 + d3 * d3
            at = cluster * TILE + t
            store(out, at, s0)
            store(out, at + step, s1)
            store(out, at + 2 * step, s2)
            store(out, at + 3 * step, s3)


@inlined
def add_moments(pulls: Array, tile: Array, moments: Array) -> None:
    """moments += pulls @ tile.T, four columns at a time: both are padded to allow it."""
    for cluster in range(moments.shape[0]):
        for column in range(0, moments.shape[1], 4):
            s0 = s1 = s2 = s3 = splat(tile, 0)
            for t in range(0, TILE, lanes(tile)):
                pull, at = load(pulls, cluster * TILE + t), column * TILE + t
                s0, s1 = s0 + pull * load(tile, at), s1 + pull * load(tile, at + TILE)
                s2 = s2 + pull * load(tile, at + 2 * TILE)
                s3 = s3 + pull * load(tile, at + 3 * TILE)
            for part, total in enumerate((s0, s1, s2, s3)):
                moments[cluster, column + part] += lane_sum(total)


@inlined_loop
def add_product(
    left: Array, depth: int, right: Array, width: int, out: Array, coming: Array, ahead: int
) -> None:
    """out += left[:, :depth] @ right, where ``right`` and ``out`` are flat, with rows of ``width``.

    ``left`` has a multiple of four rows, and ``width`` is a multiple of two packs. Meanwhile as
    many values as ``right`` holds are fetched from ``coming``, from the position ``ahead`` on.
    """
    step = WIDE_PACKS * lanes(right)
    advance = min(lanes(right), 4 * step // len(left) + 1)
    for at in range(0, width, step):
        for start in range(0, depth, DEPTH):
            for row in range(0, len(left), 4):
                a, b, c, d = left[row], left[row + 1], left[row + 2], left[row + 3]
                to = row * width + at
                s0, s1 = load_wide(out, to), load_wide(out, to + width)
                s2, s3 = load_wide(out, to + 2 * width), load_wide(out, to + 3 * width)
                for k in range(start, min(start + DEPTH, depth)):
                    prefetch(coming, ahead)
                    ahead += advance
                    x, j = load_wide(right, k * width + at), np.uintp(k)
                    s0, s1, s2, s3 = s0 + x * a[j], s1 + x * b[j], s2 + x * c[j], s3 + x * d[j]
                store(out, to, s0)
                store(out, to + width, s1)
                store(out, to + 2 * width, s2)
                store(out, to + 3 * width, s3)


@inlined_loop
def expanded_distances(block: Array, first: int, tile: Array, terms: Array, out: Array) -> None:
    """``squared_distances`` as ‖x‖² + ‖v‖² − 2 x·v: a matrix product, but one that cancels.

    ``terms`` has a row (−2 v, ‖v‖²) for each centre, and is padded to a multiple of four rows.
    """
    step, n_columns = lanes(tile), block.shape[1]
    for t in range(0, TILE, 4 * step):
        s0 = s1 = s2 = s3 = splat(tile, 0)
        for at in range(t, n_columns * TILE, TILE):
            x0, x1 = load(tile, at), load(tile, at + step)
            x2, x3 = load(tile, at + 2 * step), load(tile, at + 3 * step)
            s0, s1, s2, s3 = s0 + x0 * x0, s1 + x1 * x1, s2 + x2 * x2, s3 + x3 * x3
        for row in range(len(terms)):
            norm, at = splat(tile, terms[row, n_columns]), row * TILE + t
            store(out, at, s0 + norm)
            store(out, at + step, s1 + norm)
            store(out, at + 2 * step, s2 + norm)
            store(out, at + 3 * step, s3 + norm)
    add_product(terms, n_columns, tile, TILE, out, block, (first + TILE) * n_columns)
