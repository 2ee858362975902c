"""Draw the manual's pictures again: ``python docs/pictures.py``."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits, load_wine, make_blobs, make_circles, make_moons

import evdist
from evdist import plot

SEED = {"random_state": 0}
CENTERS = [[0, 0], [5, 0], [3, 10]]
BLOBS, CLASSES = make_blobs(900, centers=CENTERS, **SEED)
STRAYS = np.random.default_rng(0).uniform([-6, -4], [13, 13], (15, 2))


def clustered(model, X, ax):
    plot.partition(model.fit(X).partition_, X, ax=ax)


def statuses(ax):
    named = {"A": [-0.5, 0.3], "B": [2.5, 0], "C": [11, 7]}
    X = np.vstack([BLOBS, STRAYS, *named.values()])
    plot.partition(evdist.ECM(3, init=CENTERS).fit(BLOBS).predict_mass(X), X, ax=ax)
    for name, (x, y) in named.items():
        arrow = {"arrowstyle": "->", "linewidth": 1.5}
        ax.annotate(name, (x, y), (x - 3, y + 3.5), size=15, arrowprops=arrow)


def wines(ax):
    table = load_wine(as_frame=True).data
    model = evdist.make_pipeline(evdist.TableEncoder(), evdist.ECM(3, **SEED)).fit(table)
    plot.partition(model[-1].partition_, model[0].transform(table), ax=ax)


def shapes(ax):
    X = np.random.default_rng(0).normal(size=(1500, 2)) * [12, 1]
    X[:, 1] += 5 * (np.arange(len(X)) % 3) + X[:, 0] / 3
    clustered(evdist.ECM(3, metric="mahalanobis", **SEED), X, ax)


def communities(ax):
    centers = 4.5 * np.indices((3, 3)).reshape(2, -1).T
    clustered(evdist.GraphClustering(**SEED), make_blobs(2700, centers=centers, **SEED)[0], ax)


def mixture(ax):
    noise, side = np.random.default_rng(0).normal(size=(3, 400, 2)), [[2.5, 1.2], [0, 0.5]]
    X = np.vstack([noise[0] @ side, noise[1] * 0.5 + [4, -1], noise[2] * [0.7, 2] + [-3, 3]])
    clustered(evdist.EvidentialMixture(3, **SEED), X, ax)


def density(ax):
    clustered(evdist.DensityClustering(), make_moons(3000, noise=0.09, **SEED)[0], ax)


def evclus(ax):
    clustered(evdist.EVCLUS(3, metric="manhattan", **SEED), np.vstack([BLOBS, STRAYS]), ax)


def eknnclus(ax):
    clustered(evdist.EKNNClus(**SEED), np.vstack([BLOBS, STRAYS]), ax)


def digits(ax):
    X, y = load_digits(return_X_y=True)
    model = evdist.GraphClustering(**SEED).fit(X)
    words = "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"
    names = [words[np.bincount(y[model.labels_ == k]).argmax()] for k in range(model.n_clusters_)]
    plot.map(model.partition_, evdist.NeighborMap(**SEED).fit_transform(model), names=names, ax=ax)


def spreading(ax):
    X, y = make_circles(1500, noise=0.07, factor=0.5, **SEED)
    known = np.arange(len(y)) < 6
    model = evdist.GraphClassifier(**SEED).fit(X, np.where(known, y, -1))
    plot.partition(evdist.CredalPartition.from_labels(model.transduction_), X, ax=ax)
    ax.scatter(*X[known].T, 160, "white", marker="*", edgecolors="black", zorder=5)
    ax.get_legend().remove()


def eknn(ax):
    X, y = make_moons(400, noise=0.25, **SEED)
    plot.mass_regions(evdist.EKNNClassifier(**SEED).fit(X, y), X, y, ax=ax)


def enn(ax):
    model, limits = evdist.ENNClassifier(**SEED).fit(BLOBS, CLASSES), ((-7, 13), (-5, 15))
    plot.decision_regions(model, BLOBS, CLASSES, reject=0.3, novelty=0.32, limits=limits, ax=ax)


if __name__ == "__main__":
    clusterers = shapes, communities, mixture, density, evclus, eknnclus
    for draw in (statuses, wines, *clusterers, digits, spreading, eknn, enn):
        figure = Figure(figsize=(6, 3.4), layout="constrained")
        draw(figure.subplots())
        figure.savefig(Path(__file__).with_suffix("") / f"{draw.__name__}.png", dpi=120)
