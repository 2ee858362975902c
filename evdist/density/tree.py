"""The merge tree of a grid, built chunk by chunk."""

import math
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dask.task_spec import List, Task, TaskRef

from evdist.blocks.grid import Grid, constants
from evdist.compiled.jit import Array
from evdist.density.basins import Saddles, climb, directions, find_saddles, find_saddles_across
from evdist.density.peaks import Peaks, join_peaks
from evdist.records import Stored, storable, stored


@storable("density.PeakTree")
class PeakTree(NamedTuple):
    """The tree behind ``MergeTree`` and ``DensityClustering``."""

    grid: Grid
    peaks: Peaks
    # The tree's peak for each basin that ``climb`` finds, and where each chunk's basins start.
    numbers: Array
    starts: Array
    floor: float

    def peak_tables(self) -> list[Array]:
        return np.split(self.numbers, self.starts[1:])


@storable("density.MergeTree")
class MergeTree(Stored):
    """The peaks of a grid, and the levels at which their components join.

    ``merge_tree`` returns one, and a fitted ``DensityClustering`` has one as ``tree_``.
    """

    _stored = stored(tree="_tree")

    def __init__(self, _tree: PeakTree) -> None:
        self._tree = _tree

    def __repr__(self) -> str:
        count, shape = len(self._tree.peaks.heights), self._tree.grid.shape
        return f"MergeTree: {count:,} peaks on a grid of shape {shape}"

    def to_frame(self) -> pd.DataFrame:
        """A row for each peak, from the highest down.

        A peak of some ``height``, at a ``cell``, has a component to itself down to its ``saddle``,
        where it joins that of its ``parent``. The parent is −1 if only empty cells lie between.
        """
        peaks = self._tree.peaks
        alone = peaks.parents == np.arange(len(peaks.parents))
        columns = {
            "height": peaks.heights,
            "saddle": peaks.saddles,
            "parent": np.where(alone, -1, peaks.parents),
            "cell": list(map(tuple, peaks.cells.tolist())),
        }
        return pd.DataFrame(columns).rename_axis("peak")

    def n_components(self, threshold: float) -> int:
        """How many components the cells at or above a threshold form. The grid is not read."""
        level = self._level(threshold)
        return 1 if level <= self._tree.floor else len(self._tree.peaks.summits(level))

    def components(self, threshold: float) -> Any:
        """Label the cells at or above a threshold by their component, and the others 0.

        Components count from 1, in the order of their highest peaks. The result is an int32 array
        of the grid's shape, which is a Dask array unless the grid is in memory.
        """
        level, grid, peaks = self._level(threshold), self._tree.grid, self._tree.peaks
        if level <= self._tree.floor:
            return replace(grid.only(np.arange(0)), dtype="int32").to_array() + np.int32(1)
        owners, links = peaks.flood(peaks.summits(level))
        labels = np.where(links >= level, owners + 1, 0).astype(np.int32)
        tables = [np.append(labels[numbers], np.int32(0)) for numbers in self._tree.peak_tables()]
        kept = np.flatnonzero([table.any() for table in tables])
        grid, tables = grid.only(kept), [tables[k] for k in kept]
        cells = grid.boxes().map(partial(_label, level, self._tree.floor), constants(tables))
        return replace(grid, cells=cells, dtype="int32").to_array()

    def _level(self, threshold: float) -> float:
        if not isinstance(threshold, Real) or not math.isfinite(threshold):
            raise ValueError(f"threshold must be a finite number; got {threshold!r}.")
        # Rounded as numpy rounds it in ``grid >= threshold``.
        return float(np.result_type(self._tree.grid.dtype, threshold, 0.0).type(threshold))


def merge_tree(grid: Any) -> MergeTree:
    """Find the connected components of a grid at every threshold, in one pass over its chunks.

    Cells that touch at a face, an edge or a corner are connected. NaN is below every threshold.

    Parameters
    ----------
    grid : numpy, Dask or zarr array of 1 to 4 dimensions
        It is read again by ``components``, and must not change meanwhile. Zeros cost almost
        nothing, unless some value is negative or NaN.

    Examples
    --------
    >>> tree = merge_tree(np.array([0, 3, 1, 2, 0, 0, 5]))
    >>> tree.components(1)
    array([0, 2, 2, 2, 0, 0, 1], dtype=int32)
    >>> tree.components(2)
    array([0, 2, 0, 3, 0, 0, 1], dtype=int32)
    """
    return MergeTree(build_tree(Grid.read(grid)))


def peak_tree(tree: MergeTree) -> PeakTree:
    """How the rest of evdist reads a merge tree."""
    return tree._tree  # noqa: SLF001


