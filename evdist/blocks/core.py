"""Blocks: rows cut into consecutive pieces, each described by a Dask task."""

from __future__ import annotations

import math
import operator
import uuid
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, islice, pairwise
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from dask.core import flatten
from dask.optimization import cull
from dask.sizeof import sizeof
from dask.task_spec import DataNode, GraphNode, List, Task, TaskRef
from numpy.typing import DTypeLike

from evdist import __version__
from evdist.blocks.cleanup import dropping_futures, made
from evdist.blocks.copies import ONCE, TWICE, needs_copies
from evdist.blocks.scheduling import Graph, active_client, run, run_alone
from evdist.blocks.workers import if_version_is

# In-memory data is cut into views of this size: enough of them to share among threads, and each
# below the 10 MB at which distributed warns about a large graph.
BLOCK_VALUES = 2**20
BLOCK_ROWS = 2**17
# A task on a cluster costs about 2 ms, so a reduction joins blocks smaller than this.
FUSED_VALUES = 2**18
FAN_IN = 16
# A function that holds more than this is a key of the graph, which reaches each worker once, where
# a part of every task would be sent with each.
SHARED_BYTES = 2**18


def cut(n_rows: int, size: int) -> tuple[int, ...]:
    """Lengths of blocks of ``size`` rows and a shorter last one; at least one block."""
    return tuple(min(size, n_rows - start) for start in range(0, max(n_rows, 1), size))


