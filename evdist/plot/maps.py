"""A map of a partition: its objects as one image, with the names of the largest clusters."""

import textwrap
from typing import Any

import numpy as np
import scipy.sparse
from matplotlib.axes import Axes
from scipy.ndimage import gaussian_filter, uniform_filter

from evdist.belief import MassRows, naming
from evdist.belief.display import shortened
from evdist.compiled.jit import Array
from evdist.plot import lettering, raster, statuses, style
from evdist.plot.plane import Plane, place_objects, read_map

# The size of a new figure in inches, which leaves a square map beside the legend.
FIGURE = 9.5, 8.0
# The image's longer side has as many pixels as the axes have on a screen, within these bounds. Each
# block's part of the largest image takes 10 MB.
PIXELS_AN_INCH, SIDE = 100, (200, 800)
# An object is a Gaussian dot. Its deviation is this share of the distance between objects spread
# evenly over the image, within these bounds in pixels. Chosen by eye on 1,800 to 384,000 objects.
DOT_SHARE, DOT_PIXELS = 0.16, (0.5, 2.0)
# A lone object is at least this opaque, so that it can be seen.
LEAST_OPACITY = 0.35
# Names and colours are chosen on a grid of this many cells a side: a cell is a line of text high.
GRID = 48
# So many names fit on a new figure, in lines of so many characters.
MOST_NAMES, LINE, MOST_LINES = 60, 18, 3


