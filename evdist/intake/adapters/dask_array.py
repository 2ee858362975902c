"""Dask arrays, in their chunks of rows."""

from typing import Any

import dask.array as da

from evdist.blocks import Blocks
from evdist.blocks.ordering import ordered_array
from evdist.blocks.visibility import guarded
from evdist.intake.source import Source, of_array


def accepts(data: Any) -> bool:
    return isinstance(data, da.Array)


def read(data: Any, name: str) -> Source:
    return of_array(
        guarded(ordered_array(data)), name, lambda own: Blocks.from_dask(own).measured()
    )
