"""Labels for EK-NNclus's sweeps to start from, among very many objects."""

from functools import partial

from evdist.base import FitContext
from evdist.blocks import SILENT, Blocks
from evdist.communities.driver import communities, few_neighbors
from evdist.compiled.jit import Array
from evdist.intake import read_table
from evdist.neighbors import exact
from evdist.neighbors.cell_index import CellIndex
from evdist.neighbors.distance import as_lengths
from evdist.neighbors.edges import build_graph


def start_from_sample(index: CellIndex, size: int, context: FitContext) -> Blocks:
    """Give each indexed object the community of the nearest sampled one."""
    context.progress.show("clustering a sample")
    seed, shards, metric = context.random_state, index.shards, index.distance.metric
    points = index.sample(size, seed)
    graph = build_graph(read_table(points), few_neighbors(len(points)), metric, seed, SILENT)
    lengths = graph.distances.map(partial(as_lengths, metric))
    labels = communities(lengths, graph.ids, FitContext(seed))[0].compute()
    nearest = partial(_nearest_label, points[labels >= 0], labels[labels >= 0], shards.manhattan)
    return shards.apply(nearest, index.n_rows)


def _nearest_label(sample: Array, labels: Array, manhattan: bool, points: Array) -> Array:
    return labels[exact.search(exact.prepare(sample, manhattan), points, 1, manhattan).ids[:, 0]]
