"""The options of ECM, FCM and EVCLUS: hints, shapes, belief peaks and relational data."""

import tempfile
import warnings
from functools import partial

import dask.array as da
import numpy as np
import zarr
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from benchmarks import bench_cluster, real_sets
from benchmarks.harness import compare, limited_cluster, note, print_means, race, seconds
from evdist import ECM, EVCLUS, FCM, HintMetric


def answered(pairs, classes):
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    same = classes[pairs[:, 0]] == classes[pairs[:, 1]]
    return {"must_link": pairs[same], "cannot_link": pairs[~same]}


def bench_hints():
    """ARI with 200 hints, random or suggested, and on the objects that no random hint names."""
    warnings.simplefilter("ignore")
    for method in (ECM, EVCLUS):
        rows = []
        for name in real_sets.present():
            X, y = real_sets.labelled(name)
            for seed in range(5 if len(X) < 5000 else 2):
                model = method(int(y.max()) + 1, random_state=seed)
                plain, suggested = model.fit(X).labels_, model.partition_.suggest_pairs(200)
                random = np.random.default_rng(seed).integers(len(X), size=(200, 2))
                hinted, asked = (
                    model.fit(X, **answered(p, y)).labels_ for p in (random, suggested)
                )
                others = np.setdiff1d(range(len(X)), random)
                found = {"none": plain, "random": hinted, "suggested": asked}
                row = {key: adjusted_rand_score(y, labels) for key, labels in found.items()}
                for key in ("none", "random"):
                    row[f"others, {key}"] = adjusted_rand_score(y[others], found[key][others])
                rows.append({"set": name, **row})
        print(method.__name__)
        print_means(rows)


