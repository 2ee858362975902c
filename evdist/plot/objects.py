"""A credal partition's objects in a plane."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon

from evdist.belief import CredalPartition, MassRows
from evdist.belief.frames import Subsets
from evdist.belief.naming import shown_names
from evdist.belief.reports import AMBIGUOUS, OUTLIER, SURE
from evdist.blocks import join
from evdist.compiled.jit import Array
from evdist.plot import lettering, raster, statuses, style
from evdist.plot.maps import draw_map
from evdist.plot.plane import (
    Plane,
    hides_clusters,
    map_neighbors,
    place_objects,
    read_plane,
    thin_out,
)

MOST_MARKERS = 10_000
PIXELS_AN_INCH, MOST_PIXELS = 60, 700
# The width and the dashes of each approximation's hull, by its name in the legend.
HULL_LINES = {"lower: surely in": (1.8, "-"), "upper: possibly in": (1.2, "--")}


def partition(
    partition: CredalPartition, X: Any, *, limits: Any = None, ax: Axes | None = None
) -> Axes:
    """Sure objects in their cluster's colour, ambiguous ones greyed, and outliers in black.

    Above 10,000 objects, each pixel shows a random one of its objects, the more strongly the more
    it holds.

    Parameters
    ----------
    partition : CredalPartition
    X : array or dataframe of shape (n, d)
        Where to draw each object; any columns will do. More than two are projected on their first
        two principal components, so pass them scaled, as the model saw them. Where those would mix
        the clusters up, as with embeddings, this fits a ``NeighborMap`` and calls ``map``, on up to
        250,000 random objects.
    limits : ((left, right), (bottom, top)), optional
        The view. By default it leaves out only objects that lie very far from the rest.
    ax : matplotlib Axes, optional
    """
    rows, plane = place_objects(style.partition_rows(partition, "partition"), X, read_plane, limits)
    if hides_clusters(plane, rows):
        some, X = thin_out(rows, X)
        ax = draw_map(*place_objects(some, X, map_neighbors, limits), ax)
        if some is not rows:
            ax.set_xlabel(f"A random {some.n_rows:,} of the {rows.n_rows:,} objects")
        return ax
    ax, totals, n_hidden = _draw_objects(ax, rows, plane, strength=1)
    keys = statuses.status_keys(totals, "D", "x")
    keys += style.swatches(shown_names(rows), range(len(rows.frame)))
    style.legend(ax, keys + statuses.background_keys(totals) + statuses.hidden_keys(n_hidden))
    return ax


def approximations(
    partition: CredalPartition,
    X: Any,
    *,
    clusters: Any = None,
    limits: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The convex hulls of the objects surely in each cluster, and of those possibly in it.

    These are the lower and upper approximations of ``partition.rough()``.

    Parameters
    ----------
    partition, X, limits, ax
        As in ``partition``, but more than two columns are always projected.
    clusters : a name or a collection of names, optional
        The clusters to outline; by default the 12 largest.
    """
    rows = style.partition_rows(partition, "approximations")
    rows, plane = place_objects(rows, X, read_plane, limits)
    members = None if clusters is None else Subsets(rows.frame).members(clusters)
    ax, totals, n_hidden = _draw_objects(ax, rows, plane, strength=0.45)
    largest = np.argsort(-totals[1:].sum(axis=1), kind="stable")[: len(style.PALETTE)]
    chosen = np.sort(largest) if members is None else np.array(members, np.intp)
    hulls = raster.hulls(rows, plane.points, chosen)
    for cluster, lower_and_upper in zip(chosen, hulls, strict=True):
        look: dict[str, Any] = {"edgecolor": style.colors(cluster), "fill": False, "zorder": 2}
        for corners, (width, dashes) in zip(lower_and_upper, HULL_LINES.values(), strict=True):
            if len(corners):
                ax.add_artist(Polygon(corners, linestyle=dashes, linewidth=width, **look))
    keys = [(style.line(*line), name) for name, line in HULL_LINES.items()]
    keys += style.swatches(shown_names(rows), chosen)
    style.legend(ax, keys + statuses.hidden_keys(n_hidden))
    return ax


def _draw_objects(
    ax: Axes | None, rows: MassRows, plane: Plane, strength: float
) -> tuple[Axes, Array, int]:
    """Also give the objects' counts by 1 + label and status, and how many are out of view."""
    n_rows = plane.points.n_rows
    if n_rows <= MOST_MARKERS:
        points, codes = join(plane.points.map(_pair, raster.codes_of(rows)).gather())
        totals = np.bincount(codes, minlength=3 * (len(rows.frame) + 1)).reshape(-1, 3)
        seen = raster.in_view(points, plane.limits)
        points, codes, weights = points[seen], codes[seen], np.ones(seen.sum())
        ax = style.axes_for(ax, *plane.titles)
        _draw_markers(ax, points, codes, strength)
    else:
        counts, all_codes, totals = raster.rasterize(rows, plane.points, plane.limits, _shape(ax))
        ax = style.axes_for(ax, *plane.titles)
        _draw_pixels(ax, counts, all_codes, plane.limits, strength)
        points = raster.in_limits(raster.pixel_centers(counts > 0), plane.limits)
        codes, weights = all_codes[counts > 0], counts[counts > 0]
    ax.set(xlim=plane.limits[0], ylim=plane.limits[1])
    lettering.name_groups(ax, shown_names(rows), points, raster.clusters_of(codes), weights)
    return ax, totals, n_rows - int(weights.sum())


def _pair(points: Array, codes: Array) -> tuple[Array, Array]:
    return points, codes


def _draw_markers(ax: Axes, points: Array, codes: Array, strength: float) -> None:
    colors, kinds = statuses.colors_of(codes), codes % 3
    area = float(np.clip(400 / np.sqrt(len(points) + 1), 4, 36))
    looks: dict[int, dict[str, Any]] = {
        SURE: {"linewidths": 0, "s": area},
        AMBIGUOUS: {"marker": "D", "linewidths": 0.3, "edgecolors": [style.GREY], "s": 0.7 * area},
        OUTLIER: {"marker": "x", "linewidths": 0.8, "s": area},
    }
    for status, look in looks.items():
        own = kinds == status
        ax.scatter(*points[own].T, color=colors[own], alpha=strength, **look)


def _shape(ax: Axes | None) -> tuple[int, int]:
    inches = np.array([4.5, 4.2]) if ax is None else np.array(ax.bbox.size) / ax.figure.dpi
    width, height = np.clip(inches * PIXELS_AN_INCH, 50, MOST_PIXELS)
    return int(height), int(width)


def _draw_pixels(ax: Axes, counts: Array, codes: Array, limits: Array, strength: float) -> None:
    image = statuses.colors_of(codes)
    fullness = np.log(np.maximum(counts, 1)) / np.log(max(counts.max(), 2))
    # A faint outlier would pass for grey.
    opacity = np.where(codes % 3 == OUTLIER, 1, 0.6 + 0.4 * fullness)
    image[..., 3] = strength * (counts > 0) * opacity
    style.show_image(ax, image, limits)
