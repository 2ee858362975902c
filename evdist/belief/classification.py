"""A classifier's masses as people read them: each object's class, its status and its measures."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evdist.belief import decisions, reports
from evdist.belief.measures import BestElement
from evdist.belief.rows import MassBlock, MassRows
from evdist.blocks import Blocks
from evdist.compiled.jit import Array

# With this much on "I don't know", a label is a guess whatever the losses are.
MOST_IGNORANCE = 0.99
# A class is sure if rejecting it at this usual loss (Denœux 1997) would cost more.
USUAL_REJECT = 0.3
MEASURES = ("probability", "belief", "plausibility", "ignorance")


class Answers(NamedTuple):
    """For each object: the position of its class, what ``decide`` gives, and the ``MEASURES``."""

    label: Array
    decision: Array
    probability: Array
    belief: Array
    plausibility: Array
    ignorance: Array
    empty_mass: Array

    @property
    def measures(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in MEASURES}


NO_ANSWERS = Answers(*(np.empty(0, own) for own in [np.int64] * 2 + [float] * 5))


def answer_blocks(rows: MassRows, reject: float | None, novelty: float | None) -> Blocks:
    """Blocks of the fields of ``Answers``. A label that is a guess is always rejected."""
    known = decisions.Risks.of(rows.focal, None, decisions.PIGNISTIC, unknown=False)
    wider = decisions.Risks.of(rows.focal, None, decisions.PIGNISTIC, unknown=novelty is not None)
    decide = partial(decisions.least_risky, wider, reject, novelty)
    classify = partial(_classify, known, BestElement(rows.focal), decide)
    return rows.map(classify, width=len(Answers._fields))


def to_frame(rows: MassRows) -> Any:
    kind = pd.CategoricalDtype(pd.Index(rows.frame, tupleize_cols=False))
    build = partial(_build_frame, kind)
    return rows.index.frame(answer_blocks(rows, USUAL_REJECT, None), build, NO_ANSWERS)


def _classify(
    risks: decisions.Risks, best_element: BestElement, decide: Any, block: MassBlock
) -> Answers:
    best, risk = risks.best_act(block)
    # A classifier's own labels break the ties into which small probabilities are rounded.
    label = best if block.labels is None else block.labels
    found = reports.verdicts(best_element, MassBlock(block.mass, block.sets, label))
    ignorance = block.times(risks.focal.sizes == risks.focal.n_elements)
    decision = decide(block)
    decision[(decision >= 0) & (ignorance >= MOST_IGNORANCE)] = decisions.REJECTED
    probability = np.where(found.label < 0, 0, 1 - risk)
    measures = probability, found.belief, found.plausibility, ignorance, found.empty_mass
    return Answers(found.label, decision, *measures)


def _build_frame(kind: pd.CategoricalDtype, columns: Any, index: pd.Index) -> pd.DataFrame:
    found = Answers(*columns)
    unknown = (found.ignorance >= MOST_IGNORANCE) | (found.empty_mass > 0.5)
    cases = {reports.OUTLIER: unknown & (found.label >= 0), reports.SURE: found.decision >= 0}
    status = np.select(list(cases.values()), list(cases), reports.AMBIGUOUS)
    table = {
        "label": pd.Categorical.from_codes(found.label, dtype=kind),
        "status": pd.Categorical.from_codes(status, dtype=reports.STATUS),
    }
    return pd.DataFrame(table | found.measures, index, copy=False)
