"""Merging whole communities: the small ones, the pieces of one cloud, and finally all of them."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from evdist.compiled.jit import Array, frozen
from evdist.graph.adjacency import Adjacency
from evdist.graph.partitions import numbered, of_members
from evdist.graph.union_find import connected_parts

# The limits below lie just above what Gaussian and uniform clouds give, of 100 to 20,000 objects in
# 1 to 50 dimensions.
# The fall of the log density, from a community to its border with another, that keeps them apart.
VALLEY = 0.6
# The rise from both that shows a cut through the middle of a cloud. Chance gives less.
RIDGE = 0.15
# In a cloud of d dimensions, a cut within a piece is 2^(1/d) times as costly as that between two
# pieces. Chance and ragged borders raise that to about SLACK · exp(GAP / d).
SLACK, GAP = 1.2, 2.5
# A union must stand out from its surroundings this many times as well as its pieces did.
GAIN = 2
# Nor may the density fall by more than MEAN_VALLEY + VOIDS / d at its inner borders, on average.
# Cuts seek out the voids that chance leaves, which matter most in few dimensions.
MEAN_VALLEY, VOIDS = 0.07, 0.55
# A piece of a cloud loses weight through every border, so with b borders its isolation is about
# log(BORDERS / b) in any dimension. What it has beyond that is its *surplus*. In a cloud, the mean
# surplus and two deviations of the isolations add up to less than LEEWAY + RAGGED / d², since
# borders are most ragged in few dimensions. Real clusters that touch lose less, and differ more.
BORDERS, LEEWAY, RAGGED = 5, 0.9, 3.5
# Along a thin shape, a border is one spot with about 15 objects, where Leiden has sought out the
# widest gap. The log density there falls by up to this: five times its error of 1 / √15.
CHAIN_VALLEY = 1.3
# A border that is this many times lighter than a cut through either piece is a neck between two
# clusters. That does not hold on a line, where chance gaps all but disconnect the graph. A line's
# dimension is estimated at 1.3.
NECK, LINE = 4, 1.5
# So many pieces in a row are a thin shape. Fewer may well be clusters that happen to lie so.
SHORTEST_CHAIN = 4


def linked(n_nodes: int, links: Array) -> Array:
    """Each node's connected part, in the graph whose edges are these (m, 2) pairs."""
    edges = scipy.sparse.coo_array((np.ones(len(links)), tuple(links.T)), (n_nodes, n_nodes))
    return connected_components(edges, directed=False)[1]


def linked_in_lists(ids: Array, kept: Array) -> Array:
    """``linked`` for the graph of the ``kept`` entries of these lists of neighbours."""
    return linked(len(ids), np.column_stack([np.nonzero(kept)[0], ids[kept]]))


def connected(graph: Adjacency, groups: Array) -> Array:
    """Split each group into its connected parts, which are numbered from 0."""
    return numbered(connected_parts(graph.starts, graph.targets, frozen(groups, np.int64)))


def absorbed(graph: Adjacency, sizes: Array, least: int) -> Array:
    """Each node's group, once every group smaller than ``least`` has joined its most tied one.

    ``sizes`` has each node's number of objects. A small group with no edge to another stays.
    """
    groups = np.arange(graph.n_nodes)
    while True:
        sources = graph.at_edges(np.arange(graph.n_nodes))
        edges = np.flatnonzero(sizes.take(sources) < least)
        if not len(edges):
            return groups
        edges = edges[np.lexsort((-graph.weights[edges], sources[edges]))]
        best = edges[np.diff(sources[edges], prepend=-1) > 0]
        joined = linked(graph.n_nodes, np.column_stack([sources[best], graph.targets[best]]))
        graph, sizes, groups = graph.of_groups(joined), np.bincount(joined, sizes), joined[groups]


def merge_order(graph: Adjacency, power: int = 2) -> tuple[Array, Array]:
    """Pairs of nodes whose groups merge in turn until no edge is left, and the weights of the ties.

    The two with the largest w / (a b)^power go first, for volumes a and b and a tie of weight w.
    Modularity has the power 1, which leaves small groups apart while large ones merge.
    """
    names, heights = np.arange(graph.n_nodes), np.full(graph.n_nodes, np.inf)
    found = [(np.empty((0, 2), np.int64), np.empty(0), np.empty(0))]
    while len(graph.targets):
        a, b, volumes = graph.at_edges(np.arange(graph.n_nodes)), graph.targets, graph.volumes
        ties = graph.weights / (volumes[a] * volumes[b]) ** power
        best = _mutual_best(a, b, ties, graph.n_nodes)
        a, b = a[best], b[best]
        heights[a] = np.minimum(ties[best], np.minimum(heights[a], heights[b]))
        found.append((np.column_stack([names[a], names[b]]), graph.weights[best], heights[a]))
        groups, kept = _paired(a, b, graph.n_nodes)
        graph, names, heights = graph.of_groups(groups), names[kept], heights[kept]
    links, weights, heights = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(-heights, kind="stable")
    return links[order], weights[order]


