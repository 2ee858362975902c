"""What a fit loses with a worker that is killed in its last sweep."""

import os
import signal
import tempfile
import warnings
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from benchmarks.bench_cluster import JOBS
from benchmarks.harness import compare, note
from benchmarks.processes import cluster_of
from evdist.blocks import Blocks

N_WORKERS, CHUNK = 4, 50_000
# By job: its objects, and the name of the function that a sweep or pass applies to each block.
SWEEPS = {
    "communities": (300_000, "_pool"),
    "eknnclus": (300_000, "_sweep_block"),
    "spreading": (300_000, "_step"),
    "eknn": (400_000, "error"),
    "pairs": (200_000, "_move"),
}


def _dying(mark, function, *blocks):
    """The first worker to get here dies with its result."""
    result = function(*blocks)
    with suppress(FileExistsError):
        mark.touch(exist_ok=False)
        os.kill(os.getpid(), signal.SIGKILL)
    return result


@contextmanager
def sweeps_counted(name, fatal=None, mark=None):
    """Give a list that grows by one with each sweep. The sweep numbered ``fatal`` kills."""
    sweeps, plain = [], Blocks.map

    def watching(blocks, function, *others, **options):
        if getattr(getattr(function, "func", function), "__name__", "") == name:
            sweeps.append(function)
            function = partial(_dying, mark, function) if len(sweeps) == fatal else function
        return plain(blocks, function, *others, **options)

    with mock.patch.object(Blocks, "map", watching):
        yield sweeps


def fitted(cluster, model, inputs):
    """The masses of the objects, or of some for a classifier, and what it took to get them."""
    before, model = cluster.counts(), clone(model).fit(**inputs)
    own = getattr(model, "partition_", getattr(model, "masses_", None))
    masses = model.predict_mass(inputs["X"][:2000]) if own is None else own
    return np.asarray(masses.plausibility()), cluster.counts() - before


def bench_last_sweep():
    """Each graph method on four workers, with and without the loss of one."""
    warnings.filterwarnings("ignore", category=ConvergenceWarning)
    with tempfile.TemporaryDirectory() as folder, cluster_of(N_WORKERS) as cluster:
        for name, (n_rows, function) in SWEEPS.items():
            job, mark = JOBS[name]._replace(chunk=CHUNK), Path(folder, f"{name}.killed")
            inputs = job.write(f"{folder}/{name}", n_rows)
            cluster.scale_up(N_WORKERS)
            fitted(cluster, job.model, inputs)  # loads the kernels
            with sweeps_counted(function) as sweeps:
                expected, usual = fitted(cluster, job.model, inputs)
            with sweeps_counted(function, len(sweeps), mark):
                found, hit = fitted(cluster, job.model, inputs)
            if len(cluster.client.nthreads()) != N_WORKERS - 1:
                raise RuntimeError("No worker was killed.")
            np.testing.assert_array_equal(found, expected)
            what = f"{type(job.model).__name__}, {n_rows:,} objects"
            compare(what, hit.seconds, "the usual", usual.seconds, 1.5)
            tasks = f"{hit.tasks:,} tasks for {usual.tasks:,}"
            note("", f"killed in sweep {len(sweeps)}; {tasks}; the same masses")
