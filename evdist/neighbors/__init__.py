"""The k nearest neighbours of objects that no one machine need hold."""

from evdist.neighbors.graph import NeighborGraph
from evdist.neighbors.index import NeighborIndex, neighbor_graph

__all__ = ["NeighborGraph", "NeighborIndex", "neighbor_graph"]
