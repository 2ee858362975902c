"""From the lists of neighbours to the tree of their graph's communities."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, wraps
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from evdist.base import FitContext
from evdist.blocks import Blocks, Kept, add, draw_sample, gather_rows, near
from evdist.blocks.few import rows_at
from evdist.blocks.gather import totals_by
from evdist.communities import resolution
from evdist.communities.building import build
from evdist.communities.hierarchy import MOST_PARTS, Hierarchy
from evdist.communities.merging import LINE, Pieces, merge_without_valley
from evdist.communities.resolution import Profile, Request
from evdist.communities.sparseness import SAMPLE_ROWS, Sparseness, dimension_of
from evdist.compiled.jit import Array
from evdist.graph.adjacency import Adjacency
from evdist.graph.coarsening import Condensed, coarsen, condense
from evdist.graph.leiden import consensus, leiden, modularity, weighted_by_runs
from evdist.graph.partitions import adjusted_rands
from evdist.graph.undirected import LEAST_CLOSENESS, UndirectedGraph, closeness
from evdist.neighbors.cell_index import CellIndex

NEIGHBORS = 15  # GraphClustering's default, for the methods that start from its communities
# The resolution is the mean of this many sweeps' choices, which take a thread each: any machine has
# two, so the second costs no time.
SWEEPS = 2
# At a given resolution a large graph is improved up to this often, until modularity gains less.
# Both are judgements: such a gain changes only the fourth digit of a modularity.
ROUNDS, LEAST_GAIN = 10, 1e-4
# For the consensus, each thread runs Leiden once on a graph of over MANY_EDGES, and else twice. If
# the two agree at an ARI below AGREED, the communities are weak, and it runs WEAK_RUNS times.
# These are judgements of what is worth the time, as any of the runs would serve.
MANY_EDGES, AGREED, WEAK_RUNS = 2**20, 0.8, 8


@dataclass(frozen=True, eq=False)
class Lists:
    """Each node's ``distances`` to its neighbours, their ``ids``, and its ``counts`` of rows."""

    distances: Blocks
    ids: Blocks
    counts: Blocks | None = None

    @cached_property
    def weights(self) -> Blocks:
        """What each neighbour weighs. An edge between repeated rows counts as the rarer."""
        if self.counts is None:
            return self.distances.map(_weights)
        counts = self.counts.align(self.ids.lengths)
        return self.distances.map(_counted_weights, counts, *gather_rows(counts, self.ids))

    @cached_property
    def graph(self) -> UndirectedGraph:
        """The undirected graph of these lists, weighted by ``weights``."""
        return UndirectedGraph.of_neighbors(self.weights, self.ids, np.asarray)

    @cached_property
    def sample(self) -> Array:
        """The rows of ``distances`` for a random sample of the nodes, in memory."""
        return draw_sample(self.distances, None, SAMPLE_ROWS, 0).values

    @cached_property
    def sparseness(self) -> Sparseness:
        return Sparseness.of(self.sample)


class Found(NamedTuple):
    """``members`` has each object's leaf and whether it is a stray; ``excess`` is by leaf."""

    members: Blocks
    tree: Hierarchy
    excess: Array
    profile: Profile
    resolution: float


def _kept_by_checkpoint(find: Callable[..., Found]) -> Callable[..., Found]:
    """Make the search for the tree a stage, whose result a resumed fit reads from its store."""

    @wraps(find)
    def once(lists: Lists, request: Request, context: FitContext) -> Found:
        stage = context / "communities"
        return Found._make(stage.once(lambda: tuple(find(lists, request, context))))

    return once


