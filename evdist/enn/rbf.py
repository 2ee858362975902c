"""The RBF network: a softmax layer on the features φ = exp(−γ d²) of some prototypes.

Prototype i gives class k the weight of evidence v_ik φ_i. The layer has no intercept, so all the
weights vanish far from the prototypes, and the mass is then on Ω.
"""

from typing import Any, NamedTuple

import numpy as np

from evdist.centers import squared_distances
from evdist.compiled.jit import Array
from evdist.enn import kernels
from evdist.enn.network import Chart, Network

# What one unit of the optimiser's coordinates is worth of a weight, and the weight that a prototype
# starts with for its own class. A larger unit or a weaker start was less accurate on text.
WEIGHT_UNIT, FIRST_WEIGHT = 4.0, 8.0
# Far away, an object's features are scaled together so that the largest stays above exp(−this).
# They then still tell the classes apart, and are far too small to move any mass.
FARTHEST = 200


class RbfNetwork(NamedTuple):
    prototypes: Array  # (p, d)
    gamma: Array  # (p,)
    weights: Array  # (p, c), with rows that sum to 0

    def operands(self, dtype: np.dtype[Any]) -> kernels.KernelNetwork:
        like = Network(self.prototypes, np.ones(len(self.gamma)), self.gamma, self.weights)
        return like.operands(dtype)._replace(rbf=True)

    def penalty(self, mu: float) -> tuple[float, slice, Array]:
        """μ Σ v², the gradient's columns of the weights, and the penalty's derivatives there."""
        columns = slice(-self.weights.shape[1], None)
        return mu * np.square(self.weights).sum(), columns, 2 * mu * self.weights

    def evidence(self, block: Array) -> tuple[Array, Array]:
        """Each class's net weight of evidence, and the weight against it."""
        origin, scale = self.prototypes[np.argmax(self.gamma)], np.sqrt(self.gamma.min())
        with np.errstate(over="ignore"):
            rows = np.clip((block - origin) * scale, -kernels.REACH, kernels.REACH)
        squares = squared_distances(rows, (self.prototypes - origin) * scale)
        squares *= self.gamma / self.gamma.min()
        least = squares.min(axis=1, keepdims=True)
        features = np.exp(least - squares - np.minimum(least, FARTHEST))
        return features @ self.weights, features @ np.maximum(-self.weights, 0)


class RbfChart(Chart):
    """The same coordinates, with weights in place of the memberships. Those of α do nothing."""

    def network_at(self, point: Array) -> Any:
        prototypes, _, gamma, _ = super().network_at(point)
        weights = FIRST_WEIGHT * self.start.memberships + WEIGHT_UNIT * self._split(point)[3]
        return RbfNetwork(prototypes, gamma, weights - weights.mean(axis=1, keepdims=True))

    def gradient_at(self, point: Array, network: Any, gradient: Array) -> Array:
        """Centring needs no chain rule, as the derivatives by a row of weights sum to 0 too."""
        found = super().gradient_at(point, super().network_at(point), gradient)
        _, by_alpha, _, by_weight = self._split(found)
        by_alpha[:], by_weight[:] = 0, WEIGHT_UNIT * self._split(gradient)[3]
        return found
