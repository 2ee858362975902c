"""Sets of classes, or accepted answers, with a promised error rate."""

from evdist.calibration.estimator import Calibrated

__all__ = ["Calibrated"]
