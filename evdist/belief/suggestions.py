"""The pairs of objects whose relation is most worth asking a person about.

Each pairs an object that is torn between two clusters with a typical member of its own. "Together"
then confirms its label, and "apart" sends it to the runner-up, so either answer settles it.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from evdist.belief import reports
from evdist.belief.measures import BestElement, per_element
from evdist.belief.rows import MassBlock, MassRows
from evdist.blocks import join
from evdist.compiled.jit import Array

Candidates = tuple[Array, ...]  # row numbers, labels and scores


def suggest_pairs(rows: MassRows, count: int) -> Array:
    reports.require_count(count, "The number of pairs")
    rows = rows.measured()
    # Ω adds alike to every plausibility, and would hide which two clusters compete.
    support = per_element(rows.focal, rows.focal.telling | (rows.focal.n_elements == 1))
    pick = partial(_candidates, BestElement(rows.focal), support, count)
    merge, width = partial(_merged, count), rows.entries or len(rows.frame)
    found = rows.reduce(pick, rows.sources[0].positions(), merge=merge, width=width)
    (torn, labels, _), (typical, homes, _) = found
    partners = np.full(len(torn), -1)
    for label in np.unique(labels):
        # Several partners, lest one that is itself in the wrong cluster spoil every answer.
        own, members = np.flatnonzero(labels == label), typical[homes == label]
        others = members[~np.isin(members, torn)]
        others = others if len(others) else members[:1]
        partners[own] = np.resize(others, len(own))
    return np.column_stack([torn, partners])[partners != torn]


def _candidates(
    best: BestElement, support: Any, count: int, block: MassBlock, rows: pd.Index
) -> tuple[Candidates, Candidates]:
    labels, best_sets = reports.labels(best, block), reports.best_sets(block)
    own, rival = _own_and_rival(support, block, labels)
    doubt = np.divide(rival, own, out=np.zeros(len(block)), where=own > 0)
    inside = (labels >= 0) & (reports.statuses(best.focal)[best_sets] != reports.OUTLIER)
    found = np.asarray(rows), labels
    torn = tuple(part[inside & (doubt > 0)] for part in (*found, doubt))
    typical = tuple(part[inside] for part in (*found, own - rival))
    return _merged(count, [(torn, typical)])


def _own_and_rival(support: Any, block: MassBlock, labels: Array) -> tuple[Array, Array]:
    """The support of each object's label, and the most of any other cluster."""
    places = np.arange(len(block)), labels
    if block.sets is None:
        found = np.array(block.times(support))
        own, found[places] = found[places], 0
        return own, found.max(axis=1)
    found = block.matrix(support.shape[0]) @ scipy.sparse.csr_array(support)
    rows = np.repeat(places[0], np.diff(found.indptr))
    is_own, rival = found.indices == labels[rows], np.zeros(len(block))
    np.maximum.at(rival, rows[~is_own], found.data[~is_own])
    return np.bincount(rows[is_own], found.data[is_own], len(block)).astype(float), rival


def _merged(count: int, parts: Sequence[Any]) -> tuple[Candidates, Candidates]:
    """The ``count`` most torn of all, and the ``count`` most typical of each cluster."""
    torn, typical = join(parts)
    first = reports.highest(torn[2], count)
    best = reports.highest_by_label(typical[2], typical[1], count)
    return tuple(part[first] for part in torn), tuple(part[best] for part in typical)
