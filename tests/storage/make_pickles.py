"""Pickle a release's models and in-memory partitions: ``python -m tests.storage.make_pickles``.

pickles-N.zip is what this gave under the release of format N, and is never written again.
"""

import pickle
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import scipy.sparse
from sklearn.datasets import make_blobs

import evdist
from evdist.compat import FORMAT
from tests.storage.make_sample import ADDITIONS, HINTS, answer, samples, wide


def cmeans_partitions(X):
    """One for each way in which ECM and FCM make masses. Many rows take the compiled kernels."""
    seed, many = {"random_state": 0}, np.tile(X, (200, 1))
    holes = np.where(np.eye(*many.shape, -3), np.nan, many)
    fits = {
        "compiled": evdist.ECM(3, **seed).fit(many),
        "float32": evdist.ECM(3, **seed).fit(many.astype(np.float32)),
        "fuzzy": evdist.FCM(3, delta=5.0, **seed).fit(many),
        "cosine": evdist.ECM(3, metric="cosine", **seed).fit(X),
        "shapes": evdist.ECM(3, metric="mahalanobis", **seed).fit(many),
        "hints": evdist.ECM(3, **seed).fit(many, **HINTS),
        "holes": evdist.ECM(3, missing="ignore", **seed).fit(holes),
        "sparse": evdist.ECM(3, **seed).fit(scipy.sparse.csr_array(wide(X))),
        "many-clusters": evdist.ECM(70, **seed).fit(np.random.default_rng(0).random((500, 2))),
    }
    found = {name: model.partition_ for name, model in fits.items()}
    with tempfile.TemporaryDirectory() as folder:
        evdist.save(found["compiled"], folder)
        found["loaded"] = evdist.load(folder)
    found["discounted"] = found["compiled"].discount(0.25)
    found["selected"] = found["compiled"][10:50]
    named = {f"partition-ecm-{name}": partition for name, partition in found.items()}
    return named | {"ecm-many-clusters": fits["many-clusters"]}


if __name__ == "__main__":
    X, y = make_blobs(60, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    objects = samples(X, y)
    for addition, (make, _) in ADDITIONS.items():
        objects |= {f"{addition}-{name}": stored for name, stored in make(X, y).items()}
    # A lazy partition is a Dask graph, which only its own release can read.
    del objects["partition-entries"]
    for name, model in list(objects.items()):
        if name != "density" and (partition := getattr(model, "partition_", None)) is not None:
            objects[f"partition-of-{name}"] = partition
    objects |= cmeans_partitions(X)
    path = Path(__file__).with_name(f"pickles-{FORMAT}.zip")
    with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as archive:
        for name, stored in objects.items():
            archive.writestr(name, pickle.dumps((stored, X, np.asarray(answer(stored, X)))))
