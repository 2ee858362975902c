"""Risks and decision rules (Denœux 1997).

Each rule weighs, in every focal set, the least, the greatest and the mean loss of an act. Mass on
∅ is normalised away first, and a row with nothing else counts as vacuous.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from evdist.belief.focal_sets import FocalSets
from evdist.belief.frames import Frame, require_order
from evdist.belief.measures import BestElement
from evdist.belief.rows import MassBlock, MassRows, largest
from evdist.blocks import refuse_if_huge
from evdist.compiled.jit import Array

REJECTED, NOVEL = -1, -2
RULES = ("pignistic", "optimistic", "pessimistic", "hurwicz", "dominance")


class Risk(NamedTuple):
    """The least and the greatest expected loss of each act, both of shape (n, n_acts)."""

    lower: Any
    upper: Any


class Attitude(NamedTuple):
    """The shares of a set's least, greatest and mean loss that make its risk."""

    least: float = 0.0
    greatest: float = 0.0
    mean: float = 0.0


OPTIMIST, PESSIMIST, PIGNISTIC = Attitude(least=1), Attitude(greatest=1), Attitude(mean=1)


@dataclass(frozen=True, eq=False)
class Risks:
    """The risks of the acts under one attitude, as linear functions of the masses.

    Attributes
    ----------
    losses
        (f + 1, n_acts) the risk in each set, then in Ω for the rows that are all on ∅. None under
        the 0-1 loss, whose risk is 1 − Σ m(A) · credits[A] over the A that hold the act's class.
    credits
        (f + 1,) likewise.
    novel_share
        The share of the novelty loss that is risked in Ω. Other sets risk it all.
    """

    focal: FocalSets
    losses: Array | None
    credits: Array
    novel_share: float

    @classmethod
    def of(cls, focal: FocalSets, loss: Array | None, attitude: Attitude, unknown: bool) -> Risks:
        """With ``unknown``, Ω holds one more class, on which each act takes its worst loss."""
        c = focal.n_elements
        sizes = np.append(focal.sizes, c)
        reach = np.maximum(sizes + unknown * (sizes == c), 1)
        credits = attitude.least + attitude.greatest * (reach == 1) + attitude.mean / reach
        novel_share = attitude.greatest + attitude.mean * c / (c + 1)
        if loss is None:
            return cls(focal, None, credits, novel_share)
        refuse_if_huge(8 * len(sizes) * len(loss), "The table of risks", "Use fewer acts.")
        losses = np.zeros((len(sizes), len(loss)))
        for position, members in enumerate([*focal.sets, range(c)]):
            if members:
                own = loss[:, list(members)]
                worst, n_unknown = own.max(axis=1), reach[position] - len(members)
                mean = (own.sum(axis=1) + worst * n_unknown) / reach[position]
                losses[position] = np.dot(attitude, [own.min(axis=1), worst, mean])
        return cls(focal, losses, credits, novel_share)

    def of_acts(self, block: MassBlock) -> Array:
        if self.losses is None:
            credit = block.times(self.focal.incidence(self.credits[:-1]))
            return 1 - self._normalized(block, credit, self.credits[-1])
        return self._normalized(block, block.times(self.losses[:-1]), self.losses[-1])

    def best_act(self, block: MassBlock) -> tuple[Array, Array]:
        """The first act of least risk, and that risk."""
        if self.losses is None:
            act, credit = self._best_element(block)
            return act, 1 - self._normalized(block, credit[:, None], self.credits[-1])[:, 0]
        gains = -self.losses[:-1]
        scores = block.padded_product(gains) if block.sets is None else block.times(gains)
        act, gain = largest(scores, gains.shape[1])
        least = self._normalized(block, -gain[:, None], np.nan)[:, 0]
        act[np.isnan(least)] = self.losses[-1].argmin()
        return act, np.nan_to_num(least, nan=self.losses[-1].min())

    @cached_property
    def _best_element(self) -> BestElement:
        return BestElement(self.focal, self.credits[:-1])

    def of_novelty(self, block: MassBlock, loss: float) -> Array:
        sizes = self.focal.sizes
        shares = np.where(sizes == self.focal.n_elements, self.novel_share, sizes > 0)
        return loss * self._normalized(block, block.times(shares)[:, None], self.novel_share)[:, 0]

    def _normalized(self, block: MassBlock, values: Array, vacuous: Any) -> Array:
        if self.focal.sizes.all():
            return values
        left = block.times((self.focal.sizes > 0).astype(float))
        values = values / np.where(left > 0, left, 1)[:, None]
        values[left == 0] = vacuous
        return values


