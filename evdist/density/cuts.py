"""From a merge tree to clusters: thresholds, labels, degrees and masses.

An object is a row of (its density, 1 + the peak of its basin), which is all that any cut needs.
Tables by peak start with an entry for the objects that are off the density.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evdist.belief import FocalSets, MassBlock
from evdist.belief.reports import best_sets
from evdist.blocks import refuse_if_huge
from evdist.compiled.jit import Array, frozen, kernel
from evdist.density.peaks import Peaks
from evdist.records import storable

# Under "auto", a hill is background if even its top has a lower degree than this.
BACKGROUND_DEGREE = 0.1
# So is any object with a lower degree than this, as is one in 400 of a normal blob in the plane.
FAINT_DEGREE = 0.01


@storable("density.Cut")
class Cut(NamedTuple):
    """Clusters of a tree.

    Attributes
    ----------
    summits, thresholds : (c,)
        Each cluster's highest peak, and the level t from which degrees on its slopes are 1.
    owners, links : (1 + m,)
        The first cluster that each peak joins (or −1), and the level at which it does.
    labels : (1 + m,)
        The label of the objects in each peak's basin, unless their density is below ``least``.
    floors : (1 + m,) or None
        If given, that density for each peak, and the objects below it are just the outliers.
    """

    summits: Array
    thresholds: Array
    owners: Array
    links: Array
    labels: Array
    least: float
    floors: Array | None = None

    @classmethod
    def at(cls, peaks: Peaks, threshold: float, summits: Array) -> Cut:
        """The components of {x : d(x) ≥ t} that have these summits."""
        if not len(summits):
            raise ValueError(
                f"The threshold {threshold:.3g} leaves no cluster: the highest density is "
                f"{peaks.heights[0]:.3g}. Use a lower one, or 'auto'."
            )
        owners, links = _flood(peaks, summits)
        labels = np.where(links >= threshold, owners, -1)
        return cls(summits, np.full(len(summits), threshold), owners, links, labels, threshold)

    @classmethod
    def around(cls, peaks: Peaks, summits: Array) -> Cut:
        """A cluster for each of these peaks, halfway between its top and its highest pass."""
        owners, links = _flood(peaks, summits)
        passes = np.zeros(len(summits))
        pairs, levels = _borders(peaks, owners)
        np.maximum.at(passes, pairs, levels[:, None])
        thresholds = _halfway(passes, peaks.heights[summits])
        labels = np.where(links >= BACKGROUND_DEGREE * thresholds[owners], owners, -1)
        floors = np.where(labels < 0, BACKGROUND_DEGREE, FAINT_DEGREE) * thresholds[owners]
        return cls(summits, thresholds, owners, links, labels, 0.0, floors)

    def label(self, located: Array) -> Array:
        peaks = located[:, 1].astype(int)
        least = self.least if self.floors is None else self.floors[peaks]
        return np.where(located[:, 0] >= least, self.labels[peaks], -1)

    def grade(self, located: Array) -> tuple[Array, Array]:
        """Each object's most plausible cluster (or −1), and its degree there: min(1, s / t)."""
        peaks = located[:, 1].astype(int)
        owners, levels = self.owners[peaks], np.minimum(located[:, 0], self.links[peaks])
        return owners, np.minimum(levels / self.thresholds[owners], 1)


def count_by_peak(n_entries: int, level: float, located: Array) -> Array:
    return np.bincount(located[located[:, 0] >= level, 1].astype(int), minlength=n_entries)


