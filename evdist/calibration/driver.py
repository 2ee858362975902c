"""Score the checked objects under a model, and rank new objects among them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, cast

import numpy as np
import pandas as pd

from evdist.belief import BestElement, MassBlock, reports
from evdist.blocks import Blocks
from evdist.calibration import acceptance, conformal, foreign
from evdist.calibration.acceptance import Acceptance
from evdist.calibration.conformal import Ranking, Scorer
from evdist.calibration.evidence import Evidence, draws_of
from evdist.calibration.extent import REACH, Extent
from evdist.compiled.jit import Array
from evdist.records import Stored, storable

# A score is kept for each calibration object. More would change the error by under 0.1%.
MOST_OBJECTS = 2**20
# Copies of a row get one answer, unless a row makes up more than this share of the objects.
MANY_COPIES = 0.005
# An object is strange if the model knows less than this share of what it knew of any checked one.
# The margin lets ordinary objects pass, as the extent's does.
LESS_KNOWN = 1 / REACH


@storable("Calibrated.Calibration")
@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Stored):
    """What turns a model's masses into p-values, and into accepted answers.

    Attributes
    ----------
    mixes
        For a clusterer, the shares of the classes in each cluster.
    by_index
        Whether a row's index enters its draw. Where a few rows make up the data, the promise can
        be met closely only if some of their copies get a larger set than the others.
    acceptance
        None unless the promise is on accepted answers.
    extent
        Where the checked objects lie, for that promise and for a classifier of another library.
    columns
        Those that such a classifier was checked on.
    """

    model: Any
    mixes: Array | None
    ranking: Ranking
    counts: Array
    seed: int
    by_index: bool
    acceptance: Acceptance | None = None
    extent: Extent | None = None
    columns: foreign.Columns | None = None

    @classmethod
    def of(
        cls,
        evidence: Evidence,
        truth: Blocks,
        n_classes: int,
        per_class: bool,
        seed: int,
        *,
        accepts: bool,
    ) -> tuple[Calibration, Array, Array]:
        """``truth`` has the position of each object's class, in measured blocks.

        Also give those of the objects that the promise rests on, and their keys.
        """
        rows, generator, mixes = evidence.rows, np.random.default_rng(seed), None
        chosen = np.sort(generator.choice(truth.n_rows, min(truth.n_rows, MOST_OBJECTS), False))
        classes = truth.take(chosen).compute()
        groups, totals = classes * per_class, np.bincount(classes)
        if evidence.of_clusters:
            rows, learns = rows.persist(), _random_half(groups, generator)
            label = partial(reports.labels, BestElement(rows.focal))
            clusters = rows.take(chosen[learns]).map(label).compute()
            mixes = conformal.class_mixes(clusters, classes[learns], len(rows.frame), n_classes)
            chosen, classes, groups = chosen[~learns], classes[~learns], groups[~learns]

        others = (own.take(chosen) for own in (truth, *evidence.identities))
        of_block = partial(_keys, Scorer.of(rows.focal, mixes), seed, accepts)
        scored = rows.take(chosen).map(of_block, *others, width=n_classes)
        answers, scores, *draws = scored.compute()
        if evidence.of_clusters and not per_class:
            # Had a class's only object not been checked, no set could hold that class. So these
            # stand for the objects to come whose class is unseen (Good 1953), and count as missed.
            scores[totals[classes] == 1] = conformal.UNSEEN
        rank = partial(Ranking.of, scores, groups=groups, n_groups=n_classes if per_class else 1)
        by_index = rank(draws[0]).most_copies > max(MANY_COPIES * len(chosen), 1)
        counts = np.bincount(classes, minlength=n_classes)
        ranking, keys = rank(draws[by_index]), scores + 1j * draws[by_index]
        tested = Acceptance.of(answers[1], answers[0] != classes, answers[2]) if accepts else None
        extent = evidence.extent() if accepts or evidence.foreign else None
        columns = evidence.prepared.columns if evidence.foreign else None
        found = cls(evidence.model, mixes, ranking, counts, seed, by_index, tested, extent, columns)
        return found, classes, keys

    def evidence(self, X: Any, *, measured: bool = False) -> Evidence:
        """The model's for new objects. Another library's cannot tell that one is unfamiliar."""
        found = Evidence.of(self.model, X, self.columns, measured=measured)
        return found.within(self.extent) if found.foreign else found

    def answers(self, evidence: Evidence) -> Blocks:
        """Blocks of each object's class, and its support, which is ``NEVER`` if it is strange."""
        least_known = cast(Acceptance, self.acceptance).least_known
        step = partial(_answers, Scorer.of(evidence.rows.focal, self.mixes), least_known)
        outside = () if evidence.foreign else evidence.outside(self.extent)
        return evidence.rows.map(step, *outside, width=len(self.counts))

    def sets(self, evidence: Evidence, error: float) -> Blocks:
        thresholds = self.ranking.thresholds(error)
        step = partial(conformal.sets, thresholds)
        return self._mapped(evidence, step, draws=(thresholds.imag >= 0).any())

    def p_values(self, evidence: Evidence) -> Blocks:
        """Each block is a ``MassBlock`` of them, whose labels are the classes with the highest."""
        step = partial(conformal.p_values, self.ranking)
        return self._mapped(evidence, step, draws=self.ranking.draws.max() >= 0)

    def best_classes(self, evidence: Evidence) -> Blocks:
        """Those of highest p-value. With one ranking, p-values are in the order of the scores."""
        if self.ranking.per_class:
            return self.p_values(evidence).map(attrgetter("labels"), width=1)
        if self.mixes is None and evidence.rows.labelled:  # right even where all scores round to 0
            return evidence.rows.map(attrgetter("labels"))
        return self._mapped(evidence, _highest_score, draws=False)

    def _mapped(self, evidence: Evidence, step: Callable[..., Any], *, draws: Any) -> Blocks:
        """``step(scores, draws)`` for each block. Only if draws may count is X read for them."""
        scorer, rows = Scorer.of(evidence.rows.focal, self.mixes), evidence.rows
        per_block = partial(_stepped, scorer, step, partial(draws_of, self.seed, self.by_index))
        return rows.map(per_block, *evidence.identities if draws else (), width=len(self.counts))

    def _to_store(self) -> dict[str, Any]:
        return super()._to_store() | {"model": foreign.to_store(self.model)}

    def __setstate__(self, found: dict[str, Any]) -> None:
        super().__setstate__(found)
        vars(self)["model"] = foreign.from_store(self.model)


