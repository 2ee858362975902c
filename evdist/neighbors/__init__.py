"""The k nearest neighbours of objects that no one machine need hold.

Words that these modules share:

list
    An object's neighbours, nearest first: their distances or costs, and their row numbers or *ids*.
cost
    What the kernels compare: the squared Euclidean distance, or the Manhattan distance.
length
    A distance that grows in proportion to the data: under the cosine, the root of the distance.
cell
    The objects that are nearest to one centre. A query searches only its *probes*, the nearest few.
shard
    A run of cells that one task holds.
wide rows
    Rows of over 32 columns, unless the metric is Manhattan. They are compared through *codes*,
    their roundings to 8 bits, and not through a k-d tree.
mutual search
    That of a graph in which each comparison serves both of its objects.
node
    An object of a fit's graph. Rows that repeat have one node between them.
"""

from evdist.neighbors.graph import NeighborGraph
from evdist.neighbors.index import NeighborIndex, neighbor_graph

__all__ = ["NeighborGraph", "NeighborIndex", "neighbor_graph"]