def risk(rows: MassRows, loss: Any) -> Risk:
    loss = _read_loss(loss, rows.frame)
    n_acts = rows.focal.n_elements if loss is None else len(loss)
    bounds = (Risks.of(rows.focal, loss, attitude, False) for attitude in (OPTIMIST, PESSIMIST))
    return Risk(*(rows.result(bound.of_acts, float, n_acts) for bound in bounds))


def decide(
    rows: MassRows,
    loss: Any,
    rule: str,
    pessimism: float | None,
    reject: float | None,
    novelty: float | None,
) -> Any:
    if rule not in RULES:
        raise ValueError(f"rule must be one of {', '.join(map(repr, RULES))}; got {rule!r}.")
    for name, value in {"reject": reject, "novelty": novelty, "pessimism": pessimism}.items():
        number = isinstance(value, Real) and not isinstance(value, bool)
        if value is not None and not (number and np.isfinite(value)):
            raise ValueError(f"{name} must be a finite number, such as 0.3; got {value!r}.")
    if pessimism is not None and (rule != "hurwicz" or not 0 <= pessimism <= 1):
        raise ValueError(
            f"pessimism is for rule='hurwicz', and lies between 0 and 1; got {pessimism} with "
            f"rule={rule!r}."
        )
    loss = _read_loss(loss, rows.frame)
    if rule == "dominance":
        n_acts = rows.focal.n_elements if loss is None else len(loss)
        n_acts += 0 if reject is None and novelty is None else 2
        return rows.result(undominated(rows.focal, loss, reject, novelty), bool, n_acts)
    rho = 0.5 if pessimism is None else pessimism
    hurwicz = Attitude(least=1 - rho, greatest=rho)
    attitudes = {"optimistic": OPTIMIST, "pessimistic": PESSIMIST, "hurwicz": hurwicz}
    risks = Risks.of(rows.focal, loss, attitudes.get(rule, PIGNISTIC), novelty is not None)
    choose = partial(least_risky, risks, reject, novelty)
    return rows.map(choose, width=1 if loss is None else len(loss)).result(np.int64)


def undominated(focal: FocalSets, loss: Any = None, reject: Any = None, novelty: Any = None) -> Any:
    """Interval dominance, as a function of a block."""
    low, high = (Risks.of(focal, loss, side, novelty is not None) for side in (OPTIMIST, PESSIMIST))
    return partial(_undominated, low, high, reject, novelty)


def _read_loss(loss: Any, frame: Frame) -> Array | None:
    if loss is None:
        return None
    require_order(getattr(loss, "columns", None), frame, "loss")
    loss = np.array(loss, float)
    if loss.ndim != 2 or loss.shape[1] != len(frame) or not len(loss):
        raise ValueError(
            f"loss must have a row for each act and {len(frame)} columns, one for each element "
            f"of the frame; got shape {loss.shape}."
        )
    if not np.isfinite(loss).all():
        raise ValueError("loss must be finite, but holds NaN or infinity.")
    return loss


def least_risky(risks: Risks, reject: Any, novelty: Any, block: MassBlock) -> Array:
    act, least = risks.best_act(block)
    if risks.losses is None and block.labels is not None:  # which break the tie far from all data
        act = np.where(block.times(risks.focal.telling) == 0, block.labels.clip(0), act)
    if reject is not None:
        act, least = np.where(reject < least, REJECTED, act), np.minimum(least, reject)
    if novelty is not None:
        act = np.where(risks.of_novelty(block, novelty) < least, NOVEL, act)
    return np.where(without_data(risks.focal, block), REJECTED, act)


def without_data(focal: FocalSets, block: MassBlock) -> Array:
    """Which objects have no value at all: they have the label −1, and all their mass on Ω."""
    if block.labels is None or not (unlabelled := block.labels < 0).any():
        return np.zeros(len(block), bool)
    return unlabelled & (block.times(focal.sizes < focal.n_elements) == 0)


def _undominated(low: Risks, high: Risks, reject: Any, novelty: Any, block: MassBlock) -> Array:
    bounds = []
    for risks in (low, high):
        columns = [risks.of_acts(block)]
        if reject is not None or novelty is not None:
            never = np.full(len(block), np.inf)
            columns.append(never if novelty is None else risks.of_novelty(block, novelty))
            columns.append(never if reject is None else np.full(len(block), reject))
        bounds.append(np.column_stack(columns))
    ceiling = bounds[1].min(axis=1, keepdims=True)
    # Bounds that are equal on paper are summed from different terms.
    return bounds[0] <= ceiling + 1e-12 * (1 + np.abs(ceiling))
