"""The evidence of a linear classifier."""

from evdist.linear.estimator import LinearEvidence

__all__ = ["LinearEvidence"]
