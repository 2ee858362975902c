"""The E-step of several mixtures on one block, and what is made of it: sums, or intervals.

Mixtures come as ``Mixtures.terms``: means, whitening factors and offsets, with a first axis for
the mixtures, and with columns padded by zeros to whole packs. A factor is the lower triangular W
with WᵀW = Σ⁻¹, or has one row if it is diagonal. Differences from a mean are taken before any
product, so nothing cancels however far the clusters lie from the origin.
"""

import math
from typing import Any

import numpy as np

from evdist.blocks import uniform_at
from evdist.compiled.jit import Array, inlined, inlined_loop, kernel
from evdist.compiled.packs import exp2, load, log2, maximum, minimum, splat, store

LANES, TILE = 8, 64
# A smaller posterior adds less to a sum than its rounding does.
NEGLIGIBLE = 1e-14
LN2, FARTHEST = math.log(2), 1e300


@inlined
def poisson(draw: float) -> int:
    """The count, of mean 1, at this quantile: how often a bootstrap sample holds a row."""
    count, term = 0, math.exp(-1)
    while draw >= term and count < 20:
        draw -= term
        count += 1
        term /= count
    return count


@inlined_loop
def _put(block: Array, row: int, tile: Array, place: int) -> None:
    for column in range(block.shape[1]):
        tile[column, place] = block[row, column]


@inlined_loop
def _squares(tile: Array, t: int, n_columns: int, mean: Array, factor: Array) -> Any:
    """‖W (x − μ)‖² for a pack of objects."""
    total = splat(tile, 0)
    if len(factor) == 1:
        for j in range(n_columns):
            y = (load(tile, j * TILE + t) - mean[j]) * factor[0, j]
            total = total + y * y
        return total
    for i in range(0, n_columns, 4):
        a, b, c, d = factor[i], factor[i + 1], factor[i + 2], factor[i + 3]
        s0 = s1 = s2 = s3 = splat(tile, 0)
        for j in range(i + 4):
            x = load(tile, j * TILE + t) - mean[j]
            s0, s1, s2, s3 = s0 + x * a[j], s1 + x * b[j], s2 + x * c[j], s3 + x * d[j]
        total = total + (s0 * s0 + s1 * s1) + (s2 * s2 + s3 * s3)
    return total


@kernel
def _expect(
    tile: Array, count: int, n_columns: int, means: Array, factors: Array, offsets: Any, out: Array
) -> None:
    """Fill a row of ``out`` with each cluster's posterior, and the last with the log density."""
    c = len(means)
    for k in range(c):
        mean, factor = means[k], factors[min(k, len(factors) - 1)]
        for t in range(0, count, LANES):
            squares = minimum(_squares(tile, t, n_columns, mean, factor), FARTHEST)
            store(out, k * TILE + t, offsets[k] - 0.5 * squares)
    for t in range(0, count, LANES):
        top, total = load(out, t), splat(out, 0)
        for k in range(1, c):
            top = maximum(top, load(out, k * TILE + t))
        for k in range(c):
            share = exp2(maximum((load(out, k * TILE + t) - top) * (1 / LN2), -900.0))
            store(out, k * TILE + t, share)
            total = total + share
        inverse = 1 / total
        for k in range(c):
            store(out, k * TILE + t, load(out, k * TILE + t) * inverse)
        store(out, c * TILE + t, top + LN2 * log2(total))


@inlined_loop
def _add_products(pulled: Array, centred: Array, count: int, n_columns: int, out: Array) -> None:
    """out += pulledᵀ centred over ``count`` rows: its lower triangle, or its diagonal."""
    width = centred.shape[1]
    if len(out) == 1:
        for j in range(0, width, LANES):
            total = load(out, j)
            for at in range(j, count * width, width):
                total = total + load(pulled, at) * load(centred, at)
            store(out, j, total)
        return
    for i in range(0, n_columns, 4):
        for j in range(0, i + 4, LANES):
            s0 = s1 = s2 = s3 = splat(out, 0)
            for row in range(count):
                x, own = load(centred, row * width + j), pulled[row]
                s0, s1 = s0 + x * own[np.uintp(i)], s1 + x * own[np.uintp(i + 1)]
                s2, s3 = s2 + x * own[np.uintp(i + 2)], s3 + x * own[np.uintp(i + 3)]
            for step, total in enumerate((s0, s1, s2, s3)):
                at = (i + step) * width + j
                store(out, at, load(out, at) + total)


