"""A user's table with the result of ``near_duplicates`` beside it."""

from typing import Any

import numpy as np
import pandas as pd

from evdist.belief.attachment import attach_columns
from evdist.compiled.jit import Array
from evdist.intake import read_labels


def mark_duplicates(table: Any, kept: Any) -> Any:
    """The table with two more columns: ``kept``, and ``duplicate``, which marks the dropped rows.

    Rows are paired by position, and the result's type is chosen, as by ``CredalPartition.attach``.

    Parameters
    ----------
    table : dataframe or series
        pandas, Dask, polars or pyarrow, with a row for each of X.
    kept : array or Series
        What ``near_duplicates`` gave for X.

    Examples
    --------
    >>> mark_duplicates(pd.DataFrame({"text": ["hi", "hi!", "bye"]}), [0, 0, 2])
      text  kept  duplicate
    0   hi     0      False
    1  hi!     0       True
    2  bye     2      False
    """
    numbers, index = read_labels(kept, "kept")
    numbers = numbers.measured()
    results = numbers.map(as_columns, numbers.positions())
    no_results = as_columns(np.empty(0, np.int64), pd.RangeIndex(0))
    return attach_columns(table, results, no_results, index.with_lengths(numbers.lengths), "kept")


def as_columns(kept: Array, rows: pd.RangeIndex) -> pd.DataFrame:
    if kept.dtype.kind not in "iu":
        raise ValueError(f"kept must hold row numbers, from near_duplicates; got {kept.dtype}.")
    return pd.DataFrame({"kept": kept.astype(np.int64), "duplicate": kept != np.asarray(rows)})
