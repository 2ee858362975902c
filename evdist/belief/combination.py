"""Dempster's rule and its relatives."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from evdist.belief import kernels
from evdist.belief.focal_sets import FocalSets
from evdist.belief.frames import require_same
from evdist.belief.reports import best_sets
from evdist.belief.rows import MassBlock, MassRows
from evdist.blocks import Blocks
from evdist.compiled.jit import Array, frozen
from evdist.intake import read_column

# With more pairs of sets than this, it is worth a look at which of them hold any mass.
FEW_PAIRS = 2**16
MOST_PAIRS = 2**22


def conjoin(first: MassRows, second: MassRows) -> MassRows:
    """The unnormalised combination. Its first focal set is ∅."""
    require_same(first.frame, second.frame)
    if _is_single(first) and not _is_single(second):
        first, second = second, first
    focal, table = _intersections(first, second)
    entries = None
    if first.entries is not None or second.entries is not None:
        entries = min(first.width * second.width + 1, len(focal))
    step = partial(_conjoin, table=table, n_sets=len(focal), entries=entries or 0)
    changes = {"focal": focal, "entries": entries, "labelled": False}
    if _is_single(second):
        return first.then(partial(step, other=second.blocks().compute()), **changes)
    second.require_objects_of(first, "The second operand", "the first")
    if second.lazy and not first.lazy:
        second = second.measured()
        first = first.aligned(second.sources[0], "The first operand")
    else:
        first = first.measured()
        second = second.aligned(first.sources[0], "The second operand")
    return first.then(first.beside(second, step), *second.sources, **changes)


def normalize(rows: MassRows) -> MassRows:
    return rows.then(partial(_normalize, keep=rows.focal.sizes > 0))


def discount(rows: MassRows, rate: Any) -> MassRows:
    if np.ndim(rate) == 0:
        return discounted(rows, _checked_rate(rate))
    rows = rows.measured()
    return discounted(rows, read_column(rate, rows.sources[0], rows.index, "rate"))


def discounted(rows: MassRows, rate: Array | Blocks, *, decided: bool = False) -> MassRows:
    """At one rate, or at those of matching blocks. ``decided`` rows keep their verdicts."""
    everything = range(rows.focal.n_elements)
    focal = rows.focal.including(everything)
    step = partial(
        _discount_decided if decided else _discount, whole=focal.find(everything), n_sets=len(focal)
    )
    entries = None if rows.entries is None else rows.entries + 1
    if isinstance(rate, Blocks):
        return rows.then(step, rate, focal=focal, entries=entries, decided=decided)
    return rows.then(partial(step, rate=rate), focal=focal, entries=entries, decided=decided)


def _is_single(rows: MassRows) -> bool:
    return sum(rows.sources[0].known_lengths or ()) == 1


def _intersections(first: MassRows, second: MassRows) -> tuple[FocalSets, tuple[Array, ...]]:
    """The sets in which those of the two meet, and the table that ``conjunctions`` reads."""
    many = len(first.focal) * len(second.focal) > FEW_PAIRS
    left, right = (_in_use(rows) if many else rows.focal for rows in (first, second))
    meets = left.overlaps(right)
    if meets.nnz > MOST_PAIRS:
        raise ValueError(
            f"{meets.nnz:,} pairs of focal sets meet, and the limit is {MOST_PAIRS:,}. Combine "
            "mass functions with fewer focal sets."
        )
    lefts, rights = list(map(frozenset, left.sets)), list(map(frozenset, right.sets))
    common = [lefts[a] & rights[b] for a, b in zip(*meets.tocoo().coords, strict=True)]
    distinct = {frozenset[int](), *common}
    ordered = sorted(distinct, key=lambda members: (len(members), sorted(members)))
    positions = {members: position for position, members in enumerate(ordered)}
    table = (meets.indptr, meets.indices, np.array([positions[members] for members in common]))
    return FocalSets.of(ordered, left.n_elements), table


def _in_use(rows: MassRows) -> FocalSets:
    """The focal sets with the massless ones emptied, where finding them starts no lazy work."""
    if rows.lazy:
        return rows.focal
    used = rows.reduce(partial(_totals, n_sets=len(rows.focal))) > 0
    sets = (members if kept else () for members, kept in zip(rows.focal.sets, used, strict=True))
    return FocalSets.of(sets, rows.focal.n_elements)


def _totals(block: MassBlock, n_sets: int) -> Array:
    return block.matrix(n_sets).sum(axis=0)


def _conjoin(
    block: MassBlock, other: MassBlock, table: tuple[Array, ...], n_sets: int, entries: int
) -> MassBlock:
    starts, partners, outcomes = (frozen(part, np.int64) for part in table)
    entries = min(entries, block.mass.shape[1] * other.mass.shape[1] + 1)
    mass, sets = kernels.conjunctions(
        *block.arrays, *other.arrays, starts, partners, outcomes, n_sets, entries
    )
    return MassBlock(mass.copy(), sets.copy()) if entries else MassBlock(mass)


def _normalize(block: MassBlock, keep: Array) -> MassBlock:
    # Summing what is left is exact where 1 − m(∅) would round to zero.
    mass = block.mass * block.of_sets(keep)
    left = mass.sum(axis=1, keepdims=True)
    if not left.all():
        raise ValueError(
            "Total conflict: a mass function has all its mass on the empty set, so it cannot be "
            "normalised. Discount the sources first, or keep the conflict with normalize=False."
        )
    return MassBlock(mass / left, block.sets, block.labels)


def _checked_rate(rate: Any) -> Array:
    rate = np.asarray(rate, float)
    wrong = ~((rate >= 0) & (rate <= 1))
    if wrong.any():
        raise ValueError(f"rate must lie between 0 and 1; got {rate[wrong].flat[0]}.")
    return rate


def _discount_decided(block: MassBlock, rate: Any, *, whole: int, n_sets: int) -> MassBlock:
    """A verdict stands unless the discount leaves most mass on the whole frame."""
    found = _discount(block, rate, whole=whole, n_sets=n_sets)
    vague = (best_sets(found) == whole) & (rate > 0)
    return replace(found, verdicts=np.where(vague, whole, best_sets(block)))


def _discount(block: MassBlock, rate: Any, *, whole: int, n_sets: int) -> MassBlock:
    rate = _checked_rate(rate)
    kept = MassBlock(block.mass * (1 - rate[..., None]), block.sets, block.labels)
    if block.sets is None:
        kept = kept.widened(n_sets)
        kept.mass[:, whole] += rate
        return kept
    on_whole = block.sets == whole
    mass = np.column_stack([kept.mass * ~on_whole, (kept.mass * on_whole).sum(axis=1) + rate])
    return MassBlock(mass, np.column_stack([block.sets, np.full(len(block), whole)]), block.labels)
