"""Passes over all the objects. Each maps a block to a few sums, and stores no masses."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from evdist.base import FitContext, Outcome, iterate
from evdist.blocks import BLOCK_VALUES, Blocks, add, draw_sample
from evdist.blocks.core import FAN_IN, fused
from evdist.centers import FEW_CENTERS, Sums
from evdist.cmeans.model import KMeansModel, Model
from evdist.cmeans.reading import Reading
from evdist.cmeans.sample import ScaledSample
from evdist.compiled.jit import Array

TOL = 1e-4
# Among many clusters, some prototype drifts for hundreds of passes with no gain to the fit. k-means
# has converged on the sample by then, so its passes need only take out the sample's error.
LEAST_GAIN = 1e-3
# With many clusters a pass is costly, and gains about c / m on a fit to m objects. One that would
# gain less than this is left out, and one that has is the last.
LEAST_GAIN_OF_MANY = 5e-3
MOST_SAMPLE_ITERATIONS = 100
# A task's sums are as large as the prototypes, so it takes this many rows for each if it can hold
# them, and no more sums wait to be added than that.
ROWS_A_PROTOTYPE, TASK_VALUES = 8, 16 * BLOCK_VALUES


class Data(NamedTuple):
    """The objects, with the sum of their weights, by which a pass divides."""

    values: Blocks
    weights: Blocks | None
    total_weight: float
    reading: Reading
    correction: Callable[[Model], Sums] | None = None

    @classmethod
    def of(cls, values: Blocks, weights: Blocks | None, reading: Reading) -> "Data":
        total = values.n_rows if weights is None else weights.reduce(np.sum)
        return cls(values.upload(), weights and weights.upload(), total, reading)

    def mean(self, of_block: Callable[..., Any], fan_in: int = FAN_IN) -> Any:
        """One pass: the weighted mean over all the objects of what is summed over a block."""
        # Weights of about 1 are safe in float32, whatever they were given as.
        n_rows, weights = self.values.n_rows, [] if self.weights is None else [self.weights]
        weighted = partial(_weighted, of_block, n_rows / self.total_weight)
        found = self.values.reduce(weighted, *weights, fan_in=fan_in)
        return (
            tuple(part / n_rows for part in found) if isinstance(found, tuple) else found / n_rows
        )

    def sums(self, model: Model, *, quick: bool = False) -> Sums:
        enough = min(ROWS_A_PROTOTYPE * len(model.centers), TASK_VALUES // self.values.width)
        lengths = fused(self.values.lengths, enough)
        weights = self.weights and self.weights.align(lengths)
        joined = self._replace(values=self.values.align(lengths), weights=weights)
        fan_in = min(max(TASK_VALUES // model.state.size, 2), FAN_IN)
        found = joined.mean(self.reading.sums(model, quick=quick), fan_in)
        return Sums(*add([found, self.correction(model)])) if self.correction else Sums(*found)

    def sample(self, seed: int) -> ScaledSample:
        drawn, (small, scaling, *_) = (
            draw_sample(self.values, self.weights, 1024, seed),
            self.reading,
        )
        assert scaling is not None
        return ScaledSample.of(drawn.values, drawn.weights, scaling, small)

    def criterion(self, model: Model) -> float:
        """J without any hints, and not that of k-means."""
        return self.mean(self.reading.evaluator(model).criterion)


class PrototypeState(NamedTuple):
    """The ``Model.state`` for the next pass; the last one, its criterion and its plain update."""

    centers: Array
    last: Array
    criterion: float
    update: Array


def refine(
    data: Data,
    model: Model,
    sample: ScaledSample | None,
    max_iter: int,
    tol: float | None,
    context: FitContext,
) -> tuple[Model, float | None, Outcome[PrototypeState]]:
    """Iterate to convergence. Return the model, and its ``Data.criterion`` if a pass has given it.

    With a ``sample``, the iteration goes on there between the passes.
    Without a ``tol``, k-means stops on its gain, and any other model at ``TOL``.
    """
    by_kmeans = isinstance(model, KMeansModel)
    by_gain = tol is None and by_kmeans
    least_gain = LEAST_GAIN_OF_MANY if len(model.centers) > FEW_CENTERS else LEAST_GAIN
    tol = (least_gain if by_gain else TOL) if tol is None else tol

    def step(state: PrototypeState) -> tuple[PrototypeState, float]:
        current = model.at(state.centers)
        sums = data.sums(current, quick=by_gain)
        went_further = not np.array_equal(state.centers, state.update)
        if went_further and not sums.criterion <= state.criterion * (1 + 1e-6):
            # Go back to the plain update, whose move is the last that counts.
            change = model.at(state.update).distance_to(model.at(state.last))
            return state._replace(centers=state.update), change
        following = update = current.updated(sums)
        change = current.change(update, sums) if by_gain else update.distance_to(current)
        if sample is not None and not by_gain and change > max(tol, 1e-6):
            # These iterations cost no more than the passes.
            budget = min(MOST_SAMPLE_ITERATIONS, max_iter, data.values.n_rows // len(sample.values))
            following = _iterate_on_sample(
                sample, current, sums, update, budget, max(change / 100, tol / 4)
            )
        return PrototypeState(following.state, state.centers, sums.criterion, update.state), change

    start = PrototypeState(model.state, model.state, np.inf, model.state)
    outcome = iterate(step, start, max_iter=max_iter, tol=tol, context=context)
    if outcome.converged and not by_kmeans and not data.correction:
        return model.at(outcome.state.last), outcome.state.criterion, outcome
    return model.at(outcome.state.update), None, outcome


def _iterate_on_sample(
    sample: ScaledSample, passed: Model, sums: Sums, update: Model, max_iter: int, tol: float
) -> Model:
    """Iterate on the sample, with its sums corrected by what they missed in the last pass.

    The error of the corrected sums shrinks with the distance from that pass's prototypes, so the
    fixed point is that of all the objects, and is reached in a few passes, not dozens.
    """
    missed = add([sums, tuple(-np.asarray(part) for part in sample.sums_for(passed))])

    def step(model: Model) -> tuple[Model, float]:
        found = Sums(*add([sample.sums_for(model), missed]))
        following = model.updated(found._replace(totals=np.maximum(found.totals, sums.totals / 4)))
        return following, following.distance_to(model)

    return iterate(step, update, max_iter=max_iter, tol=tol).state


def _weighted(
    function: Callable[..., Any], factor: float, block: Array, weights: Array | None = None
) -> Any:
    return function(block, None if weights is None else weights * factor)
