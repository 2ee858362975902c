"""A density with its clusters, and its merge tree."""

from collections import defaultdict
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.patches import Patch

from evdist.compiled.jit import Array
from evdist.density import DensityClustering, MergeTree
from evdist.density.estimator import FittedDensity, density_of
from evdist.density.tree import peak_tree
from evdist.intake import brief
from evdist.plot import lettering, style
from evdist.plot.density_image import DensityImage, image_of, view_of
from evdist.plot.plane import read_limits

# A peak that is no cluster's top is left out unless its stem is this share of the picture.
VISIBLE = 0.02


def density(
    model: DensityClustering, *, columns: Any = None, limits: Any = None, ax: Axes | None = None
) -> Axes:
    """The density in its clusters' colours, with a line where it crosses their thresholds.

    Parameters
    ----------
    model : a fitted DensityClustering
    columns : one or two names or positions, optional
        The axes to show; by default the first two. Each pixel shows the highest density along
        the others. One column gives a curve.
    limits : ((left, right), (bottom, top)), optional
        The view. By default it holds every cluster's top, and 99.8% of the density on each axis.
    ax : matplotlib Axes, optional
    """
    style.require(model, DensityClustering, "density", "a fitted DensityClustering")
    fitted = density_of(model)
    if fitted.globe:
        raise ValueError("A density on the sphere has no flat grid to draw. Use plot.partition.")
    names = fitted.names
    shown = _read_columns(columns, names)
    view = view_of(fitted, shown) if limits is None else read_limits(limits)
    image = image_of(fitted, shown, view[: len(shown)])
    cut, peaks = fitted.cut, fitted.tree.peaks
    tops = [fitted.axes[axis].coordinates(peaks.cells[cut.summits, axis]) for axis in shown]
    title = "Density" if len(shown) == len(names) else "Highest density"
    if len(shown) == 1:
        ax = style.axes_for(ax, names[shown[0]], title)
        _draw_curve(ax, fitted, image)
        tops.append(peaks.heights[cut.summits] + 0.04 * peaks.heights[0])
        view = np.array([view[0], (0, 1.1 * peaks.heights[0])]) if limits is None else view
    else:
        ax = style.axes_for(ax, names[shown[0]], names[shown[1]])
        _draw_map(ax, fitted, image, title)
    ax.set(xlim=view[0], ylim=view[1])
    lettering.write_names(ax, [*map(str, range(model.n_clusters_))], np.column_stack(tops))
    return ax


def merge_tree(
    model: DensityClustering | MergeTree, *, n_peaks: int = 30, ax: Axes | None = None
) -> Axes:
    """A stem for each peak, from its height down to the saddle where it joins a higher one.

    A level line crosses as many stems as there are components at that threshold.

    Parameters
    ----------
    model : a fitted DensityClustering, or a MergeTree
        A model's peaks take their cluster's colour, and its tops their number and threshold.
        A tree's peaks have their numbers in ``to_frame()``.
    n_peaks : int
        The most to show: the clusters' tops first, then the peaks that rise most above their
        saddles. Those that they join are added.
    ax : matplotlib Axes, optional
    """
    if not isinstance(model, MergeTree):
        style.require(model, DensityClustering, "merge_tree", "a DensityClustering or a MergeTree")
    if not isinstance(n_peaks, Integral) or n_peaks < 1:
        raise ValueError(f"n_peaks must be a positive integer; got {n_peaks!r}.")
    peaks = peak_tree(model if isinstance(model, MergeTree) else model.tree_).peaks
    cut = None if isinstance(model, MergeTree) else density_of(model).cut
    heights, saddles = peaks.heights, peaks.saddles
    if not len(heights):
        raise ValueError("This tree has no peaks, so there is nothing to draw.")
    if cut is None:
        # With negative values the floor is −∞, and the roots are drawn a little below the rest.
        levels = np.concatenate([heights, saddles])
        levels = levels[np.isfinite(levels)]
        saddles = np.maximum(saddles, levels.min() - 0.1 * (np.ptp(levels) or 1))
        ranking = np.argsort(saddles - heights, kind="stable")
    else:
        lesser = ~np.isin(np.arange(len(heights)), cut.summits)
        rises = (np.sqrt(heights) - np.sqrt(saddles)) / np.sqrt(heights[0])
        ranking = np.lexsort((-rises, lesser))[: np.count_nonzero(~lesser | (rises > VISIBLE))]
    shown = _in_drawing_order(ranking[:n_peaks], peaks.parents, saddles)
    place = {peak: x for x, peak in enumerate(shown.tolist())}

    count = f"{len(shown)} of {len(heights):,} peaks" if len(shown) < len(heights) else "Peaks"
    ax = style.axes_for(ax, count, "Level" if cut is None else "Density (square-root scale)")
    x = np.arange(len(shown))
    labels = shown if cut is None else cut.labels[1 + shown]
    colors = style.colors(0 * shown if cut is None else labels)
    top = np.isin(shown, shown if cut is None else cut.summits)
    joined = [place[parent] for parent in peaks.parents[shown].tolist()]
    ax.hlines(saddles[shown], joined, x, style.GREY, linewidth=0.8)
    ax.vlines(x, saddles[shown], heights[shown], colors, linewidth=np.where(top, 2.2, 1))
    ax.scatter(x, heights[shown], np.where(top, 24, 6), colors, zorder=3)
    ax.set(xlim=(-1, len(shown)), xticks=[], ymargin=0.08)
    if cut is not None:
        ax.set_yscale("function", functions=(_signed_root, _signed_square))
        ax.set_ylim(0, 1.15 * heights[0])
        ax.set_yticks(_square_ticks(heights[0]), [f"{t:g}" for t in _square_ticks(heights[0])])
        marks = cut.thresholds[labels[top]]
        ax.hlines(marks, x[top] - 0.4, x[top] + 0.4, style.ink(), linewidth=1.2, zorder=3)
        keys: list[style.Key] = [(style.line(1.2), "threshold")]
        keys += [(Patch(color=style.PALE), "background")] * bool((labels < 0).any())
        style.legend(ax, keys)
    look: dict[str, Any] = {"ha": "center", "fontsize": "x-small", "textcoords": "offset points"}
    for at, peak, label in zip(x[top], shown[top], labels[top], strict=True):
        ax.annotate(str(label), (at, heights[peak]), (0, 5), rotation=90 * (label > 99), **look)
    return ax


