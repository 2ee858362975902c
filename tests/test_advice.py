"""Each remedy that a message names is followed, and must work without a further message."""

import math
import pickle
import re
import tracemalloc
import warnings

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from dask_ml.decomposition import PCA as LazyPCA
from dask_ml.preprocessing import StandardScaler
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline

import evdist
from evdist import (
    ECM,
    EVCLUS,
    FCM,
    CredalPartition,
    DensityClustering,
    EKNNClassifier,
    EKNNClus,
    ENNClassifier,
    Masses,
)
from evdist.metrics import credal_rand_index
from evdist.neighbors import NeighborGraph, NeighborIndex, neighbor_graph

X, Y = make_blobs(600, centers=[[0, 0], [12, 0], [0, 12]], random_state=0)
FRAME, LAZY, MATRIX = pd.DataFrame(X, columns=["a", "b"]), da.from_array(X, 100), cdist(X, X)
WIDE = make_blobs(600, 60, centers=5, cluster_std=14, random_state=0)[0]
PARTNERS = np.random.default_rng(0).integers(600, size=(600, 30))
PAIRS = np.take_along_axis(MATRIX, PARTNERS, axis=1)
FIRST = np.arange(600) == 0
HOLE, WILD = np.where(FIRST[:, None], np.nan, X), np.where(FIRST[:, None], -9999, X)
UNKNOWN = np.where(FIRST, np.nan, Y)
YES, NO = (Masses.logical([answer], ["yes", "no"]) for answer in ("yes", "no"))


def fit(method, *data, partners=None, **parameters):
    model = method()
    usual = {"n_clusters": 3, "random_state": 0}
    model.set_params(**{key: usual[key] for key in usual.keys() & model.get_params()} | parameters)
    return model.fit(*data or (X, Y), **{} if partners is None else {"partners": partners})


def follow(job, pattern, *remedies):
    """The remedies get the numbers that the pattern finds in the message."""
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", r"Found no structure: (X|\w+ has)")  # as some sets have
        with pytest.raises((ValueError, TypeError, AttributeError, Warning), match=pattern) as said:
            job()
        numbers = map(float, re.search(pattern, str(said.value)).groups())
        numbers = [int(number) if number.is_integer() else number for number in numbers]
        for remedy in remedies:
            remedy(*numbers)


