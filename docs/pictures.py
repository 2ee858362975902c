"""Draw the manual's pictures again: ``python docs/pictures.py [NAME ...]``."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits, load_wine, make_blobs, make_circles, make_moons

import evdist
from evdist import plot
from evdist.neighbors import neighbor_graph

SEED = {"random_state": 0}
CENTERS = [[0, 0], [5, 0], [3, 10]]
BLOBS = make_blobs(900, centers=CENTERS, **SEED)[0]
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
    side = np.arange(1000) % 2
    X = np.random.default_rng(0).normal(size=(1000, 2)) * [20, 1] + np.outer(side, [0, 8])
    figure = ax.figure
    figure.clear()
    figure.set_size_inches(6, 4.6)
    for own, metric in zip(figure.subplots(2), ["euclidean", "mahalanobis"], strict=True):
        clustered(evdist.ECM(2, metric=metric, **SEED), X, own)
        own.set_title(f'metric="{metric}"', size="medium")


def communities(ax):
    centers = 4.5 * np.indices((3, 3)).reshape(2, -1).T
    clustered(evdist.GraphClustering(**SEED), make_blobs(2700, centers=centers, **SEED)[0], ax)


def mixture(ax):
    noise, side = np.random.default_rng(0).normal(size=(3, 400, 2)), [[2.5, 1.2], [0, 0.5]]
    X = np.vstack([noise[0] @ side, noise[1] * 0.5 + [4, -1], noise[2] * [0.7, 2] + [-3, 3]])
    clustered(evdist.EvidentialMixture(3, **SEED), X, ax)


def density(ax):
    clustered(evdist.DensityClustering(), make_moons(3000, noise=0.09, **SEED)[0], ax)


def thresholds(ax):
    x = np.random.default_rng(0).normal(np.repeat([0, 4, 12], [900, 600, 300]))
    model = evdist.DensityClustering(bandwidth=0.5).fit(x[:, None])
    (along,), height = model.grid_axes_, model.density_
    colors = np.array(["#0072b2", "#e69f00", "#009e73"])  # those of evdist.plot
    labels = model.predict(along[:, None])
    ax.plot(along, height, color="black", linewidth=1)
    for label, (color, threshold) in enumerate(zip(colors, model.threshold_, strict=True)):
        own = labels == label
        core = own & (height >= threshold)
        ax.fill_between(along, height, where=own, color=color, alpha=0.25, linewidth=0)
        ax.fill_between(along, height, where=core, color=color, linewidth=0)
        (level,) = ax.plot(along[core][[0, -1]], [threshold] * 2, color="black", linewidth=2.5)
        ax.text(along[core].mean(), 0.004, label, ha="center", color="white", weight="bold")
    saddle = np.where((along > 0) & (along < 4), height, np.inf).argmin()
    for name, at, shift in ("peak", height.argmax(), (30, -5)), ("saddle", saddle, (-8, 75)):
        arrow = {"textcoords": "offset points", "arrowprops": {"arrowstyle": "->"}}
        ax.annotate(name, (along[at], height[at]), shift, **arrow)
    given = ax.axhline(0.03, color="black", linewidth=1, linestyle="--")
    ax.legend([level, given], ['threshold="auto"', "threshold=0.03"], frameon=False)
    ax.set(xlabel="x", ylabel="density", ylim=(0, None))


def neighbors(ax):
    X = make_blobs(45, centers=[[0, 0], [5, 1], [10, 0]], **SEED)[0]
    nearest = neighbor_graph(X, 3, **SEED).indices
    links = ax.plot(*X[[np.repeat(range(len(X)), 3), nearest.ravel()]].T.swapaxes(1, 2), "0.7")
    one = X[:, 1].argmax()
    own = ax.plot(*X[[[one] * 3, nearest[one]]].T.swapaxes(1, 2), "#d55e00", linewidth=2.5)
    objects = ax.scatter(*X.T, 22, "#0072b2", zorder=3)
    ax.scatter(*X[one], 70, "#d55e00", zorder=4)
    names = ["object", "link to a neighbour", "one object's three links"]
    below = {"loc": "outside lower center", "ncols": 3, "frameon": False, "fontsize": "small"}
    ax.figure.set_size_inches(6, 2.7)
    ax.figure.legend([objects, links[0], own[0]], names, **below)
    ax.set(xlabel="x0", ylabel="x1", aspect="equal")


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
    found = evdist.GraphClassifier(**SEED).fit(X, np.where(known, y, -1)).transduction_
    for label, color in enumerate(["#0072b2", "#e69f00"]):  # those of evdist.plot
        given, taken = X[known & (y == label)], X[~known & (found == label)]
        star = {"marker": "*", "edgecolors": "black", "zorder": 3}
        ax.scatter(*given.T, 260, color, label=f"labelled {label} by you", **star)
        ax.scatter(*taken.T, 9, color, alpha=0.6, linewidths=0, label=f"classified as {label}")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, labelspacing=1)
    ax.set(xlabel="x0", ylabel="x1", aspect="equal")


def eknn(ax):
    X, y = make_moons(400, noise=0.25, **SEED)
    plot.mass_regions(evdist.EKNNClassifier(**SEED).fit(X, y), X, y, ax=ax)


def enn(ax):
    X, y = make_blobs(600, centers=[[0, 0], [2.6, 0], [1.3, 2.6]], **SEED)
    model, limits = evdist.ENNClassifier(6, **SEED).fit(X, y), ((-8, 10.5), (-6.5, 8.5))
    shown = slice(150)  # more would hide the regions
    plot.decision_regions(model, X[shown], y[shown], reject=0.3, novelty=0.32, limits=limits, ax=ax)


if __name__ == "__main__":
    clusterers = shapes, communities, mixture, density, evclus, eknnclus
    for draw in (statuses, wines, *clusterers, thresholds, neighbors, digits, spreading, eknn, enn):
        if sys.argv[1:] and draw.__name__ not in sys.argv[1:]:
            continue
        figure = Figure(figsize=(6, 3.4), layout="constrained")
        draw(figure.subplots())
        figure.savefig(Path(__file__).with_suffix("") / f"{draw.__name__}.png", dpi=120)
