"""Labels for EK-NNclus's sweeps to start from, among very many objects."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from evdist.base import FitContext
from evdist.blocks import SILENT, Blocks, join
from evdist.blocks.few import rows_at
from evdist.communities.building import ISLAND_TIES
from evdist.communities.driver import communities, few_neighbors
from evdist.communities.evidence import Level
from evdist.communities.sampling import FEWEST_STRANGE
from evdist.compiled.jit import Array
from evdist.intake import read_table
from evdist.neighbors import exact
from evdist.neighbors.cell_index import CellIndex
from evdist.neighbors.distance import as_lengths
from evdist.neighbors.edges import build_graph

# What an object learns from the nearest sampled one.
NEAREST = np.dtype([("label", np.int64), ("cost", np.float64)])


def start_from_sample(index: CellIndex, ids: Blocks, size: int, context: FitContext) -> Blocks:
    """Give each indexed object the community of the nearest sampled one.

    A cluster that is too rare to show in the sample gets a label of its own, if the objects' lists
    of neighbours, ``ids``, set it apart.
    """
    context.progress.show("clustering a sample")
    points, labels = _cluster_sample(index, size, context.random_state)
    search = partial(_nearest_sampled, points, labels, index.shards.manhattan)
    nearest = index.shards.apply(search, index.n_rows).persist()
    far, costs = nearest.reduce(_farthest_in_block, nearest.positions(), merge=_keep_farthest)
    far = far[costs > 0]  # so that no group with a sampled point is closed
    lists = rows_at(ids, Blocks.from_memory(far)).compute() if len(far) else None
    groups = far if lists is None else _closed_groups(far, lists)
    rare = far[groups >= 0], labels.max() + 1 + groups[groups >= 0]
    return nearest.map(itemgetter("label")).map(partial(_relabelled, *rare), nearest.positions())


def _cluster_sample(index: CellIndex, size: int, seed: int) -> tuple[Array, Array]:
    """Sampled points and their communities, without the outliers, which may be a rare cluster's."""
    points, metric = index.sample(size, seed), index.distance.metric
    graph = build_graph(read_table(points), few_neighbors(len(points)), metric, seed, SILENT)
    lengths = graph.distances.map(partial(as_lengths, metric))
    found = communities(lengths, graph.ids, FitContext(seed))
    labels, strays = (own.compute() for own in found)
    level = Level.of_labels(found[0].align(lengths.lengths), labels.max() + 1, lengths, graph.ids)
    usual = level.empty_mass(level.sparseness.excess(lengths.compute()), labels, strays) <= 0.5
    kept = usual if usual.any() else labels >= 0
    return points[kept], labels[kept]


def _nearest_sampled(sample: Array, labels: Array, manhattan: bool, points: Array) -> Array:
    costs, ids = exact.search(exact.prepare(sample, manhattan), points, 1, manhattan)
    found = np.empty(len(points), NEAREST)
    found["label"], found["cost"] = labels[ids[:, 0]], costs[:, 0]
    return found


def _farthest_in_block(nearest: Array, rows: range) -> tuple[Array, Array]:
    return _keep_farthest([(np.asarray(rows), nearest["cost"])])


def _keep_farthest(parts: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Of rows in order and their costs, those with the highest."""
    rows, costs = join(parts)
    kept = np.sort(np.argsort(-costs, kind="stable")[:FEWEST_STRANGE])
    return rows[kept], costs[kept]


def _closed_groups(rows: Array, ids: Array) -> Array:
    """Number the groups of these sorted rows that list hardly any other object; −1 for the rest.

    A group's rows all lead to each other, so it leaves out the outliers that merely list it.
    """
    places = np.minimum(np.searchsorted(rows, ids), len(rows) - 1)
    sources, columns = np.nonzero(listed := rows[places] == ids)
    edges = np.ones(len(sources), bool), (sources, places[sources, columns])
    links = scipy.sparse.csr_array(edges, (len(rows), len(rows)))
    groups = connected_components(links, connection="strong")[1]
    leaving = np.bincount(groups, (~listed | (groups[places] != groups[:, None])).sum(axis=1))
    closed = leaving < ISLAND_TIES * ids.shape[1]
    return np.where(closed, np.cumsum(closed) - 1, -1)[groups]


def _relabelled(rare: Array, names: Array, labels: Array, rows: range) -> Array:
    labels, own = labels.copy(), (rare >= rows.start) & (rare < rows.stop)
    labels[rare[own] - rows.start] = names[own]
    return labels