@kernel
def add_sums(
    block: Array, weights: Array, first_row: int, seeds: Array, terms: Any, sums: Any
) -> None:
    """Add a block to each mixture's Σ w log f(x), Σ w p, Σ w p (x − μ) and Σ w p (x − μ)(x − μ)ᵀ.

    With ``seeds``, one a mixture, each w is multiplied by a count drawn for the row's number.
    """
    (means, factors, offsets), (likelihoods, counts, shifts, scatters) = terms, sums
    (n_rows, n_columns), (n_mixtures, c, width) = block.shape, means.shape
    tile, rows, held = np.zeros((width, TILE)), np.zeros((TILE, width)), np.zeros(TILE)
    centred, pulled, found = np.zeros_like(rows), np.zeros_like(rows), np.zeros((c + 1, TILE))
    for b in range(n_mixtures):
        row = 0
        while row < n_rows:
            count = 0
            while row < n_rows and count < TILE:
                weight = weights[row]
                if len(seeds):
                    weight *= poisson(uniform_at(seeds[b], first_row + row))
                if weight > 0:
                    for column in range(n_columns):
                        tile[column, count] = rows[count, column] = block[row, column]
                    held[count] = weight
                    count += 1
                row += 1
            _expect(tile, count, n_columns, means[b], factors[b], offsets[b], found)
            likelihood = 0.0
            for t in range(count):
                likelihood += held[t] * found[c, t]
            likelihoods[b] += likelihood
            for k in range(c):
                members, total, at = 0, 0.0, (b * c + k) * width
                for t in range(count):
                    if found[k, t] > NEGLIGIBLE:
                        pull = found[k, t] * held[t]
                        for j in range(0, width, LANES):
                            x = load(rows, t * width + j) - load(means, at + j)
                            store(centred, members * width + j, x)
                            store(pulled, members * width + j, x * pull)
                        members, total = members + 1, total + pull
                if members:
                    counts[b, k] += total
                    for j in range(0, width, LANES):
                        shift = splat(shifts, 0)
                        for member in range(members):
                            shift = shift + load(pulled, member * width + j)
                        store(shifts, at + j, load(shifts, at + j) + shift)
                    _add_products(pulled, centred, members, n_columns, scatters[b, k])


@kernel
def posteriors(block: Array, terms: Any) -> Array:
    """(mixtures, n, c + 1): each cluster's posterior probability, and then the log density."""
    means, factors, offsets = terms
    (n_rows, n_columns), (n_mixtures, c, width) = block.shape, means.shape
    tile, found = np.zeros((width, TILE)), np.zeros((c + 1, TILE))
    result = np.empty((n_mixtures, n_rows, c + 1))
    for first in range(0, n_rows, TILE):
        count = min(TILE, n_rows - first)
        for t in range(count):
            _put(block, first + t, tile, t)
        for b in range(n_mixtures):
            _expect(tile, count, n_columns, means[b], factors[b], offsets[b], found)
            for t in range(count):
                for k in range(c + 1):
                    result[b, first + t, k] = found[k, t]
    return result


@kernel
def percentiles(block: Array, terms: Any, tail: float) -> Array:
    """(2, n, c): the quantiles ``tail`` and 1 − ``tail`` of each posterior, over the mixtures."""
    means, factors, offsets = terms
    (n_rows, n_columns), (n_mixtures, c, width) = block.shape, means.shape
    position = tail * (n_mixtures - 1)
    rank, part = int(position), position - int(position)
    tile, found = np.zeros((width, TILE)), np.zeros((c + 1, TILE))
    # The least and the largest values so far, in order, up to the two around the quantile.
    ends, size = np.empty((2, rank + 2, c, TILE)), c * TILE
    result = np.empty((2, n_rows, c))
    for first in range(0, n_rows, TILE):
        count = min(TILE, n_rows - first)
        for t in range(count):
            _put(block, first + t, tile, t)
        ends[0], ends[1] = 1.0, 0.0
        for b in range(n_mixtures):
            _expect(tile, count, n_columns, means[b], factors[b], offsets[b], found)
            for at in range(0, size, LANES):
                low = high = load(found, at)
                for place in range(at, (rank + 2) * size, size):
                    other = place + (rank + 2) * size
                    least, largest = load(ends, place), load(ends, other)
                    store(ends, place, minimum(low, least))
                    store(ends, other, maximum(high, largest))
                    low, high = maximum(low, least), minimum(high, largest)
        for side in range(2):
            for t in range(count):
                for k in range(c):
                    outer, inner = ends[side, rank, k, t], ends[side, rank + 1, k, t]
                    result[side, first + t, k] = outer + part * (inner - outer)
    return result
