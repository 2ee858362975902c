"""Exact search within cells of wide rows, where a tree rules nothing out.

The 8-bit codes of ``compiled/codes.py`` give each squared distance up to a known error. A pair is
measured from the data only if that error leaves it a chance to be listed.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from evdist.centers.cells import sorted_by_cell
from evdist.compiled.byte_products import AT_ONCE, TILE_ROWS, tile_products
from evdist.compiled.codes import (
    DEVIATIONS,
    DITHERED,
    LENGTH,
    REACH,
    STEP,
    Codes,
    encode_centers,
    encode_rows,
)
from evdist.compiled.jit import Array, frozen, inlined_loop, kernel
from evdist.compiled.packs import (
    aligned_zeros,
    count_bits,
    lane_max,
    lanes_not_above,
    load_wide,
    lowest_bit,
    maximum,
    minimum,
    on_cache_lines,
    prefetch,
    splat,
    store,
)
from evdist.neighbors.kernels import Nearest, cost_type, offer, pair_cost

# The queries of a cell meet this many bytes of its codes at a time: half of a core's own cache.
CACHED_BYTES = 2**19
# The median of this many points is the origin of the codes, whose error grows with their length.
# It need only lie among the points, and an odd number has a middle one.
ORIGIN_ROWS = 63
# An estimate of |q − p|² is off by twice the error of q·p, where rounding a vector by steps s adds
# the deviation s · (the other's length) / √12. This, times the sum of both, is the margin.
MARGIN = 2 * DEVIATIONS / 24**0.5
# Squared lengths are lowered by this share, which covers their rounding in float32.
ROUNDING = 1e-6
# The most steps of bisection in ``_above_least``: its interval is then narrower than any margin.
MOST_HALVINGS = 16


class CodedCells(NamedTuple):
    """Cells whose points are also coded, as (x − origin) · inverse_scale, in whole tiles."""

    points: Array  # (m, d), whose ids ascend within a cell
    ids: Array  # (m,)
    edges: Array  # (cells + 1,) cell k has points[edges[k]:edges[k + 1]]
    tile_edges: Array  # and likewise these tiles
    tiles: Array  # (t, bytes)
    facts: Array  # (t, 3, TILE_ROWS) those of ``Codes``; the length is NaN beyond a cell's end
    origin: Array
    inverse_scale: Any

    @classmethod
    def of(cls, points: Array, ids: Array, edges: Array) -> CodedCells:
        """Code points that are sorted by cell, where cell k is ``points[edges[k]:edges[k + 1]]``.

        The codes are laid out in tiles of ``TILE_ROWS`` points, and each cell starts a tile.
        """
        dtype, sizes = cost_type(points), np.diff(edges)
        some = points[:: len(points) // ORIGIN_ROWS + 1].astype(dtype)
        origin = np.median(some, axis=0) if len(some) else np.zeros(points.shape[1], dtype)
        inverse_scale = dtype.type(1 / max(np.abs(some - origin).max(initial=0), 1e-15))
        codes = Codes.empty(*points.shape)
        encode_rows(points, origin, inverse_scale, dtype.type(REACH), codes)

        tile_edges = np.cumsum([0, *-(-sizes // TILE_ROWS)])
        places = np.arange(len(points)) + np.repeat(tile_edges[:-1] * TILE_ROWS - edges[:-1], sizes)
        quads, at = codes.values.view(np.int32), np.divmod(places, TILE_ROWS)
        tiles = on_cache_lines((tile_edges[-1], quads.shape[1], TILE_ROWS), np.int32)
        facts = np.full((len(tiles), 3, TILE_ROWS), np.nan, np.float32)
        tiles[at[0], :, at[1]], facts[at[0], :, at[1]] = quads, codes.facts
        tiles = tiles.reshape(len(tiles), quads.shape[1] * TILE_ROWS)
        return cls(points, ids, edges, tile_edges, tiles, facts, origin, inverse_scale)

    def visit(
        self,
        queries: Array,
        own_ids: Array,
        rows: Array,
        cells: Array,
        nearest: Nearest,
        theirs: Nearest,
        repeats: bool,
    ) -> None:
        """For each k, search the cell ``cells[k]`` for query ``rows[k]``, and update ``nearest``.

        No query finds its entry of ``own_ids``, and ``repeats`` says that it may meet an object
        that it already lists. Unless ``theirs`` has no rows, it has a list for each point, which
        the queries may enter in return.
        """
        codes, shifts = encode_centers(queries, self.origin, self.inverse_scale)
        starts, order = sorted_by_cell(cells, len(self.edges) - 1)
        own = self._replace(points=frozen(self.points), ids=frozen(self.ids, np.int64))
        _visit(own, queries, codes, shifts, own_ids, starts, rows[order], nearest, theirs, repeats)


@inlined_loop
def _bracket(
    cells: CodedCells, tiles: range, codes: Codes, shifts: Array, four: Any, bounds: Array
) -> None:
    """Write the least and the most that |p|² − 2 q·p can be, for four queries q and the tiles' p.

    ``four`` has the queries' rows in ``codes`` and ``shifts``, from ``encode_centers``. ``bounds``
    gets a row of the least for each query, and then a row of the most for each.
    """
    (a, b, c, d), width, room = four, codes.values.shape[1], bounds.shape[1]
    starts, own_shifts = (
        (a * width, b * width, c * width, d * width),
        (shifts[a], shifts[b], shifts[c], shifts[d]),
    )
    n_quads = -(-cells.points.shape[1] // 4)
    for tile in tiles:
        products = tile_products(cells.tiles[tile], n_quads, codes.values, starts, own_shifts)
        steps = load_wide(cells.facts, (3 * tile + STEP) * TILE_ROWS)
        lengths = load_wide(cells.facts, (3 * tile + LENGTH) * TILE_ROWS)
        dithered = load_wide(cells.facts, (3 * tile + DITHERED) * TILE_ROWS)
        squares, at = lengths * lengths, (tile - tiles.start) * TILE_ROWS
        for k in range(AT_ONCE):
            step, length = codes.facts[four[k], STEP], codes.facts[four[k], LENGTH]
            estimates = (products[k] - dithered) * steps * (-2 * step) + squares
            margins = steps * (MARGIN * length) + lengths * (MARGIN * step) + squares * ROUNDING
            store(bounds, k * room + at, estimates - margins)
            store(bounds, (AT_ONCE + k) * room + at, estimates + margins)


@inlined_loop
def _above_least(values: Array, size: int, count: int) -> float:
    """An upper bound, by bisection, on the ``count``-th smallest of ``values[:size]``, or inf."""
    lows = splat(load_wide(values, 0), np.inf)
    highs = 0 - lows
    for at in range(0, size, TILE_ROWS):
        lows, highs = minimum(load_wide(values, at), lows), maximum(load_wide(values, at), highs)
    low, high, found = -lane_max(0 - lows), lane_max(highs), np.inf
    for _ in range(MOST_HALVINGS):
        middle, n_below = (low + high) / 2, 0
        for at in range(0, size, TILE_ROWS):
            n_below += count_bits(lanes_not_above(load_wide(values, at), splat(lows, middle)))
        if n_below < count:
            low = middle
        else:
            high = found = middle
            if n_below <= count + count // 4:
                break
    return found


@kernel
def _visit(
    cells: CodedCells,
    queries: Array,
    codes: Codes,
    shifts: Array,
    own_ids: Array,
    starts: Array,
    rows: Array,
    nearest: Nearest,
    theirs: Nearest,
    repeats: bool,
) -> None:
    """Update the lists ``nearest`` of the queries ``rows[starts[k]:starts[k + 1]]`` from cell k.

    ``codes`` and ``shifts`` are the coded queries. None finds its entry of ``own_ids``, and with
    ``repeats`` an id that is already listed is skipped. Unless ``theirs`` has no rows, it has a
    list for each point, which the queries may enter in return.
    """
    (costs, ids), points, point_ids = nearest, cells.points, cells.ids
    last, width = costs.shape[1] - 1, codes.values.shape[1]
    at_a_time = max(CACHED_BYTES // (width * TILE_ROWS), 1)
    bounds = aligned_zeros(2 * AT_ONCE * at_a_time * TILE_ROWS, cells.facts).reshape(
        2 * AT_ONCE, -1
    )
    # The cost that each point's last neighbour has, in the codes' units.
    reaches = aligned_zeros(bounds.shape[1], cells.facts)
    unit, (their_costs, their_ids) = np.float64(cells.inverse_scale) ** 2, theirs
    reaches[:], mutual = -np.inf, len(their_costs) > 0
    for cell in range(len(starts) - 1):
        end, tile_end = starts[cell + 1] - 1, cells.tile_edges[cell + 1]
        for tile in range(cells.tile_edges[cell], tile_end, at_a_time):
            tiles = range(tile, min(tile + at_a_time, tile_end))
            first = cells.edges[cell] + (tile - cells.tile_edges[cell]) * TILE_ROWS
            size = len(tiles) * TILE_ROWS
            for place in range(min(size, len(their_costs) - first)):
                reaches[place] = their_costs[first + place, last] * unit
            for at in range(starts[cell], end + 1, AT_ONCE):
                n_open = 0
                for row in rows[at : min(at + AT_ONCE, end + 1)]:
                    # Among identical objects, a list that is full of earlier ones is final.
                    n_open += costs[row, last] > 0 or ids[row, last] > point_ids[first]
                if not (n_open or mutual):
                    continue
                for row in rows[at + AT_ONCE : at + 2 * AT_ONCE]:
                    for column in range(0, width, 64):
                        prefetch(codes.values, row * width + column)
                    prefetch(codes.facts, 3 * row)
                    prefetch(shifts, row)
                    prefetch(costs, row * (last + 1) + last)
                four = (
                    rows[at],
                    rows[min(at + 1, end)],
                    rows[min(at + 2, end)],
                    rows[min(at + 3, end)],
                )
                _bracket(cells, tiles, codes, shifts, four, bounds)
                for k in range(min(AT_ONCE, end + 1 - at)):
                    row, limit = four[k], np.inf
                    square = np.float64(codes.facts[row, LENGTH]) ** 2 * (1 - ROUNDING)
                    if costs[row, last] == np.inf:  # one more, which may be the query itself
                        limit = _above_least(bounds[AT_ONCE + k], size, last + 2)
                    for place in range(0, size, TILE_ROWS):
                        least = load_wide(bounds, k * bounds.shape[1] + place)
                        own = min(limit, costs[row, last] * unit - square)
                        either = maximum(load_wide(reaches, place) - square, own)
                        hits = lanes_not_above(least, either)
                        while hits:
                            point, hits = first + place + lowest_bit(hits), hits & (hits - 1)
                            if point_ids[point] != own_ids[row]:
                                cost = pair_cost(queries, row, points, point, False)
                                offer(costs, ids, row, cost, point_ids[point], repeats)
                                if mutual:
                                    offer(their_costs, their_ids, point, cost, own_ids[row], False)
                                    reaches[point - first] = their_costs[point, last] * unit
