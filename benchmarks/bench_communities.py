"""GraphClustering against Leiden, EVoC, UMAP with HDBSCAN and k-means, and at scale."""

import time
import warnings
from functools import partial
from itertools import product
from unittest.mock import patch

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

from benchmarks import real_sets
from benchmarks.bench_neighbors import blobs, on_cluster, sheet
from benchmarks.harness import SHARED_DATA, compare, limited_cluster, note, print_means, race
from evdist import GraphClustering
from evdist.communities import resolution as choice
from evdist.graph.undirected import closeness
from evdist.metrics import stability
from evdist.neighbors import neighbor_graph

SEEDS = range(3)
HALVES = {
    "first half": ["wine", "segment", "penbased", "banking"],
    "second half": ["digits", "satimage", "letter", "fashion"],
}


def _fit(X, seed=0, **options):
    with warnings.catch_warnings(action="ignore"):
        return GraphClustering(random_state=seed, verbose=False, **options).fit(X)


def _score(classes, model):
    return adjusted_rand_score(classes[classes >= 0], model.labels_[classes >= 0])


def _without_noise(X, labels):
    """Noise takes the label of its nearest clustered object."""
    if (noise := labels < 0).all() or not noise.any():
        return labels
    nearest = KNeighborsClassifier(1).fit(X[~noise], labels[~noise])
    return np.where(noise, nearest.predict(X), labels)


def _leidenalg(weights, resolution, seed):
    import igraph
    import leidenalg

    edges = scipy.sparse.triu(weights).tocoo()
    graph = igraph.Graph(weights.shape[0], np.column_stack(edges.coords).tolist())
    kind, options = leidenalg.RBConfigurationVertexPartition, {"resolution_parameter": resolution}
    found = leidenalg.find_partition(graph, kind, weights=edges.data.tolist(), seed=seed, **options)
    return np.array(found.membership)


def bench_real() -> None:
    """The ARI on the 19 real sets, by three seeds: by default, and given the number of classes."""
    rows = []
    for name in real_sets.present(real_sets.ALL_NAMES):
        X, y = real_sets.labelled(name)
        models = [_fit(X, seed, n_refits=0) for seed in SEEDS]
        counts = [model.n_clusters_ for model in models]
        score = partial(_score, y)
        for seed, model in enumerate(models):
            suggested = model.levels_["n_clusters"][model.levels_["suggested"]]
            row = {"set": name, "clusters": model.n_clusters_, "ARI": score(model)}
            row["suggested"] = max(score(model.cut(count)) for count in suggested)
            row["given"] = score(_fit(X, seed, n_clusters=y.max() + 1, n_refits=0))
            row["cut"] = score(model.cut(y.max() + 1))
            row["seeds agree"] = adjusted_rand_score(model.labels_, models[seed - 1].labels_)
            rows.append(row | {"most over fewest": max(counts) / min(counts)})
    print_means(rows, {"first eight": list(real_sets.NAMES)})


def bench_sure() -> None:
    """The statuses on the 19 real sets by three seeds, and the sure objects that refits move."""
    rows = []
    for name in real_sets.present(real_sets.ALL_NAMES):
        X, y = real_sets.labelled(name)
        for seed in SEEDS:
            row = real_sets.judged(model := GraphClustering(random_state=seed, verbose=False), X, y)
            moved = stability(model, X, n_refits=3, random_state=seed).moved
            rows.append({"set": name, **row, "moved": moved})
    print_means(rows, {"first eight": list(real_sets.NAMES)})


def bench_robust() -> None:
    """The chosen level's share of the best one's ARI, by K; and the clusters found, by recall."""
    rows = []
    for name in real_sets.present(real_sets.ALL_NAMES):
        (X, y), row = real_sets.labelled(name), {"set": name}
        for count in (8, 15, 30):
            model = _fit(X, n_neighbors=count, n_refits=0)
            best = max(_score(y, model.cut(level)) for level in model.levels_["n_clusters"])
            row[f"K = {count}"] = _score(y, model) / best
        graphs = (
            neighbor_graph(X, recall=own, cell_size=128, random_state=0) for own in (0.9, 0.98)
        )
        counts = [_fit(graph, n_refits=0).n_clusters_ for graph in graphs]
        rows.append(row | {"most over fewest": max(counts) / min(counts)})
    print_means(rows, {})