def block_rows(width: int) -> int:
    """How many rows of ``width`` numbers make a block, where evdist is free to choose."""
    return max(1, min(BLOCK_ROWS, BLOCK_VALUES // max(width, 1)))


def join(parts: Iterable[Any]) -> Any:
    """Put arrays, indexes or frames end to end. Tuples of them are joined field by field.

    Any other kind of block has ``len``, row indexing and a static ``join_rows(parts)``.
    """
    first = (parts := list(parts))[0]
    if len(parts) == 1 or first is None:
        return first
    if isinstance(first, tuple):
        return tuple(join(same_field) for same_field in zip(*parts, strict=True))
    if hasattr(type(first), "join_rows"):
        return first.join_rows(parts)
    if isinstance(first, pd.Index):
        filled = [part for part in parts if len(part)] or [first]
        return filled[0].append(filled[1:])
    return pd.concat(parts) if isinstance(first, pd.DataFrame) else np.concatenate(parts)


def add(parts: Iterable[Any]) -> Any:
    """Sum partial results. Tuples of them are summed field by field."""
    if isinstance((parts := list(parts))[0], tuple):
        return tuple(add(same_field) for same_field in zip(*parts, strict=True))
    return sum(parts[1:], parts[0])


def by_slices(work: Callable[..., Any], size: int, *columns: Any) -> Iterator[Any]:
    """``work`` on matching slices of ``size`` rows; once if there are no rows."""
    starts = range(0, max(len(columns[0]), 1), size)
    return (work(*(own[start : start + size] for own in columns)) for start in starts)


def in_threads(work: Callable[[int, int], Any], lengths: Sequence[int]) -> list[Any]:
    """``work(start, stop)`` for consecutive ranges of these lengths, on this process's threads."""
    return Blocks.from_ranges(work, lengths, width=1).gather()


def unmasked(data: Any) -> np.ndarray:
    """A plain array, in which what was masked is missing: NaN among numbers, and else None."""
    if not np.ma.is_masked(data):
        return np.asarray(data)
    if data.dtype.kind in "biuf":
        return data.astype(data.dtype if data.dtype.kind == "f" else float).filled(np.nan)
    return np.where(data.mask, np.array(None), data.data.astype(object))


def _side_by_side(*chunks: Any) -> np.ndarray:
    return unmasked(chunks[0]) if len(chunks) == 1 else np.hstack(list(map(unmasked, chunks)))


def _rows(block: Any, rows: Any) -> Any:
    if isinstance(block, tuple):
        return tuple(_rows(own, rows) for own in block)
    return block.iloc[rows] if isinstance(block, pd.DataFrame) else block[rows]


def _itself(block: Any) -> Any:
    return block


def _together(*blocks: Any) -> tuple[Any, ...]:
    return blocks


def _size(held: Any) -> int:
    """The bytes that a function carries in its arguments, or in the object that it is bound to."""
    if isinstance(held, partial):
        return sum(map(_size, (held.func, *held.args, *held.keywords.values())))
    return sizeof(getattr(held, "__self__", held))


def new_key(action: str) -> str:
    # Random, not a hash of the contents: hashing reads all the data, and a key that outlives a
    # rewritten store, or is shared by two fits on one client, brings back stale results.
    return f"evdist-{action}-{uuid.uuid4().hex}"


@dataclass(frozen=True, eq=False, repr=False)
class Blocks:
    """The one form in which methods see rows, whether in memory or not.

    A block is an array, a pandas frame or an index. Operations nest the blocks' tasks, so a chain
    of them runs as one task a block, and nothing is computed before a result is asked for.

    Attributes
    ----------
    tasks
        One expression for each block.
    graph
        The keys that those expressions refer to.
    known_lengths
        Rows in each block; None until ``measured`` for a Dask dataframe.
    width
        Numbers in a row, which decides what counts as a small block.
    lazy
        Whether results go back to the user as Dask collections.
    uploaded
        Whether these are in-memory rows that now live on the cluster.
    """

    tasks: tuple[GraphNode, ...]
    graph: Graph = field(default_factory=dict)
    known_lengths: tuple[int, ...] | None = None
    width: int = 1
    lazy: bool = False
    uploaded: bool = False

    @classmethod
    def from_memory(cls, rows: Any, lengths: Sequence[int] | None = None) -> Blocks:
        """Cut an array, a frame or an index into views."""
        width = math.prod(rows.shape[1:])
        lengths = tuple(lengths or cut(len(rows), block_rows(width)))
        bounds = pairwise(accumulate(lengths, initial=0))
        tasks = tuple(DataNode(None, _rows(rows, slice(*bound))) for bound in bounds)
        return cls(tasks, {}, lengths, width)

    @classmethod
    def from_dask(cls, array: da.Array, side_by_side: Callable[..., Any] = _side_by_side) -> Blocks:
        """Take an array of one or two dimensions, keeping its chunks of rows."""
        keys = array.__dask_keys__()
        graph = dict(array.__dask_optimize__(array.__dask_graph__(), keys))
        rows = [[TaskRef(key) for key in flatten([row])] for row in keys]
        tasks = tuple(Task(None, side_by_side, *row) for row in rows)
        lengths = None if math.isnan(array.shape[0]) else tuple(map(int, array.chunks[0]))
        return cls(tasks, graph, lengths, math.prod(array.shape[1:]), lazy=True)

    @classmethod
    def from_keys(cls, graph: Graph, keys: Sequence[Hashable], width: int) -> Blocks:
        """Take blocks of unknown lengths from a graph."""
        tasks = tuple(Task(None, _itself, TaskRef(key)) for key in keys)
        return cls(tasks, graph, None, width, lazy=True)

    @classmethod
    def from_ranges(
        cls,
        read: Callable[[int, int], Any],
        lengths: Sequence[int],
        *,
        width: int,
        lazy: bool = False,
    ) -> Blocks:
        """Make each block by calling ``read(start, stop)``."""
        bounds = pairwise(accumulate(lengths, initial=0))
        tasks = tuple(Task(None, read, *bound) for bound in bounds)
        return cls(tasks, {}, tuple(lengths), width, lazy)

    @property
    def lengths(self) -> tuple[int, ...]:
        """Rows in each block. Unknown ones are counted every time: see ``measured``."""
        return self.known_lengths or tuple(self.map(len).gather())

    @property
    def n_rows(self) -> int:
        return sum(self.lengths)

    @property
    def edges(self) -> np.ndarray:
        """The number of each block's first row, and last the number of rows."""
        return np.cumsum([0, *self.lengths])

    @property
    def remote(self) -> bool:
        """Whether these blocks are computed on the cluster, if there is one."""
        return self.lazy or self.uploaded

    def measured(self) -> Blocks:
        """The same blocks with known lengths, at the cost of a pass if they were not."""
        return replace(self, known_lengths=self.lengths)

    def positions(self) -> Blocks:
        """The global row numbers of each block, as ranges."""
        return Blocks.from_ranges(pd.RangeIndex, self.lengths, width=0, lazy=self.lazy)

    def numbers(self) -> Blocks:
        """Each block's own number, for a function that ``map`` applies."""
        return constants(range(len(self.tasks)))

    def map(
        self, function: Callable[..., Any], *others: Blocks, width: int | None = None
    ) -> Blocks:
        """Apply a function to each block and the matching blocks of ``others``."""
        operands = (self, *others)
        tasks = zip(*(operand.tasks for operand in operands), strict=True)
        graph = {key: task for operand in operands for key, task in operand.graph.items()}
        call: tuple[Any, ...] = (function,)
        if any(own.remote for own in operands) and _size(function) > SHARED_BYTES:
            key = new_key("function")
            graph[key], call = DataNode(key, function), (operator.call, TaskRef(key))
        return Blocks(
            tuple(Task(None, *call, *blocks) for blocks in tasks),
            graph,
            self.known_lengths,
            self.width if width is None else width,
            any(operand.lazy for operand in operands),
            any(operand.uploaded for operand in operands),
        )

    def reduce(
        self,
        function: Callable[..., Any],
        *others: Blocks,
        merge: Callable[[Sequence[Any]], Any] = add,
        fan_in: int = FAN_IN,
    ) -> Any:
        """Map blocks to partial results, and merge those in order, ``fan_in`` at a time.

        Small blocks are joined first, so ``function`` must not depend on where blocks end.
        """
        operands: Sequence[Blocks] = (self, *others)
        if self.known_lengths is not None:
            lengths = fused(self.known_lengths, FUSED_VALUES // max(self.width, 1))
            operands = [operand.align(lengths) for operand in operands]
        parts = operands[0].map(function, *operands[1:])
        if not (parts.remote or parts.graph):
            return _merged(run_alone(parts.tasks), len(parts.tasks), merge, fan_in)
        return merge(parts._fewer(merge, fan_in).gather())  # noqa: SLF001

    def merged(self, merge: Callable[[Sequence[Any]], Any], fan_in: int = FAN_IN) -> Blocks:
        """The partial results in these blocks merged into one block, which is not yet computed."""
        parts = self._fewer(merge, fan_in).pinned("part")
        return replace(parts, tasks=(Task(None, merge, List(*parts.tasks)),), known_lengths=(1,))

    def _fewer(self, merge: Callable[[Sequence[Any]], Any], fan_in: int) -> Blocks:
        """Merge ``fan_in`` partial results at a time, until no more than that many are left."""
        parts = self
        while len(parts.tasks) > fan_in:
            parts = parts.pinned("reduce")
            groups = [parts.tasks[k : k + fan_in] for k in range(0, len(parts.tasks), fan_in)]
            parts = replace(parts, tasks=tuple(Task(None, merge, List(*group)) for group in groups))
        return parts

    def align(self, lengths: Sequence[int] | None) -> Blocks:
        """Cut the same rows into blocks of other lengths, if those are known.

        Blocks that are tuples are cut field by field. Their own lengths must be known.
        """
        if lengths is None:
            return self
        lengths, own = tuple(lengths), self.lengths
        if lengths == own:
            return replace(self, known_lengths=own)
        edges, new_edges = np.cumsum([0, *own]), np.cumsum([0, *lengths])
        # A block that is split must be computed once, not once for each of its pieces.
        source = self if np.isin(new_edges, edges).all() else self.pinned("split")
        tasks = []
        for start, stop in pairwise(new_edges):
            first = min(int(np.searchsorted(edges, start, "right")) - 1, len(own) - 1)
            last = max(int(np.searchsorted(edges, stop, "left")), first + 1)
            pieces = [
                Task(None, _rows, source.tasks[k], slice(max(start - edges[k], 0), stop - edges[k]))
                for k in range(first, last)
                if own[k] or k == first
            ]
            tasks.append(Task(None, join, List(*pieces)))
        return replace(source, tasks=tuple(tasks), known_lengths=lengths)

    def as_one(self) -> Blocks:
        """These rows in one block. Its task reads them alone, and not all that they are made of."""
        made_of_others = len(self.tasks) > 1 and self.graph
        return (self.pinned("piece") if made_of_others else self).align([self.n_rows])

    def whole_for_each(self, like: Blocks) -> Blocks:
        """All these rows, joined once, as the match of every block of ``like``."""
        whole = self.as_one().pinned("whole")
        return replace(whole, tasks=whole.tasks * len(like.tasks))

    def take(self, rows: range | np.ndarray) -> Blocks:
        """Keep the rows at these positions, which must lie in range. Other blocks are not read."""
        if isinstance(rows, range) and rows.step < 0:
            rows = np.asarray(rows, np.intp)
        if isinstance(rows, np.ndarray) and (rows[1:] < rows[:-1]).any():
            order = np.argsort(rows, kind="stable")
            in_order = self.take(rows[order]).as_one()
            return in_order.map(partial(_rows, rows=np.argsort(order)))
        tasks, lengths = [], []
        edges = list(accumulate(self.lengths, initial=0))
        ends = [bisect_left(rows, edge) for edge in edges]
        for task, edge, (low, high) in zip(self.tasks, edges, pairwise(ends), strict=False):
            if low < high:
                picked = rows[low:high]
                if isinstance(picked, range):
                    local = slice(picked.start - edge, picked.stop - edge, picked.step)
                else:
                    local = picked - edge
                tasks.append(Task(None, _rows, task, local))
                lengths.append(high - low)
        if not tasks:
            tasks, lengths = [Task(None, _rows, self.tasks[0], slice(0))], [0]
        return replace(self, tasks=tuple(tasks), known_lengths=tuple(lengths))

    def only(self, numbers: Iterable[int]) -> Blocks:
        """The blocks with these numbers, whose lengths are no longer known."""
        return replace(self, tasks=tuple(self.tasks[k] for k in numbers), known_lengths=None)

    def each(self) -> Iterator[Blocks]:
        """Every block on its own, so that one can be computed without the others."""
        return (replace(self, tasks=(task,), known_lengths=None) for task in self.tasks)

    def followed_by(self, block: Any) -> Blocks:
        tasks = *self.tasks, DataNode(None, block)
        return replace(self, tasks=tasks, known_lengths=(*self.lengths, len(block)))

    def where(self, mask: Blocks) -> Blocks:
        """Keep the rows where the matching blocks of ``mask`` are true."""
        return replace(self.map(_rows, mask), known_lengths=None)

    def upload(self) -> Blocks:
        """Move in-memory rows to the cluster, if there is one, for many passes over them.

        Each block becomes a task of its own. Unlike scattered data, which is lost with its worker,
        the scheduler can then send it again.
        """
        client = None if self.remote or len(self.tasks) == 1 else active_client(wait=True)
        if client is None:
            return self
        name, graph = new_key("upload"), {}
        for number, one in enumerate(self.each()):
            [block] = one.gather()
            with dropping_futures():
                graph[name, number] = client.submit(_itself, block, key=(name, number))
            made(graph[name, number])
        return replace(self.referring_to(graph), uploaded=True)

    def persist(self) -> Blocks:
        """Compute the blocks and keep them: on the cluster if they are made there, else here.

        The cluster keeps two copies of blocks that would be costly to lose: see ``copies.py``.
        """
        client = active_client(wait=True) if self.remote else None
        if client is None:
            return replace(self.in_memory(), lazy=self.lazy)
        if twice := needs_copies(self.graph):
            from evdist.blocks.copier import Copier  # imports distributed, which is slow

            Copier.install(client)
        graph, keys = self.as_graph(TWICE if twice else ONCE)
        with dropping_futures():
            futures = client.get(graph, keys, sync=False)
        made(*futures)
        return self.referring_to(dict(zip(keys, futures, strict=True)))

    def in_memory(self) -> Blocks:
        """Compute the blocks and keep them in this process, as in-memory rows."""
        blocks = self.gather()
        lengths = self.known_lengths or tuple(map(len, blocks))
        return replace(constants(blocks), known_lengths=lengths, width=self.width)

    def gather(self) -> list[Any]:
        """Compute the blocks and bring them to this process."""
        if not (self.remote or self.graph):
            return list(run_alone(self.tasks))
        return run(*self.as_graph("block"), here=not self.remote)

    def compute(self) -> Any:
        """All the rows, in memory."""
        return join(self.gather())

    def zip(self, *others: Blocks) -> Blocks:
        """Blocks that are tuples, of each block and the matching blocks of ``others``."""
        return self.map(_together, *others)

    def field(self, position: int, *, width: int = 1) -> Blocks:
        """One field of blocks that are tuples."""
        return self.map(operator.itemgetter(position), width=width)

    def column(self, position: int) -> Blocks:
        """One column of blocks that are matrices."""
        return self.map(partial(np.take, indices=position, axis=1), width=1)

    def result(self, dtype: DTypeLike, shape: tuple[int, ...] = ()) -> Any:
        """The rows, each of this shape, as the user gets them: a Dask array or a numpy array."""
        if not self.lazy:
            return self.compute()
        graph, keys = self.as_graph("rows", (0,) * len(shape))
        lengths = self.known_lengths or (math.nan,) * len(keys)
        meta = np.empty((0,) * (1 + len(shape)), dtype)
        return da.Array(graph, keys[0][0], (lengths, *((size,) for size in shape)), meta=meta)

    def as_graph(self, action: str, suffix: tuple[int, ...] = ()) -> tuple[Graph, list[Any]]:
        """A graph with a new key for each block, and those keys."""
        name = new_key(action)
        keys = [(name, number, *suffix) for number in range(len(self.tasks))]
        checked = partial(if_version_is, __version__)
        own = {key: Task(key, checked, task) for key, task in zip(keys, self.tasks, strict=True)}
        return cull({**self.graph, **own}, keys)[0], keys

    def pinned(self, action: str) -> Blocks:
        """The same blocks, each under a key of the graph, as they may be already."""
        if all(isinstance(task, Task) and task.func is _itself for task in self.tasks):
            return self
        graph, keys = self.as_graph(action)
        return self.referring_to(graph, keys)

    def referring_to(self, graph: Graph, keys: Sequence[Hashable] | None = None) -> Blocks:
        tasks = Blocks.from_keys(graph, keys or list(graph), self.width).tasks
        return replace(self, tasks=tasks, graph=graph)


def constants(values: Iterable[Any]) -> Blocks:
    """A value for each block, to pass to ``Blocks.map``."""
    return Blocks(tuple(DataNode(None, value) for value in values))


def _merged(
    parts: Iterator[Any], count: int, merge: Callable[[Sequence[Any]], Any], fan_in: int
) -> Any:
    """Merge along the tree of ``Blocks.reduce`` as the parts come, so that few are held."""
    if count <= fan_in:
        return merge(list(parts))
    n_groups = -(-count // fan_in)
    return _merged(
        (merge(list(islice(parts, fan_in))) for _ in range(n_groups)), n_groups, merge, fan_in
    )


def fused(lengths: Sequence[int], enough: int) -> list[int]:
    """Join runs of blocks while they stay within ``enough`` rows, and drop the empty ones."""
    joined = [0]
    for length in lengths:
        if length and joined[-1] and joined[-1] + length > enough:
            joined.append(0)
        joined[-1] += length
    return joined
