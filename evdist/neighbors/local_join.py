"""The local join of NN-descent (Dong, Charikar and Li 2011), among objects that are in memory.

Two objects are *tied* if either lists the other as a neighbour. The join compares every two objects
that are tied to the same third one.
"""

import numpy as np

from evdist.compiled.jit import Array, inlined_loop, kernel
from evdist.compiled.packs import prefetch
from evdist.neighbors.kernels import Nearest, offer, pair_cost

# A hub is tied to this many times K objects at most, since its work is their square.
MOST_TIES = 2
# The pairs that are remembered as compared: 32 KiB, which stay in a core's first cache.
CACHED_PAIRS = 2**12
# Memory is fetched this many look-ups ahead, about as many as a core can wait for at once.
AHEAD = 16
# The columns of what ``tie`` gives.
STOP, LISTED, FIRST = 0, 1, 2


@kernel
def rows_of(ids: Array, listed: Array) -> Array:
    """Where each of the ``listed`` is among the distinct ``ids``, or −1. By a hash table."""
    bits = int(np.log2(len(ids) + 1)) + 2
    slots = np.full(1 << bits, -1, np.int32)
    for row in range(len(ids)):
        prefetch(slots, _hashed(ids[min(row + AHEAD, len(ids) - 1)], bits))
        slots[_slot(slots, ids, ids[row], bits)] = row
    wanted, rows = listed.reshape(-1), np.empty(listed.size, np.int32)
    for at in range(len(wanted)):
        prefetch(slots, _hashed(wanted[min(at + 2 * AHEAD, len(wanted) - 1)], bits))
        prefetch(ids, slots[_hashed(wanted[min(at + AHEAD, len(wanted) - 1)], bits)])
        rows[at] = slots[_slot(slots, ids, wanted[at], bits)]
    return rows.reshape(listed.shape)


@inlined_loop
def _hashed(id_: int, bits: int) -> np.intp:
    return np.intp(np.uint64(id_) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits))


@inlined_loop
def _slot(slots: Array, ids: Array, id_: int, bits: int) -> np.intp:
    at = _hashed(id_, bits)
    while slots[at] >= 0 and ids[slots[at]] != id_:
        at = (at + 1) & (len(slots) - 1)
    return at


@kernel
def other_shards(keys: Array, listed: Array, n_shards: int) -> tuple[Array, Array]:
    """The pairs (row, shard) in which a row lists a neighbour of another shard than its own.

    A key is ``id * n_shards + shard``.
    """
    rows, shards = np.empty(listed.size, np.int32), np.empty(listed.size, np.int32)
    last_row, count = np.full(n_shards, -1), 0
    for row in range(len(keys)):
        last_row[keys[row] % n_shards] = row
        for place in range(listed.shape[1]):
            shard = np.uint64(listed[row, place]) % np.uint64(n_shards)
            rows[count], shards[count] = row, shard
            count += last_row[shard] != row
            last_row[shard] = row
    return rows[:count], shards[:count]


@kernel
def tie(listed: Array) -> Array:
    """A table of each row's neighbours, followed by the other rows that list it.

    They start at column FIRST. Column LISTED holds where the neighbours end, and column STOP where
    all the entries end.
    """
    n_rows, width = listed.shape
    ties = np.full((n_rows, FIRST + MOST_TIES * width), -1, np.int32)
    for row in range(n_rows):
        stop = FIRST
        for place in range(width):
            ties[row, stop] = listed[row, place]
            stop += listed[row, place] >= 0
        ties[row, STOP] = ties[row, LISTED] = stop
    for row in range(n_rows):
        for other in listed[min(row + 2, n_rows - 1)]:
            for column in range(0, ties.shape[1], 16):
                prefetch(ties, max(other, 0) * ties.shape[1] + column)
        for place in range(FIRST, ties[row, LISTED]):
            own, mutual = ties[np.uintp(ties[row, place])], False
            for back in range(width):  # beyond its list are only earlier rows, or −1
                mutual |= own[np.uintp(FIRST + back)] == row
            if own[STOP] < len(own):
                own[own[STOP]] = -1 if mutual else row
                own[STOP] += not mutual
    return ties


@inlined_loop
def _partners(
    ties: Array, row: int, least: int, n_own: int, met: Array, partners: Array
) -> np.intp:
    """List the rows from ``least`` on that are two ties away, through one of the first ``n_own``.

    ``met`` is a small cache of pairs, which drops nearly all repeats and direct ties.
    """
    count, mask = np.uintp(0), len(met) - 1
    for place in range(FIRST, ties[row, STOP]):
        third = ties[row, place]
        met[np.uintp(third & mask)] = row << 32 | third
        for onward in range(FIRST, ties[np.uintp(third), STOP] if third < n_own else 0):
            partners[count] = other = ties[np.uintp(third), np.uintp(onward)]
            count += np.uintp(other >= least)
    kept = np.uintp(0)
    for at in range(count):
        partners[kept] = other = partners[at]
        kept += np.uintp(met[np.uintp(other & mask)] != row << 32 | other)
        met[np.uintp(other & mask)] = row << 32 | other
    return np.intp(kept)


@kernel
def join(
    points: Array, ids: Array, ties: Array, cell_ends: Array, nearest: Nearest, manhattan: bool
) -> None:
    """Improve ``nearest`` by comparing the rows that are tied to the same row of this shard.

    That row is also offered the rows that list it. The shard's own rows come first, cell by cell,
    and ``cell_ends`` says for each where its cell ends: rows of one cell have been compared
    already. The remaining rows are visitors from other shards.
    """
    (costs, found), n_own = nearest, len(cell_ends)
    n_columns, width = points.shape[1], ties.shape[1]
    met, partners = np.full(CACHED_PAIRS, -1), np.zeros(width * (width + 1), np.int32)
    bounds = costs[:, -1].copy()
    # Waiting for memory is most of the work, so about 2 kB of points are always on their way.
    line = 64 // points.itemsize
    ahead = 1 + 32 * line // max(n_columns, line)
    for row in range(len(points)):
        least = cell_ends[row] if row < n_own else row + 1
        count = n_pairs = _partners(ties, row, least, n_own, met, partners)
        for place in range(ties[row, LISTED], ties[row, STOP] if row < n_own else 0):
            partners[count] = ties[row, place]
            count += 1
        coming = min(row + 1, len(points) - 1)
        for place in range(FIRST, ties[coming, STOP]):
            for column in range(0, width, 16):
                prefetch(ties, ties[coming, place] * width + column)
        for at in range(-ahead, count):
            if at + ahead < count:
                for column in range(0, n_columns + line - 1, line):
                    prefetch(points, partners[np.uintp(at + ahead)] * n_columns + column)
                prefetch(bounds, partners[np.uintp(at + ahead)])
            if at >= 0:
                other = int(partners[np.uintp(at)])
                cost = pair_cost(points, row, points, other, manhattan)
                if cost <= bounds[row]:
                    offer(costs, found, row, cost, ids[other], True)
                if cost <= bounds[np.uintp(other)] and at < n_pairs:
                    offer(costs, found, other, cost, ids[row], True)
