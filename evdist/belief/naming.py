"""The names that a user gives to clusters. They are kept as a value for each cluster."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from evdist.belief.frames import Frame
from evdist.belief.rows import MassRows
from evdist.intake import brief


def given_names(rows: MassRows) -> list[str] | None:
    """A name for each cluster, or None if they have not been named."""
    names = (rows.per_cluster or {}).get("name")
    return None if names is None else list(map(str, names))


def shown_names(rows: MassRows) -> list[str]:
    """The given names, or else the elements of the frame as text."""
    return given_names(rows) or list(map(str, rows.frame))


def with_names(rows: MassRows, names: Any) -> MassRows:
    """These rows with new names. A cluster that gets none keeps the one that it shows now."""
    found = dict(zip(rows.frame, shown_names(rows), strict=True))
    for cluster, name in _by_cluster(names, rows.frame).items():
        if cluster not in found and cluster == -1:  # a summary has this row, which is no cluster
            continue
        if cluster not in found:
            raise ValueError(
                f"names has the key {cluster!r}; the clusters are {brief(rows.frame)}."
            )
        if isinstance(name, str):
            found[cluster] = str(name)
        elif not (pd.api.types.is_scalar(name) and pd.isna(name)):
            raise TypeError(f"Names must be text, but that of cluster {cluster!r} is {name!r}.")
    return rows.with_cluster_values(name=np.array(list(found.values()), object))


def _by_cluster(names: Any, frame: Frame) -> Mapping[Any, Any]:
    if isinstance(names, pd.Series):
        if len(twice := names.index[names.index.duplicated()].tolist()):
            raise ValueError(f"names has several values for cluster {twice[0]!r}.")
        return names.to_dict()
    if isinstance(names, Mapping):
        return names
    unordered = isinstance(names, str | bytes | set | frozenset | pd.DataFrame)
    if unordered or not isinstance(names, Iterable):
        raise TypeError(f"names must be a Series, a dict or a list; got {type(names).__name__}.")
    if len(listed := list(names)) != len(frame):
        raise ValueError(f"There are {len(listed):,} names for {len(frame):,} clusters.")
    return dict(zip(frame, listed, strict=True))
