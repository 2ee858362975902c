"""A softmax layer's weights of evidence (Denœux 2019).

With slopes B and intercepts b that are centred across the classes, column j of J, whose mean is μ,
gives class k the weight w_jk = B_jk (x_j − μ_j) + (b_k + Σ_l B_lk μ_l) / J.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from evdist.belief.weights import EXACT_CLASSES
from evdist.compiled.jit import Array, frozen, kernel
from evdist.compiled.packs import PACK_BYTES, WIDE_PACKS, lanes, load_wide, minimum, splat, store

# A column's weights stop here, so that their sums stay finite in float32.
LARGEST_WEIGHT = 1e30
# Each fitted row is within one half range of the middle of every column. Mass stays where it is up
# to this many, as a root mean square, which leaves room for the tails that a small fit has missed.
REACH = 2.0


class Layer(NamedTuple):
    """As the kernel reads it, with the classes in panels that are one wide pack across."""

    mean: Array
    scales: Array  # each column's largest slope
    panels: Array  # (n_panels, J + 1, width): the slopes over that, then the share of the intercept
    n_classes: int

    @classmethod
    def of(cls, coef: Array, intercept: Array, mean: Array, dtype: Any) -> Layer:
        """Many classes are computed in float32 if the model and the objects both are."""
        (c, d), dtype = coef.shape, np.result_type(coef, dtype)
        dtype = dtype if c > EXACT_CLASSES else np.dtype(float)
        slopes = coef - coef.mean(axis=0, dtype=float)
        shares = (intercept - intercept.mean() + slopes @ mean) / d
        scales, width = np.abs(slopes).max(axis=0), WIDE_PACKS * PACK_BYTES // dtype.itemsize
        terms = np.column_stack([slopes / np.where(scales > 0, scales, 1), shares])
        panels = np.pad(terms, [(0, -c % width), (0, 0)]).reshape(-1, width, d + 1)
        return cls(mean, scales, frozen(panels.transpose(0, 2, 1), dtype), c)

    def evidence(self, block: Array) -> tuple[Array, ...]:
        """Each class's net weight of evidence, and the weight against it."""
        rows = np.zeros((len(block) + -len(block) % 4, block.shape[1]), self.panels.dtype)
        with np.errstate(over="ignore"):
            scaled = (block - self.mean) * self.scales
        np.clip(scaled, -LARGEST_WEIGHT, LARGEST_WEIGHT, out=rows[: len(block)])
        return tuple(_sums(rows, self.panels)[:, : len(block), : self.n_classes])


@kernel
def _sums(rows: Array, panels: Array) -> Array:
    """Σ w and Σ max(−w, 0) over the columns, for four rows and one panel at a time."""
    (n, d), width, flat = rows.shape, WIDE_PACKS * lanes(rows), panels.ravel()
    stride = len(panels) * width
    out = np.empty(2 * n * stride, rows.dtype)
    for panel in range(len(panels)):
        start = panel * (d + 1) * width
        share = load_wide(flat, start + d * width)
        for row in range(0, n, 4):
            x0, x1, x2, x3 = rows[row], rows[row + 1], rows[row + 2], rows[row + 3]
            z0 = z1 = z2 = z3 = a0 = a1 = a2 = a3 = splat(share, 0)
            for j in range(d):
                slope = load_wide(flat, start + j * width)
                w0, w1 = slope * x0[j] + share, slope * x1[j] + share
                w2, w3 = slope * x2[j] + share, slope * x3[j] + share
                z0, z1, z2, z3 = z0 + w0, z1 + w1, z2 + w2, z3 + w3
                a0, a1 = a0 - minimum(w0, 0), a1 - minimum(w1, 0)
                a2, a3 = a2 - minimum(w2, 0), a3 - minimum(w3, 0)
            for part, (net, against) in enumerate(((z0, a0), (z1, a1), (z2, a2), (z3, a3))):
                store(out, (row + part) * stride + panel * width, net)
                store(out, (n + row + part) * stride + panel * width, against)
    return out.reshape(2, n, stride)


def discount_rates(block: Array, ranges: tuple[Array, Array]) -> Array:
    """The share of each object's mass that goes to Ω, since it lies far outside these ranges."""
    (low, high), varies = ranges, ranges[1] > ranges[0]
    # A column that has not varied shows no unit of its own, and takes the widest.
    units = np.where(varies, high - low, (high - low).max() or np.inf) / 2
    with np.errstate(over="ignore"):
        offsets = (block - (low + high) / 2) / units
        squares = np.einsum("ij,ij->i", offsets, offsets) / max(varies.sum(), 1)
    return 1 - np.square(REACH**2 / np.maximum(squares, REACH**2))
