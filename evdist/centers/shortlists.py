"""The kernel that finds nearest centres through 8-bit codes.

The codes give each squared distance up to a known error. A centre is measured from the data only if
that error leaves it a chance to be among the nearest, so coarse codes cost time and no accuracy.
"""

from typing import Any, NamedTuple

import numpy as np

from evdist.compiled.byte_products import AT_ONCE, TILE_ROWS, tile_products
from evdist.compiled.codes import DEVIATIONS, DITHERED, LENGTH, STEP, read_code_tile
from evdist.compiled.jit import Array, inlined_loop, kernel
from evdist.compiled.packs import (
    aligned_zeros,
    count_bits,
    lane_sum,
    lanes,
    lanes_not_above,
    load,
    load_wide,
    lowest_bit,
    maximum,
    minimum,
    splat,
    store,
    where_less,
)
from evdist.compiled.tiles import read_row

# The k nearest are bounded by the k best of this many times k groups' best, which is quicker than
# to rank all the centres.
GROUPS_A_RESULT = 4
# A row's measured centres are ranked whenever this many wait.
WAITING = 32
# The numbers that each row of a tile has beside its code, as places in a flat array.
_STEPS, _DITHERED, _MARGINS, _LIMITS, _BESTS, _PLACES, _END = range(0, 7 * TILE_ROWS, TILE_ROWS)


class Rows(NamedTuple):
    """A block with its codes. It is read as (x − origin) · inverse_scale, clipped to ±reach."""

    values: Array
    origin: Array
    inverse_scale: Any
    reach: Any
    codes: Array  # viewed as float32
    facts: Array

    def between(self, start: int, stop: int) -> "Rows":
        own = {name: getattr(self, name)[start:stop] for name in ("values", "codes", "facts")}
        return self._replace(**own)


class Centers(NamedTuple):
    values: Array  # in the rows' dtype, as ``cells.padded`` gives them
    codes: Array
    facts: Array
    shifts: Array
    coarsest: float  # the largest ratio of a centre's step to its length


class Visits(NamedTuple):
    """Visit k compares ``rows[row_starts[k]:row_starts[k + 1]]`` with such a run of ``centers``.

    No row may meet a centre twice.
    """

    row_starts: Array
    rows: Array
    center_starts: Array
    centers: Array


@inlined_loop
def squared_distance(x: Array, centers: Array, center: int) -> Any:
    """From a row that is padded like the centres."""
    step, start = lanes(x), center * len(x)
    even = odd = splat(x, 0)
    for at in range(0, len(x), 2 * step):
        first = load(x, at) - load(centers, start + at)
        second = load(x, at + step) - load(centers, start + at + step)
        even, odd = even + first * first, odd + second * second
    return lane_sum(even + odd)


@inlined_loop
def _estimate(
    tile: Array, n_quads: int, each: Array, centers: Centers, own: Array, out: Array
) -> None:
    """‖v‖² − 2 x·v for each of the centres ``own``, as a wide pack of the tile's rows."""
    width, last, shifts = centers.codes.shape[1], len(own) - 1, centers.shifts
    steps, dithered = load_wide(each, _STEPS), load_wide(each, _DITHERED)
    for k in range(0, len(own), AT_ONCE):
        four = own[k], own[min(k + 1, last)], own[min(k + 2, last)], own[min(k + 3, last)]
        a, b, c, d = four
        starts = a * width, b * width, c * width, d * width
        products = tile_products(
            tile, n_quads, centers.codes, starts, (shifts[a], shifts[b], shifts[c], shifts[d])
        )
        for part in range(AT_ONCE):
            step, length = centers.facts[four[part], STEP], centers.facts[four[part], LENGTH]
            estimate = (products[part] - dithered) * steps * (-2 * step) + length * length
            store(out, (k + part) * TILE_ROWS, estimate)


@inlined_loop
def _bound(
    estimates: Array, margins: Any, facts: Array, own: Array, count: int, room: Array
) -> Any:
    """For each row, a value that the ``count`` least of the true ‖v‖² − 2 x·v do not exceed."""
    n_groups, far = min(GROUPS_A_RESULT * count, len(own)), splat(margins, np.inf)
    for rank in range(count):
        store(room, rank * TILE_ROWS, far)
    for group in range(n_groups):
        least = far
        for k in range(group, len(own), n_groups):
            least = minimum(
                load_wide(estimates, k * TILE_ROWS) + margins * facts[own[k], LENGTH], least
            )
        for rank in range(min(count, group + 1)):
            held = load_wide(room, rank * TILE_ROWS)
            store(room, rank * TILE_ROWS, minimum(held, least))
            least = maximum(held, least)
    return load_wide(room, (count - 1) * TILE_ROWS)


@inlined_loop
def _take_estimates(
    rows: Array,
    facts: Array,
    own: Array,
    center_facts: Array,
    tolerance: float,
    estimates: Array,
    each: Array,
    ids: Array,
    squares: Array,
) -> int:
    """Give each row its best estimate if that is precise enough. Return the others, as bits."""
    best, place, others = load_wide(estimates, 0), splat(load_wide(estimates, 0), 0), 0
    for k in range(len(own)):
        estimate = load_wide(estimates, k * TILE_ROWS)
        place, best = where_less(estimate, best, splat(best, k), place), minimum(estimate, best)
    store(each, _BESTS, best)
    store(each, _PLACES, place)
    for lane, row in enumerate(rows):
        center = own[np.intp(each[_PLACES + lane])]
        square = each[_BESTS + lane] + facts[row, LENGTH] ** 2
        if each[_MARGINS + lane] * center_facts[center, LENGTH] >= DEVIATIONS * tolerance * square:
            others |= 1 << lane
        elif square < squares[row, 0]:
            ids[row, 0], squares[row, 0] = center, square
    return others


