"""A scikit-learn pipeline that gives masses, stays lazy and can be saved."""

from typing import Any, Self, cast

import sklearn.pipeline
from sklearn import get_config
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from evdist.base import Estimator
from evdist.intake import Names
from evdist.intake.adapters.xarray_cube import Features
from evdist.preprocessing.passage import Passage
from evdist.preprocessing.saved import SavedStep
from evdist.records import Stored, storable, stored


def make_pipeline(*steps: Any) -> "Pipeline":
    """Chain transformers and an evdist estimator, like scikit-learn's function of this name.

    The pipeline also has ``predict_mass``, ``partition_`` and ``labels_``, with the index of X, and
    lazy input stays lazy. ``evdist.save`` stores it if its transformers are ``TableEncoder``,
    ``HintMetric``, or scalers, PCA or truncated SVD of scikit-learn or dask-ml. After a
    ``TableEncoder``, the estimator is less sure of a row with holes.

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
    return Pipeline(sklearn.pipeline.make_pipeline(*steps).steps)


def _last_has(name: str) -> Any:
    return available_if(lambda pipeline: hasattr(pipeline.steps[-1][1], name))


def _of_last(name: str) -> Any:
    return property(lambda pipeline: getattr(pipeline.steps[-1][1], name))


@storable("make_pipeline.Pipeline")
class Pipeline(Stored, sklearn.pipeline.Pipeline):
    """What ``make_pipeline`` returns. Each call runs scikit-learn's pipeline on a ``Passage``."""

    _stored = stored("steps", columns="_columns")
    _columns = cast(Names, None)  # those of the fit
    steps: Any
    partition_, labels_ = _of_last("partition_"), _of_last("labels_")
    new_clusters_, changes_ = _of_last("new_clusters_"), _of_last("changes_")
    masses_, transduction_ = _of_last("masses_"), _of_last("transduction_")

    def __init__(self, steps: Any = (), *, memory: Any = None, verbose: bool = False) -> None:
        super().__init__(steps, memory=memory, verbose=verbose)

    def fit(self, X: Any, y: Any = None, **options: Any) -> Self:
        """Options such as ``checkpoint`` go to the last step, and ``step__option`` to that step.

        Hints go to every step that takes them. Under scikit-learn's metadata routing, each option
        goes to the steps that request it.
        """
        self._fit_by("fit", X, y, options)
        return self

    @_last_has("fit_predict")
    def fit_predict(self, X: Any, y: Any = None, **options: Any) -> Any:
        return self._fit_by("fit_predict", X, y, options)

    @_last_has("transform")
    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> Any:
        return self._fit_by("fit_transform", X, y, options)

    def _fit_by(self, method: str, X: Any, y: Any, options: dict[str, Any]) -> Any:
        if self.memory is not None:
            raise ValueError("This pipeline caches nothing: leave memory at None.")
        if not get_config()["enable_metadata_routing"]:
            options = {to: value for key, value in options.items() for to in self._addressed(key)}
        passage = Passage.to_fit(self.steps, X)
        passage.require_paired({"y": y, **options})
        before = [(step, dict(vars(step))) for _, step in self.steps if hasattr(step, "fit")]
        try:
            with passage.scope:
                found = getattr(passage.pipeline(self.verbose), method)(passage.X, y, **options)
        except BaseException:
            for step, state in before:
                step.__dict__ = state
            raise
        self._columns = passage.columns
        return found

    def _addressed(self, key: str) -> list[str]:
        step, names = key.partition("__")[0], [name for name, _ in self.steps]
        if "__" in key and step not in names:
            raise ValueError(f"{key} names no step. The steps are {names}.")
        hints = key in ("must_link", "cannot_link")
        takers = [name for name, own in self.steps if hints and has_fit_parameter(own, key)]
        return [key] if "__" in key else [f"{name}__{key}" for name in takers or names[-1:]]

    def _passage(self, X: Any) -> Passage:
        check_is_fitted(self)
        return Passage.like_fit(self.steps, X, self._fitted_columns())

    def _fitted_columns(self) -> Names:
        return self._columns

    def _call(self, method: str, X: Any, *more: Any, **options: Any) -> Any:
        passage = self._passage(X)
        return getattr(passage.pipeline(), method)(passage.X, *more, **options)

    @_last_has("suggest")
    def suggest(self, n: int = 10) -> Any:
        return self.steps[-1][1].suggest(n)

    @_last_has("update")
    def update(self, X: Any) -> Self:
        """The transformers stay as they were fitted."""
        self.steps[-1][1].update(last_input(self, X))
        return self

    @_last_has("predict")
    def predict(self, X: Any, **options: Any) -> Any:
        return self._call("predict", X, **options)

    @_last_has("predict_mass")
    def predict_mass(self, X: Any, **options: Any) -> Any:
        return self.steps[-1][1].predict_mass(last_input(self, X), **options)

    @_last_has("predict_proba")
    def predict_proba(self, X: Any, **options: Any) -> Any:
        return self._call("predict_proba", X, **options)

    @_last_has("score_samples")
    def score_samples(self, X: Any) -> Any:
        return self._call("score_samples", X)

    @_last_has("transform")
    def transform(self, X: Any, **options: Any) -> Any:
        found = self._call("transform", X, **options)
        return found.array.rename({found.dim: "feature"}) if isinstance(found, Features) else found

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice) or index.step not in (1, None):
            return super().__getitem__(index)
        found = Pipeline(self.steps[index], memory=self.memory, verbose=self.verbose)
        if 0 in range(len(self))[index]:
            found._columns = self._fitted_columns()
        return found

    @_last_has("score")
    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Any:
        options |= {} if sample_weight is None else {"sample_weight": sample_weight}
        return self._call("score", X, y, **options)

    def _to_store(self) -> dict[str, Any]:
        steps = [(name, SavedStep.of(own)) for name, own in self.steps]
        return super()._to_store() | {"steps": steps}

    def __setstate__(self, found: dict[str, Any]) -> None:
        super().__setstate__(found)
        self.steps = [
            (name, own.built() if type(own) is SavedStep else own) for name, own in self.steps
        ]


def last_input(pipeline: Pipeline, X: Any) -> Any:
    """X as the last step gets it."""
    passage = pipeline._passage(X)  # noqa: SLF001
    return passage.pipeline()[:-1].transform(passage.X)
