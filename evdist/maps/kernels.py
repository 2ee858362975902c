"""One step of the layout, for a pack of nodes at a time.

Node i moves by ``rate`` times

    Σⱼ wᵢⱼ (yⱼ − yᵢ) / (1 + d²)  +  γ · meanₖ (yᵢ − yₖ) / ((1 + d²)(d² + SOFTENING)),

where j runs over its neighbours, whose weights add up to 1, k over OTHERS random nodes, and d is
the distance on the map. Every node reads the positions of the step before, so the order in which
they move changes nothing.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from evdist.blocks import uniform_at
from evdist.compiled.jit import Array, frozen, inlined_loop, kernel
from evdist.compiled.packs import PACK_BYTES, PackType, address_in, load, pick_lanes, splat, store
from evdist.graph.adjacency import Adjacency

# The float32 numbers in a pack, and so the nodes in a slice.
LANES = PACK_BYTES // 4
# The random nodes that repel a node in one step. Fewer make the map noisy, and these cost less than
# the neighbours do, as a whole slice shares them.
OTHERS = 32
# Added to a squared distance, so that two nodes that meet by chance are not thrown off the map.
SOFTENING = 0.05


class SlicedGraph(NamedTuple):
    """A graph in the sliced ELLPACK format, with its nodes renumbered in order of degree.

    Attributes
    ----------
    nodes
        The first number of each renumbered node.
    starts
        Slice s, which is LANES consecutive nodes, has the entries ``starts[s]:starts[s + 1]``.
    targets, weights
        For a slice, the first edge of each node, then the second of each, and so on. A node that
        has no more gets edges of weight 0.
    shuffled
        The nodes in random order, and OTHERS more from its beginning. A run of it repels a slice.
    """

    nodes: Array
    starts: Array
    targets: Array
    weights: Array
    shuffled: Array

    @classmethod
    def of(cls, graph: Adjacency, seed: int) -> SlicedGraph:
        degrees = np.diff(graph.starts)
        nodes = np.argsort(-degrees, kind="stable")
        starts = np.cumsum([0, *degrees[nodes[::LANES]] * LANES])
        edges = _sliced_edges(Adjacency.of(*graph), nodes, np.argsort(nodes), starts)
        order = np.random.default_rng(seed).permutation(len(nodes)).astype(np.int32)
        return cls(nodes, starts, *edges, np.resize(order, len(nodes) + OTHERS))

    @property
    def n_slices(self) -> int:
        return len(self.starts) - 1

    def padded(self, coordinates: Array) -> Array:
        """Coordinates as ``move_slices`` takes them: renumbered, in whole slices and pairs."""
        n_nodes, width = coordinates.shape
        positions = np.zeros((self.n_slices * LANES, width + width % 2), np.float32)
        positions[:n_nodes, :width] = coordinates[self.nodes]
        return positions

    def unpadded(self, positions: Array, width: int) -> Array:
        coordinates = np.empty((len(self.nodes), width), np.float32)
        coordinates[self.nodes] = positions[: len(self.nodes), :width]
        return coordinates

    def frozen(self) -> SlicedGraph:
        return SlicedGraph(*map(frozen, self))


@kernel
def _sliced_edges(
    graph: Adjacency, nodes: Array, numbers: Array, starts: Array
) -> tuple[Array, Array]:
    targets, weights = np.zeros(starts[-1], np.int32), np.zeros(starts[-1], np.float32)
    for number, node in enumerate(nodes):
        at = starts[number // LANES] + number % LANES
        for edge in range(graph.starts[node], graph.starts[node + 1]):
            targets[at] = numbers[graph.targets[edge]]
            weights[at] = graph.weights[edge] / graph.volumes[node]
            at += LANES
    return targets, weights


@intrinsic
def _load_pairs(typer: Any, values: Any, rows: Any, first: Any, width: Any, column: Any) -> Any:
    """Two adjacent columns of a float32 matrix, at the rows ``rows[first:first + LANES]``."""
    result = types.UniTuple(PackType(types.float32), 2)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrix, numbers, start, stride, offset = arguments
        # Each pair is read as one double, which halves the loads. Gather instructions are slower.
        pairs = ir.VectorType(ir.DoubleType(), LANES)(None)
        for lane in range(LANES):
            place = numbers, builder.add(start, start.type(lane))
            row = builder.load(address_in(context, builder, rows(rows), place, ir.IntType(32)))
            place = matrix, builder.add(builder.mul(builder.zext(row, stride.type), stride), offset)
            pair = builder.load(
                address_in(context, builder, signature, place, ir.DoubleType()), align=4
            )
            pairs = builder.insert_element(pairs, pair, ir.IntType(32)(lane))
        both = builder.bitcast(pairs, ir.VectorType(ir.FloatType(), 2 * LANES))
        columns = [pick_lanes(builder, both, both, range(k, 2 * LANES, 2)) for k in range(2)]
        return context.make_tuple(builder, result, columns)

    return result(values, rows, types.intp, types.intp, types.intp), emit


@kernel
def move_slices(
    graph: SlicedGraph,
    old: Array,
    new: Array,
    rate: float,
    repulsion: float,
    seed: int,
    first: int,
    last: int,
) -> None:
    """Write to ``new`` where the nodes of the slices ``first:last`` move from ``old``."""
    _, starts, targets, weights, shuffled = graph
    edges, columns = (starts, targets, weights), np.zeros((3, LANES), np.float32)
    for number in range(first, last):
        run = int(uniform_at(seed, number) * (len(shuffled) - OTHERS))
        # With its width as a constant, the loop for a plane does no work for a third coordinate.
        if old.shape[1] == 2:
            _move_slice(edges, shuffled, old, new, columns, rate, repulsion, number, run, 2)
        else:
            _move_slice(edges, shuffled, old, new, columns, rate, repulsion, number, run, 4)


@inlined_loop
def _move_slice(
    edges: tuple[Array, Array, Array],
    shuffled: Array,
    old: Array,
    new: Array,
    columns: Array,
    rate: float,
    repulsion: float,
    number: int,
    run: int,
    width: int,
) -> None:
    starts, targets, weights = edges
    solid, first = width > 2, np.uintp(number * LANES)
    for lane in range(np.uintp(LANES)):
        for axis in range(np.uintp(2 + solid)):
            columns[axis, lane] = old[first + lane, axis]
    x, y, z = load(columns, 0), load(columns, LANES), load(columns, 2 * LANES)

    sum_x = sum_y = sum_z = dz = splat(x, 0)
    for at in range(np.uintp(run), np.uintp(run + OTHERS)):
        other = np.uintp(shuffled[at])
        dx, dy = x - old[other, 0], y - old[other, 1]
        squares = dx * dx + (dy * dy + SOFTENING)
        if solid:
            dz = z - old[other, 2]
            squares += dz * dz
        push = (repulsion / OTHERS) / (squares * (squares + (1 - SOFTENING)))
        sum_x, sum_y = sum_x + push * dx, sum_y + push * dy
        if solid:
            sum_z += push * dz

    for edge in range(starts[number], starts[number + 1], LANES):
        dx, dy = _load_pairs(old, targets, edge, width, 0)
        dx, dy = dx - x, dy - y
        squares = dx * dx + (dy * dy + 1)
        if solid:
            dz = _load_pairs(old, targets, edge, width, 2)[0] - z
            squares += dz * dz
        pull = load(weights, edge) / squares
        sum_x, sum_y = sum_x + pull * dx, sum_y + pull * dy
        if solid:
            sum_z += pull * dz

    store(columns, 0, x + sum_x * rate)
    store(columns, LANES, y + sum_y * rate)
    store(columns, 2 * LANES, z + sum_z * rate)
    for lane in range(np.uintp(LANES)):
        for axis in range(np.uintp(2 + solid)):
            new[first + lane, axis] = columns[axis, lane]
