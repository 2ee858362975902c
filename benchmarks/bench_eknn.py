"""EKNNClassifier against voting, and EKNNClus against fast_hdbscan."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier

from benchmarks import real_sets
from benchmarks.harness import SHARED_DATA, compare, note, print_means, race, seconds
from evdist import EKNNClassifier, EKNNClus


def around_s2(n_rows):
    """Points drawn around the 15 centres of s2, and their centres' numbers."""
    labels = np.load(SHARED_DATA / "shapes.npz")["sipu_s2.labels"][0]
    centers = pd.read_csv(SHARED_DATA / "s2.csv").groupby(labels).mean().to_numpy()
    generator = np.random.default_rng(0)
    truth = generator.integers(len(centers), size=n_rows)
    return generator.normal(centers[truth], 0.15), truth


def bench_fashion():
    """Classify 10,000 images from 60,000, as 50 components, with K = 10."""
    frame = pd.read_parquet(SHARED_DATA / "fashion_pca50.parquet")
    X, y = frame.drop(columns="label").to_numpy(), frame["label"].to_numpy()
    train, test = (X[:60_000], y[:60_000]), (X[60_000:], y[60_000:])
    ours, voting = EKNNClassifier(random_state=0, verbose=False), KNeighborsClassifier(10)
    voting.fit(*train)
    fit, predict, votes = race(
        partial(ours.fit, *train), partial(ours.predict, test[0]), partial(voting.predict, test[0])
    )
    note("fit, learning gamma", f"{fit:8.3f} s")
    compare("predict", predict, "KNeighborsClassifier", votes)
    note("accuracy", f"{ours.score(*test):.4f}; exact voting {voting.score(*test):.4f}")


def bench_real():
    """Default fits of EKNNClus on the real sets, over three seeds."""
    rows = []
    for name, seed in product(real_sets.NAMES, range(3)):
        scores = real_sets.judged(EKNNClus(random_state=seed), *real_sets.labelled(name))
        rows.append({"set": name, **scores})
    print_means(rows)


def bench_clusters():
    """Find the 15 clusters of 10^6 points in the plane, shuffled and sorted by cluster."""
    from fast_hdbscan import HDBSCAN

    X, truth = around_s2(10**6)
    ours = EKNNClus(random_state=0, verbose=False)
    peer = HDBSCAN(min_samples=10, min_cluster_size=5000)
    ours.fit(X[:20_000]), peer.fit(X[:20_000])
    theirs = seconds(partial(peer.fit, X))
    score = adjusted_rand_score(truth, peer.labels_)
    note("fast_hdbscan", f"{peer.labels_.max() + 1} clusters, ARI {score:.3f}")
    for name, order in {"shuffled": slice(None), "sorted": np.argsort(truth)}.items():
        compare(name, seconds(partial(ours.fit, X[order])), "fast_hdbscan", theirs, at_most=1)
        score = adjusted_rand_score(truth[order], ours.labels_)
        note(name, f"{ours.n_clusters_} clusters, ARI {score:.3f}")
