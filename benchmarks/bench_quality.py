"""How good the default answers are. These cases time nothing."""

import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
from dask.utils import format_bytes
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.datasets import make_blobs
from sklearn.ensemble import IsolationForest
from sklearn.metrics import adjusted_rand_score, roc_auc_score

from benchmarks import real_sets
from benchmarks.harness import SHARED_DATA, compare, note, print_means, seconds
from evdist import ECM, FCM, GraphClustering
from evdist.metrics import sweep_n_clusters

SEEDS = range(5)


def bench_cmeans_real() -> None:
    """The ARI on the real sets, the shares of ECM's statuses and their errors; five seeds."""
    rows = []
    for name in real_sets.present():
        X, y = real_sets.labelled(name)
        for seed in SEEDS:
            with warnings.catch_warnings(action="ignore"):
                fits = [
                    method(y.max() + 1, random_state=seed).fit(X) for method in (KMeans, FCM, ECM)
                ]
            status = fits[-1].partition_.to_frame()["status"].to_numpy()
            wrong = pd.Series(real_sets.wrong(fits[-1].labels_, y))
            row = {type(fit).__name__: adjusted_rand_score(y, fit.labels_) for fit in fits}
            row |= {kind: np.mean(status == kind) for kind in ("sure", "outlier")}
            row |= {f"{kind} wrong": wrong[status == kind].mean() for kind in ("sure", "ambiguous")}
            rows.append({"set": name, **row})
    print_means(rows)


def bench_ecm_all() -> None:
    """ECM's ARI, statuses and their errors on all 19 real sets; five seeds."""
    rows = []
    for name in real_sets.present(real_sets.ALL_NAMES):
        X, y = real_sets.labelled(name)
        with warnings.catch_warnings(action="ignore"):
            fits = (ECM(y.max() + 1, random_state=seed) for seed in SEEDS)
            rows += [{"set": name, **real_sets.judged(model, X, y)} for model in fits]
    print_means(rows)


def bench_cmeans_boundaries() -> None:
    """Objects midway between two clusters in any dimension, and clusters of unequal sizes."""
    for d in (3, 10, 100, 300):
        X, y = np.random.default_rng(0).normal(size=(3000, d)), np.arange(3000) // 1000
        X[:1000, 0] += 3
        X[1000:2000, 1] += 30
        with warnings.catch_warnings(action="ignore"):
            ours, theirs = (
                ECM(3, random_state=0).fit(X),
                KMeans(3, random_state=0, n_init=10).fit(X),
            )
        status = ours.partition_.to_frame()["status"][(y != 1) & (abs(X[:, 0] - 1.5) < 0.2)]
        scores = [adjusted_rand_score(y, fit.labels_) for fit in (ours, theirs)]
        found = "{:.0%} ambiguous, ARI {:.3f}, KMeans {:.3f}"
        note(f"coin flips, {d} columns", found.format((status == "ambiguous").mean(), *scores))
    sizes = [1500, 1000, 800, 400, 150, 60, 30, 20]
    X, y = make_blobs(sizes, n_features=30, center_box=(-3, 3), random_state=0)
    scores = [adjusted_rand_score(y, ECM(8, random_state=seed).fit_predict(X)) for seed in SEEDS]
    note("blobs of 20 to 1,500 objects", f"the least ARI of five seeds {min(scores):.3f}")


def bench_cmeans_outliers() -> None:
    """The share of outliers in clean, noisy and heavy-tailed data, and scores of anomalies."""
    X = make_blobs(4700, 6, centers=5, random_state=0)[0]
    noise = np.random.default_rng(0).uniform(X.min(axis=0), X.max(axis=0), (300, 6))
    flights = pd.read_parquet(SHARED_DATA / "flights.parquet").drop(columns="carrier")
    with warnings.catch_warnings(action="ignore"):
        clean, noisy, heavy = (
            ECM(c, random_state=0).fit(data).partition_.outliers()
            for c, data in ((5, X), (5, np.vstack([X, noise])), (8, flights))
        )
    note("clean blobs", f"{clean.mean():.2%}")
    note(
        "6% uniform noise", f"{noisy[len(X) :].mean():.1%} of it, {noisy[: len(X)].mean():.2%} else"
    )
    note("flights", f"{heavy.mean():.2%}")

    rows = []
    for name, X, anomaly in real_sets.anomalies():
        for seed in SEEDS:
            models = {"isolation forest": IsolationForest(random_state=seed)}
            models |= {f"ECM({c})": ECM(c, random_state=seed) for c in (5, 8, 20)}
            models["GraphClustering"] = GraphClustering(random_state=seed)
            with warnings.catch_warnings(action="ignore"):
                scores = {key: -model.fit(X).score_samples(X) for key, model in models.items()}
            rows.append({"set": name} | {k: roc_auc_score(anomaly, v) for k, v in scores.items()})
    print_means(rows)


def bench_cmeans_batches() -> None:
    """The ARI of partial_fit on fashion in shuffled batches of 500, and its memory."""
    X, y = real_sets.labelled("fashion")
    rows = []
    for seed in SEEDS:
        batches = np.split(np.random.default_rng(seed).permutation(X), 40)
        models = {
            "ECM.partial_fit": ECM,
            "FCM.partial_fit": FCM,
            "MiniBatchKMeans": MiniBatchKMeans,
        }
        row = {
            "ECM.fit": ECM(10, random_state=seed).fit(X),
            "FCM.fit": FCM(10, random_state=seed).fit(X),
        }
        for name, method in models.items():
            row[name] = method(10, random_state=seed)
            for batch in batches:
                row[name].partial_fit(batch)
        rows.append(
            {"set": seed} | {k: adjusted_rand_score(y, m.predict(X)) for k, m in row.items()}
        )
    print_means(rows)
    for n_batches in (40, 400):
        tracemalloc.start()
        model = ECM(10, random_state=0)
        for number in range(n_batches):
            model.partial_fit(batches[number % 40])
        note(
            f"peak allocation, {n_batches} batches",
            format_bytes(tracemalloc.get_traced_memory()[1]),
        )
        tracemalloc.stop()


def bench_sweep():
    """What ``sweep_n_clusters`` suggests, and its time against a default ECM for each candidate."""
    for side, n_rows, most in ((3, 900, 15), (10, 10**5, 200)):
        X = make_blobs(n_rows, centers=6 * np.array(list(np.ndindex(side, side))), random_state=0)[
            0
        ]
        _sweep(f"a grid of {side**2} blobs", X, range(2, most + 1))
    _sweep("s2", pd.read_csv(SHARED_DATA / "s2.csv"), range(2, 31))


def _sweep(name, X, counts):
    found, fits = [], [partial(ECM(count, random_state=0).fit, X) for count in counts]
    fits[0]()
    ours = seconds(lambda: found.append(sweep_n_clusters(X, counts, random_state=0).suggested))
    compare(f"{name}: {found[0]}", ours, "the fits", sum(map(seconds, fits)), at_most=1)
