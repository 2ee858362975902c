"""What workers make of a partition's objects: pixels and hulls, whose size does not grow with n."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull

from evdist.belief import BestElement, MassBlock, MassRows, reports
from evdist.blocks import Blocks, uniforms
from evdist.compiled.jit import Array

STRIPS = 256


def codes_of(rows: MassRows) -> Blocks:
    """3 · (1 + label) + status for each object."""
    return rows.map(partial(_codes, BestElement(rows.focal), reports.statuses(rows.focal)))


def rasterize(
    rows: MassRows, points: Blocks, limits: Array, shape: tuple[int, int]
) -> tuple[Array, Array, Array]:
    """Objects in pixels, from one pass over masses and points in matching blocks.

    Returns the objects in each pixel and the code of a random one of them, both (height, width)
    with the bottom row first, and all objects by 1 + label and status (c + 1, 3), in view or not.
    """
    draw = partial(_draw, limits, shape, 3 * (len(rows.frame) + 1))
    counts, keys, totals = points.reduce(draw, codes_of(rows), points.positions(), merge=_overlay)
    codes = keys & 0xFFFFFFFF
    return counts[:-1].reshape(shape), codes[:-1].reshape(shape), totals.reshape(-1, 3)


def clusters_of(codes: Array) -> Array:
    """The label in each of ``codes_of``, or −1 for an outlier."""
    return np.where(codes % 3 == reports.OUTLIER, -1, codes // 3 - 1)


def pixel_centers(marked: Array) -> Array:
    """The (x, y) of the marked pixels, as shares of the view."""
    return ((np.argwhere(marked) + 0.5) / marked.shape)[:, ::-1]


def in_limits(shares: Array, limits: Array) -> Array:
    """Points in the data's units, from shares of the view."""
    return limits[:, 0] + shares * np.ptp(limits, axis=1)


def in_view(points: Array, limits: Array) -> Array:
    (left, right), (bottom, top) = limits
    x, y = points.T
    return (left <= x) & (x <= right) & (bottom <= y) & (y <= top)


def hulls(rows: MassRows, points: Blocks, clusters: Array) -> list[tuple[Array, Array]]:
    """The corners of the convex hulls of these clusters' lower and upper approximations."""
    members = rows.focal.incidence()[:, clusters].toarray().T > 0
    alone = rows.focal.sizes == 1
    groups = np.vstack([members & alone, members & ~alone])
    best = rows.map(reports.best_sets)
    found = points.reduce(partial(_hulls, groups), best, merge=_merge_hulls)
    sure, shared = found[: len(clusters)], found[len(clusters) :]
    return list(zip(sure, _merge_hulls([sure, shared]), strict=True))


def _codes(best_element: BestElement, statuses: Array, block: MassBlock) -> Array:
    return 3 * (1 + reports.labels(best_element, block)) + statuses[reports.best_sets(block)]


def _draw(
    limits: Array, shape: tuple[int, int], n_codes: int, points: Array, codes: Array, rows: Any
) -> tuple[Array, Array, Array]:
    column, row = (  # unlike clip, fmax makes a number of NaN
        np.fmin(np.fmax((own - low) * (size / (high - low)), 0), size - 1).astype(np.intp)
        for own, (low, high), size in zip(points.T, limits, shape[::-1], strict=True)
    )
    n_pixels = shape[0] * shape[1]  # one more takes what is out of view
    pixels = np.where(in_view(points, limits), row * shape[1] + column, n_pixels)
    # The largest draw wins the pixel, and carries its object's code in the low bits.
    draws = (uniforms(0, int(rows[0]), len(rows)) * 2**31).astype(np.int64)
    keys = np.zeros(n_pixels + 1, np.int64)
    np.maximum.at(keys, pixels, draws << 32 | codes)
    return np.bincount(pixels, minlength=n_pixels + 1), keys, np.bincount(codes, minlength=n_codes)


def _overlay(parts: Sequence[tuple[Array, Array, Array]]) -> tuple[Array, Array, Array]:
    counts, keys, totals = zip(*parts, strict=True)
    return np.sum(counts, axis=0), np.max(keys, axis=0), np.sum(totals, axis=0)


def _hulls(groups: Array, points: Array, best_sets: Array) -> list[Array]:
    return [_corners(points.compress(group[best_sets], axis=0)) for group in groups]


def _merge_hulls(parts: Sequence[list[Array]]) -> list[Array]:
    return [_corners(np.concatenate(same)) for same in zip(*parts, strict=True)]


def _corners(points: Array) -> Array:
    if len(points) < 4:
        return points
    # Joggling lets Qhull take points on a line, and wants both axes in one unit.
    x, y = ((own - own.min()) / (np.ptp(own) or 1.0) for own in points.T)
    outer = np.flatnonzero(_outer(x, y)) if len(points) > 4 * STRIPS else np.arange(len(points))
    if len(outer) < 4:
        return points[outer]
    return points[outer[ConvexHull(np.column_stack([x, y])[outer], qhull_options="QJ").vertices]]


def _outer(x: Array, y: Array) -> Array:
    """Which points of the unit square may be corners: none with others in all four quadrants."""
    strips, outer = 1 + (y * (STRIPS - 1)).astype(np.intp), np.zeros(len(x), bool)
    for across in (x, -x):
        reach = np.full(STRIPS + 2, -np.inf)
        np.maximum.at(reach, strips, across)
        below, above = np.maximum.accumulate(reach), np.maximum.accumulate(reach[::-1])[::-1]
        outer |= across > np.minimum(below[:-2], above[2:])[strips - 1]
    return outer
