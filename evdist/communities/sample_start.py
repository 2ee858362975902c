"""Labels for EK-NNclus's sweeps to start from, among very many objects."""

from functools import partial
from typing import cast

from evdist.base import FitContext
from evdist.blocks import SILENT, Blocks
from evdist.communities.driver import communities, few_neighbors
from evdist.compiled.jit import Array
from evdist.intake import read_table
from evdist.neighbors import exact
from evdist.neighbors.cell_index import CellIndex
from evdist.neighbors.distance import as_lengths
from evdist.neighbors.edges import Edges, build_graph


def start_from_sample(graph: Edges, size: int, context: FitContext) -> Blocks:
    """Give each object of the graph's index the community of the nearest sampled one."""
    context.progress.show("clustering a sample")
    index = cast(CellIndex, graph.index)
    seed, shards, metric = context.random_state, index.shards, index.distance.metric
    points = index.sample(size, seed)
    own = build_graph(read_table(points), few_neighbors(len(points)), metric, seed, SILENT)
    lengths = own.distances.map(partial(as_lengths, metric))
    labels = communities(lengths, own.ids, FitContext(seed))[0].compute()
    nearest = partial(_nearest_label, points[labels >= 0], labels[labels >= 0], shards.manhattan)
    return shards.apply(nearest, index.n_rows, graph.ids.lengths[0])


def _nearest_label(sample: Array, labels: Array, manhattan: bool, points: Array) -> Array:
    return labels[exact.search(exact.prepare(sample, manhattan), points, 1, manhattan).ids[:, 0]]