@_kept_by_checkpoint
def find_tree(lists: Lists, request: Request, context: FitContext) -> Found:
    """Choose a resolution, find the communities there, and build the tree around them.

    Where the graph fits in one task, all of that is a single computation on the cluster.
    """
    context.progress.show("weighing the edges", 0.5)
    graph, seed = lists.graph, context.seed
    finest = request.finest_resolution(lists.ids.n_rows, lists.ids.width) / (graph.volume or 1)
    small = coarsen(graph, finest, context)
    context.progress.show("finding the communities", 0.6)
    n_steps = resolution.walk_steps(lists.ids.width)
    choose = partial(resolution.choose, request, n_steps, small.scale)
    seeds = [seed + 8192 * k for k in range(SWEEPS)]
    choice = small.graph.in_parallel(choose, seeds, small.labels, _sizes(small))
    choice = choice.map(resolution.averaged).pinned("choice")
    choice = replace(choice, known_lengths=(small.labels.n_rows,))
    if small.nodes is not None:
        choice = choice.persist()
    *by_node, chosen, profile, smallest = map(choice.field, range(len(resolution.Choice._fields)))
    start, inner_cuts = (small.of_objects(own, graph) for own in by_node)
    if small.nodes is None:
        small = small._replace(labels=start)
    else:  # whose groups were made before the resolution was known
        scale = chosen.gather()[0] / graph.volume
        n_rounds = 1 if request.resolution is None else ROUNDS
        small = _condense_at(scale, graph, start.persist(), n_rounds, context)
        at_finest = partial(_run_leiden, resolution=finest * graph.volume, seed=seed)
        smallest = small.graph.at_once(at_finest)

    runs = small.graph.in_parallel(_runs, [own + 2048 for own in seeds], chosen)
    agree = partial(_agree, request, seed)
    pieces = small.graph.at_once(agree, chosen, small.labels, runs)

    borders = _borders(lists, small.of_objects(pieces, graph), inner_cuts, pieces.map(np.max))
    noise = math.sqrt(NEIGHBORS / max(np.isfinite(lists.sample).sum(axis=1).mean(), 1))
    clouds = borders.map(partial(_find_clouds, request, noise))
    with_islands = request.resolution is None and lists.sparseness.dimension > LINE
    building = partial(build, request, with_islands, n_steps, finest, seed)
    built = small.graph.at_once(building, pieces, smallest, _sizes(small), clouds)
    built = built.map(_with_choice, profile, chosen).persist()
    members = small.of_objects(built.field(0, width=2), graph)
    members = members if small.nodes is None else members.persist()
    excess = near(lists.distances.map(lists.sparseness.excess, width=1), members)
    n_leaves = built.field(1).whole_for_each(members)
    sums = members.column(0).map(_sums_by_leaf, excess.align(members.lengths), n_leaves).merged(add)
    [((tree, *of_choice), totals)] = built.field(2).zip(sums).gather()
    return Found(Kept.like(lists.ids, members), tree, totals / tree.sizes, *of_choice)


