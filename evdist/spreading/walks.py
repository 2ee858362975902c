"""Long walks from the labels, on a graph that one process holds (Zhou et al. 2004)."""

import math

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import dijkstra

from evdist.blocks import refuse_if_huge
from evdist.compiled.jit import Array
from evdist.graph.adjacency import Adjacency

# A walk should last until it would have met another label, so it ends at each step with the
# chance that a node is labelled. A much longer one forgets where it began.
LEAST_ENDING, MOST_ENDING = 0.01, 0.5
# A few labels say little of how common a class is, so each counts as if it had this many more.
PRIOR_LABELS = 20
# The error of the solution falls to about exp(−PRECISION).
PRECISION = 6


def shares(graph: Adjacency, votes: scipy.sparse.csr_array) -> Array:
    """For each node, shares of the classes that sum to 1, or zeros if no path leads to a label."""
    refuse_if_huge(32 * math.prod(votes.shape), "Spreading these classes", "Use fewer of them.")
    counts, degrees = votes.sum(axis=0), graph.cuts
    degrees[degrees == 0] = 1
    sources = votes.toarray() * ((counts + PRIOR_LABELS) / np.where(counts > 0, counts, 1))
    ending = np.clip(counts.sum() / graph.n_nodes, LEAST_ENDING, MOST_ENDING)
    step = graph.matrix()
    step.data *= graph.at_edges((1 - ending) / degrees)
    visits = np.maximum(_solved(step, sources / degrees[:, None], 1 - ending), 0)

    reached = visits.any(axis=1)
    if not reached.all():  # what lies beyond the longest walk is like the nearest that does not
        search = {"unweighted": True, "return_predecessors": True, "min_only": True}
        nearest = dijkstra(step, indices=np.flatnonzero(reached), **search)[2]
        visits[nearest >= 0] = visits[nearest[nearest >= 0]]
    # Walks spread far into other classes, so their plain shares are much too unsure.
    visits /= np.maximum(visits.max(axis=1, keepdims=True), np.finfo(float).tiny)
    visits **= 2
    return visits / np.maximum(visits.sum(axis=1, keepdims=True), 1)


def _solved(step: scipy.sparse.csr_array, sources: Array, radius: float) -> Array:
    """F = step @ F + sources, by Chebyshev's iteration. No eigenvalue lies beyond ``radius``."""
    before, found, factor = np.zeros_like(sources), sources, 2.0
    for _ in range(math.ceil(PRECISION / math.acosh(1 / radius))):
        factor = 1 / (1 - factor * radius**2 / 4)
        ahead = step @ found
        ahead += sources
        ahead *= factor
        ahead += (1 - factor) * before
        before, found = found, ahead
    return found
