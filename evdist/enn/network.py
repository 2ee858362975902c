"""A network's parameters, as the user, the kernels and the optimiser see them."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from evdist.compiled.jit import Array, frozen
from evdist.enn import kernels

LARGEST_ALPHA = 0.99
# What one unit of the optimiser's coordinates is worth: of a starting width 1 / √γ, of α's logit,
# of log γ and of a membership's root. With these the loss curves about alike in all four.
POSITION_UNIT, ALPHA_UNIT, GAMMA_UNIT, MEMBERSHIP_UNIT = 0.5, 3.0, 0.5, 0.7
# Logarithms stop here, which keeps every parameter within the range of float32.
LARGEST_LOG = 25.0


class Network(NamedTuple):
    """The parameters of p prototypes, in the data's units."""

    prototypes: Array  # (p, d)
    alpha: Array  # (p,)
    gamma: Array  # (p,)
    memberships: Array  # (p, c)

    def operands(self, dtype: np.dtype[Any]) -> kernels.KernelNetwork:
        # Rounding matters most at the narrowest prototype, and clipping at the widest.
        origin = self.prototypes[np.argmax(self.gamma)].astype(dtype)
        inverse_scale = dtype.type(np.sqrt(self.gamma.min()))
        return kernels.KernelNetwork(
            frozen(np.append(origin, np.zeros(-len(origin) % 4)), dtype),
            inverse_scale,
            frozen((self.prototypes - origin) * inverse_scale, dtype),
            frozen(self.gamma / float(inverse_scale) ** 2 / np.log(2), dtype),
            frozen(-np.log2(self.alpha), dtype),
            frozen(self.memberships, dtype),
        )

    def penalty(self, mu: float) -> tuple[float, int, Array]:
        """μ Σ α, the gradient's column of log α, and the penalty's derivatives there."""
        return mu * self.alpha.sum(), self.prototypes.shape[1], mu * self.alpha

    def masses(self, block: Array) -> Array:
        """The n × (c + 1) masses of the classes and of Ω."""
        in_range = np.abs(np.log10(self.gamma)).max() < 60 and np.abs(self.prototypes).max() < 1e37
        dtype = block.dtype if in_range else np.dtype(np.float64)
        mass = kernels.masses(frozen(block, dtype), self.operands(dtype))
        # Far from the prototypes, float32 rounds away what little still tells the classes apart.
        if dtype == np.float32 and (far := mass[:, -1] > 0.999).any():
            mass[far] = self.masses(block[far].astype(np.float64))
        return mass

    def nearest_classes(self, block: Array) -> Array:
        """The main class of each object's nearest prototype."""
        origin = np.median(self.prototypes, axis=0)
        unit = np.abs(self.prototypes - origin).max() or 1.0
        with np.errstate(over="ignore"):
            rows = np.clip((block - origin) / unit, -1e100, 1e100)
        # The object's own length is left out of the squares, which it would drown.
        centers = (self.prototypes - origin) / unit
        nearest = (np.square(centers).sum(axis=1) - 2 * rows @ centers.T).argmin(axis=1)
        return self.memberships.argmax(axis=1)[nearest]


class Chart(NamedTuple):
    """Coordinates around a starting network, in which no constraint can be broken.

    Memberships are squares over their sum, which reach 0 sooner than a softmax does. γ stays above
    ``least_gamma``: a prototype with γ = 0 would claim to know all of space.
    """

    start: Network
    least_gamma: float

    def network_at(self, point: Array) -> Network:
        """The network at a flat point; zeros give the start."""
        shifts, logits, logs, roots = self._natural(point)
        return Network(
            self.start.prototypes + shifts / np.sqrt(self.start.gamma)[:, None],
            LARGEST_ALPHA * expit(logits),
            self.least_gamma + (self.start.gamma - self.least_gamma) * np.exp(logs),
            roots**2 / (roots**2).sum(axis=1, keepdims=True),
        )

    def gradient_at(self, point: Array, network: Network, gradient: Array) -> Array:
        """Apply the chain rule to a gradient as ``kernels.gradient_sums`` gives it."""
        by_position, by_alpha, by_gamma, by_membership = self._split(gradient)
        roots = self._natural(point)[3]
        mean = (by_membership * network.memberships).sum(axis=1, keepdims=True)
        by_root = (by_membership - mean) * 2 * roots / (roots**2).sum(axis=1, keepdims=True)
        columns = [
            POSITION_UNIT * by_position * np.sqrt(network.gamma / self.start.gamma)[:, None],
            ALPHA_UNIT * by_alpha * (1 - network.alpha / LARGEST_ALPHA),
            GAMMA_UNIT * by_gamma * (1 - self.least_gamma / network.gamma),
            MEMBERSHIP_UNIT * by_root,
        ]
        return np.column_stack(columns).ravel()

    def zeros(self) -> Array:
        return np.zeros(sum(part.size for part in self.start))

    def _natural(self, point: Array) -> tuple[Array, Array, Array, Array]:
        shifts, logits, logs, roots = self._split(point)
        return (
            POSITION_UNIT * shifts,
            np.maximum(ALPHA_UNIT * logits + logit(self.start.alpha / LARGEST_ALPHA), -LARGEST_LOG),
            np.minimum(GAMMA_UNIT * logs, LARGEST_LOG),
            MEMBERSHIP_UNIT * roots + np.sqrt(self.start.memberships),
        )

    def _split(self, values: Array) -> tuple[Array, Array, Array, Array]:
        n_prototypes, d = self.start.prototypes.shape
        rows = values.reshape(n_prototypes, -1)
        return rows[:, :d], rows[:, d], rows[:, d + 1], rows[:, d + 2 :]
