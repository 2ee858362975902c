"""k-means for many centres, in steps whose cost does not grow with their number.

After one search among all the centres, a row is compared only with those nearest to its own. In
place of restarts, centres are swapped: wherever a new centre, in half of a cell or in a group far
from all, gains more than removing another costs, both are done.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from evdist.base import Outcome
from evdist.blocks import cut, in_threads
from evdist.centers import cells
from evdist.centers.coded import NEARBY, QUICK, CodedSearch, coded_rows
from evdist.centers.gaps import other_centers
from evdist.centers.iteration import lloyd, moved, share_of
from evdist.centers.merging import ward_costs
from evdist.centers.points import Points
from evdist.centers.search import Nearest, Sums
from evdist.centers.seeding import random_seeds
from evdist.centers.shortlists import Visits
from evdist.compiled.jit import Array, frozen

# A row meets this many centres, its own among them. Twice as many lower the criterion by about 0.1%
# on sentence embeddings, at twice the cost.
NEIGHBORS = 64
# A step takes a distance from the codes if its error's deviation is below this share of it. A wrong
# choice of centre then costs about the square of that.
TOLERANCE = 0.03
# The steps between two rounds of swaps, and the most rounds: each can double a region's centres.
STEPS_A_SWAP, MOST_SWAPS = 2, 24
# A round that gains this share of the criterion has changed the cells much.
LARGE_GAIN = 0.02
# One in this many rows beyond the ceiling is tried as a centre, so that most groups get one.
ROWS_A_SEED = 4
# The centres move little in this many steps, so their neighbours are listed only so often.
STEPS_A_LIST = 4
# Threads share the cells in this many parts, whatever their own number.
PARTS = 16


class LocalKMeans:
    """Centres, and each row's cell. Squared distances count up to a ``ceiling``, which may change.

    ``cells`` has what the last step found, before it moved the centres.
    """

    cells: Nearest

    def __init__(self, points: Points, centers: Array, ceiling: float) -> None:
        self.centers, self.ceiling = np.array(centers, float), ceiling
        self._weights, self._dtype = frozen(points.weights, float), points.values.dtype
        self._rows = coded_rows(points.values, None, self._dtype, threads=True)
        # The cell that each row looks around, and the one in whose moments it is counted, or −1.
        self._homes: Array | None = None
        self._counted = np.full(len(points.values), -1)
        self._sums = Sums(0.0, np.zeros(len(centers)), np.zeros(self.centers.shape))
        # Each centre and its neighbours, and for how many steps those lists still serve.
        self._around, self._steps_left = np.empty((0, NEIGHBORS), np.intp), 0

    def descend(self, max_iter: int, tol: float) -> Outcome[Array]:
        outcome = lloyd(self._step, self.centers, max_iter, tol)
        self.centers = outcome.state
        return outcome

    def swap(self, tol: float, seed: int, ceiling_of: Callable[[], float] | None = None) -> None:
        """Swap, with a few steps between the rounds, until a round gains less than tol.

        A ceiling that follows the cells' widths is asked for again after each round that changes
        them much, since cells that hold several clusters make it far too high.
        """
        gained = np.inf
        for turn in range(MOST_SWAPS):
            if ceiling_of and gained > LARGE_GAIN:
                self.ceiling = ceiling_of()
            gained = self._swap_once(seed + turn)
            self.descend(STEPS_A_SWAP, 0)
            if gained <= tol and (not gained or self._sums.totals.all()):
                break

    def nearest(self, count: int) -> Nearest:
        """Each row's nearest centres among those around its own, measured from the data."""
        return self._nearest(self.centers, count, 0.0)

    def _nearest(self, centers: Array, count: int, tolerance: float) -> Nearest:
        if self._homes is None:
            search = CodedSearch(centers, dtype=self._dtype, probes=QUICK)
            return search.of_rows(self._rows, count, tolerance)
        search = CodedSearch(centers, dtype=self._dtype, probes=NEARBY)
        if self._steps_left <= 0:
            self._list_neighbors(search)
        starts, order = cells.sorted_by_cell(frozen(self._homes), len(centers))
        found, edges = search.nothing_found(len(order), count), NEIGHBORS * np.arange(len(starts))

        def visit(low: int, high: int) -> None:
            own = slice(low, high + 1)
            visits = Visits(starts[own], order, edges[own], self._around.ravel())
            search.visit(self._rows, visits, found, tolerance)

        _ = search.coded  # made here, or each thread would make it
        self._by_cells(visit)
        return found

    def _list_neighbors(self, search: CodedSearch) -> None:
        others = other_centers(search, NEIGHBORS - 1).ids
        self._around = np.column_stack([np.arange(len(others)), others])
        self._steps_left = STEPS_A_LIST

    def _by_cells(self, work: Callable[[int, int], Any], n_parts: int = PARTS) -> None:
        in_threads(work, cut(len(self.centers), -(-len(self.centers) // n_parts)))

    def _step(self, centers: Array) -> Sums:
        """The sums for these centres. Only the rows that change their cell are read."""
        self.cells = found = self._nearest(centers, 1, TOLERANCE)
        inside, moments = found.first_square <= self.ceiling, self._sums.moments
        before, now = frozen(self._counted), frozen(np.where(inside, found.first, -1))
        changes, rows = self._weights * (before != now), self._rows
        moves = (before, frozen(-changes)), (now, frozen(changes))

        def move(low: int, high: int) -> None:
            for own, weights in moves:
                units = rows.origin, rows.inverse_scale, rows.reach
                cells.add_rows(rows.values, *units, own, weights, moments, low, high)

        self._by_cells(move, 2)  # each part goes through all the rows' cells
        criterion, totals, _ = found.weigh(self._weights, self.ceiling, len(centers))
        moments[totals == 0] = 0  # and not what rounding has left
        self._homes, self._counted, self._steps_left = found.first, now, self._steps_left - 1
        self._sums = Sums(criterion, totals, moments)
        return self._sums

    def _swap_once(self, seed: int) -> float:
        """Return the share of the criterion that the swaps gain. A cell takes part in only one."""
        centers, count = self.centers, len(self.centers)
        search = CodedSearch(centers, dtype=self._dtype, probes=NEARBY)
        if not len(self._around):
            self._list_neighbors(search)
        homes, inside = self.cells.first.copy(), self.cells.first_square <= self.ceiling
        sizes = self.cells.weigh(self._weights, self.ceiling, count)[1]
        errors, gains, halves = self._splits(search, np.where(inside, homes, count), seed)
        heirs, merging = self._cheapest_merges(search, sizes)
        # A centre may also just go, and leave all its rows at the ceiling.
        dropping = sizes * min(self.ceiling, 1e200) - errors
        costs = np.maximum(np.minimum(merging, dropping), 0)

        # A row beyond the ceiling may only have lost sight of its centre.
        outside = np.flatnonzero(~inside)
        found = search.nearest(self._rows.values[outside], 1)
        homes[outside], outside = found.first, outside[found.first_square > self.ceiling]
        groups, group_gains, group_of = self._groups_among(outside, seed)

        # The places that want a centre are numbered: the cells, and then those groups. A swap must
        # gain more than rounding, so that units do not decide.
        gains = np.append(gains - 1e-5 * errors, group_gains)
        taken = np.zeros(len(gains), bool)
        new_homes, gained, halved = np.arange(len(taken)), 0.0, []
        wanting = iter(np.argsort(-gains, kind="stable"))
        for gone in np.argsort(costs, kind="stable"):
            heir, filled = heirs[gone], sizes[gone] > 0
            if taken[gone] or (filled and taken[heir]):
                continue
            taken[gone], taken[heir] = True, taken[heir] or filled
            place = next((place for place in wanting if not taken[place]), None)
            if place is None or gains[place] <= costs[gone] * (1 + 1e-5):
                break
            if filled and merging[gone] < dropping[gone]:
                share = sizes[gone] / (sizes[gone] + sizes[heir])
                centers[heir] += share * (centers[gone] - centers[heir])
            if place < count:
                centers[[place, gone]] = halves[place]
                halved.append((place, gone))
            else:
                centers[gone], new_homes[place] = groups[place - count], gone
            new_homes[gone], taken[place], gained = heir, True, gained + gains[place] - costs[gone]

        self._homes, placed = new_homes[homes], new_homes[count + group_of]
        self._homes[outside[placed < count]] = placed[placed < count]
        self._list_neighbors(CodedSearch(centers, dtype=self._dtype, probes=NEARBY))
        for cell, other_half in halved:  # which the cell's rows must meet, however far it is
            if other_half not in self._around[cell]:
                self._around[cell, -1] = other_half
        return share_of(gained, self._sums)

    def _splits(self, search: CodedSearch, homes: Array, seed: int) -> tuple[Array, Array, Array]:
        """What ``cells.split_cells`` finds. Rows in no cell have the number after the last."""
        count, width = self.centers.shape
        found = np.empty(count), np.empty(count), np.empty((count, 2, width), self._dtype)
        starts, order = map(frozen, cells.sorted_by_cell(frozen(homes), count + 1))
        given = self._rows.values, self._weights, starts, order, search.coded.values
        self._by_cells(partial(cells.split_cells, *given, self.ceiling, seed, *found))
        return found

    def _groups_among(self, rows: Array, seed: int) -> tuple[Array, Array, Array]:
        """Centres for rows beyond the ceiling, what each would gain, and each row's nearest.

        No split finds such a group: in many dimensions its rows are nearest to different centres.
        """
        values, weights = self._rows.values[rows], self._weights[rows]
        if not len(rows):
            return values, weights, rows
        # Two rows of a group are about √2 times as far apart as they are from its mean.
        search = partial(CodedSearch, dtype=self._dtype, ceiling=2 * self.ceiling)
        count = min(-(-len(rows) // ROWS_A_SEED), len(self.centers))
        seeds = values[random_seeds(weights, count, seed)]
        ids, squares = search(seeds).nearest(seeds, min(count, 2 * ROWS_A_SEED))
        repeats = (ids < np.arange(count)[:, None]) & (squares <= 2 * self.ceiling)
        seeds = seeds[~repeats.any(axis=1)]
        means = moved(seeds, search(seeds).sums(values, weights))
        found = search(means).nearest(values, 1)
        savings = weights * np.maximum(self.ceiling - found.first_square, 0)
        return means, np.bincount(found.first, savings, len(means)), found.first

    def _cheapest_merges(self, search: CodedSearch, sizes: Array) -> tuple[Array, Array]:
        """For each cell, the filled neighbour that it joins at the least cost, and that cost."""
        others = self._around[:, 1:]
        squares = search.between(np.repeat(self._around[:, 0], NEIGHBORS - 1), others.ravel())
        costs = ward_costs(squares.reshape(others.shape), sizes[:, None], sizes[others])
        costs[sizes[others] == 0] = np.inf
        return others[np.arange(len(others)), costs.argmin(axis=1)], costs.min(axis=1)
