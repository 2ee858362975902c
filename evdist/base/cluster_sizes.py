"""The sizes that clusters have had so far, and which of them a batch changes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control, hypergeom

from evdist.compiled.jit import Array
from evdist.records import storable

# A cluster has grown or shrunk if its size is off by this factor, and by more than chance gives at
# this false discovery rate. In millions of objects, every small change is beyond chance.
NOTABLE, FALSE_DISCOVERIES = 1.25, 0.05


@storable("ClusterSizes")
class ClusterSizes(NamedTuple):
    """Each cluster's objects since it was found, and the ``totals`` of its peers in that time.

    A cluster's *peers* are the first ``n_peers``: those found with it or earlier, itself included.
    It is judged by its share among them. So a large new cluster does not make the old ones shrink,
    and is not itself compared with a time at which it did not exist.
    """

    counts: Array
    totals: Array
    n_peers: Array

    @classmethod
    def of_fit(cls, counts: Array) -> ClusterSizes:
        return cls(np.empty(0), np.empty(0), np.empty(0, int)).after(counts)

    def after(self, counted: Array) -> ClusterSizes:
        """With a batch that has so many objects in each cluster, of which the last may be new."""
        counted, new = np.rint(counted), (0, len(counted) - len(self.counts))
        n_peers = np.pad(self.n_peers, new, constant_values=len(counted))
        totals = np.pad(self.totals, new) + np.cumsum(counted)[n_peers - 1]
        return ClusterSizes(np.pad(self.counts, new) + counted, totals, n_peers)

    def changes(self, counted: Array, sizes: Array) -> pd.DataFrame:
        """The table ``changes_``, by Fisher's test.

        ``counted`` has the batch's objects in each cluster, counted as the earlier ones were. That
        may differ from ``sizes``, which go by the labels.
        """
        old, n_new = np.rint(counted[: len(self.counts)]), len(sizes) - len(self.counts)
        totals = np.cumsum(old)[self.n_peers - 1]
        expected = self.counts * totals / np.maximum(self.totals, 1)
        chance = hypergeom(np.maximum(self.totals + totals, 1), self.counts + old, totals)
        p = np.minimum(2 * np.minimum(chance.cdf(old), chance.sf(old - 1)), 1)
        real = false_discovery_control(np.nan_to_num(p, nan=1)) <= FALSE_DISCOVERIES
        moved = [real & (old > NOTABLE * expected), real & (NOTABLE * old < expected)]
        change = [*np.select(moved, ["grew", "shrank"], "same").tolist(), *["new"] * n_new]
        by_labels = np.pad(expected, (0, n_new)) * (sizes + 1) / (counted + 1)
        return pd.DataFrame({"size": sizes, "expected": by_labels.round(1), "change": change})
