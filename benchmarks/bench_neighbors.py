"""The neighbour graph against one pynndescent index, and its growth with the number of objects."""

import time
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
from distributed import wait
from scipy.spatial.distance import cdist

from benchmarks.harness import SHARED_DATA, compare, limited_cluster, note, race
from evdist.neighbors import NeighborIndex, neighbor_graph

K, CHUNK, CHECKED = 15, 50_000, 1000


def sheet(n_rows, chunk):
    """One chunk of a curved sheet of 12 dimensions within 32, with a little noise."""
    shape, draws = np.random.default_rng(0), np.random.default_rng([1, chunk])
    bend, turn = shape.normal(0, 12**-0.5, (12, 64)), shape.normal(0, 1 / 8, (64, 32))
    bent = np.tanh(draws.normal(size=(CHUNK, 12)) @ bend) @ turn
    return (bent + draws.normal(0, 0.02, bent.shape)).astype(np.float32)


def blobs(n_rows, chunk):
    """One chunk of round blobs of 10,000 objects each, which fill all 32 dimensions."""
    centers = np.random.default_rng(0).uniform(-10, 10, (n_rows // 10_000, 32))
    draws = np.random.default_rng([1, chunk])
    return draws.normal(draws.choice(centers, CHUNK)).astype(np.float32)


def on_cluster(make, n_rows):
    numbers = da.arange(n_rows // CHUNK, chunks=1)
    X = numbers.map_blocks(
        lambda chunk: make(n_rows, int(chunk[0])),
        chunks=(CHUNK, 32),
        new_axis=1,
        meta=np.empty((0, 0), np.float32),
    ).persist()
    wait(X)
    return X


def true_neighbors(X):
    """Of the first objects, by scikit-learn's brute force."""
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(algorithm="brute").fit(X).kneighbors(X[:CHECKED], K + 1)[1][:, 1:]


def recall_of(listed, truth):
    return (np.asarray(listed[: len(truth)])[:, :, None] == truth[:, None]).sum() / truth.size


def timed_graph(X, truth, **options):
    start = time.perf_counter()
    graph = neighbor_graph(X, K, random_state=0, verbose=False, **options)
    graph.indices.max().compute()
    return time.perf_counter() - start, recall_of(graph.indices, truth)


def against_pynndescent(make, listed):
    from pynndescent import NNDescent

    def rows(n_rows):
        return np.concatenate([make(n_rows, chunk) for chunk in range(n_rows // CHUNK)])

    X = rows(10**6)
    truth, few_truth = true_neighbors(X), true_neighbors(rows(10**5))
    NNDescent(X[:50_000].copy(), n_neighbors=listed)
    start = time.perf_counter()
    their_recall = recall_of(
        NNDescent(X, n_neighbors=listed).neighbor_graph[0][:, 1 : K + 1], truth
    )
    theirs = time.perf_counter() - start
    note(f"pynndescent, listing {listed} neighbours", f"recall {their_recall:.3f}")

    with limited_cluster("2GiB"):
        few = on_cluster(make, 10**5)
        small, small_recall = min(timed_graph(few, few_truth) for _ in range(3))
        large, recall = timed_graph(on_cluster(make, 10**6), truth)
    note("evdist at 10^5 and at 10^6", f"recall {small_recall:.3f} and {recall:.3f}")
    compare("10^6 × 32", large, "pynndescent", theirs, at_most=1.5)
    compare("10^6 × 32", large, "10^5 × 32", small, at_most=15)


def bench_sheet():
    """The graph of 10^6 × 32 objects on a sheet of 12 dimensions, on two workers of 2 GiB."""
    against_pynndescent(sheet, listed=19)


def bench_blobs():
    """The graph of 10^6 × 32 objects in 100 round blobs, on two workers of 2 GiB."""
    against_pynndescent(blobs, listed=30)


def bench_descent():
    """The same sheet with pynndescent in overlapping cells, which is not chosen at this size."""
    with limited_cluster("2GiB"):
        for n_rows in (10**5, 10**5, 10**6):  # the first run loads pynndescent
            X = on_cluster(sheet, n_rows)
            taken, recall = timed_graph(X, true_neighbors(X.compute()), algorithm="pynndescent")
            note(f"{n_rows:,} × 32", f"{taken:8.3f} s, recall {recall:.3f}")


def bench_fashion():
    """Recall and time on 60,000 images as 50 components, and for 10,000 queries."""
    X = pd.read_parquet(SHARED_DATA / "fashion_pca50.parquet").drop(columns="label").to_numpy()
    train, test = np.ascontiguousarray(X[:60_000]), X[60_000:]
    build = partial(NeighborIndex, train, K, random_state=0)
    index = build()
    times = race(build, index.graph, partial(index.query, test))
    note("cells", f"{index.n_cells}")
    note("index, graph, queries", ", ".join(f"{taken:.2f} s" for taken in times))
    truth = np.argsort(cdist(test[:CHECKED], train))[:, :K]
    note("recall of the graph", f"{recall_of(index.graph().indices, true_neighbors(train)):.3f}")
    note("recall of the queries", f"{recall_of(index.query(test).indices, truth):.3f}")
