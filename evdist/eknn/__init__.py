"""Classification by the evidence of nearest neighbours."""

from evdist.eknn.classifier import EKNNClassifier

__all__ = ["EKNNClassifier"]
