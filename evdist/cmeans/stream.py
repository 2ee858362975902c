"""Fitting on objects that arrive in batches.

A batch moves each prototype as a running mean. That alone would stay in whatever optimum the first
batch suggests, so the search is repeated on a sample of all the batches as they grow.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evdist.blocks import Blocks, Progress, draw_sample
from evdist.blocks.sparse import squared_norms
from evdist.centers import Scaling, Sums, scaling_of
from evdist.cmeans.driver import TOL, Data
from evdist.cmeans.model import ScaledModel
from evdist.cmeans.reading import is_small
from evdist.cmeans.sample import ScaledSample
from evdist.cmeans.search import CMeansSettings, search
from evdist.compiled.jit import Array

# The search is repeated when the objects have grown by this factor, so its share of the time falls.
GROWTH = 1.5
# A batch whose criterion is this many times the sample's may hold a new cluster, and waits less.
SURPRISE, LEAST_GROWTH = 1.25, 1.05
# A stored model describes groups of at least this many rows, from which none can be told.
LEAST_GROUP = 10
_SUMMARIES = "means", "deviations", "weights"


class Reservoir(NamedTuple):
    """A sample of bounded size, whose weights' sums estimate those of all the rows so far."""

    values: Array
    weights: Array
    seed: int
    n_rows: int
    n_searched: int  # n_rows at the last search

    @classmethod
    def empty(cls, n_columns: int, dtype: Any, seed: int) -> Reservoir:
        return cls(np.empty((0, n_columns), dtype), np.empty(0), seed, 0, 0)

    @classmethod
    def of_state(cls, state: dict[str, Any]) -> Reservoir:
        """From its fields, or from what ``summarized`` gives, with rows drawn like each group's."""
        if "sizes" not in state:
            return cls(**state)
        means, deviations, weights = (
            np.repeat(state[name], state["sizes"], axis=0) for name in _SUMMARIES
        )
        noise = np.random.default_rng(state["seed"]).standard_normal(means.shape, np.float32)
        counts = (state[name] for name in ("seed", "n_rows", "n_searched"))
        return cls(means + deviations * noise, weights, *counts)

    def summarized(self, fit: ScaledModel) -> dict[str, Any]:
        """With no row of the sample: each small group's size, mean, deviations and mean weight."""
        groups: list[tuple[int, Array, Array, float]] = []
        sample = ScaledSample.of(self.values, self.weights, fit.scaling, small=True)
        nearest = sample.nearest(fit.model.centers)
        inside = nearest.first_square <= fit.model.ceiling
        cells = np.where(inside, nearest.first, -1)  # outliers may be a cluster to come
        offsets = self.values[inside] - fit.prototypes[cells[inside]]
        usual = np.sqrt(np.square(offsets).sum(axis=0) / max(len(offsets), 1))
        for cell, rows in pd.Series(cells).groupby(cells).indices.items():
            if len(rows) >= LEAST_GROUP:
                groups += map(self._summary, _small_groups(sample.values, rows))
            elif cell >= 0:  # too few to hide among
                groups.append((len(rows), fit.prototypes[cell], usual, self.weights[rows].mean()))
        groups = groups or [self._summary(np.arange(len(self.values)))]
        sizes, means, deviations, weights = map(np.array, zip(*groups, strict=True))
        found = (means.astype(self.values.dtype), deviations.astype(self.values.dtype), weights)
        counts = {"seed": self.seed, "n_rows": self.n_rows, "n_searched": self.n_searched}
        return counts | dict(zip(_SUMMARIES, found, strict=True), sizes=sizes)

    def _summary(self, rows: Array) -> tuple[int, Array, Array, float]:
        values, weights = self.values[rows].astype(float), self.weights[rows]
        mean = np.average(values, axis=0, weights=weights)
        variances = np.average(np.square(values - mean), axis=0, weights=weights)
        return len(rows), mean, np.sqrt(variances), weights.mean()

    def joined(self, points: Blocks, weights: Blocks | None, size: int) -> Reservoir:
        """With a batch taken in, and about ``size`` rows kept, by chances that follow weights."""
        seed = self.seed + self.n_rows
        drawn = draw_sample(points, weights, size, seed)
        values = np.concatenate([self.values, drawn.values])
        stand_for = np.concatenate([self.weights, drawn.weights])
        if len(values) > size:
            chance = np.minimum(stand_for * (size / stand_for.sum()), 1)
            kept = np.random.default_rng(seed).random(len(values)) < chance
            values, stand_for = values[kept], stand_for[kept] / chance[kept]
        return self._replace(values=values, weights=stand_for, n_rows=self.n_rows + points.n_rows)

    def step(
        self,
        fit: ScaledModel | None,
        batch: Callable[[Scaling], Data],
        settings: CMeansSettings,
        bar: Progress,
    ) -> tuple[ScaledModel, Reservoir, ScaledSample | None]:
        """Take in the batch that has just joined. Also give the objects of a search, if any."""
        if fit is not None:
            data = batch(fit.scaling)
            sums = data.sums(fit.model)
            is_due, fit = self._is_due(fit, sums.criterion), absorb(fit, sums, data.total_weight)
            if not is_due:
                return fit, self, None
        found, sample = self._search(fit, settings, bar)
        return found, self._replace(n_searched=self.n_rows), sample

    def _is_due(self, fit: ScaledModel, criterion: float) -> bool:
        """Whether to search again, now that a batch with this criterion has joined."""
        if not LEAST_GROWTH * self.n_searched <= self.n_rows < GROWTH * self.n_searched:
            return self.n_rows >= GROWTH * self.n_searched
        small = is_small(len(self.values), self.values.shape[1], fit.model.focal)
        sample = ScaledSample.of(self.values, self.weights, fit.scaling, small)
        return criterion > SURPRISE * sample.sums_for(fit.model).criterion

    def _search(
        self, fit: ScaledModel | None, settings: CMeansSettings, progress: Progress
    ) -> tuple[ScaledModel, ScaledSample]:
        """New parameters, and new prototypes unless those of ``fit`` are as good."""
        scaling = scaling_of(self.values, self.weights)
        small = is_small(len(self.values), self.values.shape[1], settings.focal)
        sample = ScaledSample.of(self.values, self.weights, scaling, small)
        settings = replace(settings.within(scaling), seed=self.seed)
        current = None if fit is None else fit.within(scaling).model
        if current is not None and settings.init is not None:
            settings = replace(settings, init=current.centers)
        model = search(
            sample, settings, progress, None if current is None else current.centers
        ).model
        model = model if model.n_nearest else sample.descend(model, settings.max_iter, TOL)
        sums = sample.sums_for(model)
        if fit and current and self.n_searched > settings.trial_rows:
            # The running means know more objects. Prototypes that are fitted to m of them look
            # better on those by about 2c/m.
            optimism = 2 * len(model.centers) / len(sample.values)
            rival = sample.sums_for(model.but(centers=current.centers)).criterion
            if rival <= sums.criterion * (1 + optimism):
                unmoved = replace(settings, init=current.centers, n_init=1, max_iter=0)
                return ScaledModel(
                    search(sample, unmoved, progress).model, scaling, fit.counts
                ), sample
        return ScaledModel(model, scaling, model.counts(sums) * self.weights.sum()), sample


def _small_groups(values: Array, rows: Array) -> Iterator[Array]:
    """Cut the rows in two across a long direction, again and again, while both parts are enough."""
    waiting = [rows]
    while waiting:
        if len(rows := waiting.pop()) < 2 * LEAST_GROUP:
            yield rows
            continue
        centred = values[rows] - values[rows].mean(axis=0)
        along = centred @ centred[squared_norms(centred).argmax()]
        count = np.clip(np.count_nonzero(along < 0), LEAST_GROUP, len(rows) - LEAST_GROUP)
        waiting += np.split(rows[np.argsort(along)], [count if along.any() else len(rows) // 2])


def absorb(fit: ScaledModel, sums: Sums, weight: float) -> ScaledModel:
    """One step of the running means. Objects of an unknown number count as much as the batch."""
    added = fit.model.counts(sums) * weight
    counts = added if fit.counts is None else fit.counts
    return ScaledModel(fit.model.updated(sums, counts / weight), fit.scaling, counts + added)
