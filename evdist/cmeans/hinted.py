"""Constrained ECM (Antoine et al. 2012): how hints change the masses and the prototypes.

The hinted objects get labels that keep the hints, and may then have mass only where it breaks none.
That changes their part in the sums of a pass, which is worked out here, in this process. The passes
themselves are those of a fit without hints.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from evdist.base.hints import Hints
from evdist.base.pinned import Pinned, signature
from evdist.belief import BestElement, MassBlock
from evdist.blocks import add
from evdist.centers import Nearest, Sums, rounded, seeded
from evdist.cmeans import equations
from evdist.cmeans.driver import Data
from evdist.cmeans.equations import TINY
from evdist.cmeans.model import KMeansModel, Model
from evdist.cmeans.sample import ScaledSample
from evdist.cmeans.search import CMeansSettings, renumbered
from evdist.compiled.jit import Array
from evdist.optimize.assignment import Assignment

# Labels and prototypes alternate at most ROUNDS times, and until under RELABELLED of the labels
# change. A round takes at most ITERATIONS, down to TOL. These only cap the cost of comparing
# starts: the passes converge afterwards.
ROUNDS, RELABELLED, ITERATIONS, TOL = 5, 0.01, 30, 1e-3
# The hinted objects stand for all objects, as a sample would. So that a few hints cannot drag a
# prototype away, this many imagined objects for each cluster join them, which agree with the fit.
PRIOR_OBJECTS = 10
# Up to RESTARTS other starts are tried, while the hints cost an object more than this share of what
# its distance does. Below that, no start could gain much by suiting them better.
RESTARTS, NOTICEABLE = 8, 0.01


@dataclass(frozen=True, eq=False)
class Hinted:
    """The hinted objects, whose ``weights`` are their shares of all the objects' weight.

    Attributes
    ----------
    labels
        Their clusters, which keep the hints as far as those are worth their price.
    boosts
        How many objects each stands for when the prototypes are placed.
    """

    hints: Hints
    objects: ScaledSample
    labels: Array
    boosts: Array

    @classmethod
    def of(cls, hints: Hints, data: Data) -> Hinted:
        """Bring the hinted objects here, as yet without labels. Blocks with none are not read."""
        values, weights = data.values.take(hints.places).compute(), np.ones(len(hints))
        if not data.reading.sparse:  # ``predict`` recognises them by their distances in float64
            values = values.astype(float)
        assert data.reading.scaling is not None
        objects = ScaledSample.of(values, weights, data.reading.scaling, small=True)
        if data.weights:
            weights = data.weights.take(hints.places).compute()
        objects = replace(objects, weights=weights / data.total_weight, small=data.reading.small)
        return cls(hints, objects, np.empty(0, np.int64), np.ones(len(hints)))

    def adjust(self, model: Model, sums: Sums) -> Sums:
        """Correct the sums of a pass, so that the hinted objects count as their hints demand.

        What they added without hints is taken out, and what they add under their ``labels`` is put
        in.
        """
        change = self._kmeans_change if isinstance(model, KMeansModel) else self._soft_change
        return Sums(*add([sums, add(change(model))]))

    def _soft_change(self, model: Model) -> list[Sums]:
        """Two sums to add in ECM's iteration: the hinted objects' with hints, and minus without.

        With hints, a focal set that would break one costs all but ∞.
        """
        values, weights, own = self.objects.values, self.objects.weights, self._evaluator(model)
        costs = own.costs(values)
        barred = np.where(self._allowed(model), costs, 1 / TINY)
        held = own.sums_at(values, weights * self.boosts, barred)
        return [held, own.sums_at(values, -weights, costs)]

    def _kmeans_change(self, model: Model) -> list[Sums]:
        """Two sums to add in k-means: the hinted objects' by label, and minus those by distance.

        An unboosted object in its nearest cluster changes nothing, and is left out of both.
        """
        squares = self.squares(model)
        rows = np.flatnonzero((squares.argmin(axis=1) != self.labels) | (self.boosts != 1))
        values, weights = self.objects.values[rows], self.objects.weights[rows]
        hinted = Nearest(self.labels[rows, None], squares[rows, self.labels[rows], None])
        search = self.objects.reading._replace(small=True).search(model)
        held = search.sums_in(values, weights * self.boosts[rows], hinted)
        return [held, search.sums_in(values, -weights, Nearest.of(squares[rows], 1))]

    def pinned(self, model: Model) -> Pinned:
        """The hinted objects' labels and masses: ECM's, shared among the allowed sets alone."""
        values, allowed = self.objects.values, self._allowed(model)
        mass = self._evaluator(model, self.objects.small)(values).mass
        mass *= allowed
        # Masses far below the largest have been rounded away, and are made from the costs again.
        if len(lost := np.flatnonzero(mass.sum(axis=1, where=model.focal.sizes > 0) < 1e-30)):
            costs = np.where(allowed[lost], self._evaluator(model).costs(values[lost]), 1 / TINY)
            mass[lost] = equations.masses(costs, model.focal.matrix(), model.beta)
        mass /= mass.sum(axis=1, keepdims=True)
        labels = BestElement(model.focal)(MassBlock(mass))[0]
        return Pinned(self.hints.rows, signature(self.squares(model)), labels, mass)

    def squares(self, model: Model) -> Array:
        """The hinted objects' squared distances from each prototype."""
        return self._evaluator(model, self.objects.small).squares(self.objects.values)

    def _evaluator(self, model: Model, small: bool = True) -> Any:
        """The model, ready for the hinted objects: in numpy if ``small``.

        That is the default, since only those evaluators give and take the costs of all the sets.
        """
        return self.objects.reading._replace(small=small).evaluator(model)

    def _allowed(self, model: Model) -> Array:
        """For each object and focal set, whether mass there breaks none of its hints."""
        return self.hints.allowed(self.labels, model.focal, outliers=True)


