"""The Parzen window ρ: a Gaussian, or an expert's membership function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from evdist.compiled.jit import Array
from evdist.density.parzen import BINNING_VARIANCE, convolve, gaussian_taps

GAUSSIAN_REACH = 4.0
# Cells to a standard deviation of the window, by the number of dimensions. The density needs no
# more than 1.5; where cells are cheap, more of them give finer borders and degrees.
RESOLUTION = {1: 8.0, 2: 4.0, 3: 2.0, 4: 1.5}
# A membership function may have corners, which binning rounds off.
EXPERT_RESOLUTION = {1: 32.0, 2: 8.0, 3: 3.0, 4: 1.5}
PROBES = {1: 4097, 2: 257, 3: 65, 4: 25}
FURTHEST, NEGLIGIBLE = 12.0, 1e-4

Smoother = Callable[[Array, Sequence[range]], Array]


class Window(NamedTuple):
    """A window's reach and standard deviation along each axis, in bandwidths."""

    membership: Callable[[Array], Any] | None
    reach: Array
    spread: Array
    resolution: float

    @classmethod
    def of(cls, kernel: Any, n_axes: int) -> Window:
        if not callable(kernel):
            return cls(None, np.full(n_axes, GAUSSIAN_REACH), np.ones(n_axes), RESOLUTION[n_axes])
        reach = np.full(n_axes, FURTHEST)
        for attempt in range(3):  # each look is a closer one at what the last found
            ticks = [np.linspace(-far, far, PROBES[n_axes]) for far in reach]
            offsets, values = _evaluate(kernel, ticks)
            furthest = abs(offsets[values > NEGLIGIBLE * values.max()]).max(axis=0)
            if not attempt and (furthest == FURTHEST).any():
                raise ValueError(
                    f"kernel must fall to 0 within {FURTHEST:g} bandwidths on every side. Its "
                    "argument holds signed offsets, so a triangle is np.maximum(1 - abs(u), 0)."
                )
            reach = np.minimum(reach, furthest + 2 * reach / (PROBES[n_axes] - 1))
        centred = offsets - np.average(offsets, axis=0, weights=values)
        spread = np.sqrt(np.average(centred**2, axis=0, weights=values))
        if not spread.all():
            raise ValueError("kernel must be positive on more than a point or a line.")
        return cls(kernel, reach, spread, EXPERT_RESOLUTION[n_axes])

    def smoother(self, widths: Array, reaches: Sequence[int]) -> Smoother:
        """A function of binned weights and the wanted cells, for bandwidths counted in cells."""
        variances = (self.spread * widths) ** 2
        if self.membership is None:
            taps = list(map(gaussian_taps, variances - BINNING_VARIANCE, reaches))
            return partial(convolve, taps)
        narrowed = widths * np.sqrt(np.maximum(1 - BINNING_VARIANCE / variances, 0.01))
        ticks = [np.arange(-r, r + 1) / width for r, width in zip(reaches, narrowed, strict=True)]
        values = _evaluate(self.membership, ticks)[1]
        return partial(_by_fourier, (values / values.sum()).reshape([*map(len, ticks)]))


def _evaluate(membership: Callable[[Array], Any], ticks: list[Array]) -> tuple[Array, Array]:
    offsets = np.stack(np.meshgrid(*ticks, indexing="ij"), axis=-1).reshape(-1, len(ticks))
    values = np.asarray(membership(offsets.copy()), float)
    if values.shape not in (offsets.shape, offsets.shape[:1]):
        raise ValueError(
            f"kernel must return one value for each of its {offsets.shape} offsets, or for each "
            f"row of them; got shape {values.shape}."
        )
    if not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0):
        raise ValueError("kernel must return finite values that are not negative, and not all 0.")
    return offsets, values.prod(axis=1) if values.ndim == 2 else values


def _by_fourier(stencil: Array, counts: Array, wanted: Sequence[range]) -> Array:
    from scipy.signal import fftconvolve  # slow to import

    full = fftconvolve(counts, stencil)
    # Rounding noise would otherwise make peaks all over the empty ground.
    full[full < 1e-11 * full.max()] = 0
    middle = [side // 2 for side in stencil.shape]
    return full[tuple(slice(r.start + m, r.stop + m) for r, m in zip(wanted, middle, strict=True))]
