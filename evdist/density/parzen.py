"""Kernels that turn objects into a density on one chunk: binning and convolution.

Positions here are in cells. An object is shared among the three nearest cells of each axis by a
quadratic spline. That adds the same variance wherever the object lies, so the kernel can give it
back, and two cells to a bandwidth are as exact as six would be with linear binning.
"""

import math
from collections.abc import Sequence

import numpy as np

from evdist.compiled.jit import Array, frozen, kernel

BINNING_VARIANCE = 0.25
STRETCH = 512


def gaussian_taps(variance: float, reach: int) -> Array:
    """Weights for the cells from -reach to reach, which sum to 1 and have this variance."""
    squares = np.arange(-reach, reach + 1.0) ** 2
    variance = width = max(variance, 1e-3)
    # A bell sampled at about its own width is narrower than the curve, so it is widened to fit.
    for _ in range(1 if variance > 0.6 else 30):
        taps = np.exp(-squares / (2 * max(width, 0.05)))
        taps /= taps.sum()
        width += (variance - taps @ squares) / 2
    return taps


def convolve(taps: Sequence[Array], counts: Array, wanted: Sequence[range]) -> Array:
    """Convolve each axis with its symmetric taps, at the wanted cells. Beyond the box is 0."""
    for axis, (weights, cells) in enumerate(zip(taps, wanted, strict=True)):
        before, after = counts.shape[:axis], counts.shape[axis + 1 :]
        result = np.zeros((*before, len(cells), *after))
        rows, first = math.prod(before), cells.start - len(weights) // 2
        source = frozen(counts).reshape(rows, -1)
        _convolve(source, weights, first, math.prod(after), result.reshape(rows, -1))
        counts = result
    return counts


@kernel
def _convolve(source: Array, taps: Array, first: int, stride: int, result: Array) -> None:
    for row in range(len(source)):
        for start in range(0, result.shape[1], STRETCH):
            stop = min(start + STRETCH, result.shape[1])
            for tap in range(len(taps)):
                weight, shift = taps[tap], (first + tap) * stride
                low, high = max(start, -shift), min(stop, source.shape[1] - shift)
                total, shifted = result[row, low:], source[row, low + shift :]
                for cell in range(high - low):
                    total[cell] += weight * shifted[cell]


def bin_objects(positions: Array, weights: Array, corner: Array, shape: Array) -> Array:
    """Spread weights over a box of cells, and mark the cell nearest to each object.

    Returns (2, *shape): the weights and the marks. Objects nearest to the box's outermost cells,
    or outside it, are left out.
    """
    strides = np.cumprod([1, *shape[:0:-1]])[::-1].copy()
    binned = np.zeros((2, *shape))
    _bin(frozen(positions), frozen(weights), corner, shape, strides, binned.reshape(2, -1))
    return binned


@kernel
def _bin(
    positions: Array, weights: Array, corner: Array, shape: Array, strides: Array, binned: Array
) -> None:
    last = len(shape) - 1
    shares, cells = np.empty(3**last), np.empty(3**last, np.int64)
    for row in range(len(positions)):
        shares[0], cells[0], count = weights[row], 0, 1
        for axis in range(last + 1):
            position = positions[row, axis] - corner[axis]
            if not (0.5 <= position < shape[axis] - 1.5 and weights[row] > 0):
                break
            nearest = int(position + 0.5)
            off = position - nearest
            below, middle, above = (0.5 - off) ** 2 / 2, 0.75 - off * off, (0.5 + off) ** 2 / 2
            for k in range(count):
                share, cell = shares[k], cells[k] + nearest * strides[axis]
                if axis < last:
                    shares[k], cells[k] = share * middle, cell
                    shares[count + k], cells[count + k] = share * below, cell - strides[axis]
                    shares[2 * count + k] = share * above
                    cells[2 * count + k] = cell + strides[axis]
                else:
                    binned[0, cell - 1] += share * below
                    binned[0, cell] += share * middle
                    binned[0, cell + 1] += share * above
            if axis == last:
                binned[1, cells[0] + nearest] = 1
            count *= 3


def steepest_ratio(shares: Array, cells: Array, steps: Array, n_objects: float) -> float:
    """The greatest ‖∇d‖ · d^(−1/D) at some flat cells that are not outermost, as a cell's share.

    The formula counts d in objects per unit volume. ``steps`` are a cell's sides.
    """
    flat, per_share = shares.ravel(), n_objects / steps.prod()
    cells = cells[flat[cells] > 0]
    strides = np.array(shares.strides) // shares.itemsize
    squares = sum(
        ((flat[cells + stride] - flat[cells - stride]) / (2 * step)) ** 2
        for stride, step in zip(strides, steps, strict=True)
    )
    ratios = np.sqrt(squares) * (per_share * flat[cells]) ** (-1 / shares.ndim)
    return float(ratios.max(initial=0))
