"""The two things the network does to a block of objects: give it masses, and sum its gradient.

Prototype i has the support s = α exp(−γ d²), and so the odds r = s / (1 − s). Dempster's rule then
comes down to one product a class, R_q = Π (1 + u_iq r_i), which is pl(ω_q) / m(Ω):

    m({ω_q}) = (R_q − 1) / K,    m(Ω) = 1 / K,    K = 1 + Σ (R_q − 1).

A factor can reach 100, so products over a few prototypes at a time are added as logarithms.
The RBF network shares these loops. It has r = s, log R_q = Σ u_iq r_i, and 0 in place of the 1s.
"""

from typing import Any, NamedTuple

import numpy as np

from evdist.compiled.jit import Array, inlined, inlined_loop, kernel
from evdist.compiled.packs import (
    aligned_zeros,
    exp2,
    lane_sum,
    lanes,
    load,
    log2,
    maximum,
    minimum,
    splat,
    store,
)
from evdist.compiled.tiles import TILE, add_moments, read_tile, squared_distances

# Sums are rounded to whole numbers once for each strip of rows. Adding those is exact, so the
# total does not depend on how the strips are grouped.
STRIP = 4 * TILE
# Scaled coordinates are clipped to this, so that their squares stay finite.
REACH = 1e15

# Weighted masses, their sets (no columns if the masses are dense), and ``FocalSets.arrays``.
Labels = tuple[Array, Array, Array, Array, int]


class KernelNetwork(NamedTuple):
    """A network as the kernels read it. Floats have the dtype of the objects."""

    origin: Array  # x is read as (x − origin) · inverse_scale; padded to a multiple of four
    inverse_scale: Any
    prototypes: Array  # (p, d), in those coordinates
    slope: Array  # (p,) −log₂ s = slope · d² + offset
    offset: Array
    memberships: Array  # (p, c)
    rbf: bool = False  # whether those are an RBF network's weights


@inlined
def _depth(like: Array) -> int:
    """Supports below 2^−depth count as none. That keeps clear of subnormals, which are slow."""
    return 32 if like.itemsize == 4 else 256


@inlined
def _odds(
    block: Array, first: int, model: KernelNetwork, tile: Array, squares: Array, odds: Array
) -> None:
    read_tile(block, first, model.origin, model.inverse_scale, REACH, tile)
    squared_distances(block, first, tile, model.prototypes, squares)
    for i in range(len(model.slope)):
        slope, offset = splat(odds, model.slope[i]), splat(odds, model.offset[i])
        for at in range(i * TILE, (i + 1) * TILE, lanes(odds)):
            exponent = minimum(load(squares, at) * slope + offset, _depth(odds))
            store(odds, at, 1 / (exp2(exponent) - splat(odds, 1 - model.rbf)))


@inlined_loop
def _combine(odds: Array, model: KernelNetwork, plausibility: Array, ignorance: Array) -> None:
    """Fill in pl(ω_q) and m(Ω), or for an RBF network its softmax and 0."""
    memberships, (n_prototypes, n_classes) = model.memberships, model.memberships.shape
    step, run = lanes(odds), 4 * _depth(odds) // 7  # 100^run < 2^(7 · run) does not overflow
    logs = plausibility
    logs[:] = 0
    for t in range(0, TILE, 4 * step):
        for first in range(0, n_prototypes, run):
            for q in range(n_classes):
                p0 = p1 = p2 = p3 = splat(odds, 1 - model.rbf)
                for i in range(first, min(first + run, n_prototypes)):
                    u, at = splat(odds, memberships[np.uintp(i), q]), i * TILE + t
                    if model.rbf:
                        p0, p1 = p0 + u * load(odds, at), p1 + u * load(odds, at + step)
                        at += 2 * step
                        p2, p3 = p2 + u * load(odds, at), p3 + u * load(odds, at + step)
                        continue
                    p0 *= u * load(odds, at) + 1
                    p1 *= u * load(odds, at + step) + 1
                    p2 *= u * load(odds, at + 2 * step) + 1
                    p3 *= u * load(odds, at + 3 * step) + 1
                for part, product in enumerate((p0, p1, p2, p3)):
                    at = q * TILE + t + part * step
                    term = product / np.log(2) if model.rbf else log2(product)
                    store(logs, at, load(logs, at) + term)
    for t in range(0, TILE, step):
        top = splat(odds, 0)
        for at in range(t, n_classes * TILE, TILE):
            top = maximum(load(logs, at), top)
        total = one = exp2(maximum(0 - top, -_depth(odds))) * (1 - model.rbf)
        for at in range(t, n_classes * TILE, TILE):
            product = exp2(maximum(load(logs, at) - top, -_depth(odds)))
            store(plausibility, at, product)
            total += product - one
        share = 1 / total
        store(ignorance, t, one * share)
        for at in range(t, n_classes * TILE, TILE):
            store(plausibility, at, load(plausibility, at) * share)