class _Trial(NamedTuple):
    """A model, with what an object costs on average: by its distance, and ``misfit`` by hints."""

    model: Model
    hinted: Hinted
    criterion: float
    misfit: float


def follow_hints(
    hinted: Hinted, sample: ScaledSample, model: Model, settings: CMeansSettings, weight: float
) -> tuple[Model, Hinted]:
    """Refit a ``model`` of the sample so that it suits the hints, from the best of a few starts.

    ``weight`` is the price of breaking a hint. Gives the model, and the hinted objects with labels.
    """
    objects, trial = hinted.objects, sample.thinned(settings.trial_rows, settings.seed + 1)
    assignment = Assignment.of(hinted.hints, hinted.squares(model), weight)
    count = len(objects.values) + PRIOR_OBJECTS * len(model.centers)
    boost = 1 / np.clip(objects.weights.mean() * count, 1e-12, 1)
    best = _alternate(hinted, assignment, trial, model, boost)
    # k-means has many optima of about one criterion, and the hints can tell them apart.
    for turn in range(RESTARTS * (settings.init is None and model.shapes is None)):
        if best.misfit <= NOTICEABLE * best.criterion:
            break
        centers = seeded(trial, len(model.centers), model.ceiling, settings.seed + 7 + turn)
        start = renumbered(trial, model.but(centers=centers), model.centers)
        found = _alternate(hinted, assignment, trial, start, boost)
        best = min(best, found, key=lambda own: rounded(own.criterion + own.misfit))
    return best.model, best.hinted


def _alternate(
    hinted: Hinted, assignment: Assignment, trial: ScaledSample, model: Model, boost: float
) -> _Trial:
    """One start: label the hinted objects and move the prototypes in turn, until few change.

    Prototypes are fitted on the rows ``trial``. A hinted object whose first label is not its
    nearest cluster stands for ``boost`` objects.
    """
    squares = hinted.squares(model)
    labels = assignment.labels(squares)
    boosts = np.where(labels != squares.argmin(axis=1), boost, 1)
    hinted = replace(hinted, labels=labels, boosts=boosts)
    for _ in range(ROUNDS):
        model = model.descended(partial(_sums, hinted, trial), ITERATIONS, TOL)
        squares = hinted.squares(model)
        before, hinted = hinted, replace(hinted, labels=assignment.labels(squares))
        if np.mean(before.labels != hinted.labels) < RELABELLED:
            break
    misfit = assignment.total(squares, hinted.labels) / len(labels)
    return _Trial(model, hinted, trial.sums_for(model.hard()).criterion, misfit)


def _sums(hinted: Hinted, trial: ScaledSample, model: Model) -> Sums:
    """The sums of the model's iteration on the rows ``trial``, corrected for the hints."""
    return hinted.adjust(model, trial.sums_for(model))
