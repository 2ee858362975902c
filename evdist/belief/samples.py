"""Samples of a partition's objects, shared evenly among its clusters.

One pass counts each cluster's candidates, which fixes its quota. A second keeps the best of each,
by a score and then by a random number that depends on the row's number alone.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from evdist.belief import reports
from evdist.belief.rows import MassRows
from evdist.blocks import add, join, uniforms
from evdist.compiled.jit import Array

KINDS = ("balanced", "typical", "ambiguous")

Candidates = tuple[Any, ...]  # clusters, scores, random numbers and row labels, in the rows' order


def sample(rows: MassRows, count: int, by: str, random_state: Any) -> pd.Index:
    reports.require_count(count, "The size of the sample")
    if not isinstance(by, str) or by not in KINDS:
        raise ValueError(f"by must be 'balanced', 'typical' or 'ambiguous'; got {by!r}.")
    if isinstance(random_state, np.random.RandomState):  # which numpy takes only from 2.2 on
        random_state = random_state.randint(2**31)
    draws = np.random.default_rng(random_state)
    scored = reports.verdict_blocks(rows).map(partial(_scored, reports.statuses(rows.focal), by))
    lengths, sizes = scored.map(partial(_counted, len(rows.frame))).merged(add).compute()
    quotas = even_quotas(sizes, count, draws)
    pick = partial(_candidates, quotas, int(draws.integers(2**62)))
    positions = replace(scored, known_lengths=tuple(lengths)).positions()
    found = scored.map(pick, positions, rows.index.blocks).merged(partial(_best, quotas))
    return found.field(3).compute()


def even_quotas(sizes: Array, count: int, draws: np.random.Generator) -> Array:
    """Share ``count`` evenly. Small clusters give all they have, and the odd ones are drawn."""
    if count >= sizes.sum():
        return sizes
    low, high = 0, int(sizes.max())  # a quota of ``low`` fits in the count, and ``high`` does not
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if np.minimum(sizes, middle).sum() <= count else (low, middle)
    quotas = np.minimum(sizes, low)
    quotas[draws.choice(np.flatnonzero(sizes > low), count - quotas.sum(), replace=False)] += 1
    return quotas


def _scored(statuses: Array, by: str, columns: Any) -> tuple[Array, Array]:
    """Each object's cluster, or −1 if it is no candidate, and its score."""
    verdicts = reports.Verdicts(*columns)
    status = statuses[verdicts.best_set]
    wanted = status == reports.AMBIGUOUS if by == "ambiguous" else status != reports.OUTLIER
    typical = verdicts.belief + (status == reports.SURE)  # which puts the sure ones first
    return np.where(wanted, verdicts.label, -1), typical * (by == "typical")


def _counted(n_clusters: int, scored: tuple[Array, Array]) -> tuple[list[int], Array]:
    clusters = scored[0]
    return [len(clusters)], np.bincount(clusters[clusters >= 0], minlength=n_clusters)


def _candidates(
    quotas: Array, seed: int, scored: tuple[Array, Array], rows: pd.RangeIndex, index: pd.Index
) -> Candidates:
    columns, wanted = (*scored, uniforms(seed, rows.start, len(rows)), index), scored[0] >= 0
    return _best(quotas, [tuple(column[wanted] for column in columns)])


def _best(quotas: Array, parts: Sequence[Candidates]) -> Candidates:
    clusters, scores, numbers, _ = columns = join(parts)
    order = np.lexsort((numbers, -scores, clusters))
    ranks = np.arange(len(order)) - np.searchsorted(clusters[order], clusters[order])
    chosen = np.sort(order[ranks < quotas[clusters[order]]])
    return tuple(column[chosen] for column in columns)
