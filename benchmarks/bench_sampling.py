"""GraphClustering on a sample of very many objects, and with a distant client."""

import asyncio
import threading
from contextlib import contextmanager
from functools import cache, partial

import dask.array as da
import numpy as np
import pandas as pd
from distributed import Client
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from benchmarks import real_sets
from benchmarks.harness import SHARED_DATA, compare, limited_cluster, local_cluster, note, seconds
from benchmarks.processes import cluster_of
from evdist import ECM, GraphClustering

CHUNK, RARE = 200_000, 500
# A fit of fashion finds 8 to 11 clusters by the seed, which alone moves its ARI by 0.03.
N_SEEDS = 5


def bench_quarter() -> None:
    """The ARI with a sample of a quarter of fashion and of reddit, beside the whole graph's."""
    fashion = pd.read_parquet(SHARED_DATA / "fashion_pca50.parquet")
    forums = pd.read_parquet(SHARED_DATA / "reddit_text.parquet", columns=["label"])["label"]
    sets = {
        "fashion": (fashion.drop(columns="label").to_numpy(), fashion["label"]),
        "reddit": (real_sets.embedded("reddit"), forums),
    }
    for name, (X, y) in sets.items():
        for size in (None, len(X) // 4):
            model, found = GraphClustering(sample_size=size, verbose=False), []
            for seed in range(N_SEEDS):
                labels = model.set_params(random_state=seed).fit(X).labels_
                found.append((adjusted_rand_score(y, labels), model.n_clusters_))
            means = "ARI {:.3f}, {:.0f} clusters".format(*np.mean(found, axis=0))
            note(f"{name}, sample_size={size}", f"{means}; deviation {np.std(found, 0)[0]:.3f}")


@cache
def _reddit_in_128_columns():
    X = real_sets.embedded("reddit")[:100_000]
    return X @ np.linalg.eigh(X[:20_000].T @ X[:20_000])[1][:, -128:]


def _chunk(n_chunks, block_id=None):
    """Each row is one of reddit plus half of another. The last rows are a separate cluster."""
    real, draws = _reddit_in_128_columns(), np.random.default_rng(block_id[0])
    rows = real.take(draws.integers(len(real), size=CHUNK), axis=0)
    rows += real.take(draws.integers(len(real), size=CHUNK), axis=0) / 2
    if block_id[0] == n_chunks - 1:
        rows[-RARE:] = rows[-RARE:] / 2 + 0.2
    return rows


def _fit_and_summarise(n_rows):
    chunks = (CHUNK,) * (n_rows // CHUNK), (128,)
    draw = partial(_chunk, n_rows // CHUNK)
    X = da.map_blocks(draw, chunks=chunks, meta=np.empty((0, 0), np.float32))
    times = []
    for model in (GraphClustering(random_state=0), ECM(1000, random_state=0)):
        with limited_cluster("2GiB"):
            fit = seconds(partial(model.set_params(verbose=False).fit, X))
            times.append(fit + seconds(model.partition_.summary))
            labels = model.labels_[-CHUNK:].compute()
        alone = np.array_equal(np.flatnonzero(labels == labels[-1]), np.arange(CHUNK - RARE, CHUNK))
        found = f"the fit {fit:.0f} s; the {RARE} are {'' if alone else 'not '}a cluster"
        note(type(model).__name__, f"{times[-1]:8.0f} s, of which {found}")
    compare(f"{n_rows:,} rows", times[0], "ECM", times[1], at_most=3)


def bench_ten_million() -> None:
    """10^7 × 128 generated rows, with a separate cluster of 500, on two workers of 2 GiB."""
    _fit_and_summarise(10**7)


def bench_hundred_million() -> None:
    """The same with 10^8 rows."""
    _fit_and_summarise(10**8)


def _eight_blobs(block_id=None):
    noise = np.random.default_rng(block_id[0]).normal(size=(10_000, 16))
    return noise + 9 * (np.arange(len(noise))[:, None] % 8 == np.arange(16))


def bench_projection() -> None:
    """A fit on a sample and its summary, counted on 40 and 160 chunks, and scaled to 2,000."""
    found = {}
    with cluster_of(4) as cluster:
        for n_chunks in (4, 40, 160):  # the first warms up
            layout = {"chunks": ((10_000,) * n_chunks, (16,)), "meta": np.empty((0, 0))}
            X = da.map_blocks(_eight_blobs, **layout)
            before = cluster.counts()
            GraphClustering(sample_size=20_000, random_state=0).fit(X).partition_.summary()
            counts = cluster.counts() - before
            found[n_chunks] = np.array([counts.tasks, counts.between_workers, counts.scheduler])
    each = (found[160] - found[40]) / 120
    for name, own in {**found, 2000: found[160] + each * (2000 - 160)}.items():
        note(f"{name} chunks", f"{own[0]:,.0f} tasks, {own[1] / 1e6:,.0f} MB, {own[2]:.0f} s")


@contextmanager
def _delayed(port, delay):
    """The address of a relay to a port of this machine, which holds all bytes for ``delay``."""

    async def relay(reader, writer):
        while data := await reader.read(2**20):
            loop.call_later(delay, writer.write, data)
        loop.call_later(delay, writer.close)

    async def connect(reader, writer):
        onward = await asyncio.open_connection("127.0.0.1", port)
        both = relay(reader, onward[1]), relay(onward[0], writer)
        await asyncio.gather(*both, return_exceptions=True)

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(connect, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    loop.call_soon_threadsafe(server.close)


def _from(client, rows):
    return da.from_delayed(client.scatter(rows), rows.shape, rows.dtype)


def bench_latency() -> None:
    """A fit of 300,000 × 16 on two workers, with and without 100 ms to the scheduler and back."""
    rows = make_blobs(300_000, 16, centers=20, random_state=0)[0].astype(np.float32)
    with local_cluster("2GiB") as near:
        for delay in (0, 0, 0.05):  # the first warms up
            with _delayed(near.cluster.scheduler.port, delay) as address, Client(address) as client:
                X = client.persist(
                    da.concatenate([_from(client, own) for own in np.split(rows, 6)])
                )
                X.sum().compute()
                taken = seconds(partial(GraphClustering(random_state=0, verbose=False).fit, X))
            note(f"a round trip of {2000 * delay:.0f} ms", f"{taken:8.1f} s")
