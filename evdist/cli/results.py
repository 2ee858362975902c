"""The rows of OUTPUT. The workers write them as parts, and count them for the summary."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather

from evdist.base.classifier import with_no_class
from evdist.belief import MassBlock, MassRows, classification, reports
from evdist.belief.attachment import free_names
from evdist.belief.frames import set_text
from evdist.blocks import Blocks
from evdist.blocks.core import fused
from evdist.blocks.folder import Folder
from evdist.cli.inputs import Columns, Input
from evdist.cli.parquet import UNNAMED_INDEXES
from evdist.compiled.jit import Array

# Wide rows come in short blocks, which are joined into parts of up to this many rows.
PART_ROWS = 2**15
DECISIONS = ["accepted", "rejected", "novel"]  # at the positions −decide(), or 0
NO_LABEL = "(no label)"
_TEXTS = ("name", "clusters", "classes", "status")
_OWN = "row label clusters status probability belief plausibility empty_mass ignorance".split()  # noqa: SIM905


def of_partition(rows: MassRows, source: Input) -> Blocks:
    """Blocks of pandas frames, as ``to_frame`` gives them, indexed by row number.

    All results keep the blocks of their input, so the row numbers of ``source`` are theirs.
    """
    return reports.verdict_blocks(rows).map(reports.frame_builder(rows), source.values.positions())


def no_class(classes: Array) -> Any:
    """The label of a row with no value, as ``predict`` gives it, for a format without nulls."""
    found = with_no_class(_storable(classes)).tolist()[-1]
    return "" if found is None else found


def _storable(classes: Array) -> Array:
    one_type = pd.api.types.infer_dtype(classes) in ("integer", "floating", "boolean", "datetime64")
    names = np.array(classes.tolist()) if classes.dtype == object else classes
    return names if one_type else np.array(list(map(str, classes)), object)


def write_parts(
    results: Blocks, source: Input, folder: Folder, without: str | None = None
) -> tuple[list[Folder], pd.Series]:
    """Return the files in order, and the number of rows of each label and status, if they have any.

    Rows are left out where the column named ``without`` is true.
    """
    write = partial(_write_part, folder, source.schema.names, without)
    lengths = fused(source.values.lengths, PART_ROWS)
    results = replace(results, known_lengths=source.values.lengths).align(lengths)
    parts = results.map(write, source.kept.align(lengths)).gather()
    counts = sum((Counter(counts) for _, counts in parts), Counter[Any]())
    return [folder / name for name, _ in parts], pd.Series(counts)


def beside_coordinates(frame: pd.DataFrame, coordinates: Array) -> pd.DataFrame:
    return frame.assign(map_x=coordinates[:, 0], map_y=coordinates[:, 1])


def _labels(classes: Array, positions: Any) -> Any:
    """A row with no value at all has none."""
    labels = pa.array(_storable(classes)).take(pa.array(positions, mask=positions < 0))
    return pd.arrays.ArrowExtensionArray(labels)


def class_frame(classes: Array, columns: Any, index: pd.Index) -> pd.DataFrame:
    """A block of results from a classifier's ``answer_blocks``."""
    found = classification.Answers(*columns)
    status = pd.Categorical.from_codes(np.maximum(-found.decision, 0), DECISIONS)
    table = {"label": _labels(classes, found.label), "status": status}
    return pd.DataFrame(table | found.measures, index)


def accepted_frame(classes: Array, columns: Any, index: pd.Index) -> pd.DataFrame:
    """A block of results from a model that promises accepted answers."""
    label, support, accepted = columns
    status = pd.Categorical.from_codes(np.where(accepted, 0, 1), DECISIONS)
    table = {"label": _labels(classes, label), "status": status, "support": support}
    return pd.DataFrame(table, index)


def set_frame(classes: Array, error: float, found: MassBlock, index: pd.Index) -> pd.DataFrame:
    """A block of results from the p-values of a model that promises sets."""
    label, p_value, sets = found.labels, found.mass.max(axis=1), found.mass > error
    distinct, codes = np.unique(sets, axis=0, return_inverse=True)
    names = tuple(_storable(classes))
    texts = np.array([set_text(np.flatnonzero(own), names) for own in distinct], object)
    sizes = sets.sum(axis=1)
    status = np.select([sizes == 1, sizes > 1], [reports.SURE, reports.AMBIGUOUS], reports.OUTLIER)
    table = {"label": _labels(classes, label), "classes": texts[codes.ravel()], "n_classes": sizes}
    table |= {"status": pd.Categorical.from_codes(status, dtype=reports.STATUS), "p_value": p_value}
    return pd.DataFrame(table, index)


def _kept_names(names: list[str], own: set[str]) -> list[str]:
    """The names that kept columns have in OUTPUT."""
    index = free_names(["index"], [*names, *own])[0]
    return free_names([index if name in UNNAMED_INDEXES else name for name in names], list(own))


def _write_part(
    folder: Folder, names: list[str], without: str | None, frame: pd.DataFrame, kept: Columns
) -> Any:
    own = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
    names = _kept_names(names, {*_OWN, *own.column_names})
    columns = {
        "row": frame.index.to_numpy(np.int64),
        **dict(zip(names, kept.arrow.columns, strict=True)),
        **{
            name: column.cast(pa.string()) if name in _TEXTS else column
            for name, column in zip(own.column_names, own.columns, strict=True)
        },
    }
    table = pa.table(columns)
    table = table.filter(~frame[without].to_numpy()) if without else table
    name = f"part-{frame.index[0]}.arrow"
    with folder.filesystem.open((folder / name).path, "wb") as file:
        pyarrow.feather.write_feather(table, file, compression="lz4")
    if "label" not in frame:
        return name, {}
    sizes = frame.groupby(["label", "status"], observed=True, dropna=False).size()
    return name, {
        (NO_LABEL if pd.isna(own) else own, status): n for (own, status), n in sizes.items()
    }