def merged_down(graph: Adjacency, n_merges: int) -> Array:
    """Each node's group after this many merges in ``merge_order``, if there are edges enough."""
    return linked(graph.n_nodes, merge_order(graph)[0][: max(n_merges, 0)])


@dataclass(frozen=True, eq=False)
class Pieces:
    """Communities, as symmetric sparse matrices with a row and a column for each.

    Attributes
    ----------
    weights
        Of the edges between two communities, and on the diagonal within one.
    radii
        The sum over those edges of their weight times the ``Sparseness.excess`` there.
    inner_cuts
        The normalised cut that it takes to split each community.
    dimensions
        The intrinsic one of each. Texts of two kinds can differ in it several times over.
    """

    weights: Any
    radii: Any
    inner_cuts: Array
    dimensions: Array

    @cached_property
    def volumes(self) -> Array:
        """The total weight of each community's edges."""
        return np.maximum(self.weights.sum(axis=1), 1e-30)

    @property
    def leaks(self) -> Array:
        """The share of each community's weight that is on edges to other communities."""
        return np.maximum(1 - self.weights.diagonal() / self.volumes, 1e-12)

    @property
    def isolation(self) -> Array:
        """The logarithm of how much easier it is to stay in a community than in a half of it."""
        return np.log(self.inner_cuts / self.leaks)

    @property
    def n_borders(self) -> Array:
        """The effective number of communities that each one touches, by the borders' weights."""
        upper = scipy.sparse.triu(self.weights, 1).astype(float)
        outer = upper + upper.T
        return outer.sum(axis=1) ** 2 / np.maximum(outer.power(2).sum(axis=1), 1e-30)

    def joined(self, groups: Array, inner_cuts: Array) -> "Pieces":
        """The unions of these groups, which have these inner cuts."""
        members = scipy.sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
        weights, radii = ((members @ own @ members.T).tocsr() for own in (self.weights, self.radii))
        return Pieces(weights, radii, inner_cuts, 1 / self.means(groups, 1 / self.dimensions))

    def means(self, groups: Array, values: Array) -> Array:
        """Each group's mean, by volume, of a value for each community."""
        return np.bincount(groups, self.volumes * values) / np.bincount(groups, self.volumes)

    @cached_property
    def borders(self) -> "Borders":
        """The pairs of communities that touch, and how far the density falls between each."""
        edges = scipy.sparse.triu(self.weights, 1).tocoo()
        ends = np.array(edges.coords)
        inner = self.radii.diagonal() / np.maximum(self.weights.diagonal(), 1e-30)
        radii = self.radii[*ends] / edges.data if edges.nnz else np.empty(0)
        dimensions = 2 / (1 / self.dimensions[ends]).sum(axis=0)
        return Borders(ends[0], ends[1], edges.data, dimensions * (radii - inner[ends]), dimensions)


class Borders(NamedTuple):
    """The pairs of communities that touch, and the weight and the dimension of their border.

    ``falls`` has two rows: how far the log density falls from ``a`` to the border, and from ``b``.
    """

    a: Array
    b: Array
    weights: Array
    falls: Array
    dimensions: Array


def cut_of_union(own_cuts: Array, between: Array, balance: Array) -> Array:
    """The normalised cut that would split a union of communities.

    It is a geometric mean of the cut ``between`` the parts and their ``own_cuts``. ``balance``
    weighs the first: 1 for parts of equal volume, and 0 if one is nearly all of the union.
    """
    return between**balance * own_cuts ** (1 - balance)


