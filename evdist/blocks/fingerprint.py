"""A number that tells data from other data, however it is cut into blocks."""

from typing import Any

import numpy as np
import pandas as pd
from dask.tokenize import tokenize
from pandas.api.types import infer_dtype

from evdist.blocks.core import Blocks
from evdist.blocks.sampling import mix
from evdist.compiled.jit import Array, frozen, kernel


def fingerprint(rows: Blocks) -> str:
    """One pass over measured blocks of arrays or frames.

    Where rows differ in length, a block is a tuple of flat arrays, the first of which says in which
    of the block's rows each entry lies.
    """
    return f"{sum(rows.map(_of_block, rows.positions()).gather()) % 2**64:016x}"


def _of_block(block: Any, rows: pd.RangeIndex) -> int:
    if not len(rows):
        return 0
    if isinstance(block, tuple):
        local, *columns = block
        block, numbers = np.column_stack([_bits(own) for own in columns]), rows.start + local
    else:
        block, numbers = _bits(np.asarray(block)).reshape(len(rows), -1), rows.to_numpy()
    return int(_hashed(frozen(block), frozen(numbers, np.int64)))


def _bits(values: Array) -> Array:
    if values.dtype.kind in "biufmM":
        return values.astype(np.float64, copy=False).view(np.uint64)
    items = values.astype(object).ravel()
    if infer_dtype(items, skipna=False) != "string":
        # Unlike str(), a token is whole for a long array, and the same in every process for a set.
        items = np.array([item if isinstance(item, str) else tokenize(item) for item in items], "O")
    return pd.util.hash_array(items)


@kernel
def _hashed(bits: Array, numbers: Array) -> Any:
    """The sum of the rows' hashes, each of which depends on the row's number."""
    total = np.uint64(0)
    for row in range(len(bits)):
        place = mix(np.uint64(numbers[row]) + np.uint64(1))
        own = place
        for column in range(bits.shape[1]):
            own += mix(bits[row, column] + mix(place + np.uint64(column)))
        total += mix(own)
    return total
