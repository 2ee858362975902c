"""Comparing fits and partitions, checking labels, and choosing the number of clusters."""

from evdist.metrics.labels import label_issues
from evdist.metrics.rand_index import credal_rand_index
from evdist.metrics.refits import Stability as Stability
from evdist.metrics.refits import stability
from evdist.metrics.sweep import Sweep as Sweep
from evdist.metrics.sweep import sweep_n_clusters

__all__ = ["credal_rand_index", "label_issues", "stability", "sweep_n_clusters"]
