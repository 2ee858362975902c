"""Curves that judge a fit and its choices. They read no data."""

from numbers import Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from evdist.base import Estimator
from evdist.cmeans import ECM, FCM
from evdist.communities import EKNNClus, GraphClustering
from evdist.density import DensityClustering
from evdist.density.estimator import density_of
from evdist.evclus import EVCLUS
from evdist.metrics import Sweep
from evdist.plot import style


def nonspecificity(sweep: Sweep, *, ax: Axes | None = None) -> Axes:
    """Nonspecificity and stability against the number of clusters, with the suggested one marked.

    Parameters
    ----------
    sweep : Sweep
        What ``evdist.metrics.sweep_n_clusters`` returns.
    ax : matplotlib Axes, optional
    """
    style.require(sweep, Sweep, "nonspecificity", "the result of metrics.sweep_n_clusters")
    table = sweep.table
    ax = style.axes_for(ax, "Number of clusters", "Nonspecificity")
    ax.plot(table.index, table["nonspecificity"], "o-", color=style.BLUE)
    second = style.second_curve(ax, table.index, table["stability"], "Stability between seeds")
    second.set_ylim(min(table["stability"].min(), 0), 1.05)
    style.mark(ax, sweep.suggested, f"suggested: {sweep.suggested}")
    _count_along(ax.xaxis)
    return ax


def convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """The change at each iteration, ``convergence_``, beside ``tol``; for EVCLUS the stress too.

    Parameters
    ----------
    model : a fitted ECM, FCM, EvidentialMixture, EVCLUS, EKNNClus, EKNNClassifier or ENNClassifier
    ax : matplotlib Axes, optional
    """
    style.require(model, Estimator, "convergence", "a fitted estimator of evdist")
    changes = np.asarray(getattr(model, "convergence_", ()), float)
    if not len(changes):
        raise ValueError(f"This {type(model).__name__} has no iterations to draw.")
    steps = np.arange(1, len(changes) + 1)
    moves = isinstance(model, EKNNClus)
    ax = style.axes_for(ax, "Iteration", "Objects that moved" if moves else "Change")
    changes = np.where(np.isfinite(changes), changes, np.nan)
    ax.plot(steps, changes, color=style.BLUE, marker="o" if len(steps) <= 40 else "", markersize=4)
    tol = getattr(model, "tol", None)
    levels = abs(changes[abs(changes) > 0])
    if isinstance(tol, Real) and float(tol) > 0:
        ax.axhline(float(tol), color=style.GREY, linestyle=":")
        ax.text(0.02, float(tol), f"tol = {tol:g}", transform=ax.get_yaxis_transform(), va="bottom")
        levels = np.append(levels, float(tol))
    if (changes <= 0).any() or not len(levels):
        # A last change of 0 is common, and has no place on a logarithmic axis.
        least = 10 ** np.floor(np.log10(levels.min())) if len(levels) else 1
        ax.set_yscale("symlog", linthresh=least, linscale=0.5)
        ax.set_ylim(1.5 * np.nanmin(changes, initial=-least / 10), 2 * levels.max(initial=least))
    else:
        ax.set_yscale("log")
    if isinstance(model, EVCLUS):
        style.second_curve(ax, steps, model.stress_history_, "Stress").set_ylim(bottom=0)
    _count_along(ax.xaxis)
    return ax


def shepard(model: EVCLUS, *, ax: Axes | None = None) -> Axes:
    """The conflict between two objects against their dissimilarity: a good fit is on the diagonal.

    Parameters
    ----------
    model : a fitted EVCLUS
    ax : matplotlib Axes, optional
    """
    style.require(model, EVCLUS, "shepard", "a fitted EVCLUS")
    delta, kappa = model.shepard_.T
    ax = style.axes_for(ax, "Transformed dissimilarity δ", "Conflict κ")
    area, opacity = (4, 0.25) if len(delta) > 1000 else (16, 0.7)
    ax.scatter(delta, kappa, area, color=style.BLUE, alpha=opacity, linewidths=0, rasterized=True)
    [line] = ax.plot([0, 1], [0, 1], color=style.ink(), linewidth=1)
    keys = [(style.marker(".", style.BLUE), f"pairs, stress {model.stress_:.2g}")]
    style.legend(ax, [*keys, (line, "perfect fit")], outside=False)
    return ax


