"""The automatic scale: a d₀ that separates the clusters, and a gain that keeps objects in them."""

from typing import NamedTuple

import numpy as np

from evdist.belief import FocalSets
from evdist.compiled.jit import Array

MANY_OUTLIERS = 0.1
FEW_OUTLIERS = 0.05
# Times the factor that would leave the median object no mass on ∅. An object with under a quarter
# of the median's mass in clusters then stays an outlier, however many such there are.
MOST_LIFT = 2.0


class Scale(NamedTuple):
    """The d₀ of δ, and the gain by which the fitted masses are then ``lifted``."""

    d0: float
    gain: float = 1.0


def choose_d0(dissimilarities: Array, n_clusters: int, given: float | None) -> float:
    """About 1 / c of all pairs lie within clusters, so δ is to saturate at twice that share."""
    telling = dissimilarities[(dissimilarities > 0) & np.isfinite(dissimilarities)]
    if not len(telling):
        found = "infinite or zero" if dissimilarities.any() else "zero"
        raise ValueError(
            f"All {len(dissimilarities):,} dissimilarities that were sampled are {found}: there "
            "is nothing to tell clusters by."
        )
    if given is None:
        return float(np.quantile(telling, min(0.9, 2 / n_clusters)))
    if given > 1000 * telling.max():
        raise ValueError(
            f"d0={given:g} is so far above the dissimilarities, which reach {telling.max():g}, "
            "that all objects look alike. Give it in their units, or use 'auto'."
        )
    return given


def outlier_share(mass: Array, focal: FocalSets) -> float:
    return float(np.mean(mass.argmax(axis=1) == focal.find(())))


def choose_gain(mass: Array, focal: FocalSets) -> float:
    """1, unless many objects are outliers: then the least gain that leaves few, within a limit.

    In high dimension even the objects of one cluster are far apart, and only mass on ∅ explains
    that. A larger d₀ would blur the clusters. Moving mass from ∅ to all other sets in proportion
    does not.
    """
    if outlier_share(mass, focal) <= MANY_OUTLIERS:
        return 1.0
    inside = mass[:, focal.sizes > 0]
    held = inside.sum(axis=1)
    # With a lift t, an object is an outlier while t · largest < 1 − t · held.
    enough = np.quantile(held + inside.max(axis=1), FEW_OUTLIERS)
    typical = np.median(held)
    return float(min(max(enough, typical / MOST_LIFT), 1.0) ** -2) if typical > 0 else 1.0


def lifted(mass: Array, focal: FocalSets, gain: float) -> Array:
    """Multiply the masses of non-empty sets by √gain, as far as the mass of ∅ can pay for it."""
    if gain == 1:
        return mass
    held = mass @ (focal.sizes > 0)
    result = mass / np.maximum(held, gain**-0.5)[:, None]
    result[:, focal.find(())] = np.maximum(1 - held * gain**0.5, 0)
    return result
