"""EVCLUS: its speed against k-means and numpy, its quality, and its memory."""

import tempfile
import warnings
from contextlib import suppress
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
from dask_ml.cluster import KMeans as DaskKMeans
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score as ari

from benchmarks import bench_cluster, real_sets
from benchmarks.harness import (
    SHARED_DATA,
    compare,
    limited_cluster,
    note,
    print_means,
    race,
    seconds,
)
from evdist import EVCLUS

CHUNK = 125_000
CENTRES = 3 * np.random.default_rng(0).normal(size=(6, 8))


def blobs(n_rows, seed=0):
    """Six clusters in eight dimensions, with Student's t tails of three degrees of freedom."""
    generator = np.random.default_rng(seed)
    labels = generator.integers(6, size=n_rows)
    return CENTRES[labels] + generator.standard_t(3, (n_rows, 8)), labels


def lazy_blobs(n_rows):
    def block(block_id=None):
        return blobs(CHUNK, seed=block_id[0])[0]

    return da.map_blocks(block, chunks=((CHUNK,) * (n_rows // CHUNK), (8,)), meta=np.eye(0))


def sampled(X, k, seed=0):
    """The distances from each row to k random others, and the numbers of those."""
    steps = np.random.default_rng(seed).integers(1, len(X), (len(X), k), np.int32)
    partners = (steps + np.arange(len(X), dtype=np.int32)[:, None]) % len(X)
    D = np.empty(partners.shape, np.float32)
    for column in range(k):
        D[:, column] = np.linalg.norm(X - X.take(partners[:, column], axis=0), axis=1)
    return D, partners


def stress_on(model, D, partners):
    mass, sets = model.partition_.mass, model.focal_sets_
    conflicts = mass @ ~(sets @ sets.T)
    kappa = np.column_stack([(conflicts * mass[column]).sum(axis=1) for column in partners.T])
    delta = 1 - 0.05 ** ((D / model.d0_) ** 2)
    return ((kappa - delta) ** 2).sum() / (delta**2).sum()


def labels_of(X, model):
    return model.fit(X).labels_.compute()


def bench_fit():
    """A default fit with labels against dask-ml's KMeans, and its growth: 8 columns, c = 6."""
    X, larger = lazy_blobs(10**6).persist(), lazy_blobs(10**7).persist()
    model = EVCLUS(6, random_state=0)
    ours, tenfold, theirs = race(
        partial(labels_of, X, model),
        partial(labels_of, larger, model),
        partial(labels_of, X, DaskKMeans(6, random_state=1)),
        rounds=2,
    )
    compare("10^6 objects", ours, "dask-ml's KMeans", theirs, at_most=1.5)
    compare("10^7 objects", tenfold, "10^6 objects", ours, at_most=12)


def bench_sweep():
    """A sweep of given pairs against numpy's gather of the partners' masses: k = 100, c = 6."""
    times = []
    for n_rows in (10**5, 10**6):
        X, labels = blobs(n_rows)
        D, partners = sampled(X, 100)
        fit = partial(fit_pairs, D, partners, n_init=1)
        mass = np.ones((n_rows, 8), np.float32)
        blocks = da.from_array(partners, (10_000, 100), name=False).persist()
        gather = blocks.map_blocks(partial(gathered, mass), meta=np.eye(0)).compute
        with warnings.catch_warnings(action="ignore"):
            short, long, theirs = race(
                partial(fit, max_iter=2, tol=0), partial(fit, max_iter=12, tol=0), gather, rounds=2
            )
        times.append((long - short) / 10)
        target = 4 if n_rows == 10**6 else None  # with fewer, all the masses lie in the cache
        compare(f"{n_rows:,} objects", times[-1], "numpy's take", theirs, at_most=target)
    compare("ten times the objects", times[1], "a tenth of them", times[0], at_most=12)
    model = EVCLUS(6, metric="precomputed", n_init=1, random_state=0)
    elapsed = seconds(partial(model.fit, D, partners=partners))
    score = ari(labels, model.labels_)
    note("one run to convergence", f"{elapsed:8.3f} s, {model.n_iter_} sweeps, ARI {score:.3f}")


def fit_pairs(D, partners, n_clusters=6, **options):
    model = EVCLUS(n_clusters, metric="precomputed", random_state=0, **options)
    return model.fit(D, partners=partners)


def gathered(mass, partners):
    """Gather in pieces that stay in the cache, which is numpy at its best."""
    for start in range(0, len(partners), 250):
        mass.take(partners[start : start + 250], axis=0)
    return np.zeros((1, 1))


def bench_memory():
    """10^7 objects with their labels, on two workers limited to 2 GiB each."""
    with limited_cluster("2 GiB"):
        model, X = EVCLUS(6, random_state=0), lazy_blobs(10**7).persist()
        elapsed = seconds(lambda: da.bincount(model.fit(X).labels_, minlength=6).compute())
        note("fit and labels", f"{elapsed:8.3f} s")


def bench_memory_of_pairs():
    """Three sweeps of 10^7 objects with 30 given partners, on two workers limited to 2 GiB each."""
    shape, chunks = (10**7, 30), (CHUNK, 30)
    partners = da.random.default_rng(0).integers(shape[0], size=shape, chunks=chunks)
    D = abs(partners % 6 - da.arange(shape[0], chunks=CHUNK)[:, None] % 6).astype(np.float32)
    with limited_cluster("2 GiB"), warnings.catch_warnings(action="ignore"):
        elapsed = seconds(partial(fit_pairs, D, partners, n_init=1, max_iter=3))
        note("fit", f"{elapsed:8.3f} s")


def bench_quality():
    """The ARI of default fits, over five seeds, against k-means with ten starts."""
    sets = {"digits": load_digits(return_X_y=True), "10^6 blobs": blobs(10**6)}
    with suppress(FileNotFoundError):
        four = pd.read_csv(SHARED_DATA / "fourclass.csv")
        sets["fourclass"] = four[["x1", "x2"]], four.label
        truth = np.load(SHARED_DATA / "shapes.npz")["sipu_s2.labels"][0]
        sets["s2"] = pd.read_csv(SHARED_DATA / "s2.csv"), truth
    for name, (X, labels) in sets.items():
        c, scores = len(np.unique(labels)), []
        for seed in range(5):
            model = EVCLUS(c, random_state=seed).fit(X)
            scores.append(ari(labels, model.labels_))
        theirs = ari(labels, KMeans(c, n_init=10, random_state=0).fit_predict(X))
        plain = EVCLUS(c, d0=model.d0_, random_state=seed).fit(X)
        cured, uncured = (fit.partition_.outliers().mean() for fit in (model, plain))
        note(name, f"ARI {min(scores):.3f} to {max(scores):.3f}, k-means {theirs:.3f}")
        note("", f"outliers {cured:.1%} at gain {model.gain_:.1f}, {uncured:.1%} without")


def bench_real():
    """Default fits on the real sets, given the number of classes."""
    rows = []
    for name in real_sets.present():
        X, classes = real_sets.labelled(name)
        with warnings.catch_warnings(action="ignore"):
            model = EVCLUS(classes.max() + 1, random_state=0)
            rows.append({"set": name, **real_sets.judged(model, X, classes)})
    print_means(rows)


def bench_network_real():
    """The default fit and a network of 128 units on the real sets: ARI and statuses."""
    rows = []
    for name in real_sets.present(real_sets.ALL_NAMES):
        X, classes = real_sets.labelled(name)
        if classes.max() >= 100:  # clinc, news and reddit, where one fit takes over a minute
            continue
        row = {"set": name}
        for prefix, layers in (("", None), ("network ", (128,))):
            with warnings.catch_warnings(action="ignore"):
                model = EVCLUS(classes.max() + 1, hidden_layers=layers, random_state=0)
                found = real_sets.judged(model, X, classes)
            row |= {prefix + key: value for key, value in found.items() if key != "clusters"}
        rows.append(row)
    print_means(rows)


def bench_network_memory(n_rows=10**7):
    """A network on 10^7 x 16 from zarr, with its labels, on two workers limited to 1 GiB each."""
    count = bench_cluster.N_BLOBS
    with tempfile.TemporaryDirectory() as folder:
        bench_cluster.objects(16, da.arange(n_rows, chunks=CHUNK))["X"].to_zarr(folder)
        with limited_cluster("1 GiB"):
            model = EVCLUS(count, hidden_layers=(128,), random_state=0)
            fit = seconds(partial(model.fit, da.from_zarr(folder)))
            labels = seconds(da.bincount(model.labels_, minlength=count).compute)
            score = ari(np.arange(10**5) % count, model.labels_[: 10**5].compute())
            note("fit, and labels", f"{fit:.1f} s and {labels:.1f} s, ARI {score:.3f}")


def bench_protein():
    """R evclust's example, where its best stress is 0.002360: all partners, c = 4, five seeds."""
    D = pd.read_csv(SHARED_DATA / "protein_dissimilarities.csv", header=None).to_numpy()
    labels = pd.read_csv(SHARED_DATA / "protein_labels.csv").label
    for seed in range(5):
        model = EVCLUS(4, n_partners="all", metric="precomputed", d0=D.max(), random_state=seed)
        score = ari(labels, model.fit_predict(D))
        note(f"seed {seed}", f"stress {model.stress_:.6f}, ARI {score:.3f}")


def bench_partners():
    """Stress on fresh pairs, ARI and time of both paths against k, on digits at one d0."""
    X, labels = load_digits(return_X_y=True)
    d0, fresh = EVCLUS(10, random_state=0).fit(X).d0_, sampled(X, 1000, seed=1)
    fit_pairs(*sampled(X, 100), n_clusters=10, n_init=1)  # compiles
    for k in (30, 100, 300, 1000):
        D, partners = sampled(X, k)
        pool = EVCLUS(10, n_partners=k, d0=d0, random_state=0)
        general = EVCLUS(10, metric="precomputed", d0=d0, random_state=0)
        times = seconds(partial(pool.fit, X)), seconds(partial(general.fit, D, partners=partners))
        for path, model, elapsed in zip(("pool", "general"), (pool, general), times, strict=True):
            stress, score = stress_on(model, *fresh), ari(labels, model.labels_)
            note(f"k = {k}, {path}", f"{elapsed:8.3f} s, stress {stress:.5f}, ARI {score:.3f}")


def bench_paths():
    """Stress of both paths on fresh pairs: 20,000 blobs at one d0."""
    X, _ = blobs(20_000)
    d0, fresh = EVCLUS(6, random_state=0).fit(X).d0_, sampled(X, 300, seed=1)
    for k in (100, 300):
        pool = EVCLUS(6, n_partners=k, d0=d0, random_state=0).fit(X)
        D, partners = sampled(X, k)
        general = fit_pairs(D, partners, d0=d0)
        first, second = stress_on(pool, *fresh), stress_on(general, *fresh)
        note(f"k = {k}", f"pool {first:.5f}, general {second:.5f} ({second / first - 1:+.1%})")
        note("  their own stress_", f"pool {pool.stress_:.5f}, general {general.stress_:.5f}")
