"""The tree of clusters: its leaves, the order in which they merge, and its levels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.cluster.hierarchy import linkage

from evdist.communities.merging import linked
from evdist.communities.resolution import Profile, entropy, information
from evdist.compiled.jit import Array
from evdist.graph.adjacency import Adjacency
from evdist.graph.leiden import modularity
from evdist.graph.partitions import by_size, of_members
from evdist.records import Stored, storable

# Listed levels are a factor of √2 apart: near enough for one to be about right.
LEVELS_AN_OCTAVE = 2
# A level with under this share of the top score is no other answer.
WORTH_A_LOOK = 0.5
# Separate parts of the graph are merged by the distances between all their means: 64 MiB of them.
MOST_PARTS = 4096
COLUMNS = "n_clusters", "score", "resolution", "modularity", "smallest", "largest"


@storable("GraphClustering.Hierarchy")
@dataclass(frozen=True, eq=False, repr=False)
class Hierarchy(Stored):
    """Leaves are the smallest clusters. Each of the ``links`` joins the clusters of two leaves.

    Attributes
    ----------
    ties, volumes, sizes
        The sparse matrix of the weights between leaves; their volumes, and numbers of objects.
    wholes
        For each leaf, the volume of the homogeneous cloud that it is a piece of, or 0.
    n_found
        The number of clusters that the search ended with.
    """

    links: Array
    ties: Any
    volumes: Array
    sizes: Array
    wholes: Array
    n_found: int

    @property
    def n_leaves(self) -> int:
        return len(self.sizes)

    @property
    def n_parts(self) -> int:
        """The fewest clusters that the links give."""
        return self.n_leaves - len(self.links)

    @cached_property
    def graph(self) -> Adjacency:
        return Adjacency.of(self.ties.indptr, self.ties.indices, self.ties.data, self.volumes)

    def clusters(self, count: int) -> Array:
        """The cluster of each leaf. Clusters are numbered from the largest down."""
        if count > self.n_leaves:
            raise ValueError(
                f"n_clusters={count}, but the finest level has {self.n_leaves:,} clusters. Fit "
                "with this n_clusters and a lower min_cluster_size."
            )
        if 1 < count < self.n_parts:
            raise ValueError(
                f"n_clusters={count}, but the graph has {self.n_parts:,} parts with no edge "
                "between them, and they can be joined only from dense rows, up to "
                f"{MOST_PARTS:,} of them. Ask for that many clusters, or raise n_neighbors."
            )
        if count == 1:
            return np.zeros(self.n_leaves, np.int32)
        groups = linked(self.n_leaves, self.links[: self.n_leaves - count])
        return by_size(groups, self.sizes).astype(np.int32)

    def completed(self, means: Array) -> Hierarchy:
        """A copy whose links also join the graph's disconnected parts, by average linkage.

        ``means`` has the mean row of each part, numbered as in ``clusters(n_parts)``.
        """
        leaves, links = list(of_members(self.clusters(self.n_parts), np.arange(self.n_leaves))), []
        for one, other in linkage(means, "average")[:, :2].astype(int):
            links.append((leaves[one], leaves[other]))
            leaves.append(leaves[one])
        return replace(self, links=np.vstack([self.links, links]))

    def grown(self, count: int, sizes: Array, hosts: Array) -> Hierarchy:
        """A copy with added leaves of these ``sizes``, each a cluster beside the ``count`` old.

        At coarser levels they are the first to merge, each with the leaf that ``hosts`` has for it.
        """
        new, at = self.n_leaves + np.arange(len(sizes)), min(self.n_leaves - count, len(self.links))
        return Hierarchy(
            np.insert(self.links, at, np.column_stack([hosts, new]), axis=0),
            scipy.sparse.block_diag([self.ties, scipy.sparse.csr_array((len(new),) * 2)], "csr"),
            np.append(self.volumes, sizes * (self.volumes.sum() / self.sizes.sum())),
            np.append(self.sizes, sizes),
            np.pad(self.wholes, (0, len(new))),
            self.n_found + len(new),
        )

    def levels(self, profile: Profile, chosen: int) -> pd.DataFrame:
        """The table ``levels_``: a row for ``chosen`` clusters, and for counts that span the tree.

        The rows' scores and resolutions are read off the ``profile`` of the fit's search.
        """
        n_steps = int(LEVELS_AN_OCTAVE * np.log2(self.n_leaves))
        steps = 2 ** (np.arange(-n_steps, n_steps + 1) / LEVELS_AN_OCTAVE)
        spanning = np.round(self.n_found * steps).clip(self.n_parts, self.n_leaves).astype(int)
        counts = sorted({1, self.n_parts, self.n_leaves, *spanning.tolist(), chosen})
        table = pd.DataFrame([self._describe(own, profile) for own in counts], columns=COLUMNS)
        table["chosen"] = table["n_clusters"] == chosen
        return table.assign(suggested=_suggested(table, chosen))

    def _describe(self, count: int, profile: Profile) -> tuple[Any, ...]:
        """The row of ``levels`` for this many clusters."""
        clusters = self.clusters(count)
        graph, sizes = self.graph.of_groups(clusters), np.bincount(clusters, self.sizes)
        wholes = np.zeros(count)
        if self.n_found > 1:  # else the scores show which level to try in its place
            np.maximum.at(wholes, clusters, self.wholes)
        known = information(graph.volumes, graph.cuts, sizes > 0, profile.n_steps, wholes)
        score, resolution = profile.score_partition(entropy(graph.volumes), known)
        plain = modularity(graph, 1 / (graph.volumes.sum() or 1))
        return count, score, resolution, plain, int(sizes.min()), int(sizes.max())


def _suggested(levels: pd.DataFrame, chosen: int) -> pd.Series:
    """The chosen level, and the best of the coarser and of the finer ones, if they score well."""
    counts, scores = levels["n_clusters"], levels["score"]
    suggested, good = counts == chosen, scores > WORTH_A_LOOK * scores.max()
    for side in (good & (counts < chosen), good & (counts > chosen)):
        if side.any():
            suggested[scores[side].idxmax()] = True
    return suggested
