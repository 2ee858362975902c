"""Long walks from the labels, on a graph that one process holds (Zhou et al. 2004)."""

import math
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from evdist.blocks import refuse_if_huge
from evdist.compiled.jit import Array
from evdist.graph.adjacency import Adjacency
from evdist.spreading import kernels

# A walk first lasts about until it would have met another label: it ends at each step with the
# chance that a node is labelled, but lasts from 2 to 100 steps on average. A much longer one
# forgets where it began.
LEAST_ENDING, MOST_ENDING = 0.01, 0.5
# In few dimensions walks advance slowly, so walks LONGER times as long are added: about three
# times as far. That goes on while a tenth of the reachable nodes get under FEW_VISITS of the mean
# visits, and the next walks take under MOST_WORK multiplications, which is some seconds.
LONGER, FEW_VISITS, MOST_WORK = 8, 0.1, 2**31
# A few labels say little of how common a class is, so each class counts as if it had this many
# more: a Dirichlet prior, which the labels outweigh once a class has as many.
PRIOR_LABELS = 20
# The error of the solution falls to about exp(−PRECISION), a quarter of a percent.
PRECISION = 6
# Up to FEW_CLASSES, the walks of every class go everywhere. Among more, each node keeps some
# CANDIDATES: over twice the 7 classes of a result, found in steps that reach across a usual class.
FEW_CLASSES, CANDIDATES, CANDIDATE_STEPS = 32, 16, 5
TINY = np.finfo(float).tiny


def shares(graph: Adjacency, votes: scipy.sparse.csr_array) -> tuple[Array, Array]:
    """For each node, some classes and their shares, which sum to 1 unless no path leads to a label.

    ``votes`` has a row for each node, with what its label gives to each class. A class's share
    follows from the visits of random walks that start at its labels.

    Among many classes, a class's walks keep to the nodes where it is one of the likeliest few. So
    the work does not grow with the number of classes.
    """
    counts, degrees, width = votes.sum(axis=0), graph.cuts, min(votes.shape[1], FEW_CLASSES)
    # Seven float64 arrays of visits, and a byte for each edge and candidate.
    size = 56 * graph.n_nodes * width + CANDIDATES * len(graph.targets)
    refuse_if_huge(size, "Spreading these labels", "Use fewer of them, or EKNNClassifier.")
    degrees[degrees == 0] = 1
    step = graph.matrix()
    step.data /= graph.at_edges(degrees)
    walk: Any = step
    if width == votes.shape[1]:
        classes, sources = np.tile(np.arange(width), (graph.n_nodes, 1)), votes.toarray()
    else:
        classes, width = _candidates(graph, step, votes), CANDIDATES
        walk, sources = kernels.WalkWithin(step, classes), _votes_for(votes, classes)
    sources = sources * ((counts + PRIOR_LABELS) / np.where(counts > 0, counts, 1))[classes]
    ending = np.clip(counts.sum() / graph.n_nodes, LEAST_ENDING, MOST_ENDING)
    parts = connected_components(step, directed=False)[1]
    reachable = np.bincount(parts, sources.any(axis=1))[parts] > 0
    visits = np.zeros_like(sources)
    while True:
        # Walks of each length add the same total, so near a label the short ones still decide.
        ends = np.maximum(_solve_visits(walk, sources * (ending / degrees[:, None]), 1 - ending), 0)
        visits += ends
        totals, ending = ends.sum(axis=1)[reachable], ending / LONGER
        work = _n_steps(1 - ending) * (step.nnz + graph.n_nodes + 2**12) * width  # 2¹²: overhead
        if np.quantile(totals, 0.1) > FEW_VISITS * totals.mean() or work > MOST_WORK:
            break

    reached = visits.max(axis=1) > TINY
    if not reached.all():  # a node that no walk has reached copies the nearest that one has
        nearest = _nearest_among(step, reached)
        for own in visits, classes:
            own[nearest >= 0] = own[nearest[nearest >= 0]]
    # Walks spread far into other classes, so plain shares are much too unsure: square them.
    visits /= np.maximum(visits.max(axis=1, keepdims=True), TINY)
    visits **= 2
    return classes, visits / np.maximum(visits.sum(axis=1, keepdims=True), 1)


def _candidates(graph: Adjacency, step: Any, votes: scipy.sparse.csr_array) -> Array:
    """The classes whose walks may visit each node, padded with −1.

    Each node starts with the class of its nearest label, and mixes with its neighbours a few times.

    ``step`` is the walk's matrix of transitions, and ``votes`` has what each node's label gives to
    each class.
    """
    trust, states = votes.sum(axis=1), np.zeros((graph.n_nodes, 2 * CANDIDATES), np.float32)
    nearest = _nearest_among(step, trust > 0)
    states[:, 0], states[:, CANDIDATES] = votes.argmax(axis=1)[nearest.clip(0)], nearest >= 0
    # Half trusted, a label leaves room for the classes whose walks pass through its node.
    halved = scipy.sparse.csr_array(votes / (2 * np.maximum(trust, 1))[:, None])
    for _ in range(CANDIDATE_STEPS):
        states = kernels.stepped(graph, halved, states)
    return np.where(kernels.shares_of(states) > 0, states[:, :CANDIDATES], -1).astype(np.int32)


def _votes_for(votes: scipy.sparse.csr_array, classes: Array) -> Array:
    """Each node's votes for its candidate ``classes``, laid out like those."""
    found, (nodes, slots) = np.zeros(classes.shape), np.nonzero(classes >= 0)
    found[nodes, slots] = votes[nodes, classes[nodes, slots]]
    return found


def _nearest_among(step: Any, nodes: Array) -> Array:
    """For each node, the nearest in the mask ``nodes`` by steps along the sparse matrix ``step``.

    A node that no path connects to one gets a negative number.
    """
    search = {"unweighted": True, "return_predecessors": True, "min_only": True}
    return dijkstra(step, indices=np.flatnonzero(nodes), **search)[2]


def _n_steps(alpha: float) -> int:
    """How many steps ``_solve_visits`` needs, for walks that go on with the chance ``alpha``.

    Each step of Chebyshev's iteration cuts the error by the factor exp(acosh(1 / α)).
    """
    return math.ceil(PRECISION / math.acosh(1 / alpha))


def _solve_visits(step: Any, sources: Array, alpha: float) -> Array:
    """Solve F = α · step @ F + sources for the walks' visits F, by Chebyshev's iteration.

    ``step`` is the matrix of transitions, and a walk goes on with the chance α. ``sources`` and F
    have a row for each node and a column for each class.
    """
    before, found, factor = np.zeros_like(sources), sources, 2.0
    for _ in range(_n_steps(alpha)):
        factor = 1 / (1 - factor * alpha**2 / 4)
        ahead = step @ found
        ahead *= factor * alpha
        ahead += factor * sources
        ahead += (1 - factor) * before
        before, found = found, ahead
    return found
