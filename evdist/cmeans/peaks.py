"""Belief peaks (Su and Denœux 2019): the objects that are the centres of clusters.

The paper has the reader pick them by eye, as those high in both belief and separation. Here the
highest are candidates, each with a cell of the objects around it. A candidate is dropped while no
valley in the data separates its cell from that of a higher one. If that leaves one, the
communities of the neighbour graph each give a peak. ``centers/valleys.py`` defines *valley* and
*cloud*.
"""

from __future__ import annotations

import math

import numpy as np
import pandas as pd

from evdist.base import FitContext
from evdist.blocks import Blocks, Sample
from evdist.centers import refined, scaling_of, squared_distances
from evdist.centers.valleys import CLOUD_CELLS, Valleys, is_one_cloud
from evdist.compiled.jit import Array
from evdist.intake.rounding import unrounded

# The sample's size. It bounds the cost of the graph, and still gives a cluster of 0.1% a cell's
# objects.
PEAK_ROWS = 10_000
# The paper's q: an object's scale is this quantile of its distances to its neighbours.
QUANTILE = 0.9
# There are FIRST_CELLS candidates at first. They are doubled until they are SURPLUS times the peaks
# found, so that every cluster is likely to have one, or until the cells are too small to show a
# valley.
FIRST_CELLS, SURPLUS, OBJECTS_A_CELL = 64, 3, 10
# A round takes STEPS of Lloyd's steps, compares each cell with its N_COMPARED nearest, and drops at
# most the share AT_ONCE of the cells. All three trade time against care, and come from no theory.
STEPS, N_COMPARED, AT_ONCE = 3, 3, 0.1
# A valley holds this many standard errors fewer objects than the lower of its two sides. So few
# suffice because a cut through one cluster shows a hump, and not level ground.
SIGNIFICANCE = 1.5
# The test for a cloud takes the best of this many runs of k-means, as KMeans does from random
# seeds, so that one lucky run does not pass for structure.
CLOUD_STARTS = 10
# An object is isolated if its fifth neighbour is this many times farther than that of nine objects
# in ten. No tail of an ordinary cluster comes near an order of magnitude.
ISOLATION = 10
# A row with less than this share of the mean weight is no peak: the whole sample could consist of
# such rows, and would weigh no more than one ordinary row.
LEAST_WEIGHT = 1 / PEAK_ROWS
# Distances are made this many at a time, which is 32 MiB.
MOST_DISTANCES = 2**22


