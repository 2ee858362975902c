"""Plots of lazy objects, each timed until its PNG is written."""

import io
import tracemalloc
from collections.abc import Callable

import dask.array as da
import numpy as np
from dask.utils import format_bytes
from matplotlib.figure import Figure

from benchmarks.bench_cmeans import blobs
from benchmarks.harness import limited_cluster, note, race
from evdist import ECM, DensityClustering, ENNClassifier, plot


def picture(function: Callable[..., object], *arguments: object, **options: object) -> Callable:
    def draw() -> None:
        figure = Figure(layout="constrained")
        function(*arguments, **options, ax=figure.subplots())
        figure.savefig(io.BytesIO(), format="png")

    return draw


def bench_lazy() -> None:
    """10^7 lazy objects in 10 clusters. Each time includes making the masses."""
    small = blobs(10**6)
    X = da.from_array(np.tile(small, (10, 1)), (125_000, 16), name=False)
    flat = da.from_array(np.tile(small[:, :2], (10, 1)), (125_000, 2), name=False)
    model = ECM(10, random_state=0).fit(small[:50_000])
    partition, labels = model.predict_mass(X), model.predict(X)
    classifier = ENNClassifier(random_state=0).fit(small[:2000, :2], model.labels_[:2000])
    jobs = {
        "summary(), for comparison": partition.summary,
        "partition, on 2 columns": picture(plot.partition, partition, flat),
        "partition, 16 columns mapped": picture(plot.partition, partition, X),
        "map": picture(plot.map, partition, flat),
        "approximations, on 2 columns": picture(plot.approximations, partition, flat),
        "ambiguity": picture(plot.ambiguity, partition),
        "masses": picture(plot.masses, partition),
        "density": picture(plot.density, DensityClustering().fit(flat)),
        "decision_regions": picture(plot.decision_regions, classifier, flat, labels, reject=0.3),
    }
    for what, time in zip(jobs, race(*jobs.values(), rounds=2), strict=True):
        note(what, f"{time:8.2f} s")


def bench_memory() -> None:
    """What the client allocates for plots of 10^7 objects that live on workers."""
    with limited_cluster("1 GiB"):
        X = da.random.default_rng(0).normal(size=(10**7, 2), chunks=(250_000, 2))
        model = ECM(10, tol=1e-2, random_state=0).fit(X[:20_000])
        for function in (plot.partition, plot.map):
            draw = picture(function, model.predict_mass(X), X)
            draw()
            tracemalloc.start()
            draw()
            peak = format_bytes(tracemalloc.get_traced_memory()[1])
            note(f"{function.__name__}: peak in the client", peak)
            tracemalloc.stop()
