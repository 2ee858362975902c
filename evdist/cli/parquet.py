"""A Parquet file or folder as row groups, with the columns that its paths and metadata hold."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
from dask.task_spec import Task
from dask.utils import natural_sort_key

from evdist.blocks import Blocks
from evdist.compiled.jit import Array
from evdist.intake.names import brief
from evdist.intake.parquet import read_in_batches
from evdist.intake.vectors import JUDGED_CELLS, Vectors, is_vector_type
from evdist.upstream import UNNAMED_INDEX

# The names under which pandas and Dask store an index that has none.
UNNAMED_INDEXES = "__index_level_0__", UNNAMED_INDEX


class RowGroup(NamedTuple):
    """``ranges`` has the part of a named ``RangeIndex``, which pandas stores as three numbers."""

    fragment: Any
    n_rows: int
    ranges: dict[str, range]

    def read(self, schema: Any, names: Sequence[str]) -> Any:
        if (table := self._read_vectors(schema, names)) is not None:
            return table
        fields = {name: pc.field(name) for name in names}
        table = self.fragment.to_table(schema, columns=fields, use_threads=False)
        for name in self.ranges.keys() & names:
            own = self.ranges[name]
            values = np.arange(own.start, own.stop, own.step)
            table = table.set_column(names.index(name), name, [values])
        return table

    def _read_vectors(self, schema: Any, names: Sequence[str]) -> Any:
        """The quicker read, for columns with vectors that a local file holds as they are wanted."""
        file, wanted = self.fragment, pa.schema(map(schema.field, names))
        if not any(map(is_vector_type, wanted.types)) or file.filesystem.type_name != "local":
            return None
        if not set(wanted) <= set(file.physical_schema):
            return None
        table = read_in_batches(file.path, [file.row_groups[0].id], names, file.metadata)
        return None if table is None else table.select(names)


class Dataset(NamedTuple):
    """``padded`` names the partitions that are numbers kept as text, such as ``code=007``."""

    groups: list[RowGroup]
    schema: Any
    index_columns: list[str]
    padded: list[str]

    def blocks(self, names: Sequence[str]) -> Blocks:
        """Each row group's Arrow table of these columns."""
        reads = (Task(None, partial(group.read, self.schema, names)) for group in self.groups)
        lengths = tuple(group.n_rows for group in self.groups)
        return Blocks(tuple(reads), {}, lengths, len(names), lazy=True)

    def vectors(self, name: str) -> Vectors | None:
        """What a column of lists holds, from its first rows that have any."""
        for group in self.groups:
            how = {"batch_size": JUDGED_CELLS, "batch_readahead": 0}
            for batch in group.fragment.to_batches(self.schema, [name], **how):
                if found := Vectors.of(batch[name]):
                    return found
        return None


def as_numbers(
    dtype: Any, vectors: dict[str, Vectors], holes: bool, table: Any, rows: Any
) -> Array:
    """Columns of numbers and of ``vectors``, which with ``holes`` may be missing or ragged."""
    kind, parts = pa.from_numpy_dtype(dtype), []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name not in vectors:
            parts.append(column.cast(kind, safe=False).to_numpy()[:, None])
            continue
        values, lengths = vectors[name].matrix(column, dtype, f"Column {name!r}")
        if not holes:
            advice = " of INPUT, counting from 0. Remove the row, or fit with --missing ignore."
            vectors[name].require_whole(lengths, rows, f"Column {name!r}", advice)
        parts.append(values)
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def open_dataset(place: Any) -> Dataset:
    try:
        dataset, padded = _partitioned(place)
        # Arrow would put part.10 before part.2.
        files = sorted(dataset.get_fragments(), key=lambda file: natural_sort_key(file.path))
        groups = [group for file in files for group in _groups(file)]
    except pa.ArrowInvalid as error:
        raise ValueError(f"INPUT cannot be read as Parquet: {error}") from None
    if not groups:
        raise ValueError("INPUT has no rows.")
    first, *others = ({*file.physical_schema.names, *_ranges(file)} for file in files)
    # pandas stores an unnamed index as a column only where rows were filtered or joined.
    stray_indexes = set(UNNAMED_INDEXES) - first.intersection(*others)
    for file, names in zip(files[1:], others, strict=True):
        if differing := sorted((names ^ first) - stray_indexes):
            raise ValueError(f"{files[0].path} and {file.path} differ in {brief(differing)[1:-1]}.")
    schemas = [dataset.schema, *(file.physical_schema for file in files)]
    # Arrow would give all the files the types of the first. It cannot unify a repeated name.
    alike = all(other == schemas[1] for other in schemas[2:])
    schema = schemas[0] if alike else pa.unify_schemas(schemas, promote_options="permissive")
    for name in stray_indexes.intersection(schema.names):
        schema = schema.remove(schema.get_field_index(name))
    index = [name for name in _index(schema) if name in schema.names]
    for name in groups[0].ranges:
        index.append(name)
        schema = schema if name in schema.names else schema.append(pa.field(name, pa.int64()))
    return Dataset(groups, schema, index, padded)


def _partitioned(place: Any) -> tuple[Any, list[str]]:
    """Only folders below ``place`` are partitions."""

    def opened(partitioning: Any) -> Any:
        filesystem = None if place.is_local else place.filesystem
        how = {"partitioning": partitioning, "partition_base_dir": place.path}
        return pyarrow.dataset.dataset(place.path, filesystem=filesystem, **how)

    if place.filesystem.isfile(place.path):
        return opened(None), []
    dataset = opened("hive")
    folders = {part for path in dataset.files for part in path.split("/")[:-1]}
    kinds = {field.name: field.type for field in dataset.partitioning.schema}
    padded = [
        name
        for name, _, value in (folder.partition("=") for folder in folders)
        if kinds.get(name) == pa.int32() and not re.fullmatch(r"0|-?[1-9]\d*|__HIVE.*", value)
    ]
    if padded:
        as_text = pa.schema(kinds | dict.fromkeys(padded, pa.string()))
        dataset = opened(pyarrow.dataset.partitioning(as_text, flavor="hive"))
    return dataset, padded


def _index(schema: Any) -> list[Any]:
    return list((schema.pandas_metadata or {}).get("index_columns", []))


def _ranges(file: Any) -> dict[str, range]:
    ranges = {
        str(level["name"]): range(level["start"], level["stop"], level["step"])
        for level in _index(file.physical_schema)
        if isinstance(level, dict) and level["name"] is not None
    }
    # Another program may have dropped rows, and left pandas' metadata as it was.
    return {
        name: own
        for name, own in ranges.items()
        if len(own) == file.metadata.num_rows and name not in file.physical_schema.names
    }


def _groups(file: Any) -> Iterator[RowGroup]:
    rest = _ranges(file)
    for fragment in file.split_by_row_group():
        count = fragment.row_groups[0].num_rows
        yield RowGroup(fragment, count, {name: own[:count] for name, own in rest.items()})
        rest = {name: own[count:] for name, own in rest.items()}
