"""Whether a calibrated model keeps its promise."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from evdist.belief import MassBlock
from evdist.calibration.estimator import Calibrated, calibration_of
from evdist.calibration.evidence import Evidence
from evdist.compiled.jit import Array
from evdist.plot import style

N_LEVELS = 60


def reliability(model: Calibrated, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """The observed error against the promised one, and the mean size of the sets.

    A promise that holds is on the diagonal, or within the band: two standard errors, from the
    chance in these objects and in those of the calibration.

    Parameters
    ----------
    model : a fitted Calibrated
    X, y
        Checked objects that were used neither to train nor to calibrate. They may be lazy.
    ax : matplotlib Axes, optional
    """
    style.require(model, Calibrated, "reliability", "a fitted Calibrated")
    calibration = calibration_of(model)
    evidence = Evidence.of(calibration.model, X, measured=True)
    truth, n_checked = evidence.truth(y, model.classes_)[1], int(calibration.counts.sum())
    if not truth.n_rows:
        raise ValueError("X has no rows.")
    least = min(max(1 / (calibration.ranking.most_objects + 1), 1e-3), model.error)
    errors = np.union1d(np.geomspace(least, max(0.5, model.error), N_LEVELS), [model.error])
    counts = calibration.p_values(evidence).reduce(partial(_ruled_out, errors), truth)
    observed, dropped = (own / truth.n_rows for own in counts)

    ax = style.axes_for(ax, "Promised error", "Observed error")
    [curve] = ax.plot(errors, observed, color=style.BLUE)
    [line] = ax.plot(errors, errors, color=style.ink(), linewidth=0.8)
    margin = 2 * np.sqrt(errors * (1 - errors) * (1 / truth.n_rows + 1 / n_checked))
    band = ax.fill_between(errors, errors - margin, errors + margin, color=style.PALE, linewidth=0)
    ax.set(xscale="log", yscale="log", ylim=(least / 2, 1))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    sizes = len(model.classes_) - dropped
    style.second_curve(ax, errors, sizes, "Classes in a set").set_ylim(bottom=0)
    at = errors.searchsorted(model.error)
    [dot] = ax.plot(model.error, observed[at], "o", color=style.BLUE)
    chosen = f"at {model.error:g}: {observed[at]:.1%} wrong, {sizes[at]:.2f} classes"
    keys = [(curve, "observed"), (line, "promised"), (band, "chance"), (dot, chosen)]
    style.legend(ax, keys, outside=False)
    ax.get_legend().set_loc("upper center")  # type: ignore[union-attr]
    return ax


def _ruled_out(errors: Array, p_values: MassBlock, truth: Array) -> tuple[Array, ...]:
    """At each error, how many true classes are ruled out, and how many classes in all."""
    own = p_values.mass[np.arange(len(truth)), truth]
    return tuple(
        np.sort(found, None).searchsorted(errors, "right") for found in (own, p_values.mass)
    )
