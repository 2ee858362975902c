"""The estimators of other libraries that a saved pipeline or ``Calibrated`` may hold."""

from importlib import import_module
from typing import Any, NamedTuple

from evdist.records import storable

_SCALERS = ("StandardScaler", "RobustScaler", "MinMaxScaler")
# Their state is numbers and arrays. Loading builds these classes and no others.
SAVED = {
    "sklearn.preprocessing": (*_SCALERS, "MaxAbsScaler", "Normalizer"),
    "sklearn.decomposition": ("PCA", "IncrementalPCA", "TruncatedSVD"),
    "sklearn.linear_model": ("LogisticRegression",),
    "dask_ml.preprocessing": _SCALERS,
    "dask_ml.decomposition": ("PCA", "IncrementalPCA", "TruncatedSVD"),
}


@storable("make_pipeline.Step")
class SavedStep(NamedTuple):
    """One of the ``SAVED`` transformers, as plain values."""

    module: str
    name: str
    state: dict[str, Any]

    @classmethod
    def of(cls, step: Any) -> Any:
        """Any other step is left as it is, which a pickle takes."""
        return cls(*_home(step), dict(vars(step))) if is_saved(step) else step

    def built(self) -> Any:
        if self.name not in SAVED.get(self.module, ()):
            raise ValueError(f"The pipeline holds a {self.name!r}, which this evdist cannot load.")
        step = getattr(import_module(self.module), self.name)()
        vars(step).update(self.state)
        return step


def is_saved(step: Any) -> bool:
    module, name = _home(step)
    return name in SAVED.get(module, ())


def _home(step: Any) -> tuple[str, str]:
    return ".".join(type(step).__module__.split(".")[:2]), type(step).__name__
