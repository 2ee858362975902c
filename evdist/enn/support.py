"""How far an object is from the training objects.

Training moves and widens the prototypes to tell the classes apart, so the distance to them says
little of where the objects were. The k-means centres that they started from do.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from evdist.blocks import weighted_quantile
from evdist.compiled.jit import Array
from evdist.records import storable

# An object is half discounted where it is farther than this share of the training objects.
INSIDE = 0.99
# The odds of the discount grow with this power of the squared distance.
STEEPNESS = 3
TILE_VALUES = 2**16


@storable("ENNClassifier.Support")
class Support(NamedTuple):
    """``reach`` is the distance to the nearest centre at which half of the mass is discounted."""

    centers: Array
    reach: float

    @classmethod
    def of(cls, centers: Array, values: Array, weights: Array) -> Support | None:
        """From the objects that the centres were fitted to. None if each has one to itself."""
        unit = float(np.ptp(centers, axis=0).max()) or 1.0
        squares = cls(centers, unit).squares(values)
        if (
            len(values) <= len(centers)
            or (far := weighted_quantile(squares, weights, INSIDE)) < 1e-12
        ):
            return None
        # An object drew its centre towards itself, which a new one does not.
        return cls(centers, unit * far**0.5 * len(values) / (len(values) - len(centers)))

    def squares(self, block: Array) -> Array:
        """The squared distances to the nearest centre, in reaches."""
        origin, found = np.median(self.centers, axis=0), np.empty(len(block))
        centers = (self.centers - origin) / self.reach
        norms, step = np.square(centers).sum(axis=1)[:, None], TILE_VALUES // len(centers) + 1
        for start in range(0, len(block), step):
            with np.errstate(over="ignore"):
                rows = np.clip((block[start : start + step] - origin) / self.reach, -1e20, 1e20)
            nearest = (-2 * centers @ rows.T + norms).min(axis=0)
            found[start : start + step] = nearest + np.einsum("ij,ij->i", rows, rows)
        return np.maximum(found, 0)

    def discounted(self, mass: Array, block: Array) -> Array:
        """Move mass to the last column, which is that of Ω. The order of the classes stays."""
        odds = self.squares(block) ** STEEPNESS
        mass /= (1 + odds)[:, None]
        mass[:, -1] += odds / (1 + odds)
        return mass
