"""Prototypes for the groups of a batch that the fitted objects did not have.

A prototype is the mean of its objects, so their *residuals*, the vectors from it to them, cancel.
In a batch like the fitted objects they still do: a group at one side of a cluster is balanced by
the rest of it. A group whose residuals nothing balances is new. That takes none of the old objects.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from evdist.blocks import Blocks, some_rows
from evdist.blocks.repeats import find_repeats
from evdist.blocks.sparse import squared_norms
from evdist.centers.distances import squared_distances
from evdist.centers.near_copies import CERTAIN_JUMP, JUMP, MOST_COPIES
from evdist.centers.search import cell_moments
from evdist.compiled.jit import Array

# A group's imbalance must be this many standard errors, which takes about 20 objects. Chance gives
# that to one group in 30,000, and the search tries some hundreds.
SIGNIFICANT = 4
# A group is sought around each object whose residual points along its cluster's imbalance by this
# many standard errors, until so many in a row have come to nothing.
PROMISING, MAX_FAILURES = 3, 16
# The rest of the batch may balance less than half of a new group.
LEAST_EXCESS = 0.5
# Along the line from the old prototypes, a new group lies this many of its own deviations away.
# The outer half of a normal cluster that has drifted by one deviation lies at about 2.9.
SEPARATION = 3
# A group is as tight as the old clusters if its mean squared distance is within this factor of
# theirs. Among texts, new topics reach about 1.3, and groups of strays start at 1.6.
WIDEST = 1.5
# A wider group of outliers thins out by this many standard errors, which also takes 20 objects.
THINNING = 3
# A group starts as this many rows, and then moves to its mean so often. k-means gains little later.
START_ROWS, STEPS = 8, 8
# A group is tested among the rows of this many cells around it, so that a failure costs little.
NEAR_CELLS = 16
# A drift is common to the clusters as far as this share of them has it. Among fewer cells than
# this, a few new groups could pull them all.
DRIFTING, DRIFT_CELLS = 0.75, 5
# Where rows are compared in pairs, up to this many are.
PAIRED_ROWS = 1024
# The usual distance to the next row is measured on this many.
SPACED_ROWS = 32


def new_prototypes(
    rows: Array, cells: Array, centers: Array, counts: Array, ceiling: float
) -> tuple[Array, Array]:
    """One for each new group, and each row's cell then. ``cells`` are the nearest old prototypes.

    ``counts`` are the objects of which each old prototype is the mean. Rows lie around the origin,
    and are outliers beyond the squared distance ``ceiling``.
    """
    residuals = rows - (centers := centers.astype(rows.dtype))[cells]
    if (shift := _common_shift(residuals, cells, len(centers), ceiling)).any():
        centers, residuals = centers + shift, residuals - shift
    squares, ratio = squared_norms(residuals), len(rows) / counts.sum()
    usual = np.median(squares[squares <= ceiling]) if (squares <= ceiling).any() else 0.0
    arrays = rows, cells.copy(), residuals, squares, squared_norms(rows), _copies(rows)
    batch = _Batch(*arrays, centers, counts, ceiling, ratio, float(usual))
    untried, n_failures, n_known = np.ones(len(rows), bool), 0, 0
    while len(batch.centers) > n_known:  # a new prototype may uncover another group
        promise, n_known = batch.promise() * untried, len(batch.centers)
        for seed in np.argsort(-promise, kind="stable")[: np.count_nonzero(promise > PROMISING)]:
            if not untried[seed] or n_failures >= MAX_FAILURES:
                continue
            near, local = batch.around(rows[seed])
            center, members = local.group_from(rows[seed])
            untried[seed] = untried[near[members]] = False
            if local.is_new(center, members):
                untried[batch.add(center)], n_failures = False, 0
            else:
                n_failures += 1
    return batch.centers[len(centers) :], batch.cells


def _common_shift(residuals: Array, cells: Array, n_cells: int, ceiling: float) -> Array:
    """How far nearly all the clusters have drifted in one direction, which makes none of them new.

    A new group pulls only the few cells that it lies in, so it adds nothing to this.
    """
    inside = squared_norms(residuals) <= ceiling
    sizes = np.bincount(cells, inside, n_cells)
    means = cell_moments(residuals, cells, inside, n_cells) / np.maximum(sizes, 1)[:, None]
    # Each cell is measured along the others' direction, so that its own noise does not count.
    others = (total := means.sum(axis=0)) - means
    along = np.einsum("ij,ij->i", means, others) / np.sqrt(squared_norms(others) + 1e-30)
    length = np.quantile(along, 1 - DRIFTING) if n_cells >= DRIFT_CELLS else 0
    return (max(length, 0) * total / (np.linalg.norm(total) + 1e-30)).astype(residuals.dtype)


def _copies(rows: Array) -> Array:
    if (repeats := find_repeats(Blocks.from_memory(rows))) is None:
        return np.ones(len(rows), int)
    places = repeats.places.compute()
    return np.bincount(places)[places]


@dataclass
class _Batch:
    """Rows, with the cell and the residual of each. New prototypes add cells.

    ``ratio`` is that of all the batch's rows to the old objects. ``usual`` is their median
    squared residual, among those that are no outliers.
    """

    rows: Array
    cells: Array
    residuals: Array
    squares: Array  # of the residuals
    norms: Array  # the rows' squared lengths
    copies: Array  # how many rows are equal to each, itself included
    centers: Array
    counts: Array
    ceiling: float
    ratio: float
    usual: float

    @property
    def inside(self) -> Array:
        return self.squares <= self.ceiling

    def promise(self) -> Array:
        """By how many standard errors each row has company that nothing balances."""
        inside, count = self.inside, len(self.counts)
        # How far two residuals of one cell are from a right angle by chance, as a cosine.
        order = np.argsort(self.cells, kind="stable")[some_rows(len(self.rows), PAIRED_ROWS)]
        units = self.residuals[order] / np.sqrt(self.squares[order, None] + 1e-30)
        cosines = np.einsum("ij,ij->i", units, np.roll(units, 1, axis=0))
        chance = max(np.sqrt(np.mean(cosines**2)), self.rows.shape[1] ** -0.5)
        sums = cell_moments(self.residuals, self.cells, inside, count).astype(self.rows.dtype)
        along = np.einsum("ij,ij->i", self.residuals, sums[self.cells]) - self.squares
        variances = np.bincount(self.cells, self.squares * inside, count) * (1 + self.ratio)
        found = inside * along / np.sqrt(self.squares * variances[self.cells] + 1e-30) / chance
        # No prototype is the mean of outliers, so any company of theirs counts. Two objects of a
        # cluster lie √2 times as far apart as from its mean.
        [outliers] = np.nonzero(~inside)
        some = outliers[some_rows(len(outliers), PAIRED_ROWS)]
        near = squared_distances(self.rows[some], self.rows[some]) < 2 * self.ceiling
        found[some] = np.sqrt(near.sum(axis=1) * len(outliers) / max(len(some), 1))
        return found

    def around(self, point: Array) -> tuple[Array, "_Batch"]:
        """The rows of the cells nearest to a point: their numbers, and a batch of them."""
        nearest = np.argsort(squared_norms(self.centers - point))[:NEAR_CELLS]
        [near] = np.nonzero(np.isin(self.cells, nearest))
        if len(near) == len(self.rows):
            return near, self
        own = {
            name: getattr(self, name)[near]
            for name in ("rows", "cells", "residuals", "squares", "norms", "copies")
        }
        return near, replace(self, **own)

    def group_from(self, center: Array) -> tuple[Array, Array]:
        """k-means with one free centre, from the rows nearest to this one: it, and its rows."""
        limits = np.minimum(self.squares, self.ceiling)
        members = np.argsort(self._squares_from(center))[:START_ROWS]
        for _ in range(STEPS):
            center, before = self.rows[members].mean(axis=0), members
            [members] = np.nonzero(self._squares_from(center) < limits)
            if len(members) < START_ROWS or np.array_equal(members, before):
                break
        return center, members

    def is_new(self, center: Array, members: Array) -> bool:
        # Counting near copies is costly, so it is left until the group passes with exact ones.
        passes = partial(self._passes, center, members)
        return passes(self.copies) and passes(self._with_near_copies(members))

    def _with_near_copies(self, members: Array) -> Array:
        """``copies``, raised by the near copies among the rows of this group's cells.

        Copies outside the group matter, as they make the rest of their cell look unbalanced. If
        the cells have too many rows to compare in pairs, only the group's own are compared.
        """
        [own] = np.nonzero(np.isin(self.cells, self.cells[members]))
        own = own if len(own) <= PAIRED_ROWS else members
        if len(own) > PAIRED_ROWS:
            return self.copies
        rows, copies = self.rows[own].astype(float), self.copies.copy()
        rows -= rows.mean(axis=0)
        counts = (squared_distances(rows, rows) <= self._copy_square(members)).sum(axis=1)
        copies[own] = np.maximum(copies[own], counts * (counts <= MOST_COPIES))
        return copies

    def _copy_square(self, members: Array) -> float:
        """The squared distance within which rows of this group are near copies.

        They are ``JUMP`` times nearer to each other than the rows of known clusters are to the
        next, or ``CERTAIN_JUMP`` times nearer than those are to their prototypes.
        """
        known = np.setdiff1d(np.flatnonzero(self.inside), members, assume_unique=True)
        if len(known) < 2:
            return min(self.ceiling, self.squares[members].mean()) / CERTAIN_JUMP**2
        some = known[some_rows(len(known), SPACED_ROWS)]
        squares = squared_distances(self.rows, self.rows[some])
        squares[some, np.arange(len(some))] = np.inf
        spacing, spread = np.median(squares.min(axis=0)), np.median(self.squares[known])
        # Among few rows, the next one may be in another cluster.
        return float(max(min(spacing, 2 * spread) / JUMP**2, spread / CERTAIN_JUMP**2))

    def _passes(self, center: Array, members: Array, copies: Array) -> bool:
        # Copies of a row are no further evidence, here and in the standard error below.
        if (n_distinct := round(np.sum(1 / copies[members]))) < START_ROWS:
            return False
        # How far each row is on the way from its prototype to the new one.
        cells, places = np.unique(self.cells, return_inverse=True)
        ways = center - self.centers[cells]
        ways /= (lengths := squared_norms(ways) + 1e-30)[:, None]
        along = np.einsum("ij,ij->i", self.residuals, ways[places])
        own, outside = along[members], ~self.inside
        squares = self._squares_from(center)
        tight = squares[members].mean() < WIDEST * self.usual
        if outside[members].mean() > 0.5:
            many = n_distinct > SIGNIFICANT**2
            return bool((tight and many) or _stands_apart(squares[outside], self.ceiling))
        # In many dimensions, strays are a little nearer to their common mean than to any prototype.
        if not (tight or 2 * squares[members].sum() < self.squares[members].sum()):
            return False
        # Each cell counts by the share of its rows that the group takes.
        sizes, taken = (
            np.bincount(self.cells[own], ~outside[own], len(self.counts))
            for own in (slice(None), members)
        )
        weights = ~outside * (taken / np.maximum(sizes, 1))[self.cells]
        terms = along * weights
        # Each member has drawn the new prototype towards itself, which is no evidence of a group.
        # In many dimensions that alone can make a part of an old cluster look unbalanced.
        own_pull = weights[members] @ (squares[members] / lengths[places[members]]) / len(members)
        # The error of an old prototype adds to the variance, by the ratio of new rows to its own.
        ratios = np.maximum((sizes - taken) / np.maximum(self.counts, 1), self.ratio)
        excess, error = terms.sum(), np.sqrt(terms**2 @ (copies + ratios[self.cells]))
        enough = max(SIGNIFICANT * error + own_pull, LEAST_EXCESS * terms[members].sum())
        return bool(excess > enough and own.mean() > SEPARATION * own.std())

    def add(self, center: Array) -> Array:
        """Give a prototype to the group around this point, among all the rows. Returns its rows."""
        center, members = self.group_from(center)
        self.centers = np.vstack([self.centers, center.astype(self.centers.dtype)])
        self.cells[members], self.counts = len(self.counts), np.append(self.counts, len(members))
        self.residuals[members] = self.rows[members] - center
        self.squares[members] = squared_norms(self.residuals[members])
        return members

    def _squares_from(self, center: Array) -> Array:
        return self.norms - 2 * (self.rows @ center) + center @ center


def _stands_apart(squares: Array, ceiling: float) -> bool:
    """Whether outliers at these squared distances from a centre thin out towards the ceiling.

    In scattered noise, a band around the ceiling holds at least as many as the inner half of the
    group does, if it is as wide as the outer half.
    """
    distances, radius = np.sqrt(np.maximum(squares, 0)), np.sqrt(ceiling)
    within = distances[distances < radius]
    inner = len(within) / 2
    band = np.count_nonzero(np.abs(distances - radius) < (radius - np.median(within)) / 2)
    return bool(inner - band > max(THINNING * np.sqrt(inner + band), inner / 2))
