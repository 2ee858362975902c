"""zarr arrays, which the workers read chunk by chunk."""

import math
from functools import partial
from typing import Any

from evdist.blocks import Blocks, cut
from evdist.blocks.visibility import guarded
from evdist.compiled.jit import Array
from evdist.intake.source import Source, is_instance, of_array


def accepts(data: Any) -> bool:
    return is_instance(data, "zarr", "Array")


def read(data: Any, name: str) -> Source:
    return of_array(data, name, _chunks)


def _chunks(array: Any) -> Blocks:
    lengths, width = cut(array.shape[0], array.chunks[0]), math.prod(array.shape[1:])
    return Blocks.from_ranges(partial(_rows, guarded(array)), lengths, width=width, lazy=True)


def _rows(array: Any, start: int, stop: int) -> Array:
    return array[start:stop]
