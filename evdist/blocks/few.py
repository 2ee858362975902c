"""Answers for a few rows, from only the blocks that they need, and where possible without Dask."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from evdist.blocks.core import Blocks, constants, join
from evdist.blocks.gather import gather_rows
from evdist.blocks.location import as_lazy_as
from evdist.blocks.scheduling import active_client

# So many rows are quicker to pick from their blocks than to send through a scheduler.
FEW_POSITIONS = 2**16


def are_few(rows: Blocks, most: float) -> bool:
    """Whether these rows are in this process, and no more than ``most``."""
    return not rows.remote and rows.n_rows <= most


def map_some(
    function: Callable[..., Any], numbers: Sequence[int], arguments: Sequence[Any], *sources: Blocks
) -> list[Any]:
    """``function(*blocks, argument)`` for the blocks with these numbers. No other block is read.

    This thread does it, unless the blocks are a cluster's to hold or to read.
    """
    first, *others = (own.only(numbers) for own in sources)
    found = first.map(function, *others, constants(arguments))
    if found.graph or (found.lazy and active_client() is not None):
        return found.gather()
    return [task({}) for task in found.tasks]


def look_up_rows(source: Blocks, positions: Blocks) -> tuple[Blocks, Blocks]:
    """What ``gather_rows`` gives. A few positions are looked up now, in their blocks alone."""
    if not are_few(positions, FEW_POSITIONS / positions.width) or not positions.n_rows:
        return gather_rows(source, positions)
    edges = source.edges
    wanted, places = np.unique(positions.compute() % edges[-1], return_inverse=True)
    numbers, firsts = np.unique(np.searchsorted(edges, wanted, "right") - 1, return_index=True)
    local = [rows - edges[k] for k, rows in zip(numbers, np.split(wanted, firsts[1:]), strict=True)]
    table = join(map_some(partial(np.take, axis=0), numbers.tolist(), local, source))
    return constants([table] * len(positions.tasks)), Blocks.from_memory(places, positions.lengths)


def rows_at(source: Blocks, positions: Blocks) -> Blocks:
    """``source[positions]``, which is lazy only if the positions are."""
    table, places = look_up_rows(source, positions)
    found = table.map(partial(np.take, axis=0), places, width=source.width * positions.width)
    return as_lazy_as(replace(found, known_lengths=positions.known_lengths), positions)
