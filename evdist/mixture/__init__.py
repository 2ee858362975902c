"""Gaussian mixtures, whose bootstrap gives a credal partition."""

from evdist.mixture.estimator import EvidentialMixture

__all__ = ["EvidentialMixture"]
