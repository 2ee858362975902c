"""numpy arrays, and whatever no other adapter takes but numpy does."""

from typing import Any

from evdist.blocks import Blocks, unmasked
from evdist.intake.source import Source, of_array


def accepts(data: Any) -> bool:
    return True


def read(data: Any, name: str) -> Source:
    refuse_anndata(data, name)
    # numpy would take such an object apart row by row, which can last for minutes.
    if hasattr(data, "shape") and not _exports_array(data):
        raise _not_an_array(data, name, "a numpy array")
    if (array := unmasked(data)).ndim == 0:
        raise TypeError(
            f"{name} must be a numpy, Dask or zarr array, or a pandas or Dask dataframe; "
            f"got {type(data).__name__}."
        )
    return of_array(array, name, Blocks.from_memory)


def refuse_anndata(data: Any, name: str) -> None:
    if hasattr(data, "obsm"):
        raise _not_an_array(data, name, f"{name}.X or {name}.obsm['X_pca']")


def _not_an_array(data: Any, name: str, remedy: str) -> TypeError:
    return TypeError(
        f"{name} is a {type(data).__name__}, which is neither an array nor a dataframe. Pass its "
        f"numbers, as {remedy}."
    )


def _exports_array(data: Any) -> bool:
    protocols = "__array__", "__array_interface__"
    return isinstance(data, memoryview) or any(hasattr(data, own) for own in protocols)
