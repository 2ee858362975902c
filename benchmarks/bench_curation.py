"""Near duplicates: recall and time against faiss's HNSW, large groups, and 10^7 embeddings."""

import time
from functools import partial

import dask.array as da
import numpy as np

import evdist
from benchmarks import real_sets
from benchmarks.harness import compare, limited_cluster, note, seconds
from evdist.pairwise.values import unit_rows

CHECKED, CHUNK = 20_000, 40_000


def near_copies(rows, within, draws):
    """Unit rows at cosine distances up to ``within``: by noise, or towards another of the rows."""
    steps = draws.standard_normal(rows.shape, np.float32)
    steps[::2] = np.roll(rows, 1, axis=0)[::2]
    steps = unit_rows(steps - np.sum(steps * rows, axis=1, keepdims=True) * rows, keep_zeros=True)
    cosines = 1 - draws.uniform(0, within, (len(rows), 1)).astype(np.float32)
    return cosines * rows + np.sqrt(1 - cosines**2) * steps


def planted(n_rows, within):
    """Rows of reddit and near copies of a tenth of them, shuffled."""
    X, draws = real_sets.embedded("reddit")[:n_rows], np.random.default_rng(0)
    X = unit_rows(X.astype(np.float32))
    copies = near_copies(X[draws.choice(len(X), len(X) // 10)], within, draws)
    return draws.permutation(np.vstack([X, copies]))


def true_pairs(X, within):
    """Those of the last rows with any earlier one, by numpy."""
    found = []
    for start in range(len(X) - CHECKED, len(X), 250):
        later, earlier = np.nonzero(X[start : start + 250] @ X.T >= 1 - within + 1e-6)
        found.append(np.column_stack([later + start, earlier])[earlier < later + start])
    return np.concatenate(found)


def recall_of(kept, pairs):
    """A pair shows as missed if its earlier row is kept, and its later row is too."""
    is_kept = kept == np.arange(len(kept))
    return 1 - is_kept[pairs[is_kept[pairs[:, 1]], 0]].mean()


def by_hnsw(X, within, pairs, kept):
    """The least time to build and search at a recall of 0.99, without choosing the rows to keep.

    Its recall is counted like ours: it must give a row any near one, if a kept one is near.
    """
    import faiss

    rows, times = np.unique(pairs[kept[pairs[:, 1]] == pairs[:, 1], 0]), []
    for degree in (8, 16):
        index = faiss.IndexHNSWFlat(X.shape[1], degree, faiss.METRIC_INNER_PRODUCT)
        building = seconds(partial(index.add, X))
        for breadth in (8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256):
            index.hnsw.efSearch = breadth
            cosines, ids = index.search(X[rows], 4)
            recall = ((cosines >= 1 - within) & (ids != rows[:, None])).any(axis=1).mean()
            if recall >= 0.99:
                times.append(building + 20 * seconds(partial(index.search, X[::20].copy(), 4)))
                note(f"HNSW, M={degree}, efSearch={breadth}", f"{times[-1]:8.3f} s, {recall:.4f}")
                break
    return min(times, default=np.nan)


def bench_reddit(n_rows=None):
    """reddit with planted copies, at two distances. HNSW's queries are timed for one row in 20."""
    for within in (0.05, 0.1):
        X = planted(n_rows, within)
        search = partial(evdist.near_duplicates, within=within, metric="cosine")
        search(X[:40_000])  # loads the kernels
        start, kept = time.perf_counter(), search(X)
        taken, pairs = time.perf_counter() - start, true_pairs(X, within)
        dropped = np.flatnonzero(kept != np.arange(len(X)))
        ends = (unit_rows(X[own].astype(float)) for own in (dropped, kept[dropped]))
        farthest = 1 - np.einsum("ij,ij->i", *ends).min()
        found = f"recall {recall_of(kept, pairs):.4f}, {len(dropped):,} dropped, to {farthest:.7f}"
        note(f"{len(X):,} rows, within={within}", found)
        compare("near_duplicates", taken, "HNSW", by_hnsw(X, within, pairs, kept), at_most=0.5)


def bench_groups(n_rows=10**6):
    """A million equal rows, and a million nearly equal ones, after 50,000 of reddit."""
    others, draws = planted(50_000, 0.05), np.random.default_rng(0)
    evdist.near_duplicates(others, within=0.05, metric="cosine")  # loads the kernels
    for name, noise in (("equal", 0), ("nearly equal", 0.003)):
        X = draws.standard_normal((len(others) + n_rows, others.shape[1]), np.float32)
        X *= noise
        X += others[0]
        X[: len(others)] = others
        start, kept = time.perf_counter(), evdist.near_duplicates(X, within=0.05, metric="cosine")
        note(name, f"{time.perf_counter() - start:8.3f} s, {np.sum(kept == 0):,} rows in the group")


def _chunk(n_chunks, block_id=None):
    """Rows around 2,000 topics. The last tenth are near copies of the first of another chunk."""

    def originals(number, count):
        topics = np.random.default_rng(0).standard_normal((2000, 384), np.float32)
        noise = np.random.default_rng([1, number]).standard_normal((count, 384), np.float32)
        return unit_rows(
            topics[np.random.default_rng([2, number]).integers(2000, size=count)] + noise
        )

    number, draws = block_id[0], np.random.default_rng([3, block_id[0]])
    copied = originals((number + n_chunks // 2) % n_chunks, CHUNK // 10)
    return np.vstack([originals(number, CHUNK - len(copied)), near_copies(copied, 0.0499, draws)])


def bench_scale(n_rows=10**7):
    """10^7 × 384 on two workers of 2 GiB. Each pass draws the rows, and shuffles 15 GB on disk."""
    n_chunks, meta = n_rows // CHUNK, np.empty((0, 0), np.float32)
    X = da.map_blocks(_chunk, n_chunks, chunks=((CHUNK,) * n_chunks, (384,)), meta=meta)
    with limited_cluster("2GiB"):
        start, kept = time.perf_counter(), evdist.near_duplicates(X, within=0.05, metric="cosine")
        dropped = int((kept != da.arange(len(X), chunks=CHUNK)).sum())
        taken, share = time.perf_counter() - start, dropped / (len(X) // 10)
        note(f"{len(X):,} rows", f"{taken:8.1f} s, {share:.4f} of the planted copies dropped")
