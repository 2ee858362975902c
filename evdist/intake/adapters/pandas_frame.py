"""pandas dataframes and series."""

from typing import Any

import pandas as pd

from evdist.blocks import Blocks, RowIndex
from evdist.intake.source import Source


def accepts(data: Any) -> bool:
    return isinstance(data, pd.DataFrame | pd.Series)


def read(data: Any, name: str) -> Source:
    frame = data.to_frame() if data.ndim == 1 else data
    blocks = Blocks.from_memory(frame)
    index = RowIndex.from_pandas(frame.index, blocks.lengths)
    return Source(blocks, index, data.shape[1:], tuple(frame.dtypes), tuple(frame.columns))
