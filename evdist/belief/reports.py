"""A credal partition as people read it: each object's verdict, and tables of them."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from evdist.belief import kernels
from evdist.belief.decoders import GivesVerdicts
from evdist.belief.focal_sets import FocalSets
from evdist.belief.frames import set_text
from evdist.belief.measures import BestElement
from evdist.belief.naming import given_names
from evdist.belief.rows import FEW_MASSES, MassBlock, MassRows, largest
from evdist.blocks import Blocks, join, reused
from evdist.compiled.jit import Array, frozen

STATUS = pd.CategoricalDtype(["sure", "ambiguous", "outlier"])
SURE, AMBIGUOUS, OUTLIER = range(3)
# The verdict ∅, where that is no focal set.
NO_SET = -1
# What the column ``clusters`` has for the whole frame, which may hold thousands of names.
ALL_CLUSTERS = "all"
# A larger set is too vague to say which cluster is the runner-up, and slow to go through.
MOST_RIVALS = 64


class Verdicts(NamedTuple):
    """For each object: its label, its set of largest mass, and Bel and Pl of the label."""

    label: Array
    best_set: Array
    belief: Array
    plausibility: Array
    empty_mass: Array


NO_VERDICTS = Verdicts(*(np.empty(0, own) for own in (np.int64, np.int32, float, float, float)))


def labels(best_element: BestElement, block: MassBlock) -> Array:
    return best_element(block)[0] if block.labels is None else block.labels.astype(np.int64)


def best_sets(block: MassBlock) -> Array:
    """Each row's set of largest mass, the first among equals, unless it has a verdict."""
    if block.verdicts is not None:
        return block.verdicts
    if block.sets is None:
        return largest(block.mass, block.mass.shape[1])[0]
    if block.mass.size > FEW_MASSES // 2:
        return kernels.largest_entries(*block.arrays)
    top = block.mass == block.mass.max(axis=1, keepdims=True)
    return np.where(top, block.sets, np.iinfo(np.int32).max).min(axis=1)


def statuses(focal: FocalSets) -> Array:
    """The status of an object whose verdict is each set, and last ``NO_SET``."""
    sizes = np.append(focal.sizes, 0)
    return np.select([sizes == 1, sizes > 1], [SURE, AMBIGUOUS], OUTLIER).astype("i1")


def verdicts(best_element: BestElement, block: MassBlock) -> Verdicts:
    focal = best_element.focal
    if block.labels is None:
        label, plausibility = best_element(block)
    else:
        label = block.labels.astype(np.int64)
        plausibility = kernels.support(*block.arrays, *focal.arrays[:2], frozen(label))
    singles = np.flatnonzero(focal.sizes == 1)
    singleton_of = np.full(focal.n_elements + 1, -1)  # the last is for the label −1
    singleton_of[focal.members[focal.starts[singles]]] = singles
    belief = _mass_on(block, singleton_of[label])
    empty_mass = block.times(focal.sizes == 0)
    return Verdicts(label, best_sets(block).astype(np.int32), belief, plausibility, empty_mass)


def verdict_blocks(rows: MassRows) -> Blocks:
    """Blocks of the fields of ``Verdicts``."""
    width = len(Verdicts._fields)
    if isinstance(rows.decode, GivesVerdicts):
        return rows.sources[0].map(rows.decode.verdicts).map(itemgetter(slice(width)), width=width)
    return rows.map(partial(verdicts, BestElement(rows.focal)), width=width)


def to_frame(rows: MassRows) -> Any:
    return rows.index.frame(verdict_blocks(rows), frame_builder(rows), NO_VERDICTS)


