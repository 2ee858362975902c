"""A scikit-learn pipeline that gives masses, stays lazy and can be saved."""

from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse
import sklearn.pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from evdist.base import Estimator, StoredEstimator
from evdist.base.standardized import as_input
from evdist.blocks import warn
from evdist.compiled.jit import Array
from evdist.intake import Table, kinds, read_rows, vectors_as_table
from evdist.intake.adapters.xarray_cube import Features, with_features
from evdist.preprocessing.encoder import TableEncoder
from evdist.records import Stored, storable, stored

_SCALERS = ("StandardScaler", "RobustScaler", "MinMaxScaler")
# Their state is numbers and arrays. Loading builds these classes and no others.
SAVED = {
    "sklearn.preprocessing": (*_SCALERS, "MaxAbsScaler", "Normalizer"),
    "sklearn.decomposition": ("PCA", "IncrementalPCA", "TruncatedSVD"),
    "dask_ml.preprocessing": _SCALERS,
    "dask_ml.decomposition": ("PCA", "IncrementalPCA", "TruncatedSVD"),
}


def make_pipeline(*steps: Any) -> "Pipeline":
    """Chain transformers and an evdist estimator, like scikit-learn's function of this name.

    The pipeline also has ``predict_mass``, ``partition_`` and ``labels_``, with the index of X, and
    lazy input stays lazy. ``evdist.save`` stores it if its transformers are ``TableEncoder``, or
    scalers, PCA or truncated SVD of scikit-learn or dask-ml. Before an estimator that ignores
    holes, a ``TableEncoder`` is set to keep them.

    Examples
    --------
    >>> import pandas as pd
    >>> from evdist import ECM, TableEncoder
    >>> pets = pd.DataFrame({"kg": [3, 4, None, 30, 32, 35], "pet": ["cat"] * 3 + ["dog"] * 3})
    >>> pipeline = make_pipeline(TableEncoder(), ECM(2, random_state=0)).fit(pets)
    >>> pipeline.partition_.summary()["size"].tolist()
    [3, 3]
    """
    if not steps or not isinstance(steps[-1], Estimator):
        last = type(steps[-1]).__name__ if steps else "no step"
        raise TypeError(f"The last step must be an evdist estimator; got {last}.")
    if steps[-1].missing == "ignore":
        for encoder in (step for step in steps if isinstance(step, TableEncoder)):
            encoder.set_params(missing="keep")
    return Pipeline(sklearn.pipeline.make_pipeline(*steps).steps)


def _last_has(name: str) -> Any:
    return available_if(lambda pipeline: hasattr(pipeline.steps[-1][1], name))


@storable("make_pipeline.Pipeline")
class Pipeline(Stored, sklearn.pipeline.Pipeline):
    """What ``make_pipeline`` returns."""

    _stored = stored("steps")
    steps: Any

    def __init__(self, steps: Any = (), *, memory: Any = None, verbose: bool = False) -> None:
        super().__init__(steps, memory=memory, verbose=verbose)

    def fit(self, X: Any, y: Any = None, **options: Any) -> Self:
        """Options such as ``checkpoint`` go to the last step, and ``step__option`` to that step."""
        if self.memory is not None:
            raise ValueError("This pipeline caches nothing: leave memory at None.")
        given: dict[str, dict[str, Any]] = {name: {} for name, _ in self.steps}
        for key, value in options.items():
            step, _, option = key.rpartition("__")
            if step and step not in given:
                raise ValueError(f"{key} names no step. The steps are {list(given)}.")
            given[step or self.steps[-1][0]][option] = value
        before = [(step, dict(vars(step))) for _, step in _active(self.steps)]
        try:
            self._fit_steps(_as_steps_take(self, X), y, given)
        except BaseException:
            for step, state in before:
                step.__dict__ = state
            raise
        return self

    def _fit_steps(self, X: Any, y: Any, options: dict[str, dict[str, Any]]) -> None:
        for name, step in _active(self.steps[:-1]):
            X = _through(_fitted(step, X, y, **options[name]), X)
        for name, last in _active(self.steps[-1:]):
            # A slice of a pipeline ends with a transformer.
            fit = last.fit if isinstance(last, Estimator) else partial(_fitted, last)
            fit(X, y, **options[name])

    @property
    def partition_(self) -> Any:
        return self.steps[-1][1].partition_

    @property
    def labels_(self) -> Any:
        return self.steps[-1][1].labels_

    @property
    def masses_(self) -> Any:
        return self.steps[-1][1].masses_

    @property
    def transduction_(self) -> Any:
        return self.steps[-1][1].transduction_

    @_last_has("suggest")
    def suggest(self, n: int = 10) -> Any:
        return self.steps[-1][1].suggest(n)

    @_last_has("fit_predict")
    def fit_predict(self, X: Any, y: Any = None, **options: Any) -> Any:
        return self.fit(X, y, **options).labels_

    @_last_has("transform")
    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> Any:
        return self.fit(X, y, **options).transform(X)

    @_last_has("predict")
    def predict(self, X: Any, **options: Any) -> Any:
        return self.steps[-1][1].predict(last_input(self, X), **options)

    @_last_has("predict_mass")
    def predict_mass(self, X: Any, **options: Any) -> Any:
        return self.steps[-1][1].predict_mass(last_input(self, X), **options)

    @_last_has("predict_proba")
    def predict_proba(self, X: Any) -> Any:
        return self.steps[-1][1].predict_proba(last_input(self, X))

    @_last_has("transform")
    def transform(self, X: Any) -> Any:
        return _through(self.steps[-1][1], last_input(self, X))

    @_last_has("score")
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.steps[-1][1].score(last_input(self, X), y, sample_weight)

    def _to_store(self) -> dict[str, Any]:
        return super()._to_store() | {"steps": [(name, _Step.of(own)) for name, own in self.steps]}

    def __setstate__(self, found: dict[str, Any]) -> None:
        super().__setstate__(found)
        self.steps = [
            (name, own.built() if type(own) is _Step else own) for name, own in self.steps
        ]


