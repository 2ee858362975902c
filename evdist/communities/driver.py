"""From a graph of neighbours to the tree of its communities."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from evdist.base import FitContext
from evdist.blocks import Blocks, Kept, as_lazy_as, draw_sample, near
from evdist.blocks.few import rows_at
from evdist.blocks.gather import totals_by
from evdist.communities import resolution
from evdist.communities.building import build
from evdist.communities.hierarchy import MOST_PARTS, Hierarchy
from evdist.communities.merging import Pieces, merge_without_valley
from evdist.communities.resolution import Choice, Profile, Request
from evdist.communities.sparseness import SAMPLE_ROWS, Sparseness
from evdist.compiled.jit import Array
from evdist.graph.adjacency import Adjacency
from evdist.graph.coarsening import Condensed, coarsen, condense
from evdist.graph.leiden import leiden, modularity
from evdist.graph.undirected import UndirectedGraph
from evdist.neighbors.cell_index import CellIndex

# At a given resolution, Leiden is repeated up to this often, until modularity gains less than this.
MOST_ITERATIONS, LEAST_GAIN = 10, 1e-4
NEIGHBORS = 15  # GraphClustering's default, for the methods that start from its communities


class Found(NamedTuple):
    """``members`` has each object's leaf and whether it is a stray; ``excess`` is by leaf."""

    members: Blocks
    tree: Hierarchy
    excess: Array
    profile: Profile


class Search:
    """The steps of a fit on each object's ``distances`` to the neighbours with these ``ids``."""

    def __init__(self, distances: Blocks, ids: Blocks, request: Request, context: FitContext):
        self.distances, self.ids, self.request, self.context = distances, ids, request, context
        self.sparseness = Sparseness.of(draw_sample(distances, None, SAMPLE_ROWS, 0).values)

    @cached_property
    def graph(self) -> UndirectedGraph:
        self.context.progress.show("weighing the edges", 0.5)
        return UndirectedGraph.of_neighbors(self.distances, self.ids)

    @cached_property
    def excess(self) -> Blocks:
        return self.distances.map(self.sparseness.excess, width=1).upload().persist()

    def run(self) -> Found:
        """Choose a resolution, and build the tree there. A checkpoint keeps either step."""
        start, choice = (self.context / "resolution").once(self._choose_resolution)
        members, tree, excess = (self.context / "tree").once(
            partial(self._build_tree, start, choice)
        )
        return Found(members, tree, excess, choice.profile)

    def _choose_resolution(self) -> tuple[Blocks, Choice]:
        """Find the finest communities, merge them step by step, and choose a resolution."""
        graph = self.graph
        small = coarsen(graph, self._finest_scale, self.context)
        self.context.progress.show("choosing the resolution", 0.6)
        choose = partial(resolution.choose, self.request, small.scale, self.context.seed)
        found = small.graph.at_once(choose, small.labels, _sizes(small))
        return self._kept(small.of_objects(found.field(0), graph)), found.field(1).gather()[0]

    def _build_tree(self, start: Blocks, choice: Choice) -> tuple[Blocks, Hierarchy, Array]:
        """Improve the communities at that resolution, and build the tree around them."""
        graph, seed, fixed = self.graph, self.context.seed, self.request.resolution is not None
        start = near(start, graph.blocks).align(graph.lengths)
        labels, scale, best = start, choice.resolution / (graph.volume or 1), -np.inf
        for iteration in range(MOST_ITERATIONS if fixed else 1):
            self.context.progress.show("improving the communities", 0.7)
            context = replace(self.context, seed=seed + 1024 * (iteration + 1))
            small = condense(graph, labels, scale, context)
            found = small.graph.at_once(partial(_run_leiden, scale, context.seed), small.labels)
            [(count, reached)], pieces = found.field(1).gather(), found.field(0)
            labels = small.of_objects(pieces, graph).persist()
            if reached < best + LEAST_GAIN:
                break
            best = reached

        self.context.progress.show("building the tree", 0.85)
        groups = (
            np.arange(count) if fixed else self._group_into_clouds(labels, count, start, choice)
        )
        building = partial(build, self.request, groups, self._finest_scale, seed)
        found = small.graph.at_once(building, pieces, _sizes(small))
        [tree] = found.field(1).gather()
        members = self._kept(small.of_objects(found.field(0, width=2), graph))
        excess = self.excess.align(members.lengths)
        sums = near(members, excess).reduce(partial(_sums_by_leaf, tree.n_leaves), excess)
        return members, tree, sums / tree.sizes

    def _group_into_clouds(
        self, labels: Blocks, count: int, start: Blocks, choice: Choice
    ) -> Array:
        """Measure the communities' borders in one pass, and number the cloud of each."""
        graph, dimension = self.graph, self.sparseness.dimension
        measure = partial(_measure_borders, count, np.log(choice.inner_cuts))
        others = self.excess.align(graph.lengths), start, *graph.seen(labels)
        parts = replace(graph.blocks.map(measure, *others), known_lengths=None)
        weights, excess, inner = parts.reduce(tuple)
        inner = np.exp(inner / np.maximum(weights.sum(axis=1), 1e-30))
        densities = (-dimension / 2 * (excess + excess.T)).tocsr()
        return merge_without_valley(Pieces(weights, densities, inner), dimension)

    @property
    def _finest_scale(self) -> float:
        finest = self.request.finest_resolution(self.ids.n_rows, self.ids.width)
        return finest / (self.graph.volume or 1)

    def _kept(self, blocks: Blocks) -> Blocks:
        return Kept.of(as_lazy_as(blocks.persist(), self.ids))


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


