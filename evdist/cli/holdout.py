"""The rows that ``evdist train --error`` keeps out of the fit, to calibrate on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from evdist.blocks import Blocks, block_rows, cut, some_rows
from evdist.blocks.core import constants
from evdist.calibration.driver import MOST_OBJECTS
from evdist.cli.inputs import Input
from evdist.compiled.jit import Array

# By default this share of the labelled rows is held back, as is usual for a test set.
SHARE = 0.2
# But no more than these, which tell an error of 0.05 to within 0.001.
MOST_ROWS = 50_000


class Rows(NamedTuple):
    """Some of INPUT, without its kept columns, and their labels."""

    source: Input
    labels: Blocks


def n_held_back(n_labelled: int, share: float | None) -> int:
    count = int(share * n_labelled) if share else min(int(SHARE * n_labelled), MOST_ROWS)
    return min(count, MOST_OBJECTS)


def split(source: Input, labels: Blocks, count: int, seed: int) -> tuple[Rows, Rows]:
    """The rows to train on, and ``count`` labelled ones to check.

    Which these are follows from the seed and their order among the labelled rows alone.
    """
    counts = labels.map(pd.notna).map(np.count_nonzero).gather()
    starts, chosen = np.cumsum([0, *counts]), some_rows(sum(counts), count, seed)
    bounds = np.searchsorted(chosen, starts)
    own = [chosen[low:high] - at for low, high, at in zip(bounds, bounds[1:], starts, strict=False)]
    held, lengths = labels.map(_marks, constants(own)), np.diff(bounds)
    others = _where(source, labels, held.map(np.logical_not), source.values.lengths - lengths)
    return others, _where(source, labels, held, lengths)


def _marks(labels: Array, among_labelled: Array) -> Array:
    found = np.zeros(len(labels), bool)
    found[np.flatnonzero(pd.notna(labels))[among_labelled]] = True
    return found


def _where(source: Input, labels: Blocks, marks: Blocks, counts: Array) -> Rows:
    lengths = cut(int(counts.sum()), block_rows(source.values.width))
    values, labels = (
        replace(own.where(marks), known_lengths=tuple(counts.tolist())).align(lengths)
        for own in (source.values, labels)
    )
    return Rows(source._replace(values=values), labels)