@inlined_loop
def _errors(
    labels: Labels, first: int, plausibility: Array, ignorance: Array, weights: Array, pulls: Array
) -> float:
    """Return the tile's error, and fill ``pulls`` with its derivatives by log R_q.

    The error for a label A is the squared distance from the pignistic p to the nearest
    probability on A: ‖p‖² − Σ over A of p_q² + (1 − p(A))² / |A|. A soft label mixes these.
    """
    mass, sets, starts, members, n_classes = labels
    surplus = 1 - 1 / n_classes  # p_q = pl(ω_q) − surplus · m(Ω)
    error = 0.0
    pulls[:] = 0
    weights[:] = 0
    for row in range(min(TILE, len(mass) - first)):
        excess, own = surplus * ignorance[row], np.uintp(first + row)
        for entry in range(mass.shape[1]):
            weight, label = mass[own, entry], sets[own, entry] if sets.shape[1] else entry
            start, stop = starts[label], starts[label + 1]
            if weight == 0 or not 0 < stop - start < n_classes:
                continue
            outside = 1.0
            for member in range(start, stop):
                at = np.uintp(members[np.uintp(member)] * TILE + row)
                outside -= plausibility[at] - excess
            shortfall = outside / (stop - start)
            for member in range(start, stop):
                at = np.uintp(members[np.uintp(member)] * TILE + row)
                p = plausibility[at] - excess
                pulls[at] -= weight * (p + shortfall)
                error -= weight * p * p
            error += weight * outside * shortfall
            weights[row] += weight

    # What is left is the same for every label: ‖p‖², and the chain rule from p to log R.
    norms = splat(pulls, 0)
    for t in range(0, TILE, lanes(pulls)):
        excesses, mean = load(ignorance, t) * surplus, splat(pulls, 0)
        for place in range(t, n_classes * TILE, TILE):
            chance = load(plausibility, place) - excesses
            half_slope = load(pulls, place) + load(weights, t) * chance
            store(pulls, place, half_slope)
            norms += load(weights, t) * chance * chance
            mean += half_slope * chance
        for place in range(t, n_classes * TILE, TILE):
            store(pulls, place, (load(pulls, place) - mean) * load(plausibility, place) * 2)
    return error + lane_sum(norms)


@inlined_loop
def _back_propagate(
    pulls: Array, squares: Array, model: KernelNetwork, odds: Array, scratch: Array, sums: Array
) -> None:
    """Replace the odds by the derivatives by log s, and add to the prototypes' sums."""
    n_prototypes, n_classes = model.memberships.shape
    step, against, by_odds = lanes(odds), scratch[:TILE], scratch[TILE:]
    one = splat(odds, 1 - model.rbf)
    for i in range(n_prototypes):
        for t in range(0, TILE, step):
            store(against, t, 1 / load(odds, i * TILE + t))
            store(by_odds, t, 0)
        for q in range(n_classes):
            u, by_membership = splat(odds, model.memberships[i, q]), splat(odds, 0)
            for t in range(0, TILE, 2 * step):
                # ∂ log R_q / ∂u = 1 / (u + 1 / r). Division is slow, so two packs share one.
                first, second = load(against, t) + u * one, load(against, t + step) + u * one
                both = 1 / (first * second)
                h0 = load(pulls, q * TILE + t) * second * both
                h1 = load(pulls, q * TILE + t + step) * first * both
                by_membership += h0 + h1
                store(by_odds, t, load(by_odds, t) + h0 * u)
                store(by_odds, t + step, load(by_odds, t + step) + h1 * u)
            sums[i, 2 + q] += lane_sum(by_membership)
        slope, room = splat(odds, model.slope[i]), splat(odds, _depth(odds) - model.offset[i])
        by_alpha = by_gamma = splat(odds, 0)
        for t in range(0, TILE, step):
            square = load(squares, i * TILE + t)
            # Where the support was cut off it is constant, however far the object lies.
            felt = maximum(minimum(room - slope * square, 1), 0)
            by_support = load(by_odds, t) * (load(odds, i * TILE + t) * one + 1) * felt
            store(odds, i * TILE + t, by_support)
            by_alpha += by_support
            by_gamma -= by_support * square
        sums[i, 0] += lane_sum(by_alpha)
        sums[i, 1] += lane_sum(by_gamma)


