"""EvidentialMixture beside scikit-learn's GaussianMixture."""

import warnings
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from benchmarks import real_sets
from benchmarks.harness import (
    SHARED_DATA,
    compare,
    limited_cluster,
    note,
    print_means,
    race,
    seconds,
)
from evdist import EvidentialMixture


def blobs(spread: float, n_rows: int = 10**6, seed: int = 0) -> np.ndarray:
    """Ten clusters in 16 dimensions, which are apart at a spread of 1 and overlap at 8."""
    centers = np.random.RandomState(0).uniform(-10, 10, (10, 16))
    return make_blobs(n_rows, centers=centers, cluster_std=spread, random_state=seed)[0]


def separate_blobs(seed: int) -> tuple[np.ndarray, int]:
    """2 to 50 blobs of 50 to 300 objects in 2 to 10 columns, at least 8 deviations apart."""
    draws = np.random.default_rng(seed)
    c, d = draws.integers(2, 51), draws.integers(2, 11)
    centers = np.zeros((1, d))
    while len(centers) < c:
        center = draws.uniform(-1, 1, (1, d)) * 8 * c ** (1 / d)
        if cdist(center, centers).min() > 8:
            centers = np.vstack([centers, center])
    sizes, spreads = draws.integers(50, 301, c), draws.uniform(0.5, 1, c)
    return make_blobs(sizes, centers=centers, cluster_std=spreads, random_state=seed)[0], c


def bench_iteration() -> None:
    """An iteration on 10^6 × 16 with 10 full covariances: what a longer fit adds."""
    X = blobs(8)
    ours = partial(EvidentialMixture, 10, init=X[:10], n_bootstrap=0, tol=0)
    theirs = partial(GaussianMixture, 10, init_params="random_from_data", tol=0, random_state=0)
    models = [ours(max_iter=1), ours(max_iter=21), theirs(max_iter=1), theirs(max_iter=4)]
    with warnings.catch_warnings(action="ignore"):
        ours(max_iter=1).fit(X[:1000])
        times = race(*(partial(model.fit, X) for model in models), rounds=1, warm_up=False)
    compare(
        "an iteration", (times[1] - times[0]) / 20, "scikit-learn", (times[3] - times[2]) / 3, 1 / 3
    )


def bench_fit() -> None:
    """A default fit on 10^6 × 16, with its bootstrap and all masses, beside a plain one."""
    for name, spread in (("separate", 1), ("overlapping", 8)):
        X, ours = blobs(spread), EvidentialMixture(10, random_state=0)
        theirs = GaussianMixture(10, random_state=0)
        ours.fit(X[:1000])
        taken, plain = seconds(partial(ours.fit, X)), seconds(partial(theirs.fit, X))
        compare(f"{name} clusters", taken, "scikit-learn", plain, 2)
        shares = ours.partition_.summary()[["ambiguous", "size"]].sum()
        scores = f"{ours.score(X):.4f} against {theirs.score(X):.4f}"
        note("", f"{shares.iloc[0] / shares.iloc[1]:.1%} ambiguous; log-likelihood {scores}")


def bench_real() -> None:
    """Default fits on the real sets of up to 64 columns; the mean over three seeds."""
    rows = []
    for name in real_sets.present():
        X, y = real_sets.labelled(name)
        for seed in range(3 * (X.shape[1] <= 64)):
            with warnings.catch_warnings(action="ignore"):
                found = real_sets.judged(EvidentialMixture(y.max() + 1, random_state=seed), X, y)
                labels = GaussianMixture(y.max() + 1, random_state=seed).fit_predict(X)
            rows.append({"set": name, "scikit-learn": adjusted_rand_score(y, labels), **found})
    print_means(rows)


def bench_auto() -> None:
    """How often n_clusters="auto" is right."""
    model = EvidentialMixture("auto", n_bootstrap=0)

    def count(X: np.ndarray, seed: int) -> int:
        return model.set_params(random_state=seed).fit(X).n_clusters_

    s2 = pd.read_csv(SHARED_DATA / "s2.csv").to_numpy()[:, :2]
    note("s2, of 15 clusters, by five seeds", str([count(s2, seed) for seed in range(5)]))
    draws = np.random.default_rng(0)
    single = [count(draws.normal(size=(n, d)), 0) for n in (100, 1000, 10**4) for d in (1, 2, 10)]
    note("one blob, in nine sizes", str(single))
    found = [(count(X, 0), int(c)) for X, c in map(separate_blobs, range(40))]
    misses = [own for own in found if own[0] != own[1]]
    note("2 to 50 separate blobs", f"{40 - len(misses)} of 40 right; (found, true): {misses}")


def bench_large() -> None:
    """10^7 × 16 on two workers of 1 GiB, which make the blocks anew in each pass."""

    def block(block_id: tuple[int, int]) -> np.ndarray:
        draws = np.random.default_rng(block_id[0])
        centers = np.random.RandomState(0).uniform(-10, 10, (10, 16))
        return centers[draws.integers(10, size=10**5)] + 4 * draws.normal(size=(10**5, 16))

    X = da.map_blocks(block, chunks=((10**5,) * 100, (16,)), meta=np.empty((0, 0)))
    with limited_cluster("1 GiB"):
        model = EvidentialMixture(10, random_state=0)
        note("a fit", f"{seconds(partial(model.fit, X)):8.1f} s, {model.n_iter_} iterations")
        note("its summary", f"{seconds(model.partition_.summary):8.1f} s")
