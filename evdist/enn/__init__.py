"""The evidential neural network."""

from evdist.enn.estimator import ENNClassifier

__all__ = ["ENNClassifier"]