def bench_recall() -> None:
    """The clusters in many rows of reddit, from graphs of two recalls; means of three seeds."""
    for n_rows, recall in product((60_000, 200_000), (0.9, 0.98)):
        X = real_sets.embedded("reddit")[:n_rows]
        graphs = (neighbor_graph(X, recall=recall, random_state=seed) for seed in SEEDS)
        counts = [_fit(graph, n_refits=0).n_clusters_ for graph in graphs]
        note(f"{n_rows:,} rows, recall={recall}", f"{np.mean(counts):.0f}")


def bench_left_out() -> None:
    """The mean ARI if each set gets the constants of the choice that do best on the 18 others."""
    grid = list(product((5, 7, 10), (4, 8, 16), (1, 2)))
    names = real_sets.present(real_sets.ALL_NAMES)
    scores = np.empty((len(names), len(grid)))
    for row, name in zip(scores, names, strict=True):
        X, y = real_sets.labelled(name)
        for at, (steps, power, octaves) in enumerate(grid):
            with patch.multiple(choice, WALK_STEPS=steps, CONFIDENCE=power, COARSER=octaves):
                row[at] = _score(y, _fit(X, n_refits=0))
    held_out = scores[range(len(names)), (scores.sum(axis=0) - scores).argmax(axis=1)]
    note("each set left out", f"{held_out.mean():.3f}")
    for at, mean in sorted(enumerate(scores.mean(axis=0)), key=lambda own: -own[1]):
        note("steps {}, power {}, octaves {}".format(*grid[at]), f"{mean:.3f}")