def to_xarray(rows: MassRows) -> Any:
    import xarray

    columns = verdict_blocks(rows)
    columns = reused(columns) if rows.lazy else columns.in_memory()
    blocks = dict(zip(Verdicts._fields, map(columns.field, range(5)), strict=True))
    blocks["status"] = blocks.pop("best_set").map(statuses(rows.focal).take)
    dtypes = {"label": np.int64, "status": np.int8}
    found = {
        name: rows.shaped(own.result(dtypes.get(name, float)), name) for name, own in blocks.items()
    }
    found["status"].attrs = {"flag_values": [0, 1, 2], "flag_meanings": " ".join(STATUS.categories)}
    return xarray.Dataset(found)


class Ranking(NamedTuple):
    """What finds an object's most plausible cluster, and what finds its runner-up."""

    best: BestElement
    rivals: BestElement

    @classmethod
    def of(cls, focal: FocalSets) -> "Ranking":
        return cls(BestElement(focal), BestElement(focal, focal.sizes <= MOST_RIVALS))

    def standings(self, block: MassBlock) -> tuple[Array, Array, Array]:
        """Each object's label and status, and its runner-up if it is ambiguous, or else −1."""
        focal, label = self.best.focal, labels(self.best, block)
        status, other = statuses(focal)[best_sets(block)], np.full(len(block), -1)
        torn = np.flatnonzero((status == AMBIGUOUS) & (label >= 0))
        own, (first, _, second) = label[torn], self.rivals.with_runner_up(block[torn])
        other[torn] = 1 - own if focal.n_elements == 2 else np.where(own == first, second, first)
        return label, status, other


def counted(c: int, label: Array, status: Array, other: Array) -> tuple[Array, Any]:
    """Objects by label and status, with −1 last, and ambiguous ones by label and runner-up."""
    counts = np.bincount(label % (c + 1) * 3 + status, minlength=3 * (c + 1)).reshape(-1, 3)
    found = np.flatnonzero(other >= 0)
    entries = np.ones(len(found)), (label[found], other[found])
    return counts, scipy.sparse.csr_array(entries, (c, c))


def summary(rows: MassRows) -> pd.DataFrame:
    if isinstance(rows.decode, GivesVerdicts):
        count = partial(_count_directly, rows.focal, rows.decode.verdicts)
        return tabulated(rows, *rows.sources[0].reduce(count))
    return tabulated(rows, *rows.reduce(partial(_count, Ranking.of(rows.focal))))


def tabulated(rows: MassRows, counts: Array, confusions: Any) -> pd.DataFrame:
    table = pd.DataFrame(counts, [*rows.frame, -1], ["sure", "ambiguous", "outliers"])
    table.insert(0, "size", counts.sum(axis=1))
    confused = zip(confusions.argmax(axis=1), np.diff(confusions.indptr), strict=True)
    others = [rows.frame[other] if found else None for other, found in confused]
    # A cluster's name goes first, so that the column has their type even if it has no value.
    typed = pd.Series([rows.frame[0], *others, None], dtype=object).convert_dtypes()
    table["confused_with"] = typed.array[1:]
    for name, values in (rows.per_cluster or {}).items():
        table[name] = pd.Series(values).reindex(range(len(table))).array  # the label −1 has none
    return table.iloc[: len(rows.frame) + counts[-1].any()].rename_axis("cluster")


def suggestion(counts: Sequence[int]) -> list[str]:
    """A line that names the suggested numbers of clusters, or no line if there are none."""
    listed = " or ".join(f"{count:,}" for count in counts)
    return [f"Suggested numbers of clusters: {listed}"] if counts else []


def extremes(rows: MassRows, sets: Array, count: int, *, strict: bool = False) -> pd.DataFrame:
    """The ``to_frame`` rows with most mass on the marked sets, and that score.

    ``strict`` leaves out the rows whose largest mass is on another set, and those with no label.
    """
    require_count(count, "The number of objects")
    best = partial(_best, BestElement(rows.focal), sets, strict, count)
    score, index, columns = rows.reduce(best, rows.index.blocks, merge=partial(_merge_best, count))
    return frame_builder(rows)(columns, index).assign(score=score)


