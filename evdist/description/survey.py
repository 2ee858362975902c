"""The first pass over a table: its rows are counted and checked, and its columns are judged."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evdist.belief import MassRows
from evdist.blocks import Blocks, RowIndex, join, some_rows
from evdist.description.traits import Column
from evdist.description.words import LONGEST_TEXT
from evdist.intake import brief, kinds
from evdist.intake.adapters.xarray_cube import on_cube
from evdist.intake.alignment import Order, index_hashes, refuse_reordered
from evdist.intake.vectors import Vectors

# So many numeric columns whose names differ only in a number, as those of an array do, are taken
# for one vector. It is the usual number of principal components, and embeddings have more.
LEAST_VECTOR_WIDTH = 50
_NUMBER_AT_END = re.compile(r"\d+\]?$")


class Survey(NamedTuple):
    """A table as measured blocks of frames, and its columns by what can be said of them.

    Attributes
    ----------
    columns
        Those that may be traits.
    texts, vectors
        The names of the columns of free text, and of those that hold vectors or their parts.
    """

    frames: Blocks
    columns: list[Column]
    texts: list[Any]
    vectors: list[Any]


def survey_table(X: Any, rows: MassRows, feature_names: Sequence[Any] | None, text: Any) -> Survey:
    """``text`` names the columns of free text, or is None to find them."""
    source = kinds.read_frames(on_cube(_as_table(X), rows.cube))
    frames, names = source.blocks, list(source.names or range(source.row_shape[0]))
    if feature_names is not None:
        if len(feature_names) != len(names):
            raise ValueError(
                f"There are {len(feature_names)} feature_names for {len(names)} columns."
            )
        names = list(feature_names)
        if len(set(names)) < len(names):
            raise ValueError(f"feature_names must all differ; got {brief(names)}.")
        frames = frames.map(partial(pd.DataFrame.set_axis, labels=names, axis=1))
    texts = [] if text is None else list(text) if isinstance(text, list) else [text]
    if absent := [name for name in texts if name not in names]:
        raise ValueError(f"text names the column {absent[0]!r}, but X has {brief(names)}.")

    frames, sample = _measure_and_sample(frames, source.index, rows)
    if not frames.n_rows:
        raise ValueError("X has no rows.")
    if feature_names is None:
        sample = sample.drop(columns=parts_of_vectors(sample))
    judged = {
        name: kinds.kind_of(sample[name], frames.n_rows) for name in sample if name not in texts
    }
    if text is None:
        texts = [name for name, (kind, _) in judged.items() if kind == kinds.TEXT]
    columns = [Column.of(sample[name], *found) for name, found in judged.items()]
    vectors = [name for name in names if name not in sample]
    return Survey(frames, [own for own in columns if own], texts, vectors)


def _as_table(X: Any) -> Any:
    """A series, or a list or an array of texts, as a table of one column."""
    is_column = isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.ndim == 1)
    if is_column and any(isinstance(own, str) for own in X):  # the first texts may be missing
        return pd.DataFrame({"text": X})
    return X.to_frame() if hasattr(type(X), "to_frame") else X


def _measure_and_sample(
    frames: Blocks, index: RowIndex, rows: MassRows
) -> tuple[Blocks, pd.DataFrame]:
    """In one pass: count the rows, take a sample, and compare their order with the masses'.

    The sample lacks the columns of vectors and the ends of long texts, which would be most of it.
    """
    hashed = frames.lazy and not (index.numbered or rows.index.numbered)
    each = -(-kinds.sample_size(frames.width) // len(frames.tasks))
    lengths, samples, hashes = zip(
        *frames.map(partial(_survey_block, each, hashed)).gather(), strict=True
    )
    if hashed:
        refuse_reordered(Order.of(rows.index), Order.of_blocks(hashes), "The partition", "X")
    else:
        rows.require_order_of(index, "The partition")
    everywhere = set.intersection(*(set(own.columns) for own in samples))
    sample = join(own.loc[:, own.columns.isin(everywhere)] for own in samples)
    return replace(frames, known_lengths=lengths), sample


def _survey_block(size: int, hashed: bool, frame: pd.DataFrame) -> tuple[int, pd.DataFrame, Any]:
    plain = [at for at, (_, column) in enumerate(frame.items()) if not Vectors.of(column)]
    sample = frame.iloc[:, plain].iloc[some_rows(len(frame), size)].copy(deep=False)
    for name, column in sample.items():
        if isinstance(column.dtype, pd.StringDtype):
            sample[name] = column.str.slice(0, LONGEST_TEXT)
    return len(frame), sample, index_hashes(frame.index) if hashed else None


def parts_of_vectors(frame: pd.DataFrame) -> list[Any]:
    numeric = [name for name, dtype in frame.dtypes.items() if dtype.kind in "iuf"]
    stems = {name: _NUMBER_AT_END.sub("", str(name)) for name in numeric}
    widths = Counter(stems.values())
    return [name for name, stem in stems.items() if widths[stem] >= LEAST_VECTOR_WIDTH]
