"""Draw every plot of ``evdist.plot``, on four blobs with heavy tails.

Run it as ``python examples/gallery.py [PICTURE]``.
"""

import sys

import numpy as np
from matplotlib.figure import Figure

from evdist import ECM, EVCLUS, DensityClustering, ENNClassifier, plot
from evdist.metrics import sweep_n_clusters


def main(path: str = "gallery.png") -> None:
    generator = np.random.default_rng(0)
    truth = generator.integers(4, size=200_000)
    centers = np.array([[0, 0], [4, 0], [0, 4.5], [5, 5]])
    many = centers[truth] + 0.8 * generator.standard_t(6, (len(truth), 2))
    X, y = many[:400], truth[:400]

    ecm = ECM(4, random_state=0).fit(X)
    evclus = EVCLUS(4, random_state=0).fit(X)
    density = DensityClustering().fit(many[:5000])
    classifier = ENNClassifier(8, random_state=0).fit(X, y)
    wide = ((-8, 13), (-8, 13))
    panels = [
        (plot.partition, [ecm.predict_mass(many), many], {}),
        (plot.approximations, [ecm.partition_, X], {}),
        (plot.masses, [ecm.partition_], {}),
        (plot.ambiguity, [ecm.partition_], {}),
        (plot.nonspecificity, [sweep_n_clusters(X, range(2, 7), n_seeds=2, random_state=0)], {}),
        (plot.convergence, [evclus], {}),
        (plot.density, [density], {}),
        (plot.merge_tree, [density], {}),
        (plot.bandwidth_search, [density], {}),
        (plot.shepard, [evclus], {}),
        (plot.mass_regions, [classifier, X, y], {"limits": wide}),
        (
            plot.decision_regions,
            [classifier, X, y],
            {"limits": wide, "reject": 0.3, "novelty": 0.32},
        ),
    ]
    figure = Figure(figsize=(14, 12.5), layout="constrained")
    for ax, (function, arguments, options) in zip(figure.subplots(4, 3).flat, panels, strict=True):
        function(*arguments, **options, ax=ax).set_title(function.__name__, weight="bold")
    figure.savefig(path, dpi=85)
    print(f"Wrote {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
