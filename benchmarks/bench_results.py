"""What answers cost: a fit and its results in reads of the data, one row, and a billion."""

import multiprocessing
import tempfile
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path

import dask.array as da
import numpy as np
from dask.utils import format_bytes
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.metrics import adjusted_rand_score

import evdist
from benchmarks.bench_cluster import N_BLOBS, blobs, objects
from benchmarks.harness import compare, local_cluster, note, peak_memory, race, seconds
from benchmarks.processes import cluster_of
from evdist import ECM, EVCLUS, FCM, DensityClustering, ENNClassifier, EvidentialMixture

BLOCK = 10**6


def _reads():
    with tempfile.TemporaryDirectory() as folder:
        objects(8, da.arange(10**7, chunks=500_000))["X"].to_zarr(f"{folder}/X")
        X, model, turns = da.from_zarr(f"{folder}/X"), ECM(N_BLOBS, random_state=0), count()
        jobs = {
            "fit": lambda: model.fit(X),
            "save": lambda: evdist.save(model.partition_, f"{folder}/saved-{next(turns)}"),
            "Parquet": lambda: model.partition_.to_parquet(f"{folder}/frame-{next(turns)}"),
            "Parquet, by Dask": lambda: model.partition_.to_frame().to_parquet(f"{folder}/dask"),
            "labels": lambda: model.labels_.sum().compute(),
            "summary": lambda: model.partition_.summary(),
        }
        read, *times = race(lambda: X.sum().compute(), *jobs.values())
        targets = {"fit": 4, "save": 6, "Parquet": 6}
        for name, taken in zip(jobs, times, strict=True):
            compare(name, taken, "a read", read, targets.get(name))
        for name in ("X", "saved-0", "frame-1"):
            size = sum(file.stat().st_size for file in Path(folder, name).rglob("*"))
            note(f"bytes an object in {name}", f"{size / len(X):.1f}")


def bench_reads():
    """ECM on 10⁷ × 8 float32 in zarr, on threads, in units of X.sum().compute()."""
    _reads()


def bench_reads_on_workers():
    """The same on two worker processes."""
    with local_cluster("1GiB"):
        _reads()


def bench_one_row():
    """The median time of predict and of predict_mass for one row of 8 columns."""
    rows = np.arange(20_000)
    X, y, seed = blobs(8, rows), rows % N_BLOBS, {"random_state": 0}
    models = [own(N_BLOBS, **seed) for own in (ECM, FCM, EVCLUS, EvidentialMixture)]
    for model in [*models, ENNClassifier(**seed), DensityClustering()]:
        own = X[:, :2] if isinstance(model, DensityClustering) else X
        calls = (partial(call, own[:1]) for call in (model.fit(own, y).predict, model.predict_mass))
        labels, masses = (np.median(timeit.repeat(call, number=1, repeat=200)) for call in calls)
        note(type(model).__name__, f"{1000 * labels:.2f} ms and {1000 * masses:.2f} ms")


def _block(n_columns, block_id=(0, 0)):
    """As ``blobs``, but near rows share draws, in other columns. Drawing would take longest."""
    draws = np.random.default_rng(block_id[0]).standard_normal(BLOCK + n_columns - 1, np.float32)
    angles = 2 * np.pi * (block_id[0] * BLOCK + np.arange(N_BLOBS)) / N_BLOBS
    block = sliding_window_view(draws, n_columns).copy()
    for blob, angle in enumerate(angles):
        block[blob::N_BLOBS, 0] += np.float32(6 * np.cos(angle))
        block[blob::N_BLOBS, 1] += np.float32(6 * np.sin(angle))
    return block


def _generated(model, n_columns, n_rows):
    """In a process of its own, so that the client's peak is that of this size alone."""
    with cluster_of(2, "1GiB") as cluster:
        client, make = cluster.client, partial(_block, n_columns)
        warm, X = (
            da.map_blocks(make, chunks=((BLOCK,) * (n // BLOCK), (n_columns,)), dtype="f4")
            for n in (10**7, n_rows)
        )
        model.fit(warm).partition_.summary()
        fit, found = seconds(partial(model.fit, X)), []
        summary = seconds(lambda: found.append(model.partition_.summary()))
        sizes, last = found[0]["size"].drop(-1, errors="ignore"), np.arange(n_rows - 10**6, n_rows)
        score = adjusted_rand_score(last % N_BLOBS, model.labels_[-(10**6) :].compute())
        peaks = max(client.run(peak_memory).values()), peak_memory()
        note(
            f"{type(model).__name__}, {n_rows:.0e} × {n_columns}",
            f"fit {fit:.1f} s, summary {summary:.1f} s of {found[0]['size'].sum():,}; "
            f"{len(sizes)} clusters, off by up to {abs(sizes * N_BLOBS / n_rows - 1).max():.2%} in "
            f"size, ARI {score:.3f}; a worker {format_bytes(peaks[0])}, the client "
            f"{format_bytes(peaks[1])}",
        )
        return fit + summary


def _billion(model, n_columns):
    times = []
    for n_rows in (10**8, 10**9):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            times.append(process.submit(_generated, model, n_columns, n_rows).result())
    compare("10⁹ objects", times[1], "10⁸", times[0], 11)


def bench_billion_ecm():
    """10⁸ and 10⁹ objects in six blobs, generated block by block on two workers of 1 GiB."""
    _billion(ECM(N_BLOBS, random_state=0), 8)


def bench_billion_density():
    """The same for DensityClustering, in two columns."""
    _billion(DensityClustering(), 2)
