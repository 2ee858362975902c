"""Masses object by object, and what clusters share."""

from typing import Any

import matplotlib as mpl
import numpy as np
import scipy.sparse
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from evdist.belief import BestElement, CredalPartition, Masses, MassRows, reports, rows_of
from evdist.belief.frames import set_text
from evdist.belief.naming import shown_names
from evdist.blocks import some_rows
from evdist.compiled.jit import Array
from evdist.plot import style

MOST_BARS, MOST_NAMED_BARS = 1000, 40
HATCHES = ("///", "\\\\\\", "...", "xxx", "---", "|||")
STRIPES = {"hatch": "///", "hatch_linewidth": 2.8}
MOST_CLUSTERS, MOST_WITH_NUMBERS = 24, 10


def masses(masses: Masses, *, ax: Axes | None = None) -> Axes:
    """A stacked bar for each object: its mass on single clusters, on several, on all and on none.

    Up to 40 objects keep their order and show their index, and a pair of clusters is striped in
    their colours. More objects are sorted by their label, if there
    are at most 40, and by their belief in it. Above 1,000 objects a random sample is drawn.

    Parameters
    ----------
    masses : Masses or CredalPartition
    ax : matplotlib Axes, optional
    """
    style.require(masses, Masses, "masses", "Masses, such as model.partition_")
    whole = rows_of(masses).measured()
    if not whole.n_rows:
        raise ValueError("These masses have no rows, so there is nothing to draw.")
    positions = some_rows(whole.n_rows, MOST_BARS)
    rows = whole.take(positions)
    block, n_colors = rows.blocks().compute(), len(style.PALETTE)
    used, few = block.matrix(len(rows.focal)).sum(axis=0) > 0, len(block) <= MOST_NAMED_BARS
    layer_of_set, looks, keys = _layers(rows, used, HATCHES if few else ())
    heights = block.times(scipy.sparse.eye_array(len(looks), format="csr")[layer_of_set])

    if few:
        names = [*map(style.short, rows.index.blocks.compute())]
        ax = style.axes_for(ax, "Object", "Mass")
        _stack(ax, heights, looks)
        ax.vlines(np.arange(1, len(block)), 0, 1, ax.get_facecolor(), linewidth=2)
        _name_ticks(ax.xaxis, np.arange(len(block)) + 0.5, names)
    else:
        labels = reports.labels(BestElement(rows.focal), block)
        own = labels[:, None] % n_colors == np.arange(len(looks))
        grouped = len(np.unique(labels)) <= MOST_NAMED_BARS
        order = np.lexsort((-heights[own], labels * grouped))
        # An object's own cluster goes to the bottom, where its mass can be read off the axis.
        layers = np.hstack([(heights * own)[:, :n_colors], heights * ~own])[order]
        count = f"{len(block):,} of {whole.n_rows:,}" if len(block) < whole.n_rows else len(block)
        ax = style.axes_for(ax, f"{count} objects, by {'label' if grouped else 'belief'}", "Mass")
        _stack(ax, layers, looks[:n_colors] + looks)
        present, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
        wide = grouped & (sizes >= len(block) / MOST_NAMED_BARS)
        shown = shown_names(rows)
        names = [style.short(shown[k]) if k >= 0 else "−1" for k in present[wide]]
        _name_ticks(ax.xaxis, (starts + sizes / 2)[wide], names)
    ax.set(xlim=(0, len(block)), ylim=(0, 1))
    style.legend(ax, keys)
    return ax


