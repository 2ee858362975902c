"""The two things c-means does to a block of objects: sum it for a pass, and give it masses.

With cost(A) = |A|^α d_A² (δ² for ∅) and p = 1 / (β − 1), each set has a ratio = least cost / cost
in (0, 1] and an affinity = ratio^p. Then m(A) = affinity / Σ affinity, and
m(A)^β = affinity · ratio / (Σ affinity)^β, so no power can overflow.

After their distances, objects go through in groups of two packs, so that a group's least cost and
sum of affinities stay in registers, and its costs in the first-level cache.
"""

from typing import Any, NamedTuple

import numpy as np

from evdist.compiled.jit import Array, inlined_loop, kernel
from evdist.compiled.packs import (
    aligned_zeros,
    exp2,
    lane_sum,
    lanes,
    load,
    log2,
    maximum,
    minimum,
    prefetch,
    splat,
    store,
)
from evdist.compiled.tiles import TILE, read_tile, squared_distances

LARGEST_WHOLE_POWER = 15
# Sums stay in packs, at the objects' precision, for this many objects. Then they join float64s.
RUN = 16 * TILE


class Layout(NamedTuple):
    """A family as the kernels read it.

    The squared distances of a tile have a row for each cluster, then one for each set of three
    clusters or more, which is the sum of theirs. Every cost then comes from two rows, which are the
    same one except for a pair, so the loop over sets has no loop inside.
    """

    rows: Array  # (f, 2) where those two rows start
    large_starts: Array  # large set k sums large_rows[large_starts[k]:large_starts[k + 1]]
    large_rows: Array
    holder_starts: Array  # likewise, the sets that hold each cluster
    holders: Array


class Operands(NamedTuple):
    """A model as the kernels read it. Floats have the dtype of the objects."""

    origin: Array  # x is read as (x − origin) · inverse_scale; padded to a multiple of four
    inverse_scale: Any
    centers: Array  # (c, d) prototypes, in those coordinates
    expansion: Array  # rows (−2 v, ‖v‖²), padded to an even number; none where they would cancel
    layout: Layout
    slope: Array  # (f,) cost = slope · (the sum of the set's two rows) + offset
    offset: Array
    pull: Array  # (f,) |A|^(α − 1)
    power: float  # p
    whole_power: int  # p if it is a small whole number, else 0
    tiny: Any  # costs stay in [tiny, 1 / tiny], affinity · ratio above it; tiny² is normal


