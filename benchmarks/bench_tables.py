"""Data as it comes: mixed tables, holes, sparse text, cubes and places."""

import tracemalloc
import warnings
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
from dask.utils import format_bytes
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from benchmarks import real_sets
from benchmarks.harness import (
    SHARED_DATA,
    compare,
    limited_cluster,
    note,
    print_means,
    race,
    seconds,
    traffic,
)
from evdist import ECM, DensityClustering, GraphClustering, TableEncoder, describe

SEEDS = range(5)
# Those of the StackOverflow questions, as Xu et al. (2015) list them.
TAGS = (
    *("ajax", "apache", "bash", "cocoa", "drupal", "excel", "haskell", "hibernate", "linq"),
    *("magento", "matlab", "oracle", "osx", "qt", "scala", "sharepoint", "spring", "svn"),
    *("visual studio", "wordpress"),
)


def _ecm(X, c, seed=0, **options):
    with warnings.catch_warnings(action="ignore"):
        return ECM(c, random_state=seed, verbose=False, **options).fit(X)


def bench_mixed() -> None:
    """The ARI of TableEncoder with ECM, and of k-means on one-hot, scaled columns; five seeds."""
    rows = []
    for name in ("heart", "housevotes", "splice"):
        table = pd.read_parquet(SHARED_DATA / f"{name}.parquet")
        y = table.pop("label")
        encoded, by_hand = TableEncoder().fit_transform(table), scale(pd.get_dummies(table))
        for seed in SEEDS:
            fits = {"ECM": _ecm(encoded, y.nunique(), seed)}
            fits["KMeans"] = KMeans(y.nunique(), random_state=seed).fit(by_hand)
            rows.append(
                {"set": name} | {k: adjusted_rand_score(y, m.labels_) for k, m in fits.items()}
            )
    print_means(rows)


def bench_holes() -> None:
    """The digits with 30% of their values removed; the penguins; and the cost with no hole."""
    X, y = real_sets.labelled("digits")
    penguins, rows = pd.read_csv(SHARED_DATA / "penguins_raw.csv"), []
    measures = TableEncoder(missing="keep").fit_transform(penguins.filter(regex=r"\((mm|g)\)"))
    for seed in SEEDS:
        holes = np.where(np.random.default_rng(seed).random(X.shape) < 0.3, np.nan, X)
        fits = {"full": _ecm(X, 10, seed), "holes": _ecm(holes, 10, seed, missing="ignore")}
        row = {f"sure, {k}": m.partition_.summary()["sure"].sum() / len(X) for k, m in fits.items()}
        fits["means"] = KMeans(10, random_state=seed).fit(SimpleImputer().fit_transform(holes))
        row |= {k: adjusted_rand_score(y, m.labels_) for k, m in fits.items()}
        labels = _ecm(measures, 3, seed, missing="ignore").labels_
        rows.append(
            {"set": "ARI", **row, "penguins": adjusted_rand_score(penguins["Species"], labels)}
        )
    print_means(rows)
    for name in ("digits", "fashion", "banking"):
        X, y = real_sets.labelled(name)
        fits = (partial(_ecm, X, y.max() + 1, missing=how) for how in ("ignore", "raise"))
        ignoring, raising = race(*fits, rounds=7)
        compare(f"{name} with no hole", ignoring, "'raise'", raising, at_most=1.1)


def _documents(n_topics, chunk):
    """Half of a row's 50 words are its topic's, and the others any of 10^5."""
    draws, n_rows = np.random.default_rng(int(chunk[0])), 50_000
    words = draws.integers(10**5, size=(n_rows, 50))
    words[:, :25] = words[:, :25] % 200 + 200 * (np.arange(n_rows)[:, None] % n_topics)
    parts = np.ones(words.size, np.float32), words.ravel(), np.arange(n_rows + 1) * 50
    return scipy.sparse.csr_array(parts, (n_rows, 10**5))


