"""Exact search within cells: a k-d tree for each cell, walked by a pack of queries at a time.

A *pack* is a SIMD vector, and a *lane* one of its elements: see ``compiled/packs.py``.

Nearby queries go down the tree together, one in each lane. Where the tree prunes, this is a tree
search; where it cannot, it is a scan at the processor's full arithmetic speed. That scan only
screens the pairs, with room for its rounding. Those that pass are measured by their differences,
so no offset cancels, and equal distances are ordered by id, so a query's answer does not depend on
the queries beside it.

A *cost* is the squared Euclidean distance, or the Manhattan distance.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from evdist.compiled.jit import Array, inlined_loop, kernel
from evdist.compiled.packs import (
    aligned_zeros,
    lane_sum,
    lanes,
    lanes_not_above,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    splat,
    store,
)

NOBODY = np.iinfo(np.int64).max


class Nearest(NamedTuple):
    """The best found so far for each query, in order. Free places hold infinity and NOBODY."""

    costs: Array  # (q, K)
    ids: Array  # (q, K)

    def copy(self) -> "Nearest":
        return Nearest(self.costs.copy(), self.ids.copy())


class Forest(NamedTuple):
    """One tree for each of some cells. The root of cell ``k`` is node ``k``."""

    points: Array  # (m, d) ordered so that each node is a run of them
    ids: Array  # (m,)
    norms: Array  # (m,) squared distances to the middle of the leaf's box
    boxes: Array  # (nodes, 2, d) least and greatest coordinates
    spans: Array  # (nodes, 2) start and stop in ``points``
    children: Array  # (nodes,) the first of two, or LEAF, or TWINS for a leaf of identical points
    axes: Array  # (nodes,) the first child holds the points with x[axis] <= cut
    cuts: Array


LEAF, TWINS = -1, -2


def cost_type(points: Array) -> np.dtype[Any]:
    """The floats in which the costs between these points are held."""
    return np.result_type(points.dtype, np.float32)


@intrinsic
def _magnitude(typer: Any, pack: Any) -> Any:
    """The absolute value of each lane of a pack."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(arguments[0].type, [arguments[0].type])
        name = f"llvm.fabs.v{pack.lanes}f{pack.dtype.bitwidth}"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    return pack(pack), emit


@inlined_loop
def _middle(boxes: Array, node: int, column: int) -> Any:
    """One coordinate of the middle of a node's bounding box."""
    return (boxes[node, 0, column] + boxes[node, 1, column]) * np.float32(0.5)


@kernel
def grow(points: Array, edges: Array, leaf_size: int) -> tuple[Array, ...]:
    """Build a k-d tree on each run of points between ``edges``.

    Returns the order of the points, each one's squared distance from the middle of its leaf, and
    each node's box, span, first child, axis and cut, as in ``Forest``. Splits are by value and
    stable, so identical points end in one leaf, in their first order.
    """
    n_points, n_columns = points.shape
    n_nodes = n_waiting = len(edges) - 1
    room = 2 * n_points + n_nodes
    order, spare = np.arange(n_points), np.empty(n_points, np.int64)
    boxes, cuts = np.empty((room, 2, n_columns), points.dtype), np.empty(room, points.dtype)
    spans, children = np.empty((room, 2), np.int64), np.empty(room, np.int64)
    axes, waiting = np.empty(room, np.int64), np.empty(room, np.int64)
    norms, centre = np.zeros(n_points, points.dtype), np.empty((1, n_columns), points.dtype)
    for root in range(n_nodes):
        waiting[root], spans[root, 0], spans[root, 1] = root, edges[root], edges[root + 1]

    while n_waiting:
        n_waiting -= 1
        node = waiting[n_waiting]
        start, stop = spans[node, 0], spans[node, 1]
        low, high = boxes[node, 0], boxes[node, 1]
        for column in range(n_columns):
            low[column], high[column] = np.inf, -np.inf
        for at in range(start, stop):
            row = np.uintp(order[np.uintp(at)])
            for column in range(n_columns):
                x = points[row, column]
                low[column] = x if x < low[column] else low[column]
                high[column] = x if x > high[column] else high[column]
        axis = 0
        for column in range(n_columns):
            if high[column] - low[column] > high[axis] - low[axis]:
                axis = column
        children[node] = TWINS if high[axis] == low[axis] else LEAF
        if stop - start <= leaf_size or children[node] == TWINS:
            for column in range(n_columns):
                centre[0, column] = _middle(boxes, node, column)
            for at in range(start, stop):
                norms[at] = pair_cost(centre, 0, points, order[at], False)
            continue

        stride, total, count = (stop - start) // 64 + 1, 0.0, 0
        for at in range(start, stop, stride):
            total += points[order[at], axis]
            count += 1
        axes[node], cuts[node] = axis, total / count
        if not low[axis] <= cuts[node] < high[axis]:
            cuts[node] = low[axis] / 2 + high[axis] / 2
        if cuts[node] >= high[axis]:
            cuts[node] = low[axis]
        cut, middle, n_right = cuts[node], start, 0
        for at in range(start, stop):
            row = np.uintp(order[np.uintp(at)])
            order[np.uintp(middle)] = spare[np.uintp(n_right)] = row
            goes_left = points[row, np.uintp(axis)] <= cut
            middle, n_right = middle + goes_left, n_right + 1 - goes_left
        for at in range(n_right):
            order[middle + at] = spare[at]
        children[node] = n_nodes
        spans[n_nodes, 0], spans[n_nodes, 1] = start, middle
        spans[n_nodes + 1, 0], spans[n_nodes + 1, 1] = middle, stop
        waiting[n_waiting], waiting[n_waiting + 1] = n_nodes + 1, n_nodes
        n_waiting, n_nodes = n_waiting + 2, n_nodes + 2
    used = slice(n_nodes)
    return order, norms, boxes[used], spans[used], children[used], axes[used], cuts[used]


