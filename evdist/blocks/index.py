"""The index of a user's rows, carried beside them so that results can be given it back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from dask.tokenize import normalize_token

from evdist.blocks.core import Blocks


def only_counts(index: pd.Index) -> bool:
    """Whether an index says nothing about its rows: it has no name, and is 0, 1, 2 and so on."""
    return index.name is None and index.equals(pd.RangeIndex(len(index)))


@dataclass(frozen=True, eq=False, repr=False)
class RowIndex:
    """A pandas index for each block; row numbers where the input had none.

    Attributes
    ----------
    empty
        The index of no rows, which shows its type and names.
    divisions
        Those of the Dask dataframe it came from, while the blocks are still its partitions.
    numbered
        Whether it is just 0, 1, 2 and so on.
    without_columns
        Gives the same blocks by a way that reads less, or None.
    """

    blocks: Blocks
    empty: pd.Index
    divisions: tuple[Any, ...] | None = None
    numbered: bool = False
    without_columns: Callable[[], Blocks | None] | None = None

    @classmethod
    def of_positions(cls, rows: Blocks) -> RowIndex:
        rows = rows.measured()
        *starts, end = rows.edges.tolist()
        divisions = (*starts, end - 1) if all(rows.lengths) else None
        return cls(rows.positions(), pd.RangeIndex(0), divisions, numbered=True)

    @classmethod
    def from_pandas(cls, index: pd.Index, lengths: tuple[int, ...]) -> RowIndex:
        return cls(Blocks.from_memory(index, lengths), index[:0])

    def alone(self) -> Blocks:
        """The blocks, for a pass that needs none of the rows' values."""
        return (self.without_columns and self.without_columns()) or self.blocks

    def following(self, rows: Blocks) -> RowIndex:
        """The same index, cut like ``rows`` and as lazy."""
        if rows.known_lengths is None:
            return self
        if self.numbered:
            return RowIndex.of_positions(rows)
        if self.blocks.lazy and not rows.lazy:
            return RowIndex.from_pandas(self.blocks.compute(), rows.lengths)
        if self.blocks.known_lengths == rows.known_lengths:
            return self
        return RowIndex(self.blocks.align(rows.lengths), self.empty)

    def with_lengths(self, lengths: tuple[int, ...]) -> RowIndex:
        """Record the lengths that were measured on the rows."""
        return replace(self, blocks=replace(self.blocks, known_lengths=lengths))

    def select(self, choose: Callable[[Blocks], Blocks]) -> RowIndex:
        """The index of the rows that ``choose`` keeps."""
        return RowIndex(choose(self.blocks), self.empty)

    def frame(self, columns: Blocks, build: Callable[..., pd.DataFrame], empty: Any) -> Any:
        """A pandas or Dask dataframe of ``build(block, index)``; ``empty`` has no rows."""
        if not columns.lazy:
            return build(columns.compute(), self.blocks.compute())
        import dask.dataframe as dd  # takes a third of a second

        graph, keys = columns.map(build, self.blocks).as_graph("frame")
        divisions = self.divisions or (None,) * (len(keys) + 1)
        return dd.from_graph(_Named(graph), build(empty, self.empty), divisions, keys, "evdist")


class _Named(dict[Any, Any]):
    """A graph that Dask may identify by its unique keys, without hashing the data inside."""


@normalize_token.register(_Named)  # Dask would not ask a dict for its __dask_tokenize__
def _keys_of(graph: _Named) -> list[str]:
    return sorted(map(str, graph))
