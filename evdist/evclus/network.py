"""The network of NN-EVCLUS (Denœux 2021): ReLU layers, and a softmax over the focal sets.

Each loss gives its value and its gradient by the logits, which ``Layers.gradient`` takes back.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from evdist.compiled.jit import Array
from evdist.evclus.kernels import LOG2_AT_D0
from evdist.records import storable

# Inputs are cut off at this many typical deviations, so that a wild value cannot swamp a gradient.
LARGEST_INPUT = 30.0
# A share below this is lost beside 1 in float64.
NEGLIGIBLE_SHARE = 1e-16


@storable("EVCLUS.Layers")
class Layers(NamedTuple):
    """The ``sizes`` from the input to the logits, and all the ``weights`` as one vector."""

    sizes: tuple[int, ...]
    weights: Array

    @classmethod
    def random(cls, sizes: tuple[int, ...], generator: np.random.Generator) -> Layers:
        """He et al.'s (2015) start, which keeps the size of a signal from layer to layer."""
        parts = [generator.normal(0, (2 / m) ** 0.5, (m + 1) * n) for m, n in pairwise(sizes)]
        return cls(sizes, np.concatenate(parts))

    def matrices(self) -> list[Array]:
        """One for each layer, whose last row is the bias."""
        found, start = [], 0
        for m, n in pairwise(self.sizes):
            found.append(self.weights[start : (start := start + (m + 1) * n)].reshape(m + 1, n))
        return found

    def forward(self, inputs: Array) -> list[Array]:
        """What each layer is given, and last the logits."""
        *hidden, last = self.matrices()
        signals = [inputs]
        for matrix in hidden:
            signals.append(np.maximum(signals[-1] @ matrix[:-1] + matrix[-1], 0))
        return [*signals, signals[-1] @ last[:-1] + last[-1]]

    def gradient(self, signals: list[Array], slopes: Array) -> Array:
        """That by the weights, from the ``slopes`` by the logits: backpropagation."""
        parts: list[Array] = []
        for depth, matrix in reversed(list(enumerate(self.matrices()))):
            parts = [(signals[depth].T @ slopes).ravel(), slopes.sum(axis=0), *parts]
            if depth:
                slopes = slopes @ matrix[:-1].T * (signals[depth] > 0)
        return np.concatenate(parts)


@storable("EVCLUS.Inputs")
class Inputs(NamedTuple):
    """Turns rows into the network's inputs."""

    metric: str
    origin: Array
    unit: Array

    def __call__(self, rows: Array) -> Array:
        inputs = (as_metric_sees(rows, self.metric) - self.origin) / self.unit
        return inputs.clip(-LARGEST_INPUT, LARGEST_INPUT)


@storable("EVCLUS.Network")
class Network(NamedTuple):
    """A trained network. Most objects have a partner within its ``reach``, in units of d₀."""

    inputs: Inputs
    layers: Layers
    reach: float

    def masses(self, rows: Array, nearest: Array, empty: int) -> Array:
        """``nearest`` is each row's dissimilarity to its nearest partner, in units of d₀.

        A network says anything far from its data. So beyond the reach, the masses fall as the
        similarity to that partner does, and the ``empty`` set gets the rest.
        """
        with np.errstate(over="ignore"):
            kept = np.exp2(LOG2_AT_D0 * np.maximum(nearest**2 - self.reach**2, 0))
        kept[kept < NEGLIGIBLE_SHARE] = 0
        mass = softmax(self.layers.forward(self.inputs(rows))[-1]) * kept[:, None]
        mass[:, empty] += 1 - kept
        return mass


def as_metric_sees(rows: Array, metric: str) -> Array:
    """The rows without their length or their level, if the metric ignores that."""
    rows = np.asarray(rows, np.float64)
    rows = rows - rows.mean(axis=1, keepdims=True) if metric == "correlation" else rows
    by_direction = metric in ("correlation", "cosine", "jensenshannon")
    return rows / np.linalg.norm(rows, axis=1, keepdims=True) if by_direction else rows


def softmax(logits: Array) -> Array:
    """As scipy's, whose dispatch would take longer than a mini-batch's arithmetic."""
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def stress_loss(logits: Array, similarity: Array, meets: Array) -> tuple[float, Array]:
    """The mean of (κ − δ)² over all pairs of these rows, for a symmetric ``similarity`` 1 − δ."""
    mass, n_pairs = softmax(logits), len(logits) * (len(logits) - 1)
    plausibility = mass @ meets
    errors = plausibility @ mass.T - similarity
    np.fill_diagonal(errors, 0)
    by_mass = errors @ plausibility * (4 / n_pairs)
    slopes = mass * (by_mass - np.einsum("ij,ij->i", by_mass, mass)[:, None])
    return float(np.vdot(errors, errors)) / n_pairs, slopes


def hint_loss(logits: Array, allowed: Array, not_empty: Array) -> tuple[float, Array]:
    """The sum of −log of the share that the ``allowed`` sets have of each row's mass outside ∅."""
    loss, slopes = 0.0, np.zeros_like(logits)
    for sign, sets in ((1, not_empty), (-1, allowed & not_empty)):
        own = np.where(sets, logits, -np.inf)
        shares = softmax(own)
        loss += sign * float(np.sum(own.max(axis=1) - np.log(shares.max(axis=1))))
        slopes += sign * shares
    return loss, slopes
