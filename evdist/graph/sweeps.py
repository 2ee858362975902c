"""Sweeps that give each object its neighbours' weightiest label until none moves, and restarts."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pandas as pd

from evdist.base import FitContext, Outcome, iterate
from evdist.blocks import Blocks, add, gather_rows, near
from evdist.compiled.jit import Array, frozen
from evdist.graph import kernels

# Two objects in different blocks can swap labels for ever. So after this many sweeps, a move to a
# higher-numbered label is made with probability ½, which soon breaks the cycle. The first
# sweeps make most of the moves, and are not slowed.
BOLD_SWEEPS = 3
# Neighbourhood is not mutual, so labels can cycle for ever. After this many sweeps with no new high
# in the criterion, objects may move only to lower-numbered labels, which must come to an end. The
# number is a judgement: more would only cost sweeps, and fewer could stop a run that still gains.
PATIENCE = 10


class Sweeping(NamedTuple):
    """The state of a run. *Discord* is the weight of the neighbours whose label differs."""

    labels: Blocks
    n_sweeps: int = 0
    least_discord: float = np.inf
    n_idle: int = 0  # sweeps since that low; past PATIENCE it is never reset


class Solution(NamedTuple):
    """Labels, the distinct ones among them in order, and how the sweeps ended."""

    labels: Blocks
    names: Array
    criterion: float
    outcome: Outcome[Sweeping]

    def numbered(self) -> Blocks:
        """The labels as 0, 1, 2 and so on: their positions in ``names``."""
        return self.labels.map(partial(np.searchsorted, self.names)).persist()


@dataclass(frozen=True)
class WeightedGraph:
    """Each object's neighbours and their weights, kept in the blocks that a sweep updates."""

    ids: Blocks
    weights: Blocks

    def solve(
        self, start: Blocks | None, n_init: int, max_iter: int, context: FitContext, anchored: bool
    ) -> Solution:
        """Sweep ``n_init`` times until no label moves, from ``start`` or else from singletons.

        The best run is kept of those with the most frequent number of clusters. The criterion
        alone would not do: it grows whenever clusters merge. If ``anchored``, an object keeps its
        label if most of its neighbours start with it, so that no border can creep through a
        cluster.
        """
        start = start or self.ids.positions().map(np.asarray, width=1)
        start = near(start, self.ids).align(self.ids.lengths).persist()
        ids = self._map_with_labels(_anchor_lists, start).persist() if anchored else self.ids
        swept = WeightedGraph(replace(ids, width=self.ids.width), self.weights)
        best: dict[int, Solution] = {}
        votes: Counter[int] = Counter()
        seeds = np.random.default_rng(context.random_state).integers(2**62, size=n_init)
        for run, run_seed in enumerate(seeds.tolist()):
            step = partial(swept._sweep, run_seed)
            outcome = iterate(
                step, Sweeping(start), max_iter=max_iter, tol=0, context=context / f"run{run}"
            )
            solution = self._score(outcome)
            count = len(solution.names)
            votes[count] += 1
            if count not in best or solution.criterion > best[count].criterion:
                best[count] = solution
        return best[max(votes, key=lambda count: (votes[count], best[count].criterion))]

    def _map_with_labels(self, function: Callable[..., object], labels: Blocks) -> Blocks:
        """Map ``function(ids, weights, labels, table, places, rows)`` over the graph's blocks.

        ``table[places]`` are the labels of a block's neighbours, and ``rows`` its row numbers.
        """
        others = self.weights, labels, *gather_rows(labels, self.ids), self.ids.positions()
        return self.ids.map(function, *others, width=1)

    def _sweep(self, seed: int, state: Sweeping) -> tuple[Sweeping, float]:
        """Sweep all the blocks once, as a step of ``iterate``.

        Returns the next state, and how many objects moved or had a chance to. Moves to higher
        labels are made less likely and then barred, so that cycles end: see ``BOLD_SWEEPS`` and
        ``PATIENCE``.
        """
        bold = state.n_sweeps < BOLD_SWEEPS or len(self.ids.tasks) == 1
        upward = 0.0 if state.n_idle >= PATIENCE else 1.0 if bold else 0.5
        swept = self._map_with_labels(
            partial(_sweep_block, seed + state.n_sweeps, upward), state.labels
        ).persist()
        n_moves, discord = add(swept.map(itemgetter(1, 2)).gather())
        n_idle = 0 if discord < state.least_discord and upward else state.n_idle + 1
        least = min(discord, state.least_discord)
        return Sweeping(swept.field(0), state.n_sweeps + 1, least, n_idle), n_moves

    def _score(self, outcome: Outcome[Sweeping]) -> Solution:
        """The labels that a run ended with, and their criterion, in one pass.

        The criterion is half the total weight of the neighbours that share their object's label.
        """
        labels = outcome.state.labels
        parts = replace(self._map_with_labels(_score_partition, labels), known_lengths=None)
        names, criterion = parts.reduce(tuple, merge=_merge_scores)
        return Solution(labels, names, criterion, outcome)


def _anchor_lists(
    ids: Array, weights: Array, labels: Array, table: Array, places: Array, rows: range
) -> Array:
    """A block's neighbour ``ids``, changed so that well supported objects keep their labels.

    An object lists only itself, from ``rows``, if the neighbours that share its label have over
    half of the weight. ``table[places]`` are the neighbours' labels.
    """
    support = (weights * (table.take(places) == labels[:, None])).sum(axis=1)
    agreed = 2 * support > weights.sum(axis=1)
    return np.where(agreed[:, None], np.asarray(rows, ids.dtype)[:, None], ids)


def _sweep_block(
    seed: int,
    upward: float,
    ids: Array,
    weights: Array,
    own: Array,
    table: Array,
    places: Array,
    rows: pd.RangeIndex,
) -> tuple[Array, int, float]:
    """Run ``kernels.sweep`` on one block: give each object its neighbours' weightiest label.

    ``own`` are the objects' labels, and ``table[places]`` their neighbours'. ``upward`` is the
    chance of a move to a higher label. Returns the new labels, how many objects moved or had a
    chance to, and the weight of the neighbours whose label differed.
    """
    own, ids, table, places = (frozen(array, np.int64) for array in (own, ids, table, places))
    return kernels.sweep(own, rows.start, ids, frozen(weights), table, places, seed, upward)


def _score_partition(
    ids: Array, weights: Array, own: Array, table: Array, places: Array, rows: pd.RangeIndex
) -> tuple[Array, float]:
    """A block's distinct labels, and half the weight of the neighbours that share their object's.

    ``own`` are the objects' labels, and ``table[places]`` their neighbours'.
    """
    return pd.unique(own), float(np.sum(weights, where=table.take(places) == own[:, None])) / 2


def _merge_scores(parts: Sequence[tuple[Array, float]]) -> tuple[Array, float]:
    """Merge the blocks' (distinct labels, criterion) into their sorted union and their sum."""
    names, criteria = zip(*parts, strict=True)
    return np.unique(np.concatenate(names)), sum(criteria)
