"""8-bit codes: vectors rounded so that their inner products are quick, with a known error.

A vector is scaled to the length ``CODE_LENGTH``, so that no inner product passes 16 bits. Each
column is then shifted by a fixed random *dither* of under half a step, and rounded. That makes the
rounding errors uniform and independent whatever the data, as a random rotation would at far more
cost. An inner product is then off by a sum of such errors: its deviation is about 0.23% of the
product of the two lengths, in any dimension.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from evdist.compiled.byte_products import LARGEST_FACTOR, TILE_OFFSET, TILE_ROWS, store_bytes
from evdist.compiled.jit import Array, frozen, inlined_loop, kernel
from evdist.compiled.packs import (
    PACK_BYTES,
    aligned_zeros,
    lane_max,
    lane_sum,
    load,
    load_columns,
    maximum,
    prefetch,
    splat,
    store,
)
from evdist.compiled.tiles import read_row

# Its square is 2¹⁵ less twenty deviations of a product's error.
CODE_LENGTH = 176
#: An estimate is trusted to this many deviations of its error. To lose a near vector, its error
#: must pass that and also the lead that the vector has.
DEVIATIONS = 4
# Coordinates are clipped to this, so that sums of their squares are finite in float32.
REACH = 1e15
#: The columns of ``Codes.facts``: what one unit of the code stands for, the vector's length, and
#: the product of its code with the dither of the other side.
STEP, LENGTH, DITHERED = range(3)


class Codes(NamedTuple):
    """``values`` has a row of bytes for each vector, padded to whole packs."""

    values: Array
    facts: Array

    @classmethod
    def empty(cls, n_rows: int, n_columns: int) -> "Codes":
        width = n_columns + -n_columns % PACK_BYTES
        return cls(np.empty((n_rows, width), np.uint8), np.empty((n_rows, 3), np.float32))

    def of_rows(self, start: int, stop: int) -> "Codes":
        return Codes(self.values[start:stop], self.facts[start:stop])


def encode_rows(rows: Array, origin: Array, inverse_scale: Any, reach: Any, out: Codes) -> None:
    """The codes of what ``read_row`` gives, for the side of a product that fills tiles."""
    own, other = _dithers(out.values.shape[1])
    units = frozen(origin), inverse_scale, min(reach, origin.dtype.type(REACH))
    _encode(frozen(rows), *units, own, other, 127.0, TILE_OFFSET, *out)


def encode_centers(
    centers: Array, origin: Array | None = None, inverse_scale: Any = 1
) -> tuple[Codes, Array]:
    """The codes for the other side, and the ``shifts`` that ``tile_products`` needs for each."""
    out = Codes.empty(*centers.shape)
    origin = np.zeros(centers.shape[1], centers.dtype) if origin is None else origin
    other, own = _dithers(out.values.shape[1])
    units = frozen(origin), origin.dtype.type(inverse_scale), origin.dtype.type(REACH)
    _encode(frozen(centers), *units, own, other, float(LARGEST_FACTOR), 0, *out)
    totals = out.values.view(np.int8).sum(axis=1, dtype=np.int32)
    return out, -TILE_OFFSET * totals.astype(np.int64) - out.facts[:, DITHERED].round().astype(int)


@lru_cache(maxsize=8)
def _dithers(width: int) -> Array:
    """One for the rows and one for the centres. The padding's zeros must still round to zero."""
    # Unlike a Generator, RandomState promises the same numbers in every release of numpy.
    return frozen(np.random.RandomState(0).uniform(-0.499, 0.499, (2, width)), np.float32)


@kernel
def _encode(
    rows: Array,
    origin: Array,
    inverse_scale: Any,
    reach: Any,
    dither: Array,
    other_dither: Array,
    largest: float,
    offset: int,
    codes: Array,
    facts: Array,
) -> None:
    width = codes.shape[1]
    x = aligned_zeros(width, facts)
    for row in range(len(rows)):
        read_row(rows[row], origin, inverse_scale, reach, x)
        squares = peaks = dithered = splat(x, 0)
        for at in range(0, width, 16):
            prefetch(rows, (row + 2) * rows.shape[1] + at)
            part = load(x, at)
            squares += part * part
            dithered += part * load(other_dither, at)
            peaks = maximum(peaks, maximum(part, 0 - part))
        length = np.sqrt(lane_sum(squares))
        step = max(length / CODE_LENGTH, lane_max(peaks) / (largest - 1), 1e-18)
        inverse = splat(x, 1 / step)
        for at in range(0, width, 16):
            store_bytes(codes, row * width + at, load(x, at) * inverse + load(dither, at) + offset)
        facts[row, STEP], facts[row, LENGTH] = step, length
        facts[row, DITHERED] = lane_sum(dithered) / step


@inlined_loop
def read_code_tile(
    codes: Array, rows: Array, first: int, stop: int, spare: Array, tile: Array
) -> None:
    """Fill a tile with ``rows[first:stop]``, and fetch the rows that follow into the cache.

    All three arrays of bytes are viewed as float32, of which each holds four columns.
    """
    width = codes.shape[1]
    for lane in range(stop - first):
        row, coming = rows[first + lane], rows[min(first + lane + TILE_ROWS, len(rows) - 1)]
        for at in range(0, width, 16):
            prefetch(codes, coming * width + at)
            store(spare, lane * width + at, load(codes, row * width + at))
    for lane in range(0, TILE_ROWS, 16):
        for quad in range(0, width, 4):
            packs = load_columns(spare, lane * width + quad, width)
            for part in range(4):
                store(tile, (quad + part) * TILE_ROWS + lane, packs[part])
