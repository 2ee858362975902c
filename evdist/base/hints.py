"""Hints: pairs of objects that belong together (must-link) or apart (cannot-link)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

from evdist.base.gaps import Gaps
from evdist.belief import BestElement, FocalSets, MassRows, reports
from evdist.blocks import Blocks, join, refuse_if_huge
from evdist.compiled.jit import Array
from evdist.intake.pairs import read_row_pairs

BYTES_A_MASS = 40  # with the costs and the copies from which it is made
MOST_SHOWN = 8


@dataclass(frozen=True, eq=False)
class Hints:
    """Distinct pairs among the hinted objects, which are numbered here from 0.

    Attributes
    ----------
    rows
        Each object's row number in the input, in rising order.
    places
        Its number among the rows that the method is given, which lack those with no value.
    pairs, together
        (p, 2) objects, and (p,) whether they are a must-link.
    """

    rows: Array
    places: Array
    pairs: Array
    together: Array

    def __len__(self) -> int:
        return len(self.rows)

    def kept(self, labels: Array) -> Array:
        """Which hints these labels of the hinted objects satisfy."""
        return (labels[self.pairs[:, 0]] == labels[self.pairs[:, 1]]) == self.together

    def allowed(self, labels: Array, focal: FocalSets, *, outliers: bool) -> Array:
        """The sets on which each object's mass breaks no hint that these labels keep.

        A must-link leaves the common cluster, and ∅ if ``outliers``. A cannot-link leaves the sets
        without the partner's cluster. For either, the plausibility of a violation is then 0.
        """
        refuse_if_huge(
            BYTES_A_MASS * len(self) * len(focal),
            "The masses of the hinted objects",
            "Use fewer hints, or fewer focal sets.",
        )
        kept = self.kept(labels)
        apart = self.pairs[kept & ~self.together]
        excluded = apart.ravel(), labels[apart[:, ::-1]].ravel()
        shape = len(self), focal.n_elements
        allowed = csr_array((np.ones(apart.size, bool), excluded), shape) @ focal.matrix().T == 0
        allowed[self.pairs[kept & self.together].ravel()] = (focal.sizes == 0) & outliers
        allowed[np.arange(len(self)), focal.narrowest[labels]] = True
        return allowed

    def contents(self) -> Blocks:
        """What a checkpoint knows them by."""
        return Blocks.from_memory(np.column_stack([self.rows[self.pairs], self.together]))


def read_hints(must_link: Any, cannot_link: Any, like: Blocks, gaps: Gaps | None) -> Hints | None:
    """Take pairs of row numbers of the input, of which ``like`` are the rows that are fitted."""
    n_rows = gaps.unknown.n_rows if gaps and gaps.unknown else like.n_rows
    must = _read_pairs(must_link, "must_link", n_rows)
    cannot = _read_pairs(cannot_link, "cannot_link", n_rows)
    if len(same := cannot[cannot[:, 0] == cannot[:, 1]]):
        raise ValueError(f"cannot_link holds {same[0].tolist()}, which parts a row from itself.")
    must = must[must[:, 0] != must[:, 1]]
    if not len(must) + len(cannot):
        return None
    rows, pairs = np.unique(np.concatenate([must, cannot]), return_inverse=True)
    pairs = pairs.reshape(-1, 2)
    _require_consistent(rows, pairs[: len(must)], pairs[len(must) :])
    places = _places(rows, gaps) if gaps and gaps.counts is not None else rows
    return Hints(rows, places, pairs, np.arange(len(pairs)) < len(must))


def violated(hints: Hints | None, rows: MassRows, labels: Array | None) -> Array:
    """The pairs of row numbers that these masses break, given the hinted ``labels`` if known."""
    if hints is None:
        return np.empty((0, 2), np.int64)
    if labels is None:
        own = rows.take(hints.places)
        labels = own.map(partial(reports.labels, BestElement(rows.focal))).compute()
    return hints.rows[hints.pairs[~hints.kept(labels)]]


def linked(pairs: Array, count: int) -> csr_array:
    """The graph of these pairs among ``count`` objects, in the 32 bits that scipy's trees take."""
    return csr_array((np.ones(len(pairs)), tuple(pairs.T.astype(np.int32))), (count, count))


def _read_pairs(given: Any, name: str, n_rows: int) -> Array:
    pairs = read_row_pairs(given, name, n_rows)
    ends = pairs.min(axis=1), pairs.max(axis=1)
    order = np.lexsort(ends[::-1])
    pairs = np.column_stack(ends)[order]
    return pairs[np.diff(pairs, axis=0, prepend=-1).any(axis=1)]


def _require_consistent(rows: Array, must: Array, cannot: Array) -> None:
    graph = linked(must, len(rows))
    groups = connected_components(graph, directed=False)[1]
    if not len(clashes := cannot[groups[cannot[:, 0]] == groups[cannot[:, 1]]]):
        return
    first, last = clashes[0]
    following, chain = breadth_first_order(graph, last, directed=False)[1], [first]
    while chain[-1] != last:
        chain.append(following[chain[-1]])
    names = list(map(str, rows[chain]))
    names = names if len(names) <= MOST_SHOWN else [*names[: MOST_SHOWN - 1], "…", names[-1]]
    how = f", through the chain {' – '.join(names)}" * (len(chain) > 2)
    raise ValueError(
        f"Rows {rows[first]} and {rows[last]} are in cannot_link, but must_link joins them{how}. "
        "Remove one of those hints."
    )


def _places(rows: Array, gaps: Gaps) -> Array:
    given = gaps.rows_given()
    found, places = given.reduce(partial(_among, rows), given.positions(), merge=join)
    if len(missing := np.setdiff1d(rows, found)):
        raise ValueError(
            f"A hint names row {missing[0]}, which has no value at all, or a code for none."
        )
    return places


def _among(wanted: Array, rows: Array, places: pd.Index) -> tuple[Array, Array]:
    hinted = np.isin(rows, wanted)
    return rows[hinted], np.asarray(places)[hinted]