@kernel
def locate(forest: Forest, queries: Array, rows: Array, roots: Array) -> Array:
    """For each k, the start in ``forest.points`` of the leaf that query ``rows[k]`` falls in.

    ``roots[k]`` is the tree to go down. Sorting by the result brings nearby queries together.
    """
    children, axes, cuts = forest.children, forest.axes, forest.cuts
    places = np.empty(len(rows), np.int64)
    for visit in range(len(rows)):
        node, row = roots[visit], rows[visit]
        while children[node] >= 0:
            node = children[node] + (queries[row, axes[node]] > cuts[node])
        places[visit] = forest.spans[node, 0]
    return places


@inlined_loop
def offer(costs: Array, ids: Array, row: int, cost: Any, id_: int, repeats: bool) -> None:
    """Insert a candidate into a row's sorted neighbours, if it beats the last one.

    Equal costs are ordered by id. With ``repeats``, an id that is already listed is skipped.
    """
    i, at = np.uintp(row), costs.shape[1] - 1
    wanted = cost < costs[i, at] or (cost == costs[i, at] and id_ < ids[i, at])
    if wanted and repeats:
        for place in range(at + 1):
            wanted &= ids[i, place] != id_
    if wanted:
        to, one = np.uintp(at), np.uintp(1)
        while to and costs[i, to - one] > cost:
            costs[i, to], ids[i, to] = costs[i, to - one], ids[i, to - one]
            to -= one
        while to and costs[i, to - one] == cost and ids[i, to - one] > id_:
            costs[i, to], ids[i, to] = cost, ids[i, to - one]
            to -= one
        costs[i, to], ids[i, to] = cost, id_


@inlined_loop
def _box_costs(tile: Array, boxes: Array, node: int, manhattan: bool) -> Any:
    """The cost from each query to a node's bounding box. ``tile`` has a pack for each column."""
    total = zero = splat(tile, 0)
    for column in range(boxes.shape[2]):
        x = load(tile, column * lanes(tile))
        gap = maximum(maximum(boxes[node, 0, column] - x, x - boxes[node, 1, column]), zero)
        total = total + gap if manhattan else total + gap * gap
    return total


@inlined_loop
def _aim(tile: Array, boxes: Array, node: int, rounding: float, slopes: Array) -> Any:
    """Prepare to screen a leaf by one multiply-add a coordinate, where a difference takes two.

    For a query q of ``tile``, a point p, and the middle o of the leaf ``node``, |q − p|² = |p − o|²
    + slopes · p + |q − o|² − slopes · o, with slopes = 2 (o − q). Fills ``slopes``, and returns
    what to add to each query's limit on the cost, with room for ``rounding``, to compare it with
    the first two terms.
    """
    shift = size = splat(tile, 0)
    for column in range(boxes.shape[2]):
        centre, at = _middle(boxes, node, column), column * lanes(tile)
        gap, half = centre - load(tile, at), boxes[node, 1, column] - centre
        store(slopes, at, gap + gap)
        shift += gap * ((centre + centre) - gap)
        size += _magnitude(gap) * (_magnitude(gap) + 2 * (abs(centre) + half)) + half * half
    return shift + size * rounding


