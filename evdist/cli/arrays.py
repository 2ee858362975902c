"""A zarr array or an npy file at any URL, as blocks of which each task reads its own."""

import math
from functools import partial
from typing import Any

import numpy as np
import zarr
from numpy.lib import format as npy

from evdist.blocks import Blocks, block_rows, cut
from evdist.blocks.folder import Folder
from evdist.cli.columns import listed
from evdist.compiled.jit import Array
from evdist.intake import read_rows


def open_zarr(place: Folder) -> tuple[Blocks, np.dtype[Any]]:
    array: Any = zarr.open(place.store(), mode="r")
    if isinstance(array, zarr.Group):
        names = sorted(array.array_keys())
        raise ValueError(
            f"INPUT is a zarr group, with the arrays {listed(names) or 'in its subgroups'}. Give "
            f"the path of one, as in {place / (names or ['NAME'])[0]}."
        )
    _require_numbers(array.shape, array.dtype)
    return read_rows(array, "INPUT").blocks, array.dtype


def open_npy(place: Folder) -> tuple[Blocks, np.dtype[Any]]:
    with place.filesystem.open(place.path) as file:
        try:
            first = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
            shape, by_column, dtype = read_header(file)
        except ValueError as error:
            raise ValueError(f"INPUT cannot be read as npy: {error}") from None
        offset = file.tell()
    _require_numbers(shape, dtype)
    if place.filesystem.size(place.path) != offset + math.prod(shape) * dtype.itemsize:
        raise ValueError(f"INPUT is cut short or has more in it than one array of shape {shape}.")
    n_rows, width = shape[0], math.prod(shape[1:])
    read = partial(_npy_rows, partial(_items, place, offset, dtype), n_rows, width, by_column)
    return Blocks.from_ranges(read, cut(n_rows, block_rows(width)), width=width, lazy=True), dtype


def _require_numbers(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if len(shape) not in (1, 2) or dtype.kind not in "biuf":
        raise ValueError(
            f"INPUT must be real numbers in rows and columns, but is {dtype} of shape {shape}."
        )


def _npy_rows(items: Any, n_rows: int, width: int, by_column: bool, start: int, stop: int) -> Array:
    if by_column:
        return np.column_stack([items(k * n_rows + start, k * n_rows + stop) for k in range(width)])
    return items(start * width, stop * width).reshape(-1, width)


def _items(place: Folder, offset: int, dtype: np.dtype[Any], first: int, last: int) -> Array:
    bounds = (offset + at * dtype.itemsize for at in (first, last))
    return np.frombuffer(place.filesystem.cat_file(place.path, *bounds), dtype)
