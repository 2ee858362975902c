"""Frames: the names of the elements, and subsets as users write them."""

from collections.abc import Hashable, Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from evdist.intake import brief

Frame = tuple[Hashable, ...]


def read_frame(frame: Any, size: int | None = None) -> Frame:
    """Take a sequence of names, or a number of elements. None numbers ``size`` elements."""
    frame = size if frame is None else frame
    if isinstance(frame, Integral):
        frame = range(frame)
    if isinstance(frame, str | set | frozenset) or not isinstance(frame, Iterable):
        raise TypeError(f"frame must be a list of names or a number of elements; got {frame!r}.")
    plain = np.number | np.str_ | np.bool_
    names = tuple(name.item() if isinstance(name, plain) else name for name in frame)
    if not names or len(set(names)) < len(names):
        raise ValueError(f"frame must name at least one element, each once; got {brief(names)}.")
    if size is not None and len(names) != size:
        raise ValueError(f"frame has {len(names)} elements, but there are columns for {size}.")
    return names


class Subsets:
    """Reads subsets of one frame: a name, a collection of names, a mask, or ``...`` for all."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._positions = {name: position for position, name in enumerate(frame)}

    def members(self, subset: Any) -> tuple[int, ...]:
        if subset is ...:
            return tuple(range(len(self._frame)))
        if isinstance(subset, pd.Series) and subset.dtype.kind == "b":
            require_order(subset.index, self._frame, "The mask")
        named = isinstance(subset, Hashable) and subset in self._positions
        single = named or isinstance(subset, str | bytes) or not isinstance(subset, Iterable)
        names = [subset] if single else list(subset)
        ordered = not single and not isinstance(subset, set | frozenset)
        if ordered and names and all(isinstance(name, bool | np.bool_) for name in names):
            if len(names) == len(self._frame):
                return tuple(np.flatnonzero(names).tolist())
            if not isinstance(self._frame[0], bool):
                raise ValueError(f"The mask has {len(names)} values, the frame {len(self._frame)}.")
        for name in names:
            if name not in self._positions:
                raise ValueError(f"{name!r} is not in the frame {brief(self._frame)}.")
        return tuple(sorted({self._positions[name] for name in names}))


def require_same(first: Frame, second: Frame) -> None:
    if first != second:
        how = "in their order" if set(first) == set(second) else "in their elements"
        raise ValueError(f"The frames differ {how}: {brief(first)} and {brief(second)}.")


def require_order(labels: Any, frame: Frame, name: str) -> None:
    """Columns are read by position, so their labels must not be the frame's in another order."""
    names = () if labels is None else tuple(labels)
    if names not in (frame, tuple(range(len(frame)))) and set(names) == set(frame):
        raise ValueError(
            f"{name} is labelled {brief(names)}, but the frame's order is {brief(frame)}. "
            "Reorder it to match."
        )


def set_text(members: Iterable[int], frame: Frame) -> str:
    return "{" + ", ".join(str(frame[member]) for member in members) + "}"