# By the pattern of a message: what draws it, and then each of its remedies.
ADVICE = {
    "Discount the sources first, or keep the conflict": (
        lambda: YES.combine(NO),
        lambda: YES.discount(0.1).combine(NO.discount(0.1)),
        lambda: YES.combine(NO, normalize=False),
    ),
    "say which subsets they are": (
        lambda: Masses.from_belief([[0.2, 0.3, 1]], frame=[0, 1]),
        lambda: Masses.from_belief([[0.2, 0.3, 1]], [[1, 0], [0, 1], [1, 1]], frame=[0, 1]),
    ),
    r"use masses\[row\]": (
        lambda: Masses.from_labels(Y).to_dict(),
        lambda: Masses.from_labels(Y)[3].to_dict(),
    ),
    r"give cv=KFold\(\)": (
        lambda: np.asarray(Masses.from_labels(Y)),
        lambda: cross_val_score(EKNNClassifier(), X, Masses.from_labels(Y), cv=KFold()),
    ),
    "Use fewer clusters, or focal_sets='informative' or 'simple'": (
        lambda: fit(ECM, n_clusters=17, focal_sets="full"),
        lambda: fit(ECM, focal_sets="full"),
        lambda: fit(ECM, n_clusters=17, focal_sets="informative"),
        lambda: fit(ECM, n_clusters=17, focal_sets="simple"),
    ),
    "EVCLUS takes at most .* focal_sets='informative' or 'simple'": (
        lambda: fit(EVCLUS, n_clusters=13, focal_sets="full"),
        lambda: fit(EVCLUS, n_clusters=13, focal_sets="simple", n_init=1),
    ),
    "Leave it out, or convert it": (
        lambda: fit(ECM, FRAME.assign(c="1")),
        lambda: fit(ECM, FRAME.assign(c=1)),
    ),
    "toarray.*TruncatedSVD": (
        lambda: fit(EVCLUS, scipy.sparse.csr_array(WIDE)),
        lambda: fit(EVCLUS, scipy.sparse.csr_array(WIDE).toarray()),
        lambda: fit(EVCLUS, TruncatedSVD(5).fit_transform(scipy.sparse.csr_array(WIDE))),
    ),
    r"reshape\(-1, 1\) or X.to_frame": (
        lambda: fit(ECM, FRAME.a),
        lambda: fit(ECM, X[:, 0].reshape(-1, 1)),
        lambda: fit(ECM, FRAME.a.to_frame()),
    ),
    "Drop those rows or fill them in": (
        lambda: fit(ECM, HOLE),
        lambda: fit(ECM, HOLE[1:]),
        lambda: fit(ECM, np.nan_to_num(HOLE)),
    ),
    "Drop such rows, or use another metric": (
        lambda: neighbor_graph(np.nan_to_num(HOLE), metric="cosine"),
        lambda: neighbor_graph(HOLE[1:], metric="cosine"),
        lambda: neighbor_graph(np.nan_to_num(HOLE), metric="manhattan"),
    ),
    r"the last change was (\S+), .* Raise max_iter or tol": (
        lambda: fit(FCM, max_iter=1, init=X[:3], beta=2),
        lambda _: fit(FCM, max_iter=100, init=X[:3], beta=2),
        lambda change: fit(FCM, max_iter=1, init=X[:3], beta=2, tol=1.1 * change),
    ),
    r"EKNNClus has not converged .* Raise max_iter\.": (
        lambda: fit(EKNNClus, n_neighbors=5, max_iter=1),
        lambda: fit(EKNNClus, n_neighbors=5, max_iter=100),
    ),
    r"pass init\[X.columns\]": (
        lambda: fit(ECM, FRAME, init=FRAME[["b", "a"]][:3]),
        lambda: fit(ECM, FRAME, init=FRAME[["b", "a"]][:3][FRAME.columns]),
    ),
    "To start again, call fit": (
        lambda: fit(ECM).set_params(n_clusters=2).partial_fit(X),
        lambda: fit(ECM).set_params(n_clusters=2).fit(X).partial_fit(X),
    ),
    "fit again. A model that starts with partial_fit": (
        lambda: fit(ECM).partial_fit(X + 50),
        lambda: fit(ECM).fit(X + 50),
        lambda: ECM(3, random_state=0).partial_fit(X).partial_fit(X + 50),
    ),
    r"Raise it: about (\S+) would leave": (
        lambda: fit(ECM, delta=0.3),
        lambda delta: fit(ECM, delta=delta),
    ),
    "Lower n_clusters": (
        lambda: fit(ECM, np.tile(X[:2], (9, 1))),
        lambda: fit(ECM, np.tile(X[:2], (9, 1)), n_clusters=2),
    ),
    r"Use a beta below (\S+), nearer to 1": (
        lambda: fit(FCM, WIDE, n_clusters=5, beta=2),
        lambda beta: fit(FCM, WIDE, n_clusters=5, beta=1 + (beta - 1) / 20),
    ),
    "Change init or n_clusters": (
        lambda: fit(ECM, init=[[0, 0], [12, 0], [900, 900]], beta=2, delta=20, max_iter=2, tol=9),
        lambda: fit(ECM, beta=2, delta=20),
    ),
    "drop those rows. Or use ECM": (
        lambda: fit(FCM, WILD),
        lambda: fit(FCM, WILD[1:]),
        lambda: fit(ECM, WILD),
    ),
    "TableEncoder or dask-ml's StandardScaler": (
        lambda: fit(ECM, LAZY * [1, 1000]),
        lambda: fit(ECM, evdist.TableEncoder().fit_transform(LAZY * [1, 1000])),
        lambda: fit(ECM, StandardScaler().fit_transform(LAZY * [1, 1000])),
    ),
    r"the highest density is (\S+)\. Use a lower one, or 'auto'": (
        lambda: fit(DensityClustering).cut(9.0),
        lambda density: fit(DensityClustering).cut(density / 2),
        lambda _: fit(DensityClustering).cut("auto"),
    ),
    "from 1 sample. Give one": (
        lambda: fit(DensityClustering, X[:1]),
        lambda: fit(DensityClustering, X[:1], bandwidth=1),
    ),
    "Leave that column out, or give a bandwidth": (
        lambda: fit(DensityClustering, FRAME.assign(c=1)),
        lambda: fit(DensityClustering, FRAME.assign(c=1), bandwidth=1),
    ),
    "scikit-learn's PCA.* or with dask-ml's for a Dask array": (
        lambda: fit(DensityClustering, np.tile(X, 3)),
        lambda: make_pipeline(LazyPCA(n_components=2), DensityClustering()).fit(da.tile(LAZY, 3)),
        lambda: make_pipeline(PCA(n_components=2), DensityClustering()).fit(np.tile(X, 3)),
    ),
    r"needs at least \((\d+), (\d+)\). Raise either": (
        lambda: fit(DensityClustering, bandwidth=1, grid_shape=5),
        lambda *shape: fit(DensityClustering, bandwidth=1, grid_shape=shape),
        lambda *_: fit(DensityClustering, bandwidth=1, grid_shape="auto"),
    ),
    r"a triangle is np.maximum\(1 - abs\(u\), 0\)": (
        lambda: fit(DensityClustering, bandwidth=2, kernel=lambda u: np.maximum(1 - u, 0)),
        lambda: fit(DensityClustering, bandwidth=2, kernel=lambda u: np.maximum(1 - abs(u), 0)),
    ),
    "A density overflows.*Rescale": (
        lambda: fit(DensityClustering, X * 1e-140),
        lambda: fit(DensityClustering, X),
    ),
    "Drop the repeats first: only rows of X": (
        lambda: fit(EKNNClus, neighbor_graph(np.tile(X, (2, 1)))),
        lambda: fit(EKNNClus, np.tile(X, (2, 1))),
        lambda: fit(EKNNClus, neighbor_graph(X)),
    ),
    r"from neighbor_graph\(X\) or index.graph\(\)": (
        lambda: fit(EKNNClus, NeighborIndex(X).query(X)),
        lambda: fit(EKNNClus, NeighborIndex(X).graph()),
    ),
    r"Pass NeighborGraph\(indices, distances\) instead": (
        lambda: fit(EKNNClus, scipy.sparse.csr_array(MATRIX), metric="precomputed"),
        lambda: fit(
            EKNNClus,
            NeighborGraph(MATRIX.argsort()[:, :30], np.sort(MATRIX)[:, :30]),
            metric="precomputed",
        ),
    ),
    "Lower mu=1, raise": (lambda: fit(ENNClassifier, mu=1), lambda: fit(ENNClassifier, mu=0)),
    "too extreme to square. Rescale X": (
        lambda: fit(ENNClassifier, X * 1e120, Y),
        lambda: fit(ENNClassifier, X * 1e60, Y),
    ),
    "To train with unknown labels, pass Masses.from_labels": (
        lambda: fit(EKNNClassifier, X, UNKNOWN),
        lambda: fit(EKNNClassifier, X, Masses.from_labels(UNKNOWN)),
        lambda: fit(ENNClassifier, X, Masses.from_labels(UNKNOWN)),
    ),
    "To score the other objects, pass Masses.from_labels": (
        lambda: fit(EKNNClassifier).score(X, UNKNOWN),
        lambda: fit(EKNNClassifier).score(X, Masses.from_labels(UNKNOWN)),
    ),
    r"Call predict_mass\(X\)": (
        lambda: pickle.loads(pickle.dumps(fit(ECM))).labels_,
        lambda: pickle.loads(pickle.dumps(fit(ECM))).predict_mass(X).labels(),
    ),
    r"which reach (\S+), .* Give it in their units": (
        lambda: fit(EVCLUS, d0=1e12),
        lambda reach: fit(EVCLUS, d0=reach / 2),
    ),
    "If they are ordinary ones, use d0='auto'": (
        lambda: fit(EVCLUS, d0=0.1, n_init=1, tol=1),
        lambda: fit(EVCLUS, d0="auto"),
    ),
    "For sampled dissimilarities, pass partners too": (
        lambda: fit(EVCLUS, PAIRS, metric="precomputed"),
        lambda: fit(EVCLUS, PAIRS, metric="precomputed", partners=PARTNERS),
    ),
    r"too few .* use at least (\d+)": (
        lambda: fit(EVCLUS, n_partners=2),
        lambda count: fit(EVCLUS, n_partners=count),
    ),
    r"pass CredalPartition.from_labels\(labels\)": (
        lambda: fit(EVCLUS, init=Y),
        lambda: fit(EVCLUS, init=CredalPartition.from_labels(Y)),
    ),
    "pass those to EVCLUS as a sparse matrix or with partners": (
        lambda: fit(EVCLUS, np.where(np.eye(600, k=1), np.nan, MATRIX), metric="precomputed"),
        lambda: fit(EVCLUS, scipy.sparse.csr_array(np.tril(MATRIX)), metric="precomputed"),
    ),
    "whose square overflows float64. Drop it .* or rescale X": (
        lambda: fit(EKNNClus, X * 1e160),
        lambda: fit(EKNNClus, X * 1e100),
    ),
}

