"""NeighborMap against umap-learn, which must be installed for the cases that name it."""

import json
import time
import warnings
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
from scipy.spatial import cKDTree
from scipy.stats import mode

from benchmarks import real_sets
from benchmarks.bench_sampling import CHUNK, RARE, _chunk
from benchmarks.harness import SHARED_DATA, compare, limited_cluster, note, print_means, seconds
from evdist import ECM, NeighborMap, plot

SCORED, TRUE_NEIGHBORS, MAP_NEIGHBORS, VOTERS, TRIPLETS = 2000, 15, 100, 10, 100_000
# umap-learn's scores on the smaller sets take minutes, and are kept here between runs.
UMAP_SCORES = real_sets.EMBEDDINGS / "umap_scores.json"


class Scorer:
    """Scores maps of X by up to 2,000 of its labelled objects, and by random triplets."""

    def __init__(self, X, classes):
        draws, X = np.random.default_rng(0), np.asarray(X, np.float32)
        self.classes = classes
        self.rows = draws.permutation(np.flatnonzero(classes >= 0))[:SCORED]
        norms, nearest = np.einsum("ij,ij->i", X, X), []
        for rows in np.array_split(self.rows, 20):
            costs = norms - 2 * X[rows] @ X.T
            costs[np.arange(len(rows)), rows] = np.inf
            nearest.append(costs.argpartition(TRUE_NEIGHBORS)[:, :TRUE_NEIGHBORS].copy())
        self.nearest = np.concatenate(nearest)
        self.triplets = draws.integers(len(X), size=(3, TRIPLETS))
        self.order = self._second_is_nearer(X)

    def __call__(self, coordinates):
        found = cKDTree(coordinates).query(coordinates[self.rows], MAP_NEIGHBORS + 1)[1]
        itself_last = np.argsort(found == self.rows[:, None], axis=1, kind="stable")
        found = np.take_along_axis(found, itself_last, axis=1)[:, :-1]
        return {
            "neighbours": (self.nearest[:, :, None] == found[:, None]).any(axis=2).mean(),
            "vote": vote(self.classes[found[:, :VOTERS]], self.classes[self.rows]),
            "triplets": np.mean(self._second_is_nearer(coordinates) == self.order),
        }

    def _second_is_nearer(self, X):
        first, *others = self.triplets
        second, third = (np.linalg.norm(X[first] - X[own], axis=1) for own in others)
        return second < third


def vote(voters, classes):
    return np.mean(mode(voters, axis=1).mode == classes)


def whole(name):
    """All the rows of fashion or of reddit, and their classes."""
    if name == "fashion":
        table = pd.read_parquet(SHARED_DATA / "fashion_pca50.parquet")
        return np.ascontiguousarray(table.drop(columns="label")), table["label"].to_numpy()
    forums = pd.read_parquet(SHARED_DATA / "reddit_text.parquet", columns=["label"])["label"]
    return real_sets.embedded("reddit"), pd.factorize(forums)[0]


def ours(X):
    return NeighborMap(random_state=0, verbose=False).fit_transform(X)


def theirs(X):
    """With no seed, since a seed keeps umap-learn to one thread."""
    from umap import UMAP

    with warnings.catch_warnings(action="ignore"):
        return UMAP().fit_transform(X)


def _shown(scores):
    return ", ".join(f"{name} {value:.3f}" for name, value in scores.items())


def _race(name, at_most):
    X, classes = whole(name)
    score, times = Scorer(X, classes), []
    for method, make in {"NeighborMap": ours, "umap-learn": theirs}.items():
        make(X[:17_000] if make is ours else X[:5000])  # enough rows to compile the same kernels
        start = time.perf_counter()
        coordinates = make(X)
        times.append(time.perf_counter() - start)
        note(method, _shown(score(coordinates)))
    compare(f"{len(X):,} rows, with the search", times[0], "umap-learn", times[1], at_most)


def bench_fashion() -> None:
    """The three scores and the time on all of fashion, beside umap-learn's."""
    _race("fashion", 0.1)


def bench_reddit() -> None:
    """The same on all of reddit."""
    _race("reddit", 0.15)


def bench_small() -> None:
    """The three scores on the real sets of up to 24,000 rows, beside umap-learn's."""
    known = json.loads(UMAP_SCORES.read_text()) if UMAP_SCORES.exists() else {}
    rows = []
    for name in real_sets.present(real_sets.ALL_NAMES):
        X, classes = real_sets.labelled(name)
        score = Scorer(X, classes)
        if name not in known:
            known[name] = score(theirs(X))
            UMAP_SCORES.write_text(json.dumps(known))
        peer = {f"umap {key}": value for key, value in known[name].items()}
        rows.append({"set": name, **score(ours(X)), **peer})
    print_means(rows)


def bench_transform() -> None:
    """The vote's accuracy for a fifth of the rows: laid out with the rest, or placed later."""
    rows = []
    for name in real_sets.present(real_sets.ALL_NAMES):
        X, classes = real_sets.labelled(name)
        new = np.random.default_rng(0).random(len(X)) < 0.2
        together, model = ours(X), NeighborMap(random_state=0, verbose=False).fit(X[~new])
        maps = {
            "laid out": (together[~new], together[new]),
            "placed": (model.embedding_, model.transform(X[new])),
        }
        labelled, row = classes[new] >= 0, {"set": name}
        for how, (old, added) in maps.items():
            voters = classes[~new][cKDTree(old).query(added[labelled], VOTERS)[1]]
            row[how] = vote(voters, classes[new][labelled])
        rows.append(row | {"loss": row["laid out"] - row["placed"]})
    print_means(rows)


def map_generated_rows(n_rows):
    chunks = (CHUNK,) * (n_rows // CHUNK), (128,)
    draw = partial(_chunk, n_rows // CHUNK)
    X = da.map_blocks(draw, chunks=chunks, meta=np.empty((0, 0), np.float32))
    with limited_cluster("2GiB"):
        model = NeighborMap(random_state=0, verbose=False)
        note("the map of a sample", f"{seconds(partial(model.fit, X)):8.0f} s")
        coordinates = model.embedding_.persist()
        placing = seconds(coordinates.sum().compute)
        note(f"placing {n_rows:,} rows", f"{placing:8.0f} s")
        last = coordinates[-CHUNK:].compute()
        partition = ECM(20, random_state=0, verbose=False).fit(coordinates).partition_
        note("drawing them", f"{seconds(partial(plot.map, partition, coordinates)):8.0f} s")
    nearest = cKDTree(last).query(last[-RARE:], VOTERS)[1]
    note(
        f"the separate {RARE}",
        f"{np.mean(nearest >= CHUNK - RARE):.0%} of their nearest are theirs",
    )


def bench_ten_million() -> None:
    """10^7 × 128 generated rows, with a separate cluster of 500, on two workers of 2 GiB."""
    map_generated_rows(10**7)
