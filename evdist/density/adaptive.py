"""Windows that widen where objects are sparse (Breiman, Meisel and Purcell 1977).

A bandwidth that parts thin clusters shows a wide one as scattered objects. So each object's window
grows until it holds a few objects, as judged by a *pilot*: a rough density of the sample.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from evdist.blocks import Sample, weighted_quantile
from evdist.compiled.jit import Array, frozen, inlined, kernel
from evdist.density.layout import Axis, Runs, addresses, positions
from evdist.density.parzen import bin_objects

# A window holds at least this many objects, counted by the noise that they leave.
HELD = 5
# The pilot is the density in the smallest box around a place that holds this many objects.
PILOT_OBJECTS, PILOT_CELLS = 10, 2**18
# No window is wider than this share of the objects needs, so that strays do not spread the grid.
SPARSEST = 0.03
# In bandwidths, by the number of dimensions. Each chunk takes objects from REACH times as far.
WIDEST, REACH = {1: 16, 2: 16, 3: 4}, 3.5
BARELY = 1.05


class Pilot(NamedTuple):
    """``sums`` has the share of the sample in all the cells before each corner of a grid."""

    axes: list[Axis]
    sums: Array
    aspect: Array  # a box's sides, in cells
    enough: float  # the share that a box must hold
    least: float = -np.inf  # the log density that few objects are below

    @classmethod
    def of(cls, sample: Sample, size: float, units: Array) -> Pilot:
        """``size`` is what the sample is worth in independent objects. Boxes follow ``units``."""
        values, weights = sample.values, sample.weights / sample.weights.sum()
        side = round(min(PILOT_CELLS, 2000 * len(values)) ** (1 / len(units)))
        axes = [_axis(column, side, unit) for column, unit in zip(values.T, units, strict=True)]
        shape = np.array([axis.n_cells for axis in axes])
        chunks, cells = addresses(positions(axes, values), shape, shape)
        sums = np.bincount(cells, weights * (chunks == 0), shape.prod()).reshape(shape)
        for axis in range(len(shape)):
            sums = sums.cumsum(axis)
        aspect = units / [axis.step for axis in axes]
        pilot = cls(axes, np.pad(sums, (1, 0)), aspect / aspect.max(), PILOT_OBJECTS / size)
        return pilot._replace(least=weighted_quantile(pilot.at(values), weights, SPARSEST))

    def at(self, rows: Array) -> Array:
        """The log density, which is very low off the grid."""
        lacking = 3 - self.sums.ndim
        sums = np.pad(self.sums[(None,) * lacking], [(1, 0)] * lacking + [(0, 0)] * self.sums.ndim)
        placed, aspect = _in_three(positions(self.axes, rows)), _in_three(self.aspect[None])
        # The slack keeps rounding from deciding a box that holds just enough.
        shares = _box_shares(frozen(sums), placed, aspect[0], min(self.enough, 1) * (1 - 1e-6))
        return np.log(shares) - sum(math.log(axis.step) for axis in self.axes)


class Widening(NamedTuple):
    """How much wider than one bandwidth the windows are: ``most`` times at most."""

    level: float  # the log density at which an unwidened window holds enough
    most: float
    n_axes: int

    @classmethod
    def of(cls, pilot: Pilot | None, size: float, bandwidth: Array) -> Widening:
        level = math.log(HELD / size) - np.log(2 * math.sqrt(math.pi) * bandwidth).sum()
        most = 1.0
        if pilot is not None:
            most = float(cls(level, WIDEST[len(bandwidth)], len(bandwidth)).factors(pilot.least))
        return cls(level, most, len(bandwidth))

    def factors(self, log_density: Array | float) -> Array:
        logs = np.minimum((self.level - log_density) / self.n_axes, math.log(self.most))
        return np.where(logs > math.log(BARELY), np.exp(logs), 1.0)


def binned(
    placed: Array, weights: Array, factors: Array, widths: Array, corner: Array, shape: Array
) -> Array:
    """As ``bin_objects``, with a third layer that has the widened windows, ready made.

    ``widths`` are the bandwidths in cells.
    """
    wide = np.flatnonzero((factors > 1) & (weights > 0) & ~np.isnan(placed).any(axis=1))
    narrow = np.array(weights, float)
    narrow[wide] *= 1e-100  # which still marks its cell
    windows = np.zeros((1,) * (3 - len(shape)) + tuple(shape))
    spreads = _in_three(factors[wide, None] * widths)
    _add_windows(_in_three(placed[wide] - corner), spreads, frozen(weights[wide], float), windows)
    return np.concatenate([bin_objects(placed, narrow, corner, shape), windows.reshape(1, *shape)])


def _axis(column: Array, n_cells: int, unit: float) -> Axis:
    """A gap of a unit or more is cut down to that."""
    runs = Runs.of(column, unit).without_lightest(SPARSEST / 10)
    length = (runs.highs - runs.lows + unit).sum()
    return Axis.over(runs, length / n_cells, unit / 2)


def _in_three(columns: Array) -> Array:
    return frozen(np.pad(columns, [(0, 0), (3 - columns.shape[1], 0)]), float)


@inlined
def _box(sums: Array, place: Array, aspect: Array, radius: int) -> tuple[float, int]:
    """The share within this many cells along the longest side, and the number of those cells."""
    x, y, z = int(place[0] + 0.5), int(place[1] + 0.5), int(place[2] + 0.5)
    a, b, c = (
        int(radius * aspect[0] + 0.5),
        int(radius * aspect[1] + 0.5),
        int(radius * aspect[2] + 0.5),
    )
    x0, y0, z0 = max(x - a, 0), max(y - b, 0), max(z - c, 0)
    x1, y1 = min(x + a + 1, sums.shape[0] - 1), min(y + b + 1, sums.shape[1] - 1)
    z1 = min(z + c + 1, sums.shape[2] - 1)
    far = sums[x1, y1, z1] - sums[x1, y1, z0] - sums[x1, y0, z1] + sums[x1, y0, z0]
    near = sums[x0, y1, z1] - sums[x0, y1, z0] - sums[x0, y0, z1] + sums[x0, y0, z0]
    return far - near, (2 * a + 1) * (2 * b + 1) * (2 * c + 1)


@kernel
def _box_shares(sums: Array, placed: Array, aspect: Array, enough: float) -> Array:
    """For each place, the share for each cell of the first box that holds enough."""
    found = np.full(len(placed), 1e-300)
    for row in range(len(placed)):
        radius = 0 if np.isfinite(placed[row, 0] + placed[row, 1] + placed[row, 2]) else sums.size
        while radius < max(sums.shape):
            share, n_cells = _box(sums, placed[row], aspect, radius)
            if share >= enough:
                found[row] = share / n_cells
                break
            radius += 1 + radius // 6
    return found


@kernel
def _add_windows(placed: Array, spreads: Array, weights: Array, box: Array) -> None:
    """Gaussians that are lowered to end at 0, since a step would make peaks in other windows."""
    taps, lows, highs = np.ones((3, max(box.shape))), np.zeros(3, np.int64), np.ones(3, np.int64)
    floor = math.exp(-(REACH**2) / 2)
    area = math.sqrt(2 * math.pi) * math.erf(REACH / math.sqrt(2)) - 2 * REACH * floor
    for row in range(len(placed)):
        for axis in range(3):
            at, spread = placed[row, axis], spreads[row, axis]
            if spread:
                lows[axis] = max(math.ceil(at - REACH * spread), 0)
                highs[axis] = min(math.floor(at + REACH * spread) + 1, box.shape[axis])
                for cell in range(lows[axis], highs[axis]):
                    bell = math.exp(-(((cell - at) / spread) ** 2) / 2)
                    taps[axis, cell] = max(bell - floor, 0.0) / (area * spread)
        last = taps[2, lows[2] :]
        for x in range(lows[0], highs[0]):
            for y in range(lows[1], highs[1]):
                weight, line = weights[row] * taps[0, x] * taps[1, y], box[x, y, lows[2] :]
                for z in range(highs[2] - lows[2]):
                    line[z] += weight * last[z]
