"""What ``equations`` does to a block of objects, compiled.

With cost(A) = |A|^α d_A² (δ² for ∅) and p = 1 / (β − 1), each set has a ratio = least cost / cost
in (0, 1] and an affinity = ratio^p. Then m(A) = affinity / Σ affinity, and
m(A)^β = affinity · ratio / (Σ affinity)^β, so no power can overflow.

A *pack* is a 64-byte vector with one number for each of several objects, and a *tile* is ``TILE``
objects stored by columns. Distances are made a tile at a time. The objects then go on in *groups*
of two packs, so that a group's least cost and sum of affinities stay in registers, and its costs in
the first-level cache.
"""

from typing import Any, NamedTuple

import numpy as np

from evdist.centers.tiles import Prototypes, tile_distances, tile_scratch
from evdist.cmeans.equations import LEAST_AFFINITY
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
    splat,
    store,
    where_less,
)
from evdist.compiled.tiles import TILE, add_product, read_row

# From this many columns on, a pack holds columns of one object while Σ w x is summed. Fewer would
# leave too much of two packs, 32 float32, empty.
WIDE = 24
# Sums stay in packs, at the objects' precision, for this many objects. Then they are added to
# float64s. Each lane has by then a few dozen terms, so float32 loses little.
RUN = 16 * TILE
# Two plausibilities within this share of each other may differ by rounding alone, which a high
# power of the costs magnifies far beyond float64's 1e-16.
TIE = 1e-9


class SetOffsets(NamedTuple):
    """Focal sets as the kernels read them.

    The squared distances of a tile have a row for each cluster, then one for each set of three
    clusters or more, which is the sum of theirs. Every cost then comes from two rows, which are the
    same one except for a pair, so the loop over sets has no loop inside.
    """

    rows: Array  # (f, 2) where those two rows start
    large_starts: Array  # large set k sums large_rows[large_starts[k]:large_starts[k + 1]]
    large_rows: Array
    holder_starts: Array  # likewise, the sets that hold each cluster
    holders: Array


class Costs(NamedTuple):
    """What turns those distances into masses."""

    n_clusters: int
    layout: SetOffsets
    slope: Array  # (f,) cost = slope · (the sum of the set's two rows) + offset
    offset: Array
    pull: Array  # (f,) |A|^(α − 1)
    power: float  # p
    whole_power: int  # p if it is a whole number, else 0
    tiny: Any  # costs stay in [tiny, 1 / tiny], affinity · ratio above it; tiny² is normal


@inlined_loop
def _costs(squares: Array, t: int, model: Costs, costs: Array) -> tuple[Any, Any]:
    """Fill ``costs`` with each set's, for the group at ``t`` in a tile of squared distances.

    Returns each object's least cost, as two packs.
    """
    step, layout = lanes(costs), model.layout
    for large in range(len(layout.large_starts) - 1):
        s0 = s1 = splat(costs, 0)
        for member in range(layout.large_starts[large], layout.large_starts[large + 1]):
            at = layout.large_rows[np.uintp(member)] + t
            s0, s1 = s0 + load(squares, at), s1 + load(squares, at + step)
        at = (model.n_clusters + large) * TILE + t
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
def raised(ratio: Any, power: Any, whole: int) -> Any:
    """A pack to a power. ``whole`` is that power if it is a whole number, and else 0.

    Whole powers are made by squaring, with no loop for the lowest four bits.
    """
    if whole == 1:
        return ratio
    if whole == 0:
        return exp2(power * log2(ratio))
    result = ratio if whole & 8 else splat(ratio, 1)
    if whole > 15:
        power_of_two, higher = ratio, whole >> 4
        while higher:
            power_of_two *= power_of_two
            result = result * power_of_two if higher & 1 else result
            higher >>= 1
    result = result * result * ratio if whole & 4 else result * result
    result = result * result * ratio if whole & 2 else result * result
    return result * result * ratio if whole & 1 else result * result


