"""The two things c-means does to a block of objects: sum it for a pass, and give it masses.

With cost(A) = |A|^α d_A² (δ² for ∅) and p = 1 / (β − 1), each set has a ratio = least cost / cost
in (0, 1] and an affinity = ratio^p. Then m(A) = affinity / Σ affinity, and
m(A)^β = affinity · ratio / (Σ affinity)^β, so no power can overflow.
"""

from typing import Any, NamedTuple

import numpy as np

from evdist.compiled.jit import Array, inlined, kernel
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

LARGEST_WHOLE_POWER = 15


class Operands(NamedTuple):
    """A model as the kernels read it. Floats have the dtype of the objects."""

    origin: Array  # x is read as (x − origin) · inverse_scale; padded to a multiple of four
    inverse_scale: Any
    centers: Array  # (c, d) prototypes, in those coordinates
    starts: Array  # (f + 1,) set k is members[starts[k]:starts[k + 1]]
    members: Array
    slope: Array  # (f,) |A|^(α − 1): cost = slope · Σ squared distances to the members + offset
    offset: Array
    power: float  # p
    whole_power: int  # p if it is a small whole number, else 0
    tiny: Any  # costs stay in [tiny, 1 / tiny], affinity · ratio above it; tiny² is normal


@inlined
def _costs(squares: Array, model: Operands, costs: Array, least: Array) -> None:
    step = lanes(costs)
    floor, ceiling = splat(costs, model.tiny), splat(costs, 1 / model.tiny)
    least[:] = 1 / model.tiny
    for k in range(len(model.slope)):
        slope, offset = splat(costs, model.slope[k]), splat(costs, model.offset[k])
        start, stop = model.starts[k], model.starts[k + 1]
        for t in range(0, TILE, 4 * step):
            s0 = s1 = s2 = s3 = splat(costs, 0)
            for member in range(start, stop):
                at = model.members[np.uintp(member)] * TILE + t
                s0, s1 = s0 + load(squares, at), s1 + load(squares, at + step)
                s2, s3 = s2 + load(squares, at + 2 * step), s3 + load(squares, at + 3 * step)
            for part, total in enumerate((s0, s1, s2, s3)):
                cost = maximum(minimum(total * slope + offset, ceiling), floor)
                at = t + part * step
                store(costs, k * TILE + at, cost)
                store(least, at, minimum(load(least, at), cost))


@inlined
def _whole_power(x: Any, power: int) -> Any:
    result = x if power & 8 else splat(x, 1)
    for bit in (4, 2, 1):
        result = result * result * x if power & bit else result * result
    return result


@inlined
def _affinities(model: Operands, costs: Array, least: Array, sums: Array, weigh: bool) -> None:
    """Replace costs by affinities, times the ratios if ``weigh``, and sum the affinities."""
    step = lanes(costs)
    # Arithmetic on subnormal numbers is a hundred times slower: stay clear of them.
    floor = splat(costs, model.tiny ** (1 / (model.power + 1)))
    power, whole = splat(costs, model.power), model.whole_power
    sums[:] = 0
    for k in range(len(model.slope)):
        for t in range(0, TILE, 2 * step):
            # Division is the slowest step of a pass, so two packs share one.
            first, second = load(costs, k * TILE + t), load(costs, k * TILE + t + step)
            both = 1 / (first * second)
            for at, inverse in ((t, both * second), (t + step, both * first)):
                ratio = maximum(load(least, at) * inverse, floor)
                if whole == 1:
                    affinity = ratio
                elif whole:
                    affinity = _whole_power(ratio, whole)
                else:
                    affinity = exp2(power * log2(ratio))
                store(sums, at, load(sums, at) + affinity)
                store(costs, k * TILE + at, affinity * ratio if weigh else affinity)


@kernel
def pass_sums(block: Array, weights: Array, model: Operands) -> tuple[float, Array, Array]:
    """Return J, Σ w m(A)^β for each focal set, and B; empty ``weights`` count as ones."""
    n_clusters, n_columns = model.centers.shape
    n_sets, step = len(model.slope), lanes(block)
    padded = len(model.origin)
    tile, costs = aligned_zeros(padded * TILE, block), aligned_zeros(n_sets * TILE, block)
    squares = aligned_zeros(n_clusters * TILE, block)
    least, sums = aligned_zeros(TILE, block), aligned_zeros(TILE, block)
    gains = aligned_zeros(TILE, block)
    criterion, totals, moments = 0.0, np.zeros(n_sets), np.zeros((n_clusters, padded))
    minus_beta = -1 - 1 / model.power
    lowest_exponent = np.log2(model.tiny)

    for first in range(0, len(block), TILE):
        count = min(TILE, len(block) - first)
        read_tile(block, first, model.origin, model.inverse_scale, model.tiny**-0.5, tile)
        squared_distances(block, first, tile, model.centers, squares)
        _costs(squares, model, costs, least)
        _affinities(model, costs, least, sums, True)

        for row in range(count):
            gains[row] = weights[first + row] if len(weights) else 1
        for row in range(count, TILE):
            gains[row] = 0
        part = splat(block, 0)
        for t in range(0, TILE, step):
            exponent = maximum(log2(load(sums, t)) * minus_beta, lowest_exponent)
            gain = load(gains, t) * exp2(exponent)
            store(gains, t, gain)
            part += gain * load(sums, t) * load(least, t)
        criterion += lane_sum(part)

        pulls = squares  # the distances are no longer needed
        pulls[:] = 0
        for k in range(n_sets):
            part = splat(block, 0)
            for t in range(0, TILE, step):
                term = load(costs, k * TILE + t) * load(gains, t)
                store(sums, t, term)
                part += term
            totals[k] += lane_sum(part)
            pull = splat(block, model.slope[k])
            for member in range(model.starts[k], model.starts[k + 1]):
                at = model.members[np.uintp(member)] * TILE
                for t in range(0, TILE, step):
                    store(pulls, at + t, load(pulls, at + t) + pull * load(sums, t))
        add_moments(pulls, tile, moments)
    return criterion, totals, moments[:, :n_columns]


@kernel
def masses(block: Array, model: Operands) -> tuple[Array, Array]:
    """Return the n × f masses, and each object's least cost."""
    n_clusters, padded, n_sets = len(model.centers), len(model.origin), len(model.slope)
    tile, costs = aligned_zeros(padded * TILE, block), aligned_zeros(n_sets * TILE, block)
    squares = aligned_zeros(n_clusters * TILE, block)
    least, sums = aligned_zeros(TILE, block), aligned_zeros(TILE, block)
    mass, least_cost = np.empty((len(block), n_sets)), np.empty(len(block))

    for first in range(0, len(block), TILE):
        count = min(TILE, len(block) - first)
        read_tile(block, first, model.origin, model.inverse_scale, model.tiny**-0.5, tile)
        squared_distances(block, first, tile, model.centers, squares)
        _costs(squares, model, costs, least)
        _affinities(model, costs, least, sums, False)
        for row in range(count):
            least_cost[first + row] = least[row]
            out, share = mass[first + row], 1 / sums[row]
            for k in range(n_sets):
                out[k] = costs[np.uintp(k * TILE + row)] * share
    return mass, least_cost
