"""Density clustering: its speed beside fast_hdbscan, its quality, and a grid beyond memory."""

import tempfile
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import zarr
from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score

from benchmarks.harness import SHARED_DATA, compare, limited_cluster, note, race, seconds
from evdist import DensityClustering
from evdist.density import merge_tree


def blobs(n_rows):
    """Fifteen unit normal blobs, near the points of a lattice 8 apart."""
    random = np.random.default_rng(0)
    centres = 8 * np.array(list(np.ndindex(5, 3))) + random.uniform(-1, 1, (15, 2))
    truth = random.integers(15, size=n_rows)
    return centres[truth] + random.normal(size=(n_rows, 2)), truth


def bench_blobs():
    """A default fit with labels on a million points in 15 blobs, beside fast_hdbscan."""
    import fast_hdbscan

    X, truth = blobs(10**6)
    ours, theirs = DensityClustering(), fast_hdbscan.HDBSCAN(min_samples=10, min_cluster_size=1000)
    theirs.fit(X[:20_000])  # compiles
    [our_time] = race(lambda: ours.fit(X))
    [their_time] = race(lambda: theirs.fit(X), rounds=2, warm_up=False)
    compare("fit with labels", our_time, "fast_hdbscan", their_time, at_most=1 / 40)
    for name, labels in (("evdist", ours.labels_), ("fast_hdbscan", theirs.labels_)):
        note(name, f"{labels.max() + 1} clusters, ARI {adjusted_rand_score(truth, labels):.3f}")


def bench_shapes():
    """The mean ARI on 32 sets of shapes, beside scikit-learn's HDBSCAN."""
    shapes = np.load(SHARED_DATA / "shapes.npz")
    names = [key.removesuffix(".X") for key in shapes if key.endswith(".X")]

    def score(model, name):
        labels = model.fit_predict(shapes[f"{name}.X"])
        truths = shapes[f"{name}.labels"]
        return max(adjusted_rand_score(own[own > 0], labels[own > 0]) for own in truths)

    peers = [HDBSCAN(min_cluster_size=size, copy=True) for size in (5, 15, 30)]
    for model in [DensityClustering(), DensityClustering(adaptive=False), *peers]:
        scores = np.array([score(model, name) for name in names])
        halves = (
            f"first, third and so on {scores[::2].mean():.3f}, others {scores[1::2].mean():.3f}"
        )
        note(repr(model), f"{scores.mean():.3f}; {halves}")


def bench_maps():
    """Default fits on 1.9 million stars and 235,000 towns."""
    for name, columns in (("stars", ["ra", "dec"]), ("cities", ["longitude", "latitude"])):
        X, model = pd.read_parquet(SHARED_DATA / f"{name}.parquet")[columns], DensityClustering()
        [time] = race(partial(model.fit, X), rounds=2)
        note(name, f"{time:8.3f} s, {model.n_clusters_} clusters, σ = {model.bandwidth_.round(2)}")


def waves(share, block_info=None):
    """A chunk of a smooth field with hundreds of peaks, which is 0 beyond a share of one axis."""
    x, y, z = (np.arange(*ends, dtype=np.float32) for ends in block_info[None]["array-location"])
    x, y = x[:, None, None], y[:, None]
    field = 3.5 + np.sin(x / 19 + np.sin(y / 71)) + np.sin(y / 23 + z / 90) + np.sin(z / 17)
    return field * (x < share * block_info[None]["shape"][0])


def bench_grid():
    """merge_tree and its labels on a 1024³ float32 zarr grid, on two workers of 1 GiB."""
    with limited_cluster("1GiB"):
        for side, share in ((256, 1), (1024, 0.25), (1024, 1)):  # the first compiles
            with tempfile.TemporaryDirectory() as folder:
                chunks = ((128,) * (side // 128),) * 3
                field = da.map_blocks(waves, share, chunks=chunks, meta=np.empty((0,) * 3, "f4"))
                field.to_zarr(f"{folder}/grid.zarr", compressors=None)
                _label_grid(
                    f"{folder}/grid.zarr", f"{side}³, {share:.0%} occupied", side**3 * share
                )


def _label_grid(path, what, n_cells):
    trees, counts = [], []
    building = seconds(lambda: trees.append(merge_tree(zarr.open_array(path))))
    labelling = seconds(lambda: counts.append(trees[0].components(5.5).max().compute()))
    rate = 1e9 * (building + labelling) / n_cells
    times = f"tree {building:.1f} s, labels {labelling:.1f} s, {rate:.0f} ns an occupied cell"
    note(what, f"{times}, {counts[0]} components")
