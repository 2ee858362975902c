"""Where rows and results live. Methods say what they need, and never ask whether data is lazy.

Lazy input gives lazy results. In-memory input may be uploaded for the work, and its results come
back to this process.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from evdist.blocks.compilation import run_ahead
from evdist.blocks.core import Blocks, block_rows, cut
from evdist.blocks.scheduling import active_client, refuse_if_huge
from evdist.compiled.jit import Array
from evdist.records import Stored

MOST_BYTES_IN_MEMORY = 2**27


class Kept(Blocks):
    """Blocks that a model holds: ``evdist.save`` writes them in parallel, and a pickle copies."""

    @classmethod
    def of(cls, blocks: Blocks) -> Kept:
        """Lazy blocks stay where they are. The others come here, so as to outlive any cluster."""
        if not blocks.lazy:  # in blocks that are small enough to upload
            blocks = blocks.align(cut(blocks.n_rows, block_rows(blocks.width))).in_memory()
        return cls(**vars(blocks))

    @classmethod
    def like(cls, given: Blocks, blocks: Blocks) -> Kept:
        """Keep ``blocks`` on the workers if the input ``given`` is lazy, and else here."""
        return cls.of(as_lazy_as(blocks, given))

    def __reduce__(self) -> tuple[Any, ...]:
        remedy = "Use evdist.save, which writes from the workers."
        refuse_if_huge(8 * self.n_rows * self.width, "A pickle of these rows", remedy)
        return _kept_in_memory, (self.compute(),)


def with_blocks_kept(state: dict[str, Any]) -> dict[str, Any]:
    """An object's fields as they are stored: those that are blocks become ``Kept``."""
    return {key: Kept.of(item) if isinstance(item, Blocks) else item for key, item in state.items()}


class StoredWithBlocks(Stored):
    """A stored value, some of whose fields are blocks."""

    def _to_store(self) -> dict[str, Any]:
        return with_blocks_kept(super()._to_store())


def _kept_in_memory(rows: Array) -> Kept:
    return Kept.of(Blocks.from_memory(rows))


def near(blocks: Blocks, others: Blocks) -> Blocks:
    """Upload in-memory blocks if ``others``, which they will meet, are on the cluster."""
    return blocks.upload() if others.remote else blocks


def as_lazy_as(blocks: Blocks, like: Blocks) -> Blocks:
    """Blocks that are computed where they would have been, but returned as ``like`` would be."""
    return replace(blocks, lazy=like.lazy, uploaded=blocks.remote)


def beside(blocks: Blocks, others: Blocks) -> Blocks:
    """Blocks that are computed where ``others`` are, without making those lazy."""
    return replace(blocks, lazy=False, uploaded=blocks.remote or others.remote)


def for_many_passes(blocks: Blocks) -> Blocks:
    """In-memory rows are computed once. Lazy ones may not fit, so each pass reads them again."""
    return blocks if blocks.lazy else blocks.persist()


def compile_ahead(blocks: Blocks, function: Callable[[Array], object], dtype: Any) -> None:
    """Have idle workers compile what ``function`` will need for these blocks, if those are theirs.

    They call it on a row of zeros, while the client goes on.
    """
    if client := blocks.remote and active_client():
        work = partial(function, np.zeros((1, blocks.width), dtype))
        run_ahead(client, (function.__qualname__, np.dtype(dtype)), work)


def computed(blocks: Blocks) -> Blocks:
    """Blocks of any kind, computed now: on the cluster if they are lazy, and else here."""
    kept = blocks.persist() if blocks.lazy else blocks.in_memory()
    return replace(kept, known_lengths=blocks.known_lengths)


def for_threads(blocks: Blocks, lengths: Callable[[int], Sequence[int]]) -> Blocks:
    """In-memory rows in ``lengths(n_rows)``, if those are more blocks. Lazy ones keep their own."""
    finer = () if blocks.lazy else lengths(blocks.n_rows)
    return blocks.align(finer) if len(finer) > len(blocks.tasks) else blocks


def total_of(blocks: Blocks) -> Any:
    """The sum of all the values, as the user gets it: a Dask scalar or a float."""
    sums = blocks.map(partial(np.sum, keepdims=True))
    total = replace(sums, known_lengths=(1,) * len(sums.tasks)).result(float).sum()
    return total if blocks.lazy else float(total)


def refuse_if_huge_here(rows: Blocks, bytes_a_row: int, what: str, remedy: str) -> None:
    """For what one process holds of in-memory rows, but not of lazy ones."""
    if not rows.lazy:
        refuse_if_huge(rows.n_rows * bytes_a_row, what, remedy)


def own_copy(rows: Blocks, dtype: np.dtype[Any]) -> Blocks:
    """In-memory rows that do not follow later changes to the input.

    A large copy is mapped from a temporary file, which has no name and goes with the blocks.
    """
    if rows.n_rows * rows.width * dtype.itemsize > MOST_BYTES_IN_MEMORY:
        with suppress(OSError), TemporaryFile() as file:  # a container may have no disk to write
            for block in rows.each():
                file.write(block.compute())
            file.flush()
            mapped = np.memmap(file, dtype, "r", shape=(rows.n_rows, rows.width))
            return Blocks.from_memory(np.asarray(mapped), rows.lengths)
    return rows.map(np.array).in_memory()
