"""How far an object is from the training objects.

Training moves and widens the prototypes to tell the classes apart, so the distance to them says
little of where the objects were. The k-means centres that they started from do.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from evdist.blocks import by_slices, join, weighted_quantile
from evdist.centers import squared_distances
from evdist.compiled.jit import Array
from evdist.enn.network import Network
from evdist.records import storable

# An object is half discounted where it is farther than this share of the training objects.
INSIDE = 0.99
# The odds of the discount grow with this power of the squared distance.
STEEPNESS = 3
# A class whose own reach is this many times that of all the objects keeps it. A smaller difference
# is left out, since it hid new classes among the wider known ones.
WIDER = 2
TILE_VALUES = 2**16


@storable("ENNClassifier.Support")
class Support(NamedTuple):
    """At its ``reaches`` from the nearest centre, half of an object's mass is discounted."""

    centers: Array
    reaches: Array

    @classmethod
    def of(cls, start: Network, values: Array, class_weights: Array) -> Support:
        """From the objects that the centres were fitted to."""
        centers, owners = start.prototypes, start.memberships.argmax(axis=1)
        unit = float(np.ptp(centers, axis=0).max()) or 1.0
        squares = cls(centers, np.full(len(centers), unit)).squares(values)

        def reach(weights: Array, n_centers: int | np.integer) -> float:
            # An object drew its centre towards itself, which a new one does not.
            count, far = np.count_nonzero(weights), weighted_quantile(squares, weights, INSIDE)
            return unit * far**0.5 * count / max(count - n_centers, 1) * (far > 1e-12)

        # Where every object is a centre, only their spread says how far is far.
        usual = reach(class_weights.sum(axis=1), len(centers)) or unit / 2
        reaches = np.full(len(centers), usual)
        for q in np.flatnonzero(class_weights.any(axis=0)):
            if (own := reach(class_weights[:, q], np.count_nonzero(owners == q))) > WIDER * usual:
                reaches[owners == q] = own
        return cls(centers, reaches)

    def squares(self, block: Array) -> Array:
        """The least squared distance to a centre, in its reach."""
        origin, unit = np.median(self.centers, axis=0), self.reaches.min()
        centers, scales = (self.centers - origin) / unit, np.square(unit / self.reaches)[:, None]

        def least(rows: Array) -> Array:
            with np.errstate(over="ignore"):
                rows = np.clip((rows - origin) / unit, -1e20, 1e20)
            return (squared_distances(centers, rows) * scales).min(axis=0)

        return join(by_slices(least, TILE_VALUES // len(centers) + 1, block))

    def discounted(self, mass: Array, block: Array) -> Array:
        """Move mass to the last column, which is that of Ω. The order of the classes stays."""
        odds = self.squares(block) ** STEEPNESS
        mass /= (1 + odds)[:, None]
        mass[:, -1] += odds / (1 + odds)
        return mass
