"""Communities of the neighbour graph, and EK-NNclus, which starts from them.

Words that these modules share:

volume, cut
    The weight of all the edges of a group of nodes, and of those that leave it.
leaf
    A smallest group of objects. The clusters at every level are unions of leaves.
excess radius
    The logarithm of an object's mean distance to its neighbours, less the median of all objects'.
state
    An object's cluster, its chance to stay there and its rival, packed into one number.
inner cut
    The normalised cut that it would take to split a community in two.
cloud
    A region of even density. Modularity cuts a large one into arbitrary pieces.
stray
    An object of a group that is too small to be a cluster. It is reported as an outlier.
rival
    The other cluster that an object most often goes to, in refits or by short random walks.
refit
    A clustering of a random part of the graph, with another seed and resolution.
"""

from evdist.communities.eknnclus import EKNNClus
from evdist.communities.graph_clustering import GraphClustering

__all__ = ["EKNNClus", "GraphClustering"]
