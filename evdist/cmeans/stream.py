"""Fitting on objects that arrive in batches.

A batch moves each prototype as a running mean. That alone would stay in whatever optimum the first
batch suggests, so the search is repeated on a sample of all the batches as they grow.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from evdist.base import FitContext, FitResult, Outcome, TrainingData, read_like_fit
from evdist.belief import FocalSets
from evdist.blocks import Blocks, Progress, Sample, draw_sample
from evdist.blocks.sparse import squared_norms
from evdist.centers import Scaling, Sums, scaling_of
from evdist.cmeans import diagnosis
from evdist.cmeans.base import is_small_table
from evdist.cmeans.driver import TOL, Data
from evdist.cmeans.fitting import CMeans, refuse_too_many_pairs
from evdist.cmeans.model import ScaledModel
from evdist.cmeans.reading import Reading, is_small
from evdist.cmeans.sample import ScaledSample
from evdist.cmeans.search import CMeansSettings, search
from evdist.compiled.jit import Array
from evdist.intake import ROWS

# The search is repeated when the objects have grown by this factor. Any factor above 1 makes the
# number of searches logarithmic, and with this one a third of the sample is new each time.
GROWTH = 1.5
# A batch whose criterion is SURPRISE times the sample's may hold a new cluster. The search is then
# repeated from LEAST_GROWTH on, when the sample has a few hundred new rows to find it in.
SURPRISE, LEAST_GROWTH = 1.25, 1.05
# A stored model describes groups of at least this many rows, so that it gives away none of them.
# It is a usual least count for a cell of published statistics.
LEAST_GROUP = 10
# The rows of a batch that are checked for outliers. They give the share to within about 2%.
CHECKED_ROWS = 1024
_SUMMARIES = "means", "deviations", "weights"


class StreamingCMeans(CMeans):
    """Adds ``partial_fit`` to a fit of all the objects at once."""

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take in one more batch of objects, in constant memory.

        The model keeps a sample of the batches so far, and looks for better prototypes in it each
        time that the objects have grown by half, or sooner if a batch fits badly. After ``fit``
        there is no such sample, and batches only move the prototypes. ``labels_``, ``partition_``
        and ``criterion_`` are the batch's.

        Parameters
        ----------
        X : array or dataframe of shape (n, d)
            The first batch needs at least ``n_clusters`` rows.
        y : None
        sample_weight : array or series of shape (n,), optional
        """
        more = hasattr(self, "cluster_centers_")

        def fit(data: TrainingData) -> FitResult:
            if data.screening:
                data.sample(ROWS, 0)
            return self._fit_batch(data, context)

        with self._fitting() as context:
            read = partial(self._read_training, X, y, sample_weight, more=more)
            data, result = self._screened_fit(read, fit)
        self._warn(data, result)
        return self

    def _fit_batch(self, data: TrainingData, context: FitContext) -> FitResult:
        """One ``partial_fit``: move the prototypes by the batch, and search again if it is due."""
        table, fitted = data.objects, getattr(self, "n_clusters_", 0)
        self._require_streamable(table)
        settings = self._settings(table, context.seed, self._given_count or fitted - self._n_added)
        self._pinned = None
        if fitted:
            read_like_fit(self, table)
            self._check_unchanged()
            fit, reservoir = self._fitted(), self._reservoir and Reservoir.of_state(self._reservoir)
        else:
            self._check_sizes(table, settings)
            # After each search, a table of all pairs matches the new clusters to the old numbers.
            refuse_too_many_pairs(settings.focal.n_elements)
            self._remember_columns(table)
            empty = np.empty((0, table.n_columns), table.dtype), np.empty(0)
            fit, reservoir, self._metric = None, Reservoir(*empty, settings.seed), self.metric

        # Move the prototypes by the batch.
        points, small = self._points(table.finite()), is_small_table(table, settings.focal)
        batch = Data.of(points, data.weights, Reading(small, fit and fit.scaling, table.dtype))
        following: Any = None
        if fit:
            following = _absorb(fit, sums := batch.sums(fit.model), batch.total_weight)

        # Add it to the sample of all the batches, and search that again if it is time to.
        problems, sample = [], None
        if reservoir:
            reservoir = reservoir.with_batch(points, data.weights, settings.trial_rows)
            if fit is None or reservoir.is_due(fit, sums.criterion):
                following, searched = reservoir.search(following, settings, context.progress)
                reservoir = reservoir._replace(n_searched=reservoir.n_rows)
                batch = batch._replace(reading=Reading(small, following.scaling, table.dtype))
                self._remember_reach(following.model, searched)
                problems = diagnosis.of_fit(following, searched, table, settings, self._metric)
                sample = Sample.of(reservoir.values)._replace(weights=reservoir.weights)
            self._reservoir = reservoir._asdict()
        else:
            drawn = draw_sample(batch.values, batch.weights, CHECKED_ROWS, context.seed)
            checked = ScaledSample.of(drawn.values, drawn.weights, following.scaling, small)
            problems = diagnosis.of_batch(following.model, checked)

        self._remember_model(following)
        self._remember_criterion(batch.criterion(following.model), batch)
        move = following.model.distance_to((fit or following).within(following.scaling).model)
        masses = self._pin(self._mass_rows(table), table, None, None)
        warnings = list(map(ConvergenceWarning, problems))
        return FitResult(Outcome(following, [move], np.inf), sample, masses, warnings)

    def _check_unchanged(self) -> None:
        """Refuse a batch if a parameter that shapes the model has been changed since its fit.

        The clusters that ``update`` has added do not count towards a given ``n_clusters``.
        """
        fitted = {
            "n_clusters": (self._given_count and self.n_clusters_ - self._n_added) or "auto",
            "metric": self._metric,
        }
        for name, value in {**fitted, **self._shaped_by}.items():
            if np.asarray(getattr(self, name)).tolist() != value:
                raise ValueError(
                    f"partial_fit goes on from a model with {name}={value!r}, but {name} is now "
                    f"{getattr(self, name)!r}. To start again, call fit or clone the estimator."
                )

    def _to_store(self) -> dict[str, Any]:
        """A stream's sample holds the user's rows, so only summaries of its groups are stored."""
        state = super()._to_store()
        if (held := state.get("_reservoir")) and "sizes" not in held:
            state["_reservoir"] = Reservoir(**held).summarized(self._fitted())
        return state


