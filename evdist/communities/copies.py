"""Near copies: rows so alike that they fill each other's lists, and hide the clusters."""

from functools import partial

import numpy as np

from evdist.blocks import Blocks
from evdist.blocks.repeats import Selection
from evdist.communities.driver import Lists
from evdist.compiled.jit import Array

# An object's near copies end where its next neighbour is this many times as far. Among a third of
# its list, chance gives such a jump to one object in 3,000, even on a line.
JUMP = 5
# With a larger jump they are copies, even if they are all the structure that the data has.
CERTAIN_JUMP = 50
# Fewer objects with near copies do no harm: they are too few to be clusters, or to hide any.
MANY = 0.05


def _jumps(distances: Array) -> tuple[Array, Array]:
    """The place of each list's largest jump from a third of its length on, and that ratio."""
    first = (distances.shape[1] - 1) // 3
    before, after = distances[:, first:-1], distances[:, first + 1 :]
    if not before.size:
        return np.zeros(len(distances), np.intp), np.ones(len(distances))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.nan_to_num(np.where(np.isfinite(after), after / before, 1), nan=1)
    return first + ratios.argmax(axis=1), ratios.max(axis=1)


def without_near_copies(lists: Lists) -> tuple[Selection, Blocks, bool] | None:
    """If many nodes have near copies: the first of each, its rows, and whether that is certain.

    A small, tight cluster also makes a jump, so copies must be as much nearer than is usual.
    """
    distances = lists.sample
    places, ratios = _jumps(distances)
    rows, jumps = np.arange(len(distances)), ratios >= JUMP
    apart = distances[rows, np.where(jumps, places + 1, 0)]
    tolerance = np.median(apart) / JUMP
    crowded = jumps & (distances[rows, places] <= tolerance)
    if crowded.mean() <= MANY:
        return None
    # Twice the width of most sets of copies, so that each is whole, but well short of the next row.
    radius = min(2 * np.quantile(distances[rows, places][crowded], 0.9), 2 * tolerance)
    given = lists.ids, lists.ids.positions()
    found = lists.distances.map(partial(_first_copies, radius), *given).persist()
    kept = Selection.where(found.field(0))
    counts = found.field(1)
    if lists.counts is not None:
        counts = counts.map(np.multiply, lists.counts.align(counts.lengths))
    return kept, kept.of(counts), bool(np.median(ratios[crowded]) >= CERTAIN_JUMP)


def _first_copies(radius: float, distances: Array, ids: Array, rows: range) -> tuple[Array, Array]:
    """Whether each object comes before all its near copies, and how many they are with it."""
    copies = distances <= radius
    return (copies & (ids < np.asarray(rows)[:, None])).sum(axis=1) == 0, 1.0 + copies.sum(axis=1)
