"""Communities of the neighbour graph, and EK-NNclus, which starts from them."""

from evdist.communities.eknnclus import EKNNClus
from evdist.communities.graph_clustering import GraphClustering

__all__ = ["EKNNClus", "GraphClustering"]