def few_neighbors(n_rows: int) -> int:
    """The default length of a list of neighbours: ``NEIGHBORS``, or half the rows if less.

    Lists that are much longer than the clusters would hide the gaps between them.
    """
    return max(min(NEIGHBORS, n_rows // 2), 1)


def link_parts(tree: Hierarchy, members: Blocks, index: Any) -> Hierarchy:
    """Complete the tree of a disconnected graph, by the distances between its parts' means.

    Column 0 of ``members`` has each object's leaf. The tree is returned as it is if the neighbour
    ``index`` holds no dense rows, or if the parts are under three or over ``MOST_PARTS``.
    """
    if not isinstance(index, CellIndex) or not 2 < tree.n_parts <= MOST_PARTS:
        return tree
    parts = np.append(tree.clusters(tree.n_parts), tree.n_parts)
    leaves = rows_at(members.column(0), index.ids.align(index.points.lengths))
    sums, counts = index.points.reduce(partial(_sums_by_part, parts), leaves)
    return tree.completed(sums[:-1] / counts[:-1, None])


def _weights(distances: Array) -> Array:
    """Each neighbour's weight in the graph, from its distance; 0 for an absent one.

    It is the ``closeness`` squared, so that a group of fewer objects than neighbours is all but
    disconnected if it stands apart.
    """
    return np.maximum(np.square(closeness(distances)), LEAST_CLOSENESS) * np.isfinite(distances)


def _counted_weights(distances: Array, counts: Array, table: Array, places: Array) -> Array:
    """Each neighbour's weight, where nodes stand for ``counts`` repeated rows.

    ``table[places]`` has the neighbours' counts. Each of the plain ``_weights`` is multiplied by
    the root of the lesser count, since an edge weighs the square of its ends' weights.
    """
    rarer = np.minimum(counts[:, None], table.take(places))
    return _weights(distances) * np.sqrt(rarer, dtype=np.float32)


def _sizes(small: Condensed) -> Blocks:
    """How many objects each node stands for."""
    if small.nodes is None:
        return small.labels.map(np.ones_like)
    return totals_by(small.nodes, small.nodes.map(np.ones_like), small.labels.n_rows)


def _condense_at(
    scale: float, graph: UndirectedGraph, labels: Blocks, n_rounds: int, context: FitContext
) -> Condensed:
    """Improve the communities of a large graph, and shrink it to groups that lie within them.

    ``labels`` are the communities to start from, and ``scale`` is the resolution over the graph's
    volume. It takes ``n_rounds``, or fewer if modularity stops rising.
    """
    best = -np.inf
    for turn in range(1, n_rounds + 1):
        seed = context.seed + 1024 * turn
        small = condense(graph, labels, scale, replace(context, seed=seed))
        if turn == n_rounds:
            break
        found = small.graph.at_once(partial(_improve, scale, seed), small.labels).persist()
        if (reached := found.field(1).gather()[0]) < best + LEAST_GAIN:
            return small._replace(labels=found.field(0))
        labels, best = small.of_objects(found.field(0), graph).persist(), reached
    return small


def _improve(scale: float, seed: int, graph: Adjacency, labels: Array) -> tuple[Array, float]:
    """Run Leiden once from these labels. Gives the labels that result, and their modularity."""
    labels = leiden(graph, scale, seed, labels)
    return labels, modularity(graph.of_groups(labels), scale)


def _run_leiden(graph: Adjacency, resolution: float, seed: int) -> Array:
    """Each node's community at this resolution, after two iterations of Leiden."""
    scale = resolution / (graph.volumes.sum() or 1)
    return leiden(graph, scale, seed + 32, leiden(graph, scale, seed))


def _runs(graph: Adjacency, resolution: float, seed: int) -> list[Array]:
    """Partitions by Leiden with different seeds, from which a consensus is made.

    A large graph gets one. Any other gets two, or ``WEAK_RUNS`` if those two disagree.
    """
    more = (_run_leiden(graph, resolution, seed + 64 * turn) for turn in range(WEAK_RUNS))
    if len(graph.targets) > MANY_EDGES:
        return [next(more)]
    runs = list(islice(more, 2))
    return runs if adjusted_rands(runs, graph.volumes).min() >= AGREED else [*runs, *more]


def _agree(
    request: Request,
    seed: int,
    graph: Adjacency,
    resolution: float,
    start: Array,
    by_thread: list[list[Array]],
) -> Array:
    """Each node's community in the consensus of ``start`` and each thread's Leiden partitions.

    Where the runs disagreed, they also reweigh the edges; but not at a resolution that the user
    gave, where the result must maximise plain modularity.
    """
    runs, scale = [start, *chain(*by_thread)], resolution / (graph.volumes.sum() or 1)
    if request.resolution is not None or max(map(len, by_thread)) < WEAK_RUNS:
        return consensus(graph, scale, seed, runs)
    usual = consensus(weighted_by_runs(graph, runs), scale, seed, runs)
    # Objects that the runs dispute are left in splinters, which the true weights join to others.
    return leiden(graph.of_groups(usual), scale, seed).take(usual)


def _borders(lists: Lists, labels: Blocks, inner_cuts: Blocks, last: Blocks) -> Blocks:
    """One block with the sums of ``_measure_borders`` over the whole graph.

    ``labels`` has each object's community, numbered up to ``last``. ``inner_cuts`` has for each
    object the normalised cut that would split its community.
    """
    graph = lists.graph
    counted = [] if lists.counts is None else [lists.weights]
    density = lists.distances.map(partial(_density_terms, lists.sparseness), *counted, width=2)
    columns = (near(own, graph.blocks).align(graph.lengths) for own in (density, inner_cuts))
    others = last.whole_for_each(graph.blocks), *columns, *graph.seen(labels)
    return graph.blocks.map(_measure_borders, *others).merged(add)


def _density_terms(sparseness: Sparseness, distances: Array, weights: Array | None = None) -> Array:
    """Two columns for a block of nodes: the log radius less the usual one, and 1 / dimension.

    Both are estimated from each node's ``distances`` to its neighbours. With the ``weights`` of
    repeated rows, it is the radius if those rows were spread out.
    """
    excess, gaps = sparseness.excess(distances), sparseness.mean_gaps(distances)
    if weights is not None:
        counted, plain = (np.square(x).sum(axis=1) + 1e-30 for x in (weights, _weights(distances)))
        excess -= np.log(counted / plain) / sparseness.dimension
    return np.column_stack([excess, gaps])


def _measure_borders(
    graph: Adjacency, last: int, density: Array, inner_cuts: Array, table: Array, places: Array
) -> tuple[Any, ...]:
    """Sum, over one block of the graph, what ``_find_clouds`` needs to know of the communities.

    Gives two sparse matrices between communities: the edges' weights, and those times their node's
    excess radius. Then two sums for each community, weighted by volume: of the logarithms of its
    nodes' ``inner_cuts``, and of their 1 / dimension. The inner cuts are inherited from the nodes,
    since measuring them again would take another sweep of the resolutions.

    ``density`` is from ``_density_terms``. ``table[places]`` has the community, from 0 to ``last``,
    of each of the block's nodes and then of each edge's target.
    """
    excess, gaps = density.T
    own, shift = table.take(places[: graph.n_nodes]), 1 - excess.min(initial=0)
    graph, no_names = graph._replace(targets=places[graph.n_nodes :]), np.full(last + 1, -1)
    # Weights must be positive to be summed.
    shifted = graph.weights * graph.at_edges((excess + shift).astype(np.float32))
    weights, sums = (
        rows.summed(own, no_names, no_names, table).matrix()
        for rows in (graph, graph._replace(weights=shifted))
    )
    totals = (np.bincount(own, graph.volumes * x, last + 1) for x in (np.log(inner_cuts), gaps))
    return weights, sums - shift * weights, *totals


def _find_clouds(request: Request, noise: float, borders: tuple[Any, ...]) -> Array:
    """Each community's cluster: pieces of one region of even density, a *cloud*, share one.

    ``borders`` has the sums of ``_measure_borders``, and ``noise`` the error of the density beside
    that with 15 neighbours. At a resolution that the user gave, nothing is merged.
    """
    weights, excess, inner, gaps = borders
    if request.resolution is not None:
        return np.arange(len(inner))
    volumes, radii = np.maximum(weights.sum(axis=1), 1e-30), ((excess + excess.T) / 2).tocsr()
    own = np.exp(inner / volumes), dimension_of(gaps / volumes)
    return merge_without_valley(Pieces(weights, radii, *own), noise)


def _with_choice(built: tuple[Array, Hierarchy], *choice: Any) -> tuple[Array, int, Any]:
    """Regroup ``build``'s result as (the nodes' columns, the number of leaves, (tree, *choice)).

    Each field can then be fetched without the others.
    """
    columns, tree = built
    return columns, tree.n_leaves, (tree, *choice)


def _sums_by_part(parts: Array, points: Array, leaves: Array) -> tuple[Array, Array]:
    """The sum and the number of a block's ``points`` in each connected part of the graph.

    ``leaves`` has each point's leaf, and ``parts`` each leaf's part, with a last one for leaf −1.
    """
    rows = parts.take(leaves), np.arange(len(points))
    inside = scipy.sparse.csr_array((np.ones(len(points)), rows), (parts[-1] + 1, len(points)))
    return inside @ points, inside.sum(axis=1)


def _sums_by_leaf(leaves: Array, values: Array, n_leaves: int) -> Array:
    """Sum the objects' ``values`` by their leaf, without the objects in no leaf (−1)."""
    return np.bincount(leaves + 1, values, n_leaves + 1)[1:]
