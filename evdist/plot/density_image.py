"""A fitted density, of any size and dimension, reduced to pixels chunk by chunk."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from evdist.blocks.core import constants
from evdist.compiled.jit import Array
from evdist.density.estimator import FittedDensity

MOST_PIXELS = 600
# The share of the density that may lie beyond each side of the view.
TAIL = 1e-3


class DensityImage(NamedTuple):
    """The edges of the pixels along each axis shown, and each pixel's highest cell.

    ``located`` has that cell's density and 1 + its peak along its last axis, as cuts take them.
    """

    edges: list[Array]
    located: Array


def view_of(fitted: FittedDensity, shown: Sequence[int]) -> Array:
    """Limits along these axes that hold every cluster's top, and all but the density's tails."""
    grid, limits = fitted.tree.grid, []
    profiles = grid.boxes().map(partial(_profiles, shown)).gather()
    tops = fitted.tree.peaks.cells[fitted.cut.summits]
    for number, axis in enumerate(shown):
        profile, own = np.zeros(grid.shape[axis]), fitted.axes[axis]
        for region, found in zip(grid.regions, profiles, strict=True):
            profile[region[axis]] += found[number]
        ends = np.searchsorted(np.cumsum(profile), profile.sum() * np.array([TAIL, 1 - TAIL]))
        at = own.coordinates(np.append(ends, tops[:, axis]))
        spare = 0.06 * np.ptp(at) + 2 * own.step
        limits.append([at.min() - spare, at.max() + spare])
    return np.array(limits)


def image_of(fitted: FittedDensity, shown: Sequence[int], limits: Array) -> DensityImage:
    """A pixel spans whole cells, and all the axes that are not shown."""
    edges, pixels = [], []
    for axis, (low, high) in zip(shown, limits, strict=True):
        own = fitted.axes[axis]
        at = own.coordinates(np.arange(own.n_cells))
        side = own.step * np.ceil((high - low) / own.step / MOST_PIXELS)
        first = at[min(np.searchsorted(at, low), len(at) - 1)] - own.step / 2
        first -= side * np.ceil((first - low) / side)
        edges.append(first + side * np.arange(max(np.ceil((high - first) / side), 2) + 1))
        pixels.append(np.searchsorted(edges[-1], at) - 1)

    grid, shape = fitted.tree.grid, [len(own) - 1 for own in edges]
    places = [[own[r[axis]] for own, axis in zip(pixels, shown, strict=True)] for r in grid.regions]
    top = fitted.tree.peaks.heights[0]
    pool = partial(_pool, shown, shape, top)
    keys = np.zeros(shape, np.int64)
    pooled = fitted.chunks.chunks.map(pool, constants(grid.shapes), constants(places))
    for at, highest in pooled.gather():
        keys[np.ix_(*at)] = np.maximum(keys[np.ix_(*at)], highest)
    levels = (keys >> 32).astype(np.int32).view(np.float32) * np.float64(top)
    return DensityImage(edges, np.stack([levels, keys & 0xFFFFFFFF], axis=-1))


def _profiles(shown: Sequence[int], box: Array) -> list[Array]:
    return [box.sum(tuple(set(range(box.ndim)) - {axis}), float) for axis in shown]


def _pool(
    shown: Sequence[int],
    n_pixels: Sequence[int],
    top: float,
    terrain: tuple[Array, Array],
    shape: tuple[int, ...],
    pixels: list[Array],
) -> tuple[list[Array], Array]:
    """The pixels that a chunk covers along each axis, and the key of their highest cells."""
    # The bits of positive floats sort as the floats do, so one maximum finds level and peak.
    bits = (terrain[0] / top).astype(np.float32).view(np.int32)
    keys = (bits.astype(np.int64) << 32 | terrain[1]).reshape(shape)
    keys = np.moveaxis(keys, shown, range(len(shown))).max(tuple(range(len(shown), len(shape))))
    covered = []
    for axis, (own, count) in enumerate(zip(pixels, n_pixels, strict=True)):
        inside = (own >= 0) & (own < count)
        distinct, starts = np.unique(own[inside], return_index=True)
        keys = np.maximum.reduceat(keys.compress(inside, axis), starts, axis)
        covered.append(distinct)
    return covered, keys