# The same, under a size limit of 2 MB.
MANY = np.random.default_rng(0).normal(size=(20_000, 2))
REFUSALS = {
    r"Use at most (\d+) clusters, and an n_partners from (\d+) to (\d+)": (
        lambda: fit(EVCLUS, n_clusters=70),
        lambda c, least, _: fit(EVCLUS, X[:, :1], n_clusters=c, n_partners=least, tol=1e-3),
        lambda c, _, most: fit(EVCLUS, X[:, :1], n_clusters=c, n_partners=most, tol=1e-3),
    ),
    r"Use an n_partners from \d+ to (\d+)": (
        lambda: fit(EVCLUS, n_partners="all"),
        lambda most: fit(EVCLUS, n_partners=most),
    ),
    r"All pairs of the clusters .* Use at most (\d+)": (
        lambda: fit(FCM, n_clusters=300),
        lambda c: fit(FCM, n_clusters=c, tol=1),
    ),
    "These distances .* Pass a Dask array, or fewer rows": (
        lambda: fit(ECM, n_clusters=20).transform(MANY),
        lambda: fit(ECM, n_clusters=20).transform(da.from_array(MANY, 5000)).sum().compute(),
        lambda: fit(ECM, n_clusters=20).transform(MANY[:5000]),
    ),
    r"Select fewer rows, or use to_frame\(\)": (
        lambda: fit(ECM, n_clusters=20).predict_mass(MANY).mass,
        lambda: fit(ECM, n_clusters=20).predict_mass(MANY)[:999].mass,
        lambda: fit(ECM, n_clusters=20).predict_mass(MANY).to_frame(),
    ),
    "Use smaller chunks": (
        lambda: fit(ECM, n_clusters=20).predict_mass(da.from_array(MANY)).mass,
        lambda: fit(ECM, n_clusters=20).predict_mass(da.from_array(MANY, 999)).mass[0].compute(),
    ),
    "Give a small n_neighbors, or use init='auto'": (
        lambda: fit(EKNNClus, MANY[:2000], init="singletons", sample_size=500),
        lambda: fit(EKNNClus, MANY[:2000], init="singletons", n_neighbors=15),
        lambda: fit(EKNNClus, MANY[:2000], init="auto", sample_size=500),
    ),
    "Lower n_prototypes": (
        lambda: fit(ENNClassifier, n_prototypes=400),
        lambda: fit(ENNClassifier, n_prototypes=9),
    ),
    "Use a wider bandwidth, a smaller grid_shape or fewer columns": (
        lambda: fit(DensityClustering, bandwidth=0.3),
        lambda: fit(DensityClustering, bandwidth=2),
        lambda: fit(DensityClustering, X[:, :1], bandwidth=0.3),
    ),
    "Lower n_pairs": (
        lambda: credal_rand_index(Y, Y, kind="jousselme"),
        lambda: credal_rand_index(Y, Y, kind="jousselme", n_pairs=999),
    ),
}