def last_input(pipeline: Pipeline, X: Any) -> Any:
    """X as the last step gets it."""
    check_is_fitted(pipeline)
    X = _as_steps_take(pipeline, X)
    for _, step in _active(pipeline.steps[:-1]):
        X = _through(step, X)
    return X


def _as_steps_take(pipeline: Pipeline, X: Any) -> Any:
    """With a cube's features named, and a column of vectors as a matrix for a transformer."""
    first = next((step for _, step in _active(pipeline.steps)), None)
    if not isinstance(first, StoredEstimator) and len(getattr(X, "shape", [0])) == 1:
        holes = getattr(pipeline.steps[-1][1], "missing", None) == "ignore"
        if isinstance(table := vectors_as_table(X, holes=holes), Table):
            return as_input(
                replace(table, names=table.names or tuple(range(table.n_columns))), table.values
            )
    return with_features(X, getattr(pipeline.steps[-1][1], "feature_dim", None))


@storable("make_pipeline.Step")
class _Step(NamedTuple):
    """One of the ``SAVED`` transformers, as plain values."""

    module: str
    name: str
    state: dict[str, Any]

    @classmethod
    def of(cls, step: Any) -> Any:
        """Any other step is left as it is, which a pickle takes."""
        module, name = ".".join(type(step).__module__.split(".")[:2]), type(step).__name__
        return cls(module, name, dict(vars(step))) if name in SAVED.get(module, ()) else step

    def built(self) -> Any:
        if self.name not in SAVED.get(self.module, ()):
            raise ValueError(f"The pipeline holds a {self.name!r}, which this evdist cannot load.")
        step = getattr(import_module(self.module), self.name)()
        vars(step).update(self.state)
        return step


def _active(steps: Any) -> list[tuple[str, Any]]:
    return [(name, step) for name, step in steps if step not in (None, "passthrough")]


def _takes_lazy(step: Any) -> bool:
    return isinstance(step, StoredEstimator) or type(step).__module__.startswith("dask_ml.")


def _table(X: Any) -> Any:
    """The rows of a dense table, or None for what only a transformer can read, such as texts."""
    plain = not scipy.sparse.issparse(X) and len(getattr(X, "shape", ())) == 2
    return read_rows(X, "X") if plain else None


def _fitted(step: Any, X: Any, y: Any, **options: Any) -> Any:
    """A transformer that needs its data in memory is fitted on a sample of lazy input or a cube."""
    if isinstance(X, Features):
        sample = kinds.sample_of(kinds.read_frames(X))[0].dropna(how="all")
        return step.fit(sample.to_numpy(), **options)
    source = None if _takes_lazy(step) else _table(X)
    if source is None or not source.blocks.lazy:
        return step.fit(X, y, **options)
    sample, n_rows = kinds.sample_of(source)
    if options or step.__sklearn_tags__().target_tags.required:
        raise TypeError(f"{type(step).__name__} cannot be fitted on lazy X with y or with options.")
    if len(sample) < n_rows:
        warn(
            f"{type(step).__name__} is fitted on {len(sample):,} of the {n_rows:,} rows. To use "
            "them all, take a transformer of dask-ml."
        )
    return step.fit(sample)


def _through(step: Any, X: Any) -> Any:
    """Transform, and keep the index and the laziness of a table."""
    if isinstance(X, Features) and not isinstance(step, Estimator):
        width, cube = len(step.get_feature_names_out()), X.cube
        values = read_rows(X, "X").blocks.map(
            partial(_transformed_pixels, step, width), width=width
        )
        return Features(
            cube.shaped(values.result(float, (width,)), None, "evdist-feature"), "evdist-feature"
        )
    source = None if isinstance(step, StoredEstimator) else _table(X)
    if source is None:
        return step.transform(X)
    if _takes_lazy(step) and hasattr(X, "copy"):
        X = X.copy()  # the scalers of dask-ml change what they are given
    if source.blocks.lazy and _takes_lazy(step):
        return step.transform(X)
    if not source.blocks.lazy:
        found = step.transform(X)
        if isinstance(found, np.ndarray) and isinstance(X, pd.DataFrame):
            return pd.DataFrame(found, X.index, copy=False)
        return found
    width = len(step.get_feature_names_out())
    values = source.blocks.map(partial(_transformed, step, width), width=width)
    if source.names is None:
        return values.result(float, (width,))
    return source.index.frame(values, pd.DataFrame, np.empty((0, width)))


def _transformed_pixels(step: Any, width: int, block: Array) -> Array:
    """A pixel with no data keeps none."""
    found, present = np.full((len(block), width), np.nan), ~pd.isna(block).all(axis=1)
    found[present] = _transformed(step, width, block[present])
    return found


def _transformed(step: Any, width: int, block: Any) -> Any:
    found: Any = step.transform(block) if len(block) else np.empty((0, width))
    return np.asarray(found.toarray() if scipy.sparse.issparse(found) else found, float)