def _random_half(groups: Array, generator: np.random.Generator) -> Array:
    """The smaller half of each group."""
    shuffled = pd.Series(groups).iloc[generator.permutation(len(groups))]
    return shuffled.groupby(shuffled).cumcount().sort_index().to_numpy() % 2 == 1


def _keys(
    scorer: Scorer, seed: int, accepts: bool, block: MassBlock, truth: Array, *identities: Any
) -> Any:
    """Any answers, the true classes' scores, and the draws without the index and with it."""
    rows, (values, index) = np.arange(len(block)), identities
    draws = (draws_of(seed, by_index, values, index, rows) for by_index in (False, True))
    answers = acceptance.answers(scorer, block) if accepts else None
    return answers, scorer(block)[rows, truth], *draws


def _answers(
    scorer: Scorer, least_known: float, block: MassBlock, outside: Any = False
) -> tuple[Array, Array]:
    classes, supports, known = acceptance.answers(scorer, block)
    strange = outside | (known < LESS_KNOWN * least_known)
    return classes, np.where(strange, acceptance.NEVER, supports)


def _stepped(scorer: Scorer, step: Any, draws: Any, block: MassBlock, *identities: Any) -> Any:
    return step(scorer(block), partial(draws, *identities) if identities else None)


def _highest_score(scores: Array, draws: None) -> Array:
    return conformal.best_classes(scores)
