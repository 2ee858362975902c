"""The tasks of a shuffle: one for each sender, a barrier, and one for each target.

On a cluster, senders hand their pieces to Dask's peer-to-peer shuffle, and the barrier only waits
for them. Under any other scheduler the pieces pass through the barrier. The tasks find out which
as they run, so a lazy result can be computed either way.
"""

import uuid
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.task_spec import GraphNode, List, Task, TaskRef

from evdist import __version__
from evdist.blocks.core import join, new_key
from evdist.blocks.scheduling import Unfused
from evdist.blocks.workers import if_version_is
from evdist.compiled.jit import Array
from evdist.upstream import PeerShuffle, running_key

Parcel = tuple[Array, ...]


class Arrived(NamedTuple):
    """A target's rows: first ``counts[0]`` from ``senders[0]``, and so on in ascending order."""

    columns: Parcel
    senders: Array
    counts: Array


class _Sent(NamedTuple):
    """What some senders leave behind: an ``attempt`` of the cluster's, or else their ``pieces``."""

    no_rows: Parcel  # for the types and shapes of the columns
    attempt: int | None
    pieces: dict[int, list[tuple[int, Parcel]]]  # by target, with their senders


def deliver(
    graph: dict[Hashable, Any], parcels: Sequence[GraphNode], n_targets: int, first: int = 0
) -> list[Task | TaskRef]:
    """Add the senders to ``graph``, and give an expression for what has ``Arrived`` at each target.

    Targets go to the workers in turn, as if there were ``first`` others before them. Only its own
    worker can evaluate an expression, so no task may hold two: see ``received``.
    """
    token, checked = uuid.uuid4().hex, partial(if_version_is, __version__)
    senders = [(f"evdist-send-{token}", k) for k in range(len(parcels))]
    shuffle = None
    if len(senders) > 1 and n_targets > 1:  # or else plain dependencies are few enough
        disk = dask.config.get("distributed.p2p.storage.disk", True)
        shuffle = PeerShuffle(f"evdist-{token}", n_targets, first, disk)
    for key, parcel in zip(senders, parcels, strict=True):
        graph[key] = Unfused(key, _send, shuffle, key, n_targets, Task(None, checked, parcel))
    sent = List(*map(TaskRef, senders))
    if n_targets == 1:
        return [Task(None, _joined_from, sent, 0)]
    if shuffle is None:  # each piece is picked in a task of its own, so that it alone travels
        keys = [(f"evdist-piece-{token}", k) for k in range(n_targets)]
        graph.update({key: Task(key, _joined_from, sent, key[1]) for key in keys})
        return list(map(TaskRef, keys))
    barrier = shuffle.barrier(_finish, shuffle, sent)
    graph[barrier.key] = barrier
    return [Task(None, _receive, shuffle, barrier.ref(), k) for k in range(n_targets)]


def received(graph: dict[Hashable, Any], arrivals: Sequence[Task | TaskRef]) -> list[Hashable]:
    """Add a task for the columns of each arrival, and give their keys."""
    name = new_key("receive")
    keys: list[Hashable] = [(name, k) for k in range(len(arrivals))]
    for key, arrival in zip(keys, arrivals, strict=True):
        graph[key] = Unfused(key, attrgetter("columns"), arrival)
    return keys


def _send(
    shuffle: PeerShuffle | None, key: tuple[str, int], n_targets: int, parcel: Parcel
) -> _Sent:
    no_rows, sender = tuple(column[:0].copy() for column in parcel[1:]), key[1]
    if shuffle is not None and running_key() == key:
        return _Sent(no_rows, shuffle.send(sender, dict(_as_views(parcel, n_targets))), {})
    pieces = _as_copies(parcel, n_targets)
    return _Sent(no_rows, None, {target: [(sender, piece)] for target, piece in pieces})


def _as_copies(parcel: Parcel, n_targets: int) -> Iterator[tuple[int, Parcel]]:
    """The rows for each target that gets any, as arrays that can be freed one by one."""
    if n_targets == 1:
        yield 0, parcel[1:]
        return
    order, runs = _runs(parcel[0], n_targets)
    for target, run in runs.items():
        yield target, tuple(column.take(order[run], axis=0) for column in parcel[1:])


def _as_views(parcel: Parcel, n_targets: int) -> Iterator[tuple[int, Parcel]]:
    """The same as views of the sorted parcel. One copy is much quicker to allocate than many."""
    order, runs = _runs(parcel[0], n_targets)
    in_order = (np.diff(order) > 0).all()
    columns = [column if in_order else column.take(order, axis=0) for column in parcel[1:]]
    for target, run in runs.items():
        yield target, tuple(column[run] for column in columns)


def _runs(targets: Array, n_targets: int) -> tuple[Array, dict[int, slice]]:
    """The order that sorts the rows, and where each target's are in it."""
    ends = np.cumsum(counts := np.bincount(targets))
    runs = {k: slice(ends[k] - counts[k], ends[k]) for k in np.flatnonzero(counts).tolist()}
    return by_target(targets, n_targets), runs


def by_target(targets: Array, n_targets: int) -> Array:
    """The stable order of these targets. A parcel that is made in it is sent without a copy."""
    return np.argsort(targets.astype(np.min_scalar_type(n_targets)), kind="stable")  # by radix


def _finish(shuffle: PeerShuffle, sent: list[_Sent]) -> _Sent:
    pieces: dict[int, list[tuple[int, Parcel]]] = {}
    for own in sent:
        for target, piece in own.pieces.items():
            pieces.setdefault(target, []).extend(piece)
    attempts = [own.attempt for own in sent if own.attempt is not None]
    no_rows = join([own.no_rows for own in sent])
    return _Sent(no_rows, shuffle.finish(attempts) if attempts else None, pieces)


def _receive(shuffle: PeerShuffle, sent: _Sent, target: int) -> Arrived:
    # Only a cluster runs a task twice. Elsewhere, pieces can go as soon as they are joined.
    take = sent.pieces.pop if running_key() is None else sent.pieces.get
    pieces = list(take(target, []))
    if sent.attempt is not None:
        pieces += shuffle.receive(sent.attempt, target)
    return _joined([sent.no_rows], pieces)


def _joined_from(sent: list[_Sent], target: int) -> Arrived:
    pieces = [piece for own in sent for piece in own.pieces.get(target, [])]
    if len(sent) == len(pieces) == 1:  # spares a copy
        return _joined([], pieces)
    return _joined([own.no_rows for own in sent], pieces)


def _joined(no_rows: list[Parcel], pieces: list[tuple[int, Parcel]]) -> Arrived:
    pieces.sort(key=lambda piece: piece[0])
    senders = np.array([sender for sender, _ in pieces], np.int32)
    counts = np.array([len(columns[0]) for _, columns in pieces], np.intp)
    return Arrived(join([*no_rows, *(columns for _, columns in pieces)]), senders, counts)
