"""Every estimator on 16 worker processes: its tasks, traffic and scheduler time, against formulas.

Two cores hold only small data. So evdist's own blocks are made ``SHRINK`` times smaller, and no
array is small enough to be copied to every worker. A fit then has the graph of a large one.
"""

import sys
import tempfile
import time
import warnings
from contextlib import ExitStack
from functools import partial
from unittest import mock

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning

from benchmarks import formulas
from benchmarks.bench_cluster import JOBS, N_PARTNERS, Job, objects
from benchmarks.formulas import Sizes
from benchmarks.harness import note
from benchmarks.processes import cluster_of
from evdist.neighbors import neighbor_graph
from evdist.neighbors.cell_index import cell_index_of

N_WORKERS, N_CHUNKS, SHRINK, COMPARED = 16, 32, 64, 2**15
LARGE = {"n": 10**9, "m": 500_000, "w": 100, "R": 8, "shrink": 1}
BLOCK_SIZES = (
    *("BLOCK_VALUES", "BLOCK_ROWS", "FUSED_VALUES", "KEYED_ROWS", "PARTS"),
    *(
        "SHARD_BYTES",
        "TASK_VALUES",
        "SHARD_ROWS",
        "TASK_NEIGHBORS",
        "BLOCK_EDGES",
        "MOST_EDGES_AT_ONCE",
    ),
)


class Graph(BaseEstimator):
    def fit(self, X):
        self.graph_ = neighbor_graph(X, 15, random_state=0)
        self.index = cell_index_of(self.graph_.index)
        return self


def case(name, n_rows, formula, **parameters):
    model = clone(JOBS[name].model).set_params(**parameters)
    return Job(model, JOBS[name].data, n_rows // N_CHUNKS), n_rows, formula


def graph_case(n_rows, n_columns):
    return Job(Graph(), partial(objects, n_columns), n_rows // N_CHUNKS), n_rows, formulas.graph


CASES = {
    "ECM": case("ecm", 2**18, formulas.cmeans),
    "FCM": case("fcm", 2**18, formulas.cmeans),
    "EvidentialMixture": case("mixture", 2**16, formulas.mixture, n_bootstrap=16),
    "ENNClassifier": case("enn", 2**18, formulas.enn),
    "EVCLUS on objects": case("pool", 2**16, formulas.pool),
    "EVCLUS on given pairs": case("pairs", 2**15, formulas.pairs),
    "DensityClustering": case("density", 2**18, formulas.density),
    "DensityClustering, fine grid": case("fine_grid", 2**20, formulas.fine_grid, bandwidth=0.027),
    "EKNNClassifier": case("eknn", 2**15, formulas.eknn),
    "EKNNClus": case("eknnclus", 2**15, formulas.eknnclus, sample_size=2**16 // SHRINK),
    "GraphClassifier": case("spreading", 2**15, formulas.spreading),
    "GraphClustering": case("communities", 2**15, formulas.communities),
    "neighbor_graph": graph_case(2**17, 8),
    "neighbor_graph, 32 columns": graph_case(2**17, 32),
}


def shrunk():
    stack = ExitStack()
    for name, module in list(sys.modules.items()):
        for size in vars(module).keys() & BLOCK_SIZES if name.startswith("evdist.") else ():
            stack.enter_context(mock.patch.object(module, size, getattr(module, size) // SHRINK))
    stack.enter_context(mock.patch("evdist.blocks.gather.SHARED_VALUES", 2**12))
    return stack


def _is_busy(dask_scheduler):
    copier = dask_scheduler.plugins.get("evdist-copier")
    running = any(worker.processing for worker in dask_scheduler.workers.values())
    return running or bool(copier and copier.steps)


def fitted(cluster, model, inputs):
    """The model, what its fit took, and its answer for the first objects."""
    before, model = cluster.counts(), clone(model).fit(**inputs)
    # A fit does not wait for its last step. The scheduler has that once it has taken a later task.
    cluster.client.submit(int, pure=False).result()
    while cluster.client.run_on_scheduler(_is_busy):
        time.sleep(0.2)
    counts = cluster.counts() - before
    if isinstance(model, Graph):
        return model, counts, np.asarray(model.graph_.indices)
    own = getattr(model, "partition_", getattr(model, "masses_", None))
    masses = model.predict_mass(inputs["X"][:1000]) if own is None else own[:COMPARED]
    return model, counts, np.asarray(masses.plausibility())


def sizes_of(model, job, X):
    """The symbols' values in this fit."""
    found = {"d": X.shape[1], "T": getattr(model, "n_iter_", 0), "shrink": SHRINK}
    found |= {"r": getattr(model, "n_bootstrap", 0), "p": getattr(model, "n_prototypes", 0)}
    if hasattr(model, "density_"):
        found["G"] = model.density_.size
    elif index := getattr(getattr(model, "_neighborhood", model), "index", None):
        points, cells = index.distance.points(X[:1000]), index.cells
        probes = index.mutual_probes or cells.probes
        shards = cells.shard_of(cells.route(points, np.arange(1000), probes, False)[0])
        found |= {"k": index.n_neighbors, "v": np.mean([len(set(own)) - 1 for own in shards])}
        found |= {"R": min(-(-probes // 2), 8)}
    elif X.shape[1] == N_PARTNERS:
        found["k"] = N_PARTNERS
    return Sizes(X.shape[0], job.chunk, N_WORKERS, **found)


def against(measured, formula, style):
    within = measured <= 2 * formula and formula <= 2 * measured
    return f"{measured:{style}} ({formula:{style}}{'' if within else ', MISSED'})"


def report(name, counts, sizes, formula):
    tasks, n_bytes = formula(sizes)
    each = counts.scheduler / counts.tasks
    traffic = against(counts.between_workers / 1e6, n_bytes / 1e6, ".3g")
    note(name, f"{against(counts.tasks, tasks, ',.0f')} tasks, {traffic} MB")
    note("", f"scheduler {counts.scheduler:.2f} s, {1000 * each:.2f} ms a task")
    symbols = {key: value for key, value in sizes._asdict().items() if value}
    note("", ", ".join(f"{key} = {value:g}" for key, value in symbols.items()))
    # The formula carries the counts over, with the ratio that it has here.
    large_tasks, large_bytes = formula(sizes._replace(**LARGE))
    large_tasks *= counts.tasks / tasks
    large_bytes *= counts.between_workers / (n_bytes or 1)
    projected = f"{large_tasks:,.0f} tasks, {large_bytes / 1e9:,.3g} GB"
    note("", f"10^9 objects on 100 workers: {projected}, scheduler {large_tasks * each:,.0f} s")


def bench_sixteen():
    """Each fit's counts, with the formula's in brackets, and its result against one worker's."""
    warnings.filterwarnings("ignore", category=ConvergenceWarning)
    with tempfile.TemporaryDirectory() as folder, shrunk(), cluster_of(1) as cluster:
        inputs, expected = {}, {}
        for number, (name, (job, n_rows, _)) in enumerate(CASES.items()):
            inputs[name] = job.write(f"{folder}/{number}", n_rows)
            expected[name] = fitted(cluster, job.model, inputs[name])[2]
        cluster.scale_up(N_WORKERS)
        fitted(cluster, CASES["ECM"][0].model, inputs["ECM"])  # while the new workers import evdist
        for name, (job, _, formula) in CASES.items():
            model, counts, found = fitted(cluster, job.model, inputs[name])
            report(name, counts, sizes_of(model, job, inputs[name]["X"]), formula)
            same = np.array_equal(found, expected[name])
            note("", "the same result" if same else "ANOTHER RESULT than on one worker")
            del model
