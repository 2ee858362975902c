"""EM over all the objects. A pass maps each block to sums, for every mixture that still moves."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from evdist.base import FitContext, Outcome, iterate
from evdist.blocks import Blocks, cut, for_threads
from evdist.compiled.jit import Array
from evdist.intake import Fences
from evdist.mixture.model import NO_SEEDS, Family, Mixtures, Sums, Terms, block_sums

# The replicates make a row so costly that this many are worth a task.
TASK_ROWS = 4096


class Objects(NamedTuple):
    """The rows of a fit. Those beyond the ``fences`` take no part."""

    values: Blocks
    weights: Blocks | None
    fences: Fences | None

    @classmethod
    def of(cls, values: Blocks, weights: Blocks | None, fences: Fences | None) -> "Objects":
        values = for_threads(values, lambda n: cut(n, max(TASK_ROWS, -(-n // 8))))
        return cls(values.upload(), weights and weights.align(values.lengths).upload(), fences)

    def sums(self, mixtures: Mixtures, seeds: Array) -> Sums:
        """One pass. A mixture with a seed sees the bootstrap sample that the seed draws."""
        # Blocks are joined by their width, which here stands for the work on a row.
        values = self.values.map(np.asarray, width=self.values.width * max(len(seeds), 1))
        weights = [] if self.weights is None else [self.weights]
        of_block = partial(_sums, mixtures.terms(), seeds, self.fences)
        return Sums(*values.reduce(of_block, values.positions(), *weights))


class State(NamedTuple):
    """Mixtures, the mean log-likelihoods of those before them, and how much these had changed."""

    weights: Array
    means: Array
    covariances: Array
    likelihoods: Array
    changes: Array

    @property
    def mixtures(self) -> Mixtures:
        return Mixtures(self.weights, self.means, self.covariances)


class EM(NamedTuple):
    """Runs on each mixture until its mean log-likelihood changes by no more than ``tol``."""

    objects: Objects
    family: Family
    max_iter: int
    tol: float

    def fit(self, start: Mixtures, context: FitContext, seeds: Array = NO_SEEDS) -> Outcome[State]:
        def step(state: State) -> tuple[State, float]:
            moving = state.changes > self.tol
            mixtures = state.mixtures.take(moving)
            sums = self.objects.sums(mixtures, seeds[moving] if len(seeds) else seeds)
            likelihoods = sums.mean_likelihoods
            changes = np.abs(likelihoods - state.likelihoods[moving])
            following = State(*map(np.array, state))
            updates = *self.family.updated(mixtures.means, sums), likelihoods, changes
            for part, update in zip(following, updates, strict=True):
                part[moving] = update
            return following, changes.max()

        unknown = np.full(len(start.weights), np.inf)
        first = State(*start, -unknown, unknown)
        return iterate(step, first, max_iter=self.max_iter, tol=self.tol, context=context)

    def bootstrap(self, fit: Mixtures, count: int, context: FitContext) -> Outcome[State]:
        """Refit on ``count`` bootstrap samples. Started from the fit, clusters keep their order."""
        seeds = np.random.default_rng(context.seed).integers(2**62, size=count)
        return self.fit(fit.take(np.zeros(count, int)), context, seeds)


def are_wild(fences: Fences | None, block: Array) -> Array:
    """Which rows hold a value beyond the fences."""
    if fences is None or not block.size:
        return np.zeros(len(block), bool)
    lowest, highest = fences.medians - fences.reach, fences.medians + fences.reach
    if lowest.max() <= block.min() and block.max() <= highest.min():  # the usual case, and quick
        return np.zeros(len(block), bool)
    return np.asarray(fences.are_wild(block).any(axis=1))


def _sums(
    terms: Terms, seeds: Array, fences: Fences | None, block: Array, rows: Any, weights: Any = 1.0
) -> Sums:
    return block_sums(terms, seeds, block, rows, weights * ~are_wild(fences, block))