def completed(tree: Hierarchy, members: Blocks, index: Any) -> Hierarchy:
    """Join the parts of a disconnected graph by the distances between their means."""
    if not isinstance(index, CellIndex) or not 2 < tree.n_parts <= MOST_PARTS:
        return tree
    parts = np.append(tree.clusters(tree.n_parts), tree.n_parts)
    ids = index.ids.align(index.points.lengths)
    sums, counts = index.points.reduce(
        partial(_sums_by_part, parts), rows_at(members.map(_leaves, width=1), ids)
    )
    return tree.completed(sums[:-1] / counts[:-1, None])


def _leaves(members: Array) -> Array:
    return members[:, 0]


def _sums_by_part(parts: Array, points: Array, leaves: Array) -> tuple[Array, Array]:
    rows = parts.take(leaves), np.arange(len(points))
    inside = scipy.sparse.csr_array((np.ones(len(points)), rows), (parts[-1] + 1, len(points)))
    return inside @ points, inside.sum(axis=1)


def _sizes(small: Condensed) -> Blocks:
    if small.nodes is None:
        return small.labels.map(np.ones_like)
    return totals_by(small.nodes, small.nodes.map(np.ones_like), small.labels.n_rows)


def _run_leiden(scale: float, seed: int, graph: Adjacency, labels: Array) -> tuple[Array, Any]:
    labels = leiden(graph, scale, seed, labels)
    return labels, (int(labels.max()) + 1, modularity(graph.of_groups(labels), scale))


def _measure_borders(
    count: int,
    log_inner_cuts: Array,
    graph: Adjacency,
    excess: Array,
    start: Array,
    table: Array,
    places: Array,
) -> tuple[Any, Any, Array]:
    """One block's sums for ``Pieces``.

    Each community inherits the mean inner cut of the ``start`` communities that its nodes came
    from, since measuring it again would take a pass.
    """
    own, shift = table.take(places[: graph.n_nodes]), 1 - excess.min(initial=0)
    graph, no_names = graph._replace(targets=places[graph.n_nodes :]), np.full(count, -1)
    shifted = graph._replace(
        weights=graph.weights * graph.at_edges((excess + shift).astype(np.float32))
    )
    weights, sums = (
        rows.summed(own, no_names, no_names, table).matrix() for rows in (graph, shifted)
    )
    inner = np.bincount(own, graph.volumes * log_inner_cuts.take(start), count)
    return weights, sums - shift * weights, inner


def _sums_by_leaf(n_leaves: int, members: Array, values: Array) -> Array:
    return np.bincount(members[:, 0] + 1, values, n_leaves + 1)[1:]
