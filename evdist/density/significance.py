"""Which peaks of a density are more than sampling noise."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from evdist.compiled.jit import Array, frozen, kernel
from evdist.density.adaptive import HELD
from evdist.density.peaks import Peaks

# A peak needs a + b √(2 ln k) standard errors. The lenient (a, b) keeps normal and uniform samples
# in one piece. Chance gaps in thin ridges are deeper, so the strict one applies to a peak that
# rises less than the share DWARFED of the clearest split.
LENIENT, STRICT, DWARFED = (2.0, 0.7), (0.5, 1.7), 0.5
# On a line there is no way around a dip, so saddles are as extreme as peaks, and b is raised.
ON_A_LINE = 2.4
# √d is noisier where there are only an object or two, so this much of an object is added to d.
STEADYING = 0.25
# Repeats are looked for among at least so many distinct rows. The share HEAPED of those that repeat
# most are taken for true heaps, such as a default value.
FEWEST_DISTINCT, HEAPED = 32, 0.1


class Noise(NamedTuple):
    """How uncertain a Parzen density is.

    Attributes
    ----------
    unit
        Var d(x) = unit · d(x), so the standard error of √d is √unit / 2 everywhere.
    single
        The density that one object has at its own place.
    ripple
        The ratio by which a smooth ridge can rise and fall just by running askew of the cells.
    widest
        The most that a window's volume is multiplied by, where objects are sparse.
    """

    unit: float
    single: float
    ripple: float
    widest: float

    @classmethod
    def of(cls, n_effective: float, spreads: Array, steps: Array, widening: float = 1.0) -> Noise:
        """For a Gaussian window with these standard deviations, on cells with these sides."""
        unit = 1 / (n_effective * np.prod(2 * np.sqrt(np.pi) * spreads))
        ripple = np.exp(np.sort((steps / spreads) ** 2 / 8)[1:].sum())
        single = unit * 2 ** (len(spreads) / 2)
        return cls(float(unit), float(single), float(ripple), widening ** len(spreads))

    def _steadied(self, levels: Array) -> Array:
        """√d in units of twice its standard error, which falls as windows widen."""
        counts = levels / self.unit
        volumes = HELD / np.clip(counts, HELD / self.widest, HELD)
        counts = counts + STEADYING * self.single / self.unit / volumes
        # A widened window holds a fixed number of objects, so there it is log d that is steady.
        low, middle = np.minimum(counts, HELD / self.widest), counts.clip(HELD / self.widest, HELD)
        widened = np.sqrt(HELD) / 2 * np.log(middle * self.widest / HELD)
        return np.sqrt(low * self.widest) + widened + np.sqrt(np.maximum(counts, HELD)) - HELD**0.5

    def significance(self, peaks: Peaks) -> Array:
        """Each peak's rise above its saddle, as a multiple of what noise could give.

        The rise is counted in standard errors of √d. The highest of k chance peaks stands about
        √(2 ln k) of them above the rest, so the rise that is needed grows with that, for the k
        peaks on the two sides of the saddle. Two small blobs are thus told apart at a depth at
        which a long ridge is not yet cut.
        """
        top, bottom = self._steadied(peaks.heights), self._steadied(peaks.saddles)
        rises = 2 * (top - bottom) * (peaks.heights > self.ripple * peaks.saddles)
        falling = np.argsort(-peaks.saddles, kind="stable")
        chance = np.sqrt(2 * np.log(_rivals(frozen(peaks.parents), falling, rises)))
        least = _needed(LENIENT, chance * (ON_A_LINE if peaks.cells.shape[1] == 1 else 1))
        dwarfed = np.minimum(DWARFED * rises[1:].max(initial=0), _needed(STRICT, chance))
        return rises / np.maximum(least, dwarfed)


def copies(rows: Array) -> float:
    """How many times a typical object is recorded, as after a join or a bootstrap.

    Copies are one observation. Ties that rounding makes are not copies, and are known by this:
    the next value of the finest column is taken as often as the same one.
    """
    columns = sorted(((np.unique(own), own) for own in rows.T), key=lambda pair: len(pair[0]))
    if len(columns[-1][0]) > (1 - HEAPED) * len(rows):
        return 1.0
    codes = np.zeros(len(rows), np.int64)
    for values, column in columns:
        codes = codes * len(values) + np.searchsorted(values, column)
    codes, counts = np.unique(codes, return_counts=True)
    if len(codes) < FEWEST_DISTINCT or (counts > 1).sum() < 2 * (np.diff(codes) == 1).sum():
        return 1.0
    counts = np.minimum(counts, np.quantile(counts, 1 - HEAPED))
    return float(counts @ counts / counts.sum())


def significant(significance: Array) -> Array:
    """The peaks that make clusters. The highest always does."""
    return np.union1d([0], np.flatnonzero(significance >= 1))


def _needed(rule: tuple[float, float], chance: Array) -> Array:
    return rule[0] + rule[1] * chance


@kernel
def _rivals(parents: Array, falling: Array, rises: Array) -> Array:
    """The peaks that each one's saddle joins, but for those behind saddles that are surely real."""
    held, rivals = np.ones(len(parents)), np.full(len(parents), float(max(len(parents), 2)))
    for peak in falling:
        parent = parents[peak]
        if parent != peak:
            rivals[peak] = held[parent] + held[peak]
            real = rises[peak] > STRICT[0] + STRICT[1] * np.sqrt(2 * np.log(rivals[peak]))
            held[parent] = max(held[parent], held[peak]) if real else rivals[peak]
    return rivals
