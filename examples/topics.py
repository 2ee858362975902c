"""Draw the README's map: the topics of a corpus, with their names.

Run it as ``python examples/topics.py CORPUS.parquet [PICTURE]``. The file has the columns ``text``
and ``embedding``. ``python -m benchmarks data`` makes the README's, as ``banking.parquet``.
"""

import sys

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from evdist import GraphClustering, NeighborMap, describe, plot


def main(corpus: str, picture: str = "topics.png") -> None:
    queries = pd.read_parquet(corpus)
    model = GraphClustering(metric="cosine", random_state=0).fit(queries["embedding"])
    names = describe(model.partition_, queries["text"]).names
    places = NeighborMap(random_state=0).fit_transform(model)

    figure = Figure(figsize=(9.5, 7), layout="constrained")
    plot.map(model.partition_, places, names=names, ax=figure.subplots())
    figure.savefig(picture, dpi=100, bbox_inches="tight")
    # A palette of 256 colours makes the file much smaller, and looks the same.
    Image.open(picture).convert("RGB").quantize(256).save(picture, optimize=True)
    print(f"Wrote {picture}: {len(queries):,} texts in {model.n_clusters_} topics")


if __name__ == "__main__":
    main(*sys.argv[1:])
