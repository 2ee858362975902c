"""Checks for the methods that start from a centre for each cluster."""

from typing import Any

import numpy as np

from evdist.compiled.jit import Array
from evdist.intake import Table, read_table


def given_centers(model: Any, table: Table) -> Array | None:
    """A model's ``init``, unless it is a name."""
    if isinstance(model.init, str):
        return None
    if model.n_clusters == "auto":
        raise ValueError("n_clusters='auto' finds its own start: leave out init, or give a number.")
    if model.n_init not in ("auto", 1):
        raise ValueError(f"n_init={model.n_init} needs random starts, but init gives one.")
    centers = read_table(model.init, "init").values.compute().astype(float)
    if centers.shape != (shape := (model.n_clusters, table.n_columns)):
        raise ValueError(
            f"init must have shape {shape}, a centre for each cluster; got {centers.shape}."
        )
    if not np.isfinite(centers).all():
        raise ValueError("init must be finite, but holds NaN or infinity.")
    names, given = table.names or (), tuple(getattr(model.init, "columns", ()))
    if given != names and set(given) == set(names):
        raise ValueError("init has the columns of X in another order: pass init[X.columns].")
    return centers


def require_enough_objects(table: Table, n_clusters: int) -> None:
    if table.values.n_rows < n_clusters:
        raise ValueError(
            f"X has fewer objects than clusters: n_samples={table.values.n_rows}, and "
            f"n_clusters={n_clusters}."
        )
