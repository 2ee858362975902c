"""One input's way through a pipeline, on which its rows keep their index, dimensions and holes."""

from __future__ import annotations

import warnings
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import sklearn.pipeline
from sklearn.utils import get_tags

from evdist.base import Estimator, StoredEstimator
from evdist.base.gaps import Filled, with_empty_marked
from evdist.blocks import Blocks, RowIndex
from evdist.compiled.jit import Array
from evdist.intake import Names, Table, kinds, read_rows, require_columns, vectors_as_table
from evdist.intake.adapters.array_like import refuse_anndata
from evdist.intake.adapters.xarray_cube import Features, with_features
from evdist.intake.alignment import require_same_order
from evdist.intake.source import Source, is_instance, is_lazy, is_sparse
from evdist.intake.sparse import read_dense_or_sparse
from evdist.preprocessing.encoder import TableEncoder, encoded
from evdist.preprocessing.hint_metric import HintMetric, projected
from evdist.preprocessing.steps import Blockwise, StandIn, is_of_dask_ml


@dataclass(eq=False)
class Passage:
    """``X`` as the first step takes it, and its ``source`` if it has an index or column names.

    ``unknown`` is the share of each row that a ``TableEncoder`` has had to fill in on the way.
    What a step enters in ``scope`` lasts until the pipeline's fit ends.
    """

    steps: list[tuple[str, Any]]
    X: Any
    source: Source | None
    unknown: Blocks | None = None
    scope: ExitStack = field(default_factory=ExitStack)

    @classmethod
    def to_fit(cls, steps: Any, X: Any) -> Passage:
        refuse_anndata(X, "X")  # which another library's transformer would take apart row by row
        first, last = next(iter(_active(steps)), None), steps[-1][1]
        if not isinstance(first, StoredEstimator) and len(getattr(X, "shape", [0])) == 1:
            table = vectors_as_table(X, holes=getattr(last, "missing", None) == "ignore")
            if isinstance(table, Table):
                names = table.names or tuple(range(table.n_columns))
                X = replace(table, names=names).as_input()
        X = with_features(X, getattr(last, "feature_dim", None))
        if (source := _labelled_rows(X)) and is_instance(X, "pyarrow", "Table"):
            X = source.blocks.compute()  # which has any index of pandas as one, and not as a column
        return cls(list(steps), X, source)

    @classmethod
    def like_fit(cls, steps: Any, X: Any, columns: Names) -> Passage:
        """For new objects, which must have the ``columns`` of the fit."""
        found, first = cls.to_fit(steps, X), next(iter(_active(steps)), None)
        if isinstance(found.X, Features):
            found.X = found.X.in_order(columns)
            require_columns(found.X.names, columns, "the fit")
        elif not (isinstance(first, StoredEstimator) or found._shows_names_to(first)):  # noqa: SLF001
            require_columns(found.columns, columns, "the fit")
        return found

    @property
    def columns(self) -> Names:
        return self.source.names if self.source and self.source.row_shape else None

    def require_paired(self, given: dict[str, Any]) -> None:
        """Transformers pair labels and weights with the rows by position, whatever their index."""
        if self.source is None or self.source.blocks.lazy:  # whose transformers get neither
            return
        for name, values in given.items():
            if getattr(values, "ndim", 0) == 1 and (other := _labelled_rows(values)):
                require_same_order(other.index, self.source.index, name)

    def pipeline(self, verbose: bool = False) -> sklearn.pipeline.Pipeline:
        """scikit-learn's, on the very steps of ours or on stand-ins for them."""
        *before, (name, last) = self.steps
        if not isinstance(last, Estimator):  # a slice of a pipeline
            steps = [(own, self._runnable(step)) for own, step in self.steps]
            return sklearn.pipeline.Pipeline(steps, verbose=verbose)
        steps = [
            (own, _Encoding(step, self, self._holes_reach_model(at)))
            if isinstance(step, TableEncoder) and step.missing == "auto"
            else (own, self._runnable(step, to_model=True))
            for at, (own, step) in enumerate(before)
        ]
        if self.source and any(map(_holds_encoder, _active(before))):
            self.unknown = kinds.read_frames(self.X).blocks.map(_share_of_holes, width=1)
        steps += [(f"before {name}", _Arrival(self)), (name, last)]
        return sklearn.pipeline.Pipeline(steps, verbose=verbose)

    def arrived(self, X: Any) -> Any:
        """What the transformers have made, with all that they have dropped of its rows."""
        if self.source and not self.source.index.numbered and not _has_index(X):
            X = self._indexed(X, self.source.index)
        return X if self.unknown is None else Filled(X, self.unknown)

    def _shows_names_to(self, step: Any) -> bool:
        """Such a step of scikit-learn checks the names itself, and may pick its columns by them."""
        seen = all(isinstance(name, str) for name in self.columns or ())
        # Some versions of scikit-learn see no names on other frames, but to pick columns by them.
        by_pandas = isinstance(self.X, pd.DataFrame) or is_lazy(self.X)
        checks = by_pandas or hasattr(step, "transformers_")
        cube = is_instance(self.X, "xarray", "DataArray")
        return seen and checks and hasattr(step, "feature_names_in_") and not cube

    def _indexed(self, X: Any, index: RowIndex) -> Any:
        if is_sparse(X):
            tags = get_tags(self.steps[-1][1]).input_tags
            if not tags.sparse or tags.pairwise:
                return X
            table = read_dense_or_sparse(X)
            return replace(table, index=index.following(table.values))
        if len(getattr(X, "shape", ())) != 2:
            return X
        if isinstance(X, np.ndarray):
            return pd.DataFrame(X, index.blocks.compute(), copy=False)
        source = read_rows(X, "X")
        if source.names is not None:  # polars' frames, under set_output
            return source.blocks.compute().set_axis(index.blocks.compute())
        empty = np.empty((0, *source.row_shape), X.dtype)
        return index.following(source.blocks).frame(source.blocks, pd.DataFrame, empty)

    def _runnable(self, step: Any, *, to_model: bool = False) -> Any:
        if isinstance(step, HintMetric):
            return _Projecting(step, self if to_model else None)
        in_memory = not (is_lazy(self.X) or isinstance(self.X, Features))
        plain = step in (None, "passthrough") or (in_memory and not is_of_dask_ml(step))
        return step if plain else Blockwise(step)

    def _holes_reach_model(self, at: int) -> bool:
        """Whether every step after this one takes holes, the last since it guesses them itself."""
        return all(get_tags(step).input_tags.allow_nan for step in _active(self.steps[at + 1 :]))


