"""The automatic scale: a d₀ that separates the clusters, and a gain that keeps objects in them."""

from typing import NamedTuple

import numpy as np

from evdist.belief import FocalSets, MassBlock, MassRows
from evdist.compiled.jit import Array
from evdist.evclus.sharing import Sharing

MANY_OUTLIERS = 0.1
# The share of outliers that a gain aims at, and its limit: these times the factor that would leave
# the median object no mass on ∅. An object with under an eighth of the median's mass in clusters
# then stays an outlier, however many such there are. Given focal sets keep closer to the fit.
AUTOMATIC_LIFT, MILD_LIFT = (0.01, 4.0), (0.05, 2.0)


class Scale(NamedTuple):
    """The d₀ of δ, the gain by which the fitted masses are ``lifted``, and what pairs then get."""

    d0: float
    gain: float = 1.0
    sharing: Sharing | None = None

    def fitted_to(self, mass: Array, focal: FocalSets, *, lifts: bool, shares: bool) -> "Scale":
        """With the gain and the pairs that these masses of some objects call for."""
        sharing = Sharing.seen_in(mass) if shares and focal.n_elements > 1 else None
        if not lifts:
            return Scale(self.d0, sharing=sharing)
        seen = sharing(MassBlock(mass)).mass if sharing else mass
        gain = choose_gain(seen, focal, *(AUTOMATIC_LIFT if shares else MILD_LIFT))
        return Scale(self.d0, gain, sharing)

    def returned(self, mass: Array, focal: FocalSets) -> tuple[MassBlock, FocalSets]:
        """What the user gets of fitted masses, and on which sets."""
        block = MassBlock(lifted(mass, focal, self.gain))
        return (self.sharing(block), self.sharing.focal) if self.sharing else (block, focal)

    def of_rows(self, lifted_rows: MassRows) -> MassRows:
        if not (sharing := self.sharing):
            return lifted_rows
        return lifted_rows.then(sharing, focal=sharing.focal, entries=sharing.n_clusters + 3)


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


def choose_gain(mass: Array, focal: FocalSets, few: float, most_lift: float) -> float:
    """1, unless many objects are outliers: then the least gain that leaves few, within a limit.

    In high dimension even the objects of one cluster are far apart, and only mass on ∅ explains
    that. A larger d₀ would blur the clusters. Moving mass from ∅ to all other sets in proportion
    does not.
    """
    if outlier_share(mass, focal) <= MANY_OUTLIERS:
        return 1.0
    inside = np.delete(mass, focal.find(()), axis=1)
    held = inside.sum(axis=1)
    # With a lift t, an object is an outlier while t · largest < 1 − t · held.
    enough = np.quantile(held + inside.max(axis=1), few)
    typical = np.median(held)
    return float(min(max(enough, typical / most_lift), 1.0) ** -2) if typical > 0 else 1.0


def lifted(mass: Array, focal: FocalSets, gain: float) -> Array:
    """Multiply the masses of non-empty sets by √gain, as far as the mass of ∅ can pay for it."""
    if gain == 1:
        return mass
    held = mass @ (focal.sizes > 0)
    result = mass / np.maximum(held, gain**-0.5)[:, None]
    result[:, focal.find(())] = np.maximum(1 - held * gain**0.5, 0)
    return result
