"""Pairs of row numbers, as a user gives them."""

from typing import Any

import numpy as np

from evdist.compiled.jit import Array


def read_row_pairs(given: Any, name: str, n_rows: int) -> Array:
    """Integers of shape (p, 2), in the given order."""
    wanted = f"{name} must hold pairs of row numbers, such as [[0, 5], [2, 7]]"
    try:
        pairs = np.asarray([] if given is None else list(given) if _is_stream(given) else given)
    except ValueError:
        raise ValueError(f"{wanted}, but its entries differ in length.") from None
    if not pairs.size:
        return np.empty((0, 2), np.int64)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise ValueError(f"{wanted}, but has shape {pairs.shape}.")
    if pairs.dtype == object:  # as pandas' nullable integers arrive
        pairs = np.array(pairs.tolist())
    if pairs.dtype.kind not in "iuf" or (pairs != np.round(pairs)).any():
        raise ValueError(f"{wanted}, but holds values that are not whole numbers.")
    if len(beyond := pairs[(pairs < 0) | (pairs >= n_rows)]):
        raise ValueError(
            f"{name} holds {beyond[0]:.0f}, which is out of range: the rows are numbered by "
            f"position, from 0 to {n_rows - 1}."
        )
    return pairs.astype(np.int64)


def _is_stream(given: Any) -> bool:
    return isinstance(given, set | frozenset) or hasattr(given, "__next__")
