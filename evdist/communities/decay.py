"""How the weight of a neighbour in EK-NNclus falls with its distance."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from evdist.blocks import Blocks, draw_sample
from evdist.compiled.jit import Array
from evdist.records import storable

# A neighbour's mass α stays within these distances of 0 and of 1, so duplicates weigh finitely.
LEAST_MASS, LEAST_DOUBT = 1e-6, 1e-12
# The quantile Q is taken from a sample of about this many distances: 16 MiB.
QUANTILE_VALUES = 2**21


@storable("eknn.Decay")
class Decay(NamedTuple):
    """A neighbour at distance d gives the mass exp(−(d / reach)^power): Q is reach^power."""

    reach: float
    power: float

    @classmethod
    def at_quantile(cls, distances: Blocks, quantile: float, power: float, seed: int) -> Decay:
        """The decay whose Q is this quantile of d^power, in a sample of the ``distances``."""
        size = max(QUANTILE_VALUES // distances.width, 1)
        sample = draw_sample(distances, None, size, seed).values.ravel().astype(np.float64)
        unit = sample.max()
        if not unit:
            return cls(1.0, power)
        powers = (sample / unit) ** power
        # Among enough duplicates the quantile is 0, which says nothing of the other distances.
        level = np.quantile(powers, quantile) or np.quantile(powers[powers > 0], quantile)
        return cls(float(unit * level ** (1 / power)), power)

    def weights(self, distances: Array) -> Array:
        """The weight −log(1 − α) of a neighbour at each distance, where α is the mass it gives."""
        values = np.divide(distances, self.reach, dtype=np.float64)
        with np.errstate(over="ignore"):
            values **= self.power
        np.clip(values, LEAST_DOUBT, -np.log(LEAST_MASS), out=values)
        return -np.log(-np.expm1(-values))