def merge_without_valley(pieces: Pieces, noise: float) -> Array:
    """Each community's group: the pieces of one cloud of even density, or thin shape, share one.

    Modularity cuts up any cloud that is large enough. Two pieces are joined if the density does
    not fall between them, and if the cut between them is no cheaper than their size explains.
    The limits are for lists of 15 neighbours. With K, the density has ``noise`` = √(15 / K) times
    that error, and short lists also let the pieces differ more.
    """
    pieces = replace(pieces, radii=pieces.radii / noise)
    groups = _join_chains(pieces)
    # A cut across a row of k pieces is as heavy as across one, and parts k times the volume.
    across_rows = np.bincount(groups, pieces.inner_cuts) / np.bincount(groups) ** 2
    merged = pieces.joined(groups, across_rows)
    while True:
        (a, b, weights, falls, dimensions), volumes = merged.borders, merged.volumes
        cuts, inner = weights * (1 / volumes[a] + 1 / volumes[b]), merged.inner_cuts.copy()
        # Where the border is the densest part, a long cloud has been cut across, like a line.
        dimensions = np.where(falls.max(axis=0) < -RIDGE, 1, dimensions)
        costly = np.minimum(inner[a], inner[b]) < SLACK * np.exp(GAP / dimensions) * cuts
        pairs = np.flatnonzero(costly & (falls.min(axis=0) < VALLEY))
        if not len(pairs):
            break
        pairs = pairs[_mutual_best(a[pairs], b[pairs], cuts[pairs], len(inner))]
        a, b = a[pairs], b[pairs]
        share = volumes[a] / (volumes[a] + volumes[b])
        own = inner[a] ** share * inner[b] ** (1 - share)
        inner[a] = cut_of_union(own, cuts[pairs], 4 * share * (1 - share))
        paired, kept = _paired(a, b, len(inner))
        groups, merged = paired[groups], merged.joined(paired, inner[kept])
    convincing = _is_convincing_union(pieces, groups, merged, noise)
    return numbered(np.where(convincing[groups], groups, len(groups) + np.arange(len(groups))))


def _join_chains(pieces: Pieces) -> Array:
    """Each piece's group, once those in a long row with no dip in density between are joined.

    In a row, each piece touches two others at most. Such pieces are cuts of one thin shape.
    """
    (a, b, weights, falls, dimensions), count = pieces.borders, len(pieces.inner_cuts)
    degrees = np.bincount(np.append(a, b), minlength=count)
    across = pieces.inner_cuts * pieces.volumes / 4  # the weight of a cut through a piece
    neck = (NECK * weights < np.minimum(across[a], across[b])) & (dimensions > LINE)
    in_row = (np.maximum(degrees[a], degrees[b]) <= 2) & (falls.min(axis=0) < CHAIN_VALLEY) & ~neck
    links = np.column_stack([a, b])[in_row]
    chains = linked(count, links)
    return linked(count, links[np.bincount(chains)[chains[links[:, 0]]] >= SHORTEST_CHAIN])


def _is_convincing_union(pieces: Pieces, groups: Array, unions: Pieces, noise: float) -> Array:
    """Which unions are clearly more isolated than their pieces, with no valley on average.

    Among real clusters that touch, chance alone lets some pairs merge, and those form chains.

    ``groups`` has each piece's union. A valley is a fall of the density at a border between pieces.
    """
    # A piece with no edge to the others has an unbounded isolation, which would swamp the means.
    isolation, mean = np.minimum(pieces.isolation, 5), partial(pieces.means, groups)
    a, b, weights, falls, _ = pieces.borders
    inside, counts = weights * (groups[a] == groups[b]), np.bincount(groups)
    # Pieces in a row, with no more borders than pieces, are like those of a line.
    in_row = np.bincount(groups[a], inside > 0, len(counts)) <= counts
    in_row &= (counts >= SHORTEST_CHAIN) | (unions.dimensions <= LINE)
    voids = VOIDS / np.where(in_row, 1, unions.dimensions)
    beyond = falls.mean(axis=0) - MEAN_VALLEY - voids[groups[a]]
    level = np.bincount(groups[a], inside * beyond, len(counts)) <= 0
    surplus = isolation + np.log(np.maximum(pieces.n_borders, 1) / BORDERS)
    upper = mean(surplus) + 2 * np.sqrt(mean(np.square(isolation - mean(isolation)[groups])))
    cloudlike = in_row | (upper < max(noise, 1) * (LEEWAY + RAGGED / unions.dimensions**2))
    return (unions.isolation > mean(isolation) + np.log(GAIN)) & level & cloudlike


def _mutual_best(a: Array, b: Array, scores: Array, n_nodes: int) -> Array:
    """The positions of the edges (a, b) with a < b that have the top score at both their ends."""
    edges = np.flatnonzero(a < b)
    edges = edges[np.argsort(scores[edges], kind="stable")]
    ranks, best = np.arange(len(edges)), np.full(n_nodes, -1)
    for ends in (a, b):
        np.maximum.at(best, ends[edges], ranks)
    return edges[(best[a[edges]] == ranks) & (best[b[edges]] == ranks)]


def _paired(a: Array, b: Array, n_nodes: int) -> tuple[Array, Array]:
    """The groups once each ``b`` has joined its ``a``, and the node that stands for each group."""
    names = np.arange(n_nodes)
    names[b] = a
    groups = numbered(names)
    return groups, of_members(groups, names)