def decision_graph(sample: Sample, n_neighbors: int | None, seed: int) -> pd.DataFrame:
    """Each object's ``belief`` and ``separation``, and whether it is a ``peak``, by row number."""
    from evdist.neighbors import neighbor_graph  # which no other fit of ECM loads

    n_rows, scaling = len(sample.values), scaling_of(sample.values, sample.weights)
    with np.errstate(over="ignore"):
        points = np.clip((sample.values - scaling.origin) / scaling.scale, -1e15, 1e15)
    if n_neighbors is not None and n_neighbors >= n_rows:
        raise ValueError(f"n_neighbors={n_neighbors} needs more than the {n_rows} sampled objects.")
    table = {"belief": np.zeros(n_rows), "separation": np.zeros(n_rows), "peak": np.ones(1, bool)}
    if n_rows > 1:
        count = n_neighbors or min(round(1.5 * math.sqrt(n_rows)), n_rows - 1)
        graph = neighbor_graph(points, count, random_state=seed % 2**32, verbose=False)
        distances, ids = graph.distances, graph.indices
        belief = beliefs(distances, ids)
        separation = separations(points, belief, distances, ids)
        # An isolated object is left out: it would drag the mean of one cell after another away.
        isolation = distances[:, min(count, OBJECTS_A_CELL // 2) - 1]
        usual = isolation <= (ISOLATION * np.quantile(isolation, 0.9) or np.inf)
        kept = np.flatnonzero(
            usual & (sample.weights > LEAST_WEIGHT * sample.weights[usual].mean())
        )
        weights = sample.weights[kept] / sample.weights[kept].mean()
        spread = Sample(unrounded(points[kept], seed), weights, kept)
        found = kept[_find_peaks(spread.values, weights, (belief * separation)[kept])]
        # Chance gaps can cut the graph of a single cloud into communities, and in one column they
        # always do. So the communities are asked only in more columns, and if there is structure.
        undivided = len(found) == 1 and points.shape[1] > 1
        if undivided and not is_one_cloud(spread, CLOUD_CELLS, n_starts=CLOUD_STARTS):
            more = _community_peaks(distances, ids, belief * separation, seed)
            found = max(found, np.intersect1d(more, kept), key=len)
        peak = np.isin(np.arange(n_rows), found)
        table = {"belief": belief, "separation": separation * scaling.scale, "peak": peak}
    return pd.DataFrame(table, sample.positions)


def beliefs(distances: Array, ids: Array) -> Array:
    """Each object's belief that it is a cluster's centre, from the lists of its K neighbours.

    That is 1 − Π (1 − exp(−dᵢⱼ² / qⱼ²) / K), with qⱼ a quantile of neighbour j's own distances.
    """
    reach = np.maximum(np.quantile(distances, QUANTILE, axis=1), 1e-100)
    return 1 - np.prod(1 - np.exp(-np.square(distances / reach[ids])) / ids.shape[1], axis=1)


def separations(points: Array, belief: Array, distances: Array, ids: Array) -> Array:
    """The distance to the nearest object of higher belief, or an earlier one of equal belief."""
    ranks = np.argsort(np.argsort(-belief, kind="stable"))
    found = np.where(ranks[ids] < ranks[:, None], distances, np.inf).min(axis=1)
    # An object with no higher one among its neighbours is compared with all the objects.
    tops = np.flatnonzero(np.isinf(found) & (ranks > 0))
    for rows in np.array_split(tops, len(tops) * len(points) // MOST_DISTANCES + 1):
        squares = squared_distances(points[rows], points)
        squares[ranks >= ranks[rows, None]] = np.inf
        found[rows] = np.linalg.norm(points[rows] - points[squares.argmin(axis=1)], axis=1)
    found[ranks == 0] = found[ranks > 0].max()
    return found


def _find_peaks(points: Array, weights: Array, scores: Array) -> Array:
    """The object of highest score in each cell that valleys separate from its neighbours."""
    order = np.argsort(-scores, kind="stable")
    most = max(min(len(points) // OBJECTS_A_CELL, int(np.count_nonzero(scores))), 1)
    n_cells = min(FIRST_CELLS, most)
    while True:
        centers, spare = points[order[:n_cells]], [0]
        while spare:
            centers, cells = refined(points, weights, centers, STEPS)
            # From the lowest peak up, so that the true ones are judged last, with whole clusters.
            held, first = np.unique(cells[order], return_index=True)
            held, peaks = held[np.argsort(-first)], order[np.sort(first)[::-1]]
            spare = _cells_to_drop(Valleys(points, weights, centers[held]))
            centers = np.delete(centers[held], spare, axis=0)
        if n_cells == most or SURPLUS * len(peaks) <= n_cells:
            return peaks
        n_cells = min(2 * n_cells, most)


def _cells_to_drop(cells: Valleys) -> list[int]:
    """The positions of the first few cells that no valley parts from a near, later cell.

    The cells come from the lowest peak up, so a later one has a higher peak.
    """
    count, spare = len(cells.gaps), list[int]()
    near = cells.gaps <= np.sort(cells.gaps, axis=1)[:, [min(N_COMPARED, count - 1)]]
    near = np.triu(near | near.T, 1)
    for cell in range(count):
        # The neighbour of a dropped cell waits for the next round, when it has taken its objects.
        others = () if near[spare, cell].any() else np.flatnonzero(near[cell]).tolist()
        if any(cells.depth(cell, other) < SIGNIFICANCE for other in others):
            spare.append(cell)
        if len(spare) > AT_ONCE * count:
            break
    return spare


def _community_peaks(distances: Array, ids: Array, scores: Array, seed: int) -> Array:
    """The object of highest score in each community of the graph of nearest neighbours.

    Classes that overlap leave no valley on the line between their centres, but few near neighbours
    are of different ones.
    """
    from evdist.communities.driver import Lists, few_neighbors, find_tree
    from evdist.communities.resolution import Request

    count = few_neighbors(len(ids))
    lists = Lists(*(Blocks.from_memory(own[:, :count].copy()) for own in (distances, ids)))
    members, tree, *_ = find_tree(lists, Request.of(len(ids), count), FitContext(seed))
    labels = np.append(tree.clusters(tree.n_found), -1)[members.compute()[:, 0]]
    order = np.argsort(-scores, kind="stable")
    names, firsts = np.unique(labels[order], return_index=True)
    return order[firsts[names >= 0]]