class _Survey(NamedTuple):
    """What a chunk adds to the tree. ``faces[axis][side]`` holds that face's values and basins."""

    heights: Array
    cells: Array
    saddles: Saddles
    faces: list[list[tuple[Array, Array]]]


def build_tree(grid: Grid, floor: float = 0.0) -> PeakTree:
    """Survey each chunk, link it to the chunks after it, and join the peaks in this process."""
    surveys = grid.boxes().map(partial(_survey, floor))
    graph, keys = surveys.as_graph("survey")
    numbers = {place: k for k, place in enumerate(map(tuple, grid.places.tolist()))}
    steps = directions(len(grid.shape))
    tasks = []
    for key, place in zip(keys, grid.places, strict=True):
        around = [(step, numbers.get(tuple(place + step))) for step in steps[len(steps) // 2 :]]
        ahead = [(step, k) for step, k in around if k is not None]
        others = List(*(TaskRef(keys[k]) for _, k in ahead))
        tasks.append(Task(None, partial(_link, ahead), TaskRef(key), others))
    found = replace(surveys, tasks=tuple(tasks), graph=graph).gather()
    if any(result is None for result in found):
        return build_tree(grid, -np.inf)

    starts = np.cumsum([0, *(len(survey.heights) for survey, _ in found)])
    pairs, levels, cells = [], [], []
    for own, ((survey, links), region) in enumerate(zip(found, grid.regions, strict=True)):
        cells.append(survey.cells + [part.start for part in region])
        for other, saddles in [(own, survey.saddles), *links]:
            beyond = starts[other] - len(survey.heights)
            inside = saddles.pairs < len(survey.heights)
            pairs.append(saddles.pairs + np.where(inside, starts[own], beyond))
            levels.append(saddles.levels)
    heights = np.concatenate([survey.heights for survey, _ in found])
    saddles = Saddles(np.concatenate(pairs), np.concatenate(levels))
    peaks, joined = join_peaks(heights, np.concatenate(cells), saddles, floor)
    # One chunk is kept even of a grid of zeros.
    kept = np.flatnonzero(np.diff(starts)) if len(heights) else np.arange(1)
    return PeakTree(grid.only(kept), peaks, joined, starts[kept], floor)


def _survey(floor: float, box: Array) -> _Survey | None:
    """None if zeros were taken for the lowest ground, and this chunk has something lower."""
    if floor == 0 and not box.min() >= 0:
        return None
    if floor == 0 and not box.max() > 0:
        nothing = Saddles(np.empty((0, 2), np.int64), np.empty(0))
        return _Survey(np.empty(0), np.empty((0, box.ndim), np.int64), nothing, [])
    climbed = climb(box, floor)
    values, basins = climbed.inside()
    faces = [
        [(values[cells].copy(), basins[cells].copy()) for cells in _ends(axis)]
        for axis in range(box.ndim)
    ]
    return _Survey(*climbed.summits(), find_saddles(climbed.values, climbed.basins), faces)


def _ends(axis: int) -> list[tuple[slice, ...]]:
    return [(slice(None),) * axis + (end,) for end in (slice(1), slice(-1, None))]


def _link(
    ahead: list[tuple[Array, int]], own: _Survey | None, others: list[_Survey | None]
) -> tuple[_Survey, list[tuple[int, Saddles]]] | None:
    """A survey, and its saddles with each chunk ahead, whose peaks are numbered after its own."""
    if own is None:
        return None
    links = []
    for (step, number), other in zip(ahead, others, strict=True):
        if own.faces and other is not None and other.faces:
            near, (values, basins) = _sheet(own, step), _sheet(other, -step)
            if near[1].max() >= 0 and basins.max() >= 0:
                basins = np.where(basins < 0, basins, basins + len(own.heights))
                links.append((number, find_saddles_across(near, (values, basins))))
    return own._replace(faces=[]), links


def _sheet(survey: _Survey, step: Array) -> tuple[Array, Array]:
    """The face, edge or corner that a chunk turns to its neighbour at a step."""
    axis = int(np.flatnonzero(step)[0])
    values, basins = survey.faces[axis][int(step[axis] > 0)]
    cells = tuple({-1: slice(1), 0: slice(None), 1: slice(-1, None)}[way] for way in step)
    return values[cells], basins[cells]


def _label(level: float, floor: float, box: Array, table: Array) -> Array:
    above = box >= np.float64(level)
    labels = np.unique(table[table > 0])
    if len(labels) == 1:
        return (above * labels[0]).ravel()
    # Ground below the threshold is climbed as well, so that basins keep their numbers.
    return (table[climb(box, floor).inside()[1]] * above).ravel()