class Reservoir(NamedTuple):
    """A sample of bounded size, whose weights' sums estimate those of all the rows so far."""

    values: Array
    weights: Array
    seed: int
    n_rows: int = 0  # of all the batches
    n_searched: int = 0  # n_rows at the last search

    @classmethod
    def of_state(cls, state: dict[str, Any]) -> Reservoir:
        """From its fields, or from ``summarized``, with normal rows drawn for each stored group."""
        if "sizes" not in state:
            return cls(**state)
        means, deviations, weights = (
            np.repeat(state[name], state["sizes"], axis=0) for name in _SUMMARIES
        )
        noise = np.random.default_rng(state["seed"]).standard_normal(means.shape, np.float32)
        counts = (state[name] for name in ("seed", "n_rows", "n_searched"))
        return cls(means + deviations * noise, weights, *counts)

    def summarized(self, fit: ScaledModel) -> dict[str, Any]:
        """The state to store: in place of the rows, the ``_summary`` of each small group."""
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
            elif cell >= 0:  # a mean of so few would give them away, so their prototype is taken
                groups.append((len(rows), fit.prototypes[cell], usual, self.weights[rows].mean()))
        groups = groups or [self._summary(np.arange(len(self.values)))]
        sizes, means, deviations, weights = map(np.array, zip(*groups, strict=True))
        found = (means.astype(self.values.dtype), deviations.astype(self.values.dtype), weights)
        counts = {"seed": self.seed, "n_rows": self.n_rows, "n_searched": self.n_searched}
        return counts | dict(zip(_SUMMARIES, found, strict=True), sizes=sizes)

    def _scaled(self, scaling: Scaling, focal: FocalSets) -> ScaledSample:
        small = is_small(len(self.values), self.values.shape[1], focal)
        return ScaledSample.of(self.values, self.weights, scaling, small)

    def _summary(self, rows: Array) -> tuple[int, Array, Array, float]:
        """The size, mean, standard deviations and mean weight of a group of rows."""
        values, weights = self.values[rows].astype(float), self.weights[rows]
        mean = np.average(values, axis=0, weights=weights)
        variances = np.average(np.square(values - mean), axis=0, weights=weights)
        return len(rows), mean, np.sqrt(variances), weights.mean()

    def with_batch(self, points: Blocks, weights: Blocks | None, size: int) -> Reservoir:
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

    def is_due(self, fit: ScaledModel, criterion: float) -> bool:
        """Whether to search again, now that a batch with this criterion has joined."""
        if not LEAST_GROWTH * self.n_searched <= self.n_rows < GROWTH * self.n_searched:
            return self.n_rows >= GROWTH * self.n_searched
        sample = self._scaled(fit.scaling, fit.model.focal)
        return criterion > SURPRISE * sample.sums_for(fit.model).criterion

    def search(
        self, fit: ScaledModel | None, settings: CMeansSettings, progress: Progress
    ) -> tuple[ScaledModel, ScaledSample]:
        """Search this sample again for the prototypes and the automatic parameters.

        ``fit`` is the model so far, or None, whose prototypes stay if they are as good and rest on
        more objects. Also returns the sample in the resulting model's units.
        """
        scaling = scaling_of(self.values, self.weights)
        sample = self._scaled(scaling, settings.focal)
        settings = replace(settings.within(scaling), seed=self.seed)
        earlier = None if fit is None else fit.within(scaling).model.centers
        if earlier is not None and settings.init is not None:
            settings = replace(settings, init=earlier)
        model = search(sample, settings, progress, earlier).model
        model = model if model.n_nearest else sample.descend(model, settings.max_iter, TOL)
        sums = sample.sums_for(model)
        if fit and self.n_searched > settings.trial_rows:
            # The running means have seen more objects than the sample holds. Prototypes that are
            # fitted to m objects look better on those by about 2c/m, so they must win by that.
            optimism = 2 * len(model.centers) / len(sample.values)
            running = sample.sums_for(model.but(centers=earlier)).criterion
            if running <= sums.criterion * (1 + optimism):
                unmoved = replace(settings, init=earlier, n_init=1, max_iter=0)
                model = search(sample, unmoved, progress).model
                return ScaledModel(model, scaling, fit.counts), sample
        return ScaledModel(model, scaling, model.counts(sums) * self.weights.sum()), sample


def _small_groups(values: Array, rows: Array) -> Iterator[Array]:
    """Groups of near rows, each of ``LEAST_GROUP`` to twice as many.

    A larger group is cut in two, across the direction of the row that is farthest from its mean.
    """
    waiting = [rows]
    while waiting:
        if len(rows := waiting.pop()) < 2 * LEAST_GROUP:
            yield rows
            continue
        centred = values[rows] - values[rows].mean(axis=0)
        along = centred @ centred[squared_norms(centred).argmax()]
        count = np.clip(np.count_nonzero(along < 0), LEAST_GROUP, len(rows) - LEAST_GROUP)
        waiting += np.split(rows[np.argsort(along)], [count if along.any() else len(rows) // 2])


def _absorb(fit: ScaledModel, sums: Sums, weight: float) -> ScaledModel:
    """Move the prototypes as running means, by the sums of a batch of this total weight.

    If the model does not know how many objects it has seen, they count as much as the batch.
    """
    added = fit.model.counts(sums) * weight
    counts = added if fit.counts is None else fit.counts
    return ScaledModel(fit.model.updated(sums, counts / weight), fit.scaling, counts + added)
