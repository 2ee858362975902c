"""Moving rows between blocks, when no worker may hold them all.

A *parcel* is a block that is a tuple of arrays with matching rows, the first of which says for
each row the number of the block that it goes to.
"""

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from dask.task_spec import List, Task, TaskRef

from evdist.blocks.core import Blocks, cut, join, new_key
from evdist.blocks.location import near
from evdist.compiled.jit import Array

Parcel = tuple[Array, ...]

# Beyond this many blocks a shuffle takes several stages, so that tasks grow as n log n, not as n².
FAN_OUT = 32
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
    graph, keys = parcels.as_graph("parcel")
    arrived = _deliver(graph := dict(graph), keys, n_targets)
    delivered = replace(parcels.referring_to(graph, arrived), known_lengths=None)
    return delivered.map(operator.itemgetter(slice(1, None)))


def exchange(requests: Blocks, holders: Blocks, answer: Callable[..., Parcel]) -> Blocks:
    """Send parcels to ``holders``, and bring back to each block the answers to its rows.

    ``answer(holder, *columns)`` returns arrays with a row for each answer, the first of which
    says which request it is for. The other arrays come back, in the order of the holders.
    """
    asking, askers = requests.as_graph("request")
    holding, servers = holders.as_graph("holder")
    graph, answered = {**asking, **holding}, []
    per_round = math.ceil(len(servers) * ROUND_SHARE)
    for start in range(0, len(askers), per_round):
        senders = askers[start : start + per_round]
        signed = [_add(graph, _signed, TaskRef(key), k) for k, key in enumerate(senders)]
        replies = [
            _add(graph, _reply, answer, TaskRef(server), TaskRef(key))
            for server, key in zip(servers, _deliver(graph, signed, len(servers)), strict=True)
        ]
        answered += _deliver(graph, replies, len(senders))
    remote = holders.lazy or holders.uploaded or requests.uploaded
    result = replace(requests.referring_to(graph, answered), uploaded=remote)
    return result.map(operator.itemgetter(slice(1, None)))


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
    edges = np.cumsum([0, *source.lengths])
    distinct = reused(positions.map(partial(np.unique, return_inverse=True)))
    answers = exchange(distinct.field(0).map(partial(_requests, edges)), source, _rows_at)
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


def _add(graph: dict[Hashable, Any], function: Callable[..., Any], *arguments: Any) -> Hashable:
    key = new_key(function.__name__.strip("_"))
    graph[key] = Task(key, function, *arguments)
    return key


def _deliver(graph: dict[Hashable, Any], keys: Sequence[Hashable], n_targets: int) -> list[Any]:
    """Add the tasks of a shuffle. Each stage settles one more digit of every row's target."""
    count = max(len(keys), n_targets)
    n_stages = (
        1 if len(keys) * n_targets <= FAN_OUT * count else math.ceil(math.log(count, FAN_OUT))
    )
    radix = math.ceil(count ** (1 / n_stages))
    holding = dict(enumerate(keys))
    for unit in (radix**stage for stage in range(n_stages)):
        arriving: dict[int, list[TaskRef]] = {}
        for number, key in sorted(holding.items()):
            digits = range(min(radix, math.ceil((n_targets - number % unit) / unit)))
            split = _add(graph, _split, TaskRef(key), unit, radix, len(digits))
            for digit in digits:
                receiver = number + (digit - number // unit % radix) * unit
                piece = _add(graph, operator.getitem, TaskRef(split), digit)
                arriving.setdefault(receiver, []).append(TaskRef(piece))
        holding = {number: _add(graph, join, List(*refs)) for number, refs in arriving.items()}
    return [holding[number] for number in range(n_targets)]


def _split(parcel: Parcel, unit: int, radix: int, count: int) -> list[Parcel]:
    if count == 1:
        return [parcel]
    digits = (parcel[0] // unit % radix).astype(np.min_scalar_type(radix))  # for a radix sort
    order = np.argsort(digits, kind="stable")
    pieces = np.split(order, np.cumsum(np.bincount(digits, minlength=count))[:-1])
    return [tuple(column.take(rows, axis=0) for column in parcel) for rows in pieces]


def _signed(parcel: Parcel, sender: int) -> Parcel:
    return parcel[0], np.full(len(parcel[0]), sender, np.int32), *parcel[1:]


def _reply(answer: Callable[..., Parcel], holder: Any, parcel: Parcel) -> Parcel:
    requests, *columns = answer(holder, *parcel[2:])
    return parcel[1][requests], *columns


def _requests(edges: Array, positions: Array) -> Parcel:
    owners = np.searchsorted(edges, positions, "right") - 1
    return owners, positions - edges[owners]


def _rows_at(block: Array, rows: Array) -> Parcel:
    return np.arange(len(rows)), block.take(rows, axis=0)
