"""Belief functions as dicts from frozensets to masses, straight from the definitions."""

from collections import defaultdict
from itertools import combinations

import dask.array as da
import numpy as np
import pytest
from hypothesis import strategies as st

from evdist import CredalPartition
from evdist.belief.rows import MassBlock, MassRows
from evdist.blocks.core import Blocks
from tests.helpers import chunkings

EMPTY = frozenset()


def subsets(c):
    return [frozenset(s) for size in range(c + 1) for s in combinations(range(c), size)]


def belief(m, subset):
    return sum(mass for s, mass in m.items() if s and s <= subset)


def plausibility(m, subset):
    return sum(mass for s, mass in m.items() if s & subset)


def contour(m, c):
    return [plausibility(m, {k}) for k in range(c)]


def normalized(m, c):
    left = sum(mass for s, mass in m.items() if s)
    return {s: mass / left for s, mass in m.items() if s} if left else {frozenset(range(c)): 1}


def pignistic(m, c):
    return [sum(v / len(s) for s, v in normalized(m, c).items() if k in s) for k in range(c)]


def conjoined(first, second):
    result = defaultdict(float)
    for a, x in first.items():
        for b, y in second.items():
            result[a & b] += x * y
    return result


def as_dicts(masses):
    sets = [frozenset(np.flatnonzero(row).tolist()) for row in masses.focal_sets]
    rows = np.asarray(masses.mass)
    return [{s: v for s, v in zip(sets, row, strict=True) if v} for row in rows]


def assert_same(masses, expected):
    for found, wanted in zip(as_dicts(masses), expected, strict=True):
        keys = {*found, *wanted}
        assert {k: found.get(k, 0) for k in keys} == pytest.approx(
            {k: wanted.get(k, 0) for k in keys}, abs=1e-12
        )


def by_entries(masses):
    """The same masses in the other storage, with shuffled entries and some padding."""
    n, f = masses.mass.shape
    sets = np.random.default_rng(0).permuted(np.tile(np.arange(f), (n, 1)), axis=1)
    block = MassBlock(np.take_along_axis(masses.mass, sets, 1), sets).widened(f + 2)
    rows = masses._rows
    source = Blocks.from_ranges(lambda a, b: block[a:b], [n], width=f + 2, lazy=False)
    return type(masses)._of(MassRows((source,), rows.focal, rows.frame, rows.index, entries=f + 2))


@st.composite
def partitions(draw, c=None, n=None):
    """Random masses, dense, by entries or lazy, and the dicts that they stand for."""
    c, n = c or draw(st.integers(1, 4)), n or draw(st.integers(1, 5))
    sets = draw(st.lists(st.sampled_from(subsets(c)), min_size=1, max_size=8, unique=True))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    mass = rng.random((n, len(sets))) * (rng.random((n, len(sets))) < 0.7)
    mass[~mass.any(axis=1), 0] = 1
    mass /= mass.sum(axis=1, keepdims=True)
    dicts = [{s: v for s, v in zip(sets, row, strict=True) if v} for row in mass]
    storage = draw(st.sampled_from(["dense", "entries", "lazy"]))
    if storage == "lazy":
        mass = da.from_array(mass, chunks=(draw(chunkings(n)), -1))
    masses = CredalPartition(mass, sets, frame=c)
    return by_entries(masses) if storage == "entries" else masses, dicts


@st.composite
def two_partitions(draw):
    c, n = draw(st.integers(1, 4)), draw(st.integers(1, 5))
    return draw(partitions(c, n)), draw(partitions(c, draw(st.sampled_from([1, n]))))
