"""Few labels, wrong labels, and the promise of Calibrated."""

import warnings
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
from distributed import wait
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import LabelSpreading

import evdist
from benchmarks import real_sets
from benchmarks.bench_neighbors import blobs, on_cluster
from benchmarks.harness import (
    SHARED_DATA,
    compare,
    limited_cluster,
    note,
    print_means,
    race,
    seconds,
)
from evdist import (
    ECM,
    Calibrated,
    EKNNClassifier,
    ENNClassifier,
    GraphClassifier,
    GraphClustering,
    LinearEvidence,
)
from evdist.calibration.estimator import answers_of, calibration_of
from evdist.calibration.evidence import Evidence
from evdist.metrics import label_issues
from evdist.neighbors import neighbor_graph

QUIET = {"random_state": 0, "verbose": False}


def some_of_each(classes, count, generator):
    members = (np.flatnonzero(classes == own) for own in np.unique(classes))
    return np.concatenate([generator.choice(own, count, replace=False) for own in members])


def only(classes, rows):
    return np.where(np.isin(np.arange(len(classes)), rows), classes.astype(int), -1)


def accuracy(model, X, classes, rows):
    """On the objects that had no label."""
    y = only(classes, rows)
    return np.mean((model.fit(X, y).transduction_ == classes)[y < 0])


def _spreading(name, seed):
    (X, classes), generator = real_sets.labelled(name), np.random.default_rng(100 + seed)
    model, five = GraphClassifier(random_state=seed), some_of_each(classes, 5, generator)
    peer = LabelSpreading("knn", n_neighbors=15, alpha=0.97, max_iter=200)
    found = {"set": name, "five a class": accuracy(model, X, classes, five)}
    found["LabelSpreading"] = accuracy(peer, X, classes, five)
    two = some_of_each(classes, 2, generator)
    count, others = len(five) - len(two), np.setdiff1d(range(len(X)), two)
    more = {
        "2 + 3 suggested": model.fit(X, only(classes, two)).suggest(count),
        "2 + 3 random": generator.choice(others, count, replace=False),
    }
    return found | {how: accuracy(model, X, classes, [*two, *own]) for how, own in more.items()}


def bench_spreading():
    """Accuracy on the real sets from five labels a class, over ten draws."""
    with warnings.catch_warnings(action="ignore"):  # of objects that no label reaches
        print_means([_spreading(name, seed) for name in real_sets.present() for seed in range(10)])