class _Encoding(Blockwise):
    """A ``TableEncoder`` that keeps the holes, or fills them and notes where they were."""

    def __init__(self, step: TableEncoder, passage: Passage, keep: bool) -> None:
        self.step, self.passage, self.keep = step, passage, keep

    def transform(self, X: Any, **_: Any) -> Any:
        cube = isinstance(X, Features)
        found, unknown = encoded(self.step, _pixels(X) if cube else X, keep=self.keep)
        if not self.keep and (unknown.lazy or unknown.reduce(np.sum)):
            self.passage.unknown = unknown
        return X.holding(found) if cube else found


class _Projecting(StandIn):
    """A ``HintMetric``, which sees all the rows, and notes in a ``passage`` what it fills in."""

    def __init__(self, step: HintMetric, passage: Passage | None) -> None:
        self.step, self.passage = step, passage

    def fit(self, X: Any, y: Any = None, **hints: Any) -> Self:
        self.step.fit(X, **hints)
        if self.passage:
            # The metric widens the telling columns on purpose, so later steps must not warn of it.
            self.passage.scope.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "The distances are dominated")
        return self

    def transform(self, X: Any) -> Any:
        if self.passage is None:
            found = self.step.transform(X)
        else:
            (rows, dtype, gaps), before = projected(self.step, X), self.passage.unknown
            found = rows.result(dtype, (rows.width,))
            if gaps and (own := gaps.unknown):
                both = before and own.map(np.maximum, before.align(own.known_lengths))
                self.passage.unknown = both or own
        return X.holding(found) if isinstance(X, Features) else found


class _Arrival(StandIn):
    """The step before the model, which learns nothing."""

    def __init__(self, passage: Passage) -> None:
        self.step, self.passage = StoredEstimator(), passage

    def transform(self, X: Any) -> Any:
        return self.passage.arrived(X)


def _holds_encoder(step: Any) -> bool:
    """As a ``ColumnTransformer`` may, within which the encoder cannot say what it has filled."""
    parts = step.get_params().values() if hasattr(step, "get_params") else ()
    return any(isinstance(own, TableEncoder) and own.missing == "auto" for own in parts)


def _share_of_holes(frame: pd.DataFrame) -> Array:
    return with_empty_marked(frame.isna().to_numpy().mean(axis=1))


def _pixels(cube: Features) -> Any:
    source = read_rows(cube, "X")
    return source.blocks.result(source.dtypes[0], source.row_shape)


def _active(steps: Any) -> list[Any]:
    return [step for _, step in steps if step not in (None, "passthrough")]


def _has_index(X: Any) -> bool:
    frame = isinstance(X, pd.DataFrame | pd.Series | Features)
    return frame or is_instance(X, "dask.dataframe", "DataFrame", "Series")


def _labelled_rows(X: Any) -> Source | None:
    """None for arrays and lists, which carry no names, and for what only a transformer reads."""
    named = _has_index(X) or is_instance(X, "xarray", "DataArray")
    named = named or is_instance(X, "polars", "DataFrame") or is_instance(X, "pyarrow", "Table")
    return read_rows(X, "X") if named else None
