"""Whether a calibrated model keeps its promise."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from evdist.belief import MassBlock
from evdist.calibration.estimator import Calibrated, calibration_of
from evdist.compiled.jit import Array
from evdist.plot import style

N_LEVELS = 60


def reliability(model: Calibrated, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """The observed error against the promised one, and the mean size of the sets.

    A promise that holds is on the diagonal, or within the band: two standard errors, from the
    chance in these objects and in those of the calibration.

    For ``promise="accepted"`` it shows the error among the accepted answers, which should stay
    below the diagonal, and the share that is accepted.

    Parameters
    ----------
    model : a fitted Calibrated
    X, y
        Checked objects that were used neither to train nor to calibrate. They may be lazy.
    ax : matplotlib Axes, optional
    """
    style.require(model, Calibrated, "reliability", "a fitted Calibrated")
    calibration = calibration_of(model, model.promise)
    evidence = calibration.evidence(X, measured=True)
    truth, n_checked = evidence.truth(y, model.classes_)[1], int(calibration.counts.sum())
    if not truth.n_rows:
        raise ValueError("X has no rows.")
    least = min(max(1 / (calibration.ranking.most_objects + 1), 1e-3), model.error)
    errors = np.union1d(np.geomspace(least, max(0.5, model.error), N_LEVELS), [model.error])
    at = errors.searchsorted(model.error)
    if model.promise == "accepted" and (tested := calibration.acceptance):
        thresholds = np.array([tested.threshold(own, model.confidence)[0] for own in errors])
        counts, wrong = calibration.answers(evidence).reduce(partial(_accepted, thresholds), truth)
        observed = np.divide(wrong, counts, np.full(len(errors), np.nan), where=counts > 0)
        shares, variance = counts / truth.n_rows, 1 / np.maximum(counts, 1)
        second, gain = (shares, "Share accepted"), f"{shares[at]:.0%} accepted"
    else:
        counts = calibration.p_values(evidence).reduce(partial(_ruled_out, errors), truth)
        observed, dropped = (own / truth.n_rows for own in counts)
        sizes, variance = len(model.classes_) - dropped, 1 / truth.n_rows + 1 / n_checked
        second, gain = (sizes, "Classes in a set"), f"{sizes[at]:.2f} classes"

    ax = style.axes_for(ax, "Promised error", "Observed error")
    [curve] = ax.plot(errors, observed, color=style.BLUE)
    [line] = ax.plot(errors, errors, color=style.ink(), linewidth=0.8)
    margin = 2 * np.sqrt(errors * (1 - errors) * variance)
    band = ax.fill_between(errors, errors - margin, errors + margin, color=style.PALE, linewidth=0)
    ax.set(xscale="log", yscale="log", ylim=(least / 2, 1))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    style.second_curve(ax, errors, *second).set_ylim(bottom=0)
    [dot] = ax.plot(model.error, observed[at], "o", color=style.BLUE)
    chosen = f"at {model.error:g}: {np.nan_to_num(observed[at]):.1%} wrong, {gain}"
    keys = [(curve, "observed"), (line, "promised"), (band, "chance"), (dot, chosen)]
    style.legend(ax, keys, outside=False)
    ax.get_legend().set_loc("upper center")  # type: ignore[union-attr]
    return ax


def _accepted(thresholds: Array, answers: tuple[Array, Array], truth: Array) -> tuple[Array, ...]:
    """At each threshold, how many answers are accepted, and how many of those are wrong."""
    classes, supports = answers
    both = supports, supports[classes != truth]
    return tuple(len(own) - np.sort(own).searchsorted(thresholds) for own in both)


def _ruled_out(errors: Array, p_values: MassBlock, truth: Array) -> tuple[Array, ...]:
    """At each error, how many true classes are ruled out, and how many classes in all."""
    own = p_values.mass[np.arange(len(truth)), truth]
    return tuple(
        np.sort(found, None).searchsorted(errors, "right") for found in (own, p_values.mass)
    )
