"""Which answers may be accepted, so that few of them are wrong (Angelopoulos et al. 2021).

An answer is accepted if its *support* reaches a threshold. The thresholds are tested from the
highest down, each by the exact binomial test that inverts the Clopper-Pearson bound. Such a fixed
sequence needs no correction for its many tests, as long as it stops at the first failure.

Few objects lie above the first thresholds, where one unlucky error would end the sequence. So the
chance of a false promise is shared among several starts, and a test that passes hands its share on
to the next (the fallback procedure of Wiens 2003).
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from evdist.belief import MassBlock, reports
from evdist.belief.classification import MOST_IGNORANCE
from evdist.calibration.conformal import Scorer, best_classes
from evdist.compiled.jit import Array
from evdist.records import storable

# Each threshold accepts another 0.5% of the checked objects. Finer steps gained 0.1% on fashion.
N_THRESHOLDS = 200
# The share of the checked objects at which a sequence starts, and its share of 1 − confidence. The
# last start gets least, since it helps only a model whose answers can all be accepted.
STARTS = {0: 0.3, 1 / 8: 0.3, 1 / 2: 0.3, 1: 0.1}
# The support of an answer that no threshold accepts. Any other is at least 1/2.
NEVER = 0.0


def answers(scorer: Scorer, block: MassBlock) -> tuple[Array, Array, Array]:
    """Each object's class, its support, and the mass that is neither on ∅ nor on Ω.

    The support is the class's share of the probability that it and its best rival have together.
    Around EK-NN on fashion, the probability alone accepted 3 objects fewer in 100.
    """
    focal, scores = scorer.focal, block.times(scorer.weights)
    of_clusters = scorer.known is None
    classes = best_classes(scorer(block)) if of_clusters or block.labels is None else block.labels
    second, first = np.partition(scores, -2, axis=1)[:, -2:].T
    known = block.times(1.0 * focal.telling)
    outlier = reports.statuses(focal)[reports.best_sets(block)] == reports.OUTLIER
    able = (classes >= 0) & ~outlier & (known > 1 - MOST_IGNORANCE)
    return classes, np.divide(first, first + second, np.full(len(block), NEVER), where=able), known


def fewest_accepted(error: float, risk: float) -> int:
    """The least m for which no error among m answers has a chance of at most ``risk``."""
    return math.ceil(math.log(risk) / math.log1p(-error))


@storable("Calibrated.Acceptance")
class Acceptance(NamedTuple):
    """For each of the falling ``thresholds``, the checked objects that reach it, and their errors.

    Answers of equal support are accepted together, so a threshold may repeat. ``least_known`` is
    the least mass off ∅ and Ω among the answers that could be accepted.
    """

    thresholds: Array
    counts: Array
    errors: Array
    n_checked: int
    least_known: float

    @classmethod
    def of(cls, supports: Array, wrong: Array, known: Array) -> Acceptance:
        order = np.argsort(-supports)[: np.count_nonzero(supports > NEVER)]
        falling, steps = supports[order], np.arange(1, N_THRESHOLDS + 1 if len(order) else 1)
        thresholds = falling[(steps * len(order) - 1) // N_THRESHOLDS]
        counts = np.searchsorted(-falling, -thresholds, "right")
        errors = np.cumsum(wrong[order])[counts - 1]
        return cls(thresholds, counts, errors, len(supports), float(known[order].min(initial=1)))

    def threshold(self, error: float, confidence: float) -> tuple[float, float]:
        """The lowest that passes, or infinity; and the share of the checked objects it accepts."""
        if (step := _last_passed(self.counts, self.errors, error, confidence)) is None:
            return math.inf, 0.0
        return float(self.thresholds[step]), float(self.counts[step] / self.n_checked)

    def objects_needed(self, error: float, confidence: float, most: int) -> int | None:
        """About how many checked objects would pass, at these rates. None if ``most`` would not."""
        count = self.n_checked
        while (count := math.ceil(1.05 * count)) <= most:
            # Half an error is added to each rate, since none among a few answers is no rate of 0.
            times = count / self.n_checked
            counts, errors = times * self.counts, times * (self.errors + 0.5) - 0.5
            if _last_passed(counts.astype(int), errors.round(), error, confidence) is not None:
                return count
        return None

    def least_error(self, confidence: float) -> float | None:
        """The least whole percentage at which some threshold passes."""
        errors = (percent / 100 for percent in range(1, 100))
        return next((own for own in errors if self.threshold(own, confidence)[1]), None)


def _last_passed(counts: Array, errors: Array, error: float, confidence: float) -> int | None:
    if not len(counts):
        return None
    risks = np.zeros(len(counts))
    for share, part in STARTS.items():
        # A sequence that started among fewer objects would fail even if they were all right.
        enough = max(share * counts[-1], fewest_accepted(error, risk := part * (1 - confidence)))
        risks[min(int(np.searchsorted(counts, enough)), len(counts) - 1)] += risk
    found, level = None, 0.0
    for step, p_value in enumerate(bdtr(np.minimum(errors, counts), counts, error).tolist()):
        level += risks[step]
        found, level = (step, level) if level and p_value <= level else (found, 0.0)
    return found
