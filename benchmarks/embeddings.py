"""Any number of sentence embeddings, drawn from the local structure of 13,083 real ones."""

import numpy as np

from benchmarks.real_sets import labelled

AROUND = 64


def banking():
    return labelled("banking")[0]


def embeddings(n_rows, seed=0):
    """Unit rows of 384 columns, in random order, from a mixture of 13,083 Gaussians.

    Each has the mean and the covariance of the 64 real rows nearest to one real row. They overlap
    as those neighbourhoods do, so the objects form no clump around each real row.
    """
    real, draws = banking(), np.random.default_rng(seed)
    homes = draws.integers(len(real), size=n_rows)
    members = np.split(np.argsort(homes), np.cumsum(np.bincount(homes, minlength=len(real)))[:-1])
    X = np.empty((n_rows, real.shape[1]), np.float32)
    for start in range(0, len(real), 1024):
        nearest = np.argpartition(-real[start : start + 1024] @ real.T, AROUND, axis=1)[:, :AROUND]
        for rows, around in zip(members[start:], nearest, strict=False):
            mean = real[around].mean(axis=0)
            shares = draws.standard_normal((len(rows), AROUND), np.float32) / AROUND**0.5
            drawn = mean + shares @ (real[around] - mean)
            X[rows] = drawn / np.linalg.norm(drawn, axis=1, keepdims=True)
    return X


def local_dimension(distances):
    """The median of Levina and Bickel's estimate, from each row's ascending distances."""
    distances = distances[distances[:, 0] > 1e-3]
    return float(np.median(1 / np.log(distances[:, -1:] / distances[:, :-1]).mean(axis=1)))
