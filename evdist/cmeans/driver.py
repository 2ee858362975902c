"""Passes over all the objects. Each maps a block to a few sums, and stores no masses."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from evdist.base import FitContext, Outcome, iterate
from evdist.belief import MassRows
from evdist.blocks import BLOCK_VALUES, Blocks, add, compile_ahead, for_many_passes
from evdist.blocks.core import FAN_IN, fused
from evdist.centers import FEW_CENTERS, Sums
from evdist.cmeans.evaluation import weighted_sum
from evdist.cmeans.model import KMeansModel, Model
from evdist.cmeans.reading import Reading
from evdist.cmeans.sample import ScaledSample
from evdist.cmeans.search import CMeansSettings
from evdist.cmeans.truncation import FromNearest
from evdist.compiled.jit import Array

# The longest move of a prototype at which the paper's iteration ends. It is KMeans' default tol.
TOL = 1e-4
# k-means ends when a pass lowers its criterion by less than this share. It has converged on the
# sample already, and some prototype may go on drifting for hundreds of passes with no gain.
LEAST_GAIN = 1e-3
# The same among many clusters, where a pass is costly. After a fit to m objects a pass gains about
# c / m, so a sample of 200 objects a cluster needs none.
LEAST_GAIN_OF_MANY = 5e-3
# A cap on the iterations on the sample between two passes, which usually converge long before.
MOST_SAMPLE_ITERATIONS = 100
# A task's sums are as large as the prototypes. So that sending them costs little beside reading the
# rows, a task takes this many rows for each prototype, up to the memory of 16 blocks.
ROWS_A_PROTOTYPE, TASK_VALUES = 8, 16 * BLOCK_VALUES


class Data(NamedTuple):
    """The objects, with the sum of their weights, by which a pass divides.

    ``whole`` is the fit's sample, if that holds every object.
    """

    values: Blocks
    weights: Blocks | None
    total_weight: float
    reading: Reading
    whole: ScaledSample | None = None

    @classmethod
    def of(cls, values: Blocks, weights: Blocks | None, reading: Reading) -> "Data":
        total = values.n_rows if weights is None else weights.reduce(np.sum)
        return cls(values.upload(), weights and weights.upload(), total, reading)

    def compile_passes(self, settings: CMeansSettings) -> None:
        """Have the workers compile a pass now, while the client works on its sample."""
        if not (
            self.reading.small or self.reading.sparse or settings.n_nearest or settings.n_shaped
        ):
            centers = np.eye(settings.focal.n_elements, self.values.width)
            evaluator = self.reading.evaluator(Model(centers, settings.focal, 1.0, 2.0, 1.0))
            compile_ahead(self.values, evaluator.criterion, self.reading.dtype)

    def total(self, of_block: Callable[..., Any], fan_in: int = FAN_IN) -> Any:
        """One pass: the sum of ``of_block(block, weights)``, with weights whose mean is 1."""
        # Weights of about 1 are safe in float32, whatever they were given as.
        weights = [] if self.weights is None else [self.weights]
        weighted = partial(_weighted, of_block, self.values.n_rows / self.total_weight)
        return self.values.reduce(weighted, *weights, fan_in=fan_in)

    def sums(self, model: Model, *, quick: bool = False) -> Sums:
        """One pass: the sums of the model's iteration, divided by the total weight.

        With ``quick``, the search among thousands of prototypes may miss a few nearest ones, and a
        sample that holds every object is used in place of the blocks.
        """
        if quick and self.whole:
            return self.whole.sums_for(model)
        enough = min(ROWS_A_PROTOTYPE * len(model.centers), TASK_VALUES // self.values.width)
        lengths = fused(self.values.lengths, enough)
        weights = self.weights and self.weights.align(lengths)
        joined = self._replace(values=self.values.align(lengths), weights=weights)
        fan_in = min(max(TASK_VALUES // model.state.size, 2), FAN_IN)
        found = joined.total(self.reading.sums(model, quick=quick), fan_in)
        return Sums(*(part / self.values.n_rows for part in found))

    def criterion(self, model: Model) -> float:
        """J over the total weight, even for a model whose iteration is that of k-means."""
        return self.total(self.reading.evaluator(model).criterion) / self.values.n_rows

    def summarize(self, masses: MassRows) -> tuple[float, Array, Any]:
        """The ``criterion``, each cluster's share of the objects, and the objects' labels.

        In memory these come from making the masses once. Their decoder must have ``summarize``.
        """
        rows = for_many_passes(masses.sources[0].map(partial(_summary, masses.decode), width=3))
        criterion, sizes = self._replace(values=rows).total(partial(_totals, len(masses.frame)))
        n_rows = self.values.n_rows
        return criterion / n_rows, sizes / n_rows, rows.map(_labels, width=1).result(np.int64)


class PrototypeState(NamedTuple):
    """What ``refine`` carries from one pass to the next. The arrays are each a ``Model.state``.

    The last pass was made at ``last``, and gave ``criterion`` and ``update``. The next is made at
    ``centers``, which is further on than ``update`` if iterations on the sample came between.
    """

    centers: Array
    last: Array
    criterion: float
    update: Array


def refine(
    data: Data,
    sample: ScaledSample | None,
    settings: CMeansSettings,
    context: FitContext,
    model: Model,
    adjust: Callable[[Model, Sums], Sums] | None = None,
) -> tuple[Model, float | None, Outcome[PrototypeState]]:
    """Iterate to convergence. Return the model, and its ``Data.criterion`` if a pass has given it.

    With a ``sample``, the iteration goes on there between the passes.
    Without a ``tol``, k-means stops on its gain, and any other model at ``TOL``.
    ``adjust(model, sums)`` changes the sums of each iteration, and so what is minimised.
    """
    by_kmeans, max_iter, tol = isinstance(model, KMeansModel), settings.max_iter, settings.tol
    by_gain = tol is None and by_kmeans
    least_gain = LEAST_GAIN_OF_MANY if len(model.centers) > FEW_CENTERS else LEAST_GAIN
    tol = (least_gain if by_gain else TOL) if tol is None else tol

    def sums_over(sums_of: Callable[[Model], Sums], model: Model) -> Sums:
        return adjust(model, sums_of(model)) if adjust else sums_of(model)

    def step(state: PrototypeState) -> tuple[PrototypeState, float]:
        current = model.at(state.centers)
        sums = sums_over(partial(data.sums, quick=by_gain), current)
        went_further = not np.array_equal(state.centers, state.update)
        if went_further and not sums.criterion <= state.criterion * (1 + 1e-6):
            # The sample has misled: go back to the last pass's own update, and report its move.
            change = model.at(state.update).distance_to(model.at(state.last))
            return state._replace(centers=state.update), change
        following = update = current.updated(sums)
        change = current.change(update, sums) if by_gain else update.distance_to(current)
        if sample is not None and not by_gain and change > max(tol, 1e-6):
            # These iterations cost no more than the passes.
            budget = min(MOST_SAMPLE_ITERATIONS, max_iter, data.values.n_rows // len(sample.values))
            on_sample, enough = partial(sums_over, sample.sums_for), max(change / 100, tol / 4)
            following = _iterate_on_sample(on_sample, current, sums, update, budget, enough)
        return PrototypeState(following.state, state.centers, sums.criterion, update.state), change

    start = PrototypeState(model.state, model.state, np.inf, model.state)
    outcome = iterate(step, start, max_iter=max_iter, tol=tol, context=context)
    if outcome.converged and not by_kmeans and not adjust:
        return model.at(outcome.state.last), outcome.state.criterion, outcome
    return model.at(outcome.state.update), None, outcome


def _iterate_on_sample(
    sums_of: Callable[..., Sums],
    passed: Model,
    sums: Sums,
    update: Model,
    max_iter: int,
    tol: float,
) -> Model:
    """Iterate from ``update`` on a sample, whose ``sums_of`` are corrected by the last pass.

    That pass gave ``sums`` at ``passed``, and the correction is what the sample missed there.
    The error of the corrected sums shrinks with the distance from that pass's prototypes, so the
    fixed point is that of all the objects, and is reached in a few passes, not dozens.
    """
    missed = add([sums, tuple(-np.asarray(part) for part in sums_of(passed))])

    def step(model: Model) -> tuple[Model, float]:
        found = Sums(*add([sums_of(model), missed]))
        # The correction must not leave a set with no weight, or a negative one.
        following = model.updated(found._replace(totals=np.maximum(found.totals, sums.totals / 4)))
        return following, following.distance_to(model)

    return iterate(step, update, max_iter=max_iter, tol=tol).state


def _summary(decode: Any, block: Array) -> Array:
    """Each row's label, its term of J, and the cluster in whose share it counts.

    Among many clusters that is the nearest one, as in k-means, and a located row starts with it.

    ``decode`` is the partition's decoder, and the result has those three columns.
    """
    labels, _, terms = decode.summarize(block)
    cells = block[:, 0] if isinstance(decode, FromNearest) else labels
    return np.column_stack([labels, terms, cells])


def _totals(n_clusters: int, summary: Array, weights: Array | None) -> tuple[float, Array]:
    """A block's weighted sum of J, and each cluster's weight, from the rows of ``_summary``."""
    sizes = np.bincount(summary[:, 2].astype(np.intp), weights, n_clusters)
    return weighted_sum(summary[:, 1], weights), sizes


def _labels(summary: Array) -> Array:
    return summary[:, 0].astype(np.int64)


def _weighted(
    function: Callable[..., Any], factor: float, block: Array, weights: Array | None = None
) -> Any:
    """Call ``function(block, weights)``, with any weights multiplied by ``factor``."""
    return function(block, None if weights is None else weights * factor)
