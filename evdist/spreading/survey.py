"""Where further labels would help most."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse

from evdist.compiled.jit import Array
from evdist.graph.adjacency import Adjacency
from evdist.graph.leiden import leiden
from evdist.records import storable

# More regions than labels, so that those with least doubt can go without one.
REGIONS_A_LABEL = 1.5
# A region's most typical group is the one with the most weight of paths this long inside it. One
# step would favour any heavy edge, and many would tend to a single dense spot.
STEPS = 3


@storable("GraphClassifier.Survey")
class Survey(NamedTuple):
    """The graph of groups of objects, and for each group what ``suggest`` needs to know.

    Attributes
    ----------
    ties, volumes
        The weights of the edges between the groups, and each group's total weight of edges.
    doubts
        The sum over its objects of what the likeliest class lacks of 1.
    n_labels
        The sum of the trust in its objects' labels.
    candidates
        The row of its most strongly linked object without a sure label, or −1.
    """

    ties: scipy.sparse.csr_array
    volumes: Array
    doubts: Array
    n_labels: Array
    candidates: Array
    seed: int

    def suggest(self, count: int) -> Array:
        """The rows of ``count`` objects to label: the most typical of each of as many regions.

        The regions are communities of the graph, and those with most doubt for the labels that they
        already have come first.
        """
        askable = np.flatnonzero(self.candidates >= 0)
        if count > len(askable):
            raise ValueError(
                f"This model can suggest up to {len(askable):,} objects, not {count:,}: only "
                "those without a sure label, and of large data one from each small group."
            )
        graph = Adjacency.of(self.ties.indptr, self.ties.indices, self.ties.data, self.volumes)
        regions = self._regions(graph, askable, count)
        inside, centrality = graph.within(regions).matrix(), np.ones(graph.n_nodes)
        for _ in range(STEPS):
            centrality = inside @ centrality
        ranked = askable[np.argsort(-centrality[askable], kind="stable")]
        names, first = np.unique(regions[ranked], return_index=True)
        need = np.bincount(regions, self.doubts) / (1 + np.bincount(regions, self.n_labels))
        return self.candidates[ranked[first[np.argsort(-need[names], kind="stable")[:count]]]]

    def _regions(self, graph: Adjacency, askable: Array, count: int) -> Array:
        """Each group's region: Leiden's communities, at a resolution raised until there are enough.

        That is more than the ``count`` labels to suggest and those already given, counting only
        regions with one of the groups ``askable``. If most groups are needed, each is a region.
        """
        wanted, resolution = REGIONS_A_LABEL * (count + self.n_labels.sum()), 1.0
        while wanted < len(askable) / 2 and len(graph.targets):
            regions = leiden(graph, resolution / graph.volumes.sum(), self.seed)
            if (found := len(np.unique(regions[askable]))) >= wanted:
                return regions
            resolution *= max(wanted / found, 1.3)  # by 30% at least, so that few runs are needed
        return np.arange(graph.n_nodes)