def bench_peers() -> None:
    """The ARI of the peers on the real sets; three seeds."""
    import evoc
    import umap

    rows = []
    for name in real_sets.present():
        X, y = real_sets.labelled(name)
        for seed in SEEDS:
            with warnings.catch_warnings(action="ignore"):
                mapped = umap.UMAP(n_components=5, min_dist=0, random_state=seed).fit(X)
                least = max(10, len(X) // 500)
                found = {
                    "EVoC": evoc.EVoC(random_state=seed).fit_predict(X.astype(np.float32)),
                    "Leiden at 1": _leidenalg(mapped.graph_, 1, seed),
                    "UMAP, HDBSCAN": HDBSCAN(least).fit_predict(mapped.embedding_),
                    "k-means, given": KMeans(y.max() + 1, random_state=seed).fit_predict(X),
                }
            scores = {k: adjusted_rand_score(y, _without_noise(X, v)) for k, v in found.items()}
            rows.append({"set": name, **scores})
    print_means(rows, HALVES)


def bench_strays() -> None:
    """Five of banking's intents cut to three queries each, in ten draws; and random vectors."""
    X, y = real_sets.labelled("banking")
    areas = []
    for seed in range(10):
        draws = np.random.default_rng(seed)
        kept = ~(rare := np.isin(y, intents := draws.choice(77, 5, replace=False)))
        for intent in intents:
            kept[draws.choice(np.flatnonzero(y == intent), 3, replace=False)] = True
        empty = _fit(X[kept], seed, metric="cosine").partition_.mass_of([])
        distances = neighbor_graph(X[kept], 15, cell_size=512, random_state=seed).distances
        areas.append([roc_auc_score(rare[kept], own) for own in (empty, distances.mean(axis=1))])
    note("area under the curve", "{:.3f}; the mean distance {:.3f}".format(*np.mean(areas, axis=0)))
    for count in (100, 600, 2000):
        noise = np.random.default_rng(0).normal(size=(count, X.shape[1])).astype(np.float32)
        noise /= np.linalg.norm(noise, axis=1, keepdims=True)
        outliers = _fit(np.vstack([X, noise]), metric="cosine").partition_.outliers()
        shares = outliers[len(X) :].mean(), outliers[: len(X)].mean()
        note(
            f"{count} random unit vectors",
            "{:.1%} are outliers, and {:.2%} of the rest".format(*shares),
        )


def bench_modularity() -> None:
    """At resolutions of 0.3, 1 and 8, over that of leidenalg on the same weights."""
    for name in real_sets.present():
        graph = neighbor_graph(np.unique(real_sets.labelled(name)[0], axis=0), 15, random_state=0)
        starts = np.arange(len(graph) + 1) * 15
        listed = (
            (closeness(graph.distances) ** 2).clip(1e-3).ravel().astype(float),
            graph.indices.ravel(),
            starts,
        )
        weights = scipy.sparse.csr_array(listed, (len(graph),) * 2)
        weights, ratios = (weights + weights.T).power(2).tocoo(), []
        for resolution in (0.3, 1, 8):
            ours = _fit(graph, resolution=resolution).labels_ + 1
            ours, theirs = (
                _modularity(weights, own, resolution)
                for own in (ours, _leidenalg(weights, resolution, 0))
            )
            ratios.append(f"{ours / theirs:.4f}")
        note(name, ", ".join(ratios))


def _modularity(weights, labels, resolution):
    one, other = (labels[end] for end in weights.coords)
    shares = np.bincount(one, weights.data) / weights.sum()
    return weights.data[one == other].sum() / weights.sum() - resolution * shares @ shares


def bench_speed() -> None:
    """The whole fit against EVoC's, on banking, clinc, and all of fashion and reddit."""
    import evoc

    fashion = pd.read_parquet(SHARED_DATA / "fashion_pca50.parquet").drop(columns="label")
    sets = {"banking": real_sets.labelled("banking")[0], "fashion": fashion.to_numpy().copy()}
    for name, X in (
        sets | {name: real_sets.embedded(name) for name in ("clinc", "reddit")}
    ).items():
        few = len(X) < 10**5
        jobs = partial(_fit, X), partial(evoc.EVoC().fit, X)
        ours, theirs = race(*jobs, rounds=3 if few else 1, warm_up=few)
        compare(name, ours, "EVoC", theirs, at_most=0.35)


def _timed(X):
    start = time.perf_counter()
    model = _fit(X)
    summary = model.partition_.summary()
    return time.perf_counter() - start, model, summary


def bench_growth() -> None:
    """10^5 and 10^6 objects of 32 columns, to their summary, on two workers of 2 GiB."""
    for make in (blobs, sheet):
        with limited_cluster("2GiB"):
            small = min(_timed(on_cluster(make, 10**5))[0] for _ in range(2))
            large, model, _ = _timed(on_cluster(make, 10**6))
        compare(f"{make.__name__}, {model.n_clusters_} found", large, "10^5", small, at_most=13)


def _wide_blobs(n_clusters, chunk):
    centers = np.random.default_rng(0).uniform(-10, 10, (n_clusters, 64)).astype(np.float32)
    noise = np.random.default_rng([1, int(chunk[0])]).standard_normal((50_000, 64), np.float32)
    return noise + centers[np.arange(len(noise)) % n_clusters]


def bench_ten_million() -> None:
    """10^7 × 64 in 5,000 blobs, made block by block, on two workers of 2 GiB."""
    layout = {"chunks": (50_000, 64), "new_axis": 1, "meta": np.empty((0, 0), np.float32)}
    X = da.arange(200, chunks=1).map_blocks(partial(_wide_blobs, 5000), **layout)
    with limited_cluster("2GiB"):
        taken, model, _ = _timed(X)
        score = adjusted_rand_score(np.arange(50_000) % 5000, model.labels_[:50_000].compute())
        note("10^7 × 64", f"{taken:.0f} s, {model.n_clusters_:,} clusters, ARI {score:.4f}")
