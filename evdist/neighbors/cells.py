"""Cutting space into cells, and deciding from a sample how many of them a query must visit."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from evdist.blocks import Blocks, cut, warn
from evdist.centers import balanced_centers
from evdist.compiled.jit import Array
from evdist.neighbors import exact
from evdist.neighbors.exact import LEAST_PROBES
from evdist.records import storable

# A shard is the run of cells that one task searches. With its queries and lists, one of this size
# leaves room for a second task on a worker of 2 GiB.
SHARD_BYTES, SHARD_ROWS = 2**26, 2**17
# Limits on a query's work, which keep the cost linear where the recall cannot be had cheaply. They
# are judgements: at the second, a million objects take minutes on two cores.
MOST_PROBES, MOST_CANDIDATES, MOST_COPIES = 1024, 2**18, 4
# Each task of a mutual search holds a list for all of a shard's objects: up to 100 MB at this K.
MOST_MUTUAL_NEIGHBORS = 64
# Cells need only be compact and of like size, which a few steps on a few rows each achieve. Among
# wide rows a step costs most, and changes least.
LLOYD_ITERATIONS, WIDE_ITERATIONS, LLOYD_ROWS_A_CELL = 5, 3, 24
# Enough to find an axis along which centres spread widely; it need not be the widest.
POWER_ITERATIONS = 8


@storable("neighbors.Cells")
class Cells(NamedTuple):
    """Objects are kept in the cells of their ``copies`` nearest centres; queries visit ``probes``.

    A centre that lies on a crowd of identical objects has several cells, which share the crowd.
    The first of them holds everything else, and is the one that other objects visit.
    """

    centers: Array  # (m, d), ordered so that those of a shard lie together
    firsts: Array  # (m + 1,) the cells of centre k are firsts[k]:firsts[k + 1]
    shards: Array  # (s + 1,) the cells of shard k are shards[k]:shards[k + 1]
    copies: int = 1
    probes: int = 1

    @classmethod
    def single(cls, sample: Array) -> Cells:
        """One cell for all the objects, in one shard, centred on the sample's first row."""
        return cls(sample[:1].copy(), np.arange(2), np.arange(2))

    @property
    def n_cells(self) -> int:
        return int(self.firsts[-1])

    @property
    def n_shards(self) -> int:
        return len(self.shards) - 1

    def route(self, points: Array, ids: Array, count: int, manhattan: bool) -> tuple[Array, Array]:
        """The ``count`` nearest cells of each point, and −1 for none. New objects have the id −1.

        Also gives a lower bound on the cost from the point to any object of each cell. By the
        triangle inequality, that object is at least (r − r₁) / 2 away, with r the distance to the
        cell's centre and r₁ that to the nearest centre. Where cells overlap, the bound is 0.
        """
        dtype = np.min_scalar_type(-self.n_cells)
        if self.n_cells == 1:
            return np.zeros((len(points), 1), dtype), np.zeros((len(points), 1), np.float32)
        costs, nearest = exact.among(self.centers, points, count, manhattan)
        routes, parts = self.firsts.astype(dtype).take(nearest), np.diff(self.firsts)[nearest[:, 0]]
        crowd = np.flatnonzero((parts > 1) & (costs[:, 0] == 0) & (ids >= 0))
        scrambled = ids[crowd].astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(33)
        routes[crowd, 0] += (scrambled.astype(np.int64) % parts[crowd]).astype(dtype)
        routes[crowd, 1:] = -1
        lengths = costs if manhattan else np.sqrt(costs)
        # A thousandth is taken off, so that rounding cannot rule out a cell that holds a tie.
        gaps = np.maximum(0.999 * lengths - lengths[:, :1], 0) * (0.5 if self.copies == 1 else 0)
        return routes, gaps if manhattan else gaps * gaps

    def shard_of(self, cells: Array) -> Array:
        """The number of the shard that holds each of these cells, and −1 for the cell −1."""
        numbers = np.arange(self.n_shards, dtype=np.int32)
        return np.append(np.repeat(numbers, np.diff(self.shards)), np.int32(-1)).take(cells)