def bandwidth_search(model: DensityClustering, *, ax: Axes | None = None) -> Axes:
    """The clusters and the score at each bandwidth that was tried, with the chosen one marked.

    Parameters
    ----------
    model : a DensityClustering fitted with ``bandwidth="auto"``
        The columns' bandwidths widen together, and the axis shows one of them.
    ax : matplotlib Axes, optional
    """
    style.require(model, DensityClustering, "bandwidth_search", "a fitted DensityClustering")
    steps = model.search_
    if steps is None:
        raise ValueError("This model was given its bandwidth: only bandwidth='auto' searches.")
    # The bandwidth of a column of rounded values stands still at first.
    tried = steps.filter(like="bandwidth_")
    column = int(tried.nunique().argmax())
    widths = tried.iloc[:, column]
    title = f"Bandwidth of {style.short(density_of(model).names[column])}"
    ax = style.axes_for(ax, title, "Clusters in the sample")
    ax.semilogx(widths, steps["n_clusters"], "o-", color=style.BLUE, markersize=4)
    ax.xaxis.set_major_formatter("{x:g}")
    if steps["n_clusters"].max() > 50:
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter("{x:g}")
    else:
        ax.set_ylim(bottom=0)
        _count_along(ax.yaxis)
    style.second_curve(ax, widths, steps["score"], "Score").set_ylim(bottom=0)
    chosen = widths[steps["chosen"]].item()
    style.mark(ax, chosen, f"chosen: {chosen:.3g}")
    return ax


def belief_peaks(model: ECM | FCM, *, ax: Axes | None = None) -> Axes:
    """The decision graph: each object's separation against its belief, with the peaks marked.

    Clear clusters have peaks that stand far above all other objects.

    Parameters
    ----------
    model : an ECM or FCM fitted with ``n_clusters="auto"``
    ax : matplotlib Axes, optional
    """
    style.require(model, ECM | FCM, "belief_peaks", "a fitted ECM or FCM")
    if not hasattr(model, "decision_graph_"):
        raise ValueError("This model has no belief peaks: fit it with n_clusters='auto'.")
    graph = model.decision_graph_
    ax = style.axes_for(ax, "Belief in being a centre", "Distance to a higher belief")
    points, is_peak = graph.to_numpy(float)[:, :2], graph["peak"].to_numpy(bool)
    others, peaks = points[~is_peak].T, points[is_peak].T
    ax.scatter(others[0], others[1], 8, color=style.GREY, linewidths=0, rasterized=True)
    ax.scatter(peaks[0], peaks[1], 40, color=style.BLUE, marker="^", linewidths=0)
    keys = [(style.marker("^", style.BLUE), f"peaks: {model.n_clusters_:,}")]
    style.legend(ax, [*keys, (style.marker(".", style.GREY), "other objects")], outside=False)
    return ax


def levels(model: GraphClustering, *, ax: Axes | None = None) -> Axes:
    """The score and the modularity of each of ``levels_``, with the chosen one marked.

    Parameters
    ----------
    model : a fitted GraphClustering
    ax : matplotlib Axes, optional
    """
    style.require(model, GraphClustering, "levels", "a fitted GraphClustering")
    table = model.levels_
    ax = style.axes_for(ax, "Number of clusters", "Score")
    ax.semilogx(table["n_clusters"], table["score"], "o-", color=style.BLUE, markersize=4)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter("{x:g}" if table["n_clusters"].max() < 10 else "")
    style.second_curve(ax, table["n_clusters"], table["modularity"], "Modularity")
    style.mark(ax, model.n_clusters_, f"chosen: {model.n_clusters_:,}")
    return ax


def _count_along(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
