"""Pickle the objects of a format's sample. pickles-1.zip is what this gave under evdist 0.1."""

import pickle
import zipfile
from pathlib import Path

import numpy as np
from sklearn.datasets import make_blobs

import evdist
from evdist.upgrades import FORMAT
from tests.storage.make_sample import answer, samples

if __name__ == "__main__":
    X, y = make_blobs(60, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    objects = samples(X, y)
    objects["partition-entries"] = evdist.DensityClustering(bandwidth=1.5).fit(X).partition_
    objects["partition-evclus"] = objects["evclus"].partition_
    objects["partition-eknnclus"] = objects["eknnclus"].partition_
    path = Path(__file__).with_name(f"pickles-{FORMAT}.zip")
    with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as archive:
        for name, stored in objects.items():
            archive.writestr(name, pickle.dumps((stored, X, np.asarray(answer(stored, X)))))