def require_count(count: Any, name: str) -> None:
    if not isinstance(count, int | np.integer) or count < 1:
        raise ValueError(f"{name} must be a positive integer; got {count!r}.")


def _mass_on(block: MassBlock, sets: Array) -> Array:
    """Each row's mass on one set of its own; 0 for −1."""
    if block.sets is None:
        return np.where(sets >= 0, block.mass[np.arange(len(block)), sets], 0).astype(float)
    return (block.mass * (block.sets == sets[:, None])).sum(axis=1, dtype=float)


def frame_builder(rows: MassRows) -> Any:
    # Of two clusters, the set of all is a pair like any other.
    whole = len(rows.frame) if len(rows.frame) > 2 else None
    names = (
        ALL_CLUSTERS if len(own) == whole else set_text(own, rows.frame) for own in rows.focal.sets
    )
    no_set = [set_text((), rows.frame)] * rows.decided
    codes, texts = pd.factorize(np.array([*names, *no_set], object))
    kind = pd.CategoricalDtype(texts)
    codes = pd.Categorical.from_codes(codes, dtype=kind).codes
    given = given_names(rows)
    named = None if given is None else pd.Categorical(given, list(dict.fromkeys(given)))
    return partial(_build_frame, codes, kind, statuses(rows.focal), named)


def _build_frame(
    codes: Array,
    kind: pd.CategoricalDtype,
    status: Array,
    names: pd.Categorical | None,
    columns: Any,
    index: pd.Index | None = None,
) -> pd.DataFrame:
    found = Verdicts(*columns)
    table = {
        "label": found.label,
        **({} if names is None else {"name": names.take(found.label, allow_fill=True)}),
        "clusters": pd.Categorical.from_codes(codes[found.best_set], dtype=kind, validate=False),
        "status": pd.Categorical.from_codes(status[found.best_set], dtype=STATUS, validate=False),
        "belief": found.belief,
        "plausibility": found.plausibility,
        "empty_mass": found.empty_mass,
    }
    return pd.DataFrame(table, index, copy=False)


def _count(ranking: Ranking, block: MassBlock) -> tuple[Array, Any]:
    return counted(ranking.best.focal.n_elements, *ranking.standings(block))


def _count_directly(focal: FocalSets, directly: Any, block: Any) -> tuple[Array, Any]:
    label, best_set, *_, rival = directly(block)
    status = statuses(focal).take(best_set)
    return counted(focal.n_elements, label, status, np.where(status == AMBIGUOUS, rival, -1))


def _best(
    best_element: BestElement,
    sets: Array,
    strict: bool,
    count: int,
    block: MassBlock,
    index: pd.Index,
) -> Any:
    score = block.times(sets.astype(float))
    rows = np.arange(len(block))
    if strict:
        rows = np.flatnonzero(np.append(sets, False)[best_sets(block)])
        rows = rows if block.labels is None else rows[block.labels[rows] >= 0]
    rows = rows[highest(score[rows], count)]
    return score[rows], index[rows], tuple(verdicts(best_element, block[rows]))


def _merge_best(count: int, parts: Sequence[Any]) -> Any:
    score, index, columns = join(parts)
    rows = highest(score, count)
    return score[rows], index[rows], tuple(column[rows] for column in columns)


def highest(score: Array, count: int) -> Array:
    """The positions of the largest scores, in order; the earlier row wins a tie."""
    least = np.partition(score, -count)[-count] if len(score) > count else -np.inf
    rows = np.flatnonzero(score >= least)
    return rows[np.argsort(-score[rows], kind="stable")[:count]]


def highest_by_label(score: Array, labels: Array, count: int) -> Array:
    """The positions of each label's ``count`` largest scores, by label and then in order."""
    order = np.lexsort((-score, labels))
    return order[np.arange(len(order)) - np.searchsorted(labels[order], labels[order]) < count]