def bench_sparse() -> None:
    """Banking's text as TF-IDF against KMeans, and 10^6 × 10^5 on two workers of 2 GiB."""
    text, y = (
        pd.read_parquet(SHARED_DATA / "banking_text.parquet")["text"],
        real_sets.labelled("banking")[1],
    )
    X = TfidfVectorizer().fit_transform(text)
    fits = partial(_ecm, X, 77, metric="cosine"), partial(KMeans(77, random_state=0).fit, X)
    ours, theirs = race(*fits)
    compare(f"TF-IDF, {X.shape[1]:,} words", ours, "KMeans", theirs, at_most=3)
    seeded = [
        (_ecm(X, 77, s, metric="cosine"), KMeans(77, random_state=s).fit(X)) for s in range(5)
    ]
    scores = [[adjusted_rand_score(y, model.labels_) for model in pair] for pair in seeded]
    note("ARI, by five seeds", "{:.3f}, KMeans {:.3f}".format(*np.mean(scores, axis=0)))

    layout = {
        "chunks": (50_000, 10**5),
        "new_axis": 1,
        "meta": scipy.sparse.csr_array((0, 0), dtype="f4"),
    }
    X = da.arange(20, chunks=1).map_blocks(partial(_documents, 20), **layout)
    with limited_cluster("2GiB"):
        found = []
        taken = seconds(lambda: found.append(_ecm(X, 20, metric="cosine").labels_.compute()))
        score = adjusted_rand_score(np.arange(10**6) % 50_000 % 20, found[0])
        note("10^6 × 10^5, 20 topics", f"{taken:.1f} s, ARI {score:.3f}")


def bench_names() -> None:
    """StackOverflow's tags among the first three keywords, and the time to name reddit's topics."""
    texts = pd.read_parquet(SHARED_DATA / "stackoverflow_text.parquet", columns=["text"])
    for seed in SEEDS:
        model = GraphClustering(metric="cosine", random_state=seed, verbose=False)
        partition = model.fit(real_sets.embedded("stackoverflow")).partition_
        first = describe(partition, texts).keywords.groupby("cluster").head(3)["keyword"]
        missed = sorted(set(TAGS) - set(first))
        note(f"stackoverflow, seed {seed}", f"{len(TAGS) - len(missed)} tags; missed {missed}")

    texts = pd.read_parquet(SHARED_DATA / "reddit_text.parquet", columns=["text"])
    fitting = seconds(partial(model.fit, real_sets.embedded("reddit")))
    naming = seconds(partial(describe, model.partition_, texts))
    compare(f"naming reddit's {model.n_clusters_} clusters", naming, "the fit", fitting, at_most=1)


def bench_cube() -> None:
    """A lazy 6 × 4,000 × 4,000 cube with a masked border, to a lazy image, on two workers."""
    import xarray

    noise = da.random.default_rng(0).standard_normal(
        (6, 4000, 4000), dtype=np.float32, chunks=(6, 1000, 1000)
    )
    cube = xarray.DataArray(noise, {"y": range(4000), "x": range(4000)}, ["band", "y", "x"])
    inside = (abs(cube.x - 2000) < 1900).chunk(1000) & (abs(cube.y - 2000) < 1900).chunk(1000)
    cube = (cube + (cube.x // 1000 * 8).astype(np.float32)).where(inside)
    with limited_cluster("2GiB") as client:
        tracemalloc.start()
        images = []
        taken = seconds(lambda: images.append(_ecm(cube, 4).labels_))
        border = float((images[0] == -1).mean())
        note(
            f"{images[0].dims}, {type(images[0].data).__name__}",
            f"{taken:.1f} s, {border:.2%} are −1",
        )
        peak = format_bytes(tracemalloc.get_traced_memory()[1])
        note("the client", f"got {format_bytes(traffic(client)[1])}, and held at most {peak}")
        tracemalloc.stop()


def bench_places() -> None:
    """The cities on the sphere, and turned by 180°."""
    cities = pd.read_parquet(SHARED_DATA / "cities.parquet").iloc[:, :2].to_numpy(float)
    turned = np.column_stack([cities[:, 0], cities[:, 1] % 360 - 180])
    for bandwidth in ("auto", 100):
        one, other = (DensityClustering(metric="haversine", bandwidth=bandwidth) for _ in range(2))
        taken = min(seconds(partial(one.fit, cities)), seconds(partial(other.fit, turned)))
        found = (
            f"{one.n_clusters_} clusters, ARI {adjusted_rand_score(one.labels_, other.labels_):.4f}"
        )
        note(f"bandwidth {bandwidth}: {one.bandwidth_[0]:.0f} km", f"{taken:.1f} s, {found}")
