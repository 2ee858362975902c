"""``evdist predict`` and ``update``, which apply a saved model to new rows."""

import math
from argparse import Namespace
from functools import partial
from typing import Any

import evdist
from evdist.base import Classifier, Estimator
from evdist.belief import rows_of
from evdist.belief.classification import USUAL_REJECT, answer_blocks
from evdist.calibration.estimator import Calibrated, answers_of, calibration_of
from evdist.calibration.foreign import is_foreign
from evdist.cli import results
from evdist.cli.arguments import UsageError
from evdist.cli.job import Job
from evdist.cli.reading import read_for
from evdist.cli.summary import changes_summary, summary
from evdist.preprocessing.wrappers import estimator_of


def predict(options: Namespace) -> str:
    job = Job(options)
    reject, novelty = options.reject, options.novelty
    with job.running():
        saved = evdist.load(options.model)
        calibrated = saved if isinstance(saved, Calibrated) else None
        calibration = calibration_of(calibrated, calibrated.promise) if calibrated else None
        saved = calibration.model if calibration else saved
        foreign = bool(calibrated) and is_foreign(saved)
        model = saved if foreign else _estimator_in(saved)
        for flag, loss in {"--reject": reject, "--novelty": novelty}.items():
            if loss is not None and calibrated:
                raise UsageError(
                    f"{flag} does not apply to a calibrated model, which goes by its error."
                )
            if loss is not None and not isinstance(model, Classifier):
                raise UsageError(f"{flag} is for classifiers, but MODEL is {type(model).__name__}.")
            if loss is not None and not 0 <= loss < math.inf:
                raise UsageError(f"{flag} must be a loss from 0 up, such as 0.3; got {loss}.")
        source, X = read_for(job, saved, holes=foreign or model.missing == "ignore")
        classes: Any = getattr(calibrated or model, "classes_", None)
        row_numbers = source.values.positions()
        if calibrated and calibration and calibrated.promise == "accepted":
            answers = answers_of(calibrated, calibration.evidence(X))
            rows = answers.map(partial(results.accepted_frame, classes), row_numbers)
        elif calibrated and calibration:
            p_values = calibration.p_values(calibration.evidence(X))
            rows = p_values.map(partial(results.set_frame, classes, calibrated.error), row_numbers)
        elif isinstance(model, Classifier):
            # Unless the user gives losses, only rows that ``to_frame`` calls sure are accepted.
            reject = USUAL_REJECT if reject is None and novelty is None else reject
            answers = answer_blocks(rows_of(saved.predict_mass(X)), reject, novelty)
            rows = answers.map(partial(results.class_frame, classes), row_numbers)
        else:
            rows = results.of_partition(rows_of(saved.predict_mass(X)), source)
        counts = job.write(rows, source, classes)
        report = summary(saved, source, counts, fitted=False, calibrated=calibrated)
        job.publish()
    return f"{report}\n\n{job.epilogue()}"


def update(options: Namespace) -> str:
    job = Job(options)
    with job.running():
        saved = evdist.load(options.model)
        if not hasattr(saved, "update"):
            kind = type(estimator_of(saved)).__name__
            raise ValueError(f"Only ecm and graph can take in a batch, and MODEL holds a {kind}.")
        model = _estimator_in(saved)
        source, X = read_for(job, saved, holes=model.missing == "ignore")
        verbose, model.verbose = model.verbose, job.verbose
        saved.update(X)
        model.verbose = verbose
        rows = results.of_partition(rows_of(model.partition_), source)
        report = summary(saved, source, job.write(rows, source), fitted=False)
        job.publish(saved)
    return f"{report}\n\n{changes_summary(model.changes_)}\n\n{job.epilogue()}"


def _estimator_in(saved: Any) -> Any:
    model = estimator_of(saved)
    if not isinstance(model, Estimator) or not hasattr(model, "n_features_in_"):
        raise ValueError(f"MODEL holds a {type(saved).__name__}, which is not a fitted model.")
    return model