@inlined_loop
def _finish(
    model: KernelNetwork, moments: Array, sums: Array, factor: float, gradient: Array
) -> None:
    """Move a strip's sums to the gradient, as whole numbers."""
    n_columns = model.prototypes.shape[1]
    for i in range(len(gradient)):
        gamma = model.slope[i] * np.log(2)
        sums[i, 1] *= gamma
        scale = 2 * np.sqrt(gamma) * factor
        for column in range(n_columns):
            pull = moments[i, column] - sums[i, 0] * model.prototypes[i, column]
            gradient[i, column] += np.rint(pull * scale)
        for k in range(sums.shape[1]):
            gradient[i, np.uintp(n_columns + k)] += np.rint(sums[i, k] * factor)
    moments[:] = 0
    sums[:] = 0


@kernel
def gradient_sums(
    block: Array, labels: Labels, model: KernelNetwork, factor: float
) -> tuple[float, Array]:
    """Return the error and its gradient, times ``factor`` and rounded strip by strip.

    The gradient has a row for each prototype: the derivatives by its position in units of 1 / √γ,
    by log α, by log γ, and by its memberships taken as free.
    """
    n_prototypes, n_classes = model.memberships.shape
    tile = aligned_zeros(len(model.origin) * TILE, block)
    squares = aligned_zeros(n_prototypes * TILE, block)
    odds = aligned_zeros(n_prototypes * TILE, block)
    plausibility = aligned_zeros(n_classes * TILE, block)
    pulls, scratch = aligned_zeros(n_classes * TILE, block), aligned_zeros(2 * TILE, block)
    ignorance, weights = scratch[:TILE], scratch[TILE:]
    moments = np.zeros((n_prototypes, len(model.origin)))
    sums = np.zeros((n_prototypes, 2 + n_classes))
    total, gradient = 0.0, np.zeros((n_prototypes, block.shape[1] + 2 + n_classes))

    for start in range(0, len(block), STRIP):
        error = 0.0
        for first in range(start, min(start + STRIP, len(block)), TILE):
            _odds(block, first, model, tile, squares, odds)
            _combine(odds, model, plausibility, ignorance)
            error += _errors(labels, first, plausibility, ignorance, weights, pulls)
            _back_propagate(pulls, squares, model, odds, scratch, sums)
            add_moments(odds, tile, moments)
        total += np.rint(error * factor)
        _finish(model, moments, sums, factor, gradient)
    return total, gradient


@kernel
def masses(block: Array, model: KernelNetwork) -> Array:
    """Return the n × (c + 1) masses of the classes and of Ω."""
    n_prototypes, n_classes = model.memberships.shape
    tile = aligned_zeros(len(model.origin) * TILE, block)
    squares = aligned_zeros(n_prototypes * TILE, block)
    plausibility, ignorance = aligned_zeros(n_classes * TILE, block), aligned_zeros(TILE, block)
    mass = np.empty((len(block), n_classes + 1))

    for first in range(0, len(block), TILE):
        odds = squares  # the distances are not needed again
        _odds(block, first, model, tile, squares, odds)
        _combine(odds, model, plausibility, ignorance)
        for row in range(min(TILE, len(block) - first)):
            out = mass[first + row]
            total = out[n_classes] = np.float64(ignorance[row])
            for q in range(n_classes):
                out[q] = max(plausibility[np.uintp(q * TILE + row)] - ignorance[row], 0)
                total += out[q]
            share = 1 / total  # float32 is 10⁻⁷ off
            for q in range(n_classes + 1):
                out[q] *= share
    return mass
