"""numpy arrays, and whatever no other adapter takes but numpy does."""

from typing import Any

from evdist.blocks import Blocks, unmasked
from evdist.intake.source import Source, of_array


def accepts(data: Any) -> bool:
    return True


def read(data: Any, name: str) -> Source:
    if (array := unmasked(data)).ndim == 0:
        raise TypeError(
            f"{name} must be a numpy, Dask or zarr array, or a pandas or Dask dataframe; "
            f"got {type(data).__name__}."
        )
    return of_array(array, name, Blocks.from_memory)