@inlined_loop
def _screen_four(
    tile: Array, points: Array, norms: Array, first: int, last: int, manhattan: bool
) -> Any:
    """Screen four points from ``first`` on, but none past ``last``. Returns a pack for each.

    With ``manhattan``, ``tile`` has the queries, and the packs are their costs. Otherwise it has
    the slopes from ``_aim``, and the packs are ``norms`` + slopes · p: the part of the squared
    distance that depends on the point p.
    """
    a, b = np.uintp(first), np.uintp(min(first + 1, last))
    c, d = np.uintp(min(first + 2, last)), np.uintp(min(first + 3, last))
    # LLVM cannot tell that this stride is 1, so it does not unroll. If it did, the sums would no
    # longer fit in registers, and the loop would take twice as long.
    column, stride = np.uintp(0), np.uintp(points.strides[1] // points.itemsize)
    if manhattan:
        s0 = s1 = s2 = s3 = splat(tile, 0)
        while column < np.uintp(points.shape[1]):
            x = load(tile, np.intp(column) * lanes(tile))
            s0 += _magnitude(x - points[a, column])
            s1 += _magnitude(x - points[b, column])
            s2 += _magnitude(x - points[c, column])
            s3 += _magnitude(x - points[d, column])
            column += stride
    else:
        s0, s1 = splat(tile, norms[a]), splat(tile, norms[b])
        s2, s3 = splat(tile, norms[c]), splat(tile, norms[d])
        while column < np.uintp(points.shape[1]):
            x = load(tile, np.intp(column) * lanes(tile))
            s0, s1 = s0 + x * points[a, column], s1 + x * points[b, column]
            s2, s3 = s2 + x * points[c, column], s3 + x * points[d, column]
            column += stride
    return s0, s1, s2, s3


@inlined_loop
def pair_cost(queries: Array, row: int, points: Array, point: int, manhattan: bool) -> Any:
    """The cost between ``queries[row]`` and ``points[point]``, from their differences.

    That is the squared Euclidean distance, or the Manhattan distance.
    """
    n_columns, step = points.shape[1], lanes(points)
    packed, sums = n_columns - n_columns % step, splat(points, 0)
    for column in range(0, packed, step):
        gaps = load(queries, row * n_columns + column) - load(points, point * n_columns + column)
        sums += _magnitude(gaps) if manhattan else gaps * gaps
    total = lane_sum(sums) if packed else np.float32(0)
    for column in range(np.uintp(packed), np.uintp(n_columns)):
        gap = np.float32(1) * queries[np.uintp(row), column] - points[np.uintp(point), column]
        total += abs(gap) if manhattan else gap * gap
    return total


@kernel
def visit_cells(
    forest: Forest,
    queries: Array,
    own_ids: Array,
    rows: Array,
    roots: Array,
    nearest: Nearest,
    theirs: Nearest,
    node_bounds: Array,
    manhattan: bool,
    repeats: bool,
) -> int:
    """Improve ``nearest[rows[k]]`` from the cell ``roots[k]``. Returns the pairs compared.

    Consecutive visits to a cell share a pack. A query never finds its own id, and ``repeats`` says
    whether it may meet an object that it has already found. Unless ``theirs`` has no rows, it has a
    list for each of the forest's points, to which the queries are offered in return; and
    ``node_bounds`` has the largest cost in the lists of each node's points.
    """
    points, point_ids, norms, boxes, spans, children, axes, cuts = forest
    (costs, ids), (their_costs, their_ids) = nearest, theirs
    step, n_neighbors, mutual = lanes(points), costs.shape[1], len(their_costs) > 0
    tile, limits = aligned_zeros(points.shape[1] * step, points), aligned_zeros(step, points)
    screen = tile if manhattan else aligned_zeros(len(tile), points)
    rounding = 4 * (points.shape[1] + 4) * np.finfo(points.dtype).eps
    widening = splat(points, 1 + rounding)
    waiting = np.empty(len(children), np.int64)
    first = n_pairs = 0
    while first < len(rows):
        count = 1
        while count < min(step, len(rows) - first) and roots[first + count] == roots[first]:
            count += 1
        store(limits, 0, -np.inf)  # nothing is ever within reach of an idle lane
        for lane in range(count):
            row = rows[first + lane]
            limits[lane] = costs[row, n_neighbors - 1]
            for column in range(points.shape[1]):
                tile[np.uintp(column * step + lane)] = queries[np.uintp(row), column]

        for row in rows[first + count : first + count + step]:  # the next pack's, from anywhere
            for column in range(0, points.shape[1], step):
                prefetch(queries, row * points.shape[1] + column)
            prefetch(costs, (row + 1) * n_neighbors - 1)
            prefetch(ids, (row + 1) * n_neighbors - 1)
            prefetch(own_ids, row)

        waiting[0], n_waiting = roots[first], 1
        while n_waiting:
            n_waiting -= 1
            node = waiting[n_waiting]
            reach = maximum(load(limits, 0), node_bounds[node]) if mutual else load(limits, 0)
            if not lanes_not_above(_box_costs(tile, boxes, node, manhattan), reach * widening):
                continue
            if children[node] >= 0:
                right = tile[axes[node] * step + count // 2] > cuts[node]
                waiting[n_waiting] = children[node] + 1 - right
                waiting[n_waiting + 1] = children[node] + right
                n_waiting += 2
                continue
            start, stop = spans[node, 0], spans[node, 1]
            if children[node] == TWINS:
                stop = min(stop, start + n_neighbors + 1)
            n_pairs += (stop - start) * count
            shift = splat(tile, 0) if manhattan else _aim(tile, boxes, node, rounding, screen)
            for at in range(start, stop, 4):
                s0, s1, s2, s3 = _screen_four(screen, points, norms, at, stop - 1, manhattan)
                own, last = load(limits, 0), stop - 1
                r0 = r1 = r2 = r3 = own * widening + shift
                if mutual:
                    r0 = maximum(own, their_costs[at, -1]) * widening + shift
                    r1 = maximum(own, their_costs[min(at + 1, last), -1]) * widening + shift
                    r2 = maximum(own, their_costs[min(at + 2, last), -1]) * widening + shift
                    r3 = maximum(own, their_costs[min(at + 3, last), -1]) * widening + shift
                elif not lanes_not_above(minimum(minimum(s0, s1), minimum(s2, s3)), r0):
                    continue
                hits = lanes_not_above(s0, r0) | lanes_not_above(s1, r1) << step
                hits |= (lanes_not_above(s2, r2) | lanes_not_above(s3, r3) << step) << 2 * step
                while hits:
                    hit = lowest_bit(hits)
                    hits &= hits - 1
                    point, lane = at + hit // step, hit % step
                    row = rows[first + min(lane, count - 1)]
                    if point < stop and lane < count and point_ids[point] != own_ids[row]:
                        cost = pair_cost(queries, row, points, point, manhattan)
                        offer(costs, ids, row, cost, point_ids[point], repeats)
                        limits[lane] = costs[row, n_neighbors - 1]
                        if mutual:
                            offer(their_costs, their_ids, point, cost, own_ids[row], False)
        first += count
    return n_pairs


@kernel
def merge_into(nearest: Nearest, rows: Array, costs: Array, ids: Array, repeats: bool) -> None:
    """Insert the candidates ``costs[k]``, ``ids[k]`` into the list ``rows[k]`` of ``nearest``.

    Each list keeps its best. With ``repeats``, an id that is already listed is skipped.
    """
    best_costs, best_ids = nearest
    for k in range(len(rows)):
        for place in range(costs.shape[1]):
            offer(best_costs, best_ids, rows[k], costs[k, place], ids[k, place], repeats)


@kernel
def scan_runs(
    points: Array, point_ids: Array, queries: Array, runs: Array, nearest: Nearest, manhattan: bool
) -> None:
    """For each (row, start, stop) of ``runs``, offer ``points[start:stop]`` to that row's query.

    It needs no tree, and finds what ``visit_cells`` does.
    """
    costs, ids = nearest
    for run in range(len(runs)):
        row = runs[run, 0]
        for point in range(runs[run, 1], runs[run, 2]):
            cost = pair_cost(queries, row, points, point, manhattan)
            if cost <= costs[row, costs.shape[1] - 1]:
                offer(costs, ids, row, cost, point_ids[point], True)