def map(
    partition: Any,
    coordinates: Any,
    *,
    names: Any = None,
    limits: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The objects on a map, in their clusters' colours, with the largest clusters named.

    A place is greyer the more of its objects are ambiguous, and outliers are black. The workers
    draw the image, so there may be any number of objects.

    Parameters
    ----------
    partition : CredalPartition
    coordinates : array or dataframe of shape (n, 2)
        Such as ``NeighborMap().fit_transform(X)``. Rows with NaN are left out.
    names : Series, dict or list, or False, optional
        As in ``partition.with_names``, such as ``describe(partition, table).names``. By default the
        partition's own names, or else the clusters' numbers. False writes none.
    limits : ((left, right), (bottom, top)), optional
        The view. By default it leaves out only objects that lie very far from the rest.
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from evdist import CredalPartition
    >>> pets, places = CredalPartition.from_labels([0, 0, 1]), [[0, 0], [0, 1], [5, 3]]
    >>> ax = map(pets, places, names=["cats", "dogs"], ax=Figure().subplots())
    >>> [text.get_text() for text in ax.texts]
    ['cats', 'dogs']
    """
    rows = style.partition_rows(partition, "map")
    if names is not None and not isinstance(names, bool):
        rows = naming.with_names(rows, names)
    return draw_map(*place_objects(rows, coordinates, read_map, limits), ax, names is not False)


def draw_map(rows: MassRows, plane: Plane, ax: Axes | None, named: bool = True) -> Axes:
    shape = _image_shape(ax, plane.limits)
    counts, codes, totals = raster.rasterize(rows, plane.points, plane.limits, shape)
    filled = counts > 0
    places, labels = raster.pixel_centers(filled), raster.clusters_of(codes[filled])
    cells, weights = (places * GRID).astype(np.intp), counts[filled]
    colors = statuses.colors_of(codes, _choose_hues(len(rows.frame), cells, labels, weights))

    ax = style.axes_for(ax, "", "", FIGURE)
    style.show_image(ax, _paint_dots(counts, colors), plane.limits)
    ax.set(xticks=[], yticks=[], frame_on=False, box_aspect=shape[0] / shape[1])
    ax.set_anchor("E")  # or a constrained layout leaves the legend too little room
    keys = statuses.status_keys(totals, "o", "o") + statuses.background_keys(totals)
    style.legend(ax, keys + statuses.hidden_keys(totals.sum() - counts.sum()))
    if named:
        largest = lettering.largest_groups(labels, weights, MOST_NAMES)
        members = (labels == own for own in largest)
        centers = [_place_name(places[own], cells[own], weights[own]) for own in members]
        shown = naming.shown_names(rows)
        at = raster.in_limits(np.reshape(centers, (-1, 2)), plane.limits)
        lettering.write_names(ax, [_wrap_name(shown[own]) for own in largest], at, MOST_NAMES)
    return ax


def _image_shape(ax: Axes | None, limits: Array) -> tuple[int, int]:
    """Rows and columns. Both axes have one scale, unless the map would then be a thin strip."""
    inches = min(FIGURE) if ax is None else max(ax.bbox.size) / ax.figure.dpi
    spans = np.ptp(limits, axis=1)
    width, height = np.clip(inches * PIXELS_AN_INCH, *SIDE) * (spans / spans.max()).clip(1 / 3)
    return int(height), int(width)


def _paint_dots(counts: Array, colors: Array) -> Array:
    """An RGBA image in which each object is a soft dot, and overlapping dots mix their colours."""
    deviation = np.clip(DOT_SHARE * np.sqrt(counts.size / max(counts.sum(), 1)), *DOT_PIXELS)
    layers = np.dstack([colors[..., :3] * counts[..., None], counts])
    layers = gaussian_filter(layers, deviation, mode="constant", axes=(0, 1))
    total = layers[..., 3:]
    overlap = total * 2 * np.pi * deviation**2  # which is 1 at the centre of a lone dot
    # Where dots pile up, each is fainter, so that dense and sparse places still differ.
    usual = np.median(overlap[counts > 0]) if counts.any() else 1
    strength = max(3 / usual, -np.log1p(-LEAST_OPACITY))
    mixed = layers[..., :3] / np.where(total > 0, total, 1)
    return np.dstack([mixed.clip(0, 1), -np.expm1(-strength * overlap)])


def _choose_hues(n_clusters: int, cells: Array, labels: Array, weights: Array) -> Array:
    """Each cluster's position in the palette.

    The first keep those of the other plots. Each later one, the largest first, takes the colour
    that is rarest around it, so that neighbours differ.
    """
    n_hues, own = len(style.PALETTE), labels >= 0
    hues, flat = np.arange(n_clusters) % n_hues, cells[own] @ [GRID, 1]
    held = scipy.sparse.csr_array((weights[own], (labels[own], flat)), (n_clusters, GRID**2))
    painted = np.zeros((n_hues, GRID, GRID))
    present = lettering.largest_groups(labels, weights, n_clusters)
    for cluster in present[np.argsort(present >= n_hues, kind="stable")]:
        area = np.sqrt(held[[cluster]].toarray().reshape(GRID, GRID))
        if cluster >= n_hues:
            hues[cluster] = np.einsum("hij,ij->h", painted, area).argmin()
        painted[hues[cluster]] += gaussian_filter(area, 2)
    return hues


def _place_name(places: Array, cells: Array, weights: Array) -> list[float]:
    """A cluster's median, or that of its fullest part if its own lies where it is sparse."""
    held = np.bincount(cells @ [GRID, 1], weights, GRID**2).reshape(GRID, GRID)
    around = uniform_filter(held, 5, mode="constant") * (held > 0)
    median = lettering.median_of(places, weights)
    if around[tuple(int(own * GRID) for own in median)] >= around.max() / 2:
        return median
    near = (abs(cells - np.unravel_index(around.argmax(), held.shape)) <= 3).all(axis=1)
    return lettering.median_of(places[near], weights[near])


def _wrap_name(name: str) -> str:
    """In a few short lines, which break after a comma if they can."""
    lines: list[str] = []
    for part in name.replace(", ", ",\n").splitlines():
        if lines and len(lines[-1]) + len(part) < LINE:
            lines[-1] += f" {part}"
        else:
            lines += textwrap.wrap(part, LINE + LINE // 3)
    rest = shortened(" ".join(lines[MOST_LINES - 1 :]), LINE + LINE // 3)
    return "\n".join([*lines[: MOST_LINES - 1], rest]).strip()