@inlined_loop
def _keep_nearest(keys: Array, numbers: Array, n_keys: int, ids: Array, squares: Array) -> None:
    """Rank the entries, by counting those before each, which takes no branch. Ties go by number."""
    store(keys, n_keys, np.nan)
    for entry in range(n_keys):
        key, number, rank = splat(keys, keys[entry]), splat(keys, numbers[entry]), 0
        for at in range(0, n_keys, lanes(keys)):
            other = load(keys, at)
            after = lanes_not_above(key, other) & lanes_not_above(number, load(numbers, at))
            rank += count_bits(lanes_not_above(other, key) & ~after)
        # What is not among the nearest goes to the spare place behind them.
        rank = min(rank, len(ids) - 1)
        ids[rank], squares[rank] = numbers[entry], keys[entry]


@inlined_loop
def _measure(
    x: Array, centers: Array, listed: Array, room: Array, kept: Array, ids: Array, squares: Array
) -> None:
    """Measure a row against the listed centres, and keep its nearest in ``ids`` and ``squares``."""
    count, size, n_held = len(ids), len(room) // 3, 0
    keys, numbers, ranked = room[:size], room[size : 2 * size], room[2 * size :]
    while n_held < count and squares[n_held] < np.inf:
        n_held += 1
    for first in range(0, len(listed), WAITING + count):
        n_keys = n_held
        for rank in range(n_held):
            keys[rank], numbers[rank] = squares[rank], ids[rank]
        for center in listed[first : first + WAITING + count]:
            keys[n_keys], numbers[n_keys] = squared_distance(x, centers, center), center
            n_keys += keys[n_keys] <= squares[count - 1]
        _keep_nearest(keys, numbers, n_keys, kept, ranked)
        n_held = min(n_keys, count)
        for rank in range(n_held):
            ids[rank], squares[rank] = kept[rank], ranked[rank]


@kernel
def visit(
    rows: Rows, centers: Centers, visits: Visits, tolerance: float, ids: Array, squares: Array
) -> None:
    """Offer each row the centres of its visits. ``ids`` and ``squares`` hold its nearest so far.

    With a ``tolerance``, which is for one centre a row, the best estimate is taken as it is
    wherever the deviation of its error is below that share of it.
    """
    count, n_quads, longest = ids.shape[1], -(-rows.values.shape[1] // 4), 0
    for number in range(len(visits.row_starts) - 1):
        longest = max(longest, visits.center_starts[number + 1] - visits.center_starts[number])
    size, width = TILE_ROWS * rows.codes.shape[1], centers.values.shape[1]
    floats = aligned_zeros(2 * size + _END + (count + longest + AT_ONCE) * TILE_ROWS, rows.facts)
    spare, tile, each = floats[:size], floats[size : 2 * size], floats[2 * size :]
    bounds, estimates = each[_END:], each[_END + count * TILE_ROWS :]
    exact = aligned_zeros(width + 3 * (2 * count + WAITING + 16), centers.values)
    x, room, kept = exact[:width], exact[width:], np.empty(count + 1, np.intp)
    listed, n_listed = np.empty((TILE_ROWS, longest), np.intp), np.empty(TILE_ROWS, np.intp)

    for number in range(len(visits.row_starts) - 1):
        own = visits.centers[visits.center_starts[number] : visits.center_starts[number + 1]]
        end = visits.row_starts[number + 1] if len(own) else 0
        for first in range(visits.row_starts[number], end, TILE_ROWS):
            of_tile = visits.rows[first : min(first + TILE_ROWS, end)]
            read_code_tile(rows.codes, visits.rows, first, first + len(of_tile), spare, tile)
            for lane, row in enumerate(of_tile):
                step, length = rows.facts[row, STEP], rows.facts[row, LENGTH]
                each[_STEPS + lane], each[_DITHERED + lane] = step, rows.facts[row, DITHERED]
                # Rounding has the variance step² / 12. Times a centre's length, this is the margin.
                variance = (step * step + (length * centers.coarsest) ** 2) / 12
                each[_MARGINS + lane], n_listed[lane] = DEVIATIONS * 2 * np.sqrt(variance), 0
                each[_LIMITS + lane] = squares[row, count - 1] - length * length * (1 - 1e-6)
            _estimate(tile, n_quads, each, centers, own, estimates)

            pending = (1 << len(of_tile)) - 1
            if tolerance:
                facts, others = rows.facts, centers.facts
                pending = _take_estimates(
                    of_tile, facts, own, others, tolerance, estimates, each, ids, squares
                )
                if not pending:
                    continue
            margins = load_wide(each, _MARGINS)
            limits = _bound(estimates, margins, centers.facts, own, count, bounds)
            limits = minimum(limits, load_wide(each, _LIMITS))
            for k, center in enumerate(own):
                least = (
                    load_wide(estimates, k * TILE_ROWS) - margins * centers.facts[center, LENGTH]
                )
                found = lanes_not_above(least, limits) & pending
                while found:
                    at, found = np.uintp(lowest_bit(found)), found & (found - 1)
                    listed[at, np.uintp(n_listed[at])] = center
                    n_listed[at] += 1
            for lane, row in enumerate(of_tile):
                if n_listed[lane]:
                    read_row(rows.values[row], rows.origin, rows.inverse_scale, rows.reach, x)
                    shortlist = listed[lane, : n_listed[lane]]
                    _measure(x, centers.values, shortlist, room, kept, ids[row], squares[row])
