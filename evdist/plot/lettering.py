"""Names written over a picture, such that none covers another."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.text import Annotation
from matplotlib.transforms import Bbox

from evdist.blocks import weighted_quantile
from evdist.compiled.jit import Array
from evdist.plot import style

# About as many short names as axes of the default size have room for.
MOST_NAMES = 30
# Where a name is tried, in its own heights above its place. Further off, it would mislead.
SHIFTS = 0, 0.5, -0.5
# The room around a name, in points: about the width of its halo.
GAP = 2.0
# This share of a ring or an arc is a piece short enough to be straight.
NEAR_SHARE = 0.1


def write_names(ax: Axes, names: Sequence[str], places: Array, most: int = MOST_NAMES) -> None:
    """Write the first names that are in view. Any that would cover an earlier one is hidden."""
    look: dict[str, Any] = {"ha": "center", "va": "center", "in_layout": False, **style.halo(ax)}
    look |= {"weight": "bold"} if len(names) <= len(style.PALETTE) else {"fontsize": "x-small"}
    seen = [
        (name, tuple(place))
        for name, place in zip(names, places, strict=True)
        if (abs(ax.transLimits.transform(place) - 0.5) <= 0.5).all()
    ]
    texts = [ax.annotate(*own, (0, 0), textcoords="offset points", **look) for own in seen[:most]]
    ax.add_artist(_Arranger(texts))


def name_groups(
    ax: Axes, frame: Sequence[Any], points: Array, labels: Array, weights: Array
) -> None:
    """Write the names of the largest clusters or classes on their members; −1 has none."""
    largest = largest_groups(labels, weights, MOST_NAMES)
    places = [_place_among(points[own], weights[own]) for own in labels == largest[:, None]]
    write_names(ax, [style.short(frame[k]) for k in largest], np.array(places))


def largest_groups(labels: Array, weights: Array, count: int) -> Array:
    sizes = np.bincount(labels + 1, weights)[1:]
    return np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), count)]


def median_of(points: Array, weights: Array) -> list[float]:
    return [weighted_quantile(along, weights, 0.5) for along in points.T]


def _place_among(points: Array, weights: Array) -> list[float]:
    """The median of a ring or an arc lies off it, so take that of the members next to there."""
    spans = np.ptp(points, axis=0)
    scaled = (points - points[0]) / np.where(spans > 0, spans, 1)
    nearest = scaled[np.square(scaled - median_of(scaled, weights)).sum(axis=1).argmin()]
    near = np.argsort(np.square(scaled - nearest).sum(axis=1))[: int(NEAR_SHARE * len(points)) + 1]
    return median_of(points[near], weights[near])


class _Arranger(Artist):
    """Moves and hides names just before they are drawn, since only then are their sizes known."""

    def __init__(self, texts: Sequence[Annotation]) -> None:
        super().__init__()
        self._texts = texts
        self.set_in_layout(False)

    def draw(self, renderer: Any) -> None:
        view, point = self.get_clip_box(), renderer.points_to_pixels(1)
        taken: list[Bbox] = []
        for text in self._texts:
            if view is None or text.axes is None:  # the user has removed it
                continue
            text.set(visible=True, position=(0, 0))
            box = text.get_window_extent(renderer).padded(GAP * point)
            inward = np.subtract(view.min, box.min).clip(0) - np.subtract(box.max, view.max).clip(0)
            moves = (inward + np.array([0, shift * box.height]) for shift in SHIFTS)
            move = next(
                (own for own in moves if not box.translated(*own).count_overlaps(taken)), None
            )
            text.set_visible(move is not None)
            if move is not None:
                text.set_position(tuple(move / point))
                taken.append(box.translated(*move))