def shard_rows(points: Array) -> int:
    """The most rows of this width and dtype to plan for a shard, the run of cells in one task."""
    return max(1, min(SHARD_ROWS, SHARD_BYTES // (points.shape[1] * points.itemsize)))


class PlannedCells(NamedTuple):
    """Cells that are being planned, with the estimated number of objects around each centre."""

    cells: Cells
    sizes: Array


def lay_out(
    sample: Array, n_rows: int, n_centers: int, least: int, manhattan: bool
) -> PlannedCells:
    """Place up to ``n_centers`` centres by k-means on a shuffled sample of the ``n_rows`` objects.

    A centre that is nearest to fewer than ``least`` rows of the sample is dropped, unless none has
    more, and one that lies on very many identical objects gets several cells. The result has a
    single shard, which ``with_shards`` divides.
    """
    rows = sample[: LLOYD_ROWS_A_CELL * n_centers]

    def assign(centers: Array) -> Array:
        return _nearest_centers(centers, rows, 1, manhattan)[1][:, 0]

    n_steps = WIDE_ITERATIONS if exact.is_wide(sample.shape[1], manhattan) else LLOYD_ITERATIONS
    centers = balanced_centers(rows, n_centers, n_steps, assign)
    costs, homes = (array[:, 0] for array in _nearest_centers(centers, sample, 1, manhattan))
    counts = np.bincount(homes, minlength=len(centers))
    kept = np.flatnonzero(counts >= min(least, counts.max()))
    n_shards, numbers = math.ceil(n_rows / shard_rows(sample)), np.full(len(centers), -1)
    kept = kept[_compact_order(centers[kept], counts[kept], n_shards)]
    centers, numbers[kept] = centers[kept], np.arange(len(kept))

    homes = numbers[homes]
    if (lost := homes < 0).any():  # whose centres were dropped
        found = _nearest_centers(centers, sample[lost], 1, manhattan)
        costs[lost], homes[lost] = (array[:, 0] for array in found)
    scale, limit = n_rows / len(sample), max(shard_rows(sample) // 4, 16 * least)
    crowds = np.bincount(homes[costs == 0], minlength=len(centers)) * scale
    firsts = np.cumsum([0, *np.maximum(crowds // limit, 1).astype(np.int64)])
    sizes = np.bincount(homes, minlength=len(centers)) * scale
    return PlannedCells(Cells(centers, firsts, firsts[[0, -1]]), sizes)


class Trial(NamedTuple):
    """Some objects and their true neighbours, which show how many cells a query must visit."""

    points: Array  # (t, d)
    neighbors: Array  # (t, K, d)

    def ranks(self, centers: Array, n_copies: int, manhattan: bool) -> tuple[Array, Array]:
        """How many cells each point must visit before it meets each of its true neighbours.

        Returns each point's nearest centres in order, and an array (t · K, ``n_copies``): for each
        of the centres nearest to a neighbour, its place in that order, or the order's length if
        absent.
        """
        depth = min(len(centers), MOST_PROBES)
        routes = _nearest_centers(centers, self.points, depth, manhattan)[1]
        rows = np.arange(len(routes))[:, None]
        ranks = np.full((len(routes), len(centers)), depth)
        ranks[rows, routes] = np.arange(depth)
        neighbors = self.neighbors.reshape(-1, centers.shape[1])
        homes = _nearest_centers(centers, neighbors, n_copies, manhattan)[1]
        return routes, ranks[rows, homes.reshape(len(routes), -1)].reshape(homes.shape)

    def mutual_ranks(
        self, centers: Array, homes: Array, ranks: Array, depth: int, manhattan: bool
    ) -> Array:
        """``Trial.ranks`` for a search in which two objects meet if either visits the other's cell.

        For each pair of a point and a true neighbour, gives its entry of ``ranks``, or the place of
        the point's cell (in ``homes``) among the neighbour's ``depth`` nearest, if that is less.
        Ranks below ``LEAST_PROBES`` are kept, since so many cells are visited anyway.
        """
        ranks = ranks.ravel().copy()
        if len(far := np.flatnonzero(ranks >= LEAST_PROBES)):
            neighbors = self.neighbors.reshape(-1, centers.shape[1])[far]
            costs, routes = _nearest_centers(centers, neighbors, depth, manhattan)
            # An object on a centre may be one of a crowd, which visits no other cell.
            met = (routes == homes[far // self.neighbors.shape[1], None]) & (costs[:, :1] > 0)
            pairs, places = np.nonzero(met)
            ranks[far[pairs]] = np.minimum(ranks[far[pairs]], places)
        return ranks


class Plan(NamedTuple):
    """Cells, the share of true neighbours that a query finds in them, and how to build a graph.

    If ``mutual_probes`` is not 0, each object of the graph visits so many cells, and each
    comparison serves both of its objects, which finds the share ``mutual_recall``. Otherwise they
    search as new objects do.
    """

    cells: Cells
    recall: float
    mutual_probes: int = 0
    mutual_recall: float = 0.0

    def warn_if_below(self, recall: float) -> None:
        if self.recall >= recall:
            return
        own, new = self.recall, ""
        if self.mutual_probes:
            own, new = self.mutual_recall, f", and {self.recall:.2f} of a new object's"
        warn(
            f"These objects fill so many dimensions that about {own:.2f} of their true neighbours "
            f"will be found{new}, not {recall:g}. Reduce the dimension, or build the graph with "
            "recall=1 for an exact search at quadratic cost."
        )


def disjoint_plan(
    layout: PlannedCells, trial: Trial, recall: float, manhattan: bool, most: int, most_mutual: int
) -> Plan:
    """Plan to keep each object in one cell, with enough *probes* (cells visited) for the recall.

    The probes stop short of it once their cells hold about ``most`` objects, or ``most_mutual`` in
    a mutual search, where each comparison serves both of its objects. That search is chosen for the
    graph if it saves more comparisons than its bookkeeping costs.
    """
    routes, ranks = trial.ranks(layout.cells.centers, 1, manhattan)
    own_share = layout.sizes / np.diff(layout.cells.firsts)
    candidates = np.cumsum(own_share[routes].mean(axis=0))
    n_neighbors, n_columns = trial.neighbors.shape[1:]

    def probes_for(ranks: Array, recall: float, most: float) -> int:
        """The cells to visit to reach the share ``recall`` of the ranks, or ``most`` objects."""
        last = np.quantile(ranks, recall, method="inverted_cdf"), np.searchsorted(candidates, most)
        return min(max(int(min(last)) + 1, LEAST_PROBES), len(candidates))

    probes = probes_for(ranks, recall, most)
    plan = Plan(with_shards(layout, 1, probes), float(np.mean(ranks < probes)))
    extra = offer_pairs(n_neighbors, n_columns, exact.is_wide(n_columns, manhattan))
    # In d dimensions a tree compares about K 2^d objects, however large the cells.
    compared = min(candidates[probes - 1], n_neighbors * 2.0 ** min(n_columns, 64))
    if n_neighbors > MOST_MUTUAL_NEIGHBORS or probes <= LEAST_PROBES or compared < extra:
        return plan
    mutual_ranks = trial.mutual_ranks(layout.cells.centers, routes[:, 0], ranks, probes, manhattan)
    mutual = probes_for(mutual_ranks, recall, most_mutual)
    reached = float(np.mean(mutual_ranks < mutual))
    as_good = probes_for(ranks, reached, np.inf)
    pays = candidates[as_good - 1] - candidates[mutual - 1] > extra
    return plan._replace(mutual_probes=mutual, mutual_recall=reached) if pays else plan


def offer_pairs(n_neighbors: int, n_columns: int, wide: bool) -> float:
    """The overhead for one object of a mutual search (``mutual.py``), counted in comparisons.

    As measured, offering it to the lists of others takes 4 K (50 + K) ns, for K neighbours. A
    comparison in d columns takes (144 + d) / 250 ns by the 8-bit codes of ``wide`` rows, and (24 +
    d) / 60 ns in a tree.
    """
    comparison = (144 + n_columns) / 250 if wide else (24 + n_columns) / 60
    return 4 * n_neighbors * (50 + n_neighbors) / comparison


def overlapping_plan(layout: PlannedCells, trial: Trial, recall: float, manhattan: bool) -> Plan:
    """Keep each object in as many cells as it takes for true neighbours to share one."""
    most = min(MOST_COPIES, len(layout.sizes))
    _, ranks = trial.ranks(layout.cells.centers, most, manhattan)
    for copies in range(min(2, most), most + 1):
        reached = float(np.mean(ranks[:, :copies].min(axis=1) < copies))
        if reached >= recall:
            break
    return Plan(with_shards(layout, copies, copies), reached)


def with_shards(layout: PlannedCells, copies: int, probes: int) -> Cells:
    """The finished ``Cells``, grouped into shards: runs with about as many objects each.

    Each object will be kept in ``copies`` cells, and each query will visit ``probes``.
    """
    cells, parts = layout.cells, np.diff(layout.cells.firsts)
    sizes = np.repeat(copies * layout.sizes / parts, parts)
    n_shards = math.ceil(sizes.sum() / shard_rows(cells.centers))
    shard = ((np.cumsum(sizes) - sizes / 2) * n_shards / sizes.sum()).astype(np.int64)
    shards = np.append(np.unique(shard, return_index=True)[1], cells.n_cells)
    return cells._replace(shards=shards, copies=copies, probes=probes)


def _compact_order(centers: Array, sizes: Array, n_runs: int) -> Array:
    """An order of the centres in which near ones lie together, for cutting into shards.

    The centres are halved across their principal axis, again and again. The first cuts make
    ``n_runs`` runs of like total ``sizes``, so few neighbours are in different shards.
    """
    offsets = centers - centers.mean(axis=0, dtype=np.float64)
    if len(centers) <= 4 or not offsets.any():
        return np.arange(len(centers))
    offsets /= np.abs(offsets).max()
    along = offsets @ offsets[np.abs(offsets).sum(axis=1).argmax()]
    for _ in range(POWER_ITERATIONS):
        along = offsets @ (along / np.abs(along).max() @ offsets)
    order, n_first = np.argsort(along, kind="stable"), n_runs // 2
    middles = np.cumsum(sizes[order]) - sizes[order] / 2
    share = np.mean(middles < sizes.sum() * n_first / n_runs) if n_first else 0.5
    first, second = np.split(order, [np.clip(round(share * len(order)), 1, len(order) - 1)])
    halves = (first, max(n_first, 1)), (second, n_runs - n_first)
    return np.concatenate([own[_compact_order(centers[own], sizes[own], n)] for own, n in halves])


def _nearest_centers(
    centers: Array, points: Array, count: int, manhattan: bool
) -> tuple[Array, Array]:
    """The costs and the numbers of each point's ``count`` nearest centres, found in blocks.

    A cost is the squared Euclidean distance, or the Manhattan distance.
    """
    search = partial(
        exact.search, exact.prepare(centers, manhattan), n_neighbors=count, manhattan=manhattan
    )
    return (
        Blocks.from_memory(points, cut(len(points), min(2**13, max(len(points) // 4, 256))))
        .map(search)
        .compute()
    )
