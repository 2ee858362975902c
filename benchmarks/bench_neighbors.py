"""The neighbour graph against pynndescent and faiss, its growth, and the answers for one row."""

import time
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
from distributed import wait
from scipy.spatial.distance import cdist

import evdist
from benchmarks import real_sets
from benchmarks.embeddings import banking, embeddings, local_dimension
from benchmarks.harness import SHARED_DATA, compare, limited_cluster, note, race, seconds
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


def timed_graph(X, truth, seed):
    start = time.perf_counter()
    graph = neighbor_graph(X, K, random_state=seed, verbose=False)
    graph.indices.max().compute()
    return time.perf_counter() - start, recall_of(graph.indices, truth)


def rows_of(make, n_rows):
    return np.concatenate([make(n_rows, chunk) for chunk in range(n_rows // CHUNK)])


def growth(make):
    """Means over three seeds. The two sizes take turns."""
    truth, few_truth = (true_neighbors(rows_of(make, n_rows)) for n_rows in (10**6, 10**5))
    with limited_cluster("2GiB"):
        few = on_cluster(make, 10**5)
        many, _ = on_cluster(make, 10**6), timed_graph(few, few_truth, 0)
        runs = [timed_graph(few, few_truth, s) + timed_graph(many, truth, s) for s in range(3)]
    small, small_recall, large, recall = np.mean(runs, axis=0)
    note("recall at 10^5 and at 10^6", f"{small_recall:.3f} and {recall:.3f}")
    compare("10^6 × 32", large, "10^5 × 32", small, at_most=13)


def bench_sheet():
    """The graph of 10^6 × 32 objects on a sheet of 12 dimensions, on two workers of 2 GiB."""
    growth(sheet)


def bench_blobs():
    """The graph of 10^6 × 32 objects in 100 round blobs, on two workers of 2 GiB."""
    growth(blobs)


def bench_pynndescent():
    """The same two graphs by one pynndescent index, with lists long enough for that recall."""
    from pynndescent import NNDescent

    for make, listed in ((sheet, 19), (blobs, 30)):
        X = rows_of(make, 10**6)
        NNDescent(X[:50_000].copy(), n_neighbors=listed)
        start = time.perf_counter()
        found = NNDescent(X, n_neighbors=listed).neighbor_graph[0][:, 1 : K + 1]
        taken, recall = time.perf_counter() - start, recall_of(found, true_neighbors(X))
        note(f"{make.__name__}, listing {listed}", f"{taken:8.3f} s, recall {recall:.3f}")


def in_memory(name, X, **options):
    start = time.perf_counter()
    graph = neighbor_graph(X, K, random_state=0, verbose=False, **options)
    taken, recall = time.perf_counter() - start, recall_of(graph.indices, true_neighbors(X))
    dimension = local_dimension(graph.distances[:CHECKED])
    note(name, f"{taken:8.3f} s, recall {recall:.3f}, local dimension {dimension:.0f}")
    one_row(
        "one row's query", lambda row: graph.index.query(row).indices, X[:200] + np.float32(0.01)
    )


def bench_embeddings():
    """The graph of real sentence embeddings, and of 10^5 and 10^6 like them, on two threads."""
    neighbor_graph(banking()[:5000], 2, cell_size=20, random_state=0)  # loads the kernels
    in_memory("banking, in cells of 128", banking(), cell_size=128)
    in_memory("10^5 × 384", embeddings(10**5))
    # Twice the columns, and the same distances.
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(768, 384)))[0].astype(np.float32)
    in_memory("10^5 × 768", embeddings(10**5) @ turn.T)
    in_memory("10^6 × 384", embeddings(10**6))


def bench_faiss():
    """The same 10^6 × 384 by faiss's HNSW. Queries are timed for one object in 50, and scaled."""
    import faiss

    X = embeddings(10**6)
    truth, index = true_neighbors(X), faiss.IndexHNSWFlat(X.shape[1], 32)
    note("building", f"{seconds(partial(index.add, X)):8.3f} s")
    for breadth in (16, 24, 32, 48, 64, 96, 128, 192, 256):
        index.hnsw.efSearch, start = breadth, time.perf_counter()
        found = index.search(X[: len(X) // 50], K + 1)[1]
        taken, recall = 50 * (time.perf_counter() - start), recall_of(found, truth)
        note(f"queries with efSearch={breadth}", f"{taken:8.3f} s, recall {recall:.3f}")
        if recall > 0.992:
            break


def one_row(name, answer, rows):
    times = [seconds(partial(answer, row[None])) for row in rows][1:]
    median, high = 1000 * np.quantile(times, [0.5, 0.99])
    note(name, f"{median:8.2f} ms, and {high:.2f} ms at the 99th percentile (at most 10)")


def bench_one_row():
    """One row's answer from models of the sheet's 10^6 × 32 objects, in memory."""
    X, rows = rows_of(sheet, 10**6), sheet(10**6, chunk=20)[:300]
    graph, y = neighbor_graph(X, K, random_state=0), (X[:, :3] > 0) @ [1, 2, 4]
    one_row("NeighborIndex.query", lambda row: graph.index.query(row).indices, rows)
    for model, labels in (
        (evdist.EKNNClassifier(gamma=1.0), y),
        (evdist.EKNNClus(K, init=y, max_iter=3), None),
        (evdist.GraphClustering(), None),
        (evdist.GraphClassifier(), np.where(np.arange(len(y)) % 100, -1, y)),
    ):
        model.set_params(random_state=0).fit(graph, labels)
        one_row(f"{type(model).__name__}.predict", model.predict, rows)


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


def bench_reddit() -> None:
    """The graph of all of reddit at recalls of 0.9 and 0.98, beside three other searches."""
    import faiss
    from evoc.knn_graph import knn_graph
    from pynndescent import NNDescent

    X = real_sets.embedded("reddit")
    similarities = X[:CHECKED] @ X.T
    np.fill_diagonal(similarities, -1)
    least = np.partition(similarities, -K, axis=1)[:, [-K]] - 1e-6
    searches = {
        f"recall={recall}": lambda X, recall=recall: (
            neighbor_graph(X, K, recall=recall, random_state=0).indices
        )
        for recall in (0.9, 0.98)
    }
    searches["EVoC"] = lambda X: knn_graph(X, K + 1)[0][:, 1:]
    for count in K + 1, 30:  # longer lists are how it reaches a higher recall
        searches[f"pynndescent with lists of {count}"] = lambda X, count=count: NNDescent(
            X, n_neighbors=count, random_state=0
        ).neighbor_graph[0][:, 1 : K + 1]

    def recall_text(listed: np.ndarray) -> str:
        found = np.take_along_axis(similarities, listed[:CHECKED], 1)
        return f"recall {np.mean(found >= least):.3f}"

    for name, search in searches.items():
        search(X[:20_000])
        start = time.perf_counter()
        listed = search(X)
        note(name, f"{time.perf_counter() - start:8.1f} s, {recall_text(listed)}")
    index = faiss.IndexHNSWFlat(X.shape[1], 32)
    building = seconds(partial(index.add, X))
    for breadth in 16, 24, 32, 64, 128, 256:  # queries are timed for one row in 20, and scaled
        index.hnsw.efSearch, start = breadth, time.perf_counter()
        listed = index.search(X[: len(X) // 20], K + 1)[1]
        taken = building + 20 * (time.perf_counter() - start)
        others = np.argsort(listed == np.arange(len(listed))[:, None], kind="stable")[:, :K]
        listed = np.take_along_axis(listed, others, 1)
        note(f"faiss's HNSW with efSearch={breadth}", f"{taken:8.1f} s, {recall_text(listed)}")