@inlined_loop
def _affinities_for(
    whole: int, power: Any, floor: Any, least: Any, costs: Array, weigh: bool
) -> tuple[Any, Any]:
    """Replace a group's costs by affinities, times the ratios if ``weigh``; sum the affinities.

    ``power`` is a pack of p, and ``whole`` is p if that is a whole number, else 0. ``least`` has
    two packs of least costs, and ``floor`` bounds the ratios from below.
    """
    step = lanes(costs)
    sum0 = sum1 = splat(costs, 0)
    for at in range(0, len(costs), 2 * step):
        cost0, cost1 = load(costs, at), load(costs, at + step)
        if weigh:  # division is the slowest step on many processors, so two packs share one
            both = 1 / (cost0 * cost1)
            ratio0, ratio1 = least[0] * cost1 * both, least[1] * cost0 * both
        else:  # but an object's own masses must not depend on another's rounding
            ratio0, ratio1 = least[0] / cost0, least[1] / cost1
        ratio0, ratio1 = maximum(ratio0, floor), maximum(ratio1, floor)
        affinity0, affinity1 = raised(ratio0, power, whole), raised(ratio1, power, whole)
        sum0, sum1 = sum0 + affinity0, sum1 + affinity1
        store(costs, at, affinity0 * ratio0 if weigh else affinity0)
        store(costs, at + step, affinity1 * ratio1 if weigh else affinity1)
    return sum0, sum1


@inlined_loop
def _affinities(model: Costs, floor: Any, least: Any, costs: Array, weigh: bool) -> Any:
    """Replace a group's costs by affinities, times the ratios if ``weigh``; sum the affinities."""
    power = splat(costs, model.power)
    # A constant first argument gives that case a loop of its own, without branches.
    if model.whole_power == 1:
        return _affinities_for(1, power, floor, least, costs, weigh)
    if model.whole_power == 0:
        return _affinities_for(0, power, floor, least, costs, weigh)
    if model.whole_power <= 15:
        return _affinities_for(max(model.whole_power, 2), power, floor, least, costs, weigh)
    return _affinities_for(model.whole_power, power, floor, least, costs, weigh)


@inlined_loop
def _least_ratio(model: Costs) -> Any:
    """A floor on the ratios. It keeps their powers from being subnormal, which is very slow."""
    return splat(model.slope, model.tiny ** (1 / (model.power + 1)))


@inlined_loop
def _to_minus_beta(total: Any, model: Costs) -> Any:
    """total^−β, with β = 1 + 1/p."""
    if model.whole_power == 1:
        return 1 / (total * total)
    return exp2(maximum(log2(total) * (-1 - 1 / model.power), -60))


@inlined_loop
def _add_group(model: Costs, terms: Array, gains: Any, t: int, pulls: Array, totals: Array) -> None:
    """With w m(A)^β = terms · gains, set the pull on each prototype and add to each set's total.

    ``terms`` has the affinity · ratio of each set for the group at ``t``, and ``gains`` two packs
    of w / (Σ affinity)^β. An object's pull on cluster l is Σ_{A ∋ l} |A|^(α−1) w m(A)^β.
    """
    step, layout = lanes(terms), model.layout
    for cluster in range(model.n_clusters):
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
    """Add the lanes of each pack to its float64 sum, and set the pack to zero."""
    for k in range(len(sums)):
        sums[k] += lane_sum(load(packs, k * lanes(packs)))
        store(packs, k * lanes(packs), 0)


@inlined_loop
def _read_rows(block: Array, first: int, model: Prototypes, rows: Array) -> None:
    """Scale the objects of a tile into ``rows``, one object a row."""
    origin, inverse_scale, reach = model.origin, model.inverse_scale, model.reach
    for row in range(min(TILE, len(block) - first)):
        read_row(block[np.uintp(first + row)], origin, inverse_scale, reach, rows[row])


