"""Rows with holes. A method sees them completed, and their masses are then discounted.

A row with no value at all takes no part in a fit, and has all its mass on the whole frame.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from evdist.belief import combination, reports
from evdist.belief.decoders import GivesLabels
from evdist.belief.masses import Masses, rows_of, wrapped
from evdist.belief.measures import BestElement
from evdist.belief.rows import MassBlock, MassRows, as_given
from evdist.blocks import Blocks, RowIndex, add, draw_sample, for_many_passes
from evdist.blocks.cube import Cube
from evdist.compiled.jit import Array, frozen
from evdist.intake import Table, read_column
from evdist.intake.holes import SAMPLE_ROWS, Completion, has_holes, require_values
from evdist.intake.screening import Screen

NOTHING = 2.0  # in place of the unknown share of a row with no value
OUTLYING = 3.0  # and of a row that a ``Screen`` leaves out for a spike


class Filled(NamedTuple):
    """Objects whose holes an earlier step has filled, and the ``unknown`` share of each."""

    objects: Any
    unknown: Blocks


def with_empty_marked(unknown: Array) -> Array:
    """Each row's unknown share, with ``NOTHING`` where that is all of it."""
    return np.where(unknown == 1, NOTHING, unknown)


def unfilled(X: Any) -> tuple[Any, Blocks | None]:
    return X if isinstance(X, Filled) else (X, None)


@dataclass(frozen=True)
class Gaps:
    """What gives masses back as their input came.

    Attributes
    ----------
    unknown
        The share of each row that its holes leave unknown, or None if there is no hole.
    counts
        The rows of each block that the method was given, if it was not given all.
    spiked
        Whether any row may be ``OUTLYING``.
    """

    index: RowIndex
    cube: Cube | None
    unknown: Blocks | None = None
    counts: tuple[int, ...] | None = None
    spiked: bool = False

    def kept(self, rows: Blocks) -> Blocks:
        """Of blocks that match the input's, the rows that the method is given."""
        if self.unknown is None or self.counts is None:
            return rows
        present = self.unknown.map(partial(np.greater, NOTHING))
        return replace(rows.where(present), known_lengths=self.counts)

    def rows_given(self) -> Blocks:
        """The input's row number of each row that the method is given."""
        return self.kept(cast(Blocks, self.unknown).positions().map(np.asarray, width=1))

    def kept_values(self, values: Any, name: str) -> Any:
        """The same for labels or weights as given, which may be anything in the other rows."""
        if values is None or self.unknown is None or self.counts is None:
            return values
        if isinstance(values, Masses):
            rows = rows_of(values).paired_with(self.unknown, self.index, name)
            return wrapped(Masses, rows.select(self.kept))
        column = self.kept(read_column(values, self.unknown, self.index, name))
        return column.result(column.take(range(1)).compute().dtype)

    def blanked(self, rows: Blocks, value: float) -> Blocks:
        """With this value in the rows that had none."""
        return rows if self.unknown is None else rows.map(partial(_blanked, value), self.unknown)

    def spaced(self, rows: Blocks, value: float) -> Blocks:
        """From the rows that the method was given, all the input's, with this value in the rest."""
        if self.unknown is None or self.counts is None:
            return rows
        spread = self.unknown.map(_spread, rows.align(self.counts), width=rows.width)
        return self.blanked(spread, value)

    def scored(self, scores: Blocks) -> Blocks:
        """Of scores that are lower for stranger rows: NaN with no value, and −∞ with a spike."""
        return scores if self.unknown is None else scores.map(_scored, self.unknown)

    def restored(self, rows: MassRows, *, clusters: bool = False) -> MassRows:
        """A row that was left out gets the label −1. Among ``clusters``, some are outliers."""
        if (unknown := self.unknown) is None:
            return replace(rows, cube=self.cube)
        if self.counts is not None:
            blocks = rows.blocks().measured().align(self.counts)
            source = unknown.map(_spaced, blocks, width=rows.width)
            rows = replace(rows, sources=(source,), index=self.index, decode=as_given)
        else:
            unknown = unknown.align(rows.sources[0].known_lengths)
        label, given = partial(_labelled, BestElement(rows.focal)), rows
        rows = rows.then(label, unknown, labelled=True, decided=rows.decided)
        rates = unknown.map(partial(np.minimum, 1))
        rows = combination.discounted(rows, rates, decided=rows.decided)
        # Ω of a single cluster would call a row with no value sure.
        least = NOTHING if rows.focal.n_elements == 1 else OUTLYING
        if clusters and (self.spiked or least == NOTHING):
            focal = rows.focal.including(())
            step = partial(_on_empty_set, focal.find(()), len(focal), least)
            rows = rows.then(step, unknown, focal=focal, decided=rows.decided)
        if isinstance(given.decode, GivesLabels):
            decode = _Restored(rows.decode, given.decode.labels, len(given.sources))
            rows = replace(rows, decode=decode)
        return replace(rows, cube=self.cube, hold=None, incomplete=True)


