"""The search among many centres: by 8-bit codes, and among thousands by probing groups of them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from evdist.blocks import BLOCK_VALUES, by_slices, cut, in_threads, join
from evdist.centers import cells
from evdist.centers.distances import Scaling, units_of
from evdist.centers.iteration import lloyd
from evdist.centers.search import Nearest, Search
from evdist.centers.shortlists import Centers, Rows, Visits, visit
from evdist.compiled.byte_products import TILE_ROWS
from evdist.compiled.codes import LENGTH, STEP, Codes, encode_centers, encode_rows
from evdist.compiled.jit import Array, frozen

#: How many groups of centres a row probes: for what the user reads, for the neighbours of a centre,
#: and for a step of k-means, which loses little if a few rows get a centre that is only near.
THOROUGH, NEARBY, QUICK = 64, 16, 8
# Probing is left out unless it passes over this many groups for each that it visits, since choosing
# the groups and gathering their rows cost about as much as the visits.
GROUPS_A_PROBE = 5
GROUPING_STEPS = 4
# A thread takes so many rows that starting it costs little beside them.
THREAD_ROWS = 2**13


class Groups(NamedTuple):
    """Group k has the centres ``members[starts[k]:starts[k + 1]]``, around a centre of its own."""

    search: CodedSearch
    starts: Array
    members: Array


@dataclass(frozen=True, eq=False)
class CodedSearch(Search):
    """Exact, unless the centres are so many that a row meets only its ``probes`` nearest groups.

    There are 2√c groups, so a row then costs about √c. Either way its answer does not depend on
    the other rows of its block.
    """

    probes: int = THOROUGH

    def nearest(self, block: Array, count: int) -> Nearest:
        # So many rows are still in the cache when they are measured.
        size = max(BLOCK_VALUES // block.shape[1], TILE_ROWS)
        if self._groups:  # each group then gets a few tiles of rows
            size = max(size, 4 * TILE_ROWS * len(self._groups.starts) // self.probes)
        return Nearest(*join(by_slices(partial(self._nearest, count), size, block)))

    def of_rows(self, rows: Rows, count: int, tolerance: float = 0.0) -> Nearest:
        """``nearest`` for rows that have their codes, on this process's threads.

        ``tolerance`` is that of ``shortlists.visit``.
        """
        _ = self.coded, self._groups  # made here, or each thread would make them
        found = self.nothing_found(len(rows.values), count)
        size = min(THREAD_ROWS, max(len(rows.values) // 4, 4 * TILE_ROWS))
        in_threads(partial(self._search, rows, found, tolerance), cut(len(rows.values), size))
        return found

    def between(self, firsts: Array, seconds: Array) -> Array:
        """The squared distances between these pairs of centres."""
        firsts, seconds = frozen(firsts, np.intp), frozen(seconds, np.intp)
        return cells.pair_squares(self.coded.values, firsts, seconds)

    def squares_from(self, block: Array, point: Array) -> Array:
        """Each row's squared distance from one more point, in the centres' units."""
        padded = cells.padded(point[None], self.dtype)
        return cells.squares_from(frozen(block, self.dtype), *self._units, padded)

    def nothing_found(self, n_rows: int, count: int) -> Nearest:
        shape = n_rows, count
        return Nearest(np.zeros(shape, np.intp), np.full(shape, np.inf, self.dtype))

    def visit(self, rows: Rows, visits: Visits, found: Nearest, tolerance: float = 0.0) -> None:
        visits = Visits(*(frozen(own, np.intp) for own in visits))
        visit(rows, self.coded, visits, tolerance, *found)

    @property
    def _units(self) -> tuple[Array, Any, Any]:
        return units_of(self.scaling, self.centers.shape[1], self.dtype)

    @cached_property
    def coded(self) -> Centers:
        values = cells.padded(self.centers, self.dtype)
        (codes, facts), shifts = encode_centers(values[:, : self.centers.shape[1]])
        ratios = facts[:, STEP] / np.maximum(facts[:, LENGTH], 1e-18)
        coarsest = ratios.max(initial=0, where=facts[:, LENGTH] > 0)
        return Centers(values, frozen(codes), frozen(facts), frozen(shifts), float(coarsest))

    def _nearest(self, count: int, block: Array) -> Nearest:
        found = self.nothing_found(len(block), count)
        self._search(coded_rows(block, self.scaling, self.dtype), found, 0.0, 0, len(block))
        return found

    def _search(self, rows: Rows, found: Nearest, tolerance: float, start: int, stop: int) -> None:
        rows, found = rows.between(start, stop), Nearest(*(own[start:stop] for own in found))
        n_rows, left = stop - start, np.arange(stop - start)
        if self._groups:
            search, starts, members = self._groups
            probed = search.nothing_found(n_rows, self.probes)
            search._search(rows, probed, 0.0, 0, n_rows)  # noqa: SLF001
            # The nearest group goes first, so that few centres of the others need to be measured.
            for ids in np.split(probed.ids, [1], axis=1):
                row_starts, order = cells.sorted_by_cell(frozen(ids.ravel()), len(starts) - 1)
                visits = Visits(row_starts, order // ids.shape[1], starts, members)
                self.visit(rows, visits, found, tolerance)
            left = np.flatnonzero(np.isinf(found.squares[:, -1]))  # whose groups held too few
            found.squares[left] = np.inf
        if len(left):
            ends = np.array([[0, len(left)], [0, len(self.centers)]])
            with_all = Visits(ends[0], left, ends[1], np.arange(len(self.centers)))
            self.visit(rows, with_all, found, tolerance)

    def _moments(self, block: Array, own: Array, weights: Array) -> Array:
        moments = np.zeros(self.centers.shape)
        given = frozen(own, np.intp), frozen(weights, float)
        cells.add_rows(frozen(block, self.dtype), *self._units, *given, moments, 0, len(moments))
        return moments

    @cached_property
    def _groups(self) -> Groups | None:
        count = 2 * math.isqrt(len(self.centers))
        if count < GROUPS_A_PROBE * self.probes:
            return None
        values = frozen(self.centers, self.dtype)
        exact = partial(CodedSearch, dtype=self.dtype, probes=count)
        seeds = np.random.RandomState(0).permutation(len(values))[:count]
        means = lloyd(lambda own: exact(own).sums(values), values[seeds], GROUPING_STEPS).state
        used, homes = np.unique(exact(means).nearest(values, 1).first, return_inverse=True)
        if len(used) < self.probes:  # as where most centres coincide
            return None
        return Groups(exact(means[used]), *cells.sorted_by_cell(frozen(homes), len(used)))


def coded_rows(block: Array, scaling: Scaling | None, dtype: Any, *, threads: bool = False) -> Rows:
    block, codes = frozen(block, dtype), Codes.empty(*block.shape)
    units = units_of(scaling, block.shape[1], dtype)

    def encode(start: int, stop: int) -> None:
        encode_rows(block[start:stop], *units, codes.of_rows(start, stop))

    if threads:
        in_threads(encode, cut(len(block), THREAD_ROWS))
    else:
        encode(0, len(block))
    return Rows(block, *units, frozen(codes.values.view(np.float32)), frozen(codes.facts))
