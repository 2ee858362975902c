"""The order in which the tree's leaves merge, which decides every level but the one found."""

from itertools import repeat

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from evdist.communities.merging import merge_order
from evdist.communities.resolution import information_terms
from evdist.compiled.jit import Array
from evdist.graph.adjacency import Adjacency
from evdist.graph.leiden import coarsened
from evdist.graph.partitions import numbered, of_members


def order_links(
    graph: Adjacency, pieces: Array, clusters: Array, n_steps: float, scale: float, seed: int
) -> Array:
    """The pairs of leaves, which are the nodes of ``graph``, in the order in which they merge.

    The merges first form ever larger Leiden communities within the ``pieces``, from the resolution
    ``scale`` down. Then they form the ``clusters``, and last join those as far as edges connect
    them. ``n_steps`` is the length of the random walk that scores a level.
    """
    stages, groups = [], np.arange(graph.n_nodes)
    for step in coarsened(graph.within(pieces), scale, seed):
        stages.append(groups := step[groups])
    # Up to the pieces, merges follow modularity as the stages do. Beyond, they even out sizes.
    powers = [*zip(stages, repeat(1)), (clusters, 2), (np.zeros_like(clusters), 2)]
    links, ties = _merge_in_stages(graph, powers)
    within = graph.n_nodes - clusters.max() - 1
    links[:within] = links[_put_real_splits_last(graph, links[:within], ties[:within], n_steps)]
    return links


def _merge_in_stages(graph: Adjacency, stages: list[tuple[Array, int]]) -> tuple[Array, Array]:
    """``merge_order``, but through nested partitions of the nodes, each with its own power."""
    found, leaves = [(np.empty((0, 2), np.int64), np.empty(0))], np.arange(graph.n_nodes)
    for stage, power in stages:
        groups = numbered(stage[leaves])
        if groups.max() + 1 < graph.n_nodes:
            links, ties = merge_order(graph.within(groups), power)
            found.append((leaves[links], ties))
            graph, leaves = graph.of_groups(groups), of_members(groups, leaves)
    links, ties = map(np.concatenate, zip(*found, strict=True))
    return links, ties


def _put_real_splits_last(graph: Adjacency, links: Array, ties: Array, n_steps: float) -> Array:
    """A new order for the merges ``links``, which builds the same tree. ``ties`` are their weights.

    Modularity splits the largest cluster first, even where that is one class and a smaller one
    holds two. So the merges that lose ``information`` move to the end, the greatest loss last, and
    a finer level undoes them first. The others keep their order: by information alone, the finer
    levels would peel off splinters.
    """
    n_leaves, groups = graph.n_nodes, DisjointSet(range(graph.n_nodes))
    volumes, cuts = graph.volumes.tolist(), graph.cuts.tolist()
    # As in scipy's linkage, merge k makes the cluster n_leaves + k from its two children.
    children, newest = [], list(range(n_leaves))
    for (one, other), tie in zip(links.tolist(), ties.tolist(), strict=True):
        children.append((a := newest[groups[one]], b := newest[groups[other]]))
        groups.merge(one, other)
        newest[groups[one]] = len(volumes)
        volumes.append(volumes[a] + volumes[b])
        cuts.append(max(cuts[a] + cuts[b] - 2 * tie, 0))
    terms = information_terms(np.array(volumes), np.array(cuts), graph.volumes.sum(), n_steps)
    losses = np.zeros(len(terms))
    for union, (a, b) in enumerate(children, n_leaves):
        # A union follows its children, so it takes the loss of either if that is greater.
        losses[union] = max(terms[a] + terms[b] - terms[union], losses[a], losses[b])
    return np.argsort(losses[n_leaves:], kind="stable")
