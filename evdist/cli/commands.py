"""``evdist cluster`` and ``evdist predict``: each checks all it can before it reads a row."""

import inspect
import math
from argparse import Namespace
from dataclasses import replace
from typing import Any

import evdist
from evdist.base import Classifier, Estimator
from evdist.base.standardized import Standardized, as_input, scaled, scaling_names, scaling_of
from evdist.belief import rows_of
from evdist.blocks import warn
from evdist.blocks.grid import MOST_AXES
from evdist.cli import results
from evdist.cli.arguments import METHODS, UsageError
from evdist.cli.columns import Wanted, as_spelled, listed, warn_of_identifiers
from evdist.cli.job import Job
from evdist.cli.summary import summary
from evdist.upstream import validate_parameters

# Parameters that have a flag of their own.
_FLAGS = {"n_clusters": "--clusters", "random_state": "--seed", "verbose": "--progress"}


def cluster(options: Namespace) -> str:
    job = Job(options)
    model = _estimator(options, job.verbose)
    resume = {} if options.checkpoint is None else {"checkpoint": options.checkpoint}
    if resume and "checkpoint" not in inspect.signature(model.fit).parameters:
        raise UsageError(
            f"--checkpoint does not apply to {options.method}, which does not iterate."
        )
    with job.running():
        source = job.read(Wanted(options.columns, options.keep))
        table, scaling = source.table, None
        if options.method == "density" and table.n_columns > MOST_AXES:
            raise ValueError(
                f"--method density takes at most {MOST_AXES} columns. Choose among "
                f"{listed(source.choice.used)} with --columns."
            )
        with job.progress("Reading"):
            table = replace(table, values=job.held(table))
            if not options.columns and getattr(model, "metric", None) != "precomputed":
                warn_of_identifiers(source.choice.used, table.values)
            if options.standardize:
                scaling = scaling_of(table)
                table = replace(table, values=job.held(table, scaled(table.values, *scaling)))
        model.fit(as_input(table, table.values), **resume)
        rows = results.of_partition(rows_of(model.partition_), table.values.lengths)
        report = summary(model, scaling, source, job.write(rows, source), fitted=True)
        job.publish(Standardized(model, *scaling) if scaling else model)
    return f"{report}\n\n{job.epilogue()}"


def predict(options: Namespace) -> str:
    job = Job(options)
    reject, novelty = options.reject, options.novelty
    with job.running():
        saved = evdist.load(options.model)
        model, scaling = _unwrapped(saved)
        for flag, loss in {"--reject": reject, "--novelty": novelty}.items():
            if loss is not None and not isinstance(model, Classifier):
                raise UsageError(f"{flag} is for classifiers, but MODEL is {type(model).__name__}.")
            if loss is not None and not 0 <= loss < math.inf:
                raise UsageError(f"{flag} must be a loss from 0 up, such as 0.3; got {loss}.")
        names = scaling_names(saved) or getattr(model, "feature_names_in_", ())
        fitted = tuple(map(str, names))
        source = job.read(Wanted(options.columns, options.keep, fitted))
        _require_match(source.choice.used, fitted, model.n_features_in_)
        if not (fitted or options.columns or all(map(str.isdecimal, source.choice.used))):
            warn(
                f"MODEL has no column names, so it took {listed(source.choice.used)} in that "
                "order. Confirm or change it with --columns."
            )
        table, lengths = replace(source.table, names=None), source.table.values.lengths
        masses = rows_of(saved.predict_mass(as_input(table, table.values)))
        if isinstance(model, Classifier):
            rows = results.of_classes(masses, model.classes_, reject, novelty, lengths)
        else:
            rows = results.of_partition(masses, lengths)
        report = summary(model, scaling, source, job.write(rows, source), fitted=False)
        job.publish()
    return f"{report}\n\n{job.epilogue()}"


def _estimator(options: Namespace, verbose: Any) -> Any:
    model = getattr(evdist, METHODS[options.method])(verbose=verbose)
    known, chosen = model.get_params(), {}
    if "random_state" in known:
        chosen["random_state"] = 0
    for name, value in {"n_clusters": options.clusters, "random_state": options.seed}.items():
        if value is not None and name not in known:
            reason = "finds their number itself" if name == "n_clusters" else "needs no seed"
            raise UsageError(f"{_FLAGS[name]} does not apply to {options.method}, which {reason}.")
        if value is not None:
            chosen[name] = value
    for name, value in options.set:
        if name not in known:
            others = listed([other for other in known if other not in _FLAGS])
            raise UsageError(f"{options.method} has no parameter {name!r}. --set takes {others}.")
        if name in _FLAGS:
            raise UsageError(f"Give {name} as {_FLAGS[name]}, not with --set.")
        if name in chosen:
            raise UsageError(f"--set gives {name} twice.")
        chosen[name] = value
    if options.standardize and chosen.get("metric") == "precomputed":
        raise UsageError("--standardize does not apply to precomputed dissimilarities.")
    try:
        validate_parameters(model.set_params(**chosen))
    except ValueError as error:
        message = str(error)
        for name, flag in _FLAGS.items():
            message = message.replace(f"The {name!r} parameter", flag)
        raise UsageError(message) from None
    return model


def _unwrapped(saved: Any) -> tuple[Any, Any]:
    """The estimator, and its columns' means and scales if it has them."""
    if isinstance(saved, Standardized):
        return saved.model, (saved.mean, saved.scale)
    if not isinstance(saved, Estimator) or not hasattr(saved, "n_features_in_"):
        raise ValueError(f"MODEL holds a {type(saved).__name__}, which is not a fitted model.")
    return saved, None


def _require_match(used: list[str], fitted: tuple[str, ...], count: int) -> None:
    """Columns go to the model by position, so that they may have other names than in the fit."""
    names = f" ({listed(fitted)})" if fitted else ""
    if len(used) != count:
        raise ValueError(
            f"The model takes {count} column(s){names}, but INPUT gives {len(used)}: "
            f"{listed(used)}. Choose with --columns."
        )
    for name, own in zip(as_spelled(used, fitted), fitted, strict=False):
        if name != own and name in fitted and not name.isdecimal():
            raise ValueError(f"--columns must be in the order of the fit{names}.")
