"""near_duplicates: for each row, the row that is kept for it."""

import math
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from evdist.advice import term
from evdist.blocks import Blocks, cut, draw_sample, freed_on_failure, refuse_if_huge, warn
from evdist.blocks.few import rows_at
from evdist.blocks.repeats import find_repeats
from evdist.compiled.jit import Array
from evdist.curation.overlap import ROWS_A_CELL, TRIAL_PAIRS, count_cells, plan_overlap
from evdist.curation.pairs import all_crowded, list_pairs
from evdist.curation.radius import Radius
from evdist.curation.sweep import sweep
from evdist.intake import Table
from evdist.intake.adapters.xarray_cube import Features, with_features
from evdist.intake.sparse import SparseTable, read_dense_or_sparse
from evdist.neighbors.cells import shard_rows
from evdist.neighbors.distance import METRICS, Distance

# Up to this many distinct rows, comparing them all is as quick as to plan cells.
FEW_ROWS = 2**15
# To compare so many pairs of embeddings takes some minutes.
SLOW_PAIRS = 2**38
# The sample that places the cells is always the same, so that the answer is too.
SEED = 0


def near_duplicates(
    X: Any, *, within: float, metric: str = "euclidean", recall: float = 0.99
) -> Any:
    """For each row, the number of the row that is kept for it.

    Rows are taken in order. One that is within the distance of a kept row is dropped, and gets the
    number of the nearest such row. Any other is kept, and gets its own. Equal rows get the same.

    Parameters
    ----------
    X : array, dataframe or column of vectors, of shape (n, d)
        In memory or lazy.
    within : float
        The largest distance between a dropped row and the one kept for it, in the precision of X.
    metric : {"euclidean", "cosine", "manhattan"}
        The cosine distance is 1 less the cosine, so a similarity of 0.95 is ``within=0.05``.
        A row of zeros has no direction, and is near only to other rows of zeros.
    recall : float
        The share of the pairs within the distance to find. A pair that is missed leaves a row too
        many. With 1, every row meets every kept row, at a cost of their product.

    Returns
    -------
    array or Series of shape (n,)
        Row numbers, counted from 0. A pandas or Dask dataframe or series gives a Series ``kept``
        with its index, and an xarray cube an array on its objects' dimensions. For lazy input the
        work is done now, and the result stays on the workers.

    Examples
    --------
    >>> near_duplicates([[0.0], [0.8], [1.6], [0.1]], within=1).tolist()
    [0, 0, 2, 0]
    """
    _check(within, metric, recall)
    X = with_features(X, None)
    table = _read(X)
    with freed_on_failure():
        kept = _kept_by_row(table, float(within), metric, recall).align(table.values.lengths)
    if isinstance(X, Features):
        return X.cube.shaped(kept.result(np.int64), "kept")
    if table.index.numbered:
        return kept.result(np.int64)
    index = replace(table.index, blocks=table.index.alone())
    return index.frame(kept, _as_frame, np.empty(0, np.int64))["kept"]


def _read(X: Any) -> Table:
    if isinstance(table := read_dense_or_sparse(X), SparseTable):
        n_bytes = table.values.n_rows * table.n_columns * table.dtype.itemsize
        remedy = "Reduce the columns first, as TruncatedSVD does."
        refuse_if_huge(n_bytes, "These sparse rows are compared as dense ones, which", remedy)
        table = table.dense()
    return table.measured()


def _kept_by_row(table: Table, within: float, metric: str, recall: float) -> Blocks:
    """Search among the distinct rows, and give each repeat the answer of its first."""
    if not (values := table.finite()).n_rows:
        return _row_numbers(values)
    # The work is cut in its own way, so that the input's chunks cannot change the answer.
    size = max(shard_rows(np.empty((0, table.n_columns), table.dtype)) // 8, 1) * 8
    values = values.align(cut(values.n_rows, size))
    search = partial(_kept_among_distinct, within=within, metric=metric, recall=recall)
    if (repeats := find_repeats(values)) is None:
        return search(values)
    distinct, numbers = (
        replace(own.where(repeats.is_kept), known_lengths=repeats.counts).align(
            cut(repeats.count, size)
        )
        for own in (values, _row_numbers(values))
    )
    return rows_at(rows_at(numbers, search(distinct)), repeats.places).persist()


def _check(within: Any, metric: Any, recall: Any) -> None:
    if (
        isinstance(within, bool)
        or not isinstance(within, Real)
        or not 0 <= float(within) < math.inf
    ):
        raise ValueError(
            f"{term('within')} must be a distance: finite, and not negative; got {within!r}."
        )
    if not isinstance(metric, str) or metric not in METRICS:
        names = ", ".join(map(repr, sorted(METRICS)))
        raise ValueError(f"{term('metric')} must be one of {names}; got {metric!r}.")
    if not isinstance(recall, Real) or not 0 < float(recall) <= 1:
        raise ValueError(f"{term('recall')} must be above 0 and at most 1; got {recall!r}.")


def _kept_among_distinct(values: Blocks, within: float, metric: str, recall: float) -> Blocks:
    """``near_duplicates`` for rows that all differ."""
    if within == 0 and metric != "cosine":
        return _row_numbers(values)
    n_cells = count_cells(values.n_rows) if values.n_rows > FEW_ROWS and recall < 1 else 0
    sample = draw_sample(values, None, ROWS_A_CELL * n_cells + TRIAL_PAIRS, SEED).values
    radius = Radius.of(Distance.suiting(metric, sample), within)
    if n_cells:
        points = _thinned(np.random.default_rng(SEED).permutation(sample), radius)
        if overlap := plan_overlap(points, values.n_rows, radius, recall):
            return sweep(values, list_pairs(values, overlap), radius)
        if values.n_rows**2 * len(points) / len(sample) > SLOW_PAIRS:
            warn(
                f"At {term('within')}={within:g} these {values.n_rows:,} rows cannot be sorted "
                "into cells, so each is compared with all that are kept, which may be slow. "
                f"Lower {term('within')} or {term('recall')}."
            )
    return _compare_all(values, radius)


def _compare_all(values: Blocks, radius: Radius) -> Blocks:
    return sweep(values, values.positions().map(partial(all_crowded, radius)), radius)


def _thinned(sample: Array, radius: Radius) -> Array:
    """The sample's points without near duplicates, which no centres could part."""
    kept = _compare_all(Blocks.from_memory(sample, [len(sample)]), radius).compute()
    return radius.points(sample[kept == np.arange(len(sample))])


def _row_numbers(values: Blocks) -> Blocks:
    return values.positions().map(partial(np.array, dtype=np.int64), width=1)


def _as_frame(kept: Array, index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame({"kept": kept}, index)
