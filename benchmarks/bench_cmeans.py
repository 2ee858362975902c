"""ECM beside k-means and the other c-means."""

import contextlib
import io
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial, reduce

import dask.array as da
import numpy as np
from dask.utils import format_bytes
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from benchmarks import real_sets
from benchmarks.harness import compare, limited_cluster, note, race, seconds
from evdist import ECM, FCM
from evdist.cmeans.driver import Data
from evdist.cmeans.reading import Reading
from evdist.intake.tables import read_table


def blobs(n_rows: int, dtype: type = np.float64) -> np.ndarray:
    """Ten clusters in 16 dimensions. They overlap, so that k-means does not stop early."""
    return make_blobs(n_rows, 16, centers=10, cluster_std=8, random_state=0)[0].astype(dtype)


def embeddings(n_rows: int) -> np.ndarray:
    """Banking's 384 columns of float32, drawn again with noise of 0.4 times their length."""
    X, generator = real_sets.labelled("banking")[0], np.random.default_rng(0)
    drawn = generator.standard_normal((n_rows, X.shape[1]), np.float32)
    for part in np.array_split(drawn, 100):
        part[:] = 0.02 * part + X[generator.integers(len(X), size=len(part))]
    return drawn


def faiss_labels(X: np.ndarray, n_clusters: int, seed: int = 0) -> np.ndarray:
    """Its default k-means, on at most 256 rows a cluster, and then every row's nearest centre."""
    import faiss

    X = np.asarray(X, np.float32)
    model = faiss.Kmeans(X.shape[1], int(n_clusters), seed=seed)
    model.train(X)
    return model.assign(X)[1]


def lloyd_and_passes(X: np.ndarray, models: list[ECM], n_iter: int) -> tuple[float, np.ndarray]:
    """The time of a Lloyd iteration, which is what a longer fit adds, and of each model's pass."""
    c = models[0].n_clusters
    short, long = (KMeans(c, init=X[:c], n_init=1, tol=0, max_iter=n) for n in (1, 1 + n_iter))
    jobs = [partial(short.fit, X), partial(long.fit, X), *(passes(model, X) for model in models)]
    few, many, *times = race(*jobs, rounds=4)
    return (many - few) / (long.n_iter_ - short.n_iter_), np.divide(times, 10)


def passes(model: ECM | FCM, X: np.ndarray, count: int = 10) -> Callable[[], object]:
    """A job of iterations over X as a fit runs them, without its sampling and labelling."""
    with warnings.catch_warnings(action="ignore"):
        model.fit(X[:50_000])
    start, scaling, _ = model._fitted()
    data = Data.of(read_table(X).values, None, Reading(False, scaling, X.dtype))
    return lambda: reduce(lambda state, _: state.updated(data.sums(state)), range(count), start)


def bench_passes() -> None:
    """A pass over 10^6 × 16 with 10 clusters."""
    for dtype in (np.float32, np.float64):
        X = blobs(10**6, dtype)
        fitted = ECM(10, random_state=0).fit(X[:50_000])
        ecm = partial(ECM, 10, init=fitted.cluster_centers_, delta=fitted.delta_, max_iter=1)
        models = [ecm(focal_sets=sets, beta=2) for sets in ("simple", fitted.focal_sets_, "pairs")]
        models += [ecm(focal_sets=fitted.focal_sets_, beta=beta) for beta in (16 / 15, 1.7)]
        lloyd, (default, simple, usual, pairs, lowest, arbitrary) = lloyd_and_passes(
            X, [fitted, *models], 60
        )
        name, n_sets = dtype.__name__, len(fitted.focal_sets_)
        compare(f"{name}, the default", default, "a Lloyd iteration", lloyd, 1.3)
        compare(f"{name}, simple focal sets", simple, "a Lloyd iteration", lloyd, 1.5)
        compare(f"{name}, {n_sets} focal sets", usual, "a Lloyd iteration", lloyd, 2)
        compare(f"{name}, all pairs", pairs, "a Lloyd iteration", lloyd, 2.5)
        compare(f"{name}, beta = 16/15", lowest, "beta = 2", usual, 1.5)
        compare(f"{name}, beta = 1.7", arbitrary, "beta = 2", usual, 4)


def bench_wide_passes() -> None:
    """A pass over 100,000 × 384 float32."""
    X = embeddings(100_000)
    for c in (10, 77, 256):
        default = ECM(c, random_state=0).fit(X[:50_000])
        given = {"focal_sets": default.focal_sets_, "beta": 1.1, "delta": default.delta_}
        textbook = ECM(c, init=default.cluster_centers_, max_iter=1, **given)
        lloyd, times = lloyd_and_passes(X, [default, textbook], 15)
        for what, taken in zip(("the default", "beta given"), times, strict=True):
            compare(f"{c} clusters, {what}", taken, "a Lloyd iteration", lloyd, 1.3)


