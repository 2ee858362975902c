"""Which peaks of a density are more than sampling noise."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from evdist.compiled.jit import Array, frozen, kernel
from evdist.density.peaks import Peaks

# Standard errors that a peak needs before allowing for the number of its rivals.
BASE_ERRORS = 2.0
# √d is noisier where there are only an object or two, so this much of an object is added to d.
STEADYING = 0.25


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
    """

    unit: float
    single: float
    ripple: float

    @classmethod
    def of(cls, n_effective: float, spreads: Array, steps: Array) -> Noise:
        """For a Gaussian window with these standard deviations, on cells with these sides."""
        unit = 1 / (n_effective * np.prod(2 * np.sqrt(np.pi) * spreads))
        ripple = np.exp(np.sort((steps / spreads) ** 2 / 8)[1:].sum())
        return cls(float(unit), float(unit * 2 ** (len(spreads) / 2)), float(ripple))

    def significance(self, peaks: Peaks) -> Array:
        """Each peak's rise above its saddle, as a multiple of what noise could give.

        The rise is counted in standard errors of √d. The highest of k noisy peaks stands about
        √(2 ln k) of them above the rest by chance, so a saddle must be that much deeper when there
        are k peaks on its two sides. A long ridge is thus not cut at its deepest chance dip, while
        two small blobs are still told apart.
        """
        top, bottom = (
            np.sqrt((level + STEADYING * self.single) / self.unit)
            for level in (peaks.heights, peaks.saddles)
        )
        falling = np.argsort(-peaks.saddles, kind="stable")
        needed = BASE_ERRORS + np.sqrt(2 * np.log(_rivals(frozen(peaks.parents), falling)))
        return 2 * (top - bottom) / needed * (peaks.heights > self.ripple * peaks.saddles)


def significant(significance: Array) -> Array:
    """The peaks that make clusters. The highest always does."""
    return np.union1d([0], np.flatnonzero(significance >= 1))


@kernel
def _rivals(parents: Array, falling: Array) -> Array:
    held, rivals = np.ones(len(parents)), np.ones(len(parents))
    for peak in falling:
        if parents[peak] != peak:
            held[parents[peak]] += held[peak]
            rivals[peak] = held[parents[peak]]
    for peak in falling:
        if parents[peak] == peak:
            rivals[peak] = max(held[peak], 2)
    return rivals
