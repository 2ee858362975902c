"""Write the sample of a new format: ``python -m tests.storage.make_sample``.

The sample of a released format is never written again, since it shows that old stores still open.
With a name from ``ADDITIONS``, this writes the sample of what came after the format did.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import evdist
from evdist.compat import FORMAT


def answer(stored, X):
    """What a stored object says, as one array."""
    if isinstance(stored, evdist.Masses):
        return stored.plausibility()
    if getattr(stored, "promise", None) == "accepted":
        new = np.vstack([X, X + 3, 9 * X])
        return np.where(stored.predict_accepted(new), stored.predict(new), -1)
    if isinstance(stored, evdist.GraphClustering) and stored.n_features_in_ == 8:
        return stored.predict_mass(correlated(X)).mass
    if isinstance(stored, evdist.NeighborMap | evdist.HintMetric):
        return stored.transform(X)
    if isinstance(stored, evdist.density.MergeTree):
        return stored.components(0.01)
    if isinstance(stored, evdist.density.ClusterRules):
        return stored.predict(X)
    if isinstance(stored, evdist.neighbors.NeighborIndex):
        return stored.query(X).distances
    if isinstance(stored, evdist.neighbors.NeighborGraph):
        return stored.distances
    if isinstance(stored, evdist.ECM) and stored.metric == "precomputed":
        return stored.predict_mass(cdist(X, X)).mass
    if getattr(stored, "metric", None) == "precomputed":
        partners = np.arange(len(X) * 20).reshape(len(X), 20) % 60
        return stored.predict_mass(np.abs(X[:, :1] - partners / 10), partners=partners).mass
    if getattr(stored, "missing", None) == "ignore":
        X = np.where(np.eye(*X.shape), np.nan, X)
    if list(getattr(stored, "feature_names_in_", [])) == ["vector"]:
        return stored.predict_mass(pd.DataFrame({"vector": list(X)})).mass
    return stored.predict_mass(X if stored_width(stored) == 2 else wide(X)).mass


def stored_width(stored):
    return getattr(stored, "n_features_in_", 2)


def wide(X):
    return np.pad(X, [(0, 0), (0, 300)])


def checkpointed(X, y, folder):
    """Fit with checkpoints under a folder, or take up those that are there. Give the answers."""
    partners = (np.arange(60)[:, None] + np.arange(1, 21)) % 60
    pairs = {"X": np.abs(X[:, :1] - X[partners, 0]), "partners": partners}
    fits = {
        "ecm": (evdist.ECM(3), {"X": X, "sample_weight": 1 + y}),
        "evclus": (evdist.EVCLUS(3, n_init=1), {"X": X}),
        "evclus-pairs": (evdist.EVCLUS(3, metric="precomputed", n_init=1), pairs),
        "eknn": (evdist.EKNNClassifier(5), {"X": X, "y": y}),
        "eknnclus": (evdist.EKNNClus(n_init=1), {"X": X}),
        "enn": (evdist.ENNClassifier(3, n_init=1), {"X": X, "y": y}),
    }
    return {
        f"checkpoint-{name}": answer(
            model.fit(**given, checkpoint=f"{folder}/checkpoint-{name}"), X
        )
        for name, (model, given) in fits.items()
    }


def samples(X, y):
    table = pd.DataFrame(X, pd.Index(np.arange(60) * 2, name="id"), ["a", "b"])
    names, seed = np.array(["ash", "elm", "oak"])[y], {"random_state": 0}
    partners = (np.arange(60)[:, None] + np.arange(1, 21)) % 60
    distances = np.linalg.norm(X[:, None] - X[partners], axis=2)
    ecm = evdist.ECM(3, **seed).fit(table)
    density = evdist.DensityClustering(bandwidth=1.5, grid_shape=24).fit(da.from_array(X, 40))
    graph = evdist.neighbors.neighbor_graph(X, 5, **seed)
    soft = evdist.Masses.from_dict(
        [{name: 0.6, ("ash", "elm"): 0.4} for name in names], np.unique(names)
    )
    return {
        "ecm": ecm,
        "fcm": evdist.FCM(3, delta=5.0, **seed).fit(X),
        "density": density,
        "rules": evdist.density.ClusterRules(density).fit(X, y),
        "tree": density.tree_,
        "evclus": evdist.EVCLUS(3, n_partners=10, **seed).fit(X),
        "evclus-pairs": evdist.EVCLUS(3, metric="precomputed", **seed).fit(
            distances, partners=partners
        ),
        "eknn": evdist.EKNNClassifier(5, **seed).fit(X, names),
        "eknn-soft": evdist.EKNNClassifier(5, **seed).fit(X, soft),
        "eknnclus": evdist.EKNNClus(**seed).fit(X),
        "enn": evdist.ENNClassifier(3, **seed).fit(X, names),
        "standardized": evdist.Standardized(ecm, [1.0, 2.0], [2.0, 0.5]),
        "graph": graph,
        "index": graph.index,
        "masses": soft,
        "partition": ecm.partition_,
        "partition-entries": density.partition_,
    }


def graph_samples(X, y):
    repeated = evdist.GraphClustering(random_state=0).fit(np.vstack([X, X[:9]]))
    return {"graph": repeated, "graph-cut": repeated.cut(5)}


def graph_checkpointed(X, y, folder):
    model = evdist.GraphClustering(5).fit(X, checkpoint=f"{folder}/checkpoint-graph")
    return {"checkpoint-graph": answer(model, X)}


def table_samples(X, y):
    seed, holes = {"random_state": 0}, np.where(np.eye(60, 2, -3), np.nan, X)
    steps = evdist.TableEncoder(), StandardScaler(), PCA(2), evdist.ECM(3, **seed)
    mixed = pd.DataFrame({0: X[:, 0], 1: np.round(X[:, 1] / 9) + 0.0}).astype({1: "category"})
    widened = evdist.GraphClustering(**seed).fit(scipy.sparse.csr_array(wide(X)))
    return {
        "pipeline": evdist.make_pipeline(*steps).fit(mixed),
        "holes": evdist.ECM(3, missing="ignore", **seed).fit(holes),
        "sparse": widened,
        "sphere": evdist.DensityClustering(metric="haversine", bandwidth=200, grid_shape=24).fit(X),
    }


def label_samples(X, y):
    few, seed = np.where(np.arange(60) < 20, y, -1), {"random_state": 0}
    spreading = evdist.GraphClassifier(**seed).fit(X, few)
    partly = evdist.Masses.from_labels(np.where(few < 0, None, few))
    sets = evdist.Calibrated(evdist.ECM(3, **seed).fit(X), error=0.2, **seed).fit(X, y)
    return {
        "spreading": spreading,
        "eknn-unlabelled": evdist.EKNNClassifier(5, **seed).fit(X, partly),
        "calibrated": evdist.Calibrated(spreading, per_class=True, **seed).fit(X + 1, y),
        "calibrated-clusters": sets,
        "calibrated-masses": sets.predict_mass(X),
    }


def accepted_samples(X, y):
    options = {"error": 0.2, "promise": "accepted", "random_state": 0}
    clusters = evdist.ECM(3, random_state=0).fit(X)
    logistic = make_pipeline(StandardScaler(), LogisticRegression()).fit(X + 1, y)
    return {
        "accepted-clusters": evdist.Calibrated(clusters, **options).fit(X, y),
        "accepted-logistic": evdist.Calibrated(logistic, **options).fit(X, y),
    }


def default_samples(X, y):
    seed, partners = {"random_state": 0}, (np.arange(60)[:, None] + np.arange(1, 21)) % 60
    pairs = evdist.EVCLUS(3, metric="precomputed", **seed)
    return {
        "evclus": evdist.EVCLUS(3, **seed).fit(X),
        "evclus-pairs": pairs.fit(np.abs(X[:, :1] - X[partners, 0]), partners=partners),
        "eknnclus": evdist.EKNNClus(**seed).fit(X),
        "enn": evdist.ENNClassifier(**seed).fit(X, y),
        "density": evdist.DensityClustering(bandwidth=0.9, adaptive=True).fit(X),
    }


def default_checkpointed(X, y, folder):
    models = {"density": evdist.DensityClustering(), "eknnclus": evdist.EKNNClus()}
    return {
        f"checkpoint-{name}": answer(model.fit(X, checkpoint=f"{folder}/checkpoint-{name}"), X)
        for name, model in models.items()
    }


def mixture_samples(X, y):
    # Four clusters in three blobs leave some objects ambiguous.
    models = {
        f"mixture-{kind}": evdist.EvidentialMixture(
            4, covariance=kind, n_bootstrap=5, random_state=0
        ).fit(X)
        for kind in ("full", "tied", "diag", "spherical")
    }
    plain = evdist.EvidentialMixture(3, n_bootstrap=0, init=[[0, 0], [9, 0], [0, 9]]).fit(X)
    return models | {"mixture-plain": plain, "partition": models["mixture-full"].partition_}


def mixture_checkpointed(X, y, folder):
    model = evdist.EvidentialMixture(4, n_bootstrap=5)
    model.fit(X, checkpoint=f"{folder}/checkpoint-mixture")
    return {"checkpoint-mixture": answer(model, X)}


HINTS = {"must_link": [[0, 1], [2, 3]], "cannot_link": [[4, 5], [6, 7], [8, 9]]}


def option_samples(X, y):
    seed = {"random_state": 0}
    return {
        "ecm-hints": evdist.ECM(3, **seed).fit(X, **HINTS),
        "evclus-hints": evdist.EVCLUS(3, **seed).fit(X, **HINTS),
        "peaks": evdist.ECM("auto", **seed).fit(X),
        "squares": evdist.ECM(3, **seed).fit(X).predict_mass(np.tile(X, (200, 1))),
        "shapes": evdist.FCM(3, metric="mahalanobis", **seed).fit(X),
        "relational": evdist.ECM(3, metric="precomputed", **seed).fit(cdist(X, X)),
    }


def option_checkpointed(X, y, folder):
    fits = {
        "peaks": (evdist.ECM("auto", metric="mahalanobis"), X),
        "relational": (evdist.ECM(3, metric="precomputed"), cdist(X, X)),
        "evclus": (evdist.EVCLUS(3, n_init=1), X),
    }
    return {
        f"checkpoint-{name}": answer(
            model.fit(given, **HINTS, checkpoint=f"{folder}/checkpoint-{name}"), X
        )
        for name, (model, given) in fits.items()
    }


def spread(X):
    """Enough objects around these for many clusters."""
    return np.tile(X, (10, 1)) + np.random.RandomState(0).normal(size=(10 * len(X), 2))


def many_samples(X, y):
    model = evdist.ECM(130, random_state=0).fit(spread(X))
    vectors = pd.DataFrame({"vector": list(X)})
    pipeline = evdist.make_pipeline(evdist.TableEncoder(), evdist.ECM(3, random_state=0))
    return {"ecm": model, "nearest": model.predict_mass(X), "vectors": pipeline.fit(vectors)}


def many_checkpointed(X, y, folder):
    model = evdist.ECM(130).fit(spread(X), checkpoint=f"{folder}/checkpoint-many")
    return {"checkpoint-many": answer(model, X)}


def refit_samples(X, y):
    copies = np.repeat(spread(X), 8, axis=0)
    copies += np.random.RandomState(0).normal(0, 1e-4, copies.shape)
    sampled = evdist.GraphClustering(sample_size=300, random_state=0).fit(spread(X))
    return {
        "refits": evdist.GraphClustering(random_state=0).fit(np.vstack([X, X[:9]])),
        "sampled": sampled,
        "stability": sampled.predict_mass(X),
        "copies": evdist.GraphClustering(random_state=0).fit(copies),
    }


def refit_checkpointed(X, y, folder):
    model = evdist.GraphClustering(sample_size=300)
    return {
        "checkpoint-sampled": answer(
            model.fit(spread(X), checkpoint=f"{folder}/checkpoint-sampled"), X
        )
    }


def map_samples(X, y):
    return {
        "map": evdist.NeighborMap(random_state=0).fit(np.vstack([X, X[:9]])),
        "map-sampled": evdist.NeighborMap(3, sample_size=300, random_state=0).fit(spread(X)),
    }


def map_checkpointed(X, y, folder):
    model = evdist.NeighborMap().fit(X, checkpoint=f"{folder}/checkpoint-map")
    return {"checkpoint-map": answer(model, X)}


def linear_samples(X, y):
    many = np.random.RandomState(0).normal(size=(14, 2))
    return {
        "linear": evdist.LinearEvidence(LogisticRegression(C=0.01)).fit(X, y),
        "linear-joined": evdist.LinearEvidence((many / 9, 0)).fit(X / 4),
        "rbf": evdist.ENNClassifier(network="rbf", random_state=0).fit(X, y),
    }


def linear_checkpointed(X, y, folder):
    model = evdist.ENNClassifier(3, network="rbf", n_init=1)
    return {"checkpoint-rbf": answer(model.fit(X, y, checkpoint=f"{folder}/checkpoint-rbf"), X)}


def network_samples(X, y):
    seed, groups = {"random_state": 0}, [np.flatnonzero(y == k) for k in range(3)]
    must = np.vstack([own.reshape(-1, 2) for own in groups])
    noisy = np.column_stack([X[:, 0], 30 * np.random.RandomState(0).normal(size=len(X))])
    pipeline = evdist.make_pipeline(evdist.HintMetric(), evdist.ECM(2, **seed))
    return {
        "network": evdist.EVCLUS(3, hidden_layers=(8, 4), **seed).fit(X, **HINTS),
        "hint-metric": evdist.HintMetric(2).fit(noisy, must_link=must),
        "hint-pipeline": pipeline.fit(noisy, must_link=must),
    }


def network_checkpointed(X, y, folder):
    model = evdist.EVCLUS(3, hidden_layers=(8,), n_init=1)
    model.fit(X, checkpoint=f"{folder}/checkpoint-network")
    return {"checkpoint-network": answer(model, X)}


def correlated(X):
    return X[:, [0] * 7 + [1]] + 0.1 * np.cos(99 * X[:, :1] * np.arange(8))


def update_samples(X, y):
    """Models of two of the three groups, which have taken in a batch of all."""
    rows, seed = spread(X), {"random_state": 0}
    old = rows[np.tile(y, 10) < 2]
    return {
        "updated-ecm": evdist.ECM(2, **seed).fit(old).update(rows),
        "updated-graph": evdist.GraphClustering(**seed).fit(old).update(rows),
        "updated-sample": evdist.GraphClustering(sample_size=300, **seed).fit(old).update(rows),
        "whitened": evdist.GraphClustering(**seed).fit(correlated(rows)),
    }


ADDITIONS = {
    "updates": (update_samples, lambda *_: {}),
    "linear": (linear_samples, linear_checkpointed),
    "network": (network_samples, network_checkpointed),
    "map": (map_samples, map_checkpointed),
    "refits": (refit_samples, refit_checkpointed),
    "many": (many_samples, many_checkpointed),
    "options": (option_samples, option_checkpointed),
    "mixture": (mixture_samples, mixture_checkpointed),
    "defaults": (default_samples, default_checkpointed),
    "graph": (graph_samples, graph_checkpointed),
    "tables": (table_samples, lambda *_: {}),
    "labels": (label_samples, lambda *_: {}),
    "accepted": (accepted_samples, lambda *_: {}),
}

if __name__ == "__main__":
    archive = Path(__file__).with_name("-".join([f"format-{FORMAT}", *sys.argv[1:]]) + ".zip")
    if archive.exists():
        raise SystemExit(f"{archive} exists.")
    make, resume = ADDITIONS[sys.argv[1]] if sys.argv[1:] else (samples, checkpointed)
    X, y = make_blobs(60, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    objects = make(X, y)
    with tempfile.TemporaryDirectory() as folder:
        for name, stored in objects.items():
            evdist.save(stored, f"{folder}/{name}")
        answers = {name: np.asarray(answer(stored, X)) for name, stored in objects.items()}
        np.savez(f"{folder}/answers.npz", X=X, y=y, **answers, **resume(X, y, folder))
        shutil.make_archive(str(archive.with_suffix("")), "zip", folder)
