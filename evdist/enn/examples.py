"""Labelled objects in blocks: their weights, a sample of them, and a network's error on them.

Training is chaotic: a change in the last bit of one gradient ends in another network. So all that
is summed over blocks here is either summed exactly or rounded far above its rounding errors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from evdist.base.fingerprint import Fingerprint, least_hashes, merge_hashes
from evdist.belief import FocalSets, MassBlock, MassRows
from evdist.blocks import BLOCK_VALUES, Blocks, add, cut, draw_sample, for_many_passes, join
from evdist.compiled.jit import Array, frozen
from evdist.enn import kernels
from evdist.enn.kernels import STRIP
from evdist.enn.network import Network
from evdist.intake import Table

# Means are summed as whole numbers of these, which float64 adds exactly up to a mean of 512.
GRAIN = 2.0**-44


@dataclass(frozen=True, eq=False, repr=False)
class Examples:
    """Objects, and the masses of their labels times their weights.

    Mass on ∅ or Ω says nothing about the class, and counts nowhere.

    Attributes
    ----------
    count
        How many objects have any weight. Their weights add up to this too.
    shares
        (c,) each class's share of the weight.
    """

    values: Blocks
    labels: Blocks
    focal: FocalSets
    dtype: np.dtype[Any]
    count: int
    shares: Array
    fingerprint: Fingerprint

    @classmethod
    def of(cls, table: Table, rows: MassRows, weights: Blocks | None) -> Examples:
        """Check, weigh and hash the objects, in one pass."""
        labels, focal = rows.blocks(), rows.focal
        if weights is not None:
            labels = labels.map(_weighted, weights)
        survey = partial(_survey, focal)
        (count, totals), hashes = table.finite().reduce(survey, labels, merge=_merge_surveys)
        if np.count_nonzero(totals) < 2:
            raise ValueError(
                "ENNClassifier needs two classes or more, but y and sample_weight give weight to "
                f"{'only one class' if count else 'no class'}."
            )
        totals = coarse(totals)
        labels = labels.map(partial(_weighted, weights=count / totals.sum()))
        values, labels = map(for_many_passes, (table.values, labels))
        shares = totals / totals.sum()
        return cls(values, labels, focal, table.dtype, count, shares, Fingerprint.of(*hashes))

    def sample(self, size: int, seed: int, n_prototypes: int) -> Examples:
        """About ``size`` objects, here in memory, whose weights stand for all.

        The objects of a rare class have the better chance, so that no class is missed.
        """
        rarity = np.divide(1, self.shares, out=np.zeros_like(self.shares), where=self.shares > 0)
        importance = partial(MassBlock.times, weights=self.focal.votes() @ rarity)
        drawn = draw_sample(self.labels, self.labels.map(importance), size, seed)
        labels = cast(MassBlock, drawn.values)
        labels = _weighted(labels, coarse(drawn.weights / importance(labels)))
        values = self.values.take(drawn.positions).compute()
        width = self.values.width + n_prototypes
        lengths = even_work(len(values), width)
        rows = replace(Blocks.from_memory(values, lengths), width=width)
        cut_labels = Blocks.from_ranges(lambda a, b: labels[a:b], lengths, width=1)
        return replace(self, values=rows, labels=cut_labels)

    def class_weights(self) -> Array:
        """The n × c weights, with that of a set shared among its classes."""
        return self.labels.compute().times(self.focal.votes())

    def error(self, network: Network) -> tuple[float, Array]:
        """The mean error, and its gradient as ``kernels.gradient_sums`` lays it out. One pass."""
        sums = partial(_sums, self.focal, network.operands(self.dtype), 1 / GRAIN / self.count)
        first = partial(_of_block, sums)
        merge = partial(_merged, sums)
        part = self.values.reduce(first, self.labels, self.values.positions(), merge=merge)
        error, gradient = add([part.sums, sums(*part.rest)])
        return error * GRAIN, gradient * GRAIN


def even_work(n_rows: int, width: int) -> tuple[int, ...]:
    """Cut rows whose work goes by ``width`` into 1, 2, 4, 8 or 16 blocks, for threads to share."""
    count = 2 ** min((n_rows * width // BLOCK_VALUES // 2).bit_length(), 4)
    return cut(n_rows, max(math.ceil(n_rows / count / STRIP), 1) * STRIP)


def coarse(values: Array) -> Array:
    """Round to 24 bits, which all but surely hides the order in which a sum was taken."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(fractions.astype(np.float32).astype(np.float64), exponents)


def _weighted(labels: MassBlock, weights: Array | float) -> MassBlock:
    return MassBlock(labels.mass * np.reshape(weights, (-1, 1)), labels.sets)


def _survey(focal: FocalSets, block: Array, labels: MassBlock) -> tuple[Any, Any]:
    """The count of the rows with any weight and each class's weight; and those rows' hashes."""
    shares = focal.votes()
    weighted = labels.times(shares.sum(axis=1)) > 0
    totals = int(weighted.sum()), labels.matrix(len(focal)).sum(axis=0) @ shares
    return totals, least_hashes(block, weighted)


def _merge_surveys(parts: Sequence[Any]) -> tuple[Any, Any]:
    totals, hashes = zip(*parts, strict=True)
    return add(totals), merge_hashes(hashes)


def _sums(
    focal: FocalSets, model: kernels.KernelNetwork, factor: float, values: Array, labels: MassBlock
) -> tuple[float, Array]:
    return kernels.gradient_sums(frozen(values), (*labels.arrays, *focal.arrays), model, factor)


class _Part(NamedTuple):
    """Sums over the strips that lie wholly within some rows, and the rows at either end.

    Strips are counted from row 0 of the data, so those that straddle blocks are the same as
    anywhere else: they are put together as the parts are merged.
    """

    sums: tuple[float, Array]
    rest: tuple[Array, MassBlock]
    start: int


def _part(sums: Callable[..., Any], values: Array, labels: MassBlock, start: int) -> _Part:
    low = min(-start % STRIP, len(values))
    high = len(values) - (len(values) - low) % STRIP
    rest = join([(values[:low], labels[:low]), (values[high:], labels[high:])])
    return _Part(sums(values[low:high], labels[low:high]), rest, start)


def _of_block(sums: Callable[..., Any], values: Array, labels: MassBlock, rows: pd.Index) -> _Part:
    return _part(sums, values, labels, int(rows[0]))


def _merged(sums: Callable[..., Any], parts: Sequence[_Part]) -> _Part:
    values, labels = join([part.rest for part in parts])
    seams = _part(sums, values, labels, parts[0].start)
    return seams._replace(sums=add([part.sums for part in (*parts, seams)]))
