"""The masses behind a softmax, from its weights of evidence (Denœux 2019).

Class k has a weight w⁺ for it, which puts 1 − exp(−w⁺) on {k}, and a weight w⁻ against it, which
does the same on the other classes. With a = exp(−w⁻) and z = w⁺ − w⁻, Dempster's rule gives

    m(A) ∝ Π_{k ∈ A} a_k · Π_{k ∉ A} (1 − a_k),  plus exp(z_k) − a_k if A = {k},

and pl({k}) ∝ exp(z_k), the softmax. The z sum to 0 here, so the largest exp(z) is at least 1.
Every term is divided by that one: none then overflows, and those that underflow do not matter.
"""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from evdist.belief.focal_sets import FocalSets
from evdist.belief.frames import Frame
from evdist.belief.rows import MassBlock, MassRows
from evdist.blocks import Blocks, RowIndex
from evdist.compiled.jit import Array

# Up to this many classes, every set has its own mass: 4,095 of them.
EXACT_CLASSES = 12

# Gives a block's z and w⁻, both (n, c), and the (n,) share of each mass that goes to Ω instead.
Weigh = Callable[[Array], tuple[Array, ...]]


def mass_rows(
    weigh: Weigh, values: Blocks, frame: Frame, index: RowIndex, *, softmax: bool
) -> MassRows:
    """The masses of these objects, or with ``softmax`` just their probabilities, as masses."""
    if (c := len(frame)) > EXACT_CLASSES or softmax:
        focal = FocalSets.singletons(c, whole=True)
        decode = partial(_decode, probabilities if softmax else joined_masses, weigh)
        return MassRows((values,), focal, frame, index, decode, labelled=True)
    # The weights are what is kept, and the many masses are made a slice at a time.
    source = values.map(partial(_packed, weigh), width=2 * c + 1)
    decode = partial(_decode, exact_masses, _unpacked)
    return MassRows((source,), _subsets(c), frame, index, decode, None, True, Blocks.in_memory)


def exact_masses(net: Array, against: Array) -> Array:
    """In proportion to the masses of all sets but ∅, counted in binary. ``net`` is z."""
    (n, c), top = net.shape, net.max(axis=1, keepdims=True)
    inside, outside = np.exp(-against), -np.expm1(-against)
    mass = np.empty((n, 2**c))
    mass[:, :1] = np.exp(-top)
    for k in range(c):
        np.multiply(mass[:, : 2**k], inside[:, [k]], out=mass[:, 2**k : 2 ** (k + 1)])
        mass[:, : 2**k] *= outside[:, [k]]
    mass[:, 2 ** np.arange(c)] += _supported(net, against, top)
    return mass[:, 1:]


def joined_masses(net: Array, against: Array) -> Array:
    """The same on the singletons and Ω alone, with the plausibilities in the same proportions.

    Ω gets the least pl({k}) − bel({k}), which is that of the class with most evidence against it.
    Each singleton gets the rest of its plausibility. With two classes that is exact.
    """
    mass, outside = probabilities(net, against), 1 - np.exp(-against)
    worst = np.arange(len(net)), against.argmax(axis=1)
    outside[worst] = 1
    mass[:, -1] = np.exp(-against[worst] - net.max(axis=1)) * (1 - outside.prod(axis=1))
    mass[:, :-1] -= mass[:, -1:]
    return np.maximum(mass, 0, out=mass)


def probabilities(net: Array, against: Array) -> Array:
    """In proportion to the softmax, and a last column of zeros for Ω."""
    mass = np.zeros((len(net), net.shape[1] + 1))
    np.exp(net - net.max(axis=1, keepdims=True), out=mass[:, :-1])
    return mass


def ignorance_and_conflict(net: Array, against: Array) -> Array:
    """The columns log m(Ω) and −log(1 − κ), which stay finite where m(Ω) or 1 − κ rounds to 0."""
    top, weight = net.max(axis=1, keepdims=True), against.sum(axis=1, dtype=float)  # = Σ w⁺
    products = (1 - (1 - np.exp(-against)).prod(axis=1)) * np.exp(-top[:, 0])
    log_total = top[:, 0] + np.log(_supported(net, against, top).sum(axis=1) + products)
    return np.column_stack([-weight - log_total, np.maximum(weight - log_total, 0)])


def _supported(net: Array, against: Array, top: Array) -> Array:
    """(exp(z) − a) / exp(top)."""
    return np.exp(net - top) * -np.expm1(-np.maximum(net + against, 0))


def _decode(form: Callable[..., Array], weigh: Weigh, block: Array) -> MassBlock:
    net, against, rate = weigh(block)
    mass = form(net, against)
    mass *= ((1 - rate) / mass.sum(axis=1))[:, None]
    mass[:, -1] += rate
    return MassBlock(mass, None, net.argmax(axis=1))


def _packed(weigh: Weigh, block: Array) -> Array:
    return np.column_stack(weigh(block))


def _unpacked(block: Array) -> tuple[Array, ...]:
    return *np.hsplit(block[:, :-1], 2), block[:, -1]


@lru_cache
def _subsets(n_classes: int) -> FocalSets:
    return FocalSets.of(FocalSets.power_set(n_classes).sets[1:], n_classes)