@dataclass(frozen=True)
class _Restored:
    """Keeps a method's shortcut to its labels, which takes the first ``n_sources``."""

    decode: Callable[..., MassBlock]
    directly: Callable[..., Array]
    n_sources: int

    def __call__(self, *blocks: Any) -> MassBlock:
        return self.decode(*blocks)

    def labels(self, *blocks: Any) -> Array:
        left_out = blocks[self.n_sources] >= NOTHING
        return np.where(left_out, -1, self.directly(*blocks[: self.n_sources]))


def completed_to_fit(
    table: Table, cube: Cube | None, ignore: bool | Completion
) -> tuple[Table, Gaps, Completion | None]:
    """Takes a measured table, in one pass and a sample.

    Unless ``ignore``, holes stay as they are. It may be the completion to use.
    """
    counts, n_holes, n_values, sums = zip(*table.values.map(_census).gather(), strict=True)
    require_some_value(sum(counts))
    gaps, completion = Gaps(table.index, cube), None if isinstance(ignore, bool) else ignore
    if sum(counts) < table.values.n_rows:
        empty = for_many_passes(table.values.map(_emptiness, width=1))
        gaps = Gaps(table.index, cube, empty, counts)
    values = gaps.kept(table.values)
    if ignore is True:
        n_values = add(n_values)
        require_values(table, n_values == 0)
        sample = draw_sample(values, None, SAMPLE_ROWS, seed=0).values.astype(float)
        sample[np.isinf(sample)] = np.nan  # which the method refuses
        unseen = np.isnan(sample).all(axis=0)
        sample[0, unseen] = np.nan_to_num(add(sums) / n_values, posinf=0, neginf=0)[unseen]
        completion = Completion.of(sample)
    if completion is not None and sum(n_holes):
        both = for_many_passes(table.values.map(partial(_filled, completion)))
        gaps = replace(gaps, unknown=both.field(1))
        values = gaps.kept(both.field(0, width=table.n_columns))
    return _given_to_method(table, values, gaps), gaps, completion


def filled_to_fit(table: Table, cube: Cube | None, unknown: Blocks) -> tuple[Table, Gaps]:
    """The same for a measured table whose holes are filled already, in one pass."""
    counts, totals, lengths = zip(*unknown.map(_unknown_census).gather(), strict=True)
    require_some_value(sum(counts))
    if not sum(totals):
        return table, Gaps(table.index, cube)
    unknown = replace(unknown, known_lengths=lengths).align(table.values.lengths)
    if counts == lengths:
        return table, Gaps(table.index, cube, unknown)
    if lengths != unknown.lengths:
        counts = tuple(unknown.map(_unknown_census).field(0).gather())
    gaps = Gaps(table.index, cube, unknown, counts)
    return _given_to_method(table, gaps.kept(table.values), gaps), gaps


def _given_to_method(table: Table, values: Blocks, gaps: Gaps) -> Table:
    if gaps.counts is None:
        return replace(table, values=values)
    return table.of_other_rows(for_many_passes(values))


def require_some_value(n_rows_with_values: float) -> None:
    if not n_rows_with_values:
        raise ValueError("X has no value at all: every one is missing.")


