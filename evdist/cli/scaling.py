"""The scaling of ``--standardize``, which gives each column mean 0 and variance 1."""

from dataclasses import replace
from functools import partial

import numpy as np

from evdist.base.standardized import scale_block
from evdist.blocks import draw_sample, warn
from evdist.compiled.jit import Array
from evdist.intake import ROWS, Fences, Table
from evdist.intake.holes import require_values
from evdist.intake.screening import Screen, spikes_in


def scaling_of(table: Table, *, to_cluster: bool = False) -> tuple[Array, Array]:
    """Each column's mean and standard deviation, which is 1 for a constant column.

    Wild values and spikes are left out, as they would flatten their column. ``to_cluster`` refuses
    a spike that the scaling would hide from the model.
    """
    from dask_ml.preprocessing import StandardScaler  # takes a second

    values = table.values
    sample = draw_sample(values, None, ROWS, seed=0).values
    given, screen = sample, Screen(*spikes_in(sample))
    if len(screen.columns):
        as_holes = partial(screen.as_holes, whole_rows=False)
        values, sample = values.map(as_holes), as_holes(sample)
    fences = Fences.around(sample, by_column=True)
    # A clusterer warns of a spike itself.
    if wild := fences.describe_wildest(replace(table, values=values) if to_cluster else table):
        warn(f"{wild} The scaling leaves such values out.")
        values = values.map(partial(_tame, fences))
    scaler = StandardScaler().fit(values.result(table.dtype, (table.n_columns,)).astype(float))
    require_values(table, np.isnan(scaler.mean_))
    rounding = scaler.scale_ <= 1e-13 * np.abs(scaler.mean_)
    scaling = scaler.mean_, np.where(rounding, 1.0, scaler.scale_)
    if to_cluster and len(spikes_in(scale_block(*scaling, given))[0]) < len(screen.columns):
        raise ValueError(
            f"Many rows hold {screen.describe_spikes(table.names)}, which looks like a code for a "
            "missing value. Use --encode, which takes it as a hole and scales the columns too."
        )
    return scaling


def _tame(fences: Fences, block: Array) -> Array:
    return np.where(fences.are_wild(block), np.nan, block)
