"""Classification and clustering by the evidence of nearest neighbours."""

from evdist.eknn.classifier import EKNNClassifier
from evdist.eknn.clusterer import EKNNClus

__all__ = ["EKNNClassifier", "EKNNClus"]