def balanced_hints(classes, count, seed):
    """Random pairs of objects that have a class, of which half must link."""
    pairs = np.random.default_rng(seed).choice(np.flatnonzero(classes >= 0), (500 * count, 2))
    return {kind: own[: count // 2] for kind, own in answered(pairs, classes).items()}


def bench_hint_metric():
    """ECM's ARI on all 19 real sets with 1,000 hints, and on the objects that none names."""
    warnings.simplefilter("ignore")
    rows = []
    for name in real_sets.present(real_sets.ALL_NAMES):
        X, y = real_sets.labelled(name)
        for seed in range(3):
            hints = balanced_hints(y, 1000, seed)
            model = ECM(int(y.max()) + 1, random_state=seed)
            new = HintMetric().fit_transform(X, **hints)
            found = {"none": model.fit(X).labels_, "metric": model.fit(new).labels_}
            found["both"] = model.fit(new, **hints).labels_  # as a pipeline gives them
            [known] = np.nonzero(y >= 0)
            others, row = np.setdiff1d(known, list(hints.values())), {"set": name}
            row |= {key: adjusted_rand_score(y[known], own[known]) for key, own in found.items()}
            if len(others) >= 100:  # the smallest sets have hardly any
                for key, own in found.items():
                    row[f"others, {key}"] = adjusted_rand_score(y[others], own[others])
            rows.append(row)
    print_means(rows)


def bench_hint_cost():
    """ECM on 10⁶ × 16 in 10 clusters, with and without 10,000 hints."""
    for what, spread in (("separate", 1), ("overlapping", 4)):
        X, y = make_blobs(10**6, 16, centers=10, cluster_std=spread, random_state=0)
        hints = answered(np.random.default_rng(0).integers(len(X), size=(10_000, 2)), y)
        fit = partial(ECM(10, random_state=0).fit, X)
        hinted, plain = race(partial(fit, **hints), fit, rounds=7)
        compare(f"{what} clusters", hinted, "without hints", plain, 1.5)


def bench_shapes():
    """ARI on long parallel clusters, 6 apart and turned at random, and on the real sets."""
    warnings.simplefilter("ignore")
    models = {"KMeans": KMeans, "ECM": partial(ECM, metric="mahalanobis")}
    models["FCM"] = partial(FCM, metric="mahalanobis")

    def scores(name, X, y, seed):
        fits = {key: own(int(y.max()) + 1, random_state=seed) for key, own in models.items()}
        return {"set": name} | {
            k: adjusted_rand_score(y, m.fit_predict(X)) for k, m in fits.items()
        }

    rows = []
    for c, d, length in [(2, 2, 10), (3, 2, 30), (5, 2, 20), (4, 5, 15), (3, 10, 15), (8, 3, 40)]:
        for seed in range(3):
            draws, y = np.random.default_rng(seed), np.arange(1000 * c) % c
            X = draws.normal(size=(len(y), d)) * [length, *[1] * (d - 1)]
            X[:, 1] += 6 * y
            X = X @ np.linalg.qr(draws.normal(size=(d, d)))[0]
            rows.append(scores(f"{c} clusters, {d} columns, {length} long", X, y, seed))
    print_means(rows)
    names = real_sets.present(real_sets.NAMES[:5])
    print_means([scores(name, *real_sets.labelled(name), 0) for name in names])


def separate_blobs(seed):
    """2 to 50 blobs of 30 to 300 objects, in 2 to 32 columns, at least 8 deviations apart."""
    draws = np.random.default_rng(seed)
    count, d = draws.integers(2, 51), draws.choice([2, 3, 8, 16, 32])
    centers, side = [], 8.0
    while len(centers) < count:
        place, side = draws.uniform(0, side, d), side * 1.005
        if not centers or cdist([place], centers).min() > 8:
            centers.append(place)
    sizes, spreads = draws.integers(30, 301, count), draws.uniform(0.5, 1, count)
    return make_blobs(sizes, centers=centers, cluster_std=spreads, random_state=seed)[0], count


def bench_peaks():
    """How often n_clusters="auto" is right, and what it finds on the real sets."""
    model = ECM("auto", random_state=0)
    errors = [model.fit(X).n_clusters_ - c for X, c in map(separate_blobs, range(100))]
    note(
        "100 mixtures of blobs", f"{errors.count(0)} right, off by at most {max(map(abs, errors))}"
    )
    shapes = [(n, d) for n in (100, 1000, 10_000) for d in (1, 2, 5, 10, 50)]
    ones = [model.fit(np.random.default_rng(1).normal(size=own)).n_clusters_ for own in shapes]
    note(f"{len(ones)} single blobs", f"{ones.count(1)} right")
    rows = []
    for name in real_sets.present():
        X, y = real_sets.labelled(name)
        score = adjusted_rand_score(y, model.fit(X).labels_)
        rows.append({"set": name, "classes": y.max() + 1, "found": model.n_clusters_, "ARI": score})
    print_means(rows)


def bench_relational():
    """RECM on the 20,000 × 20,000 distances of fashion, in zarr, on two workers of 1 GiB."""
    X, y = real_sets.labelled("fashion")
    with tempfile.TemporaryDirectory() as folder:
        D = zarr.create_array(folder, shape=(len(X),) * 2, chunks=(2000, 2000), dtype="f4")
        for start in range(0, len(X), 2000):
            D[start : start + 2000] = cdist(X[start : start + 2000], X)
        on_columns = ECM(10, random_state=0).fit(X).labels_
        with limited_cluster("1GiB"):
            model = ECM(10, metric="precomputed", random_state=0)
            taken = seconds(lambda: model.fit(zarr.open_array(folder, mode="r")))
            ours, theirs = (
                adjusted_rand_score(y, own) for own in (model.labels_.compute(), on_columns)
            )
            note("fit", f"{taken:.1f} s, ARI {ours:.3f}; {theirs:.3f} on the columns themselves")


def bench_large():
    """Each option on 10⁷ × 8 from zarr, on two workers of 1 GiB: a fit and a summary."""
    n_rows, count = 10**7, bench_cluster.N_BLOBS
    pairs = np.random.default_rng(0).integers(n_rows, size=(10_000, 2))
    hints, seed = answered(pairs, np.arange(n_rows) % count), {"random_state": 0}
    fits = {
        "ECM, 10,000 hints": (ECM(count, **seed), hints),
        "EVCLUS, 10,000 hints": (EVCLUS(count, **seed), hints),
        "ECM, shapes": (ECM(count, metric="mahalanobis", **seed), {}),
        "FCM, shapes": (FCM(count, metric="mahalanobis", **seed), {}),
        "ECM, belief peaks": (ECM("auto", **seed), {}),
    }
    with tempfile.TemporaryDirectory() as folder:
        X = bench_cluster.objects(8, da.arange(n_rows, chunks=500_000))["X"]
        X.to_zarr(folder)
        with limited_cluster("1GiB"):
            for what, (model, more) in fits.items():
                fit = seconds(partial(model.fit, da.from_zarr(folder), **more))
                summary = seconds(model.partition_.summary)
                score = adjusted_rand_score(
                    np.arange(10**5) % count, model.labels_[: 10**5].compute()
                )
                note(what, f"{fit:.1f} s and {summary:.1f} s, ARI {score:.3f}")
