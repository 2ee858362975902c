"""How objects' statuses look: their colours, and their entries in a legend."""

from typing import Any

import numpy as np
from matplotlib.patches import Patch

from evdist.belief.reports import AMBIGUOUS, OUTLIER, SURE
from evdist.compiled.jit import Array
from evdist.plot import style


def colors_of(codes: Array, hues: Array | None = None) -> Array:
    """RGBA for ``raster.codes_of``. ``hues`` are the clusters' own positions in the palette."""
    labels, statuses = np.divmod(codes - 3, 3)
    colors = style.colors(labels if hues is None else hues[labels])
    colors[labels < 0] = style.GREY
    colors[statuses == AMBIGUOUS] = style.greyed(colors[statuses == AMBIGUOUS])
    colors[statuses == OUTLIER] = style.ink()
    return colors


def status_keys(totals: Array, ambiguous: str, outlier: str) -> list[style.Key]:
    """Each status's share of ``totals``, with these markers."""
    shares = [style.percent(share) for share in totals.sum(axis=0) / totals.sum()]
    grey: Any = tuple(style.greyed(style.GREY))
    return [
        (style.several_colors(), f"sure {shares[SURE]}"),
        (style.marker(ambiguous, grey, markersize=5), f"ambiguous {shares[AMBIGUOUS]}"),
        (style.marker(outlier, style.ink()), f"outliers {shares[OUTLIER]}"),
    ]


def background_keys(totals: Array) -> list[style.Key]:
    return [(Patch(color=style.GREY), "background")] * bool(totals[0, SURE])


def hidden_keys(count: int) -> list[style.Key]:
    return [(Patch(visible=False), f"{count:,} out of view:\nsee limits=")] * bool(count)