def completed(table: Table, cube: Cube | None, completion: Completion | None) -> tuple[Table, Gaps]:
    """For new objects, with nothing computed that is lazy. Rows with no value get any."""
    both = for_many_passes(table.values.map(partial(_filled, completion)))
    values = both.field(0, width=table.n_columns)
    return replace(table, values=values), Gaps(table.index, cube, both.field(1))


def screened(table: Table, screen: Screen, unknown: Blocks | None) -> tuple[Table, Blocks]:
    """The table with stand-ins for the rows that are left out, and what is unknown of each row."""
    marks = for_many_passes(table.values.map(partial(_marks, screen), width=1))
    if unknown is not None:
        marks = marks.map(np.maximum, unknown.align(marks.known_lengths))
    return replace(table, values=table.values.map(screen.with_stand_ins)), marks


def _marks(screen: Screen, block: Any) -> Array:
    return np.select([screen.empty(block), screen.spiked(block).any(axis=1)], [NOTHING, OUTLYING])


def _on_empty_set(
    empty: int, n_sets: int, least: float, block: MassBlock, unknown: Array
) -> MassBlock:
    """Put all the mass of the rows that are at ``least`` so unknown on ∅."""
    block, rows = block.widened(n_sets) if block.sets is None else block, unknown >= least
    mass, sets = np.where(rows[:, None], 0, block.mass), block.sets
    mass[rows, empty if sets is None else 0] = 1
    sets = None if sets is None else np.where(rows[:, None], np.int32(empty), sets)
    verdicts = None if block.verdicts is None else np.where(rows, empty, block.verdicts)
    return MassBlock(mass, sets, block.labels, verdicts)


def _unknown_census(unknown: Array) -> tuple[int, float, int]:
    return int(np.count_nonzero(unknown < NOTHING)), float(unknown.sum()), len(unknown)


def _census(block: Array) -> tuple[int, int, Array, Array]:
    """The rows with a value, the holes in those, and each column's number and sum of values."""
    if not has_holes(block):
        return len(block), 0, np.full(block.shape[1], len(block)), block.sum(axis=0, dtype=float)
    known = ~np.isnan(block)
    count = int(known.any(axis=1).sum())
    sums = block.sum(axis=0, dtype=float, where=known)
    return count, count * block.shape[1] - int(known.sum()), known.sum(axis=0), sums


def _emptiness(block: Array) -> Array:
    return np.where(np.isnan(block).all(axis=1), NOTHING, 0)


def _filled(completion: Completion | None, block: Array) -> tuple[Array, Array]:
    if not has_holes(block):
        return block, np.zeros(len(block))
    if np.isinf(block).any():  # for the method to refuse, as the cause
        return np.where(np.isnan(block), 0, block), np.zeros(len(block))
    empty = _emptiness(block)
    block = frozen(np.where(empty[:, None] > 0, 1, block), block.dtype)
    values, unknown = (block, empty) if completion is None else completion.filled(block)
    return values, np.maximum(unknown, empty)


def _spread(unknown: Array, part: Array) -> Array:
    """Put zeros in for each row that was left out."""
    whole = np.zeros((len(unknown), *part.shape[1:]), part.dtype)
    whole[unknown < NOTHING] = part
    return whole


def _spaced(unknown: Array, block: MassBlock) -> MassBlock:
    """Put a mass function in for each row that was left out. Which one does not matter."""
    mass = _spread(unknown, block.mass)
    mass[unknown >= NOTHING, 0] = 1
    others = block.sets, block.labels, block.verdicts
    return MassBlock(mass, *(None if own is None else _spread(unknown, own) for own in others))


def _scored(scores: Array, unknown: Array) -> Array:
    return np.select([unknown == OUTLYING, unknown == NOTHING], [-np.inf, np.nan], scores)


def _blanked(value: float, block: Array, unknown: Array) -> Array:
    return np.where(unknown >= NOTHING, block.dtype.type(value), block.T).T


def _labelled(best: BestElement, block: MassBlock, unknown: Array) -> MassBlock:
    return replace(block, labels=np.where(unknown >= NOTHING, -1, reports.labels(best, block)))
