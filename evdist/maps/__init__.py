"""A map of the neighbour graph, in two or three dimensions."""

from evdist.maps.estimator import NeighborMap

__all__ = ["NeighborMap"]
