"""The labels that EK-NNclus's sweeps start from: the communities of the graph, or of a sample."""

from functools import partial

import numpy as np

from evdist.base import FitContext
from evdist.blocks import SILENT, Blocks
from evdist.compiled.jit import Array
from evdist.graph.communities.driver import Search
from evdist.graph.communities.resolution import Request
from evdist.intake import read_table
from evdist.neighbors import exact
from evdist.neighbors.cell_index import CellIndex
from evdist.neighbors.edges import build_graph

NEIGHBORS = 15


def few_neighbors(n_rows: int) -> int:
    """Lists that are much longer than the clusters would hide the gaps between them."""
    return max(min(NEIGHBORS, n_rows // 2), 1)


def communities(distances: Blocks, ids: Blocks, context: FitContext) -> tuple[Blocks, Blocks]:
    """Each object's community, or −1 if it has no path to any; and whether it is a stray."""
    found = Search(distances, ids, Request.of(ids.n_rows, ids.width), context).run()
    clusters = np.append(found.tree.clusters(found.tree.n_found), -1)
    leaves, strays = (
        found.members.map(partial(np.take, indices=k, axis=1), width=1) for k in (0, 1)
    )
    return leaves.map(clusters.take), strays


def from_sample(index: CellIndex, size: int, block_size: int, context: FitContext) -> Blocks:
    """Give each object the community of the nearest sampled one."""
    context.progress.show("clustering a sample")
    seed, shards, metric = context.random_state, index.shards, index.distance.metric
    points = index.sample(size, seed)
    graph = build_graph(read_table(points), few_neighbors(len(points)), metric, seed, SILENT)
    lengths = graph.distances.map(np.sqrt) if metric == "cosine" else graph.distances
    labels = communities(lengths, graph.ids, FitContext(seed))[0].compute()
    nearest = partial(_nearest_label, points[labels >= 0], labels[labels >= 0], shards.manhattan)
    return shards.apply(nearest, index.n_rows, block_size)


def _nearest_label(sample: Array, labels: Array, manhattan: bool, points: Array) -> Array:
    return labels[exact.search(exact.plant(sample), points, 1, manhattan).ids[:, 0]]
