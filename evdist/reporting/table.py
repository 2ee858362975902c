"""The columns of a user's table that a report may show. No other part of it sees the rest."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evdist.belief import MassRows
from evdist.belief.display import shortened
from evdist.blocks import Blocks, RowIndex
from evdist.compiled.jit import Array
from evdist.description.survey import parts_of_vectors
from evdist.intake import brief, read_rows
from evdist.intake.adapters import dask_frame
from evdist.intake.alignment import paired_lengths
from evdist.intake.source import Source
from evdist.intake.vectors import vectors_in
from evdist.reporting.page import as_json

# More columns than this would not fit beside a point of the map.
MAX_DEFAULT_COLUMNS = 20
# Cells are cut to a length in this range, the longest at which all together fit in so many bytes.
LONGEST_CELL, SHORTEST_CELL, CELL_BYTES = 400, 25, 7 * 2**20
# A float64 that this many digits give exactly is shown in full. A computed one seldom has so few.
WRITTEN_DIGITS = 13


class ShownTable(NamedTuple):
    """Measured blocks of frames, with the user's index and only the columns that may appear.

    Attributes
    ----------
    empty
        Such a frame with no rows.
    index_levels
        The positions of the index's levels that may appear too.
    n_listed
        How many of the columns a row lists. The others serve only to describe the clusters.
    """

    frames: Blocks
    empty: pd.DataFrame
    index_levels: list[int]
    n_listed: int

    @classmethod
    def of(cls, table: Any, columns: Any, rows: MassRows) -> "ShownTable":
        """The table must have a row for each of the partition's ``rows``, in their order."""
        source = read_rows(table, "table")
        names = list(source.names or range(source.row_shape[0] if source.row_shape else 1))
        if len(twice := (known := pd.Index(names))[known.duplicated()]):
            raise ValueError(f"table has several columns called {twice[0]!r}. Rename them.")
        index = source.index.empty
        if columns is None:
            shown = _readable_columns(source, names)
            # Dask numbers the rows of each file anew, which tells a reader nothing.
            counts = source.blocks.lazy and index.name is None and index.dtype.kind in "iu"
            levels = [] if counts else list(range(index.nlevels))
        else:
            wanted = _listed_columns(columns, [*names, *filter(None, index.names)])
            shown = [name for name in wanted if name in names]
            levels = [at for at, name in enumerate(index.names) if name in set(wanted) - set(names)]

        if dask_frame.accepts(table) and table.ndim == 2:  # so that Dask reads no other column
            source = read_rows(table[shown or names[:1]], "table")
        lengths, _ = paired_lengths(source.index, rows.index, "table", "the partition")
        frames = source.blocks.map(partial(_select_columns, names, shown), source.index.blocks)
        frames = replace(frames, known_lengths=lengths, width=max(len(shown), 1))
        n_listed = min(len(shown), MAX_DEFAULT_COLUMNS) if columns is None else len(shown)
        return cls(frames, frames.take(range(0)).compute(), levels, n_listed)

    def numbered(self) -> Any:
        """A pandas or Dask dataframe whose index is the rows' numbers."""
        index = RowIndex.of_positions(self.frames)
        return index.frame(self.frames, pd.DataFrame.set_axis, self.empty)

    def cells(
        self, positions: Array, text_columns: Sequence[Any]
    ) -> tuple[list[str], list[list[str]]]:
        """The titles of the columns, and each one's values in these rows as bounded text.

        If not all columns are listed, those of free text are, since they give the keywords.
        """
        chosen = sorted(self.empty, key=lambda name: name not in text_columns)[: self.n_listed]
        listed = [name for name in self.empty if name in chosen]
        frame = self.frames.take(positions).map(partial(_as_texts, listed)).compute()
        columns = [(str(name), list(column)) for name, column in frame.items()]
        for level in reversed(self.index_levels):
            labels = frame.index.get_level_values(level)
            if labels.name is not None or not labels.equals(pd.Index(positions)):
                columns.insert(0, (str(labels.name or "index"), list(map(_as_text, labels))))
        return [title for title, _ in columns], _within_budget([texts for _, texts in columns])


def _readable_columns(source: Source, names: list[Any]) -> list[Any]:
    """Those that hold neither vectors nor the parts of one."""
    dtypes = source.dtypes if len(source.dtypes) > 1 else source.dtypes * len(names)
    empty = pd.DataFrame(
        {name: pd.Series(dtype=own) for name, own in zip(names, dtypes, strict=True)}
    )
    vectors = {names[at] for at in vectors_in(source.for_vectors())} | set(parts_of_vectors(empty))
    return [name for name in names if name not in vectors]


def _listed_columns(columns: Any, known: Sequence[Any]) -> list[Any]:
    if isinstance(columns, str | bytes) or not isinstance(columns, Iterable):
        raise TypeError(f"columns must be a list of names, such as [{columns!r}].")
    wanted = list(dict.fromkeys(columns))
    if absent := [name for name in wanted if name not in known]:
        raise ValueError(f"columns names {absent[0]!r}, but table has {brief(tuple(known))}.")
    return wanted


def _select_columns(names: list[Any], shown: list[Any], block: Any, index: Any) -> pd.DataFrame:
    frame = block if isinstance(block, pd.DataFrame) else pd.DataFrame(block, index, names)
    return frame[shown]


def _as_texts(columns: list[Any], frame: pd.DataFrame) -> pd.DataFrame:
    """This runs beside the data, so that only the start of a long text leaves its worker."""
    frame = frame[columns]
    texts = {name: list(map(_as_text, column.array)) for name, column in frame.items()}
    return pd.DataFrame(texts, frame.index, dtype=object)


def _as_text(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, bytes):
        return f"({len(value):,} bytes)"
    if isinstance(value, float | np.floating):
        # A number that was written down, such as a price, keeps its digits. A computed one is cut.
        if isinstance(value, float) and float(written := f"{value:.{WRITTEN_DIGITS}g}") == value:
            return written
        # A hole turns a column of identifiers into floats, which must keep all their digits.
        return f"{value:.0f}" if 1e6 <= abs(float(value)) < 1e17 else f"{value:.7g}"
    return shortened(str(value), LONGEST_CELL)


def _within_budget(columns: list[list[str]]) -> list[list[str]]:
    longest = LONGEST_CELL
    while longest > SHORTEST_CELL and len(as_json(columns)) > CELL_BYTES:
        longest = max(longest * 3 // 4, SHORTEST_CELL)
        columns = [[shortened(text, longest) for text in column] for column in columns]
    return columns
