"""Rows as (X − mean) / scale, in their own dtype."""

from functools import partial

import numpy as np

from evdist.blocks import Blocks
from evdist.compiled.jit import Array, frozen


def scaled(values: Blocks, mean: Array, scale: Array) -> Blocks:
    return values.map(partial(scale_block, mean, scale))


def scale_block(mean: Array, scale: Array, block: Array) -> Array:
    largest = np.finfo(block.dtype).max
    return frozen(np.clip((block - mean) / scale, -largest, largest), block.dtype)
