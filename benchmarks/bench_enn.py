"""ENNClassifier: the cost of a pass, memory, accuracy, prediction and novelty."""

from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score

from benchmarks import real_sets
from benchmarks.harness import (
    SHARED_DATA,
    compare,
    limited_cluster,
    note,
    print_means,
    race,
    seconds,
)
from evdist import EKNNClassifier, ENNClassifier, Masses
from evdist.enn import driver
from evdist.enn.examples import Examples
from evdist.intake.tables import read_table

CENTERS = np.random.default_rng(0).normal(size=(30, 16))
TRAINING_ROWS = 3000
GARMENTS = "T-shirt trouser pullover dress coat sandal shirt sneaker bag boot"


def blobs(n_rows, dtype, block_id=(0, 0)):
    """Ten overlapping classes of three blobs each. Row i is of class i mod 10."""
    noise = np.random.default_rng([1, *block_id]).standard_normal((n_rows, 16), dtype)
    return noise + CENTERS.astype(dtype)[np.arange(n_rows) % 30]


def lloyd(X, n_iter):
    # The centres all start in one blob, so that k-means needs every iteration it is given.
    model = KMeans(30, init=X[:900:30], n_init=1, max_iter=n_iter, tol=0).fit(X)
    assert model.n_iter_ == n_iter


def fashion():
    images = pd.read_parquet(SHARED_DATA / "fashion_pca50.parquet")
    y, X = images.pop("label").to_numpy(), np.ascontiguousarray(images)
    return X[:60_000], y[:60_000], X[60_000:], y[60_000:]


def bench_pass():
    """A gradient pass over 10⁶ × 16 with 30 prototypes and 10 classes, and a whole fit."""
    y = np.arange(10**6) % 10
    for dtype in ("float32", "float64"):
        X = blobs(len(y), dtype)
        table = read_table(X)
        examples = Examples.of(table, Masses.from_labels(y)._rows.aligned(table.values, "y"), None)
        chart = driver.start(X[:4000], np.eye(10)[y[:4000]], 30, seed=0)
        one_pass = partial(driver.relative_loss, examples, chart, 0, chart.zeros())
        ours, short, long = race(one_pass, partial(lloyd, X, 1), partial(lloyd, X, 21))
        compare(f"pass, {dtype}", ours, "a Lloyd iteration", (long - short) / 20, at_most=6)
        model = ENNClassifier(30, random_state=0, verbose=False)
        time = seconds(partial(model.fit, X, y))
        note(f"fit, {dtype}", f"{time:8.3f} s, {model.n_iter_} steps on all rows")


def bench_memory():
    """Peak memory of a worker for two sizes of data, in chunks of 250,000 × 16 float64."""
    for n_chunks in (8, 80):
        chunks = ((250_000,) * n_chunks, (16,))
        X = da.map_blocks(blobs, 250_000, "float64", chunks=chunks, dtype=float)
        y = da.arange(len(X), chunks=250_000) % 10
        with limited_cluster("1 GiB"):
            model = ENNClassifier(30, tol=1e-3, random_state=0, verbose=False)
            time = seconds(partial(model.fit, X, y))
            size = f"{len(X):,} rows, {X.nbytes / 2**30:.2f} GiB"
            note(size, f"{time:8.3f} s, {model.n_iter_} steps on all rows")


def bench_glass():
    """The median test error on glass over ten seeds, with 7 prototypes. R's is 0.31."""
    X = pd.read_csv(SHARED_DATA / "glass.csv")
    y = X.pop("label")
    models = [ENNClassifier(7, random_state=seed).fit(X[:89], y[:89]) for seed in range(10)]
    errors = [1 - model.score(X[89:], y[89:]) for model in models]
    note("test error", f"{np.median(errors):.3f}, from {min(errors):.3f} to {max(errors):.3f}")


def bench_default():
    """The default's accuracy on half of the digits and on glass, over ten seeds, and on Fashion."""
    digits, classes = load_digits(return_X_y=True)
    glass = pd.read_csv(SHARED_DATA / "glass.csv")
    kinds, scores = glass.pop("label"), []
    for seed in range(10):
        model = ENNClassifier(random_state=seed, verbose=False)
        first, second = np.array_split(np.random.default_rng(seed).permutation(len(digits)), 2)
        half = model.fit(digits[first], classes[first]).score(digits[second], classes[second])
        scores.append((half, model.fit(glass[:89], kinds[:89]).score(glass[89:], kinds[89:])))
    for name, own in zip(("digits", "glass"), np.transpose(scores), strict=True):
        note(name, f"{own.mean():.3f}, from {own.min():.3f} to {own.max():.3f}")
    X, y, new, truth = fashion()
    time = seconds(partial(model.fit, X, y))
    note("Fashion", f"{model.score(new, truth):.4f}, fitted in {time:.1f} s")


def bench_rbf():
    """Both networks' accuracy on the real sets, trained on half of each or ``TRAINING_ROWS``."""
    rows = []
    for name in real_sets.present(real_sets.ALL_NAMES):
        X, y = real_sets.labelled(name)
        order = np.random.default_rng(0).permutation(np.flatnonzero(y >= 0))
        train, test = np.split(order, [min(TRAINING_ROWS, len(order) // 2)])
        rows.append(found := {"set": name})
        for network in ("prototypes", "rbf"):
            model = ENNClassifier(network=network, random_state=0, verbose=False)
            found[f"{network}, s"] = seconds(partial(model.fit, X[train], y[train]))
            found[network] = model.score(X[test[:3000]], y[test[:3000]])
    print_means(rows)


def bench_mu():
    """Cross-validation of mu on ionosphere, with 20 prototypes."""
    X = pd.read_csv(SHARED_DATA / "ionosphere.csv")
    y = X.pop("label")
    for mu in (0, 1e-4, 1e-3, 1e-2, 1e-1):
        model = ENNClassifier(20, mu=mu, random_state=0)
        score = cross_val_score(model, X[:176], y[:176], cv=5).mean()
        test = model.fit(X[:176], y[:176]).score(X[176:], y[176:])
        active = np.sum(model.alpha_ > 0.1)
        note(f"mu={mu:g}", f"five-fold {score:.3f}, test {test:.3f}, {active} with α > 0.1")


def bench_fashion():
    """Accuracy on Fashion with 200 prototypes, and prediction against EKNNClassifier's."""
    X, y, new, truth = fashion()
    model = ENNClassifier(200, random_state=0, verbose=False)
    time = seconds(partial(model.fit, X, y))
    note("fit", f"{time:8.3f} s, {model.n_iter_} steps, accuracy {model.score(new, truth):.4f}")
    peer = EKNNClassifier().fit(X, y)
    ours, theirs = race(partial(model.predict, new), partial(peer.predict, new))
    compare("predict 10,000", ours, "EKNNClassifier", theirs, at_most=0.1)


def bench_novelty():
    """How well the mass on the frame tells a class of Fashion that training has not seen."""
    X, y, new, truth = fashion()
    areas = []
    for held_out, name in enumerate(GARMENTS.split()):
        known = y != held_out
        model = ENNClassifier(random_state=0, verbose=False).fit(X[known], y[known])
        ignorance, unseen = model.predict_mass(new).mass_of(...), truth == held_out
        areas.append(roc_auc_score(unseen, ignorance))
        caught = np.mean(ignorance[unseen] > np.quantile(ignorance[~unseen], 0.95))
        note(name, f"ROC area {areas[-1]:.2f}, {caught:.0%} caught at 5% false alarms")
    note("mean", f"ROC area {np.mean(areas):.2f}")
