"""What a classifier says at each point of a plane."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from sklearn.pipeline import Pipeline

from evdist.base import Classifier, frame_of
from evdist.belief import CredalPartition, Masses, rows_of, wrapped
from evdist.belief.construction import label_codes
from evdist.belief.frames import Subsets, require_same, set_text
from evdist.blocks import some_rows
from evdist.calibration import Calibrated
from evdist.compiled.jit import Array
from evdist.intake import brief, read_column, read_table
from evdist.plot import lettering, style
from evdist.plot.plane import Plane, read_plane

SIDE, MOST_MARKERS = 200, 1500
# Wide enough to show what happens far from the objects.
MARGIN = 0.25
TINT, HATCH_COLOR = 0.4, "#b4b4b4"


class Scene(NamedTuple):
    """A classifier, a mesh as it takes it, and some objects with their classes' positions."""

    classifier: Classifier
    mesh: Any
    plane: Plane
    points: Array
    classes: Array


def mass_regions(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    subset: Any = None,
    limits: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The mass on the leading class in that class's colour, which fades where evidence is lacking.

    Parameters
    ----------
    model : a classifier fitted on two columns, or a pipeline that ends in one
    X : array or dataframe of shape (n, 2)
        Objects that set the view. Up to 1,500 of them are drawn.
    y : array of shape (n,) or Masses, optional
        Colours the objects by their class.
    subset : a class, a collection of classes, or ``...``, optional
        Draw the mass of this set instead. That of ``...``, the whole frame, is ignorance.
    limits : ((left, right), (bottom, top)), optional
    ax : matplotlib Axes, optional
    """
    scene = _read_scene(model, X, y, limits, "mass_regions")
    masses = scene.classifier.predict_mass(scene.mesh).compute()
    frame = masses.frame
    if subset is not None:
        members = Subsets(frame).members(subset)
        name = "Ω, the whole frame" if len(members) == len(frame) else set_text(members, frame)
        ax = style.axes_for(ax, *scene.plane.titles)
        image = _show(ax, scene, masses.mass_of(subset), cmap=style.shades(ax), vmin=0, vmax=1)
        style.colorbar(ax, image, f"Mass on {style.short(name)}")
        return ax

    verdicts = wrapped(CredalPartition, rows_of(masses)).to_frame()
    pixels = style.colors(verdicts["label"])
    pixels[:, 3] = 0.55 * verdicts["belief"].clip(0, 1)
    ax = style.axes_for(ax, *scene.plane.titles)
    _show(ax, scene, pixels)
    keys = _class_keys(frame)
    ignorance = masses.mass_of(...).reshape(SIDE, SIDE)
    if ignorance.min() < 0.5 < ignorance.max():
        look: dict[str, Any] = {"colors": [style.ink()], "linewidths": 0.8, "linestyles": "--"}
        ax.contour(*_centers(scene.plane.limits), ignorance, [0.5], **look)
        keys.append((style.line(0.8, "--"), "m(Ω) = ½"))
    style.legend(ax, keys)
    return ax


def decision_regions(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    loss: Any = None,
    rule: str = "pignistic",
    pessimism: float | None = None,
    reject: float | None = None,
    novelty: float | None = None,
    limits: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The decision at each point: a class in its colour, rejection in grey, and novelty hatched.

    Parameters
    ----------
    model, X, y, limits, ax
        As in ``mass_regions``.
    loss, rule, pessimism, reject, novelty
        As in ``Masses.decide``. Under ``"dominance"``, grey is where several acts remain. The
        acts of a square ``loss`` take the classes' names, and other acts their numbers.
    """
    scene = _read_scene(model, X, y, limits, "decision_regions")
    masses = scene.classifier.predict_mass(scene.mesh).compute()
    acts = masses.decide(loss, rule=rule, pessimism=pessimism, reject=reject, novelty=novelty)
    names = masses.frame
    if loss is not None and len(loss) != len(names):
        names = tuple(f"act {act}" for act in range(len(loss)))
    if rule == "dominance":
        only = acts.argmax(axis=1)
        only = np.where(only < len(names), only, only - acts.shape[1])
        acts = np.where(acts.sum(axis=1) == 1, only, Masses.REJECTED)
    elif rule == "pignistic" and loss is None and rows_of(masses).labelled:
        # Far from the training objects the risks round to a tie, which predict breaks.
        acts = np.where(acts < 0, acts, rows_of(masses).blocks().compute().labels)

    pixels = style.colors(acts)
    pixels[acts == Masses.REJECTED] = style.GREY
    pixels[:, 3] = np.select([acts >= 0, acts == Masses.REJECTED], [TINT, 0.7], 0)
    ax = style.axes_for(ax, *scene.plane.titles)
    _show(ax, scene, pixels)
    keys = _class_keys(names)
    if reject is not None or rule == "dominance":
        name = "undecided" if rule == "dominance" else "rejected"
        keys.append((Patch(facecolor=style.GREY, alpha=0.7), name))
    if novelty is not None:
        hatch: dict[str, Any] = {"fill": False, "edgecolor": HATCH_COLOR, "hatch": "///"}
        keys.append((Patch(**hatch), "novel"))
        novel = (acts == Masses.NOVEL).reshape(SIDE, SIDE).astype(float)
        centers = _centers(scene.plane.limits)
        area = ax.contourf(*centers, novel, [0.5, 1], colors="none", hatches=["///"])
        area.set(edgecolor=HATCH_COLOR, linewidth=0, zorder=0.5)
    style.legend(ax, keys)
    return ax


def _read_scene(model: Any, X: Any, y: Any, limits: Any, function: str) -> Scene:
    classifier = model[-1] if isinstance(model, Pipeline) else model
    wanted = "a fitted EKNNClassifier, ENNClassifier, GraphClassifier, LinearEvidence or Calibrated"
    style.require(classifier, Classifier | Calibrated, function, wanted)
    table = read_table(X)
    if table.n_columns != 2:
        raise ValueError(
            f"plot.{function} draws a plane, so the model and X must have two columns; X has "
            f"{table.n_columns}. Fit a model on two of them, or on two principal components."
        )
    plane = read_plane(X, limits, MARGIN)
    mesh: Any = np.stack(np.meshgrid(*_centers(plane.limits)), axis=-1).reshape(-1, 2)
    if table.names is not None:
        mesh = pd.DataFrame(mesh, columns=table.names)
    if isinstance(model, Pipeline) and len(model) > 1:
        mesh = model[:-1].transform(mesh)

    positions = some_rows(plane.points.n_rows, MOST_MARKERS)
    frame, classes = frame_of(classifier.classes_), np.full(len(positions), -1)
    if isinstance(y, Masses):
        require_same(y.frame, frame)
        rows = rows_of(y).paired_with(plane.points, plane.row_index, "y")
        labels = wrapped(Masses, rows)[positions].compute()
        classes = np.where(labels.is_vacuous(), -1, labels.decide())
    elif y is not None:
        labels = read_column(y, plane.points, plane.row_index, "y").take(positions).compute()
        classes = label_codes(frame, labels)
        if (classes < 0).all() and pd.notna(labels).any():
            raise ValueError(f"No label in y is one of the model's classes, {brief(frame)}.")
    return Scene(classifier, mesh, plane, plane.points.take(positions).compute(), classes)


def _centers(limits: Array) -> list[Array]:
    return [low + (high - low) * (np.arange(SIDE) + 0.5) / SIDE for low, high in limits]


def _show(ax: Axes, scene: Scene, pixels: Array, **options: Any) -> Any:
    """Draw a value or a colour for each point of the mesh, and the objects over them."""
    limits = scene.plane.limits
    image = style.show_image(ax, pixels.reshape(SIDE, SIDE, *pixels.shape[1:]), limits, **options)
    area = np.clip(300 / np.sqrt(len(scene.points)), 6, 30)
    colors = style.colors(scene.classes)
    x, y = scene.points.T
    ax.scatter(x, y, area, color=colors, edgecolors=[style.ink()], linewidths=0.3)
    ax.set(xlim=limits[0], ylim=limits[1])
    if len(frame := scene.classifier.classes_) > len(style.PALETTE):
        lettering.name_groups(ax, list(frame), scene.points, scene.classes, np.ones(len(x)))
    return image


def _class_keys(names: tuple[Any, ...]) -> list[style.Key]:
    swatches = style.swatches(names, range(len(names)))
    return swatches or [(style.several_colors(), f"one of {len(names):,}")]
