"""``evdist cluster`` and ``train``: each checks all it can before it reads a row."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

import evdist
from evdist.base.gaps import Filled
from evdist.base.standardized import scaled
from evdist.belief import Masses, rows_of
from evdist.blocks import Blocks, RowIndex
from evdist.blocks.grid import MOST_AXES
from evdist.calibration.acceptance import fewest_accepted
from evdist.calibration.estimator import Calibrated
from evdist.cli import hints, holdout, results, views
from evdist.cli.arguments import CLASSIFIERS, METHODS, UsageError
from evdist.cli.columns import as_spelled, listed
from evdist.cli.inputs import Input
from evdist.cli.job import Job
from evdist.cli.reading import as_new, as_taken_by, read_to_fit
from evdist.cli.scaling import scaling_of
from evdist.cli.summary import summary, training_summary
from evdist.cli.target import read_target
from evdist.intake import read_table
from evdist.preprocessing.encoder import encoded
from evdist.upstream import validate_parameters

# Parameters that have a flag of their own.
_FLAGS = {"n_clusters": "--clusters", "random_state": "--seed", "verbose": "--progress"}
_FLAGS |= {"missing": "--missing"}
# Why a method may lack one of those.
_NOT_NEEDED = {"n_clusters": "finds their number itself", "random_state": "needs no seed"}


def cluster(options: Namespace) -> str:
    job = Job(options)
    model = _estimator(options, job.verbose)
    if options.show and not (options.names or options.report):
        raise UsageError("--show chooses the columns for --names or --report. Add one of those.")
    with job.running():
        source = read_to_fit(job, getattr(model, "metric", None))
        shown = views.shown_columns(options, source, model)
        source, saved, X = _fit(job, model, source)
        places = views.map_rows(job, model, X, source) if options.map else None
        description = views.describe_clusters(job, saved, source, shown, places)
        partition = model.partition_
        if options.names:
            partition = partition.with_names(description.names)
        rows = results.of_partition(rows_of(partition), source)
        rows = rows.map(results.beside_coordinates, places) if places else rows
        printed = [summary(saved, source, job.write(rows, source), fitted=True), description]
        job.publish(saved)
    return "\n\n".join(str(part) for part in (*printed, job.epilogue()) if part is not None)


def train(options: Namespace) -> str:
    job = Job(options)
    model = _estimator(options, job.verbose)
    with_error = {"--confidence": options.confidence, "--hold-back": options.hold_back}
    for flag, value in with_error.items():
        if value and not options.error:
            raise UsageError(f"{flag} belongs to a promised error. Add --error, such as 0.05.")
    if options.error and getattr(model, "metric", None) == "precomputed":
        raise UsageError("--error cannot hold back rows of precomputed dissimilarities.")
    with job.running():
        source = read_to_fit(job, getattr(model, "metric", None), options.target)
        [target] = as_spelled([options.target], source.choice.kept)
        if target in source.choice.used:
            raise UsageError(f"--columns names the target, {target!r}. Leave it out there.")
        labels, unknown = read_target(source, target, from_csv=job.input_format == "csv")
        # As ``Masses``, no class such as −1 stands for a missing label.
        y, calibrated = Masses.from_labels(labels.result(object)), None
        if options.error:
            saved, calibrated = _fit_and_calibrate(job, model, source, labels, unknown, y.frame)
        else:
            saved = _fit(job, model, source, y)[1]
        job.publish(calibrated or saved)
    return f"{training_summary(saved, source, target, unknown, calibrated)}\n\n{job.epilogue()}"


def _fit(job: Job, model: Any, source: Input, y: Any = None) -> tuple[Input, Any, Any]:
    """Gives INPUT as it is now held, the fitted model behind its preparation, and what it took."""
    options = job.options
    if options.method == "density" and source.values.width > MOST_AXES and not options.encode:
        raise ValueError(
            f"--method density takes at most {MOST_AXES} columns. Choose among "
            f"{listed(source.choice.used)} with --columns."
        )
    pairs, lengths, unknown = job.hints(), source.values.lengths, None
    with job.progress("Reading"):
        source, scaling, encoder = job.held_input(source), None, None
        if options.encode:
            X = source.as_given()
            columns = list(getattr(X, "columns", range(X.shape[1]))) if options.columns else None
            encoder = evdist.TableEncoder(columns).fit(X)
            keep = options.missing == "ignore"
            X, unknown = encoded(encoder, X, keep=keep)
            unknown = None if keep else job.held(replace(unknown, known_lengths=lengths), 8)
            table = read_table(X)
            values = replace(table.values, known_lengths=lengths)
            table = replace(table, values=job.held(values, 8), index=RowIndex.of_positions(values))
        else:
            table = source.table
            if options.standardize:
                scaling = scaling_of(table, to_cluster=y is None)
                values = job.held(scaled(table.values, *scaling), table.dtype.itemsize)
                table = replace(table, values=values)
    resume = {} if options.checkpoint is None else {"checkpoint": options.checkpoint}
    X = as_taken_by(model, table)
    X = X if unknown is None else Filled(X, unknown)
    model.fit(X, y, **pairs, **resume)
    if encoder:
        return source, evdist.make_pipeline(encoder, model), X
    return source, evdist.Standardized(model, *scaling) if scaling else model, X


def _fit_and_calibrate(
    job: Job, model: Any, source: Input, labels: Blocks, n_unknown: int, classes: Any
) -> tuple[Any, Calibrated]:
    """The model is fitted without the rows that are held back, as is its scaling or encoding."""
    options, seed = job.options, job.options.seed or 0
    calibrated = Calibrated(error=options.error, promise="accepted", random_state=seed)
    calibrated.confidence = options.confidence or calibrated.confidence
    n_labelled = labels.n_rows - n_unknown
    count = holdout.n_held_back(n_labelled, options.hold_back)
    if count < (needed := fewest_accepted(calibrated.error, 1 - calibrated.confidence)):
        raise ValueError(
            f"--error={calibrated.error:g} with --confidence={calibrated.confidence:g} needs "
            f"{needed:,} checked rows or more, but {count:,} of the {n_labelled:,} labelled rows "
            "are held back. Label more rows, or raise --hold-back or --error."
        )
    training, checked = holdout.split(source, labels, count, seed)
    y = Masses.from_labels(training.labels.result(object), classes)
    saved = calibrated.model = _fit(job, model, training.source, y)[1]
    with job.progress("Calibrating"):
        held = job.held_input(checked.source)
        names = tuple(map(str, getattr(saved, "feature_names_in_", ())))
        calibrated.fit(as_new(saved, held, names), checked.labels.result(object))
    return saved, calibrated


def _estimator(options: Namespace, verbose: Any) -> Any:
    methods = CLASSIFIERS if options.command == "train" else METHODS
    model = getattr(evdist, methods[options.method])(verbose=verbose)
    known = model.get_params()
    given = {"n_clusters": options.clusters, "random_state": options.seed}
    given |= {"missing": options.missing}
    chosen = {name: value for name, value in given.items() if value is not None}
    for name, reason in _NOT_NEEDED.items():
        if name in chosen and name not in known:
            raise UsageError(f"{_FLAGS[name]} does not apply to {options.method}, which {reason}.")
    if "random_state" in known:
        chosen.setdefault("random_state", 0)
    for name, flag in hints.FLAGS.items():
        if getattr(options, name) and "constraint_weight" not in known:
            raise UsageError(f"{flag} does not apply to {options.method}. Use ecm or evclus.")
    for name, value in options.set:
        if name not in known:
            others = listed([other for other in known if other not in (*_FLAGS, "feature_dim")])
            raise UsageError(f"{options.method} has no parameter {name!r}. --set takes {others}.")
        if name in _FLAGS:
            raise UsageError(f"Give {name} as {_FLAGS[name]}, not with --set.")
        if name in chosen:
            raise UsageError(f"--set gives {name} twice.")
        chosen[name] = value
    if options.standardize and options.encode:
        raise UsageError("--encode scales the columns itself: leave out --standardize.")
    scaling = "--standardize" if options.standardize else "--encode" * options.encode
    if scaling and chosen.get("metric") in ("precomputed", "haversine"):
        kind = "precomputed dissimilarities" if chosen["metric"] == "precomputed" else "degrees"
        raise UsageError(f"{scaling} does not apply to {kind}.")
    try:
        validate_parameters(model.set_params(**chosen))
    except ValueError as error:
        message = str(error)
        for name, flag in _FLAGS.items():
            message = message.replace(f"The {name!r} parameter", flag)
        raise UsageError(message) from None
    return model
