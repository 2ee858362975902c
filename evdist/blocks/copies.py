"""A private copy of in-memory rows, so that a result does not follow later changes to its input."""

from contextlib import suppress
from dataclasses import replace
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from evdist.blocks.core import Blocks

MOST_BYTES_IN_MEMORY = 2**27


def own_copy(rows: Blocks, dtype: np.dtype[Any]) -> Blocks:
    """A large copy is mapped from a temporary file, which has no name and goes with the blocks."""
    if rows.n_rows * rows.width * dtype.itemsize > MOST_BYTES_IN_MEMORY:
        with suppress(OSError), TemporaryFile() as file:  # a container may have no disk to write
            for task in rows.tasks:
                file.write(replace(rows, tasks=(task,)).compute())
            file.flush()
            mapped = np.memmap(file, dtype, "r", shape=(rows.n_rows, rows.width))
            return Blocks.from_memory(np.asarray(mapped), rows.lengths)
    return rows.map(np.array).in_memory()
