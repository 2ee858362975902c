"""What all plots share: colours, axes, legends, and users' names as plain text."""

from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgba, to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from evdist.belief import CredalPartition, MassRows, rows_of
from evdist.belief.display import shortened
from evdist.compiled.jit import Array

# From the palettes of Okabe and Ito and of Paul Tol, which are made for colour-blind readers.
PALETTE = to_rgba_array(
    [
        *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"),
        *("#332288", "#ddcc77", "#882255", "#117733", "#aa4499", "#999933"),
    ]
)
BLUE, ORANGE = "#0072b2", "#d55e00"
# Several clusters, and no information at all. The second fades into a dark background too.
GREY, PALE = to_rgba("#8c8c8c"), to_rgba("#8c8c8c", 0.38)
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
LONGEST_NAME = 28

Key = tuple[Any, str]


def colors(positions: Any) -> Array:
    """The RGBA colour of the clusters or classes at these positions; pale for −1."""
    positions = np.asarray(positions, np.intp)
    return np.where(positions[..., None] < 0, PALE, PALETTE[positions % len(PALETTE)])


def greyed(color: Any) -> Array:
    """Mostly grey, with a hint of the colour."""
    return 0.2 * np.asarray(color) + 0.8 * np.array(to_rgba("#c4c4c4"))


def ink() -> Any:
    """The colour of text, which also marks the empty set: black, or white in a dark style."""
    return to_rgba(mpl.rcParams["text.color"])


def axes_for(ax: Axes | None, x_title: str, y_title: str, inches: Any = None) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt  # chooses a backend, which a user's own axes do not need

        ax = plt.subplots(figsize=inches, layout="constrained")[1]
    ax.set_xlabel(x_title, **PLAIN)
    ax.set_ylabel(y_title, **PLAIN)
    return ax


def short(name: Any) -> str:
    return shortened(str(name), LONGEST_NAME)


def percent(share: float) -> str:
    return f"{share:.1%}" if share == 0 or share >= 0.0005 else "<0.1%"


def marker(shape: str, color: Any, **options: Any) -> Line2D:
    return Line2D([], [], linestyle="", marker=shape, color=color, **options)


def line(width: float, dashes: Any = "-") -> Line2D:
    """The legend's mark for a line, in the colour of text."""
    return Line2D([], [], color=ink(), linewidth=width, linestyle=dashes)


def several_colors() -> Line2D:
    """The legend's mark for "in its own colour"."""
    halves = {"markerfacecoloralt": tuple(PALETTE[1]), "fillstyle": "left", "markeredgewidth": 0}
    return marker("o", tuple(PALETTE[0]), markersize=8, **halves)


def swatches(frame: Sequence[Any], positions: Iterable[int]) -> list[Key]:
    """A legend's entry for each of these clusters or classes, unless colours repeat among them."""
    shown = [int(position) for position in positions]
    if len({position % len(PALETTE) for position in shown}) < len(shown):
        return []
    return [(Patch(color=tuple(colors(k))), short(frame[k])) for k in shown]


def legend(ax: Axes, keys: Sequence[Key], *, outside: bool = True) -> None:
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    handles, texts = zip(*keys, strict=True)
    # Texts are set afterwards, since matplotlib leaves out those that start with "_".
    drawn = ax.legend(handles, ["-"] * len(keys), fontsize="small", **(place if outside else {}))
    for entry, text in zip(drawn.get_texts(), texts, strict=True):
        entry.set(text=text, **PLAIN)


def show_image(ax: Axes, pixels: Array, limits: Any, **options: Any) -> Any:
    """Stretch pixels, with the bottom row first, over ((left, right), (bottom, top))."""
    extent = (*limits[0], *limits[1])
    return ax.imshow(pixels, origin="lower", extent=extent, aspect="auto", **options)


def shades(ax: Axes) -> LinearSegmentedColormap:
    """From the background to grey, over which coloured objects stay visible."""
    return LinearSegmentedColormap.from_list("shades", [ax.get_facecolor(), "#707070"])


def colorbar(ax: Axes, scale: Any, title: str) -> None:
    """A colour bar where a legend would be, so that it lines up with the legends of other axes."""
    ax.figure.colorbar(scale, cax=ax.inset_axes((1.03, 0, 0.04, 1))).set_label(title, **PLAIN)


def halo(ax: Axes) -> dict[str, Any]:
    """Text properties that keep it readable over a picture."""
    return {"path_effects": [withStroke(linewidth=2.5, foreground=ax.get_facecolor())], **PLAIN}


def second_curve(ax: Axes, x: Any, y: Any, title: str) -> Axes:
    """Draw against an axis on the right. Each axis's title takes the colour of its curve."""
    twin: Any = ax.twinx()
    twin.plot(x, y, "--", color=ORANGE, linewidth=1.2)
    twin.set_ylabel(f"{title} (dashed)", color=ORANGE)
    twin.grid(False)
    ax.yaxis.label.set_color(BLUE)
    return twin


def mark(ax: Axes, x: float, text: str) -> None:
    ax.axvline(x, color=GREY, linestyle=":")
    look = {"rotation": 90, "ha": "center", "va": "center", **halo(ax)}
    ax.text(x, 0.5, text, transform=ax.get_xaxis_transform(), **look)


def require(value: Any, kind: Any, function: str, wanted: str) -> None:
    """Refuse anything but an instance of ``kind``, which must be fitted if it is an estimator."""
    if not isinstance(value, kind):
        hint = " Pass its last step, pipeline[-1]." * isinstance(value, Pipeline)
        raise TypeError(f"plot.{function} takes {wanted}; got {type(value).__name__}.{hint}")
    if hasattr(value, "fit"):
        check_is_fitted(value)


def partition_rows(partition: Any, function: str) -> MassRows:
    require(partition, CredalPartition, function, "a CredalPartition, such as model.partition_")
    return rows_of(partition)