def bench_real() -> None:
    """A default fit with labels on the real sets; the mean over five seeds."""
    for name, target in (("digits", 3), ("letter", 3), ("fashion", 3), ("banking", 1)):
        X, y = real_sets.labelled(name)
        c, times = y.max() + 1, []
        for seed in range(5):
            jobs = [partial(own(c, random_state=seed).fit_predict, X) for own in (ECM, FCM, KMeans)]
            with warnings.catch_warnings(action="ignore"):
                jobs.append(partial(faiss_labels, X, c, seed))
                times.append(race(*jobs, warm_up=not seed, rest=0.25))
        ecm, fcm, sklearn, faiss = np.mean(times, axis=0)
        compare(f"{name}, ECM", ecm, "scikit-learn's KMeans", sklearn, target)
        compare(f"{name}, ECM", ecm, "faiss", faiss)
        compare(f"{name}, FCM", fcm, "scikit-learn's KMeans", sklearn)


def bench_embeddings() -> None:
    """A default fit with labels on 10^6 × 384 float32, 256 clusters."""
    X, model = embeddings(10**6), ECM(256, random_state=0)
    model.fit(X[:20_000])
    ours, faiss = race(
        partial(model.fit, X), partial(faiss_labels, X, 256), rounds=2, warm_up=False
    )
    compare("ECM", ours, "faiss", faiss, 0.5)
    for rows in (X[:250_000], X):
        tracemalloc.start()
        model.fit(rows)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        note(f"peak allocation, {len(rows):,} objects", format_bytes(peak))


def bench_retina() -> None:
    """A default fit with labels on 1,990,921 pixels, 6 clusters; the mean over three seeds."""
    import dask_ml.cluster
    import skimage.data

    X = skimage.data.retina().reshape(-1, 3)
    lazy = da.from_array(X.astype(float), chunks=(250_000, 3)).persist()
    times = [
        race(
            lambda seed=seed: ECM(6, random_state=seed).fit(X).labels_,
            lambda seed=seed: KMeans(6, random_state=seed).fit(X).labels_,
            lambda seed=seed: (
                dask_ml.cluster.KMeans(6, random_state=seed).fit(lazy).labels_.compute()
            ),
            rounds=1,
            warm_up=seed == 0,
        )
        for seed in range(3)
    ]
    ours, sklearn, dask_kmeans = np.mean(times, axis=0)
    compare("ECM", ours, "scikit-learn's KMeans", sklearn, 0.7)
    compare("ECM", ours, "dask-ml's KMeans", dask_kmeans, 1 / 3)


def bench_peers() -> None:
    """An iteration of the other c-means packages, on 16 columns with 10 clusters."""
    import evclust.ecm
    import skfuzzy

    X = blobs(10**6)
    models = FCM(10, beta=2, n_init=1), ECM(10, focal_sets="simple", beta=2, n_init=1)
    fcm, ecm = np.divide(race(*(passes(model, X) for model in models)), 10)
    short, long = (seconds(partial(skfuzzy.cmeans, X.T, 10, 2, 0, n, seed=0)) for n in (1, 3))
    compare("FCM, 10^6 objects", fcm, "scikit-fuzzy", (long - short) / 2)

    with contextlib.redirect_stdout(io.StringIO()) as trace:  # it prints a line an iteration
        options = {"g0": X[-10:], "type": "simple", "delta": 50, "epsi": 1e3}
        taken = seconds(partial(evclust.ecm.ecm, X[:2000], 10, **options))
    iterations = sum(line.startswith("[") for line in trace.getvalue().splitlines())
    compare("ECM, 10^6 objects", ecm, "PyPI's evclust, from 2,000", taken / iterations * 500)


def bench_scaling() -> None:
    """Time and memory for 10^6 and 10^7 × 16 float32 objects in a Dask array."""
    small = blobs(10**6, np.float32)
    arrays = [da.from_array(X, (125_000, 16), name=False) for X in (small, np.tile(small, (10, 1)))]
    fixed = ECM(10, init=small[:10], focal_sets="simple", beta=1.25, delta=50, max_iter=10, tol=0)
    for what, model in (("ten passes", fixed), ("a default fit", ECM(10, random_state=0))):
        jobs = [lambda X=X, model=model: model.fit(X).partition_.summary() for X in arrays]
        with warnings.catch_warnings(action="ignore"):
            few, many = race(*jobs, rounds=2)
        compare(f"{what} and a summary, 10^7", many, "10^6", few, 11)
    for job, X in zip(jobs, arrays, strict=True):
        tracemalloc.start()
        job()
        note(
            f"peak allocation, {len(X):,} objects", format_bytes(tracemalloc.get_traced_memory()[1])
        )
        tracemalloc.stop()


def bench_many_clusters() -> None:
    """200 clusters of 10^6 × 8 objects, by the two-step method, on small workers."""
    X, truth = make_blobs(10**6, 8, centers=200, center_box=(-20, 20), random_state=0)
    with limited_cluster("1 GiB"):
        lazy = da.concatenate([da.from_array(part, -1).persist() for part in np.split(X, 10)])
        model = ECM(200, focal_sets="informative", random_state=0)
        taken = seconds(lambda: model.fit(lazy).partition_.summary())
        score = adjusted_rand_score(truth, model.partition_.to_frame()["label"].compute())
        found = f"{taken:8.3f} s, {len(model.focal_sets_)} focal sets, ARI {score:.3f}"
        note("a fit and its summary", found)
