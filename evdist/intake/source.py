"""The one interface to all containers. To add one, put its adapter in ``adapters/``."""

import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from operator import attrgetter
from typing import Any

import dask
import numpy as np
import scipy.sparse

from evdist.blocks import Blocks, RowIndex
from evdist.intake import adapters
from evdist.upstream import meta_of


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """A user's rows as they were given, in blocks that are arrays or pandas frames.

    ``in_arrow`` may give the same blocks with their vectors held by Arrow, if that is quicker.
    """

    blocks: Blocks
    index: RowIndex
    row_shape: tuple[int, ...]
    dtypes: tuple[Any, ...]
    names: tuple[Any, ...] | None = None
    in_arrow: Callable[[], Blocks | None] | None = None

    def for_vectors(self) -> "Source":
        if not (blocks := self.in_arrow and self.in_arrow()):
            return self
        index = replace(self.index, blocks=blocks.map(attrgetter("index"), width=1))
        return replace(self, blocks=blocks, index=index, in_arrow=None)


def is_sparse(data: Any) -> bool:
    return scipy.sparse.issparse(data) or scipy.sparse.issparse(meta_of(data))


def is_lazy(data: Any) -> bool:
    return dask.is_dask_collection(data) or is_instance(data, "zarr", "Array")


def read_rows(data: Any, name: str) -> Source:
    """Cut any supported container into blocks. A series counts as a frame of one column."""
    if is_sparse(data):
        raise TypeError(
            f"{name} is sparse, and dense data is required here. Convert it with toarray(), or "
            "reduce it first with TruncatedSVD."
        )
    return next(adapter for adapter in _adapters() if adapter.accepts(data)).read(data, name)


def of_array(array: Any, name: str, cut_up: Callable[[Any], Blocks]) -> Source:
    """For an adapter of arrays, whose rows are just numbered."""
    if len(array.shape) not in (1, 2):
        raise ValueError(f"{name} must have one row for each object, but has shape {array.shape}.")
    if np.isnan(array.shape[1:]).any():
        raise ValueError(f"{name} has an unknown number of columns: call compute_chunk_sizes().")
    blocks = cut_up(array)
    return Source(blocks, RowIndex.of_positions(blocks), array.shape[1:], (array.dtype,))


def is_instance(data: Any, module: str, *classes: str) -> bool:
    """isinstance for classes whose modules are too slow to import just to ask."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(data, tuple(getattr(loaded, c) for c in classes))


@cache
def _adapters() -> list[Any]:
    names = [module.name for module in pkgutil.iter_modules(adapters.__path__)]
    names.sort(key="array_like".__eq__)  # which accepts anything
    return [import_module(f"{adapters.__name__}.{name}") for name in names]
