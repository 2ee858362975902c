"""Random draws that depend on the seed and the global row number alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evdist.blocks.core import BLOCK_VALUES, FAN_IN, Blocks, join
from evdist.compiled.jit import Array, inlined, kernel


@inlined
def mix(value: Any) -> Any:
    """The SplitMix64 finaliser."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@inlined
def uniform_at(seed: int, counter: int) -> float:
    """The number in [0, 1) that a seed gives to a counter, for use inside kernels."""
    state = mix(np.uint64(seed)) + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    return np.int64(mix(state) >> np.uint64(11)) * 2.0**-53


@kernel
def uniforms(seed: int, start: int, count: int) -> Array:
    """One number in [0, 1) for each of ``count`` rows, from global row ``start`` on."""
    draws = np.empty(count)
    for row in range(count):
        draws[row] = uniform_at(seed, start + row)
    return draws


class Sample(NamedTuple):
    """Rows in their original order, with weights whose sums estimate those of all the rows."""

    values: Array
    weights: Array
    positions: Array

    @classmethod
    def of(cls, values: Array) -> Sample:
        return cls(values, np.ones(len(values)), np.arange(len(values)))


def draw_sample(
    values: Blocks,
    weights: Blocks | None,
    size: int,
    seed: int,
    rare: Callable[[Any], Array] | None = None,
) -> Sample:
    """Bring about ``size`` rows to this process, or all if there are no more. One pass.

    Rows of zero weight are left out. Half of a row's chance is in proportion to its weight, so
    that heavy rows are not missed, and half is even, so that they do not fill the sample. If any
    row is marked by ``rare``, the sample has one.
    """
    if weights is None:
        total, count = float(values.n_rows), values.n_rows
    else:
        total, count = weights.reduce(_total_and_count)
    even = 1.0 if count <= size else size / 2 / count
    draw = partial(_draw, seed=seed, even=even, per_weight=size / 2 / total, rare=rare)
    others = [] if weights is None else [weights]
    # The parts are joined only once, and those of a large sample come here as they are, so that no
    # worker holds them all.
    fan_in = FAN_IN if size * values.width <= FAN_IN * BLOCK_VALUES else max(len(values.tasks), 2)
    parts = values.reduce(draw, values.positions(), *others, merge=_chained, fan_in=fan_in)
    no_rows = tuple(field[:0] for field in parts[0])  # with which even one part is copied
    return Sample(*join([*parts, no_rows]))


def some_rows(n_rows: int, most: int, seed: int = 0) -> Array:
    """The positions of all the rows, or of exactly ``most`` drawn evenly, in order."""
    return np.sort(np.random.default_rng(seed).choice(n_rows, min(n_rows, most), replace=False))


def spaced_rows(n_rows: int, most: int) -> Array | slice:
    """An index of all the rows, or of at most ``most``: one from each stretch of equal length.

    Its place in the stretch moves on by the golden ratio. A fixed one would see only one of two
    groups whose rows alternate, such as those before and after a treatment.
    """
    if n_rows <= most:
        return slice(None)
    counts = np.arange(n_rows // (step := -(-n_rows // most)))
    return counts * step + (counts * (5**0.5 - 1) / 2 % 1 * step).astype(np.intp)


def weighted_quantile(values: Array, weights: Array, share: float) -> float:
    """The least value such that it and the smaller ones hold ``share`` of the weight."""
    order = np.argsort(values)
    held = np.cumsum(weights[order])
    # The slack keeps rounding from deciding a case such as exactly half of the weight.
    return float(values[order[np.searchsorted(held, share * held[-1] * (1 - 1e-9))]])


def _total_and_count(weights: Array) -> tuple[float, int]:
    return float(weights.sum()), int(np.count_nonzero(weights))


def _draw(
    block: Array,
    rows: pd.Index,
    weights: Array | None = None,
    *,
    seed: int,
    even: float,
    per_weight: float,
    rare: Callable[[Any], Array] | None,
) -> list[tuple[Array, Array, Array]]:
    start, shape = int(rows[0]), (len(block),)
    weight = 1.0 if weights is None else weights
    chance = np.minimum(even + per_weight * weight, 1) * (weight > 0)
    if rare and (marked := rare(block)).any():
        chance = np.where(np.arange(len(block)) == marked.argmax(), 1, chance)
    # Where all are kept nothing is drawn, so that small input waits for no compiler.
    draws = np.zeros(shape) if even == 1 else uniforms(seed, start, len(block))
    kept = np.flatnonzero(draws < chance)
    stands_for = np.broadcast_to(weight, shape)[kept] / np.broadcast_to(chance, shape)[kept]
    return [(block if len(kept) == len(block) else block[kept], stands_for, start + kept)]


def _chained(lists: Sequence[list[Any]]) -> list[Any]:
    return list(chain.from_iterable(lists))