def _read_columns(columns: Any, names: Sequence[str]) -> list[int]:
    if columns is None:
        return [0, 1][: len(names)]
    given = [columns] if np.ndim(columns) == 0 else list(columns)
    shown = [names.index(column) if column in names else column for column in given]
    known = all(isinstance(axis, Integral) and axis in range(len(names)) for axis in shown)
    if not known or not 1 <= len(set(shown)) == len(shown) <= 2:
        raise ValueError(
            f"columns must be one or two of {brief(tuple(names))}, or their positions; got "
            f"{columns!r}."
        )
    return shown


def _draw_curve(ax: Axes, fitted: FittedDensity, image: DensityImage) -> None:
    [edges], levels, labels = image.edges, image.located[:, 0], fitted.cut.label(image.located)
    slots = np.where(labels < 0, -1, labels % len(style.PALETTE))
    for slot in np.unique(slots):
        ax.stairs(levels * (slots == slot), edges, fill=True, color=style.colors(slot), linewidth=0)
    reached = _over_threshold(fitted, image) >= 1
    thresholds = np.where(reached, fitted.cut.thresholds[labels], np.nan)
    [line] = ax.plot(edges.repeat(2)[1:-1], thresholds.repeat(2), color=style.ink(), linewidth=1)
    style.legend(ax, [(line, "threshold")], outside=False)


def _draw_map(ax: Axes, fitted: FittedDensity, image: DensityImage, title: str) -> None:
    (x, y), levels = image.edges, image.located[..., 0]
    labels = fitted.cut.label(image.located.reshape(-1, 2)).reshape(levels.shape)
    least = fitted.cut.thresholds.min() / 30
    scale = LogNorm(least, fitted.tree.peaks.heights[0], clip=True)
    rgba = np.where(labels[..., None] < 0, style.GREY, style.colors(labels))
    rgba[..., 3] = scale(np.maximum(levels, least).ravel()).reshape(levels.shape)
    style.show_image(ax, rgba.swapaxes(0, 1), [(x[0], x[-1]), (y[0], y[-1])])
    ratios = _over_threshold(fitted, image)
    if ratios.min() < 1 < ratios.max():
        centers = [(edges[1:] + edges[:-1]) / 2 for edges in (x, y)]
        ax.contour(*centers, ratios.T, [1], colors=[style.ink()], linewidths=0.6)
    style.colorbar(ax, ScalarMappable(scale, style.shades(ax)), f"{title} (lines: thresholds)")


def _over_threshold(fitted: FittedDensity, image: DensityImage) -> Array:
    """Each pixel's degree in its cluster, before that is capped at 1."""
    cut, peaks = fitted.cut, image.located[..., 1].astype(np.intp)
    return np.minimum(image.located[..., 0], cut.links[peaks]) / cut.thresholds[cut.owners[peaks]]


def _in_drawing_order(chosen: Array, parents: Array, saddles: Array) -> Array:
    """These peaks and all that they join, from left to right, so that no lines cross."""
    shown: set[int] = set()
    for peak in chosen.tolist():
        while peak not in shown:
            shown.add(peak)
            peak = int(parents[peak])
    children = defaultdict(list)
    for peak in sorted(shown, key=lambda peak: (saddles[peak], -peak)):
        children[-1 if parents[peak] == peak else parents[peak]].append(peak)
    order, waiting = [], children[-1]
    while waiting:
        order.append(waiting.pop())
        waiting += children[order[-1]]
    return np.array(order)


def _square_ticks(top: float) -> list[float]:
    """Round levels that are about evenly spaced on a square-root scale."""
    return sorted({float(f"{top * (k / 5) ** 2:.1g}") for k in range(6)})


def _signed_root(level: Any) -> Any:
    return np.sign(level) * np.sqrt(np.abs(level))


def _signed_square(root: Any) -> Any:
    return root * np.abs(root)