@pytest.mark.parametrize("pattern", ADVICE)
def test_advice_works(pattern):
    job, *remedies = ADVICE[pattern]
    follow(job, pattern, *remedies)


@pytest.mark.parametrize("pattern", REFUSALS)
def test_the_remedy_of_a_size_refusal_works(pattern):
    job, *remedies = REFUSALS[pattern]
    with dask.config.set({"evdist.array-limit": "2 MB"}):
        follow(job, pattern, *remedies)


def test_what_is_too_large_for_a_pickle_is_saved(tmp_path):
    model = fit(EKNNClassifier, LAZY, Y)
    with dask.config.set({"evdist.array-limit": "5 kB"}):
        follow(lambda: pickle.dumps(model), "Use evdist.save", lambda: evdist.save(model, tmp_path))


def test_hundreds_of_clusters_get_one_message():
    pattern = "at most 668 clusters, and an n_partners from 1002 to 4459"
    follow(lambda: EVCLUS(700).fit(np.zeros((30_000, 4))), pattern)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "job",
    [
        lambda: fit(ECM, MANY[:3000], n_clusters=1500, max_iter=1),
        lambda: fit(EVCLUS, MANY[:1200], n_partners="all", n_init=1, max_iter=1),
        lambda: fit(EKNNClus, MANY[:9000], init="singletons", max_iter=1),
        lambda: fit(ENNClassifier, np.tile(X, (9, 90)), np.tile(Y, 9), n_prototypes=99, max_iter=1),
        lambda: fit(DensityClustering, MANY, bandwidth=0.3, grid_shape=1500),
    ],
    ids=["ECM", "EVCLUS", "EKNNClus", "ENNClassifier", "DensityClustering"],
)
def test_a_size_refusal_counts_what_the_fit_allocates(job):
    job()  # for the compiler to do its own allocating
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    limit = {"evdist.array-limit": math.floor(0.8 * peak)}
    with dask.config.set(limit), pytest.raises(ValueError, match="would take"):
        job()