def without_small(cut: Cut, cut_of: Callable[[Array], Cut], counts: Array, least: int) -> Cut:
    """Give up the smallest clusters first, since their objects may make others large enough."""
    while True:
        sizes = np.bincount(cut.labels + 1, counts, len(cut.summits) + 1)[1:]
        if not (n_small := np.count_nonzero(sizes < least)):
            return cut
        if len(sizes) == 1:
            raise ValueError(
                f"min_cluster_size={least} leaves no cluster: the largest has {sizes[0]:.0f}."
            )
        cut = cut_of(np.delete(cut.summits, np.argsort(sizes, kind="stable")[: -(-n_small // 4)]))


def robust_threshold(peaks: Peaks) -> float:
    """The middle of the widest range of levels in which no component is born or joins another."""
    levels = np.unique(np.concatenate([[0], peaks.heights, peaks.saddles]))
    widest = np.diff(np.sqrt(levels)).argmax()
    return float(_halfway(levels[widest], levels[widest + 1]))


class Hierarchy(NamedTuple):
    """The sets of clusters that are one component at some level, after ∅ and the singletons.

    Set k becomes part of set ``ups[k]`` at ``levels[k]``, which is 0 if it never does.
    """

    ups: Array
    levels: Array
    entries: int

    @classmethod
    def of(cls, peaks: Peaks, cut: Cut) -> tuple[Hierarchy, FocalSets]:
        pairs, levels = _borders(peaks, cut.owners)
        c = len(cut.summits)
        ups, joins = np.zeros(1 + c + len(pairs), np.int64), np.zeros(1 + c + len(pairs))
        sets = [np.arange(0), *np.arange(c)[:, None]]
        tops, depths, n_members = np.arange(1, c + 1), np.ones(c, int), c
        for pair, level in zip(pairs, levels, strict=True):
            below = tops[pair]
            members = np.sort(np.concatenate([sets[k] for k in below]), kind="stable")
            ups[below], joins[below], tops[members] = len(sets), level, len(sets)
            depths[members] += 1
            sets.append(members)
            n_members += len(members)
            refuse_if_huge(64 * n_members, f"The hierarchy of {c} clusters", "Raise the bandwidth.")
        focal = FocalSets(np.cumsum([0, *map(len, sets)]), np.concatenate(sets), c)
        return cls(ups, joins, 1 + int(depths.max())), focal


def masses(cut: Cut, hierarchy: Hierarchy, located: Array) -> MassBlock:
    """The consonant masses whose plausibilities are the degrees, or with floors in their ratios."""
    owners, degrees = cut.grade(located)
    thresholds, ups, levels = map(frozen, (cut.thresholds, hierarchy.ups, hierarchy.levels))
    mass, sets, used = _nest(owners, degrees, thresholds, ups, levels, hierarchy.entries)
    mass = mass[:, :used].copy()
    if cut.floors is not None:
        _rescale(mass, degrees, cut.floors[located[:, 1].astype(int)] / cut.thresholds[owners])
    block = MassBlock(mass, sets[:, :used].copy(), cut.label(located))
    # From its threshold up, a cluster is apart from all others, however shallow the pass between.
    core = (degrees == 1) & (block.labels == owners)
    return replace(block, verdicts=np.where(core, owners + 1, best_sets(block)))


def _halfway(low: Array, high: Array) -> Array:
    """Levels are compared by √d, whose noise is the same at every level."""
    return ((np.sqrt(low) + np.sqrt(high)) / 2) ** 2


def _flood(peaks: Peaks, summits: Array) -> tuple[Array, Array]:
    owners, links = peaks.flood(summits)
    return np.append(-1, owners), np.append(0, links)


def _borders(peaks: Peaks, owners: Array) -> tuple[Array, Array]:
    """The pairs of clusters that join, and the levels, from the highest down."""
    pairs = owners[1 + peaks.pairs]
    between = pairs[:, 0] != pairs[:, 1]
    return pairs[between], peaks.levels[between]


@kernel
def _rescale(mass: Array, degrees: Array, floors: Array) -> None:
    """Scale the mass of ∅ so that it equals the largest other one at the floor."""
    for row in range(len(mass)):
        if degrees[row] > 0:
            top = total = 0.0
            for entry in range(1, mass.shape[1]):
                top, total = max(top, mass[row, entry]), total + mass[row, entry]
            mass[row, 0] *= top / degrees[row] * floors[row] / (1 - floors[row])
            total += mass[row, 0]
            for entry in range(mass.shape[1]):
                mass[row, entry] /= total


@kernel
def _nest(
    owners: Array, degrees: Array, thresholds: Array, ups: Array, levels: Array, entries: int
) -> tuple[Array, Array, int]:
    mass, sets = np.zeros((len(owners), entries)), np.zeros((len(owners), entries), np.int32)
    used = 1
    for row in range(len(owners)):
        degree, current, entry = degrees[row], owners[row] + 1, 1
        mass[row, 0] = 1 - degree
        while degree > 0:
            shared = levels[current] / thresholds[owners[row]]
            if shared < degree:
                mass[row, entry], sets[row, entry] = degree - shared, current
                degree, entry = shared, entry + 1
            current = ups[current]
        used = max(used, entry)
    return mass, sets, used
