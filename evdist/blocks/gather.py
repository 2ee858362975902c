"""Moving rows between blocks, when no worker may hold them all.

A *parcel* is a block that is a tuple of arrays with matching rows, the first of which says for
each row the number of the block that it goes to.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from dask.task_spec import Task

from evdist.blocks.core import Blocks, cut
from evdist.blocks.delivery import Arrived, Parcel, deliver, received
from evdist.blocks.location import near
from evdist.compiled.jit import Array

# Requests go out in rounds, each from as many blocks as this share of those that answer. That
# bounds what is in flight, and what one block receives if every request is for it.
ROUND_SHARE = 1 / 8
# An array of up to this many numbers is cheaper to copy to every worker than to ask for by rows.
SHARED_VALUES = 2**24
# Single numbers are summed by key in blocks of this many, since a shuffle's cost is in its tasks.
KEYED_ROWS = 2**22


def reused(blocks: Blocks) -> Blocks:
    """Blocks that are computed once, however often they are used."""
    return blocks.pinned("reused")


def shuffle(parcels: Blocks, n_targets: int) -> Blocks:
    """Deliver rows. Each new block is a tuple without the targets, its rows in their old order."""
    graph = dict(parcels.graph)
    arrived = received(graph, deliver(graph, parcels.tasks, n_targets))
    return replace(parcels.referring_to(graph, arrived), known_lengths=None)


def exchange(
    requests: Blocks, holders: Blocks, answer: Callable[..., Parcel], n_rounds: int | None = None
) -> Blocks:
    """Send parcels to ``holders``, and bring back to each block the answers to its rows.

    ``answer(holder, *columns)`` returns arrays with a row for each answer, the first of which
    says which request it is for. The other arrays come back, in the order of the holders.
    Requests that are known to spread evenly over the holders may go out in only ``n_rounds``.
    """
    share = len(requests.tasks) / n_rounds if n_rounds else len(holders.tasks) * ROUND_SHARE
    return _exchange(requests, holders, answer, math.ceil(share))


def _exchange(
    requests: Blocks, holders: Blocks, answer: Callable[..., Parcel], per_round: int
) -> Blocks:
    holders = reused(holders)
    graph, answered = {**requests.graph, **holders.graph}, []
    for first in range(0, len(requests.tasks), per_round):
        asking = requests.tasks[first : first + per_round]
        asked = deliver(graph, asking, len(holders.tasks))
        replies = [
            Task(None, _reply, answer, holder, arrival)
            for holder, arrival in zip(holders.tasks, asked, strict=True)
        ]
        answered += received(graph, deliver(graph, replies, len(asking), first))
    remote = holders.remote or requests.uploaded
    return replace(requests.referring_to(graph, answered), uploaded=remote)


def gather_rows(source: Blocks, positions: Blocks, *, keep: bool = False) -> tuple[Blocks, Blocks]:
    """Blocks ``table`` and ``places``, such that ``table[places]`` is ``source[positions]``.

    ``source`` is measured, and ``positions`` has n × k row numbers. A row that is wanted many times
    travels once. Tables have no row for each object, so they cannot be cut anew. ``keep``
    persists them, for many passes.
    """
    source, positions = near(source, positions), near(positions, source)
    if source.n_rows * source.width <= SHARED_VALUES:
        whole = source.as_one().persist() if keep else source
        return whole.whole_for_each(positions), positions
    distinct = reused(positions.map(partial(np.unique, return_inverse=True)))
    # A block asks for no more than a block's worth of rows, so rounds can be larger.
    requests = distinct.field(0).map(partial(_requests, source.edges))
    answers = _exchange(requests, source, _rows_at, len(source.tasks))
    tables, places = answers.field(0), distinct.field(1, width=positions.width)
    if keep:
        tables, places = tables.persist(), places.persist()
    return replace(tables, known_lengths=None), places


def totals_by(keys: Blocks, values: Blocks, n_keys: int) -> Blocks:
    """``np.bincount(keys, values, n_keys)``, for measured blocks."""
    keys, values = (own.align(cut(keys.n_rows, KEYED_ROWS)) for own in (keys, values))
    lengths = cut(n_keys, KEYED_ROWS)
    arrived = shuffle(keys.map(partial(_keyed, KEYED_ROWS), values), len(lengths))
    arrived = replace(arrived, known_lengths=lengths)
    return reused(arrived.map(_totals, arrived.positions(), width=1))


def _keyed(size: int, keys: Array, values: Array) -> Parcel:
    return keys // size, keys, values


def _totals(arrived: Parcel, rows: pd.RangeIndex) -> Array:
    return np.bincount(arrived[0] - rows.start, arrived[1], len(rows)).astype(float, copy=False)


def _reply(answer: Callable[..., Parcel], holder: Any, arrived: Arrived) -> Parcel:
    requests, *columns = answer(holder, *arrived.columns)
    return np.repeat(arrived.senders, arrived.counts)[requests], *columns


def _requests(edges: Array, positions: Array) -> Parcel:
    owners = np.searchsorted(edges, positions, "right") - 1
    return owners, (positions - edges[owners]).astype(np.int32)


def _rows_at(block: Array, rows: Array) -> Parcel:
    return np.arange(len(rows)), block.take(rows, axis=0)
