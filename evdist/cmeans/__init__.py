"""Evidential and fuzzy c-means."""

from evdist.cmeans.estimators import ECM, FCM

__all__ = ["ECM", "FCM"]
