"""Every method on worker processes, from zarr to zarr: memory, traffic and speed-up.

The data is written to the temporary folder, which needs 20 GB for the largest case.
"""

import multiprocessing
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import dask.array as da
import numpy as np
import zarr
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import evdist
from benchmarks.harness import local_cluster, note, peak_memory, seconds, traffic
from evdist import (
    ECM,
    EVCLUS,
    FCM,
    DensityClustering,
    EKNNClassifier,
    EKNNClus,
    ENNClassifier,
    EvidentialMixture,
    GraphClassifier,
    GraphClustering,
)

GIB = 2**30
N_BLOBS, N_PARTNERS = 6, 30
SPOTS, SPOT_ROWS = 8, 2000


def blobs(n_columns, rows):
    """Unit normal blobs in float32, whose centres are 6 apart. Row i is of blob i mod 6."""
    angles = 2 * np.pi * np.arange(N_BLOBS) / N_BLOBS
    centres = np.zeros((N_BLOBS, n_columns), np.float32)
    centres[:, :2] = 6 * np.column_stack([np.cos(angles), np.sin(angles)])
    noise = np.random.default_rng(rows[0]).standard_normal((len(rows), n_columns), np.float32)
    return centres[rows % N_BLOBS] + noise


def objects(n_columns, rows):
    return {"X": rows.map_blocks(partial(blobs, n_columns), **_matrix(rows, n_columns, "f4"))}


def labelled(n_columns, rows):
    return {**objects(n_columns, rows), "y": rows % N_BLOBS}


def partly_labelled(n_columns, rows):
    return {**objects(n_columns, rows), "y": da.where(rows % 101, -1, rows % N_BLOBS)}


def pairs(rows):
    """Random partners, at a dissimilarity of about 1 within a blob and 4 between blobs."""
    shape, draws = (len(rows), N_PARTNERS), da.random.default_rng(0)
    chunks = (rows.chunks[0], N_PARTNERS)
    steps = draws.integers(1, len(rows), shape, chunks=chunks)
    partners = ((rows[:, None] + steps) % len(rows)).astype(np.int32)
    apart = partners % N_BLOBS != rows[:, None] % N_BLOBS
    X = 3 * apart + draws.uniform(0.5, 1.5, shape, chunks=chunks)
    return {"X": X.astype(np.float32), "partners": partners}


def _matrix(rows, n_columns, dtype):
    return {"chunks": (rows.chunks[0], n_columns), "new_axis": 1, "meta": np.empty((0, 0), dtype)}


class Job(NamedTuple):
    """A model, and what makes the arguments of its fit from a Dask array of row numbers."""

    model: object
    data: Callable
    chunk: int

    def write(self, folder, n_rows):
        arrays = self.data(da.arange(n_rows, chunks=self.chunk))
        for name, array in arrays.items():
            array.to_zarr(f"{folder}/{n_rows}/{name}")
        return {name: zarr.open_array(f"{folder}/{n_rows}/{name}", mode="r") for name in arrays}


class Phase(NamedTuple):
    """A fit or a save. ``peak`` is the most that any worker has held up to its end."""

    seconds: float
    between_workers: int
    to_client: int
    tasks: int
    peak: int

    @classmethod
    def of(cls, client, work):
        def counters():
            return np.array([*traffic(client), client.cluster.scheduler.n_tasks])

        before = counters()
        taken = seconds(work)
        return cls(taken, *(counters() - before).tolist(), max(client.run(peak_memory).values()))

    def __str__(self):
        return (
            f"{self.seconds:6.1f} s, {self.tasks:6,} tasks, {self.between_workers / 1e6:7.2f} MB "
            f"between workers, {self.to_client / 1e6:6.2f} MB to the client, "
            f"{self.peak / 2**20:4.0f} MiB a worker"
        )


class Run(NamedTuple):
    fit: Phase
    save: Phase
    client_peak: int
    facts: str

    def report(self, what):
        note(f"{what}, fit", str(self.fit))
        note(f"{what}, save", str(self.save))
        note("", f"client and scheduler {self.client_peak / 2**20:.0f} MiB; {self.facts}")


def fit_and_save(client, model, inputs):
    """A classifier saves its masses for the training objects."""
    model = clone(model)
    with tempfile.TemporaryDirectory() as path:
        fit = Phase.of(client, partial(model.fit, **inputs))
        masses = model.predict_mass(inputs["X"]) if is_classifier(model) else model.partition_
        save = Phase.of(client, partial(evdist.save, masses, path))
        client_peak = peak_memory()
        score = spot_check(evdist.load(path), model, inputs)
    facts = [f"ARI {score:.3f}", f"{masses._rows.width} masses a row"]
    if isinstance(model, DensityClustering):
        facts.append(f"a grid of {model.density_.shape}")
    else:
        facts.append(f"{model.n_iter_} iterations")
    return Run(fit, save, client_peak, ", ".join(facts))


