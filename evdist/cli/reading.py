"""Which columns of INPUT a command uses, and in what form a model gets them."""

from dataclasses import replace
from typing import Any

from evdist.base import Estimator, StoredEstimator
from evdist.blocks import warn
from evdist.cli.columns import Wanted, as_spelled, identifiers, listed
from evdist.cli.inputs import Input
from evdist.cli.job import Job
from evdist.cli.summary import encoder_of, first_step
from evdist.intake import Table


def read_to_fit(job: Job, metric: Any, *target: str) -> Input:
    """A column that looks like an identifier is only kept, unless ``--columns`` lists it."""
    options = job.options
    holes, kept = options.encode or options.missing == "ignore", [*target, *options.keep]
    wanted = Wanted(options.columns, kept, target=bool(target), holes=holes, mixed=options.encode)
    source = job.read(wanted)
    if options.columns or options.encode or metric == "precomputed":
        return source
    return _without_identifiers(job, wanted, source)


def _without_identifiers(job: Job, wanted: Wanted, source: Input) -> Input:
    found = identifiers(source.choice, source.values)
    if not 0 < len(found) < len(source.choice.used):
        return source
    warn(
        f"The model leaves out what looks like an identifier: {listed(found)}. To use it, list "
        "the columns with --columns."
    )
    return job.read(replace(wanted, keep=[*wanted.keep, *found]))


def as_new(saved: Any, source: Input, fitted: tuple[str, ...]) -> Any:
    """INPUT for a fitted model, whose columns have these names."""
    if not source.is_numeric:
        return source.as_given(fitted)
    # The columns are in order. Only another library's transformer needs their names.
    names = None if isinstance(first_step(saved), StoredEstimator) else fitted or None
    return as_taken_by(saved, replace(source.table, names=names))


def as_taken_by(model: Any, table: Table) -> Any:
    """An estimator takes the blocks as they are, which spares a Dask dataframe of many columns."""
    directly = isinstance(model, Estimator) and getattr(model, "metric", None) != "precomputed"
    return table if directly else table.as_input()


def read_for(job: Job, saved: Any, *, holes: bool) -> tuple[Input, Any]:
    """INPUT with the columns of a fitted model, and its rows as that model takes them."""
    fitted = tuple(map(str, getattr(saved, "feature_names_in_", ())))
    options, encoder = job.options, encoder_of(saved)
    wanted = Wanted(options.columns, options.keep, fitted, holes=holes or bool(encoder))
    if encoder and fitted:
        report = encoder.report_[encoder.report_["outputs"] > 0]
        fitted, numbers = tuple(report.index), tuple(report.index[report["kind"] == "number"])
        wanted = replace(wanted, fitted=fitted, mixed=True, numbers=numbers)
    source = job.read(wanted)
    unnamed = not (fitted or options.columns)
    if unnamed and not encoder and source.values.width > saved.n_features_in_:
        source = _without_identifiers(job, wanted, source)
    used = source.choice.used if wanted.mixed else source.choice.expanded
    _require_match(used, fitted, len(fitted) or saved.n_features_in_)
    one_block = len(source.choice.used) == len(source.choice.widths) == 1
    if unnamed and not (one_block or all(map(str.isdecimal, source.choice.used))):
        warn(
            f"MODEL has no column names, so it took {listed(source.choice.used)} in that "
            "order. Confirm or change it with --columns."
        )
    return source, as_new(saved, source, fitted)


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
