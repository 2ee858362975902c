"""numpy arrays, and whatever no other adapter takes but numpy does."""

from typing import Any

from evdist.blocks import Blocks, unmasked
from evdist.intake.source import Source, of_array


def accepts(data: Any) -> bool:
    return True


def read(data: Any, name: str) -> Source:
    # numpy would take such an object apart row by row, which can last for minutes.
    if hasattr(data, "obsm") or (hasattr(data, "shape") and not _exports_array(data)):
        remedy = f"{name}.X or {name}.obsm['X_pca']" if hasattr(data, "obsm") else "a numpy array"
        raise TypeError(
            f"{name} is a {type(data).__name__}, which is neither an array nor a dataframe. Pass "
            f"its numbers, as {remedy}."
        )
    if (array := unmasked(data)).ndim == 0:
        raise TypeError(
            f"{name} must be a numpy, Dask or zarr array, or a pandas or Dask dataframe; "
            f"got {type(data).__name__}."
        )
    return of_array(array, name, Blocks.from_memory)


def _exports_array(data: Any) -> bool:
    protocols = "__array__", "__array_interface__"
    return isinstance(data, memoryview) or any(hasattr(data, own) for own in protocols)
