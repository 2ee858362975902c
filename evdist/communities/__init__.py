"""Communities of the neighbour graph."""

from evdist.communities.estimator import GraphClustering

__all__ = ["GraphClustering"]
