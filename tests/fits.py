"""A small fit of every estimator, for the tests of what all of them promise."""

import doctest
import sys
import types
from pathlib import Path

import cloudpickle
import dask.array as da
import numpy as np
from sklearn.datasets import make_blobs

import evdist
from evdist.blocks import core
from evdist.enn import driver

X, Y = make_blobs(1500, centers=[[0, 0], [6, 0], [0, 6]], random_state=0)
PARTNERS = np.random.default_rng(0).integers(len(X), size=(len(X), 20))
DISTANCES = np.linalg.norm(X[:, None] - X[PARTNERS], axis=2)
FEW = {"n_init": 2, "max_iter": 8}
# By name: the estimator, its parameters, and the arguments of its fit.
FITS = {
    "ECM": ("ECM", {"n_clusters": 3, "beta": 2, "tol": 1e-7}, {"X": X}),
    "FCM": ("FCM", {"n_clusters": 3, "tol": 1e-7}, {"X": X, "sample_weight": 1.0 + Y}),
    "EVCLUS": ("EVCLUS", {"n_clusters": 3, **FEW}, {"X": X}),
    "EVCLUS-network": ("EVCLUS", {"n_clusters": 3, "hidden_layers": (8,), **FEW}, {"X": X}),
    "EVCLUS-pairs": (
        "EVCLUS",
        {"n_clusters": 3, "metric": "precomputed", **FEW},
        {"X": DISTANCES, "partners": PARTNERS},
    ),
    "EKNNClus": ("EKNNClus", {"n_neighbors": 30, **FEW}, {"X": X}),
    "EKNNClassifier": ("EKNNClassifier", {"max_iter": 8, "tol": 0}, {"X": X, "y": Y}),
    "ENNClassifier": ("ENNClassifier", {"n_prototypes": 4, **FEW}, {"X": X, "y": Y}),
    "ENNClassifier-rbf": (
        "ENNClassifier",
        {"n_prototypes": 4, "network": "rbf", **FEW},
        {"X": X, "y": Y},
    ),
    "EvidentialMixture": (
        "EvidentialMixture",
        {"n_clusters": 4, "n_bootstrap": 8, "max_iter": 4, "tol": 2e-5},
        {"X": X, "sample_weight": 1.0 + Y},
    ),
    "LinearEvidence": (
        "LinearEvidence",
        {"model": ([[0, 0], [2, 0], [0, 2]], [0, -6, -6])},
        {"X": X, "y": Y, "sample_weight": 1.0 + Y},
    ),
    "GraphClassifier": ("GraphClassifier", {}, {"X": X, "y": Y}),
    "GraphClustering": ("GraphClustering", {}, {"X": X}),
    "DensityClustering": ("DensityClustering", {}, {"X": X}),
}


def toy():
    """The estimator of the architecture page, in a module that workers are sent by value."""
    # Dask looks for "__main__" in a pickle, as that of a notebook has it.
    module = sys.modules["__main__toy"] = types.ModuleType("__main__toy")
    page = (Path(__file__).parents[1] / "docs/architecture.md").read_text(encoding="utf-8")
    source = "".join(example.source for example in doctest.DocTestParser().get_examples(page)[:-1])
    exec(source, vars(module))
    cloudpickle.register_pickle_by_value(module)
    return module.Toy, len(source.splitlines())


Toy, TOY_LINES = toy()
CASES = {"Toy": (Toy, {}, {"X": X, "sample_weight": 1.0 + Y}), **FITS}
ITERATIVE = list(FITS)[:-4]
ON_ROWS = [name for name in FITS if name != "EVCLUS-pairs"]
UNCONVERGED = "ignore::sklearn.exceptions.ConvergenceWarning"


def shrink_blocks(patch):
    """Make these few objects take the paths that millions do."""
    patch.setattr(core, "BLOCK_ROWS", 600)
    patch.setattr(core, "FUSED_VALUES", 0)
    patch.setattr(driver, "SAMPLE_ROWS", 500)


def estimator(name, **changes):
    cls, parameters, _ = CASES[name]
    seed = {"random_state": 0} if name not in ("DensityClustering", "LinearEvidence") else {}
    return (getattr(evdist, cls) if isinstance(cls, str) else cls)(
        **{**seed, **parameters, **changes}
    )


def fit(name, lazy=False, model=None, **more):
    arguments = {**CASES[name][2], **more}
    if lazy:
        arguments["X"] = da.from_array(arguments["X"], (500, -1), name=False)
    return (estimator(name) if model is None else model).fit(**arguments)


def labels(model, X):
    """Those of the objects that the model was fitted on."""
    return np.asarray(model.labels_ if hasattr(model, "labels_") else model.predict(X))


def answer(model):
    """The plausibilities of all the objects."""
    masses = model.partition_ if hasattr(model, "partition_") else model.predict_mass(X)
    return np.asarray(masses.plausibility())
