"""Where further labels would help most."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse

from evdist.compiled.jit import Array
from evdist.graph.adjacency import Adjacency
from evdist.graph.leiden import leiden
from evdist.records import storable

REGIONS_A_LABEL, STEPS = 1.5, 3


@storable("GraphClassifier.Survey")
class Survey(NamedTuple):
    """The graph of groups of objects, and for each group what ``suggest`` needs to know.

    Attributes
    ----------
    doubts
        The sum over its objects of what the likeliest class lacks of 1.
    n_labels
        The sum of the trust in its objects' labels.
    candidates
        The row of its best tied object without a sure label, or −1.
    """

    ties: scipy.sparse.csr_array
    volumes: Array
    doubts: Array
    n_labels: Array
    candidates: Array
    seed: int

    def suggest(self, count: int) -> Array:
        """The most typical object of each of the regions that have most doubt for their labels."""
        open_nodes = np.flatnonzero(self.candidates >= 0)
        if count > len(open_nodes):
            raise ValueError(
                f"This model can suggest up to {len(open_nodes):,} objects, not {count:,}: only "
                "those without a sure label, and of large data one from each small group."
            )
        graph = Adjacency.of(self.ties.indptr, self.ties.indices, self.ties.data, self.volumes)
        regions = self._regions(graph, open_nodes, count)
        inside, ties = graph.within(regions).matrix(), np.ones(graph.n_nodes)
        for _ in range(STEPS):
            ties = inside @ ties
        ranked = open_nodes[np.argsort(-ties[open_nodes], kind="stable")]
        names, first = np.unique(regions[ranked], return_index=True)
        need = np.bincount(regions, self.doubts) / (1 + np.bincount(regions, self.n_labels))
        return self.candidates[ranked[first[np.argsort(-need[names], kind="stable")[:count]]]]

    def _regions(self, graph: Adjacency, open_nodes: Array, count: int) -> Array:
        """Communities, a few more than there will be labels."""
        wanted, resolution = REGIONS_A_LABEL * (count + self.n_labels.sum()), 1.0
        while wanted < len(open_nodes) / 2 and len(graph.targets):
            regions = leiden(graph, resolution / graph.volumes.sum(), self.seed)
            if (found := len(np.unique(regions[open_nodes]))) >= wanted:
                return regions
            resolution *= max(wanted / found, 1.3)
        return np.arange(graph.n_nodes)
