"""Passes over all the objects. Each maps a block to a few sums, and stores no masses."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from evdist.base import FitContext, Outcome, iterate
from evdist.blocks import Blocks, add, draw_sample
from evdist.cmeans.equations import Sums
from evdist.cmeans.evaluation import Evaluator, evaluator
from evdist.cmeans.model import Model, Scaling
from evdist.cmeans.sample import ScaledSample
from evdist.compiled.jit import Array

TOL = 1e-4
# Among many clusters, some prototype drifts for hundreds of passes with no gain to the fit. k-means
# has converged on the sample by then, so its passes need only take out the sample's error.
LEAST_GAIN = 1e-3
MOST_SAMPLE_ITERATIONS = 100


class Data(NamedTuple):
    """The objects, with the sum of their weights, by which a pass divides."""

    values: Blocks
    weights: Blocks | None
    total_weight: float
    scaling: Scaling
    dtype: np.dtype[Any]
    small: bool
    sparse: bool = False
    correction: Callable[[Model], Sums] | None = None

    @classmethod
    def of(
        cls, values: Blocks, weights: Blocks | None, scaling: Scaling, dtype: Any, small: bool
    ) -> "Data":
        total = values.n_rows if weights is None else weights.reduce(np.sum)
        return cls(values.upload(), weights and weights.upload(), total, scaling, dtype, small)

    def evaluator(self, model: Model) -> Evaluator:
        return evaluator(model, self.small, self.scaling, self.dtype, sparse=self.sparse)

    def mean(self, of_block: Callable[..., Any]) -> Any:
        """One pass: the weighted mean over all the objects of what is summed over a block."""
        # Weights of about 1 are safe in float32, whatever they were given as.
        n_rows, weights = self.values.n_rows, [] if self.weights is None else [self.weights]
        found = self.values.reduce(
            partial(_weighted, of_block, n_rows / self.total_weight), *weights
        )
        return (
            Sums(*(part / n_rows for part in found)) if isinstance(found, tuple) else found / n_rows
        )

    def sums(self, model: Model) -> Sums:
        found = self.mean(self.evaluator(model).sums)
        return Sums(*add([found, self.correction(model)])) if self.correction else found

    def sample(self, seed: int) -> ScaledSample:
        drawn = draw_sample(self.values, self.weights, 1024, seed)
        return ScaledSample.of(drawn.values, drawn.weights, self.scaling, self.small)

    def criterion(self, model: Model) -> float:
        """J without any hints, and not that of k-means."""
        return self.mean(self.evaluator(model.but(kmeans=False)).criterion)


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
) -> tuple[Model, float, Outcome[PrototypeState]]:
    """Iterate to convergence. Return the model and its criterion, for weights that sum to 1.

    With a ``sample``, the iteration goes on there between the passes.
    Without a ``tol``, k-means stops on its gain, and any other model at ``TOL``.
    """
    by_gain = tol is None and model.kmeans
    tol = (LEAST_GAIN if by_gain else TOL) if tol is None else tol

    def step(state: PrototypeState) -> tuple[PrototypeState, float]:
        current = model.at(state.centers)
        sums = data.sums(current)
        went_further = not np.array_equal(state.centers, state.update)
        if went_further and not sums.criterion <= state.criterion * (1 + 1e-6):
            # Go back to the plain update, whose move is the last that counts.
            change = model.at(state.update).distance_to(model.at(state.last))
            return state._replace(centers=state.update), change
        following = update = current.updated(sums)
        change = current.gain(update, sums) if by_gain else update.distance_to(current)
        if sample is not None and not by_gain and change > max(tol, 1e-6):
            # These iterations cost no more than the passes.
            budget = min(MOST_SAMPLE_ITERATIONS, max_iter, data.values.n_rows // len(sample.values))
            following = _iterate_on_sample(
                sample, current, sums, update, budget, max(change / 100, tol / 4)
            )
        return PrototypeState(following.state, state.centers, sums.criterion, update.state), change

    start = PrototypeState(model.state, model.state, np.inf, model.state)
    outcome = iterate(step, start, max_iter=max_iter, tol=tol, context=context)
    if outcome.converged and not model.kmeans and not data.correction:
        return model.at(outcome.state.last), outcome.state.criterion, outcome
    model = model.at(outcome.state.update)
    return model, data.criterion(model), outcome


def _iterate_on_sample(
    sample: ScaledSample, passed: Model, sums: Sums, update: Model, max_iter: int, tol: float
) -> Model:
    """Iterate on the sample, with its sums corrected by what they missed in the last pass.

    The error of the corrected sums shrinks with the distance from that pass's prototypes, so the
    fixed point is that of all the objects, and is reached in a few passes, not dozens.
    """
    missed = add([sums, tuple(-np.asarray(part) for part in sample.sums(passed))])

    def step(model: Model) -> tuple[Model, float]:
        found = Sums(*add([sample.sums(model), missed]))
        following = model.updated(found._replace(totals=np.maximum(found.totals, sums.totals / 4)))
        return following, following.distance_to(model)

    return iterate(step, update, max_iter=max_iter, tol=tol).state


def _weighted(
    function: Callable[..., Any], factor: float, block: Array, weights: Array | None = None
) -> Any:
    return function(block, None if weights is None else weights * factor)
