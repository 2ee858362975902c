"""Long walks from the labels, on a graph that one process holds (Zhou et al. 2004)."""

import math

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from evdist.blocks import refuse_if_huge
from evdist.compiled.jit import Array
from evdist.graph.adjacency import Adjacency

# A walk first lasts about until it would have met another label: it ends at each step with the
# chance that a node is labelled, within these limits. A much longer one forgets where it began.
LEAST_ENDING, MOST_ENDING = 0.01, 0.5
# In few dimensions walks advance slowly. Walks this much longer are added while a tenth of the
# nodes in their reach get under this share of the mean visits, and while the work stays bounded.
LONGER, FEW_VISITS, MOST_WORK = 8, 0.1, 2**31
# A few labels say little of how common a class is, so each counts as if it had this many more.
PRIOR_LABELS = 20
# The error of the solution falls to about exp(−PRECISION).
PRECISION = 6
TINY = np.finfo(float).tiny


def shares(graph: Adjacency, votes: scipy.sparse.csr_array) -> Array:
    """For each node, shares of the classes that sum to 1, or zeros if no path leads to a label."""
    refuse_if_huge(56 * math.prod(votes.shape), "Spreading these classes", "Use fewer of them.")
    counts, degrees = votes.sum(axis=0), graph.cuts
    degrees[degrees == 0] = 1
    sources = votes.toarray() * ((counts + PRIOR_LABELS) / np.where(counts > 0, counts, 1))
    ending = np.clip(counts.sum() / graph.n_nodes, LEAST_ENDING, MOST_ENDING)
    step = graph.matrix()
    step.data /= graph.at_edges(degrees)
    parts = connected_components(step, directed=False)[1]
    reachable = np.bincount(parts, sources.any(axis=1))[parts] > 0
    visits = np.zeros_like(sources)
    while True:
        # Each length adds as much in all, so near the labels the short walks still decide.
        ends = np.maximum(_solved(step, sources * (ending / degrees[:, None]), 1 - ending), 0)
        visits += ends
        totals, ending = ends.sum(axis=1)[reachable], ending / LONGER
        work = _n_steps(1 - ending) * (step.nnz + graph.n_nodes + 2**12) * votes.shape[1]
        if np.quantile(totals, 0.1) > FEW_VISITS * totals.mean() or work > MOST_WORK:
            break

    reached = visits.max(axis=1) > TINY
    if not reached.all():  # what lies beyond the longest walk is like the nearest that does not
        search = {"unweighted": True, "return_predecessors": True, "min_only": True}
        nearest = dijkstra(step, indices=np.flatnonzero(reached), **search)[2]
        visits[nearest >= 0] = visits[nearest[nearest >= 0]]
    # Walks spread far into other classes, so their plain shares are much too unsure.
    visits /= np.maximum(visits.max(axis=1, keepdims=True), TINY)
    visits **= 2
    return visits / np.maximum(visits.sum(axis=1, keepdims=True), 1)


def _n_steps(going_on: float) -> int:
    return math.ceil(PRECISION / math.acosh(1 / going_on))


def _solved(step: scipy.sparse.csr_array, sources: Array, going_on: float) -> Array:
    """F = α · step @ F + sources, with α = ``going_on``, by Chebyshev's iteration."""
    before, found, factor = np.zeros_like(sources), sources, 2.0
    for _ in range(_n_steps(going_on)):
        factor = 1 / (1 - factor * going_on**2 / 4)
        ahead = step @ found
        ahead *= factor * going_on
        ahead += factor * sources
        ahead += (1 - factor) * before
        before, found = found, ahead
    return found
