"""Spreading a few labels over the neighbour graph."""

from evdist.spreading.estimator import GraphClassifier

__all__ = ["GraphClassifier"]
