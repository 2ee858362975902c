"""``python -m evdist.precompile``: compile every kernel now, so that no fit has to wait for it.

Each method runs on a few objects, which leaves its machine code in numba's cache.
"""

import argparse
import time
import warnings
from collections.abc import Callable

import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist

import evdist
from evdist.blocks.fingerprint import fingerprint
from evdist.centers import FEW_CENTERS
from evdist.compiled.jit import Array
from evdist.intake import read_table
from evdist.intake.sparse import NARROW
from evdist.maps import NeighborMap
from evdist.neighbors import NeighborIndex, neighbor_graph

__all__: list[str] = []  # only the command is public


def _read(masses: evdist.Masses) -> None:
    masses.combine(masses.discount(0.5), normalize=False).is_consonant()
    masses.decide(rule="pignistic")


def _report(partition: evdist.CredalPartition) -> None:
    partition.to_frame()
    partition.summary()
    partition.ambiguity()
    partition.most_ambiguous()
    _read(partition)


def _cmeans(X: Array, y: Array) -> None:
    X = np.tile(X, (200, 1))  # a few objects need no kernel
    model = evdist.ECM(3, random_state=0).fit(X)
    model.transform(X)
    evdist.ECM(2, random_state=0).fit(X, cannot_link=[[0, 1], [1, 2], [0, 2]])
    _report(model.partition_)


def _many_clusters(X: Array, y: Array) -> None:
    X = np.random.default_rng(0).normal(size=(3000, 16)).astype(X.dtype)
    _report(evdist.ECM(FEW_CENTERS + 1, tol=1, random_state=0).fit(X).partition_)


def _density(X: Array, y: Array) -> None:
    _report(evdist.DensityClustering().fit(X).partition_)
    evdist.DensityClustering(bandwidth=0.1, adaptive=True).fit(X)
    evdist.CredalPartition.from_labels(np.tile(y, 300)).outliers()


def _evclus(X: Array, y: Array) -> None:
    model = evdist.EVCLUS(3, n_init=1, max_iter=3, random_state=0)
    model.fit(X).predict(X)
    partners = np.random.default_rng(0).integers(len(X), size=(len(X), 10))
    distances = np.linalg.norm(X[:, None] - X[partners], axis=2)
    model.set_params(metric="precomputed").fit(distances, partners=partners)
    model.predict_mass(distances, partners=partners)


def _neighbors(X: Array, y: Array) -> None:
    index = NeighborIndex(X, 5, cell_size=50, random_state=0)
    index.graph()
    index.query(X)
    index.query(X[:1])
    wide = np.random.default_rng(0).normal(size=(2000, 48)).astype(X.dtype)
    NeighborIndex(wide, 2, random_state=0).graph()


def _eknn(X: Array, y: Array) -> None:
    for n_neighbors in ("auto", 20):
        _report(evdist.EKNNClus(n_neighbors, n_init=1, random_state=0).fit(X).partition_)
    _read(evdist.EKNNClassifier(max_iter=3, random_state=0).fit(X, y).predict_mass(X))


def _communities(X: Array, y: Array) -> None:
    model = evdist.GraphClustering(random_state=0).fit(X)
    model.predict(X)
    _report(model.partition_)
    evdist.GraphClustering(n_refits=0, random_state=0).fit(X[:, [0, 0, 0, 0, 1]])  # is whitened
    # Wide rows that are many enough for an index of bytes, and a fit on a sample of them.
    wide = np.random.default_rng(0).normal(size=(17_000, 40)).astype(X.dtype)
    wide[:, 0] += 9 * (np.arange(len(wide)) % 2)
    model = evdist.GraphClustering(n_refits=1, random_state=0).fit(wide)
    for rows in (wide[:2000], 3 * wide[:2000]):  # within the range of those bytes, and beyond it
        model.predict(rows)
        model.predict(rows[:1])
    model.set_params(sample_size=1000).fit(wide)


def _maps(X: Array, y: Array) -> None:
    NeighborMap(random_state=0).fit(X).transform(X)
    NeighborMap(metric="precomputed", random_state=0).fit(cdist(X, X))  # which starts from paths


def _spreading(X: Array, y: Array) -> None:
    model = evdist.GraphClassifier(random_state=0).fit(X, np.where(np.arange(len(y)) < 9, y, -1))
    model.suggest(3)
    evdist.GraphClassifier(random_state=0).fit(X, np.arange(len(y)) % 40)  # many classes
    evdist.Calibrated(model, random_state=0).fit(X[9:], y[9:]).predict_mass(X).to_frame()


def _enn(X: Array, y: Array) -> None:
    _read(evdist.ENNClassifier(3, n_init=1, max_iter=3, random_state=0).fit(X, y).predict_mass(X))
    _read(evdist.LinearEvidence((X[:13], 0)).fit(X).predict_mass(X))


def _mixture(X: Array, y: Array) -> None:
    _report(evdist.EvidentialMixture(3, n_bootstrap=2, random_state=0).fit(X).partition_)


def _holes_and_sparse_rows(X: Array, y: Array) -> None:
    evdist.FCM(3, missing="ignore", random_state=0).fit(np.where(X > 7, np.nan, X))
    evdist.ECM(3, random_state=0).fit(scipy.sparse.csr_array(np.pad(X, [(0, 0), (0, NARROW)])))


def _duplicates(X: Array, y: Array) -> None:
    evdist.near_duplicates(X, within=0.1)


def _checkpoints(X: Array, y: Array) -> None:
    fingerprint(read_table(X).measured().values)


def _pynndescent(X: Array, y: Array) -> None:
    for metric in ("euclidean", "manhattan"):
        neighbor_graph(X, 5, metric=metric, algorithm="pynndescent", random_state=0)


STEPS: dict[str, Callable[[Array, Array], None]] = {
    "ECM and FCM": _cmeans,
    "ECM with many clusters": _many_clusters,
    "DensityClustering": _density,
    "EVCLUS": _evclus,
    "Neighbours": _neighbors,
    "EKNNClus and EKNNClassifier": _eknn,
    "GraphClustering": _communities,
    "NeighborMap": _maps,
    "GraphClassifier and Calibrated": _spreading,
    "ENNClassifier and LinearEvidence": _enn,
    "EvidentialMixture": _mixture,
    "Holes and sparse rows": _holes_and_sparse_rows,
    "Near duplicates": _duplicates,
    "Checkpoints": _checkpoints,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m evdist.precompile", description=__doc__)
    parser.add_argument(
        "--pynndescent",
        action="store_true",
        help="also compile what pynndescent can keep on disk, which takes minutes",
    )
    steps = STEPS | ({"pynndescent": _pynndescent} if parser.parse_args().pynndescent else {})
    y = np.arange(300) % 3
    X = 6 * np.eye(3, 2)[y] + np.random.default_rng(0).normal(size=(len(y), 2))
    warnings.simplefilter("ignore")  # about these made-up objects
    for name, step in steps.items():
        start = time.perf_counter()
        for dtype in (np.float32, np.float64):
            step(X.astype(dtype), y)
        print(f"{name}: ready in {time.perf_counter() - start:.1f} s", flush=True)


if __name__ == "__main__":
    main()