def ambiguity(partition: CredalPartition, *, ax: Axes | None = None) -> Axes:
    """What each two clusters share: ``partition.ambiguity()``, in percent of its sum.

    The diagonal is left grey. Of more than 24 clusters, those that share most are shown.

    Parameters
    ----------
    partition : CredalPartition
    ax : matplotlib Axes, optional
    """
    names = shown_names(style.partition_rows(partition, "ambiguity"))
    shared, c = partition.ambiguity(), len(partition.frame)
    shared *= 100 / (shared.sum() or 1)
    np.fill_diagonal(shared, 0)
    shown, title = np.arange(c), "Cluster"
    if c > MOST_CLUSTERS:
        strongest = np.argsort(-shared.max(axis=1), kind="stable")[:MOST_CLUSTERS]
        pairs = np.column_stack([strongest, shared[strongest].argmax(axis=1)])
        shown = np.array([*dict.fromkeys([*pairs.ravel(), *strongest])][:MOST_CLUSTERS])
        title = f"The {MOST_CLUSTERS} of {c:,} clusters that share most"
    values = np.ma.array(shared[np.ix_(shown, shown)], mask=np.eye(len(shown), dtype=bool))
    most = shared.max() or 1.0

    ax = style.axes_for(ax, title, "Cluster")
    blues = mpl.colormaps["Blues"].with_extremes(bad=style.PALE)
    image = ax.imshow(values, cmap=blues, vmin=0, vmax=most, aspect="auto")
    style.colorbar(ax, image, "Shared plausibility, % of all")
    for axis in (ax.xaxis, ax.yaxis):
        _name_ticks(axis, np.arange(len(shown)), [style.short(names[k]) for k in shown])
    ax.grid(False)
    if c <= MOST_WITH_NUMBERS:
        digits = max(1 - int(np.floor(np.log10(most))), 0)
        for (row, column), value in np.ma.ndenumerate(values):
            look = {"color": "white" if value > 0.6 * most else "black", "fontsize": "x-small"}
            ax.text(column, row, f"{value:.{min(digits, 3)}f}", look, ha="center", va="center")
    return ax


def _layers(
    rows: MassRows, used: Array, hatches: tuple[str, ...]
) -> tuple[Array, list[dict[str, Any]], list[style.Key]]:
    """The layer of each focal set, how each layer looks, and the legend of those in use.

    Single clusters of one colour share a layer, and so do sets of several if they outnumber
    the hatches.
    """
    focal, frame = rows.focal, tuple(shown_names(rows))
    singles = np.flatnonzero(focal.sizes == 1)
    elements = focal.members[focal.starts[singles]]
    layers = np.zeros(len(focal), np.intp)
    layers[singles] = elements % len(style.PALETTE)
    looks: list[dict[str, Any]] = [{"facecolor": tuple(color)} for color in style.PALETTE]
    keys = style.swatches(frame, np.sort(elements[used[singles]]))
    if used[singles].any() and not keys:
        keys = [(style.several_colors(), "singletons")]

    def add(sets: Any, name: str, **look: Any) -> None:
        if used[sets].any():
            layers[sets] = len(looks)
            looks.append(look)
            keys.append((Patch(linewidth=0, **look), name))

    several = np.flatnonzero(used & (focal.sizes > 1) & (focal.sizes < len(frame)))
    if len(several) <= len(hatches):
        for k, hatch in zip(several, hatches, strict=False):
            look: dict[str, Any] = {"facecolor": style.GREY, "edgecolor": "white", "hatch": hatch}
            if len(members := focal.sets[k]) == 2:
                first, second = map(tuple, style.colors(members))
                look = {"facecolor": first, "edgecolor": second, **STRIPES}
            add(k, style.short(set_text(members, frame)), **look)
    else:
        add(several, "sets of several", facecolor=style.GREY)
    add(focal.sizes == max(len(frame), 2), "Ω: any", facecolor=style.PALE)
    add(focal.sizes == 0, "∅: none", facecolor=style.ink())
    return layers, looks, keys


def _stack(ax: Axes, heights: Array, looks: list[dict[str, Any]]) -> None:
    tops, edges = heights.cumsum(axis=1), np.arange(len(heights) + 1).repeat(2)[1:-1]
    for top, height, look in zip(tops.T, heights.T, looks, strict=True):
        if height.any():
            ax.fill_between(edges, (top - height).repeat(2), top.repeat(2), linewidth=0, **look)


def _name_ticks(axis: Any, places: Array, names: list[str]) -> None:
    crowded = axis.axis_name == "x" and len(names) * max(map(len, names), default=0) > 30
    axis.set_ticks(places, names, rotation=90 * crowded, **style.PLAIN)
    if len(names) > 15:
        axis.set_tick_params(labelsize="x-small")
