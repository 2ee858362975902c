"""EVCLUS: credal partitions from dissimilarities."""

from evdist.evclus.estimator import EVCLUS

__all__ = ["EVCLUS"]
