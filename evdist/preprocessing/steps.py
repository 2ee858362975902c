"""Transformers that need their data in memory, applied to lazy rows and to cubes."""

from functools import partial
from inspect import unwrap
from operator import itemgetter
from typing import Any, Self

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
from sklearn import config_context, get_config
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import get_routing_for_object

from evdist.base import StoredEstimator
from evdist.blocks import Blocks, warn
from evdist.blocks.sparse import SparseRows
from evdist.intake import kinds, read_rows
from evdist.intake.adapters.xarray_cube import Features
from evdist.intake.source import Source, is_lazy, is_sparse
from evdist.intake.sparse import NARROW, read_sparse_rows
from evdist.preprocessing.saved import is_saved
from evdist.upstream import meta_of

# So many rows show what a transformer returns; and so many, whether it takes each row on its own.
PROBE_ROWS, COMPARED_ROWS = 16, 2048


class StandIn:
    """What scikit-learn's pipeline calls in place of a ``step``, whose requests are its own."""

    step: Any

    def fit(self, X: Any, y: Any = None) -> Self:
        return self

    def transform(self, X: Any) -> Any:
        return self.step.transform(X)

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> Any:
        return self.fit(X, y, **options).transform(X)

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self.step)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.step)


class Blockwise(StandIn):
    """A step that learns from a sample, unless it takes lazy rows, and transforms each block."""

    def __init__(self, step: Any) -> None:
        self.step = step

    def fit(self, X: Any, y: Any = None, **options: Any) -> Self:
        step, name = self.step, type(self.step).__name__
        if isinstance(X, Features):
            sample = kinds.sampled_rows(kinds.read_frames(X).blocks.measured()).dropna(how="all")
            if isinstance(step, StoredEstimator):
                step.fit(sample, **options)
            else:
                _require_rowwise(step.fit(sample.to_numpy(), **options), sample.to_numpy())
        elif _takes_lazy(step) or not is_lazy(X):
            with config_context(transform_output="default"):
                step.fit(X, y, **options)
        elif options or get_tags(step).target_tags.required:
            raise TypeError(f"{name} cannot be fitted on lazy X with y or with options.")
        else:
            blocks = _rows(X)[0].measured()
            sample = _as_given(kinds.sampled_rows(blocks), X.ndim)
            if (count := sample.shape[0]) < blocks.n_rows and get_tags(step).requires_fit:
                warn(
                    f"{name} is fitted on {count:,} of the {blocks.n_rows:,} rows. To use them "
                    "all, take a transformer of dask-ml."
                )
            _require_rowwise(step.fit(sample), sample)
        return self

    def transform(self, X: Any, **options: Any) -> Any:
        step = self.step
        if isinstance(X, Features):
            return _transformed_cube(step, X)
        if is_of_dask_ml(step):
            # Its scalers change what they are given, and set_output would bring every row here.
            return unwrap(type(step).transform)(step, X.copy() if hasattr(X, "copy") else X)
        if not is_lazy(X) or isinstance(step, StoredEstimator):
            return step.transform(X, **options)
        return _transformed_lazily(step, X)


def is_of_dask_ml(step: Any) -> bool:
    return type(step).__module__.startswith("dask_ml.")


def _takes_lazy(step: Any) -> bool:
    return isinstance(step, StoredEstimator) or is_of_dask_ml(step)


def _rows(X: Any) -> tuple[Blocks, Source | None]:
    source = None if is_sparse(X) else read_rows(X, "X")
    return (source.blocks if source else read_sparse_rows(X)), source


def _as_given(block: Any, ndim: int) -> Any:
    """A block as the user's own rows would be, which have ``ndim`` dimensions."""
    if isinstance(block, SparseRows):
        return block.matrix
    return block.iloc[:, 0] if isinstance(block, pd.DataFrame) and ndim == 1 else block


def _require_rowwise(step: Any, rows: Any) -> None:
    """Else the result would depend on where the blocks end."""
    rows = rows[:: rows.shape[0] // COMPARED_ROWS + 1]
    if is_saved(step) or (half := rows.shape[0] // 2) < 1:
        return
    whole, *parts = (step.transform(own) for own in (rows, rows[:half], rows[half:]))
    if scipy.sparse.issparse(whole):  # whose sums by row are enough, and small
        whole, *parts = (own.sum(axis=1) for own in (whole, *parts))
    whole, parted = np.asarray(whole), np.concatenate(parts)
    if whole.dtype.kind in "biuf" and not np.allclose(whole, parted, 1e-4, 1e-5, equal_nan=True):
        raise ValueError(
            f"{type(step).__name__} gives a row another result among other rows, so it cannot take "
            "lazy X or a cube block by block. Use a transformer that learns in fit, such as "
            "StandardScaler."
        )


def _transformed_lazily(step: Any, X: Any) -> Any:
    blocks, source = _rows(X)
    # Workers know nothing of this thread's settings.
    work = partial(_transformed, step, get_config()["transform_output"], X.ndim)
    example = work(_probe(step, X, blocks))[:0]
    found = blocks.map(partial(_or_empty, work, example), width=example.shape[-1])
    if scipy.sparse.issparse(example):
        graph, keys = found.as_graph("rows", (0,))
        return da.Array(graph, keys[0][0], (blocks.lengths, example.shape[1:]), meta=example)
    if source is None or source.names is None:
        return found.map(np.asarray).result(np.asarray(example).dtype, example.shape[1:])
    frames = source.index.frame(found, _framed, example)
    return frames if example.ndim == 2 else frames[frames.columns[0]]


def _probe(step: Any, X: Any, blocks: Blocks) -> Any:
    """A few rows. They are made up for a step that takes any numbers, so that nothing is read."""
    if is_saved(step) and isinstance(example := meta_of(X), pd.DataFrame):
        return pd.DataFrame(1, range(1), example.columns).astype(example.dtypes)
    if is_saved(step) and X.ndim == 2:
        ones = np.ones((1, X.shape[1]), X.dtype)
        return SparseRows.of(ones, None) if is_sparse(X) else ones
    heads = (own.map(itemgetter(slice(PROBE_ROWS))).compute() for own in blocks.each())
    if (rows := next(filter(len, heads), None)) is None:
        raise ValueError("X has no rows.")
    return rows


def _transformed(step: Any, output: str, ndim: int, block: Any) -> Any:
    with config_context(transform_output=output):
        found = step.transform(_as_given(block, ndim))
    if scipy.sparse.issparse(found):  # of few columns, every later step takes it dense
        return scipy.sparse.csr_array(found) if found.shape[1] > NARROW else found.toarray()
    return found.to_pandas() if hasattr(found, "to_pandas") else found


def _or_empty(work: Any, example: Any, block: Any) -> Any:
    return work(block) if len(block) else example


def _framed(block: Any, index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(block).set_axis(index)


def _transformed_cube(step: Any, X: Features) -> Features:
    source = read_rows(X, "X")
    if hasattr(step, "get_feature_names_out"):
        width = len(step.get_feature_names_out())
    else:
        width = step.transform(np.ones((1, *source.row_shape))).shape[1]
    values = source.blocks.map(partial(_transformed_pixels, step, width), width=width)
    return X.holding(values.result(float, (width,)))


def _transformed_pixels(step: Any, width: int, block: Any) -> Any:
    """A pixel with no data keeps none."""
    found, present = np.full((len(block), width), np.nan), ~pd.isna(block).all(axis=1)
    if present.any():
        rows = step.transform(block[present])
        found[present] = rows.toarray() if scipy.sparse.issparse(rows) else np.asarray(rows)
    return found
