"""The frame of a fit, which every estimator shares."""

from evdist.base.classifier import Classifier, frame_of
from evdist.base.context import FitContext, Outcome, iterate, make_seed
from evdist.base.estimator import (
    Clusterer,
    Estimator,
    FitResult,
    MassEstimator,
    StoredEstimator,
    TrainingData,
    read_like_fit,
    read_objects_to_fit,
    whole_copy,
)
