"""Labels for hinted objects: the least total of their costs, plus a price for each broken hint.

Moving one object at a time would leave a must-link pair wherever its first object happened to be.
Min-sum message passing weighs both sides, and is exact where the hints form no cycle.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from evdist.base.hints import Hints, linked
from evdist.compiled.jit import Array, frozen, inlined_loop, kernel

MOST_SWEEPS = 50


class Assignment(NamedTuple):
    """``passing`` are the pairs that carry messages. The first ``n_together`` must link."""

    hints: Hints
    price: float
    passing: Array
    n_together: int

    @classmethod
    def of(cls, hints: Hints, costs: Array, weight: float) -> Assignment:
        """A hint's price is ``weight`` times what a cluster picked at random costs an object."""
        price = weight * float(np.median(costs.mean(axis=1) - costs.min(axis=1)))
        # A hint that others imply would only echo their messages.
        graph = linked(hints.pairs[hints.together], len(hints))
        must = np.column_stack(minimum_spanning_tree(graph).nonzero())
        count, groups = connected_components(graph, directed=False)
        cannot = hints.pairs[~hints.together]
        ends = groups[cannot].astype(np.int64)
        first = np.unique(ends.min(axis=1) * count + ends.max(axis=1), return_index=True)[1]
        return cls(hints, price, np.concatenate([must, cannot[first]]), len(must))

    def labels(self, costs: Array) -> Array:
        """From the cost of each hinted object in each cluster."""
        costs, hints = frozen(costs, np.float64), self.hints
        labels = _passed(costs, frozen(self.passing, np.int64), self.n_together, self.price)
        if not hints.kept(labels).all():
            signs, both = np.where(hints.together, -self.price, self.price), hints.pairs
            order = np.argsort(both.T.ravel(), kind="stable")
            starts = np.searchsorted(both.T.ravel()[order], np.arange(len(hints) + 1))
            partners = both[:, ::-1].T.ravel()[order]
            _move_singly(costs, labels, starts, partners, np.tile(signs, 2)[order])
        return labels

    def total(self, costs: Array, labels: Array) -> float:
        """What the hints add to the objects' least costs."""
        rises = costs[np.arange(len(costs)), labels] - costs.min(axis=1)
        return float(rises.sum() + self.price * np.count_nonzero(~self.hints.kept(labels)))


@inlined_loop
def _send(
    beliefs: Array, messages: Array, pairs: Array, pair: int, side: int, must: bool, price: float
) -> float:
    """Tell one object of a pair what each label would cost the other. Gives the largest change."""
    sender, receiver, change = pairs[pair, 1 - side], pairs[pair, side], 0.0
    least, following, best = np.inf, np.inf, 0
    for label in range(beliefs.shape[1]):
        cost = beliefs[sender, label] - messages[pair, 1 - side, label]
        best = label if cost < least else best
        following, least = min(following, max(cost, least)), min(least, cost)
    for label in range(beliefs.shape[1]):
        if must:
            message = min(beliefs[sender, label] - messages[pair, 1 - side, label] - least, price)
        else:
            message = min(following - least, price) if label == best else 0.0
        step = message - messages[pair, side, label]
        beliefs[receiver, label] += step
        messages[pair, side, label], change = message, max(change, abs(step))
    return change


@kernel
def _passed(costs: Array, pairs: Array, n_together: int, price: float) -> Array:
    beliefs, messages = costs.copy(), np.zeros((len(pairs), 2, costs.shape[1]))
    heard = np.zeros(len(costs), np.int64)  # the last sweep in which each object's beliefs changed
    for sweep in range(1, MOST_SWEEPS):
        for turn in range(len(pairs)):
            pair = turn if sweep % 2 else len(pairs) - 1 - turn
            for side in range(2):
                if heard[pairs[pair, 1 - side]] >= sweep - 1:
                    change = _send(beliefs, messages, pairs, pair, side, pair < n_together, price)
                    if change > 1e-9 * price:
                        heard[pairs[pair, side]] = sweep
        if heard.max() < sweep:
            break
    labels = np.zeros(len(costs), np.int64)
    for row in range(len(costs)):
        for label in range(costs.shape[1]):
            if beliefs[row, label] < beliefs[row, labels[row]]:
                labels[row] = label
    return labels


@kernel
def _move_singly(
    costs: Array, labels: Array, starts: Array, partners: Array, prices: Array
) -> None:
    """Mend what ties and cycles have left. ``prices`` are those of sharing a partner's label."""
    own = np.empty(costs.shape[1])
    for _ in range(MOST_SWEEPS):
        moved = False
        for row in range(len(costs)):
            for label in range(len(own)):
                own[label] = costs[row, label]
            for at in range(starts[row], starts[row + 1]):
                own[labels[partners[at]]] += prices[at]
            for label in range(len(own)):
                if own[label] < own[labels[row]]:
                    labels[row], moved = label, True
        if not moved:
            break
