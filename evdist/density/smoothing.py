"""The driver that turns blocks of objects into a chunked density.

Each object is sent to every chunk that its window reaches. A chunk is then binned and smoothed by
itself, so grids are never exchanged, and chunks that no object reaches cost nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import getitem
from typing import Any, NamedTuple

import dask
import numpy as np
import scipy.linalg
from dask.task_spec import GraphNode, List, Task, TaskRef
from dask.utils import format_bytes, parse_bytes

from evdist.blocks import Blocks, add, cut, join, near, refuse_if_huge
from evdist.blocks.core import FAN_IN, fused
from evdist.blocks.grid import SMALL_CELLS, Grid, constants, even_chunks, near_grid
from evdist.blocks.stores import Region, Store
from evdist.compiled.jit import Array
from evdist.density import adaptive, layout, search
from evdist.density.adaptive import Pilot, Widening
from evdist.density.layout import Axis, Runs
from evdist.density.parzen import bin_objects, steepest_ratio
from evdist.density.windows import GAUSSIAN_REACH, Smoother, Window

# Objects are routed and binned about this many at a time.
BATCH_ROWS = 2**20
# A coarser grid than this, in cells to a standard deviation, is blurred by binning alone.
LEAST_RESOLUTION = 0.5
REMEDY = "Use a wider bandwidth, a smaller grid_shape or fewer columns, or clip heavy tails."


class Extent(NamedTuple):
    """The runs of each column, and the sum and the Euclidean norm of the weights."""

    runs: list[Runs]
    weight: float
    norm: float


def measure(values: Blocks, weights: Blocks, reaches: Array) -> Extent:
    """One pass, for windows that reach this far along each axis."""
    return values.reduce(partial(_extent, 2 * reaches), weights, merge=partial(_merge, 2 * reaches))


class Kernel(NamedTuple):
    """What each object adds to the density: its ``window``, widened where the ``pilot`` is low."""

    window: Window
    bandwidth: Array
    pilot: Pilot | None
    widening: Widening
    weight: float  # of all the objects, by which the sum is divided


def lay_out(extent: Extent, kernel: Kernel, shape: Array | None, may_trim: bool) -> list[Axis]:
    """The axes of the grid. ``may_trim`` lets a large one leave out the stray objects."""
    window, bandwidth = kernel.window, kernel.bandwidth
    each = list(zip(extent.runs, window.spread * bandwidth, window.reach * bandwidth, strict=True))

    def axes_at(resolution: float, trim: float = 0.0) -> list[Axis]:
        return [Axis.over(runs, spread / resolution, reach, trim) for runs, spread, reach in each]

    if shape is None:
        axes = axes_at(window.resolution)
        trims = may_trim and math.prod(axis.n_cells for axis in axes) > 4 * SMALL_CELLS
        return axes_at(window.resolution, search.STRAY_SHARE) if trims else axes
    least = tuple(axis.n_cells for axis in axes_at(LEAST_RESOLUTION))
    if (shape < least).any():
        raise ValueError(
            f"grid_shape {tuple(map(int, shape))} is too coarse for the bandwidth {bandwidth}, "
            f"which needs at least {least}. Raise either, or use grid_shape='auto'."
        )
    return [
        Axis.of_length(runs, n_cells, reach, spread / LEAST_RESOLUTION)
        for (runs, spread, reach), n_cells in zip(each, shape, strict=True)
    ]


@dataclass(frozen=True)
class _Plan:
    """What the tasks need to know of the grid. ``widths`` are the window's spreads in cells."""

    axes: list[Axis]
    shape: Array
    sides: Array
    widths: Array
    weight: float
    pilot: Pilot | None
    widening: Widening

    @property
    def halos(self) -> Array:
        """From a chunk to the furthest objects that shape it and the ring of cells around it."""
        return np.array([axis.margin for axis in self.axes])

    def objects(self, rows: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Their places in cells, their weights, and the factors that widen their windows."""
        factors = (
            self.widening.factors(self.pilot.at(rows)) if self.pilot else np.ones(len(rows), "f4")
        )
        return layout.positions(self.axes, rows), weights, factors

    def box(self, region: Region, halos: Any) -> tuple[Array, Array]:
        """The corner and the shape of a region, widened as far as the grid allows."""
        corner = np.maximum([part.start for part in region] - halos, 0)
        return corner, np.minimum([part.stop for part in region] + halos, self.shape) - corner


def estimate_density(
    values: Blocks, weights: Blocks, axes: list[Axis], kernel: Kernel, store: Store | None
) -> tuple[Grid, float]:
    """The density, in the ``store`` if there is one, and the threshold of the gradient formula."""
    window, bandwidth, pilot, widening, weight = kernel
    shape, steps = tuple(axis.n_cells for axis in axes), np.array([axis.step for axis in axes])
    volume = math.prod(steps.tolist())
    if not 1e-250 < volume < 1e250:
        raise ValueError(f"A density overflows on cells with sides {steps}. Rescale the columns.")
    chunks = even_chunks(shape) if math.prod(shape) < 2**62 else _refuse_cells(shape, 2**62)
    sides = np.array([lengths[0] for lengths in chunks])
    widths, pilot = window.spread * bandwidth / steps, pilot if widening.most > 1 else None
    plan = _Plan(axes, np.array(shape), sides, widths, weight, pilot, widening)
    padded = math.prod(np.minimum(sides + 2 * plan.halos + 2, shape).tolist())
    refuse_if_huge(256 * padded, "Smoothing one chunk and its halo", REMEDY)

    given, values = values, near_grid(values, shape)
    weights = near(weights, values)
    if max(map(len, chunks)) == 1:
        places = np.zeros((1, len(shape)), np.int64)
        whole = tuple(slice(0, length) for length in shape)
        binned = constants([values.reduce(partial(_bin_rows, plan, whole), weights)])
    else:
        places, binned = _bin_by_chunk(values, weights, plan, chunks)
    regions = Grid(chunks, places, binned, "float64").regions
    # The window's own reach, if its halo is that of the widened ones.
    reaches = plan.halos - layout.SPARE_CELLS
    reaches = np.ceil(GAUSSIAN_REACH * plan.widths).astype(int) if plan.pilot else reaches
    smoother = window.smoother(bandwidth / steps, reaches.tolist())
    results = binned.map(partial(_smooth, plan, smoother, volume), constants(regions))
    grid, ratios = Grid.of(chunks, places, results, "float64").kept("density", given, store)
    return grid, max(ratios) / volume


def _bin_by_chunk(
    values: Blocks, weights: Blocks, plan: _Plan, chunks: Any
) -> tuple[Array, Blocks]:
    """The occupied chunks, and their binned weights. A first pass finds who goes where."""
    counts = tuple(map(len, chunks))
    most_copies = math.prod(np.minimum(2 * plan.halos // plan.sides + 1, counts).tolist())
    # Blocks keep their ends where they can: one that is cut may be sent to another worker.
    most = BATCH_ROWS // most_copies + 1
    lengths = [part for length in fused(values.lengths, most // 2) for part in cut(length, most)]
    values, weights = values.align(lengths), weights.align(lengths)
    senders: dict[int, list[tuple[int, int]]] = {}
    limit = parse_bytes(dask.config.get("evdist.grid-limit", "64 GiB")) // 8
    for block, census in enumerate(values.map(partial(_census, plan), weights).gather()):
        for number, count in census.tolist():
            senders.setdefault(number, []).append((block, count))
        if len(senders) * math.prod(plan.sides.tolist()) > limit:
            _refuse_cells(tuple(plan.shape.tolist()), limit)

    routed = values.map(partial(_route, plan), weights)
    graph, keys = routed.as_graph("route")
    graph = dict(graph)

    def pin(function: Any, *arguments: Any) -> TaskRef:
        key = (f"{keys[0][0]}-part", len(graph))
        graph[key] = Task(key, function, *arguments)
        return TaskRef(key)

    numbers = sorted(senders)
    places = np.column_stack(np.unravel_index(numbers, counts))
    tasks: list[GraphNode] = []
    for number, region in zip(numbers, Grid(chunks, places, routed, "").regions, strict=True):
        batches: list[list[Any]] = []
        held = BATCH_ROWS
        for block, count in senders[number]:
            if held + count > BATCH_ROWS:
                batches.append([])
                held = 0
            batches[-1].append(pin(getitem, TaskRef(keys[block]), number))
            held += count
        parts = [Task(None, partial(_bin_pieces, plan, region), List(*own)) for own in batches]
        while len(parts) > 1:
            groups = [parts[k : k + FAN_IN // 4] for k in range(0, len(parts), FAN_IN // 4)]
            parts = [Task(None, add, List(*(pin(np.asarray, p) for p in own))) for own in groups]
        tasks.append(parts[0])
    return places, replace(routed, tasks=tuple(tasks), graph=graph, known_lengths=None)


def _refuse_cells(shape: tuple[int, ...], limit: int) -> Any:
    raise ValueError(
        f"Too many cells: the occupied chunks of a grid of shape {shape} would take more than "
        f"{format_bytes(8 * limit)} (the Dask setting 'evdist.grid-limit'). {REMEDY}"
    )


def _extent(gaps: Array, rows: Array, weights: Array) -> Extent:
    rows = rows if weights.all() else rows[weights > 0]
    runs = [Runs.of(column, gap) for column, gap in zip(rows.T, gaps, strict=True)]
    return Extent(runs, weights.sum(), scipy.linalg.norm(weights))


def _merge(gaps: Array, parts: Sequence[Extent]) -> Extent:
    runs = [Runs.merge([part.runs[axis] for part in parts], gap) for axis, gap in enumerate(gaps)]
    _, weights, norms = zip(*parts, strict=True)
    return Extent(runs, sum(weights), math.hypot(*norms))


def _reached(plan: _Plan, placed: Array, weights: Array) -> tuple[Array, Array]:
    placed[weights == 0] = np.nan
    return layout.chunks_in_reach(placed, plan.shape, plan.sides, plan.halos)


def _census(plan: _Plan, rows: Array, weights: Array) -> Array:
    chunks = _reached(plan, layout.positions(plan.axes, rows), weights)[1]
    return np.column_stack(np.unique(chunks, return_counts=True))


def _route(plan: _Plan, rows: Array, weights: Array) -> dict[int, tuple[Array, ...]]:
    objects = plan.objects(rows, weights)
    sent, chunks = _reached(plan, objects[0], weights)
    groups = layout.rows_by_chunk(chunks).items()
    return {number: tuple(part[sent[own]] for part in objects) for number, own in groups}


def _bin_pieces(plan: _Plan, region: Region, pieces: list[tuple[Array, ...]]) -> Array:
    (placed, weights, factors), box = join(pieces), plan.box(region, plan.halos + 1)
    if plan.pilot:
        return adaptive.binned(placed, weights, factors, plan.widths, *box)
    return bin_objects(placed, weights, *box)


def _bin_rows(plan: _Plan, region: Region, rows: Array, weights: Array) -> Array:
    return _bin_pieces(plan, region, [plan.objects(rows, weights)])


def _smooth(
    plan: _Plan, smoother: Smoother, volume: float, binned: Array, region: Region
) -> tuple[Array, float]:
    """A chunk's flat density, and the gradient formula's share at its cells that hold objects."""
    origin = plan.box(region, plan.halos + 1)[0]
    corner, shape = plan.box(region, np.ones_like(origin))
    wanted = [range(at, at + length) for at, length in zip(corner - origin, shape, strict=True)]
    shares = smoother(binned[0], wanted)
    if plan.pilot:
        shares += binned[2][*(slice(own.start, own.stop) for own in wanted)]
    shares = shares / plan.weight

    def within(start: Array) -> Region:
        return tuple(slice(p.start - at, p.stop - at) for p, at in zip(region, start, strict=True))

    held = np.zeros(shares.shape, bool)
    held[within(corner)] = binned[1][within(origin)]
    ratio = steepest_ratio(shares, np.flatnonzero(held), 1 / plan.widths, plan.weight)
    # Rounding hides the order of the sums, which depends on the blocks and on the units.
    rounded = shares[within(corner)].astype(np.float32)
    return np.divide(rounded, volume, dtype=np.float64).ravel(), ratio
