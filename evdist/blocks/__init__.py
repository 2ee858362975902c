"""Dask and zarr plumbing: intake, sampling, map-reduce, iteration, progress and stores."""

from evdist.blocks.cleanup import freed_on_failure
from evdist.blocks.core import (
    BLOCK_VALUES,
    Blocks,
    add,
    block_rows,
    by_slices,
    cut,
    in_threads,
    join,
    unmasked,
)
from evdist.blocks.gather import gather_rows, reused, shuffle
from evdist.blocks.index import RowIndex, only_counts
from evdist.blocks.location import (
    Kept,
    StoredWithBlocks,
    as_lazy_as,
    beside,
    compile_ahead,
    computed,
    for_many_passes,
    for_threads,
    near,
    own_copy,
    refuse_if_huge_here,
    total_of,
    with_blocks_kept,
)
from evdist.blocks.progress import SILENT, Progress, Verbosity, warn
from evdist.blocks.sampling import (
    Sample,
    draw_sample,
    some_rows,
    spaced_rows,
    uniform_at,
    uniforms,
    weighted_quantile,
)
from evdist.blocks.scheduling import array_limit, refuse_if_huge
