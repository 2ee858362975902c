"""``update``: what it finds, what it leaves alone, and what it costs."""

import copy
import time
import warnings

import numpy as np
import pandas as pd

import evdist
from benchmarks.real_sets import embedded, labelled


def models(n_classes: int, n_rows: int) -> dict[str, object]:
    graph = {"metric": "cosine", "random_state": 0}
    return {
        "GraphClustering": evdist.GraphClustering(**graph),
        "on half its rows": evdist.GraphClustering(sample_size=n_rows // 2, **graph),
        "ECM": evdist.ECM(n_classes, random_state=0),
    }


def bench_new_classes(n_draws: int = 5) -> None:
    """Fit on two thirds of all but four classes, and update by the rest, with and without those."""
    rows = []
    for name in ("banking", "news", "clinc"):
        X, y = labelled(name)
        for seed in range(n_draws):
            draws = np.random.default_rng(seed)
            held = np.isin(y, draws.choice(y.max() + 1, 4, replace=False))
            batch = held | (draws.random(len(y)) < 1 / 3)
            for method, model in models(y.max() - 3, (~batch).sum()).items():
                before = model.fit(X[~batch]).labels_
                alike = [batch & ~held & (draws.random(len(y)) < p) for p in (1, 0.75, 0.5, 0.25)]
                added = [len(copy.copy(model).update(X[own]).new_clusters_) > 0 for own in alike]
                new = np.isin(model.update(X[batch]).labels_, model.new_clusters_)
                found = {"clusters": len(model.new_clusters_), "found": new[held[batch]].mean()}
                found["precision"] = held[batch][new].mean() if new.any() else np.nan
                found["kept"] = np.mean(model.predict(X[~batch]) == before)
                rows.append({"method": method, "set": name, **found, "false": np.mean(added)})
    print(pd.DataFrame(rows).groupby(["method", "set"]).mean().round(3))


def bench_reddit() -> None:
    """A fit on nine tenths of reddit against an update by the rest; and the share of outliers."""
    X, noise = embedded("reddit"), np.random.default_rng(0).standard_normal((2000, 384), "f4")
    noise /= np.linalg.norm(noise, axis=1, keepdims=True)
    old, batch = np.split(X, [len(X) * 9 // 10])
    graph = evdist.GraphClustering(metric="cosine", random_state=0)
    for model in (graph, *(evdist.ECM(c, random_state=0) for c in (250, 1024, 4096))):
        with warnings.catch_warnings(action="ignore"):
            copy.copy(model).fit(old[:30_000]).update(batch)  # compiles
        start = time.perf_counter()
        model.fit(old)
        fit = time.perf_counter() - start
        shares = [
            (model.predict_mass(own).to_frame()["status"] == "outlier").mean()
            for own in (noise, batch)
        ]
        start = time.perf_counter()
        model.update(batch)
        update = time.perf_counter() - start
        print(
            f"{model}: fit {fit:.2f} s, update {update:.2f} s ({update / fit:.2f}×), "
            f"{len(model.new_clusters_)} new; outliers: {shares[0]:.1%} of the noise, "
            f"{shares[1]:.2%} of the batch"
        )
