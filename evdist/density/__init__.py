"""Density-based fuzzy clustering, merge trees of grids, and rules from clusters."""

from evdist.density.estimator import DensityClustering
from evdist.density.rules import ClusterRules
from evdist.density.tree import MergeTree, merge_tree

__all__ = ["ClusterRules", "DensityClustering", "MergeTree", "merge_tree"]