@inlined_loop
def _expanded_distances(block: Array, first: int, tile: Array, model: Operands, out: Array) -> None:
    """``squared_distances`` as ‖x‖² + ‖v‖² − 2 x·v: half the arithmetic, but it cancels."""
    step, terms = lanes(tile), model.expansion
    n_columns = block.shape[1]
    ahead, advance = (first + TILE) * n_columns, min(step, 4 * step // len(terms) + 1)
    for t in range(0, TILE, 2 * step):
        norm0 = norm1 = splat(tile, 0)
        for column in range(n_columns):
            x, y = load(tile, column * TILE + t), load(tile, column * TILE + t + step)
            norm0, norm1 = norm0 + x * x, norm1 + y * y
        for cluster in range(0, len(terms), 2):
            one, other = terms[cluster], terms[cluster + 1]
            s0, s1 = norm0 + one[n_columns], norm1 + one[n_columns]
            s2, s3 = norm0 + other[n_columns], norm1 + other[n_columns]
            for column in range(n_columns):
                prefetch(block, ahead)
                ahead += advance
                x, y = load(tile, column * TILE + t), load(tile, column * TILE + t + step)
                v, w = splat(tile, one[column]), splat(tile, other[column])
                s0, s1, s2, s3 = s0 + x * v, s1 + y * v, s2 + x * w, s3 + y * w
            at = cluster * TILE + t
            store(out, at, s0)
            store(out, at + step, s1)
            store(out, at + TILE, s2)
            store(out, at + TILE + step, s3)


@inlined_loop
def _costs(squares: Array, t: int, model: Operands, costs: Array) -> tuple[Any, Any]:
    """Fill in the costs of the group at ``t``, and return the least."""
    step, layout = lanes(costs), model.layout
    for large in range(len(layout.large_starts) - 1):
        s0 = s1 = splat(costs, 0)
        for member in range(layout.large_starts[large], layout.large_starts[large + 1]):
            at = layout.large_rows[np.uintp(member)] + t
            s0, s1 = s0 + load(squares, at), s1 + load(squares, at + step)
        at = (len(model.centers) + large) * TILE + t
        store(squares, at, s0)
        store(squares, at + step, s1)

    floor, ceiling = splat(costs, model.tiny), splat(costs, 1 / model.tiny)
    least0 = least1 = ceiling
    for k in range(len(model.slope)):
        slope, offset = splat(costs, model.slope[k]), splat(costs, model.offset[k])
        a, b = layout.rows[k, 0] + t, layout.rows[k, 1] + t
        cost0 = (load(squares, a) + load(squares, b)) * slope + offset
        cost1 = (load(squares, a + step) + load(squares, b + step)) * slope + offset
        cost0 = maximum(minimum(cost0, ceiling), floor)
        cost1 = maximum(minimum(cost1, ceiling), floor)
        least0, least1 = minimum(least0, cost0), minimum(least1, cost1)
        store(costs, 2 * k * step, cost0)
        store(costs, (2 * k + 1) * step, cost1)
    return least0, least1


@inlined_loop
def _raised(ratio: Any, power: Any, whole: int) -> Any:
    if whole == 1:
        return ratio
    if whole == 0:
        return exp2(power * log2(ratio))
    result = ratio if whole & 8 else splat(ratio, 1)
    result = result * result * ratio if whole & 4 else result * result
    result = result * result * ratio if whole & 2 else result * result
    return result * result * ratio if whole & 1 else result * result


@inlined_loop
def _affinities_for(
    whole: int, power: Any, floor: Any, least: Any, costs: Array, weigh: bool
) -> tuple[Any, Any]:
    step = lanes(costs)
    sum0 = sum1 = splat(costs, 0)
    for at in range(0, len(costs), 2 * step):
        # Division is the slowest step on many processors, so two packs share one.
        cost0, cost1 = load(costs, at), load(costs, at + step)
        both = 1 / (cost0 * cost1)
        ratio0 = maximum(least[0] * cost1 * both, floor)
        ratio1 = maximum(least[1] * cost0 * both, floor)
        affinity0, affinity1 = _raised(ratio0, power, whole), _raised(ratio1, power, whole)
        sum0, sum1 = sum0 + affinity0, sum1 + affinity1
        store(costs, at, affinity0 * ratio0 if weigh else affinity0)
        store(costs, at + step, affinity1 * ratio1 if weigh else affinity1)
    return sum0, sum1


@inlined_loop
def _affinities(model: Operands, floor: Any, least: Any, costs: Array, weigh: bool) -> Any:
    """Replace a group's costs by affinities, times the ratios if ``weigh``; sum the affinities."""
    power = splat(costs, model.power)
    # A constant first argument gives that case a loop of its own, without branches.
    if model.whole_power == 1:
        return _affinities_for(1, power, floor, least, costs, weigh)
    if model.whole_power == 0:
        return _affinities_for(0, power, floor, least, costs, weigh)
    return _affinities_for(max(model.whole_power, 2), power, floor, least, costs, weigh)


@inlined_loop
def _least_ratio(model: Operands) -> Any:
    """Arithmetic on subnormal numbers is a hundred times slower: stay clear of them."""
    return splat(model.slope, model.tiny ** (1 / (model.power + 1)))


@inlined_loop
def _to_minus_beta(total: Any, model: Operands) -> Any:
    if model.whole_power == 1:
        return 1 / (total * total)
    return exp2(maximum(log2(total) * (-1 - 1 / model.power), -60))


@inlined_loop
def _add_group(
    model: Operands, terms: Array, gains: Any, t: int, pulls: Array, totals: Array
) -> None:
    """With w m(A)^β = terms · gains, set the pull on each prototype and add to each set's total."""
    step, layout = lanes(terms), model.layout
    for cluster in range(len(model.centers)):
        s0 = s1 = splat(terms, 0)
        for holder in range(layout.holder_starts[cluster], layout.holder_starts[cluster + 1]):
            k = layout.holders[np.uintp(holder)]
            pull, at = splat(terms, model.pull[np.uintp(k)]), 2 * k * step
            s0, s1 = s0 + pull * load(terms, at), s1 + pull * load(terms, at + step)
        store(pulls, cluster * TILE + t, s0 * gains[0])
        store(pulls, cluster * TILE + t + step, s1 * gains[1])
    for at in range(0, len(totals), step):
        total = load(totals, at) + load(terms, 2 * at) * gains[0]
        store(totals, at, total + load(terms, 2 * at + step) * gains[1])


@inlined_loop
def _add_moments(pulls: Array, n_clusters: int, tile: Array, moments: Array) -> None:
    """moments += pulls @ tile.T, a pack for each entry, two clusters by two columns at a time."""
    step, width = lanes(tile), len(tile) // TILE
    for cluster in range(0, n_clusters, 2):
        for column in range(0, width, 2):
            upper = (cluster * width + column) * step
            lower = upper + width * step
            s0, s1 = load(moments, upper), load(moments, upper + step)
            s2, s3 = load(moments, lower), load(moments, lower + step)
            for t in range(0, TILE, step):
                p, q = load(pulls, cluster * TILE + t), load(pulls, (cluster + 1) * TILE + t)
                x, y = load(tile, column * TILE + t), load(tile, (column + 1) * TILE + t)
                s0, s1, s2, s3 = s0 + p * x, s1 + p * y, s2 + q * x, s3 + q * y
            store(moments, upper, s0)
            store(moments, upper + step, s1)
            store(moments, lower, s2)
            store(moments, lower + step, s3)


@inlined_loop
def _flush(packs: Array, sums: Array) -> None:
    for k in range(len(sums)):
        sums[k] += lane_sum(load(packs, k * lanes(packs)))
        store(packs, k * lanes(packs), 0)


@kernel
def _scratch(block: Array, model: Operands) -> tuple[Array, Array, Array]:
    """Room for a tile, its squared distances, and the costs of a group."""
    n_rows = len(model.centers) + len(model.layout.large_starts)  # with one to spare
    costs = aligned_zeros(len(model.slope) * 2 * lanes(block), block)
    return (
        aligned_zeros(len(model.origin) * TILE, block),
        aligned_zeros(n_rows * TILE, block),
        costs,
    )


@kernel
def pass_sums(block: Array, weights: Array, model: Operands) -> tuple[float, Array, Array]:
    """Return J, Σ w m(A)^β for each focal set, and B; empty ``weights`` count as ones."""
    (n_clusters, n_columns), step = model.centers.shape, lanes(block)
    tile, squares, costs = _scratch(block, model)
    floor, reach = _least_ratio(model), model.tiny**-0.5
    counts = aligned_zeros(TILE, block)
    counts[:] = 1
    criterion, totals = 0.0, np.zeros(len(model.slope))
    moments = np.zeros((n_clusters + 1) * len(model.origin))
    run_totals = aligned_zeros(len(totals) * step, block)
    run_moments = aligned_zeros(len(moments) * step, block)

    for first in range(0, len(block), TILE):
        read_tile(block, first, model.origin, model.inverse_scale, reach, tile)
        if len(model.expansion):
            _expanded_distances(block, first, tile, model, squares)
        else:
            squared_distances(block, first, tile, model.centers, squares)
        count = min(TILE, len(block) - first)
        if len(weights):
            for row in range(count):
                counts[row] = weights[np.uintp(first + row)]
        for row in range(count, TILE):
            counts[row] = 0

        part = splat(block, 0)
        for t in range(0, TILE, 2 * step):
            least = _costs(squares, t, model, costs)
            sum0, sum1 = _affinities(model, floor, least, costs, True)
            gain0 = load(counts, t) * _to_minus_beta(sum0, model)
            gain1 = load(counts, t + step) * _to_minus_beta(sum1, model)
            # The pulls take the place of this group's distances.
            _add_group(model, costs, (gain0, gain1), t, squares, run_totals)
            part += gain0 * sum0 * least[0] + gain1 * sum1 * least[1]
        criterion += lane_sum(part)
        _add_moments(squares, n_clusters, tile, run_moments)
        if (first + TILE) % RUN == 0 or first + TILE >= len(block):
            _flush(run_totals, totals)
            _flush(run_moments, moments)
    return criterion, totals, moments.reshape(n_clusters + 1, -1)[:n_clusters, :n_columns]


@kernel
def masses(block: Array, model: Operands) -> tuple[Array, Array]:
    """Return the n × f masses, and each object's least cost."""
    n_sets, step = len(model.slope), lanes(block)
    tile, squares, costs = _scratch(block, model)
    floor, reach = _least_ratio(model), model.tiny**-0.5
    mass, least_cost = np.empty((len(block), n_sets)), np.empty(len(block) + TILE)
    shares = aligned_zeros(2 * step, block)

    for first in range(0, len(block), TILE):
        read_tile(block, first, model.origin, model.inverse_scale, reach, tile)
        squared_distances(block, first, tile, model.centers, squares)
        for t in range(0, min(TILE, len(block) - first), 2 * step):
            least = _costs(squares, t, model, costs)
            sum0, sum1 = _affinities(model, floor, least, costs, False)
            store(least_cost, first + t, least[0])
            store(least_cost, first + t + step, least[1])
            store(shares, 0, 1 / sum0)
            store(shares, step, 1 / sum1)
            for lane in range(min(2 * step, len(block) - first - t)):
                row, share = np.uintp(first + t + lane), shares[lane]
                for k in range(n_sets):
                    mass[row, k] = costs[np.uintp(2 * k * step + lane)] * share
    return mass, least_cost[: len(block)]