def spot_check(saved, model, inputs):
    """Compare some saved rows, up to the last, with a prediction from memory. Give their ARI."""
    n_rows = inputs["X"].shape[0]
    starts = np.linspace(0, n_rows - SPOT_ROWS, SPOTS).astype(int)
    rows = (starts[:, None] + np.arange(SPOT_ROWS)).ravel()
    found = saved[rows].compute()
    if len(saved) != n_rows:
        raise RuntimeError(f"{len(saved):,} rows were saved, of {n_rows:,}.")
    if isinstance(model, EKNNClus):  # as a new object, each would be its own neighbour
        expected = model.partition_[rows].compute()
    else:
        new = {name: array.oindex[rows] for name, array in inputs.items() if name != "y"}
        expected = model.predict_mass(**new).compute()
    np.testing.assert_allclose(found.mass, expected.mass, atol=1e-6)
    return adjusted_rand_score(rows % N_BLOBS, found.plausibility().argmax(axis=1))


def session(model, datasets, memory_limit, n_workers):
    """Run on each dataset in turn, on one cluster."""
    warnings.filterwarnings("error", "Sending large graph")
    warnings.filterwarnings("ignore", "EVCLUS has not converged", ConvergenceWarning)
    with local_cluster(memory_limit, n_workers) as client:
        return [fit_and_save(client, model, inputs) for inputs in datasets]


def in_new_process(function, *arguments):
    """So that the client's peak memory is that of one session."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def hundred_million(job):
    with tempfile.TemporaryDirectory() as folder:
        [run] = in_new_process(session, job.model, [job.write(folder, 10**8)], "1 GiB", 2)
    run.report("10^8 objects")
    met = max(run.client_peak, run.save.peak) < GIB
    note("every process under 1 GiB", "met" if met else "MISSED")


def scaling(job, small, large):
    """The small run also loads the kernels, so only the large one is timed."""
    with tempfile.TemporaryDirectory() as folder:
        datasets = [job.write(folder, n_rows) for n_rows in (small, large)]
        alone, together = (in_new_process(session, job.model, datasets, "2 GiB", n) for n in (1, 2))
    for n_rows, run in zip((small, large), together, strict=True):
        run.report(f"{n_rows:,} objects")
    for phase in ("fit", "save"):
        one, two = (getattr(runs[1], phase).seconds for runs in (alone, together))
        note(f"speed-up of the {phase}", f"{one / two:6.2f}×, from {one:.1f} s on one worker")


QUIET = {"random_state": 0, "verbose": False}
JOBS = {
    "ecm": Job(ECM(N_BLOBS, **QUIET), partial(objects, 8), 500_000),
    "fcm": Job(FCM(N_BLOBS, **QUIET), partial(objects, 8), 500_000),
    "density": Job(DensityClustering(verbose=False), partial(objects, 2), 500_000),
    "fine_grid": Job(
        DensityClustering(bandwidth=0.02, verbose=False), partial(objects, 2), 500_000
    ),
    "pool": Job(EVCLUS(N_BLOBS, **QUIET), partial(objects, 8), 500_000),
    "pairs": Job(
        EVCLUS(N_BLOBS, metric="precomputed", n_init=1, max_iter=10, tol=0, **QUIET), pairs, 62_500
    ),
    "eknnclus": Job(EKNNClus(**QUIET), partial(objects, 8), 125_000),
    "eknn": Job(EKNNClassifier(**QUIET), partial(labelled, 8), 125_000),
    "communities": Job(GraphClustering(**QUIET), partial(objects, 8), 125_000),
    "spreading": Job(GraphClassifier(**QUIET), partial(partly_labelled, 8), 125_000),
    "mixture": Job(EvidentialMixture(N_BLOBS, **QUIET), partial(objects, 8), 500_000),
    "enn": Job(ENNClassifier(30, **QUIET), partial(labelled, 8), 500_000),
}


def bench_large_ecm():
    """Fit ECM on 10^8 × 8 and save its partition, on two workers limited to 1 GiB."""
    hundred_million(JOBS["ecm"])


def bench_large_density():
    """Fit DensityClustering on 10^8 × 2 and save its partition, on two workers limited to 1 GiB."""
    hundred_million(JOBS["density"])


def bench_ecm():
    """ECM on 8 columns."""
    scaling(JOBS["ecm"], 4 * 10**6, 16 * 10**6)


def bench_fcm():
    """FCM on 8 columns."""
    scaling(JOBS["fcm"], 4 * 10**6, 16 * 10**6)


def bench_density():
    """DensityClustering on 2 columns."""
    scaling(JOBS["density"], 4 * 10**6, 16 * 10**6)


def bench_fine_grid():
    """DensityClustering on 2 columns, with a grid too large for the client."""
    scaling(JOBS["fine_grid"], 4 * 10**6, 16 * 10**6)


def bench_pool():
    """EVCLUS on 8 columns."""
    scaling(JOBS["pool"], 2 * 10**6, 8 * 10**6)


def bench_pairs():
    """Ten sweeps of EVCLUS on 30 given partners an object."""
    scaling(JOBS["pairs"], 250_000, 500_000)


def bench_eknnclus():
    """EKNNClus on 8 columns."""
    scaling(JOBS["eknnclus"], 250_000, 10**6)


def bench_eknn():
    """EKNNClassifier on 8 columns."""
    scaling(JOBS["eknn"], 250_000, 10**6)


def bench_enn():
    """ENNClassifier on 8 columns, with 30 prototypes."""
    scaling(JOBS["enn"], 4 * 10**6, 16 * 10**6)