@kernel
def pass_sums(
    block: Array, weights: Array, prototypes: Prototypes, model: Costs, with_moments: bool
) -> tuple[float, Array, Array]:
    """Return J, Σ w m(A)^β for each focal set, and B or zeros; empty ``weights`` count as ones.

    These are what one iteration needs of a block. B, of shape (c, d), is the right side of the
    prototypes' system H V = B, and is summed only ``with_moments``.
    """
    (n_clusters, n_columns), step = prototypes.centers.shape, lanes(block)
    tile, squares = tile_scratch(block, n_clusters + len(model.layout.large_starts))
    costs = aligned_zeros(len(model.slope) * 2 * step, block)
    floor, wide = _least_ratio(model), n_columns >= WIDE
    counts = aligned_zeros(TILE, block)
    counts[:] = 1
    height = -(-n_clusters // 4) * 4
    width = -(-n_columns // (2 * step)) * 2 * step if wide else len(prototypes.origin)
    criterion, totals, moments = 0.0, np.zeros(len(model.slope)), np.zeros(height * width)
    run_totals = aligned_zeros(len(totals) * step, block)
    run_moments = aligned_zeros(len(moments) * (1 if wide else step), block)
    rows = aligned_zeros(TILE * width * wide, block).reshape(TILE, width * wide)
    pulls = squares[: height * TILE].reshape(height, TILE)

    for first in range(0, len(block), TILE):
        tile_distances(block, first, prototypes, tile, squares)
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
        if with_moments and wide:
            _read_rows(block, first, prototypes, rows)
            add_product(pulls, TILE, rows, width, run_moments, block, (first + TILE) * n_columns)
        elif with_moments:
            _add_moments(squares, n_clusters, tile, run_moments)
        if (first + TILE) % RUN == 0 or first + TILE >= len(block):
            _flush(run_totals, totals)
            if wide:
                for at in range(len(moments)):
                    moments[at] += run_moments[at]
                    run_moments[at] = 0
            else:
                _flush(run_moments, moments)
    return criterion, totals, moments.reshape(height, width)[:n_clusters, :n_columns]


@inlined_loop
def _most_plausible(model: Costs, affinities: Array, at: int) -> tuple[Any, Any, Any]:
    """For a pack of objects: the most plausible cluster, its sum of affinities, and the next one.

    The first is −1 where rounding could decide between the two.
    """
    layout, step = model.layout, lanes(affinities)
    top = second = best = runner_up = splat(affinities, 0)
    for cluster in range(model.n_clusters):
        total = splat(affinities, 0)
        for holder in range(layout.holder_starts[cluster], layout.holder_starts[cluster + 1]):
            total += load(affinities, 2 * layout.holders[np.uintp(holder)] * step + at)
        runner_up = where_less(
            top, total, best, where_less(second, total, splat(top, cluster), runner_up)
        )
        best = where_less(top, total, splat(top, cluster), best)
        top, second = maximum(total, top), maximum(minimum(total, top), second)
    return where_less(second, top * (1 - TIE), best, splat(top, -1)), top, runner_up


@inlined_loop
def _final_affinities(
    squares: Array, t: int, model: Costs, floor: Any, empty: int, delta: float, costs: Array
) -> tuple[Any, Any, Any]:
    """Fill ``costs`` with a group's affinities, for which the set at ``empty`` costs δ².

    Return the least costs without ∅ and with it, and the sums of the affinities.
    """
    step, least_ratio = lanes(costs), LEAST_AFFINITY ** (1 / model.power)
    least0, least1 = inside = _costs(squares, t, model, costs)
    if empty >= 0:
        cost0 = maximum(least0 * least_ratio, delta * delta)
        cost1 = maximum(least1 * least_ratio, delta * delta)
        store(costs, 2 * empty * step, cost0)
        store(costs, (2 * empty + 1) * step, cost1)
        least0, least1 = minimum(least0, cost0), minimum(least1, cost1)
    return inside, (least0, least1), _affinities(model, floor, (least0, least1), costs, False)


@kernel
def masses(
    block: Array, prototypes: Prototypes, model: Costs, empty: int, delta: float, dense: bool
) -> tuple[Array, Array, Array, Array]:
    """Return the n × f masses if ``dense``, else the labels; the least costs; the terms of J.

    The set at ``empty``, unless that is −1, costs ``delta`` squared, whatever ``model`` says.
    """
    n_sets, step = len(model.slope), lanes(block)
    tile, squares = tile_scratch(block, model.n_clusters + len(model.layout.large_starts))
    costs, shares = aligned_zeros(n_sets * 2 * step, block), aligned_zeros(2 * step, block)
    floor = _least_ratio(model)
    mass, padded = np.empty((len(block) * dense, n_sets)), len(block) + TILE
    labels, least_cost, terms = np.empty(padded), np.empty(padded), np.empty(padded)

    for first in range(0, len(block), TILE):
        tile_distances(block, first, prototypes, tile, squares)
        for t in range(0, min(TILE, len(block) - first), 2 * step):
            inside, leasts, sums = _final_affinities(squares, t, model, floor, empty, delta, costs)
            store(least_cost, first + t, inside[0])
            store(least_cost, first + t + step, inside[1])
            for at, least, total in ((0, leasts[0], sums[0]), (step, leasts[1], sums[1])):
                store(shares, at, 1 / total)
                if not dense:
                    term = minimum(least, delta * delta) * total * _to_minus_beta(total, model)
                    store(terms, first + t + at, term)
                    store(labels, first + t + at, _most_plausible(model, costs, at)[0])
            for lane in range(min(2 * step, len(mass) - first - t)):
                row, share = np.uintp(first + t + lane), shares[lane]
                for k in range(n_sets):
                    mass[row, k] = costs[np.uintp(2 * k * step + lane)] * share
    return mass, labels[: len(block)], least_cost[: len(block)], terms[: len(block)]


@kernel
def verdicts(
    block: Array, prototypes: Prototypes, model: Costs, empty: int, delta: float, singles: Array
) -> tuple[Array, Array, Array, Array, Array, Array]:
    """Each object's label, best set, belief, plausibility, mass on ∅ and runner-up.

    ``singles`` has each cluster's own set, or −1. The other arguments are those of ``masses``.
    """
    n_rows, n_sets, step = len(block), len(model.slope), lanes(block)
    tile, squares = tile_scratch(block, model.n_clusters + len(model.layout.large_starts))
    costs, found = aligned_zeros(n_sets * 2 * step, block), aligned_zeros(5 * step, block)
    labels, runners_up = np.empty(n_rows, np.int64), np.empty(n_rows, np.int32)
    best_sets, floor = np.empty(n_rows, np.int32), _least_ratio(model)
    belief, plausibility, on_empty = np.empty(n_rows), np.empty(n_rows), np.empty(n_rows)

    for first in range(0, n_rows, TILE):
        tile_distances(block, first, prototypes, tile, squares)
        for t in range(0, min(TILE, n_rows - first), 2 * step):
            sums = _final_affinities(squares, t, model, floor, empty, delta, costs)[2]
            for at, total in ((0, sums[0]), (step, sums[1])):
                label, top, runner_up = _most_plausible(model, costs, at)
                best = largest = splat(costs, 0)
                for k in range(n_sets):
                    affinity = load(costs, 2 * k * step + at)
                    best = where_less(largest, affinity, splat(costs, k), best)
                    largest = maximum(affinity, largest)
                for part, value in enumerate((label, best, top, runner_up, 1 / total)):
                    store(found, part * step, value)
                for lane in range(min(step, n_rows - first - t - at)):
                    row, share = np.uintp(first + t + at + lane), found[4 * step + lane]
                    labels[row], best_sets[row] = found[lane], found[step + lane]
                    plausibility[row] = found[2 * step + lane] * share
                    runners_up[row], own = found[3 * step + lane], singles[labels[row]]
                    belief[row] = costs[2 * own * step + at + lane] * share * (own >= 0)
                    on_empty[row] = costs[2 * empty * step + at + lane] * share * (empty >= 0)
    return labels, best_sets, belief, plausibility, on_empty, runners_up
