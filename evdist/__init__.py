"""Clustering and classification with belief functions, for millions of objects on Dask."""

from importlib import import_module
from threading import RLock
from typing import TYPE_CHECKING, Any

from evdist import compat  # noqa: F401 (old pickles need it)

if TYPE_CHECKING:
    from evdist.belief import CredalPartition, Masses
    from evdist.calibration import Calibrated
    from evdist.cmeans import ECM, FCM
    from evdist.communities import EKNNClus, GraphClustering
    from evdist.curation import near_duplicates
    from evdist.density import DensityClustering
    from evdist.description import describe
    from evdist.eknn import EKNNClassifier
    from evdist.enn import ENNClassifier
    from evdist.evclus import EVCLUS
    from evdist.linear import LinearEvidence
    from evdist.maps import NeighborMap
    from evdist.mixture import EvidentialMixture
    from evdist.preprocessing.encoder import TableEncoder
    from evdist.preprocessing.hint_metric import HintMetric
    from evdist.preprocessing.pipeline import make_pipeline
    from evdist.preprocessing.standardized import Standardized
    from evdist.reporting import report
    from evdist.spreading import GraphClassifier
    from evdist.storage import load, save

__version__ = "0.5.0"

__all__ = [
    "ECM",
    "EVCLUS",
    "FCM",
    "Calibrated",
    "CredalPartition",
    "DensityClustering",
    "EKNNClassifier",
    "EKNNClus",
    "ENNClassifier",
    "EvidentialMixture",
    "GraphClassifier",
    "GraphClustering",
    "HintMetric",
    "LinearEvidence",
    "Masses",
    "NeighborMap",
    "Standardized",
    "TableEncoder",
    "curation",
    "density",
    "describe",
    "load",
    "make_pipeline",
    "metrics",
    "near_duplicates",
    "neighbors",
    "plot",
    "report",
    "save",
]

# Names are imported on first use, so that a worker loads only the method that it runs.
_HOMES = {
    "Calibrated": "calibration",
    "CredalPartition": "belief.partition",
    "DensityClustering": "density",
    "ECM": "cmeans",
    "EKNNClassifier": "eknn",
    "EKNNClus": "communities",
    "ENNClassifier": "enn",
    "EVCLUS": "evclus",
    "EvidentialMixture": "mixture",
    "FCM": "cmeans",
    "GraphClassifier": "spreading",
    "GraphClustering": "communities",
    "HintMetric": "preprocessing.hint_metric",
    "LinearEvidence": "linear",
    "Masses": "belief.masses",
    "NeighborMap": "maps",
    "Standardized": "preprocessing.standardized",
    "TableEncoder": "preprocessing.encoder",
    "describe": "description",
    "load": "storage",
    "make_pipeline": "preprocessing.pipeline",
    "near_duplicates": "curation",
    "report": "reporting",
    "save": "storage",
}
# Two threads that enter one package by different modules may each see the other's half imported.
_IMPORTING = RLock()


def __getattr__(name: str) -> Any:
    if name in __all__:
        with _IMPORTING:
            module = import_module(f"evdist.{_HOMES.get(name, name)}")
        return getattr(module, name) if name in _HOMES else module
    raise AttributeError(f"module 'evdist' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
