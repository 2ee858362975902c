"""ECM with hundreds and thousands of clusters of embeddings, beside the fastest k-means."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse

import evdist
from benchmarks import real_sets
from benchmarks.bench_cmeans import faiss_labels
from benchmarks.harness import SHARED_DATA, compare, limited_cluster, note, race, seconds
from evdist import ECM, cli
from evdist.centers import CodedSearch
from evdist.cli.columns import Wanted
from evdist.cli.inputs import read_parquet
from evdist.cli.places import locate
from evdist.intake import read_table

COUNTS = 250, 1024, 4096, 16_384
# An objective within this share of the best peer's counts as equal to it.
CLOSE = 0.007
# The targets are set against SuperKMeans on all the rows. Its default sample is shown beside that.
SAMPLED = "SuperKMeans on 30%"
ONLY_AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+f16c,+popcnt",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
}


def objective(X: np.ndarray, labels: np.ndarray) -> float:
    """The mean squared distance to the mean of the object's cluster."""
    labels, ones = labels.astype(np.intp), np.ones(len(X), X.dtype)
    sums = (scipy.sparse.csr_array((ones, (labels, np.arange(len(X))))) @ X).astype(float)
    explained = np.square(sums).sum(axis=1) / np.maximum(np.bincount(labels), 1)
    return float(np.einsum("ij,ij->i", X, X).mean(dtype=float) - explained.sum() / len(X))


def ecm_labels(X: np.ndarray, count: int) -> np.ndarray:
    return ECM(count, random_state=0).fit(X).labels_


def super_labels(share: float, X: np.ndarray, count: int) -> np.ndarray:
    """SuperKMeans, flat and on RaBitQ, fitted to this share of the rows. Its labels are exact."""
    from superkmeans import SuperKMeans

    model = SuperKMeans(count, X.shape[1], False, "rabitq", sampling_fraction=share)
    return model.assign(X, model.train(X))


def qg_labels(X: np.ndarray, count: int) -> np.ndarray:
    from rabitqlib import QGKMeans

    model = QGKMeans(X.shape[1], count, niter=10)
    model.train(X)
    return model.assignments


def measured(method: Callable, X: np.ndarray, count: int) -> tuple[float, float]:
    """The best time of three runs, or of those that start within 20 seconds, and the objective."""
    times = []
    while len(times) < 3 and sum(times) < 20:
        start = time.perf_counter()
        labels = method(X, count)
        times.append(time.perf_counter() - start)
    return min(times), objective(X, labels)


def ecm_results() -> list[tuple[float, float]]:
    X = real_sets.embedded("reddit")
    ecm_labels(X[:60_000], 2000)
    return [measured(ecm_labels, X, count) for count in COUNTS]


def bench_peers() -> None:
    """A default fit with labels on all of reddit; then evdist again with AVX2 alone."""
    X = real_sets.embedded("reddit")
    threads = dask.config.get("num_workers")
    program = (
        f"import {__name__} as own; own.dask.config.set(num_workers={threads}); "
        "print(own.json.dumps(own.ecm_results()))"
    )
    limited = subprocess.check_output([sys.executable, "-c", program], env=os.environ | ONLY_AVX2)
    ours = {"ECM": ecm_results(), "ECM, AVX2": json.loads(limited)}
    for at, count in enumerate(COUNTS):
        peers = {"QGKMeans": qg_labels}
        if count <= 4096:
            peers["SuperKMeans"] = partial(super_labels, 1.0)
            peers[SAMPLED] = partial(super_labels, 0.3)
        if count <= 1024:  # beyond which it takes minutes
            peers["faiss"] = faiss_labels
        found = {name: measured(method, X, count) for name, method in peers.items()}
        best = min(value for _, value in found.values())
        for name, (taken, value) in (found | {name: own[at] for name, own in ours.items()}).items():
            note(f"c = {count:,}, {name}", f"{taken:8.3f} s, {value:.4f} ({value / best - 1:+.2%})")
        close = [name for name, (_, value) in found.items() if value <= (1 + CLOSE) * best]
        fastest = min(set(close) - {SAMPLED}, key=found.get)
        for name, own in ours.items():
            target = 0.5 if count <= 4096 else 1
            compare(f"  {name}", own[at][0], fastest, found[fastest][0], target)
            if SAMPLED in close:
                compare(f"  {name}", own[at][0], SAMPLED, found[SAMPLED][0])


def bench_approximations() -> None:
    """What the nearest prototypes' masses, and the probing of groups, change on reddit."""
    X = real_sets.embedded("reddit")
    some = X[::40]
    for count in 250, 4096:
        model = ECM(count, random_state=0).fit(X)
        ours = model.predict_mass(some).to_frame()
        model.focal_sets_ = model.focal_sets_  # which gives every set mass
        full = model.predict_mass(some).to_frame()
        same = (ours[["status", "label"]] == full[["status", "label"]]).mean()
        note(
            f"c = {count:,}, as with all sets",
            f"{same['status']:.1%} of statuses, {same['label']:.1%} of labels",
        )
        note(
            "  the mean belief",
            f"{ours['belief'].mean():.2f}; {full['belief'].mean():.2f} with all",
        )
    taken = seconds(partial((model := ECM(100_000, random_state=0)).fit, X))
    probed, exact = (
        CodedSearch(model.cluster_centers_, dtype=np.float32, **options).nearest(rows, 1).first
        for rows in [real_sets.embedded("stackoverflow")]
        for options in ({}, {"probes": 10**6})
    )
    note(
        "c = 100,000",
        f"{taken:8.3f} s; {np.mean(probed == exact):.1%} of new texts get their nearest",
    )