def bench_million():
    """Spread 10 classes over 10^6 × 32 objects from 1,000 labels, on two workers of 2 GiB."""
    with limited_cluster("2GiB"):
        for n_rows in (200_000, 10**6):  # the first loads the kernels
            X = on_cluster(blobs, n_rows)
            centers = np.random.default_rng(0).uniform(-10, 10, (n_rows // 10_000, 32))
            classes = ((X @ centers.T - (centers**2).sum(axis=1) / 2).argmax(axis=1) % 10).persist()
            y = da.where(da.arange(n_rows, chunks=X.chunks[0]) < 1000, classes, -1).persist()
            wait([classes, y])
            graphs, model = [], GraphClassifier(**QUIET)

            def build(X=X, graphs=graphs):
                graphs.append(neighbor_graph(X, 15, **QUIET))
                graphs[0].indices[:, 0].max().compute()

            def spread(graphs=graphs, model=model, y=y):
                wait(model.fit(graphs[0], y).transduction_.persist())

            building, spreading = seconds(build), seconds(spread)
        compare("spreading", spreading, "their graph", building, at_most=1)
        note("accuracy", f"{(model.transduction_ == classes).mean().compute():.4f}")
        note("suggest(100)", f"{seconds(partial(model.suggest, 100)):8.3f} s")


def bench_issues():
    """Flip 5% of the labels of the real sets, and rank them by their conflict."""
    rows = []
    for name in real_sets.present():
        X, classes = real_sets.labelled(name)
        for generator in map(np.random.default_rng, range(5)):
            flipped, count = generator.permutation(len(X)) < 0.05 * len(X), classes.max() + 1
            y = (classes + flipped * generator.integers(1, count, len(X))) % count
            table = label_issues(X, y).sort_index()
            mended = np.mean((table["likelier"] == classes)[flipped])
            rows.append(
                {"set": name, "AUC": roc_auc_score(flipped, table.conflict), "mended": mended}
            )
    print_means(rows)


def _fashion():
    frame = pd.read_parquet(SHARED_DATA / "fashion_pca50.parquet")
    return frame.drop(columns="label").to_numpy(), frame["label"].to_numpy(int)


def _coverage(model, X, y, seed):
    first, second = np.array_split(np.random.default_rng(seed).permutation(len(y)), 2)
    calibrated = Calibrated(model, random_state=seed).fit(X[first], y[first])
    p_values = calibrated.predict_mass(X[second]).plausibility()
    own = p_values[np.arange(len(second)), y[second]]
    found = {f"holds at {error}": np.mean(own > error + 1e-9) for error in (0.01, 0.05, 0.2)}
    return found | {"classes at 0.05": (p_values > 0.05 + 1e-9).sum(axis=1).mean()}


def bench_coverage():
    """Coverage over 200 random halvings of 2,000 images of fashion, after a fit on 5,000."""
    X, y = _fashion()
    few = only(y[:5000], some_of_each(y[:5000], 5, np.random.default_rng(0)))
    models = {EKNNClassifier: y[:5000], ENNClassifier: y[:5000], GraphClassifier: few}
    rows = []
    for kind, labels in (models | {partial(ECM, 10): None, GraphClustering: None}).items():
        model = kind(**QUIET).fit(X[:5000], labels)
        own = (_coverage(model, X[-2000:], y[-2000:], seed) for seed in range(200))
        rows += [{"set": type(model).__name__, **found} for found in own]
    means = pd.DataFrame(rows).groupby("set", sort=False).agg(["mean", "sem"])
    print(means.to_string(float_format="{:.4f}".format))


def _accepted(model, X, y):
    """For each of 200 splits and each error. The model answers for all of X only once."""
    evidence = None
    for seed in range(200):
        first, second = np.split(np.random.default_rng(seed).permutation(len(y)), [2000])
        calibrated = Calibrated(model, promise="accepted", random_state=seed)
        calibration = calibration_of(calibrated.fit(X[first], y[first]), "accepted")
        evidence = evidence or Evidence.of(calibration.model, X)
        own = evidence.within(calibration.extent) if evidence.foreign else evidence
        for error in (0.05, 0.2):
            answers, _, accepted = answers_of(calibrated.set_params(error=error), own).compute()
            wrong = (answers != y)[second][accepted[second]]
            rate = wrong.mean() if len(wrong) else np.nan
            share = len(wrong) / len(second)
            yield {"error": error, "accepted": share, "wrong": rate, "broken": rate > error}


def _print_accepted(models, X, y):
    with warnings.catch_warnings(action="ignore"):  # that nothing is accepted
        tables = {name: pd.DataFrame(_accepted(model, X, y)) for name, model in models.items()}
    means = pd.concat({name: own.groupby("error").mean() for name, own in tables.items()})
    print(means.to_string(float_format="{:.3f}".format))


def bench_accepted():
    """Accepted answers, and how often their promise is broken, after a fit on 5,000 images.

    10,000 others are split 200 times into 2,000 checked and 8,000 new ones.
    """
    X, y = _fashion()
    kinds = EKNNClassifier, ENNClassifier, GraphClassifier, partial(ECM, 30), GraphClustering
    models = [kind(**QUIET).fit(X[:5000], y[:5000]) for kind in kinds]
    logistic = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500))
    named = {type(own).__name__: own for own in models}
    named["logistic"] = logistic.fit(X[:5000], y[:5000])
    evidence = evdist.make_pipeline(StandardScaler(), LinearEvidence(logistic[-1]))
    named["LinearEvidence"] = evidence.fit(X[:5000])
    _print_accepted(named, X[60_000:], y[60_000:])


def bench_accepted_share():
    """The same around EK-NN, fitted on 60,000 images."""
    X, y = _fashion()
    model = EKNNClassifier(**QUIET).fit(X[:60_000], y[:60_000])
    _print_accepted({"EKNNClassifier": model}, X[60_000:], y[60_000:])


def bench_sets():
    """Sets at an error of 0.05 on fashion: 60,000 images train, 5,000 calibrate, 5,000 test."""
    from mapie.classification import SplitConformalClassifier

    X, y = _fashion()
    ours = EKNNClassifier(**QUIET).fit(X[:60_000], y[:60_000])
    logistic = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500))
    logistic.fit(X[:60_000], y[:60_000])
    rows = []
    for generator in map(np.random.default_rng, range(10)):
        first, second = np.split(60_000 + generator.permutation(10_000), 2)
        peer = SplitConformalClassifier(logistic, 0.95).conformalize(X[first], y[first])
        found = {
            "EKNNClassifier": Calibrated(ours).fit(X[first], y[first]).predict_set(X[second]),
            "MAPIE, logistic": peer.predict_set(X[second])[1][..., 0],
        }
        for name, sets in found.items():
            holds = sets[np.arange(len(second)), y[second]].mean()
            rows.append({"set": name, "holds": holds, "classes": sets.sum(axis=1).mean()})
    print(pd.DataFrame(rows).groupby("set").mean().to_string(float_format="{:.3f}".format))


def bench_overhead():
    """``predict_set`` against the wrapped model's ``predict_mass``, for 200,000 images."""
    X, y = _fashion()
    queries = np.tile(X[50_000:], (10, 1))
    for kind in (EKNNClassifier, GraphClassifier, ENNClassifier, GraphClustering, partial(ECM, 10)):
        model = kind(**QUIET).fit(X[:20_000], y[:20_000])
        calibrated = Calibrated(model, random_state=0).fit(X[20_000:25_000], y[20_000:25_000])
        jobs = partial(calibrated.predict_set, queries), partial(model.predict_mass, queries)
        sets, masses, read = race(*jobs, partial(_probabilities, model, queries), rounds=5)
        compare(type(model).__name__, sets, "predict_mass", masses, at_most=1.2)
        compare("", sets, "that and its pignistic()", read)


def _probabilities(model, X):
    """ECM's ``predict_mass`` leaves most of its work until the masses are read."""
    return model.predict_mass(X).pignistic()
