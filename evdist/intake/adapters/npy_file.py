""".npy files at any URL, of which each task reads its own rows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from evdist.blocks import Blocks, block_rows, cut
from evdist.compiled.jit import Array
from evdist.intake.source import Source, of_array


@dataclass(frozen=True)
class NpyFile:
    filesystem: Any
    path: str
    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype[Any]
    offset: int

    @classmethod
    def open(cls, filesystem: Any, path: str, name: str) -> "NpyFile":
        with filesystem.open(path) as file:
            try:
                first = np.lib.format.read_magic(file) == (1, 0)
                read = np.lib.format.read_array_header_1_0 if first else None
                shape, by_column, dtype = (read or np.lib.format.read_array_header_2_0)(file)
            except ValueError as error:
                raise ValueError(f"{name} cannot be read as npy: {error}") from None
            return cls(filesystem, path, shape, by_column, dtype, file.tell())

    def rows(self, start: int, stop: int) -> Array:
        def items(first: int, last: int) -> Array:
            bounds = (self.offset + at * self.dtype.itemsize for at in (first, last))
            return np.frombuffer(self.filesystem.cat_file(self.path, *bounds), self.dtype)

        n, width = self.shape[0], math.prod(self.shape[1:])
        if self.by_column:
            return np.column_stack([items(k * n + start, k * n + stop) for k in range(width)])
        return items(start * width, stop * width).reshape(-1, *self.shape[1:])


def accepts(data: Any) -> bool:
    return isinstance(data, NpyFile)


def read(data: NpyFile, name: str) -> Source:
    shape, width = data.shape, math.prod(data.shape[1:])
    if data.filesystem.size(data.path) != data.offset + math.prod(shape) * data.dtype.itemsize:
        raise ValueError(f"{name} is cut short or has more in it than one array of shape {shape}.")
    blocks = Blocks.from_ranges(data.rows, cut(shape[0], block_rows(width)), width=width, lazy=True)
    return of_array(data, name, lambda _: blocks)