def bench_results() -> None:
    """Reading and writing the result of 4,096 clusters of reddit."""
    X = real_sets.embedded("reddit")
    for name, given in ("in memory", X), ("lazy", da.from_array(X, (24_000, -1), name=False)):
        model = ECM(4096, random_state=0)
        [fit] = race(partial(model.fit, given), rounds=1)
        with tempfile.TemporaryDirectory() as folder:
            jobs = {
                "summary": model.partition_.summary,
                "to_parquet": partial(model.partition_.to_parquet, f"{folder}/results"),
                "save": partial(evdist.save, model.partition_, f"{folder}/saved"),
            }
            model.partition_[:9].summary()
            for what, job in jobs.items():
                compare(f"{what}, {name}", seconds(job), "the fit", fit, 1)
    note("one row's predict", f"{1000 * race(partial(model.predict, X[:1]), rounds=50)[0]:8.3f} ms")


def write_posts(folder: Path, n_files: int) -> Path:
    """reddit as users have it: files with an id, a text and a list of floats in each row."""
    X, texts = real_sets.embedded("reddit"), pd.read_parquet(SHARED_DATA / "reddit_text.parquet")
    lists = pa.ListArray.from_arrays(np.arange(0, X.size + 1, X.shape[1], dtype="i4"), X.ravel())
    table = pa.table({"id": np.arange(len(X)), "text": texts["text"], "embedding": lists})
    (path := folder / "reddit.parquet").mkdir()
    for number in range(n_files):
        part = table.slice(number * (size := len(X) // n_files), size)
        pq.write_table(part, path / f"part.{number}.parquet")
    return path


def bench_parquet() -> None:
    """reddit in eight Parquet files: reading the vectors, and the whole job with 1,000 clusters."""
    with tempfile.TemporaryDirectory() as folder:
        path = write_posts(Path(folder), 8)

        def read_by_dask() -> None:
            read_table(dd.read_parquet(path)["embedding"]).measured().values.reduce(len)

        def in_python() -> None:
            posts = dd.read_parquet(path)
            model = ECM(1000, metric="cosine", random_state=0).fit(posts["embedding"])
            model.partition_.attach(posts).to_parquet(f"{folder}/topics", overwrite=True)

        def command(*more: str) -> None:
            options = "--columns embedding --keep text --clusters 1000 --overwrite".split()  # noqa: SIM905
            with redirect_stdout(StringIO()):
                assert not cli.main(
                    ["cluster", str(path), f"{folder}/out.parquet", *options, *more]
                )

        def read_by_command() -> None:
            read_parquet(locate(str(path)), Wanted(["embedding"], [])).values.reduce(len)

        arrow = partial(pq.read_table, path, columns=["embedding"])
        jobs = {
            "by the command": read_by_command,
            "from pyarrow's table": lambda: read_table(arrow()).values.reduce(len),
            "from Dask's dataframe": read_by_dask,
        }
        by_dask = dd.read_parquet(path)["embedding"].map_partitions(len).compute
        theirs, dasks, *ours = race(arrow, by_dask, *jobs.values(), rounds=8)
        for name, taken in zip(jobs, ours, strict=True):
            compare(f"reading {name}", taken, "pyarrow's read", theirs, 1.5)
        compare("Dask's own read", dasks, "pyarrow's read", theirs)
        for name, job in ("fit, attach and to_parquet", in_python), ("evdist cluster", command):
            note(f"{name}, on threads", f"{race(job, rounds=1)[0]:8.3f} s")
        with limited_cluster("2 GiB") as client:
            remote = partial(command, "--scheduler", client.scheduler.address)
            for name, job in ("fit, attach and to_parquet", in_python), ("evdist cluster", remote):
                note(f"{name}, on two workers", f"{race(job, rounds=1)[0]:8.3f} s")


def _drawn(path: Path, block_id: tuple[int, int]) -> np.ndarray:
    """Rows of reddit, each moved a third of the way to another, so that no two are equal."""
    real, draws = np.load(path, mmap_mode="r"), np.random.default_rng(block_id[0])
    rows = real[draws.integers(len(real), size=20_000)]
    rows += real[draws.integers(len(real), size=20_000)] / 2
    return rows


def bench_large() -> None:
    """10^6 and 10^7 × 384 generated rows into 4,096 clusters and to Parquet, on small workers."""
    draw, times = partial(_drawn, real_sets.EMBEDDINGS / "reddit.npy"), []
    with limited_cluster("2 GiB"), tempfile.TemporaryDirectory() as folder:
        for n_rows, count in (10**5, 500), (10**6, 4096), (10**7, 4096):  # the first warms up
            chunks = (20_000,) * (n_rows // 20_000), (384,)
            X = da.map_blocks(draw, chunks=chunks, meta=np.empty((0, 0), np.float32))
            model = ECM(count, random_state=0)
            fit = seconds(partial(model.fit, X))
            times.append(fit + seconds(partial(model.partition_.to_parquet, f"{folder}/{n_rows}")))
            note(f"{n_rows:,} rows", f"{times[-1]:8.3f} s, of which the fit {fit:.1f} s")
    compare("10^7", times[2], "10^6", times[1], 11)
