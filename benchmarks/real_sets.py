"""The public data sets that defaults are judged on, and the scores on them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from benchmarks.harness import SHARED_DATA, USER_DATA, note

NAMES = ("wine", "digits", "segment", "satimage", "penbased", "letter", "banking", "fashion")
MORE_TABLES = ("wdbc", "ecoli", "libras", "optdigits", "texture", "pbmc", "mnist")
TEXTS = ("clinc", "stackoverflow", "news", "reddit")
ALL_NAMES = (*NAMES, *MORE_TABLES, *TEXTS)
# The texts' embeddings by all-MiniLM-L6-v2, as NAME.npy.
EMBEDDINGS = USER_DATA


def embedded(name: str) -> np.ndarray:
    return np.load(EMBEDDINGS / f"{name}.npy")


def _stored(name: str) -> tuple[np.ndarray, np.ndarray]:
    """From the set's own file, or from an archive of several sets where the folder has that."""
    archive = SHARED_DATA / f"labelled{'_more' * (name in MORE_TABLES)}.npz"
    if name != "banking" and archive.exists():
        stored = np.load(archive)
        return stored[f"{name}.X"], stored[f"{name}.labels"]
    stored = np.load(SHARED_DATA / f"{name}.npz")
    return stored["X"].astype(np.float32), stored["labels"]


def labelled(name: str) -> tuple[np.ndarray, np.ndarray]:
    """The objects and their classes, from 0, or −1 for none. Of fashion and reddit, 20,000."""
    if name == "fashion":
        table = pd.read_parquet(SHARED_DATA / "fashion_pca50.parquet")[:20_000]
        X, y = table.drop(columns="label").to_numpy(), table["label"]
    elif name in TEXTS:
        rows = slice(20_000 if name == "reddit" else None)
        X, y = (
            embedded(name)[rows],
            pd.read_parquet(SHARED_DATA / f"{name}_text.parquet")["label"][rows],
        )
    else:
        X, y = _stored(name)
    return np.array(X, order="C"), pd.factorize(y, sort=True)[0]


def present(names: Sequence[str] = NAMES) -> list[str]:
    """Those of these sets that can be read. It names the others, and raises if that is all."""
    absent = {}
    for name in names:
        try:
            labelled(name)
        except FileNotFoundError as error:
            absent[name] = error
    if len(absent) == len(names):
        raise absent[names[0]]
    if absent:
        note("Left out: see python -m benchmarks data", ", ".join(absent))
    return [name for name in names if name not in absent]


def anomalies() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each set's name, its objects, and which of them are anomalies."""
    stored = np.load(SHARED_DATA / "anomalies.npz")
    for name in sorted(key.removesuffix(".X") for key in stored if key.endswith(".X")):
        yield name, stored[f"{name}.X"], stored[f"{name}.anomaly"]


def wrong(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Which objects are not of the commonest class in their cluster."""
    commonest = pd.crosstab(labels, classes).idxmax(axis=1)
    return commonest.loc[labels].to_numpy() != classes


def judged(model, X: np.ndarray, classes: np.ndarray) -> dict[str, float]:
    """Fit a clusterer, and score its labels and its statuses."""
    table = model.fit(X).partition_.to_frame()[classes >= 0]
    labels, classes = table["label"].to_numpy(), classes[classes >= 0]
    shares, errors = table["status"].value_counts(normalize=True), wrong(labels, classes)
    wrongs = {
        f"{own} wrong": errors[table["status"] == own].mean() for own in ("sure", "ambiguous")
    }
    found = {
        "ARI": adjusted_rand_score(classes, labels),
        "clusters": table["label"].nunique(),
    }
    return found | {"sure": shares["sure"], "outliers": shares["outlier"]} | wrongs
